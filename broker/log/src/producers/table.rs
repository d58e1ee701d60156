//! A log's producers by ID, packed into small blocks.
//!
//! Checkpoints and compaction keep copies of the table. A copy shares each block until one side changes it, so a
//! producer that has gone silent is in memory once.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Producer;
use super::packing::{Entry, Packed, entries};

/// A lookup walks through one block, and a change may copy it.
const MAX_BLOCK_BYTES: usize = 768;
/// What stays in a block that is split. IDs are issued in order, so little is added to it later.
const SPLIT_AT_BYTES: usize = 640;

/// Never empty.
#[derive(Clone, Debug)]
struct Block {
    first_id: i64,
    /// None of its producers was last seen before this, so most searches for silent ones pass over it.
    earliest_seen_ms: i64,
    bytes: Arc<[u8]>,
}

impl Block {
    fn of(bytes: &[u8], earliest_seen_ms: i64) -> Option<Block> {
        Some(Block { first_id: entries(bytes).next()?.id(), earliest_seen_ms, bytes: bytes.into() })
    }

    /// Where the producer's entry is, or the empty range where it belongs.
    fn find(&self, id: i64) -> Range<usize> {
        let mut position = 0;
        for entry in entries(&self.bytes) {
            match entry.id() {
                found if found < id => position += entry.0.len(),
                found if found == id => return position..position + entry.0.len(),
                _ => break,
            }
        }
        position..position
    }
}

/// It is stored as a list of producers.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProducerTable {
    blocks: Vec<Block>,
    len: usize,
}

impl ProducerTable {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Producer> {
        self.blocks.iter().flat_map(|block| entries(&block.bytes)).map(Entry::unpack)
    }

    fn block_for(&self, id: i64) -> usize {
        self.blocks.partition_point(|block| block.first_id <= id).saturating_sub(1)
    }

    pub fn get(&self, id: i64) -> Option<Producer> {
        let block = self.blocks.get(self.block_for(id))?;
        entries(&block.bytes[block.find(id)]).next().map(Entry::unpack)
    }

    /// Adds or replaces the producer with this ID, given what was known of it.
    pub fn update(&mut self, id: i64, change: impl FnOnce(Option<Producer>) -> Producer) {
        let index = self.block_for(id);
        let Some(block) = self.blocks.get_mut(index) else {
            let producer = change(None);
            // Most partitions have few producers, and a broker has many partitions.
            self.blocks.reserve_exact(1);
            self.blocks.extend(Block::of(Packed::of(&producer).bytes(), producer.seen_ms));
            self.len = 1;
            return;
        };
        let old = block.find(id);
        let producer = change(entries(&block.bytes[old.clone()]).next().map(Entry::unpack));
        let packed = Packed::of(&producer);
        self.len += usize::from(old.is_empty());
        block.earliest_seen_ms = block.earliest_seen_ms.min(producer.seen_ms);
        if old.len() == packed.bytes().len() {
            return Arc::make_mut(&mut block.bytes)[old].copy_from_slice(packed.bytes());
        }
        let bytes = [&block.bytes[..old.start], packed.bytes(), &block.bytes[old.end..]].concat();
        let mut kept = bytes.len();
        if kept > MAX_BLOCK_BYTES {
            let ends = entries(&bytes).scan(0, |end, entry| {
                *end += entry.0.len();
                Some(*end)
            });
            // Entries that grow where they are would split off one small block after another.
            let most = if old.is_empty() && old.end == block.bytes.len() { SPLIT_AT_BYTES } else { kept / 2 };
            kept = ends.take_while(|&end| end <= most).last().unwrap_or(kept);
        }
        let seen_ms = block.earliest_seen_ms;
        self.blocks.splice(
            index..=index,
            [&bytes[..kept], &bytes[kept..]].into_iter().filter_map(|half| Block::of(half, seen_ms)),
        );
    }

    /// Offers `remove` each producer that was last seen at or before `seen_by_ms`, and takes out those that it accepts.
    pub fn remove_if(&mut self, seen_by_ms: i64, mut remove: impl FnMut(&Producer) -> bool) {
        let (before, mut kept) = (self.len, Vec::new());
        self.blocks.retain_mut(|block| {
            if block.earliest_seen_ms > seen_by_ms {
                return true;
            }
            kept.clear();
            block.earliest_seen_ms = i64::MAX;
            for entry in entries(&block.bytes) {
                let producer = entry.unpack();
                if producer.seen_ms <= seen_by_ms && remove(&producer) {
                    self.len -= 1;
                } else {
                    kept.extend_from_slice(entry.0);
                    block.earliest_seen_ms = block.earliest_seen_ms.min(producer.seen_ms);
                }
            }
            kept.len() == block.bytes.len()
                || Block::of(&kept, block.earliest_seen_ms).map(|rest| *block = rest).is_some()
        });
        if self.len < before {
            self.merge_small_blocks();
        }
    }

    fn merge_small_blocks(&mut self) {
        self.blocks.dedup_by(|next, block| {
            let fits = block.bytes.len() + next.bytes.len() <= SPLIT_AT_BYTES;
            if fits {
                block.bytes = [&*block.bytes, &*next.bytes].concat().into();
                block.earliest_seen_ms = block.earliest_seen_ms.min(next.earliest_seen_ms);
            }
            fits
        });
        self.blocks.shrink_to(2 * self.blocks.len());
    }
}

impl FromIterator<Producer> for ProducerTable {
    fn from_iter<I: IntoIterator<Item = Producer>>(producers: I) -> Self {
        let mut table = ProducerTable::default();
        producers.into_iter().for_each(|producer| table.update(producer.id, |_| producer));
        table
    }
}

impl Serialize for ProducerTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|producer| list.serialize_element(&producer))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for ProducerTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor)
    }
}

struct ListVisitor;

impl<'de> Visitor<'de> for ListVisitor {
    type Value = ProducerTable;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of producers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<ProducerTable, A::Error> {
        std::iter::from_fn(|| list.next_element::<Producer>().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use paceline_protocol::Offset;
    use paceline_protocol::encoding::Format;
    use paceline_protocol::encoding::kinds::CHECKPOINT;
    use paceline_records::Builder;
    use proptest::prelude::*;

    use super::*;
    use crate::producers::packing::tests::any_producer;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn acts_as_a_map_leaves_its_copies_alone_and_is_stored_as_a_list(
            steps in prop::collection::vec((any_producer(), 0..60i64, 0..25u8), 0..300),
        ) {
            let (mut table, mut model) = (ProducerTable::default(), BTreeMap::new());
            for (producer, id, choice) in steps {
                let (copy, before) = (table.clone(), Vec::from_iter(model.values().copied()));
                if choice == 0 {
                    table.remove_if(producer.seen_ms, |old| old.id % 3 != 0);
                    model.retain(|id, old: &mut Producer| old.seen_ms > producer.seen_ms || id % 3 == 0);
                } else {
                    let producer = Producer { id, ..producer };
                    prop_assert_eq!(table.get(id), model.insert(id, producer));
                    table.update(id, |_| producer);
                }
                prop_assert!(copy.iter().eq(before) && table.iter().eq(model.values().copied()));
                prop_assert_eq!(table.len(), model.len());
            }
            let list = Vec::from_iter(model.into_values());
            let sealed = CHECKPOINT.seal(Format::FIRST, &list).unwrap();
            prop_assert_eq!(&CHECKPOINT.seal(Format::FIRST, &table).unwrap(), &sealed);
            prop_assert!(CHECKPOINT.unseal::<ProducerTable>(&sealed).unwrap().iter().eq(list));
        }
    }

    #[test]
    fn short_lived_producer_takes_under_fifty_bytes_with_two_checkpoints() {
        const NOW_MS: i64 = 1_800_000_000_000;
        let (mut table, mut checkpoints) = (ProducerTable::default(), Vec::new());
        for id in 0..10_000 {
            for sequence in 0..5 {
                let mut builder = Builder::new().producer(1_000_000 + id, 0, sequence);
                builder.push(NOW_MS - 20, None, None);
                let mut header = builder.finish().1;
                header.base_offset = Offset(1_000_000 + id * 5 + i64::from(sequence));
                table.update(header.producer_id, |known| Producer::after(known.as_ref(), &header, None, NOW_MS));
            }
            checkpoints.extend([9_000, 9_500].contains(&id).then(|| table.clone()));
        }
        let blocks = Vec::from_iter(checkpoints.iter().chain([&table]).flat_map(|table| &table.blocks));
        let distinct = BTreeMap::from_iter(blocks.iter().map(|block| (block.bytes.as_ptr(), block.bytes.len())));
        // Each allocation has two reference counts and the allocator's header.
        let bytes = blocks.len() * size_of::<Block>() + distinct.values().map(|bytes| bytes + 32).sum::<usize>();
        assert!(bytes < 50 * table.len(), "{bytes} bytes");
    }
}
