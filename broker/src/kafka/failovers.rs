//! Telling clients that a leader has fallen silent.
//!
//! Kafka's protocol has no such message, and a client waits for a silent broker until its own timeout, which may be a
//! minute. But it asks for metadata whenever any of its connections is closed. So the other brokers close theirs.
//!
//! That is not enough for Java's producer, which sends a batch again only when its connection ends. It ends all of
//! them when a Metadata response says REBOOTSTRAP_REQUIRED (KIP-1102). So the brokers close such a producer's
//! connections one after another: the first to close makes it ask on one of the others, and there it is told. A new
//! connection is never told, so a producer starts over only once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_records::Header;
use paceline_wire::{ApiKey, ApiVersionsRequest, ProduceRequest, decode_counted};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::replicas::MetadataCache;
use crate::rpc::Peers;

/// A broker whose process has ended refuses a connection within this time, and its clients know already.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(300);
/// Each reconnect may cost a TLS handshake and a login.
const CLOSED_AT_ONCE: usize = 100;
const PAUSE: Duration = Duration::from_millis(50);
/// The brokers close the connections of Java's producers in this many turns.
const TURNS: usize = 3;
const TURN: Duration = Duration::from_secs(2);

/// The topics in which a partition's leader has fallen silent.
pub type Topics = Arc<BTreeSet<Arc<str>>>;

/// The connections that have written, read or asked for metadata.
#[derive(Default)]
pub struct Connections {
    all: Mutex<BTreeMap<u64, (Arc<Freshness>, Waker)>>,
    issued: AtomicU64,
}

#[derive(Default)]
struct Freshness {
    /// The sequence of the metadata that its client was last given, at the least.
    informed: AtomicU64,
    is_stale: AtomicBool,
    is_java_producer: AtomicBool,
    rebootstrap_for: Mutex<Option<Topics>>,
}

/// One connection's place among them, until it is dropped.
pub struct Entry {
    connections: Arc<Connections>,
    key: u64,
    freshness: Arc<Freshness>,
}

impl Connections {
    pub fn enter(self: &Arc<Self>, waker: Waker) -> Entry {
        let (key, freshness) = (self.issued.fetch_add(1, Relaxed), Arc::<Freshness>::default());
        self.all.lock().insert(key, (freshness.clone(), waker));
        Entry { connections: self.clone(), key, freshness }
    }

    /// Those that are opened after `issued` are spared. Returns how many it closed.
    async fn close_uninformed(&self, metadata: &Metadata, issued: u64, topics: Topics, me: BrokerId) -> usize {
        let sequence = metadata.version.sequence;
        let all = Vec::from_iter(self.all.lock().range(..issued).map(|(_, it)| it.clone()));
        let (java, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|(it, _)| it.is_java_producer.load(Relaxed));
        for (freshness, _) in java.iter().filter(|(it, _)| it.informed.load(Relaxed) < sequence) {
            *freshness.rebootstrap_for.lock() = Some(topics.clone());
        }
        let closed = close(others, sequence).await;
        if !java.is_empty() {
            let live = metadata.brokers.iter().filter(|(id, it)| **id < me && it.state != BrokerState::Fenced);
            sleep(TURN * (live.count() % TURNS) as u32).await;
        }
        closed + close(java, sequence).await
    }
}

async fn close(connections: Vec<(Arc<Freshness>, Waker)>, sequence: u64) -> usize {
    let mut closed = 0;
    for (freshness, waker) in connections.into_iter().filter(|(it, _)| it.informed.load(Relaxed) < sequence) {
        freshness.is_stale.store(true, Relaxed);
        waker.wake();
        closed += 1;
        if closed % CLOSED_AT_ONCE == 0 {
            sleep(PAUSE).await;
        }
    }
    closed
}

impl Entry {
    /// If it returns topics and the client asks for one of them, the answer must be REBOOTSTRAP_REQUIRED.
    pub fn note_metadata(&self, metadata: &Metadata) -> Option<Topics> {
        self.freshness.informed.store(metadata.version.sequence, Relaxed);
        self.freshness.rebootstrap_for.lock().take()
    }

    /// Only an idempotent producer is made to start over, since it then sends again all that has not been answered.
    pub fn note_java_write(&self, request: &ProduceRequest) {
        let batch = request.topic_data.first().and_then(|topic| topic.partition_data.first()?.records.as_ref());
        let is_idempotent = batch.is_some_and(|batch| Header::parse(batch).is_ok_and(|header| header.producer_id >= 0));
        self.freshness.is_java_producer.store(is_idempotent, Relaxed);
    }

    pub fn is_stale(&self) -> bool {
        self.freshness.is_stale.load(Relaxed)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.connections.all.lock().remove(&self.key);
    }
}

/// Whether the body of an ApiVersions request names Kafka's Java client.
pub fn is_from_java(body: &Bytes, version: i16) -> bool {
    ApiKey::ApiVersions.versions().contains(&version)
        && decode_counted::<ApiVersionsRequest>(body, version)
            .is_ok_and(|(request, _)| &*request.client_software_name == "apache-kafka-java")
}

/// The brokers that have lost a partition without handing it over, and the topics. Such a broker was fenced, or its
/// disk hangs, or its followers cannot reach it.
fn deposed(before: &Metadata, after: &Metadata) -> (BTreeSet<BrokerId>, Topics) {
    let (mut brokers, mut topics) = (BTreeSet::new(), BTreeSet::new());
    let pairs = before.topics().filter_map(|old| Some((old, after.topic(old.id)?)));
    for (old, new) in pairs.filter(|(old, new)| !Arc::ptr_eq(old, new)) {
        for (old_state, new_state) in old.partitions.iter().zip(&new.partitions) {
            let Some(leader) = old_state.leader.filter(|leader| new_state.leader != Some(*leader)) else { continue };
            let is_deposed = match after.brokers.get(&leader).map(|broker| broker.state) {
                None | Some(BrokerState::Fenced) => true,
                Some(BrokerState::Active) => new_state.replica(leader).is_some() && !new_state.isr.contains(&leader),
                Some(_) => false,
            };
            if is_deposed {
                brokers.insert(leader);
                topics.insert(new.name.clone());
            }
        }
    }
    (brokers, Arc::new(topics))
}

pub async fn watch(connections: Arc<Connections>, cache: Arc<MetadataCache>, peers: Arc<Peers>) {
    let mut applied = cache.applied.subscribe();
    let mut before = applied.borrow_and_update().clone();
    while applied.changed().await.is_ok() {
        let (after, issued) = (applied.borrow_and_update().clone(), connections.issued.load(Relaxed));
        let (brokers, topics) = deposed(&before, &after);
        before = after.clone();
        if brokers.is_empty() || brokers.contains(&cache.me) || !cache.view().config.failover_closes_connections {
            continue;
        }
        let probes = brokers.iter().map(|broker| timeout(REFUSAL_TIMEOUT, peers.ask(&after, *broker, Query::Voter)));
        if !join_all(Vec::from_iter(probes)).await.iter().all(|reply| matches!(reply, Ok(Reply::Failed(_)))) {
            let closed = connections.close_uninformed(&after, issued, topics, cache.me).await;
            tracing::info!(
                ?brokers,
                closed,
                "a leader has fallen silent; closed connections, so that clients look again"
            );
        }
    }
}
