//! What the controller asks of the process that drives it.

use std::sync::Arc;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::Answer;
use paceline_protocol::control::ToBroker;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::{Metadata, Version};

use crate::Event;

/// Chosen by the driver, to match an answer to its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// One thing for the driver to do. Effects are carried out in the order in which they are polled.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Write this, on condition that nobody else has written since the load, and report the [`CommitResult`].
    Commit(Commit),
    /// Send this on the broker's current session. If that cannot be done, close the session.
    Send(BrokerId, ToBroker),
    /// Close the broker's session, after what was sent on it, and dial again.
    DropSession(BrokerId),
    Answer(Ticket, Answer),
    /// What it tells of has been committed.
    Event(Event),
    /// Most brokers are out of reach, which may be this process's fault: let another operator replica try, if there
    /// is one. A controller that is kept on fences them a session later.
    Yield,
}

/// One write to the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Commit {
    /// Follows [`crate::Controller::metadata`].
    Delta(Arc<Delta>),
    /// Replaces whatever the store holds.
    Whole(Arc<Metadata>),
}

impl Commit {
    /// The store's version afterwards. No other controller ever writes the same one.
    pub fn version(&self) -> Version {
        match self {
            Self::Delta(delta) => delta.to,
            Self::Whole(metadata) => metadata.version,
        }
    }
}

/// How a [`Commit`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    /// Also the answer to a repeated commit that finds the store at [`Commit::version`] already.
    Committed,
    /// Someone else has written. This controller does nothing more; load again and make a new one.
    Conflict,
    /// It failed or timed out, and may yet take effect. The same commit is issued again after a pause.
    Unknown,
}

/// What a controller is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has taken over, and decides nothing until enough brokers have shown that the store is not behind them.
    Verifying {
        waiting_for: Vec<BrokerId>,
    },
    /// The store is empty or behind. This is also how a new cluster starts.
    Rebuilding {
        waiting_for: Vec<BrokerId>,
    },
    Active,
    Deposed,
}
