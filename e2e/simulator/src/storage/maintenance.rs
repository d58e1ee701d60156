//! A broker's background work on its log, one step at a time.

use std::sync::Arc;

use paceline_log::{Compaction, CompactionConfig, Done, Expiry, Job, LogError, Recopy, Repaired, Replaced, Transfer};
use paceline_protocol::Offset;

use super::cluster::Cluster;
use super::faults::strike_after_rewrite;
use super::host::{PARTITION, Process, TOPIC, id};
use super::{Env, Result};

type Rewrite = (Compaction, Option<Replaced>);

enum Pass {
    Planned(Job<Compaction>),
    Between(Box<Compaction>),
    Prepared(Job<Rewrite>),
    Written(Done<Rewrite>),
}

#[derive(Default)]
pub struct Jobs {
    pass: Option<Pass>,
    /// The last step has replaced a segment.
    has_rewritten: bool,
    checkpoint: Option<Job<()>>,
    transfer: Option<Transfer>,
    /// With the peer, and its purge version at the beginning.
    recopy: Option<(Recopy, usize, u64)>,
}

pub fn step(env: &mut Env, cluster: &mut Cluster, broker: usize, healing: bool) -> Result {
    let Some(process) = &mut cluster.processes[broker] else { return Ok(()) };
    let is_damaged = !process.log.damage().is_empty();
    let outcome = match env.rng.u8(..12) {
        0 => process.checkpoint(env),
        1 if env.one_in(8) => process.log.roll(),
        1 if env.one_in(2) => process.log.run(process.log.sync()).map(drop),
        2..5 if process.jobs.transfer.is_some() && env.one_in(env.move_pause) => process.go_on_moving(env),
        5..8 if is_damaged => repair(env, cluster, broker),
        // Purges may keep a follower or a repair from finishing, as long as they go on.
        _ if env.compacted && !healing && (env.slow_compactor != Some(broker) || env.one_in(10)) => {
            process.compact(env)
        }
        _ => Ok(()),
    };
    match outcome {
        Err(LogError::Stale) => env.note(broker, "jobs overtaken by a change"),
        Err(LogError::Full(_)) => env.note(broker, "jobs that met a full disk"),
        Err(LogError::Damaged { .. }) if is_damaged => {}
        outcome => outcome?,
    }
    let Some(process) = &mut cluster.processes[broker] else { return Ok(()) };
    process.log_changed(env)?;
    if std::mem::take(&mut process.jobs.has_rewritten) { strike_after_rewrite(env, cluster, broker) } else { Ok(()) }
}

impl Process {
    fn checkpoint(&mut self, env: &mut Env) -> std::result::Result<(), LogError> {
        let late = self.jobs.checkpoint.take();
        if env.one_in(4) {
            self.jobs.checkpoint = Some(self.log.checkpoint().into());
        } else if late.is_none() {
            self.log.run(self.log.checkpoint().into())?;
            self.saved_start = self.log.start();
        }
        late.map_or(Ok(()), |job| self.log.run(job))
    }

    fn compact(&mut self, env: &mut Env) -> std::result::Result<(), LogError> {
        let expiry = Expiry { now_ms: env.now.0 as i64, needed_from: self.replica.needed_from(self.context(env.now)) };
        // As when a follower has made no progress for minutes.
        let expiry = if env.one_in(10) { Expiry::at(expiry.now_ms) } else { expiry };
        let (purged, log) = (self.log.purged(), &mut self.log);
        let mut go_on = |(pass, replaced): Rewrite| {
            self.jobs.has_rewritten = replaced.is_some();
            pass
        };
        self.jobs.pass = match self.jobs.pass.take() {
            None => {
                let Env { max_keys, max_sort_bytes, delete_retention_ms, .. } = *env;
                let config = CompactionConfig {
                    min_dirty_ratio: 0.0,
                    max_keys,
                    max_sort_bytes,
                    delete_retention_ms,
                    ..Default::default()
                };
                log.plan_compaction(config, expiry, Arc::new(|_| true)).map(Pass::Planned)
            }
            Some(Pass::Planned(job)) => {
                let pass = log.run(job)?;
                if pass.has_sorted() {
                    env.note(self.broker, "passes that sorted their keys");
                }
                Some(Pass::Between(pass.into()))
            }
            Some(Pass::Between(pass)) => log.compact(*pass, expiry).map(Pass::Prepared),
            Some(Pass::Prepared(job)) if env.one_in(4) => Some(Pass::Written(job.run())),
            Some(Pass::Prepared(job)) => log.run(job).map(|done| log.compact(go_on(done), expiry))?.map(Pass::Prepared),
            Some(Pass::Written(done)) => Some(Pass::Between(go_on(log.finish(done)?).into())),
        };
        if log.purged() != purged {
            env.note(self.broker, "purges");
        }
        Ok(())
    }

    pub fn scrub(&mut self) -> Result {
        let mut from = Offset(0);
        while let Some(job) = self.log.scrub(from, 1 << 20) {
            from = self.log.run(job)?;
        }
        Ok(())
    }

    pub fn begin_move(&mut self) -> Result {
        match self.volumes[1].begin_transfer(TOPIC, PARTITION) {
            Err(LogError::Full(_)) => {}
            transfer => drop(self.jobs.transfer.get_or_insert(transfer?)),
        }
        Ok(())
    }

    fn go_on_moving(&mut self, env: &mut Env) -> std::result::Result<(), LogError> {
        let Some(mut transfer) = self.jobs.transfer.take() else { return Ok(()) };
        if self.copy_piece(env, &mut transfer)? && !env.one_in(30) {
            self.jobs.transfer = Some(transfer);
            return Ok(());
        }
        transfer.swap(&mut self.log, &self.volumes[0], &self.volumes[1])?;
        self.volumes.swap(0, 1);
        self.jobs.recopy = None;
        env.note(self.broker, "moves between volumes");
        Ok(())
    }

    /// Returns whether there was one.
    fn copy_piece(&mut self, env: &mut Env, transfer: &mut Transfer) -> std::result::Result<bool, LogError> {
        let lookup = transfer.next(&self.log, env.rng.usize(..1000))?;
        let slice = self.log.resolve(lookup)?;
        transfer.write(slice.as_ref()).map(|()| slice.is_some())
    }
}

fn repair(env: &mut Env, cluster: &mut Cluster, broker: usize) -> std::result::Result<(), LogError> {
    let chosen = cluster.processes[broker].as_ref().and_then(|process| Some(process.jobs.recopy.as_ref()?.1));
    let source = chosen.unwrap_or_else(|| env.rng.usize(..cluster.processes.len()));
    let is_in_sync = cluster.partition.isr.contains(&id(source));
    let Ok([Some(process), Some(peer)]) = cluster.processes.get_disjoint_mut([broker, source]) else { return Ok(()) };
    let mut fetch = |from, to| peer.log.sound_batches(from, to).and_then(|job| peer.log.run(job)).ok();
    let recopy = process.jobs.recopy.take().filter(|_| is_in_sync);
    if let Some((mut recopy, _, version)) = recopy {
        if let Some((from, to)) = recopy.wanted() {
            let Some(fetched) = fetch(from, to).filter(|fetched| !fetched.is_empty()) else { return Ok(()) };
            // A few batches at a time, so that both logs change in between.
            let first = paceline_records::batches(&fetched).flatten().take(env.rng.usize(1..20));
            recopy.write(&fetched[..first.map(|batch| batch.bytes.len()).sum()])?;
            process.jobs.recopy = (peer.log.purged().version == version).then_some((recopy, source, version));
        } else if process.copy_piece(env, &mut recopy.transfer)? && env.rng.bool() {
            process.jobs.recopy = Some((recopy, source, version));
        } else {
            recopy.swap(&mut process.log, &process.volumes[0])?;
            env.note(broker, "compacted logs repaired");
        }
        return Ok(());
    }
    let log = &mut process.log;
    if log.seal_damage()? {
        log.run(log.checkpoint().into())?;
    }
    let Some(&damage) = log.damage().first().filter(|_| is_in_sync) else { return Ok(()) };
    let Some(job) = log.repair(damage.from) else { return Ok(()) };
    let mut outcome = log.run(job);
    while let Ok(Repaired::InPart(repair)) = outcome {
        let fetched = fetch(repair.wanted.0, repair.wanted.1);
        outcome = log.run(repair.resume(fetched));
    }
    match outcome {
        Err(LogError::Compacted(_)) => {
            let recopy = Recopy::plan(process.volumes[0].begin_transfer(TOPIC, PARTITION)?, log);
            process.jobs.recopy = Some((recopy, source, peer.log.purged().version));
        }
        outcome => outcome.map(|_| env.note(broker, "segments repaired"))?,
    }
    Ok(())
}
