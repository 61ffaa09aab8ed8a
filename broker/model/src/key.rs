//! Message keys, ways to select them, and the short labels that clients choose.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::{FieldError, limits};

/// What orders messages: 1 to 512 bytes, compared byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, utoipa::ToSchema)]
#[schema(value_type = String, min_length = 1, max_length = 512, example = "tenant_42")]
pub struct Key(SmolStr);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads a key from JSON, where an integer of any size is taken as its digits.
    pub(crate) fn from_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(<&RawValue>::deserialize(deserializer)?).map_err(de::Error::custom)
    }

    pub(crate) fn optional_from_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Option::<&RawValue>::deserialize(deserializer)?.map(Self::from_raw).transpose().map_err(de::Error::custom)
    }

    /// The key that a JSON string or integer spells.
    pub fn from_raw(raw: &RawValue) -> Result<Self, String> {
        let json = raw.get();
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(plain) if !plain.contains('\\') => plain.parse(),
            Some(_) => serde_json::from_str::<String>(json).map_err(|_| "a key must be valid Unicode")?.parse(),
            None if json.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) => json.parse(),
            None => Err("a key must be a string or an integer".into()),
        }
    }
}

fn bounded<'a, T: From<&'a str>>(text: &'a str, what: &str, max_bytes: usize) -> Result<T, String> {
    match text.len() {
        0 => Err(format!("{what} cannot be empty")),
        bytes if bytes > max_bytes => Err(format!("{what} has at most {max_bytes} bytes, and this one has {bytes}")),
        _ => Ok(text.into()),
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        bounded(text, "a key", limits::KEY_BYTES).map(Self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(crate::text::Spelled("a key such as \"tenant_42\"", std::marker::PhantomData))
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Text of 1 to 256 bytes that a client chooses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, utoipa::ToSchema)]
#[schema(value_type = String, min_length = 1, max_length = 256)]
pub struct Label(Arc<str>);

impl Label {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A `request_id` made of random bits.
    pub fn from_bits(bits: u128) -> Self {
        Self(format!("{bits:032x}").into())
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        bounded(text, "the value", limits::LABEL_BYTES).map(Self)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(crate::text::Spelled("a string", std::marker::PhantomData))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The keys that a call is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum KeySelector {
    #[default]
    All,
    Key(Key),
    Prefix(Key),
}

impl KeySelector {
    pub fn new(key: Option<Key>, key_prefix: Option<Key>) -> Result<Self, FieldError> {
        match (key, key_prefix) {
            (None, None) => Ok(Self::All),
            (Some(key), None) => Ok(Self::Key(key)),
            (None, Some(prefix)) => Ok(Self::Prefix(prefix)),
            (Some(_), Some(_)) => Err(FieldError::new("key_prefix", "give either `key` or `key_prefix`, not both")),
        }
    }

    pub fn matches(&self, key: &Key) -> bool {
        match self {
            Self::All => true,
            Self::Key(wanted) => wanted == key,
            Self::Prefix(prefix) => key.as_str().starts_with(prefix.as_str()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_json(json: &str) -> Result<String, String> {
        Key::from_raw(serde_json::from_str(json).unwrap()).map(|key| key.to_string())
    }

    #[test]
    fn a_json_integer_is_taken_as_its_digits() {
        assert_eq!(from_json("42").unwrap(), "42");
        assert_eq!(from_json("-123456789012345678901234567890").unwrap(), "-123456789012345678901234567890");
        assert_eq!(from_json(r#""a\u00e9\n""#).unwrap(), "aé\n");
        for bad in ["1.5", "1e3", "true", "null", "[]", r#""""#, r#""\ud800""#] {
            assert!(from_json(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_key_limit_counts_bytes() {
        assert!("é".repeat(256).parse::<Key>().is_ok());
        assert!("é".repeat(257).parse::<Key>().unwrap_err().contains("514"));
    }
}
