//! The JSON protocol of Amazon SQS. It translates requests and replies; permissions and all that happens to a message
//! lie behind it, in the API layer.
//!
//! Programs match on the codes of SQS's errors and on some of their texts, so those are SQS's own where it has one.

mod addresses;
mod attributes;
mod batch;
mod call;
mod fault;
mod message;
mod queues;
mod receive;
mod send;
mod settle;
mod signature;
mod tags;

use std::sync::Arc;

use http::{Method, Response, header, request::Parts};
use keylane_api::{Broker, Claim};
use keylane_model::{Name, Problem, parse, quoted};
use serde::{Deserialize, Serialize};

pub use self::{addresses::Account, fault::Fault};
use self::{addresses::Addresses, call::Call, fault::Kind, signature::Signature};

const TARGET: &str = "x-amz-target";
const USUAL_REPLY_BYTES: usize = 8192;

pub struct Endpoint {
    pub broker: Arc<Broker>,
    pub account: Account,
    pub is_tls: bool,
}

/// A request whose access key is known. Its signature can be checked once its body has been read.
pub struct Claimed<'a> {
    endpoint: &'a Endpoint,
    request: &'a Parts,
    signature: Signature<'a>,
    claim: Claim,
}

/// Whether an AWS SDK has sent this, in the JSON protocol or in the older one.
pub fn is_meant(request: &Parts) -> bool {
    let starts =
        |name, start: &str| request.headers.get(name).is_some_and(|it| it.as_bytes().starts_with(start.as_bytes()));
    let is_form = starts(header::CONTENT_TYPE.as_str(), "application/x-www-form-urlencoded");
    starts(TARGET, "AmazonSQS.")
        || starts(header::AUTHORIZATION.as_str(), signature::ALGORITHM)
        || (is_form && request.method == Method::POST && request.uri.path() == "/")
}

/// The reply to a request that [`is_meant`] but names no target, as old SDKs can read it.
pub fn refuse_query_protocol(request: &Parts) -> Option<Response<Vec<u8>>> {
    (!request.headers.contains_key(TARGET)).then(fault::query_protocol)
}

macro_rules! actions {
    ($($name:ident => $run:path,)*) => {
        /// The request's target, if it is one that is served. Callers cannot make these up.
        pub fn action(request: &Parts) -> Option<&'static str> {
            let known = [$(concat!("AmazonSQS.", stringify!($name))),*];
            known.into_iter().find(|known| request.headers.get(TARGET).is_some_and(|given| given == known))
        }

        async fn dispatch(call: &Call<'_>, target: &str, body: &[u8]) -> Result<Vec<u8>, Fault> {
            match target.strip_prefix("AmazonSQS.") {
                $(Some(stringify!($name)) => Box::pin($run(call, read(body)?)).await.map(|reply| json(&reply)),)*
                _ => Err(Kind::UnsupportedOperation.because(format!(
                    "Keylane does not serve {}. It serves {}.",
                    quoted(target),
                    [$(stringify!($name)),*].join(", "),
                ))),
            }
        }
    };
}

actions! {
    SendMessage => send::one,
    SendMessageBatch => send::batch,
    ReceiveMessage => receive::messages,
    DeleteMessage => settle::delete,
    DeleteMessageBatch => settle::delete_batch,
    ChangeMessageVisibility => settle::change_visibility,
    ChangeMessageVisibilityBatch => settle::change_visibility_batch,
    GetQueueUrl => queues::url,
    ListQueues => queues::list,
    ListDeadLetterSourceQueues => queues::list_sources,
    CreateQueue => queues::create,
    DeleteQueue => queues::delete,
    PurgeQueue => queues::purge,
    GetQueueAttributes => attributes::get,
    SetQueueAttributes => attributes::set,
    TagQueue => tags::add,
    UntagQueue => tags::remove,
    ListQueueTags => tags::list,
}

fn read<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Fault> {
    Ok(parse::body(body)?)
}

fn json(reply: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(USUAL_REPLY_BYTES);
    serde_json::to_writer(&mut json, reply).expect("replies are plain data");
    json
}

impl Endpoint {
    /// Checks all that needs no body.
    pub async fn claim<'a>(&'a self, request: &'a Parts) -> Result<Claimed<'a>, Fault> {
        if request.method != Method::POST {
            return Err(Kind::UnsupportedOperation.because("Send it with POST."));
        }
        let signature = Signature::of(request, self.broker.node().now())?;
        let claim = self.broker.claim(signature.access_key_id).await?;
        Ok(Claimed { endpoint: self, request, signature, claim })
    }
}

impl Claimed<'_> {
    pub fn project(&self) -> &Name {
        self.claim.project()
    }

    /// `admit_receive` is asked before a receive, and told whether that may wait.
    pub async fn serve(
        self,
        body: &[u8],
        admit_receive: fn(bool) -> Result<(), Problem>,
    ) -> Result<Response<Vec<u8>>, Fault> {
        let Self { endpoint, request, signature, claim } = self;
        let session = claim.prove(|secret| signature.is_made_with(secret, request, body)).ok_or_else(|| {
            Kind::SignatureDoesNotMatch.because(
                "The signature does not match. Check the secret access key, and that no proxy changes the `Host` header.",
            )
        })?;
        let addresses = Addresses::new(endpoint.account.as_str(), signature.region, endpoint.is_tls, &request.headers);
        let target = request.headers.get(TARGET).and_then(|target| target.to_str().ok()).unwrap_or_default();
        dispatch(&Call { session, addresses, admit_receive }, target, body).await.map(fault::reply)
    }
}
