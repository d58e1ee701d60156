//! Retention by time, and the check that old records go.

use paceline_log::{LogError, Retention};

use super::clients::Producer;
use super::{Env, Result, World, require};

/// Expires some records of one replica. None that is left may be much older than the retention allows.
pub fn step(env: &mut Env, world: &mut World, broker: usize) -> Result {
    // A damaged log needs its peers.
    let has_damage = world.cluster.has_damage();
    let Some(process) = world.cluster.processes[broker].as_mut().filter(|_| !has_damage) else { return Ok(()) };
    // A producer whose batches are deleted may have its retry stored again.
    let retried_since = world.producers.iter().filter_map(Producer::retries_since).min();
    let (now_ms, kept_from) = (env.timestamp(env.now), env.timestamp(retried_since.unwrap_or(env.now)));
    let (start, log) = (process.log.start(), &mut process.log);
    match log.expire(Retention { ms: Some(now_ms - kept_from), bytes: None }, now_ms) {
        Err(LogError::Full(_)) => env.note(broker, "jobs that met a full disk"),
        expired => drop(expired?),
    }
    if log.start() > start {
        env.note(broker, "log starts raised by retention");
    }
    if log.start() < log.end() && log.high_watermark() == log.end() {
        let oldest = world.history.newest.range(..=log.start()).next_back().map_or(0, |(_, newest)| *newest);
        // A segment spans `segment.ms` from its first batch, or from its second if recovery found the first damaged.
        require(kept_from - oldest <= 2 * env.log_config.segment_ms, "retention", || {
            format!("broker {broker} keeps a record from {oldest}, and those before {kept_from} have expired")
        })?;
        env.tally.add("retentions checked", 1);
    }
    process.log_changed(env)
}
