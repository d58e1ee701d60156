//! The replication rules of one partition, as a state machine without I/O.
