//! The keys and values of the internal topics, in Kafka's formats, so that lag monitors and Kafka's
//! formatters can read them. Each starts with its two-byte version.

use bytes::Bytes;

use crate::{DecodeError, Reader, Str, Wire, Writer};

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
    TransactionKey: 0, false;
    TransactionValue: 1, true;
}

/// Reads a [`Subscription`] or an [`Assignment`]. Clients choose these bytes, so they may be anything.
pub fn decode_consumer<T: Wire>(bytes: &Bytes) -> Option<T> {
    T::read(&mut Reader::new(bytes, 0, false, crate::MAX_REQUEST_ELEMENTS)).ok()
}
