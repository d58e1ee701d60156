//! What the controller knows beyond the metadata, for status and metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paceline_planner::{Observed, ObservedBroker};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::remote::RestoreStage;
use paceline_protocol::report::{LISTED, Report, TenantReport, Verdict, Wait, WaitKind};
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::controller::Stage;
use crate::words::named;
use crate::{Controller, Phase};

const FLAPPING_WINDOW: Duration = Duration::from_secs(300);
const FLAPPING_SHRINKS: usize = 3;

/// The last few times that each partition's leader dropped a follower.
#[derive(Debug, Default)]
pub(crate) struct Shrinks(BTreeMap<PartitionId, Vec<(Moment, BrokerId)>>);

impl Shrinks {
    pub fn note(&mut self, partition: PartitionId, dropped: BrokerId, now: Moment) {
        let shrinks = self.0.entry(partition).or_default();
        shrinks.push((now, dropped));
        shrinks.drain(..shrinks.len().saturating_sub(FLAPPING_SHRINKS));
    }

    pub fn expire(&mut self, now: Moment) {
        self.0.retain(|_, shrinks| shrinks.iter().any(|(at, _)| now.since(*at) < FLAPPING_WINDOW));
    }

    fn flapping(&self, now: Moment) -> BTreeMap<PartitionId, Vec<BrokerId>> {
        let flapping = self.0.iter().filter(|(_, shrinks)| {
            shrinks.iter().filter(|(at, _)| now.since(*at) < FLAPPING_WINDOW).count() == FLAPPING_SHRINKS
        });
        let dropped_brokers =
            |shrinks: &[(Moment, BrokerId)]| BTreeSet::from_iter(shrinks.iter().map(|(_, broker)| *broker));
        flapping.map(|(id, shrinks)| (*id, Vec::from_iter(dropped_brokers(shrinks)))).collect()
    }
}

impl Controller {
    /// The latest news of brokers and replicas.
    pub fn observed(&self, now: Moment) -> Observed {
        let observe = |broker: &BrokerId| {
            let observed = self.peers.get(broker).map(|peer| ObservedBroker {
                volumes: peer.heartbeat.volumes.clone(),
                recovery: peer.recovery,
                running: match &peer.session {
                    _ if self.stage == Stage::Active => None,
                    Some(session) => session.registration.is_some().then_some(true),
                    None => peer.refusing.then_some(false),
                },
                flapping: peer.is_flapping(now),
                damaged: peer.heartbeat.damaged.clone(),
                object_store: peer.heartbeat.object_store.clone(),
                bytes: self.measures.bytes_on(*broker),
            });
            (*broker, observed.unwrap_or_default())
        };
        let expected = self.expected.keys().filter(|broker| !self.draft.cluster.policy.is_leaving(**broker));
        Observed {
            brokers: expected.chain(self.draft.brokers.keys()).map(observe).collect(),
            flapping: self.shrinks.flapping(now),
            sizes: self.measures.sizes(&self.draft),
        }
    }

    /// The committed state, and what holds it up. The roll is the operator's to fill in.
    pub fn report(&self, now: Moment) -> Report {
        let empty = Metadata::default();
        let metadata = self.committed.as_deref().unwrap_or(&empty);
        let mut report = paceline_planner::report(metadata, &self.observed(now));
        report.reassignments =
            metadata.reassignments.iter().map(|(name, record)| self.reassignment_report(name, record)).collect();
        report.tenants = tenants(metadata, &report);
        if self.phase() == Phase::Active {
            report.store_is_behind = self.was_store_behind || self.store.is_failing();
            report.has_standby = metadata.cluster.quorum.standby.is_some();
            report.waits.extend(self.recovery_wait(metadata));
            report.waits.extend(self.scale_down_wait());
            report.waits.extend(restore_wait(metadata));
        } else {
            // Whatever the stored state says, nothing could fail over now.
            let best = if self.committed.is_some() { Verdict::Degraded } else { Verdict::Unavailable };
            report.health.verdict = report.health.verdict.max(best);
            report.waits.push(self.start_wait());
        }
        for (broker, peer) in &self.peers {
            let gone = self.draft.cluster.policy.is_leaving(*broker) && !self.draft.brokers.contains_key(broker);
            report.waits.extend(peer.refusal.iter().filter(|_| !gone).map(|reason| Wait {
                kind: WaitKind::Registration,
                brokers: vec![*broker],
                message: format!("broker {broker} is refused: {reason}"),
                advice: "check the broker's volumes and image".to_owned(),
                ..Wait::default()
            }));
        }
        report
    }

    fn start_wait(&self) -> Wait {
        Wait {
            kind: if self.stage == Stage::Rebuilding { WaitKind::Rebuild } else { WaitKind::Takeover },
            brokers: self.awaited(),
            message: self.why_inactive(),
            advice: "start the brokers, or waive one that is gone for good".to_owned(),
            ..Wait::default()
        }
    }

    fn recovery_wait(&self, metadata: &Metadata) -> Option<Wait> {
        let mut wait = Wait { kind: WaitKind::Recovery, ..Wait::default() };
        let mut brokers = BTreeSet::new();
        for id in self.draft.leaderless() {
            let Some(partition) = metadata.partition(*id).filter(|partition| partition.leader.is_none()) else {
                continue;
            };
            let down = partition.replicas.iter().filter(|replica| !metadata.is_available(replica));
            if partition.elr.is_empty() {
                brokers.extend(self.unheard(*id, partition).into_iter().chain(down.map(|replica| replica.broker)));
            } else {
                brokers.extend(&partition.elr);
            }
            wait.partitions += 1;
            if wait.examples.len() < LISTED {
                wait.examples.push(self.name(*id).to_string());
            }
        }
        wait.brokers = brokers.into_iter().collect();
        wait.message = format!("elections wait for {}, which may hold records that no other has", named(&wait.brokers));
        wait.advice = "bring them back, or accept the loss with `paceline elect --unclean`".to_owned();
        (wait.partitions > 0).then_some(wait)
    }

    fn scale_down_wait(&self) -> Option<Wait> {
        let fault = self.automatic_moves.scale_down_fault.as_ref()?;
        let brokers = Vec::from_iter(self.emptying());
        Some(Wait {
            kind: WaitKind::ScaleDown,
            message: format!("{} cannot be emptied: {fault}", named(&brokers)),
            advice: "lower that topic's replication factor, or keep more brokers".to_owned(),
            brokers,
            ..Wait::default()
        })
    }
}

fn restore_wait(metadata: &Metadata) -> Option<Wait> {
    let restore = metadata.declared.restore.as_ref().filter(|restore| restore.stage == RestoreStage::Loading)?;
    Some(Wait {
        kind: WaitKind::Restore,
        message: format!("the cluster is loading its topics from {:?}", restore.url),
        advice: "`paceline backup` shows what is in the way".to_owned(),
        ..Wait::default()
    })
}

fn tenants(metadata: &Metadata, report: &Report) -> Vec<TenantReport> {
    let tenants = &metadata.declared.tenants;
    let mut reports = BTreeMap::new();
    for (namespace, tenant) in tenants.all() {
        let report = TenantReport {
            namespace: namespace.clone(),
            prefixes: tenant.prefixes.clone(),
            users: metadata.users_of(namespace).count() as u32,
            max_partitions: tenant.max_partitions,
            produce_quota: tenant.quotas.produce,
            fetch_quota: tenant.quotas.fetch,
            ..TenantReport::default()
        };
        reports.insert(namespace, report);
    }
    for topic in report.topics.iter().take_while(|_| !tenants.all().is_empty()) {
        if let Some(own) = tenants.owner_of(&topic.name).and_then(|(namespace, _)| reports.get_mut(namespace)) {
            own.topics += 1;
            own.partitions += topic.partitions;
            own.bytes += topic.bytes.unwrap_or_default();
        }
    }
    reports.into_values().collect()
}
