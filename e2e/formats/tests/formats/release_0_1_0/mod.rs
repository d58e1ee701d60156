//! The values that release 0.1.0 wrote into `0.1.0`. A field that came later has what its absence must mean.

mod admin;
mod control;
mod coordinators;
mod metadata;
mod queries;
mod replication;
mod reports;

pub use self::metadata::{PARTITION, delta, metadata, user};
use crate::samples::Samples;

pub fn samples() -> Samples {
    let mut samples = Samples::default();
    for add in
        [admin::add, control::add, coordinators::add, metadata::add, queries::add, replication::add, reports::add]
    {
        add(&mut samples);
    }
    samples
}
