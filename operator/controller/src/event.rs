//! What happened, for logs, metrics and Kubernetes events.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::metadata::{Brokers, Version};
use paceline_protocol::reassignment::Stage;
use paceline_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, VolumeSlot};

use crate::words::list;

/// A partition as people know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionName {
    pub topic: Arc<str>,
    pub index: i32,
}

/// Something that a person may want to know. One failure can bring thousands of those that name a partition.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The controller has begun to decide.
    Active {
        version: Version,
    },
    /// This broker holds metadata that the store lacks.
    RebuildStarted {
        broker: BrokerId,
        version: Version,
    },
    Rebuilt {
        topics: usize,
        forked: bool,
    },
    FormatRaised(u32),
    StoreBehind,
    StoreCaughtUp,
    /// The controller steps down, since a decision that the store has taken cannot reach half of the voters.
    VotersMissing,
    BrokerRegistered {
        broker: BrokerId,
        epoch: BrokerEpoch,
        clean: bool,
    },
    BrokerRefused {
        broker: BrokerId,
        reason: String,
    },
    BrokerFenced {
        broker: BrokerId,
        cause: Cause,
    },
    BrokerUnfenced(BrokerId),
    BrokerStopping(BrokerId),
    BrokerRemoved(BrokerId),
    VolumesDiscarded(BrokerId),
    Volume {
        broker: BrokerId,
        slot: VolumeSlot,
        change: VolumeChange,
    },
    /// `took` runs from the last sign of the old leader, or from the start of the handoff, to the commit.
    Elected {
        partition: PartitionName,
        leader: BrokerId,
        previous: Option<BrokerId>,
        epoch: LeaderEpoch,
        kind: ElectionKind,
        cause: Cause,
        took: Duration,
    },
    Offline {
        partition: PartitionName,
        cause: Cause,
    },
    IsrChanged {
        partition: PartitionName,
        from: Brokers,
        to: Brokers,
        cause: Cause,
    },
    TopicCreated(Arc<str>),
    TopicDeleted(Arc<str>),
    Moved {
        partition: PartitionName,
        from: Brokers,
        to: Brokers,
    },
    Reassignment {
        name: String,
        stage: Stage,
    },
}

/// What happened to a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeChange {
    Offline,
    Online,
    /// It is new or wiped, so its replicas count as empty.
    Replaced,
}

/// How a leader was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ElectionKind {
    Isr,
    Elr,
    Handoff,
    /// By comparing logs, with enough of them seen.
    Recovery,
    /// By comparing too few logs. Acknowledged records may be lost.
    Unclean,
}

/// Why a leader or an ISR changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    SessionExpired,
    ConnectionRefused,
    Restarted,
    UncleanRestart,
    DataLost,
    VolumeOffline,
    VolumeStalled,
    VolumeFull,
    Damaged,
    Unreachable,
    Returned,
    Stopping,
    Demoted,
    Preferred,
    LeaderRequest,
    Move,
    Config,
    Command,
}

impl Cause {
    /// Whether writes may be waiting for what it leads to.
    pub(crate) fn is_failure(self) -> bool {
        !matches!(self, Self::Stopping | Self::Demoted | Self::Preferred | Self::Move | Self::Config | Self::Command)
    }
}

impl ElectionKind {
    /// For a metric's label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Isr => "isr",
            Self::Elr => "elr",
            Self::Handoff => "handoff",
            Self::Recovery => "recovery",
            Self::Unclean => "unclean",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::SessionExpired => "a broker's heartbeats stopped",
            Self::ConnectionRefused => "a broker's process ended",
            Self::Restarted => "a broker restarted",
            Self::UncleanRestart => "a broker restarted without a clean stop",
            Self::DataLost => "a replica lost its data",
            Self::VolumeOffline => "a volume went offline",
            Self::VolumeStalled => "a volume hangs",
            Self::VolumeFull => "a volume is full",
            Self::Damaged => "the leader's log is damaged",
            Self::Unreachable => "the followers cannot reach the leader",
            Self::Returned => "a replica is back",
            Self::Stopping => "a broker is stopping",
            Self::Demoted => "the leader is demoted, or its node cordoned",
            Self::Preferred => "the preferred leader is ready",
            Self::LeaderRequest => "the leader asked for it",
            Self::Move => "the partition is being moved",
            Self::Config => "the config asks for it",
            Self::Command => "someone asked for it",
        })
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.index)
    }
}

impl Event {
    /// Whether it tells of trouble.
    pub fn is_warning(&self) -> bool {
        match self {
            Self::RebuildStarted { .. } | Self::BrokerRefused { .. } | Self::Offline { .. } => true,
            Self::StoreBehind | Self::VotersMissing => true,
            Self::BrokerFenced { cause, .. } => *cause != Cause::Stopping,
            Self::Rebuilt { forked, .. } => *forked,
            Self::Volume { change, .. } => *change != VolumeChange::Online,
            Self::Elected { kind, .. } => *kind == ElectionKind::Unclean,
            _ => false,
        }
    }
}

/// One line for a log.
impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Active { version } => write!(out, "the controller is active in epoch {}", version.controller_epoch),
            Self::RebuildStarted { broker, version } => write!(
                out,
                "broker {broker} holds decision {}, which the store lacks: rebuilding from the brokers",
                version.sequence
            ),
            Self::Rebuilt { topics, forked: false } => write!(out, "rebuilt {topics} topics from the brokers"),
            Self::Rebuilt { topics, forked: true } => {
                write!(out, "rebuilt {topics} topics from brokers whose histories differ; run `paceline verify`")
            }
            Self::StoreBehind => write!(out, "the store is behind: the brokers commit failovers, and all else waits"),
            Self::StoreCaughtUp => write!(out, "the store has caught up"),
            Self::VotersMissing => write!(out, "starting again, as most brokers and the standby are out of reach"),
            Self::FormatRaised(format) => write!(out, "the cluster's format is now {format}"),
            Self::BrokerRegistered { broker, epoch, clean } => {
                let after = if *clean { "" } else { ", without a clean stop" };
                write!(out, "broker {broker} registered in epoch {epoch}{after}")
            }
            Self::BrokerRefused { broker, reason } => write!(out, "broker {broker} was refused: {reason}"),
            Self::BrokerFenced { broker, cause } => write!(out, "broker {broker} is fenced: {cause}"),
            Self::BrokerUnfenced(broker) => write!(out, "broker {broker} is active again"),
            Self::BrokerStopping(broker) => write!(out, "broker {broker} is handing over before it stops"),
            Self::BrokerRemoved(broker) => write!(out, "broker {broker} is empty and has left the cluster"),
            Self::VolumesDiscarded(broker) => write!(out, "the volumes of broker {broker} have been given up"),
            Self::Volume { broker, slot, change } => {
                let change = match change {
                    VolumeChange::Offline => "is offline",
                    VolumeChange::Online => "is online again",
                    VolumeChange::Replaced => "is new or wiped, and will be refilled",
                };
                write!(out, "volume {slot} of broker {broker} {change}")
            }
            Self::Elected { partition, leader, epoch, kind: ElectionKind::Unclean, cause, .. } => write!(
                out,
                "{partition}: unclean election of broker {leader} in epoch {epoch}, since {cause}; \
                 acknowledged records may be lost"
            ),
            Self::Elected { partition, leader, epoch, kind, cause, .. } => {
                write!(out, "{partition}: broker {leader} leads in epoch {epoch} ({}): {cause}", kind.label())
            }
            Self::Offline { partition, cause } => write!(out, "{partition} has no leader: {cause}"),
            Self::IsrChanged { partition, from, to, cause } => {
                write!(out, "{partition}: the ISR went from {} to {}: {cause}", list(from), list(to))
            }
            Self::TopicCreated(name) => write!(out, "topic {name} was created"),
            Self::TopicDeleted(name) => write!(out, "topic {name} was deleted"),
            Self::Moved { partition, from, to } => write!(out, "{partition} moved from {} to {}", list(from), list(to)),
            Self::Reassignment { name, stage } => write!(out, "reassignment {name} is {stage:?}"),
        }
    }
}
