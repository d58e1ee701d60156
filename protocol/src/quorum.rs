//! Committing on the brokers' disks while the store does not answer.
//!
//! It is Vertical Paxos: the store gives out the controller epochs and names the voters, and a controller has the voters
//! promise its epoch and accept its proposals. None of it is used before format 2. `docs/failover.md` has the rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::delta::Delta;
use crate::metadata::{Metadata, Version};
use crate::{BrokerId, ClusterId, ControllerEpoch};

/// A broker draws a new one whenever it may have forgotten a promise, much like a directory ID in KIP-853.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VoterId(pub u64);

impl VoterId {
    /// Stands in a vote that its broker could not save. It counts for no quorum.
    pub const UNSAVED: Self = Self(0);
}

pub type Voters = BTreeMap<BrokerId, VoterId>;

/// Who can commit without the store, and who can take over without it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quorum {
    pub voters: Voters,
    /// For one decision after a change of voters, every quorum must be one of these too.
    pub former_voters: Voters,
    pub standby: Option<Standby>,
    /// No controller that starts through the store takes this epoch, or a lower one.
    pub reserved_epoch: ControllerEpoch,
    /// Set if the brokers committed this state. The store lacks that earlier one only if it has been restored.
    pub unstored_since: Option<Version>,
}

/// An operator process that offers to take over. With a higher `attempt`, it gives up what earlier ones were granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandbyId {
    pub process: u64,
    pub attempt: u32,
}

/// An epoch that is set aside for one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standby {
    pub id: StandbyId,
    pub epoch: ControllerEpoch,
    /// What the store held then.
    pub since: Version,
}

/// A state that is not known to be committed. A broker saves it, and does not act on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Proposal {
    /// It follows the broker's committed metadata.
    Delta(Arc<Delta>),
    Whole(Arc<Metadata>),
}

/// What a broker has on disk as a voter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub voter: VoterId,
    /// It accepts no proposal of a lower epoch.
    pub promised: ControllerEpoch,
    /// The newest state that it holds, committed or only accepted.
    pub newest: Version,
}

/// The file in which a broker keeps that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VoterState {
    pub vote: Vote,
    pub accepted: Option<Proposal>,
}

/// What a broker tells a standby.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VoterStatus {
    pub cluster: ClusterId,
    pub vote: Vote,
    /// That of its newest state.
    pub quorum: Quorum,
    /// It has heard from no controller for a session timeout.
    pub lacks_controller: bool,
}

impl Proposal {
    pub fn version(&self) -> Version {
        match self {
            Self::Delta(delta) => delta.to,
            Self::Whole(metadata) => metadata.version,
        }
    }
}

impl Quorum {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// The voters and the former ones. A broker may come twice.
    pub fn members(&self) -> impl Iterator<Item = BrokerId> {
        self.voters.keys().chain(self.former_voters.keys()).copied()
    }

    /// Whether more than half of the voters are `among` these. Never if there are no voters.
    pub fn is_majority(&self, among: &Voters) -> bool {
        !self.voters.is_empty() && self.counts(among).all(|(present, all)| present * 2 > all)
    }

    /// Whether at least half are, so that every majority includes one of them.
    pub fn is_half(&self, among: &Voters) -> bool {
        self.counts(among).all(|(present, all)| present * 2 >= all)
    }

    fn counts(&self, among: &Voters) -> impl Iterator<Item = (usize, usize)> {
        let present = |set: &Voters| set.iter().filter(|(broker, id)| among.get(broker) == Some(id)).count();
        [&self.voters, &self.former_voters]
            .into_iter()
            .filter(|set| !set.is_empty())
            .map(move |set| (present(set), set.len()))
    }
}
