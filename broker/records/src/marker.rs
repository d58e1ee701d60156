//! The control record that ends a transaction.

use bytes::Bytes;

use crate::header::CONTROL;
use crate::{Batch, BatchError, Builder, Header};

/// Ends a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// False for an abort.
    pub commit: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// The control batch that holds this marker.
    pub fn batch(self, producer_id: i64, producer_epoch: i16, timestamp: i64) -> (Bytes, Header) {
        let mut builder = Builder::new().producer(producer_id, producer_epoch, -1).transactional();
        builder.header.attributes |= CONTROL;
        // Key and value each start with a two-byte version.
        let [e0, e1, e2, e3] = self.coordinator_epoch.to_be_bytes();
        builder.push(timestamp, Some(&[0, 0, 0, u8::from(self.commit)]), Some(&[0, 0, e0, e1, e2, e3]));
        builder.finish()
    }
}

impl Batch<'_> {
    /// The transaction marker that it holds, if any.
    pub fn marker(&self) -> Result<Option<Marker>, BatchError> {
        let mut marker = None;
        if self.header.is_control() {
            self.visit(|record| {
                if let (Some(&[_, _, 0, kind @ (0 | 1), ..]), Some(&[_, _, e0, e1, e2, e3, ..])) =
                    (record.key, record.value)
                {
                    marker =
                        Some(Marker { commit: kind == 1, coordinator_epoch: i32::from_be_bytes([e0, e1, e2, e3]) });
                }
                Ok(())
            })?;
        }
        Ok(marker)
    }
}
