//! Checking a batch, on the network thread if that is quick and on the blocking pool if not.
//!
//! A few kilobytes can hold a hundred megabytes of records, and replication shares the network threads.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use paceline_records::{BatchError, Codec, Header, Rules, admit};
use paceline_wire::ErrorCode;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::record_errors;
use crate::platform::Platform;
use crate::replicas::partition::Failure;

const QUICK_PLAIN_BYTES: usize = 1 << 20;
/// How long one read's batches may keep the network thread in a codec.
const QUICK_TIME: Duration = Duration::from_millis(2);

/// A batch that has yet to be checked.
pub struct Unchecked {
    pub records: Bytes,
    pub rules: Rules,
    pub now_ms: i64,
}

pub type Checked = Result<(Bytes, Header), Failure>;

impl Unchecked {
    /// None if it would take long. `spent` is the time that earlier batches have taken.
    pub fn check_quickly(&self, header: &Header, spent: &mut Duration) -> Option<Checked> {
        let Unchecked { records, rules, now_ms } = self;
        if header.codec() == Ok(Codec::None) && rules.codec.is_none_or(|codec| codec == Codec::None) {
            return Some(self.check());
        }
        if *spent > QUICK_TIME || records.len() > QUICK_PLAIN_BYTES {
            return None;
        }
        let began = Instant::now();
        let admitted = admit(records.clone(), &Rules { max_plain_bytes: QUICK_PLAIN_BYTES, ..*rules }, *now_ms);
        *spent += began.elapsed();
        match admitted {
            // Naming the bad records reads the whole batch.
            Err(BatchError::Inflated | BatchError::MissingKey { .. } | BatchError::Timestamp { .. }) => None,
            admitted => Some(admitted.map_err(|error| record_errors::explain(records, rules, error))),
        }
    }

    /// Waits its turn, which it gets in order, for one of half of the cores.
    pub async fn check_slowly(self, platform: &Arc<dyn Platform>) -> Checked {
        static TURNS: LazyLock<Semaphore> =
            LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2)));
        let turn = TURNS.acquire().await;
        let checked = platform.run_blocking(move || (self.check(), turn).0).await;
        checked.unwrap_or_else(|| Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into()))
    }

    fn check(&self) -> Checked {
        admit(self.records.clone(), &self.rules, self.now_ms)
            .map_err(|error| record_errors::explain(&self.records, &self.rules, error))
    }
}
