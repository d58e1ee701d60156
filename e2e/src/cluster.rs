//! A `paceline dev` cluster that belongs to one test.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use paceline_protocol::report::{BrokerPhase, PartitionDetail, ProblemKind, Report, TopicDetail, Verdict};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Client, Ports, Process, Run, S3, disk, http_get, paceline, run, run_with_input, wait_for};

const SHOWN_LOG_LINES: usize = 150;

/// The options of `paceline dev`.
#[derive(Clone)]
pub struct ClusterBuilder {
    brokers: i32,
    volumes: u16,
    settings: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
    open_files: Option<(u64, u64)>,
    object_store: Option<String>,
    restore: Option<String>,
}

impl ClusterBuilder {
    pub fn brokers(mut self, brokers: i32) -> Self {
        self.brokers = brokers;
        self
    }

    pub fn volumes(mut self, volumes: u16) -> Self {
        self.volumes = volumes;
        self
    }

    /// One `--set`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// An environment variable for all of the cluster's processes.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.insert(name.into(), value.to_string());
        self
    }

    pub fn object_store<'a>(mut self, url: impl Into<Option<&'a str>>) -> Self {
        self.object_store = url.into().map(str::to_owned);
        self
    }

    pub fn restore(mut self, url: &str) -> Self {
        self.restore = Some(url.to_owned());
        self
    }

    /// The variables with which brokers reach an [`S3`] server.
    pub fn s3(self, endpoint: &str) -> Self {
        S3::LOGIN.into_iter().fold(self.env("AWS_ENDPOINT_URL_S3", endpoint), |it, (name, value)| it.env(name, value))
    }

    /// The soft and hard limits on open files that the cluster's processes start with.
    pub fn open_files(mut self, soft: u64, hard: u64) -> Self {
        self.open_files = Some((soft, hard));
        self
    }

    /// Starts the cluster and waits for its `ready` line.
    pub fn start(self) -> Cluster {
        let mut cluster = self.prepare();
        cluster.resume();
        cluster
    }

    /// Makes the folder only, for a test that puts something there before [`Cluster::resume`].
    pub fn prepare(self) -> Cluster {
        let root = tempfile::Builder::new().prefix("paceline-test-").tempdir().unwrap();
        fs::create_dir(root.path().join("data")).unwrap();
        Cluster { options: self, ports: Ports::reserve(), root, supervisor: None }
    }
}

/// A cluster on ports and in a folder of its own. Dropping it kills it; a failing test then shows the end of its
/// log, and with `PACELINE_KEEP` set leaves its folder.
pub struct Cluster {
    options: ClusterBuilder,
    ports: Ports,
    root: TempDir,
    supervisor: Option<Child>,
}

impl Cluster {
    /// Three brokers at default settings.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder {
            brokers: 3,
            volumes: 1,
            settings: BTreeMap::new(),
            environment: BTreeMap::new(),
            open_files: None,
            object_store: None,
            restore: None,
        }
    }

    /// The `paceline dev` command line of this cluster.
    pub fn dev_command(&self) -> Command {
        let ClusterBuilder { brokers, volumes, settings, environment, open_files, object_store, restore } =
            &self.options;
        let mut command = paceline(&[]);
        if let Some((soft, hard)) = open_files {
            command = Command::new("prlimit");
            command.arg(format!("--nofile={soft}:{hard}")).arg(crate::binary());
        }
        command.args(["dev", "--port", &self.port().to_string()]);
        command.args(["--brokers", &brokers.to_string(), "--volumes", &volumes.to_string()]);
        command.arg("--data-dir").arg(self.dir()).envs(environment);
        command.args(object_store.iter().flat_map(|url| ["--object-store", url]));
        command.args(restore.iter().flat_map(|url| ["--restore", url]));
        command.args(settings.iter().flat_map(|(key, value)| ["--set".to_owned(), format!("{key}={value}")]));
        command
    }

    /// Changes the options for the next [`Cluster::resume`].
    pub fn reconfigure(&mut self, change: impl FnOnce(ClusterBuilder) -> ClusterBuilder) {
        self.options = change(self.options.clone());
    }

    /// Starts a stopped cluster and waits for its `ready` line.
    pub fn resume(&mut self) {
        self.launch();
        let bootstrap = self.address(0);
        wait_for("the ready line", || {
            let ended = self.supervisor.as_mut().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "paceline dev ended: {ended:?}");
            let printed = fs::read_to_string(self.scratch().join("stdout")).unwrap();
            if printed.contains("ready") && printed.contains(&bootstrap) { Ok(()) } else { Err(printed) }
        });
    }

    /// Starts a stopped cluster and does not wait for it.
    pub fn launch(&mut self) {
        assert!(self.supervisor.is_none(), "the cluster is running");
        let stdout = File::create(self.scratch().join("stdout")).unwrap();
        let child = self.dev_command().stdin(Stdio::null()).stdout(stdout).stderr(self.log_file()).spawn();
        self.supervisor = Some(child.unwrap());
    }

    /// Stops the cluster with SIGTERM, and demands a clean exit.
    pub fn stop(&mut self) {
        assert_eq!(self.stop_with(Signal::TERM), Some(0));
    }

    /// Sends `paceline dev` itself a signal, and returns its exit code.
    pub fn stop_with(&mut self, signal: Signal) -> Option<i32> {
        let supervisor = self.supervisor.as_mut().expect("the cluster is not running");
        kill_process(Pid::from_child(supervisor), signal).unwrap();
        let status = wait_for("paceline dev to end", || supervisor.try_wait().unwrap().ok_or("it still runs"));
        self.supervisor = None;
        status.code()
    }

    pub(crate) fn supervisor_pid(&self) -> Option<u32> {
        self.supervisor.as_ref().map(Child::id)
    }

    /// The IDs of its brokers.
    pub fn brokers(&self) -> std::ops::Range<i32> {
        0..self.options.brokers
    }

    /// Its `--port`.
    pub fn port(&self) -> u16 {
        self.ports.first
    }

    fn local(&self, offset: i32) -> String {
        format!("127.0.0.1:{}", i32::from(self.port()) + offset)
    }

    /// Where one broker serves clients.
    pub fn address(&self, broker: i32) -> String {
        self.local(broker)
    }

    /// All brokers' addresses, for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.brokers().map(|id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    pub fn metrics_address(&self, process: impl Into<Process>) -> String {
        match process.into() {
            Process::Broker(id) => self.local(100 + id),
            Process::Controller => self.local(99),
        }
    }

    /// The `/metrics` page; see [`crate::metric`].
    pub fn metrics(&self, process: impl Into<Process>) -> String {
        let address = self.metrics_address(process);
        wait_for("the metrics page", || http_get(&address, "/metrics")).1
    }

    /// Its `--data-dir`.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    /// A folder for the test's own files.
    pub fn scratch(&self) -> &Path {
        self.root.path()
    }

    pub fn broker_dir(&self, broker: i32) -> PathBuf {
        self.dir().join(format!("broker-{broker}"))
    }

    /// The replica's folder, on whichever volume it is.
    pub fn replica_dir(&self, broker: i32, topic: &str, partition: i32) -> Option<PathBuf> {
        let own = self.broker_dir(broker);
        let volumes = (0..self.options.volumes).map(|slot| own.join(format!("volume-{slot}"))).chain([own.clone()]);
        volumes.map(|volume| volume.join(format!("{topic}-{partition}"))).find(|folder| folder.is_dir())
    }

    fn log_file(&self) -> File {
        File::options().create(true).append(true).open(self.scratch().join("log")).unwrap()
    }

    /// All that its processes have logged. Each line starts with its source, as in `broker-0   | `.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch().join("log")).unwrap_or_default()).into_owned()
    }

    /// Adds a line of the test's to the log.
    pub fn note(&self, text: &str) {
        self.log_file().write_all(format!("test       | {text}\n").as_bytes()).unwrap();
    }

    /// A user's command line, aimed at this cluster.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = paceline(arguments);
        command.arg("--dev").arg(self.dir());
        command
    }

    /// Runs a user's command against this cluster.
    pub fn cli(&self, arguments: &[&str]) -> Run {
        run(&mut self.command(arguments))
    }

    /// `paceline apply` of this YAML.
    pub fn apply(&self, yaml: &str) -> Run {
        run_with_input(&mut self.command(&["apply", "-f", "-"]), yaml)
    }

    /// `paceline delete` of this YAML.
    pub fn delete(&self, yaml: &str) -> Run {
        run_with_input(&mut self.command(&["delete", "-f", "-"]), yaml)
    }

    /// Runs kcat against this cluster.
    pub fn kcat(&self, arguments: &[&str], input: &str) -> Run {
        run_with_input(Command::new("kcat").args(["-b", &self.bootstrap()]).args(arguments), input)
    }

    /// librdkafka, aimed at this cluster.
    pub fn client(&self) -> Client {
        Client::new(&self.bootstrap())
    }

    /// Creates a topic as a Kafka client does, and waits until its replicas are in sync.
    pub fn create_topic(&self, name: &str, partitions: i32, replication_factor: i32, config: &[(&str, &str)]) {
        self.client().create_topic(name, partitions, replication_factor, config).unwrap();
        self.wait_in_sync(name);
    }

    /// What `paceline status` says.
    pub fn report(&self) -> Report {
        self.wait_for_report("the controller", |_| true)
    }

    /// Waits until `paceline status` says something that passes `accept`.
    #[track_caller]
    pub fn wait_for_report(&self, what: &str, accept: impl Fn(&Report) -> bool) -> Report {
        wait_for(what, || {
            let report: Report = self.cli(&["status", "-o", "json"]).json()?;
            if accept(&report) { Ok(report) } else { Err(self.cli(&["status"])) }
        })
    }

    /// Waits until every broker is active and every replica in sync. After a fault, [`Cluster::revive`] comes first,
    /// or this may see the state from before it.
    #[track_caller]
    pub fn wait_healthy(&self) -> Report {
        self.wait_for_report("a healthy cluster", |report| is_whole(report, self.brokers().len()))
    }

    /// Waits until what `paceline topics NAME` says passes `accept`.
    #[track_caller]
    pub fn wait_for_topic(&self, name: &str, what: &str, accept: impl Fn(&TopicDetail) -> bool) -> TopicDetail {
        wait_for(what, || {
            let detail: TopicDetail = self.cli(&["topics", name, "-o", "json"]).json()?;
            if accept(&detail) { Ok(detail) } else { Err(self.cli(&["topics", name])) }
        })
    }

    /// Waits until the controller's view of one partition passes `accept`.
    #[track_caller]
    pub fn wait_for_partition(
        &self,
        topic: &str,
        index: usize,
        what: &str,
        accept: impl Fn(&PartitionDetail) -> bool,
    ) -> PartitionDetail {
        let mut detail = self.wait_for_topic(topic, what, |detail| detail.partitions.get(index).is_some_and(&accept));
        detail.partitions.swap_remove(index)
    }

    /// The partition's leader, once it has one.
    #[track_caller]
    pub fn leader(&self, topic: &str, index: usize) -> i32 {
        self.wait_for_partition(topic, index, "a leader", |partition| partition.leader.is_some()).leader.unwrap().0
    }

    /// Waits until every partition of the topic has a leader and a full ISR.
    #[track_caller]
    pub fn wait_in_sync(&self, topic: &str) -> TopicDetail {
        self.wait_for_topic(topic, "full ISRs", |detail| {
            detail.partitions.iter().all(|one| one.leader.is_some() && one.isr.len() == one.replicas.len())
        })
    }

    /// Waits until the segments of all replicas of the topic hold the same bytes.
    #[track_caller]
    pub fn wait_identical(&self, topic: &str) {
        for partition in self.wait_in_sync(topic).partitions {
            wait_for(&format!("identical replicas of {topic}-{}", partition.partition), || {
                let folders =
                    partition.replicas.iter().map(|one| self.replica_dir(one.broker.0, topic, partition.partition));
                let logs: Vec<_> = folders.map(|folder| folder.map(|folder| disk::log_bytes(&folder))).collect();
                let same = logs.iter().all(|log| log.is_some() && *log == logs[0]);
                if same { Ok(()) } else { Err(logs.iter().map(|log| log.as_ref().map(Vec::len)).collect::<Vec<_>>()) }
            });
        }
    }
}

/// Whether all of `brokers` are active and nothing is wrong now. Recent flapping, which a test's own faults cause
/// and which takes minutes to be forgotten, does not count.
pub fn is_whole(report: &Report, brokers: usize) -> bool {
    let active = report.brokers.iter().filter(|broker| broker.state == BrokerPhase::Active);
    let harmless = |kind: ProblemKind| kind == ProblemKind::Flapping || kind.verdict() == Verdict::Healthy;
    // A controller that is still rebuilding its state has no problem to name.
    active.count() == brokers
        && report.health.verdict != Verdict::Unavailable
        && report.health.problems.iter().all(|problem| harmless(problem.kind))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let children: Vec<_> = self.brokers().map(Process::Broker).chain([Process::Controller]).collect();
        let pids: Vec<_> = children.into_iter().filter_map(|child| self.pid(child)).collect();
        if let Some(mut supervisor) = self.supervisor.take() {
            // Its children go with it. Their ports and files are free only once they have.
            let _ = supervisor.kill();
            let _ = supervisor.wait();
            let alive = |pid: &i32| fs::read_dir(format!("/proc/{pid}/fd")).is_ok_and(|mut open| open.next().is_some());
            for _ in (0..400).take_while(|_| pids.iter().any(alive)) {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        }
        let log = self.log();
        let panicked = log.lines().find(|line| line.contains("panicked at"));
        if std::thread::panicking() || panicked.is_some() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the cluster's log\n{}", lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n"));
            if std::env::var_os("PACELINE_KEEP").is_some() {
                self.root.disable_cleanup(true);
                eprintln!("--- its folder is kept: {}", self.scratch().display());
            }
        }
        assert!(std::thread::panicking() || panicked.is_none(), "a process panicked: {panicked:?}");
    }
}
