//! The SQS endpoint.

mod brokers;
mod credentials;
mod messages;
mod queues;
mod redrive;
mod sending;
mod visibility;

use keylane_tests::{Project, Reply, Sqs, eventually_some, text};
use serde_json::{Value, json};

/// A project on the shared deployment, and a caller that may do everything in it.
fn manager() -> (Project, Sqs) {
    let project = Project::shared();
    let sqs = Sqs::with_scopes(&project, json!({"manage": true}));
    (project, sqs)
}

fn arn(queue: &str) -> String {
    format!("arn:aws:sqs:eu-west-1:000000000000:{queue}")
}

fn bodies(messages: &[Value]) -> String {
    Vec::from_iter(messages.iter().map(|message| text(&message["Body"]))).join(" ")
}

/// The calls on one queue.
#[derive(Clone)]
struct Queue {
    sqs: Sqs,
    url: String,
}

impl Queue {
    /// Unless `attributes` say otherwise, a visibility timeout outlasts any test.
    #[track_caller]
    fn create(sqs: &Sqs, name: &str, mut attributes: Value) -> Self {
        if name.ends_with(".fifo") {
            attributes["FifoQueue"] = json!("true");
        }
        if attributes["VisibilityTimeout"].is_null() {
            attributes["VisibilityTimeout"] = json!("3600");
        }
        let created = sqs.ok("CreateQueue", json!({"QueueName": name, "Attributes": attributes}));
        Self { sqs: sqs.clone(), url: text(&created["QueueUrl"]).into() }
    }

    #[track_caller]
    fn find(sqs: &Sqs, name: &str) -> Self {
        Self { sqs: sqs.clone(), url: text(&sqs.ok("GetQueueUrl", json!({"QueueName": name}))["QueueUrl"]).into() }
    }

    fn through(&self, sqs: Sqs) -> Self {
        Self { sqs, url: self.url.clone() }
    }

    #[track_caller]
    fn call(&self, action: &str, mut request: Value) -> Reply {
        request["QueueUrl"] = json!(self.url);
        self.sqs.call(action, request)
    }

    /// Gives the entries the ids `0`, `1` and so on.
    #[track_caller]
    fn batch(&self, action: &str, entries: impl IntoIterator<Item = Value>) -> Reply {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.iter_mut().enumerate().for_each(|(id, entry)| entry["Id"] = json!(id.to_string()));
        self.call(action, json!({"Entries": entries}))
    }

    /// Sends these bodies, which are separated by spaces, to a FIFO queue. The first letter of each is its group.
    #[track_caller]
    fn send(&self, names: &str) -> Vec<Value> {
        let mut reply = self.batch("SendMessageBatch", names.split(' ').map(entry)).ok();
        assert_eq!(reply["Failed"], json!([]));
        serde_json::from_value(reply["Successful"].take()).unwrap()
    }

    /// With all their attributes.
    #[track_caller]
    fn receive(&self, mut request: Value) -> Vec<Value> {
        (request["MessageSystemAttributeNames"], request["MessageAttributeNames"]) = (json!(["All"]), json!(["All"]));
        self.call("ReceiveMessage", request).ok()["Messages"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    fn take_ready(&self) -> Vec<Value> {
        self.receive(json!({"MaxNumberOfMessages": 10}))
    }

    /// Waits for at least one message.
    #[track_caller]
    fn take(&self, most: u8) -> Vec<Value> {
        let request = json!({"MaxNumberOfMessages": most, "WaitTimeSeconds": 5});
        eventually_some("a message comes", || Some(self.receive(request.clone())).filter(|got| !got.is_empty()))
    }

    #[track_caller]
    fn delete(&self, message: &Value) {
        self.call("DeleteMessage", json!({"ReceiptHandle": message["ReceiptHandle"]})).ok();
    }

    #[track_caller]
    fn hold(&self, message: &Value, seconds: u32) -> Reply {
        let request = json!({"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": seconds});
        self.call("ChangeMessageVisibility", request)
    }

    #[track_caller]
    fn attributes(&self) -> Value {
        self.call("GetQueueAttributes", json!({"AttributeNames": ["All"]})).ok()["Attributes"].take()
    }

    #[track_caller]
    fn set(&self, attributes: Value) -> Reply {
        self.call("SetQueueAttributes", json!({"Attributes": attributes}))
    }

    /// The messages that are visible, in flight and delayed.
    #[track_caller]
    fn counts(&self) -> [u64; 3] {
        let all = self.attributes();
        ["", "NotVisible", "Delayed"]
            .map(|end| text(&all[format!("ApproximateNumberOfMessages{end}")]).parse().unwrap())
    }
}

/// A message for a FIFO queue, in the group of its first letter.
fn entry(name: &str) -> Value {
    json!({"MessageBody": name, "MessageGroupId": &name[..1], "MessageDeduplicationId": name})
}

/// The queue `jobs.fifo`, in a project of its own.
fn jobs(attributes: Value) -> (Project, Queue) {
    let (project, sqs) = manager();
    (project, Queue::create(&sqs, "jobs.fifo", attributes))
}
