//! The rules that the simulator's source does not reach.

use paceline_protocol::metadata::{Cluster, Configs};
use paceline_protocol::mirror::{Checkpoint, CopiedOffset, Link};
use paceline_protocol::{LeaderEpoch, Moment, Offset, PartitionId, TopicId};
use paceline_records::{Builder, batches};
use paceline_wire::{DescribeConfigsResourceResult, FetchResponse};

use crate::batches::{Obstacle, Translation};
use crate::*;

const PARTITION: PartitionId = PartitionId { topic: TopicId(1), index: 0 };
const LOG: LocalLog = LocalLog { start: Offset(0), high_watermark: Offset(50), end: Offset(100) };

fn checkpoint(leader_epoch: i32, source_epoch: i32) -> Checkpoint {
    Checkpoint { leader_epoch: LeaderEpoch(leader_epoch), sequence: 1, source_epoch: LeaderEpoch(source_epoch) }
}

#[test]
fn tail_of_an_older_leader_is_checked_against_the_history_that_it_came_from() {
    let checkpoints = [checkpoint(0, 7), checkpoint(1, 8)];
    let mut copier = Copier::new((PARTITION, LeaderEpoch(2)), LOG, Some(LeaderEpoch(0)), &checkpoints);
    assert_eq!(copier.poll(LOG, LeaderEpoch(8), Moment(0)), Step::Validate(LeaderEpoch(7)));
    copier.handle_epoch_end(LOG, (LeaderEpoch(8), LeaderEpoch(7)), (LeaderEpoch(7), Offset(60)));
    assert_eq!(copier.poll(LOG, LeaderEpoch(8), Moment(0)), Step::FindStart);
    copier.handle_start(LeaderEpoch(8), Offset(0));
    assert!(copier.problem().unwrap().contains("ends at offset 60"));
}

#[test]
fn records_without_a_checkpoint_are_never_continued() {
    let mut copier = Copier::new((PARTITION, LeaderEpoch(2)), LOG, Some(LeaderEpoch(0)), &[checkpoint(1, 8)]);
    assert_eq!(copier.poll(LOG, LeaderEpoch(8), Moment(0)), Step::Pause);
    assert_eq!(copier.edits(&Link::default()).count(), 1);
}

#[test]
fn long_gap_is_filled_and_a_damaged_batch_is_not_resealed() {
    let translate = |offset: i64, damage: u8| {
        let mut builder = Builder::new().producer(3, 0, 0).at(Offset(offset), LeaderEpoch(9));
        builder.push(1, None, Some(b"value"));
        let mut bytes = builder.finish().0.to_vec();
        bytes[65] ^= damage;
        Translation { epoch: LeaderEpoch(1), end: Offset(0), open: &[], vanished: None, empty_to: Offset(0) }
            .translate(&bytes)
    };
    let run = translate(5 << 30, 0).unwrap();
    let headers = Vec::from_iter(batches(&run.bytes).map(|batch| batch.unwrap().header));
    assert!(headers.windows(2).all(|pair| pair[0].next_offset() == pair[1].base_offset));
    assert_eq!((headers.len(), headers[0].base_offset, run.end), (4, Offset(0), Offset((5 << 30) + 1)));
    assert!(matches!(translate(1 << 50, 0), Err(Obstacle::Fatal(_))));
    assert!(matches!(translate(0, 1), Err(Obstacle::Damaged(_))));
}

#[test]
fn offset_of_a_busy_group_arrives_although_its_latest_never_has() {
    let mut held = HeldOffsets::default();
    let mut round = |committed, end| {
        let offset = CopiedOffset { partition: PARTITION, offset: Offset(committed), metadata: String::new() };
        held.handle_listing([("group".to_owned(), vec![offset])].into());
        held.take_arrived(|_| Some(Offset(end)), |_| false).get("group").map(|offsets| offsets[0].offset.0)
    };
    assert_eq!([round(10, 5), round(20, 8), round(30, 15), round(40, 35)], [None, None, Some(10), Some(30)]);
}

#[test]
fn session_names_only_what_has_changed() {
    let at = |index, offset| (PartitionId { index, ..PARTITION }, (LeaderEpoch(0), Offset(offset)));
    let mut session = FetchSession::default();
    session.request([at(0, 0), at(1, 0), at(2, 0)].into(), 1);
    session.handle_response(&FetchResponse { session_id: 5, ..FetchResponse::default() });
    let request = session.request([at(0, 0), at(1, 9)].into(), 1);
    let named = Vec::from_iter(request.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition));
    assert_eq!((request.session_epoch, named, &request.forgotten_topics_data[0].partitions), (1, vec![1], &vec![2]));
}

#[test]
fn defaults_of_the_source_follow_unless_they_weaken_this_cluster() {
    let described = [
        ("retention.ms", "604800000", 5),
        ("segment.ms", "604800000", 5),
        ("max.message.bytes", "9000000", 4),
        ("unclean.leader.election.enable", "true", 4),
        ("min.insync.replicas", "1", 1),
        ("preallocate", "true", 1),
    ];
    let described = described.map(|(name, value, config_source)| DescribeConfigsResourceResult {
        name: name.into(),
        value: Some(value.into()),
        config_source,
        ..Default::default()
    });
    let followed: Configs = followed_config(&Cluster::default(), &described);
    assert_eq!(Vec::from_iter(followed.keys()), ["max.message.bytes", "retention.ms"]);
}

#[test]
fn source_that_is_long_enough_but_lacks_the_last_epoch_has_another_history() {
    let mut copier = Copier::new((PARTITION, LeaderEpoch(1)), LOG, Some(LeaderEpoch(0)), &[checkpoint(0, 7)]);
    assert_eq!(copier.poll(LOG, LeaderEpoch(8), Moment(0)), Step::Validate(LeaderEpoch(7)));
    copier.handle_epoch_end(LOG, (LeaderEpoch(8), LeaderEpoch(7)), (LeaderEpoch(6), Offset(120)));
    assert_eq!(copier.poll(LOG, LeaderEpoch(8), Moment(0)), Step::FindStart);
}

#[test]
fn topic_of_the_same_name_and_another_id_is_not_the_original() {
    let topic = RemoteTopic { id: TopicId(2), leaders: Vec::new() };
    let (layout, mut link) =
        (Layout { topics: [("t".to_owned(), Ok(topic))].into(), ..Layout::default() }, Link::default());
    assert!(layout.original("t", &link).unwrap_err().contains("created again"));
    link.source.id = TopicId(2);
    layout.original("t", &link).unwrap();
}
