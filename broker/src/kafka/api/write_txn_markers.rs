//! WriteTxnMarkers, with which `kafka-transactions.sh` aborts a transaction that hangs.
//!
//! Brokers do not use it among themselves. The coordinators are asked first, so that a transaction is aborted in all
//! of its partitions or in none.

use paceline_protocol::transactions::PartitionTransaction;
use paceline_wire::*;

use super::Call;
use super::entries::{code, distinct};
use crate::coordinators::transactions;

pub async fn handle(call: Call, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for marker in &request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for partition_index in distinct(topic.partition_indexes.clone()) {
                let error_code = code(abort(&call, marker, &topic.name, partition_index).await);
                partitions.push(WritableTxnMarkerPartitionResult { partition_index, error_code });
            }
            topics.push(WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions });
        }
        markers.push(WritableTxnMarkerResult { producer_id: marker.producer_id, topics });
    }
    WriteTxnMarkersResponse { markers }
}

async fn abort(call: &Call, marker: &WritableTxnMarker, topic: &str, index: i32) -> Result<(), ErrorCode> {
    if marker.transaction_result {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let log = {
        let view = call.view();
        let state = view.replica(topic, index)?.lock()?;
        state.check_leader()?;
        state.producer_log(marker.producer_id)
    };
    let Some(log) = log else { return Ok(()) };
    if marker.producer_epoch < log.producer.epoch {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
    }
    if marker.coordinator_epoch < log.coordinator_epoch.0 {
        return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    }
    let Some(open) = log.open() else { return Ok(()) };
    let transaction = PartitionTransaction { partition: (topic.into(), index), open, age_ms: 0 };
    transactions::abort(&call.services.transactions, &[transaction]).await
}
