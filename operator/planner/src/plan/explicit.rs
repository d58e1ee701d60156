//! Checks a plan that someone wrote.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::reassignment::Assignment;
use paceline_protocol::{BrokerId, PartitionId, VolumeSlot};

use super::{Plan, PlanError, Planner};

/// The `logDirs` entry that leaves the choice of volume open.
const ANY_VOLUME: &str = "any";

impl Planner<'_> {
    /// Turns explicit entries into a plan, or names the first that is wrong. `paths` has each broker's volumes by slot.
    ///
    /// An entry that changes nothing stays in the plan, so that it pins its partition and takes its turn.
    pub fn check(&self, entries: &[Assignment], paths: &BTreeMap<BrokerId, Vec<String>>) -> Result<Plan, PlanError> {
        let mut seen = BTreeSet::new();
        let mut moves = Vec::with_capacity(entries.len());
        for (index, entry) in entries.iter().enumerate() {
            let refuse =
                |cause| PlanError::Entry { index, topic: entry.topic.clone(), partition: entry.partition, cause };
            let id = self.check_replicas(entry).map_err(refuse)?;
            if !seen.insert(id) {
                return Err(refuse("an earlier entry names the same partition".into()));
            }
            let volumes = volumes(entry, paths).map_err(refuse)?;
            moves.push(self.planned_move(id, entry.replicas.clone(), volumes));
        }
        Ok(self.describe(moves))
    }

    fn check_replicas(&self, entry: &Assignment) -> Result<PartitionId, String> {
        let topic = self.metadata.topic_named(&entry.topic).ok_or("there is no such topic")?;
        let partition = topic
            .partition(entry.partition)
            .ok_or_else(|| format!("the topic's partitions are 0 to {}", topic.partitions.len().saturating_sub(1)))?;
        if entry.replicas.is_empty() {
            return Err("it has no replicas".into());
        }
        for (position, broker) in entry.replicas.iter().enumerate() {
            if entry.replicas[..position].contains(broker) {
                return Err(format!("broker {broker} is named twice"));
            }
            if !self.metadata.brokers.contains_key(broker) {
                return Err(format!("there is no broker {broker}"));
            }
            let policy = &self.metadata.cluster.policy;
            if !policy.takes_replicas(*broker) && partition.replica(*broker).is_none() {
                let state = if policy.is_leaving(*broker) { "leaving the cluster" } else { "evacuated" };
                return Err(format!("broker {broker} is {state}"));
            }
        }
        if let Some(owner) = &topic.settings.owner {
            let declared = owner.replication_factor.and_then(|factor| usize::try_from(factor).ok());
            if let Some(declared) = declared.filter(|declared| *declared != entry.replicas.len()) {
                let (count, name) = (entry.replicas.len(), &owner.resource.name);
                return Err(format!(
                    "it has {count} replicas, but Topic {name} declares a replicationFactor of {declared}"
                ));
            }
        }
        Ok(PartitionId { topic: topic.id, index: entry.partition })
    }
}

fn volumes(entry: &Assignment, paths: &BTreeMap<BrokerId, Vec<String>>) -> Result<Vec<(BrokerId, VolumeSlot)>, String> {
    if !entry.log_dirs.is_empty() && entry.log_dirs.len() != entry.replicas.len() {
        return Err(format!("it has {} logDirs for {} replicas", entry.log_dirs.len(), entry.replicas.len()));
    }
    let chosen = entry.replicas.iter().zip(&entry.log_dirs).filter(|(_, path)| *path != ANY_VOLUME);
    let slots = chosen.map(|(broker, path)| {
        let known = paths.get(broker).map_or(&[][..], Vec::as_slice);
        let slot = (0..).zip(known).find(|(_, other)| other.trim_end_matches('/') == path.trim_end_matches('/'));
        slot.map(|(slot, _)| (*broker, VolumeSlot(slot)))
            .ok_or_else(|| format!("broker {broker} has no volume {path:?}; it is known to have {known:?}"))
    });
    slots.collect()
}
