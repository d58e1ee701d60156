//! One connection to one of the source's brokers, for all that this broker copies from it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use paceline_mirror::{Copier, FetchSession, Fetched, Leader, LocalLog, OpenTransaction, Probe, Step, Wanted};
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Source;
use paceline_protocol::{LeaderEpoch, Offset, PartitionId, TopicId};
use paceline_wire::{
    EARLIEST_TIMESTAMP, ErrorCode, FetchPartitionData, FetchRequest, OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::source::{self, Connection};
use super::{Mirrors, RETRY_AFTER};
use crate::platform::clock;
use crate::platform::token_bucket::TokenBucket;
use crate::replicas::partition::Partition;

const LONG_POLL: Duration = Duration::from_millis(500);
/// While some partition is left out of the fetch for a moment.
const SHORT_POLL: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);
/// It fits a spare read buffer. Only a distant source is asked for more.
const NEAR_FETCH_BYTES: usize = 1 << 20;
const FAR_FETCH_BYTES: usize = 8 << 20;
const FAR_FROM: Duration = Duration::from_millis(20);
const MIN_FETCH_BYTES: usize = 16 << 10;
/// For all of a mirror's fetchers on one broker.
const ALL_FETCH_BYTES: usize = 32 << 20;
const PROBE_BYTES: i32 = 64 << 10;

/// By the source's IDs.
pub type Assignment = BTreeMap<PartitionId, Assigned>;

pub struct Assigned {
    pub partition: Arc<Partition>,
    pub leader: Leader,
}

/// What the fetchers of one mirror use.
pub struct Shared {
    pub mirrors: Arc<Mirrors>,
    pub name: String,
    pub source: Source,
    pub throttle: Mutex<TokenBucket>,
    pub fetchers: AtomicUsize,
    pub layout_is_stale: Notify,
    pub has_edits: Notify,
}

impl Shared {
    fn rate(&self) -> Option<u64> {
        self.mirrors.cache.borrow_view().metadata.declared.mirrors.get(&self.name)?.throttle
    }

    /// Waits until `bytes` more are within the throttle, which may change meanwhile.
    async fn pace(&self, mut bytes: usize) {
        let mut delay = |rate| {
            let mut bucket = self.throttle.lock();
            bucket.refill(rate, Instant::now().into_std());
            bucket.take(std::mem::take(&mut bytes));
            bucket.delay()
        };
        // Other fetchers add to the debt meanwhile, so it is read again only when the rate changes.
        let (mut last_rate, mut until) = (None, Instant::now());
        while let Some(rate) = self.rate() {
            if last_rate.replace(rate) != Some(rate) {
                until = Instant::now() + delay(rate).min(LONGEST_PAUSE);
            }
            if until <= Instant::now() {
                return;
            }
            sleep_until(until.min(Instant::now() + LONG_POLL)).await;
        }
    }
}

pub fn with_copier(partition: &Arc<Partition>, call: impl FnOnce(&mut Copier, LocalLog)) {
    if let Ok(mut state) = partition.lock() {
        let log = state.local_log();
        state.copier().into_iter().zip([call]).for_each(|(copier, call)| call(copier, log));
    }
}

pub async fn run(shared: Arc<Shared>, endpoint: Endpoint, assignment: watch::Receiver<Arc<Assignment>>) {
    loop {
        let serve = async {
            let connection = Connection::open(&*shared.mirrors.platform, &shared.source, &endpoint).await?;
            let mut fetcher = Fetcher { shared: &shared, connection, session: FetchSession::default() };
            loop {
                let assignment = assignment.borrow().clone();
                fetcher.round(&assignment).await?;
            }
        };
        let Err::<Infallible, String>(cause) = serve.await;
        let (problem, failed) = (format!("the source at {endpoint}: {cause}"), assignment.borrow().clone());
        for assigned in failed.values() {
            with_copier(&assigned.partition, |copier, _| copier.handle_problem(problem.clone(), clock::now()));
        }
        shared.layout_is_stale.notify_one();
        sleep(RETRY_AFTER).await;
    }
}

struct Fetcher<'a> {
    shared: &'a Shared,
    connection: Connection,
    session: FetchSession,
}

impl Fetcher<'_> {
    async fn round(&mut self, assignment: &Assignment) -> Result<(), String> {
        let (mut wanted, mut unvalidated, mut lost, mut poll) = (Wanted::new(), Vec::new(), Vec::new(), LONG_POLL);
        for (id, assigned) in assignment {
            let step =
                assigned.partition.lock().map_or(Step::Pause, |mut state| state.next_step(assigned.leader.epoch));
            match step {
                Step::Fetch(offset) => drop(wanted.insert(*id, (assigned.leader.epoch, offset))),
                Step::Validate(epoch) => unvalidated.push((assigned, epoch)),
                Step::FindStart => lost.push(assigned),
                Step::Wait => poll = SHORT_POLL,
                Step::Pause => poll = poll.min(LONG_POLL / 2),
            }
        }
        if !unvalidated.is_empty() || !lost.is_empty() {
            self.validate(&unvalidated).await?;
            self.find_starts(&lost).await?;
            poll = Duration::ZERO;
        }
        if wanted.is_empty() {
            self.session.restart();
            sleep(poll).await;
            return Ok(());
        }
        self.fetch(assignment, wanted, poll).await
    }

    fn handle_error(&self, assigned: &Assigned, fetched: Option<Offset>, code: ErrorCode) {
        with_copier(&assigned.partition, |copier, _| {
            copier.handle_error(assigned.leader.epoch, fetched, code, clock::now())
        });
        self.shared.layout_is_stale.notify_one();
    }

    async fn validate(&mut self, partitions: &[(&Assigned, LeaderEpoch)]) -> Result<(), String> {
        if partitions.is_empty() {
            return Ok(());
        }
        let asked = partitions.iter().map(|(Assigned { partition, leader }, epoch)| {
            let (index, current_leader_epoch) = (partition.id.index, leader.epoch.0);
            (
                &*partition.topic,
                OffsetForLeaderPartition { partition: index, current_leader_epoch, leader_epoch: epoch.0 },
            )
        });
        let topics =
            source::by_topic(asked).map(|(name, partitions)| OffsetForLeaderTopic { topic: name.into(), partitions });
        let request = OffsetForLeaderEpochRequest { replica_id: -1, topics: topics.collect() };
        let response = self.connection.call(&request).await?;
        let answers = response
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|it| ((&*topic.topic, it.partition), it)));
        let answers = BTreeMap::from_iter(answers);
        for (assigned, epoch) in partitions {
            match answers.get(&(&*assigned.partition.topic, assigned.partition.id.index)) {
                Some(answer) if answer.error_code.is_err() => self.handle_error(assigned, None, answer.error_code),
                Some(answer) if answer.end_offset >= 0 => with_copier(&assigned.partition, |copier, log| {
                    let end = (LeaderEpoch(answer.leader_epoch), Offset(answer.end_offset));
                    copier.handle_epoch_end(log, (assigned.leader.epoch, *epoch), end);
                }),
                _ => self.handle_error(assigned, None, ErrorCode::UNKNOWN_LEADER_EPOCH),
            }
        }
        Ok(())
    }

    async fn find_starts(&mut self, partitions: &[&Assigned]) -> Result<(), String> {
        if partitions.is_empty() {
            return Ok(());
        }
        let asked = partitions.iter().map(|it| (&*it.partition.topic, it.partition.id.index, it.leader));
        let request = source::list_offsets(EARLIEST_TIMESTAMP, asked);
        let response = self.connection.call(&request).await?;
        let answers = response
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|it| ((&*topic.name, it.partition_index), it)));
        let answers = BTreeMap::from_iter(answers);
        for assigned in partitions {
            match answers.get(&(&*assigned.partition.topic, assigned.partition.id.index)) {
                Some(answer) if answer.error_code.is_err() => self.handle_error(assigned, None, answer.error_code),
                Some(answer) if answer.offset >= 0 => with_copier(&assigned.partition, |copier, _| {
                    copier.handle_start(assigned.leader.epoch, Offset(answer.offset));
                }),
                _ => self.handle_error(assigned, None, ErrorCode::OFFSET_NOT_AVAILABLE),
            }
        }
        self.shared.has_edits.notify_one();
        Ok(())
    }

    async fn fetch(&mut self, assignment: &Assignment, wanted: Wanted, poll: Duration) -> Result<(), String> {
        let (Shared { mirrors, fetchers, .. }, rate) = (self.shared, self.shared.rate());
        let budget = rate.map_or(ALL_FETCH_BYTES, |rate| (rate / 4).min(ALL_FETCH_BYTES as u64) as usize);
        let most = if self.connection.round_trip < FAR_FROM { NEAR_FETCH_BYTES } else { FAR_FETCH_BYTES };
        let max_bytes = (budget / fetchers.load(Ordering::Relaxed)).clamp(MIN_FETCH_BYTES, most);
        let request =
            FetchRequest { max_wait_ms: poll.as_millis() as i32, ..self.session.request(wanted, max_bytes as i32) };
        let response = self.connection.call(&request).await?;
        let (mut bytes, mut copied, mut needs_repeat) = (0, Vec::new(), false);
        for topic in &response.responses {
            for data in &topic.partitions {
                let id = PartitionId { topic: TopicId(topic.topic_id), index: data.partition_index };
                let Some((assigned, asked)) = assignment.get(&id).zip(self.session.asked(id)) else { continue };
                if data.error_code.is_err() {
                    self.handle_error(assigned, Some(asked.1), data.error_code);
                } else {
                    self.copy(id, assigned, asked, data).await?;
                    // The source sends records again by itself, but not an answer that only shows where its log ends.
                    needs_repeat |= data.high_watermark == asked.1.0
                        && assigned.partition.lock().is_ok_and(|state| state.log.end() < asked.1);
                    copied.extend((!data.records.is_empty()).then_some(&assigned.partition));
                    bytes += data.records.len();
                }
            }
        }
        self.session.handle_response(&response);
        if needs_repeat {
            self.session.restart();
        }
        if response.error_code.is_err() {
            sleep(SHORT_POLL).await;
        }
        drop(response);
        mirrors.metrics.mirrored_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.shared.pace(bytes).await;
        // Otherwise they would be left out of the next fetch, which may be a long poll.
        let _ = timeout(SHORT_POLL, wait_for_followers(copied)).await;
        Ok(())
    }

    async fn copy(
        &mut self,
        id: PartitionId,
        assigned: &Assigned,
        asked: (LeaderEpoch, Offset),
        data: &FetchPartitionData,
    ) -> Result<(), String> {
        let records = data.records.clone().into_bytes();
        let (log_start, high_watermark) = (Offset(data.log_start_offset), Offset(data.high_watermark));
        let fetched = Fetched { asked, log_start, high_watermark, records: &records };
        let offer = |vanished: Option<&[OpenTransaction]>| {
            let mut state = assigned.partition.lock().ok()?;
            let probe = state.copy(fetched, vanished);
            if state
                .following()
                .is_some_and(|it| it.copier.iter().flat_map(|copier| copier.edits(&it.link)).next().is_some())
            {
                self.shared.has_edits.notify_one();
            }
            probe
        };
        if let Some(probe) = offer(None) {
            match run_probe(&mut self.connection, id, asked.0, probe).await? {
                Ok(vanished) => drop(offer(Some(&vanished))),
                Err(code) => self.handle_error(assigned, None, code),
            }
        }
        Ok(())
    }
}

async fn run_probe(
    connection: &mut Connection,
    id: PartitionId,
    epoch: LeaderEpoch,
    mut probe: Probe,
) -> Result<Result<Vec<OpenTransaction>, ErrorCode>, String> {
    while let Some(offset) = probe.next_offset() {
        let response = connection.call(&FetchSession::single(id, (epoch, offset), PROBE_BYTES)).await?;
        let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next().unwrap_or_default();
        if data.error_code.is_err() {
            return Ok(Err(data.error_code));
        } else if !probe.handle_records(&data.records.into_bytes()) {
            return Ok(Err(ErrorCode::OFFSET_NOT_AVAILABLE));
        }
    }
    Ok(Ok(probe.into_vanished()))
}

async fn wait_for_followers(partitions: Vec<&Arc<Partition>>) {
    for partition in partitions {
        poll_fn(|context| {
            let Ok(mut state) = partition.lock() else { return Poll::Ready(()) };
            let high_watermark = state.replica.high_watermark();
            match state.copier().map(|copier| copier.awaited()).filter(|awaited| *awaited > high_watermark) {
                Some(awaited) => (state.watch(awaited, context), Poll::Pending).1,
                None => Poll::Ready(()),
            }
        })
        .await;
    }
}
