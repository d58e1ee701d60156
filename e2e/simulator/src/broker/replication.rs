//! The host's side of the replica's contract: its effects, and the links between brokers.

use paceline_protocol::control::ToController;
use paceline_protocol::{Moment, PartitionId};
use paceline_replica::{Context, Effect, Origin, Replica, Report, Response, ToFollower, ToLeader};

use super::Broker;
use crate::checkers::{Note, Position};
use crate::disk::Record;
use crate::env::{Event, Node, broker_id, index_of};
use crate::network::{self, Body, Link, Packet};

const REDIAL_MS: u64 = 100;

/// A follower's connection to one leader.
pub struct Upstream {
    pub link: Option<Link>,
    pub heard: Moment,
    dialled: Moment,
}

/// A leader's connection to one follower.
pub struct Downstream {
    pub link: Link,
    origin: Origin,
}

impl Broker<'_> {
    pub(super) fn handle_replication(&mut self, packet: Packet) {
        let Node::Broker(peer) = packet.from else { return };
        let is_upstream = self.process.upstream_links().any(|(_, link)| link == packet.link);
        match packet.body {
            Body::Join(origin) => {
                self.process
                    .downstreams
                    .insert(packet.link, Downstream { link: Link::accept(self.env, &packet), origin });
            }
            Body::ToLeader(id, message) if self.process.downstreams.contains_key(&packet.link) => {
                self.handle_follower(packet.link, peer, id, message);
            }
            Body::ToFollower(id, message, records) if is_upstream => {
                let newest = records.iter().map(|record| record.epoch).max();
                self.drive_with(id, &records, |replica, context, effects| {
                    replica.handle_leader(context, message, newest, effects);
                });
            }
            _ => network::reset(self.env, &packet),
        }
    }

    fn handle_follower(&mut self, link: u64, follower: usize, id: PartitionId, message: ToLeader) {
        let Some(downstream) = self.process.downstreams.get_mut(&link) else { return };
        let opens = matches!(message.report, Report::Open { .. });
        let mut effects = Vec::new();
        let hosted = self.process.replicas.get_mut(&id).zip(self.disk.log(id));
        let taken = hosted.is_some_and(|(hosted, log)| {
            let taken =
                hosted.replica.handle_follower(log.context(self.env.now), downstream.origin, message, &mut effects);
            if taken && opens {
                hosted.routes.insert(follower, link);
            }
            taken
        });
        if !taken {
            let refusal = ToFollower { stamp: message.stamp, response: Response::Refused };
            downstream.link.send(self.env, Body::ToFollower(id, refusal, Vec::new()));
        }
        self.drive(id, |_, _, queued| *queued = effects);
    }

    pub(super) fn handle_link_closed(&mut self, link: u64) {
        let upstream = self.process.upstream_links().find(|(_, id)| *id == link);
        if let Some((leader, _)) = upstream {
            return self.drop_upstream(leader);
        }
        let Some(downstream) = self.process.downstreams.remove(&link) else { return };
        let follower = downstream.origin.broker;
        let routed = self.process.replicas.iter().filter(|(_, it)| it.routes.get(&index_of(follower)) == Some(&link));
        for id in Vec::from_iter(routed.filter(|(_, it)| it.replica.is_leader()).map(|(id, _)| *id)) {
            self.drive(id, |replica, context, effects| replica.handle_link_down(context, follower, effects));
        }
    }

    /// A link belongs to one broker epoch.
    pub(super) fn redial_leaders(&mut self) {
        for (leader, _) in Vec::from_iter(self.process.upstream_links()) {
            self.drop_upstream(leader);
        }
    }

    pub(super) fn watch_leaders(&mut self, answering: u8) {
        let (now, timeout) = (self.env.now, self.env.scenario.session_timeout);
        let mut silent = Vec::new();
        for (leader, upstream) in &mut self.process.upstreams {
            if answering & (1 << leader) != 0 {
                upstream.heard = now;
            } else if upstream.link.is_some() && now.since(upstream.heard.max(upstream.dialled)) > timeout {
                silent.push(*leader);
            }
        }
        silent.into_iter().for_each(|leader| self.drop_upstream(leader));
    }

    pub(super) fn drop_unused_upstreams(&mut self) {
        let replicas = &self.process.replicas;
        let follows = |leader| replicas.values().any(|hosted| hosted.replica.following() == Some(broker_id(leader)));
        let unused = self.process.upstreams.extract_if(.., |leader, _| !follows(*leader));
        unused.filter_map(|(_, upstream)| upstream.link).for_each(|link| link.close(self.env));
    }

    fn drop_upstream(&mut self, leader: usize) {
        let Some(link) = self.process.upstreams.get_mut(&leader).and_then(|upstream| upstream.link.take()) else {
            return;
        };
        link.close(self.env);
        let leader = broker_id(leader);
        let following = self.process.replicas.iter().filter(|(_, hosted)| hosted.replica.following() == Some(leader));
        for id in Vec::from_iter(following.map(|(id, _)| *id)) {
            self.drive(id, |replica, context, effects| replica.handle_link_down(context, leader, effects));
        }
    }

    /// Gives a replica one input, and does all that follows from it.
    pub(super) fn drive(&mut self, id: PartitionId, input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>)) {
        self.drive_with(id, &[], input);
    }

    fn drive_with(
        &mut self,
        id: PartitionId,
        records: &[Record],
        input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>),
    ) {
        let (Some(hosted), Some(log)) = (self.process.replicas.get_mut(&id), self.disk.log(id)) else { return };
        let mut effects = Vec::new();
        input(&mut hosted.replica, log.context(self.env.now), &mut effects);
        while !effects.is_empty() {
            let done = std::mem::take(&mut effects).into_iter().all(|effect| self.carry_out(id, effect, records));
            let (Some(hosted), Some(log)) = (self.process.replicas.get_mut(&id), self.disk.log(id)) else { return };
            if done {
                hosted.replica.handle_log_change(log.context(self.env.now), &mut effects);
            } else {
                hosted.replica.handle_log_failure(self.env.now);
            }
        }
        self.note_position(id);
        self.answer_waiters(id);
        self.report_to_leader(id);
        self.feed_followers(id);
    }

    fn carry_out(&mut self, id: PartitionId, effect: Effect, records: &[Record]) -> bool {
        let (index, env) = (self.index, &mut *self.env);
        let Some((_, log)) = self.disk.logs.get_mut(&id) else { return false };
        if effect != Effect::Append {
            env.trace(format_args!("broker {index} {id} at {}: {effect:?}", log.end()));
        }
        match effect {
            Effect::StartEpoch(epoch) => {
                log.epochs.assign(epoch, log.end());
                let (incarnation, end) = (self.process.incarnation, log.end());
                env.notes.push(Note::Leads { broker: index, partition: id, epoch, incarnation, end });
                env.invite_ambush(id);
            }
            Effect::ReachEpoch(start) => log.epochs.reach(start),
            Effect::InheritEpoch(epoch) => drop(log.epochs.assign(epoch, log.start + -1)),
            Effect::NoteDeletion(deletion) => log.epochs.note_deletion(deletion),
            Effect::SaveEpochs { sync } => log.save_epochs(sync),
            Effect::Append => {
                let epochs =
                    std::iter::once(log.epochs.epoch_below(log.end())).chain(records.iter().map(|it| Some(it.epoch)));
                if !epochs.is_sorted() {
                    return false;
                }
                for record in records {
                    let (offset, after) = (log.end(), log.last().map(|last| last.id));
                    env.notes.push(Note::Copied { broker: index, partition: id, offset, record: *record, after });
                    log.append(env, index, *record);
                }
            }
            Effect::Truncate(to) => {
                env.tally.add("truncations", u64::from(to < log.end()));
                log.truncate(to);
                env.notes.push(Note::Shortened(id));
            }
            Effect::Restart(at) => {
                env.count("logs begun again");
                log.restart(at);
                env.notes.push(Note::Shortened(id));
            }
            Effect::RaiseStart(start) => log.start = log.start.max(start),
            Effect::ChangeIsr(request) => {
                env.invite_ambush(id);
                self.tell_controller(ToController::ChangeIsr(vec![request]));
            }
        }
        true
    }

    fn note_position(&mut self, id: PartitionId) {
        let (Some(hosted), Some(log)) = (self.process.replicas.get_mut(&id), self.disk.log(id)) else { return };
        let unsaved = log.saved_start < log.start || (hosted.syncs_every_write && log.synced_end < log.end());
        if unsaved && !std::mem::replace(&mut hosted.sync_due, true) {
            let longest = if self.env.mishap(self.env.scenario.delays, 300) { 500 } else { 10 };
            self.env.within(longest, Event::Sync { broker: self.index, partition: id });
        }
        let replica = &hosted.replica;
        let position = Position {
            leads: replica.leader_epoch().filter(|_| replica.is_leader()),
            high_watermark: replica.high_watermark(),
            latest_offset: replica.latest_offset(),
            low_watermark: replica.low_watermark(log.context(self.env.now)),
        };
        let before = hosted.noted.replace(position);
        if before != Some(position) {
            let min_isr = self.process.view.as_ref().and_then(|view| view.partition(id)).map_or(0, |it| it.min_isr);
            self.env.notes.push(Note::Moved { broker: self.index, partition: id, before, position, min_isr });
        }
    }

    fn report_to_leader(&mut self, id: PartitionId) {
        let epoch = self.process.epoch(self.index);
        let (Some(hosted), Some(log)) = (self.process.replicas.get_mut(&id), self.disk.log(id)) else { return };
        let now = self.env.now;
        let Some((leader, epoch)) = hosted.replica.following().map(index_of).zip(epoch) else { return };
        if !hosted.replica.has_report(log.context(now)) {
            return;
        }
        let new = Upstream { link: None, heard: now, dialled: Moment(0) };
        let upstream = self.process.upstreams.entry(leader).or_insert(new);
        if upstream.link.is_none() && upstream.dialled.0 + REDIAL_MS <= now.0 {
            let greeting = Body::Join(Origin { broker: broker_id(self.index), epoch });
            upstream.link = Some(Link::dial(self.env, Node::Broker(self.index), Node::Broker(leader), greeting));
            upstream.dialled = now;
        }
        if let Some(link) = &mut upstream.link
            && let Some(report) = hosted.replica.poll_report(log.context(now))
        {
            link.send(self.env, Body::ToLeader(id, report));
        }
    }

    fn feed_followers(&mut self, id: PartitionId) {
        let (Some(hosted), Some(log)) = (self.process.replicas.get_mut(&id), self.disk.log(id)) else { return };
        for (follower, link) in &hosted.routes {
            let Some(downstream) = self.process.downstreams.get_mut(link) else { continue };
            while let Some(message) = hosted.replica.poll_send(log.context(self.env.now), broker_id(*follower)) {
                let (mut records, mut next) = (Vec::new(), log.end());
                if let Response::Progress(progress) = message.response {
                    let waiting = log.tail(progress.from);
                    let longest = if self.env.is_slow(downstream.link.peer) { 3 } else { waiting.len().max(1) };
                    records.extend(waiting.iter().take(self.env.rng.usize(1..=longest)));
                    if progress.throttled {
                        self.env.notes.push(Note::Throttled { leader: self.index, follower: *follower, partition: id });
                    }
                    next = progress.from + records.len() as i64;
                }
                hosted.replica.sent(
                    broker_id(*follower),
                    message.response,
                    next,
                    paceline_replica::THROTTLED_WINDOW / 2,
                );
                downstream.link.send(self.env, Body::ToFollower(id, message, records));
            }
        }
    }
}
