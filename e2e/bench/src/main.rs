//! Benchmarks of Paceline, and of any cluster that speaks the Kafka protocol.
//!
//! Absolute figures drift from run to run, so each benchmark prints ratios to a baseline from the same run.

mod client;
mod cluster;
mod compare;
mod costs;
mod endurance;
mod footprint;
mod growth;
mod kafka;
mod load;
mod mirror;
mod neighbours;
mod object_store;
mod page_cache;
mod relay;
mod scale;
mod speed;
mod table;
mod tls;
mod versus;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about = "Benchmarks of Paceline. Build it and the paceline binary with --release")]
struct Args {
    /// Where the clusters and the relay keep their files.
    #[arg(long, global = true, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Throughput, latency and memory against a bare relay.
    Speed(speed::Args),
    /// The same workloads against another build of the paceline binary, in turns.
    Compare {
        other: PathBuf,
        #[arg(long, default_value_t = 16)]
        rounds: usize,
    },
    /// Many partitions with data: idle cost and failover.
    Scale {
        /// Each has 10,000 partitions.
        #[arg(long, default_value_t = 10)]
        topics: usize,
    },
    /// Bulk load over 1,000 partitions, against 6.
    Spread {
        #[arg(long, default_value_t = 5)]
        rounds: usize,
    },
    /// Start-up, restart and memory as the logs grow to 10 GB.
    Footprint,
    /// What each kind of work costs at two sizes.
    Growth {
        /// By default, all of them.
        cases: Vec<growth::Case>,
    },
    /// Memory under a long, light, mixed load.
    Endurance {
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
    },
    /// What syncing every write and a real client cost.
    Costs,
    /// What a consumer of cold history and a refill do to the latency of other writes.
    Neighbours {
        #[arg(long, default_value_t = 5)]
        rounds: usize,
    },
    /// What encryption costs.
    Tls,
    /// A mirror from Apache Kafka, against a consumer and MirrorMaker 2.
    Mirror,
    /// Uploads to an S3 server, cold readers, refills and restores.
    ObjectStore {
        /// By default, all of them.
        cases: Vec<object_store::Case>,
    },
    /// Real clients' workloads against Apache Kafka: latency, rates and the brokers' CPU time.
    Kafka(versus::Args),
    #[command(hide = true)]
    LibrdkafkaLoad(versus::job::Job),
    #[command(hide = true)]
    ServeRelay,
}

fn main() -> anyhow::Result<()> {
    let Args { dir, benchmark } = Args::parse();
    match benchmark {
        Benchmark::Speed(args) => speed::run(&dir, &args),
        Benchmark::Compare { other, rounds } => compare::run(&dir, &other, rounds),
        Benchmark::Scale { topics } => scale::run(&dir, topics),
        Benchmark::Spread { rounds } => scale::spread(&dir, rounds),
        Benchmark::Footprint => footprint::run(&dir),
        Benchmark::Growth { cases } => growth::run(&dir, &cases),
        Benchmark::Endurance { minutes } => endurance::run(&dir, minutes),
        Benchmark::Costs => costs::run(&dir),
        Benchmark::Neighbours { rounds } => neighbours::run(&dir, rounds),
        Benchmark::Tls => tls::run(&dir),
        Benchmark::Mirror => mirror::run(&dir),
        Benchmark::ObjectStore { cases } => object_store::run(&dir, &cases),
        Benchmark::Kafka(args) => versus::run(&dir, &args),
        Benchmark::LibrdkafkaLoad(job) => versus::librdkafka::run(job),
        Benchmark::ServeRelay => relay::serve(&dir),
    }
}
