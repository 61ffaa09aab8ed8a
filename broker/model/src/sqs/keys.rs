//! AWS credentials for API keys. A signature can only be checked with its secret, so that is derived from a master
//! key which no database holds.

use std::{fmt, str::FromStr};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::{ApiKeyId, SecretHash};

const ID_PREFIX: &str = "KL";
/// Of an access key's id, the bytes that say which master key made it.
const TAG_BYTES: usize = 5;
const SECRET_BYTES: usize = 20;
const SHORTEST_KEY: usize = 32;

/// One or more master keys, apart by commas or white space. The first makes credentials, and all are accepted.
#[derive(Clone)]
pub struct SqsKeys(Vec<Hmac<Sha256>>);

/// It has no `Debug`, since it holds a secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AwsCredentials {
    pub access_key_id: String,
    pub secret_access_key: String,
}

impl AwsCredentials {
    pub const ID_VARIABLE: &str = "AWS_ACCESS_KEY_ID";

    pub fn new(access_key_id: String, secret_access_key: String) -> Self {
        Self { access_key_id, secret_access_key }
    }

    /// The environment in which an AWS SDK calls the broker at this URL.
    pub fn variables<'a>(&'a self, url: &'a str) -> [(&'static str, &'a str); 5] {
        // Brokers take any region, but an SDK does not start without one.
        const REGION: &str = "us-east-1";
        [
            ("AWS_ENDPOINT_URL_SQS", url),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_REGION", REGION),
            (Self::ID_VARIABLE, &self.access_key_id),
            ("AWS_SECRET_ACCESS_KEY", &self.secret_access_key),
        ]
    }
}

impl FromStr for SqsKeys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let keys = text.split(|c: char| c == ',' || c.is_whitespace() || c == '\u{feff}').filter(|key| !key.is_empty());
        let keys: Vec<_> = keys.collect();
        if keys.is_empty() || keys.iter().any(|key| key.len() < SHORTEST_KEY) {
            return Err(format!("an SQS key has at least {SHORTEST_KEY} characters; `openssl rand -hex 32` makes one"));
        }
        let keyed = |key: &str| Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        Ok(Self(keys.into_iter().map(keyed).collect()))
    }
}

impl fmt::Debug for SqsKeys {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SqsKeys({} hidden)", self.0.len())
    }
}

/// What these make is in people's Secrets, so neither may change.
fn tag(master: &Hmac<Sha256>, id: &ApiKeyId) -> Hmac<Sha256> {
    master.clone().chain_update("id ").chain_update(id.as_str())
}

fn secret(master: &Hmac<Sha256>, id: &ApiKeyId, hash: &SecretHash) -> String {
    let mac = master.clone().chain_update("secret ").chain_update(id.as_str()).chain_update(hash.as_hex());
    hex::encode(&mac.finalize().into_bytes()[..SECRET_BYTES])
}

impl SqsKeys {
    /// For the API key with this id and hash.
    pub fn credentials(&self, id: &ApiKeyId, hash: &SecretHash) -> AwsCredentials {
        let tag = hex::encode(&tag(&self.0[0], id).finalize().into_bytes()[..TAG_BYTES]);
        let access_key_id = format!("{ID_PREFIX}{}{tag}", id.digits()).to_ascii_uppercase();
        AwsCredentials { access_key_id, secret_access_key: secret(&self.0[0], id, hash) }
    }

    /// If one of these keys made an access key: its API key, and what gives its secret from that key's hash.
    pub fn recognize(&self, access_key_id: &str) -> Option<(ApiKeyId, impl Fn(&SecretHash) -> String + use<>)> {
        let rest = access_key_id.strip_prefix(ID_PREFIX)?;
        let (digits, given) = rest.split_at_checked(rest.len().checked_sub(2 * TAG_BYTES)?)?;
        let id: ApiKeyId = format!("vk_{}", digits.to_ascii_lowercase()).parse().ok()?;
        let given = hex::decode(given).ok()?;
        let master = self.0.iter().find(|master| tag(master, &id).verify_truncated_left(&given).is_ok())?.clone();
        Some((id.clone(), move |hash: &SecretHash| secret(&master, &id, hash)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ApiKeySecret;

    fn keys(letters: &str) -> SqsKeys {
        letters
            .chars()
            .map(|letter| format!("{},\r\n", letter.to_string().repeat(32)))
            .collect::<String>()
            .parse()
            .unwrap()
    }

    #[test]
    fn credentials_hold_for_as_long_as_their_master_key_is_listed() {
        let key = ApiKeySecret::from_random([7; 32]);
        let made = keys("a").credentials(key.id(), &key.hash());
        let (id, secret) = keys("ba").recognize(&made.access_key_id).unwrap();
        assert_eq!((&id, secret(&key.hash())), (key.id(), made.secret_access_key.clone()));
        assert!(keys("b").recognize(&made.access_key_id).is_none());
        assert!(keys("ba").credentials(key.id(), &key.hash()) == keys("b").credentials(key.id(), &key.hash()));
    }

    #[test]
    fn every_release_derives_the_same_credentials() {
        let key = ApiKeySecret::from_random([7; 32]);
        let made = keys("a").credentials(key.id(), &key.hash());
        assert_eq!(
            [made.access_key_id, made.secret_access_key],
            ["KL070707070707070707076FF51E60C7", "93bfeea1f9cb1c9f5d465e9a9b7ebc3e3e9c7f33"]
        );
    }

    #[test]
    fn a_short_key_is_refused_without_being_quoted() {
        for text in ["", " , ", "hunter2", &format!("{},hunter2", "a".repeat(32))] {
            assert!(text.parse::<SqsKeys>().is_err_and(|reason| !reason.contains("hunter2")));
        }
    }
}
