//! A caller of the SQS endpoint, which signs as AWS's SDKs do.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use serde_json::{Value, json};

use crate::{Client, Reply, fresh_name, text};

/// The master key of the brokers that tests start.
pub const SQS_KEY: &str = "sqs-key-for-tests-9be0417c5a2d63f8a1c4";

#[derive(Clone)]
pub struct Sqs {
    pub client: Client,
    pub access_key_id: String,
    pub secret: String,
    pub region: &'static str,
}

impl Sqs {
    pub fn new(url: &str, access_key_id: &str, secret: &str) -> Self {
        let (access_key_id, secret) = (access_key_id.into(), secret.into());
        Self { client: Client::new(url), access_key_id, secret, region: "eu-west-1" }
    }

    /// With a new API key that has these scopes.
    #[track_caller]
    pub fn with_scopes(manager: &Client, mut scopes: Value) -> Self {
        (scopes["name"], scopes["sqs"]) = (json!(fresh_name("key")), json!(true));
        let key = manager.post("/v1/api-keys", scopes).expect(201);
        Self::new(manager.url(), text(&key["aws_access_key_id"]), text(&key["aws_secret_access_key"]))
    }

    /// The same caller at another broker.
    pub fn at(&self, other: &Client) -> Self {
        Self { client: Client::new(other.url()), ..self.clone() }
    }

    /// The headers of a request that is signed at this time, apart from `Host`.
    pub fn headers(&self, action: &str, body: &[u8], at: SystemTime) -> Vec<(&'static str, String)> {
        let identity = Credentials::new(&self.access_key_id, &self.secret, None, None, "tests").into();
        let scope = SigningParams::builder().identity(&identity).region(self.region).name("sqs");
        let params = scope.time(at).settings(SigningSettings::default()).build().expect("a whole scope").into();
        let mut headers = vec![
            ("content-type", "application/x-amz-json-1.0".into()),
            ("x-amz-target", format!("AmazonSQS.{action}")),
        ];
        let given = headers.iter().map(|(name, value): &(_, String)| (*name, value.as_str()));
        let request = SignableRequest::new("POST", self.client.url(), given, SignableBody::Bytes(body));
        let signed = sign(request.expect("a URL"), &params).expect("a signature").into_parts().0;
        headers.extend(signed.into_parts().0.iter().map(|header| (header.name(), header.value().into())));
        headers
    }

    /// A client whose one valid request is this action with this body.
    pub fn signed(&self, action: &str, body: &str, at: SystemTime) -> Client {
        let headers = self.headers(action, body.as_bytes(), at);
        headers.iter().fold(self.client.clone(), |client, (name, value)| client.with_header(name, value))
    }

    #[track_caller]
    pub fn call(&self, action: &str, request: Value) -> Reply {
        let body = request.to_string();
        self.signed(action, &body, SystemTime::now()).call("POST", "/", body)
    }

    #[track_caller]
    pub fn ok(&self, action: &str, request: Value) -> Value {
        self.call(action, request).ok()
    }
}

impl Reply {
    /// Checks for an error of SQS with this code, in both places where SDKs look, and returns its message.
    #[track_caller]
    pub fn fault(&self, status: u16, code: &str) -> String {
        let fault = self.expect(status);
        let given = self.header("x-amzn-query-error").trim_start_matches("AWS.SimpleQueueService.");
        assert!(given.split(';').next() == Some(code), "expected {code}, not {given}: {self}");
        assert!(text(&fault["__type"]).starts_with("com.amazonaws.sqs#"), "no type: {self}");
        text(&fault["message"]).into()
    }
}
