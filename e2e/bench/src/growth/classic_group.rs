//! Rebalances of one classic group whose members each have a connection, beside writes that every broker replicates.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use paceline_records::Builder;
use paceline_wire::{ErrorCode, JoinGroupRequest, MetadataRequest, Str, SyncGroupRequest, SyncGroupRequestAssignment};

use super::Plan;
use super::connections::{Client, Connection, GROUP, check};
use super::figures::{Figure, Target};
use super::requests::{batch, check_produced, join, produce};
use super::usage::{cost_of, settle};
use crate::client::Topic;
use crate::cluster::Cluster;

pub const PLAN: Plan =
    Plan { unit: "members", sizes: &[200, 2000, 8000], settings: &["group.initial.rebalance.delay.ms=0"], measure };

const GROUP_ID: Str = Str::from_static("large");
const REBALANCES: i32 = 5;
const SESSION_TIMEOUT_MS: i32 = 120_000;
/// A sixth of the time after which a broker is fenced.
const LONGEST_WRITE_SECONDS: f64 = 0.5;

struct Member {
    id: Str,
    connection: Connection,
}

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let topic = Topic::create(&client.bootstrap, "beside", 3, &[])?;
    let coordinator = client.coordinator(GROUP, &GROUP_ID)?;
    settle(cluster)?;
    let before = leader_epochs(&mut client)?;
    let mut members = (0..size).map(|_| Member::invite(&coordinator)).collect::<Result<Vec<_>>>()?;
    let mut longest_wait = Duration::ZERO;
    let cost = cost_of(cluster, || {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let writer = scope.spawn(|| write_until(&mut client, &topic, &is_done));
            let rebalanced = (1..=REBALANCES).try_for_each(|generation| rebalance(&mut members, generation));
            is_done.store(true, Relaxed);
            longest_wait = writer.join().map_err(|_| anyhow!("the writer panicked"))??;
            rebalanced
        })
    })?;
    settle(cluster)?;
    let after = leader_epochs(&mut client)?;
    let moved = before.iter().filter(|(partition, epoch)| after.get(partition) != Some(epoch)).count();
    let rebalances = f64::from(REBALANCES);
    Ok(vec![
        Figure::seconds("brokers' CPU for a rebalance", cost.brokers.cpu_seconds / rebalances, Target::Linear),
        Figure::seconds("wall time of a rebalance", cost.wall_seconds / rebalances, Target::None),
        Figure::seconds("longest wait of a write", longest_wait.as_secs_f64(), Target::AtMost(LONGEST_WRITE_SECONDS)),
        Figure::new("new leader epochs", moved as f64, "partitions", Target::AtMost(0.0)),
    ])
}

impl Member {
    fn invite(coordinator: &str) -> Result<Self> {
        let mut connection = Connection::open(coordinator)?;
        let invited = connection.call(&join(&GROUP_ID, &Str::default(), SESSION_TIMEOUT_MS, Bytes::new()))?;
        ensure!(invited.error_code == ErrorCode::MEMBER_ID_REQUIRED, "a new member got {}", invited.error_code);
        Ok(Member { id: invited.member_id, connection })
    }
}

fn rebalance(members: &mut [Member], generation_id: i32) -> Result<()> {
    // A member whose subscription is unchanged would be answered from the last generation.
    let subscription = Bytes::from(format!("{generation_id:064}"));
    for Member { id, connection } in &mut *members {
        connection.send([&join(&GROUP_ID, id, SESSION_TIMEOUT_MS, subscription.clone())])?;
    }
    let assignment = |id: &Str| Bytes::from(format!("{id} in {generation_id}"));
    for Member { id, connection } in &mut *members {
        let joined = connection.receive::<JoinGroupRequest>()?;
        check(joined.error_code)?;
        ensure!(joined.generation_id == generation_id, "generation {} came for {generation_id}", joined.generation_id);
        let assignments = joined.members.into_iter().map(|member| SyncGroupRequestAssignment {
            assignment: assignment(&member.member_id),
            member_id: member.member_id,
        });
        let (group_id, member_id, assignments) = (GROUP_ID, id.clone(), assignments.collect());
        connection.send([&SyncGroupRequest {
            group_id,
            generation_id,
            member_id,
            assignments,
            ..Default::default()
        }])?;
    }
    members.iter_mut().try_for_each(|Member { id, connection }| {
        let synced = connection.receive::<SyncGroupRequest>()?;
        check(synced.error_code)?;
        ensure!(synced.assignment == assignment(id), "{id} did not get its assignment");
        Ok(())
    })
}

/// Writes to each partition in turn, and returns the longest wait.
fn write_until(client: &mut Client, topic: &Topic, is_done: &AtomicBool) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    for (index, leader) in (0..).zip(&topic.leaders).cycle() {
        let sent_at = Instant::now();
        check_produced(&client.call(leader, &produce(&topic.name, [index], &batch(Builder::new(), b"value")))?)?;
        longest = longest.max(sent_at.elapsed());
        if is_done.load(Relaxed) {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(longest)
}

fn leader_epochs(client: &mut Client) -> Result<BTreeMap<(Option<Str>, i32), i32>> {
    let topics = client.call_any(&MetadataRequest { topics: None, ..Default::default() })?.topics;
    let epochs = topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|partition| ((topic.name.clone(), partition.partition_index), partition.leader_epoch))
    });
    Ok(epochs.collect())
}
