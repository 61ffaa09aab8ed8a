//! `deletionProtection`: a finalizer keeps the Broker, and its children are kept from the garbage collector.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Secret, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use keylane_crds::Broker;

use super::{approval, network, pods::Component, sqs_keys};
use crate::{
    children::Children,
    object::{Object, PROTECTION_FINALIZER},
    outcome::{NotReady, Reason, Stop},
};

/// Says whether it changed the Broker, which starts another reconcile. A spec that cannot be read changes nothing.
pub async fn keep(children: &Children<'_, Broker>) -> Result<bool, Stop> {
    let broker = children.owner;
    let Ok(is_wanted) = broker.spec().map(|spec| spec.deletion_protection == Some(true)) else { return Ok(false) };
    if is_wanted == broker.has_finalizer(PROTECTION_FINALIZER) || broker.is_being_deleted() {
        return Ok(false);
    }
    // The children come first. Were they to follow, a deletion in between would take them, or leave them for good.
    let (name, is_collected) = (broker.own_name(), !is_wanted);
    let [worker, mongodb] = [Component::Worker, Component::MongoDb].map(|component| component.name(name));
    let keys = [super::admin_token(name), sqs_keys::generated(name), sqs_keys::approved(name)].map(|it| it.name);
    for secret in keys.into_iter().chain([approval::secret_name(name), mongodb.clone()]) {
        children.set_collected::<Secret>(&secret, is_collected).await?;
    }
    for service in [name, &network::peers_name(name), &mongodb] {
        children.set_collected::<Service>(service, is_collected).await?;
    }
    for deployment in [name, &worker] {
        children.set_collected::<Deployment>(deployment, is_collected).await?;
    }
    children.set_collected::<StatefulSet>(&mongodb, is_collected).await?;
    children.set_collected::<PodDisruptionBudget>(name, is_collected).await?;
    children.set_collected::<NetworkPolicy>(name, is_collected).await?;
    children.cx.set_finalizer(broker, PROTECTION_FINALIZER, is_wanted).await.map_err(Stop::Failed)?;
    Ok(true)
}

pub fn check(broker: &Object<Broker>) -> Result<(), NotReady> {
    if broker.metadata.deletion_timestamp.is_none() {
        return Ok(());
    }
    Err(Reason::DeletionProtected.because(
        "It was deleted, and goes on serving because of spec.deletionProtection. Set that to false to let it go. To \
         keep it, remove its finalizer and create it again: its pods run meanwhile.",
    ))
}
