//! Racks as small numbers, which planning compares far more often than it could compare names.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Metadata;
use smallvec::SmallVec;

/// A rack's number. Brokers without a rack share one.
pub(crate) type Rack = usize;

/// The rack of every registered broker.
#[derive(Clone, Debug)]
pub(crate) struct Racks {
    by_broker: BTreeMap<BrokerId, Rack>,
    /// Named racks with a broker that takes replicas. A broker without a rack is no reason to move data.
    usable: usize,
}

impl Racks {
    pub const UNNAMED: Rack = 0;

    pub fn new(metadata: &Metadata) -> Self {
        let mut numbers = BTreeMap::new();
        let racks = metadata.brokers.iter().map(|(id, broker)| {
            let next = numbers.len() + 1;
            (*id, broker.rack.as_deref().map_or(Self::UNNAMED, |name| *numbers.entry(name).or_insert(next)))
        });
        let by_broker: BTreeMap<_, _> = racks.collect();
        let staying = by_broker.iter().filter(|(id, _)| metadata.cluster.policy.takes_replicas(**id));
        let usable: BTreeSet<_> = staying.map(|(_, rack)| *rack).filter(|rack| *rack != Self::UNNAMED).collect();
        Self { usable: usable.len(), by_broker }
    }

    pub fn of(&self, broker: BrokerId) -> Rack {
        self.by_broker.get(&broker).copied().unwrap_or(Self::UNNAMED)
    }

    /// How many racks these brokers are in.
    pub fn spread(&self, brokers: &[BrokerId]) -> usize {
        let racks: SmallVec<[Rack; 8]> = brokers.iter().map(|broker| self.of(*broker)).collect();
        (0..racks.len()).filter(|at| !racks[..*at].contains(&racks[*at])).count()
    }

    /// Whether replicas on these brokers are in fewer racks than they could be.
    pub fn violated_by(&self, brokers: &[BrokerId]) -> bool {
        self.spread(brokers) < brokers.len().min(self.usable)
    }

    /// One more than the highest rack number.
    pub fn bound(&self) -> usize {
        self.by_broker.values().max().map_or(0, |highest| *highest) + 1
    }
}
