//! A `read_committed` consumer, and the checks on what it gets.

use std::collections::BTreeMap;

use paceline_log::{Aborted, Fetched, Job, Log, LogError, Lookup};
use paceline_protocol::Offset;
use paceline_records::batches;

use super::history::{History, Record, records_of};
use super::{BROKERS, Env, Result, World, require};

/// A consumer of one replica, with a fetch that has been prepared and has not run.
pub struct Reader {
    broker: usize,
    from: Offset,
    job: Job<Option<Fetched>>,
}

/// What one answer gives a client, which skips aborted records as Kafka's clients do.
#[derive(Default)]
struct Answer {
    records: Vec<(Offset, Record)>,
    /// Records and markers at or above the offset that was asked for, whether or not they are shown.
    useful: usize,
    /// Those of them that are in the log and hidden.
    hidden: Vec<Offset>,
}

fn open(Fetched { slice, mut aborted, .. }: Fetched, from: Offset, history: &History) -> Result<Answer> {
    let mut answer = Answer::default();
    for batch in batches(&slice.to_bytes()?) {
        let batch = batch?;
        let header = batch.header;
        let begun =
            |abort: &Aborted| abort.producer_id == header.producer_id && abort.first_offset <= header.last_offset();
        if batch.marker()?.is_some_and(|marker| !marker.commit) {
            aborted.retain(|abort| !begun(abort));
        }
        let mut records = records_of(&batch)?;
        records.retain(|(offset, _)| *offset >= from);
        answer.useful += records.len();
        if header.is_transactional() && !header.is_control() && aborted.iter().any(begun) {
            answer.hidden.extend(records.iter().map(|(offset, _)| *offset));
        } else if !header.is_control() {
            answer.records.extend(records);
        }
    }
    let wrong = answer.records.iter().find(|(offset, record)| history.visible.get(offset) != Some(record));
    require(wrong.is_none(), "isolation", || format!("{wrong:?} is shown, and was never committed"))?;
    let skipped = answer.hidden.iter().find(|offset| history.visible.contains_key(offset));
    require(skipped.is_none(), "isolation", || format!("{skipped:?} is committed, and passes for aborted"))?;
    Ok(answer)
}

fn readable(world: &mut World, broker: usize) -> Option<(&mut Log, &History)> {
    let is_in_sync = world.cluster.is_in_sync(broker);
    let log = &mut world.cluster.processes[broker].as_mut().filter(|_| is_in_sync)?.log;
    log.damage().is_empty().then_some((log, &world.history))
}

/// Finishes a fetch that other steps have come before, and prepares the next.
pub fn step(env: &mut Env, world: &mut World) -> Result {
    if !env.one_in(5) {
        return Ok(());
    }
    if let Some(Reader { broker, from, job }) = world.reader.take()
        && let Some((log, history)) = readable(world, broker)
    {
        match log.run(job) {
            Err(LogError::Stale) => env.note(broker, "fetches overtaken by a change"),
            fetched => drop(fetched?.map(|fetched| open(fetched, from, history)).transpose()?),
        }
    }
    let broker = env.rng.usize(..BROKERS);
    let Some((log, history)) = readable(world, broker) else { return Ok(()) };
    let stable = log.last_stable_offset(log.high_watermark());
    let from = Offset(env.rng.i64(log.start().0..=stable.0));
    match log.fetch(from, stable, env.rng.usize(..2000), true)? {
        Lookup::Ready(fetched) => drop(fetched.map(|fetched| open(fetched, from, history)).transpose()?),
        Lookup::Job(job) => world.reader = Some(Reader { broker, from, job }),
    }
    Ok(())
}

/// Reads all of an in-sync replica, and compares it with the history.
pub fn check(env: &mut Env, world: &mut World, broker: usize) -> Result {
    let Some((log, history)) = readable(world, broker) else { return Ok(()) };
    let (start, high_watermark) = (log.start(), log.high_watermark());
    let stable = log.last_stable_offset(high_watermark);
    if high_watermark == history.end {
        let first_open = |from| history.undecided().filter(|&offset| offset >= from).min().unwrap_or(high_watermark);
        require((first_open(Offset(0))..=first_open(start)).contains(&stable), "stable", || {
            format!("broker {broker} is stable to {stable}, but {} is the first open offset", first_open(start))
        })?;
    }
    let (mut from, mut seen, mut stuck_at) = (start, Vec::new(), None);
    while let Some(fetched) =
        log.fetch(from, stable, env.rng.usize(..2000), true).and_then(|found| log.resolve(found))?
    {
        let next = fetched.slice.next_offset;
        let answer = open(fetched, from, history)?;
        require(stuck_at.is_none() || answer.useful == 0, "forward", || {
            format!("broker {broker} has no record for a fetch at {stuck_at:?}, though one follows")
        })?;
        stuck_at = stuck_at.or((answer.useful == 0).then_some(from));
        seen.extend(answer.records);
        from = next;
    }
    env.tally.add("replicas compared with the history", 1);
    if !env.compacted {
        let expected = history.visible.range(start..stable).map(|(offset, _)| offset);
        return require(expected.eq(seen.iter().map(|(offset, _)| offset)), "complete", || {
            format!("broker {broker} lacks records")
        });
    }
    let live = |offset: Offset, record: &Record| (record.key, (offset, record.value.is_some()));
    let found: BTreeMap<_, _> = seen.iter().map(|(offset, record)| live(*offset, record)).collect();
    let latest: BTreeMap<_, _> = history.visible.range(start..).map(|(offset, record)| live(*offset, record)).collect();
    // A key that was written again may have lost its earlier records on the replica that this one copied.
    latest.into_iter().filter(|(_, (offset, _))| *offset < stable).try_for_each(|(key, expected)| {
        let value = |(offset, is_live): (Offset, bool)| is_live.then_some(offset);
        let (found, expected) = (found.get(&key).copied().and_then(value), value(expected));
        require(found == expected, "keys", || {
            format!("broker {broker} has key {key} at {found:?}, not at {expected:?}")
        })
    })
}
