//! Reassignments: declaring them, taking turns, and starting a few of their moves at a time.
//!
//! A running reassignment claims every partition in its plan until it ends. Nothing else moves those, so whether
//! an entry is done can be read from its partition, and a new controller carries on with no record of progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paceline_planner::{Plan, PlanError, Planner};
use paceline_protocol::admin::{Reason, Refusal};
use paceline_protocol::encoding::checksum;
use paceline_protocol::metadata::{BrokerState, Brokers, Move, Partition};
use paceline_protocol::reassignment::{Goal, PlannedMove, Reassignment, ReassignmentDeclaration, Stage};
use paceline_protocol::{BrokerId, PartitionId};

use crate::{Cause, Controller, Event};

/// How often work is looked at again that waits for something which gives no sign.
const POLL: Duration = Duration::from_millis(500);
/// Bounds a commit of moves that copy nothing.
const MAX_STARTS_AT_ONCE: usize = 2000;
const MAX_RECORDS: usize = 10_000;
const KAFKA_CLIENT: &str = "a move that a Kafka client asked for";

/// Whether the controller started it itself. No resource can have such a name.
pub(crate) fn is_automatic(name: &str) -> bool {
    name.contains(':')
}

impl Controller {
    pub(crate) fn declare_reassignment(&mut self, declaration: ReassignmentDeclaration) -> Result<(), Refusal> {
        let ReassignmentDeclaration { resource, goal, throttle, dry_run, cancel } = declaration;
        let (name, goal_digest) = (resource.name.as_str(), digest(&goal));
        if name.is_empty() || is_automatic(name) {
            return Err(Reason::InvalidRequest.because(format!("{name:?} cannot be the name of a reassignment")));
        } else if throttle == Some(0) {
            return Err(Reason::InvalidRequest.because("a throttle of 0 would move nothing"));
        }
        if let Some(old) = self.draft.reassignments.get(name).cloned() {
            let started = !matches!(old.stage, Stage::Pending | Stage::Planned);
            let same = old.goal_digest == goal_digest && (old.dry_run == dry_run || old.stage.has_ended());
            if same && !old.forgotten {
                self.amend(name, &old, resource.uid, throttle, cancel);
                return Ok(());
            } else if started && old.uid == resource.uid && !old.forgotten {
                let fault =
                    if old.stage.has_ended() { "has ended" } else { "runs, so only throttle and cancel can change" };
                return Err(Reason::InvalidRequest.because(format!("reassignment {name} {fault}; make a new one")));
            } else if started {
                self.forget_reassignment(name);
                if self.draft.reassignments.contains_key(name) {
                    return Err(Reason::Unavailable.because(format!("an earlier {name} is still being reverted")));
                }
            }
        } else if self.draft.reassignments.len() >= MAX_RECORDS {
            return Err(Reason::Policy.because(format!("there are {MAX_RECORDS} reassignments; delete finished ones")));
        }

        let mut record = Reassignment { uid: resource.uid, goal_digest, throttle, dry_run, ..Reassignment::default() };
        if cancel {
            self.end(name, record, Stage::Cancelled);
            return Ok(());
        }
        let plan = self.check_goal(&goal).map_err(|error| Reason::InvalidAssignment.because(error.to_string()))?;
        record.summary = plan.summary;
        match goal {
            Goal::Explicit(_) => record.plan = plan.moves,
            Goal::Rebalance(scope) => record.rebalance = Some(scope),
        }
        self.enqueue(name, record);
        Ok(())
    }

    pub(crate) fn forget_reassignment(&mut self, name: &str) {
        if let Some(old) = self.draft.reassignments.get(name) {
            self.cancel(name, Reassignment { forgotten: true, ..Reassignment::clone(old) });
        }
    }

    pub(crate) fn enqueue(&mut self, name: &str, mut record: Reassignment) {
        record.summary.replicas = self.count_copies(&record.plan);
        record.turn = self.draft.reassignments.values().map(|other| other.turn + 1).max().unwrap_or(0);
        self.measures.forget(name);
        self.record(name, record);
    }

    /// The partitions of running reassignments, with the name of each one's.
    pub(crate) fn claims(&self) -> BTreeMap<PartitionId, Arc<str>> {
        let mut claims = BTreeMap::new();
        for (name, record) in &self.draft.reassignments {
            if matches!(record.stage, Stage::Running | Stage::Cancelling) {
                let name = Arc::<str>::from(name.as_str());
                claims.extend(record.plan.iter().map(|planned| (planned.partition, name.clone())));
            }
        }
        claims
    }

    pub(crate) fn run_reassignments(&mut self) {
        let open =
            self.draft.reassignments.iter().filter(|(_, it)| !it.stage.has_ended() && it.stage != Stage::Planned);
        let mut open = Vec::from_iter(open.map(|(name, record)| (name.clone(), record.clone())));
        open.sort_by_key(|(_, record)| (record.stage == Stage::Pending, record.turn));
        if !open.is_empty() {
            self.timers.moves.by(self.now + POLL);
        }
        let mut claims = None;
        for (name, record) in open {
            match record.stage {
                Stage::Running => self.advance_plan(&name, &record),
                Stage::Cancelling => self.cancel(&name, Reassignment::clone(&record)),
                _ => {
                    let claims = claims.get_or_insert_with(|| self.claims());
                    self.take_turn(&name, &record, claims);
                }
            }
        }
    }

    /// Whether nothing is left to do for this entry.
    pub(crate) fn is_done(&self, planned: &PlannedMove) -> bool {
        self.draft.partition(planned.partition).is_none_or(|partition| {
            partition.movement.is_none()
                && partition.brokers().eq(planned.target.iter().copied())
                && self.copies(planned, partition).is_empty()
        })
    }

    /// The brokers on which this entry still needs a copy made.
    pub(crate) fn copies(&self, planned: &PlannedMove, partition: &Partition) -> Brokers {
        let needs_copy = |broker: &BrokerId| {
            let wanted = planned.volumes.iter().find(|(named, _)| named == broker).map(|(_, volume)| *volume);
            partition.movement.as_ref().is_some_and(|movement| !movement.original.contains(broker))
                || partition.replica(*broker).is_none_or(|replica| {
                    wanted.is_some_and(|wanted| wanted != replica.volume || replica.next_volume.is_some())
                })
        };
        planned.target.iter().copied().filter(needs_copy).collect()
    }

    pub(crate) fn is_active(&self, broker: BrokerId) -> bool {
        self.draft.brokers.get(&broker).is_some_and(|known| known.state == BrokerState::Active)
    }

    fn count_copies(&self, plan: &[PlannedMove]) -> u32 {
        let copies = plan.iter().filter_map(|it| Some(self.copies(it, self.draft.partition(it.partition)?).len()));
        copies.sum::<usize>().try_into().unwrap_or(u32::MAX)
    }

    fn check_goal(&self, goal: &Goal) -> Result<Plan, PlanError> {
        let sizes = self.measures.sizes(&self.draft);
        let planner = Planner::new(&self.draft, &sizes);
        match goal {
            Goal::Rebalance(scope) => planner.rebalance(scope, false),
            Goal::Explicit(entries) => {
                let paths = self.peers.iter().map(|(broker, peer)| {
                    (*broker, peer.heartbeat.volumes.iter().map(|volume| volume.path.clone()).collect())
                });
                planner.check(entries, &paths.collect())
            }
        }
    }

    fn amend(&mut self, name: &str, old: &Reassignment, uid: String, throttle: Option<u64>, cancel: bool) {
        let cancels = cancel && matches!(old.stage, Stage::Pending | Stage::Planned | Stage::Running);
        if old.uid == uid && old.throttle == throttle && !cancels {
            return;
        }
        let record = Reassignment { uid, throttle, ..old.clone() };
        if cancels {
            return self.cancel(name, record);
        }
        self.set_throttle(name, record);
    }

    pub(crate) fn set_throttle(&mut self, name: &str, record: Reassignment) {
        for id in self.moves_of(name) {
            self.revise(id, Cause::Move, |partition| {
                partition.movement.iter_mut().for_each(|it| it.throttle = record.throttle)
            });
        }
        self.measures.forget(name);
        self.record(name, record);
    }

    /// A partition that cannot be reverted yet goes on moving, and is tried again.
    fn cancel(&mut self, name: &str, mut record: Reassignment) {
        let refused = self.moves_of(name).into_iter().filter(|id| self.cancel_move(*id).is_err()).count();
        if record.stage.has_ended() {
            let stage = record.stage;
            self.end(name, record, stage);
        } else if refused == 0 {
            self.end(name, record, Stage::Cancelled);
        } else {
            record.stage = Stage::Cancelling;
            self.record(name, record);
        }
    }

    fn end(&mut self, name: &str, mut record: Reassignment, stage: Stage) {
        let moved = std::mem::take(&mut record.plan).iter().filter(|planned| self.is_done(planned)).count();
        record.summary.moved = u32::try_from(moved).unwrap_or(u32::MAX);
        record.stage = stage;
        self.finish_automatic_move(name, &record);
        self.measures.forget(name);
        let keep = !record.forgotten && !is_automatic(name);
        self.record(name, record);
        if !keep {
            self.draft.put_reassignment(name, None);
        }
        self.timers.automatic_moves.by(self.now);
    }

    fn record(&mut self, name: &str, record: Reassignment) {
        let stage = record.stage;
        let changed = self.draft.reassignments.get(name).is_none_or(|old| old.stage != stage);
        self.draft.put_reassignment(name, Some(record));
        if changed {
            self.note(Event::Reassignment { name: name.to_owned(), stage });
            self.timers.moves.by(self.now);
        }
    }

    fn moves_of(&self, name: &str) -> Vec<PartitionId> {
        let owned = |id: &PartitionId| {
            self.draft.partition(*id).and_then(|it| it.movement.as_ref()).is_some_and(|it| *it.owner == *name)
        };
        self.draft.moving().iter().copied().filter(owned).collect()
    }

    /// Starts a pending reassignment, unless one before it wants some of the same partitions.
    fn take_turn(&mut self, name: &str, record: &Reassignment, claims: &mut BTreeMap<PartitionId, Arc<str>>) {
        let mut wanted = Vec::from_iter(record.plan.iter().map(|planned| planned.partition));
        if let Some(scope) = &record.rebalance {
            let topics = self.draft.topics();
            let topics = topics
                .filter(|it| scope.topics.as_ref().is_none_or(|names| names.iter().any(|name| **name == *it.name)));
            wanted.extend(topics.flat_map(|topic| topic.indexed().map(|(id, _)| id)));
        }
        let blocker = wanted.iter().filter(|_| !record.dry_run).find_map(|id| {
            let owner = claims.get(id).map(|owner| format!("reassignment {owner}"));
            let owner = owner.or_else(|| self.draft.moving().contains(id).then(|| KAFKA_CLIENT.to_owned()))?;
            Some(format!("waiting for {owner}, which also moves {}", self.name(*id)))
        });
        let owner = Arc::<str>::from(name);
        for id in wanted.into_iter().filter(|_| !record.dry_run) {
            claims.entry(id).or_insert_with(|| owner.clone());
        }
        let free = blocker.is_none();
        self.measures.tracker(name, self.now).blocker = blocker;
        if free && self.has_fresh_sizes(name) {
            self.start(name, record.clone());
        }
    }

    fn start(&mut self, name: &str, mut record: Reassignment) {
        let sizes = self.measures.sizes(&self.draft);
        let planner = Planner::new(&self.draft, &sizes);
        let plan = match &record.rebalance {
            Some(scope) => planner.rebalance(scope, is_automatic(name)),
            None => {
                let mut moves = std::mem::take(&mut record.plan);
                for planned in &mut moves {
                    let copies = self.draft.partition(planned.partition).map_or(0, |it| self.copies(planned, it).len());
                    planned.bytes = sizes.get(&planned.partition).map_or(0, |size| size.saturating_mul(copies as u64));
                }
                Ok(planner.describe(moves))
            }
        };
        let counted = |mut plan: Plan| {
            plan.summary.replicas = self.count_copies(&plan.moves);
            plan
        };
        match plan.map(counted) {
            Err(error) => {
                record.summary.warnings.push(format!("by the time of its turn it could not be planned: {error}"));
                self.end(name, record, Stage::Cancelled);
            }
            Ok(Plan { summary, .. }) if record.dry_run => {
                self.record(name, Reassignment { stage: Stage::Planned, summary, ..record });
            }
            Ok(Plan { moves, summary }) => {
                self.record(name, Reassignment { stage: Stage::Running, plan: moves, summary, ..record });
            }
        }
    }

    fn advance_plan(&mut self, name: &str, record: &Reassignment) {
        let mut load = BTreeMap::<BrokerId, usize>::new();
        let mut waiting = Vec::new();
        let mut unfinished = 0;
        for planned in &record.plan {
            let Some(partition) = self.draft.partition(planned.partition) else { continue };
            let pins = self.pins(name, record, planned, partition);
            if self.is_done(planned) && (partition.pinned || !pins) {
                continue;
            }
            unfinished += 1;
            // A move that waits for a broker holds no place that another could use.
            let Some(involved) = self.involved(planned, partition) else { continue };
            if partition.movement.is_some() {
                involved.iter().for_each(|broker| *load.entry(*broker).or_default() += 1);
            } else {
                waiting.push((planned, involved, pins));
            }
        }
        if unfinished == 0 {
            return self.end(name, record.clone(), Stage::Completed);
        }

        let (owner, limit, mut started) = (Arc::<str>::from(name), self.config.max_moves_per_broker, 0);
        for (planned, involved, pins) in waiting {
            if started == MAX_STARTS_AT_ONCE || involved.iter().any(|broker| load.get(broker) >= Some(&limit)) {
                continue;
            }
            let (target, owner, throttle) = (planned.target.clone(), owner.clone(), record.throttle);
            let movement = Move { target, owner, throttle, pins, ..Move::default() };
            if self.start_move(planned.partition, movement, &planned.volumes).is_ok() {
                involved.iter().for_each(|broker| *load.entry(*broker).or_default() += 1);
                started += 1;
                self.timers.moves.by(self.now);
            }
        }
        self.sample_progress(name, record);
    }

    /// The brokers that send or receive this entry's copies, unless one of them is missing.
    fn involved(&self, planned: &PlannedMove, partition: &Partition) -> Option<Brokers> {
        let mut involved = self.copies(planned, partition);
        if !involved.is_empty() && !involved.contains(&partition.leader?) {
            involved.extend(partition.leader);
        }
        involved.iter().all(|broker| self.is_active(*broker)).then_some(involved)
    }

    /// Rack repair must not undo what a person chose: named replicas, or named brokers that share racks.
    fn pins(&self, name: &str, record: &Reassignment, planned: &PlannedMove, partition: &Partition) -> bool {
        let rack = |broker: &BrokerId| self.draft.brokers.get(broker).and_then(|known| known.rack.as_deref());
        let shares_racks = || BTreeSet::from_iter(planned.target.iter().map(rack)).len() < planned.target.len();
        match &record.rebalance {
            _ if is_automatic(name) => partition.pinned,
            Some(scope) => {
                scope.brokers.as_ref().is_some_and(|named| named.len() < self.staying_brokers()) && shares_racks()
            }
            None => true,
        }
    }
}

fn digest(goal: &Goal) -> u32 {
    let numbers = |brokers: &[BrokerId]| Vec::from_iter(brokers.iter().map(BrokerId::to_string)).join(",");
    let lines = match goal {
        Goal::Explicit(entries) => Vec::from_iter(entries.iter().map(|entry| {
            format!("{} {} {} {}", entry.topic, entry.partition, numbers(&entry.replicas), entry.log_dirs.join(","))
        })),
        Goal::Rebalance(scope) => vec![
            scope.topics.as_ref().map_or("*".to_owned(), |topics| topics.join(",")),
            scope.brokers.as_deref().map_or("*".to_owned(), numbers),
        ],
    };
    checksum(lines.join("\n").as_bytes())
}
