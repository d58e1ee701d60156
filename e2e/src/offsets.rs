//! Where partitions end. It is asked over bare connections, since a new librdkafka client takes up to a second.

use std::collections::BTreeMap;
use std::io;

use paceline_wire::{
    LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, MetadataRequest,
    MetadataRequestTopic, READ_COMMITTED,
};

use crate::{Client, Connection, wait_for};

const READ_UNCOMMITTED: i8 = 0;

impl Client {
    /// Waits until every transaction that has records in the topic now has its markers there.
    #[track_caller]
    pub fn wait_for_transactions_to_end(&self, topic: &str) {
        let ends = wait_for(&format!("the ends of {topic}"), || self.ends(topic, READ_UNCOMMITTED));
        wait_for(&format!("the open transactions of {topic} to end"), || match self.ends(topic, READ_COMMITTED) {
            Ok(stable) if ends.iter().all(|(partition, end)| stable.get(partition) >= Some(end)) => Ok(()),
            other => Err(format!("its partitions end at {ends:?}, and are stable up to {other:?}")),
        });
    }

    fn ends(&self, topic: &str, isolation_level: i8) -> io::Result<BTreeMap<i32, i64>> {
        let config = self.config();
        let addresses: Vec<_> = config.get("bootstrap.servers").unwrap().split(',').collect();
        let topics = Some(vec![MetadataRequestTopic { name: Some(topic.into()), ..Default::default() }]);
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        let metadata = Connection::open(fastrand::choice(addresses).unwrap())?.try_call(9, &request)?;
        let found = &metadata.topics[0];
        if !found.error_code.is_ok() {
            return Err(io::Error::other(found.error_code));
        }
        let end = |partition_index, leader| {
            let leader = metadata.brokers.iter().find(|broker| broker.node_id == leader);
            let leader = leader.ok_or_else(|| io::Error::other("a partition has no leader"))?;
            let partitions =
                vec![ListOffsetsPartition { partition_index, timestamp: LATEST_TIMESTAMP, ..Default::default() }];
            let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
            let request = ListOffsetsRequest { replica_id: -1, isolation_level, topics, timeout_ms: 0 };
            let response = Connection::open(&format!("{}:{}", leader.host, leader.port))?.try_call(5, &request)?;
            let answer = &response.topics[0].partitions[0];
            if answer.error_code.is_ok() {
                Ok((partition_index, answer.offset))
            } else {
                Err(io::Error::other(answer.error_code))
            }
        };
        found.partitions.iter().map(|partition| end(partition.partition_index, partition.leader_id)).collect()
    }
}
