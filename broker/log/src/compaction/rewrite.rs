//! One step of a pass: writing what some segments keep into one.

use paceline_protocol::Offset;
use paceline_records::{Batch, Builder, Header};

use super::aborts::AbortedRanges;
use super::filter::Verdict;
use super::{Compaction, Expiry};
use crate::draft::{Draft, Replaced, keep_pace};
use crate::error::Result;
use crate::job::Origin;
use crate::segment::{Segment, Summary};
use crate::{Log, LogConfig};

/// The new segment, and how it differs from those that it replaces.
pub(super) struct Rewritten {
    draft: Draft,
    /// The last batch that was read, if it was dropped.
    dropped: Option<Header>,
    /// The offsets above the last batch that changed, and above the last that lost a tombstone or its marker.
    changed_to: Option<Offset>,
    purged_to: Option<Offset>,
}

impl Rewritten {
    pub fn install(self, log: &mut Log, expiry: Expiry) -> Result<Replaced> {
        if let Some(to) = self.purged_to {
            log.check_purge(to, expiry.needed_from);
        }
        let replaced = self.draft.install(log)?;
        log.rewritten_to = log.rewritten_to.max(self.changed_to.unwrap_or_default());
        self.purged_to.inspect(|&offset| log.note_purged(offset));
        Ok(replaced)
    }

    /// A segment has to end with a batch, or recovery would take it for cut short. Rather than end with an empty one,
    /// it takes in one more segment than fits.
    fn has_room_for(&self, next: &Summary, config: LogConfig, has_retention: bool) -> bool {
        let written = &self.draft.segment.summary;
        let fits = written.bytes.saturating_add(next.bytes) <= config.segment_bytes;
        let ends_empty = self.dropped.is_some() && written.bytes < config.segment_bytes;
        (fits || ends_empty) && !(has_retention && written.is_older_than(next.max_timestamp, config.segment_ms))
    }
}

impl Compaction {
    /// Rewrites the first of `segments` and as many more as fit. None if that would change nothing.
    pub(super) fn rewrite(
        &mut self,
        segments: &[Segment],
        with_aborts: &[Segment],
        config: LogConfig,
        expiry: Expiry,
        origin: &Origin,
    ) -> Result<Option<Rewritten>> {
        let first = &segments[0];
        let mut output = Rewritten { draft: Draft::new(first)?, dropped: None, changed_to: None, purged_to: None };
        for (index, segment) in segments.iter().enumerate() {
            if index > 0 && !output.has_room_for(&segment.summary, config, self.has_retention) {
                break;
            }
            self.copy(segment, &AbortedRanges::of(segment, with_aborts)?, expiry, origin, &mut output)?;
            output.draft.segment.summary.last_write_ms = segment.summary.last_write_ms;
            self.next = segment.summary.end;
        }
        if let Some(last) = output.dropped {
            let (bytes, header) = Builder::replacing(&last, None).finish();
            output.draft.push(Batch { header, bytes: &bytes })?;
        }
        // A horizon that a truncation has left in the summary would otherwise keep the log due for ever.
        let shape = |summary: &Summary| (summary.end, summary.bytes, summary.delete_horizon);
        if output.changed_to.is_none() && shape(&output.draft.segment.summary) == shape(&first.summary) {
            return Ok(None);
        }
        output.draft.mark_if_ambiguous(first)?;
        output.draft.sync()?;
        if output.purged_to.is_some() {
            // The renames that removed the older records must not be undone by a power cut that keeps this one.
            origin.folder.sync()?;
        }
        Ok(Some(output))
    }

    fn copy(
        &mut self,
        segment: &Segment,
        aborted: &AbortedRanges,
        expiry: Expiry,
        origin: &Origin,
        output: &mut Rewritten,
    ) -> Result<()> {
        let mut scanner = segment.scan_from(segment.start())?.verifying();
        while let Some(header) = scanner.header(self.filter.start())? {
            self.filter.superseded.advance(&header)?;
            let batch = scanner.batch(&header)?;
            let pushed = self.filter.judge(&batch, aborted.contain(&header), expiry).and_then(|(verdict, purges)| {
                if purges {
                    output.purged_to = Some(header.next_offset());
                }
                if !matches!(verdict, Verdict::Unchanged) && header.records > 0 {
                    output.changed_to = Some(header.next_offset());
                }
                output.dropped = matches!(verdict, Verdict::Dropped).then_some(header);
                Ok(match verdict {
                    Verdict::Unchanged => output.draft.push(batch),
                    Verdict::Dropped => Ok(()),
                    Verdict::Rewritten(builder) => {
                        let (bytes, header) = builder.compress(header.codec()?)?;
                        output.draft.push(Batch { header, bytes: &bytes })
                    }
                })
            });
            pushed.map_err(|cause| scanner.damaged(cause))??;
            scanner.advance(&header);
            origin.check()?;
            keep_pace(&self.pace, header.bytes)?;
        }
        Ok(())
    }
}
