//! Reassignments.
