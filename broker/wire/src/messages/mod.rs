//! The messages, with Kafka's field names. A field that a version lacks is skipped when encoding
//! and holds its default after decoding. Nullable strings default to null.

mod cluster;
mod configs;
mod fetch;
mod groups;
mod offsets;
mod produce;
mod replicas;
mod security;
mod topics;
mod transactions;

pub use cluster::*;
pub use configs::*;
pub use fetch::*;
pub use groups::*;
pub use offsets::*;
pub use produce::*;
pub use replicas::*;
pub use security::*;
pub use topics::*;
pub use transactions::*;
