//! Apache Kafka to compare with, from what `e2e/setup` installs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::client::{connect, patiently};
use crate::cluster::binary;

const PORT: usize = 19592;
const CONTROLLER_PORT: usize = PORT + 10;
/// By default a deleted topic's files stay for a minute, and would be written to disk during the next measurement.
const DELETE_DELAY_MS: u32 = 1000;

/// A program that runs until this is dropped.
pub struct Program(pub Child);

impl Program {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::create(log)?;
        Ok(Program(command.stdout(log.try_clone()?).stderr(log).spawn().context("cannot run java; run e2e/setup")?))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs `class` with the installed `folder` as its class path, and the heap that Kafka's scripts give.
pub fn java(folder: &str, class: &str) -> Result<Command> {
    let installed = binary()?.with_file_name("../applications");
    let mut command = Command::new(installed.join("java"));
    // Compiler threads that ended would take the record of their CPU time with them.
    command.arg("-XX:-UseDynamicNumberOfCompilerThreads");
    command.args(["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
    command.arg(format!("{0}:{0}/*", installed.join(folder).display())).arg(class);
    Ok(command)
}

/// Its first broker is also its controller.
pub struct Kafka {
    brokers: Vec<Program>,
    dir: PathBuf,
}

impl Kafka {
    pub fn start(dir: &Path, brokers: usize) -> Result<Self> {
        let mut kafka = Kafka { brokers: Vec::new(), dir: dir.into() };
        for id in 0..brokers {
            let (roles, controller) = match id {
                0 => ("broker,controller", format!(",CONTROLLER://127.0.0.1:{CONTROLLER_PORT}")),
                _ => ("broker", String::new()),
            };
            let (file, min_isr) = (dir.join(format!("kafka-{id}.properties")), brokers.min(2));
            let properties = format!(
                "process.roles={roles}\nnode.id={id}\nlog.dirs={}\nlisteners=PLAINTEXT://{}{controller}\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT\n\
                 controller.listener.names=CONTROLLER\ncontroller.quorum.voters=0@127.0.0.1:{CONTROLLER_PORT}\n\
                 offsets.topic.replication.factor={brokers}\ntransaction.state.log.replication.factor={brokers}\n\
                 transaction.state.log.min.isr={min_isr}\nmin.insync.replicas={min_isr}\n\
                 log.segment.delete.delay.ms={DELETE_DELAY_MS}\n",
                kafka.broker_dir(id).display(),
                kafka.address(id),
            );
            fs::write(&file, properties)?;
            let mut format = java("kafka", "kafka.tools.StorageTool")?;
            let output =
                format.args(["format", "--cluster-id", "AAAAAAAAAAAAAAAAAAAAAg", "--config"]).arg(&file).output();
            let output = output.context("cannot run java; run e2e/setup")?;
            ensure!(
                output.status.success(),
                "cannot format Kafka's folder: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            kafka.brokers.push(Program::start(java("kafka", "kafka.Kafka")?.arg(&file), &file.with_extension("log"))?);
        }
        (0..brokers).try_for_each(|id| patiently(|| connect(&kafka.address(id)).map(drop)))?;
        Ok(kafka)
    }

    pub fn address(&self, broker: usize) -> String {
        format!("127.0.0.1:{}", PORT + broker)
    }

    pub fn broker_dir(&self, broker: usize) -> PathBuf {
        self.dir.join(format!("kafka-{broker}"))
    }

    pub fn pids(&self) -> Vec<i32> {
        self.brokers.iter().map(|broker| broker.0.id().cast_signed()).collect()
    }

    /// How many connections its first broker has from clients.
    pub fn connections(&self) -> Result<usize> {
        let (sockets, port) = (fs::read_to_string("/proc/net/tcp")?, format!(":{PORT:04X} 01 "));
        Ok(sockets.lines().filter(|line| line.contains(&port)).count())
    }
}
