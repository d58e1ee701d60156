//! Every replica fails.

use std::time::{Duration, Instant};

use paceline_e2e::{Cluster, Process, Workload, disk, metric, run_with_input, wait_for, wait_until};
use paceline_protocol::BrokerId;
use paceline_protocol::report::{BrokerPhase, Verdict};

/// Each of the nine partitions has its own pairing of leader and intact replica, so one order of return puts each
/// of those first, second and last.
fn crash_all_and_cut_two_tails(kill: impl Fn(&Cluster), order_of_return: [i32; 3]) {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 9, 3, &[]);
    let mut led = [0; 3];
    let intact: Vec<i32> = (cluster.wait_in_sync("orders").partitions.iter())
        .map(|partition| {
            let count = &mut led[usize::try_from(partition.leader.unwrap().0).unwrap()];
            *count += 1;
            *count % 3
        })
        .collect();
    assert_eq!(led, [3; 3]);
    let workload = Workload::builder(&cluster.client(), "orders").rate(900).start();
    workload.advance(600);

    kill(&cluster);
    for (partition, intact) in (0..).zip(&intact) {
        for (broker, share) in cluster.brokers().filter(|broker| broker != intact).zip([2, 3]) {
            let replica = cluster.replica_dir(broker, "orders", partition).unwrap();
            assert!(disk::cut_tail(&replica, disk::log_bytes(&replica).len() as u64 / share) > 0);
        }
    }

    for (place, broker) in order_of_return.into_iter().enumerate() {
        cluster.release(broker);
        let absent = &order_of_return[place + 1..];
        if !absent.is_empty() {
            cluster.wait_for_report("the controller to wait for the absent alone", |report| {
                let mut awaited = report.waits.iter().flat_map(|wait| &wait.brokers).peekable();
                awaited.peek().is_some() && awaited.all(|awaited| absent.contains(&awaited.0))
            });
            assert_ne!(cluster.report().health.verdict, Verdict::Healthy);
        }
    }
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn nothing_is_lost_when_all_die_at_once_and_any_two_lose_their_tails() {
    let at_once = |cluster: &Cluster| {
        cluster.brokers().for_each(|broker| cluster.freeze(broker));
        cluster.crash(Process::Controller);
        cluster.brokers().for_each(|broker| cluster.crash(broker));
        cluster.revive(Process::Controller);
    };
    crash_all_and_cut_two_tails(at_once, [2, 0, 1]);
}

#[test]
fn nothing_is_lost_when_all_die_in_turn_and_any_two_lose_their_tails() {
    // Frozen, they acknowledge nothing between the deaths, so the first to die also holds a complete copy.
    let in_turn = |cluster: &Cluster| {
        cluster.brokers().for_each(|broker| cluster.freeze(broker));
        for broker in cluster.brokers() {
            cluster.crash(broker);
            cluster.wait_for_report("the death to be seen", |report| {
                report.brokers.iter().any(|one| one.id.0 == broker && one.state == BrokerPhase::Down)
            });
        }
    };
    crash_all_and_cut_two_tails(in_turn, [2, 1, 0]);
}

#[test]
fn synced_topic_recovers_from_two_replicas_while_others_wait_for_the_third() {
    let cluster = Cluster::start();
    cluster.create_topic("synced", 3, 3, &[("flush.messages", "1")]);
    cluster.create_topic("cached", 1, 3, &[]);
    cluster.client().produce("cached", 0, ["one"]).unwrap();
    let workload = Workload::start(&cluster.client(), "synced");
    workload.advance(100);

    // The first to die is known not to be complete, so nothing but a comparison of logs can elect a leader.
    cluster.crash(2);
    workload.progress();
    cluster.wait_for_partition("cached", 0, "a shrunk ISR", |partition| partition.isr.len() == 2);
    [0, 1].into_iter().for_each(|broker| cluster.crash(broker));
    [0, 1].into_iter().for_each(|broker| cluster.release(broker));
    workload.progress();
    workload.finish();
    assert_eq!(cluster.wait_for_partition("cached", 0, "it", |_| true).leader, None);

    cluster.revive(2);
    // A leader that recovers shows its records only once its followers have confirmed them again.
    wait_until("the record to be readable", || cluster.client().read_values("cached") == ["one"]);
    cluster.wait_identical("synced");
}

#[test]
fn synced_write_is_not_acknowledged_before_a_follower_has_synced_it() {
    const DELAY: Duration = Duration::from_millis(700);
    let cluster = Cluster::builder().set("broker.session.timeout.ms", 30_000).start();
    cluster.create_topic("synced", 1, 3, &[("flush.messages", "1")]);
    let workload = Workload::builder(&cluster.client(), "synced").rate(20).start();

    let slow = cluster.delay_syncs((cluster.leader("synced", 0) + 1) % 3, DELAY);
    let start = Instant::now();
    workload.progress();
    let waited = start.elapsed();
    drop(slow);
    assert!(waited >= DELAY, "a write was acknowledged after {waited:?}");
    workload.finish();
}

#[test]
fn broker_acts_on_metadata_only_once_it_has_synced_it() {
    const DELAY: Duration = Duration::from_millis(1500);
    let cluster = Cluster::builder().brokers(1).set("broker.session.timeout.ms", 30_000).start();
    let _slow = cluster.delay_syncs(0, DELAY);
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.client().create_topic("late", 1, 1, &[]));
        wait_until("the replica's folder", || cluster.broker_dir(0).join("late-0").exists());
        assert!(start.elapsed() >= DELAY);
    });
}

#[test]
fn unclean_election_says_what_it_would_lose_and_happens_only_on_request() {
    let cluster = Cluster::start();
    let client = cluster.client();
    cluster.create_topic("careful", 1, 3, &[]);
    cluster.create_topic("hasty", 1, 3, &[("unclean.leader.election.enable", "true")]);
    let write = |values: [&str; 2]| ["careful", "hasty"].map(|topic| client.produce(topic, 0, values).unwrap());
    write(["a", "b"]);
    cluster.crash(0);
    write(["lost", "also lost"]);
    cluster.crash(1);
    cluster.crash(2);
    cluster.revive(0);

    cluster.wait_for_partition("hasty", 0, "an unclean election", |partition| partition.leader == Some(BrokerId(0)));
    cluster.cli(&["status"]).fails_with(&["Unavailable", "careful-0"]);
    let answer = |text| run_with_input(&mut cluster.command(&["elect", "careful", "--unclean"]), text);
    answer("no\n").fails_with(&["careful-0", "broker 0 would lead", "offset 2", "nothing was changed"]);
    answer("").fails_with(&["--yes"]);
    assert_eq!(cluster.wait_for_partition("careful", 0, "it", |_| true).leader, None);
    assert!(answer("yes\n").ok().contains("careful-0: broker 0 now leads"));

    cluster.release(1);
    cluster.revive(2);
    cluster.wait_healthy();
    write(["c", "d"]);
    for topic in ["careful", "hasty"] {
        assert_eq!(client.read_values(topic), ["a", "b", "c", "d"]);
        cluster.wait_identical(topic);
    }
    wait_for("both to be counted", || {
        let counted =
            metric(&cluster.metrics(Process::Controller), "paceline_controller_elections_total", &["unclean"]);
        if counted == Some(2.0) { Ok(()) } else { Err(counted) }
    });
}
