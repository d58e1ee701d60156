//! Stored state: the metadata journal, and the coordinators' records. The input patches a sound snapshot and a sound
//! delta behind their checksums, or the file itself. What opens must take a write and open again the same.
#![no_main]

use std::fs;
use std::sync::Arc;

use paceline_journal::{FILE_NAME, Journal, JournalError};
use paceline_protocol::config::{BrokerConfig, TopicConfig};
use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::encoding::checksum;
use paceline_protocol::metadata::{Broker, Metadata, Partition, Replica, Topic, Version};
use paceline_protocol::{BrokerId, PartitionId, TopicId};
use paceline_wire::internal::{GroupKey, GroupValue, OffsetKey, OffsetValue, Stored, TransactionKey, TransactionValue};

fn sound() -> (Metadata, Delta) {
    let partition = Partition { replicas: [Replica::default()].into_iter().collect(), ..Partition::default() };
    let mut topic = Topic { id: TopicId(1), name: "t".into(), partitions: vec![partition.clone()], ..Topic::default() };
    topic.settings.config.insert("retention.ms".into(), "1000000".into());
    let mut metadata = Metadata::default();
    metadata.change(&Change::Broker(BrokerId(0), Broker::default()));
    metadata.change(&Change::CreateTopic(Arc::new(topic)));
    let changes = vec![Change::Partition(PartitionId { topic: TopicId(1), index: 1 }, partition)];
    let delta = Delta { from: metadata.version, to: Version { sequence: 1, ..metadata.version }, changes };
    (metadata, delta)
}

fn patch(bytes: &mut [u8], patches: &[u8]) {
    for &[high, low, byte] in patches.as_chunks().0.iter().take(8) {
        bytes[usize::from(u16::from_be_bytes([high, low])) % bytes.len()] = byte;
    }
}

fn seal(magic: &[u8; 4], body: &[u8]) -> Vec<u8> {
    let sealed = [&magic[..], b"\0\x01\0", &(body.len() as u32).to_be_bytes(), body].concat();
    [&sealed[..], &checksum(&sealed).to_be_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = (GroupKey::from_bytes(data), GroupValue::from_bytes(data), OffsetKey::from_bytes(data));
    let _ = (OffsetValue::from_bytes(data), TransactionKey::from_bytes(data), TransactionValue::from_bytes(data));

    let Some((&place, patches)) = data.split_first() else { return };
    let (metadata, delta) = sound();
    let (mut snapshot, mut delta) =
        (rmp_serde::to_vec_named(&metadata).unwrap(), rmp_serde::to_vec_named(&delta).unwrap());
    match place % 5 {
        0 => patch(&mut snapshot, patches),
        1 => patch(&mut delta, patches),
        2 => delta = patches.to_vec(),
        _ => {}
    }
    let mut file = [seal(b"PLMS", &snapshot), seal(b"PLMD", &delta)].concat();
    match place % 5 {
        3 => patch(&mut file, patches),
        4 => file.extend_from_slice(patches),
        _ => {}
    }
    let folder = std::env::temp_dir().join(format!("paceline-fuzz-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(FILE_NAME), file).unwrap();
    let (mut journal, mut metadata) = match Journal::open(&folder) {
        Ok((journal, metadata)) => (journal, metadata.unwrap()),
        Err(error) => return assert!(!matches!(error, JournalError::Io { .. }), "{error}"),
    };
    BrokerConfig::resolve(&metadata, BrokerId(0));
    metadata.topics().for_each(|topic| drop(TopicConfig::resolve(&metadata, topic)));
    let next = Delta { from: metadata.version, to: Version::default(), changes: vec![Change::DeleteTopic(TopicId(1))] };
    metadata.apply(&next).unwrap();
    journal.append(&next, &metadata).unwrap();
    assert_eq!(Journal::open(&folder).unwrap().1, Some(metadata));
});
