//! `paceline delete`: removes resources. A topic's data goes only if its `deletionPolicy` was applied as `Delete`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::api::DeleteParams;
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{DeletionPolicy, Metadata};

use super::apply::{Effect, Results};
use crate::input::{Declaration, Files, Manifest, manifests};
use crate::target::{Cluster, Kubernetes, Place, is_unavailable};
use crate::terminal::Output;

const KEPT: &str = "its data is kept; to delete that too, first apply it with deletionPolicy: Delete";
const DELETED: &str = "its data goes with it";

#[derive(clap::Args)]
#[command(after_help = "\
Deleting a Topic keeps its data, unless it was applied with deletionPolicy: Delete.
Deleting a Reassignment puts its unfinished partitions back.
Deleting a Mirror stops the copy, and neither promotes nor deletes its topics.

Example:
  paceline delete -f orders.yaml --dev")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// A resource that does not exist is no error
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut manifests = manifests(&args.files.read()?)?;
    manifests.reverse();
    let mut results = Results::new(args.output);
    let found = |effect: Option<Effect>| match effect {
        Some(effect) => Ok(effect),
        None if args.ignore_not_found => Ok("absent".into()),
        None => bail!("not found"),
    };
    if args.place.dev.is_some() {
        let cluster = args.place.connect().await?;
        let metadata = cluster.metadata().await?;
        for manifest in &manifests {
            match on_dev(&cluster, &metadata, manifest).await {
                Err(error) if is_unavailable(&error) => return Err(error),
                effect => results.add(manifest, effect.and_then(found)),
            };
        }
    } else {
        let kubernetes = Kubernetes::connect(&args.place).await?;
        manifests.iter().try_for_each(|manifest| kubernetes.api_for(manifest).map(drop))?;
        for manifest in &manifests {
            results.add(manifest, on_kubernetes(&kubernetes, manifest).await.and_then(found));
        }
    }
    results.finish()
}

async fn on_dev(cluster: &Cluster, metadata: &Metadata, manifest: &Manifest) -> Result<Option<Effect>> {
    let (command, effect) = match &manifest.declaration {
        Declaration::Topic(_) => {
            let mut owners = metadata.topics().filter_map(|topic| topic.settings.owner.as_ref());
            let Some(owner) = owners.find(|owner| owner.resource.name == manifest.name) else { return Ok(None) };
            // As on Kubernetes, the policy that was applied counts, and not the one in this file.
            let delete = owner.deletion_policy == DeletionPolicy::Delete;
            let effect = Effect::with("deleted", if delete { DELETED } else { KEPT });
            (Command::ReleaseTopic { resource: owner.resource.clone(), delete }, effect)
        }
        Declaration::Reassignment(_) if !metadata.reassignments.contains_key(&manifest.name) => return Ok(None),
        Declaration::Reassignment(_) => (Command::ForgetReassignment(manifest.name.clone()), "deleted".into()),
        Declaration::Mirror(..) if !metadata.declared.mirrors.contains_key(&manifest.name) => return Ok(None),
        Declaration::Mirror(..) => (Command::RemoveMirror(manifest.name.clone()), "deleted".into()),
        Declaration::Other => return Ok(Some(Effect::skipped())),
    };
    cluster.command(command).await?;
    Ok(Some(effect))
}

async fn on_kubernetes(kubernetes: &Kubernetes, manifest: &Manifest) -> Result<Option<Effect>> {
    let api = kubernetes.api_for(manifest)?;
    let Some(live) = kubernetes.request(api.get_opt(&manifest.name)).await? else { return Ok(None) };
    if let Some((chosen, bound)) = kubernetes.chosen_cluster().zip(live.data["status"]["cluster"].as_str())
        && chosen != bound
    {
        bail!("it belongs to cluster {bound}, but --broker-cluster says {chosen}");
    }
    kubernetes.request(api.delete(&manifest.name, &DeleteParams::default())).await?;
    Ok(Some(match manifest.declaration {
        Declaration::Topic(_) if live.data["spec"]["deletionPolicy"] == "Delete" => Effect::with("deleted", DELETED),
        Declaration::Topic(_) => Effect::with("deleted", KEPT),
        _ => "deleted".into(),
    }))
}
