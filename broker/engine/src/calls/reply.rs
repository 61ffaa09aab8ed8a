//! How a call's reply goes to another broker and comes back: read at once, or left as the JSON that its owner wrote.

use keylane_model::{
    Problem,
    wire::{Published, ReceivedDetails},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::base::{Answer, Refusal};

/// What the JSON of an [`Answer`] has around a reply.
const OK: [&str; 2] = [r#"{"Ok":"#, "}"];
const SMALL_BYTES: usize = 2048;

pub trait Reply: Send + Sized {
    fn to_peer(answer: Answer<Self>) -> Vec<u8>;

    /// Takes the JSON of an [`Answer`].
    fn from_peer(answer: &[u8]) -> Answer<Self>;
}

impl<T: Serialize + DeserializeOwned + Send> Reply for T {
    fn to_peer(answer: Answer<Self>) -> Vec<u8> {
        to_json(&answer)
    }

    fn from_peer(answer: &[u8]) -> Answer<Self> {
        read(answer)?
    }
}

/// A call or a reply, for a peer.
pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(SMALL_BYTES);
    serde_json::to_writer(&mut json, value).expect("calls and replies are plain data");
    json
}

/// It is the same whatever the reply would have been.
pub(crate) fn refusal_to_peer(refusal: Refusal) -> Vec<u8> {
    to_json(&Answer::<()>::Err(refusal))
}

fn read<T: DeserializeOwned>(json: &[u8]) -> Answer<T> {
    serde_json::from_slice(json).map_err(|_| Refusal::unknown("the owner's reply is not valid"))
}

/// A reply that grows with a batch.
pub trait Batched: Serialize + DeserializeOwned + Send {
    /// About how long its JSON is. A buffer that had to grow would be copied again and again.
    fn rough_bytes(&self) -> usize;

    fn write(&self, json: &mut Vec<u8>);
}

impl Batched for Vec<Published> {
    fn rough_bytes(&self) -> usize {
        const PUBLISHED_BYTES: usize = 96;
        self.len() * PUBLISHED_BYTES
    }

    fn write(&self, json: &mut Vec<u8>) {
        serde_json::to_writer(json, self).expect("replies are plain data");
    }
}

impl Batched for ReceivedDetails {
    fn rough_bytes(&self) -> usize {
        const DELIVERY_BYTES: usize = 400;
        const RESULT_BYTES: usize = 80;
        const FRAME_BYTES: usize = 64;
        let Self { messages, acks, steps, .. } = self;
        let json = messages.iter().flat_map(|it| it.state.iter().chain([&it.payload])).map(|it| it.as_json().len());
        FRAME_BYTES + json.sum::<usize>() + messages.len() * DELIVERY_BYTES + (acks.len() + steps.len()) * RESULT_BYTES
    }

    fn write(&self, json: &mut Vec<u8>) {
        self.write_json(json);
    }
}

/// A [`Batched`] reply, which front ends mostly just pass on.
#[derive(Clone, Debug)]
pub enum Relayed<T> {
    Made(T),
    /// Its owner's JSON.
    Unread(String),
}

impl<T: Batched> Relayed<T> {
    pub fn read(self) -> Result<T, Problem> {
        match self {
            Self::Made(reply) => Ok(reply),
            Self::Unread(json) => Ok(read(json.as_bytes())?),
        }
    }

    /// It leaves room for a line break.
    pub fn json_between(&self, [before, after]: [&str; 2]) -> Vec<u8> {
        let bytes = match self {
            Self::Made(reply) => reply.rough_bytes(),
            Self::Unread(json) => json.len(),
        };
        let mut json = Vec::with_capacity(before.len() + bytes + after.len() + 1);
        json.extend(before.as_bytes());
        match self {
            Self::Made(reply) => reply.write(&mut json),
            Self::Unread(unread) => json.extend(unread.as_bytes()),
        }
        json.extend(after.as_bytes());
        json
    }
}

impl Relayed<ReceivedDetails> {
    /// It does not read the reply, so only `true` is certain.
    pub fn surely_has_messages(&self) -> bool {
        match self {
            Self::Made(reply) => !reply.messages.is_empty(),
            Self::Unread(json) => json.starts_with(r#"{"messages":[{"#),
        }
    }
}

impl<T: Batched> Reply for Relayed<T> {
    fn to_peer(answer: Answer<Self>) -> Vec<u8> {
        answer.map_or_else(refusal_to_peer, |reply| reply.json_between(OK))
    }

    fn from_peer(answer: &[u8]) -> Answer<Self> {
        let reply = str::from_utf8(answer).ok().and_then(|json| json.strip_prefix(OK[0])?.strip_suffix(OK[1]));
        reply.map_or_else(|| T::from_peer(answer).map(Self::Made), |json| Ok(Self::Unread(json.into())))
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
        let sent = Relayed::to_peer(answer.clone().map(Relayed::Made));
        assert_eq!(sent, serde_json::to_vec(&answer).unwrap());
        Relayed::from_peer(&sent)
    }

    #[test]
    fn a_reply_is_passed_on_unread_and_as_its_owner_wrote_it() {
        for messages in [DELIVERY, ""] {
            let json = format!(r#"{{"messages":[{messages}],"acks":[],"steps":[]}}"#);
            let relayed = from_owner(Ok(serde_json::from_str(&json).unwrap())).unwrap();
            assert!(matches!(relayed, Relayed::Unread(_)));
            assert_eq!(relayed.surely_has_messages(), !messages.is_empty());
            assert_eq!(relayed.json_between(["", ""]), json.as_bytes());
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
