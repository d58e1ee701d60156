//! Work that may wait for the disk, and so runs without the log's lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::Log;
use crate::error::{LogError, Result};
use crate::folder::Folder;

/// The last step of a job, under the lock.
pub(crate) type Finish<T> = Box<dyn FnOnce(&mut Log) -> Result<T> + Send>;

/// The state of the log that a job was prepared from.
#[derive(Debug)]
pub(crate) struct Origin {
    pub folder: Arc<Folder>,
    pub cuts: u64,
    rewrites: u64,
    /// The job's result holds even if segments were replaced or dropped meanwhile.
    survives_rewrites: bool,
}

impl Origin {
    pub fn of(log: &Log) -> Origin {
        let folder = log.folder.clone();
        Origin {
            cuts: folder.cuts.load(SeqCst),
            rewrites: folder.rewrites.load(SeqCst),
            folder,
            survives_rewrites: false,
        }
    }

    pub fn surviving_rewrites(self) -> Origin {
        Origin { survives_rewrites: true, ..self }
    }

    /// Lets a long job give up early.
    pub fn check(&self) -> Result<()> {
        let rewritten = !self.survives_rewrites && self.folder.rewrites.load(SeqCst) != self.rewrites;
        if rewritten || self.folder.cuts.load(SeqCst) != self.cuts { Err(LogError::Stale) } else { Ok(()) }
    }
}

/// Call [`Job::run`] without the log's lock, on a thread that may block, and give the result to [`Log::finish`].
/// A job may also be dropped at any point.
#[must_use]
pub struct Job<T> {
    origin: Origin,
    work: Work<T>,
}

type Work<T> = Box<dyn FnOnce(&Origin) -> Result<Finish<T>> + Send>;

/// A job that has run.
#[must_use]
pub struct Done<T> {
    pub(crate) origin: Origin,
    pub(crate) outcome: Result<Finish<T>>,
}

/// An answer that was in memory, or the job that finds it.
#[must_use]
pub enum Lookup<T> {
    Ready(T),
    Job(Job<T>),
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn new(origin: Origin, work: impl FnOnce(&Origin) -> Result<Finish<T>> + Send + 'static) -> Self {
        Job { origin, work: Box::new(work) }
    }

    /// A job that only reads.
    pub(crate) fn reading(log: &Log, work: impl FnOnce(&Origin) -> Result<T> + Send + 'static) -> Self {
        Job::new(Origin::of(log), |origin| work(origin).map(|value| Box::new(|_: &mut Log| Ok(value)) as Finish<T>))
    }

    /// Does the slow part.
    pub fn run(self) -> Done<T> {
        Done { outcome: (self.work)(&self.origin), origin: self.origin }
    }
}

impl Log {
    /// Applies a job and returns its result. [`LogError::Stale`] means that the log changed under it.
    pub fn finish<T>(&mut self, done: Done<T>) -> Result<T> {
        let Done { mut origin, outcome } = done;
        if !Arc::ptr_eq(&origin.folder, &self.folder) {
            return Err(LogError::Stale);
        }
        // A file that went missing because its segment was dropped is no failure of the volume.
        origin.survives_rewrites &= outcome.is_ok();
        origin.check()?;
        outcome?(self)
    }

    /// Runs a job here and now, waiting for the disk.
    pub fn run<T: Send + 'static>(&mut self, job: Job<T>) -> Result<T> {
        self.finish(job.run())
    }

    /// Answers a lookup here and now, waiting for the disk if need be.
    pub fn resolve<T: Send + 'static>(&mut self, lookup: Lookup<T>) -> Result<T> {
        match lookup {
            Lookup::Ready(value) => Ok(value),
            Lookup::Job(job) => self.run(job),
        }
    }
}
