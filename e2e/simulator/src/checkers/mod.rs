//! The promises, each in its own file. They see every disk and every commit, which no real process does.

mod commits;
mod complete;
mod decisions;
mod handoffs;
mod history;
mod leaders;
mod matching;
mod offsets;
pub mod progress;
mod routine;
mod throttles;

use std::ops::Range;
use std::sync::Arc;

use paceline_controller::ElectionKind;
use paceline_protocol::metadata::{Metadata, Partition, Replica, Version};
use paceline_protocol::{Incarnation, LeaderEpoch, Offset, PartitionId};

use self::history::History;
use crate::broker::Machine;
use crate::disk::Record;
use crate::env::{Env, index_of};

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

/// Something that has just happened.
#[derive(Debug)]
pub enum Note {
    Stored(Arc<Metadata>),
    /// A delta was written that does not follow the stored state.
    Unreadable(String),
    StoreLost,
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
    Copied {
        broker: usize,
        partition: PartitionId,
        offset: Offset,
        record: Record,
        after: Option<usize>,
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
        epoch: LeaderEpoch,
        offset: Offset,
        record: usize,
    },
    /// A producer was told that its record is committed.
    Acknowledged {
        partition: PartitionId,
        offset: Offset,
        record: usize,
    },
    TooFewReplicas(PartitionId),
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
            && machine.process.as_ref().is_none_or(|process| process.online[usize::from(replica.volume.0)])
    }
}

#[derive(Default)]
pub struct Checkers {
    pub history: History,
    decisions: decisions::Decisions,
    leaders: leaders::Leaders,
    offsets: offsets::Offsets,
    handoffs: handoffs::Handoffs,
    routine: routine::Routine,
}

fn from(checker: &'static str) -> impl Fn(String) -> Violation {
    move |message| (checker, message)
}

impl Checkers {
    /// Takes the notes of the last step.
    pub fn look(&mut self, machines: &[Machine], env: &mut Env) -> Result<(), Violation> {
        let mut notes = std::mem::take(&mut env.notes);
        for note in notes.drain(..) {
            let scene = Scene { history: &self.history, machines, env };
            self.decisions.check(scene, &note).map_err(from("decisions"))?;
            commits::check(scene, &note).map_err(from("commits"))?;
            self.history.record(machines, env, &note);

            let scene = Scene { history: &self.history, machines, env };
            self.leaders.check(&note).map_err(from("leaders"))?;
            matching::check(scene, &note).map_err(from("matching"))?;
            complete::check(scene, &note).map_err(from("complete"))?;
            self.offsets.check(scene, &note).map_err(from("offsets"))?;
            self.handoffs.check(&note).map_err(from("handoffs"))?;
            throttles::check(scene, &note).map_err(from("throttles"))?;
            self.routine.check(scene, &note).map_err(from("routine"))?;
        }
        env.notes = notes;
        Ok(())
    }

    /// Looks once more at the healed cluster.
    pub fn finish(&mut self, machines: &[Machine], env: &mut Env) -> Result<(), Violation> {
        self.history.count(env);
        let scene = Scene { history: &self.history, machines, env };
        matching::finish(scene).map_err(from("matching"))?;
        self.routine.finish(scene).map_err(from("routine"))
    }
}
