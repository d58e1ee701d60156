//! The transaction coordinators of this broker, and the partitions' side of transactions.

mod markers;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use paceline_coordinator::Machine;
use paceline_coordinator::transactions::Transactions as Coordinator;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::TRANSACTIONS_TOPIC;
use paceline_protocol::query::{Query, Reply};
use paceline_wire::ErrorCode;
use tokio::time::{Instant, timeout, timeout_at};

use self::markers::WrittenMarkers;
pub use self::markers::{Marked, append_marker};
pub use self::verification::{Writer, enlist, verify};
use crate::broker::Broker;
use crate::hosting::{Coordinators, Hosted, Shard};
use crate::view::View;

/// How long a request waits for the markers of the transaction before, which spares the client a backoff.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

/// The longest wait for another broker.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Transactions {
    pub coordinators: Coordinators<HostedTransactions>,
    written: WrittenMarkers,
}

/// The transactional IDs of one partition.
pub struct HostedTransactions {
    pub machine: Coordinator,
}

impl Hosted for HostedTransactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn new(view: &View) -> Self {
        Self { machine: Coordinator::new(view.config.clone()) }
    }

    fn machine(&mut self) -> &mut (impl Machine + Send) {
        &mut self.machine
    }

    fn handle_loaded(&mut self) {
        self.machine.handle_loaded();
    }

    fn refresh(&mut self, broker: &Broker, view: &View, shards: usize) {
        self.machine.configure(view.config.clone(), view.config.max_transactional_ids.div_ceil(shards));
        if self.machine.wants_producer_id()
            && let Some(Some(id)) = broker.producer_ids.next().now_or_never()
        {
            self.machine.handle_producer_id(id);
        }
    }

    fn poll_task(&mut self, broker: &Arc<Broker>, shard: &Arc<Shard<Self>>) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(markers::complete(broker.clone(), shard.clone(), self.machine.poll_ending()?)))
    }
}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    broker.transactions.coordinators.run(&broker).await;
}

/// Gives a request to the coordinator of `id`, and returns the result once it is committed.
pub async fn request<T>(
    broker: &Arc<Broker>,
    id: &str,
    request: impl Fn(&mut Coordinator) -> Result<T, ErrorCode>,
) -> Result<T, ErrorCode> {
    let shard = broker.transactions.coordinators.shard_for(broker, id)?;
    let (mut progress, deadline) = (shard.watch(), Instant::now() + ENDING_PATIENCE);
    loop {
        match shard.run(broker, |hosted| request(&mut hosted.machine)).await {
            Err(ErrorCode::CONCURRENT_TRANSACTIONS) if Instant::now() < deadline => {
                let _ = timeout_at(deadline, progress.changed()).await;
            }
            result => return result,
        }
    }
}

/// Answers [`Query::Enlist`] and [`Query::Mark`].
pub async fn answer(broker: &Arc<Broker>, query: Query) -> Reply {
    let codes = match query {
        Query::Enlist { transactional_id, producer_id, producer_epoch, partitions, add } => {
            let producer = paceline_coordinator::Producer { id: producer_id, epoch: producer_epoch };
            let writer = Writer { transactional_id: &transactional_id, producer, adds_partitions: add };
            verification::answer(broker, writer, &partitions).await
        }
        Query::Mark { marker, partitions } => markers::answer(broker, marker, partitions).await,
        _ => return Reply::Failed("this is no question about a transaction".into()),
    };
    Reply::Codes(codes.into_iter().map(|code| code.0).collect())
}

/// Asks a broker, which may be this one, about `partitions` partitions. None if it gives no proper answer in time.
async fn ask(broker: &Arc<Broker>, whom: BrokerId, query: Query, partitions: usize) -> Option<Vec<ErrorCode>> {
    match timeout(QUERY_TIMEOUT, broker.ask(whom, query)).await {
        Ok(Reply::Codes(codes)) if codes.len() == partitions => Some(codes.into_iter().map(ErrorCode).collect()),
        _ => None,
    }
}
