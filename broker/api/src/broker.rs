//! One broker, as the front ends hold it: the ways in for each kind of caller.

use std::sync::Arc;

use keylane_engine::{Node, NodeOptions, Peers};
use keylane_model::{Code, Name, Problem, sqs::SqsKeys};
use keylane_store::{Environment, Store, catalog::no_project};

use crate::{
    admin::Admin,
    credentials::{Credentials, Principal},
    session::Session,
    visitor::SignIns,
};

pub struct BrokerOptions {
    pub node: NodeOptions,
    /// Without one, there is no admin access.
    pub admin_token: Option<String>,
    /// People in these groups are admins of the dashboard.
    pub admin_groups: Vec<String>,
    /// Without them, no AWS credentials are issued or accepted.
    pub sqs_keys: Option<SqsKeys>,
}

/// A caller that has named an access key, and has yet to prove that it has the secret.
pub struct Claim {
    session: Session,
    secret: String,
}

impl Claim {
    pub fn project(&self) -> &Name {
        self.session.project()
    }

    pub fn prove(self, has_signed_with: impl FnOnce(&str) -> bool) -> Option<Session> {
        has_signed_with(&self.secret).then_some(self.session)
    }
}

pub struct Broker {
    node: Arc<Node>,
    credentials: Arc<Credentials>,
    sign_ins: SignIns,
}

impl Broker {
    pub fn new(
        store: Arc<dyn Store>,
        environment: Arc<dyn Environment>,
        peers: impl Peers,
        options: &BrokerOptions,
    ) -> Arc<Self> {
        let node = Arc::new(Node::new(store, environment, peers, &options.node));
        let credentials =
            Arc::new(Credentials::new(node.clone(), options.admin_token.as_deref(), options.sqs_keys.clone()));
        Arc::new(Self { sign_ins: SignIns::new(credentials.clone(), options.admin_groups.clone()), node, credentials })
    }

    /// For running it and for calls between brokers. It checks no permission.
    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn sign_ins(&self) -> &SignIns {
        &self.sign_ins
    }

    /// `project` is the one that the caller names. The admin token needs it, and others have their own.
    pub async fn session(&self, token: Option<&str>, project: Option<&str>) -> Result<Session, Problem> {
        let principal = self.credentials.authenticate(token).await?;
        let invalid = |reason| Code::InvalidRequest.because(format!("`Keylane-Project`: {reason}"));
        let project = match (principal.project(), project.map(str::parse::<Name>).transpose().map_err(invalid)?) {
            (Some(own), Some(other)) if other != *own => return Err(no_project(&other)),
            (Some(own), _) => own.clone(),
            (None, Some(name)) => self.credentials.check_project(&name).await.map(|()| name)?,
            (None, None) => return Err(invalid("name a project in this header when using the admin token".into())),
        };
        Ok(Session::new(self.credentials.clone(), project, principal, token))
    }

    pub async fn claim(&self, access_key_id: &str) -> Result<Claim, Problem> {
        let (key, secret) = self.credentials.access_key(access_key_id).await?;
        let project = key.project.clone();
        Ok(Claim { session: Session::new(self.credentials.clone(), project, Principal::Key(key), None), secret })
    }

    pub async fn admin(&self, token: Option<&str>) -> Result<Admin, Problem> {
        match self.credentials.authenticate(token).await? {
            Principal::Admin => Ok(Admin(self.node.clone())),
            _ => Err(Code::Forbidden.because("This needs the admin token, which KEYLANE_ADMIN_TOKEN sets.")),
        }
    }
}
