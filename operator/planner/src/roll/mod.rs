//! The next step of a rolling restart.
//!
//! A roll has no memory but the pods and the stop on record in the metadata. So an operator that takes over at any
//! point carries on, and a broker whose pod is up to date is never restarted again. No step has a deadline.
//!
//! One stop is on record at a time. A roll by rack ends it as soon as its broker is down, and goes on to the next in
//! that rack, so the handoffs take turns and the restarts overlap.
//!
//! Only the controller's state shows that a broker may stop. A pod can be unready or failing because of a sidecar or a
//! probe while its broker serves, so a pod's health only ever holds a roll back, as evidence against the new template.

mod state;

use paceline_protocol::BrokerId;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::{BrokerState, Partition, PlannedStop};
use paceline_protocol::report::{BrokerPhase, BrokerReport, RollPhase, RollReport};

pub use self::state::{NewVolumes, Pod, RollAction, RollState, RollStep};
use crate::safety::may_stop_rack;
use crate::words::{count, named};
use crate::{StopSafety, is_being_added, may_evict_any, stop_safety};

/// Decides one step. It is to be called whenever its input changes, with or without a roll, for the budget's sake.
pub fn next_roll_step(state: &RollState<'_>) -> RollStep {
    let on_record = state.metadata.cluster.planned_stop.as_ref();
    if on_record.is_none() && !state.pods.values().any(Pod::is_due) {
        return RollStep { action: None, budget_open: may_evict_any(state.metadata), report: None };
    }
    let turn = state.discard_down().or_else(|| state.replace_down()).unwrap_or_else(|| match on_record {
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
    let updated = state.pods.values().filter(|pod| !pod.is_due() && pod.ready).count();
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
    /// It is not asked for while the controller would refuse it, which would hold everything else up. Nor while another
    /// broker catches up, since this one may only be restarting.
    fn discard_down(&self) -> Option<Turn> {
        let has_other_copy = |partition: &Partition, broker: BrokerId| {
            let mut others = partition.replicas.iter().filter(|replica| replica.broker != broker);
            others.any(|other| partition.isr.contains(&other.broker) && self.metadata.is_available(other))
        };
        let is_requested = |broker, pod: &Pod| {
            pod.new_volumes == Some(NewVolumes::Requested)
                && self.metadata.brokers.contains_key(broker)
                && self.state(*broker) == BrokerState::Fenced
                && self.other_behind(*broker).is_none()
                && self
                    .metadata
                    .partitions()
                    .all(|(_, it)| it.replica(*broker).is_none() || has_other_copy(it, *broker))
        };
        self.pods.iter().find(|(broker, pod)| is_requested(*broker, pod)).map(|(broker, _)| discard(*broker))
    }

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
        let has_restarted = !pod.is_due() && !pod.terminating && pod.failure.is_none() && !stopping;
        if has_restarted && self.pods.iter().any(|(other, pod)| pod.is_due() && self.go_together(broker, *other)) {
            end(RollPhase::Restarting, format!("broker {broker} is restarting together with its rack"))
        } else if pod.terminating || (self.state(broker) == BrokerState::Fenced) {
            self.unsettled(broker, pod).unwrap_or_else(|| Turn::blocked(broker, "it is down"))
        } else if pod.is_due() && stopping {
            self.finish_stop(broker)
        } else if pod.is_due() {
            // It came back on a template that has been reverted since, or registered anew in the old pod.
            self.begin(broker).unwrap_or_else(|blocked| blocked)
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
        } else if self.gets_new_volumes(broker) && self.other_behind(broker).is_some() {
            Turn::blocked(broker, "another replica fell behind during its handoff").then(RollAction::EndStop(broker))
        } else if self.may_stop && self.gets_new_volumes(broker) {
            discard(broker)
        } else if self.may_stop {
            let message = format!("restarting broker {broker}");
            Turn::new(RollPhase::Restarting, broker, message).then(RollAction::DeletePod(broker))
        } else {
            Turn::new(RollPhase::HandingOff, broker, format!("broker {broker} is handing off its leaderships"))
        }
    }

    fn begin_next(&self) -> Turn {
        let mut outdated: Vec<_> = self.pods.iter().rev().filter(|(_, pod)| pod.is_due()).collect();
        let updated = self.pods.iter().filter(|(_, pod)| !pod.is_due());
        let continues_rack = |broker| updated.clone().any(|(other, _)| self.go_together(*other, broker));
        outdated.sort_by_cached_key(|(broker, _)| !continues_rack(**broker));
        let first = outdated.first().map_or_else(BrokerId::default, |(broker, _)| **broker);
        if let Some(turn) = updated.clone().find_map(|(broker, pod)| stalled(*broker, pod)) {
            return turn;
        }
        if self.paused {
            return Turn::new(RollPhase::Paused, first, format!("paused before broker {first}"));
        }
        if self.between_steps && !continues_rack(first) {
            return Turn::new(RollPhase::Paused, first, format!("waiting for pauseSeconds before broker {first}"));
        }
        let settling = |next| {
            let mut awaited = updated.clone().filter(|(broker, _)| !self.go_together(**broker, next));
            awaited.find_map(|(broker, pod)| self.unsettled(*broker, pod))
        };
        let (mut blocked, mut left_alone) = (None, None);
        for (&broker, pod) in outdated {
            match self.unsettled(broker, pod) {
                Some(turn) => left_alone = left_alone.or(Some(Turn { phase: RollPhase::Waiting, ..turn })),
                None => match self.begin(broker) {
                    Ok(turn) => return settling(broker).unwrap_or(turn),
                    Err(turn) => blocked = blocked.or(Some(turn)),
                },
            }
        }
        blocked.or(left_alone).unwrap_or_else(|| Turn::blocked(first, "it is not registered"))
    }

    /// Starts on `broker`, or says why that is not safe.
    fn begin(&self, broker: BrokerId) -> Result<Turn, Turn> {
        let safety = stop_safety(self.metadata, broker);
        if self.gets_new_volumes(broker) && !safety.never_safe.is_empty() {
            let message = format!(
                "broker {broker} cannot get new volumes, as {} can spare no replica: raise the replication factor \
                 above min.insync.replicas, or evacuate the broker first",
                named("topic", &safety.never_safe)
            );
            return Err(Turn::new(RollPhase::Stalled, broker, message));
        }
        self.objection(broker, &safety).map_or(Ok(()), |reason| Err(Turn::blocked(broker, &reason)))?;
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
        } else if self.gets_new_volumes(broker) {
            self.other_behind(broker).map(|other| format!("broker {other} is catching up"))
        } else {
            None
        }
    }

    fn gets_new_volumes(&self, broker: BrokerId) -> bool {
        self.pods.get(&broker).is_some_and(|pod| pod.new_volumes.is_some())
    }

    /// Whether `next` need not wait for `earlier`, whose pod has been replaced, to be back.
    fn go_together(&self, earlier: BrokerId, next: BrokerId) -> bool {
        let rack = |broker| self.metadata.brokers.get(&broker).and_then(|known| known.rack.as_deref());
        self.by_rack
            && self.pods.get(&earlier).is_some_and(|pod| !pod.is_due() && pod.failure.is_none())
            && !self.gets_new_volumes(next)
            && rack(next).is_some_and(|own| rack(earlier) == Some(own) && may_stop_rack(self.metadata, own))
    }

    fn other_behind(&self, broker: BrokerId) -> Option<BrokerId> {
        self.pods.keys().copied().find(|other| *other != broker && self.replicas_behind(*other) > 0)
    }

    fn other_down(&self, broker: BrokerId) -> Option<BrokerId> {
        let is_down = |other, pod: &Pod| {
            // The pod is missing or new, and the controller may not have noticed that the last one is gone.
            let starting = !pod.outdated && !pod.ready && pod.failure.is_none();
            pod.terminating || starting || self.state(other) != BrokerState::Active
        };
        let mut down = self.pods.iter().filter(|(other, pod)| **other != broker && is_down(**other, pod));
        down.find(|(other, _)| !self.go_together(**other, broker)).map(|(other, _)| *other)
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
            || !policy.takes_replicas(broker)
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

fn discard(broker: BrokerId) -> Turn {
    let message = format!("replacing the volumes of broker {broker}");
    Turn::new(RollPhase::Restarting, broker, message).then(RollAction::DiscardVolumes(broker))
}
