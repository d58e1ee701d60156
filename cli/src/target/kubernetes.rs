//! The way through the Kubernetes API. Everything is done as the user, so their RBAC decides what they may do.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::NamespaceResourceScope;
use kube::{Client, Config, Resource, ResourceExt};
use paceline_resources::names;
use paceline_rpc::AdminClient;

use super::{Place, unavailable};
use crate::input::Manifest;

const REQUEST_DEADLINE: Duration = Duration::from_secs(20);
const DEV_HINT: &str = "for a `paceline dev` cluster, add --dev [DIR]";

/// A client of the API server, and the options that narrow it down.
pub struct Kubernetes {
    client: Client,
    place: Place,
}

impl Kubernetes {
    pub async fn connect(place: &Place) -> Result<Self> {
        let config =
            load(place).await.map_err(|error| anyhow!("no Kubernetes cluster is set up ({error}); {DEV_HINT}"))?;
        Ok(Self { client: Client::try_from(config)?, place: place.clone() })
    }

    pub fn namespace(&self) -> &str {
        self.place.namespace.as_deref().unwrap_or(self.client.default_namespace())
    }

    /// What `--broker-cluster` names.
    pub fn chosen_cluster(&self) -> Option<&str> {
        self.place.broker_cluster.as_deref()
    }

    fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = paceline_resources::API_VERSION.split_once('/').unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::namespaced_with(self.client.clone(), namespace, &resource)
    }

    /// The collection that `manifest` belongs in.
    pub fn api_for(&self, manifest: &Manifest) -> Result<Api<DynamicObject>> {
        if let Some((own, given)) =
            manifest.namespace().zip(self.place.namespace.as_deref()).filter(|(one, other)| one != other)
        {
            return Err(manifest.document.error(format_args!("metadata.namespace: is {own}, but -n says {given}")));
        }
        Ok(self.api(manifest.document.kind(), manifest.namespace().unwrap_or(self.namespace())))
    }

    /// Waits for a request, and puts a failure in the API server's own words.
    pub async fn request<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(REQUEST_DEADLINE, request).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) if status.message.contains("page not found") => {
                bail!("Paceline is not installed in this Kubernetes cluster; {DEV_HINT}")
            }
            Ok(Err(kube::Error::Api(status))) => bail!(status.message),
            Ok(Err(error)) => bail!("cannot reach Kubernetes ({error}); {DEV_HINT}"),
            Err(_) => bail!("Kubernetes did not answer within {REQUEST_DEADLINE:?}"),
        }
    }

    /// The `BrokerCluster` that was named, or else the only one.
    pub async fn cluster_name(&self) -> Result<String> {
        let namespace = self.namespace();
        let api = self.api("BrokerCluster", namespace);
        let all: Vec<_> =
            self.request(api.list(&ListParams::default())).await?.iter().map(ResourceExt::name_any).collect();
        match (self.chosen_cluster(), all.as_slice()) {
            (_, []) => bail!("namespace {namespace} has no BrokerCluster; choose another with -n, or, {DEV_HINT}"),
            (None, [only]) => Ok(only.clone()),
            (None, _) => {
                bail!("namespace {namespace} has several clusters ({}); give --broker-cluster", all.join(", "))
            }
            (Some(name), _) => {
                let known = all.iter().any(|one| one == name);
                ensure!(known, "namespace {namespace} has no BrokerCluster {name}, only {}", all.join(", "));
                Ok(name.to_owned())
            }
        }
    }

    pub fn namespaced<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace())
    }

    /// Connects to the operator replica that holds the cluster's Lease, by a port-forward to its loopback address.
    pub async fn admin(&self, cluster: &str) -> Result<AdminClient> {
        let leases = self.namespaced::<Lease>();
        let lease = self.request(leases.get_opt(&names::controller_lease(cluster))).await?;
        let (namespace, pod, port) = lease.as_ref().and_then(holder).ok_or_else(|| {
            unavailable(format_args!("no operator runs cluster {cluster} now; check that the operator's pods are up"))
        })?;
        let failed = |cause: &dyn std::fmt::Display| {
            unavailable(format_args!("cannot reach the active operator, pod {pod} in namespace {namespace}: {cause}"))
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let mut forward = match tokio::time::timeout(REQUEST_DEADLINE, pods.portforward(pod, &[port])).await {
            Ok(Ok(forward)) => forward,
            Ok(Err(error)) if is_forbidden(&error) => {
                bail!("forbidden: this command needs `get` and `create` on pods/portforward in namespace {namespace}")
            }
            Ok(Err(error)) => return Err(failed(&error)),
            Err(error) => return Err(failed(&error)),
        };
        let stream = forward.take_stream(port).context("the port-forward has no stream")?;
        tokio::spawn(forward.join());
        AdminClient::over(stream, Some(format!("{}/{cluster}", self.namespace()))).await.map_err(|error| failed(&error))
    }
}

async fn load(place: &Place) -> Result<Config> {
    let options = KubeConfigOptions { context: place.context.clone(), ..KubeConfigOptions::default() };
    Ok(match &place.kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None => match Config::from_kubeconfig(&options).await {
            Err(error) if place.context.is_none() => Config::incluster().map_err(|_| error)?,
            config => config?,
        },
    })
}

fn is_forbidden(error: &kube::Error) -> bool {
    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    match error {
        kube::Error::UpgradeConnection(ProtocolSwitch(status)) => status.as_u16() == 403,
        kube::Error::Api(status) => status.is_forbidden(),
        _ => false,
    }
}

/// The namespace, name and admin port of the pod that holds `lease`.
fn holder(lease: &Lease) -> Option<(&str, &str, u16)> {
    let pod = lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())?;
    let annotation = |name| lease.annotations().get(name);
    Some((
        annotation(names::OPERATOR_NAMESPACE_ANNOTATION)?,
        pod,
        annotation(names::ADMIN_PORT_ANNOTATION)?.parse().ok()?,
    ))
}
