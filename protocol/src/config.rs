//! Config keys, their defaults and their validation.
//!
//! Metadata holds configs as users wrote them. [`validate`] guards the way in, and [`TopicConfig`] and
//! [`BrokerConfig`] give the values in force. A value comes from the first of these that has it: the topic, what
//! clients set for one broker, what they set for all, the cluster's declared config, the default.

mod broker;
mod describe;
mod foreign;
mod group;
mod key;
mod topic;
mod validate;
mod value;

pub use broker::BrokerConfig;
pub use describe::{Described, Source, Synonym, describe_broker, describe_group, describe_topic};
pub use group::GroupConfig;
pub use key::{Change, Key, Type};
pub use topic::TopicConfig;
pub use validate::{ConfigError, Level, key, restart_only, size, validate, validate_ignored, validate_one};
pub use value::{CleanupPolicy, CompressionType, ThrottledReplicas, TimestampType};
