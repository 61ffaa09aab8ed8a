//! Who is calling: the holder of an API key, a service account, a person, or the admin.

pub mod jws;
mod jwt;
mod pace;
mod principal;

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use keylane_engine::{Node, cluster::Mirrored};
use keylane_model::{ApiKeyId, ApiKeySecret, Code, Name, Problem, SecretHash, sqs::SqsKeys};
use keylane_store::catalog::{ApiKeyRecord, ProjectRecord, ServiceAccountRecord, TokenIssuer, no_project, path};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

pub(crate) use self::principal::{Person, Principal};
use self::{
    jwt::{Rejection, Verified},
    pace::Pace,
};

const REMEMBERED_TOKENS: usize = 32_768;

/// What keeps authentication cheap, for good credentials and for made-up ones.
#[derive(Default)]
struct Checks {
    /// By the token's SHA-256.
    tokens: RwLock<HashMap<[u8; 32], Remembered>>,
    reads: Pace,
}

/// It holds only for the copy of the issuer that it was checked against, so a withdrawn key stops its tokens.
type Remembered = (Weak<TokenIssuer>, Arc<Verified>);

impl Checks {
    fn verify(&self, token: &str, issuer: Option<Arc<TokenIssuer>>) -> Result<Arc<Verified>, Rejection> {
        let issuer = issuer.ok_or_else(|| jwt::without_issuer(token))?;
        let digest = <[u8; 32]>::from(Sha256::digest(token));
        if let Some((checked_against, verified)) = self.tokens.read().get(&digest)
            && checked_against.as_ptr() == Arc::as_ptr(&issuer)
        {
            return Ok(verified.clone());
        }
        let verified = Arc::new(jwt::verify(token, &issuer)?);
        let mut tokens = self.tokens.write();
        if tokens.len() >= REMEMBERED_TOKENS {
            tokens.clear();
        }
        tokens.insert(digest, (Arc::downgrade(&issuer), verified.clone()));
        Ok(verified)
    }
}

pub(crate) struct Credentials {
    pub node: Arc<Node>,
    pub admin_token: Option<SecretHash>,
    sqs_keys: Option<SqsKeys>,
    checks: Checks,
}

impl Credentials {
    pub fn new(node: Arc<Node>, admin_token: Option<&str>, sqs_keys: Option<SqsKeys>) -> Self {
        let admin_token = admin_token.filter(|token| !token.is_empty()).map(SecretHash::of);
        Self { node, admin_token, sqs_keys, checks: Checks::default() }
    }

    pub async fn check_project(&self, name: &Name) -> Result<(), Problem> {
        let project = self.node.mirror().get::<ProjectRecord>(name.as_str()).await?;
        project.filter(|project| !project.deleting).map(drop).ok_or_else(|| no_project(name))
    }

    pub async fn authenticate(&self, token: Option<&str>) -> Result<Principal, Problem> {
        let refuse = |detail: &str| Code::Unauthenticated.because(detail);
        let token = token.ok_or_else(|| refuse("Send an API key, as `Authorization: Bearer vk_…:vs_…`."))?;
        self.node.check_informed()?;
        if let Some(given) = ApiKeySecret::parse(token)
            && let Some(key) = self.look_up::<ApiKeyRecord>(given.id().as_str()).await?
            && key.secret_sha256 == given.hash()
        {
            return self.unexpired(key).map(Principal::Key);
        }
        if self.admin_token.as_ref().is_some_and(|admin| *admin == SecretHash::of(token)) {
            return Ok(Principal::Admin);
        }
        if jwt::resembles(token) {
            return Box::pin(self.service_account(token)).await;
        }
        Err(refuse("The token is not valid, or has been revoked. Send the whole API key, `vk_…:vs_…`."))
    }

    fn unexpired(&self, key: Arc<ApiKeyRecord>) -> Result<Arc<ApiKeyRecord>, Problem> {
        if key.expires_at.is_some_and(|at| at <= self.node.now()) {
            return Err(Code::Unauthenticated.because("This API key has expired. Create a new one."));
        }
        Ok(key)
    }

    pub fn sqs_keys(&self) -> Result<&SqsKeys, Problem> {
        let detail = "This broker has no key for AWS credentials. Set KEYLANE_SQS_KEY on every broker.";
        self.sqs_keys.as_ref().ok_or_else(|| Code::Conflict.because(detail))
    }

    /// The API key behind an AWS access key, and the secret that goes with that.
    pub async fn access_key(&self, access_key_id: &str) -> Result<(Arc<ApiKeyRecord>, String), Problem> {
        let keys = self.sqs_keys().map_err(|problem| Code::Unauthenticated.because(problem.detail))?;
        let (id, secret) = keys.recognize(access_key_id).ok_or_else(|| {
            Code::Unauthenticated.because(
                "Keylane did not issue this access key, or its master key has been retired. \
                 Create an API key with `sqs: true`, and use the AWS credentials that come with it.",
            )
        })?;
        let key = self.live_key(&id).await?;
        let secret = secret(&key.secret_sha256);
        Ok((key, secret))
    }

    /// For a caller that proves itself in another way than with the key's own secret.
    pub async fn live_key(&self, id: &ApiKeyId) -> Result<Arc<ApiKeyRecord>, Problem> {
        self.node.check_informed()?;
        let revoked = || Code::Unauthenticated.because(format!("API key {id} has been revoked. Create a new one."));
        self.unexpired(self.look_up(id.as_str()).await?.ok_or_else(revoked)?)
    }

    async fn service_account(&self, token: &str) -> Result<Principal, Problem> {
        let checks = &self.checks;
        let mut verified = checks.verify(token, self.node.mirror().copy(TokenIssuer::ID));
        if matches!(verified, Err(Rejection::Foreign | Rejection::NoIssuer { .. })) {
            // Its key may be newer than the copy.
            checks.reads.turn().await?;
            verified = checks.verify(token, self.node.mirror().refresh(TokenIssuer::ID).await?);
        }
        let refuse = |rejection: Rejection| Code::Unauthenticated.because(rejection.to_string());
        let verified = verified.map_err(refuse)?;
        verified.check_time(self.node.now()).map_err(refuse)?;
        let Verified { namespace, account, expires_at, .. } = &*verified;
        let found = self.look_up::<ServiceAccountRecord>(&path(namespace, account)).await?;
        found.map(|found| Principal::ServiceAccount(found, *expires_at)).ok_or_else(|| {
            Code::Forbidden.because(format!(
                "This service account has no access. In namespace `{namespace}`, \
                 apply an Access with `serviceAccountName: {account}`."
            ))
        })
    }

    /// The same caller as the store has it now, if that can be learnt.
    pub async fn reread(&self, principal: &Principal) -> Option<Principal> {
        self.checks.reads.turn().await.ok()?;
        match principal {
            Principal::Key(key) => self.node.mirror().refresh(key.id.as_str()).await.ok()?.map(Principal::Key),
            Principal::ServiceAccount(account, expires_at) => {
                let account = self.node.mirror().refresh(&path(&account.project, &account.name)).await.ok()??;
                Some(Principal::ServiceAccount(account, *expires_at))
            }
            _ => None,
        }
    }

    /// The copy, or else what the store has, so that a new credential works at once.
    async fn look_up<R: Mirrored>(&self, id: &str) -> Result<Option<Arc<R>>, Problem> {
        if let Some(record) = self.node.mirror().copy(id) {
            return Ok(Some(record));
        }
        self.checks.reads.turn().await?;
        Ok(self.node.mirror().get(id).await?)
    }
}
