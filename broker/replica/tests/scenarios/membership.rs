//! Who leaves the ISR and who joins it.

use std::time::Duration;

use paceline_protocol::BrokerEpoch;
use paceline_protocol::metadata::BrokerState;

use crate::stage::{Stage, id, members};

/// Broker 2 is outside the ISR and 100 records behind.
fn with_straggler() -> Stage {
    let mut stage = Stage::new();
    stage.elect(0, &[0, 1]);
    stage.write(100);
    stage.replicate(&[1]);
    stage
}

#[test]
fn follower_at_a_stale_high_watermark_does_not_join_below_the_epoch_start() {
    let mut stage = with_straggler();
    stage.elect(1, &[0, 1]);
    stage.report(2);
    stage.send(2, 50);
    stage.report(2);
    assert_eq!((stage.high_watermark(), stage.requests.len()), (0, 0));
    stage.replicate(&[2]);
    assert_eq!(members(&stage.requests[0]), [0, 1, 2]);
}

#[test]
fn follower_that_is_always_one_round_behind_joins_because_commits_wait_for_it() {
    let mut stage = with_straggler();
    stage.report(2);
    for _ in 0..3 {
        stage.send(2, usize::MAX);
        stage.write(1);
        stage.replicate(&[1]);
        stage.wait_ms(50);
        stage.report(2);
    }
    assert_eq!(members(&stage.requests[0]), [0, 1, 2]);
}

#[test]
fn follower_that_still_holds_deleted_records_does_not_join() {
    let mut stage = with_straggler();
    stage.report(2);
    stage.send(2, usize::MAX);
    stage.hosts[0].records.drain(..40);
    stage.hosts[0].start = 40;
    stage.log_changed(0);
    stage.report(2);
    assert_eq!(stage.requests, []);
    stage.replicate(&[2]);
    assert_eq!((stage.hosts[2].start, members(&stage.requests[0])), (40, vec![0, 1, 2]));
}

#[test]
fn commits_stop_waiting_for_a_joiner_that_stalls() {
    let mut stage = with_straggler();
    stage.report(2);
    stage.send(2, usize::MAX);
    stage.write(1);
    stage.replicate(&[1]);
    stage.report(2);
    stage.write(1);
    stage.replicate(&[1]);
    assert_eq!(stage.high_watermark(), 101);
    stage.wait_ms(3000);
    assert_eq!(stage.high_watermark(), 102);
}

#[test]
fn throttled_follower_is_sent_two_runs_ahead_and_holds_up_no_commit() {
    let mut stage = with_straggler();
    stage.throttled.push(id(2));
    stage.commit(&[0, 1]);
    stage.report(2);
    stage.send(2, 10);
    stage.report(2);
    assert_eq!([(); 3].map(|()| stage.send(2, 10)), [true, true, false]);
    stage.write(1);
    stage.replicate(&[1]);
    assert_eq!(stage.high_watermark(), 101);
}

#[test]
fn throttle_does_not_slow_a_follower_in_the_isr() {
    let mut stage = Stage::new();
    stage.throttled.push(id(2));
    stage.commit(&[0, 1, 2]);
    stage.write(1);
    stage.replicate(&[1, 2]);
    stage.write(100);
    assert_eq!([(); 4].map(|()| stage.send(2, 10)), [true; 4]);
}

#[test]
fn idle_followers_and_those_one_round_behind_stay_in_sync() {
    let mut stage = Stage::new();
    stage.wait_ms(100_000);
    for _ in 0..100 {
        stage.write(1);
        stage.wait_ms(1000);
        for follower in [1, 2] {
            stage.report(follower);
            stage.send(follower, usize::MAX);
        }
    }
    assert_eq!(stage.requests, []);
}

#[test]
fn follower_that_falls_ever_further_behind_is_dropped_after_the_lag_time() {
    let mut stage = Stage::new();
    stage.write(1000);
    for second in 0..31 {
        assert_eq!(stage.requests, [], "at second {second}");
        stage.replicate(&[1]);
        stage.send(2, 1);
        stage.report(2);
        stage.wait_ms(1000);
    }
    assert_eq!(members(&stage.requests[0]), [0, 1]);
}

#[test]
fn stalled_followers_are_not_dropped_early_below_min_isr() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.wait_ms(30_000);
    assert_eq!(stage.requests, []);
    stage.wait_ms(100);
    assert_eq!(members(&stage.requests[0]), [0]);
    stage.commit(&[0]);
    assert_eq!(stage.requests, [], "they hold all that is committed, but are still stalled");
}

#[test]
fn leaders_own_pause_does_not_count_against_a_follower() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.replicate(&[1]);
    stage.now = stage.now + Duration::from_secs(60);
    stage.tick();
    assert_eq!(stage.requests, []);
}

#[test]
fn fenced_follower_does_not_join() {
    let mut stage = with_straggler();
    stage.metadata.brokers.get_mut(&id(2)).unwrap().state = BrokerState::Fenced;
    stage.commit(&[0, 1]);
    stage.replicate(&[2]);
    assert_eq!(stage.requests, []);
}

#[test]
fn follower_that_restarts_empty_is_not_admitted_by_what_it_said_before() {
    let mut stage = Stage::new();
    stage.write(1);
    stage.replicate(&[1, 2]);
    stage.restart(2);
    stage.hosts[2].records.clear();
    stage.commit(&[0, 1]);
    assert_eq!(stage.requests, []);
    stage.replicate(&[2]);
    assert_eq!(stage.requests[0].isr[2], (id(2), Some(BrokerEpoch(1))));
}

#[test]
fn member_that_comes_back_empty_does_not_join_at_a_new_leaders_stale_high_watermark() {
    let mut stage = Stage::new();
    stage.write(100);
    stage.replicate(&[1, 2]);
    stage.elect(1, &[0, 1, 2]);
    stage.restart(2);
    stage.hosts[2].records.clear();
    stage.commit(&[0, 1]);
    stage.report(2);
    stage.send(2, 50);
    stage.report(2);
    assert_eq!((stage.high_watermark(), stage.requests.len()), (0, 0));
    stage.replicate(&[2]);
    assert_eq!(members(&stage.requests[0]), [0, 1, 2]);
}
