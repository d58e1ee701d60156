//! Committing a group's offsets in a transaction, as in KIP-447.

use paceline_coordinator::groups::Groups;
use paceline_wire::ErrorCode;

use super::{Transactions, Writer, verify};
use crate::coordinators::groups::HostedGroups;

const ASK_AGAIN: ErrorCode = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;

/// Gives a request to the coordinator of `group`, once it is certain that a marker will follow what the request writes.
///
/// The group's partition is fenced like any other. Its coordinator takes the write under the partition's lock, and
/// appends it before any marker that comes later.
pub async fn request_in_transaction(
    transactions: &Transactions,
    group: &str,
    writer: Writer<'_>,
    request: impl FnOnce(&mut Groups) -> Result<(), ErrorCode>,
) -> Result<(), ErrorCode> {
    let (shard, producer) = (transactions.groups.shard_for(group)?, writer.producer);
    shard.ready().await?;
    let partition = transactions.view().partition(shard.id).ok_or(ErrorCode::NOT_COORDINATOR)?.clone();
    let mut request = Some(request);
    // The first round may wait out the marker of the transaction before, and so see that as a conflict.
    for _ in 0..2 {
        let check = verify(transactions, writer, &partition, ASK_AGAIN).await.map_err(|code| match code {
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::KAFKA_STORAGE_ERROR => ErrorCode::NOT_COORDINATOR,
            code => code,
        })?;
        let taken = {
            let mut state = partition.lock().map_err(|_| ErrorCode::NOT_COORDINATOR)?;
            // The log would refuse it too, but only after the coordinator had acted on it.
            if state.producer_log(producer.id).is_some_and(|log| log.producer.epoch > producer.epoch) {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
            }
            shard.act(|hosted: &mut HostedGroups| {
                let is_admitted = !hosted.has_queued_marker(producer.id) && state.admit_transactional(&check).is_ok();
                request.take_if(|_| is_admitted).map(|request| request(&mut hosted.machine))
            })?
        };
        if let Some(result) = taken {
            return shard.committed().await.and(result);
        }
    }
    Err(ASK_AGAIN)
}
