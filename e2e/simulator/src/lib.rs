//! A deterministic simulator of a cluster, on the production state machines.
