//! Cluster metadata on a local disk, as a snapshot and the deltas since.
//!
//! A journal is one file: a sealed snapshot, then sealed deltas. A delta is appended and synced. A snapshot is
//! written beside the file and renamed over it. So a crash can spoil only the last delta, which nobody was told of.
//! Every call blocks on the disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_protocol::delta::Delta;
use paceline_protocol::encoding::EncodingError;
use paceline_protocol::encoding::kinds::{JOURNAL_DELTA as DELTA, JOURNAL_SNAPSHOT as SNAPSHOT};
use paceline_protocol::metadata::{Metadata, Version};
use paceline_storage::{Access, File, Filesystem, Storage};

/// The journal's name within its folder. A file with `.new` added may lie beside it.
pub const FILE_NAME: &str = "metadata.journal";

/// Deltas may take this much, or twice the snapshot's size if that is more, before they are folded into it.
const DELTA_ALLOWANCE_BYTES: u64 = 256 << 10;

/// Why a journal could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// The file was left as it is.
    #[error("{path} is damaged at byte {position}: {cause}")]
    Damaged { path: PathBuf, position: usize, cause: String },
    /// The file was left as it is.
    #[error("cannot read {path}: {cause}")]
    NewerFormat { path: PathBuf, cause: EncodingError },
}

/// The writer of one folder's metadata. The caller ensures that there is only one.
#[derive(Debug)]
pub struct Journal {
    storage: Arc<dyn Storage>,
    folder: PathBuf,
    /// None before the first snapshot, and after a failed write: what that left is never built upon.
    tail: Option<Tail>,
}

#[derive(Debug)]
struct Tail {
    file: Arc<dyn File>,
    version: Version,
    snapshot_bytes: u64,
    length: u64,
}

impl Journal {
    /// Reads the journal in `folder`, which must exist. The metadata is None if nothing was ever written there.
    pub fn open(folder: &Path) -> Result<(Self, Option<Metadata>), JournalError> {
        Self::open_on(Arc::new(Filesystem), folder)
    }

    /// As [`Journal::open`], on any storage.
    pub fn open_on(storage: Arc<dyn Storage>, folder: &Path) -> Result<(Self, Option<Metadata>), JournalError> {
        let mut journal = Self::overwriting_on(storage, folder);
        let file = match journal.storage.open(&journal.path(), Access::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((journal, None)),
            opened => opened.map_err(|cause| journal.failed(cause))?,
        };
        let mut bytes = vec![0; file.size().map_err(|cause| journal.failed(cause))? as usize];
        file.read_exact_at(&mut bytes, 0).map_err(|cause| journal.failed(cause))?;
        let (metadata, snapshot_bytes, length) = replay(&journal.path(), &bytes)?;
        // The last process may have died between a write and its sync, and the caller is about to act on that write.
        let settled = file.set_size(length).and_then(|()| file.sync_data()).and_then(|()| journal.sync_folder());
        settled.map_err(|cause| journal.failed(cause))?;
        journal.tail = Some(Tail { file, version: metadata.version, snapshot_bytes, length });
        Ok((journal, Some(metadata)))
    }

    /// A journal whose first write replaces whatever `folder` holds, for a caller that has another copy.
    pub fn overwriting(folder: &Path) -> Self {
        Self::overwriting_on(Arc::new(Filesystem), folder)
    }

    /// As [`Journal::overwriting`], on any storage.
    pub fn overwriting_on(storage: Arc<dyn Storage>, folder: &Path) -> Self {
        Self { storage, folder: folder.to_owned(), tail: None }
    }

    /// What is known to be on disk.
    pub fn version(&self) -> Option<Version> {
        self.tail.as_ref().map(|tail| tail.version)
    }

    /// Durably records `delta`, whose result is `after`. A journal that is long, is not at the version that the delta
    /// follows, or failed its last write, is replaced by a snapshot of `after` instead.
    pub fn append(&mut self, delta: &Delta, after: &Metadata) -> Result<(), JournalError> {
        let Some(mut tail) = self.tail.take().filter(|tail| tail.version == delta.from) else {
            return self.replace(after);
        };
        if tail.length - tail.snapshot_bytes > DELTA_ALLOWANCE_BYTES.max(2 * tail.snapshot_bytes) {
            match self.write_beside(after) {
                Ok(fresh) => return self.switch_to(fresh),
                // A nearly full disk may still have room for the delta.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                Err(cause) => return Err(self.failed(cause)),
            }
        }
        let sealed = DELTA.seal(after.format(), delta).map_err(|cause| self.failed(io::Error::other(cause)))?;
        let written = tail.file.write_all_at(&sealed, tail.length).and_then(|()| tail.file.sync_data());
        written.map_err(|cause| self.failed(cause))?;
        tail.length += sealed.len() as u64;
        tail.version = delta.to;
        self.tail = Some(tail);
        Ok(())
    }

    /// Durably replaces everything with `metadata`.
    pub fn replace(&mut self, metadata: &Metadata) -> Result<(), JournalError> {
        self.tail = None;
        let fresh = self.write_beside(metadata).map_err(|cause| self.failed(cause))?;
        self.switch_to(fresh)
    }

    fn write_beside(&self, metadata: &Metadata) -> io::Result<Tail> {
        let sealed = SNAPSHOT.seal(metadata.format(), metadata).map_err(io::Error::other)?;
        // Metadata holds the users' password hashes.
        let file = self.storage.open(&self.new_path(), Access::Private)?;
        if let Err(error) = file.write_all_at(&sealed, 0).and_then(|()| file.sync_all()) {
            let _ = self.storage.remove_file(&self.new_path());
            return Err(error);
        }
        let length = sealed.len() as u64;
        Ok(Tail { file, version: metadata.version, snapshot_bytes: length, length })
    }

    fn switch_to(&mut self, fresh: Tail) -> Result<(), JournalError> {
        let renamed = self.storage.rename(&self.new_path(), &self.path()).and_then(|()| self.sync_folder());
        renamed.map_err(|cause| self.failed(cause))?;
        self.tail = Some(fresh);
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.storage.open(&self.folder, Access::Read)?.sync_all()
    }

    fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    fn new_path(&self) -> PathBuf {
        self.path().with_added_extension("new")
    }

    fn failed(&self, cause: io::Error) -> JournalError {
        JournalError::Io { path: self.path(), cause }
    }
}

/// The metadata, the snapshot's length, and the length of all that is sound.
fn replay(path: &Path, bytes: &[u8]) -> Result<(Metadata, u64, u64), JournalError> {
    let damaged = |position, cause: String| JournalError::Damaged { path: path.to_owned(), position, cause };
    let refused = |position, cause| match cause {
        EncodingError::NewerFormat { .. } => JournalError::NewerFormat { path: path.to_owned(), cause },
        _ => damaged(position, cause.to_string()),
    };
    let (mut metadata, mut rest) = SNAPSHOT.unseal_next::<Metadata>(bytes).map_err(|cause| refused(0, cause))?;
    let snapshot_bytes = bytes.len() - rest.len();
    while !rest.is_empty() {
        let position = bytes.len() - rest.len();
        match DELTA.unseal_next::<Delta>(rest) {
            Ok((delta, after)) => {
                metadata.apply(&delta).map_err(|cause| damaged(position, cause.to_string()))?;
                rest = after;
            }
            Err(_) if is_torn_tail(rest) => break,
            Err(cause) => return Err(refused(position, cause)),
        }
    }
    Ok((metadata, snapshot_bytes as u64, (bytes.len() - rest.len()) as u64))
}

/// Each delta is synced before the next is written, so a crash leaves nothing whole behind a broken one.
fn is_torn_tail(bytes: &[u8]) -> bool {
    let mut starts = (0..bytes.len()).map(|start| &bytes[start..]).filter(|rest| rest.starts_with(&DELTA.magic));
    starts.all(|rest| {
        matches!(DELTA.unseal_next::<Delta>(rest), Err(EncodingError::Truncated(_) | EncodingError::Checksum(_)))
    })
}
