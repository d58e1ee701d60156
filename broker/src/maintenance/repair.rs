//! Following up on suspicions, and replacing damaged batches with another replica's.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_log::{Damage, LogError, Repaired};
use paceline_protocol::PartitionId;

use super::recopy::recopy;
use super::sources::{fetch_any, sources};
use super::{Interrupted, Periodic, VolumeContext, checkpoint, complete};
use crate::replicas::Notices;
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// Repairs that failed are tried again this often, and so is damage that recovery found.
const ROUNDS_PER_RETRY: u64 = 10;
/// How far beyond a suspect offset to look. A follower's report names the start of a whole frame at worst.
const SUSPECT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Repairs {
    rounds: u64,
    retry: bool,
    /// Only a new view brings new logs, which may have damage from their recovery.
    seen: Weak<View>,
    /// What this volume has put in the heartbeats.
    reported: BTreeSet<PartitionId>,
    notices: Option<Arc<Notices>>,
}

impl Periodic for Repairs {
    fn interval(&self, _: &View) -> Duration {
        INTERVAL
    }

    fn has_work(&mut self, context: &VolumeContext) -> bool {
        let view = context.view();
        let may_have_damage = !self.reported.is_empty() || self.seen.as_ptr() != Arc::as_ptr(&view);
        self.retry = self.rounds.is_multiple_of(ROUNDS_PER_RETRY) && may_have_damage;
        self.rounds += 1;
        if self.retry {
            self.seen = Arc::downgrade(&view);
        }
        context.disk.volume.take_suspicion() || self.retry
    }

    async fn round(&mut self, context: &VolumeContext) {
        self.notices = Some(context.shared.notices.clone());
        let mut damaged = BTreeSet::new();
        for partition in context.partitions() {
            context.check("check a suspect batch", &partition, follow_up(&partition).await);
            let first_damage = || partition.lock().ok().and_then(|state| state.log.damage().first().copied());
            let Some(damage) = first_damage() else { continue };
            context.shared.notices.damaged.lock().insert(partition.id, damage.from);
            let fresh = self.reported.insert(partition.id);
            if fresh {
                tracing::error!(%partition, from = %damage.from, to = %damage.to, "found damaged batches");
            }
            if fresh || self.retry {
                repair(context, &partition).await;
            }
            if first_damage().is_some() {
                damaged.insert(partition.id);
            } else {
                tracing::info!(%partition, "repaired a log from another replica");
            }
        }
        self.withdraw_all_but(damaged);
    }
}

impl Repairs {
    fn withdraw_all_but(&mut self, damaged: BTreeSet<PartitionId>) {
        if let Some(notices) = &self.notices {
            self.reported.difference(&damaged).for_each(|id| _ = notices.damaged.lock().remove(id));
        }
        self.reported = damaged;
    }
}

impl Drop for Repairs {
    fn drop(&mut self) {
        self.withdraw_all_but(BTreeSet::new());
    }
}

async fn follow_up(partition: &Arc<Partition>) -> Result<(), Interrupted> {
    let Some(offset) = partition.lock()?.log.take_suspect() else { return Ok(()) };
    // Rebuilding an index takes up to two steps that do not move on.
    for _ in 0..3 {
        let Some(job) = partition.lock()?.log.scrub(offset, SUSPECT_BYTES) else { break };
        if complete(partition, job).await? > offset {
            break;
        }
    }
    Ok(())
}

/// Each damaged segment is tried, whether or not an earlier one can be repaired.
async fn repair(context: &VolumeContext, partition: &Arc<Partition>) {
    let sealed = context.check("prepare a repair", partition, seal_damage(partition).await);
    let (mut repaired, mut is_compacted) = (false, false);
    for damage in sealed.into_iter().flatten() {
        match replace_batches(context, partition, damage).await {
            Err(Interrupted::Log(LogError::Compacted(_))) => is_compacted = true,
            outcome => repaired |= context.check("repair a log", partition, outcome) == Some(true),
        }
    }
    // A peer may have purged the tombstone of a value in the remote part. The download of that part repairs the log.
    let needs_download = || partition.lock().is_ok_and(|state| state.remote_log().needs_download());
    for peer in sources(context, partition.id).into_iter().filter(|_| is_compacted && !needs_download()) {
        if context.check("repair a compacted log", partition, recopy(context, partition, peer).await).is_some() {
            repaired = true;
            break;
        }
    }
    if repaired {
        context.check("write a checkpoint", partition, checkpoint(partition).await);
    }
}

async fn seal_damage(partition: &Arc<Partition>) -> Result<Vec<Damage>, Interrupted> {
    let (unsealed, damage) =
        partition.lock().map(|mut state| (state.log.seal_damage(), state.log.damage().to_vec()))?;
    if unsealed? {
        checkpoint(partition).await?;
    }
    Ok(damage)
}

/// Returns whether there was anything left to replace.
async fn replace_batches(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    damage: Damage,
) -> Result<bool, Interrupted> {
    let Some(mut job) = partition.lock()?.log.repair(damage.from) else { return Ok(false) };
    while let Repaired::InPart(repair) = complete(partition, job).await? {
        let fetched = fetch_any(context, partition.id, repair.wanted.0, repair.wanted.1).await;
        job = repair.resume(fetched);
    }
    Ok(true)
}
