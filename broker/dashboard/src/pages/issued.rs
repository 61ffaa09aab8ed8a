//! The page that shows a new API key.
//!
//! The key is derived from the sign-in's secret and the form that asked for it. So a form that is sent twice makes one
//! key, and this page can be reloaded, though the key is stored nowhere.

use keylane_model::{ApiKeySecret, Duration, Label, sqs::AwsCredentials, words::span};
use maud::{Markup, html};
use sha2::{Digest, Sha256};

use crate::{
    links::Link,
    view::{Screen, Section, copyable, empty},
    visit::{InProject, Reply, Visit},
};

const SHOWN_FOR: Duration = Duration::from_secs(600);
/// Ends the address of a key that comes with AWS credentials. The key is derived with it, so it cannot be added later.
const WITH_SQS: &str = "-sqs";

/// The key for the form that was sent, and what the address of its page ends in.
pub fn for_form(visit: &Visit, sqs: bool) -> (ApiKeySecret, String) {
    let form = visit.form_id().map_or_else(keylane_api::generate_secret, |id| id.to_string());
    let form = if sqs { form + WITH_SQS } else { form };
    (derive(visit, &form), form)
}

fn derive(visit: &Visit, form: &str) -> ApiKeySecret {
    ApiKeySecret::from_random(Sha256::digest(format!("key/{}/{form}", visit.secret)).into())
}

pub async fn key(at: InProject) -> Reply {
    show(&at, Screen::new(Section::Access, "Your new API key").under("Access", at.link("/access")), at.link("/access"))
        .await
}

pub async fn project(at: InProject) -> Reply {
    show(&at, Screen::new(Section::None, format!("Project {} is ready", at.session.project())), at.link("")).await
}

async fn show(at: &InProject, screen: Screen, onward: Link) -> Reply {
    let form: Label = at.part("form")?;
    let secret = derive(at, form.as_str());
    let onward = html! { div.actions { a.button.primary href=(onward) { "Continue" } } };
    let body = match at.session.api_key(secret.id()).await? {
        Some(key) if at.now < key.created_at + SHOWN_FOR => html! { section.card {
            p { strong { "Copy this API key now." } " Only this page shows it, to you, for " (span(SHOWN_FOR)) "." }
            (copyable("the API key", &secret.expose()))
            p { "For the CLI and the clients:" }
            (copyable("the variables", &format!("export KEYLANE_URL={} KEYLANE_API_KEY={}", at.origin, secret.expose())))
            @if form.as_str().ends_with(WITH_SQS) { (for_aws(at, &at.session.aws_credentials(&secret)?)) }
            (onward)
        } },
        _ => {
            empty("This key is no longer shown", html! { p { "If you lack it, revoke it and make another." } (onward) })
        }
    };
    Ok(at.show(screen.and(body)))
}

fn for_aws(at: &InProject, credentials: &AwsCredentials) -> Markup {
    let exports = credentials.variables(&at.origin).map(|(name, value)| format!(" {name}={value}")).concat();
    html! { p { "For an AWS SDK, as if it were SQS:" } (copyable("the AWS variables", &format!("export{exports}"))) }
}
