//! The controller's state, and its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paceline_planner::Placer;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::metadata::{CLUSTER_FORMAT, Metadata};
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::admin::{Asker, PendingElection};
use crate::automatic_moves::AutomaticMoves;
use crate::commit::Outbox;
use crate::draft::Draft;
use crate::due::Due;
use crate::handoffs::Asked;
use crate::peer::{Peer, Session, SessionId};
use crate::progress::Measures;
use crate::recovery::LogEndQuery;
use crate::report::Shrinks;
use crate::startup::Startup;
use crate::store_writer::StoreWriter;
use crate::{Effect, Offer, Phase, Reservation};

const LONGEST_TICK: Duration = Duration::from_millis(250);
/// Keeps planning from delaying the commit of a failover.
const BATCHING_DELAY: Duration = Duration::from_millis(100);

/// One term of office, which a higher epoch ends.
#[derive(Debug)]
pub struct Controller {
    pub(crate) now: Moment,
    pub(crate) stage: Stage,
    pub(crate) draft: Draft,
    pub(crate) committed: Option<Arc<Metadata>>,
    pub(crate) outbox: Outbox,
    pub(crate) store: StoreWriter,
    pub(crate) was_store_behind: bool,
    /// It does not turn to the voters before this, unless a write to the store ends.
    pub(crate) patient_until: Moment,
    /// What it started with, if not with the store.
    pub(crate) reservation: Option<Reservation>,
    pub(crate) offer: Option<Offer>,
    /// Some broker has promised a higher epoch.
    pub(crate) is_superseded: bool,
    /// Resolved from the draft.
    pub(crate) config: BrokerConfig,
    /// The newest cluster format that this release understands.
    pub(crate) format: u32,
    /// The brokers that the driver dials, with their racks.
    pub(crate) expected: BTreeMap<BrokerId, Option<String>>,
    pub(crate) peers: BTreeMap<BrokerId, Peer>,
    pub(crate) startup: Startup,
    /// No session expires before this.
    pub(crate) grace_until: Moment,
    /// It has offered to yield, and most brokers have been out of reach ever since.
    pub(crate) yielded: bool,
    pub(crate) log_end_queries: BTreeMap<PartitionId, LogEndQuery>,
    pub(crate) handoffs: BTreeMap<PartitionId, Asked>,
    pub(crate) elections: Vec<PendingElection>,
    /// Dropped whenever replicas or brokers change other than through it.
    pub(crate) placer: Option<Placer>,
    pub(crate) measures: Measures,
    pub(crate) automatic_moves: AutomaticMoves,
    pub(crate) shrinks: Shrinks,
    pub(crate) timers: Timers,
    next_tick: Moment,
    sessions_opened: u64,
    random: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Verifying,
    Rebuilding,
    Active,
    /// The store holds a cluster format that this release does not understand, and is left untouched.
    TooNew,
    Deposed,
}

#[derive(Debug)]
pub(crate) struct Timers {
    pub unhealthy_leaders: Due,
    pub leaders: Due,
    pub recovery: Due,
    pub moves: Due,
    pub automatic_moves: Due,
}

impl Stage {
    pub fn may_write(self) -> bool {
        !matches!(self, Self::TooNew | Self::Deposed)
    }
}

impl Controller {
    /// Takes over from whoever wrote `loaded`. IDs are drawn from `seed`, so no two controllers may share one.
    pub fn new(loaded: Option<Metadata>, seed: u64, now: Moment) -> Self {
        Self::of_release(CLUSTER_FORMAT, loaded, seed, now)
    }

    /// Takes over without reading the store, and gets its state from the voters.
    pub fn with_reservation(reservation: Reservation, seed: u64, now: Moment) -> Self {
        let mut controller =
            Self { stage: Stage::Verifying, reservation: Some(reservation), ..Self::new(None, seed, now) };
        controller.draft.set_epoch(reservation.standby.epoch);
        controller.store.last_held = reservation.standby.since;
        controller
    }

    pub(crate) fn of_release(format: u32, loaded: Option<Metadata>, mut seed: u64, now: Moment) -> Self {
        let state = loaded.clone().unwrap_or_default();
        let mut controller = Self {
            now,
            stage: Stage::Rebuilding,
            config: BrokerConfig::for_cluster(&state),
            draft: Draft::following(state, split_mix(&mut seed) as u32),
            store: StoreWriter::new(loaded.as_ref().map(|loaded| loaded.version)),
            was_store_behind: false,
            patient_until: now,
            reservation: None,
            offer: None,
            is_superseded: false,
            committed: loaded.map(Arc::new),
            outbox: Outbox::default(),
            format,
            expected: BTreeMap::new(),
            peers: BTreeMap::new(),
            startup: Startup::new(now),
            grace_until: now,
            yielded: false,
            log_end_queries: BTreeMap::new(),
            handoffs: BTreeMap::new(),
            elections: Vec::new(),
            placer: None,
            measures: Measures::default(),
            automatic_moves: AutomaticMoves::default(),
            shrinks: Shrinks::default(),
            timers: Timers {
                unhealthy_leaders: Due::resting(200),
                leaders: Due::resting(20),
                recovery: Due::resting(10),
                moves: Due::resting(100),
                automatic_moves: Due::resting(500),
            },
            next_tick: now,
            sessions_opened: 0,
            random: seed,
        };
        if controller.committed.is_some() {
            controller.take_over();
        }
        controller
    }

    /// The committed metadata. It is to be trusted only in [`Phase::Active`].
    pub fn metadata(&self) -> Option<&Arc<Metadata>> {
        self.committed.as_ref()
    }

    /// The same, unless it is still that of the controller before.
    pub fn own_metadata(&self) -> Option<&Arc<Metadata>> {
        self.committed.as_ref().filter(|committed| committed.version.branch == self.draft.branch())
    }

    /// Whether the committed state is this controller's own, and has been checked against the brokers.
    pub(crate) fn is_trusted(&self) -> bool {
        self.committed.as_ref().is_some_and(|committed| {
            !committed.cluster.unverified && committed.version.controller_epoch == self.draft.epoch()
        })
    }

    pub fn phase(&self) -> Phase {
        match self.stage {
            Stage::Active if self.is_trusted() => Phase::Active,
            Stage::Active | Stage::TooNew => Phase::Verifying { waiting_for: Vec::new() },
            Stage::Verifying => Phase::Verifying { waiting_for: self.awaited() },
            Stage::Rebuilding => Phase::Rebuilding { waiting_for: self.awaited() },
            Stage::Deposed => Phase::Deposed,
        }
    }

    /// The brokers that may hold replicas. They must be run and dialled, however few are declared.
    pub fn brokers_needed(&self) -> BTreeSet<BrokerId> {
        let known = self.committed.iter().chain(&self.startup.found);
        known.flat_map(|metadata| metadata.brokers.keys().copied()).collect()
    }

    /// When [`Self::handle_tick`] is next due. It may have passed already.
    pub fn deadline(&self) -> Moment {
        let Timers { unhealthy_leaders, leaders, recovery, moves, automatic_moves } = &self.timers;
        let timers = [unhealthy_leaders, leaders, recovery, moves, automatic_moves].map(Due::at);
        let timers = timers.into_iter().filter(|_| self.stage == Stage::Active);
        timers.chain([self.commit_deadline()]).flatten().fold(self.next_tick, Moment::min)
    }

    pub fn handle_tick(&mut self, now: Moment) {
        self.advance(now);
        self.next_tick = now + (self.config.session_timeout / 8).min(LONGEST_TICK);
        self.drop_silent_sessions();
        self.prepare();
        self.send_heartbeats();
        self.try_to_start();
        self.yield_if_start_is_blocked();
        self.answer_elections();
        if self.stage != Stage::Active {
            return;
        }
        self.admit_waiting();
        self.expire_sessions();
        if self.timers.unhealthy_leaders.take(now) {
            self.replace_sick_leaders();
        }
        if self.timers.recovery.take(now) {
            self.recover();
        }
        // Both are due again when the store has caught up.
        if self.timers.automatic_moves.take(now) && !self.is_store_unusable() {
            self.keep_up();
        }
        if self.timers.moves.take(now) && !self.is_store_unusable() {
            self.run_reassignments();
        }
        if self.timers.leaders.take(now) {
            self.review_leaders();
        }
        self.answer_elections();
        self.review_quorum();
    }

    /// Names the brokers that the driver dials, with the racks that it knows. These override the brokers' own.
    pub fn handle_expected(&mut self, brokers: BTreeMap<BrokerId, Option<String>>, now: Moment) {
        self.advance(now);
        self.expected = brokers;
        self.update_racks();
        self.try_to_start();
    }

    /// A connection to `broker` is open. No message from an earlier one may follow.
    pub fn handle_session_opened(&mut self, broker: BrokerId, now: Moment) {
        self.advance(now);
        self.sessions_opened += 1;
        let peer = self.peers.entry(broker).or_default();
        peer.session = Some(Session::new(SessionId { broker, number: self.sessions_opened }, now));
        peer.refusing = false;
        self.greet();
    }

    pub fn handle_session_closed(&mut self, broker: BrokerId, now: Moment) {
        self.advance(now);
        if let Some(peer) = self.peers.get_mut(&broker) {
            peer.session = None;
        }
    }

    /// Takes a message from the broker's current session.
    pub fn handle_message(&mut self, broker: BrokerId, message: ToController, now: Moment) {
        self.advance(now);
        let Some(peer) = self.peers.get_mut(&broker) else { return };
        let Some(session) = peer.session.as_mut().filter(|session| session.greeted) else { return };
        session.last_message = now;
        let (id, admitted) = (session.id, session.admitted && self.stage == Stage::Active);
        if admitted {
            peer.hear(now, self.config.session_timeout / 2);
        }
        match message {
            ToController::Recovering(recovery) => peer.recovery = Some(recovery),
            ToController::Register(registration) => self.handle_registration(broker, registration),
            ToController::Metadata(metadata) if self.stage == Stage::Verifying => self.handle_newest(metadata),
            ToController::Vote(vote) => self.handle_vote(broker, vote),
            ToController::Metadata(metadata) => self.handle_found(broker, metadata),
            ToController::Command { request, command } => self.run(Asker::Broker(id, request), command),
            ToController::Heartbeat(heartbeat) if admitted => self.handle_heartbeat(broker, heartbeat),
            ToController::ChangeIsr(requests) if admitted => {
                requests.iter().for_each(|request| self.handle_isr_request(broker, request));
            }
            ToController::LogEnds(ends) if admitted => self.handle_log_ends(broker, &ends),
            ToController::Heartbeat(_) | ToController::ChangeIsr(_) | ToController::LogEnds(_) => {}
        }
    }

    /// Brokers whose heartbeats waited for a stalled controller are not to blame for it.
    pub(crate) fn advance(&mut self, now: Moment) {
        if now.since(self.now) > self.config.session_timeout / 2 {
            self.grace_until = now + self.config.session_timeout;
        }
        self.now = self.now.max(now);
    }

    /// A controller speaks to brokers only once its takeover is committed, or if there is nothing to take over.
    pub(crate) fn greet(&mut self) {
        let reserved = self.reservation.map(|reservation| reservation.standby.epoch);
        let controller_epoch = self.committed_version().map(|version| version.controller_epoch).max(reserved);
        let taking_over = self.stage == Stage::Verifying && controller_epoch != Some(self.draft.epoch());
        if taking_over || !self.stage.may_write() {
            return;
        }
        for session in self.peers.values_mut().filter_map(|peer| peer.session.as_mut()) {
            if !std::mem::replace(&mut session.greeted, true) {
                let (broker, controller_epoch) = (session.id.broker, controller_epoch.unwrap_or_default());
                self.outbox.push(Effect::Send(broker, ToBroker::Hello { broker, controller_epoch }));
            }
        }
    }

    pub(crate) fn session(&mut self, id: SessionId) -> Option<&mut Session> {
        self.peers.get_mut(&id.broker)?.session.as_mut().filter(|session| session.id == id)
    }

    pub(crate) fn drop_session(&mut self, broker: BrokerId) {
        if self.peers.get_mut(&broker).and_then(|peer| peer.session.take()).is_some() {
            self.outbox.push(Effect::DropSession(broker));
        }
    }

    pub(crate) fn drop_all_sessions(&mut self) {
        for broker in Vec::from_iter(self.peers.keys().copied()) {
            self.drop_session(broker);
        }
    }

    pub(crate) fn tick_by(&mut self, moment: Moment) {
        self.next_tick = self.next_tick.min(moment);
    }

    /// Something about brokers or configs has changed, so any waiting work may be able to go on.
    pub(crate) fn reconsider(&mut self) {
        self.placer = None;
        self.timers.leaders.by(self.now);
        self.timers.recovery.by(self.now);
        self.timers.moves.by(self.now + BATCHING_DELAY);
        self.timers.automatic_moves.by(self.now + BATCHING_DELAY);
    }

    /// Kafka's tools take an ID whose spelling starts with a dash for an option, and reserve the lowest ones.
    pub(crate) fn draw_id(&mut self) -> u128 {
        loop {
            let id = u128::from(split_mix(&mut self.random)) << 64 | u128::from(split_mix(&mut self.random));
            if id >> 122 != 62 && id >> 64 != 0 {
                return id;
            }
        }
    }
}

fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
