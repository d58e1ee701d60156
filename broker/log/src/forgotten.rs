//! The producer IDs that a log may have known and no longer does.
//!
//! Any other ID that it does not know has written nothing here, and so must start at sequence 0.

use serde::{Deserialize, Serialize};

const MAX_RANGES: usize = 16;

/// Inclusive ranges, in order. To stay few, they may cover IDs that were never here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forgotten(Vec<(i64, i64)>);

impl Forgotten {
    /// For a log that has not seen all of its partition's batches.
    pub fn any() -> Forgotten {
        Forgotten(vec![(0, i64::MAX)])
    }

    pub fn contains(&self, id: i64) -> bool {
        self.0.iter().any(|&(low, high)| (low..=high).contains(&id))
    }

    pub fn insert(&mut self, id: i64) {
        if self.contains(id) {
            return;
        }
        let ranges = &mut self.0;
        ranges.insert(ranges.partition_point(|&(low, _)| low < id), (id, id));
        let nearest = (1..ranges.len()).map(|index| (ranges[index].0.abs_diff(ranges[index - 1].1), index)).min();
        if let Some((distance, index)) = nearest
            && (distance == 1 || ranges.len() > MAX_RANGES)
        {
            ranges[index - 1].1 = ranges.remove(index).1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_every_id_in_few_ranges_and_leaves_out_the_widest_gaps() {
        let ids: Vec<i64> = (0..300).map(|step| step % 3 * 1000 + step * 7 % 200).collect();
        let mut forgotten = Forgotten::default();
        ids.iter().for_each(|&id| forgotten.insert(id));
        assert!(ids.iter().all(|&id| forgotten.contains(id)) && forgotten.0.len() <= MAX_RANGES);
        assert!(![500, 1500, 2200].iter().any(|&id| forgotten.contains(id)));
    }
}
