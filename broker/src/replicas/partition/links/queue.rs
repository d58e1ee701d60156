//! The partitions that wait for one link.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::replicas::partition::Partition;

/// Replicas that commits wait for go ahead of those that are catching up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Background,
    Urgent,
}

/// A partition remembers that it is queued, so it is here at most once for each priority. A link that is
/// down is never drained, and must not keep a failed volume open through its partitions.
#[derive(Default)]
pub struct Queue {
    lanes: Mutex<[VecDeque<Weak<Partition>>; 2]>,
    pub wakeup: Notify,
}

impl Queue {
    pub fn push(&self, partition: &Arc<Partition>, priority: Priority) {
        self.lanes.lock()[priority as usize].push_back(Arc::downgrade(partition));
        self.wakeup.notify_one();
    }

    pub fn pop(&self) -> Option<Arc<Partition>> {
        let mut lanes = self.lanes.lock();
        std::iter::from_fn(|| lanes.iter_mut().rev().find_map(VecDeque::pop_front)).find_map(|queued| queued.upgrade())
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.lock().iter().all(VecDeque::is_empty)
    }
}
