//! The steps on a [`Storage`] that logs share, with errors that name the file.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use paceline_protocol::encoding::{EncodingError, Format, Kind};
pub(crate) use paceline_storage::{Access, File, Filesystem, Storage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, LogError, Result};

/// What a small file turned out to hold.
pub(crate) enum Stored<T> {
    Missing,
    Damaged(EncodingError),
    Sound(T),
}

impl<T> Stored<T> {
    pub fn sound(self) -> Option<T> {
        match self {
            Stored::Sound(value) => Some(value),
            Stored::Missing | Stored::Damaged(_) => None,
        }
    }
}

/// Whatever its cause, a failed sync may have dropped data, so it always counts as the volume's failure.
pub(crate) fn synced(outcome: io::Result<()>, path: &Path) -> Result<()> {
    outcome.map_err(|cause| LogError::Io { action: "sync", path: path.to_owned(), cause: cause.to_string() })
}

impl StorageExt for dyn Storage + '_ {}

pub(crate) trait StorageExt: Storage {
    fn exists(&self, path: &Path) -> bool {
        self.size(path).is_ok()
    }

    fn create(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        self.open(path, access).during("create", path)
    }

    /// Makes a folder and those above it, as far as they are missing.
    fn create_folders(&self, path: &Path) -> Result<()> {
        let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !self.exists(folder));
        missing.collect::<Vec<_>>().into_iter().rev().try_for_each(|folder| match self.create_folder(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.during("create", folder),
        })
    }

    /// Syncs a file, or a folder's list of names.
    fn sync(&self, path: &Path) -> Result<()> {
        synced(self.open(path, Access::Read).during("open", path)?.sync_all(), path)
    }

    fn remove_if_present(&self, path: &Path) -> Result<()> {
        match self.remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.during("delete", path),
        }
    }

    /// Writes one value with a format version and a checksum. It overwrites the file in place, which needs no new
    /// block on a full disk. A crash can leave it torn.
    fn write_sealed<T: Serialize>(&self, path: &Path, kind: Kind, format: Format, value: &T, sync: bool) -> Result<()> {
        let sealed = kind.seal(format, value).map_err(|cause| LogError::Format { path: path.to_owned(), cause })?;
        let file = self.create(path, Access::Create)?;
        file.write_all_at(&sealed, 0).during("write", path)?;
        if file.size().during("inspect", path)? > sealed.len() as u64 {
            file.set_size(sealed.len() as u64).during("write", path)?;
        }
        if sync { synced(file.sync_data(), path) } else { Ok(()) }
    }

    /// A newer format is an error, so that no caller takes it for damage and overwrites it.
    fn read_sealed<T: DeserializeOwned>(&self, path: &Path, kind: Kind) -> Result<Stored<T>> {
        let file = match self.open(path, Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::Missing),
            outcome => outcome.during("read", path)?,
        };
        let mut bytes = vec![0; file.size().during("inspect", path)? as usize];
        let filled = file.fill_at(&mut bytes, 0).during("read", path)?;
        match kind.unseal_next(&bytes[..filled]) {
            Ok((value, _)) => Ok(Stored::Sound(value)),
            Err(cause @ EncodingError::NewerFormat { .. }) => Err(LogError::Format { path: path.to_owned(), cause }),
            Err(cause) => Ok(Stored::Damaged(cause)),
        }
    }
}
