//! A transactional producer. It commits, aborts and abandons transactions of records and offsets.

use std::collections::BTreeMap;

use paceline_coordinator::Producer;
use paceline_protocol::PartitionId;
use paceline_wire::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnTopic,
    EndTxnRequest, ErrorCode, InitProducerIdRequest, Str, TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition,
    TxnOffsetCommitRequestTopic, TxnOffsetCommitResponse,
};

use super::groups::GROUP;
use super::{Client, Target};
use crate::cluster::checkers::{Commit, Note};

/// FindCoordinator's key type.
const TRANSACTION: i8 = 1;

struct Session {
    client: Client,
    /// Also its group.
    id: Str,
    /// It speaks the protocol of KIP-890, in which writes add their partitions and each transaction has an epoch.
    has_epoch_per_transaction: bool,
    producer: Producer,
    sequences: BTreeMap<PartitionId, i32>,
    /// An EndTxn of this epoch may still be on its way. Nothing tells it from that of a later transaction of the epoch.
    is_excused: bool,
}

pub async fn run(mut client: Client, number: u8, targets: Vec<Target>) {
    let (id, has_epoch_per_transaction) = (Str::from(format!("transactional{number}")), client.rng.bool());
    let producer = Producer { id: -1, epoch: -1 };
    let mut session =
        Session { client, id, has_epoch_per_transaction, producer, sequences: BTreeMap::new(), is_excused: false };
    // After any error it starts anew, as a restarted application would.
    while session.run(&targets).await.is_err() {
        session.client.back_off().await;
    }
}

impl Session {
    async fn run(&mut self, targets: &[Target]) -> Result<(), ErrorCode> {
        let (transactional_id, transaction_timeout_ms) = (Some(self.id.clone()), self.client.rng.i32(1000..8000));
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() };
        let answer = self.client.coordinate((TRANSACTION, &self.id), 4, request, |answer| answer.error_code).await?;
        self.begin_epoch(answer.producer_id, answer.producer_epoch);
        loop {
            let is_last = self.client.is_finishing();
            self.transact(targets, is_last).await?;
            if self.client.rng.u8(..3) == 0 {
                self.client.read_offset(&self.id, &targets[0]).await;
            }
            if is_last {
                return Ok(());
            }
            // Often the next begins while the markers of this one are on their way.
            if self.client.rng.bool() {
                self.client.pause().await;
                self.client.pause().await;
            }
        }
    }

    fn begin_epoch(&mut self, id: i64, epoch: i16) {
        self.producer = Producer { id, epoch };
        self.sequences.clear();
        self.is_excused = false;
    }

    async fn transact(&mut self, targets: &[Target], must_commit: bool) -> Result<(), ErrorCode> {
        let transaction = self.client.next_number();
        for _ in 0..self.client.rng.u8(1..=2) {
            let target = &targets[self.client.rng.usize(..targets.len())];
            self.write(transaction, target).await?;
        }
        let has_offsets = self.client.rng.u8(..3) == 0;
        if has_offsets {
            if self.is_excused {
                let (group, commit) = (self.id.clone(), Commit::Unanswered);
                self.client.note(Note::OffsetCommit { group, offset: transaction, commit });
            }
            self.commit_offset(transaction, &targets[0]).await?;
        }
        self.client.pause().await;
        let committed = match self.client.rng.u8(..16) {
            _ if must_commit => true,
            0 => return Err(ErrorCode::UNKNOWN_SERVER_ERROR),
            dice => dice > 4,
        };
        let note = |session: &Self, commit| {
            if session.is_excused {
                return;
            }
            session.client.note(Note::TransactionCommit { transaction, commit });
            if has_offsets {
                session.client.note(Note::OffsetCommit { group: session.id.clone(), offset: transaction, commit });
            }
        };
        if committed {
            note(self, Commit::Asked);
        }
        let Producer { id: producer_id, epoch: producer_epoch } = self.producer;
        let request = EndTxnRequest { transactional_id: self.id.clone(), producer_id, producer_epoch, committed };
        let version = if self.has_epoch_per_transaction { 5 } else { 3 };
        let unanswered = self.client.unanswered;
        let answer =
            self.client.coordinate((TRANSACTION, &self.id), version, request, |answer| answer.error_code).await?;
        if committed {
            note(self, Commit::Acknowledged);
        }
        self.is_excused |= self.client.unanswered > unanswered;
        if self.has_epoch_per_transaction {
            self.begin_epoch(answer.producer_id, answer.producer_epoch);
        }
        Ok(())
    }

    async fn write(&mut self, transaction: i32, target: &Target) -> Result<(), ErrorCode> {
        if !self.has_epoch_per_transaction {
            let request = AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: self.id.clone(),
                v3_and_below_producer_id: self.producer.id,
                v3_and_below_producer_epoch: self.producer.epoch,
                v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                    name: target.name.clone(),
                    partitions: vec![target.id.index],
                }],
            };
            let code = |answer: &AddPartitionsToTxnResponse| {
                answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            self.client.coordinate((TRANSACTION, &self.id), 3, request, code).await?;
        }
        let sequence = self.sequences.entry(target.id).or_default();
        let batch = self.client.batch(target, self.producer, sequence, Some(&self.id));
        if !self.is_excused {
            self.client.note(Note::TransactionWrite { transaction, partition: target.id, origin: batch.origin });
        }
        self.client.send(target, if self.has_epoch_per_transaction { 12 } else { 11 }, [batch].into()).await
    }

    /// The transaction's number serves as the offset.
    async fn commit_offset(&mut self, transaction: i32, target: &Target) -> Result<(), ErrorCode> {
        let (id, Producer { id: producer_id, epoch: producer_epoch }) = (&self.id, self.producer);
        if !self.has_epoch_per_transaction {
            let request = AddOffsetsToTxnRequest {
                transactional_id: id.clone(),
                producer_id,
                producer_epoch,
                group_id: id.clone(),
            };
            self.client.coordinate((TRANSACTION, id), 3, request, |answer| answer.error_code).await?;
        }
        let (partition_index, committed_offset) = (target.id.index, transaction.into());
        let partitions =
            vec![TxnOffsetCommitRequestPartition { partition_index, committed_offset, ..Default::default() }];
        let topics = vec![TxnOffsetCommitRequestTopic { topic_id: 0, name: target.name.clone(), partitions }];
        let (transactional_id, group_id) = (id.clone(), id.clone());
        let request = TxnOffsetCommitRequest {
            transactional_id,
            group_id,
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        let code = |answer: &TxnOffsetCommitResponse| answer.topics[0].partitions[0].error_code;
        let version = if self.has_epoch_per_transaction { 5 } else { 3 };
        self.client.coordinate((GROUP, id), version, request, code).await.map(drop)
    }
}
