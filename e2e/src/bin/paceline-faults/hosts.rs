//! A cluster whose brokers each have a host, and a file system for each volume.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use futures::executor::block_on;
use paceline_e2e::{Client, Run, binary, http_get, is_whole, paceline, run, wait_for};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{self, Outcome, Refusal};
use paceline_protocol::encoding::Format;
use paceline_protocol::encoding::kinds::DEV_LAYOUT;
use paceline_protocol::metadata::{Endpoint, Metadata};
use paceline_protocol::report::{Report, TopicDetail};
use paceline_rpc::AdminClient;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;

use crate::network::Network;

/// A limit only; memory is taken as it is written.
const VOLUME_SIZE: &str = "size=4g";
const ADMIN_PORT: u16 = 9089;
pub const CONTROL_PORT: u16 = 9090;

/// The distance of the admin port from the first, in the record by which `--dev` finds a cluster's ports.
const DEV_ADMIN_PORT: u16 = 199;

const TIERED: [&str; 5] = [
    "log.local.retention.ms=2000",
    "log.retention.check.interval.ms=500",
    "log.roll.ms=3000",
    "remote.delete.delay.ms=2000",
    "remote.upload.interval.ms=1000",
];

/// What a cluster starts with.
pub struct Setup {
    /// The brokers on this side of the network, and those after them on the far side.
    pub near: usize,
    pub far: usize,
    /// Of each broker.
    pub volumes: usize,
    /// The cluster's config, each as `KEY=VALUE`.
    pub settings: &'static [&'static str],
    pub binary: PathBuf,
    /// The URL of an object store, to which segments move within seconds.
    pub object_store: Option<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { near: 0, far: 0, volumes: 1, settings: &[], binary: binary(), object_store: None }
    }
}

/// Broker N is on host N, and the controller has the next number. It runs beside the clients, as its admin port is
/// on loopback.
pub struct Hosts<'a> {
    pub network: &'a Network<'a>,
    pub brokers: usize,
    /// What each host runs from its next start on.
    pub binaries: Vec<PathBuf>,
    setup: Setup,
    processes: Vec<Option<Child>>,
    runtime: Runtime,
}

impl<'a> Hosts<'a> {
    pub fn start(network: &'a Network<'a>, setup: Setup) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (near, brokers) = (setup.near, setup.near + setup.far);
        let (binaries, processes) = (0..=brokers).map(|_| (setup.binary.clone(), None)).unzip();
        let mut hosts = Self { network, brokers, binaries, setup, processes, runtime };
        for host in 0..brokers {
            network.add_host(host, (near..brokers).contains(&host));
            for volume in hosts.volumes(host) {
                fs::create_dir(&volume).unwrap();
                mount(&volume, VOLUME_SIZE);
            }
        }
        let layout = serde_json::json!({"brokers": brokers, "port": ADMIN_PORT - DEV_ADMIN_PORT, "volumes": 1});
        fs::write(network.folder.join("dev.layout"), DEV_LAYOUT.seal(Format::FIRST, &layout).unwrap()).unwrap();
        hosts.revive_all();
        hosts.wait_healthy();
        hosts
    }

    pub fn controller(&self) -> usize {
        self.brokers
    }

    pub fn object_store(&self) -> Option<&str> {
        self.setup.object_store.as_deref()
    }

    pub fn client(&self) -> Client {
        let addresses: Vec<_> = (0..self.brokers).map(|host| format!("{}:9092", Network::address(host))).collect();
        Client::new(&addresses.join(","))
    }

    pub fn volumes(&self, broker: usize) -> Vec<PathBuf> {
        (0..self.setup.volumes).map(|slot| self.network.folder.join(format!("volume-{broker}-{slot}"))).collect()
    }

    fn log(&self) -> File {
        File::options().create(true).append(true).open(self.network.folder.join("log")).unwrap()
    }

    /// Prints a line, and puts it among the cluster's logs.
    pub fn note(&self, text: &str) {
        println!("{text}");
        self.log().write_all(format!("=== {text}\n").as_bytes()).unwrap();
    }

    fn command(&self, host: usize) -> Command {
        let mut command;
        if host == self.controller() {
            command = Command::new(&self.binaries[host]);
            command.args(["controller", "--admin-port", &ADMIN_PORT.to_string()]);
            command.args(self.setup.settings.iter().flat_map(|setting| ["--set", setting]));
            if let Some(url) = &self.setup.object_store {
                command.args(["--object-store", url]).args(TIERED.iter().flat_map(|setting| ["--set", setting]));
            }
            for broker in 0..self.brokers {
                command.arg("--broker").arg(format!("{broker}={}:{CONTROL_PORT}", Network::address(broker)));
            }
            command.arg("--data-dir").arg(self.network.folder.join("controller"));
        } else {
            let address = Network::address(host);
            command = Network::on(host, &self.binaries[host]);
            command.args(["broker", "--id", &host.to_string(), "--rack", &format!("rack-{host}")]);
            command.args(["--bind", &address, "--advertise", &address]);
            for volume in self.volumes(host) {
                command.arg("--volume").arg(volume);
            }
        }
        command
    }

    /// Starts a process that was stopped, or wakes one that is frozen.
    pub fn revive(&mut self, host: usize) {
        if let Some(process) = &mut self.processes[host] {
            assert_eq!(process.try_wait().unwrap(), None, "the process on host {host} ended by itself");
            return self.signal(host, Signal::CONT);
        }
        let mut process = self.command(host).stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, mut log) = (std::io::BufReader::new(process.stderr.take().unwrap()), self.log());
        std::thread::spawn(move || {
            for line in std::io::BufRead::lines(lines).map_while(Result::ok) {
                log.write_all(format!("host {host} | {line}\n").as_bytes()).unwrap();
            }
        });
        self.processes[host] = Some(process);
    }

    pub fn revive_all(&mut self) {
        (0..=self.brokers).for_each(|host| self.revive(host));
    }

    /// Does nothing to a process that is down.
    pub fn signal(&self, host: usize, signal: Signal) {
        if let Some(process) = &self.processes[host] {
            kill_process(Pid::from_child(process), signal).unwrap();
        }
    }

    /// Ends a process, frozen or not, and leaves it down.
    pub fn stop(&mut self, host: usize, signal: Signal) {
        self.signal(host, signal);
        self.signal(host, Signal::CONT);
        if let Some(mut process) = self.processes[host].take() {
            let status = wait_for("the process to end", || process.try_wait().unwrap().ok_or("it still runs"));
            let expected = if signal == Signal::KILL { None } else { Some(0) };
            assert_eq!(status.code(), expected, "host {host}: {status}");
        }
    }

    /// Leaves only so many bytes free on each of a broker's volumes.
    pub fn fill_volumes(&self, host: usize, free_bytes: u64) {
        for volume in self.volumes(host) {
            let space = rustix::fs::statvfs(&volume).unwrap();
            mount(&volume, &format!("remount,size={}", (space.f_blocks - space.f_bfree) * space.f_frsize + (8 << 20)));
            let mut ballast = File::options().create(true).append(true).open(volume.join("ballast")).unwrap();
            while ballast.write_all(&[0; 4096]).is_ok() {}
            ballast.set_len(ballast.metadata().unwrap().len().saturating_sub(free_bytes)).unwrap();
        }
    }

    pub fn free_volumes(&self, host: usize) {
        for volume in self.volumes(host).iter().filter(|volume| fs::remove_file(volume.join("ballast")).is_ok()) {
            mount(volume, &format!("remount,{VOLUME_SIZE}"));
        }
    }

    fn ask<T>(&self, call: impl AsyncFnOnce(AdminClient) -> Result<T, Refusal>) -> Result<T, String> {
        let _context = self.runtime.enter();
        let endpoint = Endpoint { host: "127.0.0.1".into(), port: ADMIN_PORT };
        let admin = block_on(AdminClient::connect(&endpoint)).map_err(|error| error.to_string())?;
        block_on(call(admin)).map_err(|refusal| refusal.message)
    }

    pub fn command_controller(&self, command: admin::Command) -> Outcome {
        self.ask(async |admin| admin.command(command).await).unwrap()
    }

    pub fn topics(&self) -> Vec<TopicDetail> {
        wait_for("the controller", || self.ask(async |admin| admin.topics(None).await))
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        wait_for("the controller", || self.ask(async |admin| admin.metadata().await))
    }

    /// `paceline verify`, of the binary under test.
    pub fn verify(&self, topic: Option<&str>) -> Run {
        run(paceline(&["verify"]).args(topic).arg("--dev").arg(self.network.folder))
    }

    /// Reorders the replicas of topics that are on all brokers, and waits until the first of each partition leads it.
    #[track_caller]
    pub fn prefer_leaders(&self, topics: &[&str], leader_of: impl Fn(usize) -> usize) {
        let metadata = self.metadata();
        let partitions = topics.iter().flat_map(|name| metadata.topic_named(name).unwrap().indexed());
        let broker = |index: i32, step| BrokerId(((leader_of(index as usize) + step) % self.brokers) as i32);
        let ids: Vec<_> = partitions.map(|(id, _)| id).collect();
        let moves = ids.iter().map(|id| (*id, Some((0..self.brokers).map(|step| broker(id.index, step)).collect())));
        let moves = moves.collect();
        self.command_controller(admin::Command::MovePartitions { moves, allow_replication_factor_change: false });
        wait_for("the preferred leaders", || {
            let elect = admin::Command::Elect { kind: admin::Election::Preferred, partitions: Some(ids.clone()) };
            let (outcome, metadata) = (self.command_controller(elect), self.metadata());
            let all_lead = ids.iter().all(|id| metadata.partition(*id).unwrap().leader == Some(broker(id.index, 0)));
            if all_lead { Ok(()) } else { Err(outcome) }
        });
    }

    /// Waits until the brokers have opened all their replicas.
    pub fn wait_for_replicas(&self) {
        paceline_e2e::wait_until("every replica to be open", || {
            let partitions = self.topics().into_iter().flat_map(|topic| topic.partitions);
            partitions.flat_map(|partition| partition.replicas).all(|replica| replica.log_end.is_some())
        });
    }

    #[track_caller]
    pub fn wait_for_report(&self, what: &str, accept: impl Fn(&Report) -> bool) -> Report {
        wait_for(what, || match self.report() {
            Ok(report) if accept(&report) => Ok(report),
            other => Err(other.map(|report| (report.health, report.waits, report.reassignments))),
        })
    }

    pub fn report(&self) -> Result<Report, String> {
        self.ask(async |admin| admin.report().await).map(Arc::unwrap_or_clone)
    }

    /// Waits until every broker's present process is registered, and every replica in sync.
    #[track_caller]
    pub fn wait_healthy(&self) {
        for host in 0..self.brokers {
            wait_for(&format!("broker {host}"), || {
                match http_get(&format!("{}:9404", Network::address(host)), "/readyz") {
                    Ok((200, _)) => Ok(()),
                    other => Err(other),
                }
            });
        }
        self.wait_for_report("a healthy cluster", |report| is_whole(report, self.brokers) && report.waits.is_empty());
    }

    /// The folders of a broker's replicas.
    pub fn replicas(&self, host: usize) -> Vec<PathBuf> {
        let has_segments = |folder: &Path| !paceline_e2e::disk::segments(folder).is_empty();
        let entries = self.volumes(host).into_iter().flat_map(|volume| fs::read_dir(volume).unwrap());
        entries.map(|entry| entry.unwrap().path()).filter(|path| has_segments(path)).collect()
    }

    /// The folder of one replica, if exactly one volume has it.
    pub fn replica(&self, host: usize, topic: &str, partition: i32) -> Result<PathBuf, String> {
        let folders = self.volumes(host).into_iter().map(|volume| volume.join(format!("{topic}-{partition}")));
        match &folders.filter(|folder| folder.is_dir()).collect::<Vec<_>>()[..] {
            [folder] => Ok(folder.clone()),
            other => Err(format!("broker {host} has {topic}-{partition} in {other:?}")),
        }
    }

    /// Demands that no thread of any process has panicked.
    pub fn check_logs(&self) {
        let log = fs::read_to_string(self.network.folder.join("log")).unwrap();
        assert_eq!(log.lines().find(|line| line.contains("panicked at")), None);
    }
}

fn mount(volume: &Path, options: &str) {
    run(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(volume)).ok();
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.network.folder.join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the cluster's log\n{}", lines[lines.len().saturating_sub(100)..].join("\n"));
        }
    }
}
