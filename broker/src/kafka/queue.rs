//! A connection's requests, from when they are read until they are answered, in order.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use paceline_wire::ApiKey;
use tokio::time::Instant;

use super::connection::Closed;
use crate::kafka::api::produce::PendingProduce;
use crate::kafka::api::{PendingReply, Services};
use crate::platform::net::{Charge, MemoryPool, Outbox};

const MAX_REQUESTS: usize = 128;
/// With this much queued, nothing more is read.
const MAX_BYTES: usize = 1 << 20;
const GATHER_BYTES: usize = 256 << 10;

pub enum Work {
    Produce(PendingProduce),
    /// Begins only when its turn comes, so a connection's other requests take effect in order.
    Other(PendingReply),
}

pub struct InFlight {
    pub key: ApiKey,
    pub received_at: Instant,
    pub work: Work,
    pub charge: Option<Charge>,
}

#[derive(Default)]
pub struct Queue {
    requests: VecDeque<InFlight>,
    charged_bytes: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// While the pool is full, a connection gets one charged request at a time.
    pub fn has_room(&self, pool: &MemoryPool) -> bool {
        self.len() < MAX_REQUESTS && (self.charged_bytes == 0 || (self.charged_bytes < MAX_BYTES && !pool.is_full()))
    }

    pub fn has_only(&self, key: ApiKey) -> bool {
        self.requests.iter().all(|request| request.key == key)
    }

    pub fn ends_with(&self, keys: &[ApiKey]) -> bool {
        self.requests.back().is_some_and(|last| keys.contains(&last.key))
    }

    pub fn push(&mut self, request: InFlight) {
        self.charged_bytes += request.charge.as_ref().map_or(0, Charge::bytes);
        self.requests.push_back(request);
    }

    pub fn produce_at(&mut self, position: usize) -> Option<&mut PendingProduce> {
        match &mut self.requests.get_mut(position)?.work {
            Work::Produce(produce) => Some(produce),
            Work::Other(_) => None,
        }
    }

    /// Since when it has held more than its share of memory.
    pub fn overfull_since(&self) -> Option<Instant> {
        self.requests.back().filter(|_| self.charged_bytes >= MAX_BYTES).map(|last| last.received_at)
    }

    /// Moves the answers that are ready, in order, into the outbox. Ready if there was any.
    pub fn poll_answers(
        &mut self,
        context: &mut Context<'_>,
        services: &Services,
        outbox: &mut Outbox,
    ) -> Poll<Result<(), Closed>> {
        let mut answered_at = None;
        while outbox.len() < GATHER_BYTES
            && let Some(head) = self.requests.front_mut()
        {
            match &mut head.work {
                Work::Produce(produce) => {
                    if produce.poll_commit(context).is_pending() {
                        break;
                    }
                    if !produce.answer(&services.cache, &mut outbox.bytes) {
                        return Poll::Ready(Err(Closed::UnacknowledgedWriteFailed));
                    }
                }
                Work::Other(reply) => match reply.as_mut().poll(context) {
                    Poll::Ready(reply) => reply?.put(outbox),
                    Poll::Pending => break,
                },
            }
            let now = *answered_at.get_or_insert_with(Instant::now);
            services.metrics.observe_request(head.key, now - head.received_at);
            self.charged_bytes -= head.charge.as_ref().map_or(0, Charge::bytes);
            self.requests.pop_front();
        }
        if answered_at.is_some() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
