//! Elections by comparing logs, for partitions with no replica at hand that is known to be complete.
//!
//! A partition without a leader has a leader epoch of its own. A broker that answers in that epoch takes no more
//! records, so its answer stays true until it restarts or a volume fails, and either gives it a new broker epoch.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use paceline_protocol::admin::UncleanPreview;
use paceline_protocol::config::TopicConfig;
use paceline_protocol::control::{LogEnd, ToBroker};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::metadata::{Brokers, Partition, Replica};
use paceline_protocol::{BrokerEpoch, BrokerId, Moment, PartitionId, TopicId};

use crate::{Cause, Controller, ElectionKind};

const ASK_AGAIN: Duration = Duration::from_millis(250);

/// What is known of one leaderless partition's logs.
#[derive(Debug)]
pub(crate) struct LogEndQuery {
    pub since: Moment,
    answers: BTreeMap<BrokerId, (BrokerEpoch, LogEnd)>,
    /// When each replica that owes an answer was first and last asked.
    asked: BTreeMap<BrokerId, (Moment, Moment)>,
}

impl Controller {
    pub(crate) fn handle_log_ends(&mut self, broker: BrokerId, ends: &[LogEnd]) {
        let Some(epoch) = self.draft.brokers.get(&broker).map(|known| known.epoch) else { return };
        for end in ends {
            let current = self.draft.partition(end.partition).is_some_and(|partition| {
                partition.leader_epoch == end.leader_epoch && partition.replica(broker).is_some()
            });
            if let Some(query) = self.log_end_queries.get_mut(&end.partition).filter(|_| current) {
                query.answers.insert(broker, (epoch, *end));
                query.asked.remove(&broker);
                self.timers.recovery.by(self.now);
            }
        }
    }

    pub(crate) fn recover(&mut self) {
        self.log_end_queries.retain(|id, _| self.draft.leaderless().contains(id));
        let mut questions = BTreeMap::<BrokerId, Vec<PartitionId>>::new();
        let mut config: Option<(TopicId, TopicConfig)> = None;
        for id in Vec::from_iter(self.draft.leaderless().iter().copied()) {
            let Some(topic) = self.draft.topic(id.topic) else { continue };
            config.take_if(|(cached, _)| *cached != id.topic);
            let (_, config) = config.get_or_insert_with(|| (id.topic, TopicConfig::resolve(&self.draft, topic)));
            if !self.elect_best_log(id, config) {
                self.inquire(id, &mut questions);
            }
        }
        for (broker, partitions) in questions {
            self.tell(broker, ToBroker::AskLogEnds(partitions));
        }
    }

    /// The replicas whose logs have not been seen.
    pub(crate) fn unheard(&self, id: PartitionId, partition: &Partition) -> Brokers {
        partition.brokers().filter(|broker| self.log_end(id, partition, *broker).is_none()).collect()
    }

    pub(crate) fn preview_unclean(&self, id: PartitionId) -> Option<UncleanPreview> {
        let partition = self.draft.partition(id).filter(|partition| partition.leader.is_none())?;
        let best = self.best_log(id, partition, |replica| self.draft.is_available(replica));
        let out_of_reach = |replica: &&Replica| {
            !self.draft.is_available(replica) || self.log_end(id, partition, replica.broker).is_none()
        };
        Some(UncleanPreview {
            partition: id,
            topic: self.name(id).topic.to_string(),
            candidate: best.map(|(replica, end)| (replica.broker, end.end)),
            unheard: partition.replicas.iter().filter(out_of_reach).map(|replica| replica.broker).collect(),
            complete: partition.elr.clone(),
        })
    }

    fn log_end(&self, id: PartitionId, partition: &Partition, broker: BrokerId) -> Option<LogEnd> {
        let (epoch, end) = self.log_end_queries.get(&id)?.answers.get(&broker)?;
        (self.draft.brokers.get(&broker)?.epoch == *epoch && end.leader_epoch == partition.leader_epoch).then_some(*end)
    }

    fn best_log(
        &self,
        id: PartitionId,
        partition: &Partition,
        counts: impl Fn(&Replica) -> bool,
    ) -> Option<(Replica, LogEnd)> {
        let replicas = partition.replicas.iter().filter(|replica| counts(replica));
        let logs = replicas.filter_map(|replica| Some((*replica, self.log_end(id, partition, replica.broker)?)));
        logs.min_by_key(|(replica, log)| {
            (
                Reverse((log.rank, log.end)),
                !self.draft.is_available(replica),
                replica.refilling,
                self.leader_penalty(replica),
            )
        })
    }

    /// Whether the best of the logs seen holds all that any replica still has of what was committed.
    fn has_seen_enough(&self, id: PartitionId, partition: &Partition, config: &TopicConfig) -> bool {
        let unheard = self.unheard(id, partition);
        // What was synced on `copies` replicas is on at least one of any set that leaves out fewer.
        let copies = usize::from(partition.fewest_copies.unwrap_or(partition.min_isr));
        let doubtful = partition.replicas.iter().filter(|it| it.refilling || unheard.contains(&it.broker)).count();
        unheard.is_empty() || (config.syncs_every_write() && doubtful < copies)
    }

    fn elect_best_log(&mut self, id: PartitionId, config: &TopicConfig) -> bool {
        let Some(mut decision) = self.decision(id, Cause::Returned) else { return false };
        let partition = &decision.next;
        let available = |replica: &Replica| self.draft.is_available(replica);
        let best = self.best_log(id, partition, |_| true).filter(|(replica, _)| available(replica));
        let (leader, kind) = match best.filter(|_| self.has_seen_enough(id, partition, config)) {
            // Nothing is left to wait for, but whoever owns the records must hear that they are gone.
            Some((best, log)) if log.rank.is_none() && partition.replicas.iter().all(|replica| replica.refilling) => {
                decision.cause = Cause::DataLost;
                (best.broker, ElectionKind::Unclean)
            }
            Some((best, _)) => (best.broker, ElectionKind::Recovery),
            None => {
                let commanded = self.is_unclean_election_asked(id);
                let allowed = (commanded || config.unclean_leader_election) && !self.awaits_answer(id, partition);
                let Some((best, _)) = self.best_log(id, partition, available).filter(|_| allowed) else { return false };
                decision.cause = if commanded { Cause::Command } else { Cause::Config };
                (best.broker, ElectionKind::Unclean)
            }
        };
        if let Some(deletion) = self.deletion_missed_by(leader, id, partition) {
            decision.next.missed_deletion = Some(Box::new(deletion));
        }
        // The others follow the new leader's log from here on, whatever they held.
        decision.next.elr.clear();
        if kind == ElectionKind::Unclean {
            decision.next.fewest_copies = Some(1);
        }
        decision.elect(leader, kind);
        self.decide(decision);
        true
    }

    /// The best log need not be the one that starts latest.
    fn deletion_missed_by(&self, leader: BrokerId, id: PartitionId, partition: &Partition) -> Option<EpochOffset> {
        let known_to = |broker: BrokerId| self.log_end(id, partition, broker)?.deletion;
        let applied = known_to(leader).max(partition.missed_deletion.as_deref().copied());
        partition.brokers().filter_map(known_to).max().filter(|latest| Some(*latest) > applied)
    }

    /// Even an unclean election waits a little for the replicas that are within reach.
    fn awaits_answer(&self, id: PartitionId, partition: &Partition) -> bool {
        let unheard = self.unheard(id, partition);
        self.candidates(partition, &unheard).any(|replica| {
            let asked = self.log_end_queries.get(&id).and_then(|query| query.asked.get(&replica.broker));
            asked.is_none_or(|(first, _)| self.now.since(*first) < self.config.session_timeout)
        })
    }

    fn inquire(&mut self, id: PartitionId, questions: &mut BTreeMap<BrokerId, Vec<PartitionId>>) {
        let Some(partition) = self.draft.partition(id) else { return };
        let unheard = self.unheard(id, partition);
        let owing = Brokers::from_iter(self.candidates(partition, &unheard).map(|replica| replica.broker));
        let (now, is_stuck) = (self.now, self.is_commit_stuck());
        let new = || LogEndQuery { since: now, answers: BTreeMap::new(), asked: BTreeMap::new() };
        let query = self.log_end_queries.entry(id).or_insert_with(new);
        query.asked.retain(|broker, _| owing.contains(broker));
        for broker in owing {
            let asked = query.asked.get(&broker).copied();
            if !is_stuck && asked.is_none_or(|(_, last)| now.since(last) >= ASK_AGAIN) {
                query.asked.insert(broker, (asked.map_or(now, |(first, _)| first), now));
                questions.entry(broker).or_default().push(id);
            }
            self.timers.recovery.by(now + ASK_AGAIN);
        }
    }
}
