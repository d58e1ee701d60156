//! A broker's control port, and its two kinds of client.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::query::{Query, Reply};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use crate::grpc::proto::broker_client::BrokerClient;
use crate::grpc::proto::broker_server::BrokerServer;
use crate::grpc::proto::{self, Sealed};
use crate::grpc::{self, MAX_MESSAGE_BYTES, seal, unseal};
use crate::movable::Movable;
use crate::stream::Peer;
use crate::{BrokerSession, ControllerSession, Role, RpcError, Security, session};

const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CACHED_CONNECTIONS: usize = 1024;

/// The runtime that carries queries, once there is one. It keeps them from the thread that sends heartbeats.
pub type QueryRuntime = Arc<OnceLock<Handle>>;

/// Serves a broker's control port: each session that a controller opens goes to `sessions`, and each query to
/// `answer`. A refused connection is taken as proof that the broker has died, so keep this up until it has.
///
/// A connection carries either a session or queries. With its first query, it moves to `runtime`.
pub async fn serve_broker<A, F>(
    listener: TcpListener,
    security: Security,
    sessions: mpsc::Sender<BrokerSession>,
    answer: A,
    runtime: QueryRuntime,
) where
    A: Fn(Query) -> F + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let (mut streams, answer) = (grpc::admitted(listener, security), Arc::new(answer));
    while let Some(stream) = streams.next().await {
        let asked = Arc::new(Notify::new());
        let service =
            Service { peer: stream.peer(), sessions: sessions.clone(), answer: answer.clone(), asked: asked.clone() };
        let service = TowerToHyperService::new(BrokerServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES));
        let connection = grpc::server().serve_connection(TokioIo::new(Movable::new(stream)), service);
        tokio::spawn(move_when_asked(connection.map(drop).boxed(), asked, runtime.clone()));
    }
}

async fn move_when_asked(mut connection: BoxFuture<'static, ()>, asked: Arc<Notify>, runtime: QueryRuntime) {
    loop {
        tokio::select! {
            () = &mut connection => return,
            () = asked.notified() => if let Some(runtime) = runtime.get() {
                return drop(runtime.spawn(connection));
            },
        }
    }
}

/// One connection's.
struct Service<A> {
    peer: Peer,
    sessions: mpsc::Sender<BrokerSession>,
    answer: Arc<A>,
    asked: Arc<Notify>,
}

#[tonic::async_trait]
impl<A, F> proto::broker_server::Broker for Service<A>
where
    A: Fn(Query) -> F + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    type SessionStream = BoxStream<'static, Result<Sealed, Status>>;

    async fn session(&self, request: Request<Streaming<Sealed>>) -> Result<Response<Self::SessionStream>, Status> {
        if !self.peer.may_act_as(Role::Controller) {
            return Err(Status::permission_denied("only the controller's certificate may open a session"));
        }
        let (wire_out, outbound) = mpsc::channel(1);
        let session = session::open(wire_out, request.into_inner());
        self.sessions.send(session).await.map_err(|_| Status::unavailable("the broker is stopping"))?;
        Ok(Response::new(ReceiverStream::new(outbound).map(Ok).boxed()))
    }

    async fn query(&self, request: Request<Sealed>) -> Result<Response<Sealed>, Status> {
        if !self.peer.may_act_as(Role::Controller) && !self.peer.may_act_as(Role::Broker) {
            return Err(Status::permission_denied("only the cluster's members may ask"));
        }
        self.asked.notify_one();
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
    runtime: QueryRuntime,
    channels: Arc<Mutex<HashMap<Endpoint, Channel>>>,
}

impl Queries {
    pub fn new(security: Security) -> Self {
        Self { security, runtime: QueryRuntime::default(), channels: Arc::default() }
    }

    /// Runs its connections there, and not on the runtime of whoever asks first.
    pub fn on(self, runtime: QueryRuntime) -> Self {
        Self { runtime, ..self }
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
        let _context = self.runtime.get().map(Handle::enter);
        let channel = grpc::client().connect_with_connector_lazy(tower::service_fn(move |_| {
            let (security, endpoint) = (security.clone(), endpoint.clone());
            async move { security.connect_control(grpc::connect(&endpoint).await?).await.map(TokioIo::new) }
        }));
        channels.insert(control.clone(), channel.clone());
        channel
    }
}
