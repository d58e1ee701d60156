//! A disk in memory that knows what a power cut may leave of it.
//!
//! It promises no more than POSIX does. Any of the writes since a file's last sync may be lost or torn. Any of the
//! changes to a folder since its last sync may be undone, unless a later change to the same name is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use paceline_storage::{Access, File, Storage};
use parking_lot::{Mutex, MutexGuard};

const ROOT: usize = 0;
const BLOCK_BYTES: usize = 256;
const SIZE_BYTES: u64 = 1 << 30;
const EIO: i32 = 5;
const ENOSPC: i32 = 28;

/// A folder's inode, and a name in it.
type Name = (usize, OsString);
/// One atomic change: the names that it gives to an inode, or takes away.
type Change = Vec<(Name, Option<usize>)>;

#[derive(Clone, Debug)]
enum Write {
    Bytes(usize, Vec<u8>),
    Size(usize),
}

#[derive(Clone, Debug, Default)]
struct Inode {
    is_folder: bool,
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Write>,
    /// Blocks that were set aside and never written, which take no memory here.
    allocated: u64,
}

impl Inode {
    fn size(&self) -> u64 {
        self.allocated.max(self.cached.len() as u64)
    }
}

#[derive(Clone, Debug, Default)]
pub struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<Name, usize>,
    durable_names: BTreeMap<Name, usize>,
    unsynced: Vec<Change>,
    drawn: u128,
    locked: BTreeSet<usize>,
    /// Files that were opened before this last changed give errors.
    mounts: u32,
    pub now_ms: i64,
    /// No file can be made, or grow by a block.
    pub is_full: bool,
    /// It takes this many more changes and syncs. At zero, everything fails.
    pub fails_in: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Debug)]
struct Open {
    disk: Disk,
    inode: usize,
    mount: u32,
    has_lock: AtomicBool,
}

impl Open {
    fn still_mounted<'a>(&self, state: MutexGuard<'a, State>) -> io::Result<MutexGuard<'a, State>> {
        Some(state).filter(|state| state.mounts == self.mount).ok_or_else(|| io::Error::from_raw_os_error(EIO))
    }

    fn reading(&self) -> io::Result<MutexGuard<'_, State>> {
        self.still_mounted(self.disk.reading()?)
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, State>> {
        self.still_mounted(self.disk.changing()?)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if *self.has_lock.get_mut() {
            self.disk.state().locked.remove(&self.inode);
        }
    }
}

impl Write {
    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Write::Size(size) => content.resize(*size, 0),
            Write::Bytes(position, bytes) => {
                content.resize(content.len().max(position + bytes.len()), 0);
                content[*position..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

fn rename(names: &mut BTreeMap<Name, usize>, change: &Change) {
    for (name, inode) in change.iter().cloned() {
        match inode {
            Some(inode) => names.insert(name, inode),
            None => names.remove(&name),
        };
    }
}

impl State {
    fn find(&self, path: &Path) -> io::Result<usize> {
        let mut trail = vec![ROOT];
        for component in path.components() {
            match (component, trail.last()) {
                (Component::ParentDir, _) => drop(trail.pop()),
                (Component::Normal(name), Some(&folder)) => {
                    trail.push(*self.names.get(&(folder, name.to_owned())).ok_or(ErrorKind::NotFound)?);
                }
                _ => {}
            }
        }
        Ok(trail.last().copied().unwrap_or(ROOT))
    }

    fn name(&self, path: &Path) -> io::Result<Name> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.find(parent)?, name.to_owned()))
    }

    fn change(&mut self, change: Change) {
        rename(&mut self.names, &change);
        self.unsynced.push(change);
    }

    fn create(&mut self, path: &Path, is_folder: bool) -> io::Result<usize> {
        let name = self.name(path)?;
        if self.is_full {
            return Err(io::Error::from_raw_os_error(ENOSPC));
        }
        self.inodes.push(Inode { is_folder, ..Inode::default() });
        self.change(vec![(name, Some(self.inodes.len() - 1))]);
        Ok(self.inodes.len() - 1)
    }

    fn write(&mut self, inode: usize, write: Write) {
        write.apply(&mut self.inodes[inode].cached);
        self.inodes[inode].unsynced.push(write);
    }

    fn sync_content(&mut self, inode: usize) {
        let inode = &mut self.inodes[inode];
        inode.unsynced.drain(..).for_each(|write| write.apply(&mut inode.durable));
    }

    /// Makes the chosen changes durable, with the earlier ones that they build on.
    fn sync_names(&mut self, mut chosen: impl FnMut(&Change) -> bool) {
        let (mut needed, mut kept, mut left) = (BTreeSet::new(), Vec::new(), Vec::new());
        for change in self.unsynced.drain(..).rev() {
            if chosen(&change) || change.iter().any(|(name, _)| needed.contains(name)) {
                needed.extend(change.iter().map(|(name, _)| name.clone()));
                kept.push(change);
            } else {
                left.push(change);
            }
        }
        kept.iter().rev().for_each(|change| rename(&mut self.durable_names, change));
        self.unsynced.extend(left.into_iter().rev());
    }

    pub fn sync_all(&mut self) {
        (0..self.inodes.len()).for_each(|inode| self.sync_content(inode));
        self.sync_names(|_| true);
    }

    pub fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        let (names_kept, writes_kept) = (rng.u8(..=4), rng.u8(..=4));
        self.sync_names(|_| rng.u8(..4) < names_kept);
        self.unsynced.clear();
        self.names.clone_from(&self.durable_names);
        for inode in &mut self.inodes {
            for mut write in inode.unsynced.drain(..) {
                if let Write::Bytes(_, bytes) = &mut write
                    && rng.u8(..8) == 0
                {
                    bytes.truncate(rng.usize(..=bytes.len()));
                }
                if rng.u8(..4) < writes_kept {
                    write.apply(&mut inode.durable);
                }
            }
            inode.cached.clone_from(&inode.durable);
        }
    }

    /// Ends the use of every open file.
    pub fn unmount(&mut self) {
        self.mounts += 1;
    }

    /// Destroys everything in a folder.
    pub fn empty(&mut self, path: &Path) {
        let Ok(folder) = self.find(path) else { return };
        self.sync_all();
        self.names.retain(|(parent, _), _| *parent != folder);
        self.durable_names.clone_from(&self.names);
    }

    pub fn has_failed(&self) -> bool {
        self.fails_in == Some(0)
    }
}

impl Disk {
    /// `first_unique` keeps the numbers that it draws apart from another disk's.
    pub fn new(first_unique: u128) -> Disk {
        let inodes = vec![Inode { is_folder: true, ..Inode::default() }];
        Disk(Arc::new(Mutex::new(State { inodes, drawn: first_unique, ..State::default() })))
    }

    /// A sound disk with the same content, cached and durable.
    pub fn copy(&self) -> Disk {
        let state = State { is_full: false, fails_in: None, locked: BTreeSet::new(), ..self.state().clone() };
        Disk(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn reading(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.state()).filter(|state| !state.has_failed()).ok_or_else(|| io::Error::from_raw_os_error(EIO))
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, State>> {
        self.state().fails_in.iter_mut().for_each(|left| *left = left.saturating_sub(1));
        self.reading()
    }
}

impl Storage for Disk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let found = self.reading()?.find(path);
        let inode = match (found, access) {
            (Ok(inode), Access::Truncate | Access::Private) => {
                self.changing()?.write(inode, Write::Size(0));
                inode
            }
            (Err(_), Access::Create | Access::Truncate | Access::Private) => self.changing()?.create(path, false)?,
            (found, _) => found?,
        };
        Ok(Arc::new(Open { disk: self.clone(), inode, mount: self.state().mounts, has_lock: AtomicBool::new(false) }))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
        let state = self.reading()?;
        let folder = state.find(path)?;
        let entries = state.names.range((folder, OsString::new())..(folder + 1, OsString::new()));
        Ok(entries.map(|((_, name), &inode)| (path.join(name), state.inodes[inode].is_folder)).collect())
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.open(path, Access::Read)?.size()
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        if state.find(path).is_ok() { Err(ErrorKind::AlreadyExists.into()) } else { state.create(path, true).map(drop) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        let change = vec![(state.name(from)?, None), (state.name(to)?, Some(state.find(from)?))];
        state.change(change);
        Ok(())
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        let change = vec![(state.name(one)?, Some(state.find(other)?)), (state.name(other)?, Some(state.find(one)?))];
        state.change(change);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.reading()?.find(path)?;
        let mut state = self.changing()?;
        let change = vec![(state.name(path)?, None)];
        state.change(change);
        Ok(())
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.list(path)?.into_iter().try_for_each(|(inner, _)| self.remove_folder(&inner))?;
        self.remove_file(path)
    }

    fn is_mount_point(&self, _: &Path) -> bool {
        true
    }

    fn monotonic_ms(&self) -> u64 {
        self.now_ms() as u64
    }

    fn now_ms(&self) -> i64 {
        self.state().now_ms
    }

    fn unique(&self) -> u128 {
        let mut state = self.state();
        // Purge versions count on from here.
        state.drawn += 1 << 20;
        state.drawn
    }
}

impl File for Open {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let state = self.reading()?;
        io::Read::read(&mut state.inodes[self.inode].cached.get(position as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        let (mut state, position) = (self.changing()?, position as usize);
        let mut bytes = slices.iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat();
        if state.is_full {
            bytes
                .truncate(state.inodes[self.inode].cached.len().next_multiple_of(BLOCK_BYTES).saturating_sub(position));
        }
        let written = Some(bytes.len()).filter(|&length| length > 0).ok_or(io::Error::from_raw_os_error(ENOSPC))?;
        state.write(self.inode, Write::Bytes(position, bytes));
        Ok(written)
    }

    fn send_to(&self, _: BorrowedFd<'_>, _: &mut u64, _: usize) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.reading()?.inodes[self.inode].size())
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.changing().map(|mut state| state.write(self.inode, Write::Size(bytes as usize)))
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.changing().map(|mut state| state.inodes[self.inode].allocated = bytes)
    }

    fn sync_data(&self) -> io::Result<()> {
        self.changing().map(|mut state| state.sync_content(self.inode))
    }

    fn sync_all(&self) -> io::Result<()> {
        let mut state = self.changing()?;
        state.sync_content(self.inode);
        state.sync_names(|change| change.iter().any(|((folder, _), _)| *folder == self.inode));
        Ok(())
    }

    fn sync_filesystem(&self) -> io::Result<()> {
        self.changing().map(|mut state| state.sync_all())
    }

    fn drop_cached(&self, _: u64, _: u64) {}

    fn space(&self) -> io::Result<(u64, u64)> {
        Ok((SIZE_BYTES, if self.reading()?.is_full { 0 } else { SIZE_BYTES }))
    }

    fn try_lock(&self) -> io::Result<bool> {
        let is_free = self.reading()?.locked.insert(self.inode);
        self.has_lock.fetch_or(is_free, Ordering::Relaxed);
        Ok(is_free)
    }
}
