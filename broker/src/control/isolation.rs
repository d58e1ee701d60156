//! Noticing that the cluster may have moved on without this broker.
//!
//! A client asks for metadata on a connection that it already has. If its only one is to a broker that is cut off,
//! it is told for ever that this broker leads. With the controller merely down, nothing changes and nothing is wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, TopicId};
use tokio::time::{sleep, timeout};

use crate::broker::Broker;

const INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps [`Broker::out_of_touch`] up to date.
pub async fn watch_isolation(broker: Arc<Broker>) {
    loop {
        sleep(INTERVAL).await;
        let alone = !broker.controller.is_connected() && is_left_behind(&broker).await;
        if !broker.out_of_touch.swap(alone, Ordering::Relaxed) && alone {
            tracing::warn!("no controller or follower confirms that this broker leads; sending clients elsewhere");
        }
    }
}

/// The topic and the other in-sync replicas of some partition that this broker believes it leads.
fn witnesses(broker: &Broker) -> Option<(TopicId, Vec<BrokerId>)> {
    let view = broker.view();
    let (id, partition) =
        view.metadata.partitions().find(|(_, one)| one.leader == Some(broker.id) && one.isr.len() > 1)?;
    Some((id.topic, partition.isr.iter().copied().filter(|member| *member != broker.id).collect()))
}

/// Whether none of those followers answers, or one knows of a later election.
async fn is_left_behind(broker: &Arc<Broker>) -> bool {
    let Some((topic, followers)) = witnesses(broker) else { return false };
    let mut questions = Vec::new();
    for follower in followers {
        questions.push(timeout(ANSWER_TIMEOUT, broker.ask(follower, Query::Replicas(Some(topic)))));
    }
    let answers = join_all(questions).await;
    let (view, mut heard) = (broker.view(), false);
    for answer in answers {
        let Ok(Reply::Replicas(replicas)) = answer else { continue };
        heard = true;
        for theirs in replicas {
            if view.metadata.partition(theirs.partition).is_some_and(|ours| ours.leader_epoch < theirs.leader_epoch) {
                return true;
            }
        }
    }
    !heard
}
