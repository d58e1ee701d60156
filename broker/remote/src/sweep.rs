//! Which objects may be deleted.
//!
//! An object goes once two sweeps in a row have found that the catalog does not name it. The time between them is for
//! readers of an older catalog, such as a restore. That no uploader still counts on it does not depend on time.

use std::collections::BTreeSet;

use crate::keys::{self, Listing};
use crate::{Catalog, ObjectId};

/// More wait for later sweeps.
const MAX_ORPHANS: usize = 1 << 20;

/// What one broker has seen in its sweeps.
#[derive(Debug, Default)]
pub struct Sweeper {
    /// Found by the last sweep, and by the one under way.
    earlier: BTreeSet<ObjectId>,
    orphans: BTreeSet<ObjectId>,
    /// The newest snapshot at the last sweep.
    snapshot: u64,
    swept: Option<u64>,
}

impl Sweeper {
    /// An idle cluster makes no requests.
    pub fn has_work(&self, catalog: &Catalog) -> bool {
        self.swept != Some(catalog.sequence) || !self.earlier.is_empty()
    }

    /// The keys to delete among the `listed`. `named` is [`Catalog::objects`], from which it takes those that exist.
    pub fn handle_data(&mut self, catalog: &Catalog, named: &mut BTreeSet<ObjectId>, listed: &[String]) -> Vec<String> {
        let mut doomed = Vec::new();
        for object in listed.iter().filter_map(|key| ObjectId::parse(key)).filter(|object| !named.remove(object)) {
            if self.earlier.contains(&object) && !catalog.may_gain(object) {
                doomed.push(object.key());
            } else if self.orphans.len() < MAX_ORPHANS {
                self.orphans.insert(object);
            }
        }
        doomed
    }

    /// Ends a sweep, and returns the keys of the catalog's objects that a snapshot has made needless.
    pub fn finish(&mut self, catalog: &Catalog, listing: &Listing) -> Vec<String> {
        let newest = listing.snapshots.last().copied().unwrap_or_default();
        let first_kept = std::mem::replace(&mut self.snapshot, newest).min(newest);
        (self.earlier, self.swept) = (std::mem::take(&mut self.orphans), Some(catalog.sequence));
        let is_old = |number: &u64| *number < first_kept;
        let entries = listing.entries.iter().copied().filter(is_old).map(keys::entry);
        entries.chain(listing.snapshots.iter().copied().filter(is_old).map(keys::snapshot)).collect()
    }
}
