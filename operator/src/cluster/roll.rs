//! Rolls and the disruption budget. The planner decides each step; this gathers its input and carries it out.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use paceline_planner::{Pod, RollAction, RollState, next_roll_step, stop_safety};
use paceline_protocol::BrokerId;
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{RollPhase, RollReport};
use paceline_resources::BrokerCluster;
use tokio::net::TcpStream;

use super::{Findings, brokers, status};
use crate::context::Context;
use crate::kubernetes::{Children, Progress};
use crate::objects::{self, CONTROL_PORT};
use crate::reconciler::Pass;

const PROBE_DEADLINE: Duration = Duration::from_millis(500);

/// Remembers only what has been announced. A roll's state is in the pods and the controller.
#[derive(Default)]
pub(super) struct Roll {
    announced: Option<(RollPhase, Option<BrokerId>)>,
}

fn is_seen_closed(budget: &PodDisruptionBudget) -> bool {
    budget.spec.as_ref().is_some_and(|spec| serde_json::json!(spec.max_unavailable) == 0)
        && budget.status.as_ref().is_some_and(|status| {
            let seen = serde_json::json!(status);
            status.observed_generation == budget.metadata.generation
                && seen["disruptionsAllowed"] == 0
                // An eviction that was just granted may not show in its pod yet.
                && status.disrupted_pods.as_ref().is_none_or(BTreeMap::is_empty)
        })
}

/// Whether the broker's Service leads to its new pod yet.
async fn answers(context: &Context, broker: BrokerId) -> bool {
    let service = context.caches().services.get(&context.namespace, &objects::pod_name(&context.name, broker));
    let Some(address) = service.and_then(|service| service.spec.as_ref()?.cluster_ip.clone()) else { return false };
    matches!(tokio::time::timeout(PROBE_DEADLINE, TcpStream::connect((address, CONTROL_PORT))).await, Ok(Ok(_)))
}

/// Why no broker may be evicted, if the replicas' state is the reason.
fn eviction_risk(metadata: &Metadata, strict: bool) -> Option<String> {
    if let Some((broker, _)) = metadata.brokers.iter().find(|(_, broker)| broker.state != BrokerState::Active) {
        return Some(format!("broker {broker} is not active"));
    }
    metadata.brokers.keys().map(|broker| stop_safety(metadata, *broker)).find_map(|safety| {
        let fragile =
            safety.never_safe.first().filter(|_| strict).map(|topic| format!("topic {topic} can spare no replica"));
        if safety.is_safe() { fragile } else { Some(safety.reason()) }
    })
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
        let seen = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
        let revision = seen.and_then(|status| status.update_revision.as_deref());
        let active = context.metadata();
        let metadata = active.clone().unwrap_or_default();
        let on_record = metadata.cluster.planned_stop.as_ref().map(|stop| stop.broker);

        // A controller that is not active yet still knows who has answered it and who refuses connections.
        let observed = if active.is_none() { context.controller.observed().await.ok() } else { None };
        let (live, mut pods) = (brokers::pods(context), BTreeMap::new());
        for broker in (0..set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default()).map(BrokerId) {
            let mut pod = live.get(&broker).map_or_else(Pod::default, |pod| Pod {
                outdated: revision.is_some_and(|wanted| {
                    pod.labels().get("controller-revision-hash").is_none_or(|made_from| made_from != wanted)
                }),
                ..brokers::describe(pod)
            });
            if let Some(running) = observed.as_ref().and_then(|observed| observed.brokers.get(&broker)?.running) {
                pod.running = running;
            }
            if on_record == Some(broker) && pod.ready && !pod.outdated {
                pod.ready = answers(context, broker).await;
            }
            findings.updated_brokers += i32::from(live.contains_key(&broker) && !pod.outdated);
            pods.insert(broker, pod);
        }

        let budgets = &context.caches().budgets;
        let report = context.controller.reports().borrow().clone();
        let may_stop = context.controller.view().borrow().may_stop;
        let strict = cluster.spec.rollout.wait_for_fragile_topics;
        let step = next_roll_step(&RollState {
            metadata: &metadata,
            controller_active: active.is_some(),
            brokers: &report.brokers,
            pods: &pods,
            revision: revision.unwrap_or_default(),
            paused: cluster.spec.rollout.paused,
            strict,
            budget_closed: budgets.get(&context.namespace, &context.name).is_some_and(|budget| is_seen_closed(&budget)),
            may_stop,
        });

        findings.evictions_blocked = match (&active, step.budget_open) {
            (None, _) => Some("the controller is not active".to_owned()),
            (_, true) if !strict => None,
            (_, true) => eviction_risk(&metadata, strict),
            (_, false) => eviction_risk(&metadata, strict).or_else(|| Some("a roll is under way".to_owned())),
        };
        let readiness = brokers::Readiness::of(context);
        let budget = objects::budget(cluster, findings.evictions_blocked.is_none(), readiness.may_evict_unready());
        // Kubernetes counts each against the budget.
        if let unready @ [_, _, ..] = &readiness.unready_serving[..] {
            findings.evictions_blocked.get_or_insert(format!("the pods of {} are not ready", status::list(unready)));
        }
        findings.note_call("apply the disruption budget", children.apply(budgets, budget).await);

        if revision.is_none() {
            findings.obstacles.push(Progress::working("Applying", "Kubernetes has not seen the new StatefulSet yet"));
            return;
        }
        if active.is_some() {
            self.announce(context, cluster, step.report.as_ref());
            findings.roll = step.report;
        }
        if findings.roll.is_some() {
            findings.pass = findings.pass.max(Pass::Waiting);
        }
        let command = match step.action {
            Some(RollAction::BeginStop(stop)) => Command::BeginStop(stop),
            Some(RollAction::EndStop(broker)) => Command::EndStop(broker),
            Some(RollAction::DeletePod(broker)) => {
                if let Some(pod) = live.get(&broker).filter(|_| context.election.is_held()) {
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
        let step = report.map(|report| (report.phase, report.broker));
        if std::mem::replace(&mut self.announced, step) == step {
            return;
        }
        let events = &context.operator.events;
        let Some(report) = report else {
            tracing::info!("the roll is complete");
            return events.record(cluster, false, "RollComplete", "every broker runs the current template");
        };
        tracing::info!("roll: {}", report.message);
        events.record(cluster, report.phase == RollPhase::Stalled, &format!("Roll{}", report.phase), &report.message);
        for warning in report.warnings.iter().filter(|_| report.phase == RollPhase::HandingOff) {
            events.record(cluster, true, "FragileTopic", warning);
        }
    }
}
