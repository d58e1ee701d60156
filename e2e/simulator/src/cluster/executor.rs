//! Runs the tasks of all processes, one step at a time and in an order that the seed draws.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use fastrand::Rng;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::env::Node;

/// Starts tasks from within other tasks.
#[derive(Clone, Default)]
pub struct Spawner(Arc<Pending>);

#[derive(Default)]
struct Pending {
    spawned: Mutex<Vec<(Node, BoxFuture<'static, ()>)>>,
    woken: Mutex<Vec<usize>>,
    /// Tokio's timers wake tasks while the world waits.
    world: AtomicWaker,
}

impl Spawner {
    pub fn spawn(&self, owner: Node, task: BoxFuture<'static, ()>) {
        self.0.spawned.lock().push((owner, task));
    }
}

struct TaskWaker(usize, Arc<Pending>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.woken.lock().push(self.0);
        self.1.world.wake();
    }
}

struct Slot {
    task: Option<(Node, BoxFuture<'static, ()>)>,
    waker: Waker,
    /// It is in `ready` or `held`.
    is_queued: bool,
}

#[derive(Default)]
pub struct Executor {
    pub spawner: Spawner,
    slots: Vec<Slot>,
    free: Vec<usize>,
    ready: Vec<usize>,
    frozen: Vec<Node>,
    /// Ready, but of a frozen process.
    held: Vec<usize>,
}

impl Executor {
    fn collect(&mut self) {
        let pending = &self.spawner.0;
        let mut woken = pending.woken.lock();
        for task in pending.spawned.lock().drain(..) {
            let index = self.free.pop().unwrap_or_else(|| {
                let waker = Arc::new(TaskWaker(self.slots.len(), pending.clone())).into();
                self.slots.push(Slot { task: None, waker, is_queued: false });
                self.slots.len() - 1
            });
            self.slots[index].task = Some(task);
            woken.push(index);
        }
        // Some of Tokio's types wake their waiters in an order of their own drawing.
        woken.sort_unstable();
        self.ready.extend(woken.drain(..).filter(|index| !std::mem::replace(&mut self.slots[*index].is_queued, true)));
    }

    /// Chooses a task that can run, and says whose it is.
    pub fn choose(&mut self, rng: &mut Rng) -> Option<(usize, Node)> {
        self.collect();
        while !self.ready.is_empty() {
            let index = self.ready.swap_remove(rng.usize(..self.ready.len()));
            let slot = &mut self.slots[index];
            match slot.task {
                Some((owner, _)) if self.frozen.contains(&owner) => self.held.push(index),
                Some((owner, _)) => {
                    slot.is_queued = false;
                    return Some((index, owner));
                }
                None => slot.is_queued = false,
            }
        }
        None
    }

    /// Runs a task until it has to wait.
    pub fn step(&mut self, index: usize) {
        let Slot { task, waker, .. } = &mut self.slots[index];
        if task.take_if(|(_, task)| task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()).is_some() {
            self.free.push(index);
        }
    }

    /// Whether a task has been woken. If not, `waker` is woken with the next.
    pub fn has_woken(&self, waker: &Waker) -> bool {
        self.spawner.0.world.register(waker);
        !self.spawner.0.woken.lock().is_empty()
    }

    pub fn is_frozen(&self, owner: Node) -> bool {
        self.frozen.contains(&owner)
    }

    pub fn freeze(&mut self, owner: Node) {
        self.frozen.push(owner);
    }

    pub fn thaw(&mut self, owner: Node) {
        self.frozen.retain(|frozen| *frozen != owner);
        self.ready.append(&mut self.held);
    }

    /// Drops all the tasks of a process.
    pub fn kill(&mut self, owner: Node) {
        self.thaw(owner);
        self.collect();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            self.free.extend(slot.task.take_if(|(of, _)| *of == owner).map(|_| index));
        }
    }
}

impl Drop for Executor {
    /// A task that has not begun may hold its own spawner.
    fn drop(&mut self) {
        self.collect();
    }
}
