//! What a client process is told to do.
//!
//! The Java program and the librdkafka one take the same arguments, and work until they are told to finish. Once a
//! record has been acknowledged and read by every group, they answer each line of their input with a line of numbers:
//!
//! | Command | Answer |
//! |---|---|
//! | `count` | The records acknowledged so far, and those read by all groups together |
//! | `begin` | The same. It forgets the latencies so far |
//! | `latencies` | The microseconds from when each record was due until it was read, or without groups, acknowledged |
//! | `drain N` | How many records it read from the start of the topic, once there are at least N |
//! | `finish` | As for `count`, once it has stopped writing and all that it sent is acknowledged and read |
//!
//! Any failed write or read ends the process.

use std::path::PathBuf;

use clap::{ArgAction, Args};

#[derive(Args, Clone, Debug)]
pub struct Job {
    #[arg(long)]
    pub bootstrap: String,
    #[arg(long)]
    pub topic: String,
    /// A file that the values are cut from.
    #[arg(long)]
    pub text: PathBuf,
    #[command(flatten)]
    pub traffic: Traffic,
}

#[derive(Args, Clone, Debug)]
pub struct Traffic {
    /// Each has its own client, and so its own connections.
    #[arg(long)]
    pub producers: usize,
    /// Each has one consumer, which reads the whole topic.
    #[arg(long)]
    pub groups: usize,
    #[arg(long)]
    pub value_bytes: usize,
    /// How many different keys there are. With 0, records have none.
    #[arg(long)]
    pub keys: u32,
    #[arg(long)]
    pub compression: String,
    /// Records a second from each producer, without linger. With 0, it sends bursts as fast as it can.
    #[arg(long)]
    pub rate: u32,
    /// How many records a producer sends before it waits for their acknowledgements, and for the groups to have read
    /// the bursts before. That keeps batches about the same size however fast the brokers are.
    #[arg(long)]
    pub burst: u64,
    /// Whether each burst is a transaction.
    #[arg(long, action = ArgAction::Set)]
    pub transactional: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Traffic {
            producers: 1,
            groups: 0,
            value_bytes: 1024,
            keys: 1_000_000,
            compression: "none".into(),
            rate: 0,
            burst: 100,
            transactional: false,
        }
    }
}

impl Job {
    pub fn arguments(&self) -> Vec<String> {
        let Traffic { producers, groups, value_bytes, keys, compression, rate, burst, transactional } = &self.traffic;
        vec![
            format!("--bootstrap={}", self.bootstrap),
            format!("--topic={}", self.topic),
            format!("--text={}", self.text.display()),
            format!("--producers={producers}"),
            format!("--groups={groups}"),
            format!("--value-bytes={value_bytes}"),
            format!("--keys={keys}"),
            format!("--compression={compression}"),
            format!("--rate={rate}"),
            format!("--burst={burst}"),
            format!("--transactional={transactional}"),
        ]
    }
}
