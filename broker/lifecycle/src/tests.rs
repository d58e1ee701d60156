use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::control::VolumeReport;
use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::metadata::{Broker, Metadata, Partition, Replica, Topic, Version, Volume};
use paceline_protocol::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, Incarnation, Moment, PartitionId, TopicId, VolumeId, VolumeSlot,
};

use crate::metadata::{Rejected, Stored, Unsaved};
use crate::moves::{CopyProgress, Step};
use crate::replicas::{self, Disposal, Source};
use crate::session::{Declined, Identity, Session};
use crate::startup::{FoundVolume, Recovered};
use crate::stop::{ControlledShutdown, Reason};
use crate::volumes::{self, Stalls};

const ME: BrokerId = BrokerId(1);
const ID: PartitionId = PartitionId { topic: TopicId(7), index: 0 };
const SLOTS: [VolumeSlot; 3] = [VolumeSlot(0), VolumeSlot(1), VolumeSlot(2)];

fn version(sequence: u64) -> Version {
    Version { sequence, ..Version::default() }
}

/// One partition, on the second volume of `ME`.
fn metadata(sequence: u64) -> Metadata {
    let replicas = [Replica { broker: ME, volume: SLOTS[1], ..Replica::default() }].into_iter().collect();
    let partitions = vec![Partition { replicas, ..Partition::default() }];
    let mut metadata = Metadata::default();
    metadata.change(&Change::CreateTopic(Arc::new(Topic { id: ID.topic, partitions, ..Topic::default() })));
    metadata.version = version(sequence);
    metadata
}

fn found(slot: usize, clean_epoch: Option<i64>, logs: &[PartitionId]) -> FoundVolume {
    let (clean_epoch, metadata) = (clean_epoch.map(BrokerEpoch), Some(metadata(slot as u64)));
    FoundVolume { slot: SLOTS[slot], is_bound: true, clean_epoch, metadata, logs: logs.to_vec(), lost: Vec::new() }
}

#[test]
fn stop_was_clean_only_if_every_used_volume_has_the_same_marker() {
    let clean_epoch = |volumes| Recovered::from_volumes(ME, volumes).0.clean_epoch;
    assert_eq!(clean_epoch(vec![found(0, Some(4), &[]), found(1, Some(4), &[ID])]), Some(BrokerEpoch(4)));
    assert_eq!(clean_epoch(vec![found(0, Some(4), &[]), FoundVolume::default()]), Some(BrokerEpoch(4)));
    assert_eq!(clean_epoch(vec![found(0, Some(4), &[]), found(1, None, &[ID])]), None);
    assert_eq!(clean_epoch(vec![found(0, Some(4), &[]), found(1, Some(3), &[ID])]), None);
    assert_eq!(clean_epoch(vec![FoundVolume { metadata: None, ..found(0, Some(4), &[]) }]), None);
}

#[test]
fn missing_replica_is_lost_unless_its_volume_is_offline_and_an_unreported_loss_voids_the_marker() {
    let (recovered, stored) = Recovered::from_volumes(ME, vec![found(0, Some(4), &[]), found(1, Some(4), &[])]);
    assert_eq!((&recovered.lost[..], stored.unwrap().version), (&[ID][..], version(1)));
    assert_eq!([recovered.marker(None), recovered.marker(Some(BrokerEpoch(5)))], [None, Some(BrokerEpoch(5))]);
    let (recovered, _) = Recovered::from_volumes(ME, vec![found(0, Some(4), &[])]);
    assert_eq!((recovered.marker(None), recovered.lost), (Some(BrokerEpoch(4)), Vec::new()));
}

#[test]
fn earlier_controller_is_heard_only_while_no_later_one_has_a_session() {
    let mut session = Session::new(Identity { id: ME, ..Identity::default() });
    assert_eq!(session.handle_hello(BrokerId(2), ControllerEpoch(5)), Err(Declined::Misdirected(BrokerId(2))));
    assert_eq!(session.handle_hello(ME, ControllerEpoch(5)), Ok(()));
    assert_eq!(session.handle_hello(ME, ControllerEpoch(4)), Err(Declined::Deposed));
    session.handle_closed();
    assert_eq!(session.handle_hello(ME, ControllerEpoch(4)), Ok(()));
}

#[test]
fn losses_are_reported_until_this_process_is_registered() {
    let mut session = Session::new(Identity { id: ME, incarnation: Incarnation(9), ..Identity::default() });
    assert_eq!(session.registration(None, None, Vec::new()), None);
    session.handle_recovered(Recovered { clean_epoch: None, lost: vec![ID] });
    let lost_after = |incarnation| {
        let mut stored = metadata(1);
        stored.brokers.insert(ME, Broker { incarnation: Incarnation(incarnation), ..Broker::default() });
        session.registration(Some(&stored), None, Vec::new()).unwrap().lost
    };
    assert_eq!([lost_after(8), lost_after(9)], [vec![ID], vec![]]);
}

#[test]
fn only_metadata_that_follows_the_stored_one_is_taken() {
    let held = metadata(5);
    let stored = Stored { metadata: Some(&held), bound: None };
    let delta = |from, to| stored.after_delta(&Delta { from: version(from), to: version(to), changes: Vec::new() });
    assert_eq!(delta(5, 6).unwrap().version, version(6));
    assert_eq!(delta(4, 5), Err(Rejected::Repeated));
    assert!(matches!(delta(6, 7), Err(Rejected::NeedsSnapshot(_))));
    assert!(matches!(stored.after_snapshot(Arc::new(metadata(4))), Err(Rejected::Outdated { .. })));
    let bound = Stored { metadata: None, bound: Some(ClusterId(3)) };
    assert!(matches!(bound.after_snapshot(Arc::new(metadata(9))), Err(Rejected::OtherCluster { .. })));
}

#[test]
fn log_is_deleted_only_on_a_decision() {
    let mut metadata = metadata(1);
    assert_eq!(replicas::disposal(&metadata, ME, ID), None);
    assert_eq!(replicas::disposal(&metadata, BrokerId(2), ID), Some(Disposal::Delete));
    assert_eq!(replicas::disposal(&Metadata::default(), ME, ID), Some(Disposal::SetAside));
    assert_eq!(replicas::disposal(&metadata, ME, PartitionId { index: 1, ..ID }), Some(Disposal::SetAside));
    metadata.change(&Change::DeleteTopic(ID.topic));
    assert_eq!(replicas::disposal(&metadata, ME, ID), Some(Disposal::Delete));
}

#[test]
fn no_other_log_stands_in_for_one_on_an_offline_volume() {
    let [first, second, third] = SLOTS;
    let moving = Replica { broker: ME, volume: first, next_volume: Some(second), refilling: false };
    let source = |found, set_aside, offline| replicas::source(&moving, found, set_aside, |slot| slot != offline);
    assert_eq!(source(Some(second), None, first), Some(Source::Found));
    assert_eq!(source(Some(third), None, second), Some(Source::Found));
    assert_eq!([source(Some(third), None, first), source(None, None, first), source(None, None, second)], [None; 3]);
    assert_eq!(source(None, Some(first), third), Some(Source::SetAside));
    assert_eq!(source(None, Some(second), third), Some(Source::Empty));
    assert_eq!(SLOTS.map(|failed| replicas::volume_to_fail(&moving, failed)), [None, None, Some(first)]);
}

fn stalled<const N: usize>(milliseconds: [u64; N]) -> [VolumeReport; N] {
    milliseconds.map(|stalled_ms| VolumeReport { id: Some(VolumeId(1)), stalled_ms, ..VolumeReport::default() })
}

#[test]
fn hung_volume_is_given_up_only_beside_a_sound_one_and_returns_only_once_known_offline() {
    let hung = |stalls| Vec::from_iter(volumes::hung(&stalled(stalls), Duration::from_secs(3)).map(|(slot, _)| slot));
    assert_eq!([hung([0, 3001]), hung([0, 3000]), hung([1000, 9000])], [vec![SLOTS[1]], vec![], vec![]]);
    let mut metadata = metadata(1);
    let volumes = [true, false].map(|online| Volume { id: VolumeId(1), online }).to_vec();
    metadata.brokers.insert(ME, Broker { volumes, ..Broker::default() });
    assert_eq!(SLOTS.map(|slot| volumes::may_return(&metadata, ME, slot)), [false, true, true]);
}

#[test]
fn pause_of_the_process_is_no_stall_and_a_stuck_applier_is() {
    let mut stalls = Stalls::default();
    let mut report = |now, stall, is_applier_due| {
        let mut volumes = stalled([stall]);
        stalls.discount_pauses(&mut volumes, Moment(now));
        stalls.add_applier(&mut volumes, is_applier_due, Moment(now));
        volumes[0].stalled_ms
    };
    assert_eq!([report(500, 400, false), report(5000, 4900, false), report(5250, 5150, false)], [400, 0, 250]);
    assert_eq!([report(5500, 0, true), report(5750, 0, true), report(6000, 0, false)], [0, 250, 0]);
}

#[test]
fn swap_waits_for_a_synced_copy_but_not_for_ever() {
    let mut progress = CopyProgress::default();
    assert_eq!(
        [progress.handle_piece(32 << 20, true), progress.handle_piece(32 << 20, true)],
        [Step::Copy, Step::Sync]
    );
    let under_load: Vec<_> = (0..6).map(|_| progress.handle_piece(8 << 20, false)).collect();
    assert_eq!(under_load, [Step::Sync, Step::Sync, Step::Sync, Step::Sync, Step::Sync, Step::Swap]);
    assert_eq!(CopyProgress::default().handle_piece(1 << 20, false), Step::Swap);
}

#[test]
fn stop_waits_for_the_handoff_while_a_controller_may_come() {
    let mut shutdown = ControlledShutdown::begin(Duration::from_secs(5), Moment(0));
    shutdown.handle_session(false, Moment(100));
    shutdown.handle_session(false, Moment(900));
    assert_eq!(shutdown.deadline(), (Moment(5100), Reason::NoController));
    shutdown.handle_session(true, Moment(2000));
    assert_eq!(shutdown.deadline(), (Moment(20_000), Reason::TimedOut));
    shutdown.handle_may_stop(Moment(3000));
    assert_eq!(shutdown.deadline(), (Moment(3100), Reason::HandedOff));
}

#[test]
fn decision_of_an_earlier_session_is_named_in_the_registration_or_void() {
    let (mut unsaved, [stored, saving, queued]) = (Unsaved::default(), [1, 2, 3].map(|it| Arc::new(metadata(it))));
    let earlier = unsaved.handle_new_session();
    assert!(unsaved.begin_saving(earlier, &saving));
    let later = unsaved.handle_new_session();
    assert_eq!(unsaved.newest(Some(stored.clone())), Some(saving));
    unsaved.end_saving();
    assert!(!unsaved.begin_saving(earlier, &queued));
    assert_eq!(unsaved.newest(Some(stored.clone())), Some(stored));
    unsaved.handle_gap(earlier);
    assert!(unsaved.begin_saving(later, &queued));
    unsaved.handle_gap(later);
    assert!(!unsaved.is_current(later) && unsaved.newest(None).is_none());
}

#[test]
fn longer_of_two_copies_that_a_move_has_left_is_kept() {
    let (short, long) = (paceline_protocol::Offset(3), paceline_protocol::Offset(4));
    assert!(replicas::keeps_first_copy(long, short) && !replicas::keeps_first_copy(short, long));
}
