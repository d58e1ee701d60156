//! The CLI's calls.

use std::sync::Arc;

use paceline_protocol::admin::Refusal;
use paceline_rpc::{AdminReply, AdminRequest, Ask};
use tokio::net::TcpListener;

use crate::Handle;

impl Handle {
    /// Serves this cluster's admin port until the future is dropped.
    pub async fn serve_admin(&self, listener: TcpListener) {
        let handle = self.clone();
        paceline_rpc::serve_admin(listener, move |request: AdminRequest| handle.clone().answer(request.ask)).await;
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
                Ok(AdminReply::Metadata(Arc::new(metadata)))
            }
        }
    }
}
