//! The leader's end of a link: sending batches.
//!
//! Batches at a log's tail go out at once. Those that must come from the disk, or pass a throttle, are first made
//! ready by a task of their own, so that they hold up no other partition.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use paceline_log::{Lookup, Slice};
use paceline_protocol::Offset;
use paceline_replica::{Progress, Response, Stamp, ToFollower};
use paceline_wire::ErrorCode;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{PING_INTERVAL, Replication, frames};
use crate::platform::net::Outbox;
use crate::platform::{Pool, clock};
use crate::replicas::partition::links::throttle::Throttle;
use crate::replicas::partition::links::{Downstream, Prepared, Run};
use crate::replicas::partition::{Locked, Partition};

/// After this much the link writes, and urgent partitions get their turn again.
const GATHER_BYTES: usize = 512 << 10;

/// A throttled run takes at most this fraction of a second, which keeps the rate smooth.
const THROTTLED_RUNS_PER_SECOND: u64 = 64;

/// Writes that commits wait for share the link, and the follower's thread, with each throttled run.
const THROTTLED_RUN_BYTES: usize = 128 << 10;

const RETRY_UNREADABLE: Duration = Duration::from_millis(500);

pub(super) async fn run(replication: Arc<Replication>, link: Arc<Downstream>, mut outbox: Outbox) -> io::Result<()> {
    let mut ping = pin!(sleep_until(clock::next_beat(PING_INTERVAL)));
    loop {
        if link.queue.is_empty() {
            tokio::select! {
                biased;
                () = link.queue.wakeup.notified() => {}
                () = &mut ping => {
                    ping.as_mut().reset(clock::next_beat(PING_INTERVAL));
                    frames::put_ping(&mut outbox.bytes);
                }
            }
        }
        // Every connection that is ready appends first, so that one write carries it all.
        tokio::task::yield_now().await;
        let config = replication.cache.borrow_view().config.clone();
        let max_bytes = config.replica_fetch_max_bytes as usize;
        let mut batch_bytes = gather(&replication, &link, max_bytes, &mut outbox)?;
        if batch_bytes > 0 && batch_bytes < config.replica_fetch_min_bytes as usize {
            let deadline = Instant::now() + config.replica_fetch_wait_max;
            while batch_bytes < config.replica_fetch_min_bytes as usize
                && outbox.len() < GATHER_BYTES
                && timeout_at(deadline, link.queue.wakeup.notified()).await.is_ok()
            {
                batch_bytes += gather(&replication, &link, max_bytes, &mut outbox)?;
            }
        }
        outbox.flush().await?;
    }
}

/// Returns the size of the batches that it added.
fn gather(
    replication: &Replication,
    link: &Arc<Downstream>,
    max_bytes: usize,
    outbox: &mut Outbox,
) -> io::Result<usize> {
    for (partition, stamp) in std::mem::take(&mut *link.refusals.lock()) {
        frames::put_response(&mut outbox.bytes, partition, ToFollower { stamp, response: Response::Refused }, 0);
    }
    let mut batch_bytes = 0;
    while outbox.len() < GATHER_BYTES
        && let Some(partition) = link.queue.pop()
    {
        let Ok(mut state) = partition.lock() else { continue };
        let Some((message, slice)) = take(replication, &mut state, link, max_bytes) else { continue };
        let remote = matches!(message.response, Response::Restart(..)).then(|| state.log.remote_part()).flatten();
        drop(state);
        let remote = remote.map(|part| part.seal()).transpose().map_err(io::Error::other)?.unwrap_or_default();
        let length = slice.as_ref().map_or(0, |slice| slice.length);
        frames::put_response(&mut outbox.bytes, partition.id, message, length + remote.len());
        outbox.bytes.extend(remote);
        slice.map(|slice| outbox.push(slice)).transpose()?;
        batch_bytes += length;
        if matches!(message.response, Response::Progress(Progress { throttled: true, .. })) {
            replication.metrics.throttled_sent_bytes.fetch_add(length as u64, Ordering::Relaxed);
        }
    }
    replication.metrics.replication_sent_bytes.fetch_add(batch_bytes as u64, Ordering::Relaxed);
    Ok(batch_bytes)
}

/// The partition's next message for this link, which then counts as sent.
fn take(
    replication: &Replication,
    state: &mut Locked<'_>,
    link: &Arc<Downstream>,
    max_bytes: usize,
) -> Option<(ToFollower, Option<Slice>)> {
    let follower = link.origin.broker;
    let awaited = state.replica.awaits(follower);
    let end = state.links.follower(link)?;
    end.queued = None;
    if end.run.blocks(awaited) {
        return None;
    }
    let run = std::mem::replace(&mut end.run, Run::None);
    let message = state.replica.poll_send(state.context(), follower)?;
    let slice = match message.response {
        Response::Progress(progress) if progress.from < state.log.end() => Some(match run {
            Run::Ready(ready) if (ready.stamp, ready.from) == (message.stamp, progress.from) => ready.slice,
            _ => read(replication, state, link, message.stamp, progress, max_bytes)?,
        }),
        _ => None,
    };
    let (next, length) = slice.as_ref().map_or((Offset(0), 0), |slice| (slice.next_offset, slice.length));
    let limit = state.links.limits.outbound.iter().find(|(throttled, ..)| *throttled == follower);
    let weight = limit.map_or(0, |(_, rate, _)| length.div_ceil(run_bytes(*rate)));
    state.replica.sent(follower, message.response, next, weight);
    state.settle();
    Some((message, slice))
}

fn run_bytes(rate: u64) -> usize {
    ((rate / THROTTLED_RUNS_PER_SECOND) as usize).clamp(1, THROTTLED_RUN_BYTES)
}

/// The batches if they can go now. Otherwise they are made ready in the background.
fn read(
    replication: &Replication,
    state: &mut Locked<'_>,
    link: &Arc<Downstream>,
    stamp: Stamp,
    progress: Progress,
    max_bytes: usize,
) -> Option<Slice> {
    let limits = &state.links.limits.outbound;
    let limit = limits.iter().find(|(follower, ..)| progress.throttled && *follower == link.origin.broker);
    let rate = limit.map(|(_, rate, _)| *rate);
    let max_bytes = rate.map_or(max_bytes, |rate| max_bytes.min(run_bytes(rate)));
    let throttle = limit.and_then(|(.., lease)| lease.as_ref()).map(|lease| lease.0.clone());
    if rate.is_none()
        && let Ok(Lookup::Ready(Some(slice))) = state.log.read(progress.from, state.log.end(), max_bytes)
    {
        return Some(slice);
    }
    state.links.follower(link)?.run = Run::Preparing { throttled: rate.is_some() };
    let read = BackgroundRead {
        partition: state.partition.clone(),
        link: link.clone(),
        stamp,
        from: progress.from,
        max_bytes,
    };
    replication.platform.spawn(Pool::Network, read.run(rate, throttle));
    None
}

struct BackgroundRead {
    partition: Arc<Partition>,
    link: Arc<Downstream>,
    stamp: Stamp,
    from: Offset,
    max_bytes: usize,
}

impl BackgroundRead {
    async fn run(self, rate: Option<u64>, throttle: Option<Arc<Throttle>>) -> Result<(), ErrorCode> {
        let began = Instant::now();
        let turns = throttle.as_ref().map_or(&self.link.cold_reads, |throttle| &throttle.runs);
        let Ok(turn) = turns.clone().acquire_owned().await else { return Ok(()) };
        let slice = self.read().await?;
        let reading = began.elapsed();
        match (&slice, &throttle) {
            (Some(slice), Some(throttle)) => throttle.take(slice.length).await,
            (Some(_), None) => {}
            (None, _) => sleep(RETRY_UNREADABLE).await,
        }
        if let Some((slice, rate)) = slice.as_ref().zip(rate) {
            self.link.spacing.wait(slice.length, rate).await;
        }
        let mut state = self.partition.lock()?;
        let BackgroundRead { stamp, from, link, .. } = &self;
        if slice.is_some() {
            state.with_replica(|replica, context| replica.handle_slow_read(context.now, link.origin.broker, reading));
        }
        let wanted = state.replica.poll_send(state.context(), link.origin.broker).is_some();
        if let Some(end) = state.links.follower(link).filter(|end| matches!(end.run, Run::Preparing { .. })) {
            let prepared =
                slice.filter(|_| wanted).map(|slice| Prepared { stamp: *stamp, from: *from, slice, _turn: turn });
            end.run = prepared.map_or(Run::None, |prepared| Run::Ready(Box::new(prepared)));
        }
        state.settle();
        Ok(())
    }

    async fn read(&self) -> Result<Option<Slice>, ErrorCode> {
        let lookup = self.partition.lock().map(|state| state.log.read(self.from, state.log.end(), self.max_bytes))?;
        match self.partition.disk.load_full().check(lookup) {
            Ok(lookup) => Ok(self.partition.resolve(lookup).await?.ok().flatten()),
            Err(_) => Ok(None),
        }
    }
}
