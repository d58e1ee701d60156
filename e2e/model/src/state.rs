//! What the store, the brokers and the controllers hold.

use arrayvec::ArrayVec;

pub const MOST_BROKERS: usize = 4;

/// A set of brokers, each with its voter ID, which is 0 before its volume is wiped and 1 after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Voters(u8);

impl Voters {
    pub fn with(self, broker: usize, id: u8) -> Self {
        Self(self.0 | 1 << (broker + MOST_BROKERS * usize::from(id)))
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn common(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// One version of the metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Metadata {
    /// The controller epoch and the sequence.
    pub version: (u8, u8),
    /// One bit for each decision in its history.
    pub decisions: u8,
    pub voters: Voters,
    pub former_voters: Option<Voters>,
    /// A controller, and the epoch that is reserved for it.
    pub standby: Option<(u8, u8)>,
    pub reserved_epoch: u8,
}

/// The store's content, or a write that is on its way there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stored {
    pub metadata: Metadata,
    /// A takeover raises it, and leaves the metadata alone.
    pub writer_epoch: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Broker {
    pub id: u8,
    pub promised: u8,
    pub accepted: Option<Metadata>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Store,
    Brokers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Proposal {
    pub metadata: Metadata,
    pub way: Way,
    /// No broker hears of it before the store has it.
    pub needs_store: bool,
    pub is_stored: bool,
    pub accepted_by: Voters,
}

/// A controller that has crashed is one that takes no more steps, or that starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Controller {
    /// It may use an epoch that was reserved for it.
    Standby,
    /// It has said that it never will.
    Withdrawn,
    Starting {
        epoch: u8,
        loaded: Option<Metadata>,
        newest: Option<Metadata>,
        promised_by: Voters,
    },
    Active {
        epoch: u8,
        sequence: u8,
        committed: Option<Metadata>,
        proposal: Option<Proposal>,
    },
}

/// The whole system.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub store: Stored,
    pub is_store_down: bool,
    /// Any of them may land, however late, until the store changes.
    pub writes: ArrayVec<Stored, 8>,
    pub brokers: ArrayVec<Broker, MOST_BROKERS>,
    pub controllers: [Controller; 2],
    /// The version and the decisions of the newest state that a controller has taken for committed.
    pub committed: ((u8, u8), u8),
    /// That state lacks a decision of an older one, or shares its version with another.
    pub has_undone: bool,
    pub decisions: u8,
    pub takeovers: u8,
    /// Which controllers have committed a decision that they made while the store was down.
    pub has_gone_on: [bool; 2],
}
