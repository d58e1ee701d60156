//! Planned stops.

use paceline_e2e::{Acks, Cluster, Process, Workload, wait_until};

fn wait_for_clean_exit(cluster: &Cluster, broker: i32) {
    wait_until("a clean exit", || cluster.log().contains(&format!("broker-{broker} ended (exit status: 0)")));
}

#[test]
fn rolling_restart_loses_nothing_even_at_acks_one() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 6, 3, &[]);
    let careful = Workload::start(&cluster.client(), "orders");
    let hasty = Workload::builder(&cluster.client(), "orders").acks(Acks::One).rate(2000).start();
    for broker in cluster.brokers() {
        cluster.terminate(broker);
        wait_for_clean_exit(&cluster, broker);
        hasty.progress();
        cluster.revive(broker);
        cluster.wait_healthy();
        cluster.wait_for_report("preferred leaders", |report| report.health.counts.off_preferred_leader == 0);
        careful.progress();
    }
    let history = hasty.stop();
    careful.finish();
    history.verify(&cluster.client());
    assert_eq!(history.failures().count(), 0);
    cluster.wait_identical("orders");
}

#[test]
fn stopping_leader_waits_for_its_successor_to_hold_what_it_acknowledged() {
    let cluster = Cluster::builder().set("broker.session.timeout.ms", 30_000).start();
    cluster.create_topic("orders", 1, 3, &[]);
    let leader = cluster.leader("orders", 0);
    let followers = || cluster.brokers().filter(|broker| *broker != leader);

    // More than socket buffers hold, so the followers really are behind when they wake.
    followers().for_each(|broker| cluster.freeze(broker));
    let values = std::iter::repeat_n(vec![b'x'; 100_000], 200);
    let offsets = cluster.client().with("acks", 1).produce("orders", 0, values).unwrap();
    cluster.hold(leader);
    cluster.signal(leader, rustix::process::Signal::TERM);
    followers().for_each(|broker| cluster.thaw(broker));
    wait_for_clean_exit(&cluster, leader);

    assert_ne!(cluster.leader("orders", 0), leader);
    assert_eq!(cluster.client().produce("orders", 0, ["next"]).unwrap(), [offsets.len() as i64]);
}

#[test]
fn broker_exits_cleanly_when_no_controller_answers() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    let history = Workload::start(&cluster.client(), "orders").finish();

    cluster.freeze(Process::Controller);
    cluster.hold(0);
    cluster.terminate(0);
    wait_for_clean_exit(&cluster, 0);
    cluster.crash(Process::Controller);
    cluster.terminate(1);
    wait_for_clean_exit(&cluster, 1);

    cluster.release(Process::Controller);
    cluster.revive(0);
    cluster.revive(1);
    cluster.wait_healthy();
    history.verify(&cluster.client());
}
