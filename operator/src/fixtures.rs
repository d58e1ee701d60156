//! Resources and metadata for the tests of the reconcilers' decisions.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{self, Broker, BrokerState, Metadata, Partition, Replica, Volume};
use paceline_protocol::{BrokerId, TopicId};
use paceline_resources::latest::{BrokerCluster, Condition};
use serde_json::{Value, json};

use crate::kubernetes::Object;

/// So many seconds after every [`object`] was created.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + seconds).unwrap()
}

/// An object in namespace `logs`, at generation 1, whose UID is `uid-NAME`.
pub fn object<K: Object>(name: &str, mut fields: Value) -> K {
    fields["apiVersion"] = json!(K::api_version(&()));
    fields["kind"] = json!(K::kind(&()));
    for (key, value) in [
        ("name", json!(name)),
        ("namespace", json!("logs")),
        ("uid", json!(format!("uid-{name}"))),
        ("generation", json!(1)),
        ("creationTimestamp", json!(at(0).to_string())),
    ] {
        fields["metadata"][key] = value;
    }
    serde_json::from_value(fields).unwrap()
}

/// Cluster `main`, which has formed.
pub fn cluster(spec: Value) -> BrokerCluster {
    object("main", json!({"spec": spec, "status": {"clusterId": "id"}}))
}

/// Three active brokers, and no topic.
pub fn metadata() -> Metadata {
    let volumes = vec![Volume { online: true, ..Volume::default() }];
    let broker = Broker { state: BrokerState::Active, volumes, ..Broker::default() };
    let mut metadata = Metadata::default();
    metadata.brokers.extend((0..3).map(|id| (BrokerId(id), broker.clone())));
    metadata.cluster.policy.brokers = Some(3);
    metadata
}

/// Adds a topic whose one partition is in sync on `brokers`. The `Topic` named `owner` declares it.
pub fn add_topic(metadata: &mut Metadata, name: &str, brokers: &[i32], owner: Option<&str>) -> TopicId {
    let isr: metadata::Brokers = brokers.iter().copied().map(BrokerId).collect();
    let replicas = isr.iter().map(|&broker| Replica { broker, ..Replica::default() }).collect();
    let min_isr = brokers.len().min(2) as u16;
    let partitions = vec![Partition { replicas, leader: isr.first().copied(), isr, min_isr, ..Partition::default() }];
    let id = TopicId(metadata.topics().len() as u128 + 1);
    let mut topic = metadata::Topic { id, name: name.into(), partitions, ..Default::default() };
    topic.settings.owner = owner.map(|owner| metadata::Owner {
        resource: metadata::Resource { name: owner.into(), uid: format!("uid-{owner}") },
        ..Default::default()
    });
    metadata.change(&Change::CreateTopic(Arc::new(topic)));
    id
}

/// Which of `Ready`, `Reconciling` and `Stalled` holds, and its reason.
pub fn progress(conditions: &[Condition]) -> (&str, &str) {
    let holding = conditions[..3].iter().find(|condition| condition.holds()).unwrap();
    (&holding.kind, &holding.reason)
}
