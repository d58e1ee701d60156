//! What goes wrong. No fault destroys the last copy of a committed record.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

use paceline_protocol::Offset;
use paceline_records::{HEADER_BYTES, batches};

use super::host::{Process, id, segment_files};
use super::{BROKERS, Env, Result, World};

pub fn strike(env: &mut Env, world: &mut World) -> Result {
    let (cluster, broker) = (&mut world.cluster, env.rng.usize(..BROKERS));
    if cluster.has_damage() {
        return Ok(());
    }
    if cluster.processes[broker].is_none() {
        return if env.one_in(3) { cluster.start(env, broker) } else { Ok(()) };
    }
    match env.rng.u8(..16) {
        0..4 => {
            let Some(process) = cluster.stop(env, broker)? else { return Ok(()) };
            let (folder, synced_end) = (process.log.path().to_owned(), process.log.synced_end());
            drop(process);
            match env.rng.u8(..8) {
                0 => fs::remove_dir_all(cluster.home(broker)).map(|()| env.note(broker, "wipes"))?,
                1..4 => lose_unsynced(env, &folder, synced_end).map(|()| env.note(broker, "power cuts"))?,
                _ => env.note(broker, "kills"),
            }
            if env.rng.bool() { cluster.start(env, broker) } else { Ok(()) }
        }
        4..8 if cluster.is_in_sync(broker) => cluster.elect(env, id(broker)),
        8..10 => cluster.break_link(env, broker),
        10 => {
            cluster.slow = env.rng.bool().then_some(broker);
            Ok(())
        }
        11..13 => cluster.processes[broker].as_mut().map_or(Ok(()), |process| process.begin_move()),
        13 if cluster.partition.isr.len() == BROKERS => {
            world.history.has_had_damage = true;
            let everywhere = cluster.processes.iter().flatten().map(|process| process.log.high_watermark()).min();
            cluster.processes[broker]
                .as_mut()
                .zip(everywhere)
                .map_or(Ok(()), |(process, below)| damage(env, process, below))
        }
        14.. if env.deletes_records => {
            // A producer whose batches are deleted may be forgotten, and its retry then stored again.
            let retried_from = world.producers.iter().filter_map(|producer| producer.unanswered_from()).min();
            let Some(leader) = cluster.leader() else { return Ok(()) };
            let (start, end) = (leader.log.start(), leader.log.high_watermark());
            let to = (start + env.rng.i64(0..=end - start) / 2).min(retried_from.unwrap_or(end));
            leader.input(env, &[], |replica, context, effects| replica.handle_deletion(context, to, effects))
        }
        _ => Ok(()),
    }
}

/// Cuts one file somewhere above `synced_end`. Later files survive, as they may.
fn lose_unsynced(env: &mut Env, folder: &std::path::Path, synced_end: Offset) -> Result {
    for path in segment_files(folder)? {
        let bytes = fs::read(&path)?;
        let synced = batches(&bytes).flatten().filter(|batch| batch.header.next_offset() <= synced_end);
        let synced: usize = synced.map(|batch| batch.bytes.len()).sum();
        if synced < bytes.len() && env.rng.bool() {
            return Ok(OpenOptions::new().write(true).open(path)?.set_len(env.rng.usize(synced..bytes.len()) as u64)?);
        }
    }
    Ok(())
}

/// Flips a bit of a batch that every replica has, and lets a scrub find that.
fn damage(env: &mut Env, process: &mut Process, below: Offset) -> Result {
    let log = &mut process.log;
    if log.start() >= below {
        return Ok(());
    }
    let lookup = log.read(Offset(env.rng.i64(log.start().0..below.0)), below, 1)?;
    let Some(slice) = log.resolve(lookup)?.filter(|slice| slice.length > HEADER_BYTES) else { return Ok(()) };
    let position = slice.position + slice.length as u64 - 1;
    slice.file.write_all_at(&[slice.to_bytes()?[slice.length - 1] ^ 1], position)?;
    let mut from = Offset(0);
    while let Some(job) = log.scrub(from, 1 << 20) {
        from = log.run(job)?;
    }
    env.note(process.broker, "damaged batches");
    Ok(())
}
