//! One segment: a file of batches, its two indexes, and the summary of it that stays in memory.

use std::path::PathBuf;
use std::sync::Arc;

use paceline_protocol::Offset;
use paceline_records::Header;
use serde::{Deserialize, Serialize};

use crate::error::{LogError, Result};
use crate::files::Handle;
use crate::folder::{ABORTS, Folder, INDEX, LOG};
use crate::scan::{Scanner, Step};
use crate::storage::{Access, File, StorageExt};
use crate::table::{Reader, Table};
use crate::transactions::{Abort, Open, Transactions};

const INDEX_INTERVAL_BYTES: u64 = 32 << 10;
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Offsets whose batches are unreadable or missing, and wait for a repair from another replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub from: Offset,
    /// Exclusive.
    pub to: Offset,
    /// Where it lies in its segment's file.
    pub from_position: u64,
    pub to_position: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub base: Offset,
    /// The next segment's base. Compaction keeps a batch that ends here, even if it is empty.
    pub end: Offset,
    pub bytes: u64,
    /// Rises each time the file is rewritten.
    pub edition: u32,
    pub max_timestamp: i64,
    /// The largest timestamp of the first batch that has one.
    #[serde(default)]
    pub first_timestamp: Option<i64>,
    /// When this replica wrote the first and the last batch, by its wall clock.
    pub first_write_ms: i64,
    pub last_write_ms: i64,
    pub index_entries: u32,
    /// The position in the last index entry.
    pub indexed_at: u64,
    pub aborts: u32,
    /// The earliest time at which compaction may remove one of its tombstones or markers.
    pub delete_horizon: Option<i64>,
    /// The transactions that were open at its base, so that its aborts can be rebuilt from it alone.
    pub open: Vec<Open>,
}

impl Summary {
    pub fn empty(base: Offset, open: Vec<Open>) -> Summary {
        Summary { base, end: base, max_timestamp: NO_TIMESTAMP, open, ..Summary::default() }
    }

    /// Accounts for a batch that now ends the file.
    pub fn note(&mut self, header: &Header) {
        self.bytes += header.bytes as u64;
        self.end = header.next_offset();
        if self.first_timestamp.is_none() {
            // A segment that release 0.1.0 began has batches, but no first timestamp.
            self.first_timestamp = [self.max_timestamp, header.max_timestamp].into_iter().find(|&time| time >= 0);
        }
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        if let Some(horizon) = header.delete_horizon() {
            self.delete_horizon = Some(self.delete_horizon.map_or(horizon, |earliest| earliest.min(horizon)));
        }
    }

    /// Whether its first batch is more than `span_ms` older than `timestamp`.
    pub fn is_older_than(&self, timestamp: i64, span_ms: i64) -> bool {
        let first = self.first_timestamp.unwrap_or(self.max_timestamp);
        first >= 0 && timestamp.saturating_sub(first) > span_ms
    }
}

/// A segment as reading it has shown it to be.
pub(crate) struct Rebuilt {
    pub segment: Segment,
    /// The damage that has sound batches behind it. Damage at the end is left out of the new summary.
    pub damage: Vec<Damage>,
    /// The offset above the last batch that shows compaction to have removed records, if any does.
    pub gaps_to: Option<Offset>,
}

/// A boundary between batches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    pub position: u64,
    /// The offset that follows the batch before.
    pub offset: Offset,
    /// The largest in the segment before this boundary.
    pub max_timestamp: i64,
    /// How many index entries lead up to it, and the position in the last.
    pub index_entries: u32,
    pub indexed_at: u64,
}

#[derive(Debug)]
pub(crate) struct Parts {
    pub folder: Arc<Folder>,
    pub handle: Arc<Handle>,
    /// Offset, position, and the largest timestamp before it.
    pub index: Table<3>,
    pub aborts: Table<4>,
}

/// A clone is a view of the segment as it was, which stays valid while the segment only grows.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub summary: Summary,
    pub parts: Arc<Parts>,
}

impl Segment {
    /// A segment whose files are as `summary` says.
    pub fn new(folder: &Arc<Folder>, summary: Summary) -> Segment {
        let salt = (summary.base.0 as u32).wrapping_add(summary.edition.wrapping_mul(0x85eb_ca6b));
        let parts = Parts {
            folder: folder.clone(),
            handle: Handle::new(folder.file(summary.base, LOG)),
            index: Table::new(salt, summary.index_entries),
            aborts: Table::new(salt, summary.aborts),
        };
        Segment { summary, parts: Arc::new(parts) }
    }

    /// A segment of which nothing is noted yet. Its file is not touched.
    pub fn empty(folder: &Arc<Folder>, base: Offset, open: Vec<Open>) -> Segment {
        Segment::new(folder, Summary::empty(base, open))
    }

    /// The start of this segment's next edition.
    pub fn successor(&self) -> Segment {
        let Summary { base, edition, first_write_ms, last_write_ms, .. } = self.summary;
        let empty = Summary::empty(base, self.summary.open.clone());
        Segment::new(
            &self.parts.folder,
            Summary { edition: edition.wrapping_add(1), first_write_ms, last_write_ms, ..empty },
        )
    }

    /// Makes its file, empty.
    pub fn create(&self) -> Result<()> {
        self.parts.folder.storage().create(&self.parts.handle.path, Access::Truncate).map(drop)
    }

    pub fn create_if_missing(&self) -> Result<()> {
        self.parts.folder.storage().create(&self.parts.handle.path, Access::Create).map(drop)
    }

    pub fn file(&self) -> Result<Arc<dyn File>> {
        self.parts.folder.disk.files.get(&self.parts.handle)
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.parts.folder.file(self.summary.base, extension)
    }

    pub fn index(&self) -> Reader<'_, 3> {
        self.parts.index.reader(self.parts.folder.storage(), self.path(INDEX))
    }

    pub fn aborts(&self) -> Reader<'_, 4> {
        self.parts.aborts.reader(self.parts.folder.storage(), self.path(ABORTS))
    }

    pub fn write_tables(&self, sync: bool) -> Result<()> {
        self.parts.index.write(self.parts.folder.storage(), || self.path(INDEX), sync)?;
        self.parts.aborts.write(self.parts.folder.storage(), || self.path(ABORTS), sync)
    }

    pub fn has_pending_entries(&self) -> bool {
        self.parts.index.has_pending() || self.parts.aborts.has_pending()
    }

    pub fn tables_look_whole(&self) -> Result<bool> {
        let Parts { folder, index, aborts, .. } = &*self.parts;
        Ok(index.looks_whole(folder.storage(), || self.path(INDEX))?
            & aborts.looks_whole(folder.storage(), || self.path(ABORTS))?)
    }

    fn add_index_entry(&mut self) {
        let summary = &mut self.summary;
        self.parts.index.push([summary.end.0, summary.bytes as i64, summary.max_timestamp]);
        summary.index_entries += 1;
        summary.indexed_at = summary.bytes;
    }

    /// Accounts for a batch that now ends the file.
    pub fn note(&mut self, header: &Header, abort: Option<Abort>) {
        if self.summary.bytes.saturating_sub(self.summary.indexed_at) >= INDEX_INTERVAL_BYTES {
            self.add_index_entry();
        }
        self.summary.note(header);
        if let Some(abort) = abort {
            self.parts.aborts.push(abort.words());
            self.summary.aborts += 1;
        }
    }

    /// Accounts for damage that now ends the file. An index entry lets lookups start behind it.
    pub fn skip_to(&mut self, position: u64, offset: Offset) -> Damage {
        let damage =
            Damage { from: self.summary.end, to: offset, from_position: self.summary.bytes, to_position: position };
        (self.summary.bytes, self.summary.end) = (position, offset);
        self.add_index_entry();
        damage
    }

    pub fn start(&self) -> Boundary {
        Boundary {
            position: 0,
            offset: self.summary.base,
            max_timestamp: NO_TIMESTAMP,
            index_entries: 0,
            indexed_at: 0,
        }
    }

    pub fn scan_from(&self, boundary: Boundary) -> Result<Scanner<'_>> {
        self.scan((boundary.position, boundary.offset), (self.summary.bytes, self.summary.end))
    }

    pub fn scan(&self, from: (u64, Offset), to: (u64, Offset)) -> Result<Scanner<'_>> {
        Ok(Scanner::new(Some(&self.parts.folder), self.file()?, &self.parts.handle.path, from, to))
    }

    /// The last indexed boundary that is `before` the sought one. With a damaged index that is the segment's start.
    pub fn floor(&self, before: impl Fn(Boundary) -> bool) -> Result<Boundary> {
        let boundary = |index_entries, [offset, position, max_timestamp]: [i64; 3]| {
            let position = position as u64;
            Boundary { position, offset: Offset(offset), max_timestamp, index_entries, indexed_at: position }
        };
        let mut index = self.index();
        let found = match index.count_while(self.summary.index_entries, |entry| before(boundary(0, entry)))? {
            Some(0) => return Ok(self.start()),
            Some(count) => index.get(count - 1)?.map(|entry| boundary(count, entry)),
            None => None,
        };
        Ok(found.unwrap_or_else(|| {
            self.parts.folder.suspect(self.summary.base);
            self.start()
        }))
    }

    /// The start of the batch that holds `offset`, or of the first one above it.
    pub fn locate(&self, offset: Offset) -> Result<Boundary> {
        let floor = self.floor(|boundary| boundary.offset <= offset)?;
        let mut scanner = self.scan_from(floor)?;
        // A damaged length on the way leads astray, and a damaged count makes a batch claim the offsets behind it.
        // Only its checksum shows either.
        let is_plain = |step| match step {
            Step::Batch(header) => header.base_offset >= offset,
            Step::End => true,
            Step::Bad(_) => false,
        };
        match Self::walk(&mut scanner, floor, offset) {
            Ok(boundary) if is_plain(scanner.peek()?) => Ok(boundary),
            Ok(_) | Err(LogError::Damaged { .. }) => Self::walk(&mut self.scan_from(floor)?.verifying(), floor, offset),
            Err(error) => Err(error),
        }
    }

    fn walk(scanner: &mut Scanner<'_>, mut boundary: Boundary, offset: Offset) -> Result<Boundary> {
        while scanner.offset < offset
            && let Some(header) = scanner.header(offset)?
            && header.next_offset() <= offset
        {
            scanner.advance(&header);
            boundary.max_timestamp = boundary.max_timestamp.max(header.max_timestamp);
        }
        (boundary.position, boundary.offset) = (scanner.position, scanner.offset);
        Ok(boundary)
    }

    /// Reads the first `bytes` of the file, which hold no offset from `limit` up, and makes its summary and indexes
    /// anew.
    pub fn rebuild(&self, bytes: u64, limit: Offset, progress: &mut dyn FnMut(u64)) -> Result<Rebuilt> {
        let mut rebuilt = self.successor();
        let (mut damage, mut gaps_to) = (Vec::new(), None);
        let mut transactions = Transactions::from_open(self.summary.open.clone());
        let mut scanner = self.scan((0, self.summary.base), (bytes, limit))?.verifying();
        loop {
            match scanner.peek()? {
                Step::Batch(header) => {
                    if header.has_gaps_from(rebuilt.summary.end) {
                        gaps_to = Some(header.next_offset());
                    }
                    rebuilt.note(&header, transactions.apply(&header, scanner.marker(&header)?));
                    transactions.settle(header.next_offset());
                    scanner.advance(&header);
                    progress(header.bytes as u64);
                }
                Step::Bad(_) if scanner.skip_damage()? => {
                    damage.push(rebuilt.skip_to(scanner.position, scanner.offset))
                }
                Step::Bad(_) | Step::End => return Ok(Rebuilt { segment: rebuilt, damage, gaps_to }),
            }
        }
    }
}
