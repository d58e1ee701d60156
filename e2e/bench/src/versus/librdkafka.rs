//! The client process that does a [`Job`] with librdkafka. `Load.java` is its counterpart.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{fs, io, process};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::job::Job;

const TIMEOUT: Duration = Duration::from_secs(60);

struct Load {
    job: Job,
    text: Vec<u8>,
    /// Times are microseconds since this.
    started: Instant,
    sent: AtomicU64,
    acknowledged: AtomicU64,
    read_by_group: Vec<AtomicU64>,
    latencies_us: Mutex<Vec<usize>>,
    finishing: AtomicBool,
}

pub fn run(job: Job) -> Result<()> {
    let load = Arc::new(Load {
        text: fs::read(&job.text)?,
        started: Instant::now(),
        sent: AtomicU64::new(0),
        acknowledged: AtomicU64::new(0),
        read_by_group: (0..job.traffic.groups).map(|_| AtomicU64::new(0)).collect(),
        latencies_us: Mutex::default(),
        finishing: AtomicBool::new(false),
        job,
    });
    for group in 0..load.job.traffic.groups {
        load.start(move |load| load.consume(group));
    }
    let start_producer = |index| match load.job.traffic.rate {
        0 => load.start(move |load| load.produce_bursts(index)),
        _ => load.start(Load::produce_at_rate),
    };
    let mut producers: Vec<_> = (0..load.job.traffic.producers).map(start_producer).collect();
    if !producers.is_empty() {
        load.await_done(1);
    }
    let mut backlog_consumer = None;
    for command in io::stdin().lines() {
        let answer = match command?.split(' ').collect::<Vec<_>>()[..] {
            ["begin"] => {
                load.latencies_us().clear();
                load.counts()
            }
            ["count"] => load.counts(),
            ["latencies"] => {
                let copy = load.latencies_us().clone();
                copy.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
            }
            ["drain", records] => load.drain(&mut backlog_consumer, records.parse()?)?.to_string(),
            ["finish"] => {
                load.finishing.store(true, SeqCst);
                producers.drain(..).try_for_each(JoinHandle::join).map_err(|_| anyhow!("a producer panicked"))?;
                load.await_done(load.sent.load(SeqCst));
                load.counts()
            }
            ref unknown => bail!("unknown command {unknown:?}"),
        };
        println!("{answer}");
    }
    Ok(())
}

fn exit_with(error: &anyhow::Error) -> ! {
    eprintln!("{error:#}");
    process::exit(1)
}

/// Receives one producer's acknowledgements.
struct Deliveries {
    load: Arc<Load>,
    unanswered_in_burst: AtomicU64,
    sender: Thread,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// When the record was due, at a fixed rate.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, due_us: usize) {
        if let Err((error, _)) = result {
            exit_with(&anyhow!("a write failed: {error}"));
        }
        if self.load.job.traffic.rate > 0 {
            if self.load.read_by_group.is_empty() {
                self.load.record_latency(due_us);
            }
            self.load.acknowledged.fetch_add(1, SeqCst);
        } else if self.unanswered_in_burst.fetch_sub(1, SeqCst) == 1 {
            self.sender.unpark();
        }
    }
}

impl Load {
    fn start(self: &Arc<Self>, task: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static) -> JoinHandle<()> {
        let load = self.clone();
        thread::spawn(move || task(&load).unwrap_or_else(|error| exit_with(&error)))
    }

    fn counts(&self) -> String {
        let read: u64 = self.read_by_group.iter().map(|read| read.load(SeqCst)).sum();
        format!("{} {read}", self.acknowledged.load(SeqCst))
    }

    /// Waits until this many records are acknowledged, and read by every group.
    fn await_done(&self, records: u64) {
        while self.read_by_group.iter().chain([&self.acknowledged]).any(|count| count.load(SeqCst) < records) {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn now_us(&self) -> usize {
        self.started.elapsed().as_micros() as usize
    }

    fn latencies_us(&self) -> MutexGuard<'_, Vec<usize>> {
        self.latencies_us.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_latency(&self, due_us: usize) {
        let latency_us = self.now_us().saturating_sub(due_us);
        self.latencies_us().push(latency_us);
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.job.bootstrap);
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config
    }

    fn producer(self: &Arc<Self>, settings: &[(&str, &str)]) -> Result<Arc<BaseProducer<Deliveries>>> {
        let mut config = self.config(settings);
        config.set("acks", "all").set("compression.type", &self.job.traffic.compression);
        let deliveries =
            Deliveries { load: self.clone(), unanswered_in_burst: AtomicU64::new(0), sender: thread::current() };
        let producer = Arc::new(config.create_with_context::<_, BaseProducer<_>>(deliveries)?);
        // The crate's `ThreadedProducer` polls with a timeout, and spins through the last millisecond of each.
        let polled = producer.clone();
        thread::spawn(move || polled.poll(Timeout::Never));
        Ok(producer)
    }

    fn next_value(&self) -> &[u8] {
        let length = self.job.traffic.value_bytes;
        let index = self.sent.fetch_add(1, SeqCst) as usize % (self.text.len() / length);
        &self.text[index * length..][..length]
    }

    fn send(&self, producer: &BaseProducer<Deliveries>, value: &[u8], due_us: usize) -> Result<()> {
        let keys = self.job.traffic.keys;
        let key = (keys > 0).then(|| fastrand::u32(..keys).to_be_bytes());
        let record = BaseRecord { key: key.as_ref(), ..BaseRecord::with_opaque_to(&self.job.topic, due_us) };
        Ok(producer.send(record.payload(value)).map_err(|(error, _)| error)?)
    }

    fn produce_at_rate(self: &Arc<Self>) -> Result<()> {
        let producer = self.producer(&[("linger.ms", "0")])?;
        producer.client().fetch_metadata(Some(&self.job.topic), TIMEOUT)?;
        let start_us = self.now_us();
        for index in (0..).take_while(|_| !self.finishing.load(SeqCst)) {
            let due_us = start_us + index * 1_000_000 / self.job.traffic.rate as usize;
            let mut value = self.next_value().to_vec();
            *value.first_chunk_mut().context("a value has no room for a time")? = due_us.to_be_bytes();
            thread::sleep(Duration::from_micros(due_us.saturating_sub(self.now_us()) as u64));
            self.send(&producer, &value, due_us)?;
        }
        Ok(())
    }

    fn produce_bursts(self: &Arc<Self>, index: usize) -> Result<()> {
        let (burst, transactional) = (self.job.traffic.burst, self.job.traffic.transactional);
        let id = format!("{}-{index}", self.job.topic);
        let producer = self.producer(transactional.then_some(("transactional.id", id.as_str())).as_slice())?;
        if transactional {
            producer.init_transactions(TIMEOUT)?;
        }
        let unanswered = &producer.context().unanswered_in_burst;
        while !self.finishing.load(SeqCst) {
            let earlier = self.acknowledged.load(SeqCst);
            unanswered.store(burst, SeqCst);
            if transactional {
                producer.begin_transaction()?;
            }
            (0..burst).try_for_each(|_| self.send(&producer, self.next_value(), 0))?;
            while unanswered.load(SeqCst) > 0 {
                thread::park();
            }
            if transactional {
                // The crate's commit waits for 100 ms if the last delivery report has not been freed yet.
                while producer.in_flight_count() > 0 {
                    thread::sleep(Duration::from_micros(50));
                }
                producer.commit_transaction(TIMEOUT)?;
            }
            self.acknowledged.fetch_add(burst, SeqCst);
            self.await_done(earlier);
        }
        Ok(())
    }

    fn consume(&self, group: usize) -> Result<()> {
        let id = format!("{}-{group}", self.job.topic);
        let consumer: BaseConsumer = self.config(&[("group.id", &id), ("auto.offset.reset", "earliest")]).create()?;
        consumer.subscribe(&[&self.job.topic])?;
        for message in consumer.iter() {
            let message = message?;
            let value = self.checked_value(&message)?;
            if self.job.traffic.rate > 0 {
                self.record_latency(usize::from_be_bytes(*value.first_chunk().context("a value has no time")?));
            }
            self.read_by_group[group].fetch_add(1, SeqCst);
        }
        Ok(())
    }

    fn checked_value<'a>(&self, message: &'a BorrowedMessage<'_>) -> Result<&'a [u8]> {
        let (value, expected) = (message.payload().unwrap_or_default(), self.job.traffic.value_bytes);
        ensure!(value.len() == expected, "read a value of {} bytes, not {expected}", value.len());
        Ok(value)
    }

    /// The consumer is kept between passes, so that only the first one connects.
    fn drain(&self, kept: &mut Option<BaseConsumer>, records: usize) -> Result<usize> {
        let settings = [
            ("group.id", self.job.topic.as_str()),
            ("enable.auto.commit", "false"),
            // The last fetch of one pass would otherwise hold up the first of the next.
            ("fetch.wait.max.ms", "10"),
            // By default it stops fetching for a second whenever its queue is full, which would set the rate.
            ("fetch.queue.backoff.ms", "10"),
        ];
        let consumer = match kept {
            Some(consumer) => consumer,
            None => kept.insert(self.config(&settings).create()?),
        };
        let mut assignment = TopicPartitionList::new();
        let metadata = consumer.fetch_metadata(Some(&self.job.topic), TIMEOUT)?;
        for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
            assignment.add_partition_offset(&self.job.topic, partition.id(), Offset::Offset(0))?;
        }
        consumer.assign(&assignment)?;
        let mut read = 0;
        for message in consumer.iter().take(records) {
            self.checked_value(&message?)?;
            read += 1;
        }
        consumer.unassign()?;
        Ok(read)
    }
}
