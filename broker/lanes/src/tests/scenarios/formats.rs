//! Which format is written. A release from before flow control reads the first, and must refuse all else.

use keylane_model::Fairness;

use super::rate;
use crate::tests::driver::{Driver, paid_only};

impl Driver {
    /// Of the last entry, and of a snapshot.
    fn formats(&mut self) -> (u8, u8) {
        self.take_snapshot();
        (self.journal.last().unwrap().encode()[0], self.snapshot[0])
    }
}

#[test]
fn each_setting_brings_the_second_format_until_it_is_removed() {
    let fairness = Fairness { separator: "/".into(), max_in_flight: None };
    let changes: [&dyn Fn(&mut Driver); 3] =
        [&|it| it.set_filter(Some(paid_only())), &|it| it.limit_rate(rate(1, "1h"), rate(1, "1h")), &|it| {
            it.change_subscription(|config| config.settings.fairness = Some(fairness.clone()));
        }];
    for change in changes {
        let mut it = Driver::new();
        let plain = it.subscription().config().settings.clone();
        it.publish("a1 a2");
        assert_eq!(it.formats(), (1, 1));
        change(&mut it);
        assert_eq!(it.formats(), (2, 2));

        assert_eq!(it.receive(), "a1");
        it.change_subscription(|config| config.settings = plain);
        assert_eq!(it.formats(), (1, 1));
    }
}

#[test]
fn a_receive_brings_the_second_format_only_while_it_holds_several_messages_of_a_lane() {
    let mut it = Driver::new();
    it.publish("a1");
    it.receive_batches(9);
    assert_eq!(it.formats(), (1, 1));

    it.publish("b1 b2");
    it.receive_batches(9);
    assert_eq!(it.formats(), (2, 2));
    it.ack("b2");
    assert_eq!(it.formats(), (2, 1));
}

#[test]
fn the_count_of_filtered_messages_keeps_snapshots_in_the_second_format() {
    let mut it = Driver::new();
    it.set_filter(Some(paid_only()));
    it.publish("a1");
    assert_eq!(it.formats(), (2, 2));
    it.set_filter(None);
    assert_eq!((it.formats(), it.stats().filtered), ((1, 2), 1));
}

#[test]
fn a_longest_lease_needs_no_new_format() {
    let mut it = Driver::new();
    it.limit_leases(Some("1m"));
    it.publish("a1");
    it.receive();
    assert_eq!(it.formats(), (1, 1));
}

#[test]
fn an_itemized_lease_brings_the_third_format_until_its_messages_are_gone() {
    let mut it = Driver::new();
    it.publish("a1");
    it.receive_items(1, "1s");
    assert_eq!(it.formats(), (3, 3));
    it.wait("1s");
    assert_eq!(it.formats(), (1, 3));
    it.ack_alone(&[it.handle_of("a1")]);
    assert_eq!(it.formats(), (3, 1));
}

#[test]
fn an_interrupt_brings_the_third_format_until_the_lease_ends_and_a_lag_until_it_is_made_up() {
    let mut it = Driver::new();
    it.publish("a1");
    it.receive();
    it.interrupt("a");
    assert_eq!(it.formats(), (3, 3));
    it.ack("a1");
    assert_eq!(it.formats(), (1, 1));

    it.fall_behind();
    assert_eq!(it.formats(), (3, 3));
    it.publish("a2");
    it.catch_up(10);
    assert_eq!(it.formats(), (3, 1));
}

#[test]
fn bundles_bring_the_third_format_for_good() {
    let mut it = Driver::new();
    it.stream.start_bundling();
    assert_eq!(it.formats(), (3, 3));
    let entry = it.journal.last().unwrap().seq;
    it.publish("a1");
    assert_eq!(it.formats(), (1, 3));
    assert_eq!(crate::Stream::restore(&it.snapshot).unwrap().bundles_after(), Some(entry));
}
