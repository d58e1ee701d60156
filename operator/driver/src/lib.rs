//! Runs the controller against a store and real brokers.
