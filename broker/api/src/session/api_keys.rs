//! A project's API keys.

use keylane_engine::calls::Pager;
use keylane_model::{
    ApiKeyId, ApiKeySecret, Code, Problem,
    sqs::AwsCredentials,
    wire::{ApiKey, ApiKeySpec, CreateApiKey, CreatedApiKey, IssuedApiKey, Listing, PageQuery},
};
use keylane_store::catalog::{ApiKeyRecord, Author, Catalog, sort_out};

use super::Session;

impl Session {
    pub async fn create_api_key(&self, request: ApiKeySpec) -> Result<IssuedApiKey, Problem> {
        self.issue_api_key(request, Catalog::generate_api_key()).await
    }

    /// Issuing the same secret again makes no second key.
    pub async fn issue_api_key(&self, request: ApiKeySpec, key: ApiKeySecret) -> Result<IssuedApiKey, Problem> {
        self.require_manage().await?;
        let aws = request.sqs.then(|| self.aws_credentials(&key)).transpose()?;
        let (catalog, request) = (self.node().catalog(), CreateApiKey::from(request));
        let scopes = request.scopes(self.node().now())?;
        let record = catalog.describe_api_key(&key, &self.project, request.name, scopes);
        self.counted(catalog.put_api_key(&ApiKeyRecord { expires_at: request.expires_at, ..record }).await)?;
        let mut issued = IssuedApiKey::from(CreatedApiKey { id: key.id().clone(), api_key: key.expose() });
        (issued.aws_access_key_id, issued.aws_secret_access_key) =
            aws.map(|it| (it.access_key_id, it.secret_access_key)).unzip();
        Ok(issued)
    }

    /// Those that were issued with this key. Whoever has the key has its scopes already.
    pub fn aws_credentials(&self, key: &ApiKeySecret) -> Result<AwsCredentials, Problem> {
        Ok(self.credentials.sqs_keys()?.credentials(key.id(), &key.hash()))
    }

    pub async fn api_keys(&self, PageQuery { limit, cursor }: PageQuery) -> Result<Listing<ApiKey>, Problem> {
        self.require_manage().await?;
        let (records, unreadable) = sort_out(self.node().catalog().api_keys(&self.project).await?);
        let keys = records.into_iter().map(show);
        let oldest_first = |key: &ApiKey| (key.created_at, key.id.clone());
        Pager::of(("api-keys", &self.project), (limit, cursor.as_ref()), keys.collect(), oldest_first)
            .map(|page| Listing::new(page, unreadable))
    }

    pub async fn api_key(&self, id: &ApiKeyId) -> Result<Option<ApiKey>, Problem> {
        self.require_manage().await?;
        let record = self.node().catalog().any_slot::<ApiKeyRecord>(id.as_str()).await?.record;
        Ok(record.filter(|record| record.project == self.project).map(show))
    }

    pub async fn revoke_api_key(&self, id: &ApiKeyId) -> Result<(), Problem> {
        self.require_manage().await?;
        if !self.node().catalog().revoke_api_key(&self.project, id, &Author::Api).await? {
            return Err(Code::NotFound.because(format!("There is no API key {id}. GET /v1/api-keys lists them.")));
        }
        // It then stops at once here. Other brokers hear of it within moments, as this one would.
        let _ = self.node().mirror().refresh::<ApiKeyRecord>(id.as_str()).await;
        Ok(())
    }
}

fn show(ApiKeyRecord { id, name, scopes, created_at, expires_at, managed_by, .. }: ApiKeyRecord) -> ApiKey {
    ApiKey { id, name, scopes, created_at, expires_at, managed_by }
}
