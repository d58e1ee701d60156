//! A throttled move to another datacentre, under load.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use paceline_e2e::{Client, DEADLINE, Workload, wait_within};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, NewTopic};
use paceline_protocol::metadata::Resource;
use paceline_protocol::reassignment::{Assignment, Goal, ReassignmentDeclaration};
use paceline_protocol::report::Phase;

use crate::hosts::{Hosts, Setup};
use crate::network::Network;

const ROUND_TRIP: Duration = Duration::from_millis(50);
pub const MEBIBYTE: u64 = 1 << 20;
const RECORD_BYTES: usize = 16 << 10;
const NEAR: &[&[i32]] = &[&[0, 1], &[1, 0]];
const FAR: &[&[i32]] = &[&[2, 3], &[3, 2]];

#[derive(clap::Args)]
pub struct Args {
    /// The size of the topic. Each near broker sends this much, and each far one takes it in
    #[arg(long, default_value_t = 12)]
    mebibytes: u64,
    /// In MiB a second
    #[arg(long, default_value_t = 2)]
    throttle: u64,
}

/// Starts a cluster with this many brokers on either side of the slow link, and measures its round trip.
pub fn connect_far_side<'a>(network: &'a Network<'a>, brokers: usize) -> (Hosts<'a>, Duration) {
    network.connect_far_side(ROUND_TRIP.as_millis() as u32 / 2);
    let hosts = Hosts::start(network, Setup { near: brokers, far: brokers, ..Setup::default() });
    let start = Instant::now();
    TcpStream::connect((Network::address(brokers), 9092)).unwrap();
    let round_trip = start.elapsed();
    assert!(round_trip >= ROUND_TRIP.mul_f32(0.9), "the link does not delay: {round_trip:?}");
    (hosts, round_trip)
}

pub fn create_topic(hosts: &Hosts, name: &str, replicas: &[&[i32]]) {
    let assignments = replicas.iter().map(|brokers| brokers.iter().copied().map(BrokerId).collect()).collect();
    let topic = NewTopic { name: name.into(), assignments, ..NewTopic::default() };
    hosts.command_controller(Command::CreateTopic { topic, validate_only: false });
}

/// Returns how many records that took.
pub fn fill(client: &Client, topic: &str, partition: i32, bytes: u64) -> usize {
    let bulk = client.clone().with("batch.size", 4 * RECORD_BYTES + 1024);
    let records = std::iter::repeat_n(&[b'x'; RECORD_BYTES], bytes as usize / RECORD_BYTES);
    bulk.produce(topic, partition, records).unwrap().len()
}

/// The reassignment is named after its topic.
pub fn start_move(hosts: &Hosts, topic: &str, replicas: &[&[i32]], throttle: Option<u64>) {
    let assignment = |(partition, brokers): (i32, &&[i32])| {
        let replicas = brokers.iter().copied().map(BrokerId).collect();
        Assignment { topic: topic.into(), partition, replicas, log_dirs: Vec::new() }
    };
    hosts.command_controller(Command::DeclareReassignment(ReassignmentDeclaration {
        resource: Resource { name: topic.into(), ..Resource::default() },
        goal: Goal::Explicit((0..).zip(replicas).map(assignment).collect()),
        throttle,
        dry_run: false,
        cancel: false,
    }));
}

pub fn has_moved(hosts: &Hosts, topic: &str) -> Result<(), String> {
    let moves = hosts.report()?.reassignments;
    let completed = moves.iter().any(|one| one.name == topic && one.phase == Phase::Completed);
    if completed { Ok(()) } else { Err(format!("{moves:?}")) }
}

pub fn run(args: &Args, network: &Network) {
    let (hosts, round_trip) = connect_far_side(network, 2);
    create_topic(&hosts, "orders", NEAR);
    let client = hosts.client();
    let records: usize =
        (0..2).map(|partition| fill(&client, "orders", partition, args.mebibytes * MEBIBYTE / 2)).sum();
    let workload = Workload::builder(&client, "orders").rate(50).start();

    let start = Instant::now();
    start_move(&hosts, "orders", FAR, Some(args.throttle * MEBIBYTE));
    let patience = DEADLINE + Duration::from_secs(2 * args.mebibytes / args.throttle);
    wait_within(patience, "the move to end", || has_moved(&hosts, "orders"));
    let rate = args.mebibytes as f64 / start.elapsed().as_secs_f64();

    let orders = hosts.topics().into_iter().find(|detail| detail.topic.name == "orders").unwrap();
    for (partition, wanted) in orders.partitions.iter().zip(FAR) {
        assert_eq!(partition.replicas.iter().map(|replica| replica.broker.0).collect::<Vec<_>>(), *wanted);
    }
    workload.progress();
    let history = workload.finish();
    assert_eq!(client.read_all("orders").len(), records + history.acknowledged());
    hosts.check_logs();
    let share = rate / args.throttle as f64;
    assert!(share <= 1.2, "it ran at {share:.2} times its throttle");
    println!(
        "passed: {rate:.2} MiB/s, {share:.2} of the throttle, across a round trip of {} ms",
        round_trip.as_millis()
    );
}
