//! One mirror on one broker: gives each partition that it leads to the fetcher for that partition's leader at the source.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline_mirror::Layout;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::{Edit, Source};
use paceline_protocol::{PartitionId, TopicId};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::fetcher::{self, Assigned, Assignment, Shared};
use super::source::Client;
use super::{Mirrors, RETRY_AFTER};
use crate::platform::token_bucket::TokenBucket;
use crate::platform::{Pool, Task, clock};
use crate::replicas::view::{LocalTopic, View};

/// A leader that has fallen silent is noticed by this, long before a fetch from it times out.
const LAYOUT_INTERVAL: Duration = Duration::from_secs(3);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const THROTTLE_BURST: Duration = Duration::from_millis(500);

type Fetchers = BTreeMap<i32, (Endpoint, watch::Sender<Arc<Assignment>>, Task<()>)>;

pub async fn run(mirrors: Arc<Mirrors>, name: String, source: Source) {
    let throttle = Mutex::new(TokenBucket::empty(THROTTLE_BURST, Instant::now().into_std()));
    let (layout_is_stale, has_edits) = (Notify::new(), Notify::new());
    let shared = Arc::new(Shared { mirrors, name, source, throttle, fetchers: 1.into(), layout_is_stale, has_edits });
    tokio::join!(assign(&shared), record_edits(&shared));
}

/// The topics that this mirror is to copy into, of which this broker leads some partition.
fn led<'a>(view: &'a View, name: &'a str) -> impl Iterator<Item = &'a Arc<LocalTopic>> {
    let linked = view.metadata.topics().filter(move |topic| view.metadata.mirror_of(topic) == Some(name));
    let sound = linked.filter(|topic| topic.link().is_some_and(|link| link.failure.is_none()));
    let led = sound.filter(|topic| topic.partitions.iter().any(|placed| placed.leader == Some(view.me)));
    led.filter_map(|topic| view.topics.get(&topic.id))
}

async fn assign(shared: &Arc<Shared>) {
    let (cache, platform) = (&shared.mirrors.cache, &shared.mirrors.platform);
    let (mut client, mut applied) = (Client::new(platform.clone(), shared.source.clone()), cache.applied.subscribe());
    let (mut fetchers, mut layout, mut due) = (Fetchers::new(), Layout::default(), Instant::now());
    let mut asked_for = Vec::<TopicId>::new();
    loop {
        let (ids, names): (Vec<_>, Vec<_>) =
            led(&cache.view(), &shared.name).map(|local| (local.topic.id, local.topic.name.to_string())).unzip();
        let mut problem = None;
        if !ids.is_empty() && (due <= Instant::now() || ids != asked_for) {
            match client.layout(Some(names)).await {
                Ok(fresh) => (layout, asked_for) = (fresh, ids),
                Err(cause) => problem = Some(cause),
            }
            due = Instant::now() + LAYOUT_INTERVAL;
        }
        let is_whole = distribute(shared, &layout, problem.as_ref(), &mut fetchers);
        if !is_whole || problem.is_some() {
            due = due.min(Instant::now() + RETRY_AFTER);
        }
        sleep(SHORTEST_INTERVAL).await;
        tokio::select! {
            biased;
            () = shared.layout_is_stale.notified() => due = Instant::now(),
            _ = applied.changed() => {}
            () = sleep_until(due), if !fetchers.is_empty() || !is_whole => {}
        }
    }
}

/// False if some partition has no leader at the source.
fn distribute(shared: &Arc<Shared>, layout: &Layout, problem: Option<&String>, fetchers: &mut Fetchers) -> bool {
    let (view, mut is_whole) = (shared.mirrors.cache.view(), true);
    let mut assignments: BTreeMap<i32, Assignment> = BTreeMap::new();
    for (topic, link) in led(&view, &shared.name).filter_map(|local| Some((&local.topic, local.topic.link()?))) {
        let original = layout.original(&topic.name, link);
        for (position, (id, placed)) in topic.indexed().take(link.source.partitions).enumerate() {
            let Some(partition) = view.partition(id).filter(|_| placed.leader == Some(view.me)) else { continue };
            if let Some(leader) = original.as_ref().ok().and_then(|original| *original.leaders.get(position)?) {
                let assigned = Assigned { partition: partition.clone(), leader };
                assignments
                    .entry(leader.broker)
                    .or_default()
                    .insert(PartitionId { topic: link.source.id, ..id }, assigned);
            } else {
                let cause =
                    problem.or(original.as_ref().err()).map_or("it has no leader at the source", String::as_str);
                fetcher::with_copier(partition, |copier, _| copier.handle_problem(cause.to_owned(), clock::now()));
                is_whole = false;
            }
        }
    }
    fetchers.retain(|broker, (endpoint, ..)| {
        assignments.contains_key(broker) && layout.brokers.get(broker) == Some(endpoint)
    });
    shared.fetchers.store(assignments.len().max(1), std::sync::atomic::Ordering::Relaxed);
    for (broker, assignment) in assignments {
        let Some(endpoint) = layout.brokers.get(&broker) else { continue };
        let (_, sender, _) = fetchers.entry(broker).or_insert_with(|| {
            let (sender, receiver) = watch::channel(Arc::default());
            let task = fetcher::run(shared.clone(), endpoint.clone(), receiver);
            (endpoint.clone(), sender, shared.mirrors.platform.start(Pool::Network, task))
        });
        sender.send_replace(Arc::new(assignment));
    }
    shared.has_edits.notify_one();
    is_whole
}

/// Sends the copiers' edits to the controller, again and again until it has committed them.
async fn record_edits(shared: &Shared) {
    loop {
        shared.has_edits.notified().await;
        let (view, mut edits) = (shared.mirrors.cache.view(), Vec::new());
        for (local, link) in led(&view, &shared.name).filter_map(|local| Some((local, local.topic.link()?))) {
            for partition in local.partitions.iter().flatten() {
                fetcher::with_copier(partition, |copier, _| edits.extend(copier.edits(link)));
            }
        }
        drop(view);
        let (results, view) = (shared.mirrors.record(&shared.name, &edits).await, shared.mirrors.cache.view());
        for (edit, _) in edits.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            match edit {
                Edit::Checkpoint(id, checkpoint) => view.partition(*id).into_iter().for_each(|partition| {
                    fetcher::with_copier(partition, |copier, _| copier.handle_recorded(*checkpoint));
                }),
                Edit::Fail(id, cause) | Edit::Warn(id, cause) => {
                    let topic = view.metadata.topic(*id).map(|topic| &*topic.name);
                    tracing::warn!(mirror = shared.name, topic, cause, "a mirrored topic differs from its source");
                }
                _ => {}
            }
        }
        drop(view);
        if results.iter().any(Result::is_err) {
            sleep(RETRY_AFTER).await;
            shared.has_edits.notify_one();
        }
    }
}
