//! The latest offset of each key, in a table whose memory has an exact bound.

use paceline_protocol::Offset;

use super::keys::KeyHash;

/// Each table is this many times the size of the one before, so the two together take little more than the larger.
const GROWTH: usize = 8;
const FIRST_TABLE_KEYS: usize = 4096;

/// A hash, and the offset after the record's. That is zero in a free slot.
type Slot = (KeyHash, i64);

/// Open addressing with linear probing, at most three quarters full. The standard map rounds its size up to a power of
/// two, and would take up to twice the memory.
pub(super) struct OffsetMap {
    slots: Vec<Slot>,
    keys: usize,
    /// How many keys the present table takes.
    capacity: usize,
    max_keys: usize,
}

impl OffsetMap {
    pub fn new(max_keys: usize) -> OffsetMap {
        let mut capacity = max_keys.max(1);
        while capacity > FIRST_TABLE_KEYS {
            capacity /= GROWTH;
        }
        OffsetMap { slots: free_slots(capacity), keys: 0, capacity, max_keys }
    }

    /// The slot that holds `hash`, or the free one where it belongs.
    fn find(&self, hash: KeyHash) -> usize {
        let mut index = ((u128::from(hash[0]) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[index].1 != 0 && self.slots[index].0 != hash {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        index
    }

    pub fn get(&self, hash: KeyHash) -> Option<Offset> {
        let (_, next) = self.slots[self.find(hash)];
        (next != 0).then(|| Offset(next - 1))
    }

    /// Returns false, and changes nothing, if the key is new and the map is full.
    pub fn insert(&mut self, hash: KeyHash, offset: Offset) -> bool {
        let mut index = self.find(hash);
        if self.slots[index].1 == 0 {
            if self.keys == self.capacity {
                if self.capacity >= self.max_keys {
                    return false;
                }
                self.grow();
                index = self.find(hash);
            }
            self.keys += 1;
        }
        self.slots[index] = (hash, offset.next().0);
        true
    }

    fn grow(&mut self) {
        let mut capacity = self.max_keys;
        while capacity / GROWTH > self.capacity {
            capacity /= GROWTH;
        }
        self.capacity = capacity;
        for slot in std::mem::replace(&mut self.slots, free_slots(capacity)).into_iter().filter(|slot| slot.1 != 0) {
            let index = self.find(slot.0);
            self.slots[index] = slot;
        }
    }
}

fn free_slots(keys: usize) -> Vec<Slot> {
    vec![([0; 2], 0); keys + keys / 3 + 1]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CompactionConfig;

    #[test]
    fn holds_exactly_its_keys_and_stays_within_its_bytes_while_it_grows() {
        let hash = |key: usize| [(key as u64 / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15), key as u64];
        for max_keys in [10, 4096, 4097, 300_001] {
            let mut map = OffsetMap::new(max_keys);
            for key in 0..max_keys {
                let before = map.slots.len();
                assert!(map.insert(hash(key), Offset(key as i64)));
                let slots = if map.slots.len() == before { before } else { before + map.slots.len() };
                assert!((slots - 2) * size_of::<Slot>() <= max_keys * CompactionConfig::BYTES_PER_KEY);
            }
            assert!(!map.insert(hash(max_keys), Offset(0)) && map.get(hash(max_keys)).is_none());
            assert!((0..max_keys).all(|key| map.get(hash(key)) == Some(Offset(key as i64))));
            assert!(map.insert(hash(0), Offset(7)) && map.get(hash(0)) == Some(Offset(7)));
        }
    }
}
