//! The SQS endpoint is held to the bounds of every route.

use std::time::SystemTime;

use keylane_tests::{Node, Sqs, eventually};
use serde_json::json;

use super::{MIB, Socket, patient};
use crate::orders_in;

/// As [`Socket::start`]. The signature is for `body`.
fn start(node: &Node, sqs: &Sqs, action: &str, length: usize, body: &str) -> Socket {
    let headers = sqs.headers(action, body.as_bytes(), SystemTime::now());
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (mut socket, host) = (Socket::open(node), node.address());
    socket.send(&format!("POST / HTTP/1.1\r\nhost: {host}\r\n{headers}content-length: {length}\r\n\r\n{body}"));
    socket
}

#[test]
fn a_body_is_bounded_before_its_signature_is_checked() {
    let deployment = patient(("KEYLANE_REQUEST_MEMORY", "32Mi"));
    let [flooding, other] = [(); 2].map(|()| Sqs::with_scopes(&deployment.project(), json!({"manage": true})));
    let send = |sqs, length, body| start(&deployment.broker, sqs, "SendMessage", length, body);
    assert_eq!(send(&flooding, 100 * MIB, "").status(), Some(413));
    let unknown = Sqs { access_key_id: "KL00".into(), ..flooding.clone() };
    assert_eq!(send(&unknown, MIB, "").status(), Some(403));

    let most = " ".repeat(11 * MIB);
    let uploads = [(); 3].map(|()| send(&flooding, 12 * MIB, &most));
    eventually("an upload is refused", || uploads.iter().any(|upload| upload.status_so_far() == Some(429)));
    other.ok("ListQueues", json!({}));
}

#[test]
fn one_projects_waiting_receives_leave_room_for_its_sends() {
    let deployment = patient(("KEYLANE_MAX_CONNECTIONS", "128"));
    let project = deployment.project();
    let (sqs, _) = (Sqs::with_scopes(&project, json!({"manage": true})), orders_in(&project, json!({})));
    let body = json!({"QueueUrl": "billing.fifo", "WaitTimeSeconds": 20}).to_string();
    let waiting = [(); 90].map(|()| start(&deployment.broker, &sqs, "ReceiveMessage", body.len(), &body));
    eventually("a receive is refused", || waiting.iter().any(|socket| socket.status_so_far() == Some(429)));
    let message =
        json!({"QueueUrl": "billing.fifo", "MessageBody": "x", "MessageGroupId": "a", "MessageDeduplicationId": "1"});
    sqs.ok("SendMessage", message);
}
