//! What idle streams cost, each with a receive that waits: first 10 of them, then 1,000.
//!
//! A receive asks again when its 25 s are over, and their ends are spread evenly. Figures are means over 30 s, since
//! a median of shorter spans would hide what happens only now and then. Database work is MongoDB's `opcounters`. At
//! the end, each stream gets a message, which its receive must bring.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use futures::future::join_all;
use keylane_model::limits::WAIT_MAX;
use keylane_tests::PATIENCE;
use serde_json::{Value, json};

use crate::{
    abort,
    load::{self, Connection},
    measure::step,
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
};

const FEW: u64 = 10;
const MANY: u64 = 1_000;
const SECONDS: u64 = 30;
/// The few have no target for processor time, and need less of a span.
const FEW_SECONDS: u64 = 15;
const FEWEST_SECONDS: u64 = 3;
const CREATORS: usize = 8;
const CORE_PERCENT: Target = Target::AtMost(2.0);
/// Leaves room for work that falls inside one span and outside the other.
const OPERATIONS_RATIO: Target = Target::AtMost(1.15);

struct Cost {
    core_percent: Vec<(&'static str, f64)>,
    operations_per_second: f64,
    documents_per_second: f64,
}

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let (mongodb, many) = (BareMongoDb::connect(&rig), scale.of(MANY).max(2 * FEW));
    let cost_of = |queues: &[Queue], seconds| {
        let span = Duration::from_secs(scale.of(seconds).max(FEWEST_SECONDS));
        step(&format!("{} streams idle", queues.len()), || while_waiting(queues, || measure(&rig, &mongodb, span)))
    };
    let mut queues = create(&rig, 0..FEW);
    let of_few = cost_of(&queues, FEW_SECONDS);
    queues.extend(step("create streams", || create(&rig, FEW..many)));
    let of_many = cost_of(&queues, SECONDS);

    let mut figures = vec![Figure::new("streams", many as f64), Figure::new("resident_mib", rig.resident_mib())];
    for (name, cost) in [("few", &of_few), ("many", &of_many)] {
        for (role, percent) in &cost.core_percent {
            let figure = Figure::new(format!("{name}_{role}_core_percent"), *percent);
            figures.push(if (name, *role) == ("many", "broker") { figure.against(CORE_PERCENT) } else { figure });
        }
        figures.push(Figure::new(format!("{name}_operations_per_second"), cost.operations_per_second));
        figures.push(Figure::new(format!("{name}_documents_read_per_second"), cost.documents_per_second));
    }
    let ratio = of_many.operations_per_second / of_few.operations_per_second;
    figures.push(Figure::new("operations_ratio", ratio).against(OPERATIONS_RATIO));
    figures
}

fn create(rig: &Rig, numbers: Range<u64>) -> Vec<Queue> {
    let share = |creator| {
        let own = numbers.clone().skip(creator).step_by(CREATORS);
        own.map(|number| rig.queue(&format!("idle-{number}"), json!({}))).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let creators: Vec<_> = (0..CREATORS).map(|creator| scope.spawn(move || share(creator))).collect();
        creators.into_iter().flat_map(|creator| creator.join().expect("the streams are created")).collect()
    })
}

fn measure(rig: &Rig, mongodb: &BareMongoDb, span: Duration) -> Cost {
    let meter = rig.meter();
    // Streams report their counts shortly after a change.
    abort::sleep_until(Instant::now() + Duration::from_secs(2));
    meter.wait_until_quiet();
    let counters = || [&["opcounters"][..], &["metrics", "document", "returned"]].map(|path| mongodb.counter(path));
    let (before, used, started) = (counters(), meter.read(), Instant::now());
    abort::sleep_until(started + span);
    let (used, seconds, after) = (meter.since(&used), started.elapsed().as_secs_f64(), counters());
    Cost {
        core_percent: used.into_iter().map(|(role, used)| (role, used / seconds * 100.0)).collect(),
        operations_per_second: (after[0] - before[0]) / seconds,
        documents_per_second: (after[1] - before[1]) / seconds,
    }
}

fn while_waiting<T>(queues: &[Queue], work: impl FnOnce() -> T) -> T {
    let longest = WAIT_MAX.as_millis() as usize;
    let waits = queues.iter().zip(1..).map(|(queue, place)| wait(queue, longest * place / queues.len()));
    thread::scope(|scope| {
        let receives = scope.spawn(|| load::run(join_all(waits)));
        queues.iter().for_each(|queue| queue.subscription.wait_for_consumer("idle"));
        let result = work();
        let published: Vec<_> = queues.iter().map(|queue| queue.stream.publish("key", 0)).collect();
        let deadline = Instant::now() + PATIENCE;
        abort::wait_until(|| {
            assert!(Instant::now() < deadline, "a waiting receive did not get its message");
            receives.is_finished()
        });
        let received = receives.join().expect("every receive ended");
        for ((queue, published), received) in queues.iter().zip(published).zip(received) {
            assert!(received["id"] == published["id"], "{published} was published, but {received} came");
            assert_eq!(queue.subscription.ack(&received), "ok");
        }
        result
    })
}

async fn wait(queue: &Queue, first_wait_ms: usize) -> Value {
    let (mut connection, path) = (Connection::open(&queue.endpoint).await, queue.subscription.path("/receive"));
    let mut wait = format!("{first_wait_ms}ms");
    loop {
        let mut reply: Value =
            connection.post(&path, &json!({"wait": wait, "consumer": "idle"}).to_string(), 200).await;
        if let Some(message) = reply["messages"].get_mut(0) {
            return message.take();
        }
        wait = WAIT_MAX.to_string();
    }
}
