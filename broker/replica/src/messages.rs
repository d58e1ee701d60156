//! What a follower and its leader say to each other about one partition.
//!
//! The follower opens a stream by naming its position. The leader checks that against its own log and then sends
//! without being asked, and the follower's acknowledgements move the high watermark.

use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset};

/// The follower at the far end of a link, as its handshake named it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
}

/// Names one stream. Either side drops a message that has another's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub leader_epoch: LeaderEpoch,
    /// Rises each time that the follower starts over.
    pub attempt: u64,
}

/// From a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToLeader {
    pub stamp: Stamp,
    pub report: Report,
}

/// What a follower has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// Its log's end and the epoch of its last record. This acknowledges nothing: the log may have diverged.
    Open {
        end: Offset,
        last_epoch: Option<LeaderEpoch>,
        has_open_transactions: bool,
    },
    Ack(Ack),
}

/// A follower's position in a log that matches the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub end: Offset,
    pub saved_start: Offset,
    /// It has noted that it holds everything up to the start of the leader's epoch.
    pub reached_epoch: bool,
    /// Consumers read from it, so it wants each change of the high watermark at once.
    pub has_readers: bool,
}

/// From a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToFollower {
    pub stamp: Stamp,
    pub response: Response,
}

/// What a leader has to say. All but `Progress` end the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Comes with the batches from `from` on, if there are any.
    Progress(Progress),
    /// The leader's largest epoch not above the follower's last, and where that ends.
    Diverged(EpochOffset),
    /// The follower's log ends outside the leader's, or before tombstones or markers that are gone from there. The
    /// leader's starts here, after a record of this epoch.
    Restart(Offset, Option<LeaderEpoch>),
    /// This broker does not lead that epoch, or not yet.
    Refused,
}

/// The leader's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub from: Offset,
    pub high_watermark: Offset,
    pub log_start: Offset,
    pub epoch_start: Offset,
    pub deletion: Option<EpochOffset>,
    /// The batches count against a throttle on both sides.
    pub throttled: bool,
}
