//! What the controller starts unasked: scaling, replication factors and rack repair.
//!
//! Each is a reassignment like any other, made from the difference between what is declared and what is. One whose
//! reason has gone is cancelled, and whatever difference remains then starts the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paceline_planner::{Plan, PlanError, Planner};
use paceline_protocol::metadata::{Partition, Topic};
use paceline_protocol::reassignment::{Reassignment, Rebalance, Stage};
use paceline_protocol::{BrokerId, Moment};

use crate::commit::Held;
use crate::partition::Roles;
use crate::reassignments::is_automatic;
use crate::{Controller, Event};

const SCALE_UP: &str = "auto:scale-up";
const SCALE_DOWN: &str = "auto:scale-down";
const RACK_REPAIR: &str = "auto:rack-repair";
const REPLICATION_FACTOR: &str = "auto:replication-factor:";
/// Each has a throttle of its own.
const MAX_FACTOR_CHANGES: usize = 4;
/// New brokers come up one by one, and are best filled by one plan.
const LATECOMER_WAIT: Duration = Duration::from_secs(60);
/// A plan that has waited this long for a broker is made again, in case another will do.
const REPLAN_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(crate) struct AutomaticMoves {
    /// Why the leaving or evacuated brokers cannot be emptied.
    pub scale_down_fault: Option<String>,
    newcomers_since: Option<Moment>,
    stuck_since: BTreeMap<String, Moment>,
}

impl Controller {
    pub(crate) fn keep_up(&mut self) {
        self.raise_format();
        self.shrinks.expire(self.now);
        self.revisit_automatic();
        self.change_replication_factors();
        self.scale_down();
        self.scale_up();
        let racks = BTreeSet::from_iter(self.draft.brokers.values().filter_map(|broker| broker.rack.as_ref()));
        let cluster = &self.draft.cluster;
        if cluster.policy.repair_racks && racks.len() > 1 && cluster.newcomers.is_empty() && self.emptying().is_empty()
        {
            self.launch(RACK_REPAIR, |planner| Ok(planner.repair_racks()), |_| true);
        }
    }

    /// The newcomers that a finished scale-up planned for have their share.
    pub(crate) fn finish_automatic_move(&mut self, name: &str, record: &Reassignment) {
        if name == SCALE_UP && !record.forgotten {
            let served = |broker: &BrokerId| {
                record.stage == Stage::Cancelled || record.summary.loads.iter().any(|load| load.broker == *broker)
            };
            self.draft.edit_cluster(|cluster| cluster.newcomers.retain(|broker| !served(broker)));
        }
    }

    fn revisit_automatic(&mut self) {
        let records = self.draft.reassignments.iter().filter(|(name, record)| is_automatic(name) && !record.forgotten);
        let records = Vec::from_iter(records.map(|(name, record)| (name.clone(), record.clone())));
        let mut stuck_since = BTreeMap::new();
        for (name, record) in records {
            let open = Vec::from_iter(record.plan.iter().filter(|planned| !self.is_done(planned)));
            let states =
                || open.iter().filter_map(|planned| Some((*planned, self.draft.partition(planned.partition)?)));
            let receivers =
                BTreeSet::from_iter(states().flat_map(|(planned, partition)| self.copies(planned, partition)));
            let policy = &self.draft.cluster.policy;
            let pointless = match name.as_str() {
                SCALE_UP => !policy.rebalance_on_scale_up || !self.emptying().is_empty(),
                RACK_REPAIR => !policy.repair_racks,
                SCALE_DOWN => self.emptying().is_empty(),
                _ => open.iter().any(|planned| {
                    let wanted = self.draft.topic(planned.partition.topic).and_then(|topic| self.wanted_factor(topic));
                    wanted.is_some_and(|wanted| wanted != planned.target.len())
                }),
            };
            if receivers.iter().any(|broker| !self.is_active(*broker)) {
                let since = self.automatic_moves.stuck_since.get(&name).copied().unwrap_or(self.now);
                stuck_since.insert(name.clone(), since);
                self.timers.automatic_moves.by(since + REPLAN_AFTER);
            }
            let stuck = stuck_since.get(&name).is_some_and(|since| self.now.since(*since) >= REPLAN_AFTER);
            let throttle = policy.throttle;
            if pointless || stuck || receivers.iter().any(|broker| !policy.takes_replicas(*broker)) {
                stuck_since.remove(&name);
                self.forget_reassignment(&name);
            } else if record.throttle != throttle {
                self.set_throttle(&name, Reassignment { throttle, ..Reassignment::clone(&record) });
            }
        }
        self.automatic_moves.stuck_since = stuck_since;
    }

    fn wanted_factor(&self, topic: &Topic) -> Option<usize> {
        let declared = topic.settings.owner.as_ref().and_then(|owner| owner.replication_factor);
        let factor = if topic.is_internal() { Some(self.internal_replication_factor(&topic.name)) } else { declared };
        usize::try_from(factor?).ok()
    }

    fn change_replication_factors(&mut self) {
        let running = |controller: &Self| {
            controller.draft.reassignments.keys().filter(|name| name.starts_with(REPLICATION_FACTOR)).count()
        };
        let topics = self.draft.topics().filter_map(|topic| Some((topic.clone(), self.wanted_factor(topic)?)));
        for (topic, wanted) in Vec::from_iter(topics) {
            // An internal topic gives up replicas only where the config says so, never because brokers are leaving.
            let setting = self.internal_replication_setting(&topic.name).and_then(|it| usize::try_from(it).ok());
            let shrinks = !topic.is_internal() || setting == Some(wanted);
            let differs = |partition: &Partition| {
                let replicas = partition.destination().len();
                replicas < wanted || (replicas > wanted && shrinks)
            };
            if topic.partitions.iter().any(differs) && running(self) < MAX_FACTOR_CHANGES {
                let name = format!("{REPLICATION_FACTOR}{}", topic.name);
                self.launch(&name, |planner| planner.change_replication_factor(topic.id, wanted), differs);
            }
        }
    }

    fn scale_down(&mut self) {
        self.automatic_moves.scale_down_fault = None;
        let emptying = self.emptying();
        let mut gone = self.excluded();
        gone.retain(|broker| self.draft.cluster.policy.is_leaving(*broker) && !emptying.contains(broker));
        gone.retain(|broker| self.draft.cluster.quorum.members().all(|voter| voter != *broker));
        for broker in gone {
            self.draft.remove_broker(broker);
            self.draft.edit_cluster(|cluster| {
                cluster.newcomers.remove(&broker);
                cluster.planned_stop.take_if(|stop| stop.broker == broker);
            });
            self.placer = None;
            self.note(Event::BrokerRemoved(broker));
            // It learns that it holds nothing, and must register anew if the cluster grows again.
            if let Some(session) = self.peers.get(&broker).and_then(|peer| peer.admitted()) {
                self.hold(Held::Drop(session));
            }
        }
        if !emptying.is_empty() {
            self.automatic_moves.scale_down_fault =
                self.launch(SCALE_DOWN, |planner| planner.empty_leaving(), |_| true);
        }
    }

    fn scale_up(&mut self) {
        self.draft
            .edit_cluster(|cluster| cluster.newcomers.retain(|broker| !cluster.policy.evacuated.contains(broker)));
        let cluster = &self.draft.cluster;
        let (throttle, declared) = (cluster.policy.throttle, cluster.policy.brokers);
        if !cluster.policy.rebalance_on_scale_up {
            self.draft.edit_cluster(|cluster| cluster.newcomers.clear());
        }
        if self.draft.cluster.newcomers.is_empty() || self.draft.reassignments.contains_key(SCALE_UP) {
            self.automatic_moves.newcomers_since = None;
            return;
        }
        let since = *self.automatic_moves.newcomers_since.get_or_insert(self.now);
        let complete = declared.is_none_or(|count| self.draft.brokers.len() as u64 >= u64::from(count));
        if !complete && self.now < since + LATECOMER_WAIT {
            return self.timers.automatic_moves.by(since + LATECOMER_WAIT);
        }
        let is_ready =
            |broker: &BrokerId| self.is_active(*broker) || !self.draft.cluster.policy.takes_replicas(*broker);
        if self.emptying().is_empty() && self.draft.brokers.keys().all(is_ready) {
            self.enqueue(
                SCALE_UP,
                Reassignment { rebalance: Some(Rebalance::default()), throttle, ..Default::default() },
            );
        }
    }

    /// Runs a plan's moves of `wanted` partitions that nothing else is moving, unless one of this name runs already.
    /// Returns why there is no plan, if there is none.
    fn launch(
        &mut self,
        name: &str,
        plan: impl FnOnce(&Planner<'_>) -> Result<Plan, PlanError>,
        wanted: impl Fn(&Partition) -> bool,
    ) -> Option<String> {
        if self.draft.reassignments.contains_key(name) {
            return None;
        }
        let sizes = self.measures.sizes(&self.draft);
        let planner = Planner::new(&self.draft, &sizes);
        let mut moves = match plan(&planner) {
            Ok(plan) => plan.moves,
            Err(error) => return Some(error.to_string()),
        };
        let claims = self.claims();
        moves.retain(|planned| {
            let id = planned.partition;
            !claims.contains_key(&id)
                && !self.draft.moving().contains(&id)
                && self.draft.partition(id).is_some_and(&wanted)
        });
        if !moves.is_empty() {
            let Plan { moves: plan, summary } = planner.describe(moves);
            let throttle = self.draft.cluster.policy.throttle;
            self.enqueue(name, Reassignment { stage: Stage::Running, throttle, plan, summary, ..Default::default() });
        }
        None
    }
}
