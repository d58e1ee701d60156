//! What a simulated broker has in place of a machine, and its side of the connections that others open.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{BoxFuture, poll_fn};
use paceline_broker::{Broker, Bucket, Platform, Pool};
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::{Addresses, Endpoint};
use paceline_protocol::mirror::Tls;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::ObjectStore;
use paceline_rpc::BrokerSession;
use paceline_storage::Storage;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::bucket::{self, SharedObjects};
use super::env::Node;
use super::executor::Spawner;
use super::network::{Body, Port};
use super::socket::{Sent, Socket};
use super::source::{self, SharedSource};
use super::volumes::Volumes;

const LISTENER: &str = "plain";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const SESSION_MESSAGES: usize = 4096;

pub struct Simulated {
    pub node: Node,
    pub spawner: Spawner,
    pub sent: Sent,
    pub volumes: Arc<Volumes>,
    pub source: SharedSource,
    pub objects: SharedObjects,
    pub rng: Mutex<Rng>,
    /// It goes into the high bits of what is drawn, so that later processes have higher incarnations.
    pub process: u64,
    /// Of a thousand pieces of work on a disk, how many are slow.
    pub slow_syncs: u32,
}

/// A broker's index serves as each of its ports.
pub fn addresses(index: usize) -> Addresses {
    let endpoint = Endpoint { host: "simulated".into(), port: index as u16 };
    Addresses {
        clients: [(LISTENER.into(), endpoint.clone())].into(),
        control: endpoint.clone(),
        replication: endpoint,
    }
}

impl Simulated {
    fn dial(&self, endpoint: &Endpoint, port: Port) -> Socket {
        self.sent.dial(self.node, Node::Broker(endpoint.port.into()), Body::Connect(port))
    }
}

impl Platform for Simulated {
    fn spawn_boxed(&self, _: Pool, task: BoxFuture<'static, ()>) {
        self.spawner.spawn(self.node, task);
    }

    fn start_threads(&self, _: &BrokerConfig) -> io::Result<()> {
        Ok(())
    }

    fn connect(&self, endpoint: Endpoint) -> BoxFuture<'static, io::Result<paceline_broker::Socket>> {
        let mut socket = self.dial(&endpoint, Port::Replication);
        Box::pin(async move {
            timeout(CONNECT_TIMEOUT, socket.receive()).await?.ok_or(io::ErrorKind::ConnectionRefused)?;
            Ok(paceline_broker::Socket::over(socket))
        })
    }

    fn connect_source(
        &self,
        endpoint: Endpoint,
        _: Option<Tls>,
    ) -> BoxFuture<'static, io::Result<paceline_broker::Socket>> {
        let (near, far) = tokio::io::duplex(1 << 20);
        let server = source::serve(self.source.clone(), endpoint.port.into(), self.rng.lock().fork(), far);
        self.spawner.spawn(Node::Clients, Box::pin(async move { server.await.unwrap_or_default() }));
        Box::pin(async move { Ok(paceline_broker::Socket::over(near)) })
    }

    fn ask(&self, endpoint: Endpoint, query: Query) -> BoxFuture<'static, Reply> {
        let mut socket = self.dial(&endpoint, Port::Queries);
        socket.send(Body::Query(query));
        Box::pin(async move {
            match timeout(QUERY_TIMEOUT, socket.receive()).await {
                Ok(Some(Body::Reply(reply))) => reply,
                _ => Reply::Failed("no answer".into()),
            }
        })
    }

    fn open_bucket(&self, _: &ObjectStore, url: &str) -> Result<Arc<dyn Bucket>, String> {
        Ok(Arc::new(bucket::Simulated {
            objects: self.objects.clone(),
            url: url.into(),
            spawner: self.spawner.clone(),
        }))
    }

    fn storage(&self) -> Arc<dyn Storage> {
        self.volumes.clone()
    }

    fn disk_delay(&self, volume: &Path) -> Option<BoxFuture<'static, ()>> {
        let (mut hung, mut rng) = (self.volumes.of(volume).hung.subscribe(), self.rng.lock());
        let milliseconds = match rng.u32(..1000) {
            dice if dice < self.slow_syncs => rng.u64(..400),
            ..300 => rng.u64(1..6),
            _ => 0,
        };
        Some(Box::pin(async move {
            if milliseconds == 0 {
                let_others_run().await
            } else {
                sleep(Duration::from_millis(milliseconds)).await
            }
            let _ = hung.wait_for(|hung| !hung).await;
        }))
    }

    fn random(&self) -> u128 {
        u128::from(self.process) << 64 | u128::from(self.rng.lock().u64(..))
    }
}

async fn let_others_run() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Gives a connection that has been accepted to the broker.
pub async fn serve(broker: Arc<Broker>, sessions: mpsc::Sender<BrokerSession>, port: Port, mut socket: Socket) {
    match port {
        Port::Session => carry_session(sessions, socket).await,
        Port::Queries => {
            if let Some(Body::Query(query)) = socket.receive().await {
                socket.send(Body::Reply(broker.answer(query).await));
            }
        }
        Port::Replication => drop(broker.serve_follower(paceline_broker::Socket::over(socket)).await),
        Port::Kafka => {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
            broker.serve_client(paceline_broker::Socket::over(socket), LISTENER.into(), address).await;
        }
    }
}

async fn carry_session(sessions: mpsc::Sender<BrokerSession>, mut socket: Socket) {
    let ((sender, mut outbound), (inbound, receiver)) =
        (mpsc::channel(SESSION_MESSAGES), mpsc::channel(SESSION_MESSAGES));
    let _ = sessions.send(BrokerSession { sender, receiver }).await;
    loop {
        tokio::select! {
            biased;
            message = outbound.recv() => match message {
                Some(message) => socket.send(Body::ToController(message)),
                None => return,
            },
            body = socket.receive() => match body {
                Some(Body::ToBroker(message)) => drop(inbound.send(message).await),
                _ => return,
            },
        }
    }
}
