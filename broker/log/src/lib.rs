//! A broker's disks: each [`Volume`], and on it the [`Log`] of each replica.
//!
//! A log is blocking and has one owner, which keeps it under a lock. Appends, and reads near its end, touch only
//! memory and the page cache. Whatever may wait for the disk is a [`Job`]: prepared under the lock, run without it,
//! and finished under it again. The few methods that wait for the disk themselves say so.
//!
//! | File in a replica's folder | Content |
//! |---|---|
//! | `OFFSET.log` | Record batches, and nothing else |
//! | `OFFSET.idx` | Offset, position and largest timestamp so far, every 32 KiB |
//! | `OFFSET.aborts` | The transactions that a marker in that segment aborted |
//! | `replica` | The topic's name and ID, and the partition |
//! | `checkpoint.0`, `checkpoint.1` | The log's state at a synced point. Writes alternate, so one is always whole |
//! | `synced` | How far syncs have gone since the checkpoint |

mod append;
mod awaited;
mod checkpoint;
mod compaction;
mod disk;
mod draft;
mod error;
mod fetch;
mod files;
mod folder;
mod forgotten;
mod inspect;
mod invariants;
mod job;
mod listing;
mod log;
mod producers;
mod read;
mod recopy;
mod recovery;
mod remote;
mod repair;
mod retention;
mod scan;
mod scrub;
mod segment;
mod storage;
mod sync;
mod table;
mod tail;
mod timestamps;
mod transactions;
mod transfer;
mod truncate;
mod volume;

pub use append::Staged;
pub use compaction::{Compaction, CompactionConfig, Expiry};
pub use disk::{Busy, Limits, Space};
pub use draft::{Pace, Replaced};
pub use error::{LogError, Refusal};
pub use fetch::Fetched;
pub use files::Files;
pub use inspect::{Dumped, dump};
pub use job::{Done, Job, Lookup};
pub use listing::listed;
pub use log::{Log, LogConfig};
pub use producers::ActiveProducer;
pub use read::Slice;
pub use recopy::Recopy;
pub use recovery::Recovery;
pub use remote::RemotePart;
pub use repair::{Repair, Repaired};
pub use retention::Retention;
pub use segment::Damage;
pub use sync::CheckpointJob;
pub use timestamps::Timestamped;
pub use transactions::Aborted;
pub use transfer::Transfer;
pub use volume::{ReplicaFolder, Volume};
