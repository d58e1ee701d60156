//! Hosts the production coordinator on each leader of one partition of `__transaction_state`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline_coordinator::transactions::{Ending, Transactions, Verification};
use paceline_coordinator::{Machine, Now, TopicPartition, Write};
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::transactions::{Position, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset};

use super::log::{Log, Replica};
use super::partition::Partition;
use super::{Env, Message};

/// There are three clients, some of which keep changing their IDs.
const MAX_IDS: usize = 5;

/// What waits for the commit of everything written before it.
enum Output {
    Send(Box<Message>),
    Complete(Ending),
}

#[derive(Default)]
struct Host {
    machine: Option<Transactions>,
    held: Vec<(usize, Output)>,
    /// By number, with the partitions that have yet to confirm their markers.
    tasks: BTreeMap<u64, (Ending, TransactionMarker, BTreeMap<TopicPartition, Position>)>,
    /// The partitions' leader epochs, as its metadata has them.
    leader_epochs: Vec<LeaderEpoch>,
}

pub struct Coordinators {
    log: Log<Write, Host>,
    recovered_in: Option<LeaderEpoch>,
    config: Arc<BrokerConfig>,
    /// Numbers producers and tasks.
    issued: u64,
}

pub fn name(partition: usize) -> TopicPartition {
    ("out".into(), partition as i32)
}

impl Coordinators {
    pub fn new() -> Self {
        let transaction_abort_interval = Duration::from_millis(100);
        let config = BrokerConfig { transaction_abort_interval, max_transactional_ids: MAX_IDS, ..Default::default() };
        Self { log: Log::new(Host::default()), recovered_in: None, config: Arc::new(config), issued: 0 }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.log.leader.epoch
    }

    pub fn machine(&self) -> Option<&Transactions> {
        self.log.leader.state.machine.as_ref()
    }

    pub fn elect(&mut self, env: &mut Env) {
        self.log.elect(env, Host::default());
        env.note("coordinator failovers", self.epoch());
    }

    /// An append has failed.
    pub fn reload(&mut self, env: &mut Env) {
        self.log.leader.state = Host::default();
        env.note("coordinator reloads", self.epoch());
    }

    /// Syncs the log, unless a decided transaction is still incomplete in it.
    pub fn sync_completions(&mut self) -> bool {
        let is_complete = |machine: &Transactions| machine.statuses(Now::default()).all(|each| each.state == "Ongoing");
        let is_settled =
            self.machine().is_some_and(is_complete) && self.log.committed.len() == self.log.leader.entries.len();
        if is_settled {
            self.log.synced = self.log.committed.len();
        }
        is_settled
    }

    /// Returns where the log ends now.
    pub fn lose_tail(&mut self, env: &mut Env) -> usize {
        self.log.lose_tail(env, Host::default());
        self.recovered_in = Some(self.epoch());
        env.note("coordinator tails lost", (self.epoch(), self.log.committed.len()));
        self.log.committed.len()
    }

    /// Gives a client's request to whoever it takes for its coordinator. Returns where that one's log then ends.
    pub fn request(&mut self, env: &mut Env, request: impl FnOnce(&mut Transactions) -> Message) -> Option<usize> {
        let epoch = self.log.believed_epoch(env);
        let replica = self.log.leader_in(epoch)?;
        act(replica, |machine| Some(request(machine)))?;
        Some(replica.entries.len())
    }

    pub fn deliver(&mut self, env: &mut Env, message: Message) -> Option<()> {
        let now = env.now();
        match message {
            Message::Verify { from, write, check, is_from_old_release } => {
                let verification = Verification {
                    transactional_id: &super::client::transactional_id(write.client, write.id_number),
                    producer: write.producer,
                    partition: &name(from.0),
                    adds_partition: write.adds_partition,
                    log: (!is_from_old_release).then_some(check.log),
                };
                act(self.log.leader_in(check.coordinator_epoch)?, |machine| {
                    Some(Message::Verified(from, write, check, machine.handle_verification(&verification, now)))
                })
            }
            Message::Inquire { from, to, open, abort } => act(self.log.leader_in(to)?, |machine| {
                let outcomes = machine.handle_inquiry(&[(name(from.0), open)], abort, now).ok()?;
                Some(Message::Outcome(from, open, outcomes[0]))
            }),
            Message::Marked { task, from: (partition, epoch), end } => {
                let replica = self.log.running().find(|replica| replica.state.tasks.contains_key(&task))?;
                if env.deletes && replica.state.leader_epochs[partition] != epoch {
                    return None;
                }
                let (ending, _, ends) = replica.state.tasks.get_mut(&task)?;
                ending.partitions.remove(&name(partition))?;
                ends.extend(end.map(|end| (name(partition), end)));
                Some(())
            }
            _ => None,
        }
    }

    pub fn step(&mut self, env: &mut Env, partitions: &[Partition]) {
        self.log.replicate(env);
        let Self { log, recovered_in, config, issued } = self;
        let now = env.now();
        let current = log.leader.epoch;
        for replica in log.running() {
            // A broker learns metadata in order, and waits for one attempt at a marker before the next. So a marker
            // never comes late to a leader that was elected after its transaction was complete. Only where leaders
            // forget producers is that relied on.
            if replica.epoch == current || !env.deletes || replica.state.leader_epochs.is_empty() {
                replica.state.leader_epochs = partitions.iter().map(|partition| partition.log.leader.epoch).collect();
            }
            if replica.state.machine.is_none() && replica.high_watermark == replica.entries.len() {
                let mut machine = Transactions::new(config.clone(), replica.epoch, *recovered_in);
                for (key, value) in replica.entries.iter().flat_map(|(_, write)| &write.records) {
                    assert_eq!(machine.replay(None, key, value.as_deref(), now), Ok(()));
                }
                machine.handle_loaded();
                replica.state.machine = Some(machine);
            }
            let done = replica.state.tasks.extract_if(.., |_, (ending, ..)| ending.partitions.is_empty());
            let done = Vec::from_iter(done.map(|(_, (ending, _, ends))| (ending.transactional_id, ends)));
            act(replica, |machine| {
                if machine.wants_producer_id() {
                    *issued += 1;
                    machine.handle_producer_id(*issued as i64);
                }
                done.iter().for_each(|(id, ends)| machine.handle_marked(id, ends, now));
                machine.handle_tick(now);
                None
            });
            let (Host { held, tasks, leader_epochs, .. }, committed) = (&mut replica.state, replica.high_watermark);
            let first_new = *issued + 1;
            for (_, output) in held.extract_if(.., |(end, _)| *end <= committed) {
                match output {
                    Output::Send(message) => env.send(*message),
                    Output::Complete(ending) => {
                        *issued += 1;
                        let marker = ending.marker(replica.epoch, Offset(committed as i64));
                        tasks.insert(*issued, (ending, marker, BTreeMap::new()));
                    }
                }
            }
            for (&task, (ending, marker, _)) in tasks {
                if task >= first_new || env.one_in(8) {
                    for (&(_, index), &scope) in &ending.partitions {
                        let to = (index as usize, leader_epochs[index as usize]);
                        env.send(Message::Mark { to, task, marker: *marker, scope });
                    }
                }
            }
        }
    }
}

/// None while it is loading.
fn act(replica: &mut Replica<Write, Host>, input: impl FnOnce(&mut Transactions) -> Option<Message>) -> Option<()> {
    let Host { machine, held, .. } = &mut replica.state;
    let machine = machine.as_mut()?;
    let answer = input(machine);
    replica.entries.extend(std::iter::from_fn(|| machine.poll_write()).map(|write| (replica.epoch, write)));
    let outputs = std::iter::from_fn(|| machine.poll_ending())
        .map(Output::Complete)
        .chain(answer.map(|message| Output::Send(message.into())));
    held.extend(outputs.map(|output| (replica.entries.len(), output)));
    Some(())
}
