//! Hosts the transaction coordinator.

use std::sync::Arc;

use paceline_records::Header;
use paceline_wire::ErrorCode;

use crate::broker::Broker;
use crate::partition::Partition;

#[derive(Default)]
pub struct Transactions {}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    let _ = &broker.transactions;
}

/// Makes sure that `partition` belongs to the producer's open transaction, before that first writes to it.
pub async fn verify(
    _broker: &Arc<Broker>,
    _transactional_id: &str,
    _produce_version: i16,
    _partition: &Partition,
    _header: &Header,
) -> Result<(), ErrorCode> {
    Err(ErrorCode::INVALID_TXN_STATE)
}
