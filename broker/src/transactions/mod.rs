//! The transaction coordinators of this broker, and the partitions' side of transactions.

mod inspection;
mod markers;
mod orphans;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use paceline_coordinator::transactions::{Transactions as Coordinator, Verification};
use paceline_coordinator::{Machine, Producer};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Partition, TRANSACTIONS_TOPIC};
use paceline_protocol::query::{Query, Reply};
use paceline_wire::ErrorCode;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::inspection::oldest_open_ms;
pub use self::markers::{Marked, append_marker};
pub use self::orphans::abort;
pub use self::verification::{Writer, verify};
use crate::broker::Broker;
use crate::coordinators::{Coordinators, Hosted, Shard};
use crate::view::View;

/// How long a request waits for the markers of the transaction before, which spares the client a backoff.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

/// The longest wait for another broker.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Transactions {
    pub coordinators: Coordinators<HostedTransactions>,
}

/// The transactional IDs of one partition.
pub struct HostedTransactions {
    pub machine: Coordinator,
}

impl Hosted for HostedTransactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const SKIPS_SUPERSEDED_WRITES: bool = true;

    fn new(view: &View, placed: &Partition) -> Self {
        let is_synced = view.topic_named(Self::TOPIC).is_ok_and(|topic| topic.config.syncs_every_write());
        Self {
            machine: Coordinator::new(view.config.clone(), placed.leader_epoch, placed.recovered_in).synced(is_synced),
        }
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
    tokio::join!(broker.transactions.coordinators.run(&broker), orphans::run(&broker));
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

/// Answers the queries about transactions.
pub async fn answer(broker: &Arc<Broker>, query: Query) -> Reply {
    match query {
        Query::AddPartitionsToTxn { transactional_id, producer_id, producer_epoch, partitions, add, log } => {
            let [partition] = &partitions[..] else { return Reply::Failed("it must name one partition".into()) };
            let (transactional_id, producer) =
                (&*transactional_id, Producer { id: producer_id, epoch: producer_epoch });
            let write = Verification { transactional_id, producer, partition, adds_partition: add, log };
            verification::answer(broker, write).await
        }
        Query::WriteTxnMarkers { marker, partitions, scopes } => {
            markers::answer(broker, marker, partitions, scopes).await
        }
        Query::Outcomes { coordinators, open, abort } => {
            let outcomes = orphans::answer(broker, &coordinators, &open, abort).await;
            outcomes.map_or_else(|code| Reply::Failed(code.to_string()), Reply::Outcomes)
        }
        Query::Transactions => inspection::statuses(broker).await,
        Query::OpenTransactions => Reply::OpenTransactions(orphans::list(broker).await),
        Query::AbortTransaction(id) => inspection::abort_by_id(broker, &id).await,
        Query::AbortProducer(id) => inspection::abort_by_producer(broker, id).await,
        _ => Reply::Failed("this is no question about a transaction".into()),
    }
}

/// Asks a broker, which may be this one. None if it does not answer in time.
async fn ask(broker: &Arc<Broker>, whom: BrokerId, query: Query) -> Option<Reply> {
    timeout(QUERY_TIMEOUT, broker.ask(whom, query)).await.ok()
}

/// There are none in any other reply.
fn codes(reply: Option<Reply>) -> impl Iterator<Item = ErrorCode> {
    let codes = if let Some(Reply::Codes(codes)) = reply { codes } else { Vec::new() };
    codes.into_iter().map(ErrorCode)
}
