//! A coordinator's partition, for as long as this broker leads it in one epoch.

use std::sync::Arc;

use paceline_coordinator::{Machine, Producer, Write};
use paceline_log::LogError;
use paceline_protocol::transactions::{Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_records::{Batch, Builder, batches};
use paceline_replica::{Admission, CommitStatus};
use paceline_wire::ErrorCode;

use crate::platform::clock;
use crate::replicas::MetadataCache;
use crate::replicas::partition::{self, Locked, Marked, Partition};

const READ_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 1 << 20;

/// Why a coordinator has to be loaded anew.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] ErrorCode),
    /// To skip what cannot be read would silently rewind a group or reopen a transaction.
    #[error("{0}")]
    Unreadable(String),
}

pub struct InternalLog {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    /// Batches of earlier epochs are from a backup.
    restored_in: Option<LeaderEpoch>,
}

impl InternalLog {
    /// Waits for the replica to hear of the leadership that the view has shown.
    pub async fn open(cache: &MetadataCache, id: PartitionId, epoch: LeaderEpoch) -> Result<Self, Failure> {
        let partition = cache.view().partition(id).ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?.clone();
        let is_ready = |state: &Locked<'_>| state.replica.leader_epoch() >= Some(epoch) && !state.awaits_remote();
        partition.wait_for(|state| Ok(is_ready(state).then_some(()))).await?;
        let restored = cache.view().metadata.topic(id.topic).and_then(|topic| topic.settings.restored.clone());
        Ok(Self { partition, epoch, restored_in: restored.map(|restored| restored.epoch) })
    }

    fn check(&self, state: &Locked<'_>) -> Result<(), ErrorCode> {
        state.check_leader().and(state.check_epoch(self.epoch.0))
    }

    /// Feeds the machine the whole log, once all of it is committed.
    pub async fn replay(&self, machine: &mut impl Machine) -> Result<(), Failure> {
        self.commit().await?;
        let (mut from, end) = self.partition.lock().map(|state| (state.log.start(), state.log.end()))?;
        let mut restored_in = self.restored_in;
        while from < end {
            let lookup = self.partition.lock()?.log.read(from, end, READ_BYTES);
            let slice = match async { self.partition.resolve(lookup?).await.unwrap_or(Err(LogError::Stale)) }.await {
                Ok(Some(slice)) => slice,
                Ok(None) => break,
                Err(LogError::Stale) => continue,
                Err(error) => return Err(Failure::Unreadable(error.to_string())),
            };
            let next = slice.next_offset;
            let bytes = self
                .partition
                .disk
                .load_full()
                .run_blocking(move || slice.to_bytes())
                .await
                .ok_or(ErrorCode::NOT_COORDINATOR)?;
            let bytes = bytes.map_err(|error| Failure::Unreadable(format!("reading at offset {from}: {error}")))?;
            for batch in batches(&bytes) {
                let batch = batch
                    .and_then(|batch| batch.verify().map(|()| batch))
                    .map_err(|error| self.damaged(from, error))?;
                if restored_in.take_if(|it| batch.header.leader_epoch >= *it && !batch.header.is_control()).is_some() {
                    machine.handle_restored(false);
                }
                replay_batch(machine, &batch)
                    .map_err(|error| Failure::Unreadable(format!("at offset {from}: {error}")))?;
                from = batch.header.next_offset();
            }
            from = next;
        }
        if restored_in.is_some() {
            machine.handle_restored(true);
        }
        Ok(self.check(&self.partition.lock()?)?)
    }

    /// Has the batch repaired from another replica.
    fn damaged(&self, offset: Offset, error: impl std::fmt::Display) -> Failure {
        if let Ok(state) = self.partition.lock() {
            state.log.suspect(offset);
        }
        Failure::Unreadable(format!("the batch at offset {offset} is damaged: {error}"))
    }

    /// Runs `append` once enough replicas are in sync. The machine has acted already, so it cannot be refused.
    async fn when_writable<T>(
        &self,
        mut append: impl FnMut(&mut Locked<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, Failure> {
        let attempt = |state: &mut Locked<'_>| {
            self.check(state)?;
            let is_short = matches!(state.replica.admit_committed(), Admission::NotEnoughReplicas);
            (!is_short).then(|| append(state)).transpose()
        };
        Ok(self.partition.wait_for(attempt).await?)
    }

    pub async fn append(&self, write: &Write) -> Result<(), Failure> {
        let (mut records, now) = (write.records.iter().peekable(), clock::wall_ms());
        while records.peek().is_some() {
            let mut builder = match write.transaction {
                Some(producer) => Builder::new().producer(producer.id, producer.epoch, -1).transactional(),
                None => Builder::new(),
            };
            while let Some((key, value)) = records.next_if(|_| builder.bytes() < BATCH_BYTES) {
                builder.push(now, Some(key), value.as_deref());
            }
            let (batch, header) = builder.finish();
            let write = || partition::Write { batch: batch.clone(), header, acks_all: true, check: None };
            self.when_writable(|state| state.append(write()).map_err(|failure| failure.code)).await?;
        }
        Ok(())
    }

    pub async fn append_marker(&self, marker: &TransactionMarker, scope: Option<Scope>) -> Result<Marked, Failure> {
        self.when_writable(|state| state.append_marker(self.epoch, marker, scope)).await
    }

    /// Waits until all that has been appended is committed, and returns where that ends.
    pub async fn commit(&self) -> Result<Offset, Failure> {
        let committed =
            self.partition.wait_for(|state| match state.replica.commit_status(self.epoch, state.log.end()) {
                CommitStatus::Committed => self.check(state).map(|()| Some(state.log.end())),
                CommitStatus::NotLeader => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                CommitStatus::Pending | CommitStatus::NotEnoughReplicas => Ok(None),
            });
        Ok(committed.await?)
    }
}

fn replay_batch(machine: &mut impl Machine, batch: &Batch<'_>) -> Result<(), Box<dyn std::error::Error>> {
    let header = batch.header;
    if header.is_control() {
        batch.marker()?.into_iter().for_each(|marker| machine.handle_marker(header.producer_id, marker.commit));
        return Ok(());
    }
    let transaction =
        header.is_transactional().then_some(Producer { id: header.producer_id, epoch: header.producer_epoch });
    let now = super::now();
    for record in batch.records()?.iter() {
        let record = record?;
        machine.replay(transaction, record.key.unwrap_or_default(), record.value, now)?;
    }
    Ok(())
}
