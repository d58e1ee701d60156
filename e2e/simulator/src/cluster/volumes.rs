//! A broker's volumes, each on a disk of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_broker::clock;
use paceline_storage::{Access, File, Storage};
use tokio::sync::watch;

use super::env::Env;
use crate::disk::Disk;

const NAMES: [&str; 2] = ["/a", "/b"];

#[derive(Debug)]
pub struct Volume {
    pub path: &'static Path,
    pub disk: Disk,
    /// No blocking work on it begins or ends while this is true.
    pub hung: watch::Sender<bool>,
}

/// By slot.
#[derive(Debug)]
pub struct Volumes(pub Vec<Volume>);

impl Volumes {
    pub fn new(env: &mut Env) -> Self {
        let volumes = NAMES[..env.scenario.volumes].iter().map(|name| {
            let (path, disk) = (Path::new(*name), Disk::new(u128::from(env.unique()) << 48));
            let _ = disk.create_folder(path);
            disk.state().sync_all();
            Volume { path, disk, hung: watch::Sender::new(false) }
        });
        Volumes(volumes.collect())
    }

    /// For a look at what a recovery would find, since recovering changes a disk.
    pub fn copy(&self) -> Self {
        let copy =
            |volume: &Volume| Volume { path: volume.path, disk: volume.disk.copy(), hung: watch::Sender::new(false) };
        Volumes(self.0.iter().map(copy).collect())
    }

    pub fn of(&self, path: &Path) -> &Volume {
        &self.0[usize::from(path.as_os_str().as_encoded_bytes().starts_with(NAMES[1].as_bytes()))]
    }
}

impl Storage for Volumes {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        self.of(path).disk.open(path, access)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
        self.of(folder).disk.list(folder)
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.of(path).disk.size(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.of(path).disk.create_folder(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.of(from).disk.rename(from, to)
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<()> {
        self.of(one).disk.exchange(one, other)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.of(path).disk.remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.of(path).disk.remove_folder(path)
    }

    fn is_mount_point(&self, _: &Path) -> bool {
        true
    }

    fn monotonic_ms(&self) -> u64 {
        clock::now().0
    }

    fn now_ms(&self) -> i64 {
        clock::wall_ms()
    }

    fn unique(&self) -> u128 {
        self.0[0].disk.unique()
    }
}
