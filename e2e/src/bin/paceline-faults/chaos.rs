//! Rounds of faults under load. Each round starts from a healthy cluster, and must end in one.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use fastrand::Rng;
use paceline_e2e::{Client, Connection, Workload, disk, is_whole, wait_for, wait_until};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, NewTopic};
use paceline_wire::MetadataRequest;
use rustix::process::Signal;

use crate::hosts::{CONTROL_PORT, Hosts};
use crate::network::Network;
use crate::pipeline::Pipeline;

const BROKERS: usize = 3;
const TOPICS: [(&str, &[(&str, &str)]); 3] = [
    ("orders", &[("segment.bytes", "1048576")]),
    ("synced", &[("flush.messages", "1")]),
    ("copies", &[("segment.bytes", "1048576")]),
];

#[derive(clap::Args)]
pub struct Args {
    /// After one round of each fault, go on with random rounds, also of two faults at once, for this long in all
    #[arg(long, default_value_t = 0)]
    minutes: u64,
    /// Repeats the choice of faults, though not their timing
    #[arg(long)]
    seed: Option<u64>,
    /// Only these faults
    #[arg(long, value_enum, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Leave out the transactional job
    #[arg(long)]
    no_transactions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    /// From the other brokers and the controller.
    Isolate,
    /// From the other brokers, while its heartbeats still arrive.
    CutFromPeers,
    /// While its followers still reach it.
    CutFromController,
    /// It can send to the other brokers, but hears nothing from them.
    Deafen,
    KillController,
    FullDisk,
    /// Killed, and the end of each of its logs is lost.
    CutTails,
    Wipe,
    /// Every process dies at once, and two brokers lose the ends of their logs.
    PowerCut,
}

impl Fault {
    /// Whether it destroys a copy. Two such faults at once are more than three replicas promise to survive.
    fn destroys(self) -> bool {
        matches!(self, Fault::CutTails | Fault::Wipe | Fault::PowerCut)
    }

    /// Whether every partition must take writes while it lasts.
    fn is_survivable(self) -> bool {
        !matches!(self, Fault::FullDisk | Fault::PowerCut)
    }

    fn inflict(self, hosts: &mut Hosts, broker: usize, random: &mut Rng) {
        let (network, controller) = (hosts.network, hosts.controller());
        let peers: Vec<_> = (0..BROKERS).filter(|other| *other != broker).collect();
        match self {
            Fault::Kill => hosts.stop(broker, Signal::KILL),
            Fault::Terminate => hosts.stop(broker, Signal::TERM),
            Fault::Freeze => hosts.signal(broker, Signal::STOP),
            Fault::Isolate => {
                network.cut(broker, &peers);
                network.cut_port(broker, CONTROL_PORT);
            }
            Fault::CutFromPeers => network.cut(broker, &peers),
            Fault::CutFromController => network.cut_port(broker, CONTROL_PORT),
            Fault::Deafen => network.deafen(broker, &peers),
            Fault::KillController => hosts.stop(controller, Signal::KILL),
            Fault::FullDisk => {
                hosts.fill_volume(broker);
                std::thread::sleep(Duration::from_millis(1500));
            }
            Fault::CutTails => {
                hosts.stop(broker, Signal::KILL);
                cut_tails(hosts, broker, random);
            }
            Fault::Wipe => {
                hosts.stop(broker, Signal::KILL);
                disk::wipe(&hosts.volume(broker));
            }
            Fault::PowerCut => {
                (0..=controller).for_each(|host| hosts.signal(host, Signal::STOP));
                (0..=controller).for_each(|host| hosts.stop(host, Signal::KILL));
                peers.into_iter().for_each(|peer| cut_tails(hosts, peer, random));
            }
        }
    }
}

/// A topic that syncs every write has no tail to lose.
fn cut_tails(hosts: &Hosts, broker: usize, random: &mut Rng) {
    for replica in hosts.replicas(broker).iter().filter(|folder| !folder.to_string_lossy().contains("/synced-")) {
        disk::cut_tail(replica, random.u64(1..20_000));
    }
}

/// Brings processes back in any order, some of them late.
fn heal(hosts: &mut Hosts, random: &mut Rng) {
    let mut order: Vec<_> = (0..=hosts.controller()).collect();
    random.shuffle(&mut order);
    for host in order {
        if host != hosts.controller() {
            hosts.network.mend(host);
        }
        hosts.free_volume(host);
        hosts.revive(host);
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
    }
    hosts.wait_healthy();
}

/// A broker that leads something, so that the fault hits a leader and, in other partitions, a follower.
fn some_leader(hosts: &Hosts, random: &mut Rng) -> usize {
    let orders = hosts.topics().into_iter().find(|detail| detail.topic.name == "orders").unwrap();
    let leaders: Vec<_> = orders.partitions.iter().filter_map(|partition| partition.leader).collect();
    random.choice(leaders).map_or(0, |leader| leader.0.try_into().unwrap())
}

/// A client that has no need of any broker but this one, and so may hear of the cluster only from it.
fn loyal_workload(hosts: &Hosts, broker: usize, round: usize) -> Workload {
    let name = format!("loyal-{round}");
    let replicas = (0..BROKERS).map(|step| BrokerId(((broker + step) % BROKERS) as i32)).collect();
    let topic = NewTopic { name: name.clone(), assignments: vec![replicas], ..NewTopic::default() };
    hosts.command_controller(Command::CreateTopic { topic, validate_only: false });
    Workload::builder(&Client::new(&format!("{}:9092", Network::address(broker))), &name).rate(20).start()
}

/// A broker that is cut off must not feed one connection stale metadata for ever.
fn wait_to_be_sent_away(broker: usize) {
    let mut connection = Connection::open(&format!("{}:9092", Network::address(broker))).unwrap();
    wait_until("the broker to hang up", || connection.try_call(9, &MetadataRequest::default()).is_err());
}

pub fn run(args: &Args, network: &Network) {
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    let mut hosts = Hosts::start(network, BROKERS, 0);
    let client = hosts.client();
    TOPICS.iter().for_each(|(name, config)| client.create_topic(name, 3, 3, config).unwrap());
    let workloads =
        [("orders", 200), ("synced", 50)].map(|(topic, rate)| Workload::builder(&client, topic).rate(rate).start());
    let pipeline = (!args.no_transactions).then(|| Pipeline::start(&client, "orders", "copies"));
    pipeline.iter().for_each(Pipeline::progress);

    let kinds = if args.faults.is_empty() { Fault::value_variants() } else { &args.faults };
    let mut unseen = kinds.to_vec();
    random.shuffle(&mut unseen);
    let (start, mut rounds) = (Instant::now(), 0);
    while !unseen.is_empty() || start.elapsed().as_secs() < args.minutes * 60 {
        let (first, second) = unseen.pop().map_or_else(|| random_pair(kinds, &mut random), |fault| (fault, None));
        let leader = some_leader(&hosts, &mut random);
        let mut faults = vec![(first, leader)];
        let loyal = (second.is_none() && matches!(first, Fault::Isolate | Fault::CutFromController))
            .then(|| loyal_workload(&hosts, leader, rounds));
        faults.extend(second.map(|fault| (fault, random.usize(..BROKERS))));
        for (fault, broker) in faults {
            hosts.note(&format!("{:>5} s: {fault:?}, broker {broker}", start.elapsed().as_secs()));
            fault.inflict(&mut hosts, broker, &mut random);
            std::thread::sleep(Duration::from_millis(random.u64(..if second.is_some() { 5000 } else { 200 })));
        }
        if second.is_none() && first == Fault::CutFromController {
            // Writes go on at first. The test is what happens once the broker has been replaced without knowing it.
            hosts.wait_for_report("the broker to be fenced", |report| !is_whole(report, BROKERS));
        }
        if loyal.is_some() {
            wait_to_be_sent_away(leader);
        }
        if second.is_none() && first.is_survivable() {
            workloads.iter().chain(&loyal).for_each(Workload::progress);
        }
        heal(&mut hosts, &mut random);
        workloads.iter().for_each(Workload::progress);
        pipeline.iter().for_each(Pipeline::progress);
        hosts.wait_healthy();
        drop(loyal.map(Workload::finish));
        let waited = workloads.iter().map(Workload::take_longest_wait).max().unwrap_or_default();
        hosts.note(&format!("         healed; the longest wait of a write was {} ms", waited.as_millis()));
        rounds += 1;
    }

    let written: usize = workloads.map(|workload| workload.finish().acknowledged()).iter().sum();
    let transactions = pipeline.map_or(0, Pipeline::finish);
    compare_replicas(&hosts);
    hosts.check_logs();
    println!("passed: {rounds} rounds, {written} acknowledged writes, {transactions} transactions, identical replicas");
}

fn random_pair(kinds: &[Fault], random: &mut Rng) -> (Fault, Option<Fault>) {
    let [first, second] = [(); 2].map(|()| *random.choice(kinds).unwrap());
    // A power cut spares one broker, which must have been in sync.
    let allowed = !(first.destroys() && second.destroys()) && second != Fault::PowerCut;
    (first, Some(second).filter(|_| allowed && random.bool()))
}

fn compare_replicas(hosts: &Hosts) {
    for replica in TOPICS.iter().flat_map(|(topic, _)| (0..3).map(move |partition| format!("{topic}-{partition}"))) {
        wait_for(&format!("identical replicas of {replica}"), || {
            let logs: Vec<_> = (0..BROKERS).map(|host| disk::log_bytes(&hosts.volume(host).join(&replica))).collect();
            if logs.iter().all(|log| *log == logs[0]) {
                Ok(())
            } else {
                Err(logs.iter().map(Vec::len).collect::<Vec<_>>())
            }
        });
    }
}
