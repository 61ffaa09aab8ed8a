//! The rules for rate limits and a group's cap. They hold against every lease that was surely given out under them.

use std::collections::BTreeMap;

use keylane_model::Rate;

use super::{Conditions, Findings, History, Rule, eras::Eras, leases::Lease};

/// Takes the leases of one subscription.
pub(super) fn check(history: &History, name: &str, leases: &[&Lease], conditions: Conditions, findings: &mut Findings) {
    let mut leases = leases.to_vec();
    leases.sort_by_key(|lease| lease.first().fence);
    let per_key = Eras::of(history, name, |flow| flow.rate_limit.and_then(|limit| limit.per_key));
    let total = Eras::of(history, name, |flow| flow.rate_limit.and_then(|limit| limit.total));
    for (eras, is_per_key) in [(per_key, true), (total, false)] {
        let mut buckets = BTreeMap::new();
        for &lease in &leases {
            if let Some((era, &Some(rate))) = eras.throughout(lease.first().span) {
                let key = is_per_key.then_some(&lease.first().message.key);
                buckets.entry((era, key)).or_insert((rate, Vec::new())).1.push(lease);
            }
        }
        buckets.values().for_each(|(rate, leases)| windows(*rate, leases, conditions, findings));
    }
    groups(history, name, &leases, conditions, findings);
}

/// No window holds more messages than one period's allowance and the refill during it.
fn windows(rate: Rate, leases: &[&Lease], conditions: Conditions, findings: &mut Findings) {
    let (messages, per) = (u64::from(rate.messages), rate.per.as_millis());
    // One owner's clock may be behind by the skew, and the next one's ahead.
    let allowance = messages * (per + 2 * conditions.skew_millis);
    // Of the windows that end at a lease, this is the one that is furthest over the refill.
    let (mut since, mut count) = (0, 0);
    for lease in leases {
        let now = lease.began_at();
        findings.require(now <= lease.first().seen_at + conditions.skew_millis, Rule::WithinTheRate, || {
            format!("{:?} was given out by a clock that is ahead", lease.first())
        });
        if count * per <= messages * (now - since) {
            (since, count) = (now, 0);
        }
        count += lease.members.len() as u64;
        findings.require(count * per <= allowance + messages * (now - since), Rule::WithinTheRate, || {
            format!("at {rate}, {count} messages were leased in the {} ms up to {:?}", now - since, lease.first())
        });
    }
}

/// Leases from before a change of the groups or the cap count toward it too.
fn groups(history: &History, name: &str, leases: &[&Lease], conditions: Conditions, findings: &mut Findings) {
    let eras = Eras::of(history, name, |flow| flow.fairness.clone());
    let mut recent: Vec<&Lease> = Vec::new();
    for &lease in leases {
        let delivery = lease.first();
        recent.retain(|earlier| !earlier.possibly_ran_out_by(lease.began_at(), Conditions::default()));
        if let Some((_, Some(fairness))) = eras.throughout(delivery.span)
            && let Some(cap) = fairness.max_in_flight
        {
            let [own, separator] = [&delivery.message.key, &fairness.separator].map(String::as_str);
            let is_beside = |earlier: &&&Lease| {
                earlier.first().message.key.split(separator).next() == own.split(separator).next()
                    && !earlier.possibly_over_by(delivery, conditions)
            };
            let live: Vec<_> = recent.iter().filter(is_beside).collect();
            findings.require(live.len() < cap as usize, Rule::WithinTheGroupCap, || {
                format!("under {fairness:?}, {delivery:?} was leased beside {live:?}")
            });
        }
        recent.push(lease);
    }
}
