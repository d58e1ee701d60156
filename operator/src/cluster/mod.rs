//! Reconciles a `BrokerCluster`. One pass goes through every concern, and one that fails does not end it.

mod brokers;
mod children;
mod credentials;
mod roll;
mod status;

use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, Reason};
use paceline_protocol::config::{self, Level};
use paceline_protocol::metadata::{Configs, Policy};
use paceline_protocol::report::RollReport;
use paceline_resources::BrokerCluster;

pub use self::brokers::AddressReconciler;
pub use self::credentials::{Authorities, ControllerIdentity};
pub use self::status::{report_failure, retained_in_status};
use crate::context::Context;
use crate::kubernetes::{ApiError, Children, Progress, Secrets};
use crate::reconciler::{Pass, Reconciler, Triggers};

/// What a pass has to say in the status.
#[derive(Default)]
struct Findings {
    obstacles: Vec<Progress>,
    warnings: Vec<String>,
    roll: Option<RollReport>,
    updated_brokers: i32,
    evictions_blocked: Option<String>,
    pass: Pass,
}

impl Findings {
    fn note<T>(&mut self, result: Result<T, Progress>) -> Option<T> {
        result
            .map_err(|obstacle| {
                self.obstacles.push(obstacle);
                self.pass = Pass::Failed;
            })
            .ok()
    }

    fn note_call<T>(&mut self, what: &str, result: Result<T, ApiError>) -> Option<T> {
        self.note(result.map_err(|error| Progress::failed(what, &error)))
    }
}

pub struct ClusterReconciler {
    children: Children,
    secrets: Secrets,
    identity: ControllerIdentity,
    roll: roll::Roll,
    claims: children::Claims,
}

impl ClusterReconciler {
    pub fn new(context: &Context, secrets: Secrets, identity: ControllerIdentity) -> Self {
        Self { children: context.children(), secrets, identity, roll: Default::default(), claims: Default::default() }
    }
}

impl Reconciler for ClusterReconciler {
    const KIND: &'static str = "BrokerCluster";
    const PAUSE: Duration = Duration::from_millis(150);

    fn triggers(context: &Context) -> Triggers {
        let caches = context.caches();
        Triggers::default()
            .on(context.controller.view())
            .on(context.controller.reports())
            .on(caches.stateful_sets.changes())
            .on(caches.pods.changes())
            .on(caches.services.changes())
            .on(caches.claims.changes())
            .on(caches.budgets.changes())
            .on(caches.network_policies.changes())
            .on(caches.secrets.changes())
            .on(caches.nodes.changes())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let mut findings = Findings::default();
        let config = check_config(cluster, &mut findings);
        configure(context, cluster, config.clone(), &mut findings).await;

        let pods = brokers::pods_wanted(context, cluster);
        children::keep_services(context, cluster, pods, &mut self.children, &mut findings).await;
        findings.note(credentials::keep(context, cluster, pods, &mut self.secrets, &mut self.identity).await);
        let set = children::keep_stateful_set(context, cluster, pods, config.as_ref(), &mut self.children).await;
        let set = findings.note(set).or_else(|| context.caches().stateful_sets.get(&context.namespace, &context.name));
        if let Some(set) = set {
            self.roll.step(context, cluster, &set, &mut self.children, &mut findings).await;
        }
        self.claims.grow(context, cluster, &mut findings).await;

        let status = status::describe(context, cluster, &findings);
        let written = context.operator.statuses.write(&context.caches().clusters, cluster, status).await;
        if written { findings.pass } else { findings.pass.max(Pass::Waiting) }
    }
}

fn check_config(cluster: &BrokerCluster, findings: &mut Findings) -> Option<Configs> {
    let checked = cluster.spec.config.to_configs().map_err(|error| error.to_string()).and_then(|config| {
        findings.warnings.extend(config::validate(Level::Cluster, &config).map_err(|error| error.to_string())?);
        Ok(config)
    });
    checked.map_err(|cause| findings.obstacles.push(Progress::stalled("InvalidConfig", cause))).ok()
}

/// Tells the controller what the spec and the nodes say. While the config is invalid, the live one stays.
async fn configure(context: &Context, cluster: &BrokerCluster, config: Option<Configs>, findings: &mut Findings) {
    let spec = &cluster.spec;
    let policy = Policy {
        brokers: spec.replicas.try_into().ok(),
        demoted: spec.demoted.iter().copied().map(BrokerId).collect(),
        cordoned: brokers::cordoned(context),
        rebalance_on_scale_up: spec.scaling.rebalance,
        throttle: spec.scaling.throttle.bytes().or(Policy::default().throttle),
        ..Policy::default()
    };
    let metadata = context.metadata();
    let live = metadata.as_ref().map(|metadata| &metadata.cluster);
    let Some(config) = config.or_else(|| Some(live?.config.clone())) else { return };
    if live.is_some_and(|live| live.config == config && live.policy == policy) {
        return;
    }
    match context.command(Command::Configure { config, policy }).await {
        Ok(_) => {}
        // The status says what a controller that is not active waits for.
        Err(refusal) if refusal.reason == Reason::Unavailable && live.is_none() => {}
        Err(refusal) if refusal.reason == Reason::Unavailable => {
            findings.note::<()>(Err(Progress::working("Configuring", refusal)));
        }
        Err(refusal) => findings.obstacles.push(Progress::stalled("InvalidConfig", refusal)),
    }
}
