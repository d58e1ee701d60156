//! Members of the consumer protocol (KIP-848) that join one group, get a partition each, and leave.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use paceline_wire::{ConsumerGroupHeartbeatRequest, Str};

use super::Plan;
use super::connections::{Client, GROUP, check};
use super::figures::{Figure, Target};
use super::requests::subscribe;
use super::usage::cost_of;
use crate::client::Topic;
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "members", sizes: &[800, 8000], settings: &[], measure };

const GROUP_ID: Str = Str::from_static("large");
/// The default of `group.consumer.assignment.interval.ms`.
const ASSIGNMENT_INTERVAL: Duration = Duration::from_secs(1);
/// To join, to be told what to give up, to give it up, and to be given a partition.
const HEARTBEATS: usize = 4;
const LEAVING: i32 = -1;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let topic = Topic::create_with(&client.bootstrap, "shared", (size as i32, 1), &[])?;
    let coordinator = client.coordinator(GROUP, &GROUP_ID)?;
    let mut members =
        Vec::from_iter((0..size).map(|number| subscribe(&GROUP_ID, format!("member-{number}").into(), &topic.name)));
    let mut heartbeat = |members: &mut [ConsumerGroupHeartbeatRequest]| {
        let answers = client.call_all(members.iter().map(|member| (&coordinator, member.clone())))?;
        members.iter_mut().zip(answers).try_for_each(|(member, answer)| {
            member.member_epoch = answer.member_epoch;
            member.topic_partitions = answer.assignment.map(|assignment| assignment.topic_partitions);
            check(answer.error_code)
        })
    };

    let joined = cost_of(cluster, || {
        heartbeat(&mut members)?;
        thread::sleep(ASSIGNMENT_INTERVAL);
        (1..HEARTBEATS).try_for_each(|_| heartbeat(&mut members))
    })?;
    let only_partition = |member: &ConsumerGroupHeartbeatRequest| match member.topic_partitions.as_deref() {
        Some([topic]) if topic.partitions.len() == 1 => Some(topic.partitions[0]),
        _ => None,
    };
    let shared = BTreeSet::from_iter(members.iter().filter_map(only_partition)).len();
    ensure!(shared == size, "only {shared} members have one partition of their own");
    members.iter_mut().for_each(|member| member.member_epoch = LEAVING);
    let left = cost_of(cluster, || heartbeat(&mut members))?;
    Ok(vec![
        Figure::seconds("brokers' CPU until each has its partition", joined.brokers.cpu_seconds, Target::Linear),
        Figure::seconds("brokers' CPU for all to leave", left.brokers.cpu_seconds, Target::Linear),
        Figure::mebibytes("peak RSS over the baseline", joined.brokers.added_mib, Target::None),
    ])
}
