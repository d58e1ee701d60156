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
use parking_lot::Mutex;

use crate::platform::Platform;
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
    pub disks: Arc<Disks>,
    pub notices: Arc<Notices>,
    pub controller: Arc<ControllerLink>,
    pub replication: Arc<Replication>,
    pub shutdown: Shutdown,
}
