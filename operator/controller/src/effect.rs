//! What the controller asks of the process that drives it.

use std::sync::Arc;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::Answer;
use paceline_protocol::control::ToBroker;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::{Metadata, Version};

use crate::{Event, lineage};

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
    /// What is committed already. Earlier writes may have landed or not, so read the store, and replace what is there
    /// if [`Commit::may_replace`] allows it. Write even if that is the same, so that none of them can land any more.
    CatchUp { metadata: Arc<Metadata>, is_first_write: bool },
}

impl Commit {
    /// The store's version afterwards. No other controller ever writes the same one.
    pub fn version(&self) -> Version {
        match self {
            Self::Delta(delta) => delta.to,
            Self::Whole(metadata) | Self::CatchUp { metadata, .. } => metadata.version,
        }
    }

    /// Whether it is a catch-up, and `found` is this controller's own or was there before it.
    pub fn may_replace(&self, found: Option<Version>) -> bool {
        let Self::CatchUp { metadata, is_first_write } = self else { return false };
        let own = metadata.version;
        found.is_some_and(|found| lineage::same_term(found, own))
            || (*is_first_write && found.is_none_or(|found| found.controller_epoch < own.controller_epoch))
    }
}

/// How a [`Commit`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    /// Also the answer to a repeated commit that finds the store at [`Commit::version`] already.
    Committed,
    /// Someone else has written. This controller does nothing more; load again and make a new one.
    Conflict,
    /// It failed or timed out, and may yet take effect. The same commit, or a catch-up, is issued after a pause.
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
