//! The promises, each in its own file. They see every disk and every commit, which no real process does.

mod commits;
mod complete;
mod decisions;
mod durable;
mod groups;
mod handoffs;
mod history;
mod isolation;
mod keys;
mod leaders;
mod matching;
pub mod mirror;
mod offsets;
mod once;
pub mod progress;
mod remote;
mod restore;
mod routine;
mod throttles;
mod transactions;

use std::ops::Range;
use std::sync::Arc;

use paceline_controller::ElectionKind;
use paceline_protocol::metadata::{Metadata, Partition, Replica, Version};
use paceline_protocol::{Incarnation, LeaderEpoch, Moment, Offset, PartitionId};
use paceline_wire::{ErrorCode, Str};

use self::history::History;
pub use self::restore::Restore;
use crate::cluster::env::{Env, index_of};
use crate::cluster::logs::{Content, Origin, Record};
use crate::cluster::machine::{Health, Machine};

/// The checker's name, and what it saw.
pub type Violation = (&'static str, String);

/// What a replica shows to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub leads: Option<LeaderEpoch>,
    pub high_watermark: Offset,
    pub latest_offset: Option<Offset>,
    pub low_watermark: Option<Offset>,
}

/// How far a client has come with a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// It may have taken effect.
    Asked,
    /// Its request may yet arrive, even after a later one.
    Unanswered,
    Acknowledged,
}

/// All of a partition, as one consumer has read it.
#[derive(Debug)]
pub struct WholeRead {
    pub partition: PartitionId,
    pub range: Range<Offset>,
    /// Each with whether a client shows it.
    pub records: Vec<(Offset, Content, bool)>,
    pub epochs: Vec<(Offset, LeaderEpoch)>,
}

impl WholeRead {
    fn shown(&self) -> impl Iterator<Item = (Offset, Content)> {
        self.records.iter().filter(|(.., is_shown)| *is_shown).map(|(offset, content, _)| (*offset, *content))
    }
}

/// Something that has just happened.
#[derive(Debug)]
pub enum Note {
    Committed(Arc<Metadata>),
    /// The same, by a controller that has a successor and does not know it yet.
    CommittedLate(Arc<Metadata>),
    /// The store holds this now.
    Stored(Arc<Metadata>),
    /// Something cannot be read: a delta in the store, a sound disk or an answer.
    Unreadable(String),
    StoreLost,
    NeedlessTakeover,
    Told(usize, Version),
    Elected {
        partition: PartitionId,
        epoch: LeaderEpoch,
        kind: ElectionKind,
    },
    ProducerIds(Range<i64>),
    PodDeleted {
        broker: usize,
        revision: u32,
    },
    /// A fault may have destroyed records.
    Damaged,
    /// A broker has cut, emptied or deleted its log.
    Shortened(PartitionId),
    Leads {
        broker: usize,
        partition: PartitionId,
        epoch: LeaderEpoch,
        incarnation: Incarnation,
        end: Offset,
    },
    /// A log has `content`, where `record` was first written.
    Written {
        broker: usize,
        partition: PartitionId,
        offset: Offset,
        record: Record,
        after: Option<usize>,
        content: Content,
    },
    Moved {
        broker: usize,
        partition: PartitionId,
        before: Option<Position>,
        position: Position,
        min_isr: u16,
    },
    /// A producer was answered at acks=1.
    Accepted {
        partition: PartitionId,
        offset: Offset,
        origin: Origin,
    },
    /// A producer was told that its record is committed.
    Acknowledged {
        partition: PartitionId,
        offset: Offset,
        origin: Origin,
    },
    TooFewReplicas(PartitionId),
    /// An idempotent producer's batch was refused for good.
    Refused {
        partition: PartitionId,
        code: ErrorCode,
    },
    /// The records of a `read_committed` fetch, each with whether a client shows it.
    Fetched {
        partition: PartitionId,
        range: Range<Offset>,
        records: Vec<(Offset, Content, bool)>,
    },
    ReadWhole(WholeRead),
    DeletionAsked(PartitionId, Offset),
    /// A transaction is about to send the batch that begins so.
    TransactionWrite {
        transaction: i32,
        partition: PartitionId,
        origin: Origin,
    },
    TransactionCommit {
        transaction: i32,
        commit: Commit,
    },
    OffsetCommit {
        group: Str,
        offset: i32,
        commit: Commit,
    },
    OffsetRead {
        group: Str,
        broker: usize,
        asked_at: Moment,
        offset: i32,
    },
    /// What the group of a mirror's source has here.
    CopiedOffset {
        topic: Str,
        index: i32,
        offset: i64,
        leader_epoch: i32,
    },
    /// A process has ended with no volume broken. It had synced its logs this far, and had saved this metadata.
    Crashed {
        broker: usize,
        synced: Vec<(PartitionId, Offset)>,
        metadata: Option<Version>,
    },
    Throttled {
        leader: usize,
        follower: usize,
        partition: PartitionId,
    },
}

/// What a checker may look at.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub history: &'a History,
    pub machines: &'a [Machine],
    pub env: &'a Env,
}

impl Scene<'_> {
    /// Whether the controller counts on this replica, and no fault has struck it that the controller cannot know of
    /// yet. A broker takes no part between such a fault and the news of it.
    fn is_electable(&self, partition: &Partition, replica: &Replica) -> bool {
        let (broker, machine) = (replica.broker, &self.machines[index_of(replica.broker)]);
        (partition.isr.contains(&broker) || partition.elr.contains(&broker))
            && self.history.decided.brokers.get(&broker).is_some_and(|known| known.incarnation >= machine.trusted_from)
            && machine.health.iter().all(|health| *health == Health::Sound)
    }
}

#[derive(Default)]
pub struct Checkers {
    pub history: History,
    pub decisions: decisions::Decisions,
    leaders: leaders::Leaders,
    offsets: offsets::Offsets,
    handoffs: handoffs::Handoffs,
    routine: routine::Routine,
    once: once::Once,
    mirror: mirror::Mirror,
    remote: remote::Remote,
    /// Set in a cluster that starts from a backup.
    pub restore: Option<Restore>,
    groups: groups::Groups,
    transactions: transactions::Transactions,
}

fn from(checker: &'static str) -> impl Fn(String) -> Violation {
    move |message| (checker, message)
}

fn count(env: &mut Env, note: &Note) {
    match note {
        Note::Fetched { .. } => env.count("fetches"),
        Note::OffsetRead { .. } => env.count("offsets read"),
        Note::Refused { .. } => env.count("idempotent batches refused"),
        Note::Throttled { .. } => env.count("throttled sends"),
        _ => {}
    }
}

impl Checkers {
    /// Takes the notes of the last step.
    pub fn look(&mut self, machines: &[Machine], env: &mut Env) -> Result<(), Violation> {
        let mut notes = std::mem::take(&mut env.notes);
        for note in notes.drain(..) {
            let note = match note {
                Note::Committed(state)
                    if !self.decisions.rebuilding && state.version < self.history.decided.version =>
                {
                    Note::CommittedLate(state)
                }
                other => other,
            };
            if let Some(restore) = &mut self.restore {
                self.history.record(machines, env, &note);
                restore.check(Scene { history: &self.history, machines, env }, &note).map_err(from("restore"))?;
                continue;
            }
            let scene = Scene { history: &self.history, machines, env };
            self.decisions.check(scene, &note).map_err(from("decisions"))?;
            commits::check(scene, &note).map_err(from("commits"))?;
            self.history.record(machines, env, &note);

            let scene = Scene { history: &self.history, machines, env };
            self.leaders.check(&note).map_err(from("leaders"))?;
            matching::check(scene, &note).map_err(from("matching"))?;
            complete::check(scene, &note).map_err(from("complete"))?;
            self.offsets.check(scene, &note).map_err(from("offsets"))?;
            self.handoffs.check(scene, &note).map_err(from("handoffs"))?;
            throttles::check(scene, &note).map_err(from("throttles"))?;
            self.routine.check(scene, &note).map_err(from("routine"))?;
            durable::check(scene, &note).map_err(from("durable"))?;
            self.once.check(scene, &note).map_err(from("once"))?;
            isolation::check(scene, &note).map_err(from("isolation"))?;
            self.groups.check(scene, &note).map_err(from("groups"))?;
            self.mirror.check(scene, &note).map_err(from("mirror"))?;
            if env.scenario.bucket.is_some() {
                self.remote.check(scene, &note).map_err(from("remote"))?;
            }
            self.transactions.record(&note);
            count(env, &note);
        }
        env.notes = notes;
        Ok(())
    }

    pub fn check_bucket(&mut self, machines: &[Machine], env: &Env) -> Result<(), String> {
        self.remote.check_bucket(Scene { history: &self.history, machines, env })
    }

    /// Looks once more at the healed cluster.
    pub fn finish(&mut self, machines: &[Machine], env: &mut Env) -> Result<(), Violation> {
        if let Some(restore) = &self.restore {
            return keys::compare(machines, env, |id, env| {
                restore.live_keys(Scene { history: &self.history, machines, env }, id)
            })
            .map_err(from("restore"));
        }
        self.history.count(env);
        self.transactions.finish(&self.history, env).map_err(from("transactions"))?;
        self.mirror.finish(&self.history, env).map_err(from("mirror"))?;
        keys::finish(&self.history, machines, env).map_err(from("keys"))?;
        keys::compare_with_bucket(&self.history, machines, env).map_err(from("keys"))?;
        let scene = Scene { history: &self.history, machines, env };
        matching::finish(scene).map_err(from("matching"))?;
        self.routine.finish(scene).map_err(from("routine"))
    }
}
