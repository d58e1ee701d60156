//! The real [`Platform`]: Tokio's threads, TCP and the filesystem.

use std::io;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures::future::BoxFuture;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Tls;
use paceline_protocol::query::{Query, Reply};
use paceline_rpc::{Credentials, Queries, QueryRuntime, Security, Stream};
use paceline_storage::{Filesystem, Storage};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::timeout;

use super::Options;
use super::ports::TLS_TIMEOUT;
use crate::platform::net::{SPARES, Socket};
use crate::platform::{Platform, Pool};

const BLOCKING_THREADS: usize = 64;
const MOST_AUTOMATIC_THREADS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Machine {
    pub control: Handle,
    /// It also carries the calls between brokers.
    pub network: QueryRuntime,
    volumes: usize,
    security: Security,
    queries: Queries,
}

/// The threads run until the process exits. So a task that is stuck on a disk holds up no stop, and the control port
/// stays open to the end: the controller takes a refused connection for proof of death.
fn keep_running(runtime: Runtime) -> Handle {
    Box::leak(Box::new(runtime)).handle().clone()
}

impl Machine {
    pub fn new(options: &Options) -> io::Result<Self> {
        let control = Builder::new_multi_thread().worker_threads(1).thread_name("control").enable_all().build()?;
        let network = QueryRuntime::default();
        Ok(Machine {
            control: keep_running(control),
            volumes: options.volumes.len(),
            security: options.security.clone(),
            queries: Queries::new(options.security.clone()).on(network.clone()),
            network,
        })
    }

    pub fn network(&self) -> &Handle {
        self.network.get().unwrap_or(&self.control)
    }
}

impl Platform for Machine {
    fn spawn_boxed(&self, pool: Pool, task: BoxFuture<'static, ()>) {
        match pool {
            Pool::Control => drop(self.control.spawn(task)),
            Pool::Network => drop(self.network().spawn(task)),
            Pool::Blocking => drop(self.network().spawn_blocking(|| Handle::current().block_on(task))),
            Pool::Thread(name) => {
                // Its timers are the control thread's, which is never stuck.
                let control = self.control.clone();
                if let Err(error) = thread::Builder::new().name(name.into()).spawn(move || control.block_on(task)) {
                    tracing::error!(%error, name, "cannot start a thread");
                }
            }
        }
    }

    fn start_threads(&self, config: &BrokerConfig) -> io::Result<()> {
        // Half of the cores: the kernel's share of the networking, and syncs, need the rest. With several volumes, one
        // thread may be stuck on each that hangs.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let automatic = (cores / 2).min(MOST_AUTOMATIC_THREADS).max(self.volumes);
        let threads = if config.num_network_threads == 0 { automatic } else { config.num_network_threads };
        SPARES.share_among(threads);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name("network")
            .enable_all()
            .build()?;
        self.network.get_or_init(|| keep_running(runtime));
        Ok(())
    }

    fn connect(&self, endpoint: Endpoint) -> BoxFuture<'static, io::Result<Socket>> {
        let security = self.security.clone();
        Box::pin(async move {
            let tcp = timeout(CONNECT_TIMEOUT, TcpStream::connect((&*endpoint.host, endpoint.port))).await??;
            tcp.set_nodelay(true)?;
            Ok(timeout(TLS_TIMEOUT, security.connect_replication(tcp)).await??.into())
        })
    }

    fn connect_source(&self, endpoint: Endpoint, tls: Option<Tls>) -> BoxFuture<'static, io::Result<Socket>> {
        Box::pin(async move {
            let tcp = TcpStream::connect((&*endpoint.host, endpoint.port)).await?;
            tcp.set_nodelay(true)?;
            match tls {
                Some(tls) => Ok(Credentials::from(tls).connect_outside(&endpoint.host, tcp).await?.into()),
                None => Ok(Stream::Plain(tcp).into()),
            }
        })
    }

    fn ask(&self, endpoint: Endpoint, query: Query) -> BoxFuture<'static, Reply> {
        let queries = self.queries.clone();
        Box::pin(
            async move { queries.ask(&endpoint, query).await.unwrap_or_else(|error| Reply::Failed(error.to_string())) },
        )
    }

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::new(Filesystem)
    }

    fn disk_delay(&self, _: &Path) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }
}
