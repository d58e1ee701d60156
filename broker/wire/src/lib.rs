//! A bounded codec for the Kafka protocol.
//!
//! Messages are declared in [`messages`] and can be encoded and decoded in every served version.
//! Decoding copies neither strings nor records: both are slices of the frame. Memory is never
//! reserved from a count on the wire, and the number of elements in one message is limited.
//!
//! A server reads a frame, takes its [`RequestHeader`], calls [`decode_request`] for the type
//! that the key names, and answers with [`encode_response`]. A client uses [`encode_request`] and
//! [`decode_response`].

#[macro_use]
mod schema;

mod api;
mod codec;
mod error_code;
mod frame;
pub mod internal;
pub mod messages;
#[cfg(test)]
mod tests;
mod text;

pub use api::{ApiKey, Request, Response};
pub use codec::{DecodeError, Reader, Records, Splice, Wire, Writer};
pub use error_code::ErrorCode;
pub use frame::{
    MAX_REQUEST_ELEMENTS, RequestHeader, decode_counted, decode_request, decode_response, encode_request,
    encode_response, encode_response_spliced,
};
pub use messages::*;
pub use text::Str;
