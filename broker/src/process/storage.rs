//! The filesystem as a broker uses it: whichever call waits for a disk, the network's other tasks go on.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_storage::{Access, File, Filesystem, Storage};

use crate::platform::standby::may_block;

#[derive(Debug)]
pub struct BrokerStorage;

/// It is empty only while it is dropped.
#[derive(Debug)]
struct OpenFile(Option<Arc<dyn File>>);

impl Storage for BrokerStorage {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenFile(Some(may_block(|| Filesystem.open(path, access))?))))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
        may_block(|| Filesystem.list(folder))
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        may_block(|| Filesystem.size(path))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        may_block(|| Filesystem.create_folder(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        may_block(|| Filesystem.rename(from, to))
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<()> {
        may_block(|| Filesystem.exchange(one, other))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        may_block(|| Filesystem.remove_file(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        may_block(|| Filesystem.remove_folder(path))
    }

    fn is_mount_point(&self, path: &Path) -> bool {
        may_block(|| Filesystem.is_mount_point(path))
    }

    fn monotonic_ms(&self) -> u64 {
        Filesystem.monotonic_ms()
    }

    fn now_ms(&self) -> i64 {
        Filesystem.now_ms()
    }

    fn unique(&self) -> u128 {
        Filesystem.unique()
    }
}

impl OpenFile {
    fn call<T>(&self, call: impl FnOnce(&dyn File) -> io::Result<T>) -> io::Result<T> {
        let file = self.0.as_deref().ok_or(io::ErrorKind::NotFound)?;
        may_block(|| call(file))
    }
}

impl File for OpenFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.call(|file| file.read_at(buffer, position))
    }

    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        self.call(|file| file.write_at(slices, position))
    }

    fn send_to(&self, target: BorrowedFd<'_>, position: &mut u64, bytes: usize) -> io::Result<usize> {
        self.call(|file| file.send_to(target, position, bytes))
    }

    fn size(&self) -> io::Result<u64> {
        self.call(|file| file.size())
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.call(|file| file.set_size(bytes))
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.call(|file| file.allocate(bytes))
    }

    fn sync_data(&self) -> io::Result<()> {
        self.call(|file| file.sync_data())
    }

    fn sync_all(&self) -> io::Result<()> {
        self.call(|file| file.sync_all())
    }

    fn sync_filesystem(&self) -> io::Result<()> {
        self.call(|file| file.sync_filesystem())
    }

    fn drop_cached(&self, position: u64, bytes: u64) {
        self.0.iter().for_each(|file| may_block(|| file.drop_cached(position, bytes)));
    }

    fn space(&self) -> io::Result<(u64, u64)> {
        self.call(|file| file.space())
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.call(|file| file.try_lock())
    }
}

impl Drop for OpenFile {
    /// Closing a deleted file frees its blocks.
    fn drop(&mut self) {
        may_block(|| self.0 = None);
    }
}
