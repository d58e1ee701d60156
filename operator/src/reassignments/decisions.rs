//! Which `Reassignment`s are still declared to the controller, and which of its records have lost their resource.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::report::{ReassignmentReport, Report};
use paceline_resources::latest::{BrokerCluster, Phase, Reassignment, Topic};

use crate::kubernetes::{age, uid};

/// The rest of what was applied with a new resource, such as its topic, gets this long to arrive.
const ARRIVAL_GRACE: Duration = Duration::from_secs(4);

pub fn is_recorded(metadata: &Metadata, resource: &Reassignment) -> bool {
    metadata.reassignments.get(&resource.name_any()).is_some_and(|record| record.uid == uid(resource))
}

/// One that has failed stays so until its spec changes, and one that has ended stays so for good, even if the
/// controller's record of it were lost.
pub fn is_over(metadata: &Metadata, resource: &Reassignment) -> bool {
    resource.status.as_ref().is_some_and(|status| match status.phase {
        Phase::Failed => Some(status.observed_generation) == resource.metadata.generation,
        Phase::Completed | Phase::Cancelled => !is_recorded(metadata, resource),
        _ => false,
    })
}

/// The report on this very resource, and not on an earlier one of its name.
pub fn running<'a>(metadata: &Metadata, report: &'a Report, resource: &Reassignment) -> Option<&'a ReassignmentReport> {
    report.reassignments.iter().find(|one| one.name == resource.name_any()).filter(|_| is_recorded(metadata, resource))
}

/// The name and UID of each record whose resource is not among the `existing` names and UIDs.
pub fn without_resource<'a>(metadata: &'a Metadata, existing: &BTreeMap<String, String>) -> Vec<(&'a str, &'a str)> {
    // Those with a colon in their name are the controller's own.
    let declared = metadata.reassignments.iter().filter(|(name, record)| !name.contains(':') && !record.forgotten);
    let missing = declared.filter(|(name, record)| existing.get(*name) != Some(&record.uid));
    missing.map(|(name, record)| (name.as_str(), record.uid.as_str())).collect()
}

/// Resources can be applied in any order, so a plan waits for brokers and topics that are declared but not there yet.
pub fn may_be_possible_soon(
    cluster: &BrokerCluster,
    metadata: &Metadata,
    resource: &Reassignment,
    declared_topics: &[Arc<Topic>],
    now: Timestamp,
) -> bool {
    let explicit = resource.spec.partitions.iter().flatten();
    let scope = resource.spec.rebalance.clone().unwrap_or_default();
    let mut brokers = explicit.clone().flat_map(|target| &target.replicas).chain(scope.brokers.iter().flatten());
    let topics: Vec<_> = explicit.map(|target| &target.topic).chain(scope.topics.iter().flatten()).collect();
    let on_its_way = |topic: &Arc<Topic>| {
        let observed = topic.status.as_ref().map(|status| status.observed_generation) == topic.metadata.generation;
        topics.iter().any(|name| *name == topic.topic_name())
            && (!observed || metadata.topic_named(topic.topic_name()).is_none())
    };
    age(resource, now) < ARRIVAL_GRACE
        || brokers.any(|id| (0..cluster.spec.replicas).contains(id) && !metadata.brokers.contains_key(&BrokerId(*id)))
        || declared_topics.iter().any(on_its_way)
}

#[cfg(test)]
mod tests {
    use paceline_protocol::reassignment;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{add_topic, at, cluster, metadata, object};

    fn record(metadata: &mut Metadata, name: &str, uid: &str, forgotten: bool) {
        let record = reassignment::Reassignment { uid: uid.into(), forgotten, ..Default::default() };
        metadata.reassignments.insert(name.into(), Arc::new(record));
    }

    fn in_phase(phase: &str, generation: i64) -> Reassignment {
        object("spread", json!({"spec": {}, "status": {"phase": phase, "observedGeneration": generation}}))
    }

    #[test]
    fn ended_one_does_not_run_again_and_a_failed_one_waits_for_a_new_spec() {
        let mut metadata = metadata();
        assert!(is_over(&metadata, &in_phase("Failed", 1)) && !is_over(&metadata, &in_phase("Failed", 0)));
        assert!(is_over(&metadata, &in_phase("Completed", 0)) && !is_over(&metadata, &in_phase("Running", 1)));
        record(&mut metadata, "spread", "uid-spread", false);
        assert!(!is_over(&metadata, &in_phase("Completed", 1)));
    }

    #[test]
    fn report_on_a_namesake_is_not_used() {
        let reassignments = vec![ReassignmentReport { name: "spread".into(), ..Default::default() }];
        let (mut metadata, report) = (metadata(), Report { reassignments, ..Default::default() });
        for (uid, is_used) in [("earlier", false), ("uid-spread", true)] {
            record(&mut metadata, "spread", uid, false);
            assert_eq!(running(&metadata, &report, &in_phase("Pending", 1)).is_some(), is_used);
        }
    }

    #[test]
    fn records_of_deleted_and_replaced_resources_are_found_but_not_the_controllers_own() {
        let mut metadata = metadata();
        for name in ["auto:scale-up", "deleted", "forgotten", "kept", "replaced"] {
            record(&mut metadata, name, "1", name == "forgotten");
        }
        let existing = [("kept", "1"), ("replaced", "2")].map(|(name, uid)| (name.to_owned(), uid.to_owned())).into();
        assert_eq!(without_resource(&metadata, &existing), [("deleted", "1"), ("replaced", "1")]);
    }

    #[test]
    fn plan_waits_for_brokers_and_topics_that_are_declared() {
        let mut metadata = metadata();
        add_topic(&mut metadata, "orders", &[0], None);
        let topic = |name, generation: i64| {
            Arc::new(object(name, json!({"spec": {}, "status": {"observedGeneration": generation}})))
        };
        let waits = |spec: Value, topics: &[Arc<Topic>], seconds| {
            let resource = object("spread", json!({"spec": spec}));
            may_be_possible_soon(&cluster(json!({"replicas": 4})), &metadata, &resource, topics, at(seconds))
        };
        let onto = |broker: i32| json!({"partitions": [{"topic": "orders", "partition": 0, "replicas": [broker]}]});
        assert!(waits(onto(4), &[], 3) && !waits(onto(4), &[], 4));
        assert!(waits(onto(3), &[], 60) && !waits(onto(2), &[], 60));
        assert!(
            waits(onto(2), &[topic("orders", 0)], 60) && !waits(onto(2), &[topic("orders", 1), topic("notes", 0)], 60)
        );
        assert!(waits(json!({"rebalance": {"topics": ["notes"]}}), &[topic("notes", 1)], 60));
    }
}
