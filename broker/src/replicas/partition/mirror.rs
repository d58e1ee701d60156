//! A partition that is copied from another cluster: its [`Copier`], and carrying out what that decides.

use std::sync::Arc;

use paceline_mirror::{Copier, Copy, Fetched, LocalLog, OpenTransaction, Probe, RetentionRule, Step};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::mirror::{Link, Position};
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_replica::Admission;

use super::{Locked, State};
use crate::platform::clock;

/// What a replica of a mirrored topic keeps, also after its promotion.
pub struct Mirrored {
    pub link: Arc<Link>,
    pub retention: RetentionRule,
    /// On the leader, until the promotion.
    pub copier: Option<Copier>,
}

impl State {
    /// None unless it follows a source, and so takes no writes.
    pub fn following(&self) -> Option<&Mirrored> {
        self.mirror.as_deref().filter(|mirror| mirror.link.promotion.is_none())
    }

    pub fn local_log(&self) -> LocalLog {
        LocalLog { start: self.log.earliest(), high_watermark: self.replica.high_watermark(), end: self.log.end() }
    }

    pub fn copier(&mut self) -> Option<&mut Copier> {
        self.mirror.as_mut()?.copier.as_mut()
    }

    /// Call it once the replica has taken in the same metadata.
    pub(super) fn assign_link(&mut self, metadata: &Metadata) {
        let (id, before) = (self.log.id(), self.mirror.take());
        let Some(link) = metadata.topic(id.topic).and_then(|topic| topic.settings.mirror.clone()) else { return };
        let epoch = self.replica.leader_epoch().filter(|_| self.replica.is_leader() && link.promotion.is_none());
        let copier = epoch.map(|epoch| {
            let kept = before.and_then(|before| before.copier).filter(|copier| copier.epoch() == epoch);
            let last_epoch = self.log.epochs().epoch_below(self.log.end());
            kept.unwrap_or_else(|| Copier::new((id, epoch), self.local_log(), last_epoch, metadata.checkpoints(id)))
        });
        let retention = RetentionRule::new(&metadata.cluster, &link, &self.config);
        self.mirror = Some(Box::new(Mirrored { link, retention, copier }));
    }

    fn open_transactions(&self) -> Vec<OpenTransaction> {
        let producers = self.log.producers_in_transactions().filter_map(|id| self.log.producer(id));
        let open = producers.filter_map(|it| {
            Some(OpenTransaction { producer_id: it.id, producer_epoch: it.epoch, first: it.transaction_start? })
        });
        open.collect()
    }

    /// None unless it leads.
    pub fn mirror_position(&self) -> Option<Position> {
        let copier = self.mirror.as_ref().and_then(|mirror| mirror.copier.as_ref());
        self.replica.is_leader().then(|| Position {
            partition: self.log.id(),
            high_watermark: self.replica.high_watermark(),
            end: self.log.end(),
            validated: copier.and_then(Copier::validated).filter(|_| self.start_to_follow().is_none()),
            problem: copier.and_then(Copier::problem).cloned(),
        })
    }

    fn start_to_follow(&self) -> Option<Offset> {
        let mirror = self.following().filter(|mirror| mirror.retention.follows_start)?;
        let start = mirror.copier.as_ref()?.source_start().min(self.replica.high_watermark());
        (start > self.log.earliest()).then_some(start)
    }
}

impl Locked<'_> {
    /// What to ask the source's leader of `source_epoch`.
    pub fn next_step(&mut self, source_epoch: LeaderEpoch) -> Step {
        if let Some(start) = self.start_to_follow() {
            self.input(|replica, context, effects| replica.handle_deletion(context, start, effects));
        }
        let (log, admission, now) = (self.local_log(), self.replica.admit(true), clock::now());
        let Some(copier) = self.copier() else { return Step::Pause };
        match admission {
            Admission::Append { .. } => return copier.poll(log, source_epoch, now),
            Admission::NotEnoughReplicas => copier.handle_problem("too few replicas are in sync here".to_owned(), now),
            Admission::Hold | Admission::NotLeader => {}
        }
        Step::Pause
    }

    /// Appends what the copier makes of the source's answer, unless it needs a probe first.
    pub fn copy(&mut self, fetched: Fetched<'_>, vanished: Option<&[OpenTransaction]>) -> Option<Probe> {
        let Admission::Append { epoch, .. } = self.replica.admit(true) else { return None };
        let away_ms = self.log.last_write_ms().map_or(0, |last| clock::wall_ms().saturating_sub(last));
        let was_away = u128::try_from(away_ms).is_ok_and(|away| away > self.config.delete_retention.as_millis());
        let (log, open) = (self.local_log(), self.open_transactions());
        let bytes = match self.copier()?.handle_fetched((log, was_away), &open, vanished, fetched, clock::now()) {
            Copy::Nothing => return None,
            Copy::Probe(probe) => return Some(probe),
            Copy::Append(bytes) => bytes,
        };
        match self.partition.disk.load().write(|| self.state.log.append_copied(&bytes, epoch)) {
            Ok(()) => self.log_changed(),
            Err(error) => self.copier()?.handle_problem(error.to_string(), clock::now()),
        }
        None
    }
}
