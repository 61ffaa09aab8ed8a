//! The client, and the terms on which every call to MongoDB runs.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use mongodb::{
    Client, ClientSession, ClusterTime, Database,
    bson::Timestamp,
    error::{ErrorKind, WriteFailure},
    options::{ConnectionString, ReadConcern, ReadPreference, WriteConcern},
};
use tokio::sync::OnceCell;

use super::{
    certificates::{self, Certificates},
    polling::Sightings,
    uri,
};
use crate::{Error, Result};

/// It tells Keylane's sessions from those of other programs with the same user, so a URI cannot change it.
pub(super) const APP_NAME: &str = "keylane";
const DEFAULT_DATABASE: &str = "keylane";
/// The driver has no socket timeout, so this is what ends a call to a server that went silent.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const SELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const POOL_SIZE: u32 = 100;
const UNAUTHORIZED: i32 = 13;

pub(super) struct Connection {
    uri: ConnectionString,
    certificates: Option<Certificates>,
    database: OnceCell<Database>,
    /// The latest write of this process. Reads start from it, so a new primary cannot show them an earlier state.
    written: Mutex<Option<(Timestamp, ClusterTime)>>,
    pub sightings: Sightings,
}

/// One call's hold on the database.
pub(super) struct Call {
    pub database: Database,
    pub session: ClientSession,
    connection: Arc<Connection>,
}

#[derive(PartialEq)]
pub(super) enum Start {
    AfterOwnWrites,
    /// For a call that begins with an insert. A primary that a majority follows has all earlier writes, and naming
    /// one to wait for would make it wait for every other write in progress too.
    AtOnce,
}

pub(super) fn durable() -> WriteConcern {
    let timeout = Some(CALL_TIMEOUT / 2);
    WriteConcern::builder().w(mongodb::options::Acknowledgment::Majority).journal(true).w_timeout(timeout).build()
}

impl Connection {
    pub fn new(uri: &str, certificates: Option<Certificates>) -> Result<Self> {
        Ok(Self {
            uri: uri::parse(uri)?,
            certificates,
            database: OnceCell::new(),
            written: Mutex::default(),
            sightings: Sightings::default(),
        })
    }

    async fn connect(&self) -> Result<Database> {
        let mut options = uri::resolve(self.uri.clone()).await?;
        // Set here, so that a weaker URI cannot weaken them.
        options.write_concern = Some(durable());
        options.read_concern = Some(ReadConcern::majority());
        options.selection_criteria = Some(ReadPreference::Primary.into());
        // Callers retry by themselves, and the driver's retries cost the server a second write each.
        options.retry_writes = Some(false);
        options.server_selection_timeout = Some(SELECTION_TIMEOUT);
        options.connect_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.heartbeat_freq.get_or_insert(Duration::from_secs(2));
        options.max_pool_size.get_or_insert(POOL_SIZE);
        options.app_name = Some(APP_NAME.into());
        let name = options.default_database.clone().unwrap_or_else(|| DEFAULT_DATABASE.into());
        let _files = self.certificates.as_ref().map(|certificates| certificates.apply(&mut options)).transpose()?;
        uri::check_files(&options)?;
        Ok(Client::with_options(options)?.database(&name))
    }

    /// Runs a call whose reads see all that this process has written.
    pub async fn run<T, F>(self: &Arc<Self>, work: impl FnOnce(Call) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        self.run_from(Start::AfterOwnWrites, work).await
    }

    /// Runs a call in a task of its own, because the driver's futures must not be dropped halfway.
    pub async fn run_from<T, F>(
        self: &Arc<Self>,
        start: Start,
        work: impl FnOnce(Call) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let connection = self.clone();
        let task = tokio::spawn(async move {
            let database = connection.database.get_or_try_init(|| connection.connect()).await?.clone();
            let mut session = database.client().start_session().causal_consistency(true).await?;
            if let Some((operation, cluster)) = &*connection.written() {
                session.advance_cluster_time(cluster);
                if start == Start::AfterOwnWrites {
                    session.advance_operation_time(*operation);
                }
            }
            work(Call { database, session, connection }).await
        });
        match tokio::time::timeout(CALL_TIMEOUT, task).await {
            Ok(joined) => {
                joined.map_err(|error| Error::Unavailable(format!("a call to MongoDB ended early: {error}")))?
            }
            Err(_) => Err(Error::Unavailable(format!("MongoDB did not answer within {CALL_TIMEOUT:?}"))),
        }
    }

    fn written(&self) -> MutexGuard<'_, Option<(Timestamp, ClusterTime)>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Call {
    /// Makes later reads of this process see what this call has made durable.
    pub fn note_write(&self) {
        let Some((operation, cluster)) = self.session.operation_time().zip(self.session.cluster_time()) else { return };
        let mut written = self.connection.written();
        if written.as_ref().is_none_or(|(latest, _)| *latest < operation) {
            *written = Some((operation, cluster.clone()));
        }
    }
}

/// Whether an error says only that the `_id` is taken.
pub(super) fn is_duplicate(error: &mongodb::error::Error) -> bool {
    const DUPLICATE_KEY: i32 = 11000;
    match &*error.kind {
        ErrorKind::Write(WriteFailure::WriteError(error)) => error.code == DUPLICATE_KEY,
        ErrorKind::InsertMany(errors) => {
            errors.write_concern_error.is_none()
                && errors.write_errors.iter().flatten().all(|error| error.code == DUPLICATE_KEY)
        }
        _ => false,
    }
}

/// Whether the server lacks a command or keeps it from this user, so that asking again is of no use.
pub(super) fn is_refused(error: &mongodb::error::Error) -> bool {
    const COMMAND_NOT_FOUND: i32 = 59;
    const COMMAND_NOT_SUPPORTED: i32 = 115;
    const FEATURE_NOT_ALLOWED: i32 = 224;
    const ATLAS_ERROR: i32 = 8000;
    const UNKNOWN_STAGE: i32 = 40324;
    let codes =
        [UNAUTHORIZED, COMMAND_NOT_FOUND, COMMAND_NOT_SUPPORTED, FEATURE_NOT_ALLOWED, ATLAS_ERROR, UNKNOWN_STAGE];
    matches!(&*error.kind, ErrorKind::Command(failure) if codes.contains(&failure.code))
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        const NO_AWS_CREDENTIALS: &str = "MONGODB-AWS failure: failed to get creds";
        const LONGEST: usize = 300;
        match &*error.kind {
            // They come over the network, from STS or the node's agent, so the next try may get them.
            ErrorKind::Authentication { message, .. } if message.starts_with(NO_AWS_CREDENTIALS) => {
                Self::Unavailable(
                    "there are no AWS credentials for MONGODB-AWS; give the pod a role with IRSA or EKS Pod Identity, \
                     or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                        .into(),
                )
            }
            ErrorKind::Authentication { message, .. } if message.starts_with("MONGODB-AWS") => Self::Unusable(
                "MongoDB refused the AWS identity; add its IAM role or user as a database user, and leave authSource \
                 in the URI out or at $external"
                    .into(),
            ),
            ErrorKind::Authentication { .. } => Self::Unusable(
                "MongoDB refused the credentials; check the user, its password or certificate, and authSource in the URI".into(),
            ),
            ErrorKind::Command(failure) if failure.code == UNAUTHORIZED => Self::Unusable(
                "MongoDB does not allow this; put a user in the URI that has the readWrite role on the database".into(),
            ),
            ErrorKind::InvalidTlsConfig { .. } => certificates::refusal("they cannot be read, or do not belong together"),
            ErrorKind::ServerSelection { message, .. } => {
                // The message is a dump of the topology. What helps is the first server's error, if it has one.
                let cause = message.split_once("Error: Kind: ").and_then(|(_, rest)| rest.split(", labels").next());
                let cause = cause.unwrap_or("no member is primary, or replicaSet in the URI is wrong");
                Self::Unavailable(format!("MongoDB is unreachable ({cause})"))
            }
            kind => {
                let text = kind.to_string();
                Self::Unavailable(format!("MongoDB failed ({})", &text[..text.floor_char_boundary(LONGEST)]))
            }
        }
    }
}

impl From<mongodb::bson::error::Error> for Error {
    fn from(error: mongodb::bson::error::Error) -> Self {
        Self::Unusable(format!("a document in MongoDB is not as Keylane writes it ({error})"))
    }
}
