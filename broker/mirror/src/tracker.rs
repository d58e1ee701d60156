//! One mirror as a whole: which topics it copies, how far they are, and when they may be promoted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::metadata::{Configs, Metadata, Topic};
use paceline_protocol::mirror::{
    Edit, Link, Mirror, MirrorStatus, Phase, Position, Promotion, SourceTopic, TopicStatus,
};
use paceline_protocol::{LeaderEpoch, Moment, Offset, PartitionId, TopicId};

use crate::copier::HIGHEST_EPOCH;
use crate::{Layout, RemoteTopic};

/// Zero lag does not mean that the writers have gone, so the source's ends have to stand still for this long.
const STILL_FOR: Duration = Duration::from_secs(3);
/// The time left is estimated over this many observations.
const SAMPLES: usize = 8;

/// The ends of each topic's partitions at the source, or why some are unknown.
pub type Ends = BTreeMap<String, Result<Vec<Offset>, String>>;

/// One look at both clusters, taken in the order of the fields.
#[derive(Debug)]
pub struct Observation {
    pub layout: Result<Layout, String>,
    /// For the topics that [`Tracker::wants_config`].
    pub configs: BTreeMap<String, Result<Configs, String>>,
    pub ends: Ends,
    pub positions: BTreeMap<PartitionId, Position>,
}

impl Observation {
    pub fn unreachable(cause: String) -> Self {
        Observation { layout: Err(cause), configs: BTreeMap::new(), ends: Ends::new(), positions: BTreeMap::new() }
    }
}

#[derive(Debug, Default)]
struct Progress {
    /// The topic here that the rest is about.
    id: Option<TopicId>,
    ends: Vec<Offset>,
    ends_since: Moment,
    highest_epoch: LeaderEpoch,
    copied: Option<u64>,
    lag: Option<u64>,
    /// It holds all that the source had at the observation before.
    is_following: bool,
    /// It holds all that the source has, and nothing else.
    is_level: bool,
    problem: Option<String>,
    failure: Option<String>,
}

/// It keeps nothing that is needed for safety, so any broker can start a new one.
#[derive(Debug)]
pub struct Tracker {
    name: String,
    topics: BTreeMap<String, Progress>,
    problem: Option<String>,
    lags: VecDeque<(Moment, u64)>,
}

fn sum(offsets: impl Iterator<Item = Offset>) -> u64 {
    offsets.fold(0, |sum, offset| sum.saturating_add(offset.0.max(0).unsigned_abs()))
}

impl Tracker {
    pub fn new(name: String) -> Self {
        Tracker { name, topics: BTreeMap::new(), problem: None, lags: VecDeque::new() }
    }

    /// The source's topics that the mirror names. A pattern leaves out those that begin with two underscores.
    pub fn selected<'a>(mirror: &'a Mirror, layout: &'a Layout) -> impl Iterator<Item = (&'a String, &'a RemoteTopic)> {
        let found = layout.topics.iter().filter_map(|(name, topic)| Some((name, topic.as_ref().ok()?)));
        found.filter(|(name, topic)| {
            let is_named = mirror.topics.0.contains(*name) || (mirror.topics.matches(name) && !name.starts_with("__"));
            is_named && !mirror.deleted.contains(&topic.id)
        })
    }

    /// With `is_due`, every topic that follows needs its config read again.
    pub fn wants_config(metadata: &Metadata, mirror: &Mirror, name: &str, is_due: bool) -> bool {
        match metadata.topic_named(name).and_then(|topic| topic.settings.mirror.as_ref()) {
            Some(link) => link.promotion.is_none() && (is_due || mirror.promote.matches(name)),
            None => true,
        }
    }

    /// The topics here that are or were copied by this mirror.
    pub fn linked<'a>(&self, metadata: &'a Metadata, mirror: &Mirror) -> Vec<(&'a Arc<Topic>, &'a Arc<Link>)> {
        let linked = metadata.topics().filter_map(|topic| Some((topic, topic.settings.mirror.as_ref()?)));
        linked.filter(|(topic, link)| link.mirror == self.name && mirror.topics.matches(&topic.name)).collect()
    }

    /// Returns what the controller should record.
    pub fn observe(&mut self, metadata: &Metadata, mirror: &Mirror, seen: &Observation, now: Moment) -> Vec<Edit> {
        let is_own = |layout: &&Layout| layout.cluster_id == metadata.cluster.id.to_string();
        let layout = match seen.layout.as_ref() {
            Ok(layout) if is_own(&layout) => Err("the source is this very cluster".to_owned()),
            other => other.map_err(String::clone),
        };
        self.problem = layout.as_ref().err().cloned();
        let linked = self.linked(metadata, mirror).into_iter().map(|(topic, _)| topic.name.to_string());
        let selected = layout.iter().flat_map(|layout| Self::selected(mirror, layout)).map(|(name, _)| name.clone());
        let is_deleted =
            |name: &String| layout.iter().flat_map(|it| it.topic(name)).any(|it| mirror.deleted.contains(&it.id));
        let named = mirror.topics.names().filter(|name| !is_deleted(name)).cloned();
        let names = std::collections::BTreeSet::from_iter(linked.chain(selected).chain(named));
        self.topics.retain(|name, _| names.contains(name));

        let mut edits = Vec::new();
        for name in names {
            let local = metadata.topic_named(&name);
            let id = local.map(|topic| topic.id);
            let mut progress =
                self.topics.remove(&name).filter(|it| it.id == id).unwrap_or(Progress { id, ..Progress::default() });
            (progress.problem, progress.failure, progress.is_level) = (None, None, false);
            if let Ok(layout) = layout {
                match self.follow(metadata, &name, layout, seen) {
                    Ok(edit) => edits.extend(edit),
                    Err(Hindrance::Retried(problem)) => progress.problem = Some(problem),
                    Err(Hindrance::Failed(cause)) => progress.failure = Some(cause),
                }
            }
            if let Some((topic, link)) = local.and_then(|topic| Some((topic, topic.settings.mirror.as_ref()?))) {
                let original = layout.as_ref().ok().and_then(|layout| layout.original(&name, link).ok());
                progress.measure(topic, original, seen, now);
                let last_lag = if original.is_some() { None } else { progress.lag.or(link.last_lag) };
                if link.promotion.is_none() && link.mirror == self.name && last_lag != link.last_lag {
                    edits.push(Edit::NoteLag(topic.id, last_lag));
                }
            }
            self.topics.insert(name, progress);
        }
        self.lags.push_back((now, self.status(metadata, mirror).lag));
        self.lags.drain(..self.lags.len().saturating_sub(SAMPLES));
        edits
    }

    fn follow(
        &self,
        metadata: &Metadata,
        name: &str,
        layout: &Layout,
        seen: &Observation,
    ) -> Result<Option<Edit>, Hindrance> {
        let local = metadata.topic_named(name);
        let link = local.and_then(|topic| topic.settings.mirror.as_ref());
        let other = local.and_then(|topic| metadata.mirror_of(topic)).filter(|other| *other != self.name);
        let remote = match (link, other) {
            (_, Some(other)) => return Err(Hindrance::Failed(format!("mirror {other} copies it already"))),
            (Some(link), _) if link.promotion.is_some() && link.source.cluster_id == layout.cluster_id => {
                return Ok(None);
            }
            (Some(link), _) if link.promotion.is_some() => return Err(Hindrance::Failed(HOLDS_RECORDS.to_owned())),
            (Some(link), _) => layout.original(name, link).map_err(Hindrance::Failed)?,
            (None, _) => layout.topic(name).map_err(Hindrance::Retried)?,
        };
        let mut empty = None;
        if let Some(topic) = local.filter(|_| link.is_none()) {
            let ends = Vec::from_iter(topic.indexed().map(|(id, _)| seen.positions.get(&id).map(|it| it.end)));
            if ends.iter().any(|end| *end > Some(Offset(0))) {
                return Err(Hindrance::Failed(HOLDS_RECORDS.to_owned()));
            } else if ends.contains(&None) {
                return Err(Hindrance::Retried("a topic of its name is here, and not known to be empty".to_owned()));
            }
            empty = Some(topic.id);
        }
        let config = seen.configs.get(name).cloned().transpose().map_err(Hindrance::Retried)?;
        let Some(config) = config.or_else(|| link.map(|link| link.source.config.clone())) else { return Ok(None) };
        let partitions = remote.leaders.len().max(link.map_or(0, |link| link.source.partitions));
        let source = SourceTopic { cluster_id: layout.cluster_id.clone(), id: remote.id, partitions, config };
        let is_recorded = link.is_some_and(|link| link.source == source && link.mirror == self.name);
        Ok((!is_recorded).then(|| Edit::Follow { name: name.to_owned(), source, empty }))
    }

    /// The controller did not record a [`Edit::Follow`].
    pub fn handle_refusal(&mut self, name: &str, cause: String) {
        if let Some(progress) = self.topics.get_mut(name) {
            (progress.problem, progress.is_level) = (Some(cause), false);
        }
    }

    /// The topics that are due for promotion, once their groups' offsets have been copied for the last time.
    pub fn promotions(&self, metadata: &Metadata, mirror: &Mirror, now: Moment) -> BTreeMap<TopicId, Promotion> {
        let due = self.linked(metadata, mirror).into_iter().filter_map(|(topic, link)| {
            let it = self.topics.get(&*topic.name).filter(|it| it.id == Some(topic.id))?;
            let is_settled = it.is_level && now.since(it.ends_since) >= STILL_FOR && link.failure.is_none();
            let epoch = it.highest_epoch.min(HIGHEST_EPOCH).next();
            let promotion = Promotion { epoch, copied: it.copied, lag: it.lag.or(link.last_lag), forced: mirror.force };
            let is_asked = link.promotion.is_none() && mirror.promote.matches(&topic.name);
            (is_asked && (is_settled || mirror.force)).then_some((topic.id, promotion))
        });
        due.collect()
    }

    /// Whether the source's ends, read once more, are those that the promotion rests on.
    pub fn is_unchanged(&self, name: &str, ends: &Ends) -> bool {
        matches!((self.topics.get(name), ends.get(name)), (Some(progress), Some(Ok(ends))) if progress.ends == *ends)
    }

    pub fn status(&self, metadata: &Metadata, mirror: &Mirror) -> MirrorStatus {
        let (mut warnings, mut topics) = (Vec::new(), Vec::new());
        for (name, progress) in &self.topics {
            let topic = metadata.topic_named(name).filter(|topic| progress.id == Some(topic.id));
            let link = topic.and_then(|topic| topic.settings.mirror.as_deref()).filter(|link| match link.promotion {
                Some(_) => progress.failure.is_none(),
                None => link.mirror == self.name,
            });
            topics.push(progress.status(name, link, mirror.promote.matches(name)));
            if let Some((topic, link)) = topic.zip(link) {
                warnings.extend(progress.warnings(topic, link).map(|warning| format!("topic {name}: {warning}")));
            }
        }
        let lags = topics.iter().filter(|topic| topic.phase != Phase::Promoted).filter_map(|topic| topic.lag);
        let lag = lags.fold(0, u64::saturating_add);
        let gain = self.lags.iter().max_by_key(|(_, lag)| lag).zip(self.lags.back());
        let seconds_left = gain.filter(|(most, last)| most.1 > last.1 && lag > 0).map(|(most, last)| {
            (last.0.since(most.0).as_secs_f64() * lag as f64 / (most.1 - last.1) as f64).ceil() as u64
        });
        let (name, revision, problem) = (self.name.clone(), mirror.revision, self.problem.clone());
        MirrorStatus { name, revision, problem, warnings, lag, seconds_left, topics }
    }
}

const HOLDS_RECORDS: &str = "a topic of its name holds records here, and is never overwritten";

enum Hindrance {
    Retried(String),
    Failed(String),
}

impl Progress {
    fn measure(&mut self, topic: &Topic, original: Option<&RemoteTopic>, seen: &Observation, now: Moment) {
        let earlier = self.ends.clone();
        let ends = original.and_then(|_| seen.ends.get(&*topic.name));
        match ends {
            Some(Ok(ends)) if *ends == earlier => {}
            Some(Ok(ends)) => (self.ends, self.ends_since) = (ends.clone(), now),
            _ => self.ends_since = now,
        }
        let leaders = original.map_or(&[][..], |original| &original.leaders);
        self.highest_epoch = leaders.iter().flatten().map(|leader| leader.epoch).fold(self.highest_epoch, Ord::max);
        if topic.link().is_none() {
            return;
        }
        let count = if self.ends.is_empty() { topic.partitions.len() } else { self.ends.len() };
        let positions = (0..).take(count).map(|index| seen.positions.get(&PartitionId { topic: topic.id, index }));
        let problem = ends.and_then(|ends| ends.clone().err());
        let Some(positions) = positions.collect::<Option<Vec<_>>>() else {
            self.problem = self.problem.take().or(problem).or(Some("a partition has no leader here yet".to_owned()));
            self.is_following = false;
            return;
        };
        let stalled =
            positions.iter().find_map(|it| Some(format!("partition {}: {}", it.partition.index, it.problem.as_ref()?)));
        self.problem = self.problem.take().or(problem).or(stalled);
        let behind = |ends: &[Offset]| {
            sum(ends.iter().zip(&positions).map(|(end, it)| Offset(end.0.saturating_sub(it.high_watermark.0))))
        };
        self.copied = Some(sum(positions.iter().map(|it| it.high_watermark)));
        self.lag = (!self.ends.is_empty()).then(|| behind(&self.ends));
        let is_sound = matches!(ends, Some(Ok(_))) && self.problem.is_none() && self.failure.is_none();
        self.is_following = is_sound && behind(if earlier.is_empty() { &self.ends } else { &earlier }) == 0;
        self.is_level = is_sound
            && (positions.iter().zip(&self.ends).zip(leaders)).all(|((it, end), leader)| {
                (it.high_watermark, it.end) == (*end, *end) && it.validated >= leader.map(|leader| leader.epoch)
            });
    }

    fn status(&self, name: &str, link: Option<&Link>, is_promoting: bool) -> TopicStatus {
        let lag = self.lag.or(link.and_then(|link| link.last_lag));
        let failure = link.and_then(|link| link.failure.clone()).or_else(|| self.failure.clone());
        let (phase, lag, message) = match link.and_then(|link| link.promotion) {
            Some(Promotion { forced: false, lag, .. }) => (Phase::Promoted, lag, None),
            Some(Promotion { lag, .. }) => {
                let behind = lag.map_or("it is not known how far behind it was".to_owned(), |lag| {
                    format!("it was last seen to be {lag} records behind")
                });
                (Phase::Promoted, lag, Some(format!("promoted by force; {behind}")))
            }
            None if failure.is_some() => (Phase::Failed, lag, failure),
            None if is_promoting && link.is_some() => {
                let waits = (lag == Some(0)).then(|| "waiting for the source's end to stand still".to_owned());
                (Phase::Promoting, lag, self.problem.clone().or(waits))
            }
            None if self.is_following => (Phase::Following, lag, None),
            None => (Phase::Copying, lag, self.problem.clone()),
        };
        TopicStatus { name: name.to_owned(), phase, lag, message }
    }

    fn warnings(&self, topic: &Topic, link: &Link) -> impl Iterator<Item = String> + use<> {
        let copied = link.promotion.and_then(|promotion| promotion.copied);
        let grown = copied.map(|copied| sum(self.ends.iter().copied()).saturating_sub(copied)).filter(|it| *it > 0);
        let grown = grown.map(|count| format!("the source has {count} offsets that are not here"));
        let (here, there) = (topic.partitions.len(), link.source.partitions);
        let wider = (link.promotion.is_none() && here > there)
            .then(|| format!("it has {here} partitions here and {there} at the source, so keys will move"));
        let failure = link.failure.clone().filter(|_| link.promotion.is_some());
        [failure, link.warning.clone(), grown, wider].into_iter().flatten()
    }
}
