//! Groups that come, commit offsets and go. Every other one has a new name, and in every third the member goes silent
//! instead of leaving.

use anyhow::{Result, ensure};
use bytes::Bytes;
use paceline_wire::{
    ConsumerGroupHeartbeatRequest, ErrorCode, HeartbeatRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, Str, SyncGroupRequest, SyncGroupRequestAssignment,
};

use super::workload::{PARTITIONS, Round};
use crate::growth::connections::{GROUP, check};
use crate::growth::requests::{check_committed, commit, join, subscribe};

const SESSION_TIMEOUT_MS: i32 = 10_000;
/// So that a name comes again only once a silent member's session of 45 s has ended.
const LASTING_NAMES: u64 = 200;
const LEAVING: i32 = -1;

/// The round's group, and its coordinator.
fn find(round: &mut Round, protocol: &str) -> Result<(Str, String)> {
    let number = if round.number.is_multiple_of(2) { round.number % LASTING_NAMES } else { round.number };
    let group = Str::from(format!("{protocol}-{number}"));
    round.client.coordinator(GROUP, &group).map(|coordinator| (group, coordinator))
}

fn leaves(round: &Round) -> bool {
    !round.number.is_multiple_of(3)
}

fn commit_as(round: &mut Round, coordinator: &str, group: &Str, member_id: &Str, epoch: i32) -> Result<()> {
    let request = commit(group, &round.topics.plain.name, PARTITIONS, round.number as i64);
    let request = OffsetCommitRequest { member_id: member_id.clone(), generation_id_or_member_epoch: epoch, ..request };
    check_committed(&round.client.call(coordinator, &request)?)
}

pub fn classic(round: &mut Round) -> Result<()> {
    let (group_id, coordinator) = find(round, "classic")?;
    let mut join_as =
        |id: &Str| round.client.call(&coordinator, &join(&group_id, id, SESSION_TIMEOUT_MS, Bytes::from(vec![0; 64])));
    let JoinGroupResponse { error_code, member_id, .. } = join_as(&Str::default())?;
    ensure!(error_code == ErrorCode::MEMBER_ID_REQUIRED, "a new member got {error_code}");
    let joined = join_as(&member_id)?;
    check(joined.error_code)?;
    let generation_id = joined.generation_id;
    let sync = SyncGroupRequest {
        group_id: group_id.clone(),
        generation_id,
        member_id: member_id.clone(),
        assignments: vec![SyncGroupRequestAssignment { member_id: member_id.clone(), assignment: vec![0; 64].into() }],
        ..Default::default()
    };
    check(round.client.call(&coordinator, &sync)?.error_code)?;
    let heartbeat =
        HeartbeatRequest { group_id: sync.group_id, generation_id, member_id: sync.member_id, group_instance_id: None };
    check(round.client.call(&coordinator, &heartbeat)?.error_code)?;
    commit_as(round, &coordinator, &group_id, &member_id, generation_id)?;
    if leaves(round) {
        check(
            round.client.call(&coordinator, &LeaveGroupRequest { group_id, member_id, members: vec![] })?.error_code,
        )?;
    }
    Ok(())
}

pub fn consumer(round: &mut Round) -> Result<()> {
    let (group, coordinator) = find(round, "consumer")?;
    let heartbeat = subscribe(&group, format!("member-{}", round.number).into(), &round.topics.plain.name);
    let joined = round.client.call(&coordinator, &heartbeat)?;
    check(joined.error_code)?;
    commit_as(round, &coordinator, &group, &heartbeat.member_id, joined.member_epoch)?;
    if leaves(round) {
        let leave = ConsumerGroupHeartbeatRequest { member_epoch: LEAVING, ..heartbeat };
        check(round.client.call(&coordinator, &leave)?.error_code)?;
    }
    Ok(())
}
