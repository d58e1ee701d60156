//! The follower's end of a link: dialling, appending what comes, and reporting.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use paceline_log::LogError;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::{BrokerId, PartitionId};
use paceline_records::batches;
use paceline_replica::{Progress, Response, ToFollower};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::frames::{self, Down, Hello, MAX_LEADER_FRAME_BYTES, MAX_SMALL_FRAME_BYTES, Welcome};
use super::{HANDSHAKE_TIMEOUT, PING_INTERVAL, Replication};
use crate::platform::log_limit::LogLimit;
use crate::platform::net::{Inbox, Outbox, Socket};
use crate::platform::{Pool, clock};
use crate::replicas::partition::links::{Membership, Upstream};
use crate::replicas::partition::{Locked, Partition};
use crate::replicas::view::View;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_UNSENT_DAMAGE_REPORTS: usize = 1024;

/// The links to all leaders, by broker and by stream.
#[derive(Default)]
pub(super) struct Upstreams(Mutex<HashMap<(BrokerId, usize), Arc<Upstream>>>);

impl Replication {
    /// The partition's share in a link to `leader`.
    pub fn join(self: &Arc<Self>, leader: BrokerId, partition: PartitionId) -> Membership {
        let streams = self.cache.borrow_view().config.num_replica_fetchers.max(1);
        let stream = (partition.topic.0 as usize).wrapping_add(partition.index as usize).wrapping_mul(0x9E37_79B9)
            / 0x1_0000
            % streams;
        let mut links = self.upstreams.0.lock();
        let link = links.entry((leader, stream)).or_insert_with(|| {
            let link = Arc::new(Upstream { leader, ..Upstream::default() });
            self.platform.spawn(Pool::Network, maintain(self.clone(), link.clone()));
            link
        });
        Membership::new(link.clone())
    }

    /// When a link that partitions still depend on last broke. If its leader has died, an election is under way.
    pub fn last_break(&self) -> Option<Instant> {
        let links = self.upstreams.0.lock();
        links.values().filter(|link| link.members.load(Relaxed) > 0).filter_map(|link| *link.broke_at.lock()).max()
    }

    pub fn silent_leaders(&self) -> Vec<(BrokerId, u64)> {
        let links = self.upstreams.0.lock();
        let needed = links.values().filter(|link| link.members.load(Relaxed) > 0);
        let mut silent: Vec<_> = needed.map(|link| (link.leader, link.silent_ms.load(Relaxed))).collect();
        silent.retain(|(_, millis)| u128::from(*millis) > 2 * PING_INTERVAL.as_millis());
        silent.sort_by_key(|&(leader, millis)| (leader, std::cmp::Reverse(millis)));
        silent.dedup_by_key(|(leader, _)| *leader);
        silent
    }
}

/// What a link is made for. When metadata changes any of it, the link is made anew.
fn terms(view: &View, leader: BrokerId) -> Option<(Hello, Endpoint)> {
    let (cluster, follower_epoch) = (view.metadata.cluster.id, view.broker_epoch()?);
    let endpoint = view.metadata.brokers.get(&leader)?.addresses.replication.clone();
    Some((Hello { cluster, leader, follower: view.me, follower_epoch }, endpoint))
}

async fn maintain(replication: Arc<Replication>, link: Arc<Upstream>) {
    let count_silence = async {
        loop {
            sleep_until(clock::next_beat(PING_INTERVAL)).await;
            link.silent_ms.fetch_add(PING_INTERVAL.as_millis() as u64, Relaxed);
        }
    };
    tokio::join!(biased; count_silence, redial(&replication, &link));
}

async fn redial(replication: &Arc<Replication>, link: &Arc<Upstream>) {
    let mut backoff = FIRST_BACKOFF;
    let mut applied = replication.cache.applied.subscribe();
    loop {
        applied.mark_unchanged();
        let Some(agreed) = terms(&replication.cache.view(), link.leader).filter(|_| link.members.load(Relaxed) > 0)
        else {
            let _ = applied.changed().await;
            backoff = FIRST_BACKOFF;
            continue;
        };
        let outdated = async {
            while applied.changed().await.is_ok()
                && terms(&replication.cache.view(), link.leader).as_ref() == Some(&agreed)
            {}
        };
        let error = tokio::select! {
            biased;
            () = outdated => continue,
            Err(error) = follow(replication, link, &agreed, &mut backoff) => error,
        };
        if backoff == FIRST_BACKOFF {
            tracing::info!(leader = %link.leader, address = %agreed.1, %error, "cannot replicate from a leader; retrying");
        }
        let _ = timeout(backoff, applied.changed()).await;
        backoff = (backoff * 2).min(replication.cache.view().config.replica_fetch_backoff.max(FIRST_BACKOFF * 2));
    }
}

async fn follow(
    replication: &Arc<Replication>,
    link: &Arc<Upstream>,
    (hello, endpoint): &(Hello, Endpoint),
    backoff: &mut Duration,
) -> io::Result<()> {
    let socket = replication.platform.connect(endpoint.clone()).await?;
    let (inbox, outbox) = timeout(HANDSHAKE_TIMEOUT, greet(socket, hello)).await??;
    *backoff = FIRST_BACKOFF;
    link.silent_ms.store(0, Relaxed);
    let connection = link.connections.fetch_add(1, Relaxed) + 1;
    for partition in replication.cache.view().partitions() {
        if let Ok(mut state) = partition.lock()
            && is_member(link, &state)
        {
            state.input(|replica, context, effects| replica.handle_link_down(context, link.leader, effects));
        }
    }
    // Tasks of their own, so that one that is stuck on a disk can be left behind.
    let receiving = replication.platform.start(Pool::Network, receive(replication.clone(), link.clone(), inbox));
    let reporting = replication.platform.start(Pool::Network, report(link.clone(), connection, outbox));
    let silence = async {
        while u128::from(link.silent_ms.load(Relaxed))
            < replication.cache.view().config.session_timeout.max(HANDSHAKE_TIMEOUT).as_millis()
        {
            sleep_until(clock::next_beat(PING_INTERVAL)).await;
        }
    };
    tokio::select! {
        biased;
        ended = futures::future::select(receiving, reporting) => {
            *link.broke_at.lock() = Some(Instant::now());
            ended.factor_first().0.unwrap_or_else(|| Err(io::Error::other("the broker is stopping")))
        }
        () = silence => Err(io::Error::new(io::ErrorKind::TimedOut, "the leader has fallen silent")),
    }
}

async fn greet(socket: Socket, hello: &Hello) -> io::Result<(Inbox, Outbox)> {
    let (mut inbox, mut outbox) = socket.split(None);
    frames::put_handshake(&mut outbox.bytes, hello)?;
    outbox.flush().await?;
    frames::get_handshake::<Welcome>(&inbox.receive(MAX_SMALL_FRAME_BYTES).await?)?.map_err(io::Error::other)?;
    Ok((inbox, outbox))
}

async fn report(link: Arc<Upstream>, connection: u64, mut outbox: Outbox) -> io::Result<()> {
    let mut ping = pin!(sleep_until(Instant::now()));
    loop {
        tokio::select! {
            biased;
            () = link.queue.wakeup.notified() => {}
            () = &mut ping => {
                ping.as_mut().reset(Instant::now() + PING_INTERVAL * 20);
                frames::put_ping(&mut outbox.bytes);
            }
        }
        for (partition, offset) in link.damaged.lock().drain(..) {
            frames::put_damaged(&mut outbox.bytes, partition, offset);
        }
        while let Some(partition) = link.queue.pop() {
            if let Ok(mut state) = partition.lock()
                && is_member(&link, &state)
            {
                state.links.leader.iter_mut().for_each(|end| end.queued = false);
                // A task that waited for this lock can outlive its connection. If it took the report that opens the
                // stream on the next one, the follower would wait for ever for the answer.
                let is_current = link.connections.load(Relaxed) == connection;
                if is_current && let Some(message) = state.with_replica(|replica, context| replica.poll_report(context))
                {
                    frames::put_report(&mut outbox.bytes, partition.id, message);
                }
                state.settle();
                if !is_current {
                    return Err(io::Error::other("the connection has been replaced"));
                }
            }
        }
        outbox.flush().await?;
    }
}

async fn receive(replication: Arc<Replication>, link: Arc<Upstream>, mut inbox: Inbox) -> io::Result<()> {
    loop {
        while let Some(frame) = inbox.next(MAX_LEADER_FRAME_BYTES)? {
            link.silent_ms.store(0, Relaxed);
            if let Down::Response(id, message, batches) = Down::decode(frame)?
                && let Some(partition) = replication.cache.borrow_view().partition(id)
            {
                take(&replication, &link, partition, message, &batches);
            }
        }
        inbox.fill().await?;
        link.silent_ms.store(0, Relaxed);
    }
}

fn is_member(link: &Upstream, state: &Locked<'_>) -> bool {
    state.links.leader.as_ref().is_some_and(|end| end.link.is_in(link))
}

fn take(replication: &Replication, link: &Upstream, partition: &Arc<Partition>, message: ToFollower, bytes: &Bytes) {
    let Ok(mut state) = partition.lock() else { return };
    // Batches that cannot even be parsed are left for the append to refuse, which names the offset.
    let epochs = batches(bytes).flatten().map(|batch| batch.header.leader_epoch);
    let has_batches = !bytes.is_empty() && matches!(message.response, Response::Progress(_));
    let newest = has_batches.then(|| epochs.max().unwrap_or_default());
    let ((), appended) =
        state.feed(bytes, |replica, context, effects| replica.handle_leader(context, message, newest, effects));
    replication.metrics.replication_received_bytes.fetch_add(bytes.len() as u64, Relaxed);
    if let Err(error) = appended {
        report_failure(link, partition, &error);
    } else if !bytes.is_empty() && matches!(message.response, Response::Progress(Progress { throttled: true, .. })) {
        replication.metrics.throttled_received_bytes.fetch_add(bytes.len() as u64, Relaxed);
        pay(replication, &mut state, bytes.len());
    }
    state.settle();
}

fn report_failure(link: &Upstream, partition: &Partition, error: &LogError) {
    static LINES: LogLimit = LogLimit::new();
    if let Some(unlogged) = LINES.admit() {
        tracing::warn!(%partition, leader = %link.leader, %error, unlogged, "cannot follow the leader; retrying");
    }
    if let LogError::Damaged { offset, .. } = error {
        let mut damaged = link.damaged.lock();
        if damaged.len() < MAX_UNSENT_DAMAGE_REPORTS {
            damaged.push((partition.id, *offset));
        }
        link.queue.wakeup.notify_one();
    }
}

/// Holds the partition's reports back until its throttle allows `bytes`, which paces the leader.
fn pay(replication: &Replication, state: &mut Locked<'_>, bytes: usize) {
    let partition = state.partition.clone();
    let links = &mut state.links;
    let (Some(throttle), Some(end)) = (links.limits.inbound.as_ref().map(|lease| lease.0.clone()), &mut links.leader)
    else {
        return;
    };
    end.unpaid += 1;
    replication.platform.spawn(Pool::Network, async move {
        throttle.take(bytes).await;
        if let Ok(mut state) = partition.lock() {
            state.links.leader.iter_mut().for_each(|end| end.unpaid = end.unpaid.saturating_sub(1));
            state.settle();
        }
    });
}
