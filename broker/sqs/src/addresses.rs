//! The URLs and ARNs of queues, as one caller sees them.

use std::str::FromStr;

use http::{HeaderMap, header};
use keylane_model::{quoted, sqs::QueueName};

use crate::fault::{Fault, Kind, no_queue};

/// The twelve digits that stand in every URL and ARN.
#[derive(Clone, Debug)]
pub struct Account(String);

impl Account {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Account {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit());
        is_valid.then(|| Self(text.into())).ok_or_else(|| "an account is twelve digits".into())
    }
}

pub(crate) struct Addresses<'a> {
    pub account: &'a str,
    region: &'a str,
    is_tls: bool,
    headers: &'a HeaderMap,
}

impl<'a> Addresses<'a> {
    pub fn new(account: &'a str, region: &'a str, is_tls: bool, headers: &'a HeaderMap) -> Self {
        Self { account, region, is_tls, headers }
    }

    pub fn url(&self, queue: &QueueName) -> String {
        let text = |name: &str| self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let scheme = if self.is_tls || text("x-forwarded-proto").starts_with("https") { "https" } else { "http" };
        format!("{scheme}://{}/{}/{queue}", text(header::HOST.as_str()), self.account)
    }

    pub fn arn(&self, queue: &QueueName) -> String {
        format!("arn:aws:sqs:{}:{}:{queue}", self.region, self.account)
    }

    /// The host does not count, so that a URL holds on every way to a broker. A bare name will do too.
    pub fn queue_at(&self, url: &str) -> Result<QueueName, Fault> {
        let path = url.split_once("://").map_or(url, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        let path = path.trim_matches('/');
        let (account, name) = path.split_once('/').unwrap_or((self.account, path));
        self.queue_in(account, name)
    }

    /// Queues have no region, so any will do.
    pub fn queue_called(&self, arn: &str) -> Option<QueueName> {
        let ["arn", _, "sqs", _, account, name] = Vec::from_iter(arn.splitn(6, ':'))[..] else { return None };
        self.queue_in(account, name).ok()
    }

    pub fn queue_in(&self, account: &str, name: &str) -> Result<QueueName, Fault> {
        if account != self.account {
            return Err(Kind::QueueDoesNotExist.because(format!(
                "The specified queue does not exist. Its account is {}, and KEYLANE_SQS_ACCOUNT is {}.",
                quoted(account),
                self.account
            )));
        }
        name.parse().map_err(|_| no_queue())
    }
}
