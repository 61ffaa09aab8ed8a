//! What the catalog's records and refusals become in a status, and what a deletion does to an unreadable document.

use std::sync::Arc;

use keylane_crds::{Access, Stream, Subscription};
use keylane_model::{Duration, Name, Problem, Scopes, StreamSettings, SubscriptionSpec, Time, wire::Resource};
use keylane_store::{
    Collection, DocumentWrite, Memory, System, Transaction,
    catalog::{Author, Catalog},
};
use serde_json::{Value, json};

use super::{Tenant, subscription::is_let_in};
use crate::{
    object::{Kind, Object},
    outcome::{Reason, Stop},
};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn object<K: Kind>(uid: &str, spec: Value) -> Object<K> {
    let metadata = json!({"name": "orders", "namespace": "shop", "uid": uid, "generation": 2});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn stream(uid: &str, policy: &str) -> Object<Stream> {
    object(uid, json!({"deletionPolicy": policy}))
}

fn subscription() -> Object<Subscription> {
    object("reader", json!({"streamRef": {"name": "orders"}, "deletionPolicy": "Delete"}))
}

async fn declare_stream(catalog: &Catalog, author: Author) -> Result<(), Problem> {
    catalog.declare_stream(&name("shop"), &name("orders"), &StreamSettings::default().into(), &author).await.map(drop)
}

async fn limit_leases(catalog: &Catalog, resource: Resource) -> Result<(), Problem> {
    let mut spec = SubscriptionSpec::new(name("orders"));
    spec.max_lease = Some(Duration::from_secs(60));
    declare_subscription(catalog, resource, spec).await
}

async fn declare_subscription(catalog: &Catalog, resource: Resource, spec: SubscriptionSpec) -> Result<(), Problem> {
    let author = Author::Kubernetes(resource);
    catalog.declare_subscription(&name("shop"), &name("orders"), &spec, &author, None).await.map(drop)
}

async fn shop(author: Author) -> Catalog {
    let catalog = Catalog::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System));
    catalog.ensure_namespace(&name("shop")).await.unwrap();
    declare_stream(&catalog, author).await.unwrap();
    catalog
}

async fn stored(catalog: &Catalog, collection: Collection, id: &str) -> Option<Value> {
    Some(catalog.store().document(collection, id).await.unwrap()?.body.into())
}

async fn edit(catalog: &Catalog, collection: Collection, id: &str, fields: Value) {
    let found = catalog.store().document(collection, id).await.unwrap();
    let (expected, mut body) = found.map(|found| (Some(found.revision), found.body)).unwrap_or_default();
    body.extend(fields.as_object().unwrap().clone());
    let write = DocumentWrite { collection, id: id.into(), expected, body: Some(body) };
    assert_eq!(catalog.store().transact(Transaction::from_iter([write])).await, Ok(true));
}

#[track_caller]
fn assert_reason<T: std::fmt::Debug>(refused: Result<T, Problem>, reason: Reason, words: &str) {
    let stop = Stop::from(refused.unwrap_err());
    assert!(matches!(&stop, Stop::NotReady(why) if why.reason == reason && why.message.contains(words)), "{stop:?}");
}

#[tokio::test]
async fn a_setting_that_waits_for_an_upgrade_is_told_from_a_stale_generation() {
    let (catalog, resource) = (shop(Author::Api).await, subscription().as_resource());
    let heartbeat = json!({"address": "old:7700", "instance": "7", "expires_at": Time::MAX});
    edit(&catalog, Collection::Brokers, "old:7700", heartbeat).await;
    assert_reason(limit_leases(&catalog, resource.clone()).await, Reason::UpgradePending, "broker old:7700");
    assert!(!Reason::UpgradePending.is_stalled());
    let mut expiring = SubscriptionSpec::new(name("orders"));
    expiring.state_retention = Some(Duration::from_secs(60));
    let refused = declare_subscription(&catalog, resource.clone(), expiring).await;
    assert_reason(refused, Reason::UpgradePending, "`state_retention`");

    edit(&catalog, Collection::Brokers, "old:7700", json!({"expires_at": Time::default()})).await;
    limit_leases(&catalog, resource.clone()).await.unwrap();
    let stale = Resource { generation: 1, ..resource };
    assert_reason(limit_leases(&catalog, stale).await, Reason::Conflict, "later generation");
}

#[tokio::test]
async fn a_subscription_of_another_project_waits_until_the_owner_has_applied_what_allows_it() {
    let (catalog, orders) = (shop(Author::Api).await, name("orders"));
    catalog.ensure_namespace(&name("analytics")).await.unwrap();
    let settings = StreamSettings { allowed_projects: vec![name("analytics")], ..Default::default() };
    let stream = catalog.declare_stream(&name("shop"), &orders, &settings.into(), &Author::Api).await.unwrap().record;
    let subscribe = async |project| {
        let mut spec = SubscriptionSpec::new(orders.clone());
        spec.stream_project = Some(name("shop"));
        catalog.declare_subscription(&name(project), &orders, &spec, &Author::Api, None).await.unwrap().record
    };
    let (own, foreign) = (subscribe("shop").await, subscribe("analytics").await);

    assert!(is_let_in(&own, Some(&stream), stream.version - 1));
    assert!(!is_let_in(&foreign, None, stream.version));
    assert!(!is_let_in(&foreign, Some(&stream), stream.version - 1));
    assert!(is_let_in(&foreign, Some(&stream), stream.version));
}

#[tokio::test]
async fn an_unreadable_stream_is_named_and_kept_until_a_resource_of_its_name_purges_it() {
    for damage in [json!({"settings": 7}), json!({"managed_by": 7})] {
        let author = Author::Kubernetes(stream("first", "Retain").as_resource());
        let catalog = shop(author.clone()).await;
        edit(&catalog, Collection::Streams, "shop/orders", damage).await;
        let before = stored(&catalog, Collection::Streams, "shop/orders").await;
        assert_reason(declare_stream(&catalog, author).await, Reason::Unreadable, "shop/orders");
        assert_reason(Stream::release(&stream("first", "Retain"), &catalog).await, Reason::Unreadable, "shop/orders");
        assert_eq!(stored(&catalog, Collection::Streams, "shop/orders").await, before);

        assert!(Stream::release(&stream("second", "Delete"), &catalog).await.unwrap().is_some());
        assert_eq!(stored(&catalog, Collection::Streams, "shop/orders").await, None);
    }
}

#[tokio::test]
async fn a_resource_purges_its_own_unreadable_document_but_none_that_the_api_made() {
    let catalog = shop(Author::Api).await;
    limit_leases(&catalog, subscription().as_resource()).await.unwrap();
    for collection in [Collection::Streams, Collection::Subscriptions] {
        edit(&catalog, collection, "shop/orders", json!({"settings": 7})).await;
    }
    assert_eq!(Stream::release(&stream("first", "Delete"), &catalog).await, Ok(None));
    assert!(Subscription::release(&subscription(), &catalog).await.unwrap().is_some());
    assert!(stored(&catalog, Collection::Streams, "shop/orders").await.is_some());
    assert_eq!(stored(&catalog, Collection::Subscriptions, "shop/orders").await, None);
}

#[tokio::test]
async fn an_access_revokes_its_unreadable_key_and_touches_no_other_unreadable_document() {
    let (catalog, access) = (shop(Author::Api).await, object::<Access>("app", json!({"secretName": "app"})));
    let mut key =
        catalog.describe_api_key(&Catalog::generate_api_key(), &name("shop"), "app".parse().unwrap(), Scopes::manage());
    key.managed_by = Some(access.as_resource());
    catalog.put_api_key(&key).await.unwrap();
    edit(&catalog, Collection::ApiKeys, key.id.as_str(), json!({"project": 7})).await;
    edit(&catalog, Collection::ServiceAccounts, "shop/web", json!({"grants": 7})).await;

    assert!(Access::release(&access, &catalog).await.unwrap().is_some());
    assert_eq!(stored(&catalog, Collection::ApiKeys, key.id.as_str()).await, None);
    assert_eq!(Access::release(&access, &catalog).await, Ok(None));
    assert!(stored(&catalog, Collection::ServiceAccounts, "shop/web").await.is_some());
}
