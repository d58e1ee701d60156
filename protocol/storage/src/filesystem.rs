//! The machine's own files, clock and randomness.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::{Advice, CWD, FallocateFlags, RenameFlags};

use super::{Access, File, Storage};

/// The most slices that one system call takes.
const MAX_SLICES: usize = 1024;

/// The time for records, in milliseconds since 1970.
pub fn wall_clock_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

#[derive(Clone, Copy, Debug)]
pub struct Filesystem;

impl Storage for Filesystem {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(!matches!(access, Access::Read | Access::Write));
        options.truncate(matches!(access, Access::Truncate | Access::Private));
        Ok(Arc::new(options.mode(if access == Access::Private { 0o660 } else { 0o666 }).open(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
        fs::read_dir(folder)?
            .map(|entry| entry.and_then(|entry| Ok((entry.path(), entry.file_type()?.is_dir()))))
            .collect()
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(path.metadata()?.len())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<()> {
        Ok(rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn is_mount_point(&self, path: &Path) -> bool {
        let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
        device(path).zip(device(&path.join(".."))).is_some_and(|(own, parent)| own != parent)
    }

    fn monotonic_ms(&self) -> u64 {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed().as_millis() as u64
    }

    fn now_ms(&self) -> i64 {
        wall_clock_ms()
    }

    fn unique(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, position)
    }

    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        match slices {
            [only] => FileExt::write_at(self, only, position),
            _ => Ok(rustix::io::pwritev(self, &slices[..slices.len().min(MAX_SLICES)], position)?),
        }
    }

    fn send_to(&self, target: BorrowedFd<'_>, position: &mut u64, bytes: usize) -> io::Result<usize> {
        Ok(rustix::fs::sendfile(target, self, Some(position), bytes)?)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, FallocateFlags::empty(), 0, bytes)?)
    }

    fn sync_data(&self) -> io::Result<()> {
        fs::File::sync_data(self)
    }

    fn sync_all(&self) -> io::Result<()> {
        fs::File::sync_all(self)
    }

    fn sync_filesystem(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(self)?)
    }

    fn drop_cached(&self, position: u64, bytes: u64) {
        let _ = rustix::fs::fadvise(self, position, bytes.try_into().ok(), Advice::DontNeed);
    }

    fn space(&self) -> io::Result<(u64, u64)> {
        let stats = rustix::fs::fstatvfs(self)?;
        Ok((stats.f_blocks.saturating_mul(stats.f_frsize), stats.f_bavail.saturating_mul(stats.f_frsize)))
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
