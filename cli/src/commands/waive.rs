//! `paceline waive`: let a controller that waits for a broker go on without it.

use std::process::ExitCode;

use anyhow::{Result, bail};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::Command;
use paceline_protocol::report::WaitKind;
use serde_json::json;

use crate::target::Place;
use crate::terminal::{Output, remark};

#[derive(clap::Args)]
#[command(after_help = "\
A controller that has lost its state rebuilds it from the brokers, and waits for all of them.
Waive a broker only if it will not come back.

Example:
  paceline waive 2 --dev")]
pub struct Args {
    /// The broker's ID
    broker: i32,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (cluster, broker) = (args.place.connect().await?, BrokerId(args.broker));
    let waits = cluster.report().await?.waits;
    let mut holding = waits.iter().filter(|wait| matches!(wait.kind, WaitKind::Rebuild | WaitKind::Takeover));
    let Some(wait) = holding.find(|wait| wait.brokers.contains(&broker)) else {
        bail!("the controller is not waiting to hear from broker {broker}; see `paceline status`");
    };
    remark(&wait.message);
    let question = format!("If broker {broker} alone knows the latest decisions, acknowledged records may be lost.");
    super::confirm(&question, args.yes)?;
    cluster.command(Command::WaiveBroker(broker)).await?;
    args.output.show(&json!({"waived": broker}), |_| format!("The controller no longer waits for broker {broker}."))?;
    Ok(ExitCode::SUCCESS)
}
