//! The verdict on a cluster and its topics.

mod detail;
mod findings;

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::control::VolumeReport;
use paceline_protocol::metadata::{BrokerState, Brokers, Metadata, Partition, Topic};
use paceline_protocol::report::{
    BrokerPhase, BrokerReport, LISTED, PartitionCounts, ProblemKind, RackReport, Recovery, Report, TopicReport,
    VolumeDetail,
};
use paceline_protocol::{BrokerId, PartitionId, VolumeSlot};

pub use detail::topic_detail;
use findings::Findings;

use crate::racks::Racks;
use crate::{Sizes, destination, is_being_added};

/// What the controller knows beyond the metadata.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// It may name brokers that are expected but have never registered.
    pub brokers: BTreeMap<BrokerId, ObservedBroker>,
    /// Partitions whose ISR has shrunk repeatedly of late, and the brokers that fell out.
    pub flapping: BTreeMap<PartitionId, Vec<BrokerId>>,
    pub sizes: Sizes,
}

/// The latest news of one broker.
#[derive(Clone, Debug, Default)]
pub struct ObservedBroker {
    /// By slot.
    pub volumes: Vec<VolumeReport>,
    /// Set while it runs but is still recovering its logs.
    pub recovery: Option<Recovery>,
    /// Whether its process runs, if that is known while the controller cannot yet bring the metadata up to date.
    pub running: Option<bool>,
    /// It gets no leaderships back for now.
    pub flapping: bool,
    pub damaged: Vec<PartitionId>,
    /// Whether the object store works for it, if it has tried.
    pub object_store: Option<Result<(), String>>,
    /// The size of all its replicas.
    pub bytes: Option<u64>,
}

/// Everything in a report but its waits, reassignments and roll.
pub fn report(metadata: &Metadata, observed: &Observed) -> Report {
    let judge = Judge::new(metadata, observed);
    let mut findings = Findings::default();
    let mut counts = PartitionCounts::default();
    let mut by_name: Vec<_> = metadata.topics().collect();
    by_name.sort_by_key(|topic| &topic.name);
    let mut topics = Vec::with_capacity(by_name.len());
    for topic in &by_name {
        let (report, found) = judge.topic(topic);
        counts += report.health.counts;
        findings.merge(found);
        topics.push(report);
    }
    let brokers = broker_reports(metadata, observed);
    let racks = rack_reports(by_name.iter().map(|topic| &***topic), &brokers);
    findings.note_brokers(&brokers);
    let mut health = findings.health(metadata, counts);
    health.problems.extend(findings::rack_loss(&racks));
    let active = brokers.iter().filter(|broker| broker.state == BrokerPhase::Active);
    let tried =
        active.map(|broker| (broker.id, observed.brokers.get(&broker.id).and_then(|it| it.object_store.as_ref())));
    let tried = Vec::from_iter(tried.filter(|_| metadata.declared.has_had_object_store()));
    let object_store_works = !tried.is_empty() && tried.iter().all(|(_, outcome)| *outcome == Some(&Ok(())));
    if let Some(problem) = findings::object_store(&tried) {
        health.verdict = health.verdict.max(problem.kind.verdict());
        health.problems.push(problem);
    }
    health.problems.sort_by_key(|problem| problem.kind);
    Report {
        cluster_id: metadata.cluster.id,
        controller_epoch: metadata.version.controller_epoch,
        format: metadata.cluster.format,
        health,
        brokers,
        racks,
        topics,
        object_store_works,
        ..Report::default()
    }
}

struct Judge<'a> {
    metadata: &'a Metadata,
    observed: &'a Observed,
    racks: Racks,
    damaged: BTreeMap<PartitionId, Vec<BrokerId>>,
    full: BTreeSet<(BrokerId, VolumeSlot)>,
}

impl<'a> Judge<'a> {
    fn new(metadata: &'a Metadata, observed: &'a Observed) -> Self {
        let mut damaged = BTreeMap::<_, Vec<_>>::new();
        let mut full = BTreeSet::new();
        for (id, broker) in &observed.brokers {
            broker.damaged.iter().for_each(|partition| damaged.entry(*partition).or_default().push(*id));
            let slots = (0..).zip(&broker.volumes).filter(|(_, volume)| volume.full);
            full.extend(slots.map(|(slot, _)| (*id, VolumeSlot(slot))));
        }
        Self { metadata, observed, racks: Racks::new(metadata), damaged, full }
    }

    fn topic(&self, topic: &Topic) -> (TopicReport, Findings) {
        let mut findings = Findings::default();
        let mut counts = PartitionCounts::default();
        for (id, partition) in topic.indexed() {
            self.partition(id, partition, &mut counts, |kind, brokers| {
                findings.note(kind, || format!("{}-{}", topic.name, id.index), brokers);
            });
        }
        let all = PartitionId { topic: topic.id, index: 0 }..=PartitionId { topic: topic.id, index: i32::MAX };
        let first = topic.partitions.first();
        let health = findings.health(self.metadata, counts);
        let report = TopicReport {
            name: topic.name.to_string(),
            id: topic.id,
            internal: topic.is_internal(),
            resource: topic.settings.owner.as_ref().map(|owner| owner.resource.name.clone()),
            partitions: counts.partitions,
            replication_factor: first.and_then(|first| destination(first).len().try_into().ok()).unwrap_or(0),
            min_isr: first.map_or(0, |first| first.min_isr),
            bytes: self.observed.sizes.range(all).map(|(_, bytes)| *bytes).reduce(u64::saturating_add),
            health,
        };
        (report, findings)
    }

    fn partition(
        &self,
        id: PartitionId,
        partition: &Partition,
        counts: &mut PartitionCounts,
        mut note: impl FnMut(ProblemKind, &[BrokerId]),
    ) {
        counts.partitions += 1;
        counts.moving += u32::from(partition.movement.is_some());
        let missing: Vec<_> = partition.brokers().filter(|broker| is_out_of_sync(partition, *broker)).collect();
        if partition.leader.is_none() {
            counts.offline += 1;
            let down = partition.replicas.iter().filter(|replica| !self.metadata.is_available(replica));
            note(ProblemKind::Offline, &Vec::from_iter(down.map(|replica| replica.broker)));
        } else {
            if partition.is_under_min_isr() {
                counts.under_min_isr += 1;
                note(ProblemKind::UnderMinIsr, &missing);
            }
            counts.at_min_isr += u32::from(partition.isr.len() == usize::from(partition.min_isr));
            if !missing.is_empty() {
                counts.under_replicated += 1;
                note(ProblemKind::UnderReplicated, &missing);
            }
            // A demoted broker is off its leaderships because someone wants it so.
            let preferred = partition.brokers().next().filter(|first| !self.metadata.cluster.policy.is_demoted(*first));
            if let Some(preferred) = preferred.filter(|_| partition.movement.is_none())
                && partition.leader != Some(preferred)
            {
                counts.off_preferred_leader += 1;
                note(ProblemKind::OffPreferredLeader, &[preferred]);
            }
        }
        if let Some(brokers) = self.observed.flapping.get(&id) {
            counts.flapping += 1;
            note(ProblemKind::Flapping, brokers);
        }
        if let Some(brokers) = self.damaged.get(&id) {
            note(ProblemKind::Damaged, brokers);
        }
        let full = partition.replicas.iter().filter(|replica| self.full.contains(&(replica.broker, replica.volume)));
        if let full @ [_, ..] = &Vec::from_iter(full.map(|replica| replica.broker))[..] {
            note(ProblemKind::VolumeFull, full);
        }
        let placed: Brokers = partition.brokers().filter(|broker| !is_being_added(partition, *broker)).collect();
        if self.racks.violated_by(&placed) {
            counts.racks_violated += 1;
            note(ProblemKind::RacksViolated, &[]);
        }
    }
}

fn is_out_of_sync(partition: &Partition, broker: BrokerId) -> bool {
    !partition.isr.contains(&broker) && !is_being_added(partition, broker)
}

fn broker_reports(metadata: &Metadata, observed: &Observed) -> Vec<BrokerReport> {
    let ids = metadata.brokers.keys().chain(observed.brokers.keys());
    let mut reports: BTreeMap<_, _> = ids.map(|id| (*id, broker_report(metadata, observed, *id))).collect();
    for (_, partition) in metadata.partitions() {
        for (position, replica) in partition.replicas.iter().enumerate() {
            let Some(report) = reports.get_mut(&replica.broker) else { continue };
            report.replicas += 1;
            report.leaders += u32::from(partition.leader == Some(replica.broker));
            report.preferred_leaders += u32::from(position == 0);
            report.out_of_sync += u32::from(is_out_of_sync(partition, replica.broker));
            report.refilling += u32::from(replica.refilling);
            if let Some(volume) = report.volumes.get_mut(usize::from(replica.volume.0)) {
                volume.replicas += 1;
            }
        }
    }
    reports.into_values().collect()
}

fn broker_report(metadata: &Metadata, observed: &Observed, id: BrokerId) -> BrokerReport {
    let broker = metadata.brokers.get(&id).cloned().unwrap_or_default();
    let seen = observed.brokers.get(&id);
    let (recovery, running) = (seen.and_then(|seen| seen.recovery), seen.and_then(|seen| seen.running));
    let volumes = (0..).zip(&broker.volumes).map(|(slot, volume)| {
        let news = seen.and_then(|seen| seen.volumes.get(usize::from(slot))).cloned().unwrap_or_default();
        VolumeDetail {
            slot: VolumeSlot(slot),
            path: news.path,
            online: volume.online,
            full: news.full,
            replicas: 0,
            total_bytes: news.total_bytes,
            free_bytes: news.free_bytes,
        }
    });
    let clients = &broker.addresses.clients;
    BrokerReport {
        id,
        state: match broker.state {
            _ if running == Some(true) => BrokerPhase::Active,
            _ if running == Some(false) => BrokerPhase::Down,
            BrokerState::Active => BrokerPhase::Active,
            BrokerState::Stopping => BrokerPhase::Stopping,
            BrokerState::Fenced if recovery.is_some() => BrokerPhase::Recovering,
            BrokerState::Fenced => BrokerPhase::Down,
        },
        address: clients.get("plain").or(clients.values().next()).map(ToString::to_string),
        bytes: seen.and_then(|seen| seen.bytes),
        volumes: volumes.collect(),
        recovery,
        demoted: metadata.cluster.policy.is_demoted(id),
        leaving: metadata.cluster.policy.is_leaving(id),
        evacuated: metadata.cluster.policy.evacuated.contains(&id),
        flapping: seen.is_some_and(|seen| seen.flapping),
        rack: broker.rack,
        ..BrokerReport::default()
    }
}

fn rack_reports<'a>(topics: impl Iterator<Item = &'a Topic>, brokers: &[BrokerReport]) -> Vec<RackReport> {
    let names: BTreeSet<_> = brokers.iter().filter_map(|broker| broker.rack.as_ref()).collect();
    let mut racks: Vec<_> =
        names.iter().map(|name| RackReport { name: name.to_string(), ..Default::default() }).collect();
    let mut rack_of = BTreeMap::new();
    for broker in brokers {
        let Some(at) = names.iter().position(|name| broker.rack.as_ref() == Some(name)) else { continue };
        rack_of.insert(broker.id, at);
        racks[at].brokers.push(broker.id);
        racks[at].replicas += broker.replicas;
        racks[at].leaders += broker.leaders;
    }
    let mut held = Vec::new();
    for topic in topics {
        for partition in &topic.partitions {
            let replicas = destination(partition);
            held.clear();
            held.extend(replicas.iter().filter_map(|broker| rack_of.get(broker).copied()));
            held.sort_unstable();
            for lost in held.chunk_by(PartialEq::eq) {
                if replicas.len() - lost.len() < usize::from(partition.min_isr) {
                    let rack = &mut racks[lost[0]];
                    rack.stops_writes += 1;
                    let named = &mut rack.stopped_topics;
                    if named.len() < LISTED && named.last().is_none_or(|last| **last != *topic.name) {
                        named.push(topic.name.to_string());
                    }
                }
            }
        }
    }
    racks
}
