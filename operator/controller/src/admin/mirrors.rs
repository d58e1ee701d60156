//! Mirrors, and the topics that they copy into.

use std::sync::Arc;

use paceline_protocol::admin::{NewTopic, Outcome, Reason, Refusal};
use paceline_protocol::declared::Change;
use paceline_protocol::metadata::{Configs, Topic, TopicSettings};
use paceline_protocol::mirror::{Checkpoint, Edit, Link, Mirror, Promotion, SourceTopic};
use paceline_protocol::{PartitionId, TopicId};

use super::configs::check_topic;
use super::topics::{Layout, check_name, replication_factor};
use crate::Controller;
use crate::event::Cause;

const MAX_MIRRORS: usize = 32;
/// A replica whose last batch is older than all of them cannot be checked against the source, and fails if it leads.
const KEPT_CHECKPOINTS: usize = 8;

const WARNING_BYTES: usize = 400;

impl Controller {
    pub(super) fn declare_mirror(&mut self, name: String, mut mirror: Mirror) -> Result<(), Refusal> {
        let live = self.draft.declared.mirrors.get(&name);
        if live.is_none() && self.draft.declared.mirrors.len() >= MAX_MIRRORS {
            return Err(Reason::Policy.because(format!("a cluster may have {MAX_MIRRORS} mirrors")));
        }
        (mirror.revision, mirror.deleted) = live.map(|live| (live.revision, live.deleted.clone())).unwrap_or_default();
        if live.is_none_or(|live| **live != mirror) {
            mirror.revision = self.draft.version.sequence.max(mirror.revision) + 1;
            self.draft.change_declared(Change::Mirror(name, Some(Arc::new(mirror))));
            self.relink();
        }
        Ok(())
    }

    pub(super) fn remove_mirror(&mut self, name: String) {
        if self.draft.declared.mirrors.contains_key(&name) {
            self.draft.change_declared(Change::Mirror(name, None));
            self.relink();
        }
    }

    /// Gives each copy that has lost its mirror to another that names it, which can then promote it without its source.
    fn relink(&mut self) {
        let orphans =
            self.draft.topics().filter(|topic| topic.link().is_some() && self.draft.mirror_of(topic).is_none());
        let adopted = orphans.filter_map(|topic| {
            let (name, _) =
                self.draft.declared.mirrors.iter().find(|(_, mirror)| mirror.topics.matches(&topic.name))?;
            Some((topic.id, name.clone()))
        });
        for (id, name) in Vec::from_iter(adopted) {
            let _ = self.edit_link(id, |link| link.mirror = name);
        }
    }

    pub(super) fn edit_mirror(&mut self, name: &str, edits: Vec<Edit>) -> Result<Outcome, Refusal> {
        let mirror = self.draft.declared.mirrors.get(name).cloned();
        let mirror = mirror.ok_or_else(|| Reason::InvalidRequest.because(format!("there is no mirror {name}")))?;
        let results = edits.into_iter().map(|edit| match edit {
            Edit::Follow { name: topic, source, empty } => self.follow((name, &mirror), topic, source, empty),
            Edit::Checkpoint(id, checkpoint) => self.record_checkpoint(id, checkpoint),
            Edit::Fail(id, cause) => self.edit_link(id, |link| link.failure = link.failure.take().or(Some(cause))),
            Edit::Warn(id, warning) => self.edit_link(id, |link| add_warning(link, warning)),
            Edit::NoteLag(id, lag) => self.edit_link(id, |link| link.last_lag = lag),
            Edit::Promote(id, promotion) => self.promote((name, &mirror), id, promotion),
        });
        Ok(Outcome::Each(results.collect()))
    }

    fn follow(
        &mut self,
        (mirror_name, mirror): (&str, &Mirror),
        name: String,
        source: SourceTopic,
        empty: Option<TopicId>,
    ) -> Result<(), Refusal> {
        check_name(&name)?;
        check_topic(&source.config)?;
        if !mirror.topics.matches(&name) || mirror.deleted.contains(&source.id) {
            return Err(Reason::Policy.because(format!("mirror {mirror_name} does not copy {name}")));
        }
        if self.draft.topic_named(&name).is_none() {
            let partitions = Some(i32::try_from(source.partitions).unwrap_or(i32::MAX));
            self.create_topic(NewTopic { name: name.clone(), partitions, ..NewTopic::default() }, None, false)?;
        } else {
            let topic = self.topic_named(&name)?;
            let is_same =
                |link: &Arc<Link>| (&link.source.cluster_id, link.source.id) == (&source.cluster_id, source.id);
            let is_free = self.draft.mirror_of(topic).is_none_or(|other| other == mirror_name);
            let is_adoptable = topic.settings.mirror.is_none() && empty == Some(topic.id);
            if !(is_adoptable || (is_free && topic.link().is_some_and(is_same))) {
                return Err(Reason::TopicExists.because(format!("topic {name} exists here, and is not this copy")));
            }
        }
        let topic = self.topic_named(&name)?.clone();
        let mut link = topic.link().map(|link| Link::clone(link)).unwrap_or_default();
        let is_declared = |key: &String| topic.settings.owner.as_ref().is_some_and(|owner| owner.keys.contains(key));
        let mut config = topic.settings.config.clone();
        config.retain(|key, _| is_declared(key) || !link.source.config.contains_key(key));
        config.extend(source.config.clone().into_iter().filter(|(key, _)| !is_declared(key)));
        self.check_room_for(&name, &config)?;

        let (old, replication_factor) = (topic.partitions.len(), replication_factor(&topic));
        let added = match source.partitions.saturating_sub(old) {
            0 => Vec::new(),
            partitions => self.lay_out(&name, Layout::Planned { partitions, replication_factor }, &config)?,
        };
        let partitions = source.partitions.max(link.source.partitions);
        (link.mirror, link.source) = (mirror_name.to_owned(), SourceTopic { partitions, ..source });
        self.update_settings(
            topic.id,
            TopicSettings { config, mirror: Some(Arc::new(link)), ..topic.settings.clone() },
        );
        self.append_partitions(topic.id, old, added);
        Ok(())
    }

    fn record_checkpoint(&mut self, id: PartitionId, checkpoint: Checkpoint) -> Result<(), Refusal> {
        let (topic, _) = self.linked(id.topic)?;
        if topic.partition(id.index).is_none_or(|partition| partition.leader_epoch != checkpoint.leader_epoch) {
            return Err(Reason::InvalidRequest.because(format!("{} has a later leader", self.name(id))));
        }
        let mut all = self.draft.checkpoints(id).to_vec();
        let same_leader = all.pop_if(|last| last.leader_epoch == checkpoint.leader_epoch);
        if same_leader.is_none_or(|last| last.sequence < checkpoint.sequence) {
            all.push(checkpoint);
            all.drain(..all.len().saturating_sub(KEPT_CHECKPOINTS));
            self.draft.change_declared(Change::Checkpoints(id, all));
        }
        Ok(())
    }

    /// A new leader epoch ends all copying, and tells the batches of the source from those written here.
    fn promote(&mut self, (name, mirror): (&str, &Mirror), id: TopicId, asked: Promotion) -> Result<(), Refusal> {
        let (topic, link) = self.linked(id)?;
        let is_allowed = if asked.forced { mirror.force } else { link.failure.is_none() };
        if link.mirror != name || !mirror.promote.matches(&topic.name) || !is_allowed {
            return Err(Reason::Policy.because(format!("mirror {name} does not promote {}", topic.name)));
        }
        let epochs = topic.indexed().flat_map(|(id, partition)| {
            self.draft.checkpoints(id).iter().map(|it| it.source_epoch).chain([partition.leader_epoch])
        });
        let epoch = epochs.map(|epoch| epoch.next()).fold(asked.epoch, Ord::max);
        self.edit_link(id, |link| link.promotion = Some(Promotion { epoch, ..asked }))?;
        for (id, _) in topic.indexed() {
            self.revise(id, Cause::Config, |partition| partition.leader_epoch = partition.leader_epoch.max(epoch));
        }
        self.draft.change_declared(Change::ForgetCheckpoints(id));
        Ok(())
    }

    /// Call it before the topic is deleted.
    pub(super) fn unlink(&mut self, topic: &Topic) {
        let Some(link) = &topic.settings.mirror else { return };
        self.draft.change_declared(Change::ForgetCheckpoints(topic.id));
        if let Some(mirror) = self.draft.declared.mirrors.get(&link.mirror).filter(|_| link.promotion.is_some()) {
            let mut mirror = Mirror::clone(mirror);
            mirror.deleted.insert(link.source.id);
            self.draft.change_declared(Change::Mirror(link.mirror.clone(), Some(Arc::new(mirror))));
        }
    }

    fn linked(&self, id: TopicId) -> Result<(Arc<Topic>, Link), Refusal> {
        let linked = self.draft.topic(id).and_then(|topic| Some((topic.clone(), Link::clone(topic.link()?))));
        linked.ok_or_else(|| Reason::UnknownTopic.because("the topic has been promoted or deleted"))
    }

    fn edit_link(&mut self, id: TopicId, edit: impl FnOnce(&mut Link)) -> Result<(), Refusal> {
        let (topic, mut link) = self.linked(id)?;
        edit(&mut link);
        self.update_settings(id, TopicSettings { mirror: Some(Arc::new(link)), ..topic.settings.clone() });
        Ok(())
    }
}

fn add_warning(link: &mut Link, warning: String) {
    match &mut link.warning {
        None => link.warning = Some(warning),
        Some(known) if known.len() < WARNING_BYTES && !known.contains(&warning) => *known += &format!("; {warning}"),
        Some(_) => {}
    }
}

/// The config that a topic has from its source, while it follows.
pub(super) fn followed_config(topic: &Topic) -> Configs {
    topic.link().map(|link| link.source.config.clone()).unwrap_or_default()
}

pub(super) fn follows_source(topic: &Topic, what: &str) -> Refusal {
    Reason::Policy.because(format!("topic {} is mirrored, and {what} until it is promoted", topic.name))
}
