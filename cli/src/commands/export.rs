//! `paceline export`: live topics as `Topic` resources.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use paceline_protocol::encoding::checksum;
use paceline_protocol::metadata::{self, Partition};
use paceline_resources::latest::{ConfigValues, DeletionPolicy, Topic, TopicSpec, is_resource_name};
use serde::Serialize;

use crate::target::{Place, topics_named};
use crate::terminal::{Output, remark, say, warn};

/// Kafka's tools set these for the length of a move, so they are no part of a topic's declaration.
pub const TRANSIENT_KEYS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

#[derive(clap::Args)]
#[command(after_help = "\
Applying the result adopts the topics as they are.

Examples:
  paceline export --dev > topics.yaml
  paceline export orders My_Topic | kubectl apply -f -")]
pub struct Args {
    /// Only these topics
    topics: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.metadata().await?;
    let owners = metadata.topics().filter_map(|topic| topic.settings.owner.as_ref());
    let taken: BTreeSet<_> = owners.map(|owner| owner.resource.name.as_str()).collect();
    let mut resources = Vec::new();
    for topic in topics_named(&metadata, &args.topics)? {
        if topic.is_internal() {
            ensure!(args.topics.is_empty(), "{} is internal, so no Topic can declare it", topic.name);
            continue;
        }
        let mut resource = declare(topic, &taken);
        resource.spec.cluster = cluster.name().map(str::to_owned);
        if let Some(tenant) = topic.settings.owner.as_ref().and_then(|owner| owner.resource.tenant()) {
            resource.metadata.namespace = Some(tenant.to_owned());
            resource.spec.cluster_namespace = cluster.kubernetes().map(|(api, _)| api.namespace().to_owned());
        }
        resources.push(resource);
    }
    if resources.is_empty() {
        remark("No topics.");
    }
    print(&resources, args.output)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints resources as YAML documents, or as one JSON `List`.
pub fn print(resources: &[impl Serialize], output: Output) -> Result<()> {
    if output.is_json() {
        return output
            .show(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": resources}), |_| String::new());
    }
    for resource in resources {
        say(format_args!("---\n{}", quote_words(serde_yaml_ng::to_string(resource)?.trim_end())));
    }
    Ok(())
}

/// kubectl reads YAML 1.1, where a topic called `no` or `1_000` is not text unless it is in quotes.
fn quote_words(yaml: &str) -> String {
    let misread = |value: &str| {
        let numeric = value.starts_with(|first: char| first.is_ascii_digit()) && value.contains('_');
        let plain = value.chars().all(|one| one.is_ascii_alphanumeric() || "._-".contains(one));
        numeric && plain || ["y", "n", "yes", "no", "on", "off"].contains(&value.to_lowercase().as_str())
    };
    let line = |line: &str| match line.rsplit_once(": ") {
        Some((key, value)) if misread(value) => format!("{key}: '{value}'"),
        _ => line.to_owned(),
    };
    yaml.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// A name that Kubernetes takes. One that had to change gets a checksum, so `My_Topic` and `my.topic_` stay apart.
pub fn resource_name(wanted: &str) -> String {
    if is_resource_name(wanted) { wanted.to_owned() } else { suffixed(wanted) }
}

fn suffixed(wanted: &str) -> String {
    let lower = wanted.to_lowercase();
    let words: Vec<_> = lower.split(|one: char| !one.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem = if words.is_empty() { "topic".to_owned() } else { words.join("-") };
    format!("{stem:.240}-{:08x}", checksum(wanted.as_bytes()))
}

fn declare(topic: &metadata::Topic, taken: &BTreeSet<&str>) -> Topic {
    let owner = topic.settings.owner.as_ref();
    let name = match owner {
        Some(owner) => owner.resource.local_name().to_owned(),
        None if taken.contains(&*topic.name) => suffixed(&topic.name),
        None => resource_name(&topic.name),
    };
    let replicas =
        |partition: &Partition| partition.movement.as_ref().map_or(partition.replicas.len(), |one| one.target.len());
    let factors: BTreeSet<_> = topic.partitions.iter().map(replicas).collect();
    let uniform = factors.first().filter(|_| factors.len() == 1).and_then(|factor| i16::try_from(*factor).ok());
    let replication_factor = owner.and_then(|owner| owner.replication_factor).or(uniform);
    if replication_factor.is_none() {
        warn(format_args!(
            "the partitions of {} differ in their replica counts, so replicationFactor is left out",
            topic.name
        ));
    }
    let mut config = topic.settings.config.clone();
    config.retain(|key, _| !TRANSIENT_KEYS.contains(&key.as_str()));
    let deletes = owner.is_some_and(|owner| owner.deletion_policy == metadata::DeletionPolicy::Delete);
    let mut spec = TopicSpec::default();
    spec.topic_name = (name != *topic.name).then(|| topic.name.to_string());
    spec.partitions = i32::try_from(topic.partitions.len()).ok();
    (spec.replication_factor, spec.config) = (replication_factor, ConfigValues::from(&config));
    spec.deletion_policy = if deletes { DeletionPolicy::Delete } else { DeletionPolicy::Retain };
    spec.readers.extend(owner.iter().flat_map(|owner| &owner.readers).cloned());
    Topic::new(&name, spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kafka_name_gets_a_resource_name_of_its_own() {
        let long = "A_".repeat(124);
        let topics = ["my-topic", "My_Topic", "my_topic", "MY_TOPIC", "___", "-a", "a..b", "a.-b", &long];
        let names: BTreeSet<_> = topics.iter().map(|topic| resource_name(topic)).collect();
        assert_eq!(names.len(), topics.len());
        assert!(names.iter().all(|name| is_resource_name(name)), "{names:?}");
        assert!(names.contains("my-topic"));
    }

    #[test]
    fn words_that_kubectl_would_take_for_booleans_or_numbers_are_quoted() {
        assert_eq!(
            quote_words("name: no\ntopicName: 1_000\npartitions: 3"),
            "name: 'no'\ntopicName: '1_000'\npartitions: 3"
        );
    }
}
