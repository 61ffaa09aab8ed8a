//! One call to the endpoint.

use std::time::Duration;

use http::{HeaderMap, Method, Request, Uri};
use keylane_client::{
    Message,
    model::{self, Name, wire::DeliveryDetails},
};
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::{
    connections::{self, Connections},
    headers,
    redaction::Redaction,
    reply::{self, Verdict},
    signing::Signer,
};
use crate::Stopped;

const JSON: &str = "application/json";
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Body {
    #[default]
    Payload,
    /// The whole delivery. A JSON reply is then the step.
    Message,
}

/// An endpoint as it was given. Any part of it may be secret.
pub struct Target {
    pub url: String,
    pub secrets: String,
    /// Lines of `Name: value`.
    pub headers: Vec<String>,
    /// PEM text, to trust in place of the system's authorities.
    pub ca: Option<String>,
    pub timeout: Duration,
    pub body: Body,
}

pub(super) struct Endpoint {
    connections: Connections,
    uri: Uri,
    signer: Signer,
    fixed: HeaderMap,
    redaction: Redaction,
    timeout: Duration,
    body: Body,
}

impl Endpoint {
    pub fn new(Target { url, secrets, headers, ca, timeout, body }: Target) -> Result<Self, Stopped> {
        let not_a_url = || Stopped("the endpoint's URL must look like http://billing:8080/orders".into());
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(not_a_url)?;
        if timeout.is_zero() {
            return Err(Stopped("the timeout must be longer than 0s".into()));
        }
        let uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let uri = uri.parse().map_err(|_| not_a_url())?;
        // It ends first, so that an endpoint that is down is never taken for one that is slow.
        let connections = connections::to(&uri, ca.as_deref(), LONGEST_CONNECT.min(timeout / 2))?;
        let given = headers::fixed(&headers)?;
        let (redaction, fixed) = (Redaction::new(&url, &given), headers::of_url(&url, given));
        Ok(Self { connections, uri, signer: Signer::new(&secrets)?, fixed, redaction, timeout, body })
    }

    /// For the messages of this stream.
    pub fn of_stream(self, stream: &Name) -> Self {
        Self { fixed: headers::of_stream(stream, self.fixed), ..self }
    }

    pub async fn call(&self, message: &Message) -> Verdict {
        let (content_type, body) = match self.body {
            Body::Payload => {
                let default = if message.encoding().is_some() { "application/octet-stream" } else { JSON };
                (message.content_type().unwrap_or(default), message.bytes())
            }
            Body::Message => {
                let mut whole = DeliveryDetails::from((**message).clone());
                (whole.state, whole.encoding) = (message.raw_state(), message.encoding());
                whole.content_type = message.content_type().and_then(|it| it.parse().ok());
                (JSON, serde_json::to_vec(&whole).expect("a delivery is plain data"))
            }
        };
        let headers = headers::of(message, content_type, &body, &self.fixed, &self.signer);
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (Method::POST, self.uri.clone(), headers);
        let (deadline, stepping) =
            (Instant::now() + self.timeout, Some(message).filter(|_| self.body == Body::Message));
        let judged = match timeout_at(deadline, self.connections.request(request)).await {
            Ok(Ok(response)) => reply::judge(response, stepping, deadline, &self.redaction).await,
            Ok(Err(error)) => Ok(reply::judge_silence(&error, &self.redaction)),
            Err(elapsed) => Err(elapsed),
        };
        let timeout = model::Duration::from_std(self.timeout);
        judged.unwrap_or_else(|_| Verdict::TimedOut(format!("the endpoint did not answer within {timeout}")))
    }
}
