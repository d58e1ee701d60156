//! Making a broker read from its disk.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use rustix::fs::{Advice, fadvise};

/// Drops a partition's files from the page cache. Pages that have not been synced stay.
pub fn evict(broker_dir: &Path, topic: &str, partition: usize) -> Result<()> {
    for entry in fs::read_dir(broker_dir.join(format!("{topic}-{partition}")))? {
        if let Ok(file) = File::open(entry?.path()) {
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
