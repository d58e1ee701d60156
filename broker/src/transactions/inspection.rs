//! Open transactions as an operator sees them, and aborting one.

use std::sync::Arc;

use paceline_protocol::query::Reply;
use paceline_wire::ErrorCode;

use super::orphans;
use crate::broker::Broker;
use crate::coordinators;

/// The age of the oldest transaction that this broker coordinates or that is open in a partition that it leads. It
/// may block.
pub fn oldest_open_ms(broker: &Arc<Broker>) -> i64 {
    let coordinated = broker.transactions.coordinators.all(broker).into_iter().filter_map(|shard| {
        shard.act(broker, |hosted| hosted.machine.statuses(coordinators::now()).map(|each| each.age_ms).max()).ok()?
    });
    coordinated.chain(orphans::survey(broker).into_iter().map(|each| each.age_ms)).max().unwrap_or(0)
}

pub(super) async fn statuses(broker: &Arc<Broker>) -> Reply {
    let coordinators = &broker.transactions.coordinators;
    match coordinators.gather(broker, |hosted| hosted.machine.statuses(coordinators::now()).collect()).await {
        Ok(statuses) => Reply::Transactions(statuses),
        Err(error) => Reply::Failed(format!("a transaction coordinator is not ready: {error}")),
    }
}

pub(super) async fn abort_by_id(broker: &Arc<Broker>, id: &str) -> Reply {
    reply(super::request(broker, id, |transactions| transactions.abort(id, coordinators::now())).await)
}

pub(super) async fn abort_by_producer(broker: &Arc<Broker>, producer_id: i64) -> Reply {
    let mut open = orphans::list(broker).await;
    open.retain(|each| each.open.producer_id == producer_id);
    reply(orphans::abort(broker, &open).await)
}

fn reply(aborted: Result<(), ErrorCode>) -> Reply {
    match aborted {
        Ok(()) => Reply::Aborted,
        Err(ErrorCode::INVALID_TXN_STATE) => Reply::Failed("it is committed, or has ended meanwhile".into()),
        Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) => {
            Reply::Failed("a coordinator does not answer, and may hold a decision to commit it".into())
        }
        Err(code) => Reply::Failed(code.to_string()),
    }
}
