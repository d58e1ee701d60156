//! Running programs to their end, and reading metrics.

use std::fmt;
use std::io::{self, Read, Seek, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::DEADLINE;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `paceline` binary: `PACELINE_BINARY`, or the one that was built beside the running program.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("PACELINE_BINARY") {
        return std::path::absolute(path).unwrap();
    }
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join("paceline")).find(|path| path.is_file());
    found.expect("no paceline binary: run `cargo build -p paceline` first, or set PACELINE_BINARY")
}

/// A command line of the binary.
pub fn paceline(arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments);
    command
}

/// What a program printed, and how it ended.
#[derive(Clone)]
pub struct Run {
    command: String,
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` with no input. It must end within twice the usual deadline.
#[track_caller]
pub fn run(command: &mut Command) -> Run {
    run_with_input(command, "")
}

/// Runs `command` with `input` on its standard input.
#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < 2 * DEADLINE {
        std::thread::sleep(Duration::from_millis(3));
    }
    let hung = child.try_wait().unwrap().is_none();
    child.kill().unwrap();
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let run = Run { command: format!("{command:?}"), code, stdout, stderr };
    assert!(!hung, "it did not end: {run:?}");
    run
}

impl Run {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.result().unwrap()
    }

    /// The output if it succeeded, to wait on.
    pub fn result(self) -> Result<String, Run> {
        if self.code == Some(0) { Ok(self.stdout) } else { Err(self) }
    }

    /// Demands an orderly failure whose output has each of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> Self {
        assert!(matches!(self.code, Some(1 | 2)), "expected an error: {self:?}");
        for word in words {
            assert!(self.stderr.contains(word) || self.stdout.contains(word), "expected {word:?}: {self:?}");
        }
        self
    }

    /// Its output as JSON, whatever the exit code.
    pub fn json<T: DeserializeOwned>(self) -> Result<T, Run> {
        serde_json::from_str(&self.stdout).map_err(|_| self)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        write!(formatter, "{command} ended with {code:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// The status and body of a plain HTTP request.
pub fn http_get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let patience = Duration::from_secs(5);
    let mut stream = TcpStream::connect_timeout(&address.parse().map_err(io::Error::other)?, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let response = io::read_to_string(stream)?;
    let parts = response.split_once("\r\n\r\n");
    let parsed = parts.and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}

/// The sum of the series called `name` whose labels contain each of `labels`, such as `kind="unclean"`.
pub fn metric(page: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let series = page.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with([' ', '{']));
    let chosen = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
    chosen.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
}
