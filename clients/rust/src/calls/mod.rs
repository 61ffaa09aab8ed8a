//! The routes of the API, a method each, grouped as in the API's reference.

mod access;
mod consuming;
mod erasing;
mod operating;
mod publishing;
mod quotas;
mod settings;

use std::sync::Arc;

use keylane_model::Label;

pub use self::settings::Saved;
use crate::{Config, ConfigError, transport::Transport};

/// A handle on a broker. Clones share their connections.
///
/// Calls are retried on connection errors, 429 and 503. Those that take a `request_id` get one unless they have one,
/// and settling is repeatable by its receipt, so a retry never does the work twice.
///
/// A list comes a page at a time: pass its `next` as the query's `cursor` until there is none.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Arc<Transport>,
}

impl Client {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        Ok(Self { transport: Arc::new(Transport::new(config)?) })
    }

    /// A client with [`Config::from_env`].
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::new(Config::from_env()?)
    }

    /// The broker's address, with no `/` at its end. It is also the endpoint for AWS's SDKs.
    pub fn url(&self) -> &str {
        self.config().url.as_str().trim_end_matches('/')
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.transport
    }

    pub(crate) fn over(transport: Transport) -> Self {
        Self { transport: Arc::new(transport) }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.transport.config
    }
}

pub(crate) fn new_request_id() -> Label {
    Label::from_bits(rand::random())
}
