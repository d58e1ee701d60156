//! The source's side of the Kafka protocol. Answers are late, and sometimes lost with their connection.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use paceline_wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::sleep;

use super::{GROUP, KEYED, SharedSource, Source, SourceLog, SourceTopic};

struct Server {
    source: SharedSource,
    broker: i32,
    rng: Rng,
    /// By topic ID and index: what is asked, and the start and end that were last told.
    session: BTreeMap<(u128, i32), (FetchPartition, (i64, i64))>,
}

pub async fn serve(source: SharedSource, broker: i32, rng: Rng, mut stream: DuplexStream) -> Option<()> {
    let mut server = Server { source, broker, rng, session: BTreeMap::new() };
    loop {
        let mut frame = vec![0; stream.read_u32().await.ok()? as usize];
        stream.read_exact(&mut frame).await.ok()?;
        sleep(Duration::from_millis(server.rng.u64(..5))).await;
        let answer = server.answer(frame.into()).await?;
        let is_down = server.source.lock().is_down;
        let is_rough = server.source.lock().is_writing;
        match server.rng.u32(..200) {
            _ if is_down => return None,
            0 if is_rough => return None,
            1..5 if is_rough => sleep(Duration::from_millis(server.rng.u64(..1500))).await,
            _ => sleep(Duration::from_millis(server.rng.u64(..5))).await,
        }
        stream.write_all(&answer).await.ok()?;
    }
}

fn led(topic: Option<&SourceTopic>, index: i32, broker: i32, epoch: i32) -> Result<&SourceLog, ErrorCode> {
    match topic.and_then(|topic| topic.partitions.get(index as usize)) {
        None => Err(ErrorCode::UNKNOWN_TOPIC_ID),
        Some(log) if epoch >= 0 && epoch != log.epoch => Err(ErrorCode::FENCED_LEADER_EPOCH),
        Some(log) if log.leader != broker => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Some(log) => Ok(log),
    }
}

impl Server {
    async fn answer(&mut self, mut frame: Bytes) -> Option<Vec<u8>> {
        let (header, mut out) = (RequestHeader::decode(&mut frame).ok()?, Vec::new());
        let (id, version, broker) = (header.correlation_id, header.api_version, self.broker);
        if header.api_key == ApiKey::Fetch {
            encode_response(&mut out, id, version, &self.fetch(decode_request(&frame, version).ok()?).await);
            return Some(out);
        }
        let source = &*self.source.lock();
        macro_rules! respond {
            ($response:expr) => {
                encode_response(&mut out, id, version, &$response)
            };
        }
        match header.api_key {
            ApiKey::ApiVersions => {
                let api_keys = vec![ApiVersion { api_key: ApiKey::Fetch as i16, min_version: 4, max_version: 13 }];
                respond!(ApiVersionsResponse { api_keys, ..Default::default() });
            }
            ApiKey::Metadata => respond!(metadata(source)),
            ApiKey::ListOffsets => respond!(list_offsets(source, broker, decode_request(&frame, version).ok()?)),
            ApiKey::OffsetForLeaderEpoch => respond!(epoch_ends(source, broker, decode_request(&frame, version).ok()?)),
            ApiKey::DescribeConfigs => respond!(configs(decode_request(&frame, version).ok()?)),
            ApiKey::ListGroups => {
                let groups = (broker == 0).then(|| ListedGroup { group_id: GROUP.into(), ..Default::default() });
                respond!(ListGroupsResponse { groups: groups.into_iter().collect(), ..Default::default() });
            }
            ApiKey::FindCoordinator => {
                let coordinators = vec![Coordinator { key: GROUP.into(), ..Default::default() }];
                respond!(FindCoordinatorResponse { coordinators, ..Default::default() });
            }
            ApiKey::OffsetFetch => respond!(offsets(source)),
            _ => return None,
        }
        Some(out)
    }

    async fn fetch(&mut self, request: FetchRequest) -> FetchResponse {
        let has_session = request.session_epoch >= 0 && self.source.lock().grants_sessions;
        if request.session_epoch > 0 && self.rng.u32(..100) == 0 {
            return FetchResponse { error_code: ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() };
        }
        let mut wanted = if request.session_epoch > 0 { self.session.clone() } else { BTreeMap::new() };
        for topic in &request.topics {
            wanted.extend(topic.partitions.iter().map(|it| ((topic.topic_id, it.partition), (it.clone(), (-1, -1)))));
        }
        for topic in &request.forgotten_topics_data {
            wanted.retain(|(id, index), _| *id != topic.topic_id || !topic.partitions.contains(index));
        }
        let mut waited = 0;
        let responses = loop {
            let responses = Vec::from_iter(wanted.iter_mut().filter_map(|(key, held)| self.read(*key, held)));
            if !responses.is_empty() || waited >= request.max_wait_ms {
                break responses;
            }
            waited += 50;
            sleep(Duration::from_millis(50)).await;
        };
        if has_session {
            self.session = wanted;
        }
        FetchResponse { session_id: has_session.into(), responses, ..Default::default() }
    }

    fn read(
        &mut self,
        (topic_id, index): (u128, i32),
        (asked, told): &mut (FetchPartition, (i64, i64)),
    ) -> Option<FetchableTopicResponse> {
        let source = self.source.lock();
        let topic = source.topics.values().find(|topic| topic.id.0 == topic_id);
        let mut data = FetchPartitionData { partition_index: index, high_watermark: -1, ..Default::default() };
        match led(topic, index, self.broker, asked.current_leader_epoch) {
            Err(code) => data.error_code = code,
            Ok(log) if !(log.start..=log.end()).contains(&asked.fetch_offset) => {
                data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE
            }
            Ok(log) => {
                data.records = Records::Bytes(log.read(asked.fetch_offset, &mut self.rng));
                (data.log_start_offset, data.high_watermark) = (log.start, log.end());
                if std::mem::replace(told, (log.start, log.end())) == *told && data.records.is_empty() {
                    return None;
                }
            }
        }
        Some(FetchableTopicResponse { topic_id, partitions: vec![data], ..Default::default() })
    }
}

fn metadata(source: &Source) -> MetadataResponse {
    let brokers = (0..2).map(|id| MetadataResponseBroker { node_id: id, host: "source".into(), port: id, rack: None });
    let topics = source.topics.iter().map(|(name, topic)| {
        let partitions = (0..).zip(&topic.partitions).map(|(partition_index, log)| MetadataResponsePartition {
            partition_index,
            leader_id: log.leader,
            leader_epoch: log.epoch,
            ..Default::default()
        });
        let (name, partitions) = (Some((*name).into()), partitions.collect());
        MetadataResponseTopic { name, topic_id: topic.id.0, partitions, ..Default::default() }
    });
    let cluster_id = Some("source".into());
    MetadataResponse { brokers: brokers.collect(), cluster_id, topics: topics.collect(), ..Default::default() }
}

fn list_offsets(source: &Source, broker: i32, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let log = led(source.topics.get(&*topic.name), asked.partition_index, broker, asked.current_leader_epoch);
            let offset = log.map_or(-1, |log| if asked.timestamp == -1 { log.end() } else { log.start });
            let (partition_index, error_code) = (asked.partition_index, log.err().unwrap_or(ErrorCode::NONE));
            ListOffsetsPartitionResponse { partition_index, error_code, offset, ..Default::default() }
        });
        ListOffsetsTopicResponse { partitions: partitions.collect(), name: topic.name }
    });
    ListOffsetsResponse { topics: topics.collect(), throttle_time_ms: 0 }
}

fn epoch_ends(source: &Source, broker: i32, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let log = led(source.topics.get(&*topic.topic), asked.partition, broker, asked.current_leader_epoch);
            let (leader_epoch, end_offset) = log.map_or((-1, -1), |log| log.end_of(asked.leader_epoch));
            let error_code = log.err().unwrap_or(ErrorCode::NONE);
            EpochEndOffset { error_code, partition: asked.partition, leader_epoch, end_offset }
        });
        OffsetForLeaderTopicResult { partitions: partitions.collect(), topic: topic.topic }
    });
    OffsetForLeaderEpochResponse { topics: topics.collect(), throttle_time_ms: 0 }
}

/// By these, the copy's own retention and cleaner would remove much more than the source does.
fn configs(request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let results =
        request.resources.into_iter().map(|DescribeConfigsResource { resource_name, resource_type, .. }| {
            let configs = [
                ("cleanup.policy", if &*resource_name == KEYED { "compact" } else { "delete" }),
                ("retention.ms", "1000"),
                ("segment.bytes", "1024"),
                ("delete.retention.ms", "0"),
                ("min.cleanable.dirty.ratio", "0.01"),
            ];
            let configs = configs.map(|(name, value)| DescribeConfigsResourceResult {
                name: name.into(),
                value: Some(value.into()),
                ..Default::default()
            });
            DescribeConfigsResult { resource_name, resource_type, configs: configs.into(), ..Default::default() }
        });
    DescribeConfigsResponse { results: results.collect(), throttle_time_ms: 0 }
}

fn offsets(source: &Source) -> OffsetFetchResponse {
    let topics = source.topics.iter().map(|(name, topic)| {
        let partitions = (0..).zip(&topic.partitions).map(|(partition_index, log)| OffsetFetchResponsePartitions {
            partition_index,
            committed_offset: log.commits.last().copied().unwrap_or(-1),
            committed_leader_epoch: log.epoch,
            ..Default::default()
        });
        OffsetFetchResponseTopics { name: (*name).into(), topic_id: 0, partitions: partitions.collect() }
    });
    let group =
        OffsetFetchResponseGroup { group_id: GROUP.into(), topics: topics.collect(), error_code: ErrorCode::NONE };
    OffsetFetchResponse { groups: vec![group], ..Default::default() }
}
