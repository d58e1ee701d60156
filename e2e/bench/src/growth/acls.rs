//! Creating, listing and deleting ACLs, each in one request.

use anyhow::{Result, ensure};
use paceline_wire::{AclCreation, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::Plan;
use super::connections::{Client, check};
use super::figures::{Figure, Target};
use super::usage::cost_of;
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "ACLs", sizes: &[4000, 40_000], settings: &[], measure };

const ANY: i8 = 1;
const TOPIC: i8 = 2;
const READ: i8 = 3;
const ALLOW: i8 = 3;
const FOR_EACH_USER: usize = 10;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let acl = |number| AclCreation {
        resource_type: TOPIC,
        resource_name: format!("topic-{number}").into(),
        principal: format!("User:user-{}", number / FOR_EACH_USER).into(),
        host: "*".into(),
        operation: READ,
        permission_type: ALLOW,
        ..Default::default()
    };
    let created = cost_of(cluster, || {
        let answer = client.call_any(&CreateAclsRequest { creations: (0..size).map(acl).collect() })?;
        answer.results.iter().try_for_each(|result| check(result.error_code))
    })?;
    let all =
        DescribeAclsRequest { resource_type_filter: ANY, operation: ANY, permission_type: ANY, ..Default::default() };
    let deleted = cost_of(cluster, || {
        let listed = client.call_any(&all)?.resources.len();
        let answer = client.call_any(&DeleteAclsRequest { filters: vec![all] })?;
        let matched = answer.filter_results.iter().flat_map(|result| &result.matching_acls);
        let deleted = matched.filter(|acl| acl.error_code.is_ok()).count();
        ensure!((listed, deleted) == (size, size), "{listed} ACLs were listed, and {deleted} deleted");
        Ok(())
    })?;
    Ok(vec![
        Figure::seconds("creating: brokers' CPU", created.brokers.cpu_seconds, Target::Linear),
        Figure::seconds("creating: controller's CPU", created.controller.cpu_seconds, Target::Linear),
        Figure::seconds("listing and deleting: CPU of all", deleted.cpu_seconds(), Target::Linear),
    ])
}
