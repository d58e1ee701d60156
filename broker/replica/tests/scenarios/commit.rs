//! When the high watermark moves, and what writers and readers are told.

use paceline_protocol::{LeaderEpoch, Offset};
use paceline_replica::{Admission, CommitStatus, Settings};

use crate::stage::{Stage, members};

#[test]
fn write_commits_only_when_the_whole_isr_has_it() {
    let mut stage = Stage::new();
    stage.write(3);
    stage.replicate(&[1]);
    assert_eq!(stage.hosts[0].replica.commit_status(LeaderEpoch(1), Offset(3)), CommitStatus::Pending);
    stage.replicate(&[2]);
    assert_eq!(stage.hosts[0].replica.commit_status(LeaderEpoch(1), Offset(3)), CommitStatus::Committed);
}

#[test]
fn pending_removal_still_counts_and_is_repeated_until_settled() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.replicate(&[1]);
    stage.wait_ms(4100);
    assert_eq!(stage.requests.len(), 3);
    assert!(stage.requests.iter().all(|request| members(request) == [0, 1]));
    assert_eq!(stage.high_watermark(), 0);
    stage.commit(&[0, 1]);
    assert_eq!(stage.high_watermark(), 1);
}

#[test]
fn pending_addition_counts_however_long_its_outcome_is_unknown() {
    let mut stage = Stage::new();
    stage.commit(&[0, 1]);
    assert_eq!(members(&stage.requests[0]), [0, 1, 2]);
    stage.write(1);
    stage.replicate(&[1]);
    stage.wait_ms(60_000);
    assert_eq!(stage.high_watermark(), 0);
    stage.commit(&[0, 1]);
    assert_eq!(stage.high_watermark(), 1);
}

#[test]
fn below_min_isr_nothing_commits_and_acks_all_is_refused() {
    let mut stage = Stage::new();
    stage.elect(0, &[0]);
    assert_eq!(stage.admit(true), Admission::NotEnoughReplicas);
    stage.write(1);
    assert_eq!(stage.high_watermark(), 0);
    assert_eq!(stage.hosts[0].replica.commit_status(LeaderEpoch(2), Offset(1)), CommitStatus::NotEnoughReplicas);
}

#[test]
fn waiting_write_ends_with_its_epoch_even_if_the_same_broker_leads_again() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.elect(0, &[0, 1, 2]);
    stage.replicate(&[1, 2]);
    assert_eq!(stage.hosts[0].replica.commit_status(LeaderEpoch(1), Offset(1)), CommitStatus::NotLeader);
}

#[test]
fn new_leader_names_no_latest_offset_until_it_has_committed_up_to_its_start() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.replicate(&[1, 2]);
    stage.elect(1, &[0, 1, 2]);
    assert_eq!(stage.hosts[1].replica.latest_offset(), None);
    stage.replicate(&[0, 2]);
    assert_eq!(stage.hosts[1].replica.latest_offset(), Some(Offset(5)));
}

#[test]
fn replicas_that_commit_a_predecessors_records_have_saved_the_new_rank() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.replicate(&[1]);
    stage.elect(1, &[1, 2]);
    stage.report(2);
    stage.send(2, 3);
    stage.report(2);
    assert_eq!(stage.high_watermark(), 0);
    stage.replicate(&[2]);
    assert_eq!(stage.high_watermark(), 5);
    for broker in [1, 2] {
        assert_eq!(stage.hosts[broker].saved_epochs.rank(Offset(5)), Some(LeaderEpoch(2)));
    }
}

#[test]
fn with_sync_before_ack_every_replica_must_have_synced() {
    for last in 0..3 {
        let mut stage = Stage::with(Settings { sync_before_ack: true, ..Settings::default() });
        stage.write(1);
        stage.replicate(&[1, 2]);
        (0..3).filter(|broker| *broker != last).for_each(|broker| stage.sync(broker));
        stage.replicate(&[1, 2]);
        assert_eq!(stage.high_watermark(), 0);
        stage.sync(last);
        stage.replicate(&[1, 2]);
        assert_eq!(stage.high_watermark(), 1);
    }
}

#[test]
fn follower_with_readers_hears_of_commits_at_once_and_others_within_a_tick() {
    let mut stage = Stage::new();
    stage.hosts[1].replica.handle_reader();
    stage.write(1);
    stage.replicate(&[1, 2, 1]);
    assert_eq!([stage.hosts[1].high_watermark(), stage.hosts[2].high_watermark()], [1, 0]);
    stage.wait_ms(100);
    stage.replicate(&[2]);
    assert_eq!(stage.hosts[2].high_watermark(), 1);
    stage.wait_ms(100);
    assert!(stage.hosts.iter().all(|host| !host.replica.needs_ticks()));
}

#[test]
fn follower_outside_the_isr_serves_no_reads() {
    let mut stage = Stage::new();
    stage.commit(&[0, 1]);
    assert_eq!([1, 2].map(|broker| stage.hosts[broker].replica.serves_reads()), [true, false]);
}

#[test]
fn deletion_is_done_only_when_every_possible_leader_has_saved_it() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.replicate(&[1, 2]);
    stage.hosts[0].records.drain(..3);
    stage.hosts[0].start = 3;
    let low_watermark = |stage: &mut Stage| stage.input(0, &[], |replica, context, _| replica.low_watermark(context));
    stage.replicate(&[1]);
    assert_eq!(low_watermark(&mut stage), Some(Offset(0)));
    stage.replicate(&[2]);
    assert_eq!(low_watermark(&mut stage), Some(Offset(3)));
}

#[test]
fn replicas_tell_the_controller_of_deletions_but_not_of_their_own_retention() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.replicate(&[1, 2]);
    stage.input(0, &[], |replica, context, effects| replica.handle_deletion(context, Offset(2), effects));
    stage.replicate(&[1]);
    stage.hosts[2].records.drain(..4);
    stage.hosts[2].start = 4;
    let told = [0, 1, 2].map(|host| stage.input(host, &[], |replica, context, _| replica.log_end(context)?.deletion));
    assert_eq!(told.map(|deletion| deletion.map(|deletion| deletion.offset.0)), [Some(2), Some(2), None]);
}

#[test]
fn new_leader_applies_a_missed_deletion_but_not_to_records_of_a_later_epoch() {
    for (below, start) in [(3, 3), (8, 5)] {
        let mut stage = Stage::new();
        stage.write(5);
        stage.replicate(&[1, 2]);
        stage.elect(1, &[0, 1, 2]);
        stage.write(5);
        stage.replicate(&[0, 2]);
        let deletion = paceline_protocol::epochs::EpochOffset { epoch: LeaderEpoch(1), offset: Offset(below) };
        stage.partition.missed_deletion = Some(Box::new(deletion));
        stage.elect(2, &[2]);
        assert_eq!(stage.hosts[2].start, start);
    }
}

#[test]
fn write_that_committed_just_before_a_handoff_is_still_reported_as_committed() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.replicate(&[1, 2]);
    stage.elect(1, &[0, 1, 2]);
    assert_eq!(stage.hosts[0].replica.commit_status(LeaderEpoch(1), Offset(1)), CommitStatus::Committed);
}

#[test]
fn with_sync_before_ack_a_new_leader_commits_nothing_until_its_epochs_start_is_synced() {
    let mut stage = Stage::with(Settings { sync_before_ack: true, ..Settings::default() });
    stage.write(5);
    stage.replicate(&[1, 2]);
    stage.elect(1, &[1, 2]);
    stage.hosts[2].synced = 3;
    stage.sync(1);
    stage.replicate(&[2]);
    assert_eq!(stage.high_watermark(), 0);
}
