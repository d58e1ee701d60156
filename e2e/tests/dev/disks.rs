//! Retention, compaction and failing volumes.
