//! How a follower reconciles its log with a new leader's.

use paceline_protocol::{LeaderEpoch, Offset};

use crate::stage::Stage;

#[test]
fn late_metadata_does_not_undo_a_newer_decision() {
    let mut stage = Stage::new();
    let old = stage.partition.clone();
    stage.elect(1, &[1, 2]);
    stage.tell(0, &old);
    assert!(!stage.hosts[0].replica.is_leader());
}

#[test]
fn restarted_follower_keeps_records_above_its_stale_high_watermark() {
    let mut stage = Stage::new();
    stage.write(2);
    stage.replicate(&[1, 2]);
    stage.restart(1);
    stage.commit(&[0, 1, 2]);
    stage.report(1);
    assert_eq!(stage.hosts[1].records, [1, 1]);
}

#[test]
fn quick_successive_failovers_take_several_rounds_and_leave_equal_logs() {
    let mut stage = Stage::new();
    for leader in [0, 1, 0, 1] {
        stage.elect(leader, &[0, 1]);
        stage.write(2);
    }
    assert_eq!(stage.hosts[0].records, [2, 2, 4, 4]);
    stage.replicate(&[0]);
    assert_eq!(stage.hosts[0].records, [3, 3, 5, 5]);
}

#[test]
fn diverging_follower_acknowledges_nothing_and_takes_no_high_watermark() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.elect(1, &[0, 1, 2]);
    stage.write(3);
    stage.replicate(&[2]);
    stage.report(0);
    assert_eq!(stage.high_watermark(), 0);
    stage.send(0, 10);
    assert_eq!((stage.hosts[0].end(), stage.hosts[0].high_watermark()), (0, 0));
}

#[test]
fn divergence_from_an_earlier_epoch_deletes_nothing() {
    let mut stage = Stage::new();
    stage.write(5);
    stage.elect(1, &[0, 1, 2]);
    stage.report(0);
    let stale = stage.take_response(0, 10).unwrap();
    stage.elect(0, &[0, 1, 2]);
    stage.replicate(&[1, 2]);
    stage.elect(2, &[0, 1, 2]);
    stage.report(0);
    stage.give_response(0, stale);
    assert_eq!(stage.hosts[0].end(), 5);
}

#[test]
fn acknowledgement_from_an_earlier_epoch_commits_nothing() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.send(1, 10);
    let stale = stage.take_report(1).unwrap();
    stage.elect(0, &[0, 1]);
    stage.report(1);
    assert!(!stage.give_report(1, stale));
    assert_eq!(stage.high_watermark(), 0);
}

#[test]
fn batch_from_a_later_epoch_is_not_appended() {
    let mut stage = Stage::new();
    stage.write(1);
    let (message, _) = stage.take_response(1, 10).unwrap();
    stage.give_response(1, (message, vec![2]));
    assert_eq!(stage.hosts[1].end(), 0);
}

#[test]
fn new_leader_notes_its_epoch_before_any_write() {
    let mut stage = Stage::new();
    stage.elect(1, &[0, 1, 2]);
    assert_eq!(stage.hosts[1].epochs.starts().last().map(|start| start.epoch), Some(LeaderEpoch(2)));
}

#[test]
fn follower_below_the_leaders_start_begins_again_there() {
    let mut stage = Stage::new();
    stage.elect(0, &[0, 1]);
    stage.write(5);
    stage.replicate(&[1]);
    stage.hosts[0].records.drain(..3);
    stage.hosts[0].start = 3;
    stage.replicate(&[2]);
    assert_eq!((stage.hosts[2].start, stage.hosts[2].end()), (3, 5));
}

#[test]
fn follower_begins_again_at_the_start_that_a_download_has_lowered_since_it_asked() {
    let mut stage = Stage::new();
    stage.elect(0, &[0, 1]);
    stage.write(5);
    stage.replicate(&[1]);
    let whole = stage.hosts[0].records.clone();
    (stage.hosts[0].start, stage.hosts[0].records) = (3, whole[3..].to_vec());
    stage.report(2);
    (stage.hosts[0].start, stage.hosts[0].records) = (0, whole);
    stage.replicate(&[2]);
    assert_eq!((stage.hosts[2].start, stage.hosts[2].end()), (0, 5));
}

#[test]
fn leader_that_began_again_lets_no_follower_keep_records_that_it_cannot_check() {
    let mut stage = Stage::new();
    stage.write(3);
    stage.elect(1, &[1, 2]);
    stage.write(4);
    (stage.hosts[1].start, stage.hosts[1].records) = (3, vec![2]);
    stage.hosts[1].epochs = Default::default();
    stage.hosts[1].epochs.assign(LeaderEpoch(2), Offset(3));
    stage.report(0);
    stage.send(0, 10);
    assert_eq!((stage.hosts[0].start, stage.hosts[0].end()), (3, 3));
}

#[test]
fn follower_that_began_again_copies_what_an_unclean_leader_wrote_below_its_start() {
    let mut stage = Stage::new();
    stage.write(2);
    stage.replicate(&[1, 2]);
    stage.partition.min_isr = 1;
    stage.elect(0, &[0]);
    stage.write(8);
    stage.input(0, &[], |replica, context, effects| replica.handle_deletion(context, Offset(10), effects));
    stage.report(2);
    stage.send(2, 10);
    assert_eq!((stage.hosts[2].start, stage.hosts[2].end()), (10, 10));

    stage.elect(1, &[1]);
    stage.write(13);
    stage.replicate(&[2]);
    assert_eq!((stage.hosts[2].start, stage.hosts[2].end()), (2, 15));
}
