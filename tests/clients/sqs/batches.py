"""A service on plain boto3, which sends and receives in batches. With an argument it sends the orders in that."""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError

import boto3
import payments
from botocore.exceptions import BotoCoreError, ClientError

sqs, url = boto3.client("sqs"), os.environ["QUEUE_URL"]


def place(orders: list[dict[str, Any]]) -> None:
    entries = [
        {
            "Id": order["id"],
            "MessageBody": json.dumps(order),
            "MessageGroupId": order["customer"],
            "MessageDeduplicationId": order["id"],
        }
        for order in orders
    ]
    for start in range(0, len(entries), 10):
        assert not sqs.send_message_batch(QueueUrl=url, Entries=entries[start : start + 10]).get("Failed")


def handle(messages: list[dict[str, Any]]) -> None:
    """Deletes each that is done. After a failure it gives back the rest, which must not overtake."""
    for index, message in enumerate(messages):
        try:
            payments.charge(json.loads(message["Body"]))
        except HTTPError:
            rest = [
                {"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"], "VisibilityTimeout": 0}
                for it in messages[index:]
            ]
            sqs.change_message_visibility_batch(QueueUrl=url, Entries=rest)
            return
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])


def consume() -> None:
    while True:
        try:
            handle(sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20).get("Messages", []))
        except BotoCoreError as error:
            print(f"the broker is out of reach: {error}", file=sys.stderr)
        except ClientError as error:
            if error.response["Error"]["Code"] != "ServiceUnavailable":
                raise


if len(sys.argv) > 1:
    place(json.loads(sys.argv[1]))
else:
    consume()
