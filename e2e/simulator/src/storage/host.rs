//! One broker's volumes, and its process: a log, its replica and the jobs under way.

use std::path::Path;
use std::sync::Arc;

use paceline_log::{Files, Log, LogError, Volume};
use paceline_protocol::control::IsrRequest;
use paceline_protocol::{BrokerId, Moment, Offset, PartitionId, TopicId};
use paceline_replica::{Context, Effect, Replica};
use paceline_storage::Storage;

use super::maintenance::Jobs;
use super::{Env, Result, require};
use crate::disk::Disk;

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
        earliest: log.start(),
        start: log.start(),
        saved_start: saved_start.min(log.start()),
        end: log.end(),
        synced_end: log.synced_end(),
        epochs: log.epochs(),
        purged: log.purged(),
        has_open_transactions: log.has_open_transactions(),
        is_damaged: !log.damage().is_empty(),
    }
}

pub fn id(broker: usize) -> BrokerId {
    BrokerId(broker as i32)
}

/// What outlives a broker's process.
pub struct Machine {
    pub disk: Disk,
    /// What the last process took for durable: its log's start and end.
    pub synced: (Offset, Offset),
    /// Recovery may report a loss or find damage, and be right.
    pub is_excused: bool,
}

impl Machine {
    pub fn new(env: &mut Env) -> Machine {
        Machine { disk: Disk::new(u128::from(env.rng.u32(..)) << 32), synced: Default::default(), is_excused: false }
    }
}

impl Process {
    /// Recovers what the machine holds, which must be all that was synced.
    pub fn start(env: &mut Env, broker: usize, machine: &mut Machine) -> Result<Process> {
        machine.disk.state().now_ms = env.now.0 as i64;
        let files = Files::on(Arc::new(machine.disk.clone()), 4);
        let open = |path| Volume::open(Path::new(path), id(broker), files.clone());
        let mut volumes = [open("/a")?, open("/b")?];
        let mut found = Vec::new();
        for (slot, volume) in volumes.iter().enumerate() {
            for folder in volume.replicas()? {
                match folder.id {
                    Some(_) => found.push((slot, volume.open_log(&folder, env.log_config, &mut |_| {})?)),
                    None => drop(volume.set_aside(&folder)?),
                }
            }
        }
        // A crash in the middle of a move can leave two copies.
        found.sort_by_key(|(_, (log, _))| log.end());
        let (slot, log, lost) = match found.pop() {
            Some((slot, (log, recovery))) => (slot, log, recovery.lost),
            None => (0, volumes[0].create(TOPIC, PARTITION, env.log_config)?, false),
        };
        if let Some((slot, (other, _))) = found.pop() {
            env.note(broker, "moves cut short with two copies");
            volumes[slot].delete(other.path())?;
            machine.disk.state().sync_all();
        }
        volumes.swap(0, slot);
        let is_draft = |path: &Path| path.extension().is_some_and(|extension| extension == "draft");
        let draft = machine.disk.list(log.path())?.into_iter().find(|(path, _)| is_draft(path));
        require(draft.is_none(), "durable", || format!("recovery has left {draft:?}"))?;
        let ((start, end), is_sound) = (machine.synced, !lost && log.damage().is_empty());
        require(log.start() >= start && log.end() >= end && (is_sound || machine.is_excused), "durable", || {
            let found = format!("{}..{}, lost: {lost}, {:?}", log.start(), log.end(), log.damage());
            format!("broker {broker} had synced {start}..{end}, and recovers {found}")
        })?;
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
            let done = effects.drain(..).try_for_each(|effect| self.carry_out(env, effect, batches));
            if let Err(LogError::Full(_)) = done {
                self.replica.handle_log_failure(env.now);
                break;
            }
            done?;
            self.replica.handle_log_change(context(&self.log, self.saved_start, env.now), &mut effects);
        }
        self.log.set_high_watermark(self.replica.high_watermark());
        Ok(output)
    }

    pub fn log_changed(&mut self, env: &mut Env) -> Result {
        self.input(env, &[], |replica, context, effects| replica.handle_log_change(context, effects))
    }

    fn carry_out(&mut self, env: &mut Env, effect: Effect, batches: &[u8]) -> std::result::Result<(), LogError> {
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
                self.saved_start = self.saved_start.min(at);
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
