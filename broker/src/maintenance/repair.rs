//! Following up on suspicions, and replacing damaged batches with another replica's.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_log::LogError;
use paceline_protocol::PartitionId;

use super::recopy::recopy;
use super::sources::{fetch, sources};
use super::{Interrupted, Task, VolumeContext, checkpoint, complete};
use crate::broker::Broker;
use crate::partition::Partition;
use crate::view::View;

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
    /// What this volume has put in the heartbeats, and for which broker.
    reported: BTreeSet<PartitionId>,
    broker: Option<Arc<Broker>>,
}

impl Task for Repairs {
    fn interval(&self, _: &View) -> Duration {
        INTERVAL
    }

    fn has_work(&mut self, context: &VolumeContext) -> bool {
        let view = context.broker.view();
        let may_have_damage = !self.reported.is_empty() || self.seen.as_ptr() != Arc::as_ptr(&view);
        self.retry = self.rounds.is_multiple_of(ROUNDS_PER_RETRY) && may_have_damage;
        self.rounds += 1;
        if self.retry {
            self.seen = Arc::downgrade(&view);
        }
        context.disk.volume.take_suspicion() || self.retry
    }

    fn round(&mut self, context: &VolumeContext) {
        self.broker = Some(context.broker.clone());
        let mut damaged = BTreeSet::new();
        for partition in context.partitions() {
            context.attempt("check a suspect batch", &partition, || follow_up(&partition));
            let first_damage = || partition.lock().ok().and_then(|state| state.log.damage().first().copied());
            let Some(damage) = first_damage() else { continue };
            context.broker.notices.damaged.lock().insert(partition.id, damage.from);
            let fresh = self.reported.insert(partition.id);
            if fresh {
                tracing::error!(%partition, from = %damage.from, to = %damage.to, "found damaged batches");
            }
            if fresh || self.retry {
                repair(context, &partition);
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
        if let Some(broker) = &self.broker {
            self.reported.difference(&damaged).for_each(|id| _ = broker.notices.damaged.lock().remove(id));
        }
        self.reported = damaged;
    }
}

impl Drop for Repairs {
    fn drop(&mut self) {
        self.withdraw_all_but(BTreeSet::new());
    }
}

fn follow_up(partition: &Arc<Partition>) -> Result<(), Interrupted> {
    let Some(offset) = partition.lock()?.log.take_suspect() else { return Ok(()) };
    // Rebuilding an index takes up to two steps that do not move on.
    for _ in 0..3 {
        let Some(job) = partition.lock()?.log.scrub(offset, SUSPECT_BYTES) else { break };
        if complete(partition, job)? > offset {
            break;
        }
    }
    Ok(())
}

/// Each damaged segment is tried, whether or not an earlier one can be repaired.
fn repair(context: &VolumeContext, partition: &Arc<Partition>) {
    let sealed = context.attempt("prepare a repair", partition, || {
        let (unsealed, damage) =
            partition.lock().map(|mut state| (state.log.seal_damage(), state.log.damage().to_vec()))?;
        if unsealed? {
            checkpoint(partition)?;
        }
        Ok(damage)
    });
    let (mut repaired, mut is_compacted) = (false, false);
    for damage in sealed.into_iter().flatten() {
        context.attempt("repair a log", partition, || {
            let (here, id) = (context.clone(), partition.id);
            let fetch =
                move |from, to| sources(&here, id).into_iter().find_map(|peer| fetch(&here, peer, id, from, to));
            let job = partition.lock()?.log.repair(damage.from, fetch);
            match job.map(|job| complete(partition, job)).transpose() {
                Err(Interrupted::Log(LogError::Compacted(_))) => is_compacted = true,
                outcome => repaired |= outcome?.is_some(),
            }
            Ok(())
        });
    }
    if is_compacted {
        let recopied = |peer| context.attempt("repair a compacted log", partition, || recopy(context, partition, peer));
        repaired |= sources(context, partition.id).into_iter().find_map(recopied).is_some();
    }
    if repaired {
        context.attempt("write a checkpoint", partition, || checkpoint(partition));
    }
}
