//! The attributes that a request sets, as changes to a subscription's settings.

use keylane_model::{
    Duration, MaxAttempts, OnExhausted, Size, SubscriptionSpec, limits, quoted,
    sqs::{DeduplicationScope, FifoThroughputLimit, QueueName, SqsSettings},
};

use super::redrive::{self, Policy};
use crate::{
    call::{Call, Named},
    fault::{Fault, Kind, unknown_attribute},
};

const RETENTION_SECONDS: (u64, u64) = (60, 14 * 24 * 3600);

pub(crate) struct Changes {
    /// The only one that is the stream's.
    pub retention: Option<Duration>,
    others: Vec<(String, Change)>,
}

enum Change {
    Lease(Duration),
    Delay(Duration),
    Wait(Duration),
    Size(Size),
    Redrive(Option<Policy>),
    ByContent(bool),
    Scope(DeduplicationScope),
    Limit(FifoThroughputLimit),
}

/// One attribute as it was given.
struct Given<'a>(&'a str, &'a str);

impl Given<'_> {
    fn refuse(&self, advice: impl std::fmt::Display) -> Fault {
        let Self(name, value) = self;
        Kind::InvalidAttributeValue
            .because(format!("Invalid value for the parameter {name}: {}. {advice}.", quoted(value)))
    }

    fn number(&self, (least, most): (u64, u64)) -> Result<u64, Fault> {
        let number = self.1.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| self.refuse(format_args!("Give a whole number from {least} to {most}")))
    }

    fn time(&self, most: Duration) -> Result<Duration, Fault> {
        self.number((0, most.as_millis() / 1000)).map(Duration::from_secs)
    }

    fn either<T>(&self, words: [(&str, T); 2]) -> Result<T, Fault> {
        let advice = format!("Give {} or {}", words[0].0, words[1].0);
        let found = words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(self.1));
        found.map(|(_, meaning)| meaning).ok_or_else(|| self.refuse(advice))
    }

    fn flag(&self) -> Result<bool, Fault> {
        self.either([("true", true), ("false", false)])
    }

    /// For one that would promise what Keylane does not do.
    fn unless(&self, is_off: bool, instead: &str) -> Result<(), Fault> {
        let refuse = || format!("Keylane does not honour {}, so leave it out. {instead}.", self.0);
        is_off.then_some(()).ok_or_else(|| Kind::InvalidAttributeValue.because(refuse()))
    }
}

impl Changes {
    pub async fn read<'a>(
        call: &Call<'_>,
        queue: &QueueName,
        attributes: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self, Fault> {
        const ENCRYPTION: &str = "Messages are as encrypted as their MongoDB is";
        let (mut retention, mut others) = (None, Vec::new());
        for (name, value) in attributes {
            let it = Given(name, value);
            let change = match (name.as_str(), queue.is_fifo()) {
                ("VisibilityTimeout", _) => Change::Lease(it.time(limits::LEASE_MAX)?),
                ("DelaySeconds", _) => Change::Delay(it.time(SqsSettings::LONGEST_DELAY)?),
                ("ReceiveMessageWaitTimeSeconds", _) => Change::Wait(it.time(SqsSettings::LONGEST_WAIT)?),
                ("MaximumMessageSize", _) => {
                    Change::Size(Size(it.number((SqsSettings::SMALLEST_LIMIT.0, SqsSettings::LARGEST_MESSAGE.0))?))
                }
                ("RedrivePolicy", _) => Change::Redrive(redrive::read(call, queue, value).await?),
                ("ContentBasedDeduplication", true) => Change::ByContent(it.flag()?),
                ("DeduplicationScope", true) => Change::Scope(it.either([
                    ("queue", DeduplicationScope::Queue),
                    ("messageGroup", DeduplicationScope::MessageGroup),
                ])?),
                ("FifoThroughputLimit", true) => Change::Limit(it.either([
                    ("perQueue", FifoThroughputLimit::PerQueue),
                    ("perMessageGroupId", FifoThroughputLimit::PerMessageGroupId),
                ])?),
                (other, is_fifo) => {
                    match other {
                        "MessageRetentionPeriod" => {
                            retention = Some(Duration::from_secs(it.number(RETENTION_SECONDS)?))
                        }
                        "FifoQueue" if it.flag()? == is_fifo => {}
                        "FifoQueue" => return Err(wrong_type()),
                        "Policy" => {
                            it.unless(value.is_empty(), "Give each service an API key with scopes of its own")?
                        }
                        "RedriveAllowPolicy" => {
                            it.unless(redrive::allows_all(value), "Any queue may name any other")?
                        }
                        "KmsMasterKeyId" | "KmsDataKeyReusePeriodSeconds" => it.unless(value.is_empty(), ENCRYPTION)?,
                        "SqsManagedSseEnabled" => it.unless(!it.flag()?, ENCRYPTION)?,
                        _ => return Err(unknown_attribute(other)),
                    }
                    continue;
                }
            };
            others.push((name.clone(), change));
        }
        Ok(Self { retention, others })
    }

    pub fn apply(&self, spec: &mut SubscriptionSpec) {
        self.others.iter().for_each(|(_, change)| change.apply(spec));
    }

    pub fn shortens_delay(&self, of: &Named) -> bool {
        self.others.iter().any(|(_, change)| matches!(change, Change::Delay(delay) if *delay < of.sqs().delay))
    }

    /// The first attribute that a queue has another value for.
    pub fn differs_from(&self, of: &Named) -> Option<&str> {
        let mut present = SubscriptionSpec::join(of.queue.settings().clone(), of.queue.added().clone());
        present.sqs.get_or_insert_default();
        let differs = |change: &Change| match change {
            Change::Size(size) => size.0 != of.max_message_size(),
            _ => {
                let mut changed = present.clone();
                change.apply(&mut changed);
                changed != present
            }
        };
        let retention = self.retention.filter(|asked| *asked != of.queue.stream().retention);
        let other = self.others.iter().find(|(_, change)| differs(change)).map(|(name, _)| name.as_str());
        retention.map(|_| "MessageRetentionPeriod").or(other)
    }
}

pub(crate) fn wrong_type() -> Fault {
    Kind::InvalidParameterValue
        .because("A queue has the attribute FifoQueue set to true if, and only if, its name ends in .fifo.")
}

impl Change {
    fn apply(&self, spec: &mut SubscriptionSpec) {
        let sqs = spec.sqs.get_or_insert_default();
        match self {
            Self::Lease(lease) => spec.lease = limits::LEASE_MIN.max(*lease),
            Self::Delay(delay) => sqs.delay = *delay,
            Self::Wait(wait) => sqs.wait = *wait,
            Self::Size(size) => sqs.max_message_size = *size,
            Self::ByContent(is_on) => sqs.content_based_deduplication = *is_on,
            Self::Scope(scope) => sqs.deduplication_scope = *scope,
            Self::Limit(limit) => sqs.fifo_throughput_limit = *limit,
            Self::Redrive(Some(Policy { stream, receives })) => {
                spec.dead_letter_stream = Some(stream.clone());
                (spec.retry.max_attempts, spec.retry.on_exhausted) =
                    (MaxAttempts::Limited(*receives), OnExhausted::DeadLetter);
            }
            Self::Redrive(None) => {
                if spec.dead_letter_stream.take().is_some() {
                    spec.retry.max_attempts = MaxAttempts::Unlimited;
                }
            }
        }
    }
}
