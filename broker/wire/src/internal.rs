//! The keys and values of the internal topics, in Kafka's formats, so that lag monitors and Kafka's
//! formatters can read them. Each starts with its two-byte version.

use bytes::Bytes;

use crate::{DecodeError, JoinGroupRequestProtocol, MemberTopicPartitions, Reader, Str, Wire, Writer};

structs! {
    /// Names one committed offset.
    struct OffsetKey {
        group: Str,
        topic: Str,
        partition: i32,
    }

    /// One committed offset.
    struct OffsetValue {
        offset: i64,
        leader_epoch: i32,
        metadata: Str,
        commit_timestamp: i64,
    } tagged {
        0 => topic_id: u128,
    }

    /// Names a group.
    struct GroupKey {
        group: Str,
    }

    /// A group's latest complete generation.
    struct GroupValue {
        protocol_type: Str,
        generation: i32,
        protocol: Option<Str>,
        leader: Option<Str>,
        current_state_timestamp: i64,
        members: Vec<GroupValueMember>,
    }

    /// An element of [`GroupValue::members`].
    struct GroupValueMember {
        member_id: Str,
        group_instance_id: Option<Str>,
        client_id: Str,
        client_host: Str,
        rebalance_timeout_ms: i32,
        session_timeout_ms: i32,
        subscription: Bytes,
        assignment: Bytes,
    }

    /// Names a group of the consumer protocol (KIP-848).
    struct ConsumerGroupKey {
        group: Str,
    }

    /// Its epoch, and a hash of the topics that it reads. Tag 1000 is ours.
    struct ConsumerGroupValue {
        epoch: i32,
    } tagged {
        0 => metadata_hash: i64,
        1000 => timestamp: i64,
    }

    /// Names a member's [`MemberMetadataValue`].
    struct MemberMetadataKey {
        group: Str,
        member_id: Str,
    }

    /// What a member has said of itself.
    struct MemberMetadataValue {
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str>,
        rebalance_timeout_ms: i32 = -1,
        server_assignor: Option<Str>,
    } tagged {
        0 => classic: Option<ClassicMemberMetadata>,
    }

    /// What a member that speaks the classic protocol has joined with.
    struct ClassicMemberMetadata {
        session_timeout_ms: i32,
        supported_protocols: Vec<JoinGroupRequestProtocol>,
    }

    /// Names a group's [`AssignmentEpochValue`].
    struct AssignmentEpochKey {
        group: Str,
    }

    /// The group epoch for which the target assignment was made.
    struct AssignmentEpochValue {
        assignment_epoch: i32,
    }

    /// Names a member's [`TargetAssignmentValue`].
    struct TargetAssignmentKey {
        group: Str,
        member_id: Str,
    }

    /// The partitions that a member is to have.
    struct TargetAssignmentValue {
        topic_partitions: Vec<MemberTopicPartitions>,
    }

    /// Names a member's [`CurrentAssignmentValue`].
    struct CurrentAssignmentKey {
        group: Str,
        member_id: Str,
    }

    /// The partitions that a member has.
    struct CurrentAssignmentValue {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        assigned_partitions: Vec<HeldPartitions>,
        partitions_pending_revocation: Vec<HeldPartitions>,
    }

    /// Some partitions of one topic, and the epoch in which the member was given each.
    struct HeldPartitions {
        topic_id: u128,
        partitions: Vec<i32>,
    } tagged {
        0 => assignment_epochs: Option<Vec<i32>>,
    }

    /// Names a transactional producer.
    struct TransactionKey {
        transactional_id: Str,
    }

    /// A transactional producer and its latest transaction. Tags from 1000 are ours; Kafka's readers skip them.
    struct TransactionValue {
        producer_id: i64,
        producer_epoch: i16,
        timeout_ms: i32,
        status: i8,
        partitions: Option<Vec<TopicPartitions>>,
        update_timestamp: i64,
        start_timestamp: i64,
    } tagged {
        0 => previous_producer_id: i64 = -1,
        1 => next_producer_id: i64 = -1,
        1000 => previous_producer_epoch: i16 = -1,
        1001 => producer_id_coordinator_epoch: i32 = -1,
        1002 => transaction_epoch: i16 = -1,
        1003 => starts: Vec<TransactionStart>,
        1004 => committed_producer_id: i64 = -1,
        1005 => committed_producer_epoch: i16 = -1,
        1006 => committed_partitions: Vec<TopicPartitions>,
        1007 => committed_starts: Vec<TransactionStart>,
    }

    /// Where a transaction starts in one partition. A list of these has the order of the partitions.
    struct TransactionStart {
        kind: i8,
    } tagged {
        0 => topic_id: u128,
        1 => leader_epoch: i32,
        2 => offset: i64,
        4 => asked_leader_epoch: i32,
        5 => asked_offset: i64,
        6 => until_leader_epoch: i32,
        7 => until_offset: i64 = -1,
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// The start of the metadata that a consumer joins a group with, which all its versions share.
    struct Subscription {
        version: i16,
        topics: Vec<Str>,
    }

    /// All of that metadata, in the version that it starts with.
    struct FullSubscription {
        version: i16,
        topics: Vec<Str>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartitions> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<Str> [3..],
    }

    /// All that a consumer is assigned.
    struct FullAssignment {
        version: i16,
        topics: Vec<TopicPartitions>,
        user_data: Option<Bytes>,
    }

    /// The start of what a consumer is assigned, which all its versions share.
    struct Assignment {
        version: i16,
        topics: Vec<TopicPartitions>,
    }
}

/// A key or value of an internal topic.
pub trait Stored: Wire {
    /// The one version that is written and read. For a key, it also tells the kinds of record apart.
    const VERSION: i16;
    /// Whether that version uses compact lengths and tagged fields.
    const FLEXIBLE: bool;

    /// The version, then the fields.
    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Self::VERSION.to_be_bytes().to_vec();
        self.write(&mut Writer::new(&mut out, &mut Vec::new(), Self::VERSION, Self::FLEXIBLE));
        out
    }

    /// Fails with [`DecodeError::UnsupportedVersion`] on any other version.
    fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let bytes = Bytes::copy_from_slice(bytes);
        let mut reader = Reader::new(&bytes, Self::VERSION, Self::FLEXIBLE, usize::MAX);
        match i16::read(&mut reader)? {
            version if version == Self::VERSION => Self::read(&mut reader),
            version => Err(DecodeError::UnsupportedVersion { api: "an internal topic's record", version }),
        }
    }
}

macro_rules! stored {
    ($($type:ty: $version:literal, $flexible:literal;)*) => {$(
        impl Stored for $type {
            const VERSION: i16 = $version;
            const FLEXIBLE: bool = $flexible;
        }
    )*};
}

stored! {
    OffsetKey: 1, false;
    OffsetValue: 4, true;
    GroupKey: 2, false;
    GroupValue: 3, false;
    ConsumerGroupKey: 3, false;
    ConsumerGroupValue: 0, true;
    MemberMetadataKey: 5, false;
    MemberMetadataValue: 0, true;
    AssignmentEpochKey: 6, false;
    AssignmentEpochValue: 0, true;
    TargetAssignmentKey: 7, false;
    TargetAssignmentValue: 0, true;
    CurrentAssignmentKey: 8, false;
    CurrentAssignmentValue: 0, true;
    TransactionKey: 0, false;
    TransactionValue: 1, true;
}

/// Reads a subscription or an assignment. Clients choose these bytes, so they may be anything.
pub fn decode_consumer<T: Wire>(bytes: &Bytes) -> Option<T> {
    let version = i16::from_be_bytes(*bytes.first_chunk()?);
    T::read(&mut Reader::new(bytes, version, false, crate::MAX_REQUEST_ELEMENTS)).ok()
}

/// Writes a subscription or an assignment. `version` is the one that it starts with.
pub fn encode_consumer(value: &impl Wire, version: i16) -> Bytes {
    let mut out = Vec::new();
    value.write(&mut Writer::new(&mut out, &mut Vec::new(), version, false));
    out.into()
}
