//! Copies, snapshots, lost files and changed settings, none of which may cost what is only in the bucket.

use std::time::Duration;

use paceline_e2e::{DEADLINE, wait_until};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};

use super::*;
use crate::releases::copy;

/// One broker, with records 0 to 299 of `long`, most of them only in the bucket.
fn tiered(bucket: &Path) -> Cluster {
    let cluster = with_store(&url(bucket)).brokers(1).start();
    cluster.create_topic("long", 1, 1, &TIERED);
    write(&cluster, "long", 0..300);
    back_up(&cluster);
    wait_until_only_the_tail_is_local(&cluster, "long");
    cluster
}

/// Ten checks of retention pass.
fn assert_nothing_leaves_the_disk(cluster: &Cluster, topic: &str) {
    let before = segments(cluster, 0, topic);
    std::thread::sleep(Duration::from_secs(1));
    assert!(before > 1 && segments(cluster, 0, topic) == before);
}

fn configure(cluster: &Cluster, topic: &str, config: &str) {
    cluster
        .apply(&format!("kind: Topic\nmetadata: {{name: {topic}}}\nspec: {{partitions: 1, config: {{{config}}}}}"))
        .ok();
}

#[test]
fn copy_of_a_cluster_and_return_to_a_snapshot_leave_the_bucket_alone_and_keep_their_own_records() {
    let bucket = tempfile::tempdir().unwrap();
    let mut cluster = tiered(bucket.path());
    cluster.stop();
    let (snapshot, mut clone) =
        (cluster.scratch().join("snapshot"), with_store(&url(bucket.path())).brokers(1).prepare());
    [&snapshot, &clone.dir()].iter().for_each(|to| copy(&cluster.dir(), to));
    clone.resume();
    write(&clone, "long", 1000..1300);
    wait_for_problem(&clone, "a copy of a cluster needs a prefix of its own");
    assert_eq!(total(&clone, "uploaded_bytes_total"), 0.0);
    drop(clone);

    cluster.resume();
    write(&cluster, "long", 2000..2400);
    back_up(&cluster);
    cluster.stop();
    disk::wipe(&cluster.dir());
    copy(&snapshot, &cluster.dir());
    cluster.resume();
    write(&cluster, "long", 300..800);
    wait_for_problem(&cluster, "the prefix is ahead of this cluster");
    assert_nothing_leaves_the_disk(&cluster, "long");
    assert_holds(&cluster, "long", 0..800);
    assert_eq!(total(&cluster, "uploaded_bytes_total"), 0.0);
}

#[test]
fn emptied_bucket_is_no_backup_and_no_reason_to_drop_segments() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).start();
    cluster.create_topic("long", 1, 1, &TIERED[..1]);
    write(&cluster, "long", 0..300);
    back_up(&cluster);
    disk::wipe(bucket.path());
    cluster.cli(&["backup", "--wait", "--timeout", "2"]).fails_with(&["is missing"]);
    configure(&cluster, "long", "local.retention.bytes: 0");
    write(&cluster, "long", 300..310);
    assert_nothing_leaves_the_disk(&cluster, "long");
    assert!(objects(bucket.path()).iter().filter(|(bytes, _)| *bytes > 50_000).count() <= 1, "uploads pile up");
}

#[test]
fn records_of_a_removed_or_replaced_store_are_named_and_come_back_with_it() {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut cluster = tiered(buckets[0].path());
    // By their own timestamps, the segments on disk have expired. Those before them have not.
    let late: ThreadedProducer<_> = cluster.client().config().create().unwrap();
    for value in values(300..600) {
        late.send(BaseRecord::<(), _>::to("long").partition(0).payload(&value).timestamp(1000)).unwrap();
    }
    late.flush(DEADLINE).unwrap();
    wait_until_only_the_tail_is_local(&cluster, "long");
    for (store, words) in [(None, "no object store is set"), (Some(&buckets[1]), "long-0 lacks records from offset 0")]
    {
        cluster.stop();
        cluster.reconfigure(|it| it.object_store(store.map(|store| url(store.path())).as_deref()));
        cluster.resume();
        wait_for_problem(&cluster, words);
    }
    cluster.stop();
    cluster.reconfigure(|it| it.object_store(&*url(buckets[0].path())));
    cluster.resume();
    assert_holds(&cluster, "long", 0..600);
    cluster.wait_healthy();
}

#[test]
fn replica_without_checkpoints_does_not_take_its_first_segment_for_the_start() {
    let bucket = tempfile::tempdir().unwrap();
    let mut cluster = tiered(bucket.path());
    for (is_damaged, config) in [(false, "remote.storage.enable: true"), (true, "remote.storage.enable: false")] {
        configure(&cluster, "long", config);
        cluster.stop();
        for file in ["checkpoint.0", "checkpoint.1"].map(|it| cluster.replica_dir(0, "long", 0).unwrap().join(it)) {
            if is_damaged { fs::write(file, [0; 100]) } else { fs::remove_file(file) }.unwrap();
        }
        cluster.resume();
        assert_holds(&cluster, "long", 0..300);
    }
}

#[test]
fn batch_that_is_larger_than_all_downloads_together_is_read() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).start();
    cluster.create_topic("big", 1, 1, &[TIERED[0], TIERED[1], ("max.message.bytes", "60000000")]);
    let (client, value) = (cluster.client().with("message.max.bytes", 60_000_000), vec![7; 40_000_000]);
    client.produce("big", 0, [&value]).and_then(|_| client.produce("big", 0, ["small"])).unwrap();
    let replica = cluster.replica_dir(0, "big", 0).unwrap();
    wait_until("it to leave the disk", || !replica.join(format!("{:020}.log", 0)).exists());
    assert!(client.read_all("big")[0].value == Some(value));
}
