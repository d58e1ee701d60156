//! What reconcilers are handed: the parts of the process, and those of one cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use paceline_driver::{Handle, Phase};
use paceline_protocol::admin::{Answer, Command, Reason};
use paceline_protocol::metadata::Metadata;
use paceline_resources::latest::BrokerCluster;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::kubernetes::{Caches, Children, Events, Scope, Secrets, StatusWriter, uid};
use crate::lease::Election;
use crate::metrics::Metrics;

const COMMAND_DEADLINE: Duration = Duration::from_secs(10);

/// How the operator runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// None is the operator's own namespace.
    pub scope: Option<Scope>,
    /// More namespaces, where it serves only tenants' Topics and BrokerUsers.
    pub tenant_namespaces: Vec<String>,
    /// The name of its pod, which is its identity in elections.
    pub pod_name: String,
    /// For clusters that name no image. None is that of its own pod.
    pub default_image: Option<String>,
    pub metrics_address: SocketAddr,
    pub certificate_life: Duration,
    pub authority_life: Duration,
    /// The DNS domain of the Kubernetes cluster, such as `cluster.local`.
    pub cluster_domain: String,
    /// A cluster that has waited this long for the same thing is `Stalled`.
    pub stall_after: Duration,
}

/// What all clusters share.
pub struct Operator {
    pub settings: Settings,
    pub namespace: String,
    pub default_image: String,
    pub client: Client,
    pub caches: Caches,
    pub events: Events,
    pub statuses: StatusWriter,
    pub metrics: Metrics,
}

/// What the reconcilers of one cluster share while this replica runs its controller.
pub struct Context {
    pub operator: Arc<Operator>,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub controller: Handle,
    pub election: Arc<Election>,
    /// When this process first saw the cluster.
    pub known_since: Instant,
    /// Topics that were kept, though their resource asked for deletion, and why.
    pub retained: Mutex<BTreeMap<String, String>>,
    /// Held while the tenants are worked out and declared, so that an older list never follows a newer one.
    pub tenants_turn: tokio::sync::Mutex<()>,
    /// By listener, why its issuer's keys could not be fetched.
    pub issuer_failures: watch::Sender<BTreeMap<String, String>>,
}

impl Context {
    pub fn caches(&self) -> &Caches {
        &self.operator.caches
    }

    pub fn cluster(&self) -> Option<Arc<BrokerCluster>> {
        self.caches().clusters.get(&self.namespace, &self.name).filter(|cluster| uid(&**cluster) == self.uid)
    }

    /// The committed state, once the controller can be trusted with it.
    pub fn metadata(&self) -> Option<Arc<Metadata>> {
        let view = self.controller.view();
        let view = view.borrow();
        view.metadata.clone().filter(|_| view.phase == Phase::Active)
    }

    pub async fn command(&self, command: Command) -> Answer {
        let late = |_| Err(Reason::Unavailable.because("the controller has not committed it yet"));
        timeout(COMMAND_DEADLINE, self.controller.command(command)).await.unwrap_or_else(late)
    }

    pub fn children(&self) -> Children {
        Children::new(self.operator.client.clone(), &self.namespace)
    }

    pub fn secrets(&self) -> Secrets {
        self.secrets_in(&self.namespace)
    }

    /// The namespace of a tenant's resource. None for one in the cluster's own.
    pub fn tenant_of<'a>(&self, resource: &'a impl kube::Resource) -> Option<&'a str> {
        resource.meta().namespace.as_deref().filter(|namespace| *namespace != self.namespace)
    }

    pub fn secrets_in(&self, namespace: &str) -> Secrets {
        Secrets::new(self.operator.client.clone(), namespace, self.caches().secrets.clone())
    }
}
