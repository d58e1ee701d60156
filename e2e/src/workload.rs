//! A steady librdkafka producer and a consumer that follows it, both of which record what they saw.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::{Client, DEADLINE, History, Outcome, Record, Write, wait_until, wait_within};

/// While this many writes are unanswered, no more are sent.
const MAX_WAITING: i32 = 20_000;

/// What a write waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// With an idempotent producer.
    All,
    /// The leader alone. A retry may then double a record, or pass another.
    One,
}

/// The options of a [`Workload`].
pub struct WorkloadBuilder {
    client: Client,
    topic: String,
    acks: Acks,
    rate: u32,
    value_bytes: usize,
}

impl WorkloadBuilder {
    pub fn acks(mut self, acks: Acks) -> Self {
        self.acks = acks;
        self
    }

    /// Records a second, over all partitions in turn. The default is 300.
    pub fn rate(mut self, rate: u32) -> Self {
        self.rate = rate;
        self
    }

    /// The default is 100.
    pub fn value_bytes(mut self, value_bytes: usize) -> Self {
        self.value_bytes = value_bytes;
        self
    }

    /// Returns once every partition has acknowledged a write. Waits are measured from then.
    pub fn start(self) -> Workload {
        let history = History::new(&self.topic, self.acks, self.value_bytes);
        let shared = Arc::new(Shared { history: Mutex::new(history), stopping: AtomicBool::new(false) });
        let (idempotent, acks) = if self.acks == Acks::All { ("true", "all") } else { ("false", "1") };
        let config = self.client.config_over(&[
            ("enable.idempotence", idempotent),
            ("acks", acks),
            ("linger.ms", "2"),
            ("message.timeout.ms", "120000"),
            // A client cannot tell a silent leader from a slow one; it learns of a new one only by asking.
            ("topic.metadata.refresh.interval.ms", "500"),
            ("socket.timeout.ms", "4000"),
            ("request.timeout.ms", "4000"),
        ]);
        let producer = config.create_with_context(Recorder(shared.clone())).unwrap();
        let (consumer, partitions) = self.client.reader(&self.topic);
        let (topic, rate, for_reader) = (self.topic.clone(), self.rate, shared.clone());
        let threads = vec![
            thread::spawn(move || write(&producer, &topic, partitions, rate)),
            thread::spawn(move || follow(&consumer, &for_reader)),
        ];
        let workload = Workload { client: self.client, partitions, shared, threads };
        workload.progress();
        workload.take_longest_wait();
        workload
    }
}

struct Shared {
    history: Mutex<History>,
    stopping: AtomicBool,
}

/// Numbered writes to every partition of one topic, until [`Workload::finish`].
pub struct Workload {
    client: Client,
    partitions: usize,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Workload {
    /// An idempotent acks=all producer on a topic that exists.
    pub fn start(client: &Client, topic: &str) -> Self {
        Self::builder(client, topic).start()
    }

    pub fn builder(client: &Client, topic: &str) -> WorkloadBuilder {
        WorkloadBuilder { client: client.clone(), topic: topic.into(), acks: Acks::All, rate: 300, value_bytes: 100 }
    }

    /// How many writes have been acknowledged.
    pub fn acknowledged(&self) -> usize {
        self.shared.history.lock().unwrap().acknowledged()
    }

    /// Waits until every partition has acknowledged a write that is sent after this call.
    #[track_caller]
    pub fn progress(&self) {
        self.progress_within(DEADLINE);
    }

    /// [`Self::progress`] with a deadline of the caller's.
    #[track_caller]
    pub fn progress_within(&self, deadline: Duration) {
        let first = self.shared.history.lock().unwrap().writes.len();
        wait_within(deadline, "every partition to take a write", || {
            let history = self.shared.history.lock().unwrap();
            assert!(history.fatal.is_none(), "the producer gave up: {:?}", history.fatal);
            let mut silent: Vec<i32> = (0..).take(self.partitions).collect();
            for write in history.writes[first..].iter().filter(|write| write.is_acknowledged()) {
                silent.retain(|partition| *partition != write.partition);
            }
            if silent.is_empty() { Ok(()) } else { Err(format!("partitions {silent:?} took none")) }
        });
    }

    /// Waits until this many more writes are acknowledged.
    #[track_caller]
    pub fn advance(&self, writes: usize) {
        let goal = self.acknowledged() + writes;
        wait_until("more acknowledged writes", || self.acknowledged() >= goal);
    }

    /// The longest wait of the writes that were answered since the last call.
    pub fn take_longest_wait(&self) -> Duration {
        std::mem::take(&mut self.shared.history.lock().unwrap().longest_wait)
    }

    /// Stops writing, and waits for the answers to what was sent.
    pub fn stop(mut self) -> History {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        self.shared.history.lock().unwrap().clone()
    }

    /// Stops, reads the topic back, and demands that no write failed and that the history holds.
    #[track_caller]
    pub fn finish(self) -> History {
        let client = self.client.clone();
        let history = self.stop();
        history.verify(&client);
        assert_eq!(history.failures().next(), None, "{} writes failed", history.failures().count());
        history
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
    }
}

struct Recorder(Arc<Shared>);

impl ClientContext for Recorder {}

impl ProducerContext for Recorder {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let mut history = self.0.history.lock().unwrap();
        history.longest_wait = history.longest_wait.max(history.writes[number].sent.elapsed());
        history.writes[number].outcome = match result {
            Ok(message) => Outcome::Acknowledged(Some(message.offset()).filter(|offset| *offset >= 0)),
            Err((error, _)) => Outcome::Failed(error.to_string()),
        };
    }
}

fn write(producer: &BaseProducer<Recorder>, topic: &str, partitions: usize, rate: u32) {
    let shared = &producer.context().0;
    let mut due = Instant::now();
    while !shared.stopping.load(Ordering::Relaxed) {
        drain(producer);
        if Instant::now() < due || producer.in_flight_count() >= MAX_WAITING {
            due = due.max(Instant::now());
            // A poll with a timeout this short spins.
            thread::sleep(Duration::from_millis(2));
            continue;
        }
        due += Duration::from_secs(1) / rate;
        let mut history = shared.history.lock().unwrap();
        let number = history.writes.len();
        let (partition, value) = ((number % partitions).try_into().unwrap(), history.value(number));
        let record = BaseRecord::<(), _, _>::with_opaque_to(topic, number).partition(partition).payload(&value);
        let sent = Instant::now();
        let outcome =
            producer.send(record).map_or_else(|(error, _)| Outcome::Failed(error.to_string()), |()| Outcome::Waiting);
        history.writes.push(Write { partition, sent, outcome });
        history.fatal = producer.client().fatal_error().map(|(_, reason)| reason);
    }
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(10));
    }
}

/// Serves the delivery reports that are ready. One poll serves at most one batch of them.
fn drain(producer: &BaseProducer<Recorder>) {
    loop {
        let before = producer.in_flight_count();
        producer.poll(Duration::ZERO);
        if producer.in_flight_count() >= before {
            return;
        }
    }
}

fn follow(consumer: &BaseConsumer, shared: &Shared) {
    while !shared.stopping.load(Ordering::Relaxed) {
        match consumer.poll(Duration::from_millis(50)) {
            Some(Ok(message)) => shared.history.lock().unwrap().observe(&Record::of(&message)),
            Some(Err(
                error @ KafkaError::MessageConsumption(
                    RDKafkaErrorCode::AutoOffsetReset
                    | RDKafkaErrorCode::OffsetOutOfRange
                    | RDKafkaErrorCode::BadMessage,
                ),
            )) => shared.history.lock().unwrap().reader_error = Some(error.to_string()),
            Some(Err(_)) | None => {}
        }
    }
}
