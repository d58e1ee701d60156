//! The CLI's calls.

use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::admin::Refusal;
use paceline_protocol::mirror::MirrorStatus;
use paceline_protocol::query::{Query, Reply};
use paceline_rpc::{AdminReply, AdminRequest, Ask};
use tokio::net::TcpListener;

use crate::Handle;

const MIRRORS_TIMEOUT: Duration = Duration::from_secs(2);

impl Handle {
    /// Serves this cluster's admin port until the future is dropped.
    pub async fn serve_admin(&self, listener: TcpListener) {
        let handle = self.clone();
        paceline_rpc::serve_admin(listener, move |request: AdminRequest| handle.clone().answer(request.ask)).await;
    }

    /// As the mirror coordinator has last seen them. None if it does not answer.
    pub async fn mirrors(&self) -> Vec<MirrorStatus> {
        let metadata = self.metadata().ok().filter(|metadata| !metadata.declared.mirrors.is_empty());
        let Some(coordinator) = metadata.and_then(|metadata| metadata.coordinator()) else { return Vec::new() };
        match tokio::time::timeout(MIRRORS_TIMEOUT, self.query(coordinator, Query::Mirrors)).await {
            Ok(Ok(Reply::Mirrors(statuses))) => statuses,
            _ => Vec::new(),
        }
    }

    async fn answer(self, ask: Ask) -> Result<AdminReply, Refusal> {
        match ask {
            Ask::Command(command) => self.command(command).await.map(AdminReply::Command),
            Ask::Report => self.report().await.map(AdminReply::Report),
            Ask::Topics(name) => self.topics(name.as_deref()).await.map(AdminReply::Topics),
            Ask::Query(broker, query) => self.query(broker, query).await.map(AdminReply::Query),
            Ask::Metadata => {
                let mut metadata = Arc::unwrap_or_clone(self.metadata()?);
                for user in metadata.users.values_mut().map(Arc::make_mut) {
                    (user.password, user.former_password) = (None, None);
                }
                metadata.dynamic.credentials = Arc::default();
                metadata.declared.mirrors.values_mut().for_each(|mirror| Arc::make_mut(mirror).source.hide_secrets());
                metadata.declared.object_store.iter_mut().for_each(|store| Arc::make_mut(store).hide_secrets());
                Ok(AdminReply::Metadata(Arc::new(metadata)))
            }
        }
    }
}
