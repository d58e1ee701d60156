//! Many groups, and many transactional IDs.

use anyhow::{Result, ensure};
use paceline_wire::{DeleteGroupsRequest, ErrorCode, ListGroupsRequest, ListTransactionsRequest, Str};

use super::Plan;
use super::connections::{Client, GROUP, TRANSACTION, check};
use super::figures::{Figure, Target};
use super::requests::{check_committed, commit, init_producer};
use super::usage::{Cost, cost_of};
use crate::client::{Topic, patiently};
use crate::cluster::Cluster;

pub const GROUPS: Plan = Plan { unit: "groups", sizes: &[10_000, 100_000], settings: &[], measure: groups };
pub const TRANSACTIONAL_IDS: Plan =
    Plan { unit: "IDs", sizes: &[10_000, 100_000], settings: &[], measure: transactional_ids };

fn names(count: usize) -> Vec<Str> {
    (0..count).map(|number| format!("name-{number}").into()).collect()
}

fn figures(cost: &Cost) -> Vec<Figure> {
    vec![
        Figure::seconds("brokers' CPU", cost.brokers.cpu_seconds, Target::Linear),
        Figure::mebibytes("peak RSS over the baseline", cost.brokers.added_mib, Target::Linear),
    ]
}

fn groups(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let (mut client, names) = (Client::new(cluster.address(0)), names(size));
    let topic = Topic::create(&client.bootstrap, "consumed", 3, &[])?;
    let coordinators = client.coordinators(GROUP, &names)?;
    let brokers = [0, 1, 2].map(|broker| cluster.address(broker));
    let cost = cost_of(cluster, || {
        let commits = coordinators.iter().zip(names.iter().map(|name| commit(name, &topic.name, 1, 0)));
        client.call_all(commits)?.iter().try_for_each(check_committed)?;
        let lists = client.call_all(brokers.iter().map(|broker| (broker, ListGroupsRequest::default())))?;
        let deletions = lists.into_iter().map(|list| DeleteGroupsRequest {
            groups_names: list.groups.into_iter().map(|group| group.group_id).collect(),
        });
        let answers = client.call_all(brokers.iter().zip(deletions))?;
        let deleted = answers.iter().flat_map(|answer| &answer.results).filter(|it| it.error_code.is_ok()).count();
        ensure!(deleted == size, "{deleted} groups were listed and deleted");
        Ok(())
    })?;
    Ok(figures(&cost))
}

fn transactional_ids(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let (mut client, names) = (Client::new(cluster.address(0)), names(size));
    let coordinators = client.coordinators(TRANSACTION, &names)?;
    let brokers = [0, 1, 2].map(|broker| cluster.address(broker));
    let cost = cost_of(cluster, || {
        let starts = || coordinators.iter().zip(names.iter().map(|name| init_producer(Some(name.clone()))));
        for ((coordinator, request), answer) in starts().zip(client.call_all(starts())?) {
            match answer.error_code {
                // The broker waits for its next block of producer IDs.
                ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => {
                    patiently(|| check(client.call(coordinator, &request)?.error_code))?;
                }
                code => check(code)?,
            }
        }
        let lists = client.call_all(brokers.iter().map(|broker| (broker, ListTransactionsRequest::default())))?;
        let listed: usize = lists.iter().map(|list| list.transaction_states.len()).sum();
        ensure!(listed == size, "{listed} IDs are listed");
        Ok(())
    })?;
    Ok(figures(&cost))
}
