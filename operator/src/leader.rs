//! Leader election for one cluster, and what the leader runs: the controller and the reconcilers.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::{Api, ResourceExt};
use paceline_driver::Driver;
use paceline_resources::latest::BrokerCluster;
use paceline_resources::names::{ADMIN_PORT_ANNOTATION, OPERATOR_NAMESPACE_ANNOTATION, controller_lease};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::cluster::{self, AddressReconciler, Authorities, ClusterReconciler};
use crate::context::{Context, Operator};
use crate::kubernetes::{Progress, Secrets, uid};
use crate::lease::Election;
use crate::operator::REPEAT_WARNINGS_AFTER;
use crate::reassignments::ReassignmentReconciler;
use crate::store::KubernetesStore;
use crate::topics::TopicReconciler;
use crate::users::UserReconciler;
use crate::{objects, reconciler};

/// These come by the hundred in any restart, and would bury the events that matter.
const ROUTINE_NOTICES: [&str; 6] =
    ["LeaderElected", "IsrChanged", "PartitionMoved", "PartitionOffline", "TopicCreated", "TopicDeleted"];

struct Candidate {
    operator: Arc<Operator>,
    cluster: Arc<BrokerCluster>,
    election: Arc<Election>,
    admin: std::net::TcpListener,
    known_since: Instant,
}

fn bind_admin() -> std::io::Result<(std::net::TcpListener, u16)> {
    // Loopback only: the CLI comes by port-forward, so its rights are the user's RBAC.
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

/// Takes part in the election for `cluster`, and runs it whenever elected, until `stop`.
pub async fn run_when_elected(operator: Arc<Operator>, cluster: Arc<BrokerCluster>, stop: CancellationToken) {
    let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
    let (admin, port) = loop {
        match bind_admin() {
            Ok(bound) => break bound,
            Err(error) => tracing::error!("cannot open the admin port of cluster {namespace}/{name}: {error}"),
        }
        if stop.run_until_cancelled(sleep(Duration::from_secs(5))).await.is_none() {
            return;
        }
    };
    let annotations =
        [(OPERATOR_NAMESPACE_ANNOTATION, operator.namespace.clone()), (ADMIN_PORT_ANNOTATION, port.to_string())];
    let election = Arc::new(Election::new(
        Api::namespaced(operator.client.clone(), &namespace),
        serde_json::from_value(objects::metadata(&name, &*cluster, &controller_lease(&name))).unwrap_or_default(),
        &operator.settings.pod_name,
        annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
    ));
    let candidate = Candidate { operator, cluster, election: election.clone(), admin, known_since: Instant::now() };
    let leading = async {
        let mut warned_at: Option<Instant> = None;
        let mut warn = |message: String| {
            if warned_at.is_none_or(|at| at.elapsed() > REPEAT_WARNINGS_AFTER) {
                warned_at = Some(Instant::now());
                tracing::warn!("{message}");
                candidate.operator.events.record(&*candidate.cluster, true, "SecondOperator", &message);
            }
        };
        loop {
            let lease = election.win(&mut warn).await;
            tracing::info!("this replica is now active");
            tokio::select! {
                successor = election.hold(lease) => tracing::warn!("{successor} has taken over"),
                () = candidate.lead() => {}
            }
        }
    };
    let span = tracing::info_span!("cluster", %namespace, %name);
    stop.run_until_cancelled(leading.instrument(span)).await;
    election.release().await;
}

impl Candidate {
    /// Runs one controller after another for as long as the Lease is ours.
    async fn lead(&self) {
        let mut last_failure = None;
        loop {
            if self.election.is_held() {
                let failure = self.run_controller().await.err();
                if let Some(failure) = &failure {
                    if last_failure.as_ref() != Some(failure) {
                        tracing::error!("{}", failure.words().1);
                    }
                    cluster::report_failure(&self.operator, &self.cluster, failure).await;
                }
                last_failure = failure;
            }
            // Long enough for a renewal to show whether someone else has taken over.
            sleep(Duration::from_millis(1500)).await;
        }
    }

    async fn run_controller(&self) -> Result<(), Progress> {
        let operator = &self.operator;
        let (namespace, name) = (self.cluster.namespace().unwrap_or_default(), self.cluster.name_any());
        let mut secrets = Secrets::new(operator.client.clone(), &namespace, operator.caches.secrets.clone());
        let authorities = Authorities::load(&mut secrets, &self.cluster, operator).await?;
        let identity = cluster::ControllerIdentity::new(&authorities, operator.settings.certificate_life)?;
        let admin = self.admin.try_clone().and_then(TcpListener::from_std);
        let admin = admin.map_err(|error| Progress::working("Retrying", format!("cannot serve the CLI: {error}")))?;
        let (driver, controller) = Driver::new(identity.security());
        let context = Arc::new(Context {
            operator: operator.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid(&*self.cluster).to_owned(),
            controller,
            election: self.election.clone(),
            known_since: self.known_since,
            retained: Mutex::new(cluster::retained_in_status(operator, &self.cluster)),
        });
        let _registration = operator.metrics.register(&namespace, &name, context.controller.clone());
        if let Some(cluster) = context.cluster() {
            AddressReconciler::tell(&context, &cluster);
        }

        let store = KubernetesStore::new(operator.client.clone(), &namespace, &name);
        let monitor = store.monitor();
        let (mut running, mut tasks) = (JoinSet::new(), JoinSet::new());
        running.spawn(driver.run(store).in_current_span());
        tasks.spawn(reconciler::run(AddressReconciler, context.clone()).in_current_span());
        tasks.spawn(
            reconciler::run(ClusterReconciler::new(&context, secrets, identity), context.clone()).in_current_span(),
        );
        tasks.spawn(reconciler::run(TopicReconciler::default(), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(ReassignmentReconciler::default(), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(UserReconciler::new(&context), context.clone()).in_current_span());
        let crashed = |error| Progress::working("Restarting", format!("the controller failed: {error}"));
        tokio::select! {
            Some(ended) = running.join_next() => {
                ended.map_err(crashed)?.map_err(|error| Progress::stalled("StateUnreadable", error))?;
                tracing::warn!("someone else has written the controller's state; loading it again");
            }
            Some(ended) = tasks.join_next() => ended.map_err(crashed)?,
            () = monitor.state_lost() => tracing::warn!("the controller's state was deleted or put back; loading it again"),
            _ = context.controller.serve_admin(admin) => {}
            () = relay(&context) => {}
        }
        Ok(())
    }
}

/// Turns what the controller has to say into events, and offers the Lease when it asks for that.
async fn relay(context: &Context) {
    let mut notices = context.controller.notices();
    loop {
        tokio::select! {
            () = context.controller.yield_requested() => {
                tracing::warn!("most brokers are out of reach; offering the Lease to another replica");
                context.election.offer();
            }
            notice = notices.recv() => match (notice, context.cluster()) {
                (Ok(notice), Some(cluster)) if !ROUTINE_NOTICES.contains(&notice.reason) => {
                    context.operator.events.record(&*cluster, notice.warning, notice.reason, &notice.message);
                }
                (Err(RecvError::Closed), _) => std::future::pending().await,
                _ => {}
            },
        }
    }
}
