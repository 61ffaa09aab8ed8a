//! Admission: a request takes what it uses from its project's share, or is refused at once.
//!
//! What a request holds is its task's [`Pass`], which extractors, handlers and forwarding all reach from here.

mod shares;

use std::{cell::RefCell, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use keylane_api::{Budget, Hold};
use keylane_model::{Problem, limits};
use tokio::sync::OwnedSemaphorePermit;

use self::shares::{Resource, Share, Shares};
use crate::Bounds;

/// A body this small needs no room, so acks and most publishes get through when memory is short.
const SMALL_BODY: usize = 16 * limits::KIB;
/// How long a request waits for room for its reply, and how often it looks.
const ROOM_PATIENCE: Duration = Duration::from_secs(1);
const ROOM_POLL: Duration = Duration::from_millis(10);
/// No project has this name.
pub(crate) const NO_PROJECT: &str = "";

pub(crate) struct Gate {
    shares: Shares,
    body_timeout: Duration,
}

struct Pass {
    gate: Arc<Gate>,
    /// Known once the caller is.
    share: Option<Arc<Share>>,
    /// Its place among the requests under way, or among those that wait.
    place: Option<(Resource, Hold)>,
    body: Option<Hold>,
    /// Set aside for its reply, until that has been built.
    room: Option<Hold>,
    page: Option<OwnedSemaphorePermit>,
}

tokio::task_local! {
    static PASS: RefCell<Pass>;
}

impl Gate {
    pub fn new(bounds: &Bounds, reply_memory: Budget) -> Arc<Self> {
        Arc::new(Self { shares: Shares::new(bounds, reply_memory), body_timeout: bounds.client_timeout })
    }

    /// Runs a request. All else here is called within this.
    pub fn with_pass<F: Future>(self: &Arc<Self>, request: F) -> impl Future<Output = F::Output> + use<F> {
        let pass = Pass { gate: self.clone(), share: None, place: None, body: None, room: None, page: None };
        PASS.scope(RefCell::new(pass), request)
    }
}

impl Pass {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        PASS.with(|pass| work(&mut pass.borrow_mut()))
    }

    fn share(&mut self) -> &Arc<Share> {
        self.share.get_or_insert_with(|| self.gate.shares.of(NO_PROJECT))
    }

    fn take_place(&mut self, resource: Resource) -> Result<(), Problem> {
        self.place = None;
        let place = self.share().hold(resource, 1);
        self.share().check(resource).map(|()| self.place = Some((resource, place)))
    }
}

/// Counts the request among those that its project has under way.
pub(crate) fn enter(project: &str) -> Result<(), Problem> {
    Pass::with(|pass| {
        pass.share = Some(pass.gate.shares.of(project));
        pass.take_place(Resource::Requests)
    })
}

/// Moves the request among those that wait, which have a bound of their own.
pub(crate) fn wait() -> Result<(), Problem> {
    Pass::with(|pass| pass.take_place(Resource::Waits))
}

pub(crate) fn receive(waits: bool) -> Result<(), Problem> {
    expect_reply()?;
    if waits { wait() } else { Ok(()) }
}

/// The request's project, and whether it waits, for a stream's owner to admit it on the same terms.
pub(crate) fn terms() -> Option<(String, bool)> {
    let terms = PASS.try_with(|pass| {
        let Pass { share, place, .. } = &*pass.borrow();
        Some((share.as_ref()?.project.clone(), place.as_ref()?.0 == Resource::Waits))
    });
    terms.ok().flatten()
}

/// Runs the reading of a body, or gives up on it with `None`. A slow sender holds no place meanwhile.
pub(crate) async fn while_reading<T>(read: impl Future<Output = Result<T, Problem>>) -> Result<Option<T>, Problem> {
    let timeout = Pass::with(|pass| {
        pass.place = None;
        pass.gate.body_timeout
    });
    let body = tokio::time::timeout(timeout, read).await.ok().transpose()?;
    Pass::with(|pass| pass.take_place(Resource::Requests)).map(|()| body)
}

/// Counts a part of the body that has arrived. What a sender has only announced costs nothing.
pub(crate) fn count_body(bytes: usize) -> Result<(), Problem> {
    Pass::with(|pass| {
        let mut body = pass.body.take().unwrap_or_else(|| pass.share().hold(Resource::RequestBytes, 0));
        body.grow(bytes);
        if body.amount() > SMALL_BODY {
            pass.share().check(Resource::RequestBytes)?;
        }
        pass.body = Some(body);
        Ok(())
    })
}

/// For a request whose reply may be large. It comes before the work, since a reply that exists must be sent.
pub(crate) fn expect_reply() -> Result<(), Problem> {
    Pass::with(|pass| pass.share().check(Resource::ReplyBytes))
}

/// For a request that reads stored payloads. It waits for its turn within its project.
pub(crate) async fn expect_page() -> Result<(), Problem> {
    let turn = Pass::with(|pass| pass.share().pages.clone()).acquire_owned().await.ok();
    Pass::with(|pass| pass.page = turn);
    reserve_reply(limits::REPLY_BYTES).await
}

/// Sets room aside for a reply before it is in memory, and waits a little if there is none.
pub(crate) async fn reserve_reply(bytes: usize) -> Result<(), Problem> {
    let reserve = |pass: &RefCell<Pass>| {
        let pass = &mut *pass.borrow_mut();
        pass.room = None;
        let account = pass.share().account(Resource::ReplyBytes).clone();
        pass.room = (bytes <= account.room_for_one()).then(|| account.hold(bytes));
        pass.room.is_some()
    };
    let deadline = tokio::time::Instant::now() + ROOM_PATIENCE;
    while bytes > SMALL_BODY && !PASS.try_with(reserve).unwrap_or(true) {
        if tokio::time::Instant::now() >= deadline {
            return Err(Resource::ReplyBytes.exhausted());
        }
        tokio::time::sleep(ROOM_POLL).await;
    }
    Ok(())
}

/// Makes a reply count against its project until the last byte has gone to the socket.
pub(crate) fn count_reply(bytes: Bytes) -> Body {
    counted(bytes).into()
}

pub(crate) fn counted(bytes: Bytes) -> Bytes {
    struct Counted {
        bytes: Bytes,
        _hold: Hold,
    }

    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let hold = |pass: &RefCell<Pass>| Some(pass.borrow().share.as_ref()?.hold(Resource::ReplyBytes, bytes.len()));
    match (bytes.len() > SMALL_BODY).then(|| PASS.try_with(hold)) {
        Some(Ok(Some(hold))) => Bytes::from_owner(Counted { bytes, _hold: hold }),
        _ => bytes,
    }
}
