//! What the handlers use.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::fetch::Sessions;
use crate::coordinators::ProducerIds;
use crate::coordinators::groups::Groups;
use crate::coordinators::transactions::Transactions;
use crate::kafka::security::Meters;
use crate::metrics::Metrics;
use crate::platform::Platform;
use crate::remote::Remote;
use crate::replicas::MetadataCache;
use crate::replicas::disks::Disks;
use crate::replication::Replication;
use crate::rpc::ControllerLink;

pub struct Services {
    pub platform: Arc<dyn Platform>,
    pub cache: Arc<MetadataCache>,
    pub disks: Arc<Disks>,
    pub controller: Arc<ControllerLink>,
    pub replication: Arc<Replication>,
    pub remote: Arc<Remote>,
    pub producer_ids: Arc<ProducerIds>,
    pub groups: Arc<Groups>,
    pub transactions: Arc<Transactions>,
    pub metrics: Arc<Metrics>,
    /// The broker has no controller, and reason to think that its metadata is stale.
    pub out_of_touch: Arc<AtomicBool>,
    pub connections: Arc<crate::kafka::failovers::Connections>,
    pub fetch_sessions: Sessions,
    pub meters: Meters,
}
