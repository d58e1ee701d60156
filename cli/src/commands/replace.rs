//! `paceline replace`: new volumes for a broker.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{Patch, PatchParams};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Volume;
use paceline_protocol::report::{BrokerPhase, RollPhase};
use paceline_resources::names::{self, REPLACE_ANNOTATION};
use serde_json::json;

use crate::dev::StoppedBroker;
use crate::target::{Cluster, Kubernetes, Place, within};
use crate::terminal::{Output, progress_bar};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
It deletes the broker's volumes. The broker gets new ones, on any node, and copies its replicas from the others.
It is refused while the broker may hold the only complete copy of anything.

Example:
  paceline replace 2 -n kafka --wait")]
pub struct Args {
    /// The broker's ID
    broker: i32,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Wait until the broker is refilled
    #[arg(short, long)]
    wait: bool,
    /// Wait at most this long
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    timeout: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (cluster, broker) = (args.place.connect().await?, BrokerId(args.broker));
    let metadata = cluster.upgraded_metadata().await?;
    let known = metadata.brokers.get(&broker).with_context(|| format!("there is no broker {broker}"))?;
    let discard = async |validate_only| {
        let answer = cluster.command(Command::DiscardVolumes { broker, claims: Vec::new(), validate_only }).await;
        answer.with_context(|| format!("cannot replace the volumes of broker {broker}"))
    };
    discard(true).await?;
    super::confirm(&format!("This deletes all data of broker {broker}."), args.yes)?;
    if let Some((kubernetes, name)) = cluster.kubernetes() {
        discard(true).await?;
        annotate(kubernetes, name, broker).await?;
    } else if let Some(folder) = &args.place.dev {
        let _one_at_a_time = StoppedBroker::lock(folder)?;
        let replace = async {
            discard(true).await?;
            let stopped = StoppedBroker::stop(folder, broker).await?;
            discard(false).await?;
            stopped.delete_data()
        };
        tokio::select! {
            replaced = replace => replaced?,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    }
    if args.wait {
        within(args.timeout, "the refill", wait(&cluster, broker, &known.volumes)).await?;
    }
    args.output.show(&json!({"broker": broker, "refilled": args.wait}), |_| match args.wait {
        true => format!("Broker {broker} has new volumes, and is in sync."),
        false => format!("Broker {broker} is getting new volumes; `paceline status` shows how far it is."),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The operator does the rest, and asks the controller again at the moment that counts.
async fn annotate(kubernetes: &Kubernetes, cluster: &str, broker: BrokerId) -> Result<()> {
    let (api, first) = (kubernetes.namespaced::<PersistentVolumeClaim>(), names::claim(cluster, broker.0, 0));
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REPLACE_ANNOTATION: "true"}}}));
    kubernetes.request(api.patch(&first, &PatchParams::default(), &patch)).await.map(drop)
}

async fn wait(cluster: &Cluster, broker: BrokerId, old: &[Volume]) -> Result<()> {
    let bar = progress_bar(100).with_prefix(format!("Broker {broker}"));
    loop {
        let metadata = cluster.metadata().await?;
        let volumes = metadata.brokers.get(&broker).map_or(old, |known| &known.volumes);
        let is_new = volumes.iter().zip(old).all(|(now, old)| now.id != old.id);
        let report = cluster.report().await?;
        if let Some(own) = report.brokers.iter().find(|one| one.id == broker).filter(|_| is_new) {
            if own.state == BrokerPhase::Active && own.out_of_sync == 0 {
                return Ok(());
            }
            bar.set_position(
                u64::from(own.replicas.saturating_sub(own.out_of_sync)) * 100 / u64::from(own.replicas.max(1)),
            );
        }
        match report.roll {
            Some(roll) if roll.phase == RollPhase::Stalled => {
                bail!("{}; the request stays on the broker's first claim", roll.message)
            }
            roll => bar.set_message(roll.map(|roll| roll.message).unwrap_or_default()),
        }
        tokio::time::sleep(POLL).await;
    }
}
