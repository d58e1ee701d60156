//! DescribeLogDirs, AlterReplicaLogDirs and DescribeProducers, which concern this broker's own replicas.

use std::collections::BTreeMap;

use paceline_protocol::VolumeSlot;
use paceline_protocol::admin::Command;
use paceline_wire::*;

use super::partitions::{command_for_each, select};
use super::{Call, entries, refusal};

pub async fn describe_volumes(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let view = call.view();
    let wanted =
        request.topics.map(|topics| select(&view.metadata, topics.iter().map(|each| (&each.topic, &each.partitions))));
    let mut volumes: BTreeMap<VolumeSlot, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
    for partition in view.partitions().filter(|each| wanted.as_ref().is_none_or(|wanted| wanted.contains(&each.id))) {
        let Ok(state) = partition.lock() else { continue };
        let (slot, bytes, records) =
            (partition.disk.load().slot, state.log.bytes(), state.log.end() - state.log.start());
        let mut list = |slot, bytes: u64, offset_lag, is_future_key| {
            let (partition_index, partition_size) = (partition.id.index, bytes as i64);
            let entry = DescribeLogDirsPartition { partition_index, partition_size, offset_lag, is_future_key };
            volumes.entry(slot).or_default().entry(&*partition.topic).or_default().push(entry);
        };
        list(slot, bytes, 0, false);
        let replica = view.metadata.partition(partition.id).and_then(|assigned| assigned.replica(view.me));
        if let Some(next) = replica.and_then(|replica| replica.next_volume).filter(|next| *next != slot) {
            // A copy goes by bytes, so its lag in offsets is an estimate.
            let share_left = bytes.saturating_sub(state.copied_bytes) as f64 / bytes.max(1) as f64;
            list(next, state.copied_bytes, (records as f64 * share_left) as i64, true);
        }
    }
    let results = call.services.disks.slots().zip(call.services.disks.reports()).map(|(slot, report)| {
        let log_dir = report.path.into();
        if report.id.is_none() {
            return DescribeLogDirsResult { error_code: ErrorCode::KAFKA_STORAGE_ERROR, log_dir, ..Default::default() };
        }
        let topics = volumes.remove(&slot).unwrap_or_default().into_iter();
        DescribeLogDirsResult {
            error_code: ErrorCode::NONE,
            log_dir,
            topics: topics.map(|(name, partitions)| DescribeLogDirsTopic { name: name.into(), partitions }).collect(),
            total_bytes: report.total_bytes as i64,
            usable_bytes: report.free_bytes as i64,
            is_cordoned: false,
        }
    });
    DescribeLogDirsResponse { results: results.collect(), ..Default::default() }
}

pub async fn move_to_volumes(call: Call, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let (view, volumes) = (call.view(), call.services.disks.reports());
    let (mut asked, mut codes) = (Vec::new(), BTreeMap::<Str, BTreeMap<i32, ErrorCode>>::new());
    for (path, topic) in request.dirs.iter().flat_map(|dir| dir.topics.iter().map(|topic| (&dir.path, topic))) {
        let volume = volumes.iter().find(|volume| std::path::Path::new(&volume.path) == std::path::Path::new(&**path));
        for &index in &topic.partitions {
            let assigned = view.metadata.topic_named(&topic.name).and_then(|topic| topic.partition(index));
            let code = match volume {
                None => ErrorCode::LOG_DIR_NOT_FOUND,
                // Kafka's reassignment tool asks before the replica exists, and again on this error.
                Some(_) if assigned.is_some_and(|each| each.replica(view.me).is_none()) => {
                    ErrorCode::REPLICA_NOT_AVAILABLE
                }
                Some(volume) => {
                    asked.push((topic.name.clone(), index, volume.path.clone()));
                    ErrorCode::NONE
                }
            };
            codes.entry(topic.name.clone()).or_default().insert(index, code);
        }
    }
    let answers = command_for_each(&call, asked, |moves| Command::MoveToVolumes { broker: view.me, moves }).await;
    let answers = answers.map_err(|refused| refusal::explain(refused).0);
    let results = codes.into_iter().map(|(topic_name, partitions)| {
        let partitions = partitions.into_iter().map(|(partition_index, code)| {
            let error_code = match &answers {
                _ if code.is_err() => code,
                Ok(answers) => answers
                    .get(&topic_name)
                    .and_then(|topic| topic.get(&partition_index))
                    .map_or(code, |answer| answer.0),
                Err(code) => *code,
            };
            AlterReplicaLogDirPartitionResult { partition_index, error_code }
        });
        AlterReplicaLogDirTopicResult { partitions: partitions.collect(), topic_name }
    });
    AlterReplicaLogDirsResponse { results: results.collect(), throttle_time_ms: 0 }
}

pub async fn describe_producers(call: Call, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let view = call.view();
    let producers = |topic: &str, index| -> Result<Vec<_>, ErrorCode> {
        let state = view.replica(topic, index)?.lock()?;
        let producers = state.log.producers().map(|producer| ProducerState {
            producer_id: producer.id,
            producer_epoch: producer.epoch.into(),
            last_sequence: producer.last_sequence,
            last_timestamp: producer.last_timestamp,
            coordinator_epoch: producer.coordinator_epoch,
            current_txn_start_offset: producer.transaction_start.map_or(-1, |offset| offset.0),
        });
        Ok(producers.collect())
    };
    let mut wanted: BTreeMap<Str, Vec<i32>> = BTreeMap::new();
    request.topics.into_iter().for_each(|topic| wanted.entry(topic.name).or_default().extend(topic.partition_indexes));
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let partitions = entries::distinct(indexes).into_iter().map(|partition_index| {
            let found = producers(&name, partition_index);
            let error_code = found.as_ref().err().copied().unwrap_or_default();
            DescribeProducersPartitionResponse {
                partition_index,
                error_code,
                error_message: None,
                active_producers: found.unwrap_or_default(),
            }
        });
        DescribeProducersTopicResponse { partitions: partitions.collect(), name }
    });
    DescribeProducersResponse { topics: topics.collect(), throttle_time_ms: 0 }
}
