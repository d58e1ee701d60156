//! One hosted replica: its log and its state machine, under one lock.
//!
//! Whoever holds the lock feeds the state machine through [`Locked::input`], which carries out its effects and then
//! wakes everyone that the change concerns: waiting requests, replication links, the ticker and the disk.

mod append;
mod drive;
pub mod links;
mod mirror;
mod remote;
mod syncs;
mod ticker;
mod transactions;
mod watchers;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use paceline_coordinator::transactions::Fence;
use paceline_log::{Log, LogConfig};
use paceline_protocol::config::TopicConfig;
use paceline_protocol::{BrokerId, LeaderEpoch, Moment, Offset, PartitionId};
use paceline_replica::Replica;
use paceline_wire::ErrorCode;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::metrics::Metrics;
use crate::platform::{Platform, block_in_place, clock};
use crate::replicas::disks::Disk;
use crate::rpc::ControllerLink;
pub use append::{Appended, Failure, Write};
use links::Links;
use mirror::Mirrored;
use remote::Awaited;
pub use ticker::Ticker;
pub use transactions::Marked;
use watchers::Watchers;

/// A lock that is held for longer than this is probably held across a wait for the disk.
const BRIEF: Duration = Duration::from_millis(1);

/// Longer than a repair waits for one piece, or between two attempts.
const PURGES_HELD_FOR: Duration = Duration::from_secs(30);

/// What an upload keeps from happening to its log, until it drops this.
#[derive(Clone, Copy, Default)]
pub struct UploadHold {
    /// It uploads the whole log, and a purge would make it begin again.
    pub purges: bool,
    /// It waits for transactions to end, and a new pass of compaction would have it wait for the next ones.
    pub compaction: bool,
}

/// What all the partitions of a broker use.
pub struct Shared {
    pub me: BrokerId,
    pub platform: Arc<dyn Platform>,
    pub controller: Arc<ControllerLink>,
    pub metrics: Arc<Metrics>,
    pub ticker: Ticker,
}

pub struct Partition {
    pub id: PartitionId,
    pub topic: Arc<str>,
    /// It changes only under the lock.
    pub disk: ArcSwap<Disk>,
    shared: Arc<Shared>,
    closed: AtomicBool,
    state: Mutex<Option<State>>,
}

/// What the lock guards.
pub struct State {
    pub log: Log,
    pub replica: Replica,
    pub config: Arc<TopicConfig>,
    pub(crate) links: Links,
    /// How much of the log has been copied to another volume.
    pub copied_bytes: u64,
    /// A repair or an upload is copying from this log, and a purge would make it begin again.
    pub no_purge_until: Moment,
    upload_hold: Weak<UploadHold>,
    /// The log start that would survive a power cut.
    saved_start: Offset,
    /// See [`Log::awaits_earlier_batch`].
    may_lack_history: bool,
    pub(crate) mirror: Option<Box<Mirrored>>,
    is_uploaded: bool,
    awaited: Option<Box<Awaited>>,
    /// Where the log ended once this leader had taken records from the bucket.
    caught_up_to: Offset,
    /// None until the first transaction.
    fence: Option<Box<Fence>>,
    watchers: Watchers,
    ticking: bool,
    syncing: bool,
}

/// A partition under its lock.
pub struct Locked<'a> {
    pub partition: &'a Arc<Partition>,
    state: MappedMutexGuard<'a, State>,
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl std::fmt::Display for Partition {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.id.index)
    }
}

pub fn log_config(config: &TopicConfig) -> LogConfig {
    let segment_ms = config.segment_age.as_millis().try_into().unwrap_or(i64::MAX);
    LogConfig { segment_bytes: config.segment_bytes, segment_ms }
}

impl Partition {
    pub fn new(shared: Arc<Shared>, topic: Arc<str>, disk: Arc<Disk>, log: Log, config: Arc<TopicConfig>) -> Arc<Self> {
        let id = log.id();
        let state = State {
            replica: Replica::new(id, shared.me, log.high_watermark()),
            saved_start: log.earliest(),
            may_lack_history: false,
            log,
            config,
            links: Links::default(),
            copied_bytes: 0,
            no_purge_until: Moment(0),
            upload_hold: Weak::new(),
            mirror: None,
            is_uploaded: false,
            awaited: None,
            caught_up_to: Offset(0),
            fence: None,
            watchers: Watchers::default(),
            ticking: false,
            syncing: false,
        };
        let (disk, state) = (ArcSwap::new(disk), Mutex::new(Some(state)));
        Arc::new(Partition { id, topic, disk, shared, closed: AtomicBool::new(false), state })
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    /// Once it fails it always will: the replica has left this broker, or its volume has failed.
    pub fn check_open(&self) -> Result<(), ErrorCode> {
        if !self.disk.load().is_online() {
            Err(ErrorCode::KAFKA_STORAGE_ERROR)
        } else if self.is_closed() {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        } else {
            Ok(())
        }
    }

    /// Fails as [`Partition::check_open`] does. Never call it on the control thread.
    pub fn lock<'a>(self: &'a Arc<Self>) -> Result<Locked<'a>, ErrorCode> {
        self.check_open()?;
        let guard = match self.state.try_lock_for(BRIEF) {
            Some(guard) => guard,
            None => block_in_place(|| self.wait_for_lock())?,
        };
        let state = MutexGuard::try_map(guard, Option::as_mut).map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        Ok(Locked { partition: self, state })
    }

    fn wait_for_lock(&self) -> Result<MutexGuard<'_, Option<State>>, ErrorCode> {
        loop {
            match self.state.try_lock_for(Duration::from_millis(100)) {
                Some(guard) => return Ok(guard),
                None if self.disk.load().is_online() => {}
                None => return Err(ErrorCode::KAFKA_STORAGE_ERROR),
            }
        }
    }

    /// Ends every wait on it and gives up its log, unless that is stuck on a failed volume.
    pub fn close(&self) -> Option<Log> {
        self.closed.store(true, Ordering::Release);
        let mut state = self.wait_for_lock().ok()?.take()?;
        state.watchers.wake_all();
        Some(state.log)
    }
}

impl State {
    /// Fences a client by the leader epoch that it believes in, if it names one.
    pub fn check_epoch(&self, believed: i32) -> Result<(), ErrorCode> {
        match Some(LeaderEpoch(believed)).cmp(&self.replica.leader_epoch()) {
            _ if believed < 0 => Ok(()),
            std::cmp::Ordering::Less => Err(ErrorCode::FENCED_LEADER_EPOCH),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
        }
    }

    /// Call it for each piece that is copied from this replica.
    pub fn hold_purges(&mut self) {
        self.no_purge_until = clock::now() + PURGES_HELD_FOR;
    }

    /// It takes the place of any earlier hold.
    pub fn hold_for(&mut self, hold: UploadHold) -> Arc<UploadHold> {
        let hold = Arc::new(hold);
        self.upload_hold = Arc::downgrade(&hold);
        hold
    }

    pub fn upload_hold(&self) -> UploadHold {
        self.upload_hold.upgrade().map_or_else(UploadHold::default, |hold| *hold)
    }

    pub fn check_leader(&self) -> Result<(), ErrorCode> {
        if self.replica.is_leader() { Ok(()) } else { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) }
    }
}
