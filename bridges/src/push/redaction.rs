//! Keeping the endpoint's URL and fixed headers out of errors. Error pages often repeat them, and errors are stored.

use http::HeaderMap;
use url::Url;

use super::headers::credentials;

/// A shorter part of a URL or a header is too common a word to be taken for a secret.
const SHORTEST_PART: usize = 6;

/// Longest first.
pub(super) struct Redaction(Vec<String>);

impl Redaction {
    pub fn new(url: &Url, headers: &HeaderMap) -> Self {
        let values =
            headers.values().flat_map(|value| value.to_str()).flat_map(str::split_whitespace).map(String::from);
        let segments = url.path().split('/').chain(url.password()).chain([url.username()]).map(String::from);
        let queried = url.query_pairs().map(|(_, value)| value.into_owned());
        let parts =
            values.chain(credentials(url)).chain(segments).chain(queried).filter(|part| part.len() >= SHORTEST_PART);
        let wholes = [url.host_str(), Some(url.path()), url.query()].into_iter().flatten().filter(|it| it.len() > 1);
        let mut secrets: Vec<_> = parts.chain(wholes.map(String::from)).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn apply(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, "…"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_left_out_as_it_was_given_and_as_it_was_sent() {
        let redaction = Redaction::new(&"https://ann:hunter2@shop.test/".parse().unwrap(), &HeaderMap::new());
        assert_eq!(redaction.apply("Basic YW5uOmh1bnRlcjI= hunter2 at shop.test/"), "Basic … … at …/");
    }
}
