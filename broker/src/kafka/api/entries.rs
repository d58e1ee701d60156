//! For requests that list many entries, each with a result of its own.

use std::collections::BTreeSet;

use futures::future::join_all;
use paceline_protocol::admin::{Reason, Refusal};
use paceline_wire::{ErrorCode, Str};

/// Entries that are handled together share a commit.
const AT_ONCE: usize = 256;

/// Handles the entries some at a time, and returns their results in order.
pub async fn each<T, F: Future>(entries: Vec<T>, handle: impl Fn(T) -> F) -> Vec<F::Output> {
    let (mut entries, mut results) = (entries.into_iter(), Vec::new());
    while entries.len() > 0 {
        let some: Vec<_> = entries.by_ref().take(AT_ONCE).map(&handle).collect();
        results.extend(join_all(some).await);
    }
    results
}

/// Without repetitions, which would let a small request ask for a huge answer.
pub fn distinct<T: Ord + Clone>(mut entries: Vec<T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    entries.retain(|entry| seen.insert(entry.clone()));
    entries
}

/// Those that occur more than once.
pub fn repeated<T: Ord>(entries: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    entries.filter_map(|entry| seen.replace(entry)).collect()
}

pub fn code<T>(result: Result<T, ErrorCode>) -> ErrorCode {
    result.err().unwrap_or_default()
}

/// The error code and message for the controller's answer.
pub fn outcome<T>(answer: Result<T, Refusal>) -> (ErrorCode, Option<Str>) {
    answer.map_or_else(super::refusal::explain, |_| (ErrorCode::NONE, None))
}

/// The controller lays out new partitions on the thread that also holds elections, even if only to validate them.
pub fn check_new_partitions(counts: impl Iterator<Item = i64>) -> Result<(), Refusal> {
    const MOST: i64 = 10_000;
    match counts.map(|count| count.max(1)).sum() {
        ..=MOST => Ok(()),
        total => Err(Reason::Policy.because(format!("one request may add {MOST} partitions, and this adds {total}"))),
    }
}
