use bytes::Bytes;
use paceline_log::Retention;
use paceline_protocol::encoding::Format;
use paceline_protocol::epochs::{EpochTable, Purged};
use paceline_protocol::metadata::{Metadata, Version};
use paceline_protocol::{ControllerEpoch, LeaderEpoch, Offset, PartitionId, TopicId, lineage};

use crate::keys::{self, Listing, Missed};
use crate::range::{Builder, Index};
use crate::*;

const ID: PartitionId = PartitionId { topic: TopicId(7), index: 0 };

/// Each offset takes 1,000 bytes.
fn range(from: i64, to: i64) -> Range {
    let (object, bytes) = (ObjectId { sweep: 0, random: from as u64 }, (to - from) as u32 * 1000);
    Range { from: Offset(from), to: Offset(to), object, bytes, ..Range::default() }
}

fn epochs(starts: &[(i32, i64)]) -> EpochTable {
    let mut table = EpochTable::default();
    for &(epoch, offset) in starts {
        table.assign(LeaderEpoch(epoch), Offset(offset));
    }
    table
}

/// Of epoch 1 alone.
fn manifest(ranges: &[(i64, i64)]) -> Manifest {
    let ranges = Vec::from_iter(ranges.iter().map(|&(from, to)| range(from, to)));
    let (end, epochs) = (ranges.last().unwrap().to, epochs(&[(1, 0)]).starts().to_vec());
    Manifest { leader_epoch: LeaderEpoch(1), end, ranges, epochs, ..Manifest::default() }
}

fn log(epochs: &EpochTable, start: i64, end: i64) -> LocalLog<'_> {
    let [earliest, compacted_to, start, end] = [0, 0, start, end].map(Offset);
    LocalLog { earliest, start, stable: end, end, epochs, purged: Purged::default(), compacted_to, is_compacted: false }
}

fn plan(epoch: i32, manifest: &Manifest, log: LocalLog<'_>) -> Option<Upload> {
    let bytes_from = |offset: Offset| (log.end - offset.max(log.start)) as u64 * 1000;
    Upload::plan((ID, LeaderEpoch(epoch)), manifest, log, MAX_RANGE_BYTES, bytes_from)
}

fn commit(catalog: &mut Catalog, change: Change) {
    assert!(catalog.admits(&change));
    let (id, parent, version) = (catalog.sequence + 1, catalog.last_entry, catalog.version);
    assert!(catalog.apply(&Entry { id, parent, version, changes: vec![change] }));
}

fn first_edit() -> Change {
    Change::Edit(Edit { ranges: vec![range(0, 10)], end: Offset(10), ..Manifest::default().edit(ID, LeaderEpoch(1)) })
}

#[test]
fn edit_is_void_after_another_and_from_an_earlier_leader() {
    let mut catalog = Catalog::default();
    commit(&mut catalog, first_edit());
    assert!(!catalog.admits(&first_edit()));
    let admits = |epoch| catalog.admits(&Change::Edit(catalog.manifests[&ID].edit(ID, LeaderEpoch(epoch))));
    assert_eq!([0, 1].map(admits), [false, true]);
    assert!(plan(0, &manifest(&[(0, 10)]), log(&epochs(&[(0, 0)]), 0, 20)).is_none());
}

#[test]
fn catalog_is_of_another_history_once_the_cluster_has_gone_back_to_a_snapshot() {
    let version = |epoch, sequence, branch| Version { controller_epoch: ControllerEpoch(epoch), sequence, branch };
    let mut metadata = Metadata::default();
    (metadata.version, metadata.cluster.lineage) = (version(2, 30, 7), vec![version(1, 10, 5)]);
    let is_own =
        |metadata: &Metadata, version| Catalog { version, ..Catalog::default() }.check_history(metadata).is_ok();
    assert!([version(1, 10, 5), version(2, 11, 7), version(2, 31, 7)].iter().all(|it| is_own(&metadata, *it)));
    assert!(![version(1, 11, 5), version(2, 11, 6), version(3, 31, 8)].iter().any(|it| is_own(&metadata, *it)));
    metadata.version = version(102, 30 + lineage::SEQUENCE_JUMP, 9);
    assert!(is_own(&metadata, version(2, 11, 6)), "a rebuild has raised every epoch");
}

#[test]
fn object_is_deleted_only_when_no_entry_can_name_it_any_more() {
    let (mut catalog, mut sweeper, listed) = (Catalog::default(), Sweeper::default(), [range(0, 10).object.key()]);
    let outcomes = [1, 2].map(|count| {
        commit(&mut catalog, Change::BeginSweep(count));
        let deleted = sweeper.handle_data(&catalog, &mut catalog.objects(), &listed);
        sweeper.finish(&catalog, &Listing::default());
        (deleted.len(), catalog.admits(&first_edit()))
    });
    assert_eq!(outcomes, [(0, true), (1, false)]);
    let strangers = ["data/0/notes.txt".to_owned()];
    assert!((0..3).all(|_| sweeper.handle_data(&catalog, &mut catalog.objects(), &strangers).is_empty()));
}

#[test]
fn entries_below_a_snapshot_do_not_count_and_a_missing_one_is_an_error() {
    let missed = |listed: &[String]| Listing::of(listed).missed_since(4);
    assert_eq!(missed(&[4, 5, 6].map(keys::entry)), Ok(Missed::Entries(6)));
    assert_eq!(missed(&[keys::entry(4), keys::entry(5), keys::snapshot(32)]), Ok(Missed::Snapshot(32)));
    assert!(missed(&[4, 6].map(keys::entry)).unwrap_err().contains("05.entry is missing"));
    assert!(missed(&[]).unwrap_err().contains("04.entry is missing"));
}

#[test]
fn bucket_follows_a_log_that_an_unclean_election_has_shortened() {
    let (mut manifest, epochs) = (manifest(&[(0, 100), (100, 200)]), epochs(&[(1, 0), (2, 150)]));
    assert!(plan(2, &manifest, log(&epochs, 0, 150)).is_none(), "nothing is dropped until something replaces it");
    assert_eq!(log(&epochs, 0, 170).uploaded_to(&manifest), Offset(150));
    let mut upload = plan(2, &manifest, log(&epochs, 0, 170)).unwrap();
    upload.push(range(upload.next().0, 170));
    manifest.apply(&upload.finish().unwrap(), 2);
    assert_eq!(
        Vec::from_iter(manifest.ranges.iter().map(|it| (it.from.0, it.to.0))),
        [(0, 100), (100, 150), (150, 170)]
    );
}

#[test]
fn records_behind_a_missing_range_are_neither_read_in_its_place_nor_evicted() {
    let (manifest, epochs) = (manifest(&[(0, 10), (20, 30)]), epochs(&[(1, 0)]));
    assert_eq!([5, 15, 25].map(|offset| manifest.ranges_from(Offset(offset)).count()), [1, 0, 1]);
    assert_eq!(log(&epochs, 0, 30).uploaded_to(&manifest), Offset(10));
}

#[test]
fn size_retention_counts_offsets_in_both_places_once() {
    let (manifest, epochs) = (manifest(&[(0, 100), (100, 200)]), epochs(&[(1, 0)]));
    let start = |bytes| log(&epochs, 110, 200).expired_to(&manifest, Retention { ms: None, bytes }, 90_000, 0).0;
    assert_eq!([Some(100_001), Some(100_000), Some(90_000), None].map(start), [0, 100, 110, 0]);
}

#[test]
fn quiet_partition_keeps_few_ranges() {
    let (mut manifest, epochs) = (Manifest::default(), epochs(&[(1, 0)]));
    for end in 1..=5000 {
        let mut upload = plan(1, &manifest, log(&epochs, 0, end)).unwrap();
        upload.push(range(upload.next().0, end));
        manifest.apply(&upload.finish().unwrap(), end as u64);
        assert!(manifest.ranges.len() <= 12 && manifest.bytes() == end as u64 * 1000);
    }
    assert!(plan(1, &manifest, log(&epochs, 0, 5000)).is_none());
}

#[test]
fn compacted_log_is_uploaded_whole_if_a_tombstone_has_gone_before_its_upload() {
    let (manifest, epochs) = (manifest(&[(0, 100)]), epochs(&[(1, 0)]));
    for is_compacted in [true, false] {
        let log = |to| LocalLog { is_compacted, purged: Purged { to: Offset(to), version: 1 }, ..log(&epochs, 0, 110) };
        assert_eq!([100, 105].map(|to| plan(1, &manifest, log(to)).unwrap().next().0), [100, 0]);
        assert_eq!([100, 105].map(|to| log(to).uploaded_to(&manifest).0), [100, 0]);
    }
}

#[test]
fn damaged_batch_is_not_uploaded_and_no_changed_byte_of_a_range_is_read() {
    let mut records = paceline_records::Builder::new().at(Offset(0), LeaderEpoch(1));
    records.push(1000, None, Some(b"value"));
    let (batch, mut builder) = (records.finish().0, Builder::new(ID, Offset(0)));
    let damaged = Bytes::from([&batch[..batch.len() - 1], b"x"].concat());
    assert!(builder.push((damaged, Offset(1)), &[], |_| {}).is_err());
    builder.push((batch, Offset(1)), &[], |_| {}).unwrap();
    let (range, parts) = builder.finish(Format::SECOND, 0).unwrap().unwrap();
    let read = |bytes: &[u8]| Index::decode(ID, &range, bytes)?.chunks[0].verify(&bytes[range.index_bytes as usize..]);
    let whole = parts.concat();
    assert_eq!(read(&whole), Ok(()));
    for position in 0..whole.len() {
        let mut changed = whole.clone();
        changed[position] ^= 1;
        assert!(read(&changed).is_err(), "byte {position}");
    }
}

#[test]
fn transaction_that_is_open_at_a_restore_is_aborted_and_owed_a_marker() {
    let open = OpenTransaction { producer_id: 3, producer_epoch: 8, first: Offset(4) };
    let manifests = [(ID, Manifest { open: vec![open], ..manifest(&[(0, 10)]) }.into())].into();
    let mut catalog = Catalog::default();
    commit(&mut catalog, Change::Import("s3://old".into(), Catalog { manifests, ..Catalog::default() }.into()));
    let (manifest, epochs) = (&catalog.manifests[&ID], epochs(&[(1, 0)]));
    let index = Index { partition: ID, from: Offset(0), chunks: Vec::new(), aborted: Vec::new() };
    let aborted = |from, to| index.aborted(manifest, Offset(from), Offset(to)).len();
    assert_eq!([aborted(0, 4), aborted(0, 5), aborted(9, 10), aborted(10, 20)], [0, 1, 1, 0]);
    assert_eq!([10, 11].map(|end| log(&epochs, 10, end).lacks_markers_of(manifest).next()), [Some(open), None]);
}

#[test]
fn download_has_no_record_of_a_cut_transaction_and_opens_none() {
    let batch = |offset, producer| {
        let mut builder = paceline_records::Builder::new().at(Offset(offset), LeaderEpoch(1));
        builder.push(1000, Some(b"key"), Some(b"value"));
        builder.producer(producer, 0, offset as i32).transactional().finish().0
    };
    let cut = vec![(OpenTransaction { producer_id: 3, producer_epoch: 0, first: Offset(1) }, Offset(3))];
    let downloaded = [batch(0, 3), batch(1, 3), batch(2, 4), batch(3, 3)].concat();
    let kept = Manifest { cut, ..manifest(&[(0, 4)]) }.without_cut_records(downloaded.into()).unwrap();
    let headers = paceline_records::batches(&kept).map(|batch| batch.unwrap().header);
    let shapes = Vec::from_iter(headers.map(|it| (it.base_offset.0, it.records, it.is_transactional())));
    assert_eq!(shapes, [(0, 1, true), (1, 0, false), (2, 1, true), (3, 1, true)]);
}

#[test]
fn upload_that_meets_compaction_goes_on_to_all_that_may_supersede_what_it_missed() {
    let (manifest, own) = (manifest(&[(0, 40)]), epochs(&[(1, 0)]));
    let mut upload = plan(1, &manifest, log(&own, 0, 100)).unwrap();
    let from = upload.next();
    assert!(upload.handle_read(from, LocalLog { compacted_to: Offset(90), ..log(&own, 0, 120) }));
    upload.push(Range { from, to: Offset(100), ..manifest.ranges[0] });
    let mut upload = upload.finish().unwrap_err();
    upload.push(Range { from: Offset(100), to: Offset(120), ..manifest.ranges[0] });
    assert_eq!(upload.finish().unwrap().end, Offset(120));
}

fn transactional(offset: i64, producer: i64) -> paceline_records::Header {
    let mut builder = paceline_records::Builder::new().at(Offset(offset), LeaderEpoch(1));
    builder.push(1000, Some(b"key"), Some(b"value"));
    builder.producer(producer, 0, 0).transactional().finish().1
}

#[test]
fn upload_that_meets_compaction_waits_for_the_marker_of_what_may_supersede_it() {
    let own = epochs(&[(1, 0)]);
    for (compacted_to, is_finished) in [(0, true), (1, false)] {
        let log = LocalLog { compacted_to: Offset(compacted_to), stable: Offset(2), ..log(&own, 0, 4) };
        let mut upload = plan(1, &Manifest::default(), log).unwrap();
        assert!(upload.handle_read(Offset(0), log));
        upload.handle_batch(&transactional(1, 3));
        upload.push(range(0, 2));
        assert_eq!(upload.finish().is_ok(), is_finished);
    }
}

#[test]
fn batches_of_an_abandoned_range_open_no_transaction() {
    let own = epochs(&[(1, 0)]);
    let mut upload = plan(1, &Manifest::default(), log(&own, 0, 10)).unwrap();
    upload.handle_batch(&transactional(1, 3));
    upload.push(range(0, 2));
    upload.handle_batch(&transactional(5, 4));
    upload.abandon_range();
    upload.push(range(2, 4));
    upload.handle_batch(&transactional(5, 4));
    assert_eq!(Vec::from_iter(upload.finish().unwrap().open.iter().map(|open| open.producer_id)), [3]);
}

#[test]
fn log_is_uploaded_whole_after_an_unclean_election_if_the_bucket_has_it_compacted() {
    let (old, new) = (epochs(&[(1, 0)]), epochs(&[(1, 0), (2, 150)]));
    let next = |compacted_to| {
        let (mut manifest, old) = (Manifest::default(), LocalLog { compacted_to, ..log(&old, 0, 200) });
        let mut upload = plan(1, &manifest, old).unwrap();
        assert!(upload.handle_read(Offset(0), old));
        upload.push(range(0, 200));
        manifest.apply(&upload.finish().unwrap(), 1);
        plan(2, &manifest, log(&new, 0, 170)).unwrap().next().0
    };
    assert_eq!([0, 100].map(Offset).map(next), [150, 0]);
}

#[test]
fn remote_part_is_downloaded_from_a_manifest_that_has_its_tombstones_and_nothing_uncommitted() {
    let (manifest, own, other) = (manifest(&[(0, 100)]), epochs(&[(1, 0)]), epochs(&[(1, 0), (2, 80)]));
    let from = |log: LocalLog<'_>| log.downloadable_from(&manifest, true).map(|from| from.0);
    let purged = |to| LocalLog { purged: Purged { to: Offset(to), version: 1 }, ..log(&own, 50, 110) };
    assert_eq!([from(purged(100)), from(purged(101))], [Some(0), None]);
    assert_eq!(purged(101).downloadable_from(&manifest, false), Some(Offset(0)), "the bucket will get no further");
    assert_eq!([from(log(&own, 50, 99)), from(log(&own, 101, 110)), from(log(&other, 50, 110))], [None; 3]);
}
