//! A throttled move to another datacentre, under load.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use paceline_e2e::{DEADLINE, Workload, wait_within};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, NewTopic};
use paceline_protocol::metadata::Resource;
use paceline_protocol::reassignment::{Assignment, Goal, ReassignmentDeclaration};
use paceline_protocol::report::Phase;

use crate::hosts::Hosts;
use crate::network::Network;

const ROUND_TRIP: Duration = Duration::from_millis(50);
const MEBIBYTE: u64 = 1 << 20;
const RECORD_BYTES: usize = 16 << 10;
const NEAR: [[i32; 2]; 2] = [[0, 1], [1, 0]];
const FAR: [[i32; 2]; 2] = [[2, 3], [3, 2]];

#[derive(clap::Args)]
pub struct Args {
    /// The size of the topic. Each near broker sends this much, and each far one takes it in
    #[arg(long, default_value_t = 12)]
    mebibytes: u64,
    /// In MiB a second
    #[arg(long, default_value_t = 2)]
    throttle: u64,
}

pub fn run(args: &Args, network: &Network) {
    network.connect_far_side(ROUND_TRIP.as_millis() as u32 / 2);
    let hosts = Hosts::start(network, 2, 2);
    let start = Instant::now();
    TcpStream::connect((Network::address(2), 9092)).unwrap();
    let round_trip = start.elapsed();
    assert!(round_trip >= ROUND_TRIP.mul_f32(0.9), "the link does not delay: {round_trip:?}");

    let assignments = NEAR.map(|brokers| brokers.map(BrokerId).into_iter().collect()).to_vec();
    let topic = NewTopic { name: "orders".into(), assignments, ..NewTopic::default() };
    hosts.command_controller(Command::CreateTopic { topic, validate_only: false });
    let client = hosts.client();
    let records = (args.mebibytes * MEBIBYTE) as usize / RECORD_BYTES / 2;
    for partition in 0..2 {
        let bulk = client.clone().with("batch.size", 4 * RECORD_BYTES + 1024);
        bulk.produce("orders", partition, std::iter::repeat_n(&[b'x'; RECORD_BYTES], records)).unwrap();
    }
    let workload = Workload::builder(&client, "orders").rate(50).start();

    let assignment = |(partition, brokers): (i32, [i32; 2])| {
        let replicas = brokers.map(BrokerId).into_iter().collect();
        Assignment { topic: "orders".into(), partition, replicas, log_dirs: Vec::new() }
    };
    let start = Instant::now();
    hosts.command_controller(Command::DeclareReassignment(ReassignmentDeclaration {
        resource: Resource { name: "far".into(), ..Resource::default() },
        goal: Goal::Explicit((0..).zip(FAR).map(assignment).collect()),
        throttle: Some(args.throttle * MEBIBYTE),
        dry_run: false,
        cancel: false,
    }));
    wait_within(DEADLINE + Duration::from_secs(2 * args.mebibytes / args.throttle), "the move to end", || {
        let moves = hosts.report().unwrap().reassignments;
        if moves.iter().any(|one| one.name == "far" && one.phase == Phase::Completed) { Ok(()) } else { Err(moves) }
    });
    let rate = args.mebibytes as f64 / start.elapsed().as_secs_f64();

    let orders = hosts.topics().into_iter().find(|detail| detail.topic.name == "orders").unwrap();
    for (partition, wanted) in orders.partitions.iter().zip(FAR) {
        assert_eq!(partition.replicas.iter().map(|replica| replica.broker.0).collect::<Vec<_>>(), wanted);
    }
    workload.progress();
    let history = workload.finish();
    assert_eq!(client.read_all("orders").len(), 2 * records + history.acknowledged());
    hosts.check_logs();
    let share = rate / args.throttle as f64;
    assert!(share <= 1.2, "it ran at {share:.2} times its throttle");
    println!(
        "passed: {rate:.2} MiB/s, {share:.2} of the throttle, across a round trip of {} ms",
        round_trip.as_millis()
    );
}
