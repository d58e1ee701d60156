//! The keys of groups that use the consumer protocol.

use std::time::Duration;

use super::key::Type::Int;
use super::key::settings;
use super::{BrokerConfig, ConfigError};
use crate::metadata::Configs;

const MAX: i32 = i32::MAX;

settings! {
    /// The settings in force for one group.
    GroupConfig {
        /// A member that sends no heartbeat for this long is removed.
        session_timeout: Duration = "consumer.session.timeout.ms", Int(1, MAX), "45000", Live,
            "group.consumer.session.timeout.ms" * 1;
        /// How often members send heartbeats.
        heartbeat_interval: Duration = "consumer.heartbeat.interval.ms", Int(1, MAX), "5000", Live,
            "group.consumer.heartbeat.interval.ms" * 1;
        /// The least time between two assignments, so that members which join together move partitions once.
        assignment_interval: Duration = "consumer.assignment.interval.ms", Int(0, MAX), "1000", Live,
            "group.consumer.assignment.interval.ms" * 1;
    }
}

impl GroupConfig {
    /// The cluster's values, overlaid with the group's own.
    pub fn resolve(cluster: &BrokerConfig, own: Option<&Configs>) -> Self {
        let mut config = Self {
            session_timeout: cluster.consumer_session_timeout,
            heartbeat_interval: cluster.consumer_heartbeat_interval,
            assignment_interval: cluster.consumer_assignment_interval,
        };
        own.into_iter().flatten().for_each(|(key, text)| config.set(key, text));
        config
    }

    /// Whether a group's own values, each of which is valid, keep to the cluster's bounds and fit each other.
    pub fn check(cluster: &BrokerConfig, own: &Configs) -> Result<(), ConfigError> {
        let Self { session_timeout, heartbeat_interval, assignment_interval } = Self::resolve(cluster, Some(own));
        let bounded = [
            (session_timeout, cluster.consumer_min_session_timeout, cluster.consumer_max_session_timeout),
            (heartbeat_interval, cluster.consumer_min_heartbeat_interval, cluster.consumer_max_heartbeat_interval),
            (assignment_interval, cluster.consumer_min_assignment_interval, cluster.consumer_max_assignment_interval),
        ];
        let invalid = |key: &str, value: Duration, expected: String| {
            Err(ConfigError::Invalid { key: key.to_owned(), value: value.as_millis().to_string(), expected })
        };
        for (key, (value, least, most)) in Self::KEYS.iter().zip(bounded) {
            if own.contains_key(key.name) && !(least..=most).contains(&value) {
                return invalid(key.name, value, format!("from {} to {}", least.as_millis(), most.as_millis()));
            }
        }
        if session_timeout <= heartbeat_interval {
            let expected = format!("above the heartbeat interval of {}", heartbeat_interval.as_millis());
            return invalid("consumer.session.timeout.ms", session_timeout, expected);
        }
        Ok(())
    }
}
