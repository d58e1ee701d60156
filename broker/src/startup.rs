//! A broker's life: bind, recover, register, serve, and stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{PartitionId, VolumeSlot};
use paceline_rpc::{serve_broker, serve_http};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::applier::{Applier, Event};
use crate::broker::Broker;
use crate::control::{self, Identity, Signals};
use crate::disks::{OpenError, Opened};
use crate::net::MemoryPool;
use crate::options::Options;
use crate::security::Listener;
use crate::{groups, metrics, replication, server, transactions, upkeep};

const QUEUED_EVENTS: usize = 4096;
const BACKLOG: u32 = 4096;
const BLOCKING_THREADS: usize = 64;
const MOST_AUTOMATIC_THREADS: usize = 16;
const REVIVAL_INTERVAL: Duration = Duration::from_secs(2);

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

    let mut applier = Applier::new(broker.clone());
    let identity = recover(&broker, &mut applier)?;
    let inherited = identity.clean_epoch.filter(|_| identity.lost.is_empty());
    let (sessions, offered) = mpsc::channel(4);
    let asked = broker.clone();
    let answer = move |query| control::answer(asked.clone(), query);
    control.spawn(serve_broker(control_port, broker.options.security.clone(), sessions, answer));
    control.spawn(control::serve_sessions(broker.clone(), identity, offered));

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

/// Opens all volumes side by side. One that has failed is left offline, unless all have.
fn recover(broker: &Broker, applier: &mut Applier) -> Result<Identity, BrokerError> {
    let results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = broker.disks.slots().map(|slot| scope.spawn(move || broker.disks.open(slot))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let any_sound = results.iter().any(Result::is_ok);
    let mut volumes: Vec<Opened> = Vec::new();
    for result in results {
        match result {
            Ok(opened) => volumes.push(opened),
            Err(error) if any_sound && error.is_failure() => tracing::error!(%error, "leaving a volume offline"),
            Err(error) => return Err(error.into()),
        }
    }
    let stored = volumes.iter_mut().filter_map(|opened| opened.metadata.take()).max_by_key(|stored| stored.version);
    let bound: Vec<_> =
        volumes.iter().map(|opened| &opened.disk.volume).filter(|volume| volume.cluster().is_some()).collect();
    if let Some(cluster) = bound.first().and_then(|volume| volume.cluster()) {
        bound.iter().try_for_each(|volume| volume.bind(cluster)).map_err(OpenError::from)?;
    }
    // A volume that was never used has no marker, and its ID tells the controller that it is empty.
    let clean_epoch = bound.first().and_then(|volume| volume.clean_epoch()).filter(|_| stored.is_some());
    let clean_epoch = clean_epoch.filter(|epoch| bound.iter().all(|volume| volume.clean_epoch() == Some(*epoch)));
    let mut lost: Vec<_> = volumes.iter_mut().flat_map(|opened| std::mem::take(&mut opened.lost)).collect();
    volumes.first().ok_or(BrokerError::NoVolume)?;
    volumes.into_iter().for_each(|opened| applier.adopt(opened));
    lost.extend(stored.iter().flat_map(|stored| missing(broker, applier, stored)));
    tracing::info!(clean_stop = clean_epoch.is_some(), incomplete_replicas = lost.len(), "waiting for the controller");
    broker.stored.store(stored.map(Arc::new));
    Ok(Identity { clean_epoch, lost })
}

/// Replicas that should be on a volume that is online, and are not.
fn missing(broker: &Broker, applier: &Applier, stored: &Metadata) -> Vec<PartitionId> {
    let expected = stored.partitions().filter(|(_, partition)| {
        partition.replica(broker.id).is_some_and(|replica| broker.disks.get(replica.volume).is_some())
    });
    expected.map(|(id, _)| id).filter(|id| !applier.holds(*id)).collect()
}

fn network_runtime(broker: &Broker, metadata: &Metadata) -> io::Result<Runtime> {
    // Half of the cores: the kernel's share of the networking, and syncs, need the rest. With several volumes, one
    // thread may be stuck on each that hangs.
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let automatic = (cores / 2).min(MOST_AUTOMATIC_THREADS).max(broker.options.volumes.len());
    let configured = BrokerConfig::resolve(metadata, broker.id).num_network_threads;
    let runtime = Builder::new_multi_thread()
        .worker_threads(if configured == 0 { automatic } else { configured })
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
    network.spawn(control::watch_isolation(broker.clone()));
    network.spawn(groups::run(broker.clone()));
    network.spawn(transactions::run(broker.clone()));
    network.spawn(upkeep::run(broker.clone()));
    let (ticking, supplied, reviving) = (broker.clone(), broker.clone(), broker.clone());
    network.spawn(async move { ticking.ticker.run().await });
    network.spawn(async move { supplied.producer_ids.keep_supplied(&supplied.controller).await });
    thread::Builder::new().name("revival".into()).spawn(move || revive_volumes(&reviving))?;
    tracing::info!(cluster = %view.metadata.cluster.id, epoch = view.broker_epoch().map(|epoch| epoch.0), "registered and serving");
    Ok(())
}

/// Tries failed volumes again, but only once the controller knows that they failed: what they had not synced is lost.
fn revive_volumes(broker: &Broker) {
    let is_known_offline = |slot: &VolumeSlot| {
        let metadata = broker.applied.borrow().clone();
        let volume = metadata.brokers.get(&broker.id).and_then(|me| me.volumes.get(usize::from(slot.0)));
        broker.disks.get(*slot).is_none() && volume.is_none_or(|volume| !volume.online)
    };
    while !broker.stopping.is_cancelled() {
        thread::sleep(REVIVAL_INTERVAL);
        for slot in broker.disks.slots().filter(is_known_offline) {
            let cluster = broker.view().metadata.cluster.id;
            match broker.disks.open(slot).and_then(|opened| Ok(opened.disk.volume.bind(cluster).map(|()| opened)?)) {
                Ok(opened) => drop(broker.events.blocking_send(Event::Revived(Box::new(opened)))),
                Err(error) => tracing::debug!(%error, "a volume is still offline"),
            }
        }
        // The applier also retries the replicas that it could not open.
        broker.wake_applier();
    }
}
