//! A producer in about twenty bytes. This form is only ever in memory.
//!
//! An entry is its length, the ID, a byte of flags and the other fields. Numbers are zigzag varints, and most are the
//! difference from one that is near. All arithmetic wraps, so that any value comes back as it was.

use paceline_protocol::Offset;

use super::{Producer, REMEMBERED_BATCHES, Written};

/// The length, the flags, and ten bytes for each number.
const MAX_BYTES: usize = 2 + 10 * (7 + 3 * REMEMBERED_BATCHES);
/// The lower bits say which batches it has.
const SEQUENCED: u8 = 1 << REMEMBERED_BATCHES;
const HAS_MARKER: u8 = SEQUENCED << 1;

/// An entry that is being written.
pub(super) struct Packed {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl Packed {
    pub fn of(producer: &Producer) -> Packed {
        let Producer {
            id, epoch, coordinator_epoch, last_timestamp, seen_ms, last_offset, last_marker, sequenced, ..
        } = *producer;
        let mut flags = if sequenced { SEQUENCED } else { 0 } | last_marker.map_or(0, |_| HAS_MARKER);
        for (index, batch) in producer.batches.iter().enumerate() {
            flags |= u8::from(batch.is_some()) << index;
        }
        let mut packed = Packed { bytes: [0; MAX_BYTES], length: 1 };
        packed.number(id);
        packed.byte(flags);
        for number in
            [epoch.into(), coordinator_epoch.into(), seen_ms, seen_ms.wrapping_sub(last_timestamp), last_offset.0]
        {
            packed.number(number);
        }
        if let Some(marker) = last_marker {
            packed.number(last_offset.0.wrapping_sub(marker.0));
        }
        let mut later = Written(last_offset, 0, 0);
        for &batch in producer.batches.iter().flatten() {
            packed.number(later.0.0.wrapping_sub(batch.0.0));
            packed.number(later.1.wrapping_sub(batch.1).wrapping_sub(batch.2).into());
            packed.number(batch.2.into());
            later = batch;
        }
        packed.bytes[0] = packed.length as u8;
        packed
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn byte(&mut self, byte: u8) {
        self.bytes[self.length] = byte;
        self.length += 1;
    }

    fn number(&mut self, number: i64) {
        let mut rest = ((number << 1) ^ (number >> 63)) as u64;
        while rest >= 0x80 {
            self.byte(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.byte(rest as u8);
    }
}

/// An entry that [`Packed`] has written.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a>(pub &'a [u8]);

/// Those that lie one after the other in `bytes`.
pub(super) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || bytes.split_off(..usize::from(*bytes.first()?)).map(Entry))
}

impl Entry<'_> {
    pub fn id(self) -> i64 {
        Fields(&self.0[1..]).number()
    }

    pub fn unpack(self) -> Producer {
        let mut fields = Fields(&self.0[1..]);
        let (id, flags) = (fields.number(), fields.byte());
        let (epoch, coordinator_epoch, seen_ms) = (fields.number() as i16, fields.number() as i32, fields.number());
        let (last_timestamp, last_offset) = (seen_ms.wrapping_sub(fields.number()), Offset(fields.number()));
        let last_marker = (flags & HAS_MARKER != 0).then(|| Offset(last_offset.0.wrapping_sub(fields.number())));
        let (mut batches, mut later) = ([None; REMEMBERED_BATCHES], Written(last_offset, 0, 0));
        for (_, batch) in batches.iter_mut().enumerate().filter(|(index, _)| flags & (1 << index) != 0) {
            let base = Offset(later.0.0.wrapping_sub(fields.number()));
            let (gap, delta) = (fields.number() as i32, fields.number() as i32);
            later = Written(base, later.1.wrapping_sub(gap).wrapping_sub(delta), delta);
            *batch = Some(later);
        }
        let sequenced = flags & SEQUENCED != 0;
        Producer { id, epoch, coordinator_epoch, last_timestamp, seen_ms, last_offset, last_marker, sequenced, batches }
    }
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().map_or(0, |&byte| byte)
    }

    fn number(&mut self) -> i64 {
        let mut zigzag = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte();
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    pub fn any_producer() -> impl Strategy<Value = Producer> {
        let number = || prop_oneof![-200..200i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
        let batch = (number(), any::<i32>(), number()).prop_map(|it| Written(Offset(it.0), it.1, it.2 as i32));
        let numbers = [number(), number(), number(), number()];
        let batches = prop::array::uniform(option::of(batch));
        (numbers, any::<(i16, i32, bool)>(), option::of(number()), batches).prop_map(
            |([id, last_timestamp, seen_ms, offset], (epoch, coordinator_epoch, sequenced), marker, batches)| {
                let (last_offset, last_marker) = (Offset(offset), marker.map(Offset));
                Producer {
                    id,
                    epoch,
                    coordinator_epoch,
                    last_timestamp,
                    seen_ms,
                    last_offset,
                    last_marker,
                    sequenced,
                    batches,
                }
            },
        )
    }

    proptest! {
        #[test]
        fn any_producer_comes_back_as_it_was(producer in any_producer()) {
            let twice = Packed::of(&producer).bytes().repeat(2);
            let found = Vec::from_iter(entries(&twice).map(|entry| (entry.id(), entry.unpack())));
            prop_assert_eq!(found, [(producer.id, producer); 2]);
        }
    }
}
