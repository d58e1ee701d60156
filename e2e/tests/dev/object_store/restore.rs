//! New clusters that start from a bucket.

use std::collections::BTreeMap;

use paceline_e2e::{Application, DEADLINE, ProxyFault, S3, Workload, java, repository, run, wait_until, wait_within};
use paceline_wire::*;
use rdkafka::producer::{Producer, ThreadedProducer};

use super::reading::delete_records;
use super::*;
use crate::groups::{offsets, reset};
use crate::releases::copy;
use crate::transactions::{begin_with, producer};

fn add_user(cluster: &Cluster) {
    let acl = with!(AclCreation {
        resource_type: 2i8,
        resource_name: "orders",
        resource_pattern_type: 3i8,
        principal: "User:ann",
        host: "*",
        operation: 3i8,
        permission_type: 3i8,
    });
    assert!(cluster.connect(0).call(3, &CreateAclsRequest { creations: vec![acl] }).results[0].error_code.is_ok());
    let upsertions = vec![with!(ScramCredentialUpsertion {
        name: "ann",
        mechanism: 1i8,
        iterations: 5000,
        salt: "salt",
        salted_password: vec![1u8; 32],
    })];
    let altered = cluster.connect(0).call(0, &AlterUserScramCredentialsRequest { deletions: Vec::new(), upsertions });
    assert!(altered.results[0].error_code.is_ok());
}

fn assert_has_user(cluster: &Cluster) {
    let mut connection = cluster.connect(0);
    let any = with!(DescribeAclsRequest {
        resource_type_filter: 1i8,
        resource_name_filter: None,
        pattern_type_filter: 1i8,
        principal_filter: None,
        host_filter: None,
        operation: 1i8,
        permission_type: 1i8,
    });
    let resource = connection.call(3, &any).resources.remove(0);
    assert_eq!((&*resource.resource_name, &*resource.acls[0].principal), ("orders", "User:ann"));
    let user = connection.call(0, &DescribeUserScramCredentialsRequest { users: None }).results.remove(0);
    assert_eq!((&*user.user, user.credential_infos[0].iterations), ("ann", 5000));
}

#[test]
fn drill_has_all_that_was_backed_up_and_leaves_the_running_cluster_alone() {
    let s3 = S3::start();
    let old = with_store("s3://tests/old").s3(&s3.endpoint()).start();
    old.create_topic("orders", 1, 3, &TIERED);
    old.create_topic("keyed", 2, 2, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "1234")]);
    old.create_topic("scratch", 1, 3, &[("remote.storage.enable", "false")]);
    old.create_topic("busy", 3, 3, &[]);
    write(&old, "orders", 0..500);
    write(&old, "scratch", 0..1);
    old.kcat(&["-P", "-t", "keyed", "-K", "=", "-Z"], "a=1\nb=2\nc=3\na=4\nb=\n").ok();
    assert!(reset(&old, "readers", 123).is_ok());
    add_user(&old);
    let workload = Workload::start(&old.client(), "busy");
    back_up(&old);

    let new = with_store("s3://tests/new").restore("s3://tests/old").s3(&s3.endpoint()).start();
    write(&new, "orders", 500..510);
    assert_holds(&new, "orders", 0..510);
    assert_eq!(new.client().read_all("keyed"), old.client().read_all("keyed"));
    assert_eq!((offsets(&new, "readers"), new.client().read_all("scratch")), (vec![123], vec![]));
    for topic in ["orders", "keyed", "scratch"] {
        let [there, here] = [&old, &new].map(|cluster| cluster.wait_in_sync(topic));
        let shape =
            |it: &paceline_protocol::report::TopicDetail| (it.partitions.len(), it.partitions[0].replicas.len());
        assert_eq!((shape(&there), there.config), (shape(&here), here.config));
    }
    assert_has_user(&new);
    let copied = new.client().read_all("busy");
    workload.progress();
    assert_eq!(workload.finish().failures().count(), 0);
    let all = old.client().read_all("busy");
    for partition in 0..3 {
        let [copied, all] = [&copied, &all].map(|it| Vec::from_iter(it.iter().filter(|it| it.partition == partition)));
        assert!(!copied.is_empty() && all.starts_with(&copied));
    }
    assert_holds(&old, "orders", 0..500);
    assert_eq!(back_up(&new)["restore"]["stage"], "Done");
}

#[test]
fn restore_lacks_only_what_was_not_uploaded_and_no_offset_lies_beyond_it() {
    let s3 = S3::start();
    let proxy = s3.proxy("127.0.0.1");
    let old = with_store("s3://tests/old").s3(&proxy.endpoint()).start();
    old.create_topic("orders", 1, 3, &[]);
    old.create_topic("out", 1, 3, &[]);
    let job = producer(&old.client()).unwrap();
    begin_with(&job, "committed");
    job.commit_transaction(DEADLINE).unwrap();
    write(&old, "orders", 0..10);
    assert!(reset(&old, "ahead", 15).is_ok());
    old.client().wait_for_transactions_to_end("out");
    // Nobody asks for these uploads.
    wait_until("the interval's uploads", || {
        let status: Value = old.cli(&["backup", "-o", "json"]).json().unwrap();
        let is_uploaded = |topic: &Value| topic["behindOffsets"] == 0 && topic["unknownPartitions"] == 0;
        status["hasMetadata"] == true && status["topics"].as_array().unwrap().iter().all(is_uploaded)
    });
    begin_with(&job, "open");
    proxy.set(ProxyFault::Disconnect);
    write(&old, "orders", 10..20);
    drop(old);

    let new = with_store("s3://tests/new").restore("s3://tests/old").s3(&s3.endpoint()).start();
    write(&new, "orders", 10..30);
    assert_holds(&new, "orders", 0..30);
    assert_eq!(offsets(&new, "ahead"), [10], "the group would skip records that were written after the restore");
    let job = producer(&new.client()).unwrap();
    begin_with(&job, "later");
    job.commit_transaction(DEADLINE).unwrap();
    new.client().wait_for_transactions_to_end("out");
    assert_eq!(new.client().read_values("out"), ["committed", "later"]);
}

#[test]
fn transaction_that_a_restore_cuts_gets_a_marker_and_deleted_records_stay_deleted() {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [old_url, new_url] = [0, 1].map(|index| url(buckets[index].path()));
    let old = with_store(&old_url).brokers(1).set("remote.upload.interval.ms", 600_000).start();
    old.create_topic("out", 1, 1, &[]);
    old.client().produce("out", 0, ["deleted", "kept"]).unwrap();
    let (cut, open) = (producer(&old.client()).unwrap(), old.client().with("transactional.id", "open").config());
    let open = open.create::<ThreadedProducer<_>>().unwrap();
    open.init_transactions(DEADLINE).unwrap();
    begin_with(&cut, "cut");
    begin_with(&open, "open");
    cut.commit_transaction(DEADLINE).unwrap();
    let flush = || old.cli(&["backup", "--wait", "--timeout", "1", "out"]);
    wait_until("the upload", || {
        flush().code == Some(1)
            && old.cli(&["backup", "out", "-o", "json"]).json::<Value>().unwrap()["topics"][0]["behindOffsets"] == 2
    });
    delete_records(&old, "out", 1);
    old.create_topic("last", 1, 1, &[]);
    old.client().produce("last", 0, ["deleted"]).unwrap();
    old.cli(&["backup", "--wait", "last"]).ok();
    delete_records(&old, "last", 1);
    old.cli(&["backup", "--wait", "last"]).ok();
    drop(old);

    let new = with_store(&new_url).restore(&old_url).brokers(1).start();
    assert_eq!(new.client().produce("out", 0, ["new"]).unwrap(), [4], "offset 3 is the marker's");
    assert_eq!(new.client().read_values("out"), ["kept", "new"]);
    assert_eq!(new.client().read_all("last"), []);
}

#[test]
fn kafka_streams_carries_on_in_a_restored_cluster() {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [old_url, new_url] = [0, 1].map(|index| url(buckets[index].path()));
    let old = with_store(&old_url).start();
    ["pages", "clicks", "counts"].iter().for_each(|topic| old.create_topic(topic, 2, 3, &[]));
    let send = |cluster: &Cluster, topic: &str, lines: String| {
        cluster.kcat(&["-P", "-t", topic, "-K", "=", "-X", "partitioner=murmur2"], &lines).ok();
    };
    send(&old, "pages", (0..10).map(|page| format!("page-{page}=section-{}\n", page % 2)).collect());
    let minute_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60_000;
    let count_to = |cluster: &Cluster, count: u32| {
        send(cluster, "clicks", (0..50).map(|user| format!("user-{user}=page-{} {minute_ms}\n", user % 10)).collect());
        let mut streams = java("streams", "ClickCounter");
        let mut streams = Application::start(
            cluster.scratch(),
            streams.arg(cluster.bootstrap()).arg(cluster.scratch().join("state")),
        );
        let expected = BTreeMap::from([0, 1].map(|it| (format!("section-{it} {minute_ms}").into(), count.to_string())));
        wait_within(3 * DEADLINE, "every click once", || {
            streams.assert_running();
            let counts = cluster.client().read_all("counts").into_iter().map(|it| (it.key.clone().unwrap(), it.text()));
            Some(BTreeMap::from_iter(counts)).filter(|counts| *counts != expected).map_or(Ok(()), Err)
        });
        back_up(cluster);
    };
    count_to(&old, 25);
    drop(old);
    count_to(&with_store(&new_url).restore(&old_url).start(), 50);
}

#[test]
fn first_release_uploads_what_it_holds_and_its_restore_outlives_the_old_prefix() {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [old_url, new_url] = [0, 1].map(|index| url(buckets[index].path()));
    let builder = |url| with_store(url).brokers(1).set("offsets.retention.minutes", i32::MAX);
    run(&mut builder(&new_url).restore(&old_url).prepare().dev_command()).fails_with(&["there is no backup at"]);
    disk::wipe(buckets[1].path());

    let mut old = builder(&old_url).prepare();
    copy(&repository().join("e2e/releases/0.1.0"), &old.dir());
    old.resume();
    back_up(&old);
    drop(old);

    let listing = || run(std::process::Command::new("ls").args(["-lR", "--full-time"]).arg(buckets[0].path())).ok();
    let (before, mut new) = (listing(), builder(&new_url).restore(&old_url).start());
    assert_eq!(back_up(&new)["restore"]["stage"], "Done");
    assert_eq!(listing(), before, "the restore has written under the old prefix");
    new.stop();
    disk::wipe(buckets[0].path());
    new.resume();
    assert_eq!(new.client().read_values("out"), ["plain", "committed"]);
    assert_eq!(offsets(&new, "readers"), [1]);
    assert_eq!(new.client().produce("out", 0, ["new"]).unwrap(), [5]);
}

/// Stores a small bucket with every kind of object.
fn record_bucket(folder: &Path) {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).set("offsets.retention.minutes", i32::MAX);
    let mut cluster = cluster.set("remote.delete.delay.ms", 100).start();
    cluster.create_topic("out", 1, 1, &[("retention.ms", "-1")]);
    cluster.create_topic("orders", 1, 1, &[("cleanup.policy", "compact")]);
    add_user(&cluster);
    let job = producer(&cluster.client()).unwrap();
    for (value, commit) in [("aborted", false), ("committed", true)] {
        begin_with(&job, value);
        if commit { job.commit_transaction(DEADLINE) } else { job.abort_transaction(DEADLINE) }.unwrap();
    }
    for index in 0..20 {
        cluster.kcat(&["-P", "-t", "orders", "-K", "="], &format!("{index}={index}\n")).ok();
        back_up(&cluster);
    }
    wait_until("the first entries to be deleted", || !bucket.path().join(format!("catalog/{:020}.entry", 1)).exists());
    assert!(reset(&cluster, "readers", 7).is_ok());
    back_up(&cluster);
    cluster.stop();
    copy(bucket.path(), folder);
}

#[test]
fn frozen_bucket_is_restored_whole() {
    let (frozen, own) = (repository().join("e2e/formats/unreleased/bucket"), tempfile::tempdir().unwrap());
    if std::env::var_os("UPDATE").is_some() && !frozen.exists() {
        record_bucket(&frozen);
    }
    let cluster =
        with_store(&url(own.path())).restore(&url(&frozen)).set("offsets.retention.minutes", i32::MAX).start();
    assert_eq!(cluster.client().read_values("out"), ["committed"]);
    assert_eq!(
        cluster.client().with("isolation.level", "read_uncommitted").read_values("out"),
        ["aborted", "committed"]
    );
    assert_eq!(cluster.client().read_values("orders"), Vec::from_iter((0..20).map(|index| index.to_string())));
    assert_eq!(offsets(&cluster, "readers"), [7]);
    assert_has_user(&cluster);
}
