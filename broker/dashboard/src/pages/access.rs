//! API keys, and grants to groups of people.

use keylane_model::{
    ApiKeyId, Code, FieldError, Name,
    wire::{ApiKeySpec, CreateProject, PageLimit, PageQuery, Resource},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{issued, projects::NAME, unreadable};
use crate::{
    links::Pairs,
    view::{
        Screen, Section, ask, badge, empty,
        form::{self, Field, Form, Kind},
        table::{Column, pager, table},
        text,
    },
    visit::{InProject, Reply},
};

const SCOPES: [Field; 6] = [
    Field("publish", Kind::List, "Publish to", "Streams: names, `prefix*` or `*`, separated by commas."),
    Field("read", Kind::List, "Read", "Streams to browse and trace."),
    Field("consume", Kind::List, "Consume", "Subscriptions to receive from."),
    Field("observe", Kind::List, "Observe", "Subscriptions' counts, with no payloads."),
    Field("operate", Kind::List, "Operate", "Subscriptions to pause, replay and redrive."),
    Field("manage", Kind::Flag, "Manage", "Everything, settings and keys included."),
];
const KEY: [Field; 2] = [
    Field("name", Kind::Required, "Name", "Who or what uses it."),
    Field("expires_at", Kind::Expiry, "Expires", "Such as `90d` or `2030-01-31 09:00 UTC`. Empty for never."),
];
const SQS: Field =
    Field("sqs", Kind::Flag, "SQS credentials", "Also an AWS access key with these scopes, for AWS's SDKs.");
const GROUPS: Field = Field("groups", Kind::Lines, "Groups", "One a line, as the identity provider names them.");
const ALL: PageQuery = PageQuery { limit: PageLimit::MAX, cursor: None };

fn managed(resource: &Resource) -> Markup {
    html! { span.quiet { "Managed by " (resource) } }
}

pub async fn list(at: InProject) -> Reply {
    let (keys, grants) = (at.session.api_keys(at.query()?).await?, at.session.group_grants(ALL).await?);
    let key_rows = keys.items.iter().map(|key| {
        let revoke = ask(&at, "Revoke", at.link(&format!("/access/keys/{}/revoke", key.id)));
        let cells = [
            html! {
                span.strong { (text::users(&key.name)) }
                @if key.expires_at.is_some_and(|time| time <= at.now) { " " (badge("expired")) }
                div.quiet { code { (key.id) } }
            },
            html! { (key.scopes) },
            text::relative(key.created_at, at.now),
            key.expires_at.map_or(html! { span.quiet { "never" } }, |time| text::relative(time, at.now)),
            key.managed_by.as_ref().map_or(revoke, managed),
        ];
        (&key.id, cells)
    });
    let grant_rows = grants.items.iter().map(|grant| {
        let change = html! {
            a.button href=(at.link("/access/grant").with("name", &grant.name)) { "Edit" }
            (ask(&at, "Revoke", at.link(&format!("/access/grants/{}/revoke", grant.name))))
        };
        let cells = [
            html! { span.strong { (grant.name) } },
            html! { @for group in &grant.groups { div { (text::users(group)) } } },
            html! { (grant.scopes) },
            grant.managed_by.as_ref().map_or(change, managed),
        ];
        (&grant.name, cells)
    });
    let key_columns = [
        Column::Text("Key"),
        Column::Wide("Scopes"),
        Column::Text("Created"),
        Column::Text("Expires"),
        Column::Actions,
    ];
    let grant_columns = [Column::Text("Grant"), Column::Text("Groups"), Column::Wide("Scopes"), Column::Actions];
    let no_grants = html! { p { "A grant gives scopes to people who sign in through your identity provider." } };
    let body = html! {
        div.heading { h2 { "API keys" } a.button href=(at.link("/access/new-key")) { "New key" } }
        (unreadable::list(&at, "Key", &keys.unreadable, |id| Some(at.link(&format!("/access/keys/{id}/revoke")))))
        (table(key_columns, key_rows, empty("No API keys", html! { p { "A service needs one to publish or consume." } })))
        (pager(&at, keys.next.as_ref()))
        div.heading { h2 { "Groups" } a.button href=(at.link("/access/grant")) { "New grant" } }
        (unreadable::list(&at, "Grant", &grants.unreadable, |name| Some(at.link(&format!("/access/grants/{name}/revoke")))))
        (table(grant_columns, grant_rows, empty("No grants", no_grants)))
    };
    Ok(at.show(Screen::new(Section::Access, "Access").and(body)))
}

fn screen(at: &InProject, title: impl ToString) -> Screen {
    Screen::new(Section::Access, title).under("Access", at.link("/access"))
}

pub async fn new_key(at: InProject) -> Reply {
    at.session.require_manage().await?;
    let fields = [&KEY[..], &SCOPES, &[SQS]].concat();
    let form = Form::new(&at, &fields, Pairs::default());
    let create = async {
        let spec: ApiKeySpec = form.read(&fields)?;
        let (secret, page) = issued::for_form(&at, spec.sqs);
        at.session.issue_api_key(spec, secret).await?;
        Ok(at.done("Created the key.", at.link(&format!("/access/issued/{page}"))))
    };
    Ok(form.serve(screen(&at, "New API key"), "Create key", create).await)
}

#[derive(Deserialize)]
struct Edited {
    name: Option<Name>,
}

pub async fn grant(at: InProject) -> Reply {
    at.session.require_manage().await?;
    let (Edited { name: edited }, fields) = (at.query()?, [&[NAME, GROUPS][..], &SCOPES].concat());
    let form = match &edited {
        Some(name) => {
            let gone = || Code::NotFound.because(format!("There is no grant `{name}`. It was revoked or renamed."));
            Form::editing(&at, &fields, &at.session.group_grant(name).await?.ok_or_else(gone)?)
        }
        None => Form::new(&at, &fields, Pairs::default()),
    };
    let save = async {
        let (CreateProject { name }, request) = (form.read(&fields[..1])?, form.read(&fields[1..])?);
        let former = edited.as_ref().filter(|edited| **edited != name);
        if edited.as_ref() != Some(&name) && at.session.group_grant(&name).await?.is_some() {
            return Err(FieldError::new("name", "a grant has this name already. Edit that, or choose another").into());
        }
        at.session.put_group_grant(&name, request).await?;
        if let Some(former) = former
            && let Err(problem) = at.session.delete_group_grant(former).await
            && problem.code != Code::NotFound
        {
            let notice = format!("Saved grant {name}, but {former} is still in force. {}", problem.detail);
            return Ok(at.done(&notice, at.link("/access")));
        }
        Ok(at.done(&form.saved(&format!("Saved grant {name}.")), at.link("/access")))
    };
    Ok(form.serve(screen(&at, "Grant to groups"), "Save grant", save).await)
}

pub async fn revoke_key(at: InProject) -> Reply {
    let id: ApiKeyId = at.part("id")?;
    if at.form.is_some() {
        at.session.revoke_api_key(&id).await?;
        return Ok(at.done("Revoked the key.", at.link("/access")));
    }
    let key = at.session.api_key(&id).await?;
    let who =
        html! { "Whatever uses " @if let Some(key) = key { strong { (text::users(key.name)) } " " } code { (id) } };
    Ok(confirm_revoking(&at, "key", who))
}

pub async fn revoke_grant(at: InProject) -> Reply {
    let name = at.name()?;
    at.session.require_manage().await?;
    if at.form.is_some() {
        at.session.delete_group_grant(&name).await?;
        return Ok(at.done("Revoked the grant.", at.link("/access")));
    }
    Ok(confirm_revoking(&at, "grant", html! { "Everyone in the groups of " strong { (name) } }))
}

fn confirm_revoking(at: &InProject, what: &str, who: Markup) -> axum::response::Response {
    let consequence = html! { p { (who) " loses its scopes within 5 s. No message is touched." } };
    let confirm = form::confirm(at, consequence, &format!("Revoke {what}"), &at.here, &at.back(at.link("/access")));
    at.show(screen(at, format!("Revoke this {what}?")).and(confirm))
}
