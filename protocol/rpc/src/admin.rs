//! The controller's admin port, which the CLI uses. It trusts whoever can reach it, so it belongs on loopback.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, Outcome, Reason, Refusal};
use paceline_protocol::metadata::{Endpoint, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::report::{Report, TopicDetail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::grpc::proto::admin_server::AdminServer;
use crate::grpc::proto::{self, Sealed};
use crate::grpc::{self, MAX_MESSAGE_BYTES, seal, unseal};
use crate::{RpcError, Security};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// One call to the admin port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdminRequest {
    /// `NAMESPACE/NAME`. None means the only one that the process runs.
    pub cluster: Option<String>,
    pub ask: Ask,
}

/// What the CLI wants. Each has a method of [`AdminClient`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    Command(Command),
    Report,
    Metadata,
    Topics(Option<String>),
    Query(BrokerId, Query),
}

/// The reply to the [`Ask`] of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AdminReply {
    Command(Outcome),
    Report(Arc<Report>),
    Metadata(Arc<Metadata>),
    Topics(Vec<TopicDetail>),
    Query(Reply),
}

/// Serves the admin port.
pub async fn serve_admin<A, F>(listener: TcpListener, answer: A)
where
    A: Fn(AdminRequest) -> F + Send + Sync + 'static,
    F: Future<Output = Result<AdminReply, Refusal>> + Send + 'static,
{
    let service = AdminServer::new(Service(answer)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut streams = grpc::admitted(listener, Security::default());
    while let Some(stream) = streams.next().await {
        tokio::spawn(grpc::server().serve_connection(TokioIo::new(stream), TowerToHyperService::new(service.clone())));
    }
}

struct Service<A>(A);

#[tonic::async_trait]
impl<A, F> proto::admin_server::Admin for Service<A>
where
    A: Fn(AdminRequest) -> F + Send + Sync + 'static,
    F: Future<Output = Result<AdminReply, Refusal>> + Send + 'static,
{
    async fn ask(&self, request: Request<Sealed>) -> Result<Response<Sealed>, Status> {
        let reply = (self.0)(unseal(request.into_inner()).await?).await;
        Ok(Response::new(seal(reply, true).await?))
    }
}

/// One connection to a controller. Once it breaks, every call fails with [`Reason::Unavailable`]: make another.
#[derive(Clone)]
pub struct AdminClient {
    client: proto::admin_client::AdminClient<Channel>,
    cluster: Option<String>,
}

macro_rules! call {
    ($client:ident, $name:ident $(($($argument:expr),+))?) => {
        match $client.ask(Ask::$name $(($($argument),+))?).await? {
            AdminReply::$name(value) => Ok(value),
            _ => Err(Reason::InvalidRequest.because("the controller answered another question than it was asked")),
        }
    };
}

impl AdminClient {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, RpcError> {
        Self::over(grpc::connect(endpoint).await?, None).await
    }

    /// Speaks over any stream, such as a port-forward. `cluster` is as in [`AdminRequest`].
    pub async fn over<S>(stream: S, cluster: Option<String>) -> Result<Self, RpcError>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let client = proto::admin_client::AdminClient::new(grpc::channel_over(stream).await?);
        Ok(Self { client: client.max_decoding_message_size(MAX_MESSAGE_BYTES), cluster })
    }

    /// Returns once the command is committed.
    pub async fn command(&self, command: Command) -> Result<Outcome, Refusal> {
        call!(self, Command(command))
    }

    /// The cluster as it is now. There is a report also while the controller waits for brokers.
    pub async fn report(&self) -> Result<Arc<Report>, Refusal> {
        call!(self, Report)
    }

    /// The committed state, without the users' credentials.
    pub async fn metadata(&self) -> Result<Arc<Metadata>, Refusal> {
        call!(self, Metadata)
    }

    /// One topic, or all by name, with offsets fresh from the brokers that answer.
    pub async fn topics(&self, name: Option<&str>) -> Result<Vec<TopicDetail>, Refusal> {
        call!(self, Topics(name.map(str::to_owned)))
    }

    /// Has the controller put a question to one broker.
    pub async fn query(&self, broker: BrokerId, query: Query) -> Result<Reply, Refusal> {
        call!(self, Query(broker, query))
    }

    async fn ask(&self, ask: Ask) -> Result<AdminReply, Refusal> {
        let call = async {
            let request = seal(AdminRequest { cluster: self.cluster.clone(), ask }, false).await?;
            unseal(self.client.clone().ask(request).await?.into_inner()).await
        };
        let reply = tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or(Err(RpcError::TimedOut));
        reply.map_err(|error| Reason::Unavailable.because(format!("the controller did not answer: {error}")))?
    }
}
