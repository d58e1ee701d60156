//! A working copy of where replicas are, which a plan changes step by step.

use std::cmp::Reverse;

use paceline_protocol::metadata::{BrokerState, Brokers, Metadata, Partition};
use paceline_protocol::{BrokerId, PartitionId};
use smallvec::SmallVec;

use crate::racks::{Rack, Racks};
use crate::{Sizes, destination};

/// A position in [`Layout::hosts`].
pub(super) type HostIndex = usize;

type Hosts = SmallVec<[u32; 4]>;

/// One broker, and its share of the partitions that are being evened out.
#[derive(Debug, Default)]
pub(super) struct Host {
    pub id: BrokerId,
    pub rack: Rack,
    /// Whether replicas may stay or be put here.
    pub allowed: bool,
    pub down: bool,
    pub replicas: u32,
    pub leaders: u32,
    pub bytes: u64,
    /// Replicas that are not being evened out. They only break ties.
    pub other_replicas: u32,
}

/// One partition that may change.
#[derive(Debug)]
pub(super) struct Entry {
    pub bytes: u64,
    /// The preferred leader first.
    hosts: Hosts,
    original: Hosts,
}

/// What part a partition has in a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Movable,
    /// It stays, but is load that the others make up for.
    Fixed,
    Ignored,
}

#[derive(Debug)]
pub(super) struct Layout {
    /// By broker ID.
    pub hosts: Vec<Host>,
    pub entries: Vec<Entry>,
    /// By entry. They are apart to keep the entries small, which the search reads over and over.
    pub ids: Vec<PartitionId>,
}

impl Entry {
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = HostIndex> + Clone {
        self.hosts.iter().map(|host| *host as usize)
    }

    pub fn is_on(&self, host: HostIndex) -> bool {
        self.hosts().any(|other| other == host)
    }

    pub fn leader(&self) -> Option<HostIndex> {
        self.hosts().next()
    }

    pub fn began_on(&self, host: HostIndex) -> bool {
        self.original.iter().any(|other| *other as usize == host)
    }

    pub fn began_led_by(&self, host: HostIndex) -> bool {
        self.original.first().is_some_and(|first| *first as usize == host)
    }
}

impl Layout {
    pub fn new(
        metadata: &Metadata,
        sizes: &Sizes,
        allowed: impl Fn(BrokerId) -> bool,
        part: impl Fn(PartitionId, &Partition) -> Part,
    ) -> Self {
        let racks = Racks::new(metadata);
        let hosts = metadata.brokers.iter().map(|(id, broker)| Host {
            id: *id,
            rack: racks.of(*id),
            allowed: allowed(*id),
            down: broker.state == BrokerState::Fenced || !broker.volumes.iter().any(|volume| volume.online),
            ..Host::default()
        });
        let mut layout = Layout { hosts: hosts.collect(), entries: Vec::new(), ids: Vec::new() };
        for (id, partition) in metadata.partitions() {
            let position = |broker: &BrokerId| layout.hosts.binary_search_by_key(broker, |host| host.id).ok();
            let hosts: Option<Hosts> = destination(partition).iter().map(|at| position(at)?.try_into().ok()).collect();
            let Some(hosts) = hosts else { continue };
            let entry = Entry { bytes: sizes.get(&id).copied().unwrap_or(0), original: hosts.clone(), hosts };
            let part = part(id, partition);
            if part == Part::Ignored {
                entry.hosts().for_each(|host| layout.hosts[host].other_replicas += 1);
                continue;
            }
            tally(&mut layout.hosts, &entry, 1);
            if part == Part::Movable {
                layout.entries.push(entry);
                layout.ids.push(id);
            }
        }
        layout
    }

    pub fn allowed(&self) -> Vec<HostIndex> {
        (0..self.hosts.len()).filter(|host| self.hosts[*host].allowed).collect()
    }

    /// How many of the entry's replicas are in `host`'s rack, without the one on `except`.
    pub fn neighbours(&self, entry: usize, host: HostIndex, except: Option<HostIndex>) -> usize {
        let rack = self.hosts[host].rack;
        self.entries[entry].hosts().filter(|other| Some(*other) != except && self.hosts[*other].rack == rack).count()
    }

    /// Whether the replica on `from` can go to `to` and leave the spread over racks as good as it is.
    pub fn may_shift(&self, entry: usize, from: HostIndex, to: HostIndex) -> bool {
        !self.entries[entry].is_on(to)
            && self.neighbours(entry, to, Some(from)) <= self.neighbours(entry, from, Some(from))
    }

    /// The best broker for one more replica, or for the one on `instead_of`. Racks come before being up, since a move
    /// can wait for a broker, and a second move to mend the spread would copy everything again.
    pub fn best_host(&self, entry: usize, instead_of: Option<HostIndex>) -> Option<HostIndex> {
        let staying = self.entries[entry].hosts().filter(|at| Some(*at) != instead_of && self.hosts[*at].allowed);
        let in_rack: SmallVec<[Rack; 4]> = staying.map(|at| self.hosts[at].rack).collect();
        let free = self.hosts.iter().enumerate().filter(|(at, host)| host.allowed && !self.entries[entry].is_on(*at));
        let best = free.min_by_key(|(_, host)| {
            let neighbours = in_rack.iter().filter(|rack| **rack == host.rack).count();
            (neighbours, host.down, host.replicas, host.bytes, host.other_replicas)
        });
        best.map(|(at, _)| at)
    }

    /// The replica that adds least to the spread over racks. Among equals, `expendable` ones go first and the
    /// preferred leader last.
    pub fn worst_host(&self, entry: usize, expendable: impl Fn(BrokerId) -> bool) -> Option<HostIndex> {
        let worst = self.entries[entry].hosts().enumerate().max_by_key(|(position, at)| {
            let host = &self.hosts[*at];
            let crowded = self.neighbours(entry, *at, None);
            (!host.allowed, crowded, expendable(host.id), host.replicas, *position > 0, Reverse(*at))
        });
        worst.map(|(_, at)| at)
    }

    pub fn shift(&mut self, entry: usize, from: HostIndex, to: HostIndex) {
        self.edit(entry, |hosts| hosts.iter_mut().filter(|at| **at as usize == from).for_each(|at| *at = to as u32));
    }

    pub fn add(&mut self, entry: usize, host: HostIndex) {
        self.edit(entry, |hosts| hosts.push(host as u32));
    }

    pub fn remove(&mut self, entry: usize, host: HostIndex) {
        self.edit(entry, |hosts| hosts.retain(|at| *at as usize != host));
    }

    pub fn prefer(&mut self, entry: usize, leader: HostIndex) {
        self.edit(entry, |hosts| hosts.sort_by_key(|at| *at as usize != leader));
    }

    fn edit(&mut self, entry: usize, change: impl FnOnce(&mut Hosts)) {
        let entry = &mut self.entries[entry];
        tally(&mut self.hosts, entry, -1);
        change(&mut entry.hosts);
        tally(&mut self.hosts, entry, 1);
    }

    /// The partitions that have changed. Followers that stay keep their order.
    pub fn changes(&self) -> impl Iterator<Item = (PartitionId, Brokers)> {
        self.ids.iter().zip(&self.entries).filter_map(|(id, entry)| {
            let mut hosts = entry.hosts.clone();
            let rank = |host: &u32| entry.original.iter().position(|other| other == host).unwrap_or(usize::MAX);
            hosts.get_mut(1..)?.sort_by_key(rank);
            (hosts != entry.original).then(|| (*id, hosts.iter().map(|at| self.hosts[*at as usize].id).collect()))
        })
    }
}

fn tally(hosts: &mut [Host], entry: &Entry, sign: i32) {
    for (position, at) in entry.hosts().enumerate() {
        let host = &mut hosts[at];
        host.replicas = host.replicas.saturating_add_signed(sign);
        host.leaders = host.leaders.saturating_add_signed(if position == 0 { sign } else { 0 });
        host.bytes =
            if sign > 0 { host.bytes.saturating_add(entry.bytes) } else { host.bytes.saturating_sub(entry.bytes) };
    }
}
