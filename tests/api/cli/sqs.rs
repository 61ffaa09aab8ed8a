//! Credentials for the SQS endpoint, and the ids that it gives.

use std::process::Command;

use keylane_tests::{Sqs, text};
use serde_json::json;

use super::{Shell, run};

/// The caller that a shell would be after these lines were pasted into it.
pub fn pasted(exports: &str) -> Sqs {
    let script = format!("{exports}\necho $AWS_ENDPOINT_URL_SQS $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY $AWS_REGION");
    let echoed = run(Command::new("/bin/sh").env_clear().args(["-eu", "-c", &script]), "", true).stdout;
    let words = Vec::from_iter(echoed.split(' '));
    Sqs::new(words[0], words[1], words[2])
}

#[test]
fn a_keys_exports_send_a_message_that_is_traced_by_its_uuid() {
    let shell = Shell::new(json!({}), json!({}));
    let sqs = pasted(&shell.succeeds("keys create checkout --publish rides --consume billing --sqs", "").stdout);
    let url = sqs.ok("GetQueueUrl", json!({"QueueName": "billing.fifo"}))["QueueUrl"].take();
    let message =
        json!({"QueueUrl": url, "MessageBody": "paid", "MessageGroupId": "ann", "MessageDeduplicationId": "1"});
    let id = sqs.ok("SendMessage", message)["MessageId"].take();
    for id in [text(&id).to_owned(), text(&id).to_uppercase()] {
        shell.succeeds(&format!("trace {id}"), "").prints("Key ann").prints("billing: waiting");
    }

    let made = shell.succeeds("keys create script --manage --sqs -o json", "").lines().remove(0);
    let sqs = Sqs::new(shell.project.url(), text(&made["aws_access_key_id"]), text(&made["aws_secret_access_key"]));
    assert_eq!(sqs.ok("ListQueues", json!({}))["QueueUrls"], json!([url]));
}

#[test]
fn a_key_that_looks_like_a_messages_uuid_is_still_found() {
    let (shell, key) = (Shell::new(json!({}), json!({})), "3f2b8c1e-9d4a-4c7b-8e21-5a6f0b9c3d77");
    shell.stream.publish(key, "placed");
    shell.succeeds(&format!("trace {key}"), "").prints("in rides: 1 message");
}
