//! A temporary file of fixed-size entries, in blocks with checksums.
//!
//! It is unlinked as soon as it is open, so its space comes back however the pass or the process ends. If a crash comes
//! in between, recovery removes it as it does any draft.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use paceline_protocol::encoding::checksum;

use crate::draft::{Pace, keep_pace};
use crate::error::{During, Result};
use crate::folder::{DRAFT, Folder};
use crate::storage::{Access, File, StorageExt};

const WORD_BYTES: usize = size_of::<u64>();

pub(super) struct ScratchFile<const WORDS: usize> {
    folder: Arc<Folder>,
    pace: Pace,
    path: PathBuf,
    file: Arc<dyn File>,
    /// Differs between files, so that a block of an earlier one does not pass for one of this.
    salt: u64,
    block_entries: u64,
    /// Only the last block may be short.
    pub entries: u64,
    /// The block that is being written or read.
    bytes: Vec<u8>,
}

impl<const WORDS: usize> ScratchFile<WORDS> {
    pub fn create(folder: &Arc<Folder>, pace: &Pace, block_entries: usize) -> Result<Self> {
        let (storage, unique) = (folder.storage(), folder.storage().unique());
        let path = folder.path.join(format!("{unique:032x}.{DRAFT}"));
        let file = storage.create(&path, Access::Truncate)?;
        storage.remove_if_present(&path)?;
        let (folder, pace, block_entries) = (folder.clone(), pace.clone(), block_entries as u64);
        let bytes = Vec::with_capacity(Self::block_bytes(block_entries));
        Ok(ScratchFile { folder, pace, path, file, salt: unique as u64, block_entries, entries: 0, bytes })
    }

    fn block_bytes(entries: u64) -> usize {
        (entries as usize * WORDS + 1) * WORD_BYTES
    }

    fn position(&self, block: u64) -> u64 {
        block * Self::block_bytes(self.block_entries) as u64
    }

    /// A changed offset would make the pass remove a record that is its key's last.
    fn trailer(&self, block: u64, content: &[u8]) -> [u8; WORD_BYTES] {
        (self.salt ^ (block << 32 | u64::from(checksum(content)))).to_le_bytes()
    }

    pub fn push(&mut self, entry: [u64; WORDS]) -> Result<()> {
        entry.iter().for_each(|word| self.bytes.extend_from_slice(&word.to_le_bytes()));
        self.entries += 1;
        if self.bytes.len() + WORD_BYTES == Self::block_bytes(self.block_entries) { self.flush() } else { Ok(()) }
    }

    /// Call it after the last entry, and before the first read.
    pub fn flush(&mut self) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let block = (self.entries - 1) / self.block_entries;
        self.bytes.extend(self.trailer(block, &self.bytes));
        self.folder.disk.claim(self.bytes.len() as u64)?;
        self.file.write_all_at(&self.bytes, self.position(block)).during("write", &self.path)?;
        keep_pace(&self.pace, self.bytes.len())?;
        self.bytes.clear();
        Ok(())
    }

    /// The block that begins with the entry of that number.
    pub fn read(&mut self, first: u64) -> Result<Vec<[u64; WORDS]>> {
        let block = first / self.block_entries;
        let position = self.position(block);
        self.bytes.resize(Self::block_bytes(self.block_entries.min(self.entries - first)), 0);
        self.file.read_exact_at(&mut self.bytes, position).during("read", &self.path)?;
        let (content, trailer) = self.bytes.split_at(self.bytes.len() - WORD_BYTES);
        if trailer != self.trailer(block, content) {
            return Err(io::Error::other("it does not hold what was just written to it")).during("read", &self.path);
        }
        keep_pace(&self.pace, self.bytes.len())?;
        let (entries, _) = content.as_chunks::<WORD_BYTES>().0.as_chunks::<WORDS>();
        Ok(entries.iter().map(|entry| entry.map(u64::from_le_bytes)).collect())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use paceline_protocol::{BrokerId, PartitionId, TopicId};

    use super::*;
    use crate::{Files, Log, LogConfig, Volume};

    pub fn empty_log() -> (Log, Pace, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        let volume = Volume::open(directory.path(), BrokerId(0), Files::new(3)).unwrap();
        let log = volume.create("orders", PartitionId { topic: TopicId(1), index: 0 }, LogConfig::default()).unwrap();
        (log, Arc::new(|_| true), directory)
    }

    #[test]
    fn changed_or_misplaced_block_is_an_error_and_the_file_has_no_name() {
        let (log, pace, _directory) = empty_log();
        let mut scratch = ScratchFile::<1>::create(&log.folder, &pace, 2).unwrap();
        (0..5).for_each(|entry| scratch.push([entry]).unwrap());
        scratch.flush().unwrap();
        assert!(!scratch.path.exists());
        assert_eq!([0, 2, 4].map(|first| scratch.read(first).unwrap()).concat(), [[0], [1], [2], [3], [4]]);
        let mut first_block = [0; 24];
        scratch.file.read_exact_at(&mut first_block, 0).unwrap();
        scratch.file.write_all_at(&first_block, 24).unwrap();
        scratch.file.write_all_at(&[9], 0).unwrap();
        scratch.file.write_all_at(&[0; 16], 48).unwrap();
        assert_eq!([0, 2, 4].map(|first| scratch.read(first).is_err()), [true; 3]);
    }
}
