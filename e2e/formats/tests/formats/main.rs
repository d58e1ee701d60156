//! Today's code reads what each release wrote. A folder beside `tests` holds the bytes, and never changes. The module
//! of the same name holds the values that those bytes stand for.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod declared;
mod files;
#[allow(dead_code)]
#[path = "../../../../broker/src/replication/frames.rs"]
mod frames;
mod messages;
mod mirror;
mod object_store;
mod release_0_1_0;
mod samples;
mod unreleased;

use std::path::{Path, PathBuf};

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
