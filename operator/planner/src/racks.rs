//! Racks as small numbers, which planning compares far more often than it could compare names.

use std::collections::BTreeMap;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Metadata;

/// A rack's number. Brokers without a rack share one.
pub(crate) type Rack = usize;

/// The rack of every registered broker.
#[derive(Clone, Debug)]
pub(crate) struct Racks(BTreeMap<BrokerId, Rack>);

impl Racks {
    pub const UNNAMED: Rack = 0;

    pub fn new(metadata: &Metadata) -> Self {
        let mut numbers = BTreeMap::new();
        let racks = metadata.brokers.iter().map(|(id, broker)| {
            let next = numbers.len() + 1;
            (*id, broker.rack.as_deref().map_or(Self::UNNAMED, |name| *numbers.entry(name).or_insert(next)))
        });
        Self(racks.collect())
    }

    pub fn of(&self, broker: BrokerId) -> Rack {
        self.0.get(&broker).copied().unwrap_or(Self::UNNAMED)
    }

    /// One more than the highest rack number.
    pub fn bound(&self) -> usize {
        self.0.values().max().map_or(0, |highest| *highest) + 1
    }
}
