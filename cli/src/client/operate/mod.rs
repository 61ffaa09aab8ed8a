//! The commands for whoever is on call.

pub mod actions;
pub mod checkpoints;
pub mod dead_letters;
pub mod erasures;
mod flow;
pub mod forwarding;
pub mod inspect;
pub mod keys;
pub mod operations;
mod pauses;
pub mod quotas;
mod repairs;
mod restarts;
pub mod retained;
mod saved;
pub mod scheduled;
pub mod seek;
pub mod state;
mod story;
pub mod tail;
pub mod trace;
mod traced;
mod waits;

use keylane_model::quoted;
use serde::de::DeserializeOwned;

/// Reads an enum value as the API spells it, or with hyphens.
pub fn spelled<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.replace('-', "_").into()).map_err(|error| error.to_string())
}

/// Text as one word of a suggested command.
fn for_shell(text: &str) -> String {
    match text.chars().all(|character| character.is_ascii_alphanumeric() || "_-./:@".contains(character)) {
        true => text.to_owned(),
        false if text.contains(keylane_model::words::is_deceptive) => quoted(text).replace(['$', '`', '!'], "?"),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
