//! Rolls and the disruption budget. This gathers the input of each step, and carries the step out.

mod decisions;

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::jiff::Timestamp;
use paceline_planner::RollAction;
use paceline_protocol::BrokerId;
use paceline_protocol::admin::Command;
use paceline_protocol::report::{RollPhase, RollReport};
use paceline_resources::latest::BrokerCluster;
use tokio::net::TcpStream;

use self::decisions::Announced;
pub(super) use self::decisions::revision;
use super::findings::Findings;
use super::snapshot::Snapshot;
use super::storage;
use crate::context::Context;
use crate::kubernetes::{Children, Progress, uid};
use crate::objects::{self, CONTROL_PORT};
use crate::reconciler::Pass;

const PROBE_DEADLINE: Duration = Duration::from_millis(500);

/// Remembers only what has been announced, and when. A roll's state is in the pods and the controller.
#[derive(Default)]
pub(super) struct Roll {
    announced: Announced,
    last_step: Option<Timestamp>,
}

/// Whether the broker's Service leads to its new pod yet.
async fn answers(context: &Context, broker: BrokerId) -> bool {
    let service = context.caches().services.get(&context.namespace, &objects::pod_name(&context.name, broker));
    let Some(address) = service.and_then(|service| service.spec.as_ref()?.cluster_ip.clone()) else { return false };
    matches!(tokio::time::timeout(PROBE_DEADLINE, TcpStream::connect((address, CONTROL_PORT))).await, Ok(Ok(_)))
}

impl Roll {
    pub(super) async fn step(
        &mut self,
        context: &Context,
        cluster: &BrokerCluster,
        set: &StatefulSet,
        children: &mut Children,
        findings: &mut Findings,
    ) {
        let (mut snapshot, mut observed) = (Snapshot::take(context), None);
        if snapshot.metadata().is_none() {
            // A controller that is not active yet still knows who has answered it and who refuses connections.
            observed = context.controller.observed().await.ok();
            snapshot = Snapshot { view: snapshot.view, ..Snapshot::take(context) };
        }
        let revision = decisions::revision(set);
        let mut pods = decisions::pods(&snapshot, set, observed.as_ref());
        for (broker, pod) in &mut pods {
            match storage::new_volumes(&snapshot, cluster, *broker) {
                Ok(why) => pod.new_volumes = why,
                Err(obstacle) => findings.obstacles.push(obstacle),
            }
        }
        if let Some((broker, pod)) = decisions::pod_to_probe(&snapshot, &mut pods) {
            pod.ready = answers(context, broker).await;
        }
        findings.updated_brokers = decisions::updated(&snapshot, &pods);

        let budgets = &context.caches().budgets;
        let live_budget = budgets.get(&context.namespace, &context.name);
        let step = decisions::next_step(&snapshot, cluster, &pods, revision, live_budget.as_deref(), self.last_step);
        let blocked = decisions::evictions_blocked(&snapshot, cluster, step.budget_open);
        let budget;
        (budget, findings.evictions_blocked) = decisions::budget(&Snapshot::take(context), cluster, blocked);
        let is_closed = budget["spec"]["maxUnavailable"] == 0;
        match children.apply(budgets, budget).await {
            Err(error) if is_closed && error.is_lasting() => {
                let message = format!(
                    "the disruption budget must allow no eviction while a broker is down or restarts, or a drain could \
                     stop a second one; exempt it from the policy that forbids maxUnavailable: 0: {error}"
                );
                findings.note::<()>(Err(Progress::stalled("BudgetRefused", message)));
            }
            applied => drop(findings.note_call("apply the disruption budget", applied)),
        }

        if revision.is_none() {
            findings.obstacles.push(Progress::working("Applying", "Kubernetes has not seen the new StatefulSet yet"));
            return;
        }
        if snapshot.metadata().is_some() {
            self.announce(context, cluster, step.report.as_ref());
            findings.roll = step.report;
            self.last_step.take_if(|_| findings.roll.is_none());
        }
        if findings.roll.is_some() {
            findings.pass = findings.pass.max(Pass::Waiting);
        }
        let command = match step.action {
            Some(RollAction::BeginStop(stop)) => Command::BeginStop(stop),
            Some(RollAction::EndStop(broker)) => {
                self.last_step = Some(snapshot.now);
                Command::EndStop(broker)
            }
            Some(RollAction::DiscardVolumes(broker)) => {
                let own = snapshot.claims.iter().filter(|((owner, _), _)| *owner == broker);
                let claims = own.map(|(_, claim)| uid(&**claim).to_owned()).collect();
                Command::DiscardVolumes { broker, claims, validate_only: false }
            }
            Some(RollAction::DeletePod(broker)) => {
                if let Some(pod) = snapshot.pods.get(&broker).filter(|_| context.election.is_held()) {
                    findings.note_call("delete a pod", children.delete(&**pod).await);
                }
                return;
            }
            None => return,
        };
        if let (Err(refusal), Some(roll)) = (context.command(command).await, &mut findings.roll) {
            roll.phase = RollPhase::Waiting;
            roll.message = refusal.message;
        }
    }

    fn announce(&mut self, context: &Context, cluster: &BrokerCluster, report: Option<&RollReport>) {
        context.controller.set_roll(report.cloned());
        let events = self.announced.advance(report);
        if !events.is_empty() {
            match report {
                Some(report) => tracing::info!("roll: {}", report.message),
                None => tracing::info!("the roll is complete"),
            }
        }
        for event in events {
            context.operator.events.record(cluster, event.warning, &event.reason, event.message);
        }
    }
}
