//! Telling clients that a leader has fallen silent.
//!
//! Kafka's protocol has no such message, and a client waits for a silent broker until its own timeout, which may be a
//! minute. But it asks for metadata whenever any of its connections is closed. So the other brokers close theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::time::Duration;

use futures::future::join_all;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::query::{Query, Reply};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::replicas::MetadataCache;
use crate::rpc::Peers;

/// A broker whose process has ended refuses a connection within this time, and its clients know already.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(300);
/// Each reconnect may cost a TLS handshake and a login.
const CLOSED_AT_ONCE: usize = 100;
const PAUSE: Duration = Duration::from_millis(50);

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

    /// Those that are opened meanwhile are spared.
    async fn close_older_than(&self, sequence: u64, issued: u64) -> usize {
        let (all, mut closed) = (Vec::from_iter(self.all.lock().range(..issued).map(|(_, it)| it.clone())), 0);
        for (freshness, waker) in all.into_iter().filter(|(freshness, _)| freshness.informed.load(Relaxed) < sequence) {
            freshness.is_stale.store(true, Relaxed);
            waker.wake();
            closed += 1;
            if closed % CLOSED_AT_ONCE == 0 {
                sleep(PAUSE).await;
            }
        }
        closed
    }
}

impl Entry {
    pub fn note_metadata(&self, metadata: &Metadata) {
        self.freshness.informed.store(metadata.version.sequence, Relaxed);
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

/// The brokers that have lost a partition without handing it over. Such a broker was fenced, or its disk hangs, or its
/// followers cannot reach it.
fn deposed(before: &Metadata, after: &Metadata) -> BTreeSet<BrokerId> {
    let topics = before.topics().filter_map(|old| Some((old, after.topic(old.id)?)));
    let changed = topics.filter(|(old, new)| !Arc::ptr_eq(old, new));
    let deposed = changed.flat_map(|(old, new)| old.partitions.iter().zip(&new.partitions)).filter_map(|(old, new)| {
        old.leader.filter(|leader| new.leader != Some(*leader)).filter(|leader| {
            match after.brokers.get(leader).map(|broker| broker.state) {
                None | Some(BrokerState::Fenced) => true,
                Some(BrokerState::Active) => new.replica(*leader).is_some() && !new.isr.contains(leader),
                Some(_) => false,
            }
        })
    });
    deposed.collect()
}

pub async fn watch(connections: Arc<Connections>, cache: Arc<MetadataCache>, peers: Arc<Peers>) {
    let mut applied = cache.applied.subscribe();
    let mut before = applied.borrow_and_update().clone();
    while applied.changed().await.is_ok() {
        let (after, issued) = (applied.borrow_and_update().clone(), connections.issued.load(Relaxed));
        let brokers = deposed(&before, &after);
        before = after.clone();
        if brokers.is_empty() || brokers.contains(&cache.me) || !cache.view().config.failover_closes_connections {
            continue;
        }
        let probes = brokers.iter().map(|broker| timeout(REFUSAL_TIMEOUT, peers.ask(&after, *broker, Query::Voter)));
        if !join_all(Vec::from_iter(probes)).await.iter().all(|reply| matches!(reply, Ok(Reply::Failed(_)))) {
            let closed = connections.close_older_than(after.version.sequence, issued).await;
            tracing::info!(
                ?brokers,
                closed,
                "a leader has fallen silent; closed connections, so that clients look again"
            );
        }
    }
}
