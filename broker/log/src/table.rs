//! A file of fixed-size, sorted entries that can be rebuilt from its segment.
//!
//! After a header of magic, format version and checksum, each entry is `N` big-endian 64-bit words and a CRC-32C. The checksum
//! also covers the entry's number and the segment's edition, so an entry from anywhere else is not believed. New
//! entries wait in memory for the next checkpoint.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_protocol::encoding::{EncodingError, checksum};
use parking_lot::Mutex;

use crate::error::{During, LogError, Result};
use crate::storage::{Access, File, Storage, StorageExt, synced};

const MAGIC: [u8; 4] = *b"PLTB";
const FORMAT: u16 = 1;
const HEADER_BYTES: u64 = 10;
const MAX_ENTRY_BYTES: usize = 44;

const BLOCK: u32 = 256;

fn file_header(format: u16) -> Vec<u8> {
    let covered = [&MAGIC[..], &format.to_be_bytes()].concat();
    [&covered[..], &checksum(&covered).to_be_bytes()].concat()
}

#[derive(Debug, Default)]
struct Entries<const N: usize> {
    written: u32,
    pending: Vec<[i64; N]>,
    /// Of the first blocks of [`BLOCK`] entries, as far as they have been read: the least of each word.
    minima: Vec<[i64; N]>,
    cuts: u64,
}

#[derive(Debug)]
pub(crate) struct Table<const N: usize> {
    salt: u32,
    entries: Mutex<Entries<N>>,
}

impl<const N: usize> Table<N> {
    const ENTRY_BYTES: usize = N * 8 + 4;

    pub fn new(salt: u32, written: u32) -> Self {
        Table { salt, entries: Mutex::new(Entries { written, pending: Vec::new(), minima: Vec::new(), cuts: 0 }) }
    }

    fn position(number: u32) -> u64 {
        HEADER_BYTES + u64::from(number) * Self::ENTRY_BYTES as u64
    }

    pub fn push(&self, entry: [i64; N]) {
        self.entries.lock().pending.push(entry);
    }

    pub fn has_pending(&self) -> bool {
        !self.entries.lock().pending.is_empty()
    }

    /// Keeps the first `count` entries. Later ones in the file are overwritten in time.
    pub fn cut(&self, count: u32) {
        let mut entries = self.entries.lock();
        entries.written = entries.written.min(count);
        let pending = (count - entries.written) as usize;
        entries.pending.truncate(pending);
        entries.minima.truncate((count / BLOCK) as usize);
        entries.cuts += 1;
    }

    fn checksum(&self, number: u32, words: &[u8]) -> [u8; 4] {
        (checksum(words) ^ self.salt ^ number.wrapping_mul(0x9e37_79b1)).to_be_bytes()
    }

    /// Writes the pending entries. Only one thread may do so at a time.
    pub fn write(&self, storage: &dyn Storage, path: impl FnOnce() -> PathBuf, sync: bool) -> Result<()> {
        let (first, pending) = {
            let entries = self.entries.lock();
            (entries.written, entries.pending.clone())
        };
        if pending.is_empty() {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(pending.len() * Self::ENTRY_BYTES);
        for (number, entry) in (first..).zip(&pending) {
            let start = bytes.len();
            entry.iter().for_each(|word| bytes.extend_from_slice(&word.to_be_bytes()));
            bytes.extend_from_slice(&self.checksum(number, &bytes[start..]));
        }
        let path = path();
        let file = storage.create(&path, Access::Create)?;
        file.write_all_at(&file_header(FORMAT), 0).during("write", &path)?;
        file.write_all_at(&bytes, Self::position(first)).during("write", &path)?;
        if sync {
            synced(file.sync_data(), &path)?;
        }
        let mut entries = self.entries.lock();
        entries.written += pending.len() as u32;
        entries.pending = entries.pending.split_off(pending.len());
        Ok(())
    }

    /// Whether the file has its header and its last entry. A newer format is an error.
    pub fn looks_whole(&self, storage: &dyn Storage, path: impl FnOnce() -> PathBuf) -> Result<bool> {
        let Some(last) = self.entries.lock().written.checked_sub(1) else { return Ok(true) };
        let mut reader = self.reader(storage, path());
        let mut header = [0; HEADER_BYTES as usize];
        let present = reader.read(&mut header, 0)?;
        let found = u16::from_be_bytes([header[4], header[5]]);
        if !present || header[..] != file_header(found) {
            return Ok(false);
        }
        if found > FORMAT {
            let cause = EncodingError::NewerFormat { name: "a segment's index", found, supported: FORMAT };
            return Err(LogError::Format { path: reader.path, cause });
        }
        Ok(reader.get(last)?.is_some())
    }

    pub fn reader<'a>(&'a self, storage: &'a dyn Storage, path: PathBuf) -> Reader<'a, N> {
        Reader { table: self, storage, path, file: None }
    }
}

/// Reads a table. Its methods return None where the file is missing or damaged.
pub(crate) struct Reader<'a, const N: usize> {
    table: &'a Table<N>,
    storage: &'a dyn Storage,
    path: PathBuf,
    file: Option<Arc<dyn File>>,
}

impl<const N: usize> Reader<'_, N> {
    fn read(&mut self, buffer: &mut [u8], position: u64) -> Result<bool> {
        let path: &Path = &self.path;
        let outcome = match &self.file {
            Some(file) => file.read_exact_at(buffer, position),
            None => self
                .storage
                .open(path, Access::Read)
                .and_then(|file| self.file.insert(file).read_exact_at(buffer, position)),
        };
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => Ok(false),
            outcome => outcome.during("read", path).map(|()| true),
        }
    }

    pub fn get(&mut self, number: u32) -> Result<Option<[i64; N]>> {
        {
            let entries = self.table.entries.lock();
            if let Some(pending) = number.checked_sub(entries.written) {
                return Ok(entries.pending.get(pending as usize).copied());
            }
        }
        let buffer = &mut [0; MAX_ENTRY_BYTES][..Table::<N>::ENTRY_BYTES];
        if !self.read(buffer, Table::<N>::position(number))? {
            return Ok(None);
        }
        let (words, stored) = buffer.as_chunks::<8>();
        let sound = stored == self.table.checksum(number, words.as_flattened());
        Ok(sound.then(|| std::array::from_fn(|index| i64::from_be_bytes(words[index]))))
    }

    /// The first entry from `number` on, and below `count`, that is not in a whole block whose least words are `irrelevant`.
    pub fn skip_blocks(
        &mut self,
        mut number: u32,
        count: u32,
        irrelevant: impl Fn([i64; N]) -> bool,
    ) -> Result<Option<u32>> {
        while number.is_multiple_of(BLOCK) && count.saturating_sub(number) >= BLOCK {
            let (block, entries) = ((number / BLOCK) as usize, self.table.entries.lock());
            if block < entries.minima.len() {
                let known = &entries.minima[block..entries.minima.len().min((count / BLOCK) as usize)];
                let skipped = known.iter().take_while(|least| irrelevant(**least)).count();
                number += skipped as u32 * BLOCK;
                if skipped < known.len() {
                    break;
                }
                continue;
            }
            let (unread, cuts, mut least) = (entries.minima.len(), entries.cuts, [i64::MAX; N]);
            drop(entries);
            for number in unread as u32 * BLOCK..(unread as u32 + 1) * BLOCK {
                let Some(words) = self.get(number)? else { return Ok(None) };
                least = std::array::from_fn(|index| least[index].min(words[index]));
            }
            let mut entries = self.table.entries.lock();
            if entries.cuts != cuts {
                break;
            } else if entries.minima.len() == unread {
                entries.minima.push(least);
            }
        }
        Ok(Some(number))
    }

    pub fn is_sound(&mut self, count: u32) -> Result<bool> {
        for number in 0..count {
            if self.get(number)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How many of the first `count` entries are `before` the sought one.
    pub fn count_while(&mut self, count: u32, before: impl Fn([i64; N]) -> bool) -> Result<Option<u32>> {
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low + (high - low) / 2;
            let Some(entry) = self.get(middle)? else { return Ok(None) };
            if before(entry) { low = middle + 1 } else { high = middle }
        }
        Ok(Some(low))
    }
}
