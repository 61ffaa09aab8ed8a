//! Commands in the words of a scenario. A message is named by its key and a number: `a1`, `eu/ann2`.

use bytes::Bytes;
use keylane_model::{
    Filter, Key, KeySelector, Position, Problem,
    wire::{self, DeadLetterSelector, LaneSort, NackAction, ReceiptStatus, SubscriptionStats, Target},
};

use super::{Driver, parsed};
use crate::{
    Draft, Handle, Held, LeaseRequest, Order, Verdict,
    journal::{Body, Content, Fact, Record, Task},
};

fn key_of(name: &str) -> Key {
    parsed(name.trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// `*` is every key, and `a*` a prefix.
fn selector(keys: &str) -> KeySelector {
    match keys.strip_suffix('*') {
        Some("") => KeySelector::All,
        Some(prefix) => KeySelector::Prefix(parsed(prefix)),
        None => KeySelector::Key(parsed(keys)),
    }
}

fn name_of(record: &Record) -> &str {
    let Body::Inline(content) = &record.body else { return "(chunked)" };
    str::from_utf8(&content.payload).unwrap()
}

/// A message whose payload is its name.
pub fn draft(name: &str) -> Draft {
    Draft::new(key_of(name), Content { payload: name.to_owned().into(), ..Content::default() })
}

/// The same, with the header that [`paid_only`] asks for.
pub fn paid(name: &str) -> Draft {
    let headers = Bytes::from_static(br#"{"region":"eu","type":"paid"}"#);
    Draft::new(key_of(name), Content { payload: name.to_owned().into(), headers, ..Content::default() })
}

pub fn paid_only() -> Filter {
    Filter { key_prefix: None, headers: [("type".into(), "paid".into())].into() }
}

pub fn order() -> Order {
    Order { actor: "ann".into(), request: "{}".into(), request_id: None }
}

pub fn nack(action: NackAction, retry_after: Option<&str>) -> Verdict {
    Verdict::Nack { action, error: None, retry_after: retry_after.map(parsed) }
}

impl Driver {
    /// One batch, in a turn of its own.
    pub fn try_publish(&mut self, names: &str) -> Result<Vec<wire::Published>, Problem> {
        let published = self.stream.publish(names.split(' ').map(draft).collect(), None);
        self.turn();
        published
    }

    pub fn publish(&mut self, names: &str) {
        self.try_publish(names).unwrap();
    }

    pub fn receive(&mut self) -> String {
        self.receive_up_to(100)
    }

    pub fn receive_up_to(&mut self, max_messages: usize) -> String {
        self.receive_with(LeaseRequest { max_messages, ..LeaseRequest::default() })
    }

    pub fn receive_batches(&mut self, max_per_key: u8) -> String {
        self.receive_with(LeaseRequest { max_messages: 100, max_per_key, ..LeaseRequest::default() })
    }

    /// As [`Self::receive_with`], for itemized leases of this length.
    pub fn receive_items(&mut self, most: u8, lease: &str) -> String {
        let (max_messages, lease) = (most.into(), Some(parsed(lease)));
        self.receive_with(LeaseRequest { max_messages, max_per_key: most, lease, itemized: true, ..Default::default() })
    }

    /// From the message's latest lease.
    pub fn handle_of(&self, name: &str) -> Handle {
        Handle { number: self.grants[name].receipt.number, position: self.grants[name].position }
    }

    pub fn ack_alone(&mut self, handles: &[Handle]) {
        self.stream.ack_alone(self.id, handles).unwrap();
        self.turn();
    }

    pub fn hold_for(&mut self, handle: Handle, duration: &str) -> Held {
        let held = self.stream.hold_for(self.id, &[(handle, parsed(duration))]).unwrap()[0];
        self.turn();
        held
    }

    /// The names of what it leased, each with its attempt if that is not the first: `a1#2 b1`.
    pub fn receive_with(&mut self, request: LeaseRequest) -> String {
        let mut names = Vec::new();
        for grant in self.stream.lease(self.id, &request, usize::MAX).map(|leased| leased.grants).unwrap() {
            let name = name_of(self.record(grant.position)).to_owned();
            names.push(if grant.attempt == 1 { name.clone() } else { format!("{name}#{}", grant.attempt) });
            self.grants.insert(name, grant);
        }
        self.turn();
        names.join(" ")
    }

    /// Answers whether the receipt of the message's latest lease was taken.
    pub fn settle(&mut self, name: &str, verdict: Verdict) -> bool {
        let statuses = self.stream.settle(self.id, &[Some(self.grants[name].receipt)], verdict).unwrap();
        self.turn();
        statuses == [ReceiptStatus::Ok]
    }

    pub fn ack(&mut self, name: &str) {
        assert!(self.settle(name, Verdict::Ack), "the lease of {name} is lost");
    }

    pub fn fail(&mut self, name: &str) {
        assert!(self.settle(name, nack(NackAction::Retry, None)), "the lease of {name} is lost");
    }

    /// Receives these messages, which must be next, and makes dead letters of them.
    pub fn dead_letter(&mut self, names: &str) {
        for name in names.split(' ') {
            assert_eq!(self.receive_up_to(1), name);
            assert!(self.settle(name, nack(NackAction::DeadLetter, None)));
        }
    }

    /// Answers whether the lease is still there to extend.
    pub fn extend(&mut self, name: &str, lease: &str) -> bool {
        self.stream.extend(self.id, &[Some(self.grants[name].receipt)], Some(parsed(lease))).unwrap()[0].is_some()
    }

    /// Receives and acks one message at a time, until none comes.
    pub fn drain(&mut self) -> String {
        let next = || {
            let name = Some(self.receive_up_to(1)).filter(|name| !name.is_empty())?;
            self.ack(name.split('#').next()?);
            Some(name)
        };
        std::iter::from_fn(next).collect::<Vec<_>>().join(" ")
    }

    pub fn pause(&mut self, keys: &str) {
        self.stream.pause(self.id, selector(keys), None, order()).unwrap();
    }

    pub fn resume(&mut self, keys: &str) -> Result<u64, Problem> {
        self.stream.resume(self.id, selector(keys), order())
    }

    pub fn unblock(&mut self, key: &str) {
        self.stream.unblock(self.id, parsed(key), order()).unwrap();
    }

    pub fn skip(&mut self, name: &str) -> Result<u64, Problem> {
        self.turn();
        self.stream.skip(self.id, key_of(name), &self.positions(name), order())
    }

    /// Only queues the job, as do the next two.
    pub fn seek(&mut self, keys: &str, target: Target) {
        self.start(Task::Seek { keys: selector(keys), target, skip_earlier: false });
    }

    pub fn seek_skipping_earlier(&mut self, keys: &str, target: Target) {
        self.start(Task::Seek { keys: selector(keys), target, skip_earlier: true });
    }

    pub fn redrive(&mut self, keys: &str) {
        let selector = DeadLetterSelector { keys: selector(keys), ..DeadLetterSelector::default() };
        self.start(Task::Redrive { selector, limit: None });
    }

    pub fn start(&mut self, task: Task) {
        self.stream.queue(self.id, task, order()).unwrap();
    }

    pub fn stats(&self) -> SubscriptionStats {
        self.subscription().stats().0
    }

    pub fn lane(&self, key: &str) -> Option<wire::Lane> {
        self.subscription().list_lanes(&selector(key), None, LaneSort::Age, None, 1).pop().map(|view| view.lane)
    }

    pub fn dlq(&self) -> String {
        self.dead_letters().map(|letter| name_of(&letter.record)).collect::<Vec<_>>().join(" ")
    }

    /// The durable records of a message: in the log, and redriven.
    pub fn positions(&self, name: &str) -> Vec<Position> {
        let facts = self.journal.iter().flat_map(|entry| entry.positioned_facts());
        let is_named = |fact: &Fact| matches!(fact, Fact::Message(record) if name_of(record) == name);
        facts.filter(|(_, fact)| is_named(fact)).map(|(position, _)| position).collect()
    }
}
