//! The source's brokers, topics and leaders.

use std::collections::BTreeMap;

use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Link;
use paceline_protocol::{LeaderEpoch, TopicId};
use paceline_wire::{ErrorCode, MetadataResponse};

use crate::explain;

/// One answer to Metadata.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub cluster_id: String,
    pub brokers: BTreeMap<i32, Endpoint>,
    /// Without the internal ones.
    pub topics: BTreeMap<String, Result<RemoteTopic, ErrorCode>>,
}

/// A topic of the source.
#[derive(Clone, Debug)]
pub struct RemoteTopic {
    pub id: TopicId,
    /// By partition.
    pub leaders: Vec<Option<Leader>>,
}

/// The leader of one of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub broker: i32,
    pub epoch: LeaderEpoch,
}

impl From<MetadataResponse> for Layout {
    fn from(response: MetadataResponse) -> Self {
        let brokers = BTreeMap::from_iter(response.brokers.iter().filter_map(|broker| {
            Some((broker.node_id, Endpoint { host: broker.host.to_string(), port: broker.port.try_into().ok()? }))
        }));
        let topics = response.topics.iter().filter(|topic| !topic.is_internal).filter_map(|topic| {
            let mut leaders = vec![None; topic.partitions.len()];
            for partition in
                topic.partitions.iter().filter(|it| brokers.contains_key(&it.leader_id) && it.leader_epoch >= 0)
            {
                let leader = Leader { broker: partition.leader_id, epoch: LeaderEpoch(partition.leader_epoch) };
                *leaders.get_mut(usize::try_from(partition.partition_index).ok()?)? = Some(leader);
            }
            let found = match topic.error_code {
                ErrorCode::NONE if topic.topic_id == 0 => Err(ErrorCode::UNKNOWN_TOPIC_ID),
                ErrorCode::NONE => Ok(RemoteTopic { id: TopicId(topic.topic_id), leaders }),
                code => Err(code),
            };
            Some((topic.name.as_ref()?.to_string(), found))
        });
        let topics = topics.collect();
        Layout { cluster_id: response.cluster_id.unwrap_or_default().to_string(), brokers, topics }
    }
}

impl Layout {
    pub fn topic(&self, name: &str) -> Result<&RemoteTopic, String> {
        match self.topics.get(name) {
            Some(Ok(topic)) => Ok(topic),
            None | Some(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)) => {
                Err("the source has no such topic, or the mirror's user lacks Describe on it".to_owned())
            }
            Some(Err(code)) => Err(explain(*code, "Read on the topic")),
        }
    }

    /// The very topic that `link` names, and no later one of its name.
    pub fn original(&self, name: &str, link: &Link) -> Result<&RemoteTopic, String> {
        if self.cluster_id != link.source.cluster_id {
            let (now, then) = (&self.cluster_id, &link.source.cluster_id);
            return Err(format!("it is a copy from cluster {then:?}, and the source is now cluster {now:?}"));
        }
        match self.topic(name)? {
            topic if topic.id == link.source.id => Ok(topic),
            _ => {
                Err("it has been deleted and created again at the source; delete it here to copy the new one"
                    .to_owned())
            }
        }
    }
}
