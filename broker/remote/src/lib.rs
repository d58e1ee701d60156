//! The rules by which logs are kept in an object store. Nothing here does I/O.
//!
//! Leaders upload committed batches as [`Range`]s. A range counts once the [`Catalog`] names it. The catalog is a
//! numbered sequence of [`Entry`] objects, each written on condition that its number is free, so all brokers agree on it
//! whichever of them believe that they lead. `docs/object-store.md` has the layout of a bucket.

pub mod backup;
mod catalog;
pub mod keys;
mod local;
mod manifest;
pub mod range;
mod sweep;
#[cfg(test)]
mod tests;
mod upload;

pub use catalog::{Catalog, Change, Entry, StoredBackup};
pub use keys::ObjectId;
pub use local::{CatchUp, LocalLog};
pub use manifest::{Edit, Manifest, OpenTransaction, Range, Transaction};
pub use sweep::Sweeper;
pub use upload::{MAX_RANGE_BYTES, Upload};
