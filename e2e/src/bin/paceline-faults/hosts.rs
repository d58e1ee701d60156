//! A cluster whose brokers each have a host and a file system.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use futures::executor::block_on;
use paceline_e2e::{Client, binary, http_get, is_whole, paceline, run, wait_for};
use paceline_protocol::admin::{self, Outcome, Refusal};
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::report::{Report, TopicDetail};
use paceline_rpc::AdminClient;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;

use crate::network::Network;

/// A limit only; memory is taken as it is written.
const VOLUME_SIZE: &str = "size=4g";
const ADMIN_PORT: u16 = 9089;
pub const CONTROL_PORT: u16 = 9090;

/// Broker N is on host N, and the controller has the next number. It runs beside the clients, as its admin port is
/// on loopback.
pub struct Hosts<'a> {
    pub network: &'a Network<'a>,
    pub brokers: usize,
    processes: Vec<Option<Child>>,
    runtime: Runtime,
}

impl<'a> Hosts<'a> {
    /// Starts a cluster whose last `far` brokers are on the far side of the network.
    pub fn start(network: &'a Network<'a>, near: usize, far: usize) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let brokers = near + far;
        let mut hosts = Self { network, brokers, processes: (0..=brokers).map(|_| None).collect(), runtime };
        for host in 0..brokers {
            network.add_host(host, (near..brokers).contains(&host));
            fs::create_dir(hosts.volume(host)).unwrap();
            hosts.mount(host, VOLUME_SIZE);
        }
        hosts.revive_all();
        hosts.wait_healthy();
        hosts
    }

    pub fn controller(&self) -> usize {
        self.brokers
    }

    pub fn client(&self) -> Client {
        let addresses: Vec<_> = (0..self.brokers).map(|host| format!("{}:9092", Network::address(host))).collect();
        Client::new(&addresses.join(","))
    }

    pub fn volume(&self, host: usize) -> PathBuf {
        self.network.folder.join(format!("volume-{host}"))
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
            command = paceline(&["controller", "--admin-port", &ADMIN_PORT.to_string()]);
            for broker in 0..self.brokers {
                command.arg("--broker").arg(format!("{broker}={}:{CONTROL_PORT}", Network::address(broker)));
            }
            command.arg("--data-dir");
        } else {
            let address = Network::address(host);
            command = Network::on(host, binary());
            command.args(["broker", "--id", &host.to_string(), "--rack", &format!("rack-{host}")]);
            command.args(["--bind", &address, "--advertise", &address, "--volume"]);
        }
        command.arg(self.volume(host));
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

    fn mount(&self, host: usize, options: &str) {
        run(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(self.volume(host))).ok();
    }

    /// Leaves not one byte free.
    pub fn fill_volume(&self, host: usize) {
        let space = rustix::fs::statvfs(self.volume(host)).unwrap();
        self.mount(host, &format!("remount,size={}", (space.f_blocks - space.f_bfree) * space.f_frsize + (8 << 20)));
        let mut ballast = File::options().create(true).append(true).open(self.volume(host).join("ballast")).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn free_volume(&self, host: usize) {
        if fs::remove_file(self.volume(host).join("ballast")).is_ok() {
            self.mount(host, &format!("remount,{VOLUME_SIZE}"));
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

    #[track_caller]
    pub fn wait_for_report(&self, what: &str, accept: impl Fn(&Report) -> bool) -> Report {
        wait_for(what, || match self.report() {
            Ok(report) if accept(&report) => Ok(report),
            other => Err(other.map(|report| (report.health, report.waits, report.reassignments))),
        })
    }

    pub fn report(&self) -> Result<Report, String> {
        self.ask(async |admin| admin.report().await).map(std::sync::Arc::unwrap_or_clone)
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
        fs::read_dir(self.volume(host))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| has_segments(path))
            .collect()
    }

    /// Demands that no thread of any process has panicked.
    pub fn check_logs(&self) {
        let log = fs::read_to_string(self.network.folder.join("log")).unwrap();
        assert_eq!(log.lines().find(|line| line.contains("panicked at")), None);
    }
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
