//! Background work on the logs.

use std::sync::Arc;

use paceline_protocol::query::{Query, Reply};

use crate::broker::Broker;

/// Runs on the network runtime once the broker is registered.
pub async fn run(_broker: Arc<Broker>) {}

/// Answers [`Query::Digest`] and [`Query::Batches`].
pub async fn answer(_broker: Arc<Broker>, query: Query) -> Reply {
    Reply::Failed(format!("this broker cannot answer {query:?}"))
}
