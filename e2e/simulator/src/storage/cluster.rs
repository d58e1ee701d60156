//! Three brokers, the links between them, and a controller that elects only from the ISR.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use paceline_log::LogError;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{self, Broker, BrokerState, Brokers, Metadata, Partition};
use paceline_records::batches;
use paceline_replica::{Assignment, Origin, Response, Settings, ToFollower, ToLeader};

use super::host::{Machine, Process, id};
use super::{BROKERS, Env, Result, require};

const SETTINGS: Settings = Settings {
    max_lag: Duration::from_millis(400),
    max_stall: Duration::from_millis(150),
    sync_before_ack: false,
    copies_gaps: false,
};

/// Between a follower and its leader.
#[derive(Default)]
struct Link {
    up: VecDeque<ToLeader>,
    down: VecDeque<(ToFollower, Bytes)>,
}

pub struct Cluster {
    pub machines: [Machine; BROKERS],
    pub processes: [Option<Process>; BROKERS],
    links: [Link; BROKERS],
    /// The follower whose link carries little.
    pub slow: Option<usize>,
    metadata: Metadata,
    pub partition: Partition,
}

impl Cluster {
    pub fn new(env: &mut Env) -> Result<Cluster> {
        let volumes = vec![metadata::Volume { online: true, ..Default::default() }];
        let mut metadata = Metadata::default();
        metadata
            .brokers
            .extend((0..BROKERS).map(|one| (id(one), Broker { volumes: volumes.clone(), ..Broker::default() })));
        let replicas = (0..BROKERS).map(|one| metadata::Replica { broker: id(one), ..Default::default() }).collect();
        let isr = (0..BROKERS).map(id).collect();
        let mut cluster = Cluster {
            machines: std::array::from_fn(|_| Machine::new(env)),
            processes: Default::default(),
            links: Default::default(),
            slow: None,
            metadata,
            partition: Partition { replicas, isr, min_isr: 1, leader: Some(id(0)), ..Partition::default() },
        };
        (0..BROKERS).try_for_each(|broker| cluster.start(env, broker))?;
        Ok(cluster)
    }

    pub fn is_in_sync(&self, broker: usize) -> bool {
        self.partition.isr.contains(&id(broker))
    }

    pub fn leader(&mut self) -> Option<&mut Process> {
        self.processes.iter_mut().flatten().find(|process| process.replica.is_leader())
    }

    pub fn has_damage(&self) -> bool {
        self.processes.iter().flatten().any(|process| !process.log.damage().is_empty())
    }

    pub fn is_healed(&self) -> bool {
        let end = self.processes.iter().flatten().map(|process| process.log.end()).max();
        let is_level = |process: &Process| Some(process.log.high_watermark()) == end;
        self.partition.isr.len() == BROKERS && !self.has_damage() && self.processes.iter().flatten().all(is_level)
    }

    pub fn start(&mut self, env: &mut Env, broker: usize) -> Result {
        if self.processes[broker].is_some() {
            return Ok(());
        }
        let mut process = Process::start(env, broker, &mut self.machines[broker])?;
        // Damage that no checkpoint had recorded is found again.
        process.scrub()?;
        require(self.machines[broker].is_excused || process.log.damage().is_empty(), "durable", || {
            format!("broker {broker} has recovered a log that is damaged at {:?}", process.log.damage())
        })?;
        self.processes[broker] = Some(process);
        self.register(env, broker, BrokerState::Active)?;
        if self.partition.leader.is_none() && self.is_in_sync(broker) { self.elect(env, id(broker)) } else { Ok(()) }
    }

    /// Ends the broker's process at once. The last member of the ISR stays in it.
    pub fn stop(&mut self, env: &mut Env, broker: usize) -> Result {
        let machine = &mut self.machines[broker];
        machine.disk.state().fails_in = Some(0);
        if let Some(Process { log, saved_start, .. }) = self.processes[broker].take() {
            machine.synced = (saved_start.min(log.start()), log.synced_end());
            machine.is_excused |= !log.damage().is_empty();
        }
        machine.disk.state().fails_in = None;
        self.break_link(env, broker)?;
        if self.partition.isr.len() > 1 {
            self.partition.isr.retain(|member| *member != id(broker));
        }
        if self.partition.leader == Some(id(broker)) {
            self.partition.leader = None;
            if let Some(&successor) = env.rng.choice(&self.partition.isr).filter(|&&member| member != id(broker)) {
                self.elect(env, successor)?;
            }
        }
        self.register(env, broker, BrokerState::Fenced)
    }

    fn register(&mut self, env: &mut Env, broker: usize, state: BrokerState) -> Result {
        if let Some(known) = self.metadata.brokers.get_mut(&id(broker)) {
            (known.state, known.epoch) = (state, known.epoch.next());
        }
        self.announce(env)
    }

    pub fn elect(&mut self, env: &mut Env, leader: BrokerId) -> Result {
        env.note(leader.0 as usize, "elections");
        self.links = Default::default();
        (self.partition.leader, self.partition.leader_epoch) = (Some(leader), self.partition.leader_epoch.next());
        self.announce(env)
    }

    fn announce(&mut self, env: &mut Env) -> Result {
        self.partition.epoch = self.partition.epoch.next();
        let Cluster { partition, metadata, processes, .. } = self;
        env.say(|| format!("ISR {:?}", partition.isr));
        let assignment = Assignment { partition, metadata, settings: SETTINGS, throttled: Brokers::new() };
        processes.iter_mut().flatten().try_for_each(|process| {
            process.input(env, &[], |replica, context, effects| replica.handle_metadata(context, &assignment, effects))
        })
    }

    pub fn break_link(&mut self, env: &mut Env, follower: usize) -> Result {
        self.links[follower] = Link::default();
        let Some(leader) = self.partition.leader.map(|leader| leader.0 as usize) else { return Ok(()) };
        for (one, peer) in [(leader, follower), (follower, leader)] {
            if let Some(process) = &mut self.processes[one] {
                process.input(env, &[], |replica, context, effects| {
                    replica.handle_link_down(context, id(peer), effects)
                })?;
            }
        }
        Ok(())
    }

    /// The leader, and `follower` if it runs.
    fn ends(&mut self, follower: usize) -> Option<(&mut Process, &mut Process)> {
        let [leader, follower] = self.processes.get_disjoint_mut([self.partition.leader?.0 as usize, follower]).ok()?;
        leader.as_mut().zip(follower.as_mut())
    }

    pub fn step(&mut self, env: &mut Env) -> Result {
        self.machines.iter().for_each(|machine| machine.disk.state().now_ms = env.now.0 as i64);
        for follower in 0..BROKERS {
            if self.slow != Some(follower) || env.one_in(6) {
                let mut link = std::mem::take(&mut self.links[follower]);
                let origin = self
                    .metadata
                    .brokers
                    .get(&id(follower))
                    .map(|known| Origin { broker: id(follower), epoch: known.epoch });
                if let Some(((leader, process), origin)) = self.ends(follower).zip(origin) {
                    link.carry(env, leader, process, origin)?;
                }
                self.links[follower] = link;
            }
        }
        let Some(leader) = self.leader() else { return Ok(()) };
        if env.one_in(10) {
            leader.input(env, &[], |replica, context, effects| replica.handle_tick(context, effects))?;
        }
        let request = leader.isr_request.take_if(|_| env.one_in(3));
        if let Some(request) = request.filter(|request| request.partition_epoch == self.partition.epoch) {
            self.partition.isr = request.isr.iter().map(|(member, _)| *member).collect();
            self.announce(env)?;
        }
        Ok(())
    }
}

impl Link {
    fn carry(&mut self, env: &mut Env, leader: &mut Process, follower: &mut Process, origin: Origin) -> Result {
        self.up.extend(follower.input(env, &[], |replica, context, _| replica.poll_report(context))?);
        if let Some(report) = self.up.pop_front_if(|_| !env.one_in(4)) {
            leader.input(env, &[], |replica, context, effects| {
                replica.handle_follower(context, origin, report, effects)
            })?;
        }
        if self.down.len() < 3 {
            self.send(env, leader, origin.broker)?;
        }
        let Some((message, bytes)) = self.down.pop_front_if(|_| !env.one_in(4)) else { return Ok(()) };
        let newest = batches(&bytes).flatten().map(|batch| batch.header.leader_epoch).max();
        follower
            .input(env, &bytes, |replica, context, effects| replica.handle_leader(context, message, newest, effects))
    }

    fn send(&mut self, env: &mut Env, leader: &mut Process, follower: BrokerId) -> Result {
        let Some(message) = leader.replica.poll_send(leader.context(env.now), follower) else { return Ok(()) };
        let log = &mut leader.log;
        let slice = match message.response {
            Response::Progress(progress) => {
                log.read(progress.from, log.end(), env.rng.usize(..600)).and_then(|found| log.resolve(found))
            }
            _ => Ok(None),
        };
        let slice = match slice {
            Err(LogError::Damaged { .. }) if !log.damage().is_empty() => return Ok(()),
            slice => slice?,
        };
        leader.replica.sent(
            follower,
            message.response,
            slice.as_ref().map(|slice| slice.next_offset).unwrap_or_default(),
            0,
        );
        self.down.push_back((message, slice.map(|slice| slice.to_bytes()).transpose()?.unwrap_or_default()));
        Ok(())
    }
}
