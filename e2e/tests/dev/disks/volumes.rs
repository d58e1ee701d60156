//! Disks that fill, fail, hang and lose power, and moves between them.

use std::fs;
use std::time::Duration;

use paceline_e2e::{Cluster, Workload, disk, wait_until};
use paceline_protocol::report::VolumeDetail;
use paceline_wire::{MetadataRequest, ProduceResponse};
use rustix::process::Signal;

use super::mount::Mount;
use super::{replica, small_batches, values};
use crate::protocol::{TOPIC, batch, produce_request, to_leader};

#[track_caller]
fn wait_for_volume(cluster: &Cluster, slot: usize, what: &str, accept: impl Fn(&VolumeDetail) -> bool) {
    cluster.wait_for_report(what, |report| report.brokers[0].volumes.get(slot).is_some_and(&accept));
}

#[test]
fn full_disk_refuses_writes_serves_reads_and_recovers_unaided() {
    let mut cluster = Cluster::builder().brokers(1).set("log.retention.check.interval.ms", 100).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic("kept", 1, 1, &[]);
    cluster.create_topic("bulk", 1, 1, &[("segment.bytes", "1000000")]);
    let (client, pid) = (cluster.client(), cluster.pid(0));
    client.produce("kept", 0, values(0..10)).unwrap();
    client.produce("bulk", 0, values(0..12_000)).unwrap();
    // Not even the reserve is left.
    mount.fill(0);
    wait_for_volume(&cluster, 0, "a full volume", |volume| volume.full && volume.online);
    let once = client.clone().with("acks", "all").with("retries", 0);
    let refusal = once.produce("kept", 0, ["refused"]).unwrap_err().to_string();
    assert!(refusal.contains("KafkaStorageError"), "{refusal}");
    assert!(client.read_values("kept") == values(0..10));
    // More metadata than the journal's last block has room for.
    let padding = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(4000));
    for name in ["padded-1", "padded-2", "padded-3"] {
        client.create_topic(name, 1, 1, &[("message.format.version", &padding)]).unwrap();
    }
    let topic = "apiVersion: paceline.dev/v1alpha1\nkind: Topic\nmetadata: {name: bulk}\n\
                 spec: {partitions: 1, replicationFactor: 1, config: {retention.ms: 1}}";
    cluster.apply(topic).ok();
    wait_for_volume(&cluster, 0, "room", |volume| !volume.full && volume.online);
    assert_eq!(client.produce("kept", 0, ["accepted"]).unwrap(), [10]);
    assert_eq!(cluster.pid(0), pid);
}

#[test]
fn failed_volume_goes_offline_alone_and_returns_with_its_records() {
    let mut cluster = Cluster::builder().volumes(2).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0).join("volume-1"), 48) else { return };
    cluster.resume();
    cluster.create_topic("shared", 6, 3, &[]);
    cluster.create_topic("single", 12, 1, &[("flush.messages", "1")]);
    let local = (0..12).filter_map(|index| Some((index, mount.holds(&cluster.replica_dir(0, "single", index)?))));
    let (failing, sound): (Vec<_>, Vec<_>) = local.partition(|(_, on_mount)| *on_mount);
    let (failing, sound, client, pid) = (failing[0].0, sound[0].0, cluster.client(), cluster.pid(0));
    client.produce("single", failing, ["before"]).unwrap();
    let workload = Workload::start(&client, "shared");
    mount.fail();
    wait_for_volume(&cluster, 1, "the volume to go offline", |volume| !volume.online);
    workload.progress();
    assert_eq!(client.produce("single", sound, ["during"]).unwrap(), [0]);
    assert_eq!(client.partitions("single").unwrap()[failing as usize].leader, None);
    mount.unmount();
    // The broker tries the folder every two seconds, and must leave it alone while it is bare.
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(fs::read_dir(&mount.point).unwrap().count(), 0);
    mount.mount();
    wait_for_volume(&cluster, 1, "the volume to return", |volume| volume.online);
    assert_eq!(client.produce("single", failing, ["after"]).unwrap(), [1]);
    workload.finish();
    cluster.wait_identical("shared");
    assert_eq!(cluster.pid(0), pid);
}

#[test]
fn emptied_volume_is_noticed_and_refilled_without_a_restart() {
    let cluster = Cluster::builder().volumes(2).start();
    cluster.create_topic("orders", 4, 3, &[]);
    let workload = Workload::start(&cluster.client(), "orders");
    let volume = cluster.broker_dir(0).join("volume-1");
    fs::rename(&volume, cluster.scratch().join("pulled")).unwrap();
    wait_until("the volume to be formatted", || volume.join("volume").exists());
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn hung_disk_costs_its_broker_the_leaderships_and_no_record() {
    for volumes in [1, 2] {
        let mut cluster = Cluster::builder().volumes(volumes).prepare();
        let point = cluster.broker_dir(0).join(if volumes == 1 { "" } else { "volume-1" });
        let Some(mount) = Mount::new(&cluster, point, 48) else { return };
        cluster.resume();
        cluster.create_topic("orders", 6, 3, &[]);
        let workload = Workload::start(&cluster.client(), "orders");
        mount.freeze();
        workload.progress();
        mount.thaw();
        workload.progress();
        workload.finish();
        cluster.wait_identical("orders");
    }
}

#[test]
fn first_append_to_a_hung_disk_holds_up_no_other_connection() {
    let builder = Cluster::builder().brokers(1).set("num.network.threads", 1);
    let mut cluster = builder.set("broker.session.timeout.ms", 300_000).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic(TOPIC, 1, 1, &[]);
    let (mut writer, mut other) = (to_leader(&cluster, 0), cluster.connect(0));
    // The probe would notice the hang within a second, so each round gives the append a chance to be first.
    for offset in 0..3 {
        mount.freeze();
        writer.send(10, &produce_request(-1, batch(&["stuck"]))).unwrap();
        for _ in 0..100 {
            assert_eq!(other.call(12, &MetadataRequest::default()).brokers.len(), 1);
        }
        mount.thaw();
        let (_, written) = writer.receive::<ProduceResponse>(10).unwrap();
        assert_eq!(written.responses[0].partition_responses[0].base_offset, offset);
    }
}

#[test]
fn other_brokers_make_their_clients_look_again_when_a_leaders_disk_hangs() {
    let mut cluster = Cluster::builder().prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.wait_in_sync("orders");
    let mut client = cluster.connect(1);
    client.call(12, &MetadataRequest::default());
    mount.freeze();
    assert!(client.is_closed());
    assert!((0..3).all(|index| cluster.leader("orders", index) != 0));
}

#[test]
fn broker_that_hangs_in_creating_a_replica_holds_up_no_partition_of_its_sound_volume() {
    let mut cluster = Cluster::builder().volumes(2).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0).join("volume-1"), 48) else { return };
    cluster.resume();
    cluster.create_topic("orders", 12, 3, &[]);
    let workload = Workload::start(&cluster.client(), "orders");
    mount.freeze();
    let topic = "apiVersion: paceline.dev/v1alpha1\nkind: Topic\nmetadata: {name: late}\n\
                 spec: {partitions: 6, replicationFactor: 3}";
    cluster.apply(topic).ok();
    // It can take up no new role on either volume, so it must lead nothing.
    for index in 0..12 {
        cluster.wait_for_partition("orders", index, "another leader", |one| one.leader.is_some_and(|id| id.0 != 0));
    }
    workload.progress();
    mount.thaw();
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");
    cluster.wait_in_sync("late");
}

#[test]
fn power_cut_of_every_broker_keeps_what_the_flush_settings_promise() {
    let mut cluster = Cluster::builder().prepare();
    let Some(mount) = Mount::new(&cluster, cluster.dir(), 64) else { return };
    cluster.resume();
    cluster.create_topic("every", 1, 3, &[("flush.messages", "1"), ("segment.bytes", "50000")]);
    cluster.create_topic("timed", 1, 3, &[("flush.ms", "50")]);
    cluster.create_topic("counted", 1, 3, &[("flush.messages", "3")]);
    let client = small_batches(&cluster);
    client.produce("timed", 0, ["only"]).unwrap();
    client.produce("counted", 0, ["1", "2", "3"]).unwrap();
    for topic in ["timed", "counted"] {
        wait_until("a sync", || {
            cluster.brokers().all(|broker| replica(&cluster, broker, topic).join("synced").exists())
        });
    }
    client.produce("every", 0, values(0..200)).unwrap();
    cluster.brokers().for_each(|broker| cluster.freeze(broker));
    cluster.brokers().for_each(|broker| cluster.crash(broker));
    cluster.stop_with(Signal::TERM);
    mount.cut_power();
    for broker in cluster.brokers() {
        assert!(disk::log_bytes(&replica(&cluster, broker, "every")).len() > 200_000);
        cluster.release(broker);
    }
    cluster.resume();
    assert!(client.read_values("every") == values(0..200));
    assert_eq!(client.read_values("timed"), ["only"]);
    wait_until("the records to be confirmed again", || client.read_values("counted") == ["1", "2", "3"]);
}

#[test]
fn replica_moves_between_volumes_under_load_and_a_cancel_leaves_no_copy() {
    let cluster = Cluster::builder().brokers(1).volumes(2).start();
    cluster.create_topic("orders", 1, 1, &[("segment.bytes", "100000")]);
    let workload = Workload::builder(&cluster.client(), "orders").value_bytes(2000).start();
    workload.advance(200);
    let source = replica(&cluster, 0, "orders");
    let target = cluster.broker_dir(0).join(if source.parent().unwrap().ends_with("volume-0") {
        "volume-1"
    } else {
        "volume-0"
    });
    let reassign = |name: &str, rest: &str| {
        let entry = format!("{{topic: orders, partition: 0, replicas: [0], logDirs: [{}]}}", target.display());
        let head = format!("apiVersion: paceline.dev/v1alpha1\nkind: Reassignment\nmetadata: {{name: {name}}}");
        cluster.apply(&format!("{head}\nspec: {{partitions: [{entry}], {rest}}}")).ok();
    };
    let entries = |folder| fs::read_dir(target.join(folder)).into_iter().flatten().count();
    reassign("cancelled", "throttle: 10Ki");
    wait_until("a partial copy", || entries("moving") == 1);
    reassign("cancelled", "throttle: 10Ki, cancel: true");
    wait_until("the partial copy to go", || entries("moving") + entries("trash") == 0);
    assert!(source.exists());
    reassign("completed", "throttle: 10Ki");
    wait_until("a partial copy", || entries("moving") == 1);
    reassign("completed", "throttle: 100Mi");
    wait_until("the swap", || !source.exists());
    cluster.wait_for_report("the move to end", |report| report.health.counts.moving == 0);
    workload.progress();
    cluster.kill(0);
    workload.progress();
    workload.finish();
    assert_eq!(replica(&cluster, 0, "orders"), target.join("orders-0"));
}
