//! Serving Kafka's clients: a `connection` reads requests, `security` screens them and `api` answers them.

pub mod api;
mod client;
mod connection;
pub mod failovers;
mod queue;
pub mod security;

use std::net::SocketAddr;
use std::sync::Arc;

use self::api::Services;
use self::client::Client;
use self::connection::Connection;
use self::security::Principal;
use crate::platform::net::{MemoryPool, Socket};

/// Serves a client that has come through `listener`, until its connection ends. Without a principal it may do everything.
pub async fn serve(
    services: Arc<Services>,
    socket: Socket,
    listener: Arc<str>,
    address: SocketAddr,
    principal: Option<Principal>,
) {
    let new_pool = || MemoryPool::new(services.cache.view().config.queued_max_request_bytes as usize);
    let sharer = principal.as_ref().map_or_else(|| address.ip().to_string(), |principal| principal.name.to_string());
    let pool = services.metrics.request_memory.get_or_init(new_pool).for_user(sharer);
    let user = principal.map(|principal| (Arc::new(principal.asker(address.ip())), principal));
    Connection::new(services, Arc::new(Client { listener, address, pool, counters: Arc::default(), user }), socket)
        .run()
        .await;
}
