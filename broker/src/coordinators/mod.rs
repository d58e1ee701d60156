//! Hosts a coordinator for each partition of an internal topic that this broker leads.

mod log;
mod shard;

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

pub use self::shard::Shard;
use crate::broker::Broker;
use crate::clock;
use crate::transactions::Marked;
use crate::view::View;

const TICK: Duration = Duration::from_millis(250);
const LONGEST_CREATION: Duration = Duration::from_secs(5);

/// A coordinator's state machine, with what it needs around it in a broker.
pub trait Hosted: Send + Sized + 'static {
    const TOPIC: &'static str;
    /// Whether a write takes the place of the one queued before it, if that has the same key.
    const SKIPS_SUPERSEDED_WRITES: bool = false;

    /// `placed` is its partition.
    fn new(view: &View, placed: &metadata::Partition) -> Self;

    fn machine(&mut self) -> &mut (impl Machine + Send);

    /// The whole log has been replayed.
    fn handle_loaded(&mut self);

    /// Called before each input. `shards` is how many partitions of the topic a broker leads when all are up, so that
    /// a partition's share of a broker's limits stays the same while one is down.
    fn refresh(&mut self, broker: &Broker, view: &View, shards: usize);

    /// Called after each input.
    fn deliver(&mut self) {}

    /// A marker that was queued with [`Shard::queue_marker`] has been offered to the log.
    fn handle_marker(&mut self, _marker: &TransactionMarker, _outcome: Marked) {}

    /// Work that may begin once everything written so far is committed, and that ends with this coordinator.
    fn poll_task(&mut self, _broker: &Arc<Broker>, _shard: &Arc<Shard<Self>>) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

/// The coordinators of one kind on this broker.
pub struct Coordinators<H> {
    shards: Mutex<BTreeMap<i32, Arc<Shard<H>>>>,
}

impl<H> Default for Coordinators<H> {
    fn default() -> Self {
        Self { shards: Mutex::default() }
    }
}

impl<H: Hosted> Coordinators<H> {
    /// Starts coordinators as leaderships arrive, and gives them the time.
    pub async fn run(&self, broker: &Arc<Broker>) {
        loop {
            for shard in self.all(broker) {
                // Any input gives it the time. One that is loading or has resigned has no deadlines.
                let _ = shard.act(broker, |_| ());
            }
            sleep_until(clock::next_beat(TICK)).await;
        }
    }

    /// The coordinator of a group or a transactional ID.
    pub fn shard_for(&self, broker: &Arc<Broker>, key: &str) -> Result<Arc<Shard<H>>, ErrorCode> {
        let partitions = broker.view().metadata.topic_named(H::TOPIC).map(|topic| topic.partitions.len());
        self.shard(broker, partition_for(key, partitions.ok_or(ErrorCode::NOT_COORDINATOR)?))
    }

    /// The coordinator of one partition, which is started if it is due.
    pub fn shard(&self, broker: &Arc<Broker>, index: i32) -> Result<Arc<Shard<H>>, ErrorCode> {
        let mut shards = self.shards.lock();
        // Read under the lock, so that an older view cannot replace the shard that a newer one started.
        let view = broker.view();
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
        Ok(shards.entry(index).or_insert(Shard::start(broker, id, epoch)).clone())
    }

    pub fn all(&self, broker: &Arc<Broker>) -> Vec<Arc<Shard<H>>> {
        let partitions = broker.view().metadata.topic_named(H::TOPIC).map_or(0, |topic| topic.partitions.len());
        (0..partitions as i32).filter_map(|index| self.shard(broker, index).ok()).collect()
    }

    /// Reads something from each coordinator.
    pub async fn gather<T>(&self, broker: &Arc<Broker>, read: impl Fn(&mut H) -> Vec<T>) -> Result<Vec<T>, ErrorCode> {
        let mut gathered = Vec::new();
        for shard in self.all(broker) {
            match shard.run(broker, |hosted| Ok(read(hosted))).await {
                Ok(some) => gathered.extend(some),
                Err(ErrorCode::NOT_COORDINATOR) => {}
                Err(error) => return Err(error),
            }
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

/// Creates an internal topic on its first use. Returns how many partitions it has, or why it is missing.
pub async fn create_topic(broker: &Broker, name: &str) -> Result<usize, String> {
    let partitions = || broker.view().metadata.topic_named(name).map(|topic| topic.partitions.len());
    if partitions().is_none() {
        let creation = timeout(LONGEST_CREATION, broker.controller.command(Command::CreateInternalTopic(name.into())));
        if let Ok(Err(refused)) = creation.await {
            return Err(format!("{name} cannot be created: {refused}"));
        }
    }
    partitions().ok_or_else(|| format!("{name} has not been created yet"))
}
