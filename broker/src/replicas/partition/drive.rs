//! Feeding the state machine and carrying out its effects.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use paceline_log::{Log, LogError, RemotePart};
use paceline_protocol::config::TopicConfig;
use paceline_protocol::{BrokerId, Moment, Offset};
use paceline_replica::{Assignment, Context, Effect, Replica};

use super::links::{Limits, Membership};
use super::{Locked, State, log_config};
use crate::platform::log_limit::LogLimit;
use crate::platform::{Pool, block_in_place, clock};

fn context(log: &Log, saved_start: Offset, now: Moment) -> Context<'_> {
    Context {
        now,
        earliest: log.earliest(),
        start: log.start(),
        saved_start,
        end: log.end(),
        synced_end: log.synced_end(),
        epochs: log.epochs(),
        purged: log.purged(),
        has_open_transactions: log.has_open_transactions(),
        is_damaged: !log.damage().is_empty(),
    }
}

impl State {
    pub fn context(&self) -> Context<'_> {
        context(&self.log, self.saved_start, clock::now())
    }

    /// For calls that have no effects.
    pub fn with_replica<T>(&mut self, call: impl FnOnce(&mut Replica, Context<'_>) -> T) -> T {
        call(&mut self.replica, context(&self.log, self.saved_start, clock::now()))
    }
}

impl Locked<'_> {
    /// Gives the state machine one input, and sees to all that follows from it.
    pub fn input<T>(&mut self, input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>) -> T) -> T {
        let (output, _) = self.feed(&[], input);
        self.settle();
        output
    }

    /// Call it after changing the log directly, as by a sync or retention.
    pub fn log_changed(&mut self) {
        self.input(|replica, context, effects| replica.handle_log_change(context, effects));
    }

    /// Takes on what new metadata says. `join` gives a share in the link to a new leader.
    pub fn assign(
        &mut self,
        assignment: &Assignment<'_>,
        config: &Arc<TopicConfig>,
        limits: Limits,
        join: impl FnOnce(BrokerId) -> Membership,
    ) {
        let epoch = self.replica.leader_epoch();
        self.config = config.clone();
        self.may_lack_history =
            assignment.partition.recovered_in.is_some() || assignment.metadata.has_deleted(&self.partition.topic);
        self.log.configure(log_config(config));
        self.assign_upload(assignment);
        let _ = self.feed(&[], |replica, context, effects| replica.handle_metadata(context, assignment, effects));
        self.assign_link(assignment.metadata);
        let is_new_epoch = self.replica.leader_epoch() != epoch;
        self.assign_wait(assignment, is_new_epoch);
        let State { links, replica, watchers, .. } = &mut *self.state;
        links.assign(replica, is_new_epoch, limits, join);
        watchers.wake_all();
        self.settle();
    }

    /// The first half of [`Locked::input`]. `batches` came with a leader's message. Also returns the failure that cut
    /// the effects short, if any did.
    pub fn feed<T>(
        &mut self,
        batches: &[u8],
        input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>) -> T,
    ) -> (T, Result<(), LogError>) {
        let mut effects = Vec::new();
        let output = self.with_replica(|replica, context| input(replica, context, &mut effects));
        while !effects.is_empty() {
            if let Err(error) = effects.drain(..).try_for_each(|effect| self.carry_out(effect, batches)) {
                self.replica.handle_log_failure(clock::now());
                return (output, Err(error));
            }
            self.with_replica(|replica, context| replica.handle_log_change(context, &mut effects));
        }
        (output, Ok(()))
    }

    fn carry_out(&mut self, effect: Effect, batches: &[u8]) -> Result<(), LogError> {
        let (partition, State { log, replica, saved_start, .. }) = (self.partition, &mut *self.state);
        let disk = partition.disk.load();
        match effect {
            Effect::StartEpoch(epoch) => log.start_epoch(epoch),
            Effect::ReachEpoch(start) => log.reach_epoch(start),
            Effect::InheritEpoch(epoch) => log.inherit_epoch(epoch),
            Effect::NoteDeletion(deletion) => log.note_deletion(deletion),
            Effect::SaveEpochs { sync } => disk.check(block_in_place(|| log.save_epochs(sync)))?,
            Effect::Append => disk.write(|| log.append(batches, replica.leader_epoch().unwrap_or_default()))?,
            Effect::Truncate(to) | Effect::Restart(to) => {
                let (from, restart) = (log.end(), matches!(effect, Effect::Restart(_)));
                let remote = (!batches.is_empty()).then(|| RemotePart::unseal(batches)).transpose();
                let remote = remote.map_err(|cause| LogError::Format { path: log.path().to_owned(), cause })?;
                disk.check(block_in_place(|| if restart { log.restart_after(to, remote) } else { log.truncate(to) }))?;
                *saved_start = log.earliest().min(*saved_start);
                partition.shared.metrics.truncations.fetch_add(1, Ordering::Relaxed);
                let reason = if restart {
                    "the leader no longer has all that follows it"
                } else {
                    "it diverges from the leader's"
                };
                static LINES: LogLimit = LogLimit::new();
                if let Some(unlogged) = LINES.admit() {
                    tracing::info!(%partition, %from, %to, reason, unlogged, "truncated a log");
                }
            }
            Effect::RaiseStart(start) => {
                log.set_high_watermark(replica.high_watermark());
                log.raise_start(start);
            }
            Effect::ChangeIsr(request) => partition.shared.controller.change_isr(request),
        }
        Ok(())
    }

    /// The second half of [`Locked::input`]: wakes whoever has something to do now.
    pub fn settle(&mut self) {
        let (partition, state) = (self.partition, &mut *self.state);
        let high_watermark = state.replica.high_watermark();
        state.log.set_high_watermark(high_watermark);
        let context = context(&state.log, state.saved_start, clock::now());
        state.links.wake(partition, &state.replica, context);
        state.watchers.wake_reached(high_watermark);
        if !state.ticking && state.replica.needs_ticks() && !state.links.is_waiting_to_report() {
            state.ticking = true;
            partition.shared.ticker.add(partition);
        }
        if !state.syncing && state.pending_sync().is_some() {
            state.syncing = true;
            partition.shared.platform.spawn(Pool::Network, partition.clone().run_syncs());
        }
    }
}
