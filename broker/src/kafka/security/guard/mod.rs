//! The rights that each API needs, which are those that Kafka asks for.
//!
//! A guard refuses a request whole, or takes out the entries that the user may not have. The handler sees only what
//! is left. The guard then adds refusals for the rest to the response, and removes what the user may not see.

/// A message with these fields, and defaults for the rest.
macro_rules! with {
    ($type:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let message = $type { $($field $(: $value)?,)* ..Default::default() };
        message
    }};
}

/// Implements [`Guarded`] for each request type, from a body in the shape of a closure.
macro_rules! guards {
    ($($type:ident => |$request:pat_param, $rights:pat_param, $version:pat_param| $body:expr;)+) => {$(
        impl super::Guarded for $type {
            fn screen(&mut self, $rights: &crate::kafka::security::Rights, $version: i16) -> super::Screened<Self::Response> {
                let $request = self;
                $body
            }
        }
    )+};
}

mod access;
mod cluster;
mod groups;
mod topics;
mod transactions;

use paceline_protocol::users::Operation;
use paceline_wire::{ErrorCode, Request};

use super::Rights;

const TOPIC_DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
const GROUP_DENIED: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;
const CLUSTER_DENIED: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
const TRANSACTION_DENIED: ErrorCode = ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;

/// A request that can be checked against a user's rights.
pub trait Guarded: Request {
    fn screen(&mut self, rights: &Rights, version: i16) -> Screened<Self::Response>;
}

/// What a guard has decided.
pub enum Screened<T> {
    /// This is the answer, and the handler is not called.
    Refused(T),
    /// The handler's response goes through this before it is sent.
    Passed(Box<dyn FnOnce(&mut T) + Send>),
}

fn amend<T>(amendment: impl FnOnce(&mut T) + Send + 'static) -> Screened<T> {
    Screened::Passed(Box::new(amendment))
}

/// For a request that is allowed whole or not at all.
fn whole<T>(allowed: bool, refusal: impl FnOnce() -> T) -> Screened<T> {
    if allowed { amend(|_| {}) } else { Screened::Refused(refusal()) }
}

/// Removes the entries that are not allowed, and returns a refusal for each.
fn strip<E, T>(entries: &mut Vec<E>, allowed: impl Fn(&E) -> bool, refusal: impl Fn(E) -> T) -> Vec<T> {
    entries.extract_if(.., |entry| !allowed(entry)).map(refusal).collect()
}

fn each<E, T>(entries: impl IntoIterator<Item = E>, refusal: impl FnMut(E) -> T) -> Vec<T> {
    entries.into_iter().map(refusal).collect()
}

/// An ID that is unknown here is refused too, as the handler or the controller may know it a moment later.
fn by_id(allowed: Option<bool>) -> ErrorCode {
    allowed.map_or(ErrorCode::UNKNOWN_TOPIC_ID, |allowed| if allowed { ErrorCode::NONE } else { TOPIC_DENIED })
}

/// The error, if any, for a topic that a request names by `id` in the versions that `has_ids`, and else by `name`.
fn topic_verdict(rights: &Rights, operation: Operation, has_ids: bool, id: u128, name: &str) -> ErrorCode {
    by_id(if has_ids { rights.topic_id(operation, id) } else { Some(rights.topic(operation, name)) })
}
