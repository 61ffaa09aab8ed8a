//! A consumer that takes steps in every way, in time and too late, and records all it sees.

use keylane_model::{
    Duration,
    wire::{self, DeliveryDetails, Nack, Receive, ReceiveSpec, StepResult, StepStatus, Steps},
};
use keylane_tests::history::{
    Span,
    steps::{Handout, Stepped, Surrender, Try},
};

use super::{
    Stage,
    effects::{Planned, plan},
    state_in,
};
use crate::{caller::Failed, tally::Event, workload::message};

/// Consumes until its caller is stopped.
pub async fn consume(stage: Stage) {
    let (cluster, dice, mut riding) = (&stage.caller.cluster, &stage.caller.cluster.dice, Vec::new());
    while stage.caller.goes_on() || !riding.is_empty() {
        let received = receive(&stage, &mut riding).await;
        conclude(&stage, std::mem::take(&mut riding)).await;
        for lease in received.chunk_by(|a, b| a.fence == b.fence) {
            let mut steps = plan(&stage, lease);
            cluster.tally.count_if(lease.len() > 1, Event::BatchStepped);
            dice.wait(0..=*dice.pick(&[0, 0, 20])).await;
            if dice.percent(stage.habits.failing) {
                match dice.roll(0..=2) {
                    0 => nack(&stage, &steps[0]).await,
                    1 => dice.wait(200..=1500).await,
                    // The rest of its lease runs out.
                    _ => steps.truncate(dice.roll(0..=steps.len() as u64 - 1) as usize),
                }
            }
            if dice.percent(50) {
                riding.append(&mut steps);
            } else if !steps.is_empty() {
                send(&stage, &mut steps).await;
                conclude(&stage, steps).await;
            }
        }
    }
}

async fn receive(stage: &Stage, riding: &mut [Planned]) -> Vec<DeliveryDetails> {
    let (caller, dice) = (&stage.caller, &stage.caller.cluster.dice);
    let invalid = riding.iter().filter(|step| step.record.is_invalid);
    let mut request = ReceiveSpec::from(Receive {
        wait: Some(Duration::from_millis(if riding.is_empty() { 2500 } else { *dice.pick(&[0, 500]) })),
        request_id: dice.percent(60).then(|| caller.request_id()),
        // These must settle nothing.
        ack: Some(invalid.map(|step| step.sent.receipt.clone()).collect()),
        ..stage.habits.features.receive(dice)
    });
    request.steps = as_sent(riding);
    caller.cluster.tally.add(Event::StepRode, riding.len() as u64);
    let start = caller.tick();
    for _ in 0..if request.request_id.is_some() { 3 } else { 1 } {
        let (span, reply) =
            caller.call(async |it| it.receive(&stage.subscription, request.clone()).await?.read()).await;
        note(stage, riding, span, reply.as_ref().map(|reply| &reply.steps[..]));
        let Ok(received) = reply else { continue };
        for lease in received.messages.chunk_by(|a, b| a.fence == b.fence) {
            let seen = |it: &DeliveryDetails| {
                (message(it.id, it.offset, &it.key, &it.payload, it.published_at), it.state.as_ref().map(state_in))
            };
            let (key, fence, messages) = (lease[0].key.to_string(), lease[0].fence, lease.iter().map(seen).collect());
            let handout = Handout { span: Span { start, ..span }, key, fence, messages };
            caller.cluster.say(format_args!("{handout:?}"));
            stage.history.lock().handouts.push(handout);
        }
        return received.messages;
    }
    Vec::new()
}

/// Repeats steps that were sent until it knows what became of each, and now and then once more.
async fn conclude(stage: &Stage, mut steps: Vec<Planned>) {
    let cluster = &stage.caller.cluster;
    while !steps.is_empty() {
        let was_refused = |step: &&Planned| step.record.tries.last().is_some_and(|it| it.outcome == Stepped::Refused);
        for step in steps.iter().filter(was_refused) {
            nack(stage, step).await;
        }
        let is_unsent = steps[0].record.tries.is_empty();
        if !steps.iter().any(|it| it.record.is_in_doubt()) && cluster.dice.percent(if is_unsent { 30 } else { 90 }) {
            break;
        }
        send(stage, &mut steps).await;
    }
    for Planned { record, .. } in steps {
        let had = |outcome| record.first(outcome).is_some();
        cluster.tally.count_if(had(Stepped::Ok), Event::Stepped);
        cluster.tally.count_if(had(Stepped::Ok) && had(Stepped::Unknown), Event::StepRepeated);
        cluster.tally.count_if(had(Stepped::LeaseLost), Event::StepLost);
        cluster.tally.count_if(had(Stepped::Refused), Event::StepRefused);
        cluster.say(format_args!("{record:?}"));
        stage.history.lock().steps.push(record);
    }
}

async fn send(stage: &Stage, steps: &mut [Planned]) {
    let request = Steps::new(as_sent(steps));
    let (span, reply) = stage.caller.call(async |session| session.steps(&stage.subscription, request).await).await;
    note(stage, steps, span, reply.as_ref().map(|reply| &reply.results[..]));
}

async fn nack(stage: &Stage, Planned { sent, record }: &Planned) {
    let request = Nack { receipts: vec![sent.receipt.clone()], ..Nack::default() };
    if let (span, Ok(_)) = stage.caller.call(async |session| session.nack(&stage.subscription, request).await).await {
        let surrender = Surrender { span, key: record.key.clone(), fence: record.fence };
        stage.caller.cluster.say(format_args!("{surrender:?}"));
        stage.history.lock().surrenders.push(surrender);
    }
}

fn as_sent(steps: &[Planned]) -> Vec<wire::Step> {
    steps.iter().map(|step| step.sent.clone()).collect()
}

fn note(stage: &Stage, steps: &mut [Planned], span: Span, reply: Result<&[StepResult], &Failed>) {
    for (index, step) in steps.iter_mut().enumerate() {
        let outcome = match reply.map(|results| results[index].status) {
            Ok(StepStatus::Ok) => Stepped::Ok,
            Ok(StepStatus::LeaseLost) => Stepped::LeaseLost,
            Ok(_) => Stepped::Refused,
            Err(Failed::Unknown) => Stepped::Unknown,
            Err(Failed::NothingWritten) => return,
        };
        step.record.tries.push(Try { span, seen_at: stage.caller.cluster.now(), outcome });
    }
}
