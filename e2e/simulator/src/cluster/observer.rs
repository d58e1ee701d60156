//! Looking into a broker after each of its steps, and at its disks after each crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_broker::ReplicaState;
use paceline_journal::Journal;
use paceline_log::{Files, LogConfig, Volume};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{Incarnation, Offset, PartitionId, VolumeSlot};
use paceline_replica::{Progress, Response};
use paceline_storage::Storage;

use super::checkers::{Note, Position};
use super::env::{Env, broker_id, index_of};
use super::logs::{self, Log, ReadError};
use super::machine::Machine;

/// What an open replica looked like. Nothing that the checkers care for changes unless this does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub position: Position,
    pub end: Offset,
    pub has_open_transactions: bool,
    pub damaged_ranges: usize,
    starts: [Offset; 3],
    synced_end: Offset,
    deletion: Option<EpochOffset>,
    volume: VolumeSlot,
}

impl Seen {
    fn of(state: &ReplicaState, volume: VolumeSlot) -> Self {
        let (replica, context) = (&state.replica, state.context());
        Seen {
            position: Position {
                leads: replica.leader_epoch().filter(|_| replica.is_leader()),
                high_watermark: replica.high_watermark(),
                latest_offset: replica.latest_offset(),
                low_watermark: replica.low_watermark(context),
            },
            end: context.end,
            has_open_transactions: context.has_open_transactions,
            damaged_ranges: state.log.damage().len(),
            starts: [context.start, context.saved_start, context.earliest],
            synced_end: context.synced_end,
            deletion: context.epochs.deletion(),
            volume,
        }
    }
}

/// Brings `log` up to date with the real one, reading what that has from `from` on.
fn copy(
    env: &mut Env,
    broker: usize,
    log: &mut Log,
    real: &mut paceline_log::Log,
    from: Offset,
) -> Result<(), ReadError> {
    let (partition, end) = (real.id(), real.end());
    (log.earliest, log.start) = (real.earliest(), real.start());
    log.records.truncate(from.min(end).0 as usize);
    log.records.resize(end.0 as usize, None);
    for (offset, epoch, content) in logs::read(real, from.max(real.start()).min(end))? {
        let after = log.readable(offset + -1).map(|record| record.id);
        let record = env.records.at((partition, offset, epoch), content, after);
        env.records.copies[record.id].written_on |= 1 << broker;
        let content = if content == logs::GAP { record.content } else { content };
        env.notes.push(Note::Written { broker, partition, offset, record, after, content });
        log.records[offset.0 as usize] = Some(record);
    }
    log.path = real.path().to_owned();
    log.epochs.clone_from(real.epochs());
    Ok(())
}

struct Observer<'a> {
    env: &'a mut Env,
    broker: usize,
    incarnation: Incarnation,
    may_hold_lost_files: bool,
    logs: &'a mut BTreeMap<PartitionId, Log>,
}

impl Observer<'_> {
    fn note_change(&mut self, state: &mut ReplicaState, metadata: &Metadata, before: Option<Seen>, seen: Seen) {
        let Observer { env, broker, incarnation, may_hold_lost_files, logs } = self;
        let (broker, partition, position) = (*broker, state.log.id(), seen.position);
        env.trace(format_args!("broker {broker} {partition}: {seen:?}"));
        let log = logs.entry(partition).or_default();
        let is_cut = seen.end < log.end() || log.end() < state.log.start();
        if is_cut && before.is_some() {
            env.count(if state.log.bytes() == 0 { "logs begun again" } else { "truncations" });
        }
        // A log that has just been opened, repaired or downloaded is read whole.
        let unrepaired = before.filter(|it| it.damaged_ranges == seen.damaged_ranges && it.starts[0] <= seen.starts[0]);
        let (from, synced) = unrepaired.map_or_else(Default::default, |before| (before.end, before.synced_end));
        if let Err(error) = copy(env, broker, log, &mut state.log, from)
            && !*may_hold_lost_files
        {
            env.notes.push(Note::Unreadable(format!("broker {broker} cannot read {partition}: {error}")));
        }
        if log.earliest < log.start && before.is_some_and(|before| before.starts[0] < log.start) {
            env.count(if is_cut { "logs begun again behind the bucket" } else { "evictions" });
        }
        (log.saved_start, log.synced_end) = (seen.starts[1], seen.synced_end);
        log.between(synced, seen.synced_end).for_each(|record| env.records.copies[record.id].synced_on |= 1 << broker);
        env.notes.extend((is_cut || before.is_none()).then_some(Note::Shortened(partition)));
        let has_new_start = log.earliest < log.start && before.is_none_or(|before| before.starts != seen.starts);
        let before = before.map(|before| before.position);
        if let Some(epoch) = position.leads.filter(|_| before.and_then(|before| before.leads) != position.leads) {
            env.notes.push(Note::Leads { broker, partition, epoch, incarnation: *incarnation, end: seen.end });
            env.invite_fault(partition);
        }
        let Some(placed) = metadata.partition(partition) else { return };
        if before != Some(position) || has_new_start {
            env.notes.push(Note::Moved { broker, partition, before, position, min_isr: placed.min_isr });
        }
        for follower in placed.brokers().filter(|_| position.leads.is_some()) {
            let next = state.replica.poll_send(state.context(), follower).map(|message| message.response);
            if let Some(Response::Progress(Progress { throttled: true, .. })) = next {
                env.notes.push(Note::Throttled { leader: broker, follower: index_of(follower), partition });
            }
        }
    }
}

impl Machine {
    pub fn observe(&mut self, env: &mut Env) {
        let Some(process) = &mut self.process else { return };
        let stored = process.broker.stored_metadata();
        let is_new = stored.as_ref().map(Arc::as_ptr) != process.stored.as_ref().map(Arc::as_ptr);
        if let Some(stored) = stored.filter(|_| is_new) {
            env.trace(format_args!("broker {} holds decision {}", self.index, stored.version.sequence));
            env.notes.push(Note::Told(self.index, stored.version));
            // What it has read from its disks may be in the page cache alone.
            let is_saved = self.stored.as_ref().map(|before| before.version) != Some(stored.version)
                && (0..self.health.len()).any(|slot| process.broker.is_online(VolumeSlot(slot as u16)));
            process.saved = Some(stored.version).filter(|_| is_saved).or(process.saved);
            (process.stored, self.stored) = (Some(stored.clone()), Some(stored));
        }
        let taken = process.stored.as_ref().map(|stored| stored.version);
        let usable = process
            .producer_ids
            .extract_if(.., |(after, _)| taken.is_some_and(|taken| taken.branch == after.branch && taken >= *after));
        env.notes.extend(usable.map(|(_, ids)| Note::ProducerIds(ids)));
        let (broker, incarnation) = (self.index, process.broker.incarnation());
        let may_hold_lost_files = process.may_hold_lost_files;
        let mut observer = Observer { env, broker, incarnation, may_hold_lost_files, logs: &mut self.logs };
        let mut open = 0;
        process.broker.inspect_replicas(|state, volume, metadata| {
            let (id, seen) = (state.log.id(), Seen::of(state, volume));
            let before = process.replicas.get(&id).copied();
            if before != Some(seen) {
                process.replicas.insert(id, seen);
                observer.note_change(state, metadata, before, seen);
            }
            open += 1;
        });
        if open < process.replicas.len() || is_new {
            let mut open = Vec::new();
            process.broker.inspect_replicas(|state, _, _| open.push(state.log.id()));
            for (id, seen) in process.replicas.extract_if(.., |id, _| !open.contains(id)) {
                // A truncation that finds no room takes its volume offline half way.
                if self.volumes.0[usize::from(seen.volume.0)].disk.state().is_full {
                    self.logs.entry(id).and_modify(|log| log.synced_end = Offset(0));
                }
            }
            let is_deleted = |log: &Log| {
                self.volumes.size(&log.path).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
            };
            let deleted = self.logs.extract_if(.., |id, log| !open.contains(id) && is_deleted(log));
            env.notes.extend(deleted.map(|(id, _)| Note::Shortened(id)));
        }
    }

    /// Learns what a recovery would find of every log that is not open, by recovering a copy of the disks.
    pub fn inspect_disks(&mut self, env: &mut Env) {
        let is_open = |id: &PartitionId| self.process.as_ref().is_some_and(|process| process.replicas.contains_key(id));
        let (mut found, stored) = match self.recover_copy(env) {
            Ok(recovered) => recovered,
            Err(error) => {
                return env.notes.push(Note::Unreadable(format!("broker {} cannot recover: {error}", self.index)));
            }
        };
        found.retain(|id, _| !is_open(id));
        for (id, old) in self.logs.extract_if(.., |id, _| !is_open(id)) {
            let kept = found.get(&id).map_or(Offset(0), Log::end);
            env.records.destroy(self.index, id, &old, kept);
            found.entry(id).and_modify(|log| log.synced_end = old.synced_end.min(kept));
            if kept < old.end() {
                env.trace(format_args!("broker {} {id}: its disk has {kept} of {}", self.index, old.end()));
            }
        }
        self.logs.append(&mut found);
        if self.process.is_none() {
            self.stored = stored.map(Arc::new);
        }
    }

    fn recover_copy(&self, env: &mut Env) -> Result<(BTreeMap<PartitionId, Log>, Option<Metadata>), ReadError> {
        let (volumes, mut found, mut stored) = (Arc::new(self.volumes.copy()), BTreeMap::<_, Log>::new(), Vec::new());
        let files = Files::on(volumes.clone(), 64);
        for path in volumes.0.iter().map(|volume| volume.path) {
            let volume = Volume::open(path, broker_id(self.index), files.clone())?;
            stored.extend(Journal::open_on(volumes.clone(), path)?.1);
            for folder in volume.replicas()?.into_iter().filter(|folder| folder.id.is_some()) {
                let (mut real, _) = volume.open_log(&folder, LogConfig::default(), &mut |_| {})?;
                let mut log = Log { saved_start: real.earliest(), ..Log::default() };
                copy(env, self.index, &mut log, &mut real, Offset(0))?;
                if found.get(&real.id()).is_none_or(|other| other.end() <= log.end()) {
                    found.insert(real.id(), log);
                }
            }
        }
        Ok((found, stored.into_iter().max_by_key(|metadata| metadata.version)))
    }
}
