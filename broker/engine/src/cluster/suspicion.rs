//! Telling that a broker is dead before its heartbeat lapses.
//!
//! A call that fails is not enough, since a broker that is only cut off from its peers must keep its streams. So it
//! must also have missed a heartbeat, at a time when the store answered this broker promptly.

use std::{collections::BTreeSet, sync::Arc};

use keylane_model::{Duration, Time};
use keylane_store::catalog::BrokerRecord;

/// How long a heartbeat takes at most while the store is prompt.
pub(super) const PROMPT: Duration = Duration::from_millis(150);
/// The pause between two heartbeats, both of them, and some slack.
const OVERDUE: Duration = Duration::from_millis(1200);

#[derive(Default)]
pub(super) struct Suspicion {
    /// The addresses at which a call has failed since the last verdict.
    unreachable: BTreeSet<Arc<str>>,
    /// Since when this broker's own heartbeats have been prompt.
    steady_since: Option<Time>,
    /// A process is found dead only once. If it lives on, it is slow, and the two would take streams from each other.
    found_dead: BTreeSet<String>,
}

impl Suspicion {
    pub fn note_unreachable(&mut self, address: Arc<str>) {
        self.unreachable.insert(address);
    }

    pub fn note_slow_store(&mut self) {
        self.steady_since = None;
    }

    /// Those of the others that are dead, though their heartbeats, which last for `lifetime`, have not lapsed.
    pub fn verdict<'a>(
        &mut self,
        now: Time,
        lifetime: Duration,
        others: &'a mut [BrokerRecord],
    ) -> Vec<&'a mut BrokerRecord> {
        let (unreachable, steady_since) =
            (std::mem::take(&mut self.unreachable), *self.steady_since.get_or_insert(now));
        self.found_dead.retain(|instance| others.iter().any(|other| other.instance == *instance));
        let is_dead = |other: &&mut BrokerRecord| {
            let silence = lifetime.saturating_sub(other.expires_at.since(now)).min(now.since(steady_since));
            other.serves_at(now)
                && silence > OVERDUE
                && unreachable.contains(other.address.as_str())
                && self.found_dead.insert(other.instance.clone())
        };
        others.iter_mut().filter(is_dead).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(3);

    /// Whether a broker whose last heartbeat was at one time is found dead at another.
    fn is_dead(suspicion: &mut Suspicion, beat: u64, now: u64, call_failed: bool) -> bool {
        let (address, instance, expires_at) = ("b".into(), "1".into(), Time::from_millis(beat) + LIFETIME);
        let other = BrokerRecord { address, instance, expires_at, owns_from: Time::default(), reads: 3 };
        suspicion.note_unreachable(if call_failed { "b" } else { "c" }.into());
        !suspicion.verdict(Time::from_millis(now), LIFETIME, &mut [other]).is_empty()
    }

    fn steady() -> Suspicion {
        Suspicion { steady_since: Some(Time::default()), ..Suspicion::default() }
    }

    #[test]
    fn it_takes_both_a_failed_call_and_a_missed_heartbeat() {
        let mut it = steady();
        assert!(!is_dead(&mut it, 5000, 6200, true));
        assert!(!is_dead(&mut it, 5000, 6201, false));
        assert!(is_dead(&mut it, 5000, 6201, true));
    }

    #[test]
    fn silence_counts_only_while_the_store_is_prompt() {
        let mut it = steady();
        it.note_slow_store();
        assert_eq!([6300, 7500, 7501].map(|now| is_dead(&mut it, 5000, now, true)), [false, false, true]);
    }

    #[test]
    fn a_process_that_lives_on_is_not_found_dead_again() {
        let mut it = steady();
        assert!(is_dead(&mut it, 5000, 6300, true));
        assert!(!is_dead(&mut it, 6400, 7700, true));
    }
}
