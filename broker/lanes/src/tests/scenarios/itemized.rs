//! Leases whose messages are acked and timed one by one.

use keylane_model::{Duration, MaxAttempts, OnExhausted, wire::Target};

use crate::{
    Depth, Held,
    tests::driver::{Driver, parsed},
};

impl Driver {
    /// With no backoff and no end of attempts. `a1 a2 a3` are leased together for 30 s, and `a4` waits.
    fn with_items() -> Self {
        let mut it = Self::new();
        it.change_subscription(|config| {
            let retry = &mut config.settings.retry;
            (retry.max_attempts, retry.initial_backoff) = (MaxAttempts::Unlimited, Duration::ZERO);
        });
        it.publish("a1 a2 a3 a4");
        assert_eq!(it.receive_items(3, "30s"), "a1 a2 a3");
        it
    }

    fn delete(&mut self, names: &str) {
        self.ack_alone(&Vec::from_iter(names.split(' ').map(|name| self.handle_of(name))));
    }

    fn items(&mut self) -> String {
        self.receive_items(10, "30s")
    }
}

#[test]
fn a_receive_fills_from_one_lane_before_the_next() {
    let mut it = Driver::new();
    it.publish("a1 b1 a2 b2 a3 c1");
    assert_eq!(it.receive_items(4, "30s"), "a1 a2 a3 b1");
}

#[test]
fn an_ack_takes_its_message_alone_and_the_lane_stays_closed_until_the_last() {
    for order in [["a1", "a2", "a3"], ["a3", "a2", "a1"], ["a2", "a1", "a3"], ["a2", "a3", "a1"]] {
        let mut it = Driver::with_items();
        for (name, backlog) in order.into_iter().zip([3, 2, 1]) {
            assert_eq!(it.items(), "");
            it.delete(name);
            it.take_snapshot();
            assert_eq!(it.stats().backlog, backlog);
        }
        assert_eq!((it.items().as_str(), it.stats().in_flight), ("a4", 1));
    }
}

#[test]
fn a_repeated_ack_changes_nothing() {
    let mut it = Driver::with_items();
    it.delete("a2 a2");
    it.delete("a2 a1 a3 a1");
    assert_eq!(it.items(), "a4");
    it.delete("a3");
    assert_eq!((it.stats().backlog, it.stats().in_flight), (1, 1));
}

#[test]
fn what_was_not_acked_comes_back_in_order_and_only_the_first_has_spent_an_attempt() {
    let mut it = Driver::with_items();
    it.delete("a2");
    it.wait("30s");
    assert_eq!(it.items(), "a1#2 a3 a4");
    assert_eq!(["a1", "a3", "a4"].map(|name| it.grants[name].received.0), [2, 2, 1]);
    assert_eq!(it.grants["a3"].received.1 + parsed::<Duration>("30s"), it.grants["a4"].received.1);
}

#[test]
fn a_lease_lasts_until_the_last_of_its_holds_ends() {
    let mut it = Driver::with_items();
    assert_eq!([("a1", "0s"), ("a2", "5s")].map(|(name, time)| it.hold_for(it.handle_of(name), time)), [Held::Yes; 2]);
    assert_eq!(it.stream.depth_of(it.subscription()), Depth { waiting: 2, withheld: 2, scheduled: 0 });
    it.hold_for(it.handle_of("a3"), "1m");
    it.wait("59s");
    assert_eq!(it.items(), "");
    it.wait("1s");
    assert_eq!(it.items(), "a1#2 a2 a3 a4");
}

#[test]
fn giving_back_skips_the_backoff_and_running_out_does_not() {
    let mut it = Driver::new();
    it.publish("a1 a2");
    assert_eq!(it.items(), "a1 a2");
    it.hold_for(it.handle_of("a1"), "0s");
    it.delete("a2");
    assert_eq!(it.items(), "a1#2");
    it.wait("30s");
    assert_eq!(it.items(), "");
    it.wait("20s");
    assert_eq!(it.items(), "a1#3");
}

#[test]
fn giving_back_can_use_up_the_attempts() {
    let mut it = Driver::with_items();
    it.allow_attempts(1, OnExhausted::DeadLetter);
    it.delete("a1 a3");
    it.hold_for(it.handle_of("a2"), "0s");
    assert_eq!((it.dlq().as_str(), it.items().as_str()), ("a2", "a4"));
}

#[test]
fn a_former_holder_acks_a_message_that_waits_but_not_one_that_another_has() {
    let mut it = Driver::with_items();
    let old = ["a1", "a2", "a3"].map(|name| it.handle_of(name));
    it.wait("30s");
    it.ack_alone(&[old[1]]);
    assert_eq!(it.receive_items(1, "30s"), "a1#2");
    it.ack_alone(&[old[0], old[2]]);
    assert_eq!((it.stats().backlog, it.items().as_str()), (2, ""));
    it.delete("a1");
    assert_eq!(it.items(), "a4");
}

#[test]
fn only_its_holder_shortens_a_lease() {
    let mut it = Driver::with_items();
    let old = it.handle_of("a1");
    it.wait("30s");
    assert_eq!(it.hold_for(old, "10s"), Held::NotLeased);
    assert_eq!(it.receive_items(1, "30s"), "a1#2");
    assert_eq!((it.hold_for(old, "0s"), it.items().as_str()), (Held::ByAnother, ""));
    assert_eq!(it.hold_for(old, "40s"), Held::Yes);
    it.wait("39s");
    assert_eq!(it.items(), "");
}

#[test]
fn a_former_holder_has_no_say_over_a_plain_lease() {
    let mut it = Driver::with_items();
    let old = it.handle_of("a1");
    it.wait("30s");
    assert_eq!(it.receive(), "a1#2");
    it.ack_alone(&[old]);
    assert_eq!((it.hold_for(old, "0s"), it.stats().backlog), (Held::NotLeased, 4));
}

#[test]
fn a_hold_ends_by_the_longest_lease_and_an_interrupted_one_can_only_shorten() {
    let mut it = Driver::with_items();
    it.limit_leases(Some("1m"));
    it.wait("20s");
    assert_eq!(it.hold_for(it.handle_of("a1"), "41s"), Held::AtMost(parsed("40s")));
    assert_eq!(it.hold_for(it.handle_of("a1"), "40s"), Held::Yes);
    it.interrupt("a");
    assert_eq!(["20s", "0s"].map(|time| it.hold_for(it.handle_of("a2"), time)), [Held::NotLeased, Held::Yes]);
}

#[test]
fn a_handle_from_before_a_replay_does_not_ack_what_is_replayed() {
    let mut it = Driver::with_items();
    let old = it.handle_of("a2");
    it.seek("*", Target::Earliest);
    it.finish_jobs();
    assert_eq!(it.items(), "");
    it.delete("a1 a2 a3");
    assert_eq!(it.receive_items(10, "1s"), "a1 a2 a3 a4");
    it.wait("1s");
    it.ack_alone(&[old]);
    assert_eq!(it.items(), "a1#2 a2 a3 a4");
}

#[test]
fn a_new_owner_keeps_each_hold_and_gives_back_the_time_that_was_lost() {
    let mut it = Driver::with_items();
    it.delete("a1");
    it.take_snapshot();
    it.hold_for(it.handle_of("a2"), "0s");
    it.fail_over(parsed("1m"));
    it.wait("29s");
    assert_eq!(it.items(), "");
    it.delete("a3");
    assert_eq!(it.items(), "a2#2 a4");
}

#[test]
fn nothing_is_remembered_of_a_message_that_has_left() {
    let mut it = Driver::with_items();
    it.wait("30s");
    it.skip("a2").unwrap();
    it.allow_attempts(2, OnExhausted::DeadLetter);
    assert_eq!(it.receive(), "a1#2");
    it.fail("a1");
    assert_eq!(it.drain(), "a3 a4");
    assert!(
        ["a1", "a2", "a3"].iter().all(|name| it.subscription().returns().get(it.handle_of(name).position).is_none())
    );
}
