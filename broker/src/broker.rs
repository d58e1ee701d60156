//! A broker's parts, and its life: recover, register, serve, and stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use paceline_lifecycle::session::Identity;
use paceline_protocol::metadata::{Addresses, BrokerState, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Incarnation, VolumeSlot};
use paceline_rpc::BrokerSession;
use tokio::sync::{mpsc, oneshot};

use crate::control::{self, Applier, Control, RecoveryError, Shutdown};
use crate::coordinators::groups::Groups;
use crate::coordinators::transactions::{self, Transactions};
use crate::coordinators::{self, ProducerIds};
use crate::kafka::api::Services;
use crate::kafka::failovers;
use crate::maintenance::{self, Maintenance};
use crate::metrics::Metrics;
use crate::mirror::{self, Mirrors};
use crate::platform::net::Socket;
use crate::platform::{Platform, Pool};
use crate::queries::Answerer;
use crate::remote::{self, Remote};
use crate::replicas::disks::Disks;
use crate::replicas::partition::{self, State, Ticker};
use crate::replicas::{MetadataCache, Notices};
use crate::replication::{self, Replication};
use crate::rpc::{ControllerLink, Peers};

/// What a broker knows before it has any metadata.
#[derive(Clone, Debug)]
pub struct Settings {
    pub id: BrokerId,
    pub rack: Option<String>,
    pub addresses: Addresses,
    /// Their order must never change, since metadata names a volume by its position.
    pub volumes: Vec<PathBuf>,
    /// The process's limit.
    pub open_files: usize,
    /// The bytes that the process may use, if that is limited.
    pub memory_limit: Option<u64>,
    /// How long a broker that is told to stop waits for a controller to appear and take its leaderships.
    pub controller_wait: Duration,
}

/// Why a broker could not run.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("listener {0}: {1}")]
    Listener(String, paceline_rpc::SecurityError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("cannot start the broker's threads: {0}")]
    Threads(#[from] io::Error),
}

/// No part points back to it.
pub struct Broker {
    control: Arc<Control>,
    maintenance: Arc<Maintenance>,
    partitions: Arc<partition::Shared>,
    answerer: Arc<Answerer>,
    pub(crate) services: Arc<Services>,
    controller_wait: Duration,
}

impl Broker {
    pub fn new(settings: Settings, platform: Arc<dyn Platform>) -> Arc<Self> {
        Arc::new_cyclic(|broker| Self::assemble(settings, platform, broker.clone()))
    }

    fn assemble(settings: Settings, platform: Arc<dyn Platform>, this: Weak<Self>) -> Self {
        let Settings { id, rack, addresses, volumes, open_files, memory_limit, controller_wait } = settings;
        let cache = Arc::new(MetadataCache::new(id, memory_limit));
        let disks = Arc::new(Disks::new(id, &volumes, open_files, platform.clone()));
        let controller = Arc::new(ControllerLink::default());
        let metrics = Arc::new(Metrics::default());
        let notices = Arc::new(Notices::default());
        let producer_ids = Arc::new(ProducerIds::default());
        let answer_here = move |query| match this.upgrade() {
            Some(broker) => broker.answer(query),
            None => Box::pin(std::future::pending()),
        };
        let peers = Arc::new(Peers::new(id, platform.clone(), Box::new(answer_here)));
        let replication = Arc::new(Replication::new(platform.clone(), cache.clone(), metrics.clone()));
        let context = Arc::new(coordinators::Context {
            platform: platform.clone(),
            cache: cache.clone(),
            controller: controller.clone(),
            peers: peers.clone(),
            producer_ids: producer_ids.clone(),
        });
        let groups = Arc::new(Groups::new(context.clone()));
        let transactions = Arc::new(Transactions::new(context, groups.clone()));
        let control = Arc::new(Control {
            identity: Identity { id, incarnation: Incarnation(platform.random()), rack, addresses },
            platform: platform.clone(),
            cache: cache.clone(),
            unsaved: Default::default(),
            voter: Default::default(),
            controller_heard: Default::default(),
            disks: disks.clone(),
            notices: notices.clone(),
            controller: controller.clone(),
            replication: replication.clone(),
            shutdown: Shutdown::default(),
        });
        let mirrors = Arc::new(Mirrors {
            platform: platform.clone(),
            cache: cache.clone(),
            controller: controller.clone(),
            peers: peers.clone(),
            groups: groups.clone(),
            metrics: metrics.clone(),
            statuses: Default::default(),
        });
        let shared = remote::Shared {
            platform: platform.clone(),
            address: control.identity.addresses.control.to_string(),
            cache: cache.clone(),
            controller: controller.clone(),
            peers: peers.clone(),
            notices: notices.clone(),
            metrics: metrics.clone(),
            problems: Default::default(),
        };
        let remote = Arc::new(Remote { shared: Arc::new(shared), store: Default::default() });
        Broker {
            maintenance: Arc::new(Maintenance {
                platform: platform.clone(),
                cache: cache.clone(),
                disks: disks.clone(),
                notices,
                controller: controller.clone(),
                peers,
                remote: remote.clone(),
                metrics: metrics.clone(),
                stopped: control.shutdown.stopped.clone(),
            }),
            partitions: Arc::new(partition::Shared {
                me: id,
                platform: platform.clone(),
                controller: controller.clone(),
                metrics: metrics.clone(),
                ticker: Ticker::default(),
            }),
            answerer: Arc::new(Answerer {
                cache: cache.clone(),
                groups: groups.clone(),
                transactions: transactions.clone(),
                traffic: metrics.traffic.clone(),
                control: control.clone(),
                mirrors,
                remote: remote.clone(),
            }),
            services: Arc::new(Services {
                platform,
                cache,
                disks,
                controller,
                replication,
                remote,
                producer_ids,
                groups,
                transactions,
                metrics,
                out_of_touch: Arc::default(),
                connections: Arc::default(),
                fetch_sessions: Default::default(),
                meters: Default::default(),
            }),
            control,
            controller_wait,
        }
    }

    /// Runs until the logs are closed after [`Broker::stop`]. It is the applier, and so blocks its thread.
    ///
    /// `sessions` brings those that controllers open. `open_ports` is called once clients and followers can be served.
    pub async fn run(
        &self,
        sessions: mpsc::Receiver<BrokerSession>,
        open_ports: impl FnOnce() -> Result<(), BrokerError>,
    ) -> Result<(), BrokerError> {
        let (control, platform) = (&self.control, &self.control.platform);
        let (mut applier, events) = Applier::new(control.clone(), self.partitions.clone());
        let (report, recovery) = oneshot::channel();
        platform.spawn(Pool::Control, control::stop_when_told(control.clone(), self.controller_wait));
        platform.spawn(Pool::Control, control::serve_sessions(control.clone(), recovery, sessions, events.clone()));
        let recovered = control::recover(control, &mut applier).await?;
        let _ = report.send(recovered.clone());
        if let Some(metadata) = applier.wait_for_registration().await {
            platform.start_threads(&paceline_protocol::config::BrokerConfig::resolve(&metadata, control.cache.me))?;
            applier.settle();
            open_ports()?;
            self.start_background_work();
            platform.spawn(Pool::Thread("revival"), control::revive_volumes(control.clone(), events));
            let epoch = control.cache.view().broker_epoch().map(|epoch| epoch.0);
            tracing::info!(cluster = %metadata.cluster.id, epoch, "registered and serving");
            drop(metadata);
            while applier.handle_next().await {
                applier.settle();
            }
        }
        applier.close(&recovered).await;
        tracing::info!("stopped");
        Ok(())
    }

    fn start_background_work(&self) {
        let Services { platform, controller, producer_ids, groups, transactions, out_of_touch, .. } = &*self.services;
        let (peers, groups, partitions) = (self.maintenance.peers.clone(), groups.clone(), self.partitions.clone());
        let (producer_ids, controller) = (producer_ids.clone(), controller.clone());
        let Services { connections, cache, .. } = &*self.services;
        platform.spawn(Pool::Network, failovers::watch(connections.clone(), cache.clone(), peers.clone()));
        platform.spawn(Pool::Network, control::watch_isolation(self.control.clone(), peers, out_of_touch.clone()));
        platform.spawn(Pool::Network, async move { groups.run().await });
        platform.spawn(Pool::Network, transactions::run(transactions.clone()));
        platform.spawn(Pool::Network, maintenance::run(self.maintenance.clone()));
        platform.spawn(Pool::Network, mirror::run(self.answerer.mirrors.clone()));
        platform.spawn(Pool::Network, remote::run(self.services.remote.clone()));
        platform.spawn(Pool::Network, async move { partitions.ticker.run().await });
        platform.spawn(Pool::Network, async move { producer_ids.keep_supplied(&controller).await });
    }

    /// Begins a controlled shutdown.
    pub fn stop(&self) {
        self.control.shutdown.stopping.cancel();
    }

    /// A stopping broker stays ready, so that clients can still learn from it where its partitions went.
    pub fn is_ready(&self) -> bool {
        let cache = &self.control.cache;
        cache.applied.borrow().brokers.get(&cache.me).is_some_and(|me| me.state != BrokerState::Fenced)
    }

    /// The work is done on the network threads, since it locks replicas. It goes on if the asker goes away.
    pub fn answer(&self, query: Query) -> BoxFuture<'static, Reply> {
        let (Control { cache, platform, .. }, answerer) = (&*self.control, self.answerer.clone());
        let (sender, receiver) = oneshot::channel();
        if cache.is_registered() {
            platform.spawn(Pool::Network, async move { sender.send(answerer.answer(query).await).is_ok() });
        } else {
            let _ = sender.send(Reply::Failed(format!("broker {} is not registered yet", cache.me)));
        }
        Box::pin(async { receiver.await.unwrap_or_else(|_| Reply::Failed("the broker is stopping".into())) })
    }

    /// Serves a client that needs no login, until its connection ends.
    pub async fn serve_client(&self, socket: Socket, listener: Arc<str>, address: SocketAddr) {
        crate::kafka::serve(self.services.clone(), socket, listener, address, None).await;
    }

    /// Serves a connection to the replication port, until it ends.
    pub async fn serve_follower(&self, socket: Socket) -> io::Result<()> {
        replication::lead(&self.control.replication, socket).await
    }

    pub fn incarnation(&self) -> Incarnation {
        self.control.identity.incarnation
    }

    /// The newest metadata that it has saved.
    pub fn stored_metadata(&self) -> Option<Arc<Metadata>> {
        self.control.cache.stored.load_full()
    }

    pub fn voter_status(&self) -> Option<paceline_protocol::quorum::VoterStatus> {
        self.control.voter_status()
    }

    pub fn is_online(&self, volume: VolumeSlot) -> bool {
        self.control.disks.get(volume).is_some()
    }

    /// Shows each open replica, under its lock, with its volume and the metadata that the broker acts on.
    pub fn inspect_replicas(&self, mut inspect: impl FnMut(&mut State, VolumeSlot, &Metadata)) {
        let view = self.control.cache.borrow_view();
        for partition in view.partitions() {
            if let Ok(mut state) = partition.lock() {
                inspect(&mut state, partition.disk.load().slot, &view.metadata);
            }
        }
    }
}
