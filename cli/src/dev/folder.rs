//! A cluster's folder: its lock, and the record of how the cluster is laid out.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use paceline_protocol::encoding::kinds::DEV_LAYOUT as LAYOUT;
use paceline_protocol::encoding::{EncodingError, Format};
use paceline_protocol::metadata::Endpoint;

use super::layout::Layout;

const LAYOUT_FILE: &str = "dev.layout";

/// A folder that this process has locked.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Takes `path` for a cluster of this layout, if the ports are free and no data would be left behind.
    pub fn claim(path: &Path, layout: Layout) -> Result<Self> {
        let shown = path.display();
        if !path.exists() {
            layout.check_ports()?;
        }
        fs::create_dir_all(path).with_context(|| format!("cannot create the folder {shown}"))?;
        let lock = lock(path)?;
        let earlier = read_layout(path)?;
        if let Some(earlier) = earlier {
            check_growth(earlier, layout).with_context(|| format!("cannot carry on in {shown}"))?;
        }
        layout.check_ports()?;
        if earlier != Some(layout) {
            write_layout(path, layout).with_context(|| format!("cannot write to {shown}"))?;
        }
        Ok(Self { path: std::path::absolute(path)?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Where the controller of the cluster in `path` listens.
pub fn admin_endpoint(path: &Path) -> Result<Endpoint> {
    let shown = path.display();
    let layout = read_layout(path)?.with_context(|| {
        format!("there is no dev cluster in {shown}; start one with `paceline dev`, or name its folder with --dev DIR")
    })?;
    // The port of a stopped cluster may belong to another by now. A controller that was started by hand counts too.
    let is_locked = |folder: &Path| File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err());
    ensure!(
        is_locked(path) || is_locked(&path.join("controller")),
        "the dev cluster in {shown} is not running; start it with `paceline dev --data-dir {shown}`"
    );
    Ok(layout.admin_endpoint())
}

fn lock(path: &Path) -> Result<File> {
    let folder = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    // A command that only asks whether the cluster runs holds the lock for an instant.
    for _ in 0..10 {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {}", path.display())),
        }
    }
    bail!(
        "{} is in use: another `paceline dev` has locked it; stop that one, or give another --data-dir",
        path.display()
    )
}

fn check_growth(earlier: Layout, now: Layout) -> Result<()> {
    let Layout { brokers, volumes, .. } = earlier;
    ensure!(
        now.brokers >= brokers,
        "it holds the data of {brokers} brokers, so --brokers {} would leave some behind; give --brokers {brokers} or more",
        now.brokers
    );
    // A single volume is the broker's folder itself, so there is no place beside it for a second one.
    ensure!(
        now.volumes == volumes || (volumes > 1 && now.volumes > volumes),
        "it was made with --volumes {volumes}, and --volumes {} would not find its data; give --volumes {volumes}",
        now.volumes
    );
    Ok(())
}

fn read_layout(folder: &Path) -> Result<Option<Layout>> {
    let path = folder.join(LAYOUT_FILE);
    let context = || format!("cannot read {}", path.display());
    match fs::read(&path) {
        Ok(bytes) => match LAYOUT.unseal(&bytes) {
            Ok(layout) => Ok(Some(layout)),
            Err(error @ EncodingError::NewerFormat { .. }) => Err(error).with_context(context),
            Err(error) => {
                bail!("{}: {error}; remove it, and give the same --brokers and --volumes as before", context())
            }
        },
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(context),
    }
}

fn write_layout(folder: &Path, layout: Layout) -> Result<()> {
    let draft = folder.join(format!("{LAYOUT_FILE}.new"));
    let mut file = File::create(&draft)?;
    // It is written before the cluster has a format, and the commands of any release read it.
    file.write_all(&LAYOUT.seal(Format::FIRST, &layout)?)?;
    file.sync_all()?;
    Ok(fs::rename(draft, folder.join(LAYOUT_FILE))?)
}
