//! Copying topics from other clusters. The rules are in `paceline-mirror`, and this moves their requests and answers.

mod coordinator;
mod copying;
mod fetcher;
mod groups;
mod keys;
mod login;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::admin::{Command, Outcome, Refusal};
use paceline_protocol::mirror::{Edit, MirrorStatus, Source};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{LeaderEpoch, TopicId};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::coordinators::groups::Groups;
use crate::metrics::Metrics;
use crate::platform::{Platform, Pool, Task};
use crate::replicas::MetadataCache;
use crate::replicas::view::View;
use crate::rpc::{ControllerLink, Peers};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// What the mirrors of a broker use.
pub struct Mirrors {
    pub platform: Arc<dyn Platform>,
    pub cache: Arc<MetadataCache>,
    pub controller: Arc<ControllerLink>,
    pub peers: Arc<Peers>,
    pub groups: Arc<Groups>,
    pub metrics: Arc<Metrics>,
    /// By name, on the coordinator.
    pub statuses: Mutex<BTreeMap<String, MirrorStatus>>,
}

/// Keeps a task running for each mirror, and on the coordinator a second one.
pub async fn run(mirrors: Arc<Mirrors>) {
    let mut applied = mirrors.cache.applied.subscribe();
    let mut copying: BTreeMap<String, (Source, Task<()>)> = BTreeMap::new();
    let mut coordinating: BTreeMap<String, Task<()>> = BTreeMap::new();
    let mut settled = BTreeMap::new();
    loop {
        let view = mirrors.cache.view();
        let (declared, is_coordinator) =
            (&view.metadata.declared.mirrors, view.metadata.coordinator() == Some(view.me));
        copying.retain(|name, (source, _)| declared.get(name).is_some_and(|mirror| mirror.source == *source));
        coordinating.retain(|name, _| is_coordinator && declared.contains_key(name));
        mirrors.statuses.lock().retain(|name, _| coordinating.contains_key(name));
        for (name, mirror) in declared {
            copying.entry(name.clone()).or_insert_with(|| {
                let task = copying::run(mirrors.clone(), name.clone(), mirror.source.clone());
                (mirror.source.clone(), mirrors.platform.start(Pool::Network, task))
            });
            if is_coordinator {
                let start = || mirrors.platform.start(Pool::Network, coordinator::run(mirrors.clone(), name.clone()));
                coordinating.entry(name.clone()).or_insert_with(start);
            }
        }
        let is_done = abort_copied_transactions(&view, &mut settled);
        drop(view);
        if is_done {
            let _ = applied.changed().await;
        } else {
            let _ = timeout(RETRY_AFTER, applied.changed()).await;
        }
    }
}

/// Each leader of a promoted partition does this once. False if some could not yet.
fn abort_copied_transactions(view: &View, settled: &mut BTreeMap<(TopicId, i32), LeaderEpoch>) -> bool {
    let (before, mut is_done) = (std::mem::take(settled), true);
    for topic in view.metadata.topics().filter(|topic| topic.settings.mirror.is_some() && topic.link().is_none()) {
        for (id, placed) in topic.indexed().filter(|(_, placed)| placed.leader == Some(view.me)) {
            let abort = || {
                view.partition(id)
                    .is_some_and(|it| it.lock().is_ok_and(|mut it| it.abort_inherited_transactions(0).is_ok()))
            };
            if before.get(&(id.topic, id.index)) == Some(&placed.leader_epoch) || abort() {
                settled.insert((id.topic, id.index), placed.leader_epoch);
            } else {
                is_done = false;
            }
        }
    }
    is_done
}

impl Mirrors {
    pub async fn answer(&self, query: Query) -> Reply {
        let view = self.cache.view();
        match query {
            Query::Mirrors => Reply::Mirrors(self.statuses.lock().values().cloned().collect()),
            Query::MirrorPositions(topics) => {
                let open =
                    topics.iter().filter_map(|id| view.topics.get(id)).flat_map(|it| it.partitions.iter().flatten());
                Reply::MirrorPositions(open.filter_map(|partition| partition.lock().ok()?.mirror_position()).collect())
            }
            Query::CopyOffsets(groups) => self.groups.copy(groups, &view.metadata).await,
            Query::SourceKeys { partition, from, to } => {
                keys::list(self, &view.metadata, partition, from, to).await.map_or_else(Reply::Failed, Reply::Keys)
            }
            other => Reply::Failed(format!("{other:?} is not a question about a mirror")),
        }
    }

    /// A result for each edit.
    async fn record(&self, name: &str, edits: &[Edit]) -> Vec<Result<(), Refusal>> {
        if edits.is_empty() {
            return Vec::new();
        }
        match self.controller.command(Command::EditMirror(name.to_owned(), edits.to_vec())).await {
            Ok(Outcome::Each(results)) => results,
            Ok(_) => Vec::new(),
            Err(refusal) => vec![Err(refusal); edits.len()],
        }
    }
}
