//! From a load of the store to the first decision: checking it against the brokers, or rebuilding it from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::control::{Registration, ToBroker};
use paceline_protocol::metadata::{Configs, Metadata, Policy, Version};
use paceline_protocol::{BrokerId, ClusterId, Moment};

use crate::controller::Stage;
use crate::draft::Draft;
use crate::{Controller, Effect, Event, lineage};

/// With enough brokers heard, the rest get this long. Any of them could show that the store is behind.
const STRAGGLER_WAIT: Duration = Duration::from_millis(500);
pub(crate) const YIELD_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Startup {
    /// Metadata from brokers, of which none includes another.
    pub found: Vec<Arc<Metadata>>,
    pub waived: BTreeSet<BrokerId>,
    /// From a voter, if it is newer than the store's.
    pub newest: Option<Arc<Metadata>>,
    /// What was declared while nothing could be decided.
    pub declared: Option<(Configs, Policy)>,
    enough_since: Option<Moment>,
    yield_at: Moment,
}

impl Startup {
    pub fn new(now: Moment) -> Self {
        let yield_at = now + YIELD_INTERVAL;
        Self { found: Vec::new(), waived: BTreeSet::new(), newest: None, declared: None, enough_since: None, yield_at }
    }
}

impl Controller {
    /// The first commit decides nothing. It only stops the controller before this one from writing.
    pub(crate) fn take_over(&mut self) {
        if self.draft.cluster.format > self.format {
            self.stage = Stage::TooNew;
            return;
        }
        self.stage = Stage::Verifying;
        self.startup.yield_at = self.now + self.config.session_timeout * 2;
        let end = lineage::last_told(&self.draft);
        self.draft.edit_cluster(|cluster| {
            lineage::extend(&mut cluster.lineage, end);
            cluster.unverified = true;
        });
        self.draft.touch();
    }

    /// Starts a rebuild if a broker of this cluster holds a decision that the store lacks, unless the voters committed it.
    pub(crate) fn rebuild_if_behind(&mut self, broker: BrokerId, registration: &Registration) {
        let (cluster, version) = (registration.cluster, registration.metadata);
        let behind = cluster == Some(self.draft.cluster.id) && !lineage::includes(&self.draft, version);
        let is_unstored = registration.unstored_since.is_some_and(|since| lineage::includes(&self.draft, since));
        if !behind || self.stage == Stage::Rebuilding || (self.stage == Stage::Verifying && is_unstored) {
            return;
        }
        // A standby may have taken over without a write that would stop this controller.
        let has_successor = self.stage == Stage::Active && version.controller_epoch > self.draft.epoch();
        if self.reservation.is_some() || (has_successor && !self.draft.cluster.quorum.is_unused()) {
            return self.depose();
        }
        self.start_rebuild(broker, version);
    }

    /// A broker that holds a decision which the state to start from lacks: voters that were waived may have committed it.
    fn broker_on_a_fork(&self) -> Option<(BrokerId, Version)> {
        let state = self.startup.newest.as_deref().unwrap_or(&self.draft);
        self.peers.iter().find_map(|(broker, peer)| {
            let (cluster, version) = peer.holds?;
            (cluster == Some(state.cluster.id) && !lineage::includes(state, version)).then_some((*broker, version))
        })
    }

    fn start_rebuild(&mut self, broker: BrokerId, version: Version) {
        let cluster = Some(self.draft.cluster.id);
        self.outbox.push(Effect::Event(Event::RebuildStarted { broker, version }));
        self.peers.values_mut().filter_map(|peer| peer.session.as_mut()).for_each(|session| session.asked_for = None);
        self.startup = Startup { declared: self.startup.declared.take(), ..Startup::new(self.now) };
        if self.stage == Stage::Active {
            // Their registrations are old, so they must say afresh what they hold.
            self.drop_all_sessions();
            self.peers.iter_mut().for_each(|(id, peer)| peer.holds = (*id == broker).then_some((cluster, version)));
            self.log_end_queries.clear();
            self.handoffs.clear();
        }
        self.stage = Stage::Rebuilding;
    }

    pub(crate) fn handle_found(&mut self, broker: BrokerId, metadata: Arc<Metadata>) {
        let Some(peer) = self.peers.get_mut(&broker).filter(|_| self.stage == Stage::Rebuilding) else { return };
        peer.holds = Some((Some(metadata.cluster.id), metadata.version));
        if !self.has_found(metadata.cluster.id, metadata.version) {
            let found = &mut self.startup.found;
            found.retain(|old| old.cluster.id != metadata.cluster.id || !lineage::includes(&metadata, old.version));
            found.push(metadata);
        }
        self.try_to_start();
    }

    pub(crate) fn try_to_start(&mut self) {
        let ready = match self.stage {
            Stage::Verifying => {
                self.outbid_promises();
                self.has_newest()
                    && if self.reservation.is_some() { self.may_use_reservation() } else { self.is_verified() }
            }
            Stage::Rebuilding => {
                self.ask_for_metadata();
                self.prepare();
                self.may_rebuild()
            }
            _ => false,
        };
        if !ready || self.outbox.is_committing() || self.draft.is_dirty() || self.is_store_behind() {
            return;
        }
        let since = *self.startup.enough_since.get_or_insert(self.now);
        let silent = |broker| self.peers.get(&broker).is_none_or(|peer| peer.holds.is_none() && !peer.refusing);
        let mut others = self.expected.keys().chain(self.draft.brokers.keys());
        if others.any(|broker| silent(*broker)) && self.now < since + STRAGGLER_WAIT {
            return self.tick_by(since + STRAGGLER_WAIT);
        }
        if self.stage == Stage::Rebuilding {
            self.rebuild();
        } else if let Some((broker, version)) = self.broker_on_a_fork() {
            return if self.reservation.is_some() { self.depose() } else { self.start_rebuild(broker, version) };
        } else {
            self.adopt_newest();
        }
        if self.stage.may_write() {
            self.activate();
        }
    }

    /// The brokers that a controller which is not active yet would like to hear from.
    pub(crate) fn awaited(&self) -> Vec<BrokerId> {
        if !matches!(self.stage, Stage::Verifying | Stage::Rebuilding) {
            return Vec::new();
        }
        let mut awaited: BTreeSet<_> = if self.stage == Stage::Verifying {
            self.draft.brokers.keys().copied().collect()
        } else {
            self.tips().iter().flat_map(|tip| tip.brokers.keys().copied()).collect()
        };
        // Until some metadata turns up, any broker could be the one that has it.
        if self.stage == Stage::Rebuilding && (awaited.is_empty() || !self.half_have_reported(self.declared_brokers()))
        {
            awaited.extend(self.declared_brokers());
        }
        awaited.retain(|broker| self.holds(*broker).is_none());
        awaited.extend(self.voters_to_hear());
        awaited.extend(self.unfetched().map(|(broker, _)| broker).filter(|_| self.stage == Stage::Rebuilding));
        awaited.difference(&self.startup.waived).copied().collect()
    }

    /// A controller that is cut off from the brokers would wait for ever, where another might not.
    pub(crate) fn yield_if_start_is_blocked(&mut self) {
        if !matches!(self.stage, Stage::Verifying | Stage::Rebuilding) || self.now < self.startup.yield_at {
            return;
        }
        if self.reservation.is_some() {
            return self.depose();
        }
        self.startup.yield_at = self.now + YIELD_INTERVAL;
        let reached = |broker: &&BrokerId| {
            self.peers.get(broker).is_some_and(|peer| peer.refusing || peer.holds.is_some() || peer.recovery.is_some())
        };
        if self.expected.keys().filter(reached).count() * 2 < self.expected.len() {
            self.outbox.push(Effect::Yield);
        }
    }

    /// The cluster that a rebuild is for: the store's, or else the one that most brokers belong to.
    pub(crate) fn cluster_to_rebuild(&self) -> Option<ClusterId> {
        if let Some(committed) = &self.committed {
            return Some(committed.cluster.id);
        }
        let mut votes = BTreeMap::<ClusterId, usize>::new();
        for broker in self.peers.keys().filter(|broker| !self.startup.waived.contains(broker)) {
            if let Some((Some(cluster), _)) = self.holds(*broker) {
                *votes.entry(cluster).or_default() += 1;
            }
        }
        let all: usize = votes.values().sum();
        votes.into_iter().find(|(_, votes)| votes * 2 > all).map(|(cluster, _)| cluster)
    }

    /// Whether brokers belong to several clusters, none of which has most of them.
    pub(crate) fn is_split(&self) -> bool {
        let mut counted = self.peers.keys().filter(|broker| !self.startup.waived.contains(broker));
        self.cluster_to_rebuild().is_none() && counted.any(|broker| matches!(self.holds(*broker), Some((Some(_), _))))
    }

    /// A broker with no metadata cannot vouch for the store, so it counts only once nobody is left to wait for.
    fn is_verified(&self) -> bool {
        let has_metadata = |(cluster, version)| cluster == Some(self.draft.cluster.id) && version != Version::default();
        let vouches = |broker: &&BrokerId| self.holds(**broker).is_some_and(has_metadata);
        let has_half = self.draft.brokers.keys().filter(vouches).count() * 2 >= self.draft.brokers.len();
        (has_half && self.draft.cluster.quorum.is_half(&self.promises())) || self.awaited().is_empty()
    }

    /// Those that hold metadata and have not promised. One that holds none has nothing to tell.
    fn voters_to_hear(&self) -> Vec<BrokerId> {
        let promises = self.promises();
        if self.stage == Stage::Rebuilding {
            let Some((cluster, epoch)) = self.epoch_to_promise() else { return Vec::new() };
            let own = self.peers.iter().filter(|(_, it)| it.holds.is_some_and(|(held, _)| held == Some(cluster)));
            return own.filter(|(_, peer)| peer.promised.is_some_and(|it| it < epoch)).map(|(id, _)| *id).collect();
        }
        let is_empty = |broker| {
            self.holds(broker).is_some_and(|(cluster, version)| {
                cluster != Some(self.draft.cluster.id) || version == Version::default()
            })
        };
        let voters = self.draft.cluster.quorum.members().filter(|_| self.stage == Stage::Verifying);
        voters.filter(|broker| !promises.contains_key(broker) && !is_empty(*broker)).collect()
    }

    /// The store may have committed what only half of the voters hold, so this takes a majority.
    fn may_use_reservation(&self) -> bool {
        let quorum = self.startup.newest.as_ref().map(|newest| &newest.cluster.quorum);
        quorum.is_some_and(|quorum| {
            quorum.standby == self.reservation.map(|reservation| reservation.standby)
                && quorum.is_majority(&self.promises())
        })
    }

    fn may_rebuild(&self) -> bool {
        self.peers.values().any(|peer| peer.holds.is_some())
            && !(self.expected.is_empty() && self.tips().is_empty())
            && !self.is_split()
            && self.awaited().is_empty()
    }

    fn holds(&self, broker: BrokerId) -> Option<(Option<ClusterId>, Version)> {
        self.peers.get(&broker)?.holds
    }

    fn declared_brokers(&self) -> BTreeSet<BrokerId> {
        let count = self.startup.declared.as_ref().and_then(|(_, policy)| policy.brokers).unwrap_or(0);
        (0..).zip(0..count).map(|(id, _)| BrokerId(id)).chain(self.expected.keys().copied()).collect()
    }

    fn half_have_reported(&self, brokers: BTreeSet<BrokerId>) -> bool {
        brokers.iter().filter(|broker| self.holds(**broker).is_some()).count() * 2 >= brokers.len()
    }

    fn has_found(&self, cluster: ClusterId, version: Version) -> bool {
        let mut known = self.startup.found.iter().chain(&self.committed);
        known.any(|metadata| metadata.cluster.id == cluster && lineage::includes(metadata, version))
    }

    /// Brokers whose metadata has something that has not been seen yet.
    fn unfetched(&self) -> impl Iterator<Item = (BrokerId, Version)> {
        let cluster = self.cluster_to_rebuild();
        self.peers.iter().filter_map(move |(broker, peer)| {
            let (held, version) =
                peer.holds.filter(|(held, version)| *held == cluster && *version != Version::default())?;
            (!self.has_found(held?, version)).then_some((*broker, version))
        })
    }

    /// Metadata can be large, so of the brokers that hold one version, one at a time is asked.
    fn ask_for_metadata(&mut self) {
        for (broker, version) in Vec::from_iter(self.unfetched()) {
            if self.peers.values().any(|peer| peer.session.as_ref().is_some_and(|it| it.asked_for == Some(version))) {
                continue;
            }
            let session = self.peers.get_mut(&broker).and_then(|peer| peer.session.as_mut());
            if let Some(session) = session.filter(|session| session.registration.is_some()) {
                session.asked_for = Some(version);
                self.outbox.push(Effect::Send(broker, ToBroker::AskMetadata));
            }
        }
    }

    /// The states that a rebuild must follow.
    pub(crate) fn tips(&self) -> Vec<Arc<Metadata>> {
        let cluster = self.cluster_to_rebuild();
        let mut tips = Vec::from_iter(self.startup.found.iter().filter(|it| Some(it.cluster.id) == cluster).cloned());
        if let Some(stored) = &self.committed
            && !tips.iter().any(|tip| lineage::includes(tip, lineage::last_told(stored)))
        {
            tips.push(stored.clone());
        }
        tips
    }

    fn rebuild(&mut self) {
        let (tips, branch) = (self.tips(), self.draw_id() as u32);
        let mut state = Metadata::default();
        if tips.is_empty() {
            let registrations = self.peers.values().filter_map(|peer| peer.session.as_ref()?.registration.as_ref());
            state.cluster.format = registrations.map(|registration| registration.format).fold(self.format, u32::min);
            state.cluster.id = self.cluster_to_rebuild().unwrap_or_else(|| ClusterId(self.draw_id()));
        } else {
            state = lineage::merge(&tips, self.draft.version);
        }
        if state.cluster.format > self.format {
            self.stage = Stage::TooNew;
            return;
        }
        let topics = state.topics().len();
        self.draft = Draft::replacing(state, branch);
        if !tips.is_empty() {
            self.note(Event::Rebuilt { topics, forked: tips.len() > 1 });
        }
    }

    fn activate(&mut self) {
        self.stage = Stage::Active;
        self.config = BrokerConfig::for_cluster(&self.draft);
        self.draft.edit_cluster(|cluster| cluster.unverified = false);
        self.note(Event::Active { version: self.draft.version });
        let declared = std::mem::replace(&mut self.startup, Startup::new(self.now)).declared;
        if let Some((config, policy)) = declared.filter(|_| self.reservation.is_none()) {
            self.set_declared(config, policy);
        }
        self.grace_until = self.now + self.config.session_timeout;
        self.update_racks();
        self.admit_waiting();
        self.end_ready_moves();
        self.reconsider();
    }
}
