//! Which message a receive gets, and when.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    sync::Mutex,
    time::{Duration, Instant},
};

use keylane_tests::{PATIENCE, Project, assert_has, clock, column, eventually, keys, number, offsets};
use serde_json::json;

use crate::{assert_complete_and_in_order, numbered, orders, orders_in, race};

#[test]
fn a_lane_gives_out_its_next_message_only_once_the_one_before_is_settled() {
    let (stream, billing) = orders(json!({}));
    stream.publish_keys("a a b");
    let leased = billing.take_ready();
    assert_eq!(offsets(&leased), [0, 2]);
    assert!(billing.take_ready().is_empty());
    billing.ack(&leased[0]);
    assert_eq!(offsets(&billing.take_ready()), [1]);
}

#[test]
fn racing_consumers_that_sometimes_fail_handle_each_key_in_order() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(200, 10));
    let handled = Mutex::new(Vec::new());
    race(8, |_| {
        let started = Instant::now();
        while handled.lock().unwrap().len() < 200 && started.elapsed() < PATIENCE {
            for message in billing.receive(json!({"max_messages": 2, "wait": "100ms"})) {
                if number(&message["offset"]).is_multiple_of(7) && message["attempt"] == 1 {
                    assert_eq!(billing.nack(&message, json!({})), "ok");
                } else {
                    handled.lock().unwrap().push(message.clone());
                    assert_eq!(billing.ack(&message), "ok");
                }
            }
        }
    });
    assert_complete_and_in_order(&handled.into_inner().unwrap(), 200);
}

#[test]
fn the_fence_rises_through_retries_redrives_seeks_and_a_recreated_stream() {
    let project = Project::shared();
    let (stream, billing) = orders_in(&project, json!({}));
    stream.publish("a", 0);
    let mut leases = vec![billing.nack_next(json!({})), billing.dead_letter_next("broken")];
    billing.operate("/dead-letters/redrive", json!({"all": true}));
    leases.extend(billing.drain());
    billing.operate("/seek", json!({"to": "earliest"}));
    leases.extend(billing.drain());
    project.delete(&stream.path("")).expect(204);
    let (stream, billing) = orders_in(&project, json!({}));
    stream.publish("a", 0);
    leases.push(billing.take());

    let fences: Vec<_> = column(&leases, "fence").iter().map(number).chain([1 << 53]).collect();
    assert!(fences.len() == 6 && fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[test]
fn a_lane_that_was_served_goes_to_the_back_however_long_it_is() {
    let (stream, billing) = orders(json!({}));
    stream.publish_keys("hot hot hot hot a b a");
    let served = [(); 7].map(|()| {
        let message = billing.take();
        billing.ack(&message);
        message
    });
    assert_eq!(keys(&served), ["hot", "a", "b", "hot", "a", "hot", "hot"]);
}

#[test]
fn only_live_leases_count_toward_max_in_flight() {
    let (stream, billing) = orders(json!({"max_in_flight": 2}));
    stream.publish_keys("a b c d");
    let leased = billing.take_ready();
    assert_eq!(keys(&leased), ["a", "b"]);
    assert!(billing.take_ready().is_empty());
    billing.nack(&leased[0], json!({"retry_after": "1h"}));
    assert_eq!(keys(&billing.take_ready()), ["c"]);
}

#[test]
fn a_new_subscription_starts_at_the_oldest_message_the_next_one_or_a_time() {
    let stream = Project::shared().stream("orders", json!({}));
    stream.publish("a", 0);
    let time = clock::boundary();
    stream.publish("a", 1);
    let starts = [(json!(null), &[0, 1, 2][..]), (json!("latest"), &[2]), (json!(time), &[1, 2])];
    let subscribe = |(start, expected): (_, &'static [u64])| {
        (stream.subscribe(&format!("reads-{}", expected.len()), json!({"start": start})), expected)
    };
    let subscriptions = starts.map(subscribe);
    stream.publish("a", 2);
    for (subscription, expected) in subscriptions {
        assert_eq!(offsets(&subscription.drain()), expected);
    }
}

#[test]
fn a_subscription_made_while_messages_arrive_misses_none() {
    let stream = Project::shared().stream("orders", json!({}));
    stream.publish_all(numbered(2000, 200));
    let mut outcomes = race(2, |racer| match racer {
        0 => {
            numbered(30, 7).for_each(|message| drop(stream.send(message).expect(201)));
            None
        }
        _ => Some(stream.subscribe("billing", json!({}))),
    });
    assert_complete_and_in_order(&outcomes.remove(1).unwrap().drain(), 2030);
}

#[test]
fn an_ack_deletes_nothing_and_touches_no_other_subscription() {
    let (stream, billing) = orders(json!({}));
    let mail = stream.subscribe("mail", json!({}));
    stream.publish_keys("a a");
    assert_eq!(offsets(&billing.drain()), [0, 1]);
    assert_eq!(offsets(&stream.list("/messages")), [0, 1]);
    assert_eq!(offsets(&mail.drain()), [0, 1]);
}

#[test]
fn waiting_receives_are_served_in_arrival_order() {
    let (stream, billing) = orders(json!({}));
    let waiting = ["first", "second", "third"].map(|consumer| billing.start_waiting(consumer));
    stream.publish_keys("a b c");
    assert_eq!(waiting.map(|receive| offsets(&receive.join().unwrap())), [[0], [1], [2]]);
}

#[test]
fn a_receive_waits_out_its_time_only_while_there_is_no_message() {
    let (stream, billing) = orders(json!({}));
    let started = Instant::now();
    assert!(billing.receive(json!({"wait": "300ms"})).is_empty());
    assert!(started.elapsed() >= Duration::from_millis(300));

    stream.publish("a", 0);
    let started = Instant::now();
    assert_eq!(billing.receive(json!({"max_messages": 100, "wait": "25s"})).len(), 1);
    assert!(started.elapsed() < Duration::from_secs(25));
}

#[test]
fn a_receive_whose_connection_has_closed_takes_nothing() {
    let project = Project::shared();
    let (stream, billing) = orders_in(&project, json!({}));
    let body = r#"{"wait": "25s", "consumer": "gone"}"#;
    let (path, key, length) = (billing.path("/receive"), &project.api_key, body.len());
    let headers = format!("Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}");
    let mut connection = TcpStream::connect(project.url().trim_start_matches("http://")).unwrap();
    write!(connection, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    billing.wait_for_consumer("gone");

    // The broker closes its side once it has seen ours close.
    connection.shutdown(Shutdown::Write).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    stream.publish("a", 0);
    assert_has(billing.take_ready(), json!([{"offset": 0, "attempt": 1}]));
}

#[test]
fn a_receive_repeated_with_its_request_id_gets_the_same_leases_while_they_last() {
    let (stream, billing) = orders(json!({}));
    stream.publish_keys("a b c");
    let request = json!({"max_messages": 2, "request_id": "r"});
    let first = billing.receive(request.clone());
    assert_eq!(offsets(&first), [0, 1]);
    assert_eq!(billing.receive(request.clone()), first);
    billing.ack(&first[0]);
    assert_eq!(billing.receive(request), first[1..]);
}

#[test]
fn a_receive_applies_its_acks_first_and_does_not_wait_if_one_fails() {
    let (stream, billing) = orders(json!({}));
    stream.publish_keys("a a");
    let receipt = &billing.take()["receipt"];
    let reply = billing.post("/receive", json!({"ack": [receipt]})).ok();
    assert_has(reply, json!({"messages": [{"offset": 1}], "acks": [{"receipt": receipt, "status": "ok"}]}));

    let started = Instant::now();
    let reply = billing.post("/receive", json!({"ack": ["mangled"], "wait": "25s"})).ok();
    assert_has(reply, json!({"messages": [], "acks": [{"status": "lease_lost"}]}));
    assert!(started.elapsed() < Duration::from_secs(25));
}

#[test]
fn an_ack_takes_effect_while_the_receive_that_carries_it_waits() {
    let (stream, billing) = orders(json!({}));
    stream.publish("a", 0);
    let body = json!({"ack": [billing.take()["receipt"]], "wait": "25s"});
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| billing.post("/receive", body).ok());
        eventually("the message is acked", || billing.stats()["backlog"] == 0);
        stream.publish("a", 1);
        assert_has(waiting.join().unwrap(), json!({"messages": [{"offset": 1}], "acks": [{"status": "ok"}]}));
    });
}
