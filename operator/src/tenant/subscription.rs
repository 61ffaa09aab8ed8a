//! What is particular to a Subscription.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use keylane_crds::{
    Binding, DeletionPolicy, Redrive, RedriveState, Stream, StreamRef, Subscription, SubscriptionCounts,
    SubscriptionSpec,
};
use keylane_model::{Code, Name, Orders, Problem, RedriveOrder, Time};
use keylane_store::catalog::{Asked, Author, Catalog, RedriveReport, StreamRecord, SubscriptionRecord, path};
use kube::ResourceExt;

use super::{Pass, RESOLVED_REFS, Released, Tenant, broker_of, count, deleter, pending};
use crate::{
    context::Context,
    object::Object,
    outcome::{NotReady, Reason, Stop},
    status::Check,
};

/// Each new value redrives the DLQ once.
const REDRIVE_ANNOTATION: &str = "keylane.dev/redrive";
/// It narrows that redrive to one signature.
const SIGNATURE_ANNOTATION: &str = "keylane.dev/redrive-signature";

impl Tenant for Subscription {
    type Facts = SubscriptionCounts;
    const HAS_COUNTS: bool = true;

    fn choose(cx: &Context, namespace: &str, spec: &SubscriptionSpec) -> Result<Binding, NotReady> {
        let stream = readable_stream(cx, &spec.stream_ref, namespace);
        let stream = stream.ok_or_else(|| no_stream(&spec.stream_ref, namespace))?;
        broker_of(cx, &stream).ok_or_else(|| awaiting(&stream))
    }

    async fn serve(pass: &Pass<'_, Self>, facts: &mut Option<SubscriptionCounts>) -> Result<(), Stop> {
        let stream = readable_stream(pass.cx, &pass.spec.stream_ref, pass.project.as_str());
        if let Some(other) = stream.and_then(|it| it.status.details.broker.clone()).filter(|other| other != pass.broker)
        {
            let message = format!("Its Stream is now on Broker {other}. Delete this Subscription and create it again.");
            return Err(Reason::Conflict.because(message).into());
        }
        let record = declare(pass).await?;
        let of_stream = pass.report(record.stream)?;
        let report = of_stream.subscriptions.iter().find(|report| report.incarnation == record.incarnation);
        let report = report.ok_or_else(|| pending(pass.broker))?;
        // In whole seconds, as it is stored: anything finer would differ from the status every time.
        let to_second = |time: Time| Timestamp::from_second((time.as_millis() / 1000).cast_signed()).ok();
        *facts = Some(SubscriptionCounts {
            backlog: count(report.stats.backlog),
            in_flight: count(report.stats.in_flight),
            retrying_lanes: count(report.stats.lanes.retrying),
            dead_letters: count(report.stats.dead_letters),
            expired: count(report.stats.expired),
            lapsed: count(report.stats.lapsed),
            superseded: count(report.stats.superseded),
            runnable_lanes: count(report.stats.runnable_lanes),
            forwarding: count(report.stats.forwarding),
            state_bytes: count(report.stats.state_bytes),
            oldest_pending_at: report.stats.oldest_pending_at.and_then(to_second).map(meta::Time),
            paused: Some(report.stats.paused),
            redrive: report.redrive.as_ref().map(show_redrive),
        });
        check_stream(pass)?;
        pass.check_applied(record.managed_by.as_ref(), record.version, report.version)?;
        // One that is Ready does not go back to Pending with each edit of another team's Stream.
        let may_read = pass.object.is_ready() || is_let_in(&record, stored_stream(pass), of_stream.version);
        if may_read { Ok(()) } else { Err(pending(pass.broker)) }
    }

    fn resolve(pass: &Pass<Self>) -> Option<Check> {
        let missing = stored_stream(pass).is_none()
            && readable_stream(pass.cx, &pass.spec.stream_ref, pass.project.as_str()).is_none();
        let fault = if missing {
            Some(no_stream(&pass.spec.stream_ref, pass.project.as_str()))
        } else {
            check_stream(pass).and_then(|()| check_dead_letter_stream(pass)).err()
        };
        Some(Check { name: RESOLVED_REFS, fault: fault.map(|fault| ("StreamNotFound", fault.message)) })
    }

    async fn release(subscription: &Object<Self>, catalog: &Catalog) -> Result<Released, Problem> {
        let ((project, name), resource) = (subscription.names(), subscription.as_resource());
        if subscription.spec().is_ok_and(|spec| spec.deletion_policy == Some(DeletionPolicy::Delete)) {
            let author = deleter::<SubscriptionRecord>(catalog, &subscription.path(), resource).await?;
            let deleted = catalog.delete_subscription(&project, &name, &author).await?;
            return Ok(deleted.then_some(("Deleted", "Its place, its dead letters and its state are being purged.")));
        }
        let note = "Its place, its dead letters and its state are kept. Apply it again to resume, or delete it through the API.";
        Ok(catalog.retain_subscription(&project, &name, &resource).await?.then_some(("Retained", note)))
    }
}

fn stored_stream<'a>(pass: &'a Pass<Subscription>) -> Option<&'a StreamRecord> {
    let StreamRef { name, namespace } = &pass.spec.stream_ref;
    let stream = pass.snapshot.streams.get(&path(namespace.as_ref().unwrap_or(&pass.project), name));
    stream.filter(|stream| stream.may_be_read_by(&pass.project))
}

/// A stream's owner refuses another project's subscription until it has `applied` the settings that allow it.
pub(super) fn is_let_in(subscription: &SubscriptionRecord, allowing: Option<&StreamRecord>, applied: u64) -> bool {
    subscription.settings.stream_project.as_ref().is_none_or(|owner| *owner == subscription.project)
        || allowing.is_some_and(|stream| stream.version <= applied)
}

/// A Stream that was deleted leaves its data, from which a subscription still serves what it has.
fn check_stream(pass: &Pass<Subscription>) -> Result<(), NotReady> {
    let is_back =
        readable_stream(pass.cx, &pass.spec.stream_ref, pass.project.as_str()).is_some_and(|it| !it.is_being_deleted());
    match stored_stream(pass).filter(|stream| stream.retained && !is_back) {
        Some(StreamRecord { project, name, .. }) => Err(Reason::StreamNotFound.because(format!(
            "Stream {project}/{name} was deleted, so no more messages arrive. Those that wait can still be received. \
             Apply the Stream again, or delete this Subscription."
        ))),
        None => Ok(()),
    }
}

/// It may be the next thing applied, so the subscription is served meanwhile.
fn check_dead_letter_stream(pass: &Pass<Subscription>) -> Result<(), NotReady> {
    let is_missing = |name: &&Name| {
        pass.snapshot.streams.get(&path(&pass.project, name)).is_none_or(|stream| stream.retained)
            && pass.cx.streams.get(pass.project.as_str(), name.as_str()).is_none()
    };
    match pass.spec.dead_letter_stream.as_ref().filter(is_missing) {
        Some(name) => Err(Reason::StreamNotFound.because(format!(
            "There is no Stream {name} in this namespace, so dead letters wait for it. Create it, or change \
             spec.deadLetterStream."
        ))),
        None => Ok(()),
    }
}

fn orders(subscription: &Object<Subscription>, spec: &SubscriptionSpec) -> Result<Orders, NotReady> {
    let read = |name: &str| {
        let value = subscription.annotations().get(name).map(|value| value.parse()).transpose();
        value.map_err(|reason| Reason::InvalidSpec.because(format!("The annotation {name}: {reason}")))
    };
    // A template with no value for it leaves it empty.
    let redrive = match subscription.annotations().get(REDRIVE_ANNOTATION).is_none_or(String::is_empty) {
        true => None,
        false => read(REDRIVE_ANNOTATION)?.zip(Some(read(SIGNATURE_ANNOTATION)?)),
    };
    Ok(Orders::new(spec.paused == Some(true), redrive.map(|(nonce, signature)| RedriveOrder::new(nonce, signature))))
}

fn show_redrive(report: &RedriveReport) -> Redrive {
    let state = match (report.has_ended, report.was_cancelled) {
        (false, _) => RedriveState::Running,
        (_, true) => RedriveState::Cancelled,
        _ => RedriveState::Done,
    };
    Redrive {
        nonce: report.nonce.to_string(),
        state,
        count: report.count.and_then(count),
        operation: report.operation.to_string(),
    }
}

async fn declare(pass: &Pass<'_, Subscription>) -> Result<SubscriptionRecord, Stop> {
    let Pass { cx, object, spec, project, name, catalog, snapshot, .. } = pass;
    let stored = snapshot.subscriptions.get(&path(project, name));
    if object.is_disabled() {
        let Some(stored) = stored else { return Err(pass.why_missing::<SubscriptionRecord>(&object.path()).await) };
        return Ok(stored.clone());
    }
    let (is_readable, orders) = (stored_stream(pass).is_some(), orders(object, spec)?);
    // An annotation makes no new generation.
    if let Some((written, at)) = cx.written.subscriptions.dated(object.id()).filter(|(it, _)| it.orders == orders) {
        let author = written.managed_by.as_ref();
        if pass.is_ahead(author, at) || (stored == Some(&written) && pass.is_current(author) && is_readable) {
            return Ok(written);
        }
    }
    let (settings, author) = (spec.settings()?, Author::Kubernetes(object.as_resource()));
    let coming = readable_stream(cx, &spec.stream_ref, project.as_str())
        .filter(|stream| broker_of(cx, stream).as_ref() == Some(pass.broker));
    // The database would only say that the stream is not there yet.
    if let Some(stream) = coming.as_ref().filter(|it| !is_readable && cx.written.streams.get(it.id()).is_none()) {
        return Err(awaiting(stream).into());
    }
    let created = object.metadata.creation_timestamp.as_ref();
    let at = created.map(|created| Time::from_millis(created.0.as_millisecond().unsigned_abs()));
    catalog.ensure_namespace(project).await?;
    let declared =
        match catalog.declare_subscription(project, name, &settings, &author, Some(Asked { at, orders })).await {
            Err(problem) if problem.code == Code::NotFound => {
                let why =
                    coming.map_or_else(|| no_stream(&spec.stream_ref, project.as_str()), |stream| awaiting(&stream));
                return Err(why.into());
            }
            declared => declared?,
        };
    if stored.is_none_or(|stored| stored.orders == declared.record.orders) {
        let last_written_for = cx.written.subscriptions.get(object.id()).and_then(|last| last.managed_by);
        pass.note_effect(declared.effect, last_written_for).await;
    }
    pass.note_adoption(stored.and_then(|stored| stored.managed_by.as_ref()), "the place and the dead letters").await;
    cx.written.subscriptions.set(object.id(), declared.record.clone());
    Ok(declared.record)
}

fn owner_of<'a>(stream: &'a StreamRef, namespace: &'a str) -> &'a str {
    stream.namespace.as_ref().map_or(namespace, Name::as_str)
}

fn readable_stream(cx: &Context, stream: &StreamRef, namespace: &str) -> Option<Arc<Object<Stream>>> {
    let owner = owner_of(stream, namespace);
    cx.streams.get(owner, stream.name.as_str()).filter(|stream| {
        let allowed = stream.spec().ok().and_then(|spec| spec.allowed_namespaces.as_deref()).unwrap_or_default();
        owner == namespace || allowed.iter().any(|allowed| allowed.as_str() == namespace)
    })
}

fn awaiting(stream: &Object<Stream>) -> NotReady {
    Reason::Pending.because(format!("Waiting for {}. If this lasts, its status says why.", stream.as_resource()))
}

/// Another namespace's Stream that is not shared looks like one that does not exist.
fn no_stream(stream: &StreamRef, namespace: &str) -> NotReady {
    let (owner, name) = (owner_of(stream, namespace), &stream.name);
    Reason::StreamNotFound.because(if owner == namespace {
        format!("There is no Stream {name} in this namespace. Create it.")
    } else {
        format!("Namespace {owner} has no Stream {name} that lists {namespace} in allowedNamespaces. Ask its owners.")
    })
}
