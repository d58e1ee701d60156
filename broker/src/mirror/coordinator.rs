//! One mirror on the coordinator: looks at both clusters every few seconds, and acts on what its [`Tracker`] decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paceline_mirror::{Ends, HeldOffsets, Layout, Observation, Tracker, explain, followed_config};
use paceline_protocol::metadata::{Configs, Metadata};
use paceline_protocol::mirror::{Edit, Mirror, Phase, Position};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{Offset, PartitionId};
use paceline_wire::{DescribeConfigsRequest, DescribeConfigsResource, ErrorCode, LATEST_TIMESTAMP};
use tokio::time::{Instant, sleep, timeout};

use super::source::{self, Client};
use super::{Mirrors, groups};
use crate::platform::clock;

const INTERVAL: Duration = Duration::from_secs(3);
/// While topics are being created or promoted.
const SHORT_INTERVAL: Duration = Duration::from_millis(500);
const CONFIG_INTERVAL: Duration = Duration::from_secs(10);
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a promotion by force waits for each of its last looks at the source.
const FORCE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it goes on trying to store the groups' offsets. Their coordinators may just be starting.
const FORCE_COPY_TIMEOUT: Duration = Duration::from_secs(15);
const FORCE_COPY_PAUSE: Duration = Duration::from_millis(100);
const TOPIC_RESOURCE: i8 = 2;

struct Coordinator {
    mirrors: Arc<Mirrors>,
    name: String,
    client: Client,
    tracker: Tracker,
    offsets: HeldOffsets,
    configs_due: Instant,
}

pub async fn run(mirrors: Arc<Mirrors>, name: String) {
    let mut applied = mirrors.cache.applied.subscribe();
    let mut coordinator = Coordinator {
        client: Client::new(mirrors.platform.clone(), Default::default()),
        tracker: Tracker::new(name.clone()),
        offsets: HeldOffsets::default(),
        configs_due: Instant::now(),
        mirrors: mirrors.clone(),
        name: name.clone(),
    };
    loop {
        let Some(mirror) = applied.borrow_and_update().declared.mirrors.get(&name).cloned() else {
            let _ = applied.changed().await;
            continue;
        };
        if coordinator.client.source != mirror.source {
            coordinator.client = Client::new(mirrors.platform.clone(), mirror.source.clone());
        }
        let has_changed = |metadata: &Arc<Metadata>| metadata.declared.mirrors.get(&name) != Some(&mirror);
        tokio::select! {
            biased;
            _ = async { applied.wait_for(has_changed).await.is_ok() } => {}
            () = async { sleep(coordinator.round(&mirror).await).await } => {}
        }
    }
}

impl Coordinator {
    fn metadata(&self) -> Arc<Metadata> {
        self.mirrors.cache.view().metadata.clone()
    }

    /// Returns the time until the next.
    async fn round(&mut self, mirror: &Mirror) -> Duration {
        let metadata = self.metadata();
        let linked = self.tracker.linked(&metadata, mirror);
        let is_promoting =
            linked.iter().any(|(topic, link)| link.promotion.is_none() && mirror.promote.matches(&topic.name));
        let patience = if is_promoting && mirror.force { FORCE_TIMEOUT } else { Duration::MAX };
        let silent = || "the source does not answer".to_owned();

        let look = timeout(patience, self.look_at_source(&metadata, mirror)).await;
        let mut seen = look.unwrap_or_else(|_| Observation::unreachable(silent()));
        seen.positions = self.positions(&metadata, mirror, seen.layout.as_ref().ok()).await;
        let edits = self.tracker.observe(&metadata, mirror, &seen, clock::now());
        let mut is_busy = is_promoting;
        for (edit, result) in edits.iter().zip(self.mirrors.record(&self.name, &edits).await) {
            match (edit, result) {
                (Edit::Follow { name, .. }, Err(refusal)) => self.tracker.handle_refusal(name, refusal.message),
                (_, result) => is_busy |= result.is_ok(),
            }
        }

        let mut due = self.tracker.promotions(&metadata, mirror, clock::now());
        let (mut is_whole, mut problem) = (false, None);
        if let Ok(layout) = &seen.layout {
            let careful = Vec::from_iter(due.keys().copied().filter(|_| !mirror.force));
            let listing = async {
                let known = if careful.is_empty() {
                    Vec::new()
                } else {
                    groups::known_here(&self.mirrors, &metadata, &careful).await?
                };
                groups::list(&mut self.client, &metadata, (&self.name, mirror), layout, known).await
            };
            let listed = timeout(patience, listing).await;
            match listed.unwrap_or_else(|_| Err(silent())) {
                Ok(listed) => is_whole = self.offsets.handle_listing(listed),
                Err(cause) => problem = Some(cause),
            }
        }
        let high_watermark = |id| seen.positions.get(&id).map(|position| position.high_watermark);
        let arrived = self.offsets.take_arrived(high_watermark, |topic| due.contains_key(&topic));
        let mut running = groups::copy(&self.mirrors, &arrived).await;
        let is_last_round = mirror.force && !due.is_empty();
        let last_try = Instant::now() + FORCE_COPY_TIMEOUT;
        while running.is_err() && is_last_round && Instant::now() < last_try {
            sleep(FORCE_COPY_PAUSE).await;
            running = groups::copy(&self.mirrors, &arrived).await;
        }
        problem = problem.or(running.clone().err());
        if let Some(layout) = seen.layout.as_ref().ok().filter(|_| !due.is_empty() && !mirror.force) {
            let name_of = |id: &_| metadata.topic(*id).map(|topic| &*topic.name);
            let ends = self.ends(layout, due.keys().filter_map(name_of).collect()).await;
            due.retain(|id, _| {
                is_whole && problem.is_none() && name_of(id).is_some_and(|it| self.tracker.is_unchanged(it, &ends))
            });
        }
        let mut promotions = Vec::new();
        for (group, offsets) in running.iter().flatten().filter_map(|group| arrived.get_key_value(group)) {
            let topics =
                BTreeSet::from_iter(offsets.iter().map(|it| it.partition.topic).filter(|id| due.contains_key(id)));
            let warning =
                format!("group {group:.100?} had members here at the promotion, so its offsets were not copied");
            promotions.extend(topics.into_iter().map(|id| Edit::Warn(id, warning.clone())));
        }
        if let Err(cause) = &running {
            let topics = BTreeSet::from_iter(arrived.values().flatten().map(|it| it.partition.topic));
            let warning = format!("groups' offsets may be old or missing: {cause}");
            promotions.extend(due.keys().filter(|id| topics.contains(id)).map(|id| Edit::Warn(*id, warning.clone())));
        }
        promotions.extend(due.into_iter().map(|(id, promotion)| Edit::Promote(id, promotion)));
        problem = problem.or(self
            .mirrors
            .record(&self.name, &promotions)
            .await
            .into_iter()
            .find_map(|it| Some(it.err()?.message)));

        let mut status = self.tracker.status(&self.metadata(), mirror);
        status.problem = status.problem.or(problem);
        let unlisted = mirror.groups.names().filter(|group| is_whole && !self.offsets.is_listed(group));
        status.warnings.extend(
            unlisted.map(|it| format!("the source has no group {it:?}, or the mirror's user lacks Describe on it")),
        );
        // The first look at a new topic comes before its first fetch.
        is_busy |= status.problem.is_none()
            && status.lag == 0
            && status.topics.iter().any(|it| it.phase == Phase::Copying && it.message.is_none());
        let before = self.mirrors.statuses.lock().insert(self.name.clone(), status.clone());
        if let Some(problem) = status.problem.filter(|_| before.is_none_or(|before| before.problem.is_none())) {
            tracing::warn!(mirror = self.name, problem, "a mirror cannot work; retrying");
        }
        if is_busy { SHORT_INTERVAL } else { INTERVAL }
    }

    async fn look_at_source(&mut self, metadata: &Metadata, mirror: &Mirror) -> Observation {
        let names = Vec::from_iter(mirror.topics.names().cloned());
        let names = (names.len() == mirror.topics.0.len()).then_some(names);
        let layout = match self.client.layout(names).await {
            Ok(layout) => layout,
            Err(cause) => return Observation::unreachable(cause),
        };
        let selected = Vec::from_iter(Tracker::selected(mirror, &layout).map(|(name, _)| name.as_str()));
        let is_due = self.configs_due <= Instant::now();
        let wanted = selected.iter().copied().filter(|name| Tracker::wants_config(metadata, mirror, name, is_due));
        let configs = self.configs(metadata, &layout, wanted.collect()).await;
        if is_due && configs.values().all(Result::is_ok) {
            self.configs_due = Instant::now() + CONFIG_INTERVAL;
        }
        let ends = self.ends(&layout, selected).await;
        Observation { layout: Ok(layout), configs, ends, positions: BTreeMap::new() }
    }

    async fn configs(
        &mut self,
        metadata: &Metadata,
        layout: &Layout,
        names: Vec<&str>,
    ) -> BTreeMap<String, Result<Configs, String>> {
        let leaders = names.iter().flat_map(|name| layout.topic(name)).flat_map(|topic| topic.leaders.iter().flatten());
        let mut endpoints =
            leaders.filter_map(|leader| layout.brokers.get(&leader.broker)).chain(layout.brokers.values());
        let Some(endpoint) = endpoints.next().filter(|_| !names.is_empty()).cloned() else { return BTreeMap::new() };
        let resource = |name: &&str| DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: (*name).into(),
            configuration_keys: None,
        };
        let request = DescribeConfigsRequest { resources: names.iter().map(resource).collect(), ..Default::default() };
        let results = match self.client.call(&endpoint, request).await {
            Ok(response) => response.results,
            Err(cause) => return names.iter().map(|name| ((*name).to_owned(), Err(cause.clone()))).collect(),
        };
        let configs = results.iter().map(|result| {
            let config = match result.error_code {
                ErrorCode::NONE => Ok(followed_config(&metadata.cluster, &result.configs)),
                code => Err(explain(code, "DescribeConfigs on the topic")),
            };
            (result.resource_name.to_string(), config)
        });
        configs.collect()
    }

    async fn ends(&mut self, layout: &Layout, names: Vec<&str>) -> Ends {
        let topics =
            Vec::from_iter(names.into_iter().filter_map(|name| Some((name, &layout.topic(name).ok()?.leaders))));
        let mut by_broker: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, leaders) in &topics {
            for (index, leader) in (0..).zip(*leaders).filter_map(|(index, leader)| Some((index, (*leader)?))) {
                by_broker.entry(leader.broker).or_default().push((*name, index, leader));
            }
        }
        let requests = by_broker.iter().filter_map(|(broker, asked)| {
            Some((layout.brokers.get(broker)?.clone(), source::list_offsets(LATEST_TIMESTAMP, asked.iter().copied())))
        });
        let answers = self.client.call_each(requests.collect()).await;
        let failure = answers.iter().find_map(|answer| answer.as_ref().err());
        let listed = answers.iter().flatten().flat_map(|response| &response.topics);
        let listed = BTreeMap::from_iter(
            listed.flat_map(|topic| topic.partitions.iter().map(|it| ((&*topic.name, it.partition_index), it))),
        );
        let end = |name, index| match listed.get(&(name, index)) {
            Some(answer) if answer.error_code.is_err() => Err(explain(answer.error_code, "Read on the topic")),
            Some(answer) => Ok(Offset(answer.offset)),
            None => Err(failure.cloned().unwrap_or_else(|| format!("partition {index} has no leader at the source"))),
        };
        let ends = topics.iter().map(|(name, leaders)| {
            ((*name).to_owned(), (0..).take(leaders.len()).map(|index| end(*name, index)).collect())
        });
        ends.collect()
    }

    /// Of the topics that follow, and of those here that would have to be empty to.
    async fn positions(
        &mut self,
        metadata: &Metadata,
        mirror: &Mirror,
        layout: Option<&Layout>,
    ) -> BTreeMap<PartitionId, Position> {
        let selected = layout
            .into_iter()
            .flat_map(|it| Tracker::selected(mirror, it))
            .filter_map(|(name, _)| metadata.topic_named(name));
        let linked = self.tracker.linked(metadata, mirror).into_iter().map(|(topic, _)| topic);
        let mut by_leader: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for topic in selected.chain(linked).filter(|topic| topic.settings.mirror.is_none() || topic.link().is_some()) {
            for leader in topic.partitions.iter().filter_map(|partition| partition.leader) {
                by_leader.entry(leader).or_default().insert(topic.id);
            }
        }
        let queries = by_leader.into_iter().map(|(leader, topics)| {
            let reply = self.mirrors.peers.ask(metadata, leader, Query::MirrorPositions(topics.into_iter().collect()));
            async move { (leader, timeout(PEER_TIMEOUT, reply).await) }
        });
        let mut positions = BTreeMap::new();
        for (leader, reply) in join_all(Vec::from_iter(queries)).await {
            let Ok(Reply::MirrorPositions(mut led)) = reply else { continue };
            led.retain(|it| metadata.partition(it.partition).is_some_and(|placed| placed.leader == Some(leader)));
            positions.extend(led.into_iter().map(|position| (position.partition, position)));
        }
        positions
    }
}
