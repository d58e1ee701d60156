//! Planned changes of leader.

use paceline_protocol::LeaderEpoch;
use paceline_replica::Admission;

use crate::stage::{Stage, id};

fn append(await_commit: bool) -> Admission {
    Admission::Append { epoch: LeaderEpoch(1), await_commit }
}

#[test]
fn successor_is_named_only_once_it_has_the_whole_log() {
    let mut stage = Stage::new();
    stage.write(3);
    stage.hand_over(1);
    assert_eq!(stage.admit(false), Admission::Hold);
    stage.replicate(&[2]);
    stage.wait_ms(200);
    assert_eq!(stage.requests, []);
    stage.replicate(&[1]);
    assert_eq!(stage.requests[0].successor, Some(id(1)));
    assert_eq!(stage.admit(false), Admission::Hold);
}

#[test]
fn leader_gives_up_on_a_slow_successor_and_is_not_held_again_at_once() {
    let mut stage = Stage::new();
    stage.write(3);
    stage.hand_over(1);
    stage.wait_ms(300);
    stage.hand_over(1);
    assert_eq!(stage.admit(false), append(false));
}

#[test]
fn while_the_outcome_is_unknown_acks_1_waits_for_the_commit() {
    let mut stage = Stage::new();
    stage.hand_over(1);
    stage.wait_ms(300);
    assert_eq!(stage.admit(false), append(true));
    stage.commit(&[0, 1, 2]);
    assert_eq!(stage.admit(false), append(false));
}
