//! What a `read_committed` consumer gets from the source, as hashes, for `paceline verify --source`.

use paceline_mirror::{FetchSession, explain};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::query::KeyListing;
use paceline_protocol::{Offset, PartitionId};
use paceline_records::{BatchError, committed_batches};
use paceline_wire::{EARLIEST_TIMESTAMP, FetchPartitionData, FetchRequest, READ_COMMITTED};

use super::Mirrors;
use super::source::{self, Client};

const FETCH_BYTES: i32 = 1 << 20;
const MAX_FETCHES: usize = 32;
const MAX_RECORDS: usize = 16_384;

pub async fn list(
    mirrors: &Mirrors,
    metadata: &Metadata,
    id: PartitionId,
    from: Offset,
    to: Offset,
) -> Result<KeyListing, String> {
    let linked = metadata.topic(id.topic).and_then(|topic| Some((&*topic.name, topic.settings.mirror.as_ref()?)));
    let (name, link) = linked.ok_or("the topic is not mirrored")?;
    let mirror = metadata.declared.mirrors.get(&link.mirror).ok_or("its Mirror has been deleted")?;
    let mut client = Client::new(mirrors.platform.clone(), mirror.source.clone());
    let layout = client.layout(Some(vec![name.to_owned()])).await?;
    let leaders = &layout.original(name, link)?.leaders;
    let leader = usize::try_from(id.index).ok().and_then(|index| *leaders.get(index)?);
    let (leader, endpoint) =
        leader.and_then(|it| Some((it, layout.brokers.get(&it.broker)?))).ok_or("it has no leader at the source")?;

    let request = source::list_offsets(EARLIEST_TIMESTAMP, [(name, id.index, leader)].into_iter());
    let start = client.call(endpoint, request).await?.topics.into_iter().flat_map(|topic| topic.partitions).next();
    let log_start = Offset(start.unwrap_or_default().offset);
    let mut listing =
        KeyListing { log_start, high_watermark: from, last_stable: from, to: from.max(log_start), records: Vec::new() };
    for _ in 0..MAX_FETCHES {
        let request =
            FetchSession::single(PartitionId { topic: link.source.id, ..id }, (leader.epoch, listing.to), FETCH_BYTES);
        let response = client.call(endpoint, FetchRequest { isolation_level: READ_COMMITTED, ..request }).await?;
        let data = response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
            .next()
            .ok_or("the source gave no answer")?;
        if data.error_code.is_err() {
            return Err(explain(data.error_code, "Read on the topic"));
        }
        let before = listing.to;
        let extended = mirrors.platform.run_blocking(move || extend(&mut listing, data, to).map(|()| listing)).await;
        listing = extended
            .ok_or("the broker is stopping")?
            .map_err(|cause| format!("the source's batch is damaged: {cause}"))?;
        if listing.to == before || listing.to >= to || listing.records.len() >= MAX_RECORDS {
            break;
        }
    }
    Ok(listing)
}

fn extend(listing: &mut KeyListing, data: FetchPartitionData, mut to: Offset) -> Result<(), BatchError> {
    (listing.high_watermark, listing.last_stable) = (Offset(data.high_watermark), Offset(data.last_stable_offset));
    let (from, records) = (listing.to, data.records.into_bytes());
    let aborted = data.aborted_transactions.into_iter().flatten().map(|it| (it.producer_id, Offset(it.first_offset)));
    for batch in committed_batches(&records, aborted) {
        let (batch, is_committed) = batch?;
        if is_committed && batch.header.base_offset < to {
            batch.verify()?;
            batch.visit(|record| {
                if (from..to).contains(&record.offset) {
                    listing.records.push(paceline_log::listed(&record));
                    to = if listing.records.len() == MAX_RECORDS { record.offset.next() } else { to };
                }
                Ok(())
            })?;
        }
        listing.to = batch.header.next_offset().min(to).max(listing.to);
    }
    Ok(())
}
