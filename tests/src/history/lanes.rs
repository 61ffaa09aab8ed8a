//! The rules for the leases of one lane: their order, that they never overlap, and who pays for a failure.

use super::{
    Action, Conditions, Findings, Rule, Settled,
    leases::{Lease, Leases},
};

pub(super) fn check(leases: &Leases, conditions: Conditions, findings: &mut Findings) {
    for lane in leases.values() {
        let mut latest_start = lane[0].first();
        for (index, lease) in lane.iter().enumerate() {
            let delivery = lease.first();
            findings.require(latest_start.span.start <= delivery.span.end, Rule::FencesRise, || {
                format!("{latest_start:?} has a lower fence than the earlier {delivery:?}")
            });
            latest_start = std::cmp::max_by_key(latest_start, delivery, |delivery| delivery.span.start);
            batch(lease, findings);
            lasts(lease, conditions, findings);
            if let Some(next) = lane.get(index + 1) {
                succession(lease, next, conditions, findings);
                attempts(lease, next, conditions, findings);
            }
        }
    }
}

fn batch(lease: &Lease, findings: &mut Findings) {
    let (members, evidence) = (&lease.members, || format!("{:?}", lease.members));
    let is_ordered = members.is_sorted_by(|a, b| a.message.offset < b.message.offset);
    findings.require(is_ordered && members.len() <= lease.first().max_per_key as usize, Rule::BatchIsARun, evidence);
    findings.require(members[1..].iter().all(|member| member.attempt == 1), Rule::OnlyTheFirstIsCharged, evidence);
}

fn lasts(lease: &Lease, conditions: Conditions, findings: &mut Findings) {
    for (_, lost) in lease.settles.iter().filter(|(_, settle)| settle.outcome == Settled::LeaseLost) {
        let is_revoked =
            lost.action == Action::Ack && lease.first().max_per_key > 1 && lease.possibly_failed_before(lost.span.end);
        findings.require(is_revoked || lease.possibly_ran_out_by(lost.seen_at, conditions), Rule::LeasesLast, || {
            format!("{:?} was lost early: {lost:?}", lease.first())
        });
    }
}

fn succession(lease: &Lease, next: &Lease, conditions: Conditions, findings: &mut Findings) {
    let (last, next) = (lease.first(), next.first());
    let evidence = || format!("{lease:?} was followed by {next:?}");
    findings.require(last.fence < next.fence, Rule::FencesRise, evidence);
    findings.require(lease.possibly_over_by(next, conditions), Rule::OneLiveLease, evidence);
    findings.require(last.message.offset <= next.message.offset, Rule::OrderPerKey, evidence);

    let ways_out = [Action::Ack, Action::DeadLetter];
    for (place, member) in lease.members.iter().enumerate() {
        if member.message.offset < next.message.offset {
            let gone = ways_out.iter().any(|action| lease.possibly(*action, place))
                || conditions.limited_attempts
                || conditions.may_have_expired(&member.message, next.seen_at);
            findings.require(gone, Rule::OrderPerKey, evidence);
        } else {
            let settled = ways_out.iter().any(|action| lease.proof_of(*action, place, conditions).is_some());
            findings.require(!settled, Rule::SettledStaysSettled, evidence);
        }
    }
}

fn attempts(lease: &Lease, next: &Lease, conditions: Conditions, findings: &mut Findings) {
    let (again, evidence) = (next.first(), || format!("{lease:?} was followed by {:?}", next.first()));
    let place = lease.members.iter().position(|member| member.message.offset == again.message.offset);
    let attempt_at = |place: usize| lease.members[place].attempt;
    let least_spent = place.filter(|place| lease.surely_fails_at(*place, conditions)).map_or(0, attempt_at);
    findings.require(least_spent < again.attempt, Rule::AttemptsRise, evidence);

    // A lease in between that nobody saw costs an attempt only by running out.
    let Some(unseen) = (next.began_at() - lease.began_at()).checked_div(conditions.shortest_lease_millis) else {
        return;
    };
    let most_spent = place.filter(|place| lease.possibly_first_unacked(*place)).map_or(0, attempt_at);
    let is_explained = u64::from(again.attempt) <= u64::from(most_spent) + unseen + 1;
    findings.require(is_explained, Rule::OnlyTheFirstIsCharged, evidence);
}
