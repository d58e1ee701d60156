//! Kafka clients, unchanged.
