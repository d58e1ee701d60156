//! One broker's volumes, and its process: a log, its replica and the jobs under way.

use std::path::{Path, PathBuf};

use paceline_log::{Files, Log, LogConfig, Volume};
use paceline_protocol::control::IsrRequest;
use paceline_protocol::{BrokerId, Moment, Offset, PartitionId, TopicId};
use paceline_replica::{Context, Effect, Replica};

use super::maintenance::Jobs;
use super::{Env, Result};

pub const TOPIC: &str = "simulated";
pub const PARTITION: PartitionId = PartitionId { topic: TopicId(1), index: 0 };

pub struct Process {
    pub broker: usize,
    pub jobs: Jobs,
    pub log: Log,
    pub replica: Replica,
    /// The first holds the log.
    pub volumes: [Volume; 2],
    pub saved_start: Offset,
    pub isr_request: Option<IsrRequest>,
}

fn context(log: &Log, saved_start: Offset, now: Moment) -> Context<'_> {
    Context {
        now,
        start: log.start(),
        saved_start: saved_start.min(log.start()),
        end: log.end(),
        synced_end: log.synced_end(),
        epochs: log.epochs(),
        purged: log.purged(),
        has_open_transactions: log.has_open_transactions(),
    }
}

pub fn id(broker: usize) -> BrokerId {
    BrokerId(broker as i32)
}

/// The segment files in a replica's folder, in order.
pub fn segment_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    Ok(paths)
}

impl Process {
    /// Recovers what `home` holds, if anything.
    pub fn start(env: &Env, broker: usize, home: &Path) -> Result<Process> {
        let open = |name| Volume::open(&home.join(name), id(broker), Files::new(4));
        let mut volumes = [open("a")?, open("b")?];
        if !volumes[1].replicas()?.is_empty() {
            volumes.swap(0, 1);
        }
        let config = LogConfig { segment_bytes: env.segment_bytes, segment_ms: i64::MAX };
        let log = match volumes[0].replicas()?.first() {
            Some(folder) => volumes[0].open_log(folder, config, &mut |_| {})?.0,
            None => volumes[0].create(TOPIC, PARTITION, config)?,
        };
        let replica = Replica::new(PARTITION, id(broker), log.high_watermark());
        Ok(Process {
            broker,
            jobs: Jobs::default(),
            saved_start: log.start(),
            log,
            replica,
            volumes,
            isr_request: None,
        })
    }

    pub fn context(&self, now: Moment) -> Context<'_> {
        context(&self.log, self.saved_start, now)
    }

    /// Gives the replica one input, and carries out all that follows from it. `batches` are for [`Effect::Append`].
    pub fn input<T>(
        &mut self,
        env: &mut Env,
        batches: &[u8],
        input: impl FnOnce(&mut Replica, Context<'_>, &mut Vec<Effect>) -> T,
    ) -> Result<T> {
        let mut effects = Vec::new();
        let output = input(&mut self.replica, context(&self.log, self.saved_start, env.now), &mut effects);
        while !effects.is_empty() {
            effects.drain(..).try_for_each(|effect| self.carry_out(env, effect, batches))?;
            self.replica.handle_log_change(context(&self.log, self.saved_start, env.now), &mut effects);
        }
        self.log.set_high_watermark(self.replica.high_watermark());
        Ok(output)
    }

    pub fn log_changed(&mut self, env: &mut Env) -> Result {
        self.input(env, &[], |replica, context, effects| replica.handle_log_change(context, effects))
    }

    fn carry_out(&mut self, env: &mut Env, effect: Effect, batches: &[u8]) -> Result {
        let log = &mut self.log;
        env.say(|| format!("broker {} at {}..{}: {effect:?}", self.broker, log.start(), log.end()));
        match effect {
            Effect::StartEpoch(epoch) => log.start_epoch(epoch),
            Effect::ReachEpoch(start) => log.reach_epoch(start),
            Effect::InheritEpoch(epoch) => log.inherit_epoch(epoch),
            Effect::NoteDeletion(deletion) => log.note_deletion(deletion),
            Effect::SaveEpochs { sync } => log.save_epochs(sync)?,
            Effect::Append => log.append(batches, self.replica.leader_epoch().unwrap_or_default())?,
            Effect::Truncate(to) => {
                env.note(self.broker, "truncations");
                log.truncate(to)?;
            }
            Effect::Restart(at) => {
                env.note(
                    self.broker,
                    if at < log.end() { "logs begun again after a purge" } else { "logs begun again" },
                );
                log.restart_at(at)?;
            }
            Effect::RaiseStart(start) => {
                log.set_high_watermark(self.replica.high_watermark());
                log.raise_start(start);
            }
            Effect::ChangeIsr(request) => self.isr_request = Some(request),
        }
        Ok(())
    }
}
