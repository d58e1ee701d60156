//! Stories about one partition on three brokers, with the test as network and controller.
#![allow(clippy::unwrap_used, clippy::panic)]

mod commit;
mod handoff;
mod membership;
mod purges;
mod stage;
mod truncation;
