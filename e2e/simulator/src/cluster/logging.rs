//! The brokers' own log lines. They show which rare paths a run has reached.

use std::cell::Cell;
use std::fmt::{Debug, Write};

use paceline_protocol::Moment;
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::Tally;

/// How a line begins, and what it counts as.
const COUNTED: [(&str, &str); 12] = [
    ("a coordinator stopped", "coordinators reloaded"),
    ("a log has lost its tail", "torn tails cut"),
    ("asking the controller for its whole state", "snapshots asked for"),
    ("cannot save metadata", "metadata that could not be saved"),
    ("compacted a log", "compaction passes"),
    ("downloaded a compacted log", "compacted logs downloaded"),
    ("leaving a volume offline", "starts with a volume offline"),
    ("moved a replica", "moves between volumes"),
    ("set a replica aside", "replicas set aside"),
    ("sorted a log's keys", "passes that sorted their keys"),
    ("taking records from the bucket", "leaders that caught up from the bucket"),
    ("taking a volume offline", "volumes taken offline"),
];

thread_local! {
    /// The broker whose code is running, and the time.
    pub static RUNNING: Cell<(usize, Moment)> = const { Cell::new((0, Moment(0))) };
}

pub struct BrokerLog {
    prints: bool,
    tally: Mutex<Tally>,
}

impl BrokerLog {
    pub fn new(prints: bool) -> Self {
        BrokerLog { prints, tally: Mutex::default() }
    }

    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.tally.lock())
    }
}

impl Subscriber for BrokerLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name if self.prints => write!(line, " {name}={value:?}"),
                _ => Ok(()),
            };
        });
        if let Some((_, name)) = COUNTED.iter().find(|(start, _)| line.starts_with(start)) {
            self.tally.lock().add(name, 1);
        }
        if self.prints {
            let (broker, now) = RUNNING.get();
            println!("{:>7} broker {broker} logs: {line}", now.0);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
