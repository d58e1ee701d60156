//! Rounds of faults under load. Each round starts from a healthy cluster, and must end in one.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use fastrand::Rng;
use paceline_e2e::{Client, Connection, Table, Workload, disk, is_whole, wait_for, wait_until};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, NewTopic};
use paceline_protocol::report::ProblemKind;
use paceline_wire::{FindCoordinatorRequest, MetadataRequest};
use rustix::process::Signal;

use crate::hosts::{CONTROL_PORT, Hosts, Setup};
use crate::load::{BROKERS, COMPACTED, DELETE_RETENTION, Load, SETTINGS};
use crate::network::Network;
use crate::purges::Written;
use crate::volumes::VolumeMoves;

/// How long a disk stays full before anything else happens.
const FULL_FOR: Duration = Duration::from_millis(1500);
/// Less than a volume reserves, so that records are refused but metadata is not.
const WITHIN_RESERVE_BYTES: u64 = 512 << 10;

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
    /// Leave out the transactional clients
    #[arg(long)]
    no_transactions: bool,
    /// Keep all but the newest records in a `file://` object store, and restore a cluster from it at the end
    #[arg(long)]
    object_store: bool,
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
    /// On all brokers for a while. That of a transaction coordinator fills last and is freed first.
    FullDisks,
    /// Killed, and the end of each of its logs is lost.
    CutTails,
    Wipe,
    /// Every process dies at once, and two brokers lose the ends of their logs.
    PowerCut,
    /// Gone, from inside a transaction, until the others have purged the tombstones and markers that it misses.
    LongAbsence,
    /// Each of its replicas moves to its other volume.
    MoveVolumes,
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

    /// Whether it must begin in a healthy cluster, and so cannot be the second of two.
    fn comes_first(self) -> bool {
        // A power cut spares one broker, which must have been in sync.
        matches!(self, Fault::PowerCut | Fault::FullDisks | Fault::LongAbsence | Fault::MoveVolumes)
    }

    /// Returns the moves that it has started.
    fn inflict(self, hosts: &mut Hosts, load: &Load, broker: usize, random: &mut Rng) -> Option<VolumeMoves> {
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
                hosts.fill_volumes(broker, 0);
                std::thread::sleep(FULL_FOR);
            }
            Fault::FullDisks => fill_all_disks(hosts, load.transactional_table(), broker),
            Fault::CutTails => {
                hosts.stop(broker, Signal::KILL);
                cut_tails(hosts, broker, random);
            }
            Fault::Wipe => {
                hosts.stop(broker, Signal::KILL);
                hosts.volumes(broker).iter().for_each(|volume| disk::wipe(volume));
            }
            Fault::PowerCut => {
                (0..=controller).for_each(|host| hosts.signal(host, Signal::STOP));
                (0..=controller).for_each(|host| hosts.stop(host, Signal::KILL));
                peers.into_iter().for_each(|peer| cut_tails(hosts, peer, random));
            }
            Fault::LongAbsence => {
                let how = random.choice([Fault::Kill, Fault::Terminate, Fault::Freeze, Fault::Isolate])?;
                hosts.note(&format!("         by {how:?}"));
                load.transactional_table().into_iter().for_each(Table::hold_open);
                how.inflict(hosts, load, broker, random);
                load.workloads.iter().for_each(Workload::progress);
                let missed = Written::during(hosts, load, || load.tables.iter().for_each(Table::resume));
                peers.into_iter().for_each(|peer| missed.wait_purged(hosts, peer));
            }
            Fault::MoveVolumes => return Some(VolumeMoves::start(hosts, broker)),
        }
        None
    }
}

/// That of the transactional table.
fn coordinator() -> usize {
    let request = FindCoordinatorRequest { key: COMPACTED[1].into(), key_type: 1, ..Default::default() };
    wait_for("a coordinator", || {
        let found = Connection::open(&format!("{}:9092", Network::address(0)))?.try_call(3, &request)?;
        if found.error_code.is_ok() { Ok(found.node_id as usize) } else { Err(std::io::Error::other(found.error_code)) }
    })
}

/// While the last disk is full, so are the others. Its broker has nobody to hand over to, and carries on afterwards.
fn fill_all_disks(hosts: &Hosts, table: Option<&Table>, broker: usize) {
    let last = table.map_or(broker, |_| coordinator());
    table.into_iter().for_each(Table::pause);
    (0..BROKERS).filter(|broker| *broker != last).for_each(|broker| hosts.fill_volumes(broker, WITHIN_RESERVE_BYTES));
    hosts.wait_for_report("full volumes", |report| report.health.problem(ProblemKind::VolumeFull).is_some());
    std::thread::sleep(FULL_FOR);
    hosts.fill_volumes(last, WITHIN_RESERVE_BYTES);
    std::thread::sleep(FULL_FOR);
    // A transaction begins, which its coordinator cannot record.
    table.into_iter().for_each(Table::resume);
    std::thread::sleep(FULL_FOR);
    hosts.free_volumes(last);
    std::thread::sleep(FULL_FOR);
    (0..BROKERS).for_each(|broker| hosts.free_volumes(broker));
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
            hosts.free_volumes(host);
        }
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
    let bucket = network.folder.join("bucket");
    std::fs::create_dir(&bucket).unwrap();
    let object_store = args.object_store.then(|| format!("file://{}", bucket.display()));
    let setup = Setup { near: BROKERS, volumes: 2, settings: SETTINGS, object_store, ..Setup::default() };
    let mut hosts = Hosts::start(network, setup);
    let load = Load::start(&hosts, &hosts.client(), DELETE_RETENTION, !args.no_transactions);
    load.transactional_table().into_iter().for_each(Table::follow);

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
        let mut moves = None;
        for (fault, broker) in faults {
            hosts.note(&format!("{:>5} s: {fault:?}, broker {broker}", start.elapsed().as_secs()));
            moves = moves.or(fault.inflict(&mut hosts, &load, broker, &mut random));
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
            load.workloads.iter().chain(&loyal).for_each(Workload::progress);
        }
        heal(&mut hosts, &mut random);
        load.progress();
        moves.into_iter().for_each(|moves| moves.finish(&hosts, second == Some(Fault::Wipe)));
        hosts.wait_healthy();
        drop(loyal.map(Workload::finish));
        let checks = Instant::now();
        if matches!(first, Fault::LongAbsence | Fault::MoveVolumes) {
            load.check_as_leader(&hosts, leader);
        } else {
            load.check();
        }
        // The other topics grow without end, so reading them is left to the last check.
        COMPACTED.into_iter().for_each(|topic| drop(hosts.verify(Some(topic)).ok()));
        let waited = load.workloads.iter().map(Workload::take_longest_wait).max().unwrap_or_default();
        let [waited, checks] = [waited, checks.elapsed()].map(|time| time.as_millis());
        hosts.note(&format!(
            "         healed; the longest wait of a write was {waited} ms, the checks took {checks} ms"
        ));
        rounds += 1;
    }

    let last = Written::during(&hosts, &load, || {});
    (0..BROKERS).for_each(|broker| last.wait_purged(&hosts, broker));
    println!("passed: {rounds} rounds, {}", load.finish(&hosts));
}

fn random_pair(kinds: &[Fault], random: &mut Rng) -> (Fault, Option<Fault>) {
    let [first, second] = [(); 2].map(|()| *random.choice(kinds).unwrap());
    let allowed = !(second.comes_first() || (first.destroys() && second.destroys()));
    (first, Some(second).filter(|_| allowed && random.bool()))
}
