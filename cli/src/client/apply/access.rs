//! An Access is an API key or a grant to groups. Whatever else stood for it before is taken away.

use anyhow::{Context, Result};
use keylane_client::Client;
use keylane_model::{
    ApiKeyId, Label, Name, Scopes,
    wire::{ApiKeySpec, CreateApiKey, IssuedApiKey, PutGroupGrant},
};

use super::{
    manifests::{Access, Accesses},
    outcome,
};
use crate::client::{console::documents, operate::keys};

enum Wanted {
    Grant(PutGroupGrant),
    NewKey(ApiKeySpec),
    SameKey,
}

pub struct Step<'a> {
    pub name: &'a Name,
    wanted: Wanted,
    has_grant: bool,
    /// A key's scopes are fixed, so a change replaces it.
    old_keys: Vec<ApiKeyId>,
}

pub async fn steps<'a>(client: &Client, accesses: &'a Accesses) -> Result<Vec<Step<'a>>> {
    if accesses.is_empty() {
        return Ok(Vec::new());
    }
    let (keys, _) = keys::all(client).await.context("Accesses")?;
    let (grants, unreadable) =
        documents("grant", async |query| client.group_grant_listing(query).await).await.context("Accesses")?;
    let mut steps = Vec::new();
    for (name, Access { scopes, groups, sqs }) in accesses {
        // The prefix keeps it apart from keys that were made by hand. Only its name tells whether a key came with AWS
        // credentials, and those cannot be had later.
        let labels = [format!("access/{name}"), format!("access/{name}/sqs")];
        let label: Label = labels[usize::from(*sqs)].parse().map_err(anyhow::Error::msg)?;
        let mut earlier: Vec<_> = keys.iter().filter(|key| labels.iter().any(|it| it == key.name.as_str())).collect();
        let Scopes { publish, read, consume, observe, operate, manage } = scopes.clone();
        let wanted = match groups.clone() {
            Some(groups) => {
                let grant = PutGroupGrant { groups, publish, read, consume, observe, operate, manage };
                grant.clone().into_grant(name.clone()).with_context(|| format!("Access {name}"))?;
                Wanted::Grant(grant)
            }
            None if earlier.iter().any(|key| key.name == label && key.scopes == *scopes) => {
                earlier.retain(|key| key.name != label);
                Wanted::SameKey
            }
            None => {
                let (name, expires_at) = (label, None);
                let request = CreateApiKey { name, publish, read, consume, observe, operate, manage, expires_at };
                let mut spec = ApiKeySpec::from(request);
                spec.sqs = *sqs;
                Wanted::NewKey(spec)
            }
        };
        let has_grant = grants.iter().any(|grant| grant.name == *name && grant.managed_by.is_none())
            || unreadable.contains(&name.to_string());
        steps.push(Step { name, wanted, has_grant, old_keys: earlier.iter().map(|key| key.id.clone()).collect() });
    }
    Ok(steps)
}

impl Step<'_> {
    fn deletes_grant(&self) -> bool {
        self.has_grant && !matches!(self.wanted, Wanted::Grant(_))
    }

    pub fn result(&self) -> &'static str {
        match (self.old_keys.is_empty(), self.deletes_grant()) {
            (true, false) => outcome(!self.has_grant && !matches!(self.wanted, Wanted::SameKey)),
            (true, true) => "configured, and its group grant deleted",
            (false, false) => "configured, and its old key revoked",
            (false, true) => "configured, its group grant deleted and its old key revoked",
        }
    }

    /// Answers its key, if one was made.
    pub async fn save(&self, client: &Client) -> Result<Option<IssuedApiKey>> {
        if self.deletes_grant() {
            client.delete_group_grant(self.name).await?;
        }
        let api_key = match &self.wanted {
            Wanted::Grant(grant) => client.put_group_grant(self.name, grant).await.map(|_| None)?,
            Wanted::NewKey(spec) => Some(client.create_api_key_spec(spec).await?),
            Wanted::SameKey => None,
        };
        for id in &self.old_keys {
            client.delete_api_key(id).await?;
        }
        Ok(api_key)
    }
}

/// A key with an Access's scopes, in place of that of the last run. The Access's own is shown once, and so cannot be
/// had again.
pub async fn key_for_one_run(client: &Client, access: &Name, scopes: Scopes) -> Result<String> {
    let name: Label = format!("dev/{access}").parse().map_err(anyhow::Error::msg)?;
    for earlier in keys::all(client).await?.0.iter().filter(|key| key.name == name) {
        client.delete_api_key(&earlier.id).await?;
    }
    let Scopes { publish, read, consume, observe, operate, manage } = scopes;
    let request = CreateApiKey { name, publish, read, consume, observe, operate, manage, expires_at: None };
    Ok(client.create_api_key(&request).await?.api_key)
}
