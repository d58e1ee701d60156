//! The `paceline` binary: the servers, a cluster for one machine, and the user's commands.

mod broker;
mod controller;
mod dev;
mod logging;
mod operator;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A replicated log for Kubernetes that Kafka clients use unchanged.
#[derive(Parser)]
#[command(name = "paceline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, with no Kubernetes
    Dev(dev::Args),
    /// Run one broker
    Broker(broker::Args),
    /// Run the Kubernetes operator
    Operator(operator::Args),
    /// Run the controller on a file store, as `dev` does
    Controller(controller::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    dev::end_with_parent();
    cli.logging.install();
    let result = match cli.command {
        Command::Dev(args) => dev::run(args, cli.logging.format),
        Command::Broker(args) => broker::run(args),
        Command::Operator(args) => operator::run(args),
        Command::Controller(args) => controller::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
