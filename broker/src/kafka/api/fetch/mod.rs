//! Fetch, for consumers. Followers have a protocol of their own.

mod read;
mod sessions;

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::dynamic::QuotaKey;
use paceline_wire::{
    ApiKey, DecodeError, ErrorCode, FetchPartitionData, FetchRequest, FetchResponse, FetchableTopicResponse, Records,
};
use tokio::time::{Instant, timeout_at};

use super::leader_hints::hint;
use super::{Call, Reply};
use crate::platform::net::{COPY_BELOW_BYTES, Spliced};
pub use read::DEBUGGING_REPLICA;
use read::{Found, Reader};
use sessions::Session;
pub use sessions::Sessions;

const FIRST_VERSION_WITH_IDS: i16 = 13;

/// The files that one response may hold open, and the bytes that it may copy. The rest waits for the next fetch.
const MAX_SLICES: usize = 64;
const MAX_COPIED_BYTES: usize = 2 << 20;

/// A waiting request holds memory. A consumer that asked to wait longer just asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

pub async fn handle(call: Call, body: Bytes) -> Result<Reply, DecodeError> {
    let charge = |bytes| {
        let metadata = &call.services.cache.borrow_view().metadata;
        call.client.charge(&call.services.meters, metadata, &call.client_id, QuotaKey::ConsumerByteRate, bytes)
    };
    let over_quota = charge(0);
    if !over_quota.is_zero() {
        call.client.counters.add_throttled(over_quota);
        tokio::time::sleep(over_quota).await;
    }
    let (mut request, decoded) = call.decode::<FetchRequest>(body).await?;
    let sessions = &call.services.fetch_sessions;
    let slots = call.view().config.fetch_session_slots;
    let (response, slices) = match sessions
        .open(&mut request, call.version >= FIRST_VERSION_WITH_IDS, slots, || call.services.platform.random())
    {
        Ok(mut session) => {
            let _charge =
                if session.incremental { call.client.pool.charge_elements(session.wanted.len()) } else { decoded };
            let found = gather(&call, &request, &session).await;
            let throttled = charge(found.iter().map(|found| found.data.records.len()).sum());
            let mut answer = respond(&call, &mut session, found);
            answer.0.throttle_time_ms = throttled.as_millis() as i32;
            sessions.keep(session);
            answer
        }
        Err(error_code) => (FetchResponse { error_code, ..Default::default() }, Vec::new()),
    };
    Ok(Reply::spliced(call.correlation_id, call.version, &response, slices))
}

/// Reads until there is enough, there is something else to tell, or the wait is over.
async fn gather(call: &Call, request: &FetchRequest, session: &Session) -> Vec<Found> {
    let deadline =
        Instant::now() + LONGEST_WAIT.min(Duration::from_millis(request.max_wait_ms.max(0).unsigned_abs().into()));
    // A consumer that waits for many bytes is woken by every write, so until there are enough they are only counted.
    let (mut is_counting, mut is_due) = (request.min_bytes > 1, false);
    loop {
        let view = call.view();
        let rights = call.client.rights(&view.metadata);
        let reader = Reader {
            view,
            remote: &call.services.remote,
            rights,
            request,
            version: call.version,
            by_id: session.by_id,
        };
        let limit = usize::try_from(request.max_bytes).unwrap_or(0).min(reader.view.config.fetch_max_bytes as usize);
        let mut all = Vec::with_capacity(session.wanted.len());
        let (mut bytes, mut slices, mut copied) = (0, 0, 0);
        // One write may release many consumers, whose reads then take turns. Their copies count before they are answers.
        let mut charges = Vec::new();
        let max_copied = || if call.client.pool.is_full() { COPY_BELOW_BYTES } else { MAX_COPIED_BYTES };
        let is_full = |slices: usize, copied: usize| slices >= MAX_SLICES || copied >= max_copied();
        for wanted in &session.wanted {
            let room = if is_full(slices, copied) { 0 } else { limit.saturating_sub(bytes) };
            let must_copy = call.services.disks.files.is_exhausted();
            let room = if must_copy { room.min(max_copied()) } else { room };
            let mut found = reader.read(wanted, room, bytes == 0).await;
            match found.slice.take() {
                Some(slice) if is_counting => found.data.records = Records::Spliced(slice.length),
                Some(slice) if must_copy || slice.length < COPY_BELOW_BYTES => match slice.to_bytes() {
                    Ok(records) => {
                        charges.push(call.client.pool.charge_answer(records.len()));
                        found.data.records = Records::Bytes(records);
                    }
                    Err(_) => found.data.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
                },
                Some(slice) => (found.data.records, found.slice) = (Records::Spliced(slice.length), Some(slice)),
                None if !found.data.records.is_empty() => {
                    charges.push(call.client.pool.charge_answer(found.data.records.len()))
                }
                None => {}
            }
            // A client that cannot get past an empty batch asks again at once, so that one does not end the wait.
            bytes += if found.has_records { found.data.records.len() } else { 0 };
            if found.slice.is_some() || (is_counting && found.data.records.len() >= COPY_BELOW_BYTES) {
                slices += 1
            } else {
                copied += found.data.records.len()
            }
            all.push(found);
        }
        call.client.report_denial(reader.rights.as_ref(), ApiKey::Fetch, &call.services.metrics);
        drop(reader);
        let enough = bytes >= usize::try_from(request.min_bytes).unwrap_or(0) || is_full(slices, copied);
        let urgent = all.is_empty() || all.iter().any(|found| found.is_urgent(bytes > 0));
        let is_ready = enough || urgent || is_due;
        drop(charges);
        if !is_ready {
            is_due = timeout_at(deadline, any_change(&all)).await.is_err();
        }
        if is_counting && (is_ready || is_due) && all.iter().any(|found| !found.data.records.is_empty()) {
            (is_counting, is_due) = (false, true);
        } else if is_ready || is_due {
            call.services.metrics.fetched_bytes.fetch_add(bytes as u64, Relaxed);
            call.client.counters.fetched_bytes.fetch_add(bytes as u64, Relaxed);
            return all;
        }
    }
}

async fn any_change(all: &[Found]) {
    poll_fn(|context| if all.iter().any(|found| found.poll_change(context)) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

fn respond(call: &Call, session: &mut Session, all: Vec<Found>) -> (FetchResponse, Vec<Spliced>) {
    let view = call.view();
    let mut response = FetchResponse { session_id: session.id, ..Default::default() };
    let mut slices = Vec::new();
    for (wanted, Found { mut data, slice, .. }) in session.wanted.iter_mut().zip(all) {
        if !wanted.note_answer(&data) && session.incremental {
            continue;
        }
        if data.error_code.is_err()
            && let Ok(local) = view.topic(session.by_id, wanted.topic.id, &wanted.topic.name)
        {
            let (partition, listener) = ((&*local.topic, wanted.index), &call.client.listener);
            let leader = hint(data.error_code, &view.metadata, partition, listener, &mut response.node_endpoints);
            data.current_leader = leader.unwrap_or_default();
        }
        if let bytes @ 1.. = data.records.len()
            && let Ok(local) = view.topic(session.by_id, wanted.topic.id, &wanted.topic.name)
        {
            local.counters.fetched_bytes.fetch_add(bytes as u64, Relaxed);
            local.counters.requests.fetch_add(1, Relaxed);
        }
        slices.extend(slice.map(Spliced::File));
        if let Records::Bytes(bytes) = &data.records
            && bytes.len() >= COPY_BELOW_BYTES
        {
            slices.push(Spliced::Memory(bytes.clone()));
            data.records = Records::Spliced(bytes.len());
        }
        push(&mut response, &wanted.topic, data);
    }
    (response, slices)
}

fn push(response: &mut FetchResponse, topic: &sessions::TopicKey, data: FetchPartitionData) {
    match response.responses.last_mut().filter(|last| last.topic_id == topic.id && last.topic == topic.name) {
        Some(last) => last.partitions.push(data),
        None => response.responses.push(FetchableTopicResponse {
            topic: topic.name.clone(),
            topic_id: topic.id,
            partitions: vec![data],
        }),
    }
}
