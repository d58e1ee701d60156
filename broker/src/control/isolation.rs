//! Noticing that the cluster may have moved on without this broker.
//!
//! A client asks for metadata on a connection that it already has. If its only one is to a broker that is cut off,
//! it is told for ever that this broker leads. With the controller merely down, nothing changes and nothing is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, TopicId};
use tokio::time::{sleep, timeout};

use super::Control;
use crate::replicas::MetadataCache;
use crate::rpc::Peers;

const INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Sets `out_of_touch` while the broker has no controller, and reason to think that its metadata is stale.
pub async fn watch_isolation(control: Arc<Control>, peers: Arc<Peers>, out_of_touch: Arc<AtomicBool>) {
    loop {
        sleep(INTERVAL).await;
        let alone = !control.controller.is_connected() && is_left_behind(&control.cache, &peers).await;
        if !out_of_touch.swap(alone, Ordering::Relaxed) && alone {
            tracing::warn!("no controller or follower confirms that this broker leads; sending clients elsewhere");
        }
    }
}

/// The topic and the other in-sync replicas of some partition that this broker believes it leads.
fn witnesses(cache: &MetadataCache) -> Option<(TopicId, Vec<BrokerId>)> {
    let view = cache.view();
    let (id, partition) =
        view.metadata.partitions().find(|(_, one)| one.leader == Some(cache.me) && one.isr.len() > 1)?;
    Some((id.topic, partition.isr.iter().copied().filter(|member| *member != cache.me).collect()))
}

/// Whether none of those followers answers, or one knows of a later election.
async fn is_left_behind(cache: &MetadataCache, peers: &Peers) -> bool {
    let Some((topic, followers)) = witnesses(cache) else { return false };
    let mut questions = Vec::new();
    for follower in followers {
        questions
            .push(timeout(ANSWER_TIMEOUT, peers.ask(&cache.view().metadata, follower, Query::Replicas(Some(topic)))));
    }
    let answers = join_all(questions).await;
    let (view, mut heard) = (cache.view(), false);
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
