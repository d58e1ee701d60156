//! The thread that writes a table.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::model::{Ending, partition_of};
use super::{Mode, Shared};
use crate::DEADLINE;

const PAUSE: Duration = Duration::from_millis(60);
const ABORT_ONE_IN: u8 = 4;

struct Deliveries(Arc<Shared>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    /// A failed write fails its transaction. Outside of one, it leaves the model in doubt.
    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let (Err((error, _)), None) = (result, &self.0.ledger) {
            self.0.fail(format!("a write failed: {error}"));
        }
        self.0.unanswered.fetch_sub(1, SeqCst);
    }
}

/// After any error a new producer takes over, which ends the transaction that the last one has left.
pub(super) fn run(shared: &Arc<Shared>) {
    let mut random = Rng::new();
    while let Err(error) = write(shared, &mut random)
        && shared.mode() != Mode::Stop
    {
        println!("    the writer of {} failed: {error}", shared.topic);
        if shared.ledger.is_none() {
            return shared.fail(error.to_string());
        }
        sleep(PAUSE);
    }
}

fn write(shared: &Arc<Shared>, random: &mut Rng) -> KafkaResult<()> {
    let mut config = shared.client.config_over(&[
        ("enable.idempotence", "true"),
        ("linger.ms", "2"),
        ("topic.metadata.refresh.interval.ms", "500"),
        ("socket.timeout.ms", "4000"),
        ("request.timeout.ms", "4000"),
    ]);
    let is_transactional = shared.ledger.is_some();
    if is_transactional {
        config.set("transactional.id", &shared.topic);
    }
    let producer: ThreadedProducer<_> = config.create_with_context(Deliveries(shared.clone()))?;
    if is_transactional {
        producer.init_transactions(DEADLINE / 4)?;
    }
    shared.unanswered.store(0, SeqCst);
    loop {
        shared.stay_while(Mode::Pause);
        let mode = shared.mode();
        if mode == Mode::Stop {
            return Ok(());
        }
        let commits = !is_transactional || (mode != Mode::HoldOpen && random.u8(..ABORT_ONE_IN) > 0);
        let (number, changes) = shared.model().plan(shared.partitions, commits, random);
        let send = |topic: &str, partition, key: usize, deletes: bool| {
            let (key, value) = (key.to_string(), number.to_string());
            let mut record = BaseRecord::<_, String>::to(topic).partition(partition).key(&key);
            record.payload = (!deletes).then_some(&value);
            shared.unanswered.fetch_add(1, SeqCst);
            producer.send(record).map_err(|(error, _)| error)
        };
        if let Some(ledger) = &shared.ledger {
            producer.begin_transaction()?;
            (0..shared.partitions).try_for_each(|partition| send(ledger, partition, number, false))?;
        }
        for change in changes {
            send(&shared.topic, partition_of(change.key, shared.partitions), change.key, change.deletes)?;
        }
        // The producer's own flush looks only every 100 ms.
        while shared.unanswered.load(SeqCst) > 0 && shared.mode() != Mode::Stop {
            sleep(Duration::from_millis(5));
        }
        if commits {
            shared.model().updates[number].ending = Ending::Unknown;
            if is_transactional {
                persist(shared, || producer.commit_transaction(DEADLINE / 4))?;
            }
            shared.model().updates[number].ending = Ending::Committed;
        } else {
            shared.stay_while(Mode::HoldOpen);
            persist(shared, || producer.abort_transaction(DEADLINE / 4))?;
        }
        sleep(PAUSE);
    }
}

fn persist(shared: &Shared, call: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
    loop {
        match call() {
            Err(KafkaError::Transaction(error)) if error.is_retriable() && shared.mode() != Mode::Stop => sleep(PAUSE),
            outcome => return outcome,
        }
    }
}
