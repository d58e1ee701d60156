use paceline_protocol::TopicId;
use paceline_protocol::transactions::{LogState, OpenTransaction, Outcome, Position};

use super::*;
use crate::tests::at;

const OLD: bool = false;
const NEW: bool = true;

fn orders() -> TopicPartition {
    ("orders".into(), 0)
}

fn coordinator() -> Transactions {
    let mut coordinator = Transactions::new(Arc::default(), LeaderEpoch(0), None);
    (100..104).rev().for_each(|id| coordinator.handle_producer_id(id));
    coordinator
}

/// A coordinator with one open transaction, whose timeout is a minute.
fn ongoing() -> (Transactions, Producer) {
    let mut coordinator = coordinator();
    let producer = coordinator.handle_init("job", 60_000, None, at(0)).unwrap();
    coordinator.handle_add("job", producer, &[orders()], at(0)).unwrap();
    (coordinator, producer)
}

fn fail_over(mut old: Transactions) -> Transactions {
    old.writes = std::iter::from_fn(|| old.poll_write()).collect();
    let mut new = Transactions::new(Arc::default(), LeaderEpoch(0), None);
    for (key, value) in old.writes.iter().flat_map(|write| &write.records) {
        new.replay(None, key, value.as_deref(), at(0)).unwrap();
    }
    new.writes = old.writes;
    new.handle_loaded();
    new
}

fn verify(coordinator: &mut Transactions, producer: Producer, partition: &TopicPartition) -> Result<(), ErrorCode> {
    let write = Verification { transactional_id: "job", producer, partition, adds_partition: false, log: None };
    coordinator.handle_verification(&write, at(0)).map(drop)
}

fn write_markers(coordinator: &mut Transactions) -> Ending {
    let ending = coordinator.poll_ending().unwrap();
    assert_eq!(coordinator.poll_ending(), None);
    coordinator.handle_marked("job", &[(orders(), position(1, 8))].into(), at(0));
    ending
}

#[test]
fn decided_transaction_is_completed_by_the_next_coordinator() {
    let (mut coordinator, producer) = ongoing();
    assert_eq!(coordinator.handle_end("job", producer, true, OLD, at(0)), Ok(producer));
    let mut coordinator = fail_over(coordinator);
    assert_eq!(coordinator.handle_add("job", producer, &[orders()], at(0)), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    assert_eq!(coordinator.handle_end("job", producer, false, OLD, at(0)), Err(ErrorCode::INVALID_TXN_STATE));
    let ending = write_markers(&mut coordinator);
    assert_eq!(
        (ending.commit, ending.producer, ending.partitions.into_keys().collect()),
        (true, producer, vec![orders()])
    );
    assert_eq!(coordinator.handle_end("job", producer, true, OLD, at(0)), Ok(producer));
    assert_eq!(fail_over(coordinator).poll_ending(), None);
}

#[test]
fn partitions_that_writes_add_in_a_row_share_one_record() {
    let mut coordinator = coordinator();
    let producer = coordinator.handle_init("job", 60_000, None, at(0)).unwrap();
    coordinator.poll_write().unwrap();
    for index in 0..100 {
        let partition = &("orders".into(), index);
        let write = Verification { transactional_id: "job", producer, partition, adds_partition: true, log: None };
        coordinator.handle_verification(&write, at(0)).unwrap();
        assert!(coordinator.has_only_deferred_writes());
    }
    let loaded = fail_over(coordinator);
    assert_eq!(loaded.writes.len(), 1);
    assert_eq!(loaded.describe("job").unwrap().topics[0].partitions, Vec::from_iter(0..100));
}

#[test]
fn older_clients_late_write_fails_verification() {
    let (mut coordinator, producer) = ongoing();
    assert_eq!(verify(&mut coordinator, producer, &orders()), Ok(()));
    assert_eq!(verify(&mut coordinator, producer, &("orders".into(), 1)), Err(ErrorCode::INVALID_TXN_STATE));
    coordinator.handle_end("job", producer, false, OLD, at(0)).unwrap();
    assert_eq!(verify(&mut coordinator, producer, &orders()), Err(ErrorCode::INVALID_TXN_STATE));
    write_markers(&mut coordinator);
    assert_eq!(verify(&mut coordinator, producer, &orders()), Err(ErrorCode::INVALID_TXN_STATE));
}

#[test]
fn newer_clients_late_requests_cannot_touch_the_next_transaction() {
    let (mut coordinator, first) = ongoing();
    let second = coordinator.handle_end("job", first, true, NEW, at(0)).unwrap();
    assert_eq!(second, Producer { epoch: first.epoch + 1, ..first });
    assert_eq!(write_markers(&mut coordinator).producer, second);
    let mut coordinator = fail_over(coordinator);
    assert_eq!(coordinator.handle_end("job", first, true, NEW, at(0)), Ok(second));
    assert_eq!(coordinator.handle_add("job", first, &[orders()], at(0)), Err(ErrorCode::PRODUCER_FENCED));
    coordinator.handle_add("job", second, &[orders()], at(0)).unwrap();
    assert_eq!(coordinator.handle_end("job", first, true, NEW, at(0)), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(coordinator.poll_ending(), None);
}

#[test]
fn newer_client_may_abort_but_not_commit_without_a_transaction() {
    let mut coordinator = coordinator();
    let producer = coordinator.handle_init("job", 60_000, None, at(0)).unwrap();
    assert_eq!(coordinator.handle_end("job", producer, true, NEW, at(0)), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(coordinator.handle_end("job", producer, false, OLD, at(0)), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(coordinator.handle_end("job", producer, false, NEW, at(0)).unwrap().epoch, 1);
}

#[test]
fn new_instance_aborts_and_fences_its_predecessor() {
    let (mut coordinator, zombie) = ongoing();
    assert_eq!(coordinator.handle_init("job", 60_000, None, at(0)), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    let ending = write_markers(&mut coordinator);
    assert!(!ending.commit && ending.producer.epoch > zombie.epoch);
    for _ in 0..2 {
        for protocol in [OLD, NEW] {
            assert_eq!(coordinator.handle_end("job", zombie, false, protocol, at(0)), Err(ErrorCode::PRODUCER_FENCED));
        }
        assert_eq!(coordinator.handle_init("job", 60_000, Some(zombie), at(0)), Err(ErrorCode::PRODUCER_FENCED));
        assert!(coordinator.handle_init("job", 60_000, None, at(0)).unwrap().epoch > ending.producer.epoch);
    }
}

#[test]
fn timed_out_transaction_is_aborted_and_its_producer_can_start_over() {
    let (coordinator, producer) = ongoing();
    let mut coordinator = fail_over(coordinator);
    coordinator.handle_tick(at(50_000));
    assert_eq!(coordinator.poll_ending(), None);
    coordinator.handle_tick(at(60_001));
    assert!(!write_markers(&mut coordinator).commit);
    assert_eq!(coordinator.handle_end("job", producer, true, OLD, at(0)), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(coordinator.handle_end("job", producer, true, NEW, at(0)), Err(ErrorCode::PRODUCER_FENCED));
    let next = coordinator.handle_init("job", 60_000, Some(producer), at(0)).unwrap();
    assert!(next.epoch > producer.epoch);
    assert_eq!(coordinator.handle_init("job", 60_000, Some(producer), at(0)), Ok(next));
}

#[test]
fn exhausted_epoch_moves_to_a_new_producer_id_after_the_markers() {
    let (mut coordinator, mut producer) = ongoing();
    producer.epoch = i16::MAX - 1;
    coordinator.entries.get_mut("job").unwrap().producer = producer;
    let next = coordinator.handle_end("job", producer, true, NEW, at(0)).unwrap();
    assert_eq!(next, Producer { id: 101, epoch: 0 });
    let mut coordinator = fail_over(coordinator);
    assert_eq!(write_markers(&mut coordinator).producer, Producer { id: 100, epoch: i16::MAX });
    assert_eq!(coordinator.handle_end("job", producer, true, NEW, at(0)), Ok(next));
    assert_eq!(coordinator.handle_add("job", next, &[orders()], at(0)), Ok(()));
}

#[test]
fn ids_are_limited_and_idle_ones_expire() {
    let mut coordinator = coordinator();
    coordinator.configure(Arc::default(), 1);
    assert_eq!(coordinator.handle_init("job", i32::MAX, None, at(0)), Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
    coordinator.handle_init("job", 1, None, at(0)).unwrap();
    assert_eq!(coordinator.handle_init("other", 1, None, at(0)), Err(ErrorCode::POLICY_VIOLATION));
    coordinator.handle_tick(at(8 * 86_400_000));
    coordinator.handle_init("other", 1, None, at(0)).unwrap();
    assert_eq!(fail_over(coordinator).ids().collect::<Vec<_>>(), ["other"]);
}

#[test]
fn id_that_has_been_idle_longest_makes_room_and_an_open_transaction_never_does() {
    let (mut coordinator, _) = ongoing();
    coordinator.configure(Arc::default(), 3);
    (200..210).for_each(|id| coordinator.handle_producer_id(id));
    for (id, ms) in [("older", 1), ("newer", 2)] {
        let producer = coordinator.handle_init(id, 1000, None, at(ms)).unwrap();
        coordinator.handle_add(id, producer, &[orders()], at(ms)).unwrap();
        coordinator.handle_end(id, producer, true, OLD, at(ms)).unwrap();
        coordinator.handle_marked(id, &BTreeMap::new(), at(ms));
    }
    let mut coordinator = fail_over(coordinator);
    coordinator.configure(Arc::default(), 3);
    (300..310).for_each(|id| coordinator.handle_producer_id(id));
    coordinator.handle_init("first", 1000, None, at(10)).unwrap();
    assert_eq!(coordinator.ids().collect::<Vec<_>>(), ["first", "job", "newer"]);
    coordinator.handle_init("second", 1000, None, at(20)).unwrap();
    assert_eq!(coordinator.handle_init("third", 1000, None, at(1009)), Err(ErrorCode::POLICY_VIOLATION));
    coordinator.handle_init("third", 1000, None, at(1010)).unwrap();
    assert_eq!(fail_over(coordinator).ids().collect::<Vec<_>>(), ["job", "second", "third"]);
}

const TOPIC: TopicId = TopicId(1);

fn position(leader_epoch: i32, offset: i64) -> Position {
    Position { topic: TOPIC, leader_epoch: LeaderEpoch(leader_epoch), offset: Offset(offset) }
}

/// A leader's question about a write, with what is committed in its log and where an open transaction begins.
fn ask(
    coordinator: &mut Transactions,
    producer: Producer,
    committed: Position,
    first: Option<Position>,
) -> Result<Option<bool>, ErrorCode> {
    let log = LogState {
        leader_epoch: committed.leader_epoch,
        committed,
        open: first.map(|at| open(producer, at)),
        last_marker: None,
    };
    let write =
        Verification { transactional_id: "job", producer, partition: &orders(), adds_partition: false, log: Some(log) };
    coordinator.handle_verification(&write, at(0))
}

fn open(producer: Producer, first: Position) -> OpenTransaction {
    OpenTransaction { producer_id: producer.id, producer_epoch: producer.epoch, first, last_marker: None }
}

fn outcome(coordinator: &mut Transactions, open: OpenTransaction) -> Outcome {
    coordinator.handle_inquiry(&[(orders(), open)], false, at(0)).unwrap()[0]
}

#[test]
fn deposed_leaders_question_does_not_narrow_a_transaction_that_an_old_release_verified() {
    let (mut coordinator, producer) = ongoing();
    verify(&mut coordinator, producer, &orders()).unwrap();
    ask(&mut coordinator, producer, position(1, 5), None).unwrap();
    let own = OpenTransaction { last_marker: Some(position(2, 5)), ..open(producer, position(2, 6)) };
    assert_eq!(outcome(&mut coordinator, own), Outcome::Undecided);
}

#[test]
fn last_commit_is_not_taken_for_a_later_transaction_by_a_log_that_has_forgotten_its_marker() {
    let (mut coordinator, producer) = ongoing();
    ask(&mut coordinator, producer, position(1, 5), None).unwrap();
    coordinator.handle_end("job", producer, true, OLD, at(0)).unwrap();
    write_markers(&mut coordinator);
    let mut coordinator = fail_over(coordinator);
    assert_eq!(outcome(&mut coordinator, open(producer, position(1, 5))), Outcome::Commit);
    assert_eq!(outcome(&mut coordinator, open(producer, position(1, 4))), Outcome::Abort);
    assert_eq!(outcome(&mut coordinator, open(producer, position(1, 8))), Outcome::Abort);
    assert_eq!(outcome(&mut coordinator, open(producer, position(2, 5))), Outcome::Abort);
}

#[test]
fn transaction_whose_start_may_be_lost_is_aborted_rather_than_commit_records_of_another() {
    let (coordinator, producer) = ongoing();
    let mut coordinator = fail_over(coordinator);
    assert_eq!(ask(&mut coordinator, producer, position(1, 5), Some(position(1, 4))), Err(ErrorCode::PRODUCER_FENCED));
    assert!(!write_markers(&mut coordinator).commit);

    for (recovered_in, commits) in [(None, true), (Some(LeaderEpoch(1)), false)] {
        let mut coordinator = Transactions { recovered_in, ..fail_over(ongoing().0) }.synced(true);
        assert_eq!(coordinator.handle_end("job", producer, true, OLD, at(0)).is_ok(), commits);
        assert_eq!(coordinator.poll_ending().is_some(), commits);
    }
}

/// The coordinator that follows a power cut.
fn recover(old: Transactions) -> Transactions {
    let mut new = Transactions { epoch: LeaderEpoch(1), recovered_in: Some(LeaderEpoch(1)), ..fail_over(old) };
    new.handle_producer_id(200);
    new
}

#[test]
fn producer_from_before_a_lost_tail_commits_only_under_a_new_id() {
    for protocol in [OLD, NEW] {
        let (mut coordinator, producer) = ongoing();
        ask(&mut coordinator, producer, position(1, 5), None).unwrap();
        let mut coordinator = recover(coordinator);
        let refused = coordinator.handle_end("job", producer, true, protocol, at(0));
        assert_eq!(refused, Err(ErrorCode::UNKNOWN_PRODUCER_ID));
        let mut next = coordinator.handle_end("job", producer, false, protocol, at(0)).unwrap();
        assert!(!write_markers(&mut coordinator).commit);
        if protocol == OLD {
            next = coordinator.handle_init("job", 60_000, Some(producer), at(0)).unwrap();
        }
        assert_ne!(next.id, producer.id);
        coordinator.handle_add("job", next, &[orders()], at(0)).unwrap();
        coordinator.handle_end("job", next, true, protocol, at(0)).unwrap();
    }
}

#[test]
fn repeated_commit_is_confirmed_after_a_lost_tail_only_if_its_epoch_names_the_transaction() {
    for protocol in [OLD, NEW] {
        let (mut coordinator, producer) = ongoing();
        coordinator.handle_end("job", producer, true, protocol, at(0)).unwrap();
        write_markers(&mut coordinator);
        assert_eq!(recover(coordinator).handle_end("job", producer, true, protocol, at(0)).is_ok(), protocol == NEW);
    }
}

#[test]
fn leader_that_never_saw_the_first_records_does_not_cut_them_off() {
    let (mut coordinator, producer) = ongoing();
    ask(&mut coordinator, producer, position(1, 5), None).unwrap();
    ask(&mut coordinator, producer, position(2, 7), None).unwrap();
    let mut coordinator = fail_over(coordinator);
    coordinator.handle_end("job", producer, true, OLD, at(0)).unwrap();
    let scope = coordinator.poll_ending().unwrap().partitions[&orders()].unwrap();
    assert!(scope.includes(&open(producer, position(1, 5))) && scope.includes(&open(producer, position(2, 7))));
}

#[test]
fn repeated_request_is_written_again_so_that_a_deposed_coordinator_cannot_confirm_it() {
    let (mut coordinator, producer) = ongoing();
    coordinator.writes.clear();
    coordinator.handle_add("job", producer, &[orders()], at(0)).unwrap();
    assert!(coordinator.poll_write().is_some());
    coordinator.handle_end("job", producer, true, OLD, at(0)).unwrap();
    write_markers(&mut coordinator);
    coordinator.writes.clear();
    assert_eq!(coordinator.handle_end("job", producer, true, OLD, at(0)), Ok(producer));
    assert!(coordinator.poll_write().is_some());
}

#[test]
fn abort_of_a_transaction_with_an_unknown_start_spares_the_last_commit() {
    let (mut coordinator, producer) = ongoing();
    ask(&mut coordinator, producer, position(1, 5), None).unwrap();
    coordinator.handle_end("job", producer, true, OLD, at(0)).unwrap();
    write_markers(&mut coordinator);
    coordinator.handle_add("job", producer, &[orders()], at(0)).unwrap();
    let mut coordinator = fail_over(coordinator);
    coordinator.abort("job", at(0)).unwrap();
    let committed = open(producer, position(1, 5));
    assert!(!write_markers(&mut coordinator).partitions[&orders()].unwrap().includes(&committed));
    assert_eq!(outcome(&mut coordinator, committed), Outcome::Commit);
}

#[test]
#[should_panic(expected = "broken invariant: a transaction is decided once, and completed as decided; id = \"job\"")]
fn decision_that_is_changed_names_the_invariant() {
    let (mut coordinator, producer) = ongoing();
    coordinator.handle_end("job", producer, true, OLD, at(0)).unwrap();
    fail_over(coordinator).decide("job", false, at(0));
}
