//! The same seeded requests go to Apache Kafka and to Paceline, and the answers are compared field by field.
//!
//! A difference fails the test unless docs/compatibility.md lists it. `DIFFERENTIAL_SEEDS=FIRST..END` runs other seeds.

mod access;
mod admin;
mod compare;
mod groups;
mod records;
mod side;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use paceline_e2e::{Cluster, Kafka};
use paceline_wire::ApiKey;

use self::compare::{Listed, differences};
use self::side::{Side, Step};

type Scenario = fn(&mut Side);

const SCENARIOS: [(&str, Scenario); 9] = [
    ("records", records::run),
    ("transactions", transactions::run),
    ("classic", groups::classic),
    ("consumer", groups::consumer),
    ("topics", admin::topics),
    ("configs", admin::configs),
    ("cluster", admin::cluster),
    ("acls", access::acls),
    ("users", access::users),
];
const SEEDS: std::ops::Range<u64> = 0..30;

/// Those of both sides. Answers then do not depend on how long a request took.
const SETTINGS: [(&str, &str); 7] = [
    ("auto.create.topics.enable", "false"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.assignor.offload.enable", "false"),
    ("group.coordinator.append.linger.ms", "0"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];

#[test]
fn kafka_gives_the_same_answers_apart_from_the_listed_differences() {
    let chosen = std::env::var("DIFFERENTIAL_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("DIFFERENTIAL_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let builder = SETTINGS.iter().fold(Cluster::builder().brokers(1), |builder, (key, value)| builder.set(key, value));
    let (kafka, cluster) = (Kafka::start(&SETTINGS), builder.start());
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let sequences = chosen.clone().unwrap_or(SEEDS).flat_map(|seed| SCENARIOS.map(|(name, run)| (name, run, seed)));
    let sequences = Vec::from_iter(sequences);
    let run_all = |address: String| {
        let mut side = Side::connect(address, now_ms);
        Vec::from_iter(sequences.iter().map(|&(name, run, seed)| side.run(name, seed, run)))
    };
    let [theirs, ours] = thread::scope(|scope| {
        [kafka.address(), cluster.address(0)]
            .map(|address| scope.spawn(|| run_all(address)))
            .map(|it| it.join().unwrap())
    });

    let listed = Listed::read();
    let (mut unlisted, mut met, mut compared) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::<ApiKey, usize>::new());
    for ((name, _, seed), (theirs, ours)) in sequences.iter().zip(theirs.iter().zip(&ours)) {
        for (position, (their, our)) in theirs.iter().zip(ours).enumerate() {
            *compared.entry(their.api).or_default() += 1;
            let found = differences(&their.answer, &our.answer);
            for difference in &found {
                match listed.iter().position(|row| row.covers(their, difference)) {
                    Some(row) => drop(met.insert(row)),
                    None => {
                        let kind = format!("{:?} {} {}", their.api, their.case, difference.kind());
                        let case = || {
                            format!("{name} {seed}, step {position}: {difference}\n{}", history(&theirs[..=position]))
                        };
                        unlisted.entry(kind).or_insert_with(case);
                    }
                }
            }
            if found.iter().any(|difference| difference.changes_state()) {
                break;
            }
        }
    }
    println!("answers compared: {compared:?}");
    unlisted.iter().for_each(|(kind, case)| println!("=== {kind}\n{case}"));
    assert!(unlisted.is_empty(), "mend these, or list them in docs/compatibility.md: {:#?}", unlisted.keys());
    if chosen.is_none() {
        let unmet = Vec::from_iter((0..listed.len()).filter(|row| !met.contains(row)).map(|row| &listed[row]));
        assert!(unmet.is_empty(), "these differences are listed, but were not found: {unmet:#?}");
        let rare = Vec::from_iter(ApiKey::ALL.iter().filter(|key| compared.get(key).is_none_or(|count| *count < 5)));
        assert!(rare.is_empty(), "these APIs were hardly compared: {rare:?}");
    }
}

/// The last requests of a sequence, with Kafka's answers to them.
fn history(steps: &[Step]) -> String {
    let last = steps[steps.len().saturating_sub(12)..].iter();
    last.map(|step| format!("  > {}\n  < {}\n", step.request, step.answer)).collect()
}
