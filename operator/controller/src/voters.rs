//! Who the voters and the standby are, and the voters' promises.

use std::sync::Arc;

use paceline_protocol::control::ToBroker;
use paceline_protocol::encoding::Format;
use paceline_protocol::metadata::{BrokerState, Metadata, Version};
use paceline_protocol::quorum::{Standby, Vote, VoterId, Voters};
use paceline_protocol::{BrokerId, ClusterId, ControllerEpoch, Moment};

use crate::controller::Stage;
use crate::quorum::ASK_AGAIN;
use crate::{Controller, Effect, Offer, lineage};

impl Controller {
    /// What another operator replica offers now, if one does.
    pub fn handle_offer(&mut self, offer: Option<Offer>, now: Moment) {
        self.advance(now);
        self.offer = offer;
    }

    fn votes(&self) -> impl Iterator<Item = (BrokerId, Vote)> {
        self.peers.iter().filter_map(|(broker, peer)| Some((*broker, peer.session.as_ref()?.vote?)))
    }

    /// The brokers that are connected and have promised this controller's epoch.
    pub(crate) fn promises(&self) -> Voters {
        let own = self.votes().filter(|(_, vote)| vote.promised == self.draft.epoch());
        own.map(|(broker, vote)| (broker, vote.voter)).collect()
    }

    /// The epoch that brokers are to promise: this controller's once that is sure, or one that shuts out the standby of
    /// a store that has been lost.
    pub(crate) fn epoch_to_promise(&self) -> Option<(ClusterId, ControllerEpoch)> {
        if self.stage == Stage::Rebuilding {
            return self.cluster_to_rebuild().zip(lineage::epoch_above_standbys(&self.tips(), self.draft.version));
        }
        let epoch = self.draft.epoch();
        let stored =
            self.committed.as_ref().filter(|it| it.format() >= Format::SECOND && it.version.controller_epoch == epoch);
        let cluster = self.reservation.map(|reservation| reservation.cluster).or(stored.map(|it| it.cluster.id));
        cluster.filter(|_| matches!(self.stage, Stage::Verifying | Stage::Active)).map(|cluster| (cluster, epoch))
    }

    /// Asks for the promises that are missing.
    pub(crate) fn prepare(&mut self) {
        let Some((cluster, epoch)) = self.epoch_to_promise() else { return };
        for session in self.peers.values_mut().filter_map(|peer| peer.session.as_mut()) {
            let is_due = session.prepared_at.is_none_or(|at| self.now.since(at) >= ASK_AGAIN);
            if (session.may_vote || session.synced)
                && is_due
                && session.vote.is_none_or(|vote| vote.promised < epoch || vote.voter == VoterId::UNSAVED)
            {
                session.prepared_at = Some(self.now);
                self.outbox.push(Effect::Send(session.id.broker, ToBroker::Prepare { cluster, epoch }));
            }
        }
    }

    pub(crate) fn send_heartbeats(&mut self) {
        let sessions = self.peers.values().filter_map(|peer| peer.session.as_ref());
        let mut states = self.committed.as_deref().into_iter().chain([&*self.draft]);
        let may_have_standby = self.stage == Stage::Rebuilding || states.any(|it| it.cluster.quorum.standby.is_some());
        for session in sessions.filter(|it| it.prepared_at.is_some() && may_have_standby) {
            self.outbox.push(Effect::Send(session.id.broker, ToBroker::Heartbeat));
        }
    }

    /// Takes one step towards every staying broker being a voter, and the replica that offers it being the standby.
    pub(crate) fn review_quorum(&mut self) {
        if self.outbox.is_committing() || self.draft.is_dirty() || self.is_store_behind() {
            return;
        }
        let (mut quorum, promises) = (self.draft.cluster.quorum.clone(), self.promises());
        let staying = self.draft.brokers.iter().filter(|(id, _)| !self.draft.cluster.policy.is_leaving(**id));
        let wanted = Voters::from_iter(staying.filter_map(|(id, broker)| {
            let holds_state =
                broker.state != BrokerState::Fenced && self.peers.get(id).is_some_and(|it| it.admitted().is_some());
            Some((
                *id,
                *promises
                    .get(id)
                    .filter(|voter| holds_state && **voter != VoterId::UNSAVED)
                    .or(quorum.voters.get(id))?,
            ))
        }));
        let offered = self.offer.filter(|offer| offer.is_ready).map(|offer| offer.id);
        if self.is_superseded {
            // If the store takes this, it will take a takeover too.
            return self.draft.touch();
        } else if !quorum.former_voters.is_empty() {
            quorum.former_voters.clear();
            self.reconsider();
        } else if quorum.standby.is_some_and(|standby| Some(standby.id) != offered) {
            quorum.standby = None;
        } else if wanted != quorum.voters && !wanted.is_empty() {
            quorum.former_voters = std::mem::replace(&mut quorum.voters, wanted);
        } else if let Some(id) = offered.filter(|_| quorum.standby.is_none() && quorum.is_majority(&promises)) {
            quorum.reserved_epoch = quorum.reserved_epoch.max(self.draft.epoch()).next();
            quorum.standby = Some(Standby { id, epoch: quorum.reserved_epoch, since: self.store.last_held });
        }
        self.draft.edit_cluster(|cluster| cluster.quorum = quorum);
    }

    /// A restored store gives out epochs again that brokers have promised to others.
    pub(crate) fn outbid_promises(&mut self) {
        let epoch = self.draft.epoch();
        let taken = self.votes().filter(|(_, vote)| vote.promised > epoch || vote.newest.controller_epoch == epoch);
        let taken = taken.map(|(_, vote)| vote.promised).max().filter(|_| !self.outbox.is_committing());
        if let Some(taken) = taken.filter(|_| self.reservation.is_none()) {
            self.draft.set_epoch(taken.next());
            self.draft.touch();
            self.drop_all_sessions();
        }
    }

    fn newest_known(&self) -> Version {
        self.startup.newest.as_ref().map_or_else(|| lineage::last_told(&self.draft), |newest| newest.version)
    }

    /// Whether the newest state of those that have promised is at hand. If not, asks for it.
    pub(crate) fn has_newest(&mut self) -> bool {
        let known = self.newest_known();
        let promised = self.votes().filter(|(_, vote)| vote.promised == self.draft.epoch());
        let newest = promised.map(|(broker, vote)| (vote.newest, broker)).max();
        let Some((version, broker)) = newest.filter(|(version, _)| *version > known) else { return true };
        let session = self.peers.get_mut(&broker).and_then(|peer| peer.session.as_mut());
        if session.is_some_and(|session| session.asked_for.replace(version) != Some(version)) {
            self.outbox.push(Effect::Send(broker, ToBroker::AskNewest));
        }
        false
    }

    pub(crate) fn handle_newest(&mut self, metadata: Arc<Metadata>) {
        if metadata.version > self.newest_known() && metadata.version.controller_epoch < self.draft.epoch() {
            self.startup.newest = Some(metadata);
        }
        self.try_to_start();
    }

    /// Makes that state the draft, to be committed again in this epoch. From here on the old standby is shut out.
    pub(crate) fn adopt_newest(&mut self) {
        if let Some(newest) = self.startup.newest.take() {
            if newest.cluster.format > self.format {
                self.stage = Stage::TooNew;
                return;
            }
            let (mut state, reserved) = (Metadata::clone(&newest), self.draft.cluster.quorum.reserved_epoch);
            lineage::extend(&mut state.cluster.lineage, newest.version);
            state.cluster.quorum.reserved_epoch = state.cluster.quorum.reserved_epoch.max(reserved);
            self.draft.reset(state);
            self.draft.touch_all();
            if self.reservation.is_some() {
                self.committed = Some(newest);
            }
        }
        self.draft.edit_cluster(|cluster| cluster.quorum.standby = None);
    }
}
