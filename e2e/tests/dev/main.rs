//! Tests of `paceline dev` with real clients. They are one program, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admin;
mod applications;
mod chaos;
mod clients;
mod commands;
mod control_plane;
mod crashes;
mod disks;
mod failover;
mod files;
mod groups;
mod install;
mod manual;
mod monitoring;
mod moves;
mod protocol;
mod releases;
mod restarts;
mod security;
mod supervisor;
mod transactions;
mod verify;
