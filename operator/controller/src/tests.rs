//! Scenarios, each told against a [`World`] of scripted brokers and a store that the test controls.

mod automatic_moves;
mod commits;
mod discards;
mod elections;
mod format;
mod isr;
mod moves;
mod quorum;
mod reassignments;
mod rebuild;
mod recovery;
mod registration;
mod stops;
mod topics;
mod unhealthy_leaders;
mod world;

use paceline_protocol::admin::{Command, Outcome, Reason};
use paceline_protocol::metadata::BrokerState;
use paceline_protocol::{BrokerId, VolumeId};

use self::world::{World, brokers, configs};
use crate::{Cause, CommitResult, ElectionKind, Event, Phase};
