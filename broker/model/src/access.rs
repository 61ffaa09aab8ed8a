//! API keys: how they are spelled and hashed, and what their scopes allow.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::{Code, Name, Problem, quoted, wire::check_count};

/// The public half of an API key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^vk_[0-9a-f]{20}$")]
pub struct ApiKeyId(String);

impl ApiKeyId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn digits(&self) -> &str {
        self.0.trim_start_matches("vk_")
    }
}

impl FromStr for ApiKeyId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("vk_") {
            Some(id) if id.len() == 20 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(Self(text.into())),
            // The text is not quoted: it may be a whole key, given by mistake.
            _ => Err("that is not an API key's id, which is \"vk_\" and 20 hex digits".into()),
        }
    }
}

impl fmt::Display for ApiKeyId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(ApiKeyId, "an API key's id, which starts with \"vk_\"");

/// A whole API key, `vk_<id>:vs_<secret>`. It has no `Display`, and `Debug` hides the secret.
#[derive(Clone)]
pub struct ApiKeySecret {
    id: ApiKeyId,
    secret: String,
}

impl ApiKeySecret {
    /// Makes a key from bytes of a cryptographic random source.
    pub fn from_random(bytes: [u8; 32]) -> Self {
        let (id, secret) = bytes.split_at(10);
        Self { id: ApiKeyId(format!("vk_{}", hex::encode(id))), secret: format!("vs_{}", hex::encode(secret)) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (id, secret) = text.split_once(':')?;
        Some(Self { id: id.parse().ok()?, secret: secret.into() })
    }

    pub fn id(&self) -> &ApiKeyId {
        &self.id
    }

    pub fn hash(&self) -> SecretHash {
        SecretHash::of(&self.secret)
    }

    pub fn expose(&self) -> String {
        format!("{}:{}", self.id, self.secret)
    }
}

impl fmt::Debug for ApiKeySecret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:…", self.id)
    }
}

/// The SHA-256 of a secret, compared in constant time. Secrets are random, so a slow hash would add nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretHash(String);

impl SecretHash {
    pub fn of(secret: &str) -> Self {
        Self(hex::encode(Sha256::digest(secret)))
    }

    pub fn as_hex(&self) -> &str {
        &self.0
    }
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

/// A name, `prefix*` or `*`.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, pattern = r"^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$", example = "orders")]
pub struct Pattern(String);

impl Pattern {
    fn matches(&self, name: &Name) -> bool {
        match self.0.strip_suffix('*') {
            Some(prefix) => name.as_str().starts_with(prefix),
            None => name.as_str() == self.0,
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" || text.strip_suffix('*').unwrap_or(text).parse::<Name>().is_ok() {
            return Ok(Self(text.into()));
        }
        Err(format!("{} is not a name, a `prefix*` or `*`", quoted(text)))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Pattern, "a name, a `prefix*` or `*`");

/// What an API key may do in its project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Scopes {
    /// Streams to publish to, and to cancel scheduled messages in.
    pub publish: Vec<Pattern>,
    /// Streams to get, list, browse and trace.
    pub read: Vec<Pattern>,
    /// Subscriptions to observe, receive from and settle in, and to unblock, interrupt and skip in.
    pub consume: Vec<Pattern>,
    /// Subscriptions whose settings, stats, lanes and consumers may be read. These show no payloads.
    pub observe: Vec<Pattern>,
    /// Subscriptions to observe, pause, seek, redrive and so on.
    pub operate: Vec<Pattern>,
    /// Everything in the project, settings and keys included.
    pub manage: bool,
}

/// `manage`, or as `publish: orders, refunds; read: *`.
impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lists = self.lists().into_iter().filter(|(_, patterns)| !patterns.is_empty()).map(|(scope, patterns)| {
            format!("{scope}: {}", patterns.iter().map(|pattern| &*pattern.0).collect::<Vec<_>>().join(", "))
        });
        f.write_str(&if self.manage { "manage".into() } else { lists.collect::<Vec<_>>().join("; ") })
    }
}

/// What a call needs, on the stream or subscription that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Publish,
    Read,
    Observe,
    Consume,
    /// `unblock`, `skip` and reading state, which both consumers and operators may do.
    Unstick,
    Operate,
}

impl Permission {
    /// The scopes that grant it, for a refusal to name.
    pub const fn scopes(self) -> &'static str {
        match self {
            Self::Publish => "`publish`",
            Self::Read => "`read`",
            Self::Observe => "`observe`, `consume` or `operate`",
            Self::Consume => "`consume`",
            Self::Unstick => "`consume` or `operate`",
            Self::Operate => "`operate`",
        }
    }
}

impl<'a> std::iter::Sum<&'a Self> for Scopes {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, Self { publish, read, consume, observe, operate, manage }| {
            sum.publish.extend_from_slice(publish);
            sum.read.extend_from_slice(read);
            sum.consume.extend_from_slice(consume);
            sum.observe.extend_from_slice(observe);
            sum.operate.extend_from_slice(operate);
            Self { manage: sum.manage || *manage, ..sum }
        })
    }
}

impl Scopes {
    /// Every scope but `manage`, by name.
    pub fn lists(&self) -> [(&'static str, &[Pattern]); 5] {
        let Self { publish, read, consume, observe, operate, .. } = self;
        [("publish", publish), ("read", read), ("consume", consume), ("observe", observe), ("operate", operate)]
    }

    /// Refuses too many, and none at all.
    pub fn checked(self, holder: &str) -> Result<Self, Problem> {
        check_count("scopes", self.lists().iter().map(|(_, patterns)| patterns.len()).sum())?;
        if self == Self::default() {
            return Err(Code::InvalidRequest.because(format!(
                "This {holder} could do nothing. Give `publish`, `read`, `consume`, `observe`, `operate` or `manage`."
            )));
        }
        Ok(self)
    }

    pub fn manage() -> Self {
        Self { manage: true, ..Self::default() }
    }

    pub fn allow(&self, permission: Permission, name: &Name) -> bool {
        let lists: &[&Vec<Pattern>] = match permission {
            Permission::Publish => &[&self.publish],
            Permission::Read => &[&self.read],
            Permission::Observe => &[&self.observe, &self.consume, &self.operate],
            Permission::Consume => &[&self.consume],
            Permission::Unstick => &[&self.consume, &self.operate],
            Permission::Operate => &[&self.operate],
        };
        self.manage || lists.iter().copied().flatten().any(|pattern| pattern.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_and_never_prints_its_secret() {
        let key = ApiKeySecret::from_random([0xab; 32]);
        assert_eq!(ApiKeySecret::parse(&key.expose()).unwrap().hash(), key.hash());
        assert_ne!(ApiKeySecret::parse(&(key.expose() + "0")).unwrap().hash(), key.hash());
        assert!(!format!("{key:?}").contains("vs_"));
    }

    #[test]
    fn scopes_match_names_and_prefixes() {
        let scopes = Scopes { consume: vec!["bill*".parse().unwrap(), "mail".parse().unwrap()], ..Scopes::default() };
        let allows = |permission, name: &str| scopes.allow(permission, &name.parse().unwrap());
        assert!(allows(Permission::Consume, "billing") && allows(Permission::Observe, "mail"));
        assert!(allows(Permission::Unstick, "bill"));
        assert!(!allows(Permission::Consume, "mailer") && !allows(Permission::Operate, "billing"));
        assert!(!allows(Permission::Publish, "billing"));
    }
}
