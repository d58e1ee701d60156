//! A producer with an ID, which has several batches in flight and retries them in order.

use std::collections::VecDeque;

use paceline_broker::clock;
use paceline_coordinator::Producer;
use paceline_protocol::Offset;
use paceline_records::Builder;
use paceline_wire::{ErrorCode, InitProducerIdRequest, ProduceRequest, Str};

use super::connection::is_retriable;
use super::plain::{outcome, produce_request};
use super::{Client, Target};
use crate::cluster::checkers::Note;
use crate::cluster::logs::Origin;

/// A batch that has not been acknowledged.
pub struct Batch {
    pub origin: Origin,
    request: ProduceRequest,
}

impl Client {
    /// Some keyed records and tombstones. It advances `sequence`.
    pub fn batch(
        &mut self,
        target: &Target,
        producer: Producer,
        sequence: &mut i32,
        transaction: Option<&Str>,
    ) -> Batch {
        let origin = Origin(producer.id, producer.epoch, *sequence);
        let mut builder = Builder::new().producer(producer.id, producer.epoch, *sequence);
        if transaction.is_some() {
            builder = builder.transactional();
        }
        for _ in 0..self.rng.u8(1..=4) {
            let value = (self.rng.u8(..4) > 0).then(|| self.next_number().to_be_bytes());
            builder.push(clock::wall_ms(), Some(&self.key()), value.as_ref().map(|value| &value[..]));
            *sequence += 1;
        }
        Batch { origin, request: produce_request(target, builder.finish().0, -1, transaction.cloned()) }
    }

    /// Sends the batches until all are acknowledged, or the first is refused for good.
    pub async fn send(&mut self, target: &Target, version: i16, mut batches: VecDeque<Batch>) -> Result<(), ErrorCode> {
        while !batches.is_empty() {
            let broker = self.leader(target).await;
            let requests = Vec::from_iter(batches.iter().map(|batch| batch.request.clone()));
            for answer in self.pipeline(broker, version, &requests).await.into_iter().map(outcome) {
                match answer.error_code {
                    ErrorCode::NONE => {}
                    code if is_retriable(code) => break,
                    code => return Err(code),
                }
                let (partition, offset) = (target.id, Offset(answer.base_offset));
                batches.pop_front().into_iter().for_each(|Batch { origin, .. }| {
                    self.note(Note::Acknowledged { partition, offset, origin });
                });
            }
            if !batches.is_empty() {
                self.start_over(broker).await;
            }
        }
        Ok(())
    }
}

pub async fn run(mut client: Client, target: Target) {
    let mut producer = loop {
        let broker = client.leader(&target).await;
        match client.call(broker, 4, InitProducerIdRequest::default()).await.filter(|answer| answer.error_code.is_ok())
        {
            Some(answer) => break Producer { id: answer.producer_id, epoch: answer.producer_epoch },
            None => client.start_over(broker).await,
        }
    };
    let mut sequence = 0;
    loop {
        let is_last = client.is_finishing();
        let batches = (0..client.rng.u8(1..=3)).map(|_| client.batch(&target, producer, &mut sequence, None)).collect();
        match client.send(&target, 11, batches).await {
            Ok(()) if is_last => return,
            Ok(()) => {}
            Err(code) => {
                client.note(Note::Refused { partition: target.id, code });
                (producer.epoch, sequence) = (producer.epoch + 1, 0);
            }
        }
        client.pause().await;
    }
}
