//! A message's body and attributes as a payload and headers, and back.
//!
//! An attribute is the header of the same name. All else goes in headers whose names no attribute can have.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use keylane_model::{
    limits, quoted,
    sqs::headers::{OWN, TYPE_OF, is_text, mark_as_text},
    wire::{DEAD_LETTER_FROM, DEAD_LETTER_ID, Headers, Payload},
};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Kind};

const MOST_ATTRIBUTES: usize = 10;
const NAME_CHARS: usize = 256;
const STRING: &str = "String";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Attribute {
    #[serde(default)]
    data_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    /// In base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
}

pub(crate) type Attributes = BTreeMap<String, Attribute>;

pub(crate) fn md5(body: &str) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(body).into()))
}

/// SQS takes the characters that XML does.
pub(crate) fn check_characters(what: &str, text: &str) -> Result<(), Fault> {
    let is_barred = |c: char| (c < ' ' && !matches!(c, '\t' | '\n' | '\r')) || matches!(c, '\u{fffe}' | '\u{ffff}');
    // Every barred character has one of these bytes, and looking for them is much faster.
    let is_suspect = text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == 0xef));
    match is_suspect.then(|| text.chars().find(|c| is_barred(*c))).flatten() {
        Some(c) => Err(Kind::InvalidMessageContents
            .because(format!("{what} has the character #x{:X}, which SQS does not allow. Encode it.", u32::from(c)))),
        None => Ok(()),
    }
}

/// A body that is JSON is the payload itself, so that native consumers get what its sender meant.
pub(crate) fn to_payload(body: &str, headers: &mut Headers) -> Payload {
    let json = Payload::from_json(body.into()).ok();
    json.filter(|it| it.as_json().len() == body.len() && it.check(None).is_ok()).unwrap_or_else(|| {
        mark_as_text(headers);
        Payload::from_value(&body).expect("a string is JSON")
    })
}

/// Bytes come as their base64.
pub(crate) fn to_body(payload: Payload, is_bytes: bool, headers: &Headers) -> String {
    (is_bytes || is_text(headers))
        .then(|| serde_json::from_str(payload.as_json()).ok())
        .flatten()
        .unwrap_or_else(|| payload.into_json())
}

impl Attribute {
    fn is_binary(data_type: &str) -> bool {
        data_type.split('.').next() == Some("Binary")
    }

    pub fn is_short_string(&self) -> bool {
        self.data_type == STRING && self.string_value.as_ref().is_some_and(|text| text.len() <= limits::HEADER_BYTES)
    }

    /// Its value as a header has it.
    pub fn into_text(self) -> String {
        if Self::is_binary(&self.data_type) { self.binary_value } else { self.string_value }.unwrap_or_default()
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        match Self::is_binary(&self.data_type) {
            true => BASE64_STANDARD.decode(self.binary_value.as_ref()?).ok(),
            false => self.string_value.clone().map(String::into_bytes),
        }
    }

    pub fn check(&self, name: &str) -> Result<(), Fault> {
        let refuse = |fault| Kind::InvalidParameterValue.because(format!("The message attribute '{name}' {fault}."));
        let (kind, label) = self.data_type.split_once('.').map_or((&*self.data_type, None), |(a, b)| (a, Some(b)));
        if !["Binary", "Number", STRING].contains(&kind) || label == Some("") || self.data_type.len() > NAME_CHARS {
            return Err(refuse(
                "has an invalid message attribute type, the set of supported type prefixes is Binary, Number, and String",
            ));
        } else if self.bytes().is_none_or(|bytes| bytes.is_empty()) {
            return Err(refuse(
                "needs a value that is not empty: `BinaryValue` if it is Binary, or else `StringValue`",
            ));
        }
        let text = self.string_value.as_deref().unwrap_or_default();
        if kind == "Number" && !text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(refuse("is a Number, but its value is not one"));
        }
        check_characters("A message attribute", &self.data_type).and(check_characters("A message attribute", text))
    }
}

pub(crate) fn check_attributes(attributes: &Attributes) -> Result<(), Fault> {
    if attributes.len() > MOST_ATTRIBUTES {
        let detail = format!("A message has at most {MOST_ATTRIBUTES} attributes, and this has {}.", attributes.len());
        return Err(Kind::InvalidParameterValue.because(detail));
    }
    for (name, attribute) in attributes {
        let first_part = name.split_once('.').unwrap_or_default().0;
        let reason = if name.len() > NAME_CHARS {
            format!("The message attribute name {} has more than {NAME_CHARS} characters.", quoted(name))
        } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
            format!(
                "The message attribute name '{name}' is invalid. \
                 Attribute name can contain A-Z, a-z, 0-9, underscore (_), hyphen (-), and period (.) characters."
            )
        } else if name.split('.').any(str::is_empty)
            || ["aws", "amazon"].iter().any(|it| first_part.eq_ignore_ascii_case(it))
        {
            format!(
                "The message attribute name '{name}' is invalid. It cannot be empty, start with `AWS.` or `Amazon.`, \
                 or have a period first, last or after another."
            )
        } else {
            attribute.check(name)?;
            continue;
        };
        return Err(Kind::InvalidParameterValue.because(reason));
    }
    Ok(())
}

/// What they add to the size of a message.
pub(crate) fn size_of(attributes: &Attributes) -> usize {
    attributes.iter().map(|(name, it)| name.len() + it.data_type.len() + it.bytes().unwrap_or_default().len()).sum()
}

/// As SDKs work it out to check a reply. There is none for no attributes.
pub(crate) fn md5_of(attributes: &Attributes) -> Option<String> {
    let mut hasher = (!attributes.is_empty()).then(Md5::new)?;
    for (name, attribute) in attributes {
        let (transport, value) = ([1 + u8::from(Attribute::is_binary(&attribute.data_type))], attribute.bytes()?);
        for (lead, part) in [(&[][..], name.as_bytes()), (&[], attribute.data_type.as_bytes()), (&transport, &value)] {
            hasher.update(lead);
            hasher.update((part.len() as u32).to_be_bytes());
            hasher.update(part);
        }
    }
    Some(hex::encode(hasher.finalize()))
}

pub(crate) fn to_headers(attributes: Attributes) -> Headers {
    let mut headers = Headers::new();
    for (name, attribute) in attributes {
        if attribute.data_type != STRING {
            headers.insert(format!("{TYPE_OF}{name}"), attribute.data_type.clone());
        }
        headers.insert(name, attribute.into_text());
    }
    headers
}

/// A header whose type does not fit its value, as a native publisher may write it, is a string.
pub(crate) fn to_attributes(headers: &Headers, is_wanted: impl Fn(&str) -> bool) -> Attributes {
    let is_attribute = |name: &str| !name.starts_with(OWN) && ![DEAD_LETTER_ID, DEAD_LETTER_FROM].contains(&name);
    let attribute = |(name, value): (&String, &String)| {
        let typed = |data_type: &str| {
            let (is_binary, value) = (Attribute::is_binary(data_type), Some(value.clone()));
            let (string_value, binary_value) = if is_binary { (None, value) } else { (value, None) };
            Attribute { data_type: data_type.into(), string_value, binary_value }
        };
        let given = headers.get(&format!("{TYPE_OF}{name}")).map(|data_type| typed(data_type));
        (name.clone(), given.filter(|it| it.check(name).is_ok()).unwrap_or_else(|| typed(STRING)))
    };
    headers.iter().filter(|(name, _)| is_attribute(name) && is_wanted(name)).map(attribute).collect()
}
