//! A consume-transform-produce job in a consumer group, which must copy each record exactly once.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use paceline_e2e::{Client, Record, wait_for, wait_until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{Offset, TopicPartitionList};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const HUNG_AFTER: Duration = Duration::from_secs(15);
const GATHER: Duration = Duration::from_millis(150);
const MAX_RECORDS: usize = 5000;
const ABORT_EVERY: usize = 5;

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    commits: AtomicUsize,
}

/// Copies each partition of one topic to the same partition of another.
pub struct Pipeline {
    job: Job,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
struct Job {
    client: Client,
    from: &'static str,
    to: &'static str,
    shared: Arc<Shared>,
}

impl Pipeline {
    pub fn start(client: &Client, from: &'static str, to: &'static str) -> Self {
        let job = Job { client: client.clone(), from, to, shared: Arc::default() };
        let own = job.clone();
        let thread = std::thread::spawn(move || own.supervise());
        Self { job, thread }
    }

    /// Waits for another transaction to commit.
    #[track_caller]
    pub fn progress(&self) {
        let commits = || self.job.shared.commits.load(Ordering::Relaxed);
        let before = commits();
        wait_until("a transaction to commit", || commits() > before);
    }

    /// Once the source is at rest, demands that the copy becomes equal to it. Returns the number of commits.
    pub fn finish(self) -> usize {
        let Job { client, from, to, shared } = &self.job;
        let read = |topic| -> Vec<_> {
            client.read_all(topic).into_iter().map(|record| (record.partition, record.value)).collect()
        };
        let source = read(from);
        wait_for("the job to catch up", || match read(to).len() {
            copied if copied < source.len() => Err(format!("{copied} of {} records are copied", source.len())),
            _ => Ok(()),
        });
        shared.stopping.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        let copy = read(to);
        let first_difference = source.iter().zip(&copy).position(|(one, other)| one != other);
        assert_eq!((first_difference, copy.len()), (None, source.len()), "the copy is not exact");
        shared.commits.load(Ordering::Relaxed)
    }
}

impl Job {
    /// Starts a new instance after any error, and also beside one that hangs, which the new one then fences.
    /// librdkafka's `send_offsets_to_transaction` can miss that the coordinator is back, and ignores its timeout.
    fn supervise(&self) {
        while !self.shared.stopping.load(Ordering::Relaxed) {
            let (job, (alive, signs)) = (self.clone(), mpsc::sync_channel(1));
            std::thread::spawn(move || job.run(&alive).unwrap_or_else(|error| println!("    the job failed: {error}")));
            if std::iter::repeat_with(|| signs.recv_timeout(HUNG_AFTER)).find_map(Result::err)
                == Some(RecvTimeoutError::Timeout)
            {
                println!("    the job hangs, and is replaced");
            }
            std::thread::sleep(GATHER);
        }
    }

    fn run(&self, alive: &SyncSender<()>) -> Result<(), Box<dyn Error>> {
        let client =
            self.client.clone().with("socket.timeout.ms", 4000).with("topic.metadata.refresh.interval.ms", 1000);
        let producer: ThreadedProducer<DefaultProducerContext> = client
            .clone()
            .with("transactional.id", "copier")
            .with("transaction.timeout.ms", 20_000)
            .config()
            .create()?;
        producer.init_transactions(CALL_DEADLINE)?;
        let consumer: BaseConsumer = (client.with("group.id", "copier").with("group.instance.id", "only"))
            .with("session.timeout.ms", 10_000)
            .with("heartbeat.interval.ms", 1000)
            .with("enable.auto.commit", false)
            .with("auto.offset.reset", "earliest")
            .with("fetch.wait.max.ms", 50)
            .config()
            .create()?;
        consumer.subscribe(&[self.from])?;

        let mut positions = BTreeMap::new();
        while !self.shared.stopping.load(Ordering::Relaxed) {
            alive.send(()).map_err(|_| "it has been replaced")?;
            let records = gather(&consumer, &mut positions)?;
            if records.is_empty() {
                continue;
            }
            let begin = || {
                producer.begin_transaction()?;
                records.iter().try_for_each(|record| {
                    let copy = BaseRecord::<(), _>::to(self.to).partition(record.partition);
                    producer.send(copy.payload(record.value.as_deref().unwrap_or_default())).map_err(|(error, _)| error)
                })
            };
            // Aborted copies lie in the log too, and must never be read.
            if self.shared.commits.load(Ordering::Relaxed).is_multiple_of(ABORT_EVERY) {
                begin()?;
                producer.flush(CALL_DEADLINE)?;
                producer.abort_transaction(CALL_DEADLINE)?;
            }
            begin()?;
            let mut offsets = TopicPartitionList::new();
            for (partition, next) in &positions {
                offsets.add_partition_offset(self.from, *partition, Offset::Offset(*next))?;
            }
            producer.send_offsets_to_transaction(
                &offsets,
                &consumer.group_metadata().ok_or("no group")?,
                CALL_DEADLINE,
            )?;
            producer.commit_transaction(CALL_DEADLINE)?;
            self.shared.commits.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn gather(consumer: &BaseConsumer, positions: &mut BTreeMap<i32, i64>) -> Result<Vec<Record>, &'static str> {
    let (start, mut records) = (Instant::now(), Vec::new());
    while start.elapsed() < GATHER && records.len() < MAX_RECORDS {
        let polled = consumer.poll(Duration::from_millis(20));
        if let Some(Err(KafkaError::MessageConsumptionFatal(_))) = polled {
            return Err("its consumer was fenced");
        }
        if let Some(Ok(message)) = polled {
            let record = Record::of(&message);
            if positions.insert(record.partition, record.offset + 1).is_some_and(|next| record.offset < next) {
                return Err("a rebalance took it back to the committed offsets");
            }
            records.push(record);
        }
    }
    Ok(records)
}
