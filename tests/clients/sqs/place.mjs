// Sends the orders in its argument. The SDK checks each reply's MD5.

import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";

const sqs = new SQSClient();
for (const order of JSON.parse(process.argv[2])) {
  const ids = { MessageGroupId: order.customer, MessageDeduplicationId: order.id };
  const input = { QueueUrl: process.env.QUEUE_URL, MessageBody: JSON.stringify(order), ...ids };
  await sqs.send(new SendMessageCommand(input));
}
