//! Whether a broker can stop without stopping writes.

use std::collections::BTreeSet;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata, Partition, Replica};
use paceline_protocol::report::LISTED;

use crate::is_being_added;
use crate::words::{brokers_are, some_of};

/// What stands in the way of stopping one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopSafety {
    /// Partitions that would go below min ISR or offline, and would not with their other replicas in sync.
    pub blocked: u32,
    /// Some of them, each as `TOPIC-INDEX`.
    pub examples: Vec<String>,
    /// The brokers whose replicas those partitions wait for.
    pub waiting_for: BTreeSet<BrokerId>,
    /// Partitions that are short of replicas already, and whose ISR this broker could join.
    pub needed_by: u32,
    /// Its topics that can spare no replica: they have just one, or their min ISR is their replication factor.
    pub never_safe: BTreeSet<String>,
}

impl StopSafety {
    /// Whether nothing is gained by waiting. Topics in `never_safe` still refuse writes during the stop.
    pub fn is_safe(&self) -> bool {
        self.blocked == 0
    }

    /// Names the blocking partitions and brokers, in one line.
    pub fn reason(&self) -> String {
        let partitions = some_of(&self.examples, self.blocked as usize);
        let brokers = Vec::from_iter(self.waiting_for.iter().copied());
        format!("{partitions} would go below min ISR while {} out of sync", brokers_are(&brokers))
    }
}

/// What stopping `broker` now would do.
pub fn stop_safety(metadata: &Metadata, broker: BrokerId) -> StopSafety {
    let mut safety = StopSafety::default();
    for topic in metadata.topics() {
        for (id, partition) in topic.indexed().filter(|(_, partition)| partition.replica(broker).is_some()) {
            let floor = floor(partition);
            if floor < usize::from(partition.min_isr) && !safety.never_safe.contains(&*topic.name) {
                safety.never_safe.insert(topic.name.to_string());
            }
            let others = || partition.replicas.iter().filter(|replica| replica.broker != broker);
            if others().filter(|replica| serves(metadata, partition, replica)).count() >= floor {
                continue;
            }
            if !partition.isr.contains(&broker) {
                safety.needed_by += 1;
                continue;
            }
            safety.blocked += 1;
            if safety.examples.len() < LISTED {
                safety.examples.push(format!("{}-{}", topic.name, id.index));
            }
            let missing = others().filter(|replica| !serves(metadata, partition, replica));
            safety.waiting_for.extend(missing.map(|replica| replica.broker));
        }
    }
    safety
}

/// Whether all the brokers of `rack` could stop together.
pub(crate) fn may_stop_rack(metadata: &Metadata, rack: &str) -> bool {
    let is_inside = |broker: BrokerId| metadata.brokers.get(&broker).and_then(|it| it.rack.as_deref()) == Some(rack);
    metadata.partitions().all(|(_, partition)| {
        let outside = partition.replicas.iter().filter(|replica| !is_inside(replica.broker));
        !partition.brokers().any(is_inside)
            || outside.filter(|replica| serves(metadata, partition, replica)).count() >= floor(partition)
    })
}

/// Whether any one broker could be evicted now. A disruption budget cannot tell brokers apart, so it must hold for all.
pub fn may_evict_any(metadata: &Metadata) -> bool {
    metadata.brokers.values().all(|broker| broker.state == BrokerState::Active)
        && metadata.partitions().all(|(_, partition)| {
            let serving = partition.replicas.iter().filter(|replica| serves(metadata, partition, replica)).count();
            serving == 0 || serving > floor(partition)
        })
}

/// The in-sync replicas that a stop must leave: min ISR, or all the others where that cannot be had.
fn floor(partition: &Partition) -> usize {
    let replicas = partition.brokers().filter(|broker| !is_being_added(partition, *broker)).count();
    usize::from(partition.min_isr).min(replicas.saturating_sub(1))
}

fn serves(metadata: &Metadata, partition: &Partition, replica: &Replica) -> bool {
    partition.isr.contains(&replica.broker) && metadata.is_available(replica)
}
