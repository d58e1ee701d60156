//! A copy is one history of its source, shows only what that has committed, and lacks nothing unless it was forced.

use std::collections::BTreeMap;
use std::ops::Range;

use paceline_protocol::metadata::Topic;
use paceline_protocol::mirror::{COPIED_PRODUCER_IDS, Link};
use paceline_protocol::{Offset, PartitionId};

use super::history::{Committed, History};
use super::{Note, Scene};
use crate::cluster::env::Env;
use crate::cluster::logs::{self, Content, Kind};
use crate::cluster::machine::Machine;
use crate::cluster::scenario::Mode;
use crate::cluster::source::{KEYED, Source, SourceLog, visibility};

/// The offsets of the source's group, as they were last read here.
#[derive(Default)]
pub struct Mirror(BTreeMap<PartitionId, i64>);

fn original<'a>(source: &'a Source, link: &Link, index: i32) -> Option<&'a SourceLog> {
    source.topics.values().chain(&source.former).find(|it| it.id == link.source.id)?.partitions.get(index as usize)
}

/// While a topic follows, neither its retention nor its cleaner removes what the source would show.
pub fn check_kept(source: &Source, machines: &[Machine], env: &Env) -> Result<(), String> {
    let mut verdict = Ok(());
    for (machine, process) in machines.iter().filter_map(|machine| Some((machine, machine.process.as_ref()?))) {
        machine.enter(env);
        process.broker.inspect_replicas(|state, _, metadata| {
            let (id, start, high_watermark) = (state.log.id(), state.log.start().0, state.log.high_watermark().0);
            let Some((topic, link)) = metadata.topic(id.topic).and_then(|topic| Some((topic, topic.link()?))) else {
                return;
            };
            // It may have been promoted, and only this broker not know yet.
            let Some(log) = original(source, link, id.index).filter(|_| state.replica.is_leader()) else { return };
            if start > log.start && env.scenario.mode != Mode::StoreLoss {
                verdict = Err(format!("{id} starts at {start}, and its source at {}", log.start));
            }
            let is_whole = &*topic.name == KEYED && log.lost_histories.is_empty() && state.log.damage().is_empty();
            let Some(Ok(held)) = is_whole.then(|| logs::read(&mut state.log, Offset(start))) else { return };
            let visible = visibility(&log.history);
            let latest = BTreeMap::from_iter(
                (0..log.history.len())
                    .filter(|at| visible[*at] == Some(true))
                    .map(|at| (log.history[at].key, at as i64)),
            );
            let is_held = |at: i64| held.iter().any(|(offset, _, content)| offset.0 == at && content.kind != Kind::Gap);
            if let Some(at) = latest.into_values().find(|at| (start..high_watermark).contains(at) && !is_held(*at)) {
                verdict = Err(format!("{id} has dropped the record at {at}, which is its key's last at the source"));
            }
        });
    }
    verdict
}

impl Mirror {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        let Note::CopiedOffset { topic, index, offset, leader_epoch } = note else { return Ok(()) };
        let Some(topic) = scene.history.decided.topic_named(topic) else { return Ok(()) };
        let id = PartitionId { topic: topic.id, index: *index };
        self.0.insert(id, *offset);
        match scene.history.committed(id).map(|history| history.end().0) {
            _ if *leader_epoch != -1 => Err(format!("the offset in {id} has the leader epoch {leader_epoch}")),
            Some(end) if *offset > end => Err(format!("the group is at {offset} in {id}, which ends at {end}")),
            _ => Ok(()),
        }
    }

    pub fn finish(&self, history: &History, env: &mut Env) -> Result<(), String> {
        let shared = env.source.clone();
        let source = shared.lock();
        let linked = history.decided.topics().filter_map(|topic| Some((topic, topic.settings.mirror.as_ref()?)));
        for (topic, link) in linked {
            let promotion = link.promotion.ok_or_else(|| format!("{} is not promoted", topic.name))?;
            check_failure(&source, topic, link, env)?;
            env.count(if promotion.forced { "promotions by force" } else { "promotions checked" });
            if !promotion.forced && original(&source, link, topic.partitions.len() as i32).is_some() {
                return Err(format!("{} lacks a partition of its source", topic.name));
            }
            for (id, _) in topic.indexed() {
                let Some((committed, log)) = history.committed(id).zip(original(&source, link, id.index)) else {
                    continue;
                };
                let copied =
                    committed.records.iter().rposition(|it| it.epoch < promotion.epoch).map_or(0, |last| last + 1);
                // What the source has deleted is deleted here too. Neither a loss nor a marker there can be seen any more.
                let from = log.start as usize;
                let histories = log.lost_histories.iter().filter(|_| promotion.forced).chain([&log.history]);
                if let Some(causes) =
                    histories.map(|it| differs(committed, from..copied, it)).collect::<Option<Vec<_>>>()
                {
                    return Err(format!("{id} is no history of its source: {causes:#?}"));
                }
                if !promotion.forced {
                    check_whole(committed, copied, log).map_err(|cause| format!("{id} {cause}"))?;
                    let (there, here) =
                        (log.commits.last().map(|offset| log.end().min(*offset)), self.0.get(&id).copied());
                    if there != here && history.is_whole() {
                        return Err(format!("the group is at {here:?} in {id}, and at {there:?} at the source"));
                    }
                }
            }
        }
        Ok(())
    }
}

fn check_failure(source: &Source, topic: &Topic, link: &Link, env: &mut Env) -> Result<(), String> {
    let Some(failure) = &link.failure else { return Ok(()) };
    let has_lost = topic
        .indexed()
        .filter_map(|(id, _)| original(source, link, id.index))
        .any(|log| !log.lost_histories.is_empty());
    let is_ambiguous = failure.contains("no longer shows how");
    env.count(if is_ambiguous { "mirrors failed for lost markers" } else { "mirrors failed" });
    let is_justified = has_lost || is_ambiguous || !source.former.is_empty() || env.scenario.mode == Mode::StoreLoss;
    if is_justified { Ok(()) } else { Err(format!("{} has failed for nothing: {failure}", topic.name)) }
}

/// An abort that the mirror has added shows in what is visible.
fn differs(committed: &Committed, copied: Range<usize>, history: &[Content]) -> Option<String> {
    let visible = visibility(history);
    committed.records[..copied.end].iter().enumerate().skip(copied.start).find_map(|(offset, record)| {
        let (content, original) = (record.content, history.get(offset));
        let is_added =
            content.kind == Kind::Gap || (content.kind == Kind::Abort && content.origin.0 >= COPIED_PRODUCER_IDS);
        if original.is_none() || (!is_added && original != Some(&content)) {
            Some(format!("at {offset} it has {content:?}, not {original:?}"))
        } else {
            let is_resurrected = committed.visible[offset] == Some(true) && visible[offset] != Some(true);
            is_resurrected.then(|| format!("it shows the record at {offset}, which is not committed"))
        }
    })
}

fn check_whole(committed: &Committed, copied: usize, log: &SourceLog) -> Result<(), String> {
    if copied != log.history.len() {
        return Err(format!("was promoted at {copied}, and its source ends at {}", log.end()));
    }
    let visible = visibility(&log.history);
    let lacks = |at: &usize| {
        committed.records[*at].content != log.history[*at] || committed.visible[*at] != visible[*at].or(Some(false))
    };
    log.retained().find(lacks).map_or(Ok(()), |offset| Err(format!("lacks or hides the record at {offset}")))
}
