//! The harness for tests of the built binary with real clients and real Kubernetes.
//!
//! A typical test starts a [`Cluster`], runs a [`Workload`] against it, does some harm, and has the workload's
//! [`History`] checked against what can be read back. Everything here panics on failure, with the cause.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod client;
mod cluster;
mod command;
mod connection;
pub mod disk;
mod history;
mod java;
mod offsets;
mod ports;
mod process;
mod s3;
mod table;
mod tokens;
mod wait;
mod workload;

pub use client::{Client, PartitionView, Record};
pub use cluster::{Cluster, ClusterBuilder, is_whole};
pub use command::{Run, binary, http_get, metric, paceline, repository, run, run_with_input};
pub use connection::Connection;
pub use history::{History, Outcome, Violation, Write};
pub use java::{Application, Kafka, installed, java};
pub use ports::Ports;
pub use process::Process;
pub use s3::{Proxy, ProxyFault, S3};
pub use table::Table;
pub use tokens::{TokenIssuer, token_writers, unix_seconds};
pub use wait::{DEADLINE, wait_for, wait_until, wait_within};
pub use workload::{Acks, Workload, WorkloadBuilder};
