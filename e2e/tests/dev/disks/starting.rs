//! What a broker finds on its volumes when it starts.

use std::fs;
use std::path::Path;

use paceline_e2e::{Cluster, Workload, disk, http_get};
use paceline_protocol::report::{BrokerPhase, Recovery};
use rustix::fs::{CWD, Mode, mkfifoat};

use super::mount::Mount;
use super::{replica, values};

/// Whoever reads `file` waits, as on a disk that hangs, until someone writes to it.
fn make_reads_hang(file: &Path) {
    let _ = fs::remove_file(file);
    mkfifoat(CWD, file, Mode::RWXU).unwrap();
}

#[test]
fn slow_recovery_shows_in_the_status_and_passes_the_liveness_probe() {
    let cluster = Cluster::start();
    cluster.create_topic("a", 1, 3, &[]);
    cluster.create_topic("b", 1, 3, &[]);
    cluster.client().produce("b", 0, ["kept"]).unwrap();
    cluster.crash(1);
    let pipe = replica(&cluster, 1, "b").join("synced");
    make_reads_hang(&pipe);
    cluster.release(1);

    let report = cluster.wait_for_report("half of the recovery", |report| {
        report.brokers[1].recovery == Some(Recovery { logs_done: 1, logs_total: 2 })
    });
    assert_eq!(report.brokers[1].state, BrokerPhase::Recovering);
    cluster.cli(&["status"]).fails_with(&["Recovering"]);
    let probe = |path| http_get(&cluster.metrics_address(1), path).unwrap().0;
    assert_eq!([probe("/healthz"), probe("/readyz")], [200, 503]);

    let writer = fs::File::options().write(true).open(&pipe).unwrap();
    fs::remove_file(&pipe).unwrap();
    drop(writer);
    cluster.wait_healthy();
    cluster.wait_identical("b");
}

#[test]
fn volume_that_is_damaged_or_hangs_at_start_stays_offline_alone() {
    let cluster = Cluster::builder().volumes(2).start();
    cluster.create_topic("orders", 6, 3, &[]);
    let workload = Workload::builder(&cluster.client(), "orders").rate(30).start();
    let harms: [fn(&Path); 2] = [|identity| disk::flip_byte(identity, 20), make_reads_hang];
    for (broker, harm) in (0..).zip(harms) {
        cluster.crash(broker);
        let identity = cluster.broker_dir(broker).join("volume-1/volume");
        let sound = fs::read(&identity).unwrap();
        harm(&identity);
        cluster.revive(broker);
        cluster.wait_for_report("one volume to be offline", |report| {
            report.brokers[broker as usize].volumes.iter().map(|volume| volume.online).eq([true, false])
        });
        workload.progress();
        cluster.crash(broker);
        fs::remove_file(&identity).and_then(|()| fs::write(&identity, sound)).unwrap();
        cluster.revive(broker);
        cluster.wait_in_sync("orders");
    }
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn clean_stop_syncs_everything_and_is_recognised() {
    let mut cluster = Cluster::builder().brokers(1).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic("cached", 1, 1, &[]);
    cluster.client().produce("cached", 0, values(0..200)).unwrap();
    cluster.hold(0);
    cluster.terminate(0);
    mount.cut_power();
    cluster.revive(0);
    assert!(cluster.client().read_values("cached") == values(0..200));
    assert!(!cluster.log().contains("without a clean stop"));
}
