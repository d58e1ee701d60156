//! The segmented log of one replica.
