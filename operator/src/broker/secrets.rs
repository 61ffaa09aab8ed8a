//! The Secrets that a Broker names. They are read each time and never watched, so the operator can neither list nor
//! cache the cluster's Secrets.

use k8s_openapi::api::core::v1::Secret;
use keylane_crds::{Broker, ClientSecretRef, SecretKeyRef};
use keylane_store::Certificates;
use kube::{Api, ResourceExt};

use crate::{
    children::secret_text,
    context::Context,
    database::Credentials,
    object::Object,
    outcome::{NotReady, Reason, Stop},
};

pub struct Secrets<'a> {
    pub cx: &'a Context,
    pub broker: &'a Object<Broker>,
}

impl Secrets<'_> {
    pub async fn uri(&self, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<String, Stop> {
        self.value(name, key, "the URI of a MongoDB replica set").await
    }

    pub async fn client_secret(&self, ClientSecretRef { name, key }: &ClientSecretRef) -> Result<String, Stop> {
        self.value(name, key, "the OIDC client's secret").await
    }

    pub async fn sqs_keys(&self, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<String, Stop> {
        self.value(name, key, "the master key of AWS credentials").await
    }

    pub async fn provider_authorities(&self, name: &str) -> Result<String, Stop> {
        self.value(name, "ca.crt", "the authority of the OIDC provider").await
    }

    /// Each file under its name.
    pub async fn mongodb_certificates(&self, name: &str) -> Result<Vec<(String, String)>, Stop> {
        let secret = self.read(name, "MongoDB's authority under ca.crt").await?;
        Certificates::from_files(|file| secret_text(&secret, file))?;
        let file = |file: &str| Some((file.to_owned(), secret_text(&secret, file)?));
        Ok(Credentials::CERTIFICATES.into_iter().filter_map(file).collect())
    }

    /// Checks that the API's certificate is there, and answers with its authorities if the Secret has them.
    pub async fn api_authorities(&self, name: &str) -> Result<Option<String>, Stop> {
        let secret = self.read(name, "a certificate under tls.crt and its key under tls.key").await?;
        text_in(&secret, "tls.crt", "the certificate")?;
        text_in(&secret, "tls.key", "the certificate's key")?;
        Ok(secret_text(&secret, "ca.crt").map(|text| only_certificates(&text)).filter(|text| !text.is_empty()))
    }

    async fn value(&self, name: &str, key: &str, what: &str) -> Result<String, Stop> {
        Ok(text_in(&self.read(name, &format!("{what} under the key {key}")).await?, key, what)?)
    }

    async fn read(&self, name: &str, contents: &str) -> Result<Secret, Stop> {
        let namespace = self.broker.own_namespace();
        let missing = || format!("There is no Secret {namespace}/{name} with {contents}. Create it.");
        let secret = Api::namespaced(self.cx.client.clone(), namespace).get_opt(name).await?;
        Ok(secret.ok_or_else(|| Reason::SecretNotFound.because(missing()))?)
    }
}

fn text_in(secret: &Secret, key: &str, what: &str) -> Result<String, NotReady> {
    secret_text(secret, key).ok_or_else(|| {
        let (name, keys) =
            (secret.name_any(), Vec::from_iter(secret.data.iter().flatten().map(|(key, _)| key.as_str())));
        Reason::SecretKeyNotFound.because(match keys[..] {
            _ if keys.contains(&key) => {
                format!("The key {key} of Secret {name} is empty, or is not text. Put {what} there.")
            }
            [] => format!("Secret {name} is empty. Put {what} under the key {key}."),
            _ => {
                format!("Secret {name} has no key {key}, only {}. Put {what} there, or name its key.", keys.join(", "))
            }
        })
    })
}

/// The result is published, and some bundles hold a key as well.
fn only_certificates(bundle: &str) -> String {
    let blocks = pem::parse_many(bundle).unwrap_or_default().into_iter().filter(|block| block.tag() == "CERTIFICATE");
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    blocks.map(|block| pem::encode_config(&pem::Pem::new(block.tag(), block.contents()), config)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_among_the_authorities_is_not_published() {
        let block = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
        let [first, key, second] =
            [block("CERTIFICATE", "YQ=="), block("PRIVATE KEY", "Yg=="), block("CERTIFICATE", "Yw==")];
        assert_eq!(only_certificates(&format!("{first}{key}{second}")), first + &second);
        assert_eq!(only_certificates(&format!("-----BEGIN CERTIFICATE-----{key}-----END CERTIFICATE-----")), "");
    }
}
