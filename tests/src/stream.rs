//! The calls on one stream.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{Client, Deployment, Reply, Subscription, eventually, text};

const BATCH_MESSAGES: usize = 1000;

#[derive(Clone)]
pub struct Stream {
    pub name: String,
    pub client: Client,
    pub(crate) shared: Option<Arc<Deployment>>,
}

impl Stream {
    pub fn existing(client: &Client, name: &str) -> Self {
        Self { name: name.into(), client: client.clone(), shared: None }
    }

    /// `rest` is empty, or starts with `/`.
    pub fn path(&self, rest: &str) -> String {
        format!("/v1/streams/{}{rest}", self.name)
    }

    /// The same stream, for another caller.
    pub fn through(&self, client: Client) -> Self {
        Self { client, ..self.clone() }
    }

    /// Replaces the settings.
    #[track_caller]
    pub fn configure(&self, settings: Value) {
        self.client.put(&self.path(""), settings).ok();
    }

    /// Creates a subscription as [`Subscription::create`] does.
    #[track_caller]
    pub fn subscribe(&self, name: &str, settings: Value) -> Subscription {
        let mut subscription = Subscription::create(&self.client, name, &self.name, settings);
        subscription.shared.clone_from(&self.shared);
        subscription
    }

    #[track_caller]
    pub fn send(&self, message: Value) -> Reply {
        self.client.post(&self.path("/messages"), message)
    }

    #[track_caller]
    pub fn send_batch(&self, messages: impl IntoIterator<Item = Value>) -> Reply {
        let messages = Value::Array(messages.into_iter().collect());
        self.client.call("POST", &self.path("/messages/batch"), format!(r#"{{"messages":{messages}}}"#))
    }

    #[track_caller]
    pub fn publish(&self, key: &str, payload: impl Into<Value>) -> Value {
        self.send(json!({"key": key, "payload": payload.into()})).expect(201)
    }

    /// Publishes in as few batches as their number allows.
    #[track_caller]
    pub fn publish_all(&self, messages: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let (mut messages, mut published) = (messages.into_iter().peekable(), Vec::new());
        while messages.peek().is_some() {
            let mut reply = self.send_batch(messages.by_ref().take(BATCH_MESSAGES)).expect(201);
            published.append(reply["messages"].as_array_mut().expect("a list of messages"));
        }
        published
    }

    /// Publishes one message for each of these keys, which are separated by spaces.
    #[track_caller]
    pub fn publish_keys(&self, keys: &str) -> Vec<Value> {
        self.publish_all(keys.split(' ').enumerate().map(|(index, key)| json!({"key": key, "payload": index})))
    }

    #[track_caller]
    pub fn stats(&self) -> Value {
        self.client.get(&self.path("")).ok()["stats"].take()
    }

    /// Shortens the retention, and returns once the log is empty. Setting a short one from the start would race
    /// with the test.
    #[track_caller]
    pub fn expire_all(&self) {
        self.configure(json!({"retention": "1s"}));
        eventually("retention has emptied the log", || self.stats()["messages"] == 0);
        self.configure(json!({}));
    }

    /// Raises the database to format level 3, with a setting that leaves no trace in the stream's format.
    #[track_caller]
    pub fn raise_level(&self) {
        let capped = self.subscribe("raising", json!({"max_lease": "12h"}));
        self.client.delete(&capped.path("")).expect(204);
    }

    /// Schedules enough messages for the stream to start bundling, if the level allows it, and expires them.
    #[track_caller]
    pub fn flood(&self) {
        self.publish_all((0..BATCH_MESSAGES).map(|_| json!({"key": "flood", "payload": 0, "delay": "1ms"})));
        eventually("they have fired", || self.stats()["scheduled"] == 0);
        // This waits for the transaction after the one that called for bundles.
        assert!(self.list("/scheduled").is_empty());
        self.expire_all();
    }

    #[track_caller]
    pub fn cancel(&self, message: &Value) -> Reply {
        self.client.delete(&self.path(&format!("/scheduled/{}", text(&message["id"]))))
    }

    #[track_caller]
    pub fn erase(&self, body: Value) -> Value {
        let reply = self.client.post(&self.path("/erase"), body);
        reply.expect(if reply.status == 202 { 202 } else { 200 })
    }

    #[track_caller]
    pub fn wait_until_erased(&self, erased: &Value) {
        let path = format!("/v1/operations/{}", text(&erased["operation_id"]));
        eventually("the erasure is done", || self.client.get(&path).ok()["state"] == "done");
    }

    #[track_caller]
    pub fn list(&self, rest: &str) -> Vec<Value> {
        self.client.list(&self.path(rest))
    }

    #[track_caller]
    pub fn trace(&self, message: &Value) -> Reply {
        self.client.get(&format!("/v1/messages/{}", message["id"].as_str().expect("a message")))
    }
}
