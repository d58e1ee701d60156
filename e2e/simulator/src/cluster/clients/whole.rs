//! A `read_committed` consumer that reads a partition from its earliest offset to its end.

use paceline_protocol::Offset;
use paceline_records::batches;
use paceline_wire::{
    EARLIEST_TIMESTAMP, ErrorCode, FetchPartition, FetchRequest, FetchTopic, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic,
};

use super::{Client, Target};
use crate::cluster::checkers::{Note, WholeRead};
use crate::cluster::logs;

pub async fn read(mut client: Client, target: Target) {
    loop {
        let broker = client.leader(&target).await;
        match attempt(&mut client, broker, &target).await {
            Some(whole) => return client.note(Note::ReadWhole(whole)),
            None => client.start_over(broker).await,
        }
    }
}

async fn attempt(client: &mut Client, broker: usize, target: &Target) -> Option<WholeRead> {
    let (partition, name) = (target.id.index, || target.name.clone());
    let asked =
        ListOffsetsPartition { partition_index: partition, timestamp: EARLIEST_TIMESTAMP, ..Default::default() };
    let topics = vec![ListOffsetsTopic { name: name(), partitions: vec![asked] }];
    let request = ListOffsetsRequest { replica_id: -1, isolation_level: 1, topics, timeout_ms: 0 };
    let earliest = client.call(broker, 7, request).await?.topics.pop()?.partitions.pop()?;
    let start = Some(Offset(earliest.offset)).filter(|_| earliest.error_code.is_ok())?;
    let mut whole = WholeRead { partition: target.id, range: start..start, records: Vec::new(), epochs: Vec::new() };
    loop {
        let (from, partition_max_bytes) = (whole.range.end, client.rng.i32(1..4000));
        let partitions =
            vec![FetchPartition { partition, fetch_offset: from.0, partition_max_bytes, ..Default::default() }];
        let topics = vec![FetchTopic { topic: name(), topic_id: 0, partitions }];
        let request = FetchRequest { isolation_level: 1, topics, min_bytes: 1, max_wait_ms: 200, ..Default::default() };
        let data = client.call(broker, 12, request).await?.responses.pop()?.partitions.pop()?;
        if data.error_code != ErrorCode::NONE {
            return None;
        } else if from.0 >= data.high_watermark {
            return Some(whole);
        }
        let (bytes, aborted) = (data.records.into_bytes(), data.aborted_transactions.into_iter().flatten());
        let records =
            logs::read_committed(&bytes, aborted.map(|it| (it.producer_id, Offset(it.first_offset))).collect());
        whole.records.extend(records.ok()?.into_iter().filter(|(offset, ..)| *offset >= from));
        for header in batches(&bytes).flatten().map(|batch| batch.header) {
            whole.epochs.extend(
                (header.base_offset.max(from).0..header.next_offset().0).map(|it| (Offset(it), header.leader_epoch)),
            );
            whole.range.end = header.next_offset();
        }
    }
}
