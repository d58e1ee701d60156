//! A broker's life: bind, recover, register, serve, and stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Metadata;
use paceline_rpc::{serve_broker, serve_http};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

use crate::applier::Applier;
use crate::broker::Broker;
use crate::control::{self, Signals};
use crate::disks::OpenError;
use crate::net::{MemoryPool, SPARES};
use crate::options::Options;
use crate::recovery::{recover, revive_volumes};
use crate::security::Listener;
use crate::{groups, maintenance, metrics, replication, server, transactions};

const QUEUED_EVENTS: usize = 4096;
const BACKLOG: u32 = 4096;
const BLOCKING_THREADS: usize = 64;
const MOST_AUTOMATIC_THREADS: usize = 16;

/// Why a broker could not run.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("listener {0}: {1}")]
    Listener(String, paceline_rpc::SecurityError),
    #[error(transparent)]
    Volume(#[from] OpenError),
    #[error("a broker needs at least one volume")]
    NoVolume,
    #[error("cannot start the broker's threads: {0}")]
    Threads(#[from] io::Error),
}

/// A port that is ours, but refuses connections until the broker can serve them.
struct Reserved(TcpSocket, SocketAddr);

impl Reserved {
    fn bind(options: &Options, port: u16) -> Result<Self, BrokerError> {
        let address = SocketAddr::new(options.bind, port);
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address).map(|()| Reserved(socket, address))
        };
        bind().map_err(|cause| BrokerError::Listen { address, cause })
    }

    fn listen(self, runtime: &Runtime) -> Result<TcpListener, BrokerError> {
        let _context = runtime.enter();
        self.0.listen(BACKLOG).map_err(|cause| BrokerError::Listen { address: self.1, cause })
    }
}

/// The ports that open once the broker is registered.
struct Ports {
    clients: Vec<(Listener, Reserved)>,
    followers: Reserved,
}

impl Ports {
    fn reserve(options: &Options) -> Result<Self, BrokerError> {
        let mut clients = Vec::new();
        for spec in &options.listeners {
            let listener = Listener::open(spec).map_err(|cause| BrokerError::Listener(spec.name.clone(), cause))?;
            clients.push((listener, Reserved::bind(options, spec.port)?));
        }
        Ok(Ports { clients, followers: Reserved::bind(options, options.replication_port)? })
    }
}

/// Runs a broker until SIGTERM or SIGINT.
pub fn run(options: Options) -> Result<(), BrokerError> {
    let control = Builder::new_multi_thread().worker_threads(1).thread_name("control").enable_all().build()?;
    let control_port = Reserved::bind(&options, options.control_port)?.listen(&control)?;
    let probe_port = Reserved::bind(&options, options.metrics_port)?.listen(&control)?;
    let ports = Ports::reserve(&options)?;
    let signals = control.block_on(async { Signals::listen() })?;
    let (events, mut inbox) = mpsc::channel(QUEUED_EVENTS);
    let broker = Arc::new(Broker::new(options, events));
    let (scraped, probed) = (broker.clone(), broker.clone());
    control.spawn(serve_http(probe_port, move || metrics::render(scraped.clone()), move || probed.is_ready()));
    control.spawn(control::stop_when_told(broker.clone(), signals));

    let (recovered, identity) = oneshot::channel();
    let (sessions, offered) = mpsc::channel(4);
    let asked = broker.clone();
    let answer = move |query| control::answer(asked.clone(), query);
    control.spawn(serve_broker(control_port, broker.options.security.clone(), sessions, answer));
    control.spawn(control::serve_sessions(broker.clone(), identity, offered));

    let mut applier = Applier::new(broker.clone());
    let identity = recover(&broker, &mut applier)?;
    let inherited = identity.clean_epoch.filter(|_| identity.lost.is_empty());
    let _ = recovered.send(identity);

    let mut next_event = || inbox.blocking_recv().filter(|_| !broker.stopped.is_cancelled());
    while applier.registered().is_none()
        && let Some(event) = next_event()
    {
        applier.handle(event);
    }
    let network = applier.registered().map(|metadata| network_runtime(&broker, metadata)).transpose()?;
    if let Some(network) = &network {
        let _context = network.enter();
        applier.settle();
        serve(&broker, network, ports)?;
        while let Some(event) = next_event() {
            applier.handle(event);
            applier.settle();
        }
    }
    broker.stopped.cancel();
    applier.close(inherited);
    tracing::info!("stopped");
    // The control port stays open until here, since the controller takes a refused connection for proof of death.
    network.into_iter().chain([control]).for_each(Runtime::shutdown_background);
    Ok(())
}

fn network_runtime(broker: &Broker, metadata: &Metadata) -> io::Result<Runtime> {
    // Half of the cores: the kernel's share of the networking, and syncs, need the rest. With several volumes, one
    // thread may be stuck on each that hangs.
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let automatic = (cores / 2).min(MOST_AUTOMATIC_THREADS).max(broker.options.volumes.len());
    let configured = BrokerConfig::resolve(metadata, broker.id).num_network_threads;
    let threads = if configured == 0 { automatic } else { configured };
    SPARES.share_among(threads);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("network")
        .enable_all()
        .build()?;
    let _ = broker.network.set(runtime.handle().clone());
    Ok(runtime)
}

fn serve(broker: &Arc<Broker>, network: &Runtime, ports: Ports) -> Result<(), BrokerError> {
    let view = broker.view();
    let pool = MemoryPool::new(view.config.queued_max_request_bytes as usize);
    network.spawn(replication::serve(broker.clone(), ports.followers.listen(network)?));
    for (listener, port) in ports.clients {
        network.spawn(server::serve(broker.clone(), listener, port.listen(network)?, pool.clone()));
    }
    let room = server::room_for_clients(broker);
    if room < view.config.max_connections {
        let limit = broker.open_files.limit;
        tracing::info!("the limit of {limit} open files leaves room for {room} clients, fewer than max.connections");
    }
    network.spawn(control::watch_isolation(broker.clone()));
    network.spawn(groups::run(broker.clone()));
    network.spawn(transactions::run(broker.clone()));
    network.spawn(maintenance::run(broker.clone()));
    let (ticking, supplied, reviving) = (broker.clone(), broker.clone(), broker.clone());
    network.spawn(async move { ticking.ticker.run().await });
    network.spawn(async move { supplied.producer_ids.keep_supplied(&supplied.controller).await });
    thread::Builder::new().name("revival".into()).spawn(move || revive_volumes(&reviving))?;
    tracing::info!(cluster = %view.metadata.cluster.id, epoch = view.broker_epoch().map(|epoch| epoch.0), "registered and serving");
    Ok(())
}
