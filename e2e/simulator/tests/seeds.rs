//! The seeds that every build must pass.
#![allow(clippy::unwrap_used)]

use std::thread;

use paceline_simulator::{
    Failure, Tally,
    cluster::{run, run_mirror, run_remote},
    groups, storage, transactions,
};

const SEEDS: u64 = 150;
const TRANSACTION_SEEDS: u64 = 400;
const MIRROR_SEEDS: u64 = 80;
const REMOTE_SEEDS: u64 = 100;
const GROUP_SEEDS: u64 = 200;
const STORAGE_SEEDS: u64 = 120;

fn run_all(run: fn(u64, bool) -> Result<Tally, Failure>, seeds: u64) -> Tally {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| (first as u64..seeds).step_by(threads).map(|seed| run(seed, false)).collect::<Vec<_>>();
    let results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).map(ToString::to_string).collect();
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures[..failures.len().min(10)].join("\n"));
    let mut total = Tally::default();
    results.iter().flatten().for_each(|tally| total.merge(tally));
    total
}

#[test]
fn no_seed_breaks_a_promise() {
    // Runs that no longer reach these would pass without showing anything.
    let total = run_all(run, SEEDS);
    let count = |name| total.0.get(name).copied().unwrap_or(0);
    for name in [
        "aborts checked",
        "commits checked",
        "compacted replicas compared",
        "compaction passes",
        "coordinators reloaded",
        "crashes in the middle of work on a disk",
        "elections by comparing logs",
        "elections from the ELR",
        "elections from the ISR",
        "handoffs",
        "logs begun again",
        "moves between volumes",
        "moves completed",
        "offsets read",
        "passes that sorted their keys",
        "rebuilds",
        "store writes with unknown outcome",
        "torn tails cut",
        "truncations",
        "volumes taken offline",
        "writes by a deposed operator refused",
    ] {
        let least = if name == "moves between volumes" { 1 } else { SEEDS / 10 };
        assert!(count(name) >= least, "only {} {name}", count(name));
    }
    assert!(count("partitions checked to the end") > 3 * count("partitions excused"), "{total:?}");
}

#[test]
fn no_seed_breaks_a_mirror() {
    let total = run_all(run_mirror, MIRROR_SEEDS);
    for name in
        ["failovers at the source", "mirrors failed", "promotions by force", "promotions checked", "truncations"]
    {
        assert!(total.0.get(name).is_some_and(|&count| count >= MIRROR_SEEDS / 20), "too few {name}: {total:?}");
    }
}

#[test]
fn no_seed_breaks_a_bucket_or_its_restore() {
    let total = run_all(run_remote, REMOTE_SEEDS);
    for name in [
        "calls that landed and failed",
        "claimed prefixes refused",
        "compacted logs downloaded",
        "evictions",
        "leaders that caught up from the bucket",
        "logs begun again behind the bucket",
        "objects deleted",
        "reads from the bucket",
        "restores checked",
    ] {
        assert!(total.0.get(name).is_some_and(|&count| count >= REMOTE_SEEDS / 20), "too few {name}: {total:?}");
    }
}

#[test]
fn no_seed_breaks_a_log() {
    let total = run_all(storage::run, STORAGE_SEEDS);
    for name in [
        "batches of evicted producers refused",
        "batches overtaken",
        "jobs that met a full disk",
        "fetches overtaken by a change",
        "logs begun again after a purge",
        "moves between volumes",
        "passes that sorted their keys",
        "power cuts",
        "purges",
        "retentions checked",
        "retries recognized",
        "segments repaired",
    ] {
        assert!(total.0.get(name).is_some_and(|&count| count >= STORAGE_SEEDS / 10), "too few {name}: {total:?}");
    }
}

#[test]
fn no_seed_breaks_a_transaction() {
    let total = run_all(transactions::run, TRANSACTION_SEEDS);
    for name in [
        "aborts by a leader",
        "commits by a leader",
        "commits checked",
        "commits checked that lost a marker",
        "commits refused after a lost tail",
        "coordinator reloads",
        "log starts moved",
        "coordinator tails lost",
        "markers kept from another transaction",
    ] {
        assert!(total.0.get(name).is_some_and(|&count| count >= TRANSACTION_SEEDS / 50), "too few {name}: {total:?}");
    }
}

#[test]
fn no_seed_gives_a_partition_two_owners() {
    let total = run_all(groups::run, GROUP_SEEDS);
    for name in [
        "changes to the classic protocol",
        "changes to the consumer protocol",
        "failovers within a step",
        "late commits refused",
        "members stuck",
        "revocations",
    ] {
        assert!(total.0.get(name).is_some_and(|&count| count >= GROUP_SEEDS / 10), "too few {name}: {total:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(run(seed, false), run(seed, false));
    }
    assert_eq!(storage::run(0, false), storage::run(0, false));
    assert_eq!(transactions::run(0, false), transactions::run(0, false));
    assert_eq!(run_mirror(0, false), run_mirror(0, false));
    assert_eq!(run_remote(0, false), run_remote(0, false));
    assert_eq!(groups::run(0, false), groups::run(0, false));
    assert_ne!(run(0, false), run(1, false));
}
