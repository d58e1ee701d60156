//! What each release stored opens whole. `e2e/releases/VERSION` is the data folder of a `dev` cluster of that release.

use std::fs;
use std::path::Path;
use std::process::Command;

use paceline_e2e::{Cluster, DEADLINE, repository, run, wait_for};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::groups::{offsets, quick_groups};
use crate::transactions::producer;

fn prepare() -> Cluster {
    quick_groups().brokers(1).set("offsets.retention.minutes", i32::MAX).prepare()
}

pub fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-rT").arg(from).arg(to)).ok();
}

/// Stores this version's folder, with records, both ends of a transaction and a group's offset in it.
fn record(folder: &Path) {
    let mut cluster = prepare();
    cluster.resume();
    cluster.create_topic("out", 1, 1, &[("retention.ms", "-1")]);
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    let job = producer(&cluster.client()).unwrap();
    for (value, commit) in [("aborted", false), ("committed", true)] {
        job.begin_transaction().unwrap();
        job.send(BaseRecord::<(), _>::to("out").partition(0).payload(value)).unwrap();
        job.flush(DEADLINE).unwrap();
        if commit { job.commit_transaction(DEADLINE) } else { job.abort_transaction(DEADLINE) }.unwrap();
    }
    let (group, mut read) = (cluster.client().with("group.id", "readers").config(), TopicPartitionList::new());
    read.add_partition_offset("out", 0, Offset::Offset(1)).unwrap();
    wait_for("the commit", || group.create::<BaseConsumer>().unwrap().commit(&read, CommitMode::Sync));
    cluster.stop();
    fs::remove_file(cluster.broker_dir(0).join("spare")).unwrap();
    copy(&cluster.dir(), folder);
}

#[test]
fn data_of_every_release_opens_whole() {
    let releases = repository().join("e2e/releases");
    let own = releases.join(env!("CARGO_PKG_VERSION"));
    if !own.exists() {
        assert!(std::env::var_os("UPDATE").is_some(), "run this test with UPDATE=1, and commit {}", own.display());
        fs::create_dir_all(&releases).unwrap();
        record(&own);
    }
    for release in fs::read_dir(releases).unwrap() {
        let mut cluster = prepare();
        copy(&release.unwrap().path(), &cluster.dir());
        cluster.resume();
        assert_eq!(cluster.client().read_values("out"), ["plain", "committed"]);
        assert_eq!(offsets(&cluster, "readers"), [1]);
        drop(producer(&cluster.client()).unwrap());
        assert_eq!(cluster.client().produce("out", 0, ["new"]).unwrap(), [5]);
        let log = cluster.log();
        assert!(
            ["without a clean stop", "lost its tail", "rebuild", "rebuilt"].iter().all(|sign| !log.contains(sign)),
            "{log}"
        );
    }
}
