//! What one partition has for a consumer.

use std::sync::Arc;
use std::task::Context;

use paceline_log::{Aborted, Fetched, LogError, Slice};
use paceline_protocol::users::Operation;
use paceline_protocol::{BrokerId, LeaderEpoch, Offset};
use paceline_wire::{AbortedTransaction, ErrorCode, FetchPartitionData, FetchRequest, READ_COMMITTED, Records};

use super::sessions::Wanted;
use crate::kafka::security::{Rights, permitted};
use crate::remote::{Download, Read, Remote, RemoteLog};
use crate::replicas::partition::{Locked, Partition};
use crate::replicas::view::{LocalTopic, View};

const FIRST_VERSION_WITH_RACKS: i16 = 11;

/// The replica ID with which tools may read from any replica.
pub const DEBUGGING_REPLICA: i32 = -2;

pub struct Reader<'a> {
    pub view: Arc<View>,
    pub remote: &'a Remote,
    pub rights: Option<Rights>,
    pub request: &'a FetchRequest,
    pub version: i16,
    pub by_id: bool,
}

pub struct Found {
    /// Without its records, unless they are from the object store.
    pub data: FetchPartitionData,
    pub slice: Option<Slice>,
    /// False if there is no slice, or only one that compaction has emptied.
    pub has_records: bool,
    /// More is readable than the response holds.
    has_more: bool,
    source: Option<(Arc<Partition>, ReadState)>,
    download: Option<Download>,
}

/// A change in any of this ends a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ReadState {
    high_watermark: Offset,
    epoch: Option<LeaderEpoch>,
    serves_reads: bool,
}

impl ReadState {
    fn of(state: &Locked<'_>) -> Self {
        let replica = &state.replica;
        ReadState {
            high_watermark: replica.high_watermark(),
            epoch: replica.leader_epoch(),
            serves_reads: replica.serves_reads(),
        }
    }
}

impl Found {
    /// Whether waiting could only hold the consumer up.
    pub fn is_urgent(&self, response_has_records: bool) -> bool {
        self.data.error_code.is_err()
            || self.data.preferred_read_replica >= 0
            || (self.has_more && response_has_records)
    }

    /// False if nothing has changed, and then the task is woken when something does.
    pub fn poll_change(&self, context: &Context<'_>) -> bool {
        if self.download.as_ref().is_some_and(|download| download.poll_change(context)) {
            return true;
        }
        let Some((partition, seen)) = &self.source else { return false };
        match partition.lock() {
            Ok(mut state) if ReadState::of(&state) == *seen => {
                state.watch(seen.high_watermark.next(), context);
                false
            }
            _ => true,
        }
    }
}

fn code(error: LogError) -> ErrorCode {
    match error {
        LogError::OutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
        _ => ErrorCode::KAFKA_STORAGE_ERROR,
    }
}

impl Reader<'_> {
    /// At most `room` bytes, unless these are the `first` of the response: a consumer must get past any batch.
    pub async fn read(&self, wanted: &Wanted, room: usize, first: bool) -> Found {
        loop {
            let unread =
                || FetchPartitionData { partition_index: wanted.index, high_watermark: -1, ..Default::default() };
            let mut found = Found {
                data: unread(),
                slice: None,
                has_records: false,
                has_more: false,
                source: None,
                download: None,
            };
            let error_code = match self.try_read(wanted, room.min(wanted.max_bytes), first, &mut found).await {
                Ok(Ok(())) => return found,
                Ok(Err(LogError::Stale)) => continue,
                Ok(Err(error)) => code(error),
                Err(error) => error,
            };
            return Found { data: FetchPartitionData { error_code, ..unread() }, ..found };
        }
    }

    async fn try_read(
        &self,
        wanted: &Wanted,
        limit: usize,
        first: bool,
        found: &mut Found,
    ) -> Result<Result<(), LogError>, ErrorCode> {
        let topic = self.view.topic(self.by_id, wanted.topic.id, &wanted.topic.name);
        let topic = permitted(self.rights.as_ref(), Operation::Read, topic, &wanted.topic.name)?;
        let partition = topic.replica(wanted.index, self.view.me)?;
        let read_committed = self.request.isolation_level == READ_COMMITTED;
        let (readable, lookup) = {
            let mut state = partition.lock()?;
            self.check_role(&mut state, wanted)?;
            found.source = Some((partition.clone(), ReadState::of(&state)));
            let readable = self.describe(&state, &mut found.data);
            if let Some(nearer) = self.nearer_replica(&state, topic, wanted) {
                found.data.preferred_read_replica = nearer.0;
                return Ok(Ok(()));
            }
            // A consumer that is moved early waits for the records, and does not reset its offset.
            if state.is_catching_up() || (wanted.offset > state.log.end() && state.following().is_some()) {
                return Err(ErrorCode::OFFSET_NOT_AVAILABLE);
            }
            let mut from = wanted.offset;
            if (state.log.earliest()..state.log.start()).contains(&from) {
                let remote = self.remote.open(&state).map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)?;
                if remote.map_or(Ok(false), |remote| self.read_remote(&remote, from, (limit, first), found))? {
                    return Ok(Ok(()));
                }
                from = state.log.start();
            }
            let upto = if limit > 0 || first { readable } else { from };
            (readable, state.log.fetch(from, upto, limit, read_committed))
        };
        let fetched = match partition.disk.load().check(lookup) {
            Ok(lookup) => lookup,
            Err(error) => return Ok(Err(error)),
        };
        let fetched = match partition.resolve(fetched).await? {
            Ok(fetched) => fetched.filter(|fetched| first || fetched.slice.length <= limit),
            Err(error) => return Ok(Err(error)),
        };
        found.has_more = fetched.as_ref().map_or(wanted.offset, |fetched| fetched.slice.next_offset) < readable;
        if let Some(Fetched { slice, aborted, has_records }) = fetched {
            found.data.aborted_transactions = self.listed(aborted);
            (found.slice, found.has_records) = (Some(slice), has_records);
        }
        Ok(Ok(()))
    }

    /// False if the next record is on the disk.
    fn read_remote(
        &self,
        log: &RemoteLog,
        from: Offset,
        (limit, first): (usize, bool),
        found: &mut Found,
    ) -> Result<bool, ErrorCode> {
        if from < log.start() {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        found.has_more = true;
        if limit == 0 && !first {
            return Ok(true);
        }
        match log.read(from, limit, true).map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)? {
            Read::Batches(batches) if first || batches.bytes.len() <= limit => {
                found.data.aborted_transactions = self.listed(batches.aborted);
                (found.data.records, found.has_records) = (Records::Bytes(batches.bytes), true);
            }
            Read::Batches(_) => {}
            Read::Pending(download) => found.download = Some(download),
            Read::Nothing => return Ok(false),
        }
        Ok(true)
    }

    fn listed(&self, aborted: Vec<Aborted>) -> Option<Vec<AbortedTransaction>> {
        let listed =
            |each: Aborted| AbortedTransaction { producer_id: each.producer_id, first_offset: each.first_offset.0 };
        (self.request.isolation_level == READ_COMMITTED).then(|| aborted.into_iter().map(listed).collect())
    }

    fn check_role(&self, state: &mut Locked<'_>, wanted: &Wanted) -> Result<(), ErrorCode> {
        state.check_epoch(wanted.leader_epoch)?;
        if state.replica.is_leader() || self.request.replica_id == DEBUGGING_REPLICA {
            return Ok(());
        }
        if self.version < FIRST_VERSION_WITH_RACKS || !state.replica.serves_reads() {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        state.input(|replica, _, _| replica.handle_reader());
        Ok(())
    }

    /// Fills in the offsets, and returns the one below which this consumer may read.
    fn describe(&self, state: &Locked<'_>, data: &mut FetchPartitionData) -> Offset {
        let high_watermark = state.replica.high_watermark();
        let stable = state.log.last_stable_offset(high_watermark);
        (data.high_watermark, data.last_stable_offset) = (high_watermark.0, stable.0);
        data.log_start_offset = state.log.earliest().0;
        if self.request.isolation_level == READ_COMMITTED {
            return stable;
        }
        data.aborted_transactions = None;
        high_watermark
    }

    /// An in-sync follower in the consumer's rack, if this is the leader and in another.
    fn nearer_replica(&self, state: &Locked<'_>, topic: &LocalTopic, wanted: &Wanted) -> Option<BrokerId> {
        let (metadata, rack) = (&self.view.metadata, &*self.request.rack_id);
        let is_near =
            |broker: BrokerId| metadata.brokers.get(&broker).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
        if rack.is_empty() || !state.replica.is_leader() || is_near(self.view.me) || wanted.offset < state.log.start() {
            return None;
        }
        let partition = topic.topic.partition(wanted.index)?;
        let in_sync = partition.replicas.iter().filter(|replica| partition.isr.contains(&replica.broker));
        let mut near = in_sync.filter(|replica| metadata.is_available(replica) && is_near(replica.broker));
        near.find(|replica| state.replica.position_of(replica.broker) >= Some(wanted.offset))
            .map(|replica| replica.broker)
    }
}
