//! Signature Version 4: reading one, and having AWS's library sign the same request again.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::{header, request::Parts};
use keylane_model::{Duration, Time};
use subtle::ConstantTimeEq;

use crate::fault::{Fault, Kind};

pub(crate) const ALGORITHM: &str = "AWS4-HMAC-SHA256 ";
const SERVICE: &str = "sqs";
const CLOCK_SLACK: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Signature<'a> {
    pub access_key_id: &'a str,
    pub region: &'a str,
    signed_headers: &'a str,
    hex: &'a str,
    at: Time,
}

impl<'a> Signature<'a> {
    /// Refuses one that is malformed, or not from about `now`.
    pub fn of(request: &'a Parts, now: Time) -> Result<Self, Fault> {
        if !request.headers.contains_key(header::AUTHORIZATION) {
            let advice = "Sign the request. An API key that is created with `sqs: true` comes with AWS credentials.";
            return Err(Kind::MissingAuthenticationToken.because(advice));
        }
        let signature = Self::read(request).ok_or_else(|| {
            Kind::IncompleteSignature.because(
                "Sign with Signature Version 4 for the service `sqs`, in the `Authorization` header. \
                 Send `X-Amz-Date`, and sign `Host` and `X-Amz-Target` too.",
            )
        })?;
        if signature.at.since(now).max(now.since(signature.at)) > CLOCK_SLACK {
            let detail =
                format!("Signature expired: it is from {}, and it is {now} here. Set the clock.", signature.at);
            return Err(Kind::RequestExpired.because(detail));
        }
        Ok(signature)
    }

    fn read(request: &'a Parts) -> Option<Self> {
        let text = |name: &str| request.headers.get(name)?.to_str().ok();
        let fields = text(header::AUTHORIZATION.as_str())?.strip_prefix(ALGORITHM)?;
        let field = |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let scope: Vec<_> = field("Credential=")?.split('/').take(6).collect();
        let [access_key_id, _, region, SERVICE, "aws4_request"] = scope[..] else { return None };
        // Otherwise a request that was overheard could be sent again as another action.
        let is_enough =
            |names: &&str| ["host", "x-amz-target"].iter().all(|it| names.split(';').any(|name| name == *it));
        let signed_headers = field("SignedHeaders=").filter(is_enough)?;
        let at =
            Time::from_millis(text("x-amz-date")?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()?);
        Some(Self { access_key_id, region, signed_headers, hex: field("Signature=")?, at })
    }

    pub fn is_made_with(&self, secret: &str, request: &Parts, body: &[u8]) -> bool {
        self.make(secret, request, body).is_some_and(|made| made.as_bytes().ct_eq(self.hex.as_bytes()).into())
    }

    fn make(&self, secret: &str, request: &Parts, body: &[u8]) -> Option<String> {
        let identity = Credentials::new(self.access_key_id, secret, None, None, "keylane").into();
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(self.at.as_millis());
        let scope = SigningParams::builder().identity(&identity).region(self.region).name(SERVICE);
        let params = scope.time(time).settings(settings).build().ok()?.into();
        let signed = request.headers.iter().filter(|(name, _)| self.signed_headers.split(';').any(|it| it == *name));
        let headers = signed.filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
        // The library takes the host from the URI only if no header has it.
        request.headers.get(header::HOST).filter(|host| host.to_str().is_ok())?;
        let path = request.uri.path_and_query()?.as_str();
        let signable = SignableRequest::new("POST", path, headers, SignableBody::Bytes(body)).ok()?;
        Some(sign(signable, &params).ok()?.into_parts().1)
    }
}
