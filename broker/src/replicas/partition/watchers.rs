//! Requests that wait on a partition.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use paceline_protocol::{Moment, Offset};
use paceline_wire::ErrorCode;

use super::{Locked, Partition, State};
use crate::platform::clock;

/// A request that gives up leaves its entry behind. On a quiet partition, all are woken this often to find those.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const SWEEP_FROM: usize = 16;
/// A task that asks again is looked for among this many of the latest. Looking at all would make a write to a
/// partition with many consumers cost the square of their number.
const SEARCHED: usize = 32;

/// Each is woken once: when the high watermark reaches its offset, or when anything else of note happens.
#[derive(Default)]
pub(super) struct Watchers {
    waiting: Vec<(Offset, Waker)>,
    swept_at: Moment,
    /// How many were left when repeats were last removed.
    distinct: usize,
}

impl Watchers {
    pub fn wake_all(&mut self) {
        self.waiting.drain(..).for_each(|(_, waker)| waker.wake());
    }

    /// Once the list has doubled, keeps one entry for each task, with its lowest offset.
    fn remove_repeats(&mut self) {
        self.distinct = self.distinct.min(self.waiting.len());
        if self.waiting.len() >= 2 * self.distinct.max(SEARCHED) {
            let mut tasks = HashSet::new();
            self.waiting.sort_by_key(|(offset, _)| *offset);
            self.waiting.retain(|(_, waker)| tasks.insert((waker.data(), std::ptr::from_ref(waker.vtable()))));
            self.distinct = self.waiting.len();
        }
    }

    pub fn wake_reached(&mut self, high_watermark: Offset) {
        self.waiting.extract_if(.., |(offset, _)| *offset <= high_watermark).for_each(|(_, waker)| waker.wake());
    }
}

impl State {
    /// Wakes the task when the high watermark reaches `offset`, metadata changes or a handoff ends. With an offset
    /// that it has reached already, any input to the state machine does.
    pub fn watch(&mut self, offset: Offset, context: &Context<'_>) {
        let watchers = &mut self.watchers;
        let mut latest = watchers.waiting.iter_mut().rev().take(SEARCHED);
        if let Some((known, _)) = latest.find(|(_, waker)| waker.will_wake(context.waker())) {
            *known = offset.min(*known);
            return;
        }
        if watchers.waiting.len() >= SWEEP_FROM && clock::now().since(watchers.swept_at) > SWEEP_INTERVAL {
            watchers.swept_at = clock::now();
            watchers.wake_all();
        }
        watchers.remove_repeats();
        watchers.waiting.push((offset, context.waker().clone()));
    }
}

impl Partition {
    /// Waits until `check` has an answer, asking again after each input to the state machine.
    pub async fn wait_for<T>(
        self: &Arc<Self>,
        mut check: impl FnMut(&mut Locked<'_>) -> Result<Option<T>, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        poll_fn(|context| {
            let mut state = self.lock()?;
            let answer = check(&mut state).transpose();
            if answer.is_none() {
                state.watch(Offset(0), context);
            }
            answer.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
