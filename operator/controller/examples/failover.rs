//! Measures how long the controller takes to decide a failover of a large cluster, and what an idle tick costs.
//!
//! `cargo run --release -p paceline-controller --example failover [BROKERS [TOPICS [PARTITIONS_PER_TOPIC]]]`
//!
//! The brokers are simulated and the store takes no time, so this is the controller's own share of a failover: from
//! the refused connection to the commit, and from the store's answer to the last message for a broker.

use std::error::Error;
use std::time::{Duration, Instant};

use paceline_controller::{Commit, CommitResult, Controller, Effect, Ticket};
use paceline_protocol::admin::{Command, NewTopic};
use paceline_protocol::control::{Heartbeat, Registration, ToController, VolumeReport};
use paceline_protocol::encoding::{Format, kinds};
use paceline_protocol::metadata::CLUSTER_FORMAT;
use paceline_protocol::{BrokerId, Incarnation, Moment, VolumeId};

const FAILOVERS: i32 = 5;
const IDLE_TICKS: u32 = 1000;

struct Cluster {
    controller: Controller,
    now: Moment,
    running: Vec<BrokerId>,
}

fn volumes(broker: BrokerId) -> Vec<VolumeReport> {
    vec![VolumeReport { id: Some(VolumeId(u128::from(broker.0.unsigned_abs()) + 1)), ..VolumeReport::default() }]
}

impl Cluster {
    fn form(brokers: i32) -> Self {
        let (now, running) = (Moment(0), Vec::from_iter((0..brokers).map(BrokerId)));
        let mut controller = Controller::new(None, 1, now);
        controller.handle_expected(running.iter().map(|id| (*id, Some(format!("zone-{}", id.0 % 3)))).collect(), now);
        for &broker in &running {
            let (incarnation, format, volumes) = (Incarnation(1), CLUSTER_FORMAT, volumes(broker));
            let registration = Registration { broker, incarnation, format, volumes, ..Registration::default() };
            controller.handle_session_opened(broker, now);
            controller.handle_message(broker, ToController::Register(registration), now);
        }
        Self { controller, now, running }
    }

    /// Carries out every effect, and returns the commits among them.
    fn drain(&mut self) -> Result<Vec<Commit>, Box<dyn Error>> {
        let mut commits = Vec::new();
        if self.controller.deadline() <= self.now {
            self.controller.handle_tick(self.now);
        }
        while let Some(effect) = self.controller.poll_effect() {
            match effect {
                Effect::Commit(commit) => {
                    commits.push(commit);
                    self.controller.handle_commit(CommitResult::Committed, self.now);
                }
                Effect::Answer(_, answer) => drop(answer?),
                _ => {}
            }
        }
        Ok(commits)
    }

    /// Each step is a quarter of a second, with a heartbeat from every broker and a tick.
    fn idle(&mut self, steps: u32) -> Result<(), Box<dyn Error>> {
        for _ in 0..steps {
            self.now = self.now + Duration::from_millis(250);
            for &broker in &self.running {
                let heartbeat = Heartbeat { volumes: volumes(broker), ..Heartbeat::default() };
                self.controller.handle_message(broker, ToController::Heartbeat(heartbeat), self.now);
            }
            self.drain()?;
        }
        Ok(())
    }

    fn kill(&mut self, broker: BrokerId) -> Result<(), Box<dyn Error>> {
        self.running.retain(|running| *running != broker);
        let began = Instant::now();
        self.controller.handle_session_closed(broker, self.now);
        self.controller.handle_connection_refused(broker, self.now);
        let commits = self.drain()?;
        let took = began.elapsed();

        let metadata = self.controller.metadata().ok_or("the cluster has not formed")?;
        let [Commit::Delta(delta)] = &commits[..] else { return Err("the failover took more than one commit".into()) };
        if metadata.partitions().any(|(_, partition)| partition.leader.is_none_or(|leader| leader == broker)) {
            return Err("a partition has no new leader".into());
        }
        let (changes, bytes) = (delta.changes.len(), kinds::STORE_DELTA.seal(Format::NEWEST, delta)?.len());
        println!("failover of broker {broker}: {took:.1?}, one commit of {changes} changes in {bytes} bytes");
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |position, default| std::env::args().nth(position).map_or(Ok(default), |text| text.parse::<i32>());
    let (brokers, topics, partitions) = (argument(1, 100)?, argument(2, 1000)?, argument(3, 100)?);
    let mut cluster = Cluster::form(brokers);
    cluster.idle(20)?;

    let began = Instant::now();
    for (ticket, index) in (0..).zip(0..topics) {
        let topic = NewTopic { name: format!("topic-{index}"), partitions: Some(partitions), ..NewTopic::default() };
        cluster.controller.handle_command(
            Ticket(ticket),
            Command::CreateTopic { topic, validate_only: false },
            cluster.now,
        );
    }
    cluster.drain()?;
    println!("{topics} topics of {partitions} partitions on {brokers} brokers: placed in {:.1?}", began.elapsed());
    println!(
        "whole state: {} bytes",
        kinds::STORE_SNAPSHOT.seal(Format::NEWEST, &cluster.controller.metadata())?.len()
    );

    cluster.idle(20)?;
    let began = Instant::now();
    cluster.idle(IDLE_TICKS)?;
    println!("idle tick with every broker's heartbeat: {:.1?}", began.elapsed() / IDLE_TICKS);

    // They share a zone, so every partition keeps two replicas.
    for broker in (0..brokers).step_by(3).take(FAILOVERS as usize) {
        cluster.kill(BrokerId(broker))?;
        cluster.idle(20)?;
    }
    Ok(())
}
