//! An external merge sort, for more entries than memory may hold.
//!
//! Sorted runs lie one after the other in a scratch file. All but the last have the same length, which is a whole number
//! of blocks, so nothing has to be remembered about each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use super::scratch::ScratchFile;
use crate::draft::Pace;
use crate::error::Result;
use crate::folder::Folder;

/// The most runs in one merge. With more, each would be read in pieces too small for a disk.
const MAX_FAN_IN: usize = 256;

pub(super) struct Sorter<const WORDS: usize> {
    folder: Arc<Folder>,
    pace: Pace,
    fan_in: usize,
    block_entries: usize,
    run: Vec<[u64; WORDS]>,
    file: ScratchFile<WORDS>,
}

impl<const WORDS: usize> Sorter<WORDS> {
    /// It holds `max_entries` in memory, both while it sorts and while it merges, and two blocks.
    pub fn new(folder: &Arc<Folder>, pace: &Pace, max_entries: usize) -> Result<Self> {
        let fan_in = max_entries.isqrt().clamp(2, MAX_FAN_IN);
        let block_entries = (max_entries / fan_in).max(1);
        let (file, run) =
            (ScratchFile::create(folder, pace, block_entries)?, Vec::with_capacity(fan_in * block_entries));
        Ok(Sorter { folder: folder.clone(), pace: pace.clone(), fan_in, block_entries, run, file })
    }

    pub fn push(&mut self, entry: [u64; WORDS]) -> Result<()> {
        self.run.push(entry);
        if self.run.len() == self.fan_in * self.block_entries { self.write_run() } else { Ok(()) }
    }

    fn write_run(&mut self) -> Result<()> {
        self.run.sort_unstable();
        self.run.drain(..).try_for_each(|entry| self.file.push(entry))?;
        self.file.flush()
    }

    pub fn finish(mut self) -> Result<Sorted<WORDS>> {
        self.write_run()?;
        let Sorter { folder, pace, fan_in, block_entries, run, mut file } = self;
        drop(run);
        let (entries, mut run_entries) = (file.entries, (fan_in * block_entries) as u64);
        while entries.div_ceil(run_entries) > fan_in as u64 {
            let (mut merged, merged_entries) =
                (ScratchFile::create(&folder, &pace, block_entries)?, run_entries * fan_in as u64);
            for group in pieces(0..entries, merged_entries) {
                let mut merge = Merge::new(&mut file, group, run_entries)?;
                while let Some(entry) = merge.pop(&mut file)? {
                    merged.push(entry)?;
                }
            }
            merged.flush()?;
            (file, run_entries) = (merged, merged_entries);
        }
        Ok(Sorted { merge: Merge::new(&mut file, 0..entries, run_entries)?, file: Some(file) })
    }
}

fn pieces(whole: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = whole.end;
    whole.step_by(length as usize).map(move |first| first..end.min(first + length))
}

/// The entries, lowest first.
pub(super) struct Sorted<const WORDS: usize> {
    merge: Merge<WORDS>,
    /// Closing it frees its blocks, which can be slow. So that happens with the last entry, in the job that reads it.
    file: Option<ScratchFile<WORDS>>,
}

impl<const WORDS: usize> Sorted<WORDS> {
    /// Takes the next entry, if there is one and it is wanted.
    pub fn pop_if(&mut self, wanted: impl FnOnce(&[u64; WORDS]) -> bool) -> Result<Option<[u64; WORDS]>> {
        match (self.merge.heads.peek(), &mut self.file) {
            (Some(Reverse((next, _))), Some(file)) => {
                if wanted(next) {
                    self.merge.pop(file)
                } else {
                    Ok(None)
                }
            }
            _ => {
                self.file = None;
                Ok(None)
            }
        }
    }
}

struct Run<const WORDS: usize> {
    block: std::vec::IntoIter<[u64; WORDS]>,
    unread: Range<u64>,
}

impl<const WORDS: usize> Run<WORDS> {
    fn pop(&mut self, file: &mut ScratchFile<WORDS>) -> Result<Option<[u64; WORDS]>> {
        if self.block.len() == 0 && !self.unread.is_empty() {
            self.block = file.read(self.unread.start)?.into_iter();
            self.unread.start += self.block.len() as u64;
        }
        Ok(self.block.next())
    }
}

struct Merge<const WORDS: usize> {
    runs: Vec<Run<WORDS>>,
    /// The next entry of each run that has one, and the run's index.
    heads: BinaryHeap<Reverse<([u64; WORDS], usize)>>,
}

impl<const WORDS: usize> Merge<WORDS> {
    fn new(file: &mut ScratchFile<WORDS>, entries: Range<u64>, run_entries: u64) -> Result<Self> {
        let mut merge = Merge { runs: Vec::new(), heads: BinaryHeap::new() };
        for (index, unread) in pieces(entries, run_entries).enumerate() {
            let mut run = Run { block: Default::default(), unread };
            merge.heads.extend(run.pop(file)?.map(|entry| Reverse((entry, index))));
            merge.runs.push(run);
        }
        Ok(merge)
    }

    fn pop(&mut self, file: &mut ScratchFile<WORDS>) -> Result<Option<[u64; WORDS]>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((entry, index)) = *head;
        match self.runs[index].pop(file)? {
            Some(next) => *head = Reverse((next, index)),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compaction::scratch::tests::empty_log;

    #[test]
    fn sorts_any_number_of_entries_with_any_memory() {
        let (log, pace, _directory) = empty_log();
        for max_entries in [0, 2, 7, 9, 100] {
            for count in (0..30).chain([81, 82, 1000, 1001]) {
                let mut entries: Vec<[u64; 2]> = (0..count).map(|index| [index * 7919 % 101, index % 3]).collect();
                let mut sorter = Sorter::new(&log.folder, &pace, max_entries).unwrap();
                entries.iter().for_each(|&entry| sorter.push(entry).unwrap());
                let mut sorted = sorter.finish().unwrap();
                let held: usize = sorted.merge.runs.iter().map(|run| run.block.len() + 1).sum();
                assert!(held <= max_entries.max(2));
                assert_eq!(sorted.pop_if(|_| false), Ok(None));
                entries.sort_unstable();
                assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.pop_if(|_| true).unwrap())), entries);
                assert!(sorted.file.is_none());
            }
        }
    }
}
