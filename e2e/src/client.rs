//! Everyday requests through librdkafka.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::{DEADLINE, wait_for};

/// The settings with which to reach a cluster. Each request makes a new librdkafka client from them.
#[derive(Clone)]
pub struct Client {
    config: ClientConfig,
}

/// A partition as a client sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionView {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

/// A record that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl Record {
    pub fn of(message: &impl Message) -> Self {
        let (key, value) = (message.key().map(Vec::from), message.payload().map(Vec::from));
        Self { partition: message.partition(), offset: message.offset(), key, value }
    }

    /// Its value as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }
}

#[derive(Default)]
struct Deliveries(Mutex<Vec<KafkaResult<i64>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.lock().unwrap().push(result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone()));
    }
}

impl Client {
    /// Its pauses after a failure are short, so that a wait measures the cluster and not the client.
    pub fn new(bootstrap: &str) -> Self {
        Self { config: ClientConfig::new() }
            .with("bootstrap.servers", bootstrap)
            .with("retry.backoff.ms", 20)
            .with("retry.backoff.max.ms", 100)
            .with("reconnect.backoff.ms", 20)
            .with("reconnect.backoff.max.ms", 200)
    }

    /// Adds one librdkafka setting.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.config.set(key, value.to_string());
        self
    }

    /// To make any other kind of client from.
    pub fn config(&self) -> ClientConfig {
        self.config.clone()
    }

    /// These settings, with `defaults` for the keys that they leave open.
    pub(crate) fn config_over(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config();
        for (key, value) in defaults.iter().filter(|(key, _)| self.config.get(key).is_none()) {
            config.set(*key, *value);
        }
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config.create().unwrap()
    }

    pub fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        replication_factor: i32,
        config: &[(&str, &str)],
    ) -> Result<(), RDKafkaErrorCode> {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replication_factor));
        topic.config = config.to_vec();
        let options = AdminOptions::new().operation_timeout(Some(DEADLINE / 2));
        let results = block_on(self.admin().create_topics([&topic], &options)).unwrap();
        results.into_iter().next().unwrap().map(drop).map_err(|(_, code)| code)
    }

    /// A topic's partitions, by index. Asking never creates it.
    pub fn partitions(&self, topic: &str) -> KafkaResult<Vec<PartitionView>> {
        let consumer: BaseConsumer = self.config.create()?;
        let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(3))?;
        let found = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic))?;
        if let Some(error) = found.error() {
            return Err(KafkaError::MetadataFetch(error.into()));
        }
        let by_index: BTreeMap<_, _> = found.partitions().iter().map(|one| (one.id(), one)).collect();
        let views = by_index.values().map(|one| PartitionView {
            leader: Some(one.leader()).filter(|leader| *leader >= 0),
            replicas: one.replicas().to_vec(),
            isr: one.isr().to_vec(),
        });
        Ok(views.collect())
    }

    /// How many partitions the topic has, once it exists.
    pub fn partition_count(&self, topic: &str) -> i32 {
        wait_for(&format!("topic {topic}"), || self.partitions(topic)).len().try_into().unwrap()
    }

    /// Writes `values`, idempotently unless `acks` is set, and returns their offsets or the first error.
    pub fn produce<V: AsRef<[u8]>>(
        &self,
        topic: &str,
        partition: i32,
        values: impl IntoIterator<Item = V>,
    ) -> KafkaResult<Vec<i64>> {
        let idempotent = self.config.get("acks").is_none().to_string();
        let config = self.config_over(&[("enable.idempotence", &idempotent), ("message.timeout.ms", "50000")]);
        let producer: BaseProducer<Deliveries> = config.create_with_context(Deliveries::default())?;
        let mut sent = 0;
        for value in values {
            let record = BaseRecord::<(), _>::to(topic).partition(partition).payload(value.as_ref());
            producer.send(record).map_err(|(error, _)| error)?;
            sent += 1;
        }
        let deliveries = &producer.context().0;
        while deliveries.lock().unwrap().len() < sent {
            producer.poll(Duration::from_millis(5));
        }
        std::mem::take(&mut *deliveries.lock().unwrap()).into_iter().collect()
    }

    /// A consumer of all of the topic's partitions from their start, in no group, and their number.
    pub(crate) fn reader(&self, topic: &str) -> (BaseConsumer, usize) {
        let defaults = [
            ("group.id", "unused"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.error.backoff.ms", "50"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let consumer: BaseConsumer = self.config_over(&defaults).create().unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..self.partition_count(topic) {
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        (consumer, assignment.count())
    }

    /// Every record of the topic, by partition and offset.
    pub fn read_all(&self, topic: &str) -> Vec<Record> {
        let (consumer, partitions) = self.reader(topic);
        let (mut records, mut ended) = (Vec::new(), BTreeSet::new());
        let (mut progress, mut last_error) = (Instant::now(), None);
        while ended.len() < partitions {
            assert!(progress.elapsed() < DEADLINE, "reading {topic}: only {ended:?} ended; last error {last_error:?}");
            match consumer.poll(Duration::from_millis(50)) {
                Some(Ok(message)) => {
                    records.push(Record::of(&message));
                    progress = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
                Some(Err(error)) => last_error = Some(error),
                None => {}
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    /// The values of [`Client::read_all`], as text.
    pub fn read_values(&self, topic: &str) -> Vec<String> {
        self.read_all(topic).iter().map(Record::text).collect()
    }
}
