//! Where new replicas go.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use paceline_protocol::metadata::{BrokerState, Metadata, Partition, Replica};
use paceline_protocol::{BrokerId, VolumeSlot};
use smallvec::SmallVec;

use crate::destination;
use crate::racks::{Rack, Racks};

/// One partition's replicas, the preferred leader first.
pub type Replicas = SmallVec<[Replica; 4]>;

/// Why partitions cannot be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error("the replication factor must be at least 1")]
    NoReplicas,
    #[error("the replication factor is {wanted}, but only {brokers} brokers can take replicas")]
    TooFewBrokers { wanted: usize, brokers: usize },
    #[error("no broker is running that could lead a new partition")]
    NoActiveBroker,
}

/// Places new partitions, and counts what it has placed.
///
/// Making one reads every partition of the cluster, and placing does not, so one should serve a whole run of topics.
#[derive(Clone, Debug)]
pub struct Placer {
    /// By broker ID.
    hosts: Vec<Host>,
    /// By rack: its replicas, and its brokers.
    rack_loads: Vec<(u64, u64)>,
    /// By leader, then follower. Evening these out spreads a failed broker's leaderships over all the others.
    pairs: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Host {
    id: BrokerId,
    rack: Rack,
    excluded: bool,
    down: bool,
    replicas: u32,
    leaders: u32,
    /// By slot: whether it is offline, and its replicas.
    volumes: Vec<(bool, u32)>,
}

impl Placer {
    /// Nothing is placed on the brokers in `excluded`.
    pub fn new(metadata: &Metadata, excluded: &BTreeSet<BrokerId>) -> Self {
        let racks = Racks::new(metadata);
        let hosts: Vec<_> = (metadata.brokers.iter())
            .map(|(id, broker)| Host {
                id: *id,
                rack: racks.of(*id),
                excluded: excluded.contains(id),
                down: broker.state != BrokerState::Active || !broker.volumes.iter().any(|volume| volume.online),
                replicas: 0,
                leaders: 0,
                volumes: broker.volumes.iter().map(|volume| (!volume.online, 0)).collect(),
            })
            .collect();
        let mut rack_loads = vec![(0, 0); racks.bound()];
        hosts.iter().filter(|host| !host.excluded).for_each(|host| rack_loads[host.rack].1 += 1);
        let mut placer = Self { pairs: vec![0; hosts.len() * hosts.len()], hosts, rack_loads };
        metadata.partitions().for_each(|(_, partition)| placer.count_existing(partition));
        placer
    }

    /// Places `partitions` new partitions, each on distinct brokers and as many racks as it can.
    ///
    /// A broker that is down is used only if the running ones are too few, and never as the preferred leader.
    pub fn place(&mut self, partitions: usize, replication_factor: usize) -> Result<Vec<Replicas>, PlacementError> {
        let usable = || self.hosts.iter().filter(|host| !host.excluded);
        if replication_factor == 0 {
            return Err(PlacementError::NoReplicas);
        }
        if usable().count() < replication_factor {
            return Err(PlacementError::TooFewBrokers { wanted: replication_factor, brokers: usable().count() });
        }
        if usable().all(|host| host.down) {
            return Err(PlacementError::NoActiveBroker);
        }
        Ok((0..partitions).map(|_| self.place_one(replication_factor)).collect())
    }

    /// Picks the volumes of a new partition whose brokers someone else chose.
    pub fn place_on(&mut self, brokers: &[BrokerId]) -> Replicas {
        self.count_leader(brokers);
        brokers.iter().map(|broker| self.add_replica(*broker)).collect()
    }

    /// Picks the online volume with the fewest replicas for one more on `broker`, such as one that a move adds.
    pub fn add_replica(&mut self, broker: BrokerId) -> Replica {
        let emptiest = |host: usize| (0..).zip(&self.hosts[host].volumes).min_by_key(|(_, volume)| **volume);
        let volume = VolumeSlot(self.position(broker).and_then(emptiest).map_or(0, |(slot, _)| slot));
        self.count_replica(broker, volume);
        Replica { broker, volume, ..Replica::default() }
    }

    fn place_one(&mut self, replication_factor: usize) -> Replicas {
        let mut chosen = SmallVec::<[usize; 4]>::new();
        while chosen.len() < replication_factor
            && let Some(next) = self.next_host(&chosen)
        {
            chosen.push(next);
        }
        let leader = (0..chosen.len()).min_by_key(|at| (self.hosts[chosen[*at]].down, self.hosts[chosen[*at]].leaders));
        chosen.swap(0, leader.unwrap_or(0));
        let (leader, width) = (chosen[0], self.hosts.len());
        chosen[1..].sort_by_key(|follower| (self.hosts[*follower].down, self.pairs[leader * width + follower]));
        let brokers: SmallVec<[BrokerId; 4]> = chosen.iter().map(|host| self.hosts[*host].id).collect();
        self.place_on(&brokers)
    }

    fn next_host(&self, chosen: &[usize]) -> Option<usize> {
        let candidates = self.hosts.iter().enumerate().filter(|(at, host)| !host.excluded && !chosen.contains(at));
        let best = match chosen.first() {
            None => candidates.min_by_key(|(_, host)| (host.down, host.replicas, host.leaders, self.rack_load(host))),
            // Followers come from the brokers that already lead most, which saves the others to lead what comes next.
            Some(first) => candidates.min_by_key(|(at, host)| {
                let neighbours = chosen.iter().filter(|other| self.hosts[**other].rack == host.rack).count();
                let pairs = self.pairs[first * self.hosts.len() + at];
                (host.down, neighbours, host.replicas, self.rack_load(host), Reverse(host.leaders), pairs)
            }),
        };
        best.map(|(at, _)| at)
    }

    /// Thousandths of a replica per broker.
    fn rack_load(&self, host: &Host) -> u64 {
        let (replicas, brokers) = self.rack_loads[host.rack];
        replicas * 1000 / brokers.max(1)
    }

    /// A moving partition counts where it is going.
    fn count_existing(&mut self, partition: &Partition) {
        let brokers = destination(partition);
        self.count_leader(&brokers);
        for replica in partition.replicas.iter().filter(|replica| brokers.contains(&replica.broker)) {
            self.count_replica(replica.broker, replica.next_volume.unwrap_or(replica.volume));
        }
    }

    fn count_leader(&mut self, brokers: &[BrokerId]) {
        let Some(leader) = brokers.first().and_then(|broker| self.position(*broker)) else { return };
        self.hosts[leader].leaders += 1;
        if let Some(successor) = brokers.get(1).and_then(|broker| self.position(*broker)) {
            self.pairs[leader * self.hosts.len() + successor] += 1;
        }
    }

    fn count_replica(&mut self, broker: BrokerId, volume: VolumeSlot) {
        let Some(host) = self.position(broker).map(|at| &mut self.hosts[at]) else { return };
        host.replicas += 1;
        self.rack_loads[host.rack].0 += u64::from(!host.excluded);
        if let Some((_, replicas)) = host.volumes.get_mut(usize::from(volume.0)) {
            *replicas += 1;
        }
    }

    fn position(&self, broker: BrokerId) -> Option<usize> {
        self.hosts.binary_search_by_key(&broker, |host| host.id).ok()
    }
}
