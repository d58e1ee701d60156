//! All that logs and journals need from their machine. A broker gives them the filesystem, and the simulator a disk in
//! memory.

mod filesystem;

use std::fmt::Debug;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::filesystem::{Filesystem, wall_clock_ms};

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A folder can be opened so too.
    Read,
    Write,
    /// To write, making it if it is missing.
    Create,
    /// As `Create`, and emptying it.
    Truncate,
    /// As `Truncate`. A file that it makes is closed to other users.
    Private,
}

/// Folders and files, with the meanings and errors of Linux. Nothing is durable until it is synced.
pub trait Storage: Debug + Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    /// What a folder holds, and whether each is a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, bool)>>;
    fn size(&self, path: &Path) -> io::Result<u64>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives each the other's name, in one step.
    fn exchange(&self, one: &Path, other: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// With all that it holds.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// Whether a filesystem of its own is mounted there.
    fn is_mount_point(&self, path: &Path) -> bool;
    /// Milliseconds on a clock that never goes back.
    fn monotonic_ms(&self) -> u64;
    /// In milliseconds since 1970.
    fn now_ms(&self) -> i64;
    /// A number that has never been drawn before.
    fn unique(&self) -> u128;
}

/// An open file or folder.
pub trait File: Debug + Send + Sync {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    /// It may write only the first of the bytes.
    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize>;
    /// `sendfile`, which advances `position`.
    fn send_to(&self, target: BorrowedFd<'_>, position: &mut u64, bytes: usize) -> io::Result<usize>;
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, bytes: u64) -> io::Result<()>;
    /// Makes it at least this long, with blocks of its own.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    /// Syncs its content and size.
    fn sync_data(&self) -> io::Result<()>;
    /// Also syncs a folder's list of names.
    fn sync_all(&self) -> io::Result<()>;
    fn sync_filesystem(&self) -> io::Result<()>;
    /// Advises dropping these bytes from the page cache. A length of zero means all that follow.
    fn drop_cached(&self, position: u64, bytes: u64);
    /// The size of its filesystem, and how much of that is free.
    fn space(&self) -> io::Result<(u64, u64)>;
    /// Locks it against other processes until it is closed. False if one of them holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

impl dyn File + '_ {
    /// Reads until the buffer is full or the file ends, and returns how much that was.
    pub fn fill_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => filled += outcome?,
            }
        }
        Ok(filled)
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        if self.fill_at(buffer, position)? == buffer.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub fn write_slices_at(&self, mut slices: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            match self.write_at(slices, position) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut slices, written);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_slices_at(&mut [IoSlice::new(bytes)], position)
    }
}
