//! The ports for clients and for other brokers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Options;
use crate::broker::{Broker, BrokerError};
use crate::kafka::security::Listener;

const BACKLOG: u32 = 4096;
const MAX_LINKS: usize = 8192;
pub const TLS_TIMEOUT: Duration = Duration::from_secs(2);

/// A port that is ours, but refuses connections until the broker can serve them.
pub struct Reserved(TcpSocket, SocketAddr);

impl Reserved {
    pub fn bind(options: &Options, port: u16) -> Result<Self, BrokerError> {
        let address = SocketAddr::new(options.bind, port);
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address).map(|()| Reserved(socket, address))
        };
        bind().map_err(|cause| BrokerError::Listen { address, cause })
    }

    pub fn listen(self, runtime: &Handle) -> Result<TcpListener, BrokerError> {
        let _context = runtime.enter();
        self.0.listen(BACKLOG).map_err(|cause| BrokerError::Listen { address: self.1, cause })
    }
}

/// The ports that open once the broker is registered.
pub struct Ports {
    pub clients: Vec<(Listener, Reserved)>,
    pub followers: Reserved,
}

impl Ports {
    pub fn reserve(options: &Options) -> Result<Self, BrokerError> {
        let mut clients = Vec::new();
        for spec in &options.listeners {
            let listener = Listener::open(spec).map_err(|cause| BrokerError::Listener(spec.name.clone(), cause))?;
            clients.push((listener, Reserved::bind(options, spec.port)?));
        }
        Ok(Ports { clients, followers: Reserved::bind(options, options.replication_port)? })
    }
}

/// The next connection. It outlasts errors such as running out of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) if tcp.set_nodelay(true).is_ok() => return tcp,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

pub async fn serve_followers(broker: Arc<Broker>, security: paceline_rpc::Security, listener: TcpListener) {
    let permits = Arc::new(Semaphore::new(MAX_LINKS));
    loop {
        let tcp = accept(&listener).await;
        let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
        let (broker, security) = (broker.clone(), security.clone());
        tokio::spawn(async move {
            let serve = async {
                let stream = timeout(TLS_TIMEOUT, security.accept_replication(tcp)).await??;
                broker.serve_follower(stream.into()).await
            };
            if let Err(error) = serve.await {
                tracing::debug!(%error, "a replication link from a follower ended");
            }
            drop(permit);
        });
    }
}
