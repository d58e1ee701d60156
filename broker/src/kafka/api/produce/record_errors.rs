//! Naming the records for which a batch was refused, so that a client can tell them from the rest.

use paceline_records::{Batch, BatchError, Rules};
use paceline_wire::ErrorCode;

use crate::replicas::partition::Failure;

/// A compressed batch can hold millions of records, and the answer must stay small.
const MOST_NAMED: usize = 10_000;

/// The answer to `batch`, which `rules` refused with `error`.
pub fn explain(batch: &[u8], rules: &Rules, error: BatchError) -> Failure {
    let mut failure = Failure::new(ErrorCode(error.code()), &error);
    let allowed_times = match error {
        BatchError::MissingKey { .. } => i64::MIN..=i64::MAX,
        BatchError::Timestamp { earliest, latest, .. } => earliest..=latest,
        _ => return failure,
    };
    let mut index = 0;
    // If the rest is malformed too, those found before it are still the ones to name.
    let _ = Batch::parse(batch).and_then(|batch| {
        batch.visit(|record| {
            let is_untimely = record.timestamp != -1 && !allowed_times.contains(&record.timestamp);
            if (is_untimely || rules.require_keys && record.key.is_none()) && failure.records.len() < MOST_NAMED {
                failure.records.push(index);
            }
            index = index.saturating_add(1);
            Ok(())
        })
    });
    failure
}
