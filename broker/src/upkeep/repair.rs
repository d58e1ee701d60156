//! Following up on suspicions, and replacing damaged batches with another replica's.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{Offset, PartitionId};
use tokio::runtime::Handle;

use super::{Duty, Halt, Site, checkpoint, complete};
use crate::broker::Broker;
use crate::partition::Partition;
use crate::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// Repairs that failed are tried again this often, and so is damage that recovery found.
const ROUNDS_PER_RETRY: u64 = 10;
/// How far beyond a suspect offset to look. A follower's report names the start of a whole frame at worst.
const SUSPECT_BYTES: u64 = 4 << 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(10);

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

impl Duty for Repairs {
    fn interval(&self, _: &View) -> Duration {
        INTERVAL
    }

    fn has_work(&mut self, site: &Site) -> bool {
        let view = site.broker.view();
        let may_have_damage = !self.reported.is_empty() || self.seen.as_ptr() != Arc::as_ptr(&view);
        self.retry = self.rounds.is_multiple_of(ROUNDS_PER_RETRY) && may_have_damage;
        self.rounds += 1;
        if self.retry {
            self.seen = Arc::downgrade(&view);
        }
        site.disk.volume.take_suspicion() || self.retry
    }

    fn round(&mut self, site: &Site) {
        self.broker = Some(site.broker.clone());
        let mut damaged = BTreeSet::new();
        for partition in site.partitions() {
            site.attempt("check a suspect batch", &partition, || follow_up(&partition));
            let first_damage = || partition.lock().ok().and_then(|state| state.log.damage().first().copied());
            let Some(damage) = first_damage() else { continue };
            site.broker.notices.damaged.lock().insert(partition.id, damage.from);
            let fresh = self.reported.insert(partition.id);
            if fresh {
                tracing::error!(%partition, from = %damage.from, to = %damage.to, "found damaged batches");
            }
            if fresh || self.retry {
                repair(site, &partition);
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

fn follow_up(partition: &Arc<Partition>) -> Result<(), Halt> {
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
fn repair(site: &Site, partition: &Arc<Partition>) {
    let sealed = site.attempt("prepare a repair", partition, || {
        let (unsealed, damage) =
            partition.lock().map(|mut state| (state.log.seal_damage(), state.log.damage().to_vec()))?;
        if unsealed? {
            checkpoint(partition)?;
        }
        Ok(damage)
    });
    let mut repaired = false;
    for damage in sealed.into_iter().flatten() {
        site.attempt("repair a log", partition, || {
            let (here, id) = (site.clone(), partition.id);
            let job = partition.lock()?.log.repair(damage.from, move |from, to| fetch(&here, id, from, to));
            repaired |= job.map(|job| complete(partition, job)).transpose()?.is_some();
            Ok(())
        });
    }
    if repaired {
        site.attempt("write a checkpoint", partition, || checkpoint(partition));
    }
}

/// Only in-sync replicas are asked: after an unclean election, what another calls committed may have been replaced.
fn fetch(site: &Site, partition: PartitionId, from: Offset, to: Offset) -> Option<Bytes> {
    let view = site.broker.view();
    let state = view.metadata.partition(partition)?;
    let peers = state.isr.iter().chain(&state.elr).filter(|&&peer| peer != site.broker.id);
    peers.take_while(|_| site.is_live()).find_map(|&peer| {
        let asked = async {
            tokio::time::timeout(PEER_TIMEOUT, site.broker.ask(peer, Query::Batches { partition, from, to })).await
        };
        match Handle::current().block_on(asked) {
            Ok(Reply::Batches(batches)) if !batches.is_empty() => Some(batches),
            _ => None,
        }
    })
}
