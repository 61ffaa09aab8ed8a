//! The dashboard's pages, over a subscription with 1,000,000 lanes. Each is the median of five loads.

use keylane_tests::query;
use serde_json::json;

use crate::{
    load::Traffic,
    measure::{median, step, timed},
    report::{Figure, Target},
    rig::{Rig, Scale},
};

const LANES: u64 = 1_000_000;
const LOADS: usize = 5;
const MILLIS: Target = Target::Under(300.0);
const PAGES: [(&str, &str); 6] = [
    ("overview", ""),
    ("lanes", "/subscriptions/wide"),
    ("lanes_by_age", "/subscriptions/wide?sort=age"),
    ("key_search", "/subscriptions/wide?key_prefix=key-99"),
    ("consumers", "/subscriptions/wide/consumers"),
    ("lane", "/subscriptions/wide/lane?key=key-0"),
];

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let (queue, keys) = (rig.queue("wide", json!({})), scale.of(LANES).next_multiple_of(4));
    // With two messages in each lane, the diagnosis has to look at all of them for a hot key.
    let traffic = Traffic { keys, payload_bytes: 16, ..Traffic::new("key", 2 * keys) };
    step(&format!("fill {keys} lanes"), || queue.fill(&traffic));
    assert_eq!(queue.subscription.stats()["lanes"]["ready"], keys);
    queue.subscription.take_ready();

    let signed_in = rig.project.call("POST", "/sign-in", query(&[("token", &rig.project.api_key)]));
    let browser = rig.project.with_header("cookie", signed_in.header("set-cookie").split(';').next().unwrap_or(""));
    let measure = |(name, rest): (&str, &str)| {
        let load = |_| {
            let (page, millis) = timed(|| browser.get(&format!("/p/{}{rest}", rig.project.name)));
            assert!(page.status == 200 && page.text().contains("<table>"), "{page}");
            millis
        };
        Figure::new(format!("{name}_ms"), median(&Vec::from_iter((0..LOADS).map(load)))).against(MILLIS)
    };
    PAGES.map(measure).into()
}
