//! The children's logs, merged onto standard error with each line's source.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use crate::logging::Format;

const QUEUED_LINES: usize = 16_384;
const MAX_LINE_BYTES: u64 = 16 << 10;
/// Logs are held back so that the `ready` line comes first, but a slow start should show why it is slow.
const HOLD_BACK: Duration = Duration::from_secs(3);
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

enum Item {
    Line(String),
    Flush(SyncSender<()>),
}

/// A terminal or pipe that takes no more costs log lines, and never stalls a broker.
#[derive(Clone)]
pub struct Output {
    format: Format,
    items: SyncSender<Item>,
    release: SyncSender<()>,
    dropped: Arc<AtomicU64>,
}

impl Output {
    pub fn start(format: Format) -> io::Result<Self> {
        let (items, queue) = mpsc::sync_channel(QUEUED_LINES);
        let (release, released) = mpsc::sync_channel(1);
        let output = Self { format, items, release, dropped: Arc::default() };
        let dropped = output.dropped.clone();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            let _ = released.recv_timeout(HOLD_BACK);
            write_out(&queue, format, &dropped);
        })?;
        Ok(output)
    }

    /// Stops holding the logs back.
    pub fn release(&self) {
        let _ = self.release.try_send(());
    }

    /// Logs a line of the supervisor's own.
    pub fn note(&self, text: &str) {
        self.push("dev", text);
    }

    /// Copies a child's log until it ends.
    pub async fn forward(&self, source: &str, log: Option<ChildStderr>) {
        let Some(mut log) = log.map(BufReader::new) else { return };
        let mut line = Vec::new();
        while matches!((&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await, Ok(1..)) {
            self.push(source, String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
    }

    /// Waits briefly for the queued lines to be written.
    pub fn flush(&self) {
        self.release();
        let (done, flushed) = mpsc::sync_channel(1);
        if self.items.try_send(Item::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_DEADLINE);
        }
    }

    fn push(&self, source: &str, text: &str) {
        if self.items.try_send(Item::Line(label(self.format, source, text))).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn write_out(queue: &Receiver<Item>, format: Format, dropped: &AtomicU64) {
    let write = |line: String| drop(io::stderr().write_all(line.as_bytes()));
    for item in queue {
        match item {
            Item::Line(line) => write(line),
            Item::Flush(done) => drop(done.try_send(())),
        }
        if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            write(label(format, "dev", &format!("{count} log lines were dropped, as nothing read them in time")));
        }
    }
}

fn label(format: Format, source: &str, text: &str) -> String {
    match (format, text.strip_prefix("{\"")) {
        (Format::Text, _) => format!("{source:<10} | {text}\n"),
        (Format::Json, Some(fields)) => format!("{{\"process\":\"{source}\",\"{fields}\n"),
        (Format::Json, None) => format!("{}\n", serde_json::json!({"process": source, "message": text})),
    }
}
