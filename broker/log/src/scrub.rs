//! Reading a log back to find damage before a consumer or a follower does.

use paceline_protocol::Offset;
use paceline_protocol::epochs::EpochTable;
use paceline_records::Header;

use crate::error::Result;
use crate::job::{Finish, Origin};
use crate::scan::Step;
use crate::segment::{Damage, Segment};
use crate::{Job, Log};

/// A segment that was last written this long ago is dropped from the page cache as it is scrubbed.
const COLD_AFTER_MS: i64 = 60 * 60 * 1000;

/// What a batch's first 16 bytes are checked against, as its checksum leaves them out.
struct Expected {
    start: Offset,
    epochs: EpochTable,
    oldest_segment: bool,
}

impl Expected {
    fn allows(&self, header: &Header, segment: &Segment) -> bool {
        let epoch = self.epochs.epoch_at(header.base_offset).filter(|_| header.base_offset >= self.start);
        epoch.is_none_or(|epoch| epoch == header.leader_epoch)
            && (self.oldest_segment || header.base_offset >= segment.summary.base)
    }
}

impl Log {
    /// Checks about `max_bytes` from `from` on, and results in where to go on. None means that it is at the end.
    ///
    /// Damaged batches are added to [`Log::damage`]. Damaged indexes are rebuilt.
    pub fn scrub(&self, from: Offset, max_bytes: u64) -> Option<Job<Offset>> {
        let from = from.max(self.start);
        let segment = self.segments_from(from).first()?.clone();
        let oldest_segment = segment.summary.base == self.segments[0].summary.base;
        let expected = Expected { start: self.start, epochs: self.epochs.clone(), oldest_segment };
        let active = segment.summary.base == self.active().summary.base;
        Some(Job::new(Origin::of(self), move |_| {
            let summary = &segment.summary;
            let tables_sound = from > summary.base.max(expected.start)
                || (segment.index().is_sound(summary.index_entries)? && segment.aborts().is_sound(summary.aborts)?);
            if !tables_sound && active {
                // Its indexes can be replaced once it no longer grows.
                return Ok(Box::new(move |log: &mut Log| log.roll().map(|()| from)) as Finish<Offset>);
            }
            if !tables_sound {
                return reindex(&segment, from);
            }
            let (next, found) = segment.check(from, max_bytes, &expected)?;
            Ok(Box::new(move |log| {
                found.into_iter().for_each(|damage| log.note_damage(damage));
                Ok(next)
            }))
        }))
    }

    fn note_damage(&mut self, damage: Damage) {
        let covered = self.damage.iter().any(|known| known.from <= damage.from && damage.to <= known.to);
        if covered || damage.to <= self.start {
            return;
        }
        let (overlapping, mut all): (Vec<Damage>, Vec<Damage>) =
            self.damage.iter().partition(|known| known.from < damage.to && damage.from < known.to);
        all.push(overlapping.into_iter().fold(damage, |one, other| Damage {
            from: one.from.min(other.from),
            to: one.to.max(other.to),
            from_position: one.from_position.min(other.from_position),
            to_position: one.to_position.max(other.to_position),
        }));
        all.sort_by_key(|damage| damage.from);
        self.damage = all;
        self.folder.disk.suspected.store(true, std::sync::atomic::Ordering::SeqCst);
        self.changes += 1;
    }
}

fn reindex(segment: &Segment, from: Offset) -> Result<Finish<Offset>> {
    let (base, end, bytes) = (segment.summary.base, segment.summary.end, segment.summary.bytes);
    let mut rebuilt = segment.rebuild(bytes, end, &mut |_| {})?.segment;
    if rebuilt.summary.end < end || rebuilt.summary.bytes < bytes {
        rebuilt.skip_to(bytes, end);
    }
    Ok(Box::new(move |log| {
        log.replace_segments(log.closed_segments(base, end)?, rebuilt);
        Ok(from)
    }))
}

impl Segment {
    fn check(&self, from: Offset, max_bytes: u64, expected: &Expected) -> Result<(Offset, Vec<Damage>)> {
        let first = self.floor(|boundary| boundary.offset <= from)?;
        let mut scanner = self.scan_from(first)?.verifying();
        let mut found = Vec::new();
        while scanner.offset <= from || scanner.position - first.position < max_bytes {
            let (from, from_position) = (scanner.offset, scanner.position);
            match scanner.peek()? {
                Step::Batch(header) if expected.allows(&header, self) => {
                    scanner.advance(&header);
                    continue;
                }
                Step::End if from == self.summary.end => break,
                Step::Batch(_) | Step::Bad(_) | Step::End => {
                    if !scanner.skip_damage()? {
                        scanner.offset = self.summary.end;
                    }
                }
            }
            found.push(Damage { from, to: scanner.offset, from_position, to_position: scanner.position });
        }
        if self.parts.folder.storage().now_ms().saturating_sub(self.summary.last_write_ms) > COLD_AFTER_MS {
            // Only advice. It spares the cache, and makes the next scrub read the disk itself.
            self.file()?.drop_cached(first.position, scanner.position - first.position);
        }
        Ok((scanner.offset, found))
    }
}
