//! Lets the scenarios in `tests/clients` work this client. `tests/clients/rig/driver.py` describes the protocol.

mod spans;

use std::{
    collections::HashMap,
    env,
    error::Error as StdError,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use keylane_client::{
    Cause, Client, Config, Consume, EffectError, Error, Failure, Message, Publisher,
    model::{
        self, Name,
        wire::{Delivery, Encoding, Payload, PublishSpec, SearchQuery, TimerName},
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::{Notify, oneshot},
};

use self::spans::Spans;

/// Every command's fields together, since a tagged enum cannot carry raw payloads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Command {
    r#do: String,
    id: String,
    args: Vec<Value>,
    options: Value,
    messages: Vec<PublishSpec>,
}

/// A `record` command, read again so that a state keeps its digits.
#[derive(Deserialize)]
struct Record {
    options: Effects,
}

#[derive(Deserialize)]
struct Effects {
    effects: Vec<Effect>,
}

#[derive(Deserialize)]
struct Effect {
    on: usize,
    r#do: String,
    stream: Option<Name>,
    message: Option<Value>,
    state: Option<Payload>,
    name: Option<TimerName>,
}

#[derive(Serialize)]
struct Shown {
    state: Option<Payload>,
}

#[derive(Serialize)]
struct Started<'a> {
    #[serde(flatten)]
    delivery: Delivery,
    state: Option<Payload>,
    encoding: Option<Encoding>,
    content_type: Option<&'a str>,
    traceparent: Option<&'a str>,
    baggage: Value,
    batch: Vec<String>,
}

#[derive(Clone)]
struct Driver {
    client: Client,
    verdicts: Arc<Mutex<HashMap<String, oneshot::Sender<Value>>>>,
    /// The messages of each handler, kept past its end.
    batches: Arc<Mutex<HashMap<String, Vec<Message>>>>,
    stop: Arc<Notify>,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn StdError>> {
    let config = Config::from_env().map_err(|error| error.to_string())?;
    let config = match env::var("MAX_QUEUED_BYTES") {
        Ok(bytes) => config.max_queued_bytes(bytes.parse()?),
        Err(_) => config,
    };
    let spans = env::var_os("TRACING").map(|_| Spans::collect());
    let config = if spans.is_some() { config.opentelemetry() } else { config };
    let client = Client::new(config.traceparent(|| env::var("TRACEPARENT").ok()))?;
    let driver = Driver { client, verdicts: Arc::default(), batches: Arc::default(), stop: Arc::default() };
    let mut publishers = HashMap::<Name, Publisher>::new();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Command { r#do, id, args, options, messages } = serde_json::from_str(&line)?;
        let driver = driver.clone();
        match r#do.as_str() {
            "publish" => {
                let publisher =
                    publishers.entry(read(&args[0])).or_insert_with_key(|name| driver.client.publisher(name));
                let _current = spans::with_baggage();
                for (index, message) in messages.into_iter().enumerate() {
                    answer(format!("{id}.{index}"), publisher.publish_spec(respell(message)));
                }
                emit("result", &id, Value::Null);
            }
            "produce" => {
                let publisher =
                    publishers.entry(read(&args[0])).or_insert_with_key(|name| driver.client.publisher(name));
                answer(id.clone(), produce(publisher.clone(), id, messages));
            }
            "flush" => {
                let publishers: Vec<_> = publishers.values().cloned().collect();
                answer(id, async move {
                    for publisher in publishers {
                        publisher.flush().await;
                    }
                    Ok(())
                });
            }
            "spans" => emit("result", &id, spans.as_ref().map(Spans::ended)),
            "exit" => break,
            "consume" => answer(id, async move { driver.consume(read(&args[0]), options).await }),
            "consume_batches" => answer(id, async move { driver.consume_batches(read(&args[0]), options).await }),
            "finish" => drop(driver.verdicts.lock().unwrap().remove(&id).map(|verdict| verdict.send(options))),
            "record" => {
                let Record { options: Effects { effects } } = serde_json::from_str(&line)?;
                match record(&driver.batches.lock().unwrap()[&read::<String>(&args[0])], effects) {
                    Ok(shown) => emit("result", &id, shown),
                    Err(error) => emit("error", &id, json!({"code": "misuse", "detail": error.to_string()})),
                }
            }
            "stop" => {
                driver.stop.notify_one();
                emit("result", &id, Value::Null);
            }
            _ => answer(id, async move { call(&driver.client, &r#do, &args, options).await }),
        }
    }
    Ok(())
}

async fn produce(publisher: Publisher, id: String, messages: Vec<PublishSpec>) -> Result<(), Error> {
    for message in messages {
        publisher.ready().await;
        drop(publisher.publish_spec(message));
        emit("queued", &id, Value::Null);
    }
    Ok(())
}

/// Gives the client real bytes where a command spells them.
fn respell(mut message: PublishSpec) -> PublishSpec {
    if message.encoding.is_some() {
        let bytes = message.payload.to_bytes(message.encoding).expect("the scenario spells bytes");
        let PublishSpec { payload, encoding, .. } = PublishSpec::bytes(message.key.clone(), &bytes);
        (message.payload, message.encoding) = (payload, encoding);
    }
    message
}

fn record(messages: &[Message], effects: Vec<Effect>) -> Result<Vec<Shown>, EffectError> {
    for effect in effects {
        let message = &messages[effect.on];
        match effect.r#do.as_str() {
            "publish" => {
                let mut follow_up = effect.message.unwrap();
                follow_up.as_object_mut().unwrap().entry("key").or_insert(json!(message.key));
                message.publish(&effect.stream.unwrap(), respell(read(&follow_up)))?;
            }
            "set_state" => message.set_state(&effect.state)?,
            "clear_state" => message.clear_state()?,
            "cancel_timer" => message.cancel_timer(&effect.name.unwrap())?,
            other => panic!("there is no effect {other}"),
        }
    }
    Ok(messages.iter().map(|message| Shown { state: message.raw_state() }).collect())
}

#[derive(Debug)]
struct Chain(String, Option<Box<Chain>>);

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl StdError for Chain {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.1.as_deref().map(|cause| cause as _)
    }
}

impl Driver {
    async fn consume(&self, subscription: Name, options: Value) -> Result<(), Error> {
        self.run(self.client.consume(&subscription, |message| self.begin(vec![message])), options).await
    }

    async fn consume_batches(&self, subscription: Name, options: Value) -> Result<(), Error> {
        let handler = |messages| self.begin(messages);
        self.run(self.client.consume_batches(&subscription, read(&options["max_per_key"]), handler), options).await
    }

    async fn run<H, Input, F>(&self, mut consume: Consume<H, Input>, options: Value) -> Result<(), Error>
    where
        H: Fn(Input) -> F,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        if let Some(concurrency) = read(&options["concurrency"]) {
            consume = consume.concurrency(concurrency);
        }
        if let Some(lease) = duration(&options["lease"]) {
            consume = consume.lease(lease);
        }
        if let Some(name) = read(&options["name"]) {
            consume = consume.name(name);
        }
        if let Some(timeout) = duration(&options["timeout"]) {
            consume = consume.timeout(timeout);
        }
        if let Ok(timeout) = env::var("STOP_TIMEOUT") {
            consume = consume.stop_timeout(duration(&json!(timeout)).unwrap());
        }
        consume.run_until(self.stop.notified()).await
    }

    fn begin(&self, messages: Vec<Message>) -> impl Future<Output = Result<(), Failure>> + use<> {
        assert!(messages[0].key.as_str() != "fails-at-once", "out of cheese");
        self.clone().handle(messages)
    }

    async fn handle(self, messages: Vec<Message>) -> Result<(), Failure> {
        let (message, last) = (&messages[0], &messages[messages.len() - 1]);
        let batch = messages.iter().map(|message| message.id.to_string()).collect();
        let (id, (sender, verdict)) = (format!("{}/{}", message.id, message.fence), oneshot::channel());
        self.verdicts.lock().unwrap().insert(id.clone(), sender);
        self.batches.lock().unwrap().insert(id.clone(), messages.clone());
        let (state, traceparent) = (message.raw_state(), message.traceparent());
        let (encoding, content_type, baggage) = (message.encoding(), message.content_type(), spans::baggage());
        let payload = encoding.map_or_else(|| message.payload.clone(), |_| Payload::from_bytes(&message.bytes()));
        let delivery = Delivery { payload, ..Delivery::clone(message) };
        emit("started", &id, Started { delivery, state, encoding, content_type, traceparent, baggage, batch });
        let last = last.clone();
        // In a task of its own, which outlives a handler that is aborted.
        let watcher = tokio::spawn(async move {
            last.lease_lost().await;
            emit("lost", &id, Value::Null);
        });
        let verdict = verdict.await?;
        watcher.abort();
        if let Some(follow_up) = verdict.get("follow_up") {
            message.publish(&read(&follow_up["stream"]), message.follow_up(&follow_up["payload"])?)?;
        }
        let causes = read::<Option<Vec<String>>>(&verdict["causes"]).unwrap_or_default();
        let causes = causes.into_iter().rfold(None, |inner, text| Some(Box::new(Chain(text, inner))));
        let (error, after) = (verdict["error"].as_str().unwrap_or_default(), duration(&verdict["after"]));
        let failure = match (verdict["verdict"].as_str().unwrap(), after) {
            ("ack", _) => return Ok(()),
            ("throw", _) => Failure::from(Chain(error.into(), causes)),
            ("crash", _) => panic!("{error}"),
            ("retry", Some(after)) => Failure::retry_after(after, error),
            ("release", Some(after)) if !verdict["scope"].is_null() => {
                Failure::back_off(read(&verdict["scope"]), after, error)
            }
            ("release", None) => Failure::release(),
            ("release", Some(after)) => Failure::release_after(after),
            _ => Failure::dead_letter(error),
        };
        Err(match read(&verdict["at"]) {
            Some(index) => failure.at(index),
            None => failure,
        })
    }
}

async fn call(client: &Client, method: &str, args: &[Value], mut options: Value) -> Result<Value, Error> {
    let name = || read::<Name>(&args[0]);
    macro_rules! all_pages {
        ($method:ident $(, $name:expr)?) => {{
            let mut items = Vec::new();
            loop {
                let page = client.$method($(&$name,)? &read(&options)).await?;
                items.extend(page.items);
                let Some(next) = page.next else { break json!(items) };
                options["cursor"] = json!(next);
            }
        }};
    }
    let mut with = |field: &str, value: &Value| {
        options[field] = value.clone();
        options.clone()
    };
    Ok(match method {
        "create_project" => json!(client.create_project(&name()).await?),
        "projects" => all_pages!(projects),
        "delete_project" => json!(client.delete_project(&name()).await?),
        "quotas" => json!(client.quotas().await?),
        "project_quotas" => json!(client.project_quotas(&name()).await?),
        "put_project_quotas" => json!(client.put_project_quotas(&name(), &read(&options)).await?),
        "delete_project_quotas" => json!(client.delete_project_quotas(&name()).await?),
        "create_api_key" => json!(client.create_api_key_spec(&read(&with("name", &args[0]))).await?),
        "api_keys" => all_pages!(api_keys),
        "delete_api_key" => json!(client.delete_api_key(&read(&args[0])).await?),
        "put_stream" => json!(client.put_stream_spec(&name(), &read(&options)).await?.current),
        "stream" => json!(client.stream_details(&name()).await?),
        "streams" => all_pages!(streams),
        "delete_stream" => json!(client.delete_stream(&name()).await?),
        "put_subscription" => json!(client.put_subscription_spec(&name(), &read(&options)).await?.current),
        "subscription" => json!(client.subscription_details(&name()).await?),
        "subscriptions" => all_pages!(subscriptions),
        "delete_subscription" => json!(client.delete_subscription(&name()).await?),
        "publish_batch" => match read(&options["checkpoint"]) {
            Some(checkpoint) => json!(client.publish_after(&name(), checkpoint, read(&args[1])).await?),
            None => json!(client.publish_batch_spec(&name(), read(&args[1])).await?),
        },
        "checkpoint" => json!(client.checkpoint(&name(), &read(&args[1])).await?),
        "checkpoints" => all_pages!(checkpoints, name()),
        "delete_checkpoint" => json!(client.delete_checkpoint(&name(), &read(&args[1])).await?),
        "browse" => all_pages!(browse_in_detail, name()),
        "scheduled" => all_pages!(scheduled_in_detail, name()),
        "cancel_scheduled" => json!(client.cancel_scheduled(&name(), read(&args[1])).await?),
        "cancel_timer" => json!(client.cancel_timer(&name(), &read(&args[1]), read(&options["key"])).await?),
        "trace" => json!(client.trace_details(read(&args[0])).await?),
        "search" => {
            let (mut query, mut items): (SearchQuery, _) = (read(&with("q", &args[0])), Vec::new());
            loop {
                let page = client.search(&query).await?.page;
                items.extend(page.items);
                query.cursor = page.next;
                if query.cursor.is_none() {
                    break json!(items);
                }
            }
        }
        "erase" => json!(client.erase(&name(), read(&options)).await?),
        "erasures" => all_pages!(erasures, name()),
        "receive" => json!(client.receive_spec(&name(), read(&options)).await?),
        "ack" => json!(client.ack(&name(), read(&args[1])).await?),
        "steps" => json!(client.steps(&name(), read(&args[1])).await?),
        "state" => json!(client.state(&name(), read(&options["key"])).await?),
        "nack" => json!(client.nack_spec(&name(), read(&with("receipts", &args[1]))).await?),
        "extend" => json!(client.extend(&name(), read(&with("receipts", &args[1]))).await?),
        "stats" => json!(client.stats_details(&name()).await?),
        "diagnosis" => json!(client.diagnosis(&name()).await?),
        "lanes" => all_pages!(lanes, name()),
        "consumers" => all_pages!(consumers, name()),
        "pauses" => all_pages!(pauses_in_detail, name()),
        "dead_letters" => all_pages!(dead_letters_in_detail, name()),
        "dead_letter_groups" => all_pages!(dead_letter_groups, name()),
        "pause" => match options.as_object_mut().unwrap().remove("for").as_ref().and_then(duration) {
            Some(duration) => json!(client.pause_for(&name(), read(&options), duration).await?),
            None => json!(client.pause(&name(), read(&options)).await?),
        },
        "resume" => json!(client.resume(&name(), read(&options)).await?),
        "unblock" => json!(client.unblock_spec(&name(), read(&options)).await?),
        "interrupt" => json!(client.interrupt(&name(), read(&options)).await?),
        "skip" => json!(client.skip(&name(), read(&args[1])).await?),
        "seek" => json!(client.seek_spec(&name(), read(&options)).await?),
        "redrive" => json!(client.redrive_spec(&name(), read(&options)).await?),
        "discard" => json!(client.discard(&name(), read(&options)).await?),
        "forwarding" => all_pages!(forwarding, name()),
        "discard_forwarding" => json!(client.discard_forwarding(&name(), read(&options)).await?),
        "operations" => all_pages!(operations),
        "operation" => json!(client.operation_details(read(&args[0])).await?),
        "cancel_operation" => json!(client.cancel_operation(read(&args[0])).await?),
        _ => panic!("there is no method {method}"),
    })
}

fn answer<T: Serialize + Send + 'static>(id: String, outcome: impl Future<Output = Result<T, Error>> + Send + 'static) {
    tokio::spawn(async move {
        match tokio::spawn(outcome).await {
            Err(panic) => emit("error", &id, json!({"code": "misuse", "detail": panic.to_string()})),
            Ok(Ok(result)) => emit("result", &id, result),
            Ok(Err(error)) => {
                let code = match &error.cause {
                    Cause::Unreachable { .. } => json!("unreachable"),
                    Cause::Untrusted { .. } => json!("untrusted"),
                    Cause::NoReply { .. } => json!("no_reply"),
                    Cause::ForeignReply { .. } => json!("foreign_reply"),
                    _ => json!(error.code()),
                };
                let outcome_unknown = error.outcome_unknown;
                emit(
                    "error",
                    &id,
                    json!({"code": code, "detail": error.to_string(), "outcome_unknown": outcome_unknown}),
                );
            }
        }
    });
}

fn emit(event: &str, id: &str, value: impl Serialize) {
    let value = serde_json::to_string(&value).expect("events serialize");
    println!(r#"{{"event": "{event}", "id": "{id}", "value": {value}}}"#);
}

/// By way of text, which is the only form that a raw payload can be read from.
fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).expect("the scenario's argument has the right shape")
}

fn duration(value: &Value) -> Option<Duration> {
    read::<Option<model::Duration>>(value).map(model::Duration::to_std)
}
