//! Starting work on the right threads.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::Platform;

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// The session with the controller. It touches no disk and no replica, so nothing can delay a heartbeat.
    Control,
    /// Client connections, replication links and coordinators.
    Network,
    /// Work that may wait for a disk. The task keeps its thread until it ends.
    Blocking,
    /// As `Blocking`, on a new thread with this name.
    Thread(&'static str),
}

/// A running task, which ends at its next wait if this is dropped. It gives None if the broker is stopping.
#[must_use]
pub struct Task<T>(oneshot::Receiver<T>);

impl<T> Future for Task<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(context).map(Result::ok)
    }
}

impl dyn Platform {
    /// Runs a task to its end.
    pub fn spawn(&self, pool: Pool, task: impl Future + Send + 'static) {
        self.spawn_boxed(pool, Box::pin(async move { drop(task.await) }));
    }

    /// Runs a task for as long as its result is wanted.
    pub fn start<T: Send + 'static>(&self, pool: Pool, task: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (mut sender, receiver) = oneshot::channel();
        self.spawn(pool, async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                output = task => drop(sender.send(output)),
            }
        });
        Task(receiver)
    }

    pub fn run_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        self.start(Pool::Blocking, async move { work() })
    }
}
