//! Moves between a broker's two volumes.

use paceline_e2e::wait_for;
use paceline_protocol::admin::{Command, Outcome};
use paceline_protocol::{BrokerId, PartitionId};

use crate::hosts::Hosts;

/// Each of a broker's replicas is on its way to the volume that it was not on.
pub struct VolumeMoves {
    broker: usize,
    targets: Vec<(PartitionId, usize)>,
}

impl VolumeMoves {
    pub fn start(hosts: &Hosts, broker: usize) -> Self {
        let (metadata, id) = (hosts.metadata(), BrokerId(broker as i32));
        let own = metadata.partitions().filter_map(|(partition, state)| Some((partition, state.replica(id)?.volume)));
        let targets: Vec<_> = own.map(|(partition, slot)| (partition, 1 - usize::from(slot.0))).collect();
        let path = |slot: usize| hosts.volumes(broker)[slot].to_str().unwrap().to_owned();
        let moves = targets.iter().map(|(partition, slot)| (*partition, path(*slot))).collect();
        let outcome = hosts.command_controller(Command::MoveToVolumes { broker: id, moves });
        assert!(matches!(&outcome, Outcome::Partitions(all) if all.iter().all(|(_, one)| one.is_ok())), "{outcome:?}");
        Self { broker, targets }
    }

    /// Waits until each has one folder, on the volume that the controller names. Unless the broker has lost its volumes
    /// meanwhile, that must be the target.
    #[track_caller]
    pub fn finish(self, hosts: &Hosts, is_wiped: bool) {
        wait_for("the moves between volumes to end", || {
            let metadata = hosts.metadata();
            for (id, target) in &self.targets {
                let topic = &metadata.topics().find(|topic| topic.id == id.topic).unwrap().name;
                let replica = metadata.partition(*id).unwrap().replica(BrokerId(self.broker as i32)).unwrap();
                let (slot, folder) = (usize::from(replica.volume.0), hosts.replica(self.broker, topic, id.index)?);
                let has_arrived = replica.next_volume.is_none() && (slot == *target || is_wiped);
                if !has_arrived || !folder.starts_with(&hosts.volumes(self.broker)[slot]) {
                    return Err(format!("{} is {replica:?}", folder.display()));
                }
            }
            Ok(())
        });
    }
}
