//! An encoded response, with gaps for the batches that are not copied into it.

use futures::future::BoxFuture;
use paceline_wire::{DecodeError, Response, encode_response_spliced};

use crate::platform::net::{Outbox, Spliced};

pub type PendingReply = BoxFuture<'static, Result<Reply, DecodeError>>;

pub struct Reply {
    bytes: Vec<u8>,
    slices: Vec<(usize, Spliced)>,
}

impl Reply {
    pub fn of<R: Response>(correlation_id: i32, version: i16, response: &R) -> Self {
        Self::spliced(correlation_id, version, response, Vec::new())
    }

    /// `slices` has one for each of the response's spliced records, in order.
    pub fn spliced<R: Response>(correlation_id: i32, version: i16, response: &R, slices: Vec<Spliced>) -> Self {
        let (mut bytes, mut splices) = (Vec::new(), Vec::new());
        encode_response_spliced(&mut bytes, &mut splices, correlation_id, version, response);
        Reply { bytes, slices: splices.iter().map(|splice| splice.position).zip(slices).collect() }
    }

    pub fn put(self, outbox: &mut Outbox) {
        let start = outbox.bytes.len();
        outbox.bytes.extend_from_slice(&self.bytes);
        self.slices.into_iter().for_each(|(position, slice)| outbox.splice(start + position, slice));
    }
}
