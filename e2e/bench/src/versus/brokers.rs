//! Either of the two clusters.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use crate::client::{Topic, patiently};
use crate::cluster::{Cluster, binary};
use crate::kafka::Kafka;

pub const BROKERS: usize = 3;
const PACELINE_PORT: usize = 21092;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Side {
    Kafka,
    Paceline,
}

pub enum Brokers {
    Kafka(Kafka),
    Paceline(Cluster),
}

impl Brokers {
    pub fn start(side: Side, dir: &Path) -> Result<Self> {
        let brokers = match side {
            Side::Kafka => Brokers::Kafka(Kafka::start(dir, BROKERS)?),
            Side::Paceline => Brokers::Paceline(Cluster::start_other(&binary()?, PACELINE_PORT, dir, &[])?),
        };
        // Kafka's brokers accept connections before they can be given replicas.
        patiently(|| Topic::create(&brokers.address(0), "ready", 3, &[]))?.delete(&brokers.address(0))?;
        Ok(brokers)
    }

    pub fn address(&self, broker: usize) -> String {
        match self {
            Brokers::Kafka(kafka) => kafka.address(broker),
            Brokers::Paceline(cluster) => cluster.address(broker),
        }
    }

    pub fn dir(&self, broker: usize) -> PathBuf {
        match self {
            Brokers::Kafka(kafka) => kafka.broker_dir(broker),
            Brokers::Paceline(cluster) => cluster.broker_dir(broker),
        }
    }

    /// With Paceline's controller, since Kafka's is inside its first broker.
    pub fn pids(&self) -> Result<Vec<i32>> {
        match self {
            Brokers::Kafka(kafka) => Ok(kafka.pids()),
            Brokers::Paceline(cluster) => Ok([cluster.pids()?, vec![cluster.controller_pid()?]].concat()),
        }
    }
}
