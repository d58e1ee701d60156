//! The table of APIs and their versions.

use std::ops::RangeInclusive;

use crate::Wire;
use crate::messages::*;

/// The body of a request.
pub trait Request: Wire {
    /// The API that it belongs to.
    const KEY: ApiKey;
    /// What answers it.
    type Response: Response;
}

/// The body of a response.
pub trait Response: Wire {
    /// The API that it belongs to.
    const KEY: ApiKey;
}

macro_rules! apis {
    ($($name:ident = $code:literal, $versions:expr, flexible from $flexible:expr, $request:ident => $response:ident;)*) => {
        /// An API that the codec knows. Its number is `key as i16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(i16)]
        pub enum ApiKey {
            $($name = $code,)*
        }

        impl ApiKey {
            /// Every API, by ascending number.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The API with this number.
            pub fn from_code(code: i16) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// Kafka's name for it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The versions that are served.
            pub fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }

            /// Whether `version` uses compact lengths and tagged fields.
            pub fn is_flexible(self, version: i16) -> bool {
                version >= match self {
                    $(Self::$name => $flexible,)*
                }
            }
        }

        $(
            impl Request for $request {
                const KEY: ApiKey = ApiKey::$name;
                type Response = $response;
            }

            impl Response for $response {
                const KEY: ApiKey = ApiKey::$name;
            }
        )*

        #[cfg(test)]
        pub(crate) fn subjects() -> Vec<crate::tests::Subject> {
            use kafka_protocol::messages as oracle;
            vec![$(crate::tests::Subject::new::<$request, oracle::$request>(),)*]
        }
    };
}

apis! {
    Produce = 0, 3..=13, flexible from 9, ProduceRequest => ProduceResponse;
    Fetch = 1, 4..=18, flexible from 12, FetchRequest => FetchResponse;
    ListOffsets = 2, 1..=11, flexible from 6, ListOffsetsRequest => ListOffsetsResponse;
    Metadata = 3, 0..=13, flexible from 9, MetadataRequest => MetadataResponse;
    OffsetCommit = 8, 2..=10, flexible from 8, OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch = 9, 1..=10, flexible from 6, OffsetFetchRequest => OffsetFetchResponse;
    FindCoordinator = 10, 0..=6, flexible from 3, FindCoordinatorRequest => FindCoordinatorResponse;
    JoinGroup = 11, 0..=9, flexible from 6, JoinGroupRequest => JoinGroupResponse;
    Heartbeat = 12, 0..=4, flexible from 4, HeartbeatRequest => HeartbeatResponse;
    LeaveGroup = 13, 0..=5, flexible from 4, LeaveGroupRequest => LeaveGroupResponse;
    SyncGroup = 14, 0..=5, flexible from 4, SyncGroupRequest => SyncGroupResponse;
    DescribeGroups = 15, 0..=6, flexible from 5, DescribeGroupsRequest => DescribeGroupsResponse;
    ListGroups = 16, 0..=5, flexible from 3, ListGroupsRequest => ListGroupsResponse;
    SaslHandshake = 17, 0..=1, flexible from i16::MAX, SaslHandshakeRequest => SaslHandshakeResponse;
    ApiVersions = 18, 0..=5, flexible from 3, ApiVersionsRequest => ApiVersionsResponse;
    CreateTopics = 19, 2..=7, flexible from 5, CreateTopicsRequest => CreateTopicsResponse;
    DeleteTopics = 20, 1..=6, flexible from 4, DeleteTopicsRequest => DeleteTopicsResponse;
    DeleteRecords = 21, 0..=2, flexible from 2, DeleteRecordsRequest => DeleteRecordsResponse;
    InitProducerId = 22, 0..=5, flexible from 2, InitProducerIdRequest => InitProducerIdResponse;
    OffsetForLeaderEpoch = 23, 2..=4, flexible from 4, OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    AddPartitionsToTxn = 24, 0..=3, flexible from 3, AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    AddOffsetsToTxn = 25, 0..=4, flexible from 3, AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;
    EndTxn = 26, 0..=5, flexible from 3, EndTxnRequest => EndTxnResponse;
    WriteTxnMarkers = 27, 1..=2, flexible from 1, WriteTxnMarkersRequest => WriteTxnMarkersResponse;
    TxnOffsetCommit = 28, 0..=6, flexible from 3, TxnOffsetCommitRequest => TxnOffsetCommitResponse;
    DescribeAcls = 29, 1..=3, flexible from 2, DescribeAclsRequest => DescribeAclsResponse;
    CreateAcls = 30, 1..=3, flexible from 2, CreateAclsRequest => CreateAclsResponse;
    DeleteAcls = 31, 1..=3, flexible from 2, DeleteAclsRequest => DeleteAclsResponse;
    DescribeConfigs = 32, 1..=4, flexible from 4, DescribeConfigsRequest => DescribeConfigsResponse;
    AlterConfigs = 33, 0..=2, flexible from 2, AlterConfigsRequest => AlterConfigsResponse;
    AlterReplicaLogDirs = 34, 1..=2, flexible from 2, AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse;
    DescribeLogDirs = 35, 1..=5, flexible from 2, DescribeLogDirsRequest => DescribeLogDirsResponse;
    SaslAuthenticate = 36, 0..=2, flexible from 2, SaslAuthenticateRequest => SaslAuthenticateResponse;
    CreatePartitions = 37, 0..=3, flexible from 2, CreatePartitionsRequest => CreatePartitionsResponse;
    DeleteGroups = 42, 0..=3, flexible from 2, DeleteGroupsRequest => DeleteGroupsResponse;
    ElectLeaders = 43, 0..=2, flexible from 2, ElectLeadersRequest => ElectLeadersResponse;
    IncrementalAlterConfigs = 44, 0..=1, flexible from 1, IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse;
    AlterPartitionReassignments = 45, 0..=1, flexible from 0, AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;
    ListPartitionReassignments = 46, 0..=0, flexible from 0, ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;
    OffsetDelete = 47, 0..=0, flexible from i16::MAX, OffsetDeleteRequest => OffsetDeleteResponse;
    DescribeClientQuotas = 48, 0..=1, flexible from 1, DescribeClientQuotasRequest => DescribeClientQuotasResponse;
    AlterClientQuotas = 49, 0..=1, flexible from 1, AlterClientQuotasRequest => AlterClientQuotasResponse;
    DescribeUserScramCredentials = 50, 0..=0, flexible from 0, DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse;
    AlterUserScramCredentials = 51, 0..=0, flexible from 0, AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse;
    DescribeQuorum = 55, 0..=2, flexible from 0, DescribeQuorumRequest => DescribeQuorumResponse;
    DescribeCluster = 60, 0..=2, flexible from 0, DescribeClusterRequest => DescribeClusterResponse;
    DescribeProducers = 61, 0..=0, flexible from 0, DescribeProducersRequest => DescribeProducersResponse;
    DescribeTransactions = 65, 0..=0, flexible from 0, DescribeTransactionsRequest => DescribeTransactionsResponse;
    ListTransactions = 66, 0..=2, flexible from 0, ListTransactionsRequest => ListTransactionsResponse;
    ConsumerGroupHeartbeat = 68, 0..=1, flexible from 0, ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;
    ConsumerGroupDescribe = 69, 0..=1, flexible from 0, ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;
    ListConfigResources = 74, 0..=1, flexible from 0, ListConfigResourcesRequest => ListConfigResourcesResponse;
    DescribeTopicPartitions = 75, 0..=0, flexible from 0, DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse;
}

impl ApiKey {
    /// The versions to list in ApiVersions. Produce is listed from 0 although 0 to 2 are refused:
    /// librdkafka before 2.11.1 otherwise stops compressing.
    pub fn advertised_versions(self) -> RangeInclusive<i16> {
        match self {
            Self::Produce => 0..=*self.versions().end(),
            _ => self.versions(),
        }
    }
}
