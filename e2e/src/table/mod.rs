//! A steady writer of values and tombstones to a compacted topic, and the check of that topic against a model.

mod model;
mod writer;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::Message;

use self::model::{Ending, Model};
use crate::{Client, wait_until};

/// What the writer is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Write,
    /// Between two updates.
    Pause,
    /// Inside a transaction, which it then aborts.
    HoldOpen,
    Stop,
}

struct Shared {
    client: Client,
    topic: String,
    ledger: Option<String>,
    partitions: i32,
    model: Mutex<Model>,
    /// With whether the writer has come to rest in it.
    mode: Mutex<(Mode, bool)>,
    unanswered: AtomicUsize,
    failure: OnceLock<String>,
}

impl Shared {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    fn mode(&self) -> Mode {
        self.mode.lock().unwrap().0
    }

    fn stay_while(&self, wanted: Mode) {
        loop {
            match &mut *self.mode.lock().unwrap() {
                (mode, is_resting) if *mode == wanted => *is_resting = true,
                _ => return,
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn fail(&self, cause: String) {
        self.failure.get_or_init(|| cause);
    }
}

/// Creates, overwrites and deletes keys in every partition of one topic, until it is dropped.
pub struct Table(Arc<Shared>);

impl Table {
    /// An idempotent producer, on a topic that exists.
    pub fn start(client: &Client, topic: &str) -> Self {
        Self::launch(client, topic, None)
    }

    /// A producer whose transactional ID is the topic's name, and which aborts some of its transactions. Each of them
    /// also writes to `ledger`, which has as many partitions and is not compacted.
    pub fn start_transactional(client: &Client, topic: &str, ledger: &str) -> Self {
        Self::launch(client, topic, Some(ledger.into()))
    }

    fn launch(client: &Client, topic: &str, ledger: Option<String>) -> Self {
        let table = Self(Arc::new(Shared {
            client: client.clone(),
            topic: topic.into(),
            ledger,
            partitions: client.partition_count(topic),
            model: Mutex::default(),
            mode: Mutex::new((Mode::Write, false)),
            unanswered: AtomicUsize::new(0),
            failure: OnceLock::new(),
        }));
        let shared = table.0.clone();
        thread::spawn(move || writer::run(&shared));
        table.advance(1);
        table
    }

    /// Adds a `read_committed` consumer that follows the topic, and must never be given an aborted value.
    pub fn follow(&self) {
        let (shared, (consumer, _)) = (self.0.clone(), self.0.client.reader(&self.0.topic));
        thread::spawn(move || {
            while shared.mode() != Mode::Stop {
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(50))
                    && let Some(number) = message.payload().map(|value| model::number(Some(value)))
                    && shared.model().updates[number].ending == Ending::Aborted
                {
                    let (partition, offset) = (message.partition(), message.offset());
                    shared
                        .fail(format!("a consumer got an aborted value, at offset {offset} of partition {partition}"));
                }
            }
        });
    }

    /// How many updates were committed, and how many aborted.
    pub fn counts(&self) -> (usize, usize) {
        let model = self.0.model();
        (model.count(Ending::Committed), model.count(Ending::Aborted))
    }

    #[track_caller]
    fn wait(&self, what: &str, done: impl Fn() -> bool) {
        wait_until(&format!("the writer of {} {what}", self.0.topic), || self.0.failure.get().is_some() || done());
        assert_eq!(self.0.failure.get(), None, "{}", self.0.topic);
    }

    /// Waits until this many more updates are committed.
    #[track_caller]
    pub fn advance(&self, updates: usize) {
        let goal = self.counts().0 + updates;
        self.wait("to commit", || self.counts().0 >= goal);
    }

    #[track_caller]
    fn rest(&self, mode: Mode) {
        *self.0.mode.lock().unwrap() = (mode, false);
        self.wait("to come to rest", || self.0.mode.lock().unwrap().1);
    }

    /// Returns once the writer is between two updates, where it stays until [`Table::resume`].
    #[track_caller]
    pub fn pause(&self) {
        self.rest(Mode::Pause);
    }

    /// Returns once a transaction has records in every partition. [`Table::resume`] aborts it.
    #[track_caller]
    pub fn hold_open(&self) {
        self.rest(Mode::HoldOpen);
    }

    pub fn resume(&self) {
        *self.0.mode.lock().unwrap() = (Mode::Write, false);
    }

    /// Compares what the leaders of a paused table serve with the model. A reader that takes longer than
    /// `delete_retention` may miss a tombstone, so such a reading is repeated if it differs.
    pub fn check(&self, delete_retention: Duration) -> Result<(), String> {
        let Shared { client, topic, ledger, partitions, .. } = &*self.0;
        if let Some(ledger) = ledger {
            [topic, ledger].into_iter().for_each(|topic| client.wait_for_transactions_to_end(topic));
            let records = client.read_all(ledger);
            self.0.model().check_ledger(&records, *partitions).map_err(|wrong| format!("{ledger}: {wrong}"))?;
        } else {
            client.wait_for_transactions_to_end(topic);
        }
        let first = Instant::now();
        loop {
            let start = Instant::now();
            let records = client.read_all(topic);
            let is_conclusive = start.elapsed() < delete_retention || first.elapsed() > crate::DEADLINE;
            let outcome = self.0.model().check_table(&records);
            if outcome.is_ok() || is_conclusive {
                return outcome.map_err(|wrong| format!("{topic}: {wrong}"));
            }
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        *self.0.mode.lock().unwrap() = (Mode::Stop, false);
    }
}
