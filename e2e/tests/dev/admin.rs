//! Kafka's admin requests.
