//! Reading the part of a log that is only in the bucket.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use paceline_log::{Aborted, Timestamped};
use paceline_protocol::{Offset, PartitionId};
use paceline_remote::range::{self, Chunk, Index};
use paceline_remote::{Manifest, Range};

use super::downloads::{Content, Key};
use super::problems::Work;
use super::{Remote, Store};
use crate::platform::Pool;
use crate::replicas::partition::{Locked, Partition};

/// With its index, a range of this size comes in one request.
const SMALL_RANGE_BYTES: u32 = range::CHUNK_BYTES as u32;
const MOST_PARTS_AHEAD: usize = 32;
/// A reader with room asks for several chunks in one request, and still has this many requests ahead of it.
const LEAST_REQUESTS_AHEAD: usize = 4;

/// The records of `from..upto` of one partition, in one state of the catalog.
pub struct RemoteLog {
    store: Arc<Store>,
    partition: Arc<Partition>,
    manifest: Arc<Manifest>,
    from: Offset,
    upto: Offset,
}

/// With the batches of a small range.
type Indexed = (Arc<Index>, Option<Bytes>);

/// Whole batches.
pub struct Batches {
    pub bytes: Bytes,
    pub next_offset: Offset,
    pub aborted: Vec<Aborted>,
}

/// What a fetch finds.
pub enum Read {
    Batches(Batches),
    Pending(Download),
    /// Compaction has left no record from there to the part that is on the disk.
    Nothing,
}

/// Something that a reader waits for.
pub struct Download(Arc<Store>, u64);

impl Download {
    /// False if it is too early to read again, and then the task is woken.
    pub fn poll_change(&self, context: &Context<'_>) -> bool {
        self.0.downloads.poll_change(self.1, context)
    }
}

/// What a lookup by time is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    FirstFrom(i64),
    Largest,
}

impl Remote {
    /// None if the disk has all of the log. It fails if the bucket cannot be read yet, or holds another history.
    pub fn open(&self, state: &Locked<'_>) -> Result<Option<RemoteLog>, String> {
        let (log, partition) = (state.remote_log(), state.partition);
        if log.earliest == log.start {
            return Ok(None);
        }
        let unread = || self.shared.problems.first().unwrap_or_else(|| "the object store has not been read".to_owned());
        let store = self.store.load_full().ok_or_else(unread)?;
        let manifest = store.catalog().ok_or_else(unread)?.manifests.get(&partition.id).cloned().unwrap_or_default();
        let (from, is_same) =
            (log.earliest.max(manifest.start), log.agrees_to(&manifest) >= log.start.min(manifest.end));
        let remote = RemoteLog { store, partition: partition.clone(), manifest, from, upto: log.start };
        if is_same { Ok(Some(remote)) } else { Err(remote.fail("the bucket holds another history of it")) }
    }

    /// See [`paceline_remote::LocalLog::downloadable_from`].
    pub fn open_to_download(&self, state: &Locked<'_>) -> Option<RemoteLog> {
        let store = self.store.load_full().filter(|_| state.remote_log().needs_download() && self.is_trusted())?;
        let manifest = store.catalog()?.manifests.get(&state.partition.id)?.clone();
        let from =
            state.remote_log().downloadable_from(&manifest, state.is_uploaded()).filter(|_| !state.awaits_remote())?;
        Some(RemoteLog { from, ..RemoteLog::whole(store, state.partition.clone(), manifest) })
    }
}

fn key(range: &Range, chunk: Option<&Chunk>) -> Key {
    let within = chunk.map_or(0, |chunk| u64::from(range.index_bytes) + u64::from(chunk.position));
    (range.object, u64::from(range.position) + within)
}

fn size(range: &Range, chunk: Option<&Chunk>) -> usize {
    let index = range.index_bytes as usize + if range.bytes <= SMALL_RANGE_BYTES { range.bytes as usize } else { 0 };
    chunk.map_or(index, |chunk| chunk.bytes as usize)
}

fn span(range: &Range, chunk: Option<&Chunk>) -> std::ops::Range<u64> {
    let (_, position) = key(range, chunk);
    position..position + size(range, chunk) as u64
}

fn decode(id: PartitionId, range: &Range, chunk: Option<&Chunk>, bytes: Bytes) -> Result<Content, String> {
    if bytes.len() != size(range, chunk) {
        return Err("it is cut short".to_owned());
    }
    if let Some(chunk) = chunk {
        return chunk.verify(&bytes).map(|()| Content::Chunk(bytes));
    }
    let index = Index::decode(id, range, &bytes)?;
    let batches = (range.bytes <= SMALL_RANGE_BYTES).then(|| bytes.slice(range.index_bytes as usize..));
    if let Some(batches) = &batches {
        index.chunks.iter().try_for_each(|chunk| chunk.verify(&cut(batches, chunk)))?;
    }
    Ok(Content::Index(Arc::new(index), batches))
}

fn cut(batches: &Bytes, chunk: &Chunk) -> Bytes {
    batches.slice(chunk.position as usize..chunk.position as usize + chunk.bytes as usize)
}

impl RemoteLog {
    /// All that the bucket has of a partition.
    pub(super) fn whole(store: Arc<Store>, partition: Arc<Partition>, manifest: Arc<Manifest>) -> Self {
        RemoteLog { store, partition, from: manifest.start, upto: manifest.end, manifest }
    }

    /// It may be above the log's own start, until that has followed.
    pub fn start(&self) -> Offset {
        self.from.min(self.upto)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The copy of the catalog may be what is at fault.
    fn fail(&self, cause: impl std::fmt::Display) -> String {
        let cause = format!("{} cannot be read: {cause}", self.partition);
        self.store.shared.problems.note::<()>(Work::Read, Err(cause.clone()));
        self.store.is_stale.notify_one();
        cause
    }

    /// Consecutive chunks in one request. None stands for the index.
    fn download(&self, range: &Range, chunks: Vec<Option<Chunk>>) {
        let (store, id, range) = (self.store.clone(), self.partition.id, *range);
        self.store.shared.platform.spawn(Pool::Network, async move {
            let read = store
                .read_object(range.object, &Vec::from_iter(chunks.iter().map(|it| span(&range, it.as_ref()))))
                .await;
            for (index, chunk) in chunks.iter().map(Option::as_ref).enumerate() {
                let damaged = |cause| format!("object {} is damaged: {cause}", range.object.key());
                let bytes =
                    read.as_ref().map(|parts| parts.get(index).cloned().unwrap_or_default()).map_err(String::clone);
                let content = bytes.and_then(|bytes| decode(id, &range, chunk, bytes).map_err(damaged));
                store.downloads.finish(key(&range, chunk), content);
            }
        });
    }

    fn part(&self, range: &Range, chunk: Option<&Chunk>) -> Poll<Result<Content, String>> {
        let start = || self.download(range, vec![chunk.copied()]);
        self.store.downloads.get(key(range, chunk), size(range, chunk), start).map_err(|cause| self.fail(cause))
    }

    fn index(&self, range: &Range) -> Poll<Result<Indexed, String>> {
        self.part(range, None).map(|content| match content? {
            Content::Index(index, batches) => Ok((index, batches)),
            Content::Chunk(_) => Err(self.fail("two of its ranges overlap")),
        })
    }

    fn chunk(&self, range: &Range, batches: Option<&Bytes>, chunk: &Chunk) -> Poll<Result<Bytes, String>> {
        if let Some(batches) = batches {
            return Poll::Ready(Ok(cut(batches, chunk)));
        }
        self.part(range, Some(chunk)).map(|content| match content? {
            Content::Chunk(bytes) => Ok(bytes),
            Content::Index(..) => Err(self.fail("two of its ranges overlap")),
        })
    }

    fn range_at(&self, offset: Offset) -> Result<&Range, String> {
        let missing = || self.fail(format_args!("the bucket's catalog has no records at offset {offset}"));
        self.manifest.ranges_from(offset).next().ok_or_else(missing)
    }

    /// Never waits. The first batch is included even if it is larger than `max_bytes`.
    pub fn read(&self, from: Offset, max_bytes: usize, skips_empty: bool) -> Result<Read, String> {
        let seen = self.store.downloads.changes();
        let read = self.poll_and_read_ahead(from, max_bytes, skips_empty)?;
        Ok(match read {
            Poll::Ready(batches) => batches.map_or(Read::Nothing, Read::Batches),
            Poll::Pending => Read::Pending(Download(self.store.clone(), seen)),
        })
    }

    /// As [`RemoteLog::read`], waiting for the download.
    pub async fn fetch(&self, from: Offset, max_bytes: usize, skips_empty: bool) -> Result<Option<Batches>, String> {
        self.wait(|| self.poll_and_read_ahead(from, max_bytes, skips_empty)).await
    }

    async fn wait<T>(&self, attempt: impl Fn() -> Poll<Result<T, String>>) -> Result<T, String> {
        poll_fn(|context| {
            loop {
                let (seen, outcome) = (self.store.downloads.changes(), attempt());
                if outcome.is_ready() || !self.store.downloads.poll_change(seen, context) {
                    return outcome;
                }
            }
        })
        .await
    }

    fn poll_and_read_ahead(
        &self,
        from: Offset,
        max_bytes: usize,
        skips_empty: bool,
    ) -> Poll<Result<Option<Batches>, String>> {
        let read = self.poll_read(from, max_bytes, skips_empty);
        let next = if let Poll::Ready(Ok(Some(batches))) = &read { batches.next_offset } else { from };
        self.read_ahead(next, self.store.downloads.window(self.partition.id, from, next));
        read
    }

    fn poll_read(
        &self,
        mut from: Offset,
        max_bytes: usize,
        skips_empty: bool,
    ) -> Poll<Result<Option<Batches>, String>> {
        while from < self.upto {
            let range = self.range_at(from)?;
            let ((index, batches), upto) = (ready!(self.index(range))?, range.to.min(self.upto));
            let later = index.chunks_from(from);
            let chunk = later.first().ok_or_else(|| self.fail("an index ends early"))?;
            let bytes = ready!(self.chunk(range, batches.as_ref(), chunk))?;
            let passed = index.chunks[..index.chunks.len() - later.len()].last();
            passed.into_iter().for_each(|passed| self.store.downloads.pass(key(range, Some(passed))));
            let selected = range::select(&bytes, (from, upto), max_bytes, skips_empty).map_err(|it| self.fail(it))?;
            if let Some((bytes, next_offset)) = selected {
                if next_offset >= range.to {
                    // No later read would say so.
                    [None, Some(chunk)].into_iter().for_each(|part| self.store.downloads.pass(key(range, part)));
                }
                let aborted = index.aborted(&self.manifest, from, next_offset);
                return Poll::Ready(Ok(Some(Batches { bytes, next_offset, aborted })));
            }
            from = chunk.to.min(upto);
        }
        Poll::Ready(Ok(None))
    }

    fn read_ahead(&self, from: Offset, window: usize) -> Option<()> {
        let downloads = &self.store.downloads;
        let (mut bytes, mut parts) = (window, MOST_PARTS_AHEAD);
        let mut spend = |size: usize, count: usize| {
            (bytes, parts) = (bytes.checked_sub(size)?, parts.checked_sub(count)?);
            Some(())
        };
        let request_index = |range: &Range| {
            downloads.read_ahead(key(range, None), size(range, None), || self.download(range, vec![None]))
        };
        let at_once = (window / LEAST_REQUESTS_AHEAD / range::CHUNK_BYTES).clamp(1, LEAST_REQUESTS_AHEAD);
        let mut ranges = self.manifest.ranges_from(from).take_while(|range| range.from < self.upto).peekable();
        while let Some(range) = ranges.next() {
            // An index is asked for a range early, since nothing behind it can be until it is here.
            let index = spend(size(range, None), 1).and_then(|()| request_index(range))?;
            if let Some(next) = ranges.peek().filter(|next| next.bytes > SMALL_RANGE_BYTES) {
                spend(size(next, None), 1).and_then(|()| request_index(next))?;
            }
            match index {
                Some(Content::Index(index, None)) => {
                    // Groups begin at the same chunks wherever the reader is, so none is asked for one by one.
                    for group in index.chunks.chunks(at_once) {
                        let group = &group[group.partition_point(|chunk| chunk.to <= from)..];
                        spend(group.iter().map(|chunk| chunk.bytes as usize).sum(), group.len())?;
                        self.request_chunks(range, group)?;
                    }
                }
                _ if range.bytes > SMALL_RANGE_BYTES => return None,
                _ => {}
            }
        }
        Some(())
    }

    /// None if there is no room for all of them.
    fn request_chunks(&self, range: &Range, chunks: &[Chunk]) -> Option<()> {
        let mut admitted = Vec::new();
        let requested = chunks.iter().try_for_each(|chunk| {
            let (key, size) = (key(range, Some(chunk)), size(range, Some(chunk)));
            self.store.downloads.read_ahead(key, size, || admitted.push(Some(*chunk))).map(drop)
        });
        let runs = admitted.chunk_by(|one, next| span(range, one.as_ref()).end == span(range, next.as_ref()).start);
        runs.for_each(|run| self.download(range, run.to_vec()));
        requested
    }

    /// Of records with the same timestamp, the first.
    pub async fn find(&self, sought: Sought) -> Result<Option<Timestamped>, String> {
        let mut ranges =
            Vec::from_iter(self.manifest.ranges_from(self.from).take_while(|range| range.from < self.upto));
        let held_to = ranges.last().map_or(self.from, |last| last.to);
        let (largest, least) = match sought {
            Sought::FirstFrom(timestamp) => (false, timestamp),
            Sought::Largest => (true, 0),
        };
        if largest {
            ranges.sort_by_key(|range| Reverse(range.max_timestamp));
        }
        let rank = |found: &Timestamped| (found.timestamp, Reverse(found.offset));
        let mut best: Option<Timestamped> = None;
        // A largest timestamp only bounds what can be read, since some records may lie outside the log.
        let may_beat = |best: Option<Timestamped>, bound: i64, from: Offset| {
            bound >= least && best.is_none_or(|best| largest && rank(&best) < (bound, Reverse(from)))
        };
        for range in ranges {
            if !may_beat(best, range.max_timestamp, range.from) {
                continue;
            }
            let (index, batches) = self.wait(|| self.index(range)).await?;
            let mut chunks = index.chunks_from(self.from).to_vec();
            if largest {
                chunks.sort_by_key(|chunk| Reverse(chunk.max_timestamp));
            }
            for chunk in chunks {
                if may_beat(best, chunk.max_timestamp, range.from) {
                    let bytes = self.wait(|| self.chunk(range, batches.as_ref(), &chunk)).await?;
                    let bounds = (self.from, range.to.min(self.upto));
                    let found = self.store.blocking(move || range::search(&bytes, bounds, least, largest)).await?;
                    best = best.into_iter().chain(found.map_err(|cause| self.fail(cause))?).max_by_key(rank);
                }
            }
        }
        if held_to < self.upto && (largest || best.is_none()) {
            self.range_at(held_to)?;
        }
        Ok(best)
    }
}
