//! The JSON of `kafka-reassign-partitions`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use paceline_protocol::encoding::checksum;
use paceline_resources::{Invalid, PartitionTarget, Reassignment, ReassignmentSpec, Rebalance};
use serde::Deserialize;
use serde_json::json;

use crate::input::{Document, Source, conform};

const CURRENT: &str = "Current partition replica assignment";
const PROPOSED: &str = "Proposed partition reassignment configuration";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    version: Option<i32>,
    partitions: Option<Vec<Entry>>,
    /// In the file that `--generate` reads.
    topics: Option<Vec<ToMove>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    #[serde(default)]
    log_dirs: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToMove {
    topic: String,
}

/// The proposed plan alone, if `source` is what `--generate` printed: the current assignment, then the proposal.
pub fn proposal(source: &Source) -> Result<Option<Source>> {
    let heading = |wanted| source.text.lines().position(|line| line.trim() == wanted);
    let Some(at) = heading(PROPOSED) else {
        let only_current = heading(CURRENT).is_some();
        ensure!(
            !only_current,
            "{}: it has the current assignment but no proposal; to go back to that, keep only its JSON",
            source.name
        );
        return Ok(None);
    };
    // Blank lines take the place of the rest, so that errors keep their line numbers.
    let lines = source.text.lines().enumerate().map(|(number, line)| if number > at { line } else { "" });
    Ok(Some(Source { name: source.name.clone(), text: lines.collect::<Vec<_>>().join("\n"), ..*source }))
}

pub fn reassignment(document: &mut Document) -> Result<Reassignment> {
    if ["partitions", "topics"].iter().all(|field| document.value.get(field).is_none()) {
        return Err(document.error("kind: is missing; expected a KafkaTopic, or a reassignment with `partitions`"));
    }
    document.check_unambiguous()?;
    let (integer, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let entries = json!({"items": {"properties": {
        "topic": text, "partition": integer, "replicas": {"items": integer}, "log_dirs": {},
    }}});
    conform(
        &mut document.value,
        &json!({"properties": {"version": integer, "partitions": entries, "topics": entries}}),
    );
    let plan: Plan = document.parse()?;
    if plan.version.is_some_and(|version| version != 1) {
        return Err(document.error("version: must be 1"));
    }
    let mut seen = BTreeSet::new();
    for (index, Entry { topic, partition, replicas, log_dirs }) in plan.partitions.iter().flatten().enumerate() {
        let problem = if !seen.insert((topic, partition)) {
            format!("partitions[{index}]: {topic}-{partition} is listed twice")
        } else if topic.is_empty() || !topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            format!("partitions[{index}].topic: {topic:?} is not a topic's name")
        } else if let Some(folder) = log_dirs.iter().find(|folder| *folder != "any" && !folder.starts_with('/')) {
            format!("partitions[{index}].log_dirs: {folder:?} is neither `any` nor an absolute path")
        } else if replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
            format!("partitions[{index}].replicas: a broker is listed twice")
        } else if !log_dirs.is_empty() && log_dirs.len() != replicas.len() {
            format!("partitions[{index}].log_dirs: needs one entry for each replica")
        } else {
            continue;
        };
        return Err(document.error(problem));
    }

    let target = |Entry { topic, partition, replicas, mut log_dirs }| {
        if log_dirs.iter().all(|folder| folder == "any") {
            log_dirs.clear();
        }
        PartitionTarget { topic, partition, replicas, log_dirs }
    };
    let scope = |topics: Vec<ToMove>| Rebalance {
        topics: Some(topics.into_iter().map(|one| one.topic).collect()),
        brokers: None,
    };
    let spec = ReassignmentSpec {
        partitions: plan.partitions.map(|entries| entries.into_iter().map(target).collect()),
        rebalance: plan.topics.map(scope),
        ..ReassignmentSpec::default()
    };
    // A reassignment runs once, so another plan needs another name, and the same plan should keep its own.
    Ok(Reassignment::new(&format!("move-{:08x}", checksum(&serde_json::to_vec(&spec)?)), spec))
}

/// Names the field or option that the user wrote.
pub fn in_its_own_words(Invalid { field, problem }: &Invalid) -> String {
    match field.as_str() {
        "metadata.name" => "--name must be lower-case letters, digits, dashes and dots".to_owned(),
        "spec.throttle" => format!("--throttle {problem}"),
        "spec" => "give either partitions or topics".to_owned(),
        field => format!("{}: {problem}", field.trim_start_matches("spec.").trim_start_matches("rebalance.")),
    }
}
