//! Noticing that etcd has been restored from a backup.
//!
//! Resource versions then go back. A watch from a later one reports no error, and nothing else either. A watch
//! lists again by itself if it has found the API server down. This is for an operator that was cut off or frozen meanwhile.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use tokio::sync::watch;

use super::call;

const INTERVAL: Duration = Duration::from_secs(10);

/// Signals each time that the API server's current version is below the one before.
pub async fn notice(nodes: Api<Node>, restored: watch::Sender<()>) {
    let (none, mut last) = (ListParams::default().fields("metadata.name=-").limit(1), 0);
    loop {
        let listed = call(nodes.list_metadata(&none)).await.ok();
        if let Some(version) = listed.and_then(|list| list.metadata.resource_version?.parse::<u64>().ok())
            && version < std::mem::replace(&mut last, version)
        {
            tracing::warn!("the API server has gone back to an earlier state; listing everything again");
            restored.send_replace(());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
