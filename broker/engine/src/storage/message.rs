//! A message as it is read back from the journal.

use keylane_lanes::journal::{Content, Entry, Logged, Packed, Record, Traits};
use keylane_model::{
    Label, Position, Time,
    wire::{Encoding, Headers, Payload},
};

use crate::base::{Answer, Refusal};

/// A record, with the place and time of its entry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub position: Position,
    pub at: Time,
    pub record: Record,
}

impl Stored {
    pub fn of(entry: &Entry, position: Position) -> Option<Self> {
        Some(Self { position, at: entry.at, record: entry.record(position.index())?.clone() })
    }

    pub fn unpack(position: Position, packed: &Packed) -> Answer<Self> {
        let (at, record) = packed.unpack().map_err(|why| Refusal::unreadable("a message", why))?;
        Ok(Self { position, at, record })
    }

    pub fn pack(&self) -> Packed {
        Packed::of(self.at, &self.record)
    }

    pub fn logged(&self) -> Answer<Logged> {
        let logged = self.record.logged(self.position, self.at);
        logged.ok_or_else(|| Refusal::unreadable("a message", "it has not joined the log"))
    }
}

/// A message's content as replies carry it.
pub(crate) struct Parts {
    pub payload: Payload,
    pub headers: Headers,
    pub encoding: Option<Encoding>,
    pub content_type: Option<Label>,
}

impl Parts {
    pub fn of(content: &Content) -> Answer<Self> {
        let headers = if content.headers.is_empty() {
            Some(Headers::new())
        } else {
            serde_json::from_slice(&content.headers).ok()
        };
        let Traits { encoding, content_type, .. } = content.traits().clone();
        let payload =
            if encoding.is_some() { Some(Payload::from_bytes(&content.payload)) } else { payload(&content.payload) };
        let parts = payload.zip(headers).map(|(payload, headers)| Self { payload, headers, encoding, content_type });
        parts.ok_or_else(|| Refusal::unreadable("a message", "it is not JSON"))
    }
}

pub(crate) fn payload(json: &[u8]) -> Option<Payload> {
    Payload::from_json(String::from_utf8(json.to_vec()).ok()?).ok()
}
