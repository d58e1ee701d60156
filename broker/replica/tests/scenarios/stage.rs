//! Three hosts with logs in memory, one record to a batch.

use std::time::Duration;

use paceline_protocol::control::{Handoff, IsrRequest};
use paceline_protocol::epochs::{EpochTable, Purged};
use paceline_protocol::metadata::{self, Broker, BrokerState, Brokers, Metadata, Partition, Volume};
use paceline_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Moment, Offset, PartitionId, TopicId};
use paceline_replica::{Admission, Assignment, Context, Effect, Origin, Replica, Response, Settings, TICK};
use paceline_replica::{ToFollower, ToLeader};

const PARTITION: PartitionId = PartitionId { topic: TopicId(1), index: 0 };

pub struct Host {
    pub replica: Replica,
    pub start: i64,
    /// The leader epoch of each record from `start` on.
    pub records: Vec<i32>,
    pub synced: i64,
    pub epochs: EpochTable,
    pub saved_epochs: EpochTable,
    pub broker_epoch: BrokerEpoch,
    pub purged: Purged,
    pub has_open_transactions: bool,
    pub is_damaged: bool,
    pub restarts: usize,
}

pub struct Stage {
    pub now: Moment,
    pub hosts: Vec<Host>,
    pub partition: Partition,
    pub metadata: Metadata,
    pub settings: Settings,
    pub throttled: Brokers,
    pub requests: Vec<IsrRequest>,
}

pub fn id(broker: usize) -> BrokerId {
    BrokerId(broker as i32)
}

pub fn members(request: &IsrRequest) -> Vec<i32> {
    request.isr.iter().map(|(broker, _)| broker.0).collect()
}

impl Host {
    pub fn end(&self) -> i64 {
        self.start + self.records.len() as i64
    }

    pub fn high_watermark(&self) -> i64 {
        self.replica.high_watermark().0
    }

    fn push(&mut self, epoch: i32) {
        self.epochs.assign(LeaderEpoch(epoch), Offset(self.end()));
        self.records.push(epoch);
    }
}

impl Stage {
    /// Broker 0 leads, all are in sync, and min ISR is 2.
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    pub fn with(settings: Settings) -> Self {
        let mut metadata = Metadata::default();
        let volumes = vec![Volume { online: true, ..Volume::default() }];
        let broker = Broker { state: BrokerState::Active, volumes, ..Broker::default() };
        metadata.brokers.extend((0..3).map(|index| (id(index), broker.clone())));
        let replicas = (0..3).map(|index| metadata::Replica { broker: id(index), ..Default::default() }).collect();
        let host = |index| Host {
            replica: Replica::new(PARTITION, id(index), Offset(0)),
            start: 0,
            records: Vec::new(),
            synced: 0,
            epochs: EpochTable::default(),
            saved_epochs: EpochTable::default(),
            broker_epoch: BrokerEpoch(0),
            purged: Purged::default(),
            has_open_transactions: false,
            is_damaged: false,
            restarts: 0,
        };
        let mut stage = Stage {
            now: Moment(1000),
            hosts: (0..3).map(host).collect(),
            partition: Partition { replicas, min_isr: 2, ..Partition::default() },
            metadata,
            settings,
            throttled: Brokers::new(),
            requests: Vec::new(),
        };
        stage.elect(0, &[0, 1, 2]);
        stage.replicate(&[1, 2]);
        stage
    }

    pub fn input<T>(
        &mut self,
        broker: usize,
        batches: &[i32],
        input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>) -> T,
    ) -> T {
        let host = &mut self.hosts[broker];
        let (start, end, mut effects) = (Offset(host.start), Offset(host.end()), Vec::new());
        let synced_end = Offset(host.synced);
        let context = Context {
            now: self.now,
            earliest: start,
            start,
            saved_start: start,
            end,
            synced_end,
            epochs: &host.epochs,
            purged: host.purged,
            has_open_transactions: host.has_open_transactions,
            is_damaged: host.is_damaged,
        };
        let result = input(&mut host.replica, context, &mut effects);
        let changed = !effects.is_empty();
        for effect in effects {
            match effect {
                Effect::StartEpoch(epoch) => drop(host.epochs.assign(epoch, end)),
                Effect::ReachEpoch(reached) => host.epochs.reach(reached),
                Effect::SaveEpochs { .. } => host.saved_epochs = host.epochs.clone(),
                Effect::Append => batches.iter().for_each(|epoch| host.push(*epoch)),
                Effect::Truncate(to) => {
                    host.epochs.truncate(end, to);
                    host.records.truncate((to.0 - host.start) as usize);
                }
                Effect::Restart(at) => {
                    (host.start, host.records, host.has_open_transactions) = (at.0, vec![], false);
                    host.restarts += 1;
                    host.epochs.restart();
                }
                Effect::InheritEpoch(epoch) => drop(host.epochs.assign(epoch, Offset(host.start - 1))),
                Effect::NoteDeletion(deletion) => host.epochs.note_deletion(deletion),
                Effect::RaiseStart(to) => {
                    host.records.drain(..(to.0 - host.start) as usize);
                    host.start = to.0;
                }
                Effect::ChangeIsr(request) => self.requests.push(request),
            }
        }
        if changed {
            self.log_changed(broker);
        }
        result
    }

    pub fn log_changed(&mut self, broker: usize) {
        self.input(broker, &[], |replica, context, effects| replica.handle_log_change(context, effects));
    }

    pub fn tell(&mut self, broker: usize, partition: &Partition) {
        let metadata = self.metadata.clone();
        let (settings, throttled) = (self.settings, self.throttled.clone());
        let assignment = Assignment { partition, metadata: &metadata, settings, throttled };
        self.input(broker, &[], |replica, context, effects| replica.handle_metadata(context, &assignment, effects));
    }

    /// Commits an ISR and tells everyone.
    pub fn commit(&mut self, isr: &[usize]) {
        self.partition.isr = isr.iter().copied().map(id).collect();
        self.partition.epoch = self.partition.epoch.next();
        self.requests.clear();
        (0..3).for_each(|broker| self.tell(broker, &self.partition.clone()));
    }

    pub fn elect(&mut self, leader: usize, isr: &[usize]) {
        self.partition.leader = Some(id(leader));
        self.partition.leader_epoch = self.partition.leader_epoch.next();
        self.commit(isr);
    }

    pub fn leader(&self) -> usize {
        self.partition.leader.unwrap().0 as usize
    }

    pub fn high_watermark(&self) -> i64 {
        self.hosts[self.leader()].high_watermark()
    }

    pub fn admit(&self, acks_all: bool) -> Admission {
        self.hosts[self.leader()].replica.admit(acks_all)
    }

    pub fn write(&mut self, count: usize) {
        let Admission::Append { epoch, .. } = self.admit(false) else { panic!("the leader takes no writes") };
        let leader = self.leader();
        (0..count).for_each(|_| self.hosts[leader].push(epoch.0));
        self.log_changed(leader);
    }

    pub fn sync(&mut self, broker: usize) {
        self.hosts[broker].synced = self.hosts[broker].end();
        self.log_changed(broker);
    }

    pub fn take_report(&mut self, follower: usize) -> Option<ToLeader> {
        self.input(follower, &[], |replica, context, _| replica.poll_report(context))
    }

    pub fn give_report(&mut self, follower: usize, message: ToLeader) -> bool {
        let origin = Origin { broker: id(follower), epoch: self.hosts[follower].broker_epoch };
        self.input(self.leader(), &[], |replica, context, effects| {
            replica.handle_follower(context, origin, message, effects)
        })
    }

    pub fn report(&mut self, follower: usize) -> bool {
        self.take_report(follower).map(|message| self.give_report(follower, message)).is_some()
    }

    pub fn take_response(&mut self, follower: usize, most: usize) -> Option<(ToFollower, Vec<i32>)> {
        let leader = self.leader();
        let message = self.input(leader, &[], |replica, context, _| replica.poll_send(context, id(follower)))?;
        let host = &mut self.hosts[leader];
        let from = if let Response::Progress(progress) = message.response { progress.from.0 } else { host.end() };
        let batches: Vec<i32> = host.records[(from - host.start) as usize..].iter().copied().take(most).collect();
        host.replica.sent(
            id(follower),
            message.response,
            Offset(from + batches.len() as i64),
            paceline_replica::THROTTLED_WINDOW / 2,
        );
        Some((message, batches))
    }

    pub fn give_response(&mut self, follower: usize, (message, batches): (ToFollower, Vec<i32>)) {
        let newest = batches.iter().max().copied().map(LeaderEpoch);
        self.input(follower, &batches, |replica, context, effects| {
            replica.handle_leader(context, message, newest, effects);
        });
    }

    pub fn send(&mut self, follower: usize, most: usize) -> bool {
        self.take_response(follower, most).map(|response| self.give_response(follower, response)).is_some()
    }

    /// Passes messages between the leader and these followers until all is said.
    pub fn replicate(&mut self, followers: &[usize]) {
        for &follower in followers {
            while self.report(follower) | self.send(follower, usize::MAX) {}
        }
    }

    pub fn tick(&mut self) {
        for broker in 0..3 {
            if self.hosts[broker].replica.needs_ticks() {
                self.input(broker, &[], |replica, context, effects| replica.handle_tick(context, effects));
            }
        }
    }

    pub fn wait_ms(&mut self, millis: u64) {
        let until = self.now + Duration::from_millis(millis);
        while self.now < until {
            self.now = (self.now + TICK).min(until);
            self.tick();
        }
    }

    pub fn hand_over(&mut self, successor: usize) {
        let handoff =
            Handoff { partition: PARTITION, leader_epoch: self.partition.leader_epoch, successor: id(successor) };
        self.input(self.leader(), &[], |replica, context, effects| replica.handle_handoff(context, handoff, effects));
    }

    /// A new process with the old log and no checkpointed high watermark, registered anew.
    pub fn restart(&mut self, broker: usize) {
        let host = &mut self.hosts[broker];
        host.replica = Replica::new(PARTITION, id(broker), Offset(0));
        host.broker_epoch = host.broker_epoch.next();
        self.metadata.brokers.get_mut(&id(broker)).unwrap().epoch = host.broker_epoch;
    }
}
