//! Errors as SQS reports them, and the envelope of every reply.

use http::{HeaderValue, Response, StatusCode, header};
use keylane_model::{Code, Duration, Problem};
use serde_json::json;

macro_rules! kinds {
    ($($kind:ident: $status:literal $type:literal $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            /// The status, the name of its shape, and its code in the Query protocol, which SDKs still show.
            fn describe(self) -> (u16, &'static str, &'static str) {
                match self {
                    $(Self::$kind => ($status, $type, $code),)*
                }
            }
        }
    };
}

kinds! {
    AccessDenied: 403 "AccessDeniedException" "AccessDenied",
    BatchEntryIdsNotDistinct: 400 "BatchEntryIdsNotDistinct" "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    BatchRequestTooLong: 400 "BatchRequestTooLong" "AWS.SimpleQueueService.BatchRequestTooLong",
    EmptyBatchRequest: 400 "EmptyBatchRequest" "AWS.SimpleQueueService.EmptyBatchRequest",
    IncompleteSignature: 400 "IncompleteSignatureException" "IncompleteSignature",
    InvalidAttributeName: 400 "InvalidAttributeName" "InvalidAttributeName",
    InvalidAttributeValue: 400 "InvalidAttributeValue" "InvalidAttributeValue",
    InvalidBatchEntryId: 400 "InvalidBatchEntryId" "AWS.SimpleQueueService.InvalidBatchEntryId",
    InvalidClientTokenId: 403 "UnrecognizedClientException" "InvalidClientTokenId",
    InvalidMessageContents: 400 "InvalidMessageContents" "InvalidMessageContents",
    InvalidParameterValue: 400 "InvalidParameterValueException" "InvalidParameterValue",
    MessageNotInflight: 400 "MessageNotInflight" "AWS.SimpleQueueService.MessageNotInflight",
    MissingAuthenticationToken: 403 "MissingAuthenticationTokenException" "MissingAuthenticationToken",
    MissingParameter: 400 "MissingRequiredParameterException" "MissingParameter",
    QueueDoesNotExist: 400 "QueueDoesNotExist" "AWS.SimpleQueueService.NonExistentQueue",
    QueueNameExists: 400 "QueueNameExists" "QueueAlreadyExists",
    ReceiptHandleIsInvalid: 400 "ReceiptHandleIsInvalid" "ReceiptHandleIsInvalid",
    RequestExpired: 403 "RequestExpired" "RequestExpired",
    RequestThrottled: 429 "RequestThrottled" "RequestThrottled",
    RequestTooLarge: 413 "InvalidParameterValueException" "InvalidParameterValue",
    ServiceUnavailable: 503 "ServiceUnavailable" "ServiceUnavailable",
    SignatureDoesNotMatch: 403 "InvalidSignatureException" "SignatureDoesNotMatch",
    TooManyEntriesInBatchRequest: 400 "TooManyEntriesInBatchRequest" "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
    UnsupportedOperation: 400 "UnsupportedOperation" "AWS.SimpleQueueService.UnsupportedOperation",
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) kind: Kind,
    pub(crate) message: String,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault { kind: self, message: message.into() }
    }
}

pub(crate) fn no_queue() -> Fault {
    Kind::QueueDoesNotExist.because("The specified queue does not exist.")
}

pub(crate) fn unknown_attribute(name: &str) -> Fault {
    Kind::InvalidAttributeName.because(format!("Unknown Attribute {}.", &name[..name.floor_char_boundary(64)]))
}

pub(crate) fn missing(parameter: &str) -> Fault {
    Kind::MissingParameter.because(format!("The request must contain the parameter {parameter}."))
}

pub(crate) fn invalid(parameter: &str, value: impl std::fmt::Display, reason: &str) -> Fault {
    Kind::InvalidParameterValue
        .because(format!("Value {value} for parameter {parameter} is invalid. Reason: {reason}."))
}

/// A number that a request gives, if it is within its bounds.
pub(crate) fn within(parameter: &str, value: i64, least: u64, most: u64) -> Result<u64, Fault> {
    let refuse = || invalid(parameter, value, &format!("{parameter} must be >= {least} and <= {most}"));
    u64::try_from(value).ok().filter(|it| (least..=most).contains(it)).ok_or_else(refuse)
}

/// The same for a time.
pub(crate) fn seconds(parameter: &str, value: i64, most: Duration) -> Result<Duration, Fault> {
    within(parameter, value, 0, most.as_millis() / 1000).map(Duration::from_secs)
}

impl From<Problem> for Fault {
    fn from(Problem { code, detail, .. }: Problem) -> Self {
        let kind = match code {
            Code::NotFound => return no_queue(),
            Code::Unauthenticated => Kind::InvalidClientTokenId,
            Code::Forbidden | Code::ManagedByKubernetes | Code::Retained => Kind::AccessDenied,
            Code::AlreadyExists => Kind::QueueNameExists,
            Code::Conflict | Code::AlreadyFired | Code::MethodNotAllowed => Kind::UnsupportedOperation,
            Code::InvalidRequest => Kind::InvalidParameterValue,
            Code::TooLarge => Kind::RequestTooLarge,
            Code::BacklogFull | Code::Overloaded => Kind::RequestThrottled,
            Code::Unavailable | Code::OutcomeUnknown | Code::Unknown => Kind::ServiceUnavailable,
        };
        kind.because(detail)
    }
}

impl Fault {
    pub(crate) fn code(&self) -> &'static str {
        self.kind.describe().2
    }

    /// Whether the same request would fail again.
    pub(crate) fn is_senders(&self) -> bool {
        !matches!(self.kind, Kind::RequestThrottled | Kind::ServiceUnavailable)
    }

    pub fn into_response(self) -> Response<Vec<u8>> {
        let (status, shape, code) = self.kind.describe();
        let mut response =
            reply(json!({"__type": format!("com.amazonaws.sqs#{shape}"), "message": self.message}).to_string().into());
        *response.status_mut() = StatusCode::from_u16(status).expect("the table has only valid ones");
        let query_error = format!("{code};{}", if status < 500 { "Sender" } else { "Receiver" });
        response.headers_mut().insert("x-amzn-query-error", query_error.try_into().expect("it is plain ASCII"));
        response
    }
}

pub(crate) fn reply(json: Vec<u8>) -> Response<Vec<u8>> {
    let (mut response, id) = (Response::new(json), format!("{:032x}", rand::random::<u128>()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.0"));
    response.headers_mut().insert("x-amzn-requestid", id.try_into().expect("it is plain ASCII"));
    response
}

pub(crate) fn query_protocol() -> Response<Vec<u8>> {
    let mut response = reply(
        "<ErrorResponse><Error><Type>Sender</Type><Code>AWS.SimpleQueueService.UnsupportedOperation</Code><Message>\
         Keylane serves only SQS, and only in its JSON protocol. This request is in the older Query protocol: \
         upgrade the AWS SDK to a release from November 2023 or later.</Message></Error></ErrorResponse>"
            .into(),
    );
    *response.status_mut() = StatusCode::BAD_REQUEST;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/xml"));
    response
}
