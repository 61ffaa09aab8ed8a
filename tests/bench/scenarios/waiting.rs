//! Throughput beside 10,000 receives that wait on another stream, as a share of that without them.

use std::{io::Write, net::TcpStream};

use keylane_tests::eventually;
use serde_json::json;

use crate::{
    load::{self, Crew, Traffic},
    measure::{median, step},
    report::Figure,
    rig::{Queue, Rig, Scale},
};

const RECEIVES: u64 = 10_000;
/// Few enough for a round to end within one wait.
const ROUND_MESSAGES: u64 = 150_000;

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let busy = rig.queue("busy", json!({}));
    let rate = |name: String| {
        let traffic = Traffic::new(&name, scale.of(ROUND_MESSAGES));
        step(&name, || load::cycle(&busy, &traffic, Crew::BATCHED)).per_second()
    };
    rate("warm-up".into());
    let (mut ratios, mut growth) = (Vec::new(), Vec::new());
    for round in 0..scale.rounds {
        let (alone, before) = (rate(format!("alone-{round}")), rig.resident_mib());
        let waiting = wait_in_numbers(&rig, &rig.queue(&format!("idle-{round}"), json!({})), scale.of(RECEIVES));
        growth.push(rig.resident_mib() - before);
        ratios.push(rate(format!("beside-{round}")) / alone);
        let is_waiting = |socket: &TcpStream| socket.set_nonblocking(true).is_ok() && socket.peek(&mut [0]).is_err();
        assert!(waiting.iter().all(is_waiting), "a receive was answered before the round ended");
    }
    // Later rounds reuse the memory of the first.
    vec![Figure::new("throughput_ratio", median(&ratios)), Figure::new("memory_growth_mib", growth[0])]
}

fn wait_in_numbers(rig: &Rig, Queue { subscription, .. }: &Queue, count: u64) -> Vec<TcpStream> {
    let (path, key) = (subscription.path("/receive"), &rig.project.api_key);
    let start = |number| {
        let body = json!({"wait": "25s", "consumer": format!("c{number}")}).to_string();
        let head = format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {key}\r\ncontent-length: {}", body.len());
        let mut socket = TcpStream::connect(rig.deployment.broker.address()).expect("a connection; see `ulimit -n`");
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).expect("the request is taken");
        socket
    };
    let sockets = (0..count).map(start).collect();
    eventually("every receive waits", || subscription.list("/consumers?limit=1000").len() as u64 == count);
    sockets
}
