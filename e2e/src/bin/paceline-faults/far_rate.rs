//! The rate of replication across a slow link, beside that of a plain TCP connection.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Instant;

use paceline_e2e::{DEADLINE, wait_for, wait_within};

use crate::far_move::{MEBIBYTE, connect_far_side, create_topic, fill, has_moved, start_move};
use crate::hosts::Hosts;
use crate::network::Network;

const SINK_PORT: u16 = 9000;

#[derive(clap::Args)]
pub struct Args {
    /// How much each side sends in each round
    #[arg(long, default_value_t = 512)]
    mebibytes: u64,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

/// Reads each connection to its end, and then closes it.
pub fn sink() {
    for stream in TcpListener::bind(("0.0.0.0", SINK_PORT)).unwrap().incoming() {
        io::copy(&mut io::BufReader::with_capacity(1 << 20, stream.unwrap()), &mut io::sink()).unwrap();
    }
}

fn plain_seconds(bytes: u64) -> f64 {
    let mut stream = wait_for("the sink", || TcpStream::connect((Network::address(1), SINK_PORT)));
    let start = Instant::now();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, io::repeat(1).take(bytes)), &mut stream).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    start.elapsed().as_secs_f64()
}

/// From the command to the end of a move that has no throttle, so with all of its set-up.
fn replication_seconds(hosts: &Hosts, topic: &str, bytes: u64) -> f64 {
    create_topic(hosts, topic, &[&[0]]);
    fill(&hosts.client(), topic, 0, bytes);
    let start = Instant::now();
    start_move(hosts, topic, &[&[0, 1]], None);
    wait_within(DEADLINE * 5, "the move to end", || has_moved(hosts, topic));
    start.elapsed().as_secs_f64()
}

pub fn run(args: &Args, network: &Network) {
    let (hosts, round_trip) = connect_far_side(network, 1);
    let mut sink = Network::on(1, std::env::current_exe().unwrap()).arg("sink").spawn().unwrap();
    println!("across a round trip of {} ms, in MiB/s:", round_trip.as_millis());
    let bytes = args.mebibytes * MEBIBYTE;
    for round in 0..args.rounds {
        let seconds = [plain_seconds(bytes), replication_seconds(&hosts, &format!("round-{round}"), bytes)];
        let [plain, replication] = seconds.map(|seconds| args.mebibytes as f64 / seconds);
        println!("plain TCP {plain:.1}, replication {replication:.1}, ratio {:.2}", replication / plain);
    }
    sink.kill().and_then(|()| sink.wait()).unwrap();
    hosts.check_logs();
}
