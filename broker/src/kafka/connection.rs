//! One client connection. Requests are read and writes are appended without waiting for earlier answers, which go
//! out in order, as many to a system call as are ready.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use paceline_protocol::dynamic::QuotaKey;
use paceline_protocol::metadata::Metadata;
use paceline_wire::{ApiKey, DecodeError, RequestHeader, decode_counted};
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Client;
use super::failovers::Entry;
use super::queue::{InFlight, Queue, Work};
use crate::kafka::api::produce::Intake;
use crate::kafka::api::{self, Call, Services};
use crate::platform::log_limit::LogLimit;
use crate::platform::net::{Inbox, MemoryPool, Outbox, Socket};
use crate::traffic::Account;

/// A write to this few topics and partitions is not worth a charge to the pool.
const FREE_ELEMENTS: usize = 8;

/// A broker that is out of touch still answers a new connection, since it may be the only one left to read from.
const STALE_METADATA_FOR: Duration = Duration::from_millis(500);

/// How long a client may take over one request or one answer, since it holds memory meanwhile.
const LONGEST_TRANSFER: Duration = Duration::from_secs(30);

/// While the broker takes writes, they wait for no more of a consumer's records than this.
const PIECE_BESIDE_WRITES: usize = 128 << 10;
/// A consumer of a backlog gets many answers between two writes.
const WRITING_LASTS: Duration = Duration::from_millis(100);

/// Closing a socket with unread requests in it can destroy answers that are still on their way.
const LINGER: Duration = Duration::from_millis(200);

const SEND_STEP: Duration = Duration::from_millis(100);
const SEND_WHILE_FULL: Duration = Duration::from_secs(2);
const SMALL_ANSWER_BYTES: usize = 32 << 10;

/// The longest between looks at the clock. Writes with later deadlines than this set no timer of their own.
const HOUSEKEEPING: Duration = Duration::from_secs(5);

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub(super) enum Closed {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("a write with acks=0 failed, and there is no other way to say so")]
    UnacknowledgedWriteFailed,
    #[error("its user was removed, or its credentials have changed")]
    Revoked,
    #[error("its token has expired, and it has not logged in again")]
    Expired,
    #[error("this broker may be cut off from the cluster, so the client should ask another for metadata")]
    OutOfTouch,
    #[error("another broker has fallen silent, so the client should ask for metadata")]
    Failover,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it took more than {LONGEST_TRANSFER:?} to send a request or to read an answer")]
    Slow,
    #[error("a large request has waited for more than {LONGEST_TRANSFER:?}")]
    Hoarding,
    #[error("it does not read a large answer, and queued.max.request.bytes is used up")]
    Unread,
}

/// What its user's quota says of the next request, which is a write. The rest of it stays in the socket meanwhile.
#[derive(Clone, Copy)]
struct QuotaCharge {
    wait: Duration,
    /// None once it is over.
    until: Option<Instant>,
}

pub struct Connection {
    services: Arc<Services>,
    client: Arc<Client>,
    /// That of its last request. A write is charged before its own header is read.
    client_id: Arc<str>,
    account: Account,
    inbox: Inbox,
    outbox: Outbox,
    intake: Intake,
    queue: Queue,
    quota_charge: Option<QuotaCharge>,
    /// None until it has written, read or asked for metadata.
    entry: Option<Entry>,
    /// Its task's.
    waker: Waker,
    /// What the broker had appended when the last answer went out, and when that last changed.
    appended: (u64, Option<Instant>),
    opened_at: Instant,
    active_at: Instant,
    /// When the request that is being read began to arrive.
    receiving_since: Option<Instant>,
}

impl Connection {
    pub fn new(services: Arc<Services>, client: Arc<Client>, socket: Socket) -> Self {
        let (inbox, outbox) = socket.split(Some(client.pool.clone()));
        Connection {
            account: open_account(&services, &client, ""),
            appended: (services.metrics.appended_bytes(), None),
            services,
            client,
            client_id: Arc::default(),
            inbox,
            outbox,
            intake: Intake::default(),
            queue: Queue::default(),
            quota_charge: None,
            entry: None,
            waker: Waker::noop().clone(),
            opened_at: Instant::now(),
            active_at: Instant::now(),
            receiving_since: None,
        }
    }

    pub async fn run(mut self) {
        static LINES: LogLimit = LogLimit::new();
        self.waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let Err(cause) = self.serve().await;
        if matches!(cause, Closed::Failover) {
            tokio::time::sleep(LINGER).await;
        }
        let address = self.client.address;
        match &cause {
            Closed::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
                tracing::debug!(%address, %cause, "a connection ended");
            }
            Closed::Idle | Closed::OutOfTouch | Closed::Failover => {
                tracing::debug!(%address, %cause, "closing a connection")
            }
            _ => {
                if let Some(unlogged) = LINES.admit() {
                    tracing::info!(%address, %cause, unlogged, "closing a connection");
                }
            }
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Closed> {
        let mut timer = pin!(sleep_until(self.active_at + HOUSEKEEPING));
        loop {
            let Connection { services, client, inbox, outbox, queue, quota_charge, appended, active_at, entry, .. } =
                self;
            if let Some(head) = queue.produce_at(0).filter(|head| head.deadline < timer.deadline()) {
                timer.as_mut().reset(head.deadline);
            }
            let is_stale = || entry.as_ref().is_some_and(Entry::is_stale);
            let has_room = queue.has_room(&client.pool) && !is_stale();
            // Whatever has been started is answered first, so that a retry repeats nothing.
            let answers = poll_fn(|context| match is_stale() && queue.has_only(ApiKey::Fetch) {
                true => Poll::Ready(Err(Closed::Failover)),
                false => queue.poll_answers(context, services, outbox),
            });
            tokio::select! {
                biased;
                answered = answers => {
                    answered?;
                    let bytes = services.metrics.appended_bytes();
                    if bytes != appended.0 {
                        *appended = (bytes, Some(*active_at));
                    }
                    let is_writing = appended.1.is_some_and(|at| *active_at - at < WRITING_LASTS);
                    outbox.piece_bytes = if is_writing { PIECE_BESIDE_WRITES } else { usize::MAX };
                    send(outbox, &client.pool).await?;
                }
                () = &mut timer => {
                    timer.as_mut().reset(Instant::now() + HOUSEKEEPING);
                    self.keep_house()?;
                }
                read = next_request(inbox, quota_charge), if has_room => {
                    read?;
                    self.start_requests().await?;
                }
            }
        }
    }

    fn keep_house(&mut self) -> Result<(), Closed> {
        let (now, view) = (Instant::now(), self.services.cache.view());
        if let Some(produce) = self.queue.produce_at(0) {
            produce.expire(now);
        }
        if !self.queue.has_room(&self.client.pool) {
            self.receiving_since = None;
        }
        let is_overdue = |since: Option<Instant>| since.is_some_and(|since| now - since > LONGEST_TRANSFER);
        if is_overdue(self.receiving_since) {
            Err(Closed::Slow)
        } else if is_overdue(self.queue.overfull_since()) {
            Err(Closed::Hoarding)
        } else if self.client.is_revoked(&view.metadata) {
            Err(Closed::Revoked)
        } else if self.queue.len() == 0 && self.client.has_expired(now) {
            Err(Closed::Expired)
        } else if self.queue.len() == 0 && now - self.active_at > view.config.connections_max_idle {
            Err(Closed::Idle)
        } else {
            Ok(())
        }
    }

    /// Starts every request that has arrived whole, and appends their records together.
    async fn start_requests(&mut self) -> Result<(), Closed> {
        self.active_at = Instant::now();
        let admitted = self.admit_requests();
        let queue = &mut self.queue;
        self.intake
            .append(&self.services, |request, slot, result| {
                if let Some(produce) = queue.produce_at(request) {
                    produce.record(slot, result);
                }
            })
            .await;
        // A client that has given up on such a request sends it again elsewhere, and the late copy would fence it.
        if self.queue.ends_with(&[ApiKey::InitProducerId, ApiKey::JoinGroup]) {
            self.inbox.fill().now_or_never().transpose()?;
        }
        self.inbox.release_if_empty();
        let is_receiving =
            self.inbox.is_mid_frame() && self.quota_charge.is_none_or(|quota_charge| quota_charge.until.is_none());
        self.receiving_since = is_receiving.then(|| self.receiving_since.unwrap_or(self.active_at));
        admitted
    }

    fn admit_requests(&mut self) -> Result<(), Closed> {
        let view = self.services.cache.view();
        let max_bytes = view.config.socket_request_max_bytes as usize;
        if self.client.is_revoked(&view.metadata) {
            return Err(Closed::Revoked);
        }
        while let Some(mut body) = self.next_frame(&view.metadata, max_bytes)? {
            self.receiving_since = None;
            let (header, quota_charge) = (RequestHeader::decode(&mut body)?, self.quota_charge.take());
            if let Some(id) = header.client_id.as_deref().filter(|id| **id != *self.client_id) {
                self.client_id = id.into();
                self.account = open_account(&self.services, &self.client, id);
            }
            self.client.counters.requests.fetch_add(1, Ordering::Relaxed);
            let (key, pool) = (header.api_key, &self.client.pool);
            if self.client.has_expired(self.active_at)
                && !matches!(key, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
            {
                return Err(Closed::Expired);
            }
            if key == ApiKey::Metadata
                && self.services.out_of_touch.load(Ordering::Relaxed)
                && self.opened_at.elapsed() > STALE_METADATA_FOR
            {
                return Err(Closed::OutOfTouch);
            }
            if matches!(key, ApiKey::Produce | ApiKey::Fetch | ApiKey::Metadata) {
                let entry = self.entry.get_or_insert_with(|| self.services.connections.enter(self.waker.clone()));
                if key == ApiKey::Metadata {
                    entry.note_metadata(&view.metadata);
                }
            }
            let (work, charge) = if key == ApiKey::Produce {
                let (request, elements) = decode_counted(&body, header.api_version)?;
                self.client.counters.produced_bytes.fetch_add(body.len() as u64, Ordering::Relaxed);
                let position = self.queue.len();
                let mut produce = self.intake.admit(
                    (&view, &self.services.metrics),
                    &self.client,
                    &header,
                    request,
                    position,
                    self.active_at,
                );
                produce.note_throttled(quota_charge.map_or(Duration::ZERO, |quota_charge| quota_charge.wait));
                (Work::Produce(produce), (elements > FREE_ELEMENTS).then(|| pool.charge_elements(elements)))
            } else {
                let (call, charge) =
                    (Call::new(self.services.clone(), self.client.clone(), &header), pool.charge(body.len()));
                // It may wait for long, so it must not keep the read buffer alive.
                (Work::Other(api::dispatch(call, key, Bytes::copy_from_slice(&body))?), Some(charge))
            };
            self.queue.push(InFlight { key, received_at: self.active_at, work, charge });
        }
        Ok(())
    }

    /// The next request that may start.
    fn next_frame(&mut self, metadata: &Metadata, max_bytes: usize) -> io::Result<Option<Bytes>> {
        if self.quota_charge.is_none()
            && let Some((bytes, key)) = self.inbox.peek().filter(|(bytes, _)| *bytes <= max_bytes)
            && i16::from_be_bytes(key) == ApiKey::Produce as i16
        {
            let wait =
                self.client.charge(&self.services.meters, metadata, &self.client_id, QuotaKey::ProducerByteRate, bytes);
            self.client.counters.add_throttled(wait);
            self.quota_charge = Some(QuotaCharge { wait, until: (!wait.is_zero()).then(|| Instant::now() + wait) });
        }
        let may_start = self.queue.has_room(&self.client.pool)
            && self.quota_charge.is_none_or(|quota_charge| quota_charge.until.is_none());
        if may_start { self.inbox.next(max_bytes) } else { Ok(None) }
    }
}

fn open_account(services: &Services, client: &Client, client_id: &str) -> Account {
    let (view, user) = (services.cache.view(), client.user_name());
    let tenant = view.metadata.users.get(&**user).and_then(|user| user.tenant.as_deref()).unwrap_or_default();
    services.metrics.traffic.open([user, client_id, &client.listener, tenant], client.counters.clone())
}

/// The less memory there is, the less time a client gets to read a large answer.
async fn send(outbox: &mut Outbox, pool: &MemoryPool) -> Result<(), Closed> {
    let charge = pool.charge_answer(outbox.memory_bytes());
    let (mut flush, mut waited) = (pin!(outbox.flush()), Duration::ZERO);
    loop {
        if let Ok(sent) = timeout(SEND_STEP, &mut flush).await {
            return Ok(sent?);
        }
        waited += SEND_STEP;
        let is_needed = pool.is_overdrawn() || (pool.is_full() && waited >= SEND_WHILE_FULL);
        if is_needed && charge.bytes() > SMALL_ANSWER_BYTES {
            return Err(Closed::Unread);
        } else if waited >= LONGEST_TRANSFER {
            return Err(Closed::Slow);
        }
    }
}

/// Waits until a request may be ready to start.
async fn next_request(inbox: &mut Inbox, quota_charge: &mut Option<QuotaCharge>) -> io::Result<()> {
    let Some((until, quota_charge)) =
        quota_charge.as_mut().and_then(|quota_charge| Some((quota_charge.until?, quota_charge)))
    else {
        return inbox.fill().await;
    };
    Box::pin(sleep_until(until)).await;
    quota_charge.until = None;
    Ok(())
}
