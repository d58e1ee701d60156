//! Transactions.

mod disks;
mod log_start;
mod lost_tails;
mod operating;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use paceline_e2e::{Client, Cluster, DEADLINE, Record, wait_for, wait_until};
use paceline_records::Builder;
use paceline_wire::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use crate::groups::{GROUP, TRANSACTION, ask, coordinator, offsets, quick_groups};

const SWEEP_INTERVAL: &str = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
const JOB: (i8, &str) = (TRANSACTION, "job");

pub fn producer(client: &Client) -> KafkaResult<ThreadedProducer<DefaultProducerContext>> {
    let producer: ThreadedProducer<_> = client.config().set("transactional.id", "job").create()?;
    producer.init_transactions(DEADLINE / 4)?;
    Ok(producer)
}

pub fn begin_with(producer: &ThreadedProducer<DefaultProducerContext>, value: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("out").partition(0).payload(value)).unwrap();
    producer.flush(DEADLINE).unwrap();
}

fn wait_to_read(client: &Client, values: &[&str]) {
    wait_for("the committed records", || {
        Some(client.read_values("out")).filter(|read| read != values).map_or(Ok(()), Err)
    });
}

/// A producer that chooses its own protocol versions, and can send a request late.
#[derive(Clone, Copy)]
struct Bare<'a> {
    cluster: &'a Cluster,
    /// Whether it follows KIP-890's second protocol, as Java 4 does.
    newer: bool,
    id: i64,
    epoch: i16,
}

impl<'a> Bare<'a> {
    fn start(cluster: &'a Cluster, newer: bool, transaction_timeout_ms: i32) -> Self {
        let request = InitProducerIdRequest {
            transactional_id: Some("job".into()),
            transaction_timeout_ms,
            ..Default::default()
        };
        let response = ask(cluster, JOB, 4, &request, |response| response.error_code);
        assert_eq!(response.error_code, ErrorCode::NONE);
        Self { cluster, newer, id: response.producer_id, epoch: response.producer_epoch }
    }

    fn add_partition(self) {
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: "job".into(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: "out".into(), partitions: vec![0] }],
        };
        let code = |response: &AddPartitionsToTxnResponse| {
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        assert_eq!(code(&ask(self.cluster, JOB, 3, &request, code)), ErrorCode::NONE);
    }

    fn write(self, sequence: i32, value: &str) -> ErrorCode {
        self.write_as(Some("job".into()), sequence, value)
    }

    fn write_as(self, transactional_id: Option<Str>, sequence: i32, value: &str) -> ErrorCode {
        let mut batch = Builder::new().producer(self.id, self.epoch, sequence).transactional();
        batch.push(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64, None, Some(value.as_bytes()));
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.finish().0) }];
        let topic_data = vec![TopicProduceData { name: "out".into(), partition_data, ..Default::default() }];
        let request = ProduceRequest { transactional_id, acks: -1, timeout_ms: 30_000, topic_data };
        wait_for("an answer that is final", || {
            let mut connection = self.cluster.connect(self.cluster.leader("out", 0));
            match connection.call(if self.newer { 12 } else { 9 }, &request).responses[0].partition_responses[0]
                .error_code
            {
                code @ (ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::CONCURRENT_TRANSACTIONS) => Err(code),
                code => Ok(code),
            }
        })
    }

    fn commit_offset(self, committed_offset: i64) -> ErrorCode {
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id: "job".into(),
            group_id: "readers".into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![TxnOffsetCommitRequestTopic { topic_id: 0, name: "out".into(), partitions }],
            ..Default::default()
        };
        let code = |response: &TxnOffsetCommitResponse| response.topics[0].partitions[0].error_code;
        code(&ask(self.cluster, (GROUP, "readers"), if self.newer { 5 } else { 3 }, &request, code))
    }

    fn end(self, committed: bool) -> Result<Self, ErrorCode> {
        let request = EndTxnRequest {
            transactional_id: "job".into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed,
        };
        let response = ask(self.cluster, JOB, if self.newer { 5 } else { 3 }, &request, |response| response.error_code);
        match response.error_code {
            ErrorCode::NONE if self.newer => {
                Ok(Self { id: response.producer_id, epoch: response.producer_epoch, ..self })
            }
            ErrorCode::NONE => Ok(self),
            error => Err(error),
        }
    }

    fn wait_for_state(self, state: &str) {
        let request = DescribeTransactionsRequest { transactional_ids: vec!["job".into()] };
        wait_until(state, || {
            let response = ask(self.cluster, JOB, 0, &request, |response| response.transaction_states[0].error_code);
            response.transaction_states[0].transaction_state == state
        });
    }
}

#[test]
fn readers_see_only_committed_records_and_a_new_instance_fences_the_old() {
    let cluster = quick_groups().start();
    cluster.create_topic("out", 1, 3, &[]);
    let client = cluster.client();
    let zombie = producer(&client).unwrap();
    begin_with(&zombie, "aborted");
    zombie.abort_transaction(DEADLINE).unwrap();
    begin_with(&zombie, "committed");
    zombie.commit_transaction(DEADLINE).unwrap();
    begin_with(&zombie, "open");
    client.produce("out", 0, ["plain"]).unwrap();
    for rack in ["a", "b", "c"] {
        wait_to_read(&client.clone().with("client.rack", rack), &["committed"]);
    }
    wait_to_read(
        &client.clone().with("isolation.level", "read_uncommitted"),
        &["aborted", "committed", "open", "plain"],
    );

    let _successor = producer(&client).unwrap();
    assert!(zombie.commit_transaction(DEADLINE).is_err());
    wait_to_read(&client, &["committed", "plain"]);
}

#[test]
fn late_writes_neither_hang_a_partition_nor_join_the_next_transaction() {
    let cluster = quick_groups().start();
    cluster.create_topic("out", 1, 3, &[]);
    let features = cluster.connect(0).call(4, &ApiVersionsRequest::default()).finalized_features;
    assert!(features.iter().any(|feature| feature.name == "transaction.version" && feature.max_version_level == 2));

    let older = Bare::start(&cluster, false, 60_000);
    assert_eq!(older.write(0, "unannounced"), ErrorCode::INVALID_TXN_STATE);
    older.add_partition();
    assert_eq!(older.write(0, "aborted"), ErrorCode::NONE);
    assert_eq!(older.write_as(None, 1, "nameless"), ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
    assert_eq!(older.commit_offset(1), ErrorCode::INVALID_TXN_STATE);
    older.end(false).unwrap().wait_for_state("CompleteAbort");
    assert_eq!(older.write(1, "late"), ErrorCode::INVALID_TXN_STATE);

    let first = Bare::start(&cluster, true, 60_000);
    assert_eq!((first.write(0, "aborted"), first.commit_offset(2)), (ErrorCode::NONE, ErrorCode::NONE));
    let second = first.end(false).unwrap();
    assert_eq!((second.write(0, "committed"), second.commit_offset(3)), (ErrorCode::NONE, ErrorCode::NONE));
    assert_eq!(first.write(1, "late"), ErrorCode::INVALID_PRODUCER_EPOCH);
    assert_eq!(first.commit_offset(4), ErrorCode::INVALID_PRODUCER_EPOCH);
    assert_eq!(first.end(false).err(), Some(ErrorCode::PRODUCER_FENCED));
    second.end(true).unwrap().wait_for_state("CompleteCommit");

    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["committed", "plain"]);
    assert_eq!(offsets(&cluster, "readers"), [3]);
}

#[test]
fn abandoned_transaction_is_visible_to_operators_and_times_out_after_a_failover() {
    let cluster = quick_groups().set(SWEEP_INTERVAL, 100).start();
    cluster.create_topic("out", 1, 3, &[]);
    let watched = Bare::start(&cluster, true, 600_000);
    assert_eq!(watched.write(0, "fenced"), ErrorCode::NONE);
    let request = ListTransactionsRequest { state_filters: vec!["Ongoing".into()], ..Default::default() };
    let listed = ask(&cluster, JOB, 1, &request, |response| response.error_code).transaction_states;
    assert_eq!(listed.iter().map(|each| each.producer_id).collect::<Vec<_>>(), [watched.id]);
    let request = DescribeProducersRequest {
        topics: vec![DescribeProducersTopic { name: "out".into(), partition_indexes: vec![0] }],
    };
    let described = cluster.connect(cluster.leader("out", 0)).call(0, &request);
    let active = &described.topics[0].partitions[0].active_producers[0];
    assert_eq!((active.producer_id, active.current_txn_start_offset), (watched.id, 0));

    cluster.wait_in_sync("__transaction_state");
    let abandoned = Bare::start(&cluster, true, 2000);
    assert_eq!(abandoned.write(0, "abandoned"), ErrorCode::NONE);
    cluster.crash(coordinator(&cluster, TRANSACTION, "job"));
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["plain"]);
    assert_eq!(abandoned.end(true).err(), Some(ErrorCode::PRODUCER_FENCED));
}

#[test]
fn start_that_its_client_has_given_up_on_does_not_fence_the_retry() {
    let cluster = quick_groups().brokers(1).start();
    cluster.create_topic("out", 1, 1, &[]);
    let mut abandoned = cluster.connect(0);
    abandoned.call(4, &ApiVersionsRequest::default());
    let producer = Bare::start(&cluster, false, 60_000);
    // A broker that stalls finds the request and the end of its connection together, perhaps after the retry.
    cluster.freeze(0);
    let late = InitProducerIdRequest {
        transactional_id: Some("job".into()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    abandoned.send(4, &late).unwrap();
    abandoned.stream.shutdown(std::net::Shutdown::Write).unwrap();
    cluster.thaw(0);
    while abandoned.receive_frame().is_ok() {}
    producer.add_partition();
    assert_eq!(producer.write(0, "committed"), ErrorCode::NONE);
    producer.end(true).unwrap();
}

#[test]
fn static_member_is_not_fenced_by_a_coordinator_that_takes_over_during_its_rebalance() {
    let cluster = quick_groups().start();
    let readers = (GROUP, "readers");
    let join = |protocol: &str| {
        let request = JoinGroupRequest {
            group_id: readers.1.into(),
            session_timeout_ms: 60_000,
            rebalance_timeout_ms: 60_000,
            group_instance_id: Some("only".into()),
            protocol_type: "consumer".into(),
            protocols: vec![JoinGroupRequestProtocol { name: protocol.into(), ..Default::default() }],
            ..Default::default()
        };
        ask(&cluster, readers, 5, &request, |response| response.error_code)
    };
    let sync = |JoinGroupResponse { member_id, generation_id, .. }| {
        let (group_id, group_instance_id) = (readers.1.into(), Some("only".into()));
        let request = SyncGroupRequest { group_id, generation_id, member_id, group_instance_id, ..Default::default() };
        ask(&cluster, readers, 3, &request, |response| response.error_code).error_code
    };
    assert_eq!(sync(join("range")), ErrorCode::NONE);
    cluster.wait_in_sync("__consumer_offsets");
    let restarted = join("roundrobin");
    cluster.crash(coordinator(&cluster, GROUP, readers.1));
    assert_eq!(sync(restarted), ErrorCode::ILLEGAL_GENERATION);
}

/// A job that copies `in` to `out`.
#[derive(Default)]
struct Job {
    commits: AtomicUsize,
    /// Rises whenever the job goes round its loop.
    rounds: AtomicUsize,
    stop: AtomicBool,
}

impl Job {
    /// Like a real job, it starts over after any error. librdkafka can also hang while it sends offsets to a
    /// coordinator that has restarted, so an instance that stalls is replaced, and fenced by its successor.
    fn supervise(self: Arc<Self>, client: Client) {
        while !self.stop.load(Relaxed) {
            let (job, client) = (self.clone(), client.clone());
            let instance = std::thread::spawn(move || job.copy(&client));
            let mut seen = (self.rounds.load(Relaxed), Instant::now());
            while !instance.is_finished() && seen.1.elapsed() < DEADLINE / 3 {
                std::thread::sleep(Duration::from_millis(50));
                if self.rounds.load(Relaxed) != seen.0 {
                    seen = (self.rounds.load(Relaxed), Instant::now());
                }
            }
        }
    }

    fn copy(&self, client: &Client) -> KafkaResult<()> {
        let producer = producer(client)?;
        let mut config = client.config();
        config.set("group.id", "job").set("group.instance.id", "only").set("enable.auto.commit", "false");
        config.set("auto.offset.reset", "earliest").set("fetch.wait.max.ms", "50").set("fetch.error.backoff.ms", "50");
        let consumer: BaseConsumer = config.set("heartbeat.interval.ms", "200").create()?;
        consumer.subscribe(&["in"])?;
        while !self.stop.load(Relaxed) {
            self.rounds.fetch_add(1, Relaxed);
            let polled = std::iter::from_fn(|| consumer.poll(Duration::from_millis(20)));
            let records: Vec<_> = polled.take(10).flatten().map(|message| Record::of(&message)).collect();
            if records.is_empty() {
                continue;
            }
            producer.begin_transaction()?;
            for record in &records {
                let text = record.text();
                let copy = BaseRecord::<(), _>::to("out").partition(record.offset as i32 % 3).payload(&text);
                producer.send(copy).map_err(|(error, _)| error)?;
            }
            let group = consumer.group_metadata().unwrap();
            producer.send_offsets_to_transaction(&consumer.position()?, &group, DEADLINE / 4)?;
            producer.commit_transaction(DEADLINE / 4)?;
            self.commits.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

#[test]
fn consume_transform_produce_is_exactly_once_while_leaders_and_coordinators_are_killed() {
    let cluster = quick_groups().start();
    ["in", "out"].iter().for_each(|topic| cluster.create_topic(topic, 3, 3, &[]));
    let (client, job) = (cluster.client(), Arc::new(Job::default()));
    let _stop = StopOnDrop(&job.stop);
    let (supervised, its_client) = (job.clone(), client.clone());
    std::thread::spawn(move || supervised.supervise(its_client));

    let victims: [&dyn Fn() -> i32; 4] = [
        &|| coordinator(&cluster, TRANSACTION, "job"),
        &|| coordinator(&cluster, GROUP, "job"),
        &|| cluster.leader("out", 0),
        &|| cluster.leader("in", 1),
    ];
    let mut written = Vec::new();
    for victim in victims {
        let victim = victim();
        for partition in 0..3 {
            let before = job.commits.load(Relaxed);
            let values: Vec<_> = (written.len()..written.len() + 30).map(|number| format!("{number:05}")).collect();
            client.produce("in", partition, &values).unwrap();
            written.extend(values);
            // The kill comes when the job is at work and has more to do.
            if partition == 2 {
                wait_until("the job to make progress", || job.commits.load(Relaxed) > before);
            }
        }
        cluster.crash(victim);
        cluster.revive(victim);
        cluster.wait_healthy();
        let end = written.len() as i64 / 3;
        wait_until("the job to catch up", || offsets(&cluster, "job") == [end; 3]);
    }
    wait_until("the last markers", || client.read_all("out").len() >= written.len());
    let mut copied = client.read_values("out");
    copied.sort();
    assert_eq!(copied, written);
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
