//! A bounded codec for the Kafka protocol.
