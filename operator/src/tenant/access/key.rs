//! An Access with an API key. Its Secret is the only place that holds the key; the database follows it.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use keylane_crds::{Access, BrokerDetails, IssuedKey};
use keylane_model::{
    ApiKeySecret, Duration, Problem, Time,
    sqs::{AwsCredentials, SqsKeys},
    wire::Resource,
};
use keylane_store::catalog::{ApiKeyRecord, Author, Catalog, Effect};
use kube::{ResourceExt, runtime::events::EventType};
use serde_json::json;

use super::aws;
use crate::{
    children::{Children, digest, secret_text},
    object::Object,
    outcome::{Reason, Stop},
    tenant::{Pass, not_written, pending},
    workload::settings::overlay,
};

const ROTATE_ANNOTATION: &str = "keylane.dev/rotate";
/// On the Secret. It ties the key to one Access and one rotation, so that neither a revoked key nor one that was
/// typed in is ever put to use.
const ISSUED_ANNOTATION: &str = "keylane.dev/issued";
const KEY_VARIABLE: &str = "KEYLANE_API_KEY";
/// How long a key goes on working after it was replaced.
const OVERLAP: Duration = Duration::from_secs(3600);

pub async fn serve(pass: &Pass<'_, Access>, secret: &str, facts: &mut Option<IssuedKey>) -> Result<(), Stop> {
    let Pass { cx, object, snapshot, .. } = pass;
    if object.is_disabled() {
        let is_in_force = snapshot.keys.iter().any(|key| pass.is_current(key.managed_by.as_ref()));
        return match &object.status.details.facts.key_id {
            _ if is_in_force => Ok(()),
            Some(id) => Err(pass.why_missing::<ApiKeyRecord>(id).await),
            None => Err(not_written()),
        };
    }
    let rotation = object.annotations().get(ROTATE_ANNOTATION).map_or("", String::as_str);
    let master_keys = aws::master_keys(pass).await?;
    let occasion = digest(&[rotation, master_keys.as_deref().unwrap_or_default()]);
    let record = match cx.written.keys.get(object.id()) {
        Some((written, written_for))
            if written_for == occasion
                && snapshot.keys.contains(&written)
                && pass.is_current(written.managed_by.as_ref()) =>
        {
            written
        }
        _ => {
            let key = keep_secret(pass, secret, rotation, master_keys.and_then(|keys| keys.parse().ok())).await?;
            let record = store(pass, &key).await?;
            cx.written.keys.set(object.id(), (record.clone(), occasion));
            record
        }
    };
    *facts = Some(IssuedKey { key_id: Some(record.id.to_string()) });
    Ok(())
}

/// Says whether it had a key. Those that cannot be read go too, since another release might honour them.
pub async fn revoke(access: &Object<Access>, catalog: &Catalog) -> Result<bool, Problem> {
    let ((project, _), author) = (access.names(), Author::Kubernetes(access.as_resource()));
    let mut revoked = false;
    for key in catalog.slots::<ApiKeyRecord>("").await? {
        let is_own = key.field::<Resource>("managed_by").is_some_and(|resource| resource.uid == access.id());
        if let (true, Ok(id)) = (is_own, key.id.parse()) {
            revoked |= catalog.revoke_api_key(&project, &id, &author).await?;
        }
    }
    Ok(revoked)
}

/// Answers with the key in the Secret, which is a new one unless the old one was issued for this rotation.
async fn keep_secret(
    pass: &Pass<'_, Access>,
    name: &str,
    rotation: &str,
    master: Option<SqsKeys>,
) -> Result<ApiKeySecret, Stop> {
    let BrokerDetails { url, ca_certificate, .. } = pass.serving;
    let url = url.as_deref().ok_or_else(|| pending(pass.broker))?;
    let seal = |key: &ApiKeySecret| digest(&[pass.object.id(), rotation, &key.expose()]);
    let sealed_key = |secret: &Secret| {
        let key = ApiKeySecret::parse(&secret_text(secret, KEY_VARIABLE)?)?;
        (secret.annotations().get(ISSUED_ANNOTATION) == Some(&seal(&key))).then_some(key)
    };
    // The catalog would refuse a new key, and by then the Secret would have lost the one that works.
    let is_forbidden = pass.spec.manage == Some(true)
        && pass
            .catalog
            .quota_record(&pass.project)
            .await
            .map_err(Problem::from)?
            .is_some_and(|it| it.quotas.forbid_manage);
    let mut former_access_key = None;
    let describe = |live: Option<&Secret>| {
        let key = live.and_then(sealed_key).or_else(|| (!is_forbidden).then(Catalog::generate_api_key))?;
        let mut data = json!({
            "KEYLANE_URL": ByteString(url.into()),
            "KEYLANE_CA": ca_certificate.as_deref().map(|pem| ByteString(pem.into())),
            KEY_VARIABLE: ByteString(key.expose().into()),
        });
        if let Some(master) = &master {
            overlay(&mut data, &aws::variables(master, &key, url));
            let keeps_its_key = |live: &&Secret| sealed_key(live).is_some();
            former_access_key =
                live.filter(keeps_its_key).and_then(|live| secret_text(live, AwsCredentials::ID_VARIABLE));
        }
        Some(json!({"metadata": {"annotations": {ISSUED_ANNOTATION: seal(&key)}}, "data": data}))
    };
    let secret = Children { cx: pass.cx, owner: pass.object }.keep(name, describe).await?;
    if former_access_key.is_some()
        && former_access_key != secret.as_ref().and_then(|it| secret_text(it, AwsCredentials::ID_VARIABLE))
    {
        let note = "Its AWS credentials now come from the Broker's first SQS key. Restart its pods before the \
                    former key is removed.";
        pass.cx.announce(pass.object, EventType::Normal, "Reissued", note).await;
    }
    let forbidden =
        "The quota forbidManage allows no new key with manage, so the Secret is left as it is. Remove spec.manage.";
    let why_none = || if is_forbidden { Reason::QuotaExceeded.because(forbidden).into() } else { Stop::Undecided };
    secret.as_ref().and_then(sealed_key).ok_or_else(why_none)
}

/// Puts the key in force, and retires those that it replaced. They too get this generation's scopes.
async fn store(pass: &Pass<'_, Access>, key: &ApiKeySecret) -> Result<ApiKeyRecord, Stop> {
    let Pass { cx, object, project, catalog, .. } = pass;
    let (resource, now) = (object.as_resource(), Time::now());
    let label = object.own_name().parse().expect("every name in Kubernetes is a label");
    let mut record = catalog.describe_api_key(key, project, label, pass.spec.scopes());
    record.managed_by = Some(resource.clone());
    catalog.ensure_namespace(project).await?;
    let changed = catalog.put_api_key(&record).await?;
    if changed && object.status.details.facts.key_id.as_deref() == Some(record.id.as_str()) {
        pass.note_effect(Effect::Changed, None).await;
    }
    let stored = match changed {
        true => keys_of(object, catalog).await?,
        false => pass.snapshot.keys.iter().filter(|key| is_of(object, key)).cloned().collect(),
    };
    for old in stored {
        let expires_at = old.expires_at.unwrap_or(now + OVERLAP);
        if old.id == record.id {
            record.created_at = old.created_at;
        } else if expires_at <= now {
            catalog.revoke_api_key(project, &old.id, &Author::Kubernetes(resource.clone())).await?;
        } else {
            // An update, so that a key which was revoked since the snapshot does not come back.
            let retire = |old: ApiKeyRecord| {
                let (scopes, managed_by) = (record.scopes.clone(), record.managed_by.clone());
                ApiKeyRecord { scopes, managed_by, expires_at: old.expires_at.or(Some(expires_at)), ..old }
            };
            catalog.update(old.id.as_str(), |old| old.map(retire)).await.map_err(Problem::from)?;
            if changed && old.expires_at.is_none() {
                let note = format!("Issued a new key. Restart its pods before {expires_at}, when {} expires.", old.id);
                cx.announce(object, EventType::Normal, "Rotated", &note).await;
            }
        }
    }
    Ok(record)
}

fn is_of(access: &Object<Access>, key: &ApiKeyRecord) -> bool {
    key.managed_by.as_ref().is_some_and(|resource| resource.uid == access.id())
}

async fn keys_of(access: &Object<Access>, catalog: &Catalog) -> Result<Vec<ApiKeyRecord>, Problem> {
    let readable = catalog.api_keys(&access.names().0).await?.into_iter().filter_map(|slot| slot.record);
    Ok(readable.filter(|key| is_of(access, key)).collect())
}
