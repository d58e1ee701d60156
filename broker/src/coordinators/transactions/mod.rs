//! The transaction coordinators of this broker, and the partitions' side of transactions.

mod inspection;
mod markers;
mod offsets;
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
pub use self::offsets::request_in_transaction;
pub use self::orphans::abort;
pub use self::verification::{Writer, verify};
use crate::coordinators::groups::Groups;
use crate::coordinators::{Context, Coordinators, Hosted, Shard};
use crate::replicas::view::View;

/// How long a request waits for the markers of the transaction before, which spares the client a backoff.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

/// The longest wait for another broker.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Transactions {
    pub coordinators: Coordinators<HostedTransactions>,
    context: Arc<Context>,
    /// A marker for `__consumer_offsets` goes through the group coordinator.
    groups: Arc<Groups>,
}

impl Transactions {
    pub fn new(context: Arc<Context>, groups: Arc<Groups>) -> Self {
        Transactions { coordinators: Coordinators::new(context.clone()), context, groups }
    }

    fn view(&self) -> Arc<View> {
        self.context.cache.view()
    }
}

/// The transactional IDs of one partition.
pub struct HostedTransactions {
    pub machine: Coordinator,
}

impl Hosted for HostedTransactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const SKIPS_SUPERSEDED_WRITES: bool = true;

    fn new(_: &Context, view: &View, placed: &Partition) -> Self {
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

    fn refresh(&mut self, context: &Context, view: &View, shards: usize) {
        self.machine.configure(view.config.clone(), view.config.max_transactional_ids.div_ceil(shards));
        if self.machine.wants_producer_id()
            && let Some(Some(id)) = context.producer_ids.next().now_or_never()
        {
            self.machine.handle_producer_id(id);
        }
    }

    fn poll_task(&mut self, shard: &Arc<Shard<Self>>) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(markers::complete(shard.clone(), self.machine.poll_ending()?)))
    }
}

/// Runs on the network runtime once the broker is registered.
pub async fn run(transactions: Arc<Transactions>) {
    tokio::join!(biased; transactions.coordinators.run(), orphans::run(&transactions));
}

/// Gives a request to the coordinator of `id`, and returns the result once it is committed.
pub async fn request<T>(
    transactions: &Transactions,
    id: &str,
    request: impl Fn(&mut Coordinator) -> Result<T, ErrorCode>,
) -> Result<T, ErrorCode> {
    let shard = transactions.coordinators.shard_for(id)?;
    let (mut progress, deadline) = (shard.watch(), Instant::now() + ENDING_PATIENCE);
    loop {
        match shard.run(|hosted| request(&mut hosted.machine)).await {
            Err(ErrorCode::CONCURRENT_TRANSACTIONS) if Instant::now() < deadline => {
                let _ = timeout_at(deadline, progress.changed()).await;
            }
            result => return result,
        }
    }
}

/// Answers the queries about transactions.
pub async fn answer(transactions: &Transactions, query: Query) -> Reply {
    match query {
        Query::AddPartitionsToTxn { transactional_id, producer_id, producer_epoch, partitions, add, log } => {
            let [partition] = &partitions[..] else { return Reply::Failed("it must name one partition".into()) };
            let (transactional_id, producer) =
                (&*transactional_id, Producer { id: producer_id, epoch: producer_epoch });
            let write = Verification { transactional_id, producer, partition, adds_partition: add, log };
            verification::answer(transactions, write).await
        }
        Query::WriteTxnMarkers { marker, partitions, scopes } => {
            markers::answer(transactions, marker, partitions, scopes).await
        }
        Query::Outcomes { coordinators, open, abort } => {
            let outcomes = orphans::answer(transactions, &coordinators, &open, abort).await;
            outcomes.map_or_else(|code| Reply::Failed(code.to_string()), Reply::Outcomes)
        }
        Query::Transactions => inspection::statuses(transactions).await,
        Query::OpenTransactions => Reply::OpenTransactions(orphans::list(transactions).await),
        Query::AbortTransaction(id) => inspection::abort_by_id(transactions, &id).await,
        Query::AbortProducer(id) => inspection::abort_by_producer(transactions, id).await,
        _ => Reply::Failed("this is no question about a transaction".into()),
    }
}

/// Asks a broker, which may be this one. None if it does not answer in time.
async fn ask(context: &Context, whom: BrokerId, query: Query) -> Option<Reply> {
    timeout(QUERY_TIMEOUT, context.peers.ask(&context.cache.view().metadata, whom, query)).await.ok()
}

/// There are none in any other reply.
fn codes(reply: Option<Reply>) -> impl Iterator<Item = ErrorCode> {
    let codes = if let Some(Reply::Codes(codes)) = reply { codes } else { Vec::new() };
    codes.into_iter().map(ErrorCode)
}
