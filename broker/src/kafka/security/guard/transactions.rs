//! Guards of the APIs that are about producer IDs and transactions.

use paceline_protocol::users::Operation::*;
use paceline_wire::*;

use super::{
    CLUSTER_DENIED, GROUP_DENIED, Screened, TOPIC_DENIED, TRANSACTION_DENIED, amend, each, strip, topic_verdict, whole,
};

guards! {
    InitProducerIdRequest => |request, rights, _| {
        let (allowed, error_code) = match &request.transactional_id {
            Some(id) => (rights.transaction(Write, id), TRANSACTION_DENIED),
            None => (rights.some_topic(Write) || rights.cluster(IdempotentWrite), CLUSTER_DENIED),
        };
        whole(allowed, || with!(InitProducerIdResponse { error_code, producer_epoch: -1 }))
    };

    AddPartitionsToTxnRequest => |request, rights, _| {
        let owner = rights.transaction(Write, &request.v3_and_below_transactional_id);
        let topics = &request.v3_and_below_topics;
        whole(owner && topics.iter().all(|topic| rights.topic(Write, &topic.name)), || {
            let results_by_topic_v3_and_below = each(topics, |topic| {
                let partition_error_code = match (owner, rights.topic(Write, &topic.name)) {
                    (false, _) => TRANSACTION_DENIED,
                    (true, false) => TOPIC_DENIED,
                    (true, true) => ErrorCode::OPERATION_NOT_ATTEMPTED,
                };
                let results_by_partition = each(&topic.partitions, |&partition_index| {
                    AddPartitionsToTxnPartitionResult { partition_index, partition_error_code }
                });
                AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition }
            });
            with!(AddPartitionsToTxnResponse { results_by_topic_v3_and_below })
        })
    };

    AddOffsetsToTxnRequest => |request, rights, _| {
        let owner = rights.transaction(Write, &request.transactional_id);
        let error_code = if owner { GROUP_DENIED } else { TRANSACTION_DENIED };
        whole(owner && rights.group(Read, &request.group_id), || with!(AddOffsetsToTxnResponse { error_code }))
    };

    EndTxnRequest => |request, rights, _| {
        let refusal = || with!(EndTxnResponse { error_code: TRANSACTION_DENIED });
        whole(rights.transaction(Write, &request.transactional_id), refusal)
    };

    TxnOffsetCommitRequest => |request, rights, version| {
        let (owner, member) = (rights.transaction(Write, &request.transactional_id), rights.group(Read, &request.group_id));
        let verdict = |topic: &TxnOffsetCommitRequestTopic| match (owner, member) {
            (false, _) => TRANSACTION_DENIED,
            (true, false) => GROUP_DENIED,
            (true, true) => topic_verdict(rights, Read, version >= 6, topic.topic_id, &topic.name),
        };
        let denied = strip(&mut request.topics, |topic| verdict(topic).is_ok(), |topic| {
            let error_code = verdict(&topic);
            let partitions = each(topic.partitions, |TxnOffsetCommitRequestPartition { partition_index, .. }| {
                TxnOffsetCommitResponsePartition { partition_index, error_code }
            });
            TxnOffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions }
        });
        if request.topics.is_empty() {
            return Screened::Refused(with!(TxnOffsetCommitResponse { topics: denied }));
        }
        amend(|response: &mut TxnOffsetCommitResponse| response.topics.extend(denied))
    };

    WriteTxnMarkersRequest => |request, rights, _| {
        whole(rights.cluster(Alter), || {
            let markers = each(&request.markers, |marker| {
                let topics = each(&marker.topics, |topic| {
                    let partitions = each(&topic.partition_indexes, |&partition_index| {
                        WritableTxnMarkerPartitionResult { partition_index, error_code: CLUSTER_DENIED }
                    });
                    WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions }
                });
                WritableTxnMarkerResult { producer_id: marker.producer_id, topics }
            });
            WriteTxnMarkersResponse { markers }
        })
    };

    DescribeTransactionsRequest => |request, rights, _| {
        let denied = strip(&mut request.transactional_ids, |id| rights.transaction(Describe, id), |transactional_id| {
            with!(DescribedTransaction { transactional_id, error_code: TRANSACTION_DENIED })
        });
        let rights = rights.clone();
        amend(move |response: &mut DescribeTransactionsResponse| {
            for transaction in &mut response.transaction_states {
                transaction.topics.retain(|topic| rights.topic(Describe, &topic.topic));
            }
            response.transaction_states.extend(denied);
        })
    };

    ListTransactionsRequest => |_, rights, _| {
        let rights = rights.clone();
        amend(move |response: &mut ListTransactionsResponse| {
            response.transaction_states.retain(|one| rights.transaction(Describe, &one.transactional_id));
        })
    };
}
