//! The messages, with Kafka's field names. A field that a version lacks is skipped when encoding
//! and holds its default after decoding. Nullable strings default to null.

mod cluster;
mod configs;
mod consumer_groups;
mod fetch;
mod groups;
mod offsets;
mod produce;
mod quorum;
mod quotas;
mod replicas;
mod security;
mod topics;
mod transactions;

pub use cluster::*;
pub use configs::*;
pub use consumer_groups::*;
pub use fetch::*;
pub use groups::*;
pub use offsets::*;
pub use produce::*;
pub use quorum::*;
pub use quotas::*;
pub use replicas::*;
pub use security::*;
pub use topics::*;
pub use transactions::*;
