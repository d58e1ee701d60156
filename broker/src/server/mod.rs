//! The Kafka listener.

mod connection;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use paceline_rpc::Stream;
use tokio::net::TcpListener;

use crate::broker::Broker;
use crate::net::{self, MemoryPool};
use crate::options::PLAIN_LISTENER;
use connection::Connection;

/// What is known of the far end of a connection.
#[derive(Debug)]
pub struct Client {
    /// The name of the listener that it came through.
    pub listener: Arc<str>,
    pub address: SocketAddr,
}

/// Counts a connection until it is dropped.
struct Seat(Arc<Broker>);

impl Seat {
    fn take(broker: &Arc<Broker>) -> Option<Seat> {
        let taken = broker.metrics.connections.fetch_add(1, Ordering::Relaxed);
        let seat = Seat(broker.clone());
        (taken < broker.view().config.max_connections as u64).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.metrics.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

pub async fn serve(broker: Arc<Broker>, listener: TcpListener, pool: MemoryPool) {
    let name: Arc<str> = PLAIN_LISTENER.into();
    loop {
        let tcp = net::accept(&listener).await;
        let Ok(address) = tcp.peer_addr() else { continue };
        let Some(seat) = Seat::take(&broker) else {
            if broker.metrics.connections_refused.fetch_add(1, Ordering::Relaxed).saturating_add(1).is_power_of_two() {
                tracing::warn!(%address, "refusing connections: max.connections is reached");
            }
            continue;
        };
        let client = Arc::new(Client { listener: name.clone(), address });
        let connection = Connection::new(broker.clone(), client, Stream::Plain(tcp), pool.clone());
        tokio::spawn(async move {
            connection.run().await;
            drop(seat);
        });
    }
}
