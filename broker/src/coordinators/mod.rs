//! Hosts a coordinator for each partition of an internal topic that this broker leads.

pub mod groups;
mod log;
mod producer_ids;
mod shard;
pub mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use paceline_coordinator::{Machine, Now, partition_for};
use paceline_protocol::admin::Command;
use paceline_protocol::transactions::TransactionMarker;
use paceline_protocol::{BrokerId, PartitionId, metadata};
use paceline_wire::ErrorCode;
use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout};

pub use self::producer_ids::ProducerIds;
pub use self::shard::Shard;
use crate::platform::{Platform, clock};
use crate::replicas::MetadataCache;
use crate::replicas::partition::Marked;
use crate::replicas::view::View;
use crate::rpc::{ControllerLink, Peers};

const TICK: Duration = Duration::from_millis(250);
const LONGEST_CREATION: Duration = Duration::from_secs(5);

/// What the coordinators of a broker use.
pub struct Context {
    pub platform: Arc<dyn Platform>,
    pub cache: Arc<MetadataCache>,
    pub controller: Arc<ControllerLink>,
    pub peers: Arc<Peers>,
    pub producer_ids: Arc<ProducerIds>,
}

/// A coordinator's state machine, with what it needs around it in a broker.
pub trait Hosted: Send + Sized + 'static {
    const TOPIC: &'static str;
    /// Whether a write takes the place of the one queued before it, if that has the same key.
    const SKIPS_SUPERSEDED_WRITES: bool = false;

    /// `placed` is its partition.
    fn new(context: &Context, view: &View, placed: &metadata::Partition) -> Self;

    fn machine(&mut self) -> &mut (impl Machine + Send);

    /// The whole log has been replayed.
    fn handle_loaded(&mut self);

    /// Called before each input. `shards` is how many partitions of the topic a broker leads when all are up, so that
    /// a partition's share of a broker's limits stays the same while one is down.
    fn refresh(&mut self, context: &Context, view: &View, shards: usize);

    /// Called after each input.
    fn deliver(&mut self) {}

    /// A marker that was queued with [`Shard::queue_marker`] has been offered to the log.
    fn handle_marker(&mut self, _marker: &TransactionMarker, _outcome: Marked) {}

    /// Work that may begin once everything written so far is committed, and that ends with this coordinator.
    fn poll_task(&mut self, _shard: &Arc<Shard<Self>>) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

/// The coordinators of one kind on this broker.
pub struct Coordinators<H> {
    context: Arc<Context>,
    shards: Mutex<BTreeMap<i32, Arc<Shard<H>>>>,
}

impl<H: Hosted> Coordinators<H> {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, shards: Mutex::default() }
    }

    /// Creates their topic on its first use. Returns how many partitions it has, or why it is missing.
    pub async fn create_topic(&self) -> Result<usize, String> {
        let (Context { cache, controller, .. }, name) = (&*self.context, H::TOPIC);
        let partitions = || cache.view().metadata.topic_named(name).map(|topic| topic.partitions.len());
        if partitions().is_none() {
            let creation = timeout(LONGEST_CREATION, controller.command(Command::CreateInternalTopic(name.into())));
            if let Ok(Err(refused)) = creation.await {
                return Err(format!("{name} cannot be created: {refused}"));
            }
        }
        partitions().ok_or_else(|| format!("{name} has not been created yet"))
    }

    /// Starts coordinators as leaderships arrive, and gives them the time.
    pub async fn run(&self) {
        loop {
            for shard in self.all() {
                // Any input gives it the time. One that is loading or has resigned has no deadlines.
                let _ = shard.act(|_| ());
            }
            sleep_until(clock::next_beat(TICK)).await;
        }
    }

    /// The coordinator of a group or a transactional ID.
    pub fn shard_for(&self, key: &str) -> Result<Arc<Shard<H>>, ErrorCode> {
        let partitions = self.context.cache.view().metadata.topic_named(H::TOPIC).map(|topic| topic.partitions.len());
        self.shard(partition_for(key, partitions.ok_or(ErrorCode::NOT_COORDINATOR)?))
    }

    /// The coordinator of one partition, which is started if it is due.
    pub fn shard(&self, index: i32) -> Result<Arc<Shard<H>>, ErrorCode> {
        let mut shards = self.shards.lock();
        // Read under the lock, so that an older view cannot replace the shard that a newer one started.
        let view = self.context.cache.view();
        let led = view.metadata.topic_named(H::TOPIC).and_then(|topic| {
            let partition = topic.partition(index).filter(|partition| partition.leader == Some(view.me))?;
            Some((PartitionId { topic: topic.id, index }, partition.leader_epoch))
        });
        match shards.get(&index) {
            Some(shard) if led == Some((shard.id, shard.epoch)) && !shard.has_resigned() => return Ok(shard.clone()),
            Some(shard) => shard.resign(),
            None => {}
        }
        shards.remove(&index);
        let (id, epoch) = led.ok_or(ErrorCode::NOT_COORDINATOR)?;
        Ok(shards.entry(index).or_insert(Shard::start(&self.context, id, epoch)).clone())
    }

    pub fn all(&self) -> Vec<Arc<Shard<H>>> {
        let partitions =
            self.context.cache.view().metadata.topic_named(H::TOPIC).map_or(0, |topic| topic.partitions.len());
        (0..partitions as i32).filter_map(|index| self.shard(index).ok()).collect()
    }

    /// Reads something from each coordinator.
    pub async fn gather<T>(&self, read: impl Fn(&mut H) -> Vec<T>) -> Result<Vec<T>, ErrorCode> {
        let mut gathered = Vec::new();
        for shard in self.all() {
            match shard.run(|hosted| Ok(read(hosted))).await {
                Ok(some) => gathered.extend(some),
                Err(ErrorCode::NOT_COORDINATOR) => {}
                Err(error) => return Err(error),
            }
            // Reading a large one takes tens of milliseconds, on a thread that also replicates.
            tokio::task::yield_now().await;
        }
        Ok(gathered)
    }
}

/// The time for a coordinator.
pub fn now() -> Now {
    Now { moment: clock::now(), unix_ms: clock::wall_ms() }
}

/// The broker that coordinates a group or a transactional ID.
pub fn locate<'a>(view: &'a View, topic: &str, key: &str) -> Result<(BrokerId, &'a metadata::Broker), ErrorCode> {
    let found = view.metadata.topic_named(topic).and_then(|topic| {
        let leader = topic.partition(partition_for(key, topic.partitions.len()))?.leader?;
        Some((leader, view.metadata.brokers.get(&leader)?))
    });
    found.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}
