//! The controller as a process of its own, on a file store and with a fixed list of brokers.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, Reason, Refusal};
use paceline_protocol::config::{self, ConfigError, Level};
use paceline_protocol::metadata::{Configs, Endpoint, Policy};
use paceline_protocol::remote::ObjectStore;
use paceline_rpc::Security;
use paceline_rpc::metrics::Page;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Driver, FileStore, Handle, Phase, StoreError, Target};

/// What `paceline controller` is told.
pub struct LocalOptions {
    pub data_dir: PathBuf,
    /// Their control ports.
    pub brokers: BTreeMap<BrokerId, Endpoint>,
    pub admin: SocketAddr,
    pub metrics: SocketAddr,
    pub config: Configs,
    pub object_store: Option<ObjectStore>,
    /// The URL that a new cluster starts from.
    pub restore: Option<String>,
    pub security: Security,
}

/// Why `paceline controller` ended.
#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the config is refused: {0}")]
    Refused(Refusal),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error("the controller has stepped down")]
    Deposed,
}

/// Runs until SIGINT or SIGTERM. Every decision is on disk before anyone hears of it, so there is nothing to flush.
pub async fn run_local(options: LocalOptions) -> Result<(), LocalError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(LocalError::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(LocalError::Signals)?;
    for warning in config::validate(Level::Cluster, &options.config)? {
        tracing::warn!("{warning}");
    }
    let store = FileStore::open(&options.data_dir)?;
    let (admin, metrics) = (listen(options.admin).await?, listen(options.metrics).await?);

    let (driver, handle) = Driver::new(options.security);
    let target = |(id, control)| (id, Target { control: Some(control), ..Target::default() });
    handle.set_brokers(options.brokers.into_iter().map(target).collect());
    let (scraped, view) = (handle.clone(), handle.view());
    let page = move || {
        let handle = scraped.clone();
        async move {
            let mut page = Page::default();
            handle.write_metrics(&mut page).await;
            page.finish()
        }
    };
    // In order, so that the config is on its way before the first decision can be made.
    tokio::select! {
        biased;
        Err(refusal) = configure(&handle, options.config, options.object_store, options.restore) => Err(LocalError::Refused(refusal)),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        ended = driver.run(store) => Err(ended.map_or_else(LocalError::Store, |()| LocalError::Deposed)),
        () = handle.serve_admin(admin) => Err(LocalError::Deposed),
        () = paceline_rpc::serve_http(metrics, page, move || view.borrow().phase == Phase::Active) => Ok(()),
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, LocalError> {
    TcpListener::bind(address).await.map_err(|cause| LocalError::Listen(address, cause))
}

async fn configure(
    handle: &Handle,
    config: Configs,
    store: Option<ObjectStore>,
    restore: Option<String>,
) -> Result<(), Refusal> {
    // There is no switch here to turn it off, so new brokers are filled only by a `Reassignment`.
    let policy = Policy { rebalance_on_scale_up: false, restore: restore.clone(), ..Policy::default() };
    insist(handle, Command::Configure { config, policy }).await?;
    let mut view = handle.view();
    let declared = loop {
        match handle.metadata() {
            Ok(metadata) if metadata.cluster.policy.restore == restore => break metadata.declared.clone(),
            _ => drop(view.changed().await),
        }
    };
    if restore.is_some() && restore != declared.restore.map(|restore| restore.url) {
        return Err(Reason::Policy.because("only a new cluster can be restored; give it an empty data folder"));
    }
    if declared.object_store.as_deref() == store.as_ref() {
        return Ok(());
    }
    insist(handle, Command::SetObjectStore(store)).await
}

/// It also waits for the format of a cluster that has just been upgraded.
async fn insist(handle: &Handle, command: Command) -> Result<(), Refusal> {
    let mut view = handle.view();
    loop {
        match handle.command(command.clone()).await {
            Err(Refusal { reason: Reason::Unavailable | Reason::Unsupported, .. }) => drop(view.changed().await),
            answer => return answer.map(drop),
        }
    }
}
