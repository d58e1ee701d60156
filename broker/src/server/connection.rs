//! One client connection. Requests are read and writes are appended without waiting for earlier answers, which go
//! out in order, as many to a system call as are ready.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::metadata::Metadata;
use paceline_rpc::Stream;
use paceline_wire::{ApiKey, DecodeError, RequestHeader};
use tokio::time::{Instant, sleep_until, timeout};

use super::Client;
use crate::api::produce::{Intake, PendingProduce};
use crate::api::{self, Call, PendingReply};
use crate::broker::Broker;
use crate::net::{self, Charge, Inbox, MemoryPool, Outbox};
use crate::security::Direction;

const REQUESTS_IN_FLIGHT: usize = 128;
const GATHER_BYTES: usize = 256 << 10;

/// A broker that is out of touch still answers a new connection, since it may be the only one left to read from.
const STALE_METADATA_FOR: Duration = Duration::from_millis(500);

/// How long a client may take over one request or one answer, since it holds memory meanwhile.
const LONGEST_TRANSFER: Duration = Duration::from_secs(30);

/// The longest between looks at the clock. Writes with later deadlines than this set no timer of their own.
const HOUSEKEEPING: Duration = Duration::from_secs(5);

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("a write with acks=0 failed, and there is no other way to say so")]
    UnacknowledgedWriteFailed,
    #[error("its user's password was changed or removed")]
    Revoked,
    #[error("this broker may be cut off from the cluster, so the client should ask another for metadata")]
    OutOfTouch,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it took more than {LONGEST_TRANSFER:?} to send a request or to read an answer")]
    Slow,
}

enum Work {
    Produce(PendingProduce),
    /// Begins only when its turn comes, so a connection's other requests take effect in order.
    Other(PendingReply, #[expect(dead_code, reason = "held for its drop")] Charge),
}

struct InFlight {
    key: ApiKey,
    received_at: Instant,
    work: Work,
}

/// A Produce request that waits for its user's quota. Nothing more is read meanwhile.
struct Throttled {
    frame: Bytes,
    wait: Duration,
    until: Instant,
    _charge: Charge,
}

pub struct Connection {
    broker: Arc<Broker>,
    client: Arc<Client>,
    pool: MemoryPool,
    inbox: Inbox,
    outbox: Outbox,
    intake: Intake,
    in_flight: VecDeque<InFlight>,
    throttled: Option<Throttled>,
    opened_at: Instant,
    active_at: Instant,
    /// When the request that is being read began to arrive.
    receiving_since: Option<Instant>,
}

impl Connection {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>, stream: Stream, pool: MemoryPool) -> Self {
        let (inbox, outbox) = net::split(stream, Some(pool.clone()));
        Connection {
            broker,
            client,
            pool,
            inbox,
            outbox,
            intake: Intake::default(),
            in_flight: VecDeque::new(),
            throttled: None,
            opened_at: Instant::now(),
            active_at: Instant::now(),
            receiving_since: None,
        }
    }

    pub async fn run(mut self) {
        let Err(cause) = self.serve().await;
        let address = self.client.address;
        match &cause {
            Closed::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
                tracing::debug!(%address, %cause, "a connection ended");
            }
            Closed::Idle | Closed::OutOfTouch => tracing::debug!(%address, %cause, "closing a connection"),
            _ => tracing::info!(%address, %cause, "closing a connection"),
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Closed> {
        let mut timer = pin!(sleep_until(self.active_at + HOUSEKEEPING));
        loop {
            let Connection { broker, inbox, outbox, in_flight, pool, throttled, .. } = self;
            if let Some(deadline) = head_deadline(in_flight).filter(|deadline| *deadline < timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            let has_room = in_flight.len() < REQUESTS_IN_FLIGHT;
            tokio::select! {
                biased;
                answered = poll_fn(|context| poll_answers(context, broker, in_flight, outbox)) => {
                    answered?;
                    let _charge = pool.charge(outbox.bytes.len());
                    timeout(LONGEST_TRANSFER, outbox.flush()).await.map_err(|_| Closed::Slow)??;
                }
                () = &mut timer => {
                    timer.as_mut().reset(Instant::now() + HOUSEKEEPING);
                    self.keep_house()?;
                }
                read = next_request(inbox, throttled.as_ref()), if has_room => {
                    read?;
                    self.start_requests().await?;
                }
            }
        }
    }

    fn keep_house(&mut self) -> Result<(), Closed> {
        let now = Instant::now();
        if let Some(InFlight { work: Work::Produce(produce), .. }) = self.in_flight.front_mut() {
            produce.expire(now);
        }
        if self.in_flight.len() >= REQUESTS_IN_FLIGHT {
            self.receiving_since = None;
        }
        if self.receiving_since.is_some_and(|since| now - since > LONGEST_TRANSFER) {
            return Err(Closed::Slow);
        }
        if self.in_flight.is_empty() && now - self.active_at > self.broker.view().config.connections_max_idle {
            return Err(Closed::Idle);
        }
        Ok(())
    }

    /// Starts every request that has arrived whole, and appends their records together.
    async fn start_requests(&mut self) -> Result<(), Closed> {
        self.active_at = Instant::now();
        let admitted = self.admit_requests();
        let in_flight = &mut self.in_flight;
        self.intake
            .append(&self.broker, |request, slot, result| {
                if let Some(InFlight { work: Work::Produce(produce), .. }) = in_flight.get_mut(request) {
                    produce.record(slot, result);
                }
            })
            .await;
        self.inbox.release_if_empty();
        self.receiving_since = self.inbox.is_mid_frame().then(|| self.receiving_since.unwrap_or(self.active_at));
        admitted
    }

    fn admit_requests(&mut self) -> Result<(), Closed> {
        let view = self.broker.view();
        let max_bytes = view.config.socket_request_max_bytes as usize;
        if self.client.is_revoked(&view.metadata) {
            return Err(Closed::Revoked);
        }
        while let Some((mut body, throttled)) = self.next_frame(&view.metadata, max_bytes)? {
            self.receiving_since = None;
            let header = RequestHeader::decode(&mut body)?;
            let key = header.api_key;
            if key == ApiKey::Metadata
                && self.broker.out_of_touch.load(Ordering::Relaxed)
                && self.opened_at.elapsed() > STALE_METADATA_FOR
            {
                return Err(Closed::OutOfTouch);
            }
            let work = if key == ApiKey::Produce {
                let position = self.in_flight.len();
                let mut produce = self.intake.admit(&view, &self.client, &header, &body, position, self.active_at)?;
                produce.note_throttled(throttled);
                Work::Produce(produce)
            } else {
                // It may wait for long, so it must not keep the read buffer alive.
                let body = Bytes::copy_from_slice(&body);
                let call = Call::new(self.broker.clone(), self.client.clone(), &header);
                Work::Other(api::dispatch(call, key, &body)?, self.pool.charge(body.len()))
            };
            self.in_flight.push_back(InFlight { key, received_at: self.active_at, work });
        }
        Ok(())
    }

    /// The next request that may start, and how long a quota has held it.
    fn next_frame(&mut self, metadata: &Metadata, max_bytes: usize) -> io::Result<Option<(Bytes, Duration)>> {
        if let Some(throttled) = self.throttled.take() {
            return Ok(Some((throttled.frame, throttled.wait)));
        }
        let frame = if self.in_flight.len() < REQUESTS_IN_FLIGHT { self.inbox.next(max_bytes)? } else { None };
        let Some(frame) = frame else { return Ok(None) };
        let is_produce = frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes());
        let wait =
            if is_produce { self.client.charge(metadata, Direction::Produce, frame.len()) } else { Duration::ZERO };
        if wait.is_zero() {
            return Ok(Some((frame, wait)));
        }
        let (frame, _charge) = (Bytes::copy_from_slice(&frame), self.pool.charge(frame.len()));
        self.throttled = Some(Throttled { frame, wait, until: Instant::now() + wait, _charge });
        self.receiving_since = None;
        Ok(None)
    }
}

/// Waits until a request may be ready to start.
async fn next_request(inbox: &mut Inbox, throttled: Option<&Throttled>) -> io::Result<()> {
    match throttled {
        Some(throttled) => Box::pin(sleep_until(throttled.until)).await,
        None => inbox.fill().await?,
    }
    Ok(())
}

fn head_deadline(in_flight: &VecDeque<InFlight>) -> Option<Instant> {
    match &in_flight.front()?.work {
        Work::Produce(produce) => Some(produce.deadline),
        Work::Other(..) => None,
    }
}

/// Moves the answers that are ready, in order, into the outbox. Ready if there was any.
fn poll_answers(
    context: &mut Context<'_>,
    broker: &Broker,
    in_flight: &mut VecDeque<InFlight>,
    outbox: &mut Outbox,
) -> Poll<Result<(), Closed>> {
    let mut answered_at = None;
    while outbox.len() < GATHER_BYTES
        && let Some(head) = in_flight.front_mut()
    {
        match &mut head.work {
            Work::Produce(produce) => {
                if produce.poll_commit(context).is_pending() {
                    break;
                }
                if !produce.answer(broker, &mut outbox.bytes) {
                    return Poll::Ready(Err(Closed::UnacknowledgedWriteFailed));
                }
            }
            Work::Other(reply, _) => match reply.as_mut().poll(context) {
                Poll::Ready(reply) => reply.put(outbox),
                Poll::Pending => break,
            },
        }
        let now = *answered_at.get_or_insert_with(Instant::now);
        broker.metrics.observe_request(head.key, now - head.received_at);
        in_flight.pop_front();
    }
    if answered_at.is_some() { Poll::Ready(Ok(())) } else { Poll::Pending }
}
