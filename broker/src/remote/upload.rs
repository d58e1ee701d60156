//! Uploading the partitions that this broker leads.
//!
//! All that have anything new are due once in an interval, and share their objects and one entry of the catalog. One that
//! has enough for a whole range is due at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use paceline_log::{Fetched, LogError};
use paceline_protocol::{Moment, Offset, PartitionId};
use paceline_remote::range::{Builder, CHUNK_BYTES};
use paceline_remote::{Catalog, Change, Edit, MAX_RANGE_BYTES, Manifest, Range, Upload};
use paceline_wire::ErrorCode;
use tokio::time::{sleep_until, timeout_at};

use super::objects::Objects;
use super::problems::Work;
use super::{Backoff, Store};
use crate::platform::chunks::Chunk;
use crate::platform::clock;
use crate::replicas::partition::{Partition, State, UploadHold};
use crate::replicas::view::View;

const LONGEST_TICK: Duration = Duration::from_secs(1);
/// So that a partition with a backlog holds up no other for long.
const PARTITION_BYTES_PER_ROUND: u64 = 4 * MAX_RANGE_BYTES;
const RANGES_PER_ROUND: usize = 64;
const BYTES_PER_ROUND: u64 = 16 * MAX_RANGE_BYTES;
const PARTITIONS_PER_ROUND: usize = 20_000;

/// A partition that waits for its turn.
struct Due {
    /// It stays due until the bucket has it this far.
    goal: Offset,
    since: Moment,
    /// One that may not be committed yet.
    unfinished: Option<Box<Upload>>,
    /// It lasts from one turn of that upload to the next, however long the round takes.
    hold: Option<Arc<UploadHold>>,
    /// Why an unfinished upload was given up, until one finishes.
    expiry: Option<String>,
}

struct Uploader<'a> {
    store: &'a Arc<Store>,
    due: BTreeMap<PartitionId, Due>,
    /// The last to have had a turn.
    served: Option<PartitionId>,
    /// Its upload takes many turns and counts only when it is whole. Others like it wait, or all might expire together.
    long: Option<PartitionId>,
    has_failed: bool,
}

/// Why a partition was not read.
enum Skipped {
    /// Its leader or its log has changed.
    Changed,
    Unreadable(String),
}

impl From<ErrorCode> for Skipped {
    fn from(_: ErrorCode) -> Self {
        Skipped::Changed
    }
}

pub async fn run(store: &Arc<Store>) {
    let (shared, mut flushes) = (&store.shared, store.flushes.subscribe());
    let mut uploader = Uploader { store, due: BTreeMap::new(), served: None, long: None, has_failed: false };
    let (mut backoff, mut last_full, mut seen) = (Backoff::default(), None, (Weak::new(), 0));
    let mut is_busy = false;
    loop {
        // The rest of the interval is for the upload itself.
        let period = shared.cache.view().config.upload_interval * 3 / 4;
        let tick = clock::next_beat(LONGEST_TICK.min(period / 4));
        let is_flushed = match is_busy {
            true => flushes.borrow_and_update().has_changed(),
            false => timeout_at(tick, flushes.changed()).await.is_ok(),
        };
        let (view, appended) = (shared.cache.view(), shared.metrics.led_bytes());
        let Some(catalog) = store.catalog().filter(|catalog| catalog.check_history(&view.metadata).is_ok()) else {
            store.is_stale.notify_one();
            uploader.due.values_mut().for_each(|due| due.hold = None);
            is_busy = false;
            continue;
        };
        let is_full = is_flushed || last_full.is_none_or(|at| clock::now().since(at) >= period);
        if is_full || seen.0.as_ptr() != Arc::as_ptr(&view) || appended - seen.1 >= CHUNK_BYTES as u64 {
            (seen, last_full) =
                ((Arc::downgrade(&view), appended), Some(clock::now()).filter(|_| is_full).or(last_full));
            let found = store.blocking(move || find_due(&view, &catalog, is_full)).await;
            for (id, goal) in found.unwrap_or_default() {
                let due = Due { goal, since: clock::now(), unfinished: None, hold: None, expiry: None };
                uploader.due.entry(id).or_insert(due);
            }
        } else {
            drop((view, catalog));
        }
        *store.due_since.lock() = uploader.due.values().map(|due| due.since).min();
        if uploader.due.is_empty() {
            is_busy = false;
            shared.problems.note(Work::Upload, Ok(()));
            continue;
        }
        let outcome = uploader.round().await;
        uploader.has_failed = outcome.is_err();
        match outcome {
            Ok((has_advanced, skipped)) => {
                shared.problems.note(Work::Upload, skipped.map_or(Ok(()), Err));
                (is_busy, backoff) = (has_advanced, Backoff::default());
            }
            Err(cause) => {
                shared.problems.note::<()>(Work::Upload, Err(cause));
                // They name objects that may not exist.
                uploader.due.values_mut().for_each(|due| (due.unfinished, due.hold) = (None, None));
                uploader.long = None;
                tokio::join!(biased; backoff.wait(), sleep_until(tick));
            }
        }
    }
}

fn range_bytes(state: &State) -> u64 {
    MAX_RANGE_BYTES.min(state.config.segment_bytes)
}

enum Plan {
    Upload(Box<Upload>),
    Trim(Edit),
}

fn plan(state: &State, catalog: &Catalog) -> Option<Plan> {
    let (id, empty) = (state.log.id(), Manifest::default());
    let leader = (id, state.replica.leader_epoch().filter(|_| state.replica.is_leader() && !state.awaits_remote())?);
    let (manifest, log) = (catalog.manifests.get(&id).map_or(&empty, Arc::as_ref), state.remote_log());
    if !state.is_uploaded() {
        return Upload::trim(leader, manifest, log).map(Plan::Trim);
    }
    let upload = Upload::plan(leader, manifest, log, range_bytes(state), |offset| state.log.bytes_from(offset));
    upload.map(|upload| Plan::Upload(Box::new(upload)))
}

/// Whether it takes more than a turn, and can be committed only at its end.
fn is_long(state: &State, upload: &Upload) -> bool {
    let turn_bytes = PARTITION_BYTES_PER_ROUND.min(RANGES_PER_ROUND as u64 * range_bytes(state));
    (upload.is_rewrite() || upload.next() < state.log.compacted_to())
        && state.log.bytes_from(upload.next()) > turn_bytes
}

/// Each with its goal. Unless `all` are wanted, those with a whole range and those whose leader is new.
fn find_due(view: &View, catalog: &Catalog, all: bool) -> Vec<(PartitionId, Offset)> {
    let due = view.partitions().filter_map(|partition| {
        let epoch = view.metadata.partition(partition.id).filter(|it| it.leader == Some(view.me))?.leader_epoch;
        let (state, manifest) = (partition.lock().ok()?, catalog.manifests.get(&partition.id));
        let is_urgent = manifest.map_or(epoch.0 > 0, |manifest| manifest.leader_epoch < epoch)
            || state.log.bytes_from(manifest.map_or(Offset(0), |it| it.end))
                >= range_bytes(&state).max(CHUNK_BYTES as u64);
        ((all || is_urgent) && plan(&state, catalog).is_some()).then(|| (partition.id, state.remote_log().stable))
    });
    due.collect()
}

impl Uploader<'_> {
    /// Returns whether anything was uploaded, and why some log was not.
    async fn round(&mut self) -> Result<(bool, Option<String>), String> {
        let catalog = match self.has_failed {
            // Objects that no entry can name would only fill the bucket.
            true => self.store.sync().await?,
            false => self.store.catalog().unwrap_or_default(),
        };
        let (mut objects, mut edits, mut unreadable) = (Objects::new(self.store, catalog.sweeps), Vec::new(), None);
        let (later, earlier): (Vec<_>, Vec<_>) = self.due.keys().partition(|id| Some(**id) > self.served);
        for id in later.into_iter().chain(earlier).take(PARTITIONS_PER_ROUND) {
            if objects.bytes >= BYTES_PER_ROUND {
                break;
            }
            self.served = Some(id);
            match self.take_turn(id, &catalog, &mut objects).await? {
                Ok(edit) => edits.extend(edit),
                Err(Skipped::Changed) => {}
                Err(Skipped::Unreadable(cause)) => unreadable = Some(cause),
            }
        }
        let has_advanced = objects.bytes > 0;
        objects.finish().await?;
        let partitions = Vec::from_iter(edits.iter().map(|edit: &Edit| (edit.partition, edit.revision)));
        let after = self.store.commit(edits.into_iter().map(Change::Edit).collect()).await?;
        for (id, revision) in partitions {
            let end = after.manifests.get(&id).filter(|it| it.revision != revision).map(|manifest| manifest.end);
            if self.due.get(&id).is_some_and(|due| Some(due.goal) <= end) {
                self.due.remove(&id);
            }
        }
        Ok((has_advanced, unreadable.or_else(|| self.due.values().find_map(|due| due.expiry.clone()))))
    }

    /// The outer error is the bucket's.
    async fn take_turn(
        &mut self,
        id: PartitionId,
        catalog: &Catalog,
        objects: &mut Objects<'_>,
    ) -> Result<Result<Option<Edit>, Skipped>, String> {
        let Some(due) = self.due.get_mut(&id) else { return Ok(Ok(None)) };
        let (unfinished, hold) = (due.unfinished.take(), due.hold.take());
        self.long.take_if(|long| *long == id);
        let planned = self.store.shared.cache.view().partition(id).cloned().and_then(|partition| {
            let state = partition.lock().ok()?;
            let (planned, stable) = (plan(&state, catalog)?, state.remote_log().stable);
            let is_long = matches!(&planned, Plan::Upload(upload) if is_long(&state, upload));
            drop(state);
            Some((partition, planned, stable, is_long))
        });
        let (partition, planned, stable, is_long) = match planned {
            Some((partition, Plan::Upload(upload), stable, is_long)) => (partition, upload, stable, is_long),
            Some((_, Plan::Trim(edit), ..)) => {
                self.due.remove(&id);
                return Ok(Ok(Some(edit)));
            }
            None => {
                self.due.remove(&id);
                return Ok(Ok(None));
            }
        };
        let mut upload = match unfinished.filter(|upload| upload.leader_epoch() == planned.leader_epoch()) {
            Some(upload) if upload.has_expired(catalog) => {
                due.expiry = Some(format!("an upload of {partition} took longer than remote.delete.delay.ms"));
                return Ok(Ok(None));
            }
            Some(upload) => upload,
            None if is_long && self.long.is_some() => return Ok(Ok(None)),
            None => planned,
        };
        let (began, purges) = (upload.next(), upload.is_rewrite());
        let hold_for = |compaction| partition.lock().ok().map(|mut it| it.hold_for(UploadHold { purges, compaction }));
        let _during_turn = hold_for(hold.is_some_and(|hold| hold.compaction));
        let outcome = self.advance(&partition, &mut upload, stable, objects).await?;
        let has_advanced = upload.next() > began;
        let Some(due) = self.due.get_mut(&id) else { return Ok(Ok(None)) };
        match outcome {
            Err(Skipped::Changed) => return Ok(Err(Skipped::Changed)),
            Err(unreadable) if !has_advanced => {
                due.unfinished = Some(upload);
                return Ok(Err(unreadable));
            }
            // The ranges before one that cannot be read are sound. The next turn reports it.
            Err(Skipped::Unreadable(_)) | Ok(()) => {}
        }
        let finished = upload.finish();
        match finished {
            Ok(edit) => {
                due.expiry = None;
                Ok(Ok(Some(edit)))
            }
            Err(upload) => {
                self.long = self.long.or((has_advanced && is_long).then_some(id));
                let awaits_markers = upload.next() >= upload.least_end();
                due.hold = hold_for(awaits_markers);
                due.unfinished = Some(upload);
                Ok(Ok(None))
            }
        }
    }

    /// Stores as many ranges as a turn allows.
    async fn advance(
        &self,
        partition: &Arc<Partition>,
        upload: &mut Upload,
        mut stable: Offset,
        objects: &mut Objects<'_>,
    ) -> Result<Result<(), Skipped>, String> {
        let limit = objects.bytes + PARTITION_BYTES_PER_ROUND;
        for _ in 0..RANGES_PER_ROUND {
            // Left for the next turn, compaction could get there first, and again at the turn after.
            if upload.least_end() > stable {
                stable = partition.lock().map_or(stable, |state| state.remote_log().stable);
            }
            if upload.next() >= stable || objects.bytes >= limit {
                break;
            }
            match self.read_range(partition, upload, stable).await {
                Ok(Some((range, parts))) => upload.push(objects.add(range, parts).await?),
                Ok(None) => break,
                Err(skipped) => {
                    upload.abandon_range();
                    return Ok(Err(skipped));
                }
            }
        }
        Ok(Ok(()))
    }

    async fn read_range(
        &self,
        partition: &Arc<Partition>,
        upload: &mut Upload,
        upto: Offset,
    ) -> Result<Option<(Range, Vec<Bytes>)>, Skipped> {
        let unreadable =
            |cause: &dyn std::fmt::Display| Skipped::Unreadable(format!("{partition} cannot be read: {cause}"));
        let (mut builder, limit) = (Builder::new(partition.id, upload.next()), range_bytes(&*partition.lock()?));
        // A chunk more may be far less than the limit, and a range with a few bytes of it is of no use.
        while u64::from(builder.bytes()) < limit - limit / 16 {
            let (from, room) = (builder.next(), CHUNK_BYTES.min((limit - u64::from(builder.bytes())) as usize));
            let lookup = partition.lock().map(|mut state| {
                if upload.is_rewrite() {
                    state.hold_purges();
                }
                state.log.fetch(from, upto, room, true)
            })?;
            let Fetched { slice, aborted, .. } = match async { Ok(partition.resolve(lookup?).await) }.await {
                Ok(Ok(Ok(Some(fetched)))) => fetched,
                Ok(Ok(Ok(None))) => break,
                Ok(Ok(Err(LogError::Stale))) => continue,
                Ok(Err(_)) | Err(LogError::OutOfRange { .. }) => return Err(Skipped::Changed),
                Err(error) | Ok(Ok(Err(error))) => return Err(unreadable(&error)),
            };
            let (to, disk) = (slice.next_offset, partition.disk.load_full());
            let read = move || {
                let mut chunk = Chunk::new(slice.length);
                slice.read_into(chunk.as_mut()).map(|()| chunk.freeze())
            };
            let bytes = disk.run_blocking(read).await.ok_or(Skipped::Changed)?;
            let is_valid = partition.lock().and_then(|state| {
                // A follower may have been truncated, and other batches written there.
                state.check_leader().and(state.check_epoch(upload.leader_epoch().0))?;
                Ok(upload.handle_read(from, state.remote_log()))
            })?;
            if !is_valid {
                return Err(Skipped::Changed);
            }
            let bytes = bytes.map_err(|error| unreadable(&error))?;
            if let Err(error) = builder.push((bytes, to), &aborted, |header| upload.handle_batch(header)) {
                partition.lock()?.log.suspect(from);
                return Err(unreadable(&format_args!("a batch from offset {from} on is damaged: {error}")));
            }
        }
        builder.finish(self.store.shared.cache.view().metadata.format(), clock::wall_ms()).map_err(|it| unreadable(&it))
    }
}
