//! The frame around every page.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse},
};
use keylane_model::{Code, Name, Pattern, Problem};
use maud::{DOCTYPE, Markup, html};

use super::{alert, form};
use crate::{assets, links::Link, visit::Visit};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Section {
    Subscriptions,
    Streams,
    Operations,
    Access,
    Quotas,
    Reference,
    #[default]
    None,
}

#[derive(Default)]
pub struct Screen {
    title: String,
    section: Section,
    parent: Option<(String, Link)>,
    subtitle: Option<Markup>,
    actions: Markup,
    tabs: Vec<(String, Link, bool)>,
    problem: Option<Problem>,
    body: Markup,
    is_live: bool,
}

impl Screen {
    pub fn new(section: Section, title: impl ToString) -> Self {
        Self { section, title: title.to_string(), ..Self::default() }
    }

    pub fn of_problem(problem: Problem) -> Self {
        let (title, way_on) = match problem.code {
            Code::Unauthenticated => ("Not signed in", html! { a.button href="/sign-in" { "Sign in" } }),
            Code::Forbidden => ("Not allowed", html! {}),
            Code::NotFound => ("Not found", html! {}),
            code if code.is_temporary() => ("Not available just now", html! { p { "Reload this page to try again." } }),
            _ => ("That did not work", html! {}),
        };
        Self::new(Section::None, title)
            .refused(Some(problem))
            .and(way_on)
            .and(html! { p { a href="/" { "Go to the start" } } })
    }

    pub fn under(self, label: impl ToString, link: Link) -> Self {
        Self { parent: Some((label.to_string(), link)), ..self }
    }

    pub fn subtitle(self, subtitle: Markup) -> Self {
        Self { subtitle: Some(subtitle), ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn tab(mut self, label: impl ToString, link: Link, is_current: bool) -> Self {
        self.tabs.push((label.to_string(), link, is_current));
        self
    }

    /// Says what went wrong above the page, and gives the page its status.
    pub fn refused(self, problem: Option<Problem>) -> Self {
        Self { problem, ..self }
    }

    pub fn and(self, more: Markup) -> Self {
        Self { body: html! { (self.body) (more) }, ..self }
    }

    /// Has the script keep it up to date.
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    /// For someone who is not known.
    pub fn alone(self) -> impl IntoResponse {
        self.render(html! { header.bar { (brand()) } }, None, "narrow")
    }

    pub fn for_visit(self, visit: &Visit) -> impl IntoResponse + use<> {
        let projects = visit.visitor.projects();
        let named = visit.part::<Name>("project").ok().filter(|named| projects.contains(named));
        let project = named.or_else(|| projects.first().filter(|_| projects.len() == 1).cloned());
        let root = project.as_ref().map(|project| format!("/p/{project}")).unwrap_or_default();
        let scopes = project.as_ref().map(|project| visit.visitor.scopes(project)).unwrap_or_default();
        let has = |patterns: &[Pattern]| scopes.manage || !patterns.is_empty();
        let sections = [
            (Section::Subscriptions, "Overview", "", project.is_some()),
            (Section::Streams, "Streams", "/streams", has(&scopes.read) || has(&scopes.publish)),
            (Section::Operations, "Operations", "/operations", has(&scopes.operate)),
            (Section::Access, "Access", "/access", scopes.manage),
            (Section::Quotas, "Quotas", "/quotas", project.is_some()),
            (Section::Reference, "API", "/reference", true),
        ];
        let may_search = project.is_none() || has(&scopes.read) || has(&scopes.operate);
        let bar = html! { header.bar {
            (brand())
            a.project href="/projects" title="Projects" { (project.as_ref().map_or("Projects", Name::as_str)) }
            nav aria-label="Sections" { @for (section, label, rest, is_offered) in sections {
                @if is_offered {
                    a href={ (root) (rest) } aria-current=[(section == self.section).then_some("page")] { (label) }
                }
            } }
            @if may_search { form.search role="search" action={ (root) "/search" } {
                input #search type="search" name="q" aria-label="Search by id, key or header" aria-keyshortcuts="/"
                    placeholder="Message id, key or header" required autocomplete="off" spellcheck="false";
            } }
            form.visitor method="post" action="/sign-out" {
                (form::csrf(visit)) bdi { (visit.visitor.name()) } button.plain { "Sign out" }
            }
        } };
        self.render(bar, visit.notice.as_deref(), "")
    }

    fn render(self, bar: Markup, notice: Option<&str>, class: &str) -> (StatusCode, Html<String>) {
        let status = self.problem.as_ref().and_then(|problem| StatusCode::from_u16(problem.status).ok());
        let is_live = self.is_live && self.problem.is_none();
        let page = html! { (DOCTYPE) html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (self.title) " · Keylane" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("dashboard.css"));
                script type="module" src=(assets::url("dashboard.js")) {}
            }
            body {
                a.to-content href="#main" { "Skip to the content" }
                (bar)
                main #main class=(class) data-live[is_live] {
                    div #notice data-keep role="status" { @if let Some(notice) = notice { p.notice { (notice) } } }
                    div.heading {
                        div {
                            @if let Some((label, link)) = &self.parent { a.parent href=(link) { (label) } }
                            h1 { (super::text::users(&self.title)) }
                            @if let Some(subtitle) = &self.subtitle { p.hint { (subtitle) } }
                        }
                        div.actions {
                            @if is_live { button #live.plain type="button" data-keep aria-pressed="true" hidden { "Live" } }
                            (self.actions)
                        }
                    }
                    @if !self.tabs.is_empty() { nav.tabs aria-label="Views" { @for (label, link, is_current) in &self.tabs {
                        a href=(link) aria-current=[is_current.then_some("page")] { (label) }
                    } } }
                    @if let Some(problem) = &self.problem { (alert(problem)) }
                    (self.body)
                }
            }
        } };
        (status.unwrap_or(StatusCode::OK), Html(page.into_string()))
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src=(assets::url("icon.svg")) alt="" width="22" height="22"; "Keylane" } }
}
