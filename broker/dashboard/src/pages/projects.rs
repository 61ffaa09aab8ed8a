//! Choosing and creating projects.

use axum::response::{IntoResponse, Redirect};
use keylane_model::wire::{CreateProject, PageQuery};
use maud::html;

use super::{issued, unreadable};
use crate::{
    links::{Link, Pairs},
    view::{
        Screen, Section, ask, empty,
        form::{Field, Form, Kind},
        table::{Column, table},
    },
    visit::{Reply, Visit},
};

pub const NAME: Field = Field("name", Kind::Required, "Name", "Lower-case letters, digits, `.`, `_` and `-`.");

pub async fn start(visit: Visit) -> Reply {
    let projects = visit.visitor.projects();
    let only = projects.first().filter(|_| projects.len() == 1);
    Ok(Redirect::to(&only.map_or("/projects".into(), |project| format!("/p/{project}"))).into_response())
}

pub async fn list(visit: Visit) -> Reply {
    let is_admin = visit.visitor.admin().is_ok();
    let unread = match visit.visitor.admin() {
        Ok(admin) => admin.projects(PageQuery::default()).await?.unreadable,
        Err(_) => Vec::new(),
    };
    let readable = visit.visitor.projects().into_iter().filter(|name| !unread.contains(&name.to_string()));
    let rows = readable.map(|name| {
        let delete = html! { @if is_admin { (ask(&visit, "Delete", Link::to(format!("/p/{name}/delete")))) } };
        (name.clone(), [html! { a.strong href={ "/p/" (name) } { (name) } }, delete])
    });
    let none = match is_admin {
        true => empty("No projects yet", html! { p { "A project holds streams, subscriptions and API keys." } }),
        false => empty("You have no access", html! { p { "None of your groups has a grant. Ask an admin for one." } }),
    };
    let body = html! {
        (unreadable::list(&visit, "Project", &unread, |name| Some(Link::to(format!("/p/{name}/delete")))))
        (table([Column::Wide("Project"), Column::Actions], rows, none))
        @if is_admin { h2 { "New project" } }
    };
    let screen = Screen::new(Section::None, "Projects").and(body);
    if !is_admin && visit.form.is_none() {
        return Ok(visit.show(screen));
    }
    let (admin, form) = (visit.visitor.admin()?, Form::new(&visit, &[NAME], Pairs::default()));
    let create = async {
        let (CreateProject { name }, (secret, page)) = (form.read(&[NAME])?, issued::for_form(&visit, false));
        let created = admin.create_project_with(name, secret).await?;
        Ok(visit.done(&format!("Created project {}.", created.name), format!("/p/{}/ready/{page}", created.name)))
    };
    Ok(form.serve(screen, "Create project", create).await)
}
