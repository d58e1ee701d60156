//! A broker's control port, and its two kinds of client.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use hyper_util::rt::TokioIo;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::query::{Query, Reply};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use crate::grpc::proto::broker_client::BrokerClient;
use crate::grpc::proto::broker_server::BrokerServer;
use crate::grpc::proto::{self, Sealed};
use crate::grpc::{self, MAX_MESSAGE_BYTES, seal, unseal};
use crate::stream::Peer;
use crate::{BrokerSession, ControllerSession, Role, RpcError, Security, session};

const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CACHED_CONNECTIONS: usize = 1024;

/// Serves a broker's control port: each session that a controller opens goes to `sessions`, and each query to
/// `answer`. A refused connection is taken as proof that the broker has died, so keep this up until it has.
pub async fn serve_broker<A, F>(
    listener: TcpListener,
    security: Security,
    sessions: mpsc::Sender<BrokerSession>,
    answer: A,
) where
    A: Fn(Query) -> F + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let service = BrokerServer::new(Service { sessions, answer }).max_decoding_message_size(MAX_MESSAGE_BYTES);
    if let Err(error) = grpc::server().serve_with_incoming(service, grpc::admitted(listener, security)).await {
        tracing::error!("the control port has failed: {}", RpcError::from(error));
    }
}

struct Service<A> {
    sessions: mpsc::Sender<BrokerSession>,
    answer: A,
}

#[tonic::async_trait]
impl<A, F> proto::broker_server::Broker for Service<A>
where
    A: Fn(Query) -> F + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    type SessionStream = BoxStream<'static, Result<Sealed, Status>>;

    async fn session(&self, request: Request<Streaming<Sealed>>) -> Result<Response<Self::SessionStream>, Status> {
        if !request.extensions().get::<Peer>().is_some_and(|peer| peer.may_act_as(Role::Controller)) {
            return Err(Status::permission_denied("only the controller's certificate may open a session"));
        }
        let (wire_out, outbound) = mpsc::channel(1);
        let session = session::open(wire_out, request.into_inner());
        self.sessions.send(session).await.map_err(|_| Status::unavailable("the broker is stopping"))?;
        Ok(Response::new(ReceiverStream::new(outbound).map(Ok).boxed()))
    }

    async fn query(&self, request: Request<Sealed>) -> Result<Response<Sealed>, Status> {
        let is_member = |peer: &Peer| peer.may_act_as(Role::Controller) || peer.may_act_as(Role::Broker);
        if !request.extensions().get().is_some_and(is_member) {
            return Err(Status::permission_denied("only the cluster's members may ask"));
        }
        let reply = (self.answer)(unseal(request.into_inner()).await?).await;
        let large = matches!(reply, Reply::Replicas(_) | Reply::Keys(_) | Reply::Batches(_) | Reply::Groups(_));
        Ok(Response::new(seal(reply, large).await?))
    }
}

/// Opens a session on a connection of its own. Only a refused TCP connection gives [`RpcError::Refused`].
pub async fn dial(endpoint: &Endpoint, security: &Security) -> Result<ControllerSession, RpcError> {
    let tcp = grpc::connect(endpoint).await?;
    let open = async {
        let channel = grpc::channel_over(security.connect_control(tcp).await?).await?;
        let (wire_out, outbound) = mpsc::channel(1);
        let inbound = client(channel).session(ReceiverStream::new(outbound)).await?.into_inner();
        Ok(session::open(wire_out, inbound))
    };
    timeout(OPEN_TIMEOUT, open).await?
}

fn client(channel: Channel) -> BrokerClient<Channel> {
    BrokerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// Asks brokers questions, over one connection to each. Clones share the connections.
#[derive(Clone)]
pub struct Queries {
    security: Security,
    channels: Arc<Mutex<HashMap<Endpoint, Channel>>>,
}

impl Queries {
    pub fn new(security: Security) -> Self {
        Self { security, channels: Arc::default() }
    }

    /// Fails within seconds if the broker is dead or frozen, and after 30 s if it is only slow. It never retries.
    pub async fn ask(&self, control: &Endpoint, query: Query) -> Result<Reply, RpcError> {
        let call = async {
            let sealed = client(self.channel(control)).query(seal(query, false).await?).await?;
            unseal(sealed.into_inner()).await
        };
        let reply = timeout(QUERY_TIMEOUT, call).await.unwrap_or(Err(RpcError::TimedOut));
        if reply.is_err() {
            self.channels.lock().remove(control);
        }
        reply
    }

    fn channel(&self, control: &Endpoint) -> Channel {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(control) {
            return channel.clone();
        }
        if channels.len() >= MAX_CACHED_CONNECTIONS {
            channels.clear();
        }
        let (security, endpoint) = (self.security.clone(), control.clone());
        let channel = grpc::client().connect_with_connector_lazy(tower::service_fn(move |_| {
            let (security, endpoint) = (security.clone(), endpoint.clone());
            async move { security.connect_control(grpc::connect(&endpoint).await?).await.map(TokioIo::new) }
        }));
        channels.insert(control.clone(), channel.clone());
        channel
    }
}
