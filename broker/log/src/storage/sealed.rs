//! Small files that hold one value, with a format version and a checksum.

use std::io::ErrorKind;
use std::path::Path;

use paceline_protocol::encoding::{EncodingError, Kind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Access, Storage, synced};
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

impl dyn Storage + '_ {
    /// Overwrites a file in place, which needs no new block on a full disk. A crash can leave it torn.
    pub(crate) fn write_sealed<T: Serialize>(&self, path: &Path, kind: Kind, value: &T, sync: bool) -> Result<()> {
        let sealed = kind.seal(value).map_err(|cause| LogError::Format { path: path.to_owned(), cause })?;
        let file = self.create(path, Access::Create)?;
        file.write_all_at(&sealed, 0).during("write", path)?;
        if file.size().during("inspect", path)? > sealed.len() as u64 {
            file.set_size(sealed.len() as u64).during("write", path)?;
        }
        if sync { synced(file.sync_data(), path) } else { Ok(()) }
    }

    /// A newer format is an error, so that no caller takes it for damage and overwrites it.
    pub(crate) fn read_sealed<T: DeserializeOwned>(&self, path: &Path, kind: Kind) -> Result<Stored<T>> {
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
