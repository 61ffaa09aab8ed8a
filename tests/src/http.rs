//! JSON over HTTP: a caller, and what it is answered.

use std::{fmt, net::SocketAddr, sync::LazyLock};

use bytes::Bytes;
use reqwest::{Method, header::HeaderMap};
use serde_json::Value;

use crate::{PATIENCE, eventually_some, runtime};

static CONNECTIONS: LazyLock<reqwest::Client> = LazyLock::new(|| connections().build().expect("an HTTP client"));

fn connections() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none())
}

/// A query string, without its `?`.
pub fn query(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

#[derive(Clone)]
pub struct Client {
    url: String,
    headers: HeaderMap,
    connections: reqwest::Client,
}

impl Client {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: HeaderMap::new(), connections: CONNECTIONS.clone() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same caller at another broker.
    pub fn at(&self, other: &Self) -> Self {
        Self { headers: self.headers.clone(), ..other.clone() }
    }

    /// The same caller, which trusts only this authority and finds its URL's host at `address`.
    pub fn trusting(&self, authority: &str, address: &str) -> Self {
        let root = reqwest::Certificate::from_pem(authority.as_bytes()).expect("a certificate");
        let (url, address) = (reqwest::Url::parse(&self.url).expect("a URL"), address.parse().expect("an address"));
        let builder = connections().resolve(url.host_str().expect("a host"), SocketAddr::new(address, 0));
        Self { connections: builder.tls_certs_only([root]).build().expect("an HTTP client"), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().expect("a header value"));
        client
    }

    /// Fails only if no whole reply came.
    pub fn try_call(&self, method: &str, path: &str, body: impl Into<Bytes>) -> reqwest::Result<Reply> {
        let call = format!("{method} {path}");
        let method = Method::from_bytes(method.as_bytes()).expect("a method");
        let request = self.connections.request(method, format!("{}{path}", self.url));
        let request = request.headers(self.headers.clone()).body(body.into());
        runtime::finish(async move {
            let mut response = request.send().await?;
            let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
            Ok(Reply { call, status, headers, body: response.bytes().await? })
        })
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Reply {
        match self.try_call(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path} got no reply: {error:?}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, "")
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.call("PUT", path, body.to_string())
    }

    /// Follows the cursors of a list to its end. It asks again if the rows that it shows are still being written.
    #[track_caller]
    pub fn pages(&self, path: &str) -> Vec<Vec<Value>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let (mut pages, mut next) = (Vec::new(), path.to_owned());
        loop {
            let is_early = |reply: &Reply| reply.status == 503 && reply.text().contains("not keeping up");
            let reply = eventually_some("the rows are written", || Some(self.get(&next)).filter(|it| !is_early(it)));
            let mut page = reply.ok();
            pages.push(serde_json::from_value(page["items"].take()).expect("a list of items"));
            let Some(cursor) = page.get("next").expect("a `next` field").as_str() else { return pages };
            let following = format!("{path}{separator}{}", query(&[("cursor", cursor)]));
            assert_ne!(following, next, "the cursor does not advance");
            next = following;
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.pages(path).into_iter().flatten().collect()
    }
}

pub struct Reply {
    call: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a UTF-8 reply")
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Null for an empty body.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(_) if self.body.is_empty() => Value::Null,
            Err(error) => panic!("{error}: {self}"),
        }
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert!(self.status == status, "expected {status}: {self}");
        self.json()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.expect(200)
    }

    /// Checks all that every error promises, and returns the problem.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> Value {
        let problem = self.expect(status);
        assert!(problem["code"] == code && problem["status"] == status, "expected {code}: {self}");
        assert!(self.header("content-type").starts_with("application/problem+json"), "not a problem: {self}");
        assert!(problem["detail"].as_str().is_some_and(|detail| !detail.is_empty()), "no detail: {self}");
        if matches!(status, 429 | 503) {
            assert!(self.header("retry-after").parse::<u32>().is_ok(), "no Retry-After: {self}");
        }
        problem
    }

    /// Checks for a 400 whose detail has all these words.
    #[track_caller]
    pub fn invalid(&self, words: &[&str]) {
        let problem = self.refused(400, "invalid_request");
        for word in words {
            assert!(problem["detail"].as_str().is_some_and(|detail| detail.contains(word)), "no `{word}` in: {self}");
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(600)]);
        write!(f, "{:.200} answered {} {start}", self.call, self.status)
    }
}
