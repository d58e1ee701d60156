//! A partition's leaders, each with the production fence.

use std::collections::{BTreeMap, BTreeSet};

use paceline_coordinator::Producer;
use paceline_coordinator::transactions::{Check, Fence, ProducerLog};
use paceline_protocol::transactions::{LogState, OpenTransaction, Outcome, Position, Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset, TopicId};
use paceline_wire::ErrorCode;

use super::log::{Log, Replica};
use super::{Env, Message, Write};

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Record { producer: Producer, sequence: usize, transaction: usize },
    Marker(TransactionMarker),
}

/// What a leader keeps in memory.
#[derive(Default)]
pub struct Host {
    partition: usize,
    fence: Fence,
    /// As its metadata has it.
    coordinator_epoch: LeaderEpoch,
    /// It tells coordinators nothing of its log, and ignores what they say of a marker's transaction.
    is_old_release: bool,
    /// It was copied from here on, or has forgotten the producers that wrote only below.
    remembers_from: usize,
    /// Each is sent once the log is committed up to its offset.
    held: Vec<(usize, Message)>,
}

pub struct Partition {
    index: usize,
    pub log: Log<Entry, Host>,
    has_old_release: bool,
    has_lost_tail: bool,
    start: usize,
    /// The offsets of records that were deleted while they had no marker. No reader gets them, whatever follows.
    deleted_open: BTreeSet<usize>,
}

/// A record's transaction and sequence, and whether it is committed, once it has a marker.
pub type Read = (usize, usize, Option<bool>);

impl Partition {
    pub fn new(index: usize, has_old_release: bool) -> Self {
        let log = Log::new(Host { partition: index, ..Host::default() });
        Self { index, log, has_old_release, has_lost_tail: false, start: 0, deleted_open: BTreeSet::new() }
    }

    fn host(&self, env: &mut Env, coordinator_epoch: LeaderEpoch) -> Host {
        let is_old_release = self.has_old_release && env.rng.bool();
        let remembers_from = if env.rng.bool() { self.start } else { 0 };
        Host { partition: self.index, coordinator_epoch, is_old_release, remembers_from, ..Host::default() }
    }

    pub fn elect(&mut self, env: &mut Env, coordinator_epoch: LeaderEpoch) {
        let host = self.host(env, coordinator_epoch);
        self.log.elect(env, host);
        self.log.leader.high_watermark = self.log.leader.high_watermark.max(self.start);
        env.note("partition failovers", (self.index, self.log.leader.epoch, self.log.leader.entries.len()));
    }

    /// Returns the transactions that lost records, and those that kept some and lost their marker.
    pub fn lose_tail(&mut self, env: &mut Env, coordinator_epoch: LeaderEpoch) -> (Vec<usize>, Vec<usize>) {
        let (host, before) = (self.host(env, coordinator_epoch), self.read());
        self.log.lose_tail(env, host);
        self.has_lost_tail = true;
        self.log.leader.high_watermark = self.log.leader.high_watermark.max(self.start);
        env.note("partition tails lost", (self.index, self.log.leader.epoch, self.log.committed.len()));
        let after = self.read();
        let reopened = after.iter().zip(&before).filter(|(after, before)| after != before).map(|(read, _)| read.0);
        (before[after.len()..].iter().map(|read| read.0).collect(), reopened.collect())
    }

    /// Returns the transaction, partition and sequence of each record that it deletes before its marker.
    pub fn move_start(&mut self, env: &mut Env) -> Vec<(usize, (usize, usize))> {
        self.log.synced = self.log.committed.len();
        self.start = self.start.max(self.log.synced.saturating_sub(env.rng.usize(..3)));
        env.note("log starts moved", (self.index, self.start));
        let mut open = self.read_with_offsets();
        open.retain(|(offset, read)| *offset < self.start && read.2.is_none());
        self.deleted_open.extend(open.iter().map(|(offset, _)| *offset));
        open.into_iter().map(|(_, (transaction, sequence, _))| (transaction, (self.index, sequence))).collect()
    }

    /// The transactions that continue an earlier one whose marker was lost and whose records were deleted. A leader
    /// that was copied after the deletion cannot know of that one.
    pub fn joined_to_deleted(&self) -> Vec<usize> {
        let (mut deleted, mut joined) = (BTreeMap::new(), Vec::new());
        for (offset, (_, entry)) in self.log.committed.iter().enumerate().filter(|_| self.has_lost_tail) {
            match *entry {
                Entry::Marker(marker) => drop(deleted.remove(&marker.producer_id)),
                Entry::Record { producer, transaction, .. } => match deleted.get(&producer.id) {
                    Some(&earlier) => joined.extend((earlier != transaction).then_some(transaction)),
                    None => deleted.extend(self.deleted_open.contains(&offset).then_some((producer.id, transaction))),
                },
            }
        }
        joined
    }

    /// The committed log, as a consumer has found it.
    pub fn read(&self) -> Vec<Read> {
        self.read_with_offsets().into_iter().map(|(_, read)| read).collect()
    }

    fn read_with_offsets(&self) -> Vec<(usize, Read)> {
        let (mut next_marker, mut records) = (BTreeMap::new(), Vec::new());
        for (offset, (_, entry)) in self.log.committed.iter().enumerate().rev() {
            match *entry {
                Entry::Marker(marker) => drop(next_marker.insert(marker.producer_id, marker.commit)),
                Entry::Record { .. } if self.deleted_open.contains(&offset) => {}
                Entry::Record { producer, sequence, transaction } => {
                    records.push((offset, (transaction, sequence, next_marker.get(&producer.id).copied())));
                }
            }
        }
        records.reverse();
        records
    }

    pub fn deliver(&mut self, env: &mut Env, epoch: LeaderEpoch, message: Message) {
        let Some(leader) = self.log.leader_in(epoch) else { return };
        match message {
            Message::Produce(_, write) => leader.produce(env, write),
            Message::Verified(_, write, check, Ok(earlier)) => {
                if let Some((open, commit)) = check.log.open.zip(earlier) {
                    leader.end(env, open, commit);
                }
                leader.append_record(env, write, &check);
            }
            Message::Verified(_, write, _, Err(code)) => env.send(answer(write, Err(code))),
            Message::Mark { task, marker, scope, .. } => {
                let scope = scope.filter(|_| !leader.state.is_old_release);
                if leader.append_marker(env, marker, scope).is_ok() {
                    let next = leader.producer_log(marker.producer_id).and_then(|log| log.first);
                    let end =
                        (!leader.state.is_old_release).then_some(next.unwrap_or(position(epoch, leader.entries.len())));
                    leader.hold(Message::Marked { task, from: (self.index, epoch), end });
                }
            }
            Message::Outcome(_, open, outcome) if outcome != Outcome::Undecided => {
                leader.end(env, open, outcome == Outcome::Commit);
            }
            _ => {}
        }
    }

    pub fn step(&mut self, env: &mut Env, coordinator_epoch: LeaderEpoch) {
        self.log.replicate(env);
        for leader in self.log.running() {
            if env.one_in(4) {
                leader.state.coordinator_epoch = coordinator_epoch;
            }
            let committed = leader.high_watermark;
            leader.state.held.extract_if(.., |(end, _)| *end <= committed).for_each(|(_, message)| env.send(message));
            if !leader.state.is_old_release && env.one_in(60) {
                leader.sweep(env);
            }
        }
    }
}

fn answer(write: Write, result: Result<(), ErrorCode>) -> Message {
    Message::Answer { client: write.client, request: write.request, result: result.map(|()| write.producer) }
}

impl Entry {
    fn producer(&self) -> Producer {
        match *self {
            Entry::Record { producer, .. } => producer,
            Entry::Marker(marker) => Producer { id: marker.producer_id, epoch: marker.producer_epoch },
        }
    }
}

impl Replica<Entry, Host> {
    fn fence(&mut self) -> &mut Fence {
        self.state.fence.in_epoch(self.epoch)
    }

    fn hold(&mut self, message: Message) {
        self.state.held.push((self.entries.len(), message));
    }

    fn producer_log(&self, id: i64) -> Option<ProducerLog> {
        let remembered = self.entries.iter().enumerate().skip(self.state.remembers_from);
        let mut own = remembered.rev().filter(|(_, (_, entry))| entry.producer().id == id).peekable();
        let producer = own.peek()?.1.1.producer();
        let mut log = ProducerLog { producer, coordinator_epoch: LeaderEpoch(-1), first: None, last_marker: None };
        for (offset, (epoch, entry)) in own {
            let Entry::Marker(marker) = entry else {
                log.first = Some(position(*epoch, offset));
                continue;
            };
            (log.last_marker, log.coordinator_epoch) = (Some(position(*epoch, offset)), marker.coordinator_epoch);
            break;
        }
        Some(log)
    }

    fn produce(&mut self, env: &mut Env, write: Write) {
        let below = self.entries[..self.high_watermark].last().map_or(LeaderEpoch(-1), |(epoch, _)| *epoch);
        let log = self.producer_log(write.producer.id);
        let (open, last_marker) = (log.and_then(|log| log.open()), log.and_then(|log| log.last_marker));
        let check = Check {
            producer: write.producer,
            log: LogState {
                leader_epoch: self.epoch,
                committed: position(below, self.high_watermark),
                open,
                last_marker,
            },
            coordinator_epoch: self.state.coordinator_epoch,
            adds_partition: write.adds_partition,
        };
        if self.fence().must_ask(&check) {
            let (from, is_from_old_release) = ((self.state.partition, self.epoch), self.state.is_old_release);
            env.send(Message::Verify { from, write, check, is_from_old_release });
        } else {
            self.append_record(env, write, &check);
        }
    }

    fn append_record(&mut self, env: &mut Env, write: Write, check: &Check) {
        let Write { producer, sequence, transaction, .. } = write;
        let log = self.producer_log(producer.id);
        let sequences = self.entries.iter().filter(|(_, entry)| entry.producer() == producer);
        let expected = sequences.filter(|(_, entry)| matches!(entry, Entry::Record { .. })).count();
        let result = match self.fence().admit_write(check, log) {
            Err(code) => Err(code),
            Ok(()) if log.is_some_and(|log| log.producer.epoch > producer.epoch) => {
                Err(ErrorCode::INVALID_PRODUCER_EPOCH)
            }
            Ok(()) if sequence > expected => Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
            Ok(()) => Ok(()),
        };
        if result.is_ok() && sequence == expected {
            env.note("records appended", (self.state.partition, self.epoch, self.entries.len(), write));
            self.append(Entry::Record { producer, sequence, transaction });
        }
        self.hold(answer(write, result));
    }

    /// Returns whether it was appended.
    fn append_marker(
        &mut self,
        env: &mut Env,
        marker: TransactionMarker,
        scope: Option<Scope>,
    ) -> Result<bool, ErrorCode> {
        let log = self.producer_log(marker.producer_id);
        if !self.fence().admits_marker(&marker, scope, log)
            || log.is_some_and(|log| log.producer.epoch > marker.producer_epoch)
        {
            if log.is_some_and(|log| log.first.is_some()) {
                env.note("markers kept from another transaction", marker);
            }
            return Ok(false);
        }
        if log.is_some_and(|log| log.coordinator_epoch > marker.coordinator_epoch) {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        }
        env.note("markers appended", (self.state.partition, self.epoch, self.entries.len(), marker));
        self.append(Entry::Marker(marker));
        self.fence().handle_marker(&marker, scope);
        Ok(true)
    }

    fn end(&mut self, env: &mut Env, open: OpenTransaction, commit: bool) {
        if let Some(log) = self.producer_log(open.producer_id)
            && self.append_marker(env, log.marker(commit), Some(open.scope())) == Ok(true)
        {
            env.note(if commit { "commits by a leader" } else { "aborts by a leader" }, open);
        }
    }

    /// Now and then an operator aborts what it finds.
    fn sweep(&mut self, env: &mut Env) {
        let last = BTreeMap::from_iter(self.entries.iter().map(|(_, entry)| (entry.producer().id, entry)));
        let open = last.into_iter().filter(|(_, entry)| matches!(entry, Entry::Record { .. }));
        let open = Vec::from_iter(open.filter_map(|(id, _)| self.producer_log(id)));
        for (open, _) in self.fence().survey(open.into_iter(), env.now) {
            let (from, to, abort) = ((self.state.partition, self.epoch), self.state.coordinator_epoch, env.fault(10));
            env.send(Message::Inquire { from, to, open, abort });
        }
    }
}

fn position(leader_epoch: LeaderEpoch, offset: usize) -> Position {
    Position { topic: TopicId(1), leader_epoch, offset: Offset(offset as i64) }
}
