//! An operator replica that runs no controller: what it offers, and when it takes over without the store.

use std::collections::BTreeMap;

use paceline_protocol::quorum::{Standby, StandbyId, VoterStatus, Voters};
use paceline_protocol::{BrokerId, ClusterId};

/// What a replica tells the active controller, by way of Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub id: StandbyId,
    /// It reaches a majority of the voters.
    pub is_ready: bool,
}

impl Offer {
    /// Whether the process that an epoch was reserved for under `id` will never use it.
    pub fn withdraws(self, id: StandbyId) -> bool {
        self.id.process == id.process && self.id.attempt > id.attempt
    }
}

/// The right to run one controller without the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub cluster: ClusterId,
    pub standby: Standby,
}

/// Watches the voters. Once it has given a reservation it is spent, and the next needs another `process`.
#[derive(Debug)]
pub struct Candidate(Offer);

impl Candidate {
    /// No two may share `process`.
    pub fn new(process: u64) -> Self {
        Self(Offer { id: StandbyId { process, attempt: 0 }, is_ready: false })
    }

    pub fn offer(&self) -> Offer {
        self.0
    }

    /// Takes the answers to one round of questions. The error is a reservation, to take over with now.
    ///
    /// With too few voters it could not take over, and only keeps the controller from committing by the store alone.
    /// So it then withdraws, if `can_publish` says that the controller will hear of that.
    pub fn review(mut self, answers: &BTreeMap<BrokerId, VoterStatus>, can_publish: bool) -> Result<Self, Reservation> {
        let among = |counts: &dyn Fn(&VoterStatus) -> bool| {
            Voters::from_iter(answers.iter().filter(|(_, it)| counts(it)).map(|(broker, it)| (*broker, it.vote.voter)))
        };
        let newest = answers.values().max_by_key(|status| status.vote.newest);
        if let Some(VoterStatus { cluster, quorum, .. }) = newest
            && let Some(standby) = quorum.standby.filter(|standby| standby.id == self.0.id)
            && quorum.is_majority(&among(&|status| status.lacks_controller && status.vote.promised < standby.epoch))
        {
            return Err(Reservation { cluster: *cluster, standby });
        }
        if newest.is_some_and(|newest| newest.quorum.is_majority(&among(&|_| true))) {
            self.0.is_ready = true;
        } else if self.0.is_ready && can_publish {
            (self.0.is_ready, self.0.id.attempt) = (false, self.0.id.attempt.saturating_add(1));
        }
        Ok(self)
    }
}
