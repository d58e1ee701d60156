//! The longest that any one write waits while a broker fails or restarts, at the cluster's default settings.

use std::time::Duration;

use paceline_e2e::{Cluster, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// How often to run each case, on a new cluster each time
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Writes a second
    #[arg(long, default_value_t = 500)]
    rate: u32,
}

struct Case {
    name: &'static str,
    partitions: i32,
    harm: fn(&Cluster, &Workload),
}

const CASES: [Case; 5] = [
    Case { name: "no fault", partitions: 6, harm: |_, workload| workload.advance(1000) },
    Case { name: "leader killed", partitions: 6, harm: kill_leader },
    Case { name: "leader frozen", partitions: 1, harm: |cluster, workload| freeze(cluster, workload, 0) },
    Case { name: "follower frozen", partitions: 1, harm: |cluster, workload| freeze(cluster, workload, 1) },
    Case { name: "rolling restart", partitions: 6, harm: roll },
];

/// The broker's return, and that of its leaderships, are part of each case.
fn settle(cluster: &Cluster, workload: &Workload, broker: i32) {
    cluster.revive(broker);
    cluster.wait_healthy();
    cluster.wait_for_report("preferred leaders", |report| report.health.counts.off_preferred_leader == 0);
    workload.progress();
}

fn kill_leader(cluster: &Cluster, workload: &Workload) {
    let leader = cluster.leader("orders", 0);
    cluster.crash(leader);
    workload.progress();
    settle(cluster, workload, leader);
}

fn freeze(cluster: &Cluster, workload: &Workload, after_leader: i32) {
    let broker = (cluster.leader("orders", 0) + after_leader) % 3;
    cluster.freeze(broker);
    workload.progress();
    cluster.thaw(broker);
    settle(cluster, workload, broker);
}

fn roll(cluster: &Cluster, workload: &Workload) {
    for broker in cluster.brokers() {
        cluster.terminate(broker);
        settle(cluster, workload, broker);
    }
}

fn measure(case: &Case, rate: u32) -> Duration {
    let cluster = Cluster::start();
    cluster.create_topic("orders", case.partitions, 3, &[]);
    // A client holds on to a request to a frozen broker until its own timeout, whatever the cluster does meanwhile.
    let client = cluster.client().with("socket.timeout.ms", 1000).with("request.timeout.ms", 1000).with("log_level", 0);
    let workload = Workload::builder(&client, "orders").rate(rate).start();
    workload.advance(200);
    workload.take_longest_wait();
    (case.harm)(&cluster, &workload);
    workload.finish().longest_wait
}

pub fn run(args: &Args) {
    println!(
        "The longest wait of a write, over {} runs. librdkafka: idempotent, acks=all, {} writes a second,",
        args.runs, args.rate
    );
    println!("retry.backoff.ms=20, socket.timeout.ms=1000, topic.metadata.refresh.interval.ms=500.\n");
    println!("{:<16} {:>10} {:>10}", "CASE", "MEDIAN", "WORST");
    for case in &CASES {
        let mut waits: Vec<_> = (0..args.runs).map(|_| measure(case, args.rate).as_millis()).collect();
        waits.sort_unstable();
        println!("{:<16} {:>7} ms {:>7} ms", case.name, waits[waits.len() / 2], waits[waits.len() - 1]);
    }
}
