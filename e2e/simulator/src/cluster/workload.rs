//! What users do: topics, writes, moves and changes of config.

use paceline_protocol::admin::{Command, ConfigEdit, ConfigTarget, Election, NewTopic};
use paceline_protocol::metadata::{Brokers, Configs, Resource, Topic};
use paceline_protocol::reassignment::{Assignment, Goal, ReassignmentDeclaration, Rebalance};
use paceline_protocol::{Offset, PartitionId};

use crate::cluster::clients::Target;
use crate::cluster::env::{Event, broker_id};
use crate::cluster::scenario::{Mode, pick};
use crate::cluster::world::World;

const KEYED: &str = "keyed";
const CLEANUP: &str = "cleanup.policy";
const FLUSH_MESSAGES: &str = "flush.messages";
const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";

pub fn syncs_every_write(topic: &Topic) -> bool {
    topic.settings.config.contains_key(FLUSH_MESSAGES)
}

pub fn allows_unclean_elections(topic: &Topic) -> bool {
    topic.settings.config.contains_key(UNCLEAN)
}

/// Whether it ever is. With an object store its policy goes back and forth.
pub fn is_compacted(topic: &Topic) -> bool {
    topic.settings.config.contains_key(CLEANUP)
}

impl World {
    /// Sends a command to the operator that holds the Lease.
    pub fn command(&mut self, command: Command) {
        let mut running = self.operators.iter_mut().flatten().filter(|operator| operator.frozen.is_none());
        if let Some(operator) = running.find(|operator| operator.retire_at.is_none()) {
            operator.command(&mut self.env, command);
        }
    }

    pub fn any_partition(&mut self) -> Option<PartitionId> {
        let partitions = &self.checkers.history.ids;
        (!partitions.is_empty()).then(|| pick(&mut self.env.rng, partitions))
    }

    /// Writes to every broker that believes it leads one partition, as clients with stale metadata would.
    pub fn write(&mut self) {
        if !self.env.has_faults {
            return;
        }
        self.env.within(self.env.scenario.write_gap_ms, Event::Write);
        let Some(target) = self.any_partition().and_then(|id| self.target(id)) else { return };
        let deletes = !target.name.starts_with(KEYED) && self.checkers.restore.is_none();
        // A restored cluster has no other clients that would.
        let deletes_keys = target.name.starts_with(KEYED) && self.checkers.restore.is_some();
        for machine in &self.machines {
            let (Some(seen), Some(log)) = (machine.replica(target.id), machine.log(target.id)) else { continue };
            let (burst, dice) = (pick(&mut self.env.rng, &[1, 1, 1, 3]), self.env.rng.u32(..100));
            let (broker, target) = (machine.index, target.clone());
            let offset = self.env.rng.i64(log.earliest.0..=seen.position.high_watermark.max(log.start).0);
            match dice {
                0..6 => self.clients.fetch(broker, target, Offset(offset)),
                _ if seen.position.leads.is_none() => {}
                6..9 if deletes => self.clients.delete_records(broker, target, Offset(offset)),
                70.. if deletes_keys => self.clients.delete_key(broker, target),
                _ => self.clients.produce(broker, target, burst, dice >= 40),
            }
        }
    }

    /// None for a partition of an internal topic.
    pub fn target(&self, id: PartitionId) -> Option<Target> {
        let topic = self.checkers.history.decided.topic(id.topic).filter(|topic| !topic.is_internal())?;
        Some(Target { id, name: (&*topic.name).into() })
    }

    pub fn start_clients(&mut self) {
        let targets = self.checkers.history.ids.iter().filter_map(|id| self.target(*id));
        let keyed = Vec::from_iter(targets.filter(|target| target.name.starts_with(KEYED)));
        if !keyed.is_empty() {
            self.clients.start(&keyed);
        }
    }

    pub fn create_topics(&mut self) {
        let has_producers = self.env.scenario.has_producers;
        (0..self.env.rng.u32(1..=2)).for_each(|_| self.create_topic(has_producers));
    }

    /// Only `keyed` topics are compacted or get producers with IDs, and only the others lose their oldest records.
    pub fn create_topic(&mut self, keyed: bool) {
        let (routine, brokers) = (self.env.scenario.mode == Mode::Routine, self.env.scenario.brokers);
        let shapes = [(3, 2), (3, 2), (3, 2), (3, 2), (3, 1), (2, 1), (4, 2), (4, 3), (5, 3), (3, 3), (2, 2), (1, 1)];
        let (replicas, min_isr) = pick(&mut self.env.rng, if routine { &shapes[..7] } else { &shapes });
        let replicas = brokers.min(replicas);
        let mut config = Configs::from([(MIN_ISR.into(), replicas.min(min_isr).to_string())]);
        match self.env.rng.u32(..16) {
            0..5 => drop(config.insert(FLUSH_MESSAGES.into(), "1".into())),
            5 => drop(config.insert(UNCLEAN.into(), "true".into())),
            _ => {}
        }
        let rng = &mut self.env.rng;
        if keyed && rng.u32(..4) > 0 {
            config.insert(CLEANUP.into(), "compact".into());
            config.insert("min.cleanable.dirty.ratio".into(), "0.01".into());
            config.insert("delete.retention.ms".into(), rng.u32(..1000).to_string());
            config.insert("segment.ms".into(), rng.u32(200..2000).to_string());
        } else if rng.bool() {
            config.insert("segment.bytes".into(), "1024".into());
            config.extend((!keyed && rng.bool()).then(|| ("retention.bytes".into(), "1024".into())));
        }
        if self.env.scenario.bucket.is_some() {
            config.extend(self.local_retention(config.contains_key(CLEANUP)));
        }
        let topic = NewTopic {
            name: format!("{}{}", if keyed { KEYED } else { "plain" }, self.env.unique()),
            partitions: Some(self.env.rng.i32(1..=2)),
            replication_factor: Some(replicas as i16),
            config,
            ..NewTopic::default()
        };
        self.command(Command::CreateTopic { topic, validate_only: false });
    }

    pub fn start_move(&mut self) {
        let Some(id) = self.any_partition() else { return };
        let Some(topic) = self.checkers.history.decided.topic(id.topic).cloned() else { return };
        let mut brokers = Vec::from_iter((0..self.machines.len()).map(broker_id));
        self.env.rng.shuffle(&mut brokers);
        let now = topic.partition(id.index).map_or(0, |partition| partition.replicas.len());
        let resized = self.env.scenario.mode != Mode::Routine && self.env.rng.u32(..4) == 0;
        let count = if resized { self.env.rng.usize(1..=brokers.len()) } else { now };
        let replicas: Brokers = brokers.into_iter().take(count).collect();
        let goal = match self.env.rng.u32(..6) {
            0 => Goal::Rebalance(Rebalance::default()),
            1 | 2 => {
                let topic = topic.name.to_string();
                Goal::Explicit(vec![Assignment { topic, partition: id.index, replicas, log_dirs: Vec::new() }])
            }
            _ => {
                let moves = vec![(id, Some(replicas))];
                self.command(Command::MovePartitions { moves, allow_replication_factor_change: true });
                return self.maybe_cancel_soon();
            }
        };
        let resource = Resource { name: format!("r{}", self.env.unique()), uid: String::new() };
        let throttle = self.env.rng.bool().then_some(1 << 20);
        let declaration = ReassignmentDeclaration { resource, goal, throttle, dry_run: false, cancel: false };
        self.command(Command::DeclareReassignment(declaration));
        self.maybe_cancel_soon();
    }

    pub fn move_to_volume(&mut self, slot: usize) {
        let Some(id) = self.any_partition() else { return };
        let Some(partition) = self.checkers.history.decided.partition(id) else { return };
        let broker = pick(&mut self.env.rng, &partition.replicas).broker;
        let path = self.machines[0].volumes.0[slot].path.display().to_string();
        self.command(Command::MoveToVolumes { broker, moves: vec![(id, path)] });
        self.env.invite_fault(id);
    }

    /// Logs are short, so a move that meets no fault is over within moments.
    fn maybe_cancel_soon(&mut self) {
        if self.env.rng.u32(..3) == 0 {
            self.env.within(80, Event::Cancel);
        }
    }

    pub fn cancel_moves(&mut self) {
        let decided = self.checkers.history.decided.clone();
        decided.reassignments.keys().for_each(|name| self.command(Command::ForgetReassignment(name.clone())));
        let moving = decided.partitions().filter(|(_, partition)| partition.movement.is_some());
        let moves = moving.map(|(id, _)| (id, None)).collect();
        self.command(Command::MovePartitions { moves, allow_replication_factor_change: true });
    }

    pub fn change_min_isr(&mut self) {
        let Some(id) = self.any_partition() else { return };
        let Some(topic) = self.checkers.history.decided.topic(id.topic) else { return };
        let target = ConfigTarget::Topic(topic.name.to_string());
        let edits = vec![(MIN_ISR.into(), ConfigEdit::Set(self.env.rng.u32(1..=3).to_string()))];
        self.command(Command::AlterConfig { target, edits, replace: false, validate_only: false });
    }

    /// Under faults, compacted topics stop being so for a while, and their segments can then leave the disks.
    pub fn change_cleanup_policies(&mut self) {
        for topic in self.checkers.history.decided.clone().topics().filter(|it| is_compacted(it) && !it.is_internal()) {
            let policy = match &*topic.settings.config[CLEANUP] {
                "compact" if self.env.has_faults && self.env.by_chance(1, 16) => "delete",
                "delete" if !self.env.has_faults || self.env.by_chance(1, 8) => "compact",
                _ => continue,
            };
            self.env.count("changes of cleanup.policy");
            let target = ConfigTarget::Topic(topic.name.to_string());
            let edits = vec![(CLEANUP.into(), ConfigEdit::Set(policy.into()))];
            self.command(Command::AlterConfig { target, edits, replace: false, validate_only: false });
        }
    }

    pub fn configure(&mut self) {
        self.command(Command::Configure { config: self.env.scenario.config(), policy: self.policy.clone() });
    }

    pub fn elect_preferred(&mut self) {
        self.command(Command::Elect { kind: Election::Preferred, partitions: None });
    }
}
