//! JSON that users wrote, read with no key taken for syntax.
//!
//! serde_json gives one key, [`RAW_VALUE`], a meaning of its own: its `Value` replaces an object that starts with it,
//! and its `RawValue` refuses one. So neither is ever deserialized from users' text.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess},
    ser::SerializeStruct,
};
use serde_json::{Map, Value};

/// The name under which serde_json's reader hands out unparsed text, and its writer takes it.
pub const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// Deserializes as any value, with every key as it was written.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Literal(pub Value);

impl Literal {
    pub fn into_value(self) -> Value {
        self.0
    }
}

/// For `#[serde(deserialize_with)]` on a `Value`.
pub fn value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    deserializer.deserialize_any(ValueVisitor)
}

pub fn from_slice(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).map(Literal::into_value)
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value(deserializer).map(Self)
    }
}

struct ValueVisitor;

macro_rules! visit_scalars {
    ($($visit:ident($type:ty)),*) => {
        $(fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> de::Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        value(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(Literal::into_value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Literal(field))) = entries.next_entry()? {
            fields.insert(key, field);
        }
        Ok(Value::Object(fields))
    }
}

/// One valid JSON value as text, which passes through serde_json unparsed in both directions.
#[derive(Clone, Debug)]
pub(crate) struct Verbatim(String);

impl Verbatim {
    /// Drops the white space around it.
    pub fn new(json: String) -> serde_json::Result<Self> {
        serde_json::from_str::<IgnoredAny>(&json)?;
        let trimmed = json.trim_ascii();
        Ok(Self(if trimmed.len() < json.len() { trimmed.into() } else { json }))
    }

    pub fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::to_string(value).map(Self)
    }

    pub fn into_string(self) -> String {
        self.0
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Serialize for Verbatim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut raw = serializer.serialize_struct(RAW_VALUE, 1)?;
        raw.serialize_field(RAW_VALUE, &self.0)?;
        raw.end()
    }
}

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(RAW_VALUE, VerbatimVisitor)
    }
}

struct VerbatimVisitor;

impl<'de> de::Visitor<'de> for VerbatimVisitor {
    type Value = Verbatim;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    /// serde_json has checked the text while it looked for its end.
    fn visit_map<A: MapAccess<'de>>(self, mut raw: A) -> Result<Verbatim, A::Error> {
        match raw.next_entry::<&str, String>()? {
            Some((RAW_VALUE, json)) => Ok(Verbatim(json)),
            _ => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn serde_jsons_own_keys_are_only_keys() {
        for key in [RAW_VALUE, "$serde_json::private::Number"] {
            let written = json!([{key: "1"}, {"a": {key: "[", "b": [null, true, -1, 0.5, u64::MAX]}}]);
            let text = written.to_string();
            assert_eq!(from_slice(text.as_bytes()).unwrap(), written);
            assert_eq!(value(written.clone()).unwrap(), written);

            let padded = format!(" {text}\n");
            for verbatim in [serde_json::from_str(&padded), serde_json::from_value(written), Verbatim::new(padded)] {
                assert_eq!(serde_json::to_string(&verbatim.unwrap()).unwrap(), text);
            }
        }
    }

    #[test]
    fn only_one_whole_value_is_kept_verbatim() {
        for text in ["", "{", "1 2", "[1,]", "\"\\x\"", "\u{c}1", "01"] {
            assert!(Verbatim::new(text.into()).is_err(), "{text}");
            assert!(serde_json::from_str::<Verbatim>(text).is_err(), "{text}");
        }
    }
}
