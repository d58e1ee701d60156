//! What goes wrong. No fault destroys the last copy of a committed record.

use std::io::IoSlice;

use paceline_log::Limits;
use paceline_protocol::Offset;
use paceline_records::HEADER_BYTES;

use super::cluster::Cluster;
use super::host::{Machine, Process, id};
use super::{BROKERS, Env, Result, Violation, World};

pub fn strike(env: &mut Env, world: &mut World) -> Result {
    let (cluster, broker) = (&mut world.cluster, env.rng.usize(..BROKERS));
    let (faulty, disk) = (cluster.machines.iter().position(is_faulty), cluster.machines[broker].disk.clone());
    let may_fail = faulty.is_none_or(|faulty| faulty == broker);
    if faulty == Some(broker) && env.rng.bool() {
        disk.state().is_full = false;
    }
    let Some(process) = &cluster.processes[broker] else {
        if env.one_in(3) {
            disk.state().fails_in = (may_fail && env.one_in(3)).then(|| env.rng.u32(1..20));
            cluster.start(env, broker)?;
        }
        return Ok(());
    };
    // A damaged log needs its peers.
    if cluster.has_damage() {
        if may_fail && !process.log.damage().is_empty() && cluster.partition.isr.len() == BROKERS {
            disk.state().fails_in = Some(env.rng.u32(1..100));
        }
        return Ok(());
    }
    // A producer whose batches are deleted, or that is forgotten, may have its retry stored again.
    let retried_from = world.producers.iter().filter_map(|producer| producer.unanswered_from()).min();
    match env.rng.u8(..25) {
        0 if may_fail => disk.state().fails_in = Some(0),
        1..6 if may_fail => disk.state().fails_in = Some(env.rng.u32(1..60)),
        6 if may_fail => disk.state().is_full = true,
        7..11 if cluster.is_in_sync(broker) => cluster.elect(env, id(broker))?,
        11..13 => cluster.break_link(env, broker)?,
        13 => cluster.slow = env.rng.bool().then_some(broker),
        14..16 => {
            if may_fail && env.rng.bool() {
                disk.state().fails_in = Some(env.rng.u32(1..150));
            }
            cluster.processes[broker].as_mut().map_or(Ok(()), Process::begin_move)?;
        }
        16 | 22.. if cluster.partition.isr.len() == BROKERS && faulty.is_none() => {
            (world.history.may_be_forgotten, cluster.machines[broker].is_excused) = (true, true);
            let everywhere = cluster.processes.iter().flatten().map(|process| process.log.high_watermark()).min();
            if let Some((process, below)) = cluster.processes[broker].as_mut().zip(everywhere) {
                // Until the position of a sync is written back, damage below it would pass for a torn tail.
                disk.state().sync_all();
                damage(env, process, below.min(process.log.synced_end()))?;
            }
        }
        17..19 if env.deletes_records => {
            let Some(leader) = cluster.leader() else { return Ok(()) };
            let (start, end) = (leader.log.start(), leader.log.high_watermark());
            let to = (start + env.rng.i64(0..=end - start) / 2).min(retried_from.unwrap_or(end));
            leader.input(env, &[], |replica, context, effects| replica.handle_deletion(context, to, effects))?;
        }
        19..22 if env.forgets_producers => {
            let waiting = world.producers.iter().filter_map(|producer| producer.retries_since()).min();
            let silence_ms = env.now.since(waiting.unwrap_or(env.now)).as_millis() as i64 + 1;
            world.history.may_be_forgotten = true;
            if let Some(process) = &mut cluster.processes[broker] {
                process.log.expire_producers(env.now.0 as i64, silence_ms + super::STEP.as_millis() as i64);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Has a broker find itself far beyond its limit on producers, as if its other partitions had many. No time in a run is
/// long enough to excuse a duplicate after that.
pub fn evict_producers(env: &mut Env, world: &mut World) {
    let Some(process) = &mut world.cluster.processes[env.rng.usize(..BROKERS)] else { return };
    let before = process.log.producers().count();
    process.volumes[0].limit(Limits { max_broker_producers: env.rng.usize(..3), ..Limits::default() });
    process.log.expire_producers(env.now.0 as i64, i64::MAX);
    process.volumes[0].limit(Limits::default());
    if process.log.producers().count() < before {
        world.history.may_be_forgotten = true;
        env.note(process.broker, "evictions of producers");
    }
}

/// Now and then, kills a broker that has just put a rewritten segment in place.
pub fn strike_after_rewrite(env: &mut Env, cluster: &mut Cluster, broker: usize) -> Result {
    if !env.one_in(60) || cluster.has_damage() || cluster.machines.iter().any(is_faulty) {
        return Ok(());
    }
    cluster.stop(env, broker)?;
    start_and_die(env, cluster, broker)
}

/// Starts a broker that was killed. It dies again during recovery, with what the last process wrote still unsynced.
fn start_and_die(env: &mut Env, cluster: &mut Cluster, broker: usize) -> Result {
    env.note(broker, "kills");
    let mut disk = cluster.machines[broker].disk.state();
    (disk.is_full, disk.fails_in) = (false, Some(env.rng.u32(1..20)));
    drop(disk);
    cluster.start(env, broker)
}

/// Only one disk at a time may be, so that an error shows whose it is.
fn is_faulty(machine: &Machine) -> bool {
    let disk = machine.disk.state();
    disk.is_full || disk.fails_in.is_some()
}

/// Ends the process whose disk has failed, which explains the error of a log in `outcome`.
pub fn follow_up(env: &mut Env, cluster: &mut Cluster, outcome: Result) -> Result {
    let kind = outcome.as_ref().err().map(|Violation(kind, _)| *kind);
    let has_ended = |&broker: &usize| {
        let disk = cluster.machines[broker].disk.state();
        let cannot_start = kind == Some("log") && cluster.processes[broker].is_none();
        disk.has_failed() || (disk.is_full && (kind == Some("volume") || cannot_start))
    };
    let Some(broker) = (0..BROKERS).find(has_ended).filter(|_| matches!(kind, None | Some("log" | "volume"))) else {
        return outcome;
    };
    env.say(|| format!("broker {broker} ends with {:?}", outcome.err().map(|Violation(_, error)| error)));
    if !cluster.machines[broker].disk.state().has_failed() {
        env.note(broker, "volumes that a full disk took offline");
    }
    cluster.stop(env, broker)?;
    let holds_the_last_copy = cluster.is_in_sync(broker);
    let machine = &mut cluster.machines[broker];
    match env.rng.u8(..12) {
        0 if !holds_the_last_copy => {
            env.note(broker, "wipes");
            *machine = Machine::new(env);
        }
        1..9 if !holds_the_last_copy => {
            env.note(broker, "power cuts");
            machine.disk.state().cut_power(&mut env.rng);
        }
        _ if env.rng.bool() => {
            let started = start_and_die(env, cluster, broker);
            return follow_up(env, cluster, started);
        }
        _ => env.note(broker, "kills"),
    }
    if holds_the_last_copy || env.rng.bool() {
        machine.disk.state().is_full = false;
        cluster.start(env, broker)?;
    }
    Ok(())
}

pub fn heal(env: &mut Env, cluster: &mut Cluster) -> Result {
    for machine in &cluster.machines {
        let mut disk = machine.disk.state();
        (disk.is_full, disk.fails_in) = (false, None);
    }
    (0..BROKERS).try_for_each(|broker| cluster.start(env, broker))
}

/// Flips a bit of a batch that every replica has, and lets a scrub find that.
fn damage(env: &mut Env, process: &mut Process, below: Offset) -> Result {
    let log = &mut process.log;
    if log.start() >= below {
        return Ok(());
    }
    let lookup = log.read(Offset(env.rng.i64(log.start().0..below.0)), below, 1)?;
    let Some(slice) = log.resolve(lookup)?.filter(|slice| slice.length > HEADER_BYTES) else { return Ok(()) };
    let flipped = [slice.to_bytes()?[slice.length - 1] ^ 1];
    slice.file.write_at(&[IoSlice::new(&flipped)], slice.position + slice.length as u64 - 1)?;
    slice.file.sync_data()?;
    process.scrub()?;
    env.note(process.broker, "damaged batches");
    Ok(())
}
