//! Followers that may have missed a tombstone or a marker.

use paceline_protocol::Offset;
use paceline_protocol::epochs::Purged;
use paceline_protocol::metadata::BrokerState;

use crate::stage::{Stage, id};

/// Broker 2 has 2 of 10 records, and is out of the ISR.
fn with_laggard() -> Stage {
    let mut stage = Stage::new();
    stage.write(2);
    stage.replicate(&[1, 2, 1]);
    stage.commit(&[0, 1]);
    stage.write(8);
    stage.replicate(&[1]);
    stage
}

fn purge(stage: &mut Stage, to: i64) {
    stage.hosts[0].purged = Purged { to: Offset(to), version: stage.hosts[0].purged.version + 1 };
}

fn needed_from(stage: &mut Stage) -> i64 {
    stage.input(0, &[], |replica, context, _| replica.needed_from(context)).0
}

fn copy(stage: &mut Stage, until_end: i64) {
    while stage.hosts[2].end() != until_end {
        assert!(stage.report(2) | stage.send(2, 1));
    }
}

#[test]
fn follower_begins_again_only_if_it_ends_before_a_purge() {
    for (purged_to, restarts) in [(2, 0), (3, 1)] {
        let mut stage = with_laggard();
        purge(&mut stage, purged_to);
        stage.replicate(&[2]);
        assert_eq!((stage.hosts[2].restarts, stage.hosts[2].end()), (restarts, 10));
    }
}

#[test]
fn refill_outlasts_a_broken_link_but_not_another_purge_or_a_restart() {
    type Interruption = fn(&mut Stage);
    let interruptions: [(Interruption, usize); 3] = [
        (|stage| stage.input(2, &[], |replica, context, effects| replica.handle_link_down(context, id(0), effects)), 1),
        (|stage| purge(stage, 8), 2),
        (
            |stage| {
                stage.restart(2);
                stage.commit(&[0, 1]);
            },
            2,
        ),
    ];
    for (interrupt, restarts) in interruptions {
        let mut stage = with_laggard();
        purge(&mut stage, 8);
        copy(&mut stage, 4);
        interrupt(&mut stage);
        stage.replicate(&[2]);
        assert_eq!((stage.hosts[2].restarts, stage.hosts[2].end()), (restarts, 10));
    }
}

#[test]
fn follower_at_the_leaders_start_begins_again_if_it_waits_for_a_marker() {
    for has_open_transactions in [false, true] {
        let mut stage = with_laggard();
        stage.input(0, &[], |replica, context, effects| replica.handle_deletion(context, Offset(2), effects));
        purge(&mut stage, 8);
        stage.hosts[2].has_open_transactions = has_open_transactions;
        stage.input(2, &[], |replica, context, effects| replica.handle_link_down(context, id(0), effects));
        stage.replicate(&[2]);
        assert_eq!(stage.hosts[2].restarts, usize::from(has_open_transactions));
    }
}

#[test]
fn follower_that_gives_up_committed_records_gives_up_its_rank() {
    let mut stage = with_laggard();
    stage.tick();
    stage.send(2, 0);
    assert_eq!(stage.hosts[2].high_watermark(), 2);
    purge(&mut stage, 8);
    stage.send(2, 1);
    assert_eq!((stage.hosts[2].end(), stage.hosts[2].epochs.rank(Offset(0))), (0, None));
}

#[test]
fn purges_wait_for_a_follower_that_copies_and_not_for_one_that_is_dead_or_stuck() {
    let mut stage = with_laggard();
    assert_eq!(needed_from(&mut stage), 2);
    purge(&mut stage, 8);
    copy(&mut stage, 4);
    assert_eq!(needed_from(&mut stage), 0);

    let set_state = |stage: &mut Stage, state| {
        stage.metadata.brokers.get_mut(&id(2)).unwrap().state = state;
        stage.commit(&[0, 1]);
    };
    set_state(&mut stage, BrokerState::Fenced);
    assert_eq!(needed_from(&mut stage), 10);
    set_state(&mut stage, BrokerState::Active);
    assert_eq!(needed_from(&mut stage), 0);
    stage.wait_ms(5 * 60 * 1000);
    assert_eq!(needed_from(&mut stage), 10);
}

#[test]
fn follower_keeps_its_log_until_its_damaged_leader_is_repaired() {
    let mut stage = with_laggard();
    purge(&mut stage, 8);
    for (is_damaged, end) in [(true, 2), (false, 10)] {
        stage.hosts[0].is_damaged = is_damaged;
        stage.replicate(&[2]);
        assert_eq!(stage.hosts[2].end(), end);
    }
}

#[test]
fn gap_that_a_mirror_has_copied_does_not_empty_an_in_sync_follower() {
    for (copies_gaps, restarts) in [(true, 0), (false, 1)] {
        let mut stage = Stage::with(paceline_replica::Settings { copies_gaps, ..Default::default() });
        stage.write(2);
        stage.replicate(&[1, 2, 1]);
        stage.write(8);
        purge(&mut stage, 10);
        stage.replicate(&[2]);
        assert_eq!((stage.hosts[2].restarts, stage.hosts[2].end()), (restarts, 10));
    }
}
