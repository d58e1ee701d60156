//! The partitions that wait for one link.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::partition::Partition;

/// Replicas that commits wait for go ahead of those that are catching up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Background,
    Urgent,
}

/// A partition remembers that it is queued, so it is here at most once for each priority.
#[derive(Default)]
pub struct Queue {
    lanes: Mutex<[VecDeque<Arc<Partition>>; 2]>,
    pub wakeup: Notify,
}

impl Queue {
    pub fn push(&self, partition: Arc<Partition>, priority: Priority) {
        self.lanes.lock()[priority as usize].push_back(partition);
        self.wakeup.notify_one();
    }

    pub fn pop(&self) -> Option<Arc<Partition>> {
        self.lanes.lock().iter_mut().rev().find_map(VecDeque::pop_front)
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.lock().iter().all(VecDeque::is_empty)
    }
}
