//! Hosts the group coordinator.

use std::sync::Arc;

use crate::broker::Broker;

#[derive(Default)]
pub struct Groups {}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    let _ = &broker.groups;
}
