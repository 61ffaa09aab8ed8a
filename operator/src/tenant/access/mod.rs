//! What is particular to an Access: its scopes go to an API key, a service account, or groups of people.

mod account;
mod aws;
mod groups;
mod key;
mod refs;

use keylane_crds::{Access, AccessSpec, Binding, IssuedKey};
use keylane_model::Problem;
use keylane_store::catalog::{Catalog, GroupGrantRecord};

use super::{Pass, Released, Tenant, binding, deleter};
use crate::{
    context::Context,
    object::Object,
    outcome::{NotReady, Reason, Stop},
    status::Check,
};

impl Tenant for Access {
    type Facts = IssuedKey;
    const HAS_COUNTS: bool = false;

    fn choose(cx: &Context, namespace: &str, spec: &AccessSpec) -> Result<Binding, NotReady> {
        binding::choose(cx, namespace, spec.broker_ref.as_ref())
    }

    async fn serve(pass: &Pass<'_, Self>, facts: &mut Option<IssuedKey>) -> Result<(), Stop> {
        match (&pass.spec.secret_name, &pass.spec.service_account_name, &pass.spec.groups) {
            (Some(secret), None, None) => key::serve(pass, secret, facts).await,
            (None, Some(account), None) => account::serve(pass, account).await,
            (None, None, Some(groups)) => groups::serve(pass, groups).await,
            _ => Err(Reason::InvalidSpec.because("spec: give one of secretName, serviceAccountName and groups").into()),
        }
    }

    fn resolve(pass: &Pass<Self>) -> Option<Check> {
        Some(refs::check(pass))
    }

    async fn release(access: &Object<Self>, catalog: &Catalog) -> Result<Released, Problem> {
        let ((project, name), resource) = (access.names(), access.as_resource());
        if key::revoke(access, catalog).await? {
            return Ok(Some(("Revoked", "Its key no longer works.")));
        }
        let author = deleter::<GroupGrantRecord>(catalog, &access.path(), resource.clone()).await?;
        let had_groups = catalog.remove_group_grant(&project, &name, &author).await?;
        // Removing a grant also clears any account whose grants cannot be read, which no other kind of Access may do.
        let is_for_account = access.spec().ok().is_none_or(|spec| spec.service_account_name.is_some());
        if is_for_account && catalog.remove_grant(&project, &resource).await? {
            return Ok(Some(("Revoked", "Its service account no longer has these scopes.")));
        }
        Ok(had_groups.then_some(("Revoked", "Its groups no longer have these scopes.")))
    }
}
