//! Connections and topics that come and go.

use anyhow::{Result, ensure};
use paceline_records::Builder;
use paceline_wire::{DeleteTopicsRequest, MetadataRequest, Str};

use super::workload::Round;
use crate::client::Topic;
use crate::growth::connections::{Connection, GROUP, check};
use crate::growth::requests::{batch, check_committed, check_produced, commit, produce};

const PREFIX: &str = "passing-";

fn all_topics() -> MetadataRequest {
    MetadataRequest { topics: None, ..Default::default() }
}

pub fn connection(round: &mut Round) -> Result<()> {
    let broker = &round.topics.plain.leaders[round.partition() as usize];
    ensure!(!Connection::open(broker)?.call(&all_topics())?.topics.is_empty(), "{broker} lists no topics");
    Ok(())
}

/// Deletes the topics of earlier rounds, even of those that failed. The new one gets records and committed offsets.
pub fn topic(Round { number, client, .. }: &mut Round) -> Result<()> {
    let names = client.call_any(&all_topics())?.topics.into_iter().filter_map(|topic| topic.name);
    let topic_names = names.filter(|name| name.starts_with(PREFIX)).collect();
    let deleted = client.call_any(&DeleteTopicsRequest { topic_names, timeout_ms: 60_000, topics: vec![] })?;
    deleted.responses.iter().try_for_each(|topic| check(topic.error_code))?;

    let topic = Topic::create(&client.bootstrap, &format!("{PREFIX}{number}"), 3, &[])?;
    for (index, leader) in (0..).zip(&topic.leaders) {
        check_produced(&client.call(leader, &produce(&topic.name, [index], &batch(Builder::new(), b"value")))?)?;
    }
    let group = Str::from("of-passing-topics");
    let coordinator = client.coordinator(GROUP, &group)?;
    check_committed(&client.call(&coordinator, &commit(&group, &topic.name, 3, 1))?)
}
