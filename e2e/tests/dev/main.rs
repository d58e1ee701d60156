//! Tests of `paceline dev` with real clients. They are one program, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// A message with these fields, and defaults for the rest.
macro_rules! with {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update, clippy::useless_conversion)]
        let message = $type { $($field: $value.into(),)* ..Default::default() };
        message
    }};
}

mod admin;
mod applications;
mod chaos;
mod clients;
mod commands;
mod consumer_groups;
mod control_plane;
mod crashes;
mod differential;
mod disks;
mod failover;
mod files;
mod groups;
mod install;
mod manual;
mod mirror;
mod monitoring;
mod moves;
mod networks;
mod object_store;
mod on_call;
mod protocol;
mod releases;
mod restarts;
mod security;
mod supervisor;
mod transactions;
mod verify;
