//! The replication rules of one partition, as a state machine without I/O.
//!
//! A [`Replica`] is one broker's part in one partition: leader, follower or neither. Its host, which is the broker
//! or the simulator, owns the log, the links and the clock, and keeps to this contract:
//!
//! - Inputs are `handle_*` calls, which push [`Effect`]s. The host carries those out in order and, if any touched
//!   the log, calls [`Replica::handle_log_change`], until no effect is left. If one fails, it skips the rest and
//!   calls [`Replica::handle_log_failure`]. It also calls `handle_log_change` after its own appends and syncs.
//! - Messages are pulled when a link has room: [`Replica::poll_report`] on a follower, [`Replica::poll_send`] on
//!   a leader. A link delivers in order until it breaks, and each side that notices a break calls
//!   [`Replica::handle_link_down`]. A link belongs to one broker epoch of its follower.
//! - While [`Replica::needs_ticks`], the host calls [`Replica::handle_tick`] at least every [`TICK`].
//! - It passes on no metadata until the broker's own process is registered in it.

mod follower;
mod handoff;
mod leader;
mod messages;
mod peer;
mod replica;

use std::time::Duration;

use paceline_protocol::control::IsrRequest;
use paceline_protocol::epochs::{EpochOffset, EpochTable, Purged};
use paceline_protocol::metadata::{Brokers, Metadata, Partition};
use paceline_protocol::{LeaderEpoch, Moment, Offset};

pub use messages::{Ack, Origin, Progress, Report, Response, Stamp, ToFollower, ToLeader};
pub use replica::Replica;

/// The longest that a host should leave between ticks. A much longer gap is taken for the host's own stall.
pub const TICK: Duration = Duration::from_millis(100);

/// How much may be on its way to a throttled follower, in units that the host chooses.
pub const THROTTLED_WINDOW: usize = 16;

/// The time, and the log as it is at that time.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub now: Moment,
    /// The log start that clients see. It is below `start` if an object store holds the records between.
    pub earliest: Offset,
    pub start: Offset,
    /// The `earliest` that would survive a power cut.
    pub saved_start: Offset,
    pub end: Offset,
    pub synced_end: Offset,
    pub epochs: &'a EpochTable,
    pub purged: Purged,
    /// Some transaction has no marker in the log yet.
    pub has_open_transactions: bool,
    /// Some batches cannot be read until they are repaired.
    pub is_damaged: bool,
}

/// The configs that replication depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `replica.lag.time.max.ms`.
    pub max_lag: Duration,
    /// `broker.session.timeout.ms`: how long a follower may make no progress at all on waiting data.
    pub max_stall: Duration,
    /// `flush.messages=1`: only synced records count.
    pub sync_before_ack: bool,
    /// The log is or was copied from another cluster or from a bucket, and so may have gaps above the high watermark.
    pub copies_gaps: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            max_lag: Duration::from_secs(30),
            max_stall: Duration::from_secs(3),
            sync_before_ack: false,
            copies_gaps: false,
        }
    }
}

impl Settings {
    fn countable_end(&self, context: Context<'_>) -> Offset {
        if self.sync_before_ack { context.synced_end.min(context.end) } else { context.end }
    }
}

/// What committed metadata says about one partition.
#[derive(Clone, Debug)]
pub struct Assignment<'a> {
    pub partition: &'a Partition,
    /// For the state of the partition's brokers.
    pub metadata: &'a Metadata,
    pub settings: Settings,
    /// The replicas that a throttle applies to while they are outside the ISR.
    pub throttled: Brokers,
}

/// Something that the host must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Note in the epoch table that this broker leads from the log's end.
    StartEpoch(LeaderEpoch),
    /// Call [`EpochTable::reach`].
    ReachEpoch(EpochOffset),
    /// Write the epoch table now, rather than with the next checkpoint.
    SaveEpochs { sync: bool },
    /// Append the batches that came with the leader's message.
    Append,
    /// Cut the log at the batch boundary at or below this offset.
    Truncate(Offset),
    /// Empty the log, call [`EpochTable::restart`], and go on from this offset. What came with the leader's message
    /// describes the records before that, if an object store holds them.
    Restart(Offset),
    /// Note in the epoch table that the record just below the emptied log's start had this epoch.
    InheritEpoch(LeaderEpoch),
    /// Call [`EpochTable::note_deletion`].
    NoteDeletion(EpochOffset),
    /// Raise the log start, and save it soon.
    RaiseStart(Offset),
    /// Send this to the controller, if there is a session. It is repeated until metadata settles it.
    ChangeIsr(IsrRequest),
}

/// What to do with a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Append it in this epoch. With `await_commit`, answer only when [`Replica::commit_status`] allows.
    Append {
        epoch: LeaderEpoch,
        await_commit: bool,
    },
    /// A handoff is under way. Ask again once [`Replica::holds_writes`] turns false.
    Hold,
    NotLeader,
    NotEnoughReplicas,
}

/// What has become of an appended write. Only `Committed` promises anything: after the others it may yet be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitStatus {
    Pending,
    Committed,
    NotLeader,
    NotEnoughReplicas,
}
