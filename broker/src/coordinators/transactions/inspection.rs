//! Open transactions as an operator sees them, and aborting one.

use paceline_protocol::query::Reply;
use paceline_wire::ErrorCode;

use super::{Transactions, orphans};
use crate::coordinators;

/// The age of the oldest transaction that this broker coordinates or that is open in a partition that it leads. It
/// may block.
pub fn oldest_open_ms(transactions: &Transactions) -> i64 {
    let coordinated = transactions.coordinators.all().into_iter().filter_map(|shard| {
        shard.act(|hosted| hosted.machine.statuses(coordinators::now()).map(|each| each.age_ms).max()).ok()?
    });
    coordinated.chain(orphans::survey(&transactions.view()).into_iter().map(|each| each.age_ms)).max().unwrap_or(0)
}

pub(super) async fn statuses(transactions: &Transactions) -> Reply {
    let coordinators = &transactions.coordinators;
    match coordinators.gather(|hosted| hosted.machine.statuses(coordinators::now()).collect()).await {
        Ok(statuses) => Reply::Transactions(statuses),
        Err(error) => Reply::Failed(format!("a transaction coordinator is not ready: {error}")),
    }
}

pub(super) async fn abort_by_id(transactions: &Transactions, id: &str) -> Reply {
    reply(super::request(transactions, id, |coordinator| coordinator.abort(id, coordinators::now())).await)
}

pub(super) async fn abort_by_producer(transactions: &Transactions, producer_id: i64) -> Reply {
    let mut open = orphans::list(transactions).await;
    open.retain(|each| each.open.producer_id == producer_id);
    reply(orphans::abort(transactions, &open).await)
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
