//! Consumers that do not stay.

use anyhow::{Context, Result, ensure};
use paceline_records::batches;
use paceline_wire::FetchRequest;

use super::workload::Round;
use crate::growth::connections::Connection;
use crate::growth::requests::{READ_COMMITTED, fetch, fetched, record_bytes};

const FETCH_BYTES: i32 = 16 << 10;
const NO_SESSION: i32 = -1;

/// Opens a session, and reads a few times from somewhere in a log. Every other one is never closed.
pub fn session(round: &mut Round) -> Result<()> {
    let (index, topic) = (round.partition(), &round.topics.plain);
    let mut connection = Connection::open(&topic.leaders[index as usize])?;
    let from = |offset, session_id, session_epoch| FetchRequest {
        session_id,
        session_epoch,
        isolation_level: READ_COMMITTED,
        ..fetch(&topic.name, [(index, offset)], FETCH_BYTES)
    };
    let opened = connection.call(&from(0, 0, 0))?;
    // It is 0 while the broker's cache is full, and then each fetch asks for a session again.
    let id = opened.session_id;
    let end = fetched(opened)?.first().context("the partition is missing")?.high_watermark;
    let first = fastrand::i64(0..end.max(1));
    let mut position = first;
    for epoch in 1..=4 {
        for partition in fetched(connection.call(&from(position, id, if id == 0 { 0 } else { epoch }))?)? {
            for batch in batches(record_bytes(&partition)) {
                position = batch?.header.next_offset().0;
            }
        }
    }
    ensure!(position > first || end == 0, "nothing can be read at offset {first}");
    if fastrand::bool() {
        fetched(connection.call(&from(position, id, NO_SESSION))?)?;
    }
    Ok(())
}

/// Closes the connection of a fetch that waits.
pub fn abandoned(round: &mut Round) -> Result<()> {
    let (index, topic) = (round.partition(), &round.topics.plain);
    let mut connection = Connection::open(&topic.leaders[index as usize])?;
    let answer = fetched(connection.call(&fetch(&topic.name, [(index, 0)], 1))?)?;
    let end = answer.first().context("the partition is missing")?.high_watermark;
    let request = fetch(&topic.name, [(index, end)], 1 << 20);
    connection.send([&FetchRequest { min_bytes: 1 << 20, max_wait_ms: 10_000, ..request }])
}
