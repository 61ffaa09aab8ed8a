//! Finding the call that a peer has named.

use bytes::Bytes;
use keylane_model::{Code, Problem};

use super::routing::Router;
use crate::calls::{
    Call, browse, checkpoints, consume, dead_letters, diagnose, dry_run, erase, follow_ups, inspect, itemized, operate,
    publish, scheduled, search, state, steps, trace,
};

pub(super) async fn dispatch(router: &Router, name: &str, body: &[u8]) -> Result<Bytes, Problem> {
    macro_rules! serve {
        ($($call:ty),* $(,)?) => {
            $(if name == <$call>::NAME {
                return Box::pin(router.serve_forwarded::<$call>(body)).await;
            })*
        };
    }

    serve!(
        publish::Publish,
        publish::PublishOnce,
        checkpoints::GetCheckpoint,
        checkpoints::ListCheckpoints,
        checkpoints::DeleteCheckpoint,
        consume::Receive,
        consume::Settle,
        itemized::ReceiveItems,
        itemized::AckAlone,
        itemized::HoldFor,
        itemized::CountDepth,
        steps::TakeSteps,
        steps::IsLeased,
        follow_ups::Arrive,
        follow_ups::ListForwarding,
        state::GetState,
        browse::Browse,
        scheduled::ListScheduled,
        scheduled::Cancel,
        scheduled::CancelTimer,
        scheduled::CancelAll,
        inspect::CountStream,
        inspect::CountSubscription,
        inspect::ListLanes,
        inspect::ListConsumers,
        inspect::ListPauses,
        dead_letters::ListLetters,
        dead_letters::ListGroups,
        operate::Operate,
        operate::Abandon,
        dry_run::DryRun,
        operate::Unsubscribe,
        erase::Erase,
        erase::CountErasable,
        erase::ScrubSent,
        search::Find,
        trace::Trace,
        trace::Identify,
        diagnose::Diagnose,
        diagnose::FindObstacles,
        diagnose::ListBacklog,
    );
    Err(Code::NotFound.because("This broker does not know that call. It may run an older release."))
}
