//! What a message holds beside its key.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{Duration, Label, Time, wire::Encoding};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{History, Json, Notes, Widened};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// JSON text or, with an encoding, the bytes that the published text spelled.
    pub payload: Bytes,
    /// A JSON object, or nothing.
    pub headers: Bytes,
    /// For a dead letter, redriven or not: what it has been through.
    pub history: Option<Box<History>>,
    pub annex: Option<Arc<Annex>>,
}

/// What few messages have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annex {
    traits: Json<Traits>,
    repair: Option<Repair>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<Label>,
}

/// Who last replaced a payload, and what was published. A copy outlives the log, so it keeps that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub actor: Arc<str>,
    pub at: Time,
    original: (Bytes, Json<Traits>),
}

impl Content {
    pub fn new(payload: Bytes, headers: Bytes, traits: Traits) -> Self {
        let annex = (traits != Traits::default()).then(|| Arc::new(Annex { traits: Json(traits), repair: None }));
        Self { payload, headers, history: None, annex }
    }

    pub fn traits(&self) -> &Traits {
        const NONE: &Traits = &Traits { ttl: None, encoding: None, content_type: None };
        self.annex.as_ref().map_or(NONE, |annex| &annex.traits.0)
    }

    pub fn repair(&self) -> Option<&Repair> {
        self.annex.as_ref()?.repair.as_ref()
    }

    /// What its record starts with.
    pub fn notes(&self) -> Option<Box<Notes>> {
        self.annex.as_ref().map(|annex| Box::new(Notes { ttl: annex.traits.0.ttl, indexed: Vec::new() }))
    }

    /// As it was before any repair, with no history.
    pub fn original(&self) -> Self {
        let (payload, traits) =
            self.repair().map_or((&self.payload, self.traits()), |it| (&it.original.0, &it.original.1.0));
        Self::new(payload.clone(), self.headers.clone(), traits.clone())
    }

    /// It keeps its content type, unless it is given one or its encoding changes.
    pub fn replace(
        &mut self,
        payload: Bytes,
        (encoding, given): (Option<Encoding>, Option<Label>),
        by: (Arc<str>, Time),
    ) {
        let (original, own) = (self.original(), self.traits());
        let content_type = given.or_else(|| own.content_type.clone().filter(|_| own.encoding == encoding));
        // A copy, since the payload may share its allocation with a whole batch.
        let original = (Bytes::copy_from_slice(&original.payload), Json(original.traits().clone()));
        let repair = Repair { actor: by.0, at: by.1, original };
        let traits = Json(Traits { ttl: own.ttl, encoding, content_type });
        (self.payload, self.annex) = (payload, Some(Arc::new(Annex { traits, repair: Some(repair) })));
    }

    pub fn lift_ttl(&mut self) {
        self.annex.iter_mut().for_each(|annex| Arc::make_mut(annex).traits.0.ttl = None);
    }

    pub fn bytes(&self) -> usize {
        self.payload.len() + self.headers.len()
    }

    pub fn weight(&self) -> usize {
        const ANNEX_BYTES: usize = 80;
        let annex = |_| ANNEX_BYTES + self.traits().content_type.as_ref().map_or(0, |it| it.as_str().len());
        self.bytes()
            + self.history.as_ref().map_or(0, |history| history.weight())
            + self.annex.as_ref().map_or(0, annex)
            + self.repair().map_or(0, |repair| ANNEX_BYTES + repair.actor.len() + repair.original.0.len())
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.payload, &self.headers, Widened::join(self.history.as_ref(), self.annex.as_ref())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (payload, headers, rest): (_, _, Widened<_, _>) = Deserialize::deserialize(deserializer)?;
        let (history, annex) = rest.split();
        Ok(Self { payload, headers, history, annex })
    }
}
