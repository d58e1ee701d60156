//! The names of objects, below a cluster's prefix.

use paceline_protocol::BrokerId;
use serde::{Deserialize, Serialize};

/// Holds the ID of the cluster that has claimed the prefix.
pub const CLAIM: &str = "cluster";
pub const CATALOG: &str = "catalog";
/// Data objects are spread over this many folders, which are listed one at a time.
pub const DATA_FOLDERS: u64 = 16;

/// An object with ranges, or with a backup of the metadata. It never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    /// [`crate::Catalog::sweeps`] when its upload began.
    pub sweep: u32,
    pub random: u64,
}

/// Holds the address of that cluster's broker, which a copy of the cluster does not share.
pub fn broker_claim(broker: BrokerId) -> String {
    format!("brokers/{broker}")
}

pub fn data_folder(number: u64) -> String {
    format!("data/{:x}", number % DATA_FOLDERS)
}

impl ObjectId {
    pub fn key(self) -> String {
        format!("{}/{:08x}-{:016x}", data_folder(self.random), self.sweep, self.random)
    }

    /// None for an object that Paceline did not write.
    pub fn parse(key: &str) -> Option<Self> {
        let (sweep, random) = key.rsplit_once('/')?.1.split_once('-')?;
        let id = Self { sweep: u32::from_str_radix(sweep, 16).ok()?, random: u64::from_str_radix(random, 16).ok()? };
        (id.key() == key).then_some(id)
    }
}

/// Sorts just before the entry and the snapshot of this number.
pub fn before(sequence: u64) -> String {
    format!("{CATALOG}/{sequence:020}")
}

pub fn entry(sequence: u64) -> String {
    before(sequence) + ".entry"
}

pub fn snapshot(sequence: u64) -> String {
    before(sequence) + ".snapshot"
}

/// The numbers of the catalog's objects, in order.
#[derive(Debug, Default)]
pub struct Listing {
    pub entries: Vec<u64>,
    pub snapshots: Vec<u64>,
}

/// What brings a copy of the catalog up to date.
#[derive(Debug, PartialEq, Eq)]
pub enum Missed {
    /// The entries below may have been deleted, and a late write may have taken such a number since.
    Snapshot(u64),
    /// Up to this one.
    Entries(u64),
}

impl Listing {
    pub fn of(keys: &[String]) -> Self {
        let numbers = |suffix: &str| {
            let number =
                |key: &String| key.strip_prefix(CATALOG)?.strip_prefix('/')?.strip_suffix(suffix)?.parse().ok();
            let mut numbers = Vec::from_iter(keys.iter().filter_map(number));
            numbers.sort_unstable();
            numbers
        };
        Listing { entries: numbers(".entry"), snapshots: numbers(".snapshot") }
    }

    /// For a listing from [`before`] `sequence` on.
    pub fn missed_since(&self, sequence: u64) -> Result<Missed, String> {
        if let Some(&newest) = self.snapshots.last().filter(|newest| **newest > sequence) {
            return Ok(Missed::Snapshot(newest));
        }
        let missing = |number| Err(format!("object {} is missing", entry(number)));
        if sequence > 0 && !self.entries.contains(&sequence) && !self.snapshots.contains(&sequence) {
            return missing(sequence);
        }
        let mut last = sequence;
        for &number in self.entries.iter().filter(|number| **number > sequence) {
            last += 1;
            if number != last {
                return missing(last);
            }
        }
        Ok(Missed::Entries(last))
    }
}
