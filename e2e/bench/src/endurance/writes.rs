//! The workloads that write records.

use anyhow::Result;
use bytes::Bytes;
use paceline_records::Builder;
use paceline_wire::{Str, TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};

use super::workload::{Round, Topics};
use crate::client::Topic;
use crate::growth::connections::{GROUP, check};
use crate::growth::requests::{Transactor, batch, check_produced, init_producer, now_ms, produce};

const KEYS: u32 = 10_000;

fn write(round: &mut Round, topic: fn(&Topics) -> &Topic, batch: &Bytes) -> Result<()> {
    let (index, topic) = (round.partition(), topic(&round.topics));
    check_produced(&round.client.call(&topic.leaders[index as usize], &produce(&topic.name, [index], batch))?)
}

pub fn plain(round: &mut Round) -> Result<()> {
    write(round, |topics| &topics.plain, &batch(Builder::new(), &[1; 1024]))
}

pub fn short_retention(round: &mut Round) -> Result<()> {
    write(round, |topics| &topics.short_retention, &batch(Builder::new(), &[1; 8192]))
}

/// One record in twenty is a tombstone.
pub fn compacted(round: &mut Round) -> Result<()> {
    let mut builder = Builder::new();
    for position in 0..20 {
        let value = (position > 0).then_some(&[1; 50][..]);
        builder.push(now_ms(), Some(&fastrand::u32(..KEYS).to_be_bytes()), value);
    }
    write(round, |topics| &topics.compacted, &builder.finish().0)
}

pub fn short_lived_producer(round: &mut Round) -> Result<()> {
    let producer = round.client.call_any(&init_producer(None))?;
    check(producer.error_code)?;
    let builder = Builder::new().producer(producer.producer_id, producer.producer_epoch, 0);
    write(round, |topics| &topics.plain, &batch(builder, b"once"))
}

/// A producer commits one transaction and aborts another. Every other one has a new transactional ID.
pub fn transactions(round: &mut Round) -> Result<()> {
    let (index, Round { number, client, topics }) = (round.partition(), round);
    let name = Str::from(if *number % 2 == 0 { "lasting".into() } else { format!("passing-{number}") });
    // Otherwise a round that fails would hold up the partition for a quarter of an hour.
    let mut producer = Transactor::start_with_timeout(client, name.clone(), 30_000)?;
    let (topic, group_coordinator) = (&topics.transactional, client.coordinator(GROUP, &name)?);
    for committed in [true, false] {
        check_produced(&client.call(&topic.leaders[index as usize], &producer.produce(&topic.name, [index], 0))?)?;
        let partitions = vec![TxnOffsetCommitRequestPartition { partition_index: index, ..Default::default() }];
        let offsets = TxnOffsetCommitRequest {
            transactional_id: name.clone(),
            group_id: name.clone(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            topics: vec![TxnOffsetCommitRequestTopic { name: (&topics.plain.name).into(), topic_id: 0, partitions }],
            ..Default::default()
        };
        let answer = client.call(&group_coordinator, &offsets)?;
        answer.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| check(it.error_code))?;
        producer.handle_ended(&client.call(&producer.coordinator, &producer.end(committed))?)?;
    }
    Ok(())
}
