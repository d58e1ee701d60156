//! Taking the remote part of compacted logs back to the disk, so that they can be compacted.
//!
//! A compacted log has one after a restore, or if its topic was not always compacted. It serves clients meanwhile. Each
//! replica downloads for itself, into a copy that then takes the log's place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use paceline_log::{LogError, Recopy};
use paceline_protocol::{Moment, Offset, PartitionId};
use paceline_remote::range::CHUNK_BYTES;
use tokio::time::{Instant, sleep};

use super::compaction::SHORTEST_BACKOFF;
use super::throttle::Throttle;
use super::{Interrupted, Periodic, VolumeContext, recopy};
use crate::platform::clock;
use crate::remote::RemoteLog;
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const ATTEMPTS_PER_CHUNK: usize = 5;
const ATTEMPT_PAUSE: Duration = Duration::from_secs(2);
/// Downloads that fail again and again, as at a missing object, waste no more than this many bytes a second.
const WASTED_RATE: u64 = 1 << 20;
/// A download leaves a tenth of the volume free, or this much if that is less.
const SPARE_BYTES: u64 = 10 << 30;

#[derive(Default)]
pub struct Downloads {
    throttle: Throttle,
    not_before: BTreeMap<PartitionId, Moment>,
}

impl Periodic for Downloads {
    fn interval(&self, view: &View) -> Duration {
        view.config.cleaner_backoff.max(SHORTEST_BACKOFF)
    }

    fn has_work(&mut self, context: &VolumeContext) -> bool {
        context.shared.remote.catalog().is_some()
    }

    async fn round(&mut self, context: &VolumeContext) {
        self.not_before.retain(|_, at| clock::now() < *at);
        for partition in context.compacted_partitions() {
            let remote = partition.lock().ok().and_then(|state| context.shared.remote.open_to_download(&state));
            if let Some(remote) = remote.filter(|_| !self.not_before.contains_key(&partition.id)) {
                let outcome = self.download(context, &partition, &remote).await;
                context.check("download a compacted log", &partition, outcome);
            }
        }
    }
}

impl Downloads {
    async fn download(
        &mut self,
        context: &VolumeContext,
        partition: &Arc<Partition>,
        remote: &RemoteLog,
    ) -> Result<(), Interrupted> {
        let (volume, bytes) = (&context.disk.volume, remote.manifest().bytes() + partition.lock()?.log.bytes());
        let space = volume.measure_space()?;
        if bytes + SPARE_BYTES.min(space.total_bytes / 10) > space.free_bytes {
            return Err(LogError::Full(volume.path().join(partition.to_string())).into());
        }
        let plan = |transfer, log: &_| Recopy::plan_download(transfer, log, remote.start(), remote.manifest().end);
        let mut recopy = recopy::begin(context, partition, plan)?;
        let copied = self.copy(context, partition, remote, &mut recopy).await;
        let pause = Duration::from_secs(recopy.transfer.bytes() / WASTED_RATE);
        let finished = recopy::finish(context, partition, recopy, copied).await;
        match finished {
            Ok(()) => tracing::info!(%partition, "downloaded a compacted log"),
            Err(_) => drop(self.not_before.insert(partition.id, clock::now() + pause)),
        }
        finished
    }

    async fn copy(
        &self,
        context: &VolumeContext,
        partition: &Arc<Partition>,
        remote: &RemoteLog,
        recopy: &mut Recopy,
    ) -> Result<(), Interrupted> {
        while let Some((from, _)) = recopy.wanted() {
            if !context.is_live() || !context.holds(partition) || !partition.lock()?.remote_log().needs_download() {
                return Err(Interrupted::Closed);
            }
            let delay = self.throttle.delay(context.view().config.refill_rate, Instant::now().into_std());
            if let Some(delay) = delay {
                sleep(delay).await;
                continue;
            }
            let batches = fetch(remote, from).await.map_err(Interrupted::Bucket)?;
            self.throttle.charge(batches.len());
            context.disk.delay().await;
            recopy.write(&batches)?;
        }
        Ok(())
    }
}

async fn fetch(remote: &RemoteLog, from: Offset) -> Result<Bytes, String> {
    let mut fetched = remote.fetch(from, CHUNK_BYTES, false).await;
    for _ in 1..ATTEMPTS_PER_CHUNK {
        if fetched.is_err() {
            sleep(ATTEMPT_PAUSE).await;
            fetched = remote.fetch(from, CHUNK_BYTES, false).await;
        }
    }
    let batches = fetched?.ok_or("the bucket does not have it yet")?;
    remote.manifest().without_cut_records(batches.bytes).map_err(|error| error.to_string())
}
