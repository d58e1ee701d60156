//! Tests of `paceline dev` with real clients. They are one program, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admin;
mod clients;
mod control_plane;
mod disks;
mod groups;
mod monitoring;
mod moves;
mod protocol;
mod security;
mod transactions;
