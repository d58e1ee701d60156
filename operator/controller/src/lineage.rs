//! The terms that a state remembers, and how to make one state of those that brokers hold.

use std::sync::Arc;

use paceline_protocol::ControllerEpoch;
use paceline_protocol::delta::Change;
use paceline_protocol::lineage::{LINEAGE_TERMS, SEQUENCE_JUMP};
pub(crate) use paceline_protocol::lineage::{includes, same_term};
use paceline_protocol::metadata::{Metadata, Partition, Topic, Version};

/// Jumps are far more than the decisions that could have been committed, yet reached no broker that reports.
const EPOCH_JUMP: i32 = 1000;
const CONTROLLER_EPOCH_JUMP: u64 = 100;
const PRODUCER_ID_JUMP: i64 = 1_000_000_000;

/// The newest version of `state`'s history that a broker could have been told.
pub(crate) fn last_told(state: &Metadata) -> Version {
    let before = state.cluster.lineage.last().copied().unwrap_or_default();
    if state.cluster.unverified { before } else { state.version }
}

/// Records that the term of `end` went at least that far.
pub(crate) fn extend(lineage: &mut Vec<Version>, end: Version) {
    match lineage.iter_mut().find(|known| same_term(**known, end)) {
        Some(known) => *known = end.max(*known),
        None => lineage.push(end),
    }
    lineage.sort_by_key(|version| (version.sequence, *version));
    lineage.drain(..lineage.len().saturating_sub(LINEAGE_TERMS));
}

/// An epoch above any that a standby of `tips` could use, and below that of their merge. None if they have no voters.
pub(crate) fn epoch_above_standbys(tips: &[Arc<Metadata>], floor: Version) -> Option<ControllerEpoch> {
    let with_voters = tips.iter().filter(|tip| !tip.cluster.quorum.is_unused());
    let used = with_voters.max_by_key(|tip| last_told(tip))?;
    let highest = used.cluster.quorum.reserved_epoch.max(used.version.controller_epoch).max(floor.controller_epoch);
    Some(ControllerEpoch(highest.0 + CONTROLLER_EPOCH_JUMP / 2))
}

/// One state that follows all of `tips`, none of which includes another, with every epoch above theirs and `floor`.
pub(crate) fn merge(tips: &[Arc<Metadata>], floor: Version) -> Metadata {
    let mut tips = Vec::from_iter(tips);
    tips.sort_by_key(|tip| last_told(tip));
    let mut merged = tips.pop().map(|newest| Metadata::clone(newest)).unwrap_or_default();
    let end = last_told(&merged);
    extend(&mut merged.cluster.lineage, end);
    tips.into_iter().rev().for_each(|fork| absorb(&mut merged, fork));

    for mut topic in Vec::from_iter(merged.topics().map(|topic| Topic::clone(topic))) {
        for partition in &mut topic.partitions {
            partition.leader_epoch.0 = partition.leader_epoch.0.saturating_add(EPOCH_JUMP);
            partition.epoch.0 = partition.epoch.0.saturating_add(EPOCH_JUMP);
        }
        merged.change(&Change::CreateTopic(Arc::new(topic)));
    }
    merged.cluster.next_producer_id += PRODUCER_ID_JUMP;
    let reserved = std::mem::take(&mut merged.cluster.quorum).reserved_epoch;
    merged.version.controller_epoch = merged.version.controller_epoch.max(reserved);
    merged.version.controller_epoch = merged.version.controller_epoch.max(floor.controller_epoch);
    merged.version.controller_epoch.0 += CONTROLLER_EPOCH_JUMP;
    merged.version.sequence = merged.version.sequence.max(floor.sequence) + SEQUENCE_JUMP;
    merged
}

/// Adds a history that went another way. Nothing is deleted that either side still has, and where the two disagree
/// about a partition, neither is believed: its replicas' logs are compared.
fn absorb(merged: &mut Metadata, fork: &Metadata) {
    for end in fork.cluster.lineage.iter().copied().chain([last_told(fork)]) {
        extend(&mut merged.cluster.lineage, end);
    }
    merged.version.sequence = merged.version.sequence.max(fork.version.sequence);
    merged.cluster.format = merged.cluster.format.max(fork.cluster.format);
    merged.cluster.next_producer_id = merged.cluster.next_producer_id.max(fork.cluster.next_producer_id);
    for (id, broker) in &fork.brokers {
        if merged.brokers.get(id).is_none_or(|known| known.epoch < broker.epoch) {
            merged.brokers.insert(*id, broker.clone());
        }
    }

    // Of two topics with one name the newer history's stays. Brokers set the other aside, since it has no tombstone.
    let theirs = fork.topics().filter(|topic| merged.topic_named(&topic.name).is_none());
    for mut topic in Vec::from_iter(merged.topics().chain(theirs).map(|topic| Topic::clone(topic))) {
        let sides =
            [merged.topic(topic.id), fork.topic(topic.id)].map(|side| side.map_or(&[][..], |it| &it.partitions));
        let count = sides[0].len().max(sides[1].len());
        topic.partitions = (0..count).filter_map(|index| reconcile(sides[0].get(index), sides[1].get(index))).collect();
        merged.change(&Change::CreateTopic(Arc::new(topic)));
    }
    let tombstones = merged.tombstones.union(&fork.tombstones);
    merged.tombstones =
        tombstones.filter(|id| merged.topic(**id).is_none() && fork.topic(**id).is_none()).copied().collect();
}

fn reconcile(ours: Option<&Partition>, theirs: Option<&Partition>) -> Option<Partition> {
    let mut partition = ours.or(theirs)?.clone();
    if ours == theirs {
        return Some(partition);
    }
    if let Some(theirs) = theirs {
        partition.leader_epoch = partition.leader_epoch.max(theirs.leader_epoch);
        partition.epoch = partition.epoch.max(theirs.epoch);
        for replica in &theirs.replicas {
            if partition.replica(replica.broker).is_none() {
                partition.replicas.push(*replica);
            }
        }
    }
    partition.leader = None;
    partition.isr.clear();
    partition.elr.clear();
    partition.movement = None;
    partition.fewest_copies = Some(1);
    Some(partition)
}
