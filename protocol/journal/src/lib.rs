//! Cluster metadata on a local disk, as a snapshot and the deltas since.
