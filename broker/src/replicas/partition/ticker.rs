//! Time for the partitions that need it. An idle broker has none, and sleeps.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Partition;

const INTERVAL: Duration = Duration::from_millis(25);

/// With more partitions than this, the interval stretches up to what the state machine allows.
const PARTITIONS_PER_INTERVAL: usize = 100;

#[derive(Default)]
pub struct Ticker {
    due: Mutex<Vec<Weak<Partition>>>,
    added: Notify,
}

impl Ticker {
    /// For one tick.
    pub(super) fn add(&self, partition: &Arc<Partition>) {
        let mut due = self.due.lock();
        if due.is_empty() {
            self.added.notify_one();
        }
        due.push(Arc::downgrade(partition));
    }

    pub async fn run(&self) {
        let mut interval = INTERVAL;
        loop {
            self.added.notified().await;
            tokio::time::sleep(interval).await;
            let due = std::mem::take(&mut *self.due.lock());
            interval =
                INTERVAL.saturating_mul(1 + (due.len() / PARTITIONS_PER_INTERVAL) as u32).min(paceline_replica::TICK);
            for partition in due.iter().filter_map(Weak::upgrade) {
                if let Ok(mut state) = partition.lock() {
                    state.ticking = false;
                    state.input(|replica, context, effects| replica.handle_tick(context, effects));
                }
                tokio::task::consume_budget().await;
            }
        }
    }
}
