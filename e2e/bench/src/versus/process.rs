//! Starting a client process, and giving it the commands of a [`Job`].

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::job::Job;
use crate::kafka::{Program, java};

const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Client {
    Librdkafka,
    Java,
}

/// Records since the client started.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub acknowledged: u64,
    pub read: u64,
}

pub struct ClientProcess {
    program: Program,
    answers: Receiver<String>,
    log: PathBuf,
}

impl ClientProcess {
    pub fn start(client: Client, job: &Job, niceness: u8) -> Result<Self> {
        // Only `nice` reaches all the threads that a client will start.
        let mut command = Command::new("nice");
        command.args(["-n", &niceness.to_string()]);
        match client {
            Client::Librdkafka => command.arg(env::current_exe()?).arg("librdkafka-load"),
            Client::Java => {
                let java = java("java-4", "Load")?;
                command.arg(java.get_program()).args(java.get_args())
            }
        };
        let log = job.text.with_file_name(format!("{}.log", job.topic));
        command.args(job.arguments()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut program = Program(command.spawn().context("cannot run nice")?);
        let output = BufReader::new(program.0.stdout.take().context("no output")?);
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(ClientProcess { program, answers, log })
    }

    pub fn pid(&self) -> i32 {
        self.program.0.id().cast_signed()
    }

    fn ask(&self, command: &str) -> Result<Vec<u64>> {
        let mut input = self.program.0.stdin.as_ref().context("no input")?;
        let asked = input.write_all(format!("{command}\n").as_bytes()).ok();
        let Some(answer) = asked.and_then(|()| self.answers.recv_timeout(PATIENCE).ok()) else {
            let log = fs::read_to_string(&self.log)?;
            let lines: Vec<_> = log.lines().collect();
            bail!(
                "the client ended or took over {PATIENCE:?} to answer `{command}`. Its log:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        };
        let numbers: Result<_, _> = answer.split_whitespace().map(str::parse).collect();
        numbers.with_context(|| format!("the client answered `{command}` with `{answer}`"))
    }

    fn ask_counts(&self, command: &str) -> Result<Counts> {
        match self.ask(command)?[..] {
            [acknowledged, read] => Ok(Counts { acknowledged, read }),
            ref other => bail!("the client answered `{command}` with {other:?}"),
        }
    }

    pub fn begin(&self) -> Result<Counts> {
        self.ask_counts("begin")
    }

    pub fn count(&self) -> Result<Counts> {
        self.ask_counts("count")
    }

    pub fn latencies_us(&self) -> Result<Vec<u64>> {
        self.ask("latencies")
    }

    pub fn drain(&self, records: u64) -> Result<u64> {
        Ok(self.ask(&format!("drain {records}"))?.iter().sum())
    }

    pub fn finish(self) -> Result<Counts> {
        self.ask_counts("finish")
    }
}
