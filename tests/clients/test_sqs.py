"""Unmodified AWS SDKs against a real broker, with the recipes of docs/sqs.md taken from its Markdown."""

import json
import os
import shlex
import shutil
import socket
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rig import PATIENCE, ROOT, eventually
from rig.broker import Api, Broker
from rig.manual import Shell, blocks
from rig.payments import Payments

PROGRAMS = ROOT / "tests/clients/sqs"
CUSTOMERS = ("ann", "bob", "cy")
CREATE_QUEUES = """
import json, boto3

sqs, fifo = boto3.client("sqs"), {"FifoQueue": "true"}
dead = sqs.create_queue(QueueName="dead.fifo", Attributes=fifo)["QueueUrl"]
arn = sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
more = {"VisibilityTimeout": "5", "RedrivePolicy": json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 10})}
print(sqs.create_queue(QueueName="billing.fifo", Attributes=fifo | more)["QueueUrl"])
"""
PLACE_TASKS = "import billing, json, sys; [billing.place(order) for order in json.loads(sys.argv[1])]"


@pytest.fixture
def shell(tmp_path: Path) -> Iterator[Shell]:
    """With the programs and their packages, and nothing that could lead an SDK to AWS or to a developer's account."""
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (tmp_path / "node_modules").symlink_to(PROGRAMS / "node_modules")
    with Shell(tmp_path) as shell:
        shell.variables = {name: it for name, it in shell.variables.items() if not name.startswith(("AWS_", "CELERY_"))}
        shell.variables |= {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        yield shell


@pytest.fixture
def broker(tmp_path: Path) -> Iterator[Broker]:
    """It comes back on the same port. A socket that never listens keeps other tests from being given that meanwhile."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        with Broker(tmp_path / "data", port=reservation.getsockname()[1]) as broker:
            yield broker


def sign_in(shell: Shell, broker: Broker, issued: dict[str, str]) -> None:
    shell.variables |= {
        "AWS_ENDPOINT_URL_SQS": broker.url,
        "AWS_ACCESS_KEY_ID": issued["aws_access_key_id"],
        "AWS_SECRET_ACCESS_KEY": issued["aws_secret_access_key"],
        "AWS_REGION": "eu-north-1",
        "AWS_DEFAULT_REGION": "eu-north-1",
    }


def install(shell: Shell, sdk: str) -> tuple[list[str], str]:
    """The command that sends the orders in its last argument, and the script that consumes."""
    match sdk:
        case "sqs-consumer":
            (shell.directory / "billing.mjs").write_text(*blocks("sqs.md", sdk, "js"))
            return ["node", "place.mjs"], "node billing.mjs"
        case "Celery":
            (shell.directory / "billing.py").write_text(*blocks("sqs.md", sdk, "python"))
            return ["python", "-c", PLACE_TASKS], *blocks("sqs.md", sdk)
    return ["python", "batches.py"], "python batches.py"


def hang_up_on(listener: socket.socket, *actions: str) -> None:
    """Answers no call, until each of these actions has failed in that way."""
    heard = b""
    listener.settimeout(PATIENCE)
    while not all(f"AmazonSQS.{action}\r\n".encode() in heard for action in actions):
        with listener.accept()[0] as connection:
            connection.settimeout(PATIENCE)
            heard += connection.recv(65536)


def orders(numbers: range) -> str:
    return json.dumps([{"id": f"{name}-{number}", "customer": name} for number in numbers for name in CUSTOMERS])


@pytest.mark.parametrize("sdk", ["boto3", "sqs-consumer", "Celery"])
def test_each_group_stays_whole_and_in_order_through_failures_and_a_crash(
    shell: Shell, broker: Broker, api: Api, sdk: str
) -> None:
    sign_in(shell, broker, api.call("POST", "api-keys", {"name": "setup", "manage": True, "sqs": True}))
    shell.variables["QUEUE_URL"] = shell.run(shlex.join(["python", "-c", CREATE_QUEUES])).strip()
    shell.variables |= {"KEYLANE_URL": broker.url, "KEYLANE_API_KEY": api.key}
    sign_in(shell, broker, json.loads(shell.run(*blocks("sqs.md", "Credentials"))))
    place, consume = install(shell, sdk)
    declined, stalled = {"ann-1", "cy-4"}, "ann-2"

    with Payments(declined, stalled) as payments:
        shell.run(shlex.join([*place, orders(range(4))]))
        consumers = [shell.start("bash", "-c", consume, PAYMENTS_URL=payments.url) for _ in range(2)]
        eventually("a handler is at work on the order that stalls", lambda: stalled in payments.asked)
        broker.kill()
        with socket.create_server(("127.0.0.1", urlsplit(broker.url).port)) as outage:
            payments.resume()
            hang_up_on(outage, "DeleteMessage", "ReceiveMessage")
        broker.start()
        # Order 3 is sent again, as by a producer that did not get its answer.
        shell.run(shlex.join([*place, orders(range(3, 6))]))
        for consumer in consumers:
            consumer.until("the queue is empty", lambda: api.stats()["backlog"] == 0)

    for name in CUSTOMERS:
        # A failure or the crash may repeat an order, but only before its customer's next.
        turns = [order for order, _ in groupby(it for it in payments.asked if it.startswith(name))]
        assert turns == [f"{name}-{number}" for number in range(6)], payments.asked
    assert all(payments.asked.count(order) > 1 for order in declined), payments.asked
    assert (len(api.log("billing")), api.log("dead")) == (18, [])


def test_the_first_queue_of_the_manual_is_traced_and_replayed(shell: Shell) -> None:
    [program], [commands] = blocks("sqs.md", "Try it", "python"), blocks("sqs.md", "Try it")
    dev = shell.start("keylane", "dev", KEYLANE_LISTEN="127.0.0.1:0")
    exports = "".join(dev.prints(r"(?s)(export KEYLANE_URL=.*?\n).*(export AWS_ENDPOINT_URL_SQS=.*?\n)\n").groups())

    def backlog() -> int:
        return json.loads(shell.run(exports + "keylane stats billing -o json"))["backlog"]

    assert shell.run(exports + shlex.join(["python", "-c", program])) == '{"order": 1}\n'
    assert backlog() == 0
    assert "acked" in shell.run(exports + commands)
    eventually("the message is back", lambda: backlog() == 1)
