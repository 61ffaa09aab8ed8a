//! One subscription as the documentation describes it: plain vectors, searched from end to end.

use keylane_model::{
    Duration, Key, KeySelector, MaxAttempts, OnExhausted, Position, SubscriptionSettings, Time,
    wire::{Changes, LaneState, NackAction},
};

use super::{commands::KEYS, model_jobs::Job};
use crate::{
    Grant, Verdict,
    driver::{nack, parsed, subscription_config},
};

#[derive(Clone, Debug)]
pub struct Message {
    pub key: Key,
    /// Where it is in the log, and where this copy of it is. They differ once it has been redriven.
    pub logged: Position,
    pub record: Position,
    pub written_at: Time,
}

#[derive(Debug)]
pub struct Lease {
    pub fence: u64,
    pub deadline: Time,
    pub void: bool,
}

#[derive(Debug, Default)]
pub struct Lane {
    pub messages: Vec<Message>,
    pub lease: Option<Lease>,
    pub attempts_used: u32,
    pub retry_at: Option<Time>,
    /// If it is held: how many of its messages have expired since.
    pub hold: Option<u64>,
    /// If it can be leased: since when, by the model's own count.
    ready_since: Option<u64>,
    last_fence: u64,
}

impl Lane {
    /// Its head is gone or starts over. A live lease keeps the lane closed, and no more.
    pub fn lose_head(&mut self) {
        (self.attempts_used, self.retry_at) = (0, None);
        self.lease.iter_mut().for_each(|lease| lease.void = true);
    }

    fn is_open(&self) -> bool {
        !self.messages.is_empty() && self.lease.is_none() && self.retry_at.is_none() && self.hold.is_none()
    }
}

pub struct Model {
    pub settings: SubscriptionSettings,
    pub lanes: Vec<(Key, Lane)>,
    pub pauses: Vec<KeySelector>,
    /// Each dead letter's place in the log, and when it died.
    pub dead: Vec<(Message, Time)>,
    pub expired: u64,
    pub jobs: Vec<Job>,
    pub results: Vec<Changes>,
    events: u64,
}

impl Model {
    pub fn new() -> Self {
        let (settings, lanes) = (subscription_config().settings, KEYS.map(|key| (parsed(key), Lane::default())).into());
        Self { settings, lanes, pauses: vec![], dead: vec![], expired: 0, jobs: vec![], results: vec![], events: 0 }
    }

    pub fn lane(&mut self, key: &Key) -> &mut Lane {
        &mut self.lanes.iter_mut().find(|(found, _)| found == key).unwrap().1
    }

    pub fn backlog(&self) -> u64 {
        self.lanes.iter().map(|(_, lane)| lane.messages.len() as u64).sum()
    }

    /// By a pause of its own or of a prefix. A pause of the whole subscription leaves lanes as they are.
    pub fn is_paused(&self, key: &Key) -> bool {
        self.pauses.iter().any(|keys| *keys != KeySelector::All && keys.matches(key))
    }

    pub fn state(&self, key: &Key, lane: &Lane) -> Option<LaneState> {
        Some(match lane {
            Lane { lease: Some(_), .. } => LaneState::InFlight,
            Lane { hold: Some(_), .. } => LaneState::Held,
            _ if lane.messages.is_empty() => return None,
            _ if self.is_paused(key) => LaneState::Paused,
            Lane { retry_at: Some(_), .. } => LaneState::Retrying,
            _ => LaneState::Ready,
        })
    }

    /// Notes which lanes have just become ready. Among those, any order is fair.
    pub fn line_up(&mut self) {
        self.events += 1;
        for index in 0..self.lanes.len() {
            let (key, lane) = &self.lanes[index];
            let ready = lane.is_open() && !self.is_paused(key) && !self.awaits_refill(&lane.messages[0]);
            self.lanes[index].1.ready_since = lane.ready_since.or(Some(self.events)).filter(|_| ready);
        }
    }

    pub fn add(&mut self, message: Message) {
        self.lane(&message.key.clone()).messages.push(message);
        self.line_up();
    }

    /// Ends backoffs and leases that are over, and drops the records before `retained`.
    pub fn pass_time(&mut self, now: Time, retained: Position) {
        while let Some(due) = self.lanes.iter().filter_map(|(_, lane)| lane.retry_at).min().filter(|due| *due <= now) {
            self.lanes.iter_mut().for_each(|(_, lane)| _ = lane.retry_at.take_if(|at| *at == due));
            self.line_up();
        }
        for index in 0..self.lanes.len() {
            if let Some(lease) = self.lanes[index].1.lease.as_ref().filter(|lease| lease.deadline <= now) {
                self.end_lease(index, &nack(NackAction::Retry, None), lease.deadline, now);
            }
        }
        self.line_up();
        for (_, lane) in &mut self.lanes {
            if lane.messages.first().is_some_and(|head| head.record < retained) {
                lane.lose_head();
            }
            let dropped = lane.messages.extract_if(.., |message| message.record < retained).count() as u64;
            lane.hold = lane.hold.map(|expired| expired + dropped);
            self.expired += dropped;
        }
        self.line_up();
    }

    /// Checks that a receive got what it should, and takes note of it.
    pub fn received(&mut self, grants: &[Grant], max_messages: usize, deadline: Time) {
        let in_flight = self.lanes.iter().filter(|(_, lane)| lane.lease.is_some()).count();
        let room = (self.settings.max_in_flight as usize).saturating_sub(in_flight).min(max_messages);
        let room = if self.pauses.contains(&KeySelector::All) { 0 } else { room };
        assert!(grants.len() <= room, "too many leases");
        for grant in grants {
            let is_head = |lane: &Lane| lane.messages.first().is_some_and(|head| head.record == grant.position);
            let index = self.lanes.iter().position(|(_, lane)| is_head(lane)).expect("only a head is delivered");
            let (key, lane) = &self.lanes[index];
            assert!(lane.is_open() && !self.is_paused(key), "lane {key} is closed");
            match lane.ready_since {
                Some(_) => assert_eq!(lane.ready_since, self.longest_ready(), "lane {key} was served out of turn"),
                None => assert!(self.awaits_sweep(&lane.messages[0]), "lane {key} overtook a refill"),
            }
            assert_eq!((grant.attempt, grant.deadline), (lane.attempts_used + 1, deadline));
            assert!((lane.last_fence + 1..1 << 53).contains(&grant.fence), "the fence did not rise");
            let lane = &mut self.lanes[index].1;
            (lane.lease, lane.last_fence) = (Some(Lease { fence: grant.fence, deadline, void: false }), grant.fence);
            self.line_up();
        }
        assert!(grants.len() == room || self.longest_ready().is_none(), "a ready lane was left waiting");
    }

    /// Answers whether the receipt is taken.
    pub fn settle(&mut self, grant: Grant, verdict: &Verdict, now: Time) -> bool {
        let Some(index) = self.leased(grant) else { return now < grant.receipt.first_deadline };
        self.end_lease(index, verdict, now, now);
        self.line_up();
        true
    }

    pub fn extend(&mut self, grant: Grant, deadline: Time) -> Option<Time> {
        let index = self.leased(grant)?;
        let lease = self.lanes[index].1.lease.as_mut().filter(|lease| !lease.void)?;
        lease.deadline = lease.deadline.max(deadline);
        Some(lease.deadline)
    }

    pub fn give_back(&mut self, lost: Duration) {
        self.lanes.iter_mut().flat_map(|(_, lane)| &mut lane.lease).for_each(|it| it.deadline = it.deadline + lost);
    }

    fn longest_ready(&self) -> Option<u64> {
        self.lanes.iter().filter_map(|(_, lane)| lane.ready_since).min()
    }

    fn leased(&self, grant: Grant) -> Option<usize> {
        self.lanes.iter().position(|(_, lane)| lane.lease.as_ref().is_some_and(|lease| lease.fence == grant.fence))
    }

    fn end_lease(&mut self, index: usize, verdict: &Verdict, at: Time, now: Time) {
        let (lane, retry) = (&mut self.lanes[index].1, &self.settings.retry);
        if lane.lease.take().unwrap().void {
            return;
        }
        let Verdict::Nack { action, retry_after, .. } = verdict else {
            lane.messages.remove(0);
            return lane.lose_head();
        };
        let wait = if *action == NackAction::Release {
            retry_after.unwrap_or_default()
        } else {
            let backoff = retry.initial_backoff.as_millis() << lane.attempts_used.min(32);
            lane.attempts_used += 1;
            let exhausted = matches!(retry.max_attempts, MaxAttempts::Limited(most) if lane.attempts_used >= most);
            if *action == NackAction::DeadLetter || exhausted && retry.on_exhausted == OnExhausted::DeadLetter {
                self.dead.push((lane.messages.remove(0), now));
                return lane.lose_head();
            }
            if exhausted {
                return lane.hold = Some(0);
            }
            retry_after.unwrap_or(Duration::from_millis(backoff).min(retry.max_backoff))
        };
        lane.retry_at = Some(at + wait).filter(|due| *due > now);
    }
}
