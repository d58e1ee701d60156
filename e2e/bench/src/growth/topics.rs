//! Creating and deleting topics of one partition.

use anyhow::{Result, ensure};
use paceline_wire::{CreatableTopic, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest, Str};

use super::Plan;
use super::connections::{Client, check};
use super::figures::{Figure, Target};
use super::usage::cost_of;
use crate::client::patiently;
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "topics", sizes: &[500, 5000], settings: &[], measure };

const IN_A_REQUEST: usize = 100;
const TIMEOUT_MS: i32 = 60_000;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let names = Vec::from_iter((0..size).map(|number| Str::from(format!("topic-{number}"))));
    let created = cost_of(cluster, || {
        for some in names.chunks(IN_A_REQUEST) {
            let topic = |name: &Str| CreatableTopic {
                name: name.clone(),
                num_partitions: 1,
                replication_factor: 3,
                ..Default::default()
            };
            let topics = some.iter().map(topic).collect();
            let request = CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, ..Default::default() };
            client.call_any(&request)?.topics.iter().try_for_each(|topic| check(topic.error_code))?;
        }
        await_count(cluster, &mut client, size)
    })?;
    let deleted = cost_of(cluster, || {
        for some in names.chunks(IN_A_REQUEST) {
            let request = DeleteTopicsRequest { topic_names: some.into(), timeout_ms: TIMEOUT_MS, topics: vec![] };
            client.call_any(&request)?.responses.iter().try_for_each(|topic| check(topic.error_code))?;
        }
        await_count(cluster, &mut client, 0)
    })?;
    Ok(vec![
        Figure::seconds("creating: brokers' CPU", created.brokers.cpu_seconds, Target::Linear),
        Figure::seconds("creating: controller's CPU", created.controller.cpu_seconds, Target::Linear),
        Figure::seconds("deleting: brokers' CPU", deleted.brokers.cpu_seconds, Target::Linear),
        Figure::seconds("deleting: controller's CPU", deleted.controller.cpu_seconds, Target::Linear),
    ])
}

fn await_count(cluster: &Cluster, client: &mut Client, count: usize) -> Result<()> {
    let request = MetadataRequest { topics: None, ..Default::default() };
    (0..3).try_for_each(|broker| {
        patiently(|| {
            let known = client.call(&cluster.address(broker), &request)?.topics.len();
            ensure!(known == count, "broker {broker} knows {known} topics, not {count}");
            Ok(())
        })
    })
}
