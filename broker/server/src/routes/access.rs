//! Projects, API keys, and grants to groups.

use keylane_model::{
    ApiKeyId, parse,
    wire::{
        ApiKey, ApiKeySpec, CreateProject, CreatedProject, GroupGrant, IssuedApiKey, Listing, PageQuery, Project,
        PutGroupGrant,
    },
};
use utoipa_axum::routes;

use super::Routes;
use crate::{
    extract::{AdminCaller, Body, Caller, Id, Named, NoQuery, Query},
    reply::{Reply, created, created_or_ok, no_content, ok},
};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(create_project, list_projects))
        .routes(routes!(delete_project))
        .routes(routes!(create_api_key, list_api_keys))
        .routes(routes!(revoke_api_key))
        .routes(routes!(put_group_grant, delete_group_grant))
        .routes(routes!(list_group_grants))
}

/// Create a project
///
/// Needs the admin token.
#[utoipa::path(
    post,
    path = "/v1/projects",
    request_body = CreateProject,
    responses((status = 201, body = CreatedProject)),
)]
async fn create_project(AdminCaller(admin): AdminCaller, Body(body): Body) -> Reply {
    created(admin.create_project(parse::settings::<CreateProject>(&body)?.name).await?)
}

/// List the projects
///
/// Needs the admin token.
#[utoipa::path(get, path = "/v1/projects", params(PageQuery), responses((status = 200, body = Listing<Project>)))]
async fn list_projects(AdminCaller(admin): AdminCaller, Query(query): Query<PageQuery>) -> Reply {
    ok(admin.projects(query).await?)
}

/// Delete a project and all that is in it
///
/// Needs the admin token.
#[utoipa::path(delete, path = "/v1/projects/{project}", responses((status = 204)))]
async fn delete_project(AdminCaller(admin): AdminCaller, Named(name): Named, _: NoQuery) -> Reply {
    no_content(admin.delete_project(&name).await?)
}

/// Create an API key
#[utoipa::path(
    post,
    path = "/v1/api-keys",
    request_body = ApiKeySpec,
    responses((status = 201, body = IssuedApiKey)),
)]
async fn create_api_key(Caller(session): Caller, Body(body): Body) -> Reply {
    created(session.create_api_key(parse::settings(&body)?).await?)
}

/// List the API keys, without their secrets
#[utoipa::path(get, path = "/v1/api-keys", params(PageQuery), responses((status = 200, body = Listing<ApiKey>)))]
async fn list_api_keys(Caller(session): Caller, Query(query): Query<PageQuery>) -> Reply {
    ok(session.api_keys(query).await?)
}

/// Revoke an API key
#[utoipa::path(
    delete,
    path = "/v1/api-keys/{id}",
    params(("id" = ApiKeyId, Path, description = "The part of the key before the colon.")),
    responses((status = 204)),
)]
async fn revoke_api_key(Caller(session): Caller, Id(id): Id<ApiKeyId>, _: NoQuery) -> Reply {
    no_content(session.revoke_api_key(&id).await?)
}

/// Give scopes to groups of people who sign in to the dashboard
#[utoipa::path(
    put,
    path = "/v1/group-grants/{grant}",
    request_body = PutGroupGrant,
    responses((status = 200, body = GroupGrant), (status = 201, body = GroupGrant)),
)]
async fn put_group_grant(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    created_or_ok(session.put_group_grant(&name, parse::settings(&body)?).await?)
}

/// List the grants to groups
#[utoipa::path(get, path = "/v1/group-grants", params(PageQuery), responses((status = 200, body = Listing<GroupGrant>)))]
async fn list_group_grants(Caller(session): Caller, Query(query): Query<PageQuery>) -> Reply {
    ok(session.group_grants(query).await?)
}

/// Take a grant to groups back
#[utoipa::path(delete, path = "/v1/group-grants/{grant}", responses((status = 204)))]
async fn delete_group_grant(Caller(session): Caller, Named(name): Named, _: NoQuery) -> Reply {
    no_content(session.delete_group_grant(&name).await?)
}
