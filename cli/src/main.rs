//! The `paceline` binary: the servers, a cluster for one machine, and the user's commands.

mod broker;
mod commands;
mod controller;
mod dev;
mod input;
mod logging;
mod object_store;
mod operator;
mod target;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    apply, backup, convert, delete, dump_log, elect, export, groups, map, mirrors, reassignments, replace,
    reset_offsets, status, tail, tenants, top, topics, transactions, verify, waive,
};
use crate::target::Place;

/// The exit code of a check that could not be made, where 1 is its verdict.
const CANNOT_TELL: u8 = 2;

/// A replicated log for Kubernetes that Kafka clients use unchanged.
#[derive(Parser)]
#[command(name = "paceline", version, subcommand_precedence_over_arg = true)]
#[command(after_help = "\
Examples:
  paceline dev                           a cluster on this machine
  paceline apply -f orders.yaml --dev    declare a topic on it
  paceline status -n kafka               the health of a cluster on Kubernetes")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, with no Kubernetes
    Dev(dev::Args),
    /// Show whether the cluster is healthy, and if not, why and what to do
    Status(status::Args),
    /// Show partitions with their leader, ISR and lag
    #[command(alias = "topic")]
    Topics(topics::Args),
    /// Show consumer groups with their lag
    #[command(alias = "group")]
    Groups(groups::Args),
    /// Show open transactions, the oldest first, or abort one
    #[command(alias = "transaction")]
    Transactions(transactions::Args),
    /// Show who produces, consumes, connects and is throttled, right now
    Top(top::Args),
    /// Show each tenant's partitions, size and traffic, against its limits
    #[command(alias = "tenant")]
    Tenants(tenants::Args),
    /// Show how far the copies from other clusters are
    #[command(alias = "mirror")]
    Mirrors(mirrors::Args),
    /// Show how far the object store is behind, or upload everything now
    Backup(backup::Args),
    /// Show a topic's records
    Tail(tail::Args),
    /// Move a consumer group to other offsets
    ResetOffsets(reset_offsets::Args),
    /// Show replicas and leaders by rack and broker
    Map(map::Args),
    /// Show reassignments, their plans and their progress
    #[command(alias = "reassignment")]
    Reassignments(reassignments::Args),
    /// Create or update Topics and Reassignments
    Apply(apply::Args),
    /// Delete Topics and Reassignments
    Delete(delete::Args),
    /// Compare the replicas' committed bytes
    Verify(verify::Args),
    /// Give leaderships back to the preferred replicas, or force an unclean election
    Elect(elect::Args),
    /// Give a broker new volumes, which it then refills
    Replace(replace::Args),
    /// Let a controller that waits for a lost broker go on without it
    Waive(waive::Args),
    /// Print live topics as Topic resources
    Export(export::Args),
    /// Turn Strimzi's KafkaTopics and KafkaUsers, or Kafka's reassignment JSON, into resources
    Convert(convert::Args),
    /// Show the batches of a segment
    DumpLog(dump_log::Args),
    /// Print shell completions
    #[command(alias = "completion", after_help = "Example:\n  source <(paceline completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Run one broker
    Broker(broker::Args),
    /// Run the Kubernetes operator
    Operator(operator::Args),
    /// Run the controller on a file store, as `dev` does
    Controller(controller::Args),
}

impl Command {
    fn place(&mut self) -> Option<&mut Place> {
        match self {
            Command::Status(status::Args { place, .. })
            | Command::Topics(topics::Args { place, .. })
            | Command::Groups(groups::Args { place, .. })
            | Command::Transactions(transactions::Args { place, .. })
            | Command::Top(top::Args { place, .. })
            | Command::Mirrors(mirrors::Args { place, .. })
            | Command::Tenants(tenants::Args { place, .. })
            | Command::Backup(backup::Args { place, .. })
            | Command::Tail(tail::Args { place, .. })
            | Command::ResetOffsets(reset_offsets::Args { place, .. })
            | Command::Replace(replace::Args { place, .. })
            | Command::Map(map::Args { place, .. })
            | Command::Reassignments(reassignments::Args { place, .. })
            | Command::Apply(apply::Args { place, .. })
            | Command::Delete(delete::Args { place, .. })
            | Command::Verify(verify::Args { place, .. })
            | Command::Elect(elect::Args { place, .. })
            | Command::Waive(waive::Args { place, .. })
            | Command::Export(export::Args { place, .. }) => Some(place),
            _ => None,
        }
    }
}

fn main() -> ExitCode {
    paceline_protocol::invariant::abort_on_panic();
    let cli = parse();
    dev::end_with_parent();
    let is_check = matches!(cli.command, Command::Status(_) | Command::Verify(_));
    run(cli).unwrap_or_else(|error| {
        terminal::remark(format_args!("error: {error:#}"));
        if is_check { ExitCode::from(CANNOT_TELL) } else { ExitCode::FAILURE }
    })
}

/// Installed as `kubectl-paceline`, the binary is a kubectl plugin, and its help says so.
fn parse() -> Cli {
    let own_name = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&own_name).file_stem().is_some_and(|stem| stem == "kubectl-paceline");
    let command = Cli::command().bin_name(if is_plugin { "kubectl paceline" } else { "paceline" });
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn run(Cli { mut command, logging, place }: Cli) -> Result<ExitCode> {
    match command.place() {
        Some(own) => own.inherit(place)?,
        None => ensure!(place == Place::default(), "this command takes no --dev or Kubernetes options before its name"),
    }
    logging.install(command.place().is_none());
    let served = |result: Result<()>| result.map(|()| ExitCode::SUCCESS);
    match command {
        Command::Dev(args) => served(dev::run(args, logging.format)),
        Command::Broker(args) => served(broker::run(args)),
        Command::Operator(args) => served(operator::run(args)),
        Command::Controller(args) => served(controller::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Topics(args) => block_on(topics::run(args)),
        Command::Groups(args) => block_on(groups::run(args)),
        Command::Transactions(args) => block_on(transactions::run(args)),
        Command::Top(args) => block_on(top::run(args)),
        Command::Mirrors(args) => block_on(mirrors::run(args)),
        Command::Tenants(args) => block_on(tenants::run(args)),
        Command::Backup(args) => block_on(backup::run(args)),
        Command::Tail(args) => block_on(tail::run(args)),
        Command::ResetOffsets(args) => block_on(reset_offsets::run(args)),
        Command::Replace(args) => block_on(replace::run(args)),
        Command::Map(args) => block_on(map::run(args)),
        Command::Reassignments(args) => block_on(reassignments::run(args)),
        Command::Apply(args) => block_on(apply::run(args)),
        Command::Delete(args) => block_on(delete::run(args)),
        Command::Verify(args) => block_on(verify::run(args)),
        Command::Elect(args) => block_on(elect::run(args)),
        Command::Waive(args) => block_on(waive::run(args)),
        Command::Export(args) => block_on(export::run(args)),
        Command::Convert(args) => convert::run(&args),
        Command::DumpLog(args) => dump_log::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "paceline", &mut script);
            terminal::say(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_lines_are_consistent() {
        Cli::command().debug_assert();
    }
}
