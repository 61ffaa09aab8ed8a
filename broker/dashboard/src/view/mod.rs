//! The pieces that pages are made of.

pub mod chart;
pub mod exact;
pub mod form;
pub mod headers;
pub mod payload;
mod screen;
pub mod table;
pub mod text;

use keylane_model::{Problem, words};
use maud::{Markup, html};
use serde::Serialize;

pub use self::screen::{Screen, Section};
use crate::{
    links::{Link, Pairs},
    visit::Visit,
};

/// A state, in words and in colour.
pub fn badge(state: impl Serialize) -> Markup {
    let state = words::spelled(state);
    html! { span class={ "badge " (state) } { (state.replace('_', " ")) } }
}

pub fn alert(problem: &Problem) -> Markup {
    html! { p.alert role="alert" { (text::prose(&problem.detail)) } }
}

/// Headline figures, each under its label.
pub fn figures<'a>(figures: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.figures { @for (label, figure) in figures { div { dt { (label) } dd { (figure) } } } } }
}

/// Labelled values. One that is empty is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { @if !value.0.is_empty() { dt { (label) } dd { (value) } } } } }
}

/// What stands in for a list that has nothing.
pub fn empty(heading: &str, advice: Markup) -> Markup {
    html! { div.empty { p.strong { (heading) } (advice) } }
}

/// What stands in for a search that found nothing, which says nothing of the whole list.
pub fn no_match(noun: &str) -> Markup {
    empty(&format!("No {noun} matches"), html! { p { "Keys are compared exactly. Empty the fields to see them all." } })
}

/// Text to take elsewhere, with a button that copies it.
pub fn copyable(label: &str, text: &str) -> Markup {
    html! { div.copyable { pre { code { (text) } } button type="button" data-copy { "Copy" span.unseen { " " (label) } } } }
}

/// A button that acts at once, and comes back to this page.
pub fn act(visit: &Visit, label: &str, action: Link) -> Markup {
    html! { form method="post" action=(action.with("back", &visit.here)) { (form::seal(visit)) button { (label) } } }
}

/// A button that leads to a confirmation, which comes back to this page.
pub fn ask(visit: &Visit, label: &str, action: Link) -> Markup {
    html! { a.button href=(action.with("back", &visit.here)) { (label) "…" } }
}

/// What a form held, so that an error does not lose it.
pub fn typed(form: Option<&Pairs>) -> Markup {
    let fields = form.into_iter().flat_map(Pairs::iter).filter(|(name, _)| !form::HIDDEN_FIELDS.contains(name));
    let fields: Vec<_> = fields.map(|(name, value)| (name, html! { pre { (text::lines(value)) } })).collect();
    html! { @if !fields.is_empty() { section.card { h2 { "What you sent" } (facts(fields)) } } }
}
