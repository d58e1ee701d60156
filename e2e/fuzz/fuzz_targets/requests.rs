//! Kafka request frames. Whatever decodes must encode to something that decodes to the same bytes again.
#![no_main]

use bytes::Bytes;
use paceline_wire::*;

fn encode<R: Request>(request: &R, version: i16) -> Bytes {
    let mut frame = Vec::new();
    encode_request(&mut frame, 0, "", version, request);
    Bytes::from(frame).slice(4..)
}

fn check<R: Request>(body: &Bytes, version: i16) {
    let Ok(request) = decode_request::<R>(body, version) else { return };
    let first = encode(&request, version);
    let mut body = first.clone();
    RequestHeader::decode(&mut body).unwrap();
    assert_eq!(encode(&decode_request::<R>(&body, version).unwrap(), version), first);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut frame = Bytes::copy_from_slice(data);
    let Ok(header) = RequestHeader::decode(&mut frame) else { return };
    let check = match header.api_key {
        ApiKey::Produce => check::<ProduceRequest>,
        ApiKey::Fetch => check::<FetchRequest>,
        ApiKey::ListOffsets => check::<ListOffsetsRequest>,
        ApiKey::Metadata => check::<MetadataRequest>,
        ApiKey::WriteTxnMarkers => check::<WriteTxnMarkersRequest>,
        ApiKey::OffsetCommit => check::<OffsetCommitRequest>,
        ApiKey::OffsetFetch => check::<OffsetFetchRequest>,
        ApiKey::FindCoordinator => check::<FindCoordinatorRequest>,
        ApiKey::JoinGroup => check::<JoinGroupRequest>,
        ApiKey::Heartbeat => check::<HeartbeatRequest>,
        ApiKey::LeaveGroup => check::<LeaveGroupRequest>,
        ApiKey::SyncGroup => check::<SyncGroupRequest>,
        ApiKey::DescribeGroups => check::<DescribeGroupsRequest>,
        ApiKey::ListGroups => check::<ListGroupsRequest>,
        ApiKey::SaslHandshake => check::<SaslHandshakeRequest>,
        ApiKey::ApiVersions => check::<ApiVersionsRequest>,
        ApiKey::CreateTopics => check::<CreateTopicsRequest>,
        ApiKey::DeleteTopics => check::<DeleteTopicsRequest>,
        ApiKey::DeleteRecords => check::<DeleteRecordsRequest>,
        ApiKey::InitProducerId => check::<InitProducerIdRequest>,
        ApiKey::OffsetForLeaderEpoch => check::<OffsetForLeaderEpochRequest>,
        ApiKey::AddPartitionsToTxn => check::<AddPartitionsToTxnRequest>,
        ApiKey::AddOffsetsToTxn => check::<AddOffsetsToTxnRequest>,
        ApiKey::EndTxn => check::<EndTxnRequest>,
        ApiKey::TxnOffsetCommit => check::<TxnOffsetCommitRequest>,
        ApiKey::DescribeAcls => check::<DescribeAclsRequest>,
        ApiKey::DescribeConfigs => check::<DescribeConfigsRequest>,
        ApiKey::AlterConfigs => check::<AlterConfigsRequest>,
        ApiKey::AlterReplicaLogDirs => check::<AlterReplicaLogDirsRequest>,
        ApiKey::DescribeLogDirs => check::<DescribeLogDirsRequest>,
        ApiKey::SaslAuthenticate => check::<SaslAuthenticateRequest>,
        ApiKey::CreatePartitions => check::<CreatePartitionsRequest>,
        ApiKey::DeleteGroups => check::<DeleteGroupsRequest>,
        ApiKey::ElectLeaders => check::<ElectLeadersRequest>,
        ApiKey::IncrementalAlterConfigs => check::<IncrementalAlterConfigsRequest>,
        ApiKey::AlterPartitionReassignments => check::<AlterPartitionReassignmentsRequest>,
        ApiKey::ListPartitionReassignments => check::<ListPartitionReassignmentsRequest>,
        ApiKey::OffsetDelete => check::<OffsetDeleteRequest>,
        ApiKey::ConsumerGroupHeartbeat => check::<ConsumerGroupHeartbeatRequest>,
        ApiKey::DescribeCluster => check::<DescribeClusterRequest>,
        ApiKey::DescribeProducers => check::<DescribeProducersRequest>,
        ApiKey::DescribeTransactions => check::<DescribeTransactionsRequest>,
        ApiKey::ListTransactions => check::<ListTransactionsRequest>,
        ApiKey::DescribeTopicPartitions => check::<DescribeTopicPartitionsRequest>,
        ApiKey::CreateAcls => check::<CreateAclsRequest>,
        ApiKey::DeleteAcls => check::<DeleteAclsRequest>,
        ApiKey::DescribeClientQuotas => check::<DescribeClientQuotasRequest>,
        ApiKey::AlterClientQuotas => check::<AlterClientQuotasRequest>,
        ApiKey::DescribeUserScramCredentials => check::<DescribeUserScramCredentialsRequest>,
        ApiKey::AlterUserScramCredentials => check::<AlterUserScramCredentialsRequest>,
        ApiKey::DescribeQuorum => check::<DescribeQuorumRequest>,
        ApiKey::ConsumerGroupDescribe => check::<ConsumerGroupDescribeRequest>,
        ApiKey::ListConfigResources => check::<ListConfigResourcesRequest>,
    };
    check(&frame, header.api_version);
});
