//! Strimzi's `KafkaTopic`.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::core::ObjectMeta;
use paceline_protocol::config::{Level, validate};
use paceline_resources::latest::{ConfigValues, Topic, TopicSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::export::{TRANSIENT_KEYS, resource_name};
use crate::input::Document;
use crate::terminal::warn;

const VERSIONS: [&str; 4] = ["v1", "v1beta2", "v1beta1", "v1alpha1"];

/// Labels and annotations that tie a resource to the tool that made or tracks it.
const BOOKKEEPING: [&str; 6] = [
    "strimzi.io/",
    "kubectl.kubernetes.io/",
    "argocd.argoproj.io/tracking-id",
    "toolkit.fluxcd.io/name",
    "meta.helm.sh/",
    "app.kubernetes.io/managed-by",
];

/// Topics that Kafka, Strimzi and Cruise Control keep for themselves.
const INTERNAL_PREFIXES: [&str; 6] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
    "__strimzi",
    "strimzi.cruisecontrol.",
    "__CruiseControl",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct KafkaTopic {
    api_version: Option<String>,
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default)]
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    topic_name: Option<String>,
    partitions: Option<i32>,
    replicas: Option<i16>,
    #[serde(default)]
    config: ConfigValues,
}

/// Whether it is in Strimzi's API group but of none of its other kinds, so that skipping it could drop a topic.
pub fn is_misspelt(document: &Document) -> bool {
    const OTHERS: [&str; 8] =
        ["", "NodePool", "Connect", "Connector", "Bridge", "MirrorMaker", "MirrorMaker2", "Rebalance"];
    let in_group = document.value["apiVersion"].as_str().is_none_or(|version| version.starts_with("kafka.strimzi.io"));
    in_group && !document.kind().strip_prefix("Kafka").is_some_and(|rest| OTHERS.contains(&rest))
}

/// The `Topic` that says the same, or none for an internal topic.
pub fn topic(document: &mut Document) -> Result<Option<Topic>> {
    document.check_unambiguous()?;
    join_lists(&mut document.value);
    let integer = json!({"type": "integer"});
    document.tidy(&json!({"properties": {
        "topicName": {"type": "string"}, "partitions": integer, "replicas": integer, "config": {},
    }}));
    let KafkaTopic { api_version, metadata, spec, .. } = document.parse()?;
    check_version(document, api_version.as_deref())?;
    let own_name = metadata.name.ok_or_else(|| document.error("metadata.name: is required"))?;
    let topic_name = spec.topic_name.unwrap_or_else(|| own_name.clone());
    if INTERNAL_PREFIXES.iter().any(|prefix| topic_name.starts_with(prefix)) {
        warn(document.error(format_args!("skipped, as {topic_name} is internal to the old cluster")));
        return Ok(None);
    }
    let managed = metadata.annotations.as_ref().and_then(|annotations| annotations.get("strimzi.io/managed"));
    if managed.is_some_and(|managed| managed == "false") {
        warn(document.error("Strimzi does not manage it, so the live topic may differ from it"));
    }

    let mut config = spec.config.to_configs().map_err(|error| document.error(error))?;
    config.retain(|key, _| !TRANSIENT_KEYS.contains(&key.as_str()));
    let in_config = |text: &dyn std::fmt::Display| document.error(format_args!("spec.config: {text}"));
    validate(Level::Topic, &config).map_err(|error| in_config(&error))?.iter().for_each(|text| warn(in_config(text)));

    let name = resource_name(&own_name);
    let mut declared = TopicSpec::default();
    declared.topic_name = (topic_name != name).then_some(topic_name);
    declared.partitions = spec.partitions;
    declared.replication_factor = spec.replicas;
    declared.config = ConfigValues::from(&config);
    let mut topic = Topic::new(&name, declared);
    topic.metadata.namespace = metadata.namespace;
    topic.metadata.labels = without_bookkeeping(metadata.labels);
    topic.metadata.annotations = without_bookkeeping(metadata.annotations);
    topic.check().map_err(|error| document.error(error.to_string().replace("replicationFactor", "replicas")))?;
    Ok(Some(topic))
}

pub(super) fn check_version(document: &Document, api_version: Option<&str>) -> Result<()> {
    let known = |version: &str| version.strip_prefix("kafka.strimzi.io/").is_some_and(|own| VERSIONS.contains(&own));
    if !api_version.is_none_or(known) {
        return Err(document.error("apiVersion: must be kafka.strimzi.io/v1 or kafka.strimzi.io/v1beta2"));
    }
    Ok(())
}

/// Strimzi takes a list of values as their text with commas between.
fn join_lists(resource: &mut Value) {
    let config = resource.pointer_mut("/spec/config").and_then(Value::as_object_mut);
    for value in config.into_iter().flat_map(|config| config.values_mut()) {
        if let Value::Array(items) = value {
            let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            *value = Vec::from_iter(items.iter().map(text)).join(",").into();
        }
    }
}

pub(super) fn without_bookkeeping(entries: Option<BTreeMap<String, String>>) -> Option<BTreeMap<String, String>> {
    let mut entries = entries?;
    entries.retain(|key, _| !BOOKKEEPING.iter().any(|part| key.contains(part)));
    (!entries.is_empty()).then_some(entries)
}
