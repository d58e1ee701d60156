//! The real [`Platform`]: Tokio's threads, TCP and the filesystem.

use std::io;
use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use futures::future::BoxFuture;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Tls;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::ObjectStore;
use paceline_rpc::{Credentials, Queries, QueryRuntime, Security, Stream};
use paceline_storage::Storage;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::ports::TLS_TIMEOUT;
use super::storage::BrokerStorage;
use super::{Options, bucket, threads};
use crate::platform::net::{SPARES, Socket};
use crate::platform::standby::STANDBY;
use crate::platform::{Bucket, Platform, Pool};

const MOST_AUTOMATIC_THREADS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Machine {
    pub control: Handle,
    /// It also carries the calls between brokers.
    pub network: QueryRuntime,
    blocking: Handle,
    bucket: OnceLock<io::Result<Handle>>,
    security: Security,
    queries: Queries,
}

impl Machine {
    pub fn new(options: &Options) -> io::Result<Self> {
        let network = QueryRuntime::default();
        Ok(Machine {
            control: threads::control()?,
            blocking: threads::blocking()?,
            bucket: OnceLock::new(),
            security: options.security.clone(),
            queries: Queries::new(options.security.clone()).on(network.clone()),
            network,
        })
    }

    pub fn network(&self) -> &Handle {
        self.network.get().unwrap_or(&self.control)
    }
}

async fn dial(endpoint: &Endpoint) -> io::Result<TcpStream> {
    // Looking a name up takes a thread of the runtime's pool.
    let (tcp, ()) =
        tokio::join!(biased; TcpStream::connect((&*endpoint.host, endpoint.port)), async { STANDBY.release() });
    let tcp = tcp?;
    tcp.set_nodelay(true).map(|()| tcp)
}

impl Platform for Machine {
    fn spawn_boxed(&self, pool: Pool, task: BoxFuture<'static, ()>) {
        match pool {
            Pool::Control => drop(self.control.spawn(task)),
            Pool::Network => drop(self.network().spawn(task)),
            Pool::Blocking => {
                let network = self.network().clone();
                self.blocking.spawn_blocking(move || network.block_on(task));
            }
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
        // Half of the cores: the kernel's share of the networking, and syncs, need the rest.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let automatic = (cores / 2).clamp(1, MOST_AUTOMATIC_THREADS);
        let threads = if config.num_network_threads == 0 { automatic } else { config.num_network_threads };
        SPARES.share_among(threads);
        if self.network.get().is_none() {
            let network = threads::network(threads)?;
            self.network.get_or_init(|| network);
        }
        Ok(())
    }

    fn connect(&self, endpoint: Endpoint) -> BoxFuture<'static, io::Result<Socket>> {
        let security = self.security.clone();
        Box::pin(async move {
            let tcp = timeout(CONNECT_TIMEOUT, dial(&endpoint)).await??;
            Ok(timeout(TLS_TIMEOUT, security.connect_replication(tcp)).await??.into())
        })
    }

    fn connect_source(&self, endpoint: Endpoint, tls: Option<Tls>) -> BoxFuture<'static, io::Result<Socket>> {
        Box::pin(async move {
            let tcp = dial(&endpoint).await?;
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

    fn open_bucket(&self, store: &ObjectStore, url: &str) -> Result<Arc<dyn Bucket>, String> {
        let runtime = self.bucket.get_or_init(threads::bucket).as_ref();
        bucket::open(store, url, runtime.map_err(|error| format!("cannot start a thread: {error}"))?.clone())
    }

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::new(BrokerStorage)
    }

    fn disk_delay(&self, _: &Path) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }
}
