//! Benchmarks of Paceline, and of any cluster that speaks the Kafka protocol.
