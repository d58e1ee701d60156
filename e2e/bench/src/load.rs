//! The load generator. It sends prebuilt acks=all requests and reads answers at fixed positions, so nearly all CPU
//! time goes to the side being measured.

use std::collections::VecDeque;
use std::io::{BufReader, Write};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use paceline_records::{Builder, batches};
use paceline_wire::{
    ErrorCode, FetchPartition, FetchRequest, FetchTopic, PartitionProduceData, ProduceRequest, TopicProduceData,
    encode_request,
};

use crate::client::{CLIENT_ID, Topic, read_frame};

/// What to write.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub record_bytes: usize,
    pub records_per_batch: usize,
    pub connections: usize,
    pub in_flight: usize,
    pub requests_per_connection: usize,
    /// The rest after each answer.
    pub pause: Duration,
}

/// 10,000 writes of one 1 KiB record, one at a time.
pub const LATENCY: Workload = Workload {
    record_bytes: 1024,
    records_per_batch: 1,
    connections: 1,
    in_flight: 1,
    requests_per_connection: 10_000,
    pause: Duration::ZERO,
};

/// 768 MiB in 64 KiB batches.
pub const BULK: Workload =
    Workload { records_per_batch: 64, connections: 6, in_flight: 5, requests_per_connection: 2048, ..LATENCY };

/// 192,000 requests of one 100-byte record.
pub const SMALL: Workload =
    Workload { record_bytes: 100, connections: 48, in_flight: 5, requests_per_connection: 4000, ..LATENCY };

/// What a run achieved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub megabytes_per_second: f64,
    pub requests_per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
}

pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a client panicked"))?).collect()
    })
}

fn field<const N: usize>(frame: &[u8], position: usize) -> Result<[u8; N]> {
    frame.get(position..).and_then(<[u8]>::first_chunk).copied().context("the answer is too short")
}

fn check_error(frame: &[u8], position: usize) -> Result<()> {
    let code = ErrorCode(i16::from_be_bytes(field(frame, position)?));
    ensure!(code.is_ok(), "the broker answered {code}");
    Ok(())
}

impl Workload {
    pub fn bytes(&self) -> usize {
        self.connections * self.requests_per_connection * self.records_per_batch * self.record_bytes
    }

    pub fn run(&self, topic: &Topic) -> Result<Figures> {
        let request = self.request(&topic.name)?;
        let shares = self.shares(topic);
        let start = Instant::now();
        let mut waits = in_parallel(self.connections, |index| self.produce(topic, &shares[index], &request))?.concat();
        let seconds = start.elapsed().as_secs_f64();
        waits.sort();
        let micros =
            |percent: usize| waits.get(waits.len() * percent / 100).map_or(0.0, |wait| wait.as_secs_f64() * 1e6);
        Ok(Figures {
            megabytes_per_second: self.bytes() as f64 / 1e6 / seconds,
            requests_per_second: waits.len() as f64 / seconds,
            p50_us: micros(50),
            p99_us: micros(99),
        })
    }

    /// The partitions of each connection. Those beyond one each go to the least busy connection to their leader.
    fn shares(&self, topic: &Topic) -> Vec<Vec<usize>> {
        let mut shares: Vec<_> = (0..self.connections).map(|index| vec![index % topic.leaders.len()]).collect();
        for (partition, leader) in topic.leaders.iter().enumerate().skip(self.connections) {
            let candidates = shares.iter_mut().filter(|share| self.in_flight > 1 && topic.leaders[share[0]] == *leader);
            if let Some(share) = candidates.min_by_key(|share| share.len()) {
                share.push(partition);
            }
        }
        shares
    }

    /// A Produce request, and the position of its partition index.
    fn request(&self, topic: &str) -> Result<(Vec<u8>, usize)> {
        let now_ms = i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis())?;
        let (mut builder, mut value) = (Builder::new(), vec![0; self.record_bytes]);
        for _ in 0..self.records_per_batch {
            fastrand::fill(&mut value);
            builder.push(now_ms, None, Some(&value));
        }
        let batch = builder.finish().0;
        let from_end = batch.len() + 8;
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch) }];
        let topic_data = vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
        let request = ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 60_000, topic_data };
        let mut frame = Vec::new();
        encode_request(&mut frame, 0, CLIENT_ID, 7, &request);
        let position = frame.len() - from_end;
        Ok((frame, position))
    }

    fn produce(&self, topic: &Topic, partitions: &[usize], request: &(Vec<u8>, usize)) -> Result<Vec<Duration>> {
        let (mut request, position) = request.clone();
        let mut stream = BufReader::new(topic.connect(partitions[0])?);
        let (mut sent, mut waits, mut frame) = (VecDeque::new(), Vec::new(), Vec::new());
        while waits.len() < self.requests_per_connection {
            let issued = waits.len() + sent.len();
            if sent.len() < self.in_flight && issued < self.requests_per_connection {
                let partition = i32::try_from(partitions[issued % partitions.len()])?;
                request[position..position + 4].copy_from_slice(&partition.to_be_bytes());
                sent.push_back(Instant::now());
                stream.get_mut().write_all(&request)?;
                continue;
            }
            read_frame(&mut stream, &mut frame).context("no answer to a write")?;
            waits.extend(sent.pop_front().map(|at| at.elapsed()));
            check_error(&frame, 22 + topic.name.len())?;
            if !self.pause.is_zero() {
                thread::sleep(self.pause);
            }
        }
        Ok(waits)
    }
}

/// Reads everything in the topic from its leaders, one connection to a partition. Returns MB/s.
pub fn read_back(topic: &Topic) -> Result<f64> {
    let start = Instant::now();
    let bytes: usize = in_parallel(topic.leaders.len(), |partition| consume(topic, partition))?.iter().sum();
    Ok(bytes as f64 / 1e6 / start.elapsed().as_secs_f64())
}

/// Reads one partition to its end. Returns its size.
pub fn consume(topic: &Topic, partition: usize) -> Result<usize> {
    consume_range(topic, partition, 0..i64::MAX)
}

/// Reads at least those of these offsets that exist.
pub fn consume_range(topic: &Topic, partition: usize, offsets: Range<i64>) -> Result<usize> {
    let (mut stream, mut request, mut frame) = (topic.connect(partition)?, Vec::new(), Vec::new());
    let (partition, mut fetch_offset, mut total) = (i32::try_from(partition)?, offsets.start, 0);
    loop {
        let wanted = FetchPartition { partition, fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() };
        let topics = vec![FetchTopic { topic: (&topic.name).into(), partitions: vec![wanted], ..Default::default() }];
        let fetch = FetchRequest { max_wait_ms: 500, min_bytes: 1, topics, ..Default::default() };
        request.clear();
        encode_request(&mut request, 0, CLIENT_ID, 11, &fetch);
        stream.write_all(&request)?;
        read_frame(&mut stream, &mut frame).context("no answer to a fetch")?;
        let position = 32 + topic.name.len();
        check_error(&frame, position)?;
        for batch in batches(frame.get(position + 38..).unwrap_or_default()).flatten() {
            fetch_offset = batch.header.next_offset().0;
            total += batch.bytes.len();
        }
        if fetch_offset >= offsets.end.min(i64::from_be_bytes(field(&frame, position + 2)?)) {
            return Ok(total);
        }
    }
}
