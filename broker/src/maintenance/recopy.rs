//! Repairing a compacted log with one peer's copy of its compacted part.

use std::sync::Arc;

use paceline_log::{Log, LogError, Lookup, Recopy, Transfer};
use paceline_protocol::BrokerId;

use super::compaction::hold_purges;
use super::sources::{fetch, purge_version};
use super::{Interrupted, VolumeContext, complete};
use crate::replicas::partition::Partition;

const PIECE_BYTES: usize = 1 << 20;

pub async fn recopy(context: &VolumeContext, partition: &Arc<Partition>, peer: BrokerId) -> Result<(), Interrupted> {
    let mut recopy = begin(context, partition, Recopy::plan)?;
    let copied = copy_from_peer(context, partition, peer, &mut recopy).await;
    finish(context, partition, recopy, copied).await
}

pub fn begin(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    plan: impl FnOnce(Transfer, &Log) -> Recopy,
) -> Result<Recopy, Interrupted> {
    let volume = &context.disk.volume;
    let transfer = volume.begin_transfer(&partition.topic, partition.id)?;
    match partition.lock() {
        Ok(state) => Ok(plan(transfer, &state.log)),
        Err(closed) => Err(transfer.abandon(volume).map_or_else(Interrupted::from, |()| closed.into())),
    }
}

/// Adds the rest of the log and takes its place, or deletes the copy after any failure.
pub async fn finish(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    mut recopy: Recopy,
    mut copied: Result<(), Interrupted>,
) -> Result<(), Interrupted> {
    let volume = &context.disk.volume;
    if copied.is_ok() {
        copied = copy_own(partition, &mut recopy).await;
    }
    match copied.and_then(|()| Ok(partition.lock()?)) {
        Ok(mut state) if context.holds(partition) => {
            recopy.swap(&mut state.log, volume)?;
            state.log_changed();
            Ok(())
        }
        outcome => {
            let interrupted = outcome.err().unwrap_or(Interrupted::Closed);
            recopy.transfer.abandon(volume)?;
            Err(interrupted)
        }
    }
}

async fn copy_from_peer(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    peer: BrokerId,
    recopy: &mut Recopy,
) -> Result<(), Interrupted> {
    let failed = |offset, cause| LogError::Damaged { offset, cause: format!("broker {peer} {cause}") };
    let Some((start, _)) = recopy.wanted() else { return Ok(()) };
    let before =
        purge_version(context, peer, partition.id).await.ok_or_else(|| failed(start, "cannot be copied from"))?;
    while let Some((from, to)) = recopy.wanted() {
        hold_purges(partition);
        recopy.write(
            &fetch(context, peer, partition.id, from, to).await.ok_or_else(|| failed(from, "has no sound copy"))?,
        )?;
    }
    if purge_version(context, peer, partition.id).await != Some(before) {
        return Err(failed(start, "removed tombstones while its log was being copied").into());
    }
    Ok(())
}

/// Leaves little for the swap, which holds the partition's lock.
async fn copy_own(partition: &Arc<Partition>, recopy: &mut Recopy) -> Result<(), Interrupted> {
    let goal = partition.lock()?.log.high_watermark();
    loop {
        hold_purges(partition);
        let lookup = recopy.transfer.next(&partition.lock()?.log, PIECE_BYTES)?;
        let slice = match lookup {
            Lookup::Ready(slice) => slice,
            Lookup::Job(job) => complete(partition, job).await?,
        };
        recopy.transfer.write(slice.as_ref())?;
        if slice.is_none_or(|slice| slice.next_offset >= goal) {
            return Ok(recopy.transfer.sync()?);
        }
    }
}
