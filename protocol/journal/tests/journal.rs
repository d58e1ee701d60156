//! A journal under crashes, damage and long use.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use paceline_journal::{FILE_NAME, Journal, JournalError};
use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::encoding::{Format, kinds};
use paceline_protocol::metadata::{Metadata, Version};

fn decide(metadata: &mut Metadata, note_bytes: usize) -> Delta {
    let to = Version { sequence: metadata.version.sequence + 1, ..metadata.version };
    let mut cluster = metadata.cluster.clone();
    cluster.config.insert("note".to_owned(), format!("{:x<note_bytes$}", to.sequence));
    let delta = Delta { from: metadata.version, to, changes: vec![Change::Cluster(cluster)] };
    metadata.apply(&delta).unwrap();
    delta
}

/// Each state, with the file's length once it was written.
fn write_history(folder: &Path) -> Vec<(Metadata, usize)> {
    let (mut journal, found) = Journal::open(folder).unwrap();
    assert_eq!(found, None);
    let mut metadata = Metadata::default();
    let mut history = Vec::new();
    for _ in 0..3 {
        journal.append(&decide(&mut metadata, 1), &metadata).unwrap();
        history.push((metadata.clone(), fs::read(folder.join(FILE_NAME)).unwrap().len()));
    }
    history
}

#[test]
fn torn_last_delta_is_dropped_and_the_journal_carries_on() {
    let folder = tempfile::tempdir().unwrap();
    let (path, history) = (folder.path().join(FILE_NAME), write_history(folder.path()));
    let whole = fs::read(&path).unwrap();
    for cut in (history[1].1..whole.len()).step_by(23) {
        for zeros in [0, 4096] {
            fs::write(&path, [&whole[..cut], &vec![0; zeros]].concat()).unwrap();
            let (mut journal, found) = Journal::open(folder.path()).unwrap();
            let mut metadata = found.unwrap();
            assert_eq!(metadata, history[1].0);
            journal.append(&decide(&mut metadata, 2), &metadata).unwrap();
            assert_eq!(Journal::open(folder.path()).unwrap().1, Some(metadata));
        }
    }
}

#[test]
fn damage_before_the_last_delta_is_reported_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, history) = (folder.path().join(FILE_NAME), write_history(folder.path()));
    let whole = fs::read(&path).unwrap();
    for position in 0..history[1].1 {
        let mut damaged = whole.clone();
        damaged[position] ^= 0x10;
        fs::write(&path, &damaged).unwrap();
        assert!(matches!(Journal::open(folder.path()), Err(JournalError::Damaged { .. })), "byte {position}");
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn newer_last_delta_is_not_taken_for_a_torn_one() {
    let folder = tempfile::tempdir().unwrap();
    write_history(folder.path());
    let path = folder.path().join(FILE_NAME);
    let newer = kinds::JOURNAL_DELTA.known_up_to(Format(99)).seal(Format(99), "unknown").unwrap();
    let bytes = [fs::read(&path).unwrap(), newer].concat();
    fs::write(&path, &bytes).unwrap();
    assert!(matches!(Journal::open(folder.path()), Err(JournalError::NewerFormat { .. })));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn metadata_of_a_cluster_with_a_newer_format_is_not_written() {
    let folder = tempfile::tempdir().unwrap();
    write_history(folder.path());
    let (mut journal, stored) = Journal::open(folder.path()).unwrap();
    let mut metadata = stored.clone().unwrap();
    metadata.cluster.format = 99;
    let delta = decide(&mut metadata, 1);
    for error in [journal.append(&delta, &metadata).unwrap_err(), journal.replace(&metadata).unwrap_err()] {
        assert!(error.to_string().contains("in format version 99"), "{error}");
    }
    assert_eq!(Journal::open(folder.path()).unwrap().1, stored);
}

#[test]
fn long_journal_compacts_itself_and_a_skipped_delta_leaves_no_gap() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, mut metadata) = (Journal::overwriting(folder.path()), Metadata::default());
    for _ in 0..300 {
        journal.append(&decide(&mut metadata, 1200), &metadata).unwrap();
    }
    assert!(fs::metadata(folder.path().join(FILE_NAME)).unwrap().len() < 300 * 1200);
    decide(&mut metadata, 1);
    journal.append(&decide(&mut metadata, 1), &metadata).unwrap();
    assert_eq!(Journal::open(folder.path()).unwrap().1, Some(metadata));
}
