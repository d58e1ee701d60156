//! What must hold before a log writes, deletes or replaces a file.
//!
//! Files may hold anything, and recovery brings these about whatever it finds. So they concern only what is in memory.

use std::path::Path;

use paceline_protocol::{Offset, invariant};

use crate::Log;
use crate::segment::Summary;

impl Log {
    /// Before an append, and before a checkpoint records them.
    pub(crate) fn check_offsets(&self) {
        invariant!(
            self.start <= self.high_watermark && self.high_watermark <= self.end() && self.synced_end <= self.end(),
            "the high watermark and the synced end are in the log",
            self.path(),
            self.start,
            self.high_watermark,
            self.synced_end,
            self.end()
        );
    }

    /// Before a rewrite that purges tombstones or markers below `to` takes its place.
    pub(crate) fn check_purge(&self, to: Offset, needed_from: Offset) {
        invariant!(
            to <= self.cleaned_to.max(self.start),
            "a purge follows a whole pass over the same copy",
            self.path(),
            to,
            self.cleaned_to,
            self.start
        );
        invariant!(to <= needed_from, "a purge spares what another replica needs", self.path(), to, needed_from);
        invariant!(
            self.earliest() == self.start,
            "a purge sees the whole log",
            self.path(),
            self.earliest(),
            self.start
        );
    }
}

/// Before the files of the segment at `base` are deleted. `kept` are the log's segments.
pub(crate) fn check_deletion(folder: &Path, base: Offset, kept: &[Summary]) {
    let is_kept = kept.binary_search_by_key(&base, |summary| summary.base).is_ok();
    invariant!(!is_kept, "no segment of the log is deleted", folder, base);
}

#[cfg(test)]
mod tests {
    use paceline_protocol::{BrokerId, LeaderEpoch, PartitionId, TopicId};
    use paceline_records::Builder;

    use super::*;
    use crate::{Files, LogConfig, Volume};

    /// Runs `action` on a new log. It must break an invariant and leave the first segment as it was.
    fn broken_by(action: impl FnOnce(&mut Log)) -> String {
        let directory = tempfile::tempdir().unwrap();
        let volume = Volume::open(directory.path(), BrokerId(0), Files::new(3)).unwrap();
        let id = PartitionId { topic: TopicId(1), index: 0 };
        let mut log = volume.create("orders", id, LogConfig::default()).unwrap();
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| action(&mut log))).unwrap_err();
        assert_eq!(std::fs::read(&log.active().parts.handle.path).unwrap(), [0u8; 0]);
        *panic.downcast().unwrap()
    }

    #[test]
    fn log_with_a_broken_invariant_names_it_and_appends_nothing() {
        let message = broken_by(|log| {
            let mut builder = Builder::new();
            builder.push(0, None, Some(b"value"));
            let (batch, header) = builder.finish();
            log.stage(batch, header, LeaderEpoch(0)).unwrap();
            log.high_watermark = Offset(7);
            log.write_staged().unwrap();
        });
        assert!(message.contains("the high watermark and the synced end are in the log"), "{message}");
        assert!(message.contains("orders") && message.contains("self.high_watermark = Offset(7)"), "{message}");
    }

    #[test]
    fn segment_that_is_still_in_the_log_is_not_deleted() {
        let message = broken_by(|log| {
            log.to_delete.push(Offset(0));
            log.run(log.checkpoint().into()).unwrap();
        });
        assert!(message.contains("no segment of the log is deleted"), "{message}");
    }
}
