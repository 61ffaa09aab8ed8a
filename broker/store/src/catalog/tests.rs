//! The catalog's rules, on the embedded store.

use std::sync::Arc;

use keylane_model::{Code, Duration, Name, Scopes, StreamSettings, SubscriptionSpec, Time, wire::Resource};
use serde_json::{Value, json};

use super::*;
use crate::{Collection, Memory, System};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn resource(uid: &str, generation: i64) -> Resource {
    Resource { kind: "Stream".into(), namespace: "shop".into(), name: "orders".into(), uid: uid.into(), generation }
}

async fn shop() -> Catalog {
    let catalog = Catalog::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System));
    catalog.ensure_namespace(&name("shop")).await.unwrap();
    catalog
}

async fn orders(catalog: &Catalog, days: u64, author: &Author) -> Result<Declared<StreamRecord>, Code> {
    let settings = StreamSettings { retention: Duration::from_days(days), ..StreamSettings::default() };
    catalog
        .declare_stream(&name("shop"), &name("orders"), &settings.into(), author)
        .await
        .map_err(|problem| problem.code)
}

async fn billing(catalog: &Catalog, asked_at: Option<Time>) -> Result<Declared<SubscriptionRecord>, Code> {
    let settings = SubscriptionSpec::new(name("orders"));
    let declared = catalog
        .declare_subscription(
            &name("shop"),
            &name("billing"),
            &settings,
            &Author::Api,
            Some(Asked { at: asked_at, ..Asked::default() }),
        )
        .await;
    declared.map_err(|problem| problem.code)
}

#[tokio::test]
async fn only_a_change_raises_the_version() {
    let catalog = shop().await;
    let mut seen = Vec::new();
    for days in [1, 1, 2] {
        let Declared { record, effect } = orders(&catalog, days, &Author::Api).await.unwrap();
        seen.push((effect, record.version));
    }
    assert_eq!(seen, [(Effect::Created, 1), (Effect::Unchanged, 1), (Effect::Changed, 2)]);
}

#[tokio::test]
async fn losing_the_settings_orphans_nothing() {
    let catalog = shop().await;
    let before = orders(&catalog, 1, &Author::Api).await.unwrap().record;
    catalog.update::<StreamRecord>("shop/orders", |_| None).await.unwrap();
    let after = orders(&catalog, 1, &Author::Api).await.unwrap().record;
    assert_eq!((after.incarnation, after.version), (before.incarnation, 2));
}

#[tokio::test]
async fn what_kubernetes_manages_refuses_the_api_and_stale_operators() {
    let catalog = shop().await;
    orders(&catalog, 1, &Author::Kubernetes(resource("a", 2))).await.unwrap();
    assert_eq!(orders(&catalog, 2, &Author::Api).await.unwrap_err(), Code::ManagedByKubernetes);
    assert_eq!(orders(&catalog, 2, &Author::Kubernetes(resource("a", 1))).await.unwrap_err(), Code::Conflict);
    let stranger = Author::Kubernetes(resource("b", 1));
    assert!(!catalog.delete_stream(&name("shop"), &name("orders"), &stranger).await.unwrap());
    assert_eq!(catalog.delete_project(&name("shop")).await.unwrap_err().code, Code::ManagedByKubernetes);
}

#[tokio::test]
async fn a_retained_stream_is_adopted_by_the_next_resource_or_deleted_by_the_api() {
    let (catalog, project, stream) = (shop().await, name("shop"), name("orders"));
    let first = orders(&catalog, 1, &Author::Kubernetes(resource("a", 5))).await.unwrap().record;
    assert!(catalog.retain_stream(&project, &stream, &resource("a", 5)).await.unwrap());
    assert_eq!(orders(&catalog, 1, &Author::Api).await.unwrap_err(), Code::Retained);
    let second = orders(&catalog, 1, &Author::Kubernetes(resource("b", 1))).await.unwrap().record;
    assert_eq!((second.incarnation, second.retained), (first.incarnation, false));
    catalog.retain_stream(&project, &stream, &resource("b", 1)).await.unwrap();
    assert!(catalog.delete_stream(&project, &stream, &Author::Api).await.unwrap());
}

#[tokio::test]
async fn deleting_a_stream_takes_its_subscriptions_and_leaves_a_tombstone() {
    let catalog = shop().await;
    assert_eq!(billing(&catalog, None).await.unwrap_err(), Code::NotFound);
    let stream = orders(&catalog, 1, &Author::Api).await.unwrap().record.incarnation;
    billing(&catalog, None).await.unwrap();
    catalog.delete_stream(&name("shop"), &name("orders"), &Author::Api).await.unwrap();
    assert_eq!(catalog.list::<SubscriptionRecord>("").await.unwrap(), []);
    assert_eq!(catalog.list::<Tombstone>("").await.unwrap()[0].stream, stream);
    assert_ne!(orders(&catalog, 1, &Author::Api).await.unwrap().record.incarnation, stream);
    assert_eq!(billing(&catalog, None).await.unwrap().effect, Effect::Created);
}

#[tokio::test]
async fn a_subscription_knows_if_it_was_asked_for_before_its_stream() {
    let catalog = shop().await;
    let before = Time::now();
    orders(&catalog, 1, &Author::Api).await.unwrap();
    assert!(billing(&catalog, Some(before)).await.unwrap().record.predates_stream);
    assert!(!billing(&catalog, None).await.unwrap().record.predates_stream);
}

#[tokio::test]
async fn a_namespace_does_not_take_over_a_project_made_through_the_api() {
    let (catalog, project) = (shop().await, name("mine"));
    let key = catalog.describe_api_key(&Catalog::generate_api_key(), &project, "k".parse().unwrap(), Scopes::manage());
    catalog.create_project(&project, &key).await.unwrap();
    assert_eq!(catalog.ensure_namespace(&project).await.unwrap_err().code, Code::AlreadyExists);
    catalog.ensure_stream(&project, &name("s")).await.unwrap();
    catalog.delete_project(&project).await.unwrap();
    assert!(catalog.api_keys(&project).await.unwrap().is_empty());
    assert_eq!(catalog.list::<StreamRecord>("").await.unwrap(), []);
    catalog.ensure_namespace(&project).await.unwrap();
}

/// Changes one field of a document behind the catalog's back.
async fn edit(catalog: &Catalog, collection: Collection, id: &str, field: &str, value: Value) {
    let stored = catalog.store.document(collection, id).await.unwrap();
    let (expected, mut body) = stored.map(|stored| (Some(stored.revision), stored.body)).unwrap_or_default();
    body.insert(field.into(), value);
    let write = DocumentWrite { collection, id: id.into(), expected, body: Some(body) };
    assert_eq!(catalog.store.transact(Transaction::from_iter([write])).await, Ok(true));
}

async fn limit_leases(catalog: &Catalog, max_lease: Option<Duration>) -> Result<Effect, Problem> {
    let mut spec = SubscriptionSpec::new(name("orders"));
    spec.max_lease = max_lease;
    Ok(catalog.declare_subscription(&name("shop"), &name("billing"), &spec, &Author::Api, None).await?.effect)
}

#[tokio::test]
async fn an_unreadable_document_is_refused_and_kept_until_it_is_deleted() {
    for (collection, id, field) in [
        (Collection::Streams, "shop/orders", "settings"),
        (Collection::Streams, "shop/orders", "incarnation"),
        (Collection::Identities, "stream/shop/orders", "stream"),
        (Collection::Subscriptions, "shop/billing", "stream"),
        (Collection::Identities, "subscription/shop/billing", "version"),
        (Collection::Cluster, "added/shop/billing", "settings"),
        (Collection::Projects, "shop", "kubernetes"),
    ] {
        let catalog = shop().await;
        let stream = orders(&catalog, 90, &Author::Api).await.unwrap().record.incarnation;
        limit_leases(&catalog, Some(Duration::MAX)).await.unwrap();
        edit(&catalog, collection, id, field, json!([[]])).await;
        let before = catalog.store.document(collection, id).await.unwrap();

        let refusal = limit_leases(&catalog, None).await.unwrap_err();
        assert!(refusal.detail.contains("cannot read") && refusal.detail.contains(id), "{refusal}");
        if id.ends_with("orders") {
            assert_eq!(orders(&catalog, 1, &Author::Api).await.unwrap_err(), Code::Unavailable);
        }
        assert_eq!(catalog.store.document(collection, id).await.unwrap(), before);

        assert_eq!(catalog.delete_stream(&name("shop"), &name("orders"), &Author::Api).await, Ok(true));
        assert_eq!(catalog.list::<Tombstone>("").await.unwrap()[0].stream, stream);
        assert!(catalog.slots::<SubscriptionRecord>("").await.unwrap().is_empty());
        catalog.delete_project(&name("shop")).await.unwrap();
        assert_eq!(catalog.store.document(collection, id).await, Ok(None));
    }
}

#[tokio::test]
async fn the_level_rises_at_the_first_use_once_every_live_process_can_read_it() {
    let (catalog, minute) = (shop().await, Some(Duration::from_secs(60)));
    orders(&catalog, 1, &Author::Api).await.unwrap();
    for (collection, id, named) in
        [(Collection::Brokers, "old:7700", "broker old:7700"), (Collection::Cluster, "workers/7", "worker 7")]
    {
        let heartbeat = json!({"address": id, "instance": "7", "reads": 2, "expires_at": Time::MAX});
        for (field, value) in heartbeat.as_object().unwrap() {
            edit(&catalog, collection, id, field, value.clone()).await;
        }
        let refusal = limit_leases(&catalog, minute).await.unwrap_err();
        assert!(refusal.detail.contains(&format!("{named} reads up to level 2")), "{refusal}");
        limit_leases(&catalog, None).await.unwrap();
        assert_eq!((refusal.code, catalog.level().await), (Code::Conflict, Ok(2)));
        edit(&catalog, collection, id, "expires_at", json!(Time::default())).await;
    }
    assert_eq!((limit_leases(&catalog, minute).await, catalog.level().await), (Ok(Effect::Changed), Ok(3)));
    edit(&catalog, Collection::Cluster, "level", "level", json!(9)).await;
    assert_eq!((catalog.require_level("it").await, catalog.level().await), (Ok(()), Ok(9)));
}

#[tokio::test]
async fn added_settings_outlast_a_release_that_does_not_know_them() {
    let (catalog, minute) = (shop().await, Some(Duration::from_secs(60)));
    orders(&catalog, 1, &Author::Api).await.unwrap();
    limit_leases(&catalog, minute).await.unwrap();
    let stored = async |collection, id| Some(Value::from(catalog.store.document(collection, id).await.unwrap()?.body));
    assert!(!stored(Collection::Subscriptions, "shop/billing").await.unwrap().to_string().contains("max_lease"));
    assert_eq!(catalog.list::<SubscriptionRecord>("shop/").await.unwrap()[0].added.max_lease, minute);
    assert_eq!(limit_leases(&catalog, minute).await, Ok(Effect::Unchanged));

    edit(&catalog, Collection::Cluster, "added/shop/billing", "settings", json!({"max_lease": "1m", "newer": 1})).await;
    assert_eq!(limit_leases(&catalog, None).await, Ok(Effect::Changed));
    assert_eq!(stored(Collection::Cluster, "added/shop/billing").await.unwrap()["settings"], json!({"newer": 1}));

    limit_leases(&catalog, minute).await.unwrap();
    edit(&catalog, Collection::Subscriptions, "shop/billing", "incarnation", json!("0000000000000007")).await;
    assert!(catalog.get::<SubscriptionRecord>("shop/billing").await.unwrap().unwrap().added.is_empty());
}

#[tokio::test]
async fn quotas_that_kubernetes_manages_bind_it_too_and_are_not_the_apis_to_change() {
    let (catalog, shop, operator) = (shop().await, name("shop"), Author::Kubernetes(resource("a", 1)));
    let grant = |account| Grant {
        project: shop.clone(),
        service_account: name(account),
        scopes: Scopes::manage(),
        managed_by: resource("b", 1),
    };
    catalog.put_grant(&grant("web")).await.unwrap();
    let mut quotas = keylane_model::Quotas::default();
    (quotas.streams, quotas.forbid_manage) = (Some(0), true);
    for effect in [Effect::Created, Effect::Unchanged] {
        assert_eq!(catalog.put_quotas(&shop, &quotas, &operator).await, Ok(effect));
    }
    assert_eq!((catalog.level().await, catalog.quota_records().await.unwrap().len()), (Ok(3), 1));

    assert_eq!(catalog.put_grant(&grant("web")).await, Ok(false));
    assert!(is_over_quota(&catalog.put_grant(&grant("api")).await.unwrap_err()));
    assert_eq!(orders(&catalog, 1, &operator).await.unwrap_err(), Code::Forbidden);
    for attempt in [quotas, Default::default()] {
        let refusal = catalog.put_quotas(&shop, &attempt, &Author::Api).await.unwrap_err();
        assert!(refusal.code == Code::ManagedByKubernetes && !is_over_quota(&refusal));
    }
    assert_eq!(catalog.put_quotas(&shop, &Default::default(), &operator).await, Ok(Effect::Changed));
    assert_eq!(catalog.quota_records().await.unwrap(), []);
}

#[tokio::test]
async fn a_tombstone_has_the_time_of_the_store_whatever_the_clock_of_the_broker_says() {
    struct Stopped;

    impl crate::Environment for Stopped {
        fn now(&self) -> Time {
            Time::default()
        }

        fn random(&self) -> u64 {
            System.random()
        }
    }

    let (catalog, before) = (Catalog::new(shop().await.store().clone(), Arc::new(Stopped)), Time::now());
    orders(&catalog, 1, &Author::Api).await.unwrap();
    catalog.delete_stream(&name("shop"), &name("orders"), &Author::Api).await.unwrap();
    assert!(catalog.list::<Tombstone>("").await.unwrap()[0].at >= before);
}

#[tokio::test]
async fn only_the_first_subscription_that_a_stream_was_made_for_starts_at_its_first_message() {
    let (catalog, project, own) = (shop().await, name("shop"), name("jobs"));
    catalog.ensure_own_stream(&project, &own, &Default::default()).await.unwrap();
    let spec = SubscriptionSpec::new(own.clone());
    let subscribe = async |to: &Name| {
        catalog.declare_subscription(&project, to, &spec, &Author::Api, None).await.unwrap().record.predates_stream
    };
    assert_eq!((subscribe(&name("other")).await, subscribe(&own).await), (false, true));
    assert!(subscribe(&own).await);
    catalog.delete_subscription(&project, &own, &Author::Api).await.unwrap();
    assert!(!subscribe(&own).await);
}
