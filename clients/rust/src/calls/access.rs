//! Projects, API keys, and grants to groups.

use keylane_model::{
    ApiKeyId, Name,
    wire::{
        ApiKey, ApiKeySpec, CreateApiKey, CreateProject, CreatedApiKey, CreatedProject, GroupGrant, IssuedApiKey,
        Listing, Page, PageQuery, Project, PutGroupGrant,
    },
};

use crate::{Client, Error, Saved, transport::Timing};

impl Client {
    /// Needs the admin token, as the other calls on projects do. It is not repeated after a lost reply.
    pub async fn create_project(&self, project: &Name) -> Result<CreatedProject, Error> {
        self.transport.post("projects", &CreateProject { name: project.clone() }, Timing::AtMostOnce).await
    }

    pub async fn projects(&self, query: &PageQuery) -> Result<Page<Project>, Error> {
        self.transport.list("projects", query).await
    }

    /// As [`Self::projects`], with the names of those that cannot be read.
    pub async fn project_listing(&self, query: &PageQuery) -> Result<Listing<Project>, Error> {
        self.transport.list("projects", query).await
    }

    /// Deletes its keys, streams and subscriptions too.
    pub async fn delete_project(&self, project: &Name) -> Result<(), Error> {
        self.transport.delete(&format!("projects/{project}")).await
    }

    /// It is not repeated after a lost reply, since that would make a second key.
    pub async fn create_api_key(&self, request: &CreateApiKey) -> Result<CreatedApiKey, Error> {
        self.transport.post("api-keys", request, Timing::AtMostOnce).await
    }

    /// As [`Self::create_api_key`], with every option, such as `sqs`.
    pub async fn create_api_key_spec(&self, spec: &ApiKeySpec) -> Result<IssuedApiKey, Error> {
        self.transport.post("api-keys", spec, Timing::AtMostOnce).await
    }

    pub async fn api_keys(&self, query: &PageQuery) -> Result<Page<ApiKey>, Error> {
        self.transport.list("api-keys", query).await
    }

    /// As [`Self::api_keys`], with the ids of those that cannot be read.
    pub async fn api_key_listing(&self, query: &PageQuery) -> Result<Listing<ApiKey>, Error> {
        self.transport.list("api-keys", query).await
    }

    pub async fn put_group_grant(&self, name: &Name, grant: &PutGroupGrant) -> Result<Saved<GroupGrant>, Error> {
        self.save(&format!("group-grants/{name}"), grant).await
    }

    pub async fn group_grants(&self, query: &PageQuery) -> Result<Page<GroupGrant>, Error> {
        self.transport.list("group-grants", query).await
    }

    /// As [`Self::group_grants`], with the names of those that cannot be read.
    pub async fn group_grant_listing(&self, query: &PageQuery) -> Result<Listing<GroupGrant>, Error> {
        self.transport.list("group-grants", query).await
    }

    pub async fn delete_group_grant(&self, name: &Name) -> Result<(), Error> {
        self.transport.delete(&format!("group-grants/{name}")).await
    }

    pub async fn delete_api_key(&self, id: &ApiKeyId) -> Result<(), Error> {
        self.transport.delete(&format!("api-keys/{}", id.as_str())).await
    }
}
