//! The next step of a rolling restart.
//!
//! A roll has no memory but the pods and the stop on record in the metadata. So an operator that takes over at any
//! point carries on, and a broker whose pod is up to date is never restarted again. No step has a deadline.
//!
//! Only the controller's state shows that a broker may stop. A pod can be unready or failing because of a sidecar or a
//! probe while its broker serves, so a pod's health only ever holds a roll back, as evidence against the new template.

use std::collections::BTreeMap;

use paceline_protocol::BrokerId;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::{BrokerState, Metadata, PlannedStop};
use paceline_protocol::report::{BrokerPhase, BrokerReport, RollPhase, RollReport};

use crate::words::{count, named};
use crate::{StopSafety, is_being_added, may_evict_any, stop_safety};

/// What Kubernetes says of one broker's pod. The default is a pod that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// It was made from another template than the wanted one.
    pub outdated: bool,
    pub terminating: bool,
    /// It is ready, and answers at its advertised address.
    pub ready: bool,
    /// The broker's process runs, whatever the pod's other containers do.
    pub running: bool,
    /// Why some part of it does not start, such as an image that cannot be pulled or a container that keeps crashing.
    pub failure: Option<String>,
}

impl Pod {
    /// Whether its failure keeps the broker itself from running.
    pub fn broker_fails(&self) -> bool {
        self.failure.is_some() && !self.running
    }

    /// Its failure, in a sentence that names the broker.
    pub fn describe_failure(&self, broker: BrokerId) -> Option<String> {
        let what = if self.running { "runs, but its pod is failing" } else { "does not start" };
        Some(format!("broker {broker} {what}: {}", self.failure.as_ref()?))
    }
}

/// All that the next step depends on.
#[derive(Clone, Copy, Debug)]
pub struct RollState<'a> {
    /// The default one while the cluster has none, so that pods which never started can still be replaced.
    pub metadata: &'a Metadata,
    /// If not, `metadata` says nothing of which brokers are down.
    pub controller_active: bool,
    /// From the latest report, for which brokers are recovering or flapping.
    pub brokers: &'a [BrokerReport],
    /// One for every broker that should be running.
    pub pods: &'a BTreeMap<BrokerId, Pod>,
    /// Names the wanted template.
    pub revision: &'a str,
    pub paused: bool,
    /// Wait, rather than warn, for topics that can spare no replica.
    pub strict: bool,
    /// The disruption budget allows no eviction, and its status shows that Kubernetes has seen that.
    pub budget_closed: bool,
    /// The broker on record has handed off all that it can.
    pub may_stop: bool,
}

/// One thing for the operator to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RollAction {
    /// Send the controller the command of this name.
    BeginStop(PlannedStop),
    /// Delete the very pod that was described, by its UID.
    DeletePod(BrokerId),
    /// Send the controller the command of this name.
    EndStop(BrokerId),
}

/// What to do now, and what to say.
#[derive(Clone, Debug, PartialEq)]
pub struct RollStep {
    pub action: Option<RollAction>,
    /// Whether the disruption budget should allow one eviction.
    pub budget_open: bool,
    /// None if no roll is under way.
    pub report: Option<RollReport>,
}

/// Decides one step. It is to be called whenever its input changes, with or without a roll, for the budget's sake.
pub fn next_roll_step(state: &RollState<'_>) -> RollStep {
    let on_record = state.metadata.cluster.planned_stop.as_ref();
    if on_record.is_none() && !state.pods.values().any(|pod| pod.outdated) {
        return RollStep { action: None, budget_open: may_evict_any(state.metadata), report: None };
    }
    let turn = state.replace_down().unwrap_or_else(|| match on_record {
        Some(stop) => state.carry_on(stop),
        None => state.begin_next(),
    });
    let closed = on_record.is_some() || turn.action.is_some() || turn.closes_budget;
    let warning = |broker| {
        let topics = stop_safety(state.metadata, broker).never_safe;
        (!topics.is_empty()).then(|| {
            format!(
                "{} can spare no replica, so writes stop while broker {broker} restarts: raise the replication \
                 factor above min.insync.replicas",
                named("topic", &topics)
            )
        })
    };
    let updated = state.pods.values().filter(|pod| !pod.outdated && pod.ready).count();
    let report = RollReport {
        phase: turn.phase,
        broker: Some(turn.broker),
        updated: u32::try_from(updated).unwrap_or(u32::MAX),
        total: u32::try_from(state.pods.len()).unwrap_or(u32::MAX),
        message: turn.message,
        warnings: warning(turn.broker).into_iter().collect(),
    };
    RollStep { action: turn.action, budget_open: !closed && may_evict_any(state.metadata), report: Some(report) }
}

struct Turn {
    phase: RollPhase,
    broker: BrokerId,
    message: String,
    action: Option<RollAction>,
    closes_budget: bool,
}

impl Turn {
    fn new(phase: RollPhase, broker: BrokerId, message: String) -> Self {
        Turn { phase, broker, message, action: None, closes_budget: false }
    }

    fn then(self, action: RollAction) -> Self {
        Turn { action: Some(action), ..self }
    }

    fn blocked(broker: BrokerId, reason: &str) -> Self {
        Turn::new(RollPhase::Waiting, broker, format!("waiting to restart broker {broker}: {reason}"))
    }
}

impl RollState<'_> {
    /// A broker that is down costs nothing to replace, and the new template may be its cure.
    fn replace_down(&self) -> Option<Turn> {
        let on_record = self.metadata.cluster.planned_stop.as_ref().map(|stop| stop.broker);
        let updated = || self.pods.iter().filter(|(_, pod)| !pod.outdated);
        // Until the new template is seen to work, a broker that may come back by itself is better left as it is.
        let broken = updated().any(|(_, pod)| pod.broker_fails());
        let unproven = updated().any(|(broker, _)| self.state(*broker) != BrokerState::Active)
            || self.pods.values().any(|pod| pod.terminating);
        let (&broker, _) = self.pods.iter().rev().find(|(broker, pod)| {
            let its_turn = on_record == Some(**broker) || !(self.paused || broken || (unproven && !pod.broker_fails()));
            // A broker that has ended serves nothing until an active controller registers it again.
            let down =
                if self.controller_active { self.state(**broker) == BrokerState::Fenced } else { pod.broker_fails() };
            let recovering = !pod.broker_fails() && self.is_recovering(**broker);
            pod.outdated && !pod.terminating && down && !recovering && its_turn
        })?;
        let message = format!("replacing the pod of broker {broker}, which is down");
        Some(Turn::new(RollPhase::Restarting, broker, message).then(RollAction::DeletePod(broker)))
    }

    fn carry_on(&self, stop: &PlannedStop) -> Turn {
        let broker = stop.broker;
        let end = |phase, message| Turn::new(phase, broker, message).then(RollAction::EndStop(broker));
        let Some(pod) = self.pods.get(&broker) else {
            return end(RollPhase::Waiting, format!("broker {broker} has left the cluster"));
        };
        let stopping = self.state(broker) == BrokerState::Stopping
            && self.metadata.brokers.get(&broker).is_some_and(|registered| registered.epoch == stop.epoch);
        if pod.terminating || (self.state(broker) == BrokerState::Fenced) {
            self.unsettled(broker, pod).unwrap_or_else(|| Turn::blocked(broker, "it is down"))
        } else if pod.outdated && stopping {
            self.finish_stop(broker)
        } else if pod.outdated {
            // It came back on a template that has been reverted since, or registered anew in the old pod.
            self.begin(broker).unwrap_or_else(|reason| Turn::blocked(broker, &reason))
        } else if stopping && (pod.ready || (pod.running && pod.failure.is_some())) {
            end(RollPhase::CatchingUp, format!("broker {broker} needs no restart after all"))
        } else if let Some(turn) = self.unsettled(broker, pod) {
            turn
        } else if let owed @ 1.. = self.leaderships_owed(broker) {
            let message = format!("broker {broker} is taking back {}", count(owed, "leadership"));
            Turn::new(RollPhase::CatchingUp, broker, message)
        } else {
            end(RollPhase::CatchingUp, format!("broker {broker} is back in all its ISRs"))
        }
    }

    fn finish_stop(&self, broker: BrokerId) -> Turn {
        // Another broker may have failed since the stop began. This one is then the quickest help.
        let safety = stop_safety(self.metadata, broker);
        if !safety.is_safe() || safety.needed_by > 0 || self.other_down(broker).is_some() {
            Turn::blocked(broker, "another replica failed during its handoff").then(RollAction::EndStop(broker))
        } else if self.may_stop {
            let message = format!("restarting broker {broker}");
            Turn::new(RollPhase::Restarting, broker, message).then(RollAction::DeletePod(broker))
        } else {
            Turn::new(RollPhase::HandingOff, broker, format!("broker {broker} is handing off its leaderships"))
        }
    }

    fn begin_next(&self) -> Turn {
        let outdated: Vec<_> = self.pods.iter().rev().filter(|(_, pod)| pod.outdated).collect();
        let first = outdated.first().map_or_else(BrokerId::default, |(broker, _)| **broker);
        let mut updated = self.pods.iter().filter(|(_, pod)| !pod.outdated);
        if let Some(turn) = updated.clone().find_map(|(broker, pod)| stalled(*broker, pod)) {
            return turn;
        }
        if self.paused {
            return Turn::new(RollPhase::Paused, first, format!("paused before broker {first}"));
        }
        let settling = updated.find_map(|(broker, pod)| self.unsettled(*broker, pod));
        let (mut blocked, mut left_alone) = (None, None);
        for (&broker, pod) in outdated {
            match self.unsettled(broker, pod) {
                Some(turn) => left_alone = left_alone.or(Some(Turn { phase: RollPhase::Waiting, ..turn })),
                None => match self.begin(broker) {
                    Ok(turn) => return settling.unwrap_or(turn),
                    Err(reason) => blocked = blocked.or(Some(Turn::blocked(broker, &reason))),
                },
            }
        }
        blocked.or(left_alone).unwrap_or_else(|| Turn::blocked(first, "it is not registered"))
    }

    /// Starts on `broker`, or says why that is not safe.
    fn begin(&self, broker: BrokerId) -> Result<Turn, String> {
        let safety = stop_safety(self.metadata, broker);
        self.objection(broker, &safety).map_or(Ok(()), Err)?;
        if !self.budget_closed {
            return Ok(Turn { closes_budget: true, ..Turn::blocked(broker, "closing the disruption budget") });
        }
        let epoch = self.metadata.brokers.get(&broker).map(|registered| registered.epoch).unwrap_or_default();
        let stop = PlannedStop { broker, epoch, revision: self.revision.to_owned() };
        let message = format!("broker {broker} is handing off its leaderships");
        Ok(Turn::new(RollPhase::HandingOff, broker, message).then(RollAction::BeginStop(stop)))
    }

    fn objection(&self, broker: BrokerId, safety: &StopSafety) -> Option<String> {
        if !safety.is_safe() {
            Some(safety.reason())
        } else if let Some(other) = self.other_down(broker) {
            Some(format!("broker {other} is down"))
        } else if safety.needed_by > 0 {
            Some(format!("it is needed by {} below min ISR", count(safety.needed_by, "partition")))
        } else if self.strict && !safety.never_safe.is_empty() {
            Some(format!("{} can spare no replica", named("topic", &safety.never_safe)))
        } else {
            None
        }
    }

    fn other_down(&self, broker: BrokerId) -> Option<BrokerId> {
        let is_down = |other, pod: &Pod| {
            // The pod is missing or new, and the controller may not have noticed that the last one is gone.
            let starting = !pod.outdated && !pod.ready && pod.failure.is_none();
            pod.terminating || starting || self.state(other) != BrokerState::Active
        };
        self.pods.iter().find(|(other, pod)| **other != broker && is_down(**other, pod)).map(|(other, _)| *other)
    }

    /// What `broker` still lacks to be in full service. The health of an outdated pod does not count while its
    /// broker is active, since the new template may be its cure.
    fn unsettled(&self, broker: BrokerId, pod: &Pod) -> Option<Turn> {
        let turn = |phase, what: &str| Some(Turn::new(phase, broker, format!("broker {broker} {what}")));
        if pod.terminating {
            turn(RollPhase::Restarting, "is stopping")
        } else if pod.failure.is_some() && (!pod.outdated || self.state(broker) != BrokerState::Active) {
            stalled(broker, pod)
        } else if self.is_recovering(broker) {
            turn(RollPhase::Restarting, "is recovering its logs")
        } else if self.state(broker) != BrokerState::Active {
            turn(RollPhase::Restarting, "has not registered yet")
        } else if let behind @ 1.. = self.replicas_behind(broker) {
            turn(RollPhase::CatchingUp, &format!("is catching up on {}", count(behind, "partition")))
        } else if !pod.ready && !pod.outdated {
            turn(RollPhase::CatchingUp, "does not answer at its advertised address yet")
        } else {
            None
        }
    }

    /// Replicas on a failed volume or without a leader cannot catch up, however long the roll waits.
    fn replicas_behind(&self, broker: BrokerId) -> u32 {
        let behind = self.metadata.partitions().filter(|(_, partition)| {
            partition.replica(broker).is_some_and(|replica| self.metadata.is_available(replica))
                && partition.leader.is_some()
                && !partition.isr.contains(&broker)
                && !is_being_added(partition, broker)
        });
        behind.map(|_| 1).sum()
    }

    fn leaderships_owed(&self, broker: BrokerId) -> u32 {
        let barred = |report: &BrokerReport| report.flapping || report.volumes.iter().any(|volume| volume.full);
        let policy = &self.metadata.cluster.policy;
        if policy.is_demoted(broker)
            || policy.is_leaving(broker)
            || self.brokers.iter().any(|report| report.id == broker && barred(report))
            || !BrokerConfig::for_cluster(self.metadata).auto_leader_rebalance
        {
            return 0;
        }
        let owed = self.metadata.partitions().filter(|(_, partition)| {
            partition.brokers().next() == Some(broker)
                && partition.leader.is_some_and(|leader| leader != broker)
                && partition.isr.contains(&broker)
                && partition.movement.is_none()
        });
        owed.map(|_| 1).sum()
    }

    fn is_recovering(&self, broker: BrokerId) -> bool {
        self.brokers.iter().any(|report| report.id == broker && report.state == BrokerPhase::Recovering)
    }

    fn state(&self, broker: BrokerId) -> BrokerState {
        self.metadata.brokers.get(&broker).map(|registered| registered.state).unwrap_or_default()
    }
}

fn stalled(broker: BrokerId, pod: &Pod) -> Option<Turn> {
    Some(Turn::new(RollPhase::Stalled, broker, pod.describe_failure(broker)?))
}
