//! What one replica does for one cluster: it runs the controller and the reconcilers, or stands by.
//!
//! A controller starts when this replica holds the Lease, or is the standby and finds the brokers without one. It ends
//! only when it meets a higher epoch. The reconcilers write only while the Lease is held.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::{Api, ResourceExt};
use paceline_driver::{Driver, Reservation};
use paceline_resources::latest::BrokerCluster;
use paceline_resources::names::{ADMIN_PORT_ANNOTATION, OPERATOR_NAMESPACE_ANNOTATION, controller_lease};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::cluster::{self, AddressReconciler, Authorities, ClusterReconciler, ControllerIdentity};
use crate::context::{Context, Operator};
use crate::issuers::IssuerReconciler;
use crate::kubernetes::{Progress, Secrets, uid};
use crate::lease::Election;
use crate::mirrors::MirrorReconciler;
use crate::operator::REPEAT_WARNINGS_AFTER;
use crate::reassignments::ReassignmentReconciler;
use crate::store::KubernetesStore;
use crate::topics::TopicReconciler;
use crate::users::UserReconciler;
use crate::{objects, reconciler, standby};

/// These come by the hundred in any restart, and would bury the events that matter.
const ROUTINE_NOTICES: [&str; 6] =
    ["LeaderElected", "IsrChanged", "PartitionMoved", "PartitionOffline", "TopicCreated", "TopicDeleted"];

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Long enough for a renewal to show whether someone else has taken over.
const RESTART_PAUSE: Duration = Duration::from_millis(1500);
const LEASE_POLL: Duration = Duration::from_millis(20);
/// How long a standby that has won the Lease meanwhile waits for a majority. Through the store, fewer will do.
const RESERVED_START: Duration = Duration::from_secs(3);
/// How long a standby that has just won the Lease lets its controller start through the store, in a higher epoch.
const LEASED_START: Duration = Duration::from_secs(2);
const IDENTITY_CHECK: Duration = Duration::from_secs(10);

/// A controller that has yet to run.
struct Prepared {
    driver: Driver,
    context: Arc<Context>,
    identity: ControllerIdentity,
}

struct Candidate {
    operator: Arc<Operator>,
    cluster: Arc<BrokerCluster>,
    election: Arc<Election>,
    standby_lease: Arc<Election>,
    has_active_controller: watch::Sender<bool>,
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
    let lease = |lease: String, renew_every| {
        let metadata = serde_json::from_value(objects::metadata(&name, &*cluster, &lease)).unwrap_or_default();
        let api = Api::namespaced(operator.client.clone(), &namespace);
        Arc::new(Election::new(api, metadata, &operator.settings.pod_name, renew_every))
    };
    let election = lease(controller_lease(&name), RENEW_EVERY);
    let standby_lease = lease(format!("{name}-standby"), standby::RENEW_EVERY);
    election.annotate(OPERATOR_NAMESPACE_ANNOTATION, operator.namespace.clone());
    election.annotate(ADMIN_PORT_ANNOTATION, port.to_string());
    let (has_active_controller, known_since) = (watch::Sender::new(false), Instant::now());
    let candidate = Candidate { operator, cluster, election, standby_lease, has_active_controller, admin, known_since };
    let election = &candidate.election;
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
            tracing::warn!("{} has taken over", election.hold(lease).await);
        }
    };
    let span = tracing::info_span!("cluster", %namespace, %name);
    stop.run_until_cancelled(futures::future::join(leading, candidate.run()).instrument(span)).await;
    futures::future::join(election.release(), candidate.standby_lease.release()).await;
}

impl Candidate {
    async fn run(&self) {
        loop {
            let (prepared, reservation) = tokio::select! {
                needed = self.stand_by() => needed,
                never = self.lead() => never,
            };
            tracing::warn!("most brokers have had no controller for a session; taking over with the reserved epoch");
            let ran = self.run_controller(prepared, Some(reservation));
            if let (Err(failure), ()) = futures::future::join(ran, self.standby_lease.release()).await {
                tracing::error!("{}", failure.words().1);
            }
            sleep(RESTART_PAUSE).await;
        }
    }

    /// Runs one controller after another, whenever the Lease is ours.
    async fn lead(&self) -> (Prepared, Reservation) {
        let mut last_failure = None;
        loop {
            while !self.election.is_held() {
                sleep(LEASE_POLL).await;
            }
            let run = async {
                let authorities = Authorities::load(&mut self.secrets(), &self.cluster, &self.operator).await?;
                self.run_controller(self.prepare(&authorities)?, None).await
            };
            let failure = run.await.err();
            if let Some(failure) = &failure {
                if last_failure.as_ref() != Some(failure) {
                    tracing::error!("{}", failure.words().1);
                }
                cluster::report_failure(&self.operator, &self.cluster, failure).await;
            }
            last_failure = failure;
            sleep(RESTART_PAUSE).await;
        }
    }

    /// It goes on while this replica's own controller starts, since the store may stop answering before that is done.
    async fn stand_by(&self) -> (Prepared, Reservation) {
        let (mut secrets, name) = (self.secrets(), self.cluster.name_any());
        let mut is_active = self.has_active_controller.subscribe();
        loop {
            let _ = is_active.wait_for(|is_active| !is_active).await;
            let found = Authorities::find(&mut secrets, &name).await.ok().flatten();
            let Some(mut prepared) = found.and_then(|found| self.prepare(&found).ok()) else {
                sleep(RESTART_PAUSE).await;
                continue;
            };
            let renew = async {
                loop {
                    sleep(IDENTITY_CHECK).await;
                    if let Ok(Some(found)) = Authorities::find(&mut secrets, &name).await {
                        let _ = prepared.identity.renew(&found, self.operator.settings.certificate_life);
                    }
                }
            };
            let needed = async {
                let reservation = standby::until_needed(&prepared.context, &self.standby_lease).await;
                if self.election.is_held() {
                    sleep(LEASED_START).await;
                }
                reservation
            };
            let reservation = tokio::select! {
                reservation = needed => Some(reservation),
                _ = is_active.wait_for(|is_active| *is_active) => None,
                never = renew => never,
            };
            match reservation {
                Some(reservation) => return (prepared, reservation),
                None => self.standby_lease.release().await,
            }
        }
    }

    fn secrets(&self) -> Secrets {
        let (operator, namespace) = (&self.operator, self.cluster.namespace().unwrap_or_default());
        Secrets::new(operator.client.clone(), &namespace, operator.caches.secrets.clone())
    }

    fn prepare(&self, authorities: &Authorities) -> Result<Prepared, Progress> {
        let identity = ControllerIdentity::new(authorities, self.operator.settings.certificate_life)?;
        let (driver, controller) = Driver::new(identity.security());
        let context = Arc::new(Context {
            operator: self.operator.clone(),
            namespace: self.cluster.namespace().unwrap_or_default(),
            name: self.cluster.name_any(),
            uid: uid(&*self.cluster).to_owned(),
            controller,
            election: self.election.clone(),
            known_since: self.known_since,
            retained: Mutex::default(),
            tenants_turn: Default::default(),
            issuer_failures: watch::Sender::default(),
        });
        Ok(Prepared { driver, context, identity })
    }

    async fn run_controller(&self, prepared: Prepared, reservation: Option<Reservation>) -> Result<(), Progress> {
        let (Prepared { driver, context, identity }, operator) = (prepared, &self.operator);
        let admin = self.admin.try_clone().and_then(TcpListener::from_std);
        let admin = admin.map_err(|error| Progress::working("Retrying", format!("cannot serve the CLI: {error}")))?;
        *context.retained.lock() = cluster::retained_in_status(operator, &self.cluster);
        let _registration = operator.metrics.register(&context.namespace, &context.name, context.controller.clone());
        if let Some(cluster) = context.cluster() {
            AddressReconciler::tell(&context, &cluster);
        }

        let store = KubernetesStore::new(operator.client.clone(), &context.namespace, &context.name);
        let monitor = store.monitor();
        let (mut running, mut tasks) = (JoinSet::new(), JoinSet::new());
        let drive = async move {
            let Some(reservation) = reservation else { return driver.run(store).await };
            driver.run_reserved(reservation, store).await;
            Ok(())
        };
        running.spawn(drive.in_current_span());
        tasks.spawn(standby::relay_offers(context.clone(), self.standby_lease.clone()));
        tasks.spawn(reconciler::run(AddressReconciler, context.clone()).in_current_span());
        let of_cluster = ClusterReconciler::new(&context, self.secrets(), identity);
        tasks.spawn(reconciler::run(of_cluster, context.clone()).in_current_span());
        tasks.spawn(reconciler::run(TopicReconciler::default(), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(ReassignmentReconciler::default(), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(UserReconciler::new(&context), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(MirrorReconciler::new(&context), context.clone()).in_current_span());
        tasks.spawn(reconciler::run(IssuerReconciler::new(&context), context.clone()).in_current_span());
        let crashed = |error| Progress::working("Restarting", format!("the controller failed: {error}"));
        let ended = async {
            tokio::select! {
                Some(ended) = running.join_next() => {
                    ended.map_err(crashed)?.map_err(|error| Progress::stalled("StateUnreadable", error))?;
                    tracing::warn!("the controller has stepped down");
                }
                Some(ended) = tasks.join_next() => ended.map_err(crashed)?,
                () = monitor.state_lost() => tracing::warn!("the controller's state was deleted, put back or taken over"),
                () = self.follow_start(&context, reservation.is_some()) => {}
                _ = context.controller.serve_admin(admin) => {}
                () = relay(&context) => {}
            }
            Ok(())
        };
        let ended = ended.await;
        self.has_active_controller.send_replace(false);
        ended
    }

    /// Returns if a controller that started without the store had better start through it.
    async fn follow_start(&self, context: &Context, is_reserved: bool) {
        let began = Instant::now();
        while context.metadata().is_none() {
            if is_reserved && began.elapsed() > RESERVED_START && self.election.is_held() {
                return;
            }
            sleep(LEASE_POLL).await;
        }
        self.has_active_controller.send_replace(true);
        std::future::pending().await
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
