//! How a call's reply comes back from another broker: read at once, or left as the JSON that its owner wrote.

use keylane_model::{
    Problem,
    json::serialize_verbatim,
    wire::{Published, ReceivedDetails},
};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use crate::base::{Answer, Refusal};

pub trait Reply: Serialize + Send + Sized {
    /// Takes the JSON of an [`Answer`].
    fn from_peer(answer: &[u8]) -> Answer<Self>;

    /// For a [`Relayed`] one, about how long its JSON is. A buffer that had to grow would be copied again and again.
    fn rough_bytes(&self) -> usize {
        0
    }
}

impl<T: Serialize + DeserializeOwned + Send> Reply for T {
    fn from_peer(answer: &[u8]) -> Answer<Self> {
        read(answer)?
    }
}

fn read<T: DeserializeOwned>(json: &[u8]) -> Answer<T> {
    serde_json::from_slice(json).map_err(|_| Refusal::unknown("the owner's reply is not valid"))
}

/// A reply that grows with a batch, and that front ends mostly just pass on.
#[derive(Clone, Debug)]
pub enum Relayed<T> {
    Made {
        reply: T,
        rough_bytes: usize,
    },
    /// Its owner's JSON.
    Unread(String),
}

impl<T: DeserializeOwned> Relayed<T> {
    pub fn read(self) -> Result<T, Problem> {
        match self {
            Self::Made { reply, .. } => Ok(reply),
            Self::Unread(json) => Ok(read(json.as_bytes())?),
        }
    }
}

impl Relayed<ReceivedDetails> {
    /// It does not read the reply, so only `true` is certain.
    pub fn surely_has_messages(&self) -> bool {
        match self {
            Self::Made { reply, .. } => !reply.messages.is_empty(),
            Self::Unread(json) => json.starts_with(r#"{"messages":[{"#),
        }
    }
}

impl<T: Serialize> Serialize for Relayed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Made { reply, .. } => reply.serialize(serializer),
            Self::Unread(json) => serialize_verbatim(json, serializer),
        }
    }
}

impl<T: Reply + Into<Self>> Reply for Relayed<T> {
    fn from_peer(answer: &[u8]) -> Answer<Self> {
        let reply = str::from_utf8(answer).ok().and_then(|json| json.strip_prefix(r#"{"Ok":"#)?.strip_suffix('}'));
        reply.map_or_else(|| T::from_peer(answer).map(T::into), |json| Ok(Self::Unread(json.into())))
    }

    fn rough_bytes(&self) -> usize {
        match self {
            Self::Made { rough_bytes, .. } => *rough_bytes,
            Self::Unread(json) => json.len(),
        }
    }
}

impl From<Vec<Published>> for Relayed<Vec<Published>> {
    fn from(reply: Vec<Published>) -> Self {
        const PUBLISHED_BYTES: usize = 96;
        Self::Made { rough_bytes: reply.len() * PUBLISHED_BYTES, reply }
    }
}

impl From<ReceivedDetails> for Relayed<ReceivedDetails> {
    fn from(reply: ReceivedDetails) -> Self {
        const DELIVERY_BYTES: usize = 400;
        const RESULT_BYTES: usize = 80;
        let ReceivedDetails { messages, acks, steps, .. } = &reply;
        let json = messages.iter().flat_map(|it| it.state.iter().chain([&it.payload])).map(|it| it.as_json().len());
        let rest = messages.len() * DELIVERY_BYTES + (acks.len() + steps.len()) * RESULT_BYTES;
        Self::Made { rough_bytes: json.sum::<usize>() + rest, reply }
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::Code;

    use super::*;

    const DELIVERY: &str = concat!(
        r#"{"id":"msg_000000000000010000000000010000","offset":0,"key":"k","payload":{"a": [1.0]},"headers":{},"#,
        r#""published_at":"2030-01-01T00:00:00.000Z","attempt":1,"fence":1,"receipt":"r","#,
        r#""lease_expires_at":"2030-01-01T00:00:30.000Z","state":null}"#,
    );

    fn from_owner(answer: Answer<ReceivedDetails>) -> Answer<Relayed<ReceivedDetails>> {
        Relayed::from_peer(&serde_json::to_vec(&answer.map(Relayed::from)).unwrap())
    }

    #[test]
    fn a_reply_is_passed_on_unread_and_as_its_owner_wrote_it() {
        for messages in [DELIVERY, ""] {
            let json = format!(r#"{{"messages":[{messages}],"acks":[],"steps":[]}}"#);
            let relayed = from_owner(Ok(serde_json::from_str(&json).unwrap())).unwrap();
            assert!(matches!(relayed, Relayed::Unread(_)));
            assert_eq!(relayed.surely_has_messages(), !messages.is_empty());
            assert_eq!(serde_json::to_string(&relayed).unwrap(), json);
            assert_eq!(serde_json::to_string(&relayed.read().unwrap()).unwrap(), json);
        }
    }

    #[test]
    fn a_refusal_is_read_and_what_is_no_answer_leaves_the_outcome_unknown() {
        assert_eq!(from_owner(Err(Refusal::moving())).unwrap_err(), Refusal::moving());
        for junk in [&b""[..], b"<html>", b"{\"Ok\":\"\xff\"}", b"{\"Ok\":["] {
            let problem = Problem::from(Relayed::<ReceivedDetails>::from_peer(junk).unwrap_err());
            assert_eq!(problem.code, Code::OutcomeUnknown);
        }
    }
}
