use std::collections::BTreeMap;

use paceline_planner::{NewVolumes, Pod, RollAction, RollState, RollStep, next_roll_step};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{BrokerPhase, BrokerReport, RollPhase};

use crate::cluster::*;

#[derive(Default)]
struct Roll {
    metadata: Metadata,
    pods: BTreeMap<BrokerId, Pod>,
    brokers: Vec<BrokerReport>,
    no_controller: bool,
    paused: bool,
    between_steps: bool,
    by_rack: bool,
    strict: bool,
    budget_closed: bool,
    may_stop: bool,
}

impl Roll {
    /// Three healthy brokers, all outdated.
    fn new() -> Self {
        Self::in_racks("abc")
    }

    fn in_racks(racks: &str) -> Self {
        let mut metadata = cluster(racks);
        placed_topic(&mut metadata, "t", racks.len(), 3);
        let pod = Pod { outdated: true, ready: true, running: true, ..Pod::default() };
        let pods = metadata.brokers.keys().map(|id| (*id, pod.clone())).collect();
        Roll { metadata, pods, budget_closed: true, ..Roll::default() }
    }

    fn step(&self) -> RollStep {
        let Roll {
            ref metadata, ref pods, ref brokers, no_controller, paused, strict, budget_closed, may_stop, ..
        } = *self;
        next_roll_step(&RollState {
            metadata,
            controller_active: !no_controller,
            brokers,
            pods,
            revision: "2",
            paused,
            between_steps: self.between_steps,
            by_rack: self.by_rack,
            strict,
            budget_closed,
            may_stop,
        })
    }

    fn pod(&mut self, broker: i32) -> &mut Pod {
        self.pods.get_mut(&BrokerId(broker)).unwrap()
    }

    #[track_caller]
    fn waits(&self, phase: RollPhase, words: &str) {
        let RollStep { action, report, .. } = self.step();
        let report = report.unwrap();
        assert_eq!((action, report.phase), (None, phase), "{}", report.message);
        assert!(report.message.contains(words), "{}", report.message);
    }

    #[track_caller]
    fn begins(&mut self, broker: i32) {
        let Some(RollAction::BeginStop(stop)) = self.step().action else { panic!("{:?}", self.step()) };
        assert_eq!(stop.broker, BrokerId(broker));
        self.metadata.cluster.planned_stop = Some(stop);
        set_state(&mut self.metadata, broker, BrokerState::Stopping);
        self.may_stop = false;
    }

    #[track_caller]
    fn replaces(&mut self, broker: i32) {
        leave_isrs(&mut self.metadata, broker);
        self.may_stop = true;
        assert_eq!(self.step().action, Some(RollAction::DeletePod(BrokerId(broker))));
        fence(&mut self.metadata, broker);
        *self.pod(broker) = Pod::default();
    }

    /// It is back in `pod`, in all its ISRs and with its leaderships.
    fn returns(&mut self, broker: i32, pod: Pod) {
        *self.pod(broker) = pod;
        self.registers(broker);
        edit_all(&mut self.metadata, |partition| {
            partition.isr.push(BrokerId(broker));
            partition.leader = Some(partition.replicas[0].broker);
        });
    }

    fn registers(&mut self, id: i32) {
        let broker = self.metadata.brokers.get_mut(&BrokerId(id)).unwrap();
        (broker.state, broker.epoch) = (BrokerState::Active, broker.epoch.next());
    }
}

fn crashing() -> Pod {
    Pod { outdated: true, failure: Some("container broker keeps ending".into()), ..Pod::default() }
}

fn with_failing_sidecar() -> Pod {
    Pod { outdated: true, running: true, failure: Some("container sidecar keeps ending".into()), ..Pod::default() }
}

#[test]
fn each_broker_goes_through_every_step_once() {
    let mut roll = Roll { budget_closed: false, ..Roll::new() };
    roll.waits(RollPhase::Waiting, "closing the disruption budget");
    roll.budget_closed = true;
    for broker in [2, 1, 0] {
        assert!(!roll.step().budget_open);
        roll.begins(broker);
        roll.waits(RollPhase::HandingOff, "handing off");
        roll.replaces(broker);
        roll.waits(RollPhase::Restarting, "has not registered");
        roll.registers(broker);
        roll.waits(RollPhase::CatchingUp, "catching up on 3 partitions");
        edit_all(&mut roll.metadata, |partition| partition.isr.push(BrokerId(broker)));
        roll.waits(RollPhase::CatchingUp, "advertised address");
        roll.pod(broker).ready = true;
        roll.waits(RollPhase::CatchingUp, "taking back 1 leadership");
        edit_all(&mut roll.metadata, |partition| partition.leader = Some(partition.replicas[0].broker));
        assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(broker))));
        roll.metadata.cluster.planned_stop = None;
    }
    assert_eq!(roll.step(), RollStep { action: None, budget_open: true, report: None });
}

#[test]
fn broken_image_stops_at_one_broker_and_a_revert_heals_it() {
    let mut roll = Roll::new();
    roll.begins(2);
    roll.replaces(2);
    roll.pod(2).failure = Some("ImagePullBackOff".into());
    roll.waits(RollPhase::Stalled, "broker 2 does not start: ImagePullBackOff");
    fence(&mut roll.metadata, 1);
    roll.waits(RollPhase::Stalled, "broker 2");
    roll.registers(1);
    roll.pods.values_mut().for_each(|pod| pod.outdated = !pod.outdated);
    assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(2))));
}

#[test]
fn cluster_that_never_started_has_every_pod_replaced() {
    let mut roll = Roll { metadata: Metadata::default(), no_controller: true, ..Roll::new() };
    roll.pods.values_mut().for_each(|pod| *pod = crashing());
    for broker in [2, 1, 0] {
        assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(broker))));
        *roll.pod(broker) = Pod::default();
    }
}

#[test]
fn broker_that_is_down_goes_first_unless_it_is_recovering() {
    let mut roll = Roll::new();
    fence(&mut roll.metadata, 0);
    assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(0))));
    roll.brokers.push(BrokerReport { id: BrokerId(0), state: BrokerPhase::Recovering, ..BrokerReport::default() });
    roll.waits(RollPhase::Waiting, "broker 0 is out of sync");
}

#[test]
fn lagging_follower_is_left_alone_and_named() {
    let mut roll = Roll::new();
    leave_isrs(&mut roll.metadata, 1);
    roll.waits(RollPhase::Waiting, "t-0, t-1 and t-2 would go below min ISR while broker 1 is out of sync");
    assert!(!roll.step().budget_open);
}

#[test]
fn stop_is_abandoned_if_another_broker_fails_or_the_spec_is_reverted() {
    let mut roll = Roll::new();
    roll.begins(2);
    roll.pod(2).outdated = false;
    assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(2))));
    roll.pod(2).outdated = true;
    leave_isrs(&mut roll.metadata, 0);
    roll.may_stop = true;
    assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(2))));
}

#[test]
fn no_broker_stops_while_another_pod_is_being_evicted() {
    let mut roll = Roll::new();
    roll.pod(0).terminating = true;
    roll.waits(RollPhase::Waiting, "broker 0 is down");
}

#[test]
fn pause_holds_between_brokers_and_leaves_drains_free() {
    let mut roll = Roll { paused: true, ..Roll::new() };
    roll.waits(RollPhase::Paused, "before broker 2");
    assert!(roll.step().budget_open);
    roll.paused = false;
    roll.begins(2);
    roll.paused = true;
    roll.replaces(2);
}

#[test]
fn topic_with_no_replica_to_spare_warns_or_waits() {
    let mut roll = Roll::new();
    topic_on(&mut roll.metadata, "lone", &[&[0], &[1], &[2]]);
    assert!(roll.step().report.unwrap().warnings[0].starts_with("topic lone can spare no replica"));
    roll.strict = true;
    roll.waits(RollPhase::Waiting, "topic lone can spare no replica");
    assert!(roll.step().budget_open);
    roll.strict = false;
    roll.begins(2);
}

#[test]
fn unready_pods_whose_brokers_serve_are_replaced_one_at_a_time() {
    let with_failing_probe = Pod { failure: None, ..with_failing_sidecar() };
    for unready in [with_failing_sidecar(), with_failing_probe] {
        let mut roll = Roll::new();
        roll.pods.values_mut().for_each(|pod| *pod = unready.clone());
        for broker in [2, 1, 0] {
            roll.begins(broker);
            roll.waits(RollPhase::HandingOff, "handing off");
            roll.replaces(broker);
            roll.waits(RollPhase::Restarting, "has not registered");
            roll.returns(broker, Pod { ready: true, running: true, ..Pod::default() });
            assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(broker))));
            roll.metadata.cluster.planned_stop = None;
        }
        assert_eq!(roll.step().report, None);
    }
}

#[test]
fn sidecar_that_still_fails_stalls_at_one_broker_until_the_next_template() {
    let mut roll = Roll::new();
    roll.pods.values_mut().for_each(|pod| *pod = with_failing_sidecar());
    roll.begins(2);
    roll.replaces(2);
    roll.returns(2, Pod { outdated: false, ..with_failing_sidecar() });
    roll.waits(RollPhase::Stalled, "broker 2 runs, but its pod is failing: container sidecar");
    roll.pod(2).outdated = true;
    roll.begins(2);
    roll.pods.values_mut().for_each(|pod| pod.outdated = false);
    assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(2))));
}

#[test]
fn without_a_controller_only_brokers_that_do_not_run_are_replaced() {
    let mut roll = Roll { metadata: Metadata::default(), no_controller: true, ..Roll::new() };
    roll.pods.values_mut().for_each(|pod| *pod = with_failing_sidecar());
    assert_eq!(roll.step().action, None);
    *roll.pod(0) = crashing();
    assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(0))));
}

#[test]
fn crashing_brokers_are_mended_by_a_template_whose_sidecar_fails() {
    let mut roll = Roll::new();
    for broker in 0..3 {
        fence(&mut roll.metadata, broker);
        *roll.pod(broker) = crashing();
    }
    for broker in [2, 1, 0] {
        assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(broker))));
        *roll.pod(broker) = Pod { outdated: false, ..with_failing_sidecar() };
    }
}

#[test]
fn fenced_brokers_that_still_run_are_replaced_one_at_a_time() {
    let mut roll = Roll::new();
    (0..3).for_each(|broker| fence(&mut roll.metadata, broker));
    assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(2))));
    roll.pod(2).terminating = true;
    assert_eq!(roll.step().action, None);
    *roll.pod(2) = Pod::default();
    assert_eq!(roll.step().action, None);
    roll.registers(2);
    assert_eq!(roll.step().action, Some(RollAction::DeletePod(BrokerId(1))));
}

#[test]
fn rack_restarts_together_and_the_next_waits_for_all_of_it_and_for_the_pause() {
    let mut roll = Roll { by_rack: true, ..Roll::in_racks("abcabc") };
    let whole = roll.metadata.clone();
    roll.begins(5);
    roll.replaces(5);
    assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(5))));
    (roll.metadata.cluster.planned_stop, roll.between_steps) = (None, true);
    assert!(!roll.step().budget_open);
    roll.begins(2);
    roll.replaces(2);
    roll.waits(RollPhase::Restarting, "broker 2 has not registered");
    roll.metadata = whole;
    roll.pod(2).ready = true;
    roll.waits(RollPhase::Paused, "pauseSeconds");
    roll.between_steps = false;
    roll.waits(RollPhase::Waiting, "broker 5 is down");
    roll.pod(5).ready = true;
    roll.begins(4);
}

#[test]
fn rack_with_two_replicas_of_a_partition_restarts_one_broker_at_a_time() {
    let mut roll = Roll { by_rack: true, ..Roll::in_racks("abcabc") };
    topic_on(&mut roll.metadata, "close", &[&[2, 5, 0]]);
    roll.begins(5);
    roll.replaces(5);
    roll.waits(RollPhase::Restarting, "broker 5 has not registered");
}

fn with_new_volumes(why: NewVolumes) -> Roll {
    let mut roll = Roll::new();
    roll.pods.values_mut().for_each(|pod| pod.outdated = false);
    roll.pod(2).new_volumes = Some(why);
    roll
}

#[test]
fn volumes_go_only_after_a_handoff_and_while_every_other_replica_is_in_sync() {
    let mut roll = with_new_volumes(NewVolumes::Declared);
    edit_all(&mut roll.metadata, |partition| partition.min_isr = 1);
    roll.pod(1).new_volumes = Some(NewVolumes::Declared);
    roll.begins(2);
    roll.waits(RollPhase::HandingOff, "handing off");
    leave_isrs(&mut roll.metadata, 2);
    roll.may_stop = true;
    assert_eq!(roll.step().action, Some(RollAction::DiscardVolumes(BrokerId(2))));
    leave_isrs(&mut roll.metadata, 1);
    assert_eq!(roll.step().action, Some(RollAction::EndStop(BrokerId(2))));

    let mut roll = with_new_volumes(NewVolumes::Declared);
    topic_on(&mut roll.metadata, "single", &[&[2]]);
    roll.waits(RollPhase::Stalled, "topic single can spare no replica");
}

#[test]
fn broker_that_is_down_loses_its_volumes_only_on_request() {
    for (why, discards) in [(NewVolumes::Declared, false), (NewVolumes::Requested, true)] {
        let mut roll = with_new_volumes(why);
        fence(&mut roll.metadata, 2);
        assert_eq!(roll.step().action, discards.then_some(RollAction::DiscardVolumes(BrokerId(2))));
    }
}
