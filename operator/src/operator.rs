//! The process: its watches, and one leader election for each `BrokerCluster`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::core::{ObjectMeta, PartialObjectMetaExt};
use kube::{Api, Client, Config, ResourceExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::context::{Operator, Settings};
use crate::kubernetes::{ApiError, Caches, Events, Scope, StatusWriter, call, uid};
use crate::metrics::Metrics;
use crate::{binding, leader};

/// The rights of a new install take a moment to apply.
const FIRST_LIST_GRACE: Duration = Duration::from_secs(5);
/// Events expire, by default after an hour.
pub(crate) const REPEAT_WARNINGS_AFTER: Duration = Duration::from_secs(600);

/// Why the operator could not start.
#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error("cannot find a Kubernetes cluster: {0}")]
    Config(#[from] kube::config::InferConfigError),
    #[error("cannot set up the Kubernetes client: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot {0}: {1}")]
    Api(String, ApiError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("a task of the operator ended early: {0}")]
    Task(String),
}

pub(crate) async fn connect() -> Result<Client, OperatorError> {
    let mut config = Config::infer().await?;
    // A retry behind our back would outlast our deadlines.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config.try_into()?)
}

async fn own_image(client: &Client, pod_name: &str) -> Result<String, OperatorError> {
    let api = Api::<Pod>::default_namespaced(client.clone());
    loop {
        match call(api.get(pod_name)).await {
            Ok(pod) => {
                let containers = pod.spec.unwrap_or_default().containers;
                let own = containers.iter().find(|container| container.name == "operator").or(containers.first());
                return Ok(own.and_then(|container| container.image.clone()).unwrap_or_default());
            }
            Err(error) if error.has_code(404) => {
                return Err(OperatorError::Api("find the operator's own pod; pass --default-image".into(), error));
            }
            Err(error) => tracing::warn!("cannot read the operator's own pod yet: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Runs until `stop` ends, and then gives up its Leases.
pub async fn run(settings: Settings, stop: impl Future<Output = ()>) -> Result<(), OperatorError> {
    let mut stop = pin!(stop);
    let client = connect().await?;
    let address = settings.metrics_address;
    let listener = TcpListener::bind(address).await.map_err(|error| OperatorError::Listen(address, error))?;
    let default_image = match settings.default_image.clone() {
        Some(image) => image,
        None => tokio::select! {
            image = own_image(&client, &settings.pod_name) => image?,
            () = &mut stop => return Ok(()),
        },
    };
    let namespace = client.default_namespace().to_owned();
    let scope = settings.scope.clone().unwrap_or_else(|| Scope::Namespaces(vec![namespace.clone()]));
    tracing::info!("watching {scope:?}");

    let mut tasks = JoinSet::new();
    let caches = Caches::start(&client, &scope, &settings.tenant_namespaces, &mut tasks);
    let (events, publish) = Events::new(client.clone());
    let statuses = StatusWriter { client: client.clone(), events: events.clone() };
    let metrics = Metrics::default();
    let operator = Arc::new(Operator { settings, namespace, default_image, client, caches, events, statuses, metrics });
    tasks.spawn(publish);
    tasks.spawn(report_unwatched(operator.clone(), scope));
    tasks.spawn(serve_metrics(operator.clone(), listener));

    let (stopping, mut elections) = (CancellationToken::new(), JoinSet::new());
    let result = tokio::select! {
        result = supervise(&operator, &stopping, &mut elections) => result,
        Some(ended) = tasks.join_next() => Err(OperatorError::Task(format!("{ended:?}"))),
        () = &mut stop => Ok(()),
    };
    stopping.cancel();
    while elections.join_next().await.is_some() {}
    result
}

/// Serves the metrics and the probes. A standby is ready too.
async fn serve_metrics(operator: Arc<Operator>, listener: TcpListener) {
    let for_probe = operator.clone();
    let page = move || {
        let operator = operator.clone();
        async move { operator.metrics.page().await }
    };
    paceline_rpc::serve_http(listener, page, move || for_probe.caches.watches.are_ready()).await;
}

/// Says why a namespace is not served, in events on the operator's pod and on the clusters that it can see there.
async fn report_unwatched(operator: Arc<Operator>, scope: Scope) {
    let own = ObjectMeta {
        namespace: Some(operator.namespace.clone()),
        name: Some(operator.settings.pod_name.clone()),
        ..ObjectMeta::default()
    };
    let (own, caches) = (own.into_request_partial::<Pod>(), &operator.caches);
    let namespaces = match scope {
        Scope::All => vec![operator.namespace.clone()],
        Scope::Namespaces(names) => [names, operator.settings.tenant_namespaces.clone()].concat(),
    };
    tokio::time::sleep(FIRST_LIST_GRACE).await;
    loop {
        for failure in namespaces.iter().filter_map(|namespace| caches.watches.failure(namespace)) {
            operator.events.record(&own, true, "WatchFailed", &failure);
        }
        for cluster in caches.clusters.all() {
            if let Some(failure) = caches.watches.failure(&cluster.namespace().unwrap_or_default()) {
                operator.events.record(&*cluster, true, "WatchFailed", &failure);
            }
        }
        tokio::time::sleep(REPEAT_WARNINGS_AFTER).await;
    }
}

async fn supervise(
    operator: &Arc<Operator>,
    stopping: &CancellationToken,
    elections: &mut JoinSet<()>,
) -> Result<(), OperatorError> {
    let watches = &operator.caches.watches;
    let mut unbound = pin!(binding::report_unbound(operator));
    let mut changes = operator.caches.clusters.changes();
    let mut running: HashMap<String, DropGuard> = HashMap::new();
    loop {
        let mut clusters = operator.caches.clusters.all();
        clusters.retain(|cluster| cluster.metadata.deletion_timestamp.is_none());
        running.retain(|known, _| clusters.iter().any(|cluster| uid(&**cluster) == known));
        let (clusters, waiting): (Vec<_>, Vec<_>) =
            clusters.into_iter().partition(|cluster| watches.have_listed(&cluster.namespace().unwrap_or_default()));
        for cluster in clusters {
            running.entry(uid(&*cluster).to_owned()).or_insert_with(|| {
                let stop = stopping.child_token();
                elections.spawn(leader::run_when_elected(operator.clone(), cluster, stop.clone()));
                stop.drop_guard()
            });
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = tokio::time::sleep(Duration::from_millis(50)), if !waiting.is_empty() => {}
            () = &mut unbound => return Ok(()),
            Some(ended) = elections.join_next() => ended.map_err(|error| OperatorError::Task(error.to_string()))?,
        }
    }
}
