//! A broker's part in committing decisions without the store.
//!
//! `stored` is always its committed metadata. A change gives a new [`Voter`], which counts only once it is on disk.

use std::sync::Arc;

use paceline_protocol::ControllerEpoch;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::quorum::{Proposal, Vote, VoterId, VoterState};

/// What it has promised and accepted.
#[derive(Clone, Debug, Default)]
pub struct Voter {
    state: VoterState,
    /// The result of the accepted proposal.
    accepted: Option<Arc<Metadata>>,
    is_saved: bool,
}

impl Voter {
    /// `found` has an entry for each of the broker's volumes, also for those that are offline. A vote may have reached
    /// any one alone, so unless all can be read the broker becomes another voter, with the ID `fresh`.
    pub fn from_volumes(found: &[Option<VoterState>], stored: Option<&Arc<Metadata>>, fresh: VoterId) -> Self {
        let readable = || found.iter().flatten();
        let mut state = readable().max_by_key(|state| state.vote.newest).cloned().unwrap_or_default();
        state.vote.promised = readable().map(|state| state.vote.promised).max().unwrap_or_default();
        let accepted = stored.zip(state.accepted.as_ref()).and_then(|(stored, proposal)| result(stored, proposal));
        let held = accepted.as_ref().or(stored).map(|newest| newest.version);
        let remembers = found.iter().all(|each| each.as_ref().is_some_and(|each| each.vote.voter == state.vote.voter))
            && held >= Some(state.vote.newest);
        if !remembers {
            state.vote.voter = fresh;
        }
        Self { state, accepted, is_saved: remembers }
    }

    pub fn newest<'a>(&'a self, stored: &'a Arc<Metadata>) -> &'a Arc<Metadata> {
        self.accepted.as_ref().filter(|accepted| accepted.version > stored.version).unwrap_or(stored)
    }

    pub fn vote(&self, stored: &Arc<Metadata>) -> Vote {
        let vote = self.current(stored);
        if self.is_saved { vote } else { Vote { voter: VoterId::UNSAVED, ..vote } }
    }

    /// For a change that no volume takes. A controller that has heard every voter starts on that, or a broker whose
    /// volumes have failed would wait for a controller that waits for it.
    pub fn unsaved(self) -> Self {
        Self { is_saved: false, ..self }
    }

    fn current(&self, stored: &Arc<Metadata>) -> Vote {
        let (newest, Vote { voter, promised, .. }) = (self.newest(stored).version, self.state.vote);
        Vote { voter, promised: promised.max(newest.controller_epoch), newest }
    }

    /// What to write.
    pub fn state(&self) -> &VoterState {
        &self.state
    }

    /// None if nothing changes.
    pub fn after_prepare(&self, stored: &Arc<Metadata>, epoch: ControllerEpoch) -> Option<Self> {
        let vote = self.current(stored);
        let accepted = self.accepted.clone().filter(|accepted| accepted.version > stored.version);
        let state = VoterState {
            vote: Vote { promised: vote.promised.max(epoch), ..vote },
            accepted: accepted.as_ref().and(self.state.accepted.clone()),
        };
        (epoch > self.state.vote.promised || !self.is_saved).then_some(Self { state, accepted, is_saved: true })
    }

    /// None if it is refused, or held already.
    pub fn after_proposal(&self, stored: &Arc<Metadata>, proposal: Proposal) -> Option<Self> {
        let (vote, newest) = (self.current(stored), proposal.version());
        if newest.controller_epoch < vote.promised || newest <= vote.newest {
            return None;
        }
        let accepted = Some(result(stored, &proposal)?);
        let vote = Vote { promised: newest.controller_epoch, newest, ..vote };
        Some(Self { state: VoterState { vote, accepted: Some(proposal) }, accepted, is_saved: true })
    }
}

/// None unless it can follow `stored`.
fn result(stored: &Metadata, proposal: &Proposal) -> Option<Arc<Metadata>> {
    let next = match proposal {
        Proposal::Whole(metadata) => metadata.clone(),
        Proposal::Delta(delta) => {
            let mut next = stored.clone();
            next.apply(delta).ok()?;
            Arc::new(next)
        }
    };
    (next.cluster.id == stored.cluster.id && next.version > stored.version).then_some(next)
}

#[cfg(test)]
mod tests {
    use paceline_protocol::delta::Delta;
    use paceline_protocol::metadata::Version;

    use super::*;

    fn version(epoch: u64, sequence: u64) -> Version {
        Version { controller_epoch: ControllerEpoch(epoch), sequence, branch: 0 }
    }

    fn committed(sequence: u64) -> Arc<Metadata> {
        let mut metadata = Metadata::default();
        metadata.version = version(1, sequence);
        Arc::new(metadata)
    }

    fn proposal(to: Version) -> Proposal {
        Proposal::Delta(Arc::new(Delta { from: version(1, 5), to, changes: Vec::new() }))
    }

    #[test]
    fn promise_shuts_out_lower_epochs_also_after_a_restart() {
        let (stored, new) = (committed(5), Voter::from_volumes(&[None], None, VoterId(7)));
        assert_eq!(new.vote(&stored).voter, VoterId::UNSAVED);
        let promised = new.after_prepare(&stored, ControllerEpoch(2)).unwrap();
        let voter = Voter::from_volumes(&[Some(promised.state().clone())], Some(&stored), VoterId(8));
        assert!(voter.after_proposal(&stored, proposal(version(1, 6))).is_none());
        let vote = voter.after_proposal(&stored, proposal(version(2, 6))).unwrap().vote(&stored);
        assert_eq!(vote, Vote { voter: VoterId(7), promised: ControllerEpoch(2), newest: version(2, 6) });
    }

    #[test]
    fn broker_that_may_have_forgotten_becomes_another_voter() {
        let stored = committed(5);
        let first = Voter::from_volumes(&[None], None, VoterId(7)).after_prepare(&stored, ControllerEpoch(1)).unwrap();
        let second = first.after_proposal(&stored, proposal(version(1, 6))).unwrap();
        let (first, second) = (Some(first.state().clone()), Some(second.state().clone()));
        let restarted =
            |found: &[_], stored: &Arc<Metadata>| Voter::from_volumes(found, Some(stored), VoterId(8)).current(stored);
        let whole = restarted(&[first.clone(), second.clone()], &stored);
        assert_eq!((whole.voter, whole.newest), (VoterId(7), version(1, 6)));
        assert_eq!(restarted(&[first, None], &stored).voter, VoterId(8));
        assert_eq!(restarted(&[second], &committed(4)).voter, VoterId(8));
    }
}
