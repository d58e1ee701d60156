//! Real faults against real processes: the chaos run, a roll between releases, a move across a slow link, and benchmarks.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod chaos;
mod default_clients;
mod far_move;
mod far_rate;
mod hosts;
mod load;
mod network;
mod pipeline;
mod purges;
mod restore;
mod roll;
mod volumes;
mod waits;

use std::process::ExitCode;

use clap::Parser;

/// Tests the `paceline` binary that lies beside this one, or the one that PACELINE_BINARY names.
#[derive(Parser)]
enum Command {
    /// Kill, freeze, partition and starve brokers under load, then check what clients were told
    Chaos(chaos::Args),
    /// Roll a cluster under load from an earlier release to this one, back, and forward again
    Roll(roll::Args),
    /// Move a topic onto brokers behind a link with a 50 ms round trip
    FarMove(far_move::Args),
    /// Measure the longest wait of a write under each kind of failure
    Waits(waits::Args),
    /// Measure how long librdkafka, Java and franz-go wait at their default settings when a leader falls silent
    DefaultClients {
        /// Leave the clients to notice by themselves
        #[arg(long)]
        keep_connections: bool,
    },
    #[command(hide = true)]
    Steady { bootstrap: String, role: String },
    /// Measure replication across that link, beside plain TCP
    FarRate(far_rate::Args),
    #[command(hide = true)]
    Sink,
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Chaos(args) => network::in_sandbox(|network| chaos::run(&args, network)),
        Command::Roll(args) => network::in_sandbox(|network| roll::run(&args, network)),
        Command::FarMove(args) => network::in_sandbox(|network| far_move::run(&args, network)),
        Command::FarRate(args) => network::in_sandbox(|network| far_rate::run(&args, network)),
        Command::DefaultClients { keep_connections } => {
            default_clients::run(!keep_connections);
            ExitCode::SUCCESS
        }
        Command::Steady { bootstrap, role } => default_clients::steady(&bootstrap, &role),
        Command::Sink => {
            far_rate::sink();
            ExitCode::SUCCESS
        }
        Command::Waits(args) => {
            waits::run(&args);
            ExitCode::SUCCESS
        }
    }
}
