//! Following the controller, from recovery to a clean stop.
//!
//! The decisions are those of `paceline_lifecycle`. This module brings it the facts and does the I/O.

mod applier;
mod heartbeat;
mod isolation;
mod recovery;
mod session;
mod stop;

use std::sync::Arc;

use paceline_lifecycle::metadata::Unsaved;
use paceline_lifecycle::session::Identity;
use paceline_lifecycle::voter::Voter;
use paceline_protocol::Moment;
use paceline_protocol::quorum::VoterStatus;
use parking_lot::Mutex;

use crate::platform::{Platform, clock};
use crate::replicas::disks::Disks;
use crate::replicas::{MetadataCache, Notices};
use crate::replication::Replication;
use crate::rpc::ControllerLink;
pub use applier::Applier;
pub use isolation::watch_isolation;
pub use recovery::{RecoveryError, recover, revive_volumes};
pub use session::serve_sessions;
pub use stop::{Shutdown, stop_when_told};

/// What the session and the applier share.
pub struct Control {
    pub identity: Identity,
    pub platform: Arc<dyn Platform>,
    pub cache: Arc<MetadataCache>,
    pub unsaved: Mutex<Unsaved>,
    pub voter: Mutex<Voter>,
    pub controller_heard: Mutex<Moment>,
    pub disks: Arc<Disks>,
    pub notices: Arc<Notices>,
    pub controller: Arc<ControllerLink>,
    pub replication: Arc<Replication>,
    pub shutdown: Shutdown,
}

impl Control {
    fn hear_controller(&self) {
        *self.controller_heard.lock() = clock::now();
    }

    /// None while it holds no metadata.
    pub fn voter_status(&self) -> Option<VoterStatus> {
        let (stored, voter) = (self.cache.stored.load_full()?, self.voter.lock());
        let silence = clock::now().since(*self.controller_heard.lock());
        Some(VoterStatus {
            cluster: stored.cluster.id,
            vote: voter.vote(&stored),
            quorum: voter.newest(&stored).cluster.quorum.clone(),
            lacks_controller: silence >= self.cache.view().config.session_timeout,
        })
    }
}
