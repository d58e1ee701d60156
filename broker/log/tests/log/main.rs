//! The log and the volume, on real files.
#![allow(clippy::unwrap_used, clippy::panic)]

mod appends;
mod compaction;
mod damage;
mod fetching;
mod fixture;
mod model;
mod volumes;
