//! The values in `unreleased`: variants and fields that no release has written yet.

use paceline_protocol::admin::{self, AccessEdit, Command, ConfigTarget, Reason};
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::delta::Change;
use paceline_protocol::dynamic::{self, AclBinding, AclFilter, EntityName, QuotaEntity, QuotaKey};
use paceline_protocol::metadata::Partition;
use paceline_protocol::query::{GroupLag, GroupStatus, KeyListing, ListedRecord, Query, ReplicaStatus, Reply};
use paceline_protocol::quorum::*;
use paceline_protocol::traffic::{Dimension, Usage};
use paceline_protocol::transactions::*;
use paceline_protocol::users::{Credential, FormerPassword, Mechanism, ScramKeys};
use paceline_protocol::{BrokerId, ControllerEpoch, LeaderEpoch, Offset, TopicId};
use paceline_replica::{Report, Stamp, ToLeader};
use paceline_wire::internal::*;
use paceline_wire::{JoinGroupRequestProtocol, MemberTopicPartitions};

use crate::frames::Up;
use crate::release_0_1_0::{PARTITION, delta, metadata};
use crate::samples::Samples;

const EPOCH: LeaderEpoch = LeaderEpoch(4);
const OPEN: OpenTransaction =
    OpenTransaction { producer_id: 3, producer_epoch: 8, first: at(42), last_marker: Some(at(20)) };
const START: Start = Start::At { from: at(40), asked: at(41), until: Some(at(45)) };

const fn at(offset: i64) -> Position {
    Position { topic: TopicId(7), leader_epoch: EPOCH, offset: Offset(offset) }
}

fn orders() -> (String, i32) {
    ("orders".into(), 1)
}

fn queries() -> Vec<Query> {
    let marker =
        TransactionMarker { producer_id: 3, producer_epoch: 8, commit: true, coordinator_epoch: EPOCH, serial: 60 };
    let scopes = vec![Some(Scope { producer_epoch: 8, start: START })];
    vec![
        Query::Keys { partition: PARTITION, from: Offset(2), to: Offset(44) },
        Query::AddPartitionsToTxn {
            transactional_id: "job".into(),
            producer_id: 3,
            producer_epoch: 8,
            partitions: vec![orders()],
            add: true,
            log: Some(LogState { leader_epoch: EPOCH, committed: at(43), open: Some(OPEN), last_marker: Some(at(20)) }),
        },
        Query::WriteTxnMarkers { marker, partitions: vec![(PARTITION, EPOCH)], scopes },
        Query::Outcomes { coordinators: vec![(0, EPOCH)], open: vec![(orders(), OPEN)], abort: true },
        Query::Transactions,
        Query::OpenTransactions,
        Query::AbortTransaction("job".into()),
        Query::AbortProducer(3),
    ]
}

fn replies() -> Vec<Reply> {
    let [log_start, compacted_to, last_stable, high_watermark, log_end] = [2, 10, 42, 43, 44].map(Offset);
    let replica = ReplicaStatus {
        partition: PARTITION,
        leader_epoch: EPOCH,
        log_start,
        high_watermark,
        log_end,
        compacted_to,
        purge_version: Some(2),
        bytes: 900,
        copied_bytes: 300,
        lists_keys: true,
        remote_start: None,
    };
    let records = vec![ListedRecord { offset: Offset(5), key: 1 << 100, checksum: Some(99) }];
    let transaction = TransactionStatus {
        transactional_id: "job".into(),
        producer_id: 3,
        producer_epoch: 8,
        state: "Ongoing".into(),
        age_ms: 500,
        timeout_ms: 60_000,
        partitions: vec![orders()],
    };
    vec![
        Reply::Replicas(vec![replica]),
        Reply::Keys(KeyListing { log_start, high_watermark, last_stable, to: Offset(30), records }),
        Reply::MarkerEnds(vec![Some(at(45)), None]),
        Reply::Outcomes(vec![Outcome::Commit]),
        Reply::Transactions(vec![transaction]),
        Reply::OpenTransactions(vec![PartitionTransaction { partition: orders(), open: OPEN, age_ms: 500 }]),
        Reply::Aborted,
    ]
}

fn transaction_record() -> TransactionValue {
    let partitions = vec![TopicPartitions { topic: "orders".into(), partitions: vec![1] }];
    let start = TransactionStart {
        kind: 3,
        topic_id: 7,
        leader_epoch: 2,
        offset: 40,
        asked_leader_epoch: 3,
        asked_offset: 41,
        until_leader_epoch: 4,
        until_offset: 45,
    };
    TransactionValue {
        partitions: Some(partitions.clone()),
        producer_id_coordinator_epoch: 5,
        transaction_epoch: 8,
        starts: vec![start.clone()],
        committed_producer_id: 3,
        committed_producer_epoch: 7,
        committed_partitions: partitions,
        committed_starts: vec![start],
        ..Default::default()
    }
}

fn access_samples(samples: &mut Samples) {
    let acl = AclBinding {
        principal: "User:ann".into(),
        resource_type: 2,
        pattern_type: 4,
        resource_name: "team-".into(),
        host: "10.0.0.0/8".into(),
        operation: 3,
        permission_type: 2,
    };
    let filter = AclFilter {
        principal: Some("User:ann".into()),
        resource_type: 2,
        pattern_type: 1,
        resource_name: Some("team-".into()),
        host: None,
        operation: 3,
        permission_type: 2,
    };
    let (user, mechanism) = ("ann".to_owned(), Mechanism::Sha512);
    let keys = ScramKeys { stored: "stored".into(), server: "server".into() };
    let credential = Credential { salt: "salt".into(), iterations: 4096, keys };
    let entity =
        QuotaEntity { user: Some(EntityName::Named("ann".into())), client_id: Some(EntityName::Default), ip: None };
    let changes = [
        dynamic::Change::RemoveAcl(acl.clone().into()),
        dynamic::Change::AddAcl(acl.clone().into()),
        dynamic::Change::Credentials(user.clone(), [(mechanism, credential.clone())].into()),
        dynamic::Change::Quotas(entity.clone(), [(QuotaKey::RequestPercentage, 2.5)].into()),
        dynamic::Change::GroupConfig("readers".into(), [("consumer.session.timeout.ms".into(), "50000".into())].into()),
    ];
    let mut with_all = metadata();
    changes.iter().for_each(|change| with_all.change(&Change::Dynamic(change.clone())));
    samples.message("Metadata.dynamic", with_all);
    samples.variants("Change", [Change::Dynamic(changes[1].clone())]);
    samples.variants("DynamicChange", changes);
    let edits = [
        AccessEdit::CreateAcl(acl.clone()),
        AccessEdit::DeleteAcls(filter),
        AccessEdit::Credential { user, mechanism, credential: Some(credential) },
        AccessEdit::Quotas { entity, values: [(QuotaKey::ProducerByteRate, Some(1024.0))].into(), validate_only: true },
    ];
    samples.variants("Command", [Command::AlterAccess(edits[0].clone())]);
    samples.variants("AccessEdit", edits);
    samples.variants("ConfigTarget", [ConfigTarget::Group("readers".into())]);
    samples.variants("Outcome", [admin::Outcome::DeletedAcls(vec![(acl, Ok(()))])]);
    samples.variants(
        "Reason",
        [
            Reason::UnknownCredential,
            Reason::Unsupported,
            Reason::NotATenant,
            Reason::OutsidePrefixes,
            Reason::NameTaken,
        ],
    );
    samples.variants("Mechanism", Mechanism::ALL);
    samples.variants("QuotaKey", QuotaKey::ALL);
    samples.variants("EntityName", [EntityName::Default, EntityName::Named("ann".into())]);
}

fn consumer_group_samples(samples: &mut Samples) {
    let (group, member_id) = (|| "readers".into(), || "one".into());
    samples.record("ConsumerGroupKey", ConsumerGroupKey { group: group() });
    samples.record("ConsumerGroupValue", ConsumerGroupValue { epoch: 4, metadata_hash: -9, timestamp: 1000 });
    samples.record("AssignmentEpochKey", AssignmentEpochKey { group: group() });
    samples.record("AssignmentEpochValue", AssignmentEpochValue { assignment_epoch: 3 });
    let supported_protocols = vec![JoinGroupRequestProtocol { name: "range".into(), metadata: "opaque".into() }];
    let member = MemberMetadataValue {
        instance_id: Some("instance".into()),
        rack_id: Some("a".into()),
        client_id: "app".into(),
        client_host: "/::1".into(),
        subscribed_topic_names: vec!["orders".into()],
        subscribed_topic_regex: Some("team-.*".into()),
        rebalance_timeout_ms: 300_000,
        server_assignor: Some("uniform".into()),
        classic: Some(ClassicMemberMetadata { session_timeout_ms: 45_000, supported_protocols }),
    };
    samples.record("MemberMetadataKey", MemberMetadataKey { group: group(), member_id: member_id() });
    samples.record("MemberMetadataValue", member);
    let topic_partitions = vec![MemberTopicPartitions { topic_id: 7, partitions: vec![1] }];
    samples.record("TargetAssignmentKey", TargetAssignmentKey { group: group(), member_id: member_id() });
    samples.record("TargetAssignmentValue", TargetAssignmentValue { topic_partitions });
    let held = |index| vec![HeldPartitions { topic_id: 7, partitions: vec![index], assignment_epochs: Some(vec![2]) }];
    let current = CurrentAssignmentValue {
        member_epoch: 3,
        previous_member_epoch: 2,
        state: 1,
        assigned_partitions: held(1),
        partitions_pending_revocation: held(5),
    };
    samples.record("CurrentAssignmentKey", CurrentAssignmentKey { group: group(), member_id: member_id() });
    samples.record("CurrentAssignmentValue", current);
    let status = GroupStatus {
        name: "readers".into(),
        state: "Stable".into(),
        members: 1,
        offsets: Vec::new(),
        is_consumer_protocol: true,
    };
    let lag = GroupLag { name: "readers".into(), members: 1, lags: [("orders".to_owned(), 5)].into() };
    samples.variants("Reply", [Reply::Groups(vec![status]), Reply::GroupLags(vec![lag])]);
    let logs = vec![(PARTITION, Offset(2)..Offset(44))];
    samples.variants("Query", [Query::Group("readers".into()), Query::GroupLags(logs)]);
}

fn operations_samples(samples: &mut Samples) {
    let (broker, claims) = (BrokerId(1), vec!["uid".to_owned()]);
    samples.variants("Command", [Command::DiscardVolumes { broker, claims: claims.clone(), validate_only: true }]);
    samples.variants(
        "Dimension",
        [Dimension::User, Dimension::Client, Dimension::Listener, Dimension::Tenant, Dimension::Topic],
    );
    let queries = [
        Query::Traffic { by: Dimension::Client, millis: 2000 },
        Query::Records { partition: PARTITION, from: Offset(2) },
        Query::OffsetsAt { partitions: vec![PARTITION], unix_ms: 1000 },
        Query::ResetOffsets { group: "readers".into(), offsets: vec![(PARTITION, Offset(2))] },
    ];
    samples.variants("Query", queries);
    let usage = Usage { produced_bytes: 1, fetched_bytes: 2, requests: 3, throttled_micros: 4, connections: 5 };
    let replies = [
        Reply::Traffic(vec![("ann".into(), usage)]),
        Reply::Records {
            start: Offset(1),
            batches: "opaque".into(),
            aborted: vec![(3, Offset(4))],
            next: Offset(5),
            end: Offset(6),
        },
        Reply::OffsetsAt(vec![Offset(2)]),
        Reply::Committed,
    ];
    samples.variants("Reply", replies);

    let mut changed = metadata();
    changed.cluster.policy.evacuated.insert(broker);
    changed.brokers.values_mut().for_each(|known| known.discarded_claims = Some(claims.clone()));
    samples.message("Metadata.operations", changed);
    let mut user = crate::release_0_1_0::user();
    user.former_password =
        user.password.clone().map(|password| FormerPassword { password, replaced_unix_seconds: 1000 });
    samples.message("User.former_password", user);
}

pub fn voter_state() -> VoterState {
    let vote = Vote { voter: VoterId(11), promised: ControllerEpoch(6), newest: delta().to };
    VoterState { vote, accepted: Some(Proposal::Delta(delta().into())) }
}

fn quorum_samples(samples: &mut Samples) {
    let (vote, mut state) = (voter_state().vote, metadata());
    let standby = Standby { id: StandbyId { process: 9, attempt: 1 }, epoch: ControllerEpoch(7), since: state.version };
    state.cluster.quorum = Quorum {
        voters: [(BrokerId(1), VoterId(11))].into(),
        former_voters: [(BrokerId(1), VoterId(10))].into(),
        standby: Some(standby),
        reserved_epoch: standby.epoch,
        unstored_since: Some(state.version),
    };
    let (cluster, quorum) = (state.cluster.id, state.cluster.quorum.clone());
    let messages = [
        ToBroker::Prepare { cluster, epoch: ControllerEpoch(6) },
        ToBroker::Propose(Proposal::Delta(delta().into())),
        ToBroker::AskNewest,
        ToBroker::Heartbeat,
    ];
    samples.variants("ToBroker", messages);
    samples.variants("ToController", [ToController::Vote(vote)]);
    samples.variants("Proposal", [Proposal::Delta(delta().into()), Proposal::Whole(state.into())]);
    samples.variants("Query", [Query::Voter]);
    samples.variants("Reply", [Reply::Voter(VoterStatus { cluster, vote, quorum, lacks_controller: true })]);
    samples.message("VoterState", voter_state());
}

pub fn samples() -> Samples {
    let mut samples = Samples::default();
    access_samples(&mut samples);
    consumer_group_samples(&mut samples);
    operations_samples(&mut samples);
    quorum_samples(&mut samples);
    crate::declared::add(&mut samples);
    crate::mirror::add(&mut samples);
    crate::object_store::add(&mut samples);
    samples.variants("Query", queries());
    samples.variants("Reply", replies());
    samples.variants("Start", [Start::Unwritten, Start::Unknown, Start::Anywhere, START]);
    samples.variants("TransactionOutcome", [Outcome::Abort, Outcome::Undecided, Outcome::Commit]);
    samples.record("TransactionValue", transaction_record());

    let recovered = Partition { recovered_in: Some(EPOCH), ..Default::default() };
    samples.variants("Change", [Change::Partition(PARTITION, recovered)]);
    let mut with_deleted_name = metadata();
    with_deleted_name.change(&Change::DeleteTopic(PARTITION.topic));
    samples.message("Metadata", with_deleted_name);

    let report = Report::Open { end: Offset(44), last_epoch: Some(EPOCH), has_open_transactions: true };
    samples.up("Open", Up::Report(PARTITION, ToLeader { stamp: Stamp { leader_epoch: EPOCH, attempt: 1 }, report }));
    samples
}
