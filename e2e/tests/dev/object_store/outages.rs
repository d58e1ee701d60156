//! Buckets that fail, and brokers that lose what the bucket still has.

use paceline_e2e::{ProxyFault, S3, Workload, wait_until};

use super::*;

#[test]
fn bucket_that_refuses_is_gone_or_hangs_costs_no_write_and_is_named() {
    let s3 = S3::start();
    let proxy = s3.proxy("127.0.0.1");
    let cluster = with_store("s3://tests/busy").s3(&proxy.endpoint()).start();
    cluster.create_topic("busy", 3, 3, &TIERED);
    cluster.create_topic("long", 1, 3, &TIERED);
    let workload = Workload::builder(&cluster.client(), "busy").rate(100).value_bytes(2000).start();
    let faults = [
        (ProxyFault::Forbid, "403"),
        (ProxyFault::Disconnect, "cannot"),
        (ProxyFault::Hang, "longer than their interval"),
    ];
    for (round, (fault, words)) in faults.into_iter().enumerate() {
        back_up(&cluster);
        cluster.wait_healthy();
        proxy.set(fault);
        write(&cluster, "long", round * 400..(round + 1) * 400);
        wait_for_problem(&cluster, words);
        wait_until("the metric", || total(&cluster, "failing") > 0.0);
        cluster.cli(&["backup"]).fails_with(&["Failing", "Behind"]);
        workload.progress();
        assert!(
            cluster.brokers().all(|broker| segments(&cluster, broker, "long") >= 4),
            "the disks have dropped records"
        );
        if fault == ProxyFault::Forbid {
            let leader = cluster.leader("long", 0);
            cluster.kill(leader);
            workload.progress();
            cluster.revive(leader);
        }
        proxy.set(ProxyFault::None);
        wait_until_only_the_tail_is_local(&cluster, "long");
    }
    cluster.wait_healthy();
    assert_eq!(workload.finish().failures().count(), 0);
    assert_holds(&cluster, "long", 0..1200);

    let secret = "a-secret-that-is-wrong";
    let wrong =
        with_store("s3://tests/other").s3(&s3.endpoint()).env("AWS_SECRET_ACCESS_KEY", secret).brokers(1).start();
    wait_for_problem(&wrong, "SignatureDoesNotMatch");
    assert!(!wrong.log().contains(secret));

    let second = with_store("s3://tests/busy").s3(&s3.endpoint()).brokers(1).start();
    second.create_topic("long", 1, 1, &TIERED);
    write(&second, "long", 0..300);
    wait_for_problem(&second, "the prefix belongs to cluster");
    assert_eq!(total(&second, "uploaded_bytes_total"), 0.0);
    assert_holds(&second, "long", 0..300);
}

#[test]
fn partitions_that_lose_every_disk_go_on_from_the_bucket() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).start();
    let unclean = ("unclean.leader.election.enable", "true");
    cluster.create_topic("long", 1, 3, &[TIERED[0], TIERED[1], unclean]);
    cluster.create_topic("keyed", 1, 3, &[("cleanup.policy", "compact"), unclean]);
    write(&cluster, "long", 0..300);
    cluster.kcat(&["-P", "-t", "keyed", "-K", "="], "a=1\nb=2\n").ok();
    back_up(&cluster);
    cluster.brokers().for_each(|broker| cluster.crash(broker));
    cluster.brokers().for_each(|broker| disk::wipe(&cluster.broker_dir(broker)));
    cluster.brokers().for_each(|broker| cluster.release(broker));
    cluster.brokers().for_each(|broker| cluster.revive(broker));
    write(&cluster, "long", 300..310);
    assert_holds(&cluster, "long", 0..310);
    assert_eq!(cluster.client().read_values("keyed"), ["1", "2"]);
}

#[test]
fn new_leader_waits_for_the_bucket_only_while_it_may_lack_something() {
    let s3 = S3::start();
    let proxy = s3.proxy("127.0.0.1");
    let mut cluster = with_store("s3://tests/main").s3(&proxy.endpoint()).brokers(1).start();
    ["empty", "short"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &[]));
    write(&cluster, "short", 0..300);
    back_up(&cluster);

    cluster.crash(0);
    disk::cut_tail(&cluster.replica_dir(0, "short", 0).unwrap(), 1_000_000);
    proxy.set(ProxyFault::Forbid);
    cluster.revive(0);
    wait_for_problem(&cluster, "takes no writes until it has read the bucket");
    proxy.set(ProxyFault::None);
    assert_holds(&cluster, "short", 0..300);
    // Once it has looked, it remembers that it has.
    let checkpoints = ["checkpoint.0", "checkpoint.1"].map(|it| cluster.replica_dir(0, "empty", 0).unwrap().join(it));
    let is_noted = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains("remote_checked");
    wait_until("the check to be noted", || checkpoints.iter().any(is_noted));
    cluster.stop();
    proxy.set(ProxyFault::Forbid);
    cluster.resume();
    write(&cluster, "empty", 0..1);
}

#[test]
#[ignore = "it takes eleven minutes"]
fn bucket_is_away_for_ten_minutes() {
    let s3 = S3::start();
    let proxy = s3.proxy("127.0.0.1");
    let cluster = with_store("s3://tests/busy").s3(&proxy.endpoint()).start();
    cluster.create_topic("busy", 3, 3, &TIERED);
    let workload = Workload::builder(&cluster.client(), "busy").rate(100).value_bytes(2000).start();
    back_up(&cluster);
    for fault in [ProxyFault::Hang, ProxyFault::Forbid, ProxyFault::Disconnect] {
        proxy.set(fault);
        workload.take_longest_wait();
        (0..200).for_each(|_| workload.advance(100));
        wait_for_problem(&cluster, "the object store fails");
        println!("{fault:?}: the longest wait of a write was {:?}", workload.take_longest_wait());
    }
    proxy.set(ProxyFault::None);
    wait_until_only_the_tail_is_local(&cluster, "busy");
    assert_eq!(workload.finish().failures().count(), 0);
    assert!(cluster.brokers().all(|broker| cluster.peak_memory_bytes(broker) < 128 << 20));
}

#[test]
fn only_copy_is_uploaded_once_up_to_its_damage() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).set("log.scrub.bytes.per.second", 0).start();
    cluster.create_topic("long", 1, 1, &[TIERED[0], NOT_UPLOADED]);
    write(&cluster, "long", 0..600);
    disk::flip_byte(&disk::segments(&cluster.replica_dir(0, "long", 0).unwrap())[4], 500_000);
    alter_configs(&cluster, "long", &TIERED[..1]);
    wait_for_problem(&cluster, "cannot be read");
    let status = cluster.cli(&["backup", "long", "-o", "json"]).stdout;
    let behind = serde_json::from_str::<Value>(&status).unwrap()["topics"][0]["behindOffsets"].as_u64().unwrap();
    assert!((100..300).contains(&behind), "{status}");
    assert!(objects(bucket.path()).iter().map(|(bytes, _)| bytes).sum::<u64>() < 6_000_000);
}
