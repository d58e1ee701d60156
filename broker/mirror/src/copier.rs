//! One leader's copying of one partition, for one leader epoch.
//!
//! Whenever the source's leader epoch changes, the copier asks where the last epoch that it has copied ends there
//! (KIP-320). If that is before the end of the log here, the source has lost records that this cluster holds, and the
//! topic fails rather than continue with another history.

use std::time::Duration;

use paceline_protocol::mirror::{Checkpoint, Edit, Link};
use paceline_protocol::{LeaderEpoch, Moment, Offset, PartitionId};
use paceline_wire::ErrorCode;

use crate::batches::{Obstacle, OpenTransaction, Probe, Translation};
use crate::explain;

const RETRY_AFTER: Duration = Duration::from_millis(200);
/// The epoch that promotion takes is above the source's, and must leave room for later elections.
pub(crate) const HIGHEST_EPOCH: LeaderEpoch = LeaderEpoch(1 << 30);

/// The leader's log.
#[derive(Clone, Copy, Debug)]
pub struct LocalLog {
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
}

/// What to ask the source next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Where this epoch ends.
    Validate(LeaderEpoch),
    /// Where its log starts.
    FindStart,
    Fetch(Offset),
    /// Nothing, until the controller has answered or the followers have caught up.
    Wait,
    /// Nothing, for longer.
    Pause,
}

/// The source's answer to a [`Step::Fetch`].
#[derive(Clone, Copy, Debug)]
pub struct Fetched<'a> {
    /// The source's leader epoch, and the offset that was asked for in it.
    pub asked: (LeaderEpoch, Offset),
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub records: &'a [u8],
}

/// What to do with a [`Fetched`].
#[derive(Debug)]
pub enum Copy {
    Nothing,
    Append(Vec<u8>),
    /// Run it, and then offer the same answer again.
    Probe(Probe),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    Validating,
    /// With the reason to fail, unless the source's log starts at or after the offset.
    FindingStart(Offset, String),
    /// From the end of the log, or from this offset if it is higher.
    Fetching(Offset),
}

/// The state machine.
#[derive(Debug)]
pub struct Copier {
    partition: PartitionId,
    epoch: LeaderEpoch,
    /// The log is part of the source's as that was with this epoch in it. None while nothing has been copied.
    copied_epoch: Option<LeaderEpoch>,
    /// What a later leader would take that to be, for batches appended in this leader epoch.
    recorded_epoch: Option<LeaderEpoch>,
    /// It may be committed at any time, so nothing is appended until it is known to be.
    pending: Option<Checkpoint>,
    checkpoints: u32,
    /// The source's leader epoch that `stage` belongs to.
    source_epoch: Option<LeaderEpoch>,
    stage: Stage,
    source_start: Offset,
    /// Where the log ended before the last append. Only that append may be uncommitted when the next fetch starts.
    previous_end: Offset,
    paused_until: Moment,
    problem: Option<String>,
    warning: Option<String>,
    failure: Option<String>,
}

impl Copier {
    /// `last_epoch` is the leader epoch of the last batch of the log.
    pub fn new(
        (partition, epoch): (PartitionId, LeaderEpoch),
        log: LocalLog,
        last_epoch: Option<LeaderEpoch>,
        checkpoints: &[Checkpoint],
    ) -> Self {
        let recorded_for = |epoch| checkpoints.iter().rfind(|it| it.leader_epoch <= epoch).map(|it| it.source_epoch);
        let copied_epoch = recorded_for(last_epoch.unwrap_or(epoch)).filter(|_| log.end > Offset(0));
        let is_foreign = log.end > Offset(0) && copied_epoch.is_none();
        Copier {
            partition,
            epoch,
            copied_epoch,
            recorded_epoch: recorded_for(epoch),
            pending: None,
            checkpoints: 0,
            source_epoch: None,
            stage: Stage::Validating,
            source_start: Offset(0),
            previous_end: Offset(0),
            paused_until: Moment(0),
            problem: None,
            warning: None,
            failure: is_foreign.then(|| "it holds records here that are not known to come from the source".to_owned()),
        }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// `source_epoch` is that of the leader that would be asked.
    pub fn poll(&mut self, log: LocalLog, source_epoch: LeaderEpoch, now: Moment) -> Step {
        if self.failure.is_some() || now < self.paused_until {
            return Step::Pause;
        } else if let Some(known) = self.source_epoch.max(self.copied_epoch).filter(|known| source_epoch < *known) {
            self.handle_problem(format!("the source is in leader epoch {source_epoch}, and was in {known}"), now);
            return Step::Pause;
        } else if self.pending.is_some() || log.high_watermark < self.previous_end {
            return Step::Wait;
        } else if self.source_epoch.replace(source_epoch) != Some(source_epoch) {
            self.stage = Stage::Validating;
        }
        match (&self.stage, self.copied_epoch) {
            (Stage::Validating, Some(copied)) => Step::Validate(copied),
            (Stage::Validating, None) => {
                self.stage = Stage::Fetching(Offset(0));
                Step::Fetch(log.end)
            }
            (Stage::FindingStart(..), _) => Step::FindStart,
            (Stage::Fetching(from), _) => Step::Fetch(log.end.max(*from)),
        }
    }

    /// The answer to [`Step::Validate`]: the source's last epoch that is not above `asked`, and where that ends.
    pub fn handle_epoch_end(
        &mut self,
        log: LocalLog,
        (source_epoch, asked): (LeaderEpoch, LeaderEpoch),
        (epoch, end): (LeaderEpoch, Offset),
    ) {
        if (self.source_epoch, &self.stage, self.copied_epoch) != (Some(source_epoch), &Stage::Validating, Some(asked))
        {
            return;
        }
        // An epoch without records leaves no trace at the source.
        self.stage = if end >= log.end && (epoch == asked || log.start == log.end) {
            Stage::Fetching(Offset(0))
        } else {
            let cause = format!(
                "the source has lost records that were copied: its leader epoch {epoch} ends at offset {end}, and the \
                 copy has its epoch {asked} up to {}",
                log.end
            );
            Stage::FindingStart(log.end, cause)
        };
    }

    /// The answer to [`Step::FindStart`].
    pub fn handle_start(&mut self, source_epoch: LeaderEpoch, start: Offset) {
        match &self.stage {
            _ if self.source_epoch != Some(source_epoch) => {}
            Stage::FindingStart(least, _) if start >= *least => self.stage = Stage::Fetching(start),
            Stage::FindingStart(_, cause) => self.failure = Some(cause.clone()),
            _ => {}
        }
    }

    /// The source refused a step. `fetched` is the offset, if that was a fetch.
    pub fn handle_error(&mut self, source_epoch: LeaderEpoch, fetched: Option<Offset>, code: ErrorCode, now: Moment) {
        match (fetched, &self.stage) {
            _ if self.source_epoch != Some(source_epoch) => {}
            (Some(offset), Stage::Fetching(_)) if code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                let cause = format!("the source has lost records that were copied: it ends before offset {offset}");
                self.stage = Stage::FindingStart(offset.next(), cause);
            }
            _ => self.handle_problem(explain(code, "Read on the topic"), now),
        }
    }

    /// Something has failed that may work later.
    pub fn handle_problem(&mut self, problem: String, now: Moment) {
        (self.problem, self.paused_until) = (Some(problem), now + RETRY_AFTER);
    }

    /// `vanished` is the result of a [`Copy::Probe`]. With `was_away`, the log has not grown for as long as the source
    /// keeps tombstones.
    pub fn handle_fetched(
        &mut self,
        (log, was_away): (LocalLog, bool),
        open: &[OpenTransaction],
        vanished: Option<&[OpenTransaction]>,
        fetched: Fetched<'_>,
        now: Moment,
    ) -> Copy {
        let (source_epoch, offset) = fetched.asked;
        let is_current = self.source_epoch == Some(source_epoch) && self.pending.is_none() && self.failure.is_none();
        if !is_current || !matches!(self.stage, Stage::Fetching(from) if offset == log.end.max(from)) {
            return Copy::Nothing;
        }
        (self.problem, self.source_start) = (None, fetched.log_start);
        let empty_to = if offset == fetched.high_watermark { offset } else { log.end };
        let run = match (Translation { epoch: self.epoch, end: log.end, open, vanished, empty_to })
            .translate(fetched.records)
        {
            Ok(run) if run.bytes.is_empty() => return Copy::Nothing,
            Ok(run) => run,
            Err(Obstacle::NeedsProbe) => return Copy::Probe(Probe::new(open, fetched.log_start, log.end)),
            Err(Obstacle::Damaged(problem)) => {
                self.handle_problem(problem, now);
                return Copy::Nothing;
            }
            Err(Obstacle::Fatal(cause)) => {
                self.failure = Some(cause);
                return Copy::Nothing;
            }
        };
        let newest = run.source_epoch.unwrap_or(source_epoch).min(HIGHEST_EPOCH);
        let needed = self.copied_epoch.filter(|_| log.start < log.end).map_or(newest, |copied| copied.max(newest));
        if self.recorded_epoch != Some(needed) {
            self.checkpoints += 1;
            self.pending =
                Some(Checkpoint { leader_epoch: self.epoch, sequence: self.checkpoints, source_epoch: needed });
            return Copy::Nothing;
        }
        if log.end > Offset(0) && offset > log.end {
            let (from, to) = (log.end, offset + -1);
            self.warning = Some(format!("the source deleted offsets {from} to {to} before they were copied"));
        } else if log.start < log.end && run.has_gaps && was_away {
            let cause = "the copy fell behind by more than delete.retention.ms, so deleted keys may live on here";
            self.warning = Some(cause.to_owned());
        }
        (self.copied_epoch, self.previous_end) = (Some(needed), log.end);
        Copy::Append(run.bytes)
    }

    /// What the controller has yet to record. Send it until it is.
    pub fn edits(&self, link: &Link) -> impl Iterator<Item = Edit> + use<> {
        let (id, index) = (self.partition.topic, self.partition.index);
        let unrecorded = |own: &Option<String>, recorded: &Option<String>| {
            own.as_ref().filter(|_| recorded.is_none()).map(|text| format!("partition {index}: {text}"))
        };
        let failure = unrecorded(&self.failure, &link.failure).map(|cause| Edit::Fail(id, cause));
        let warning = unrecorded(&self.warning, &link.warning).map(|warning| Edit::Warn(id, warning));
        let checkpoint = self.pending.map(|checkpoint| Edit::Checkpoint(self.partition, checkpoint));
        [failure, warning, checkpoint].into_iter().flatten()
    }

    /// The controller has committed it.
    pub fn handle_recorded(&mut self, checkpoint: Checkpoint) {
        if self.pending.take_if(|pending| *pending == checkpoint).is_some() {
            // It holds for the batches that this leader has appended already, too.
            (self.recorded_epoch, self.copied_epoch) = (Some(checkpoint.source_epoch), Some(checkpoint.source_epoch));
        }
    }

    /// Where the source's log was last seen to start.
    pub fn source_start(&self) -> Offset {
        self.source_start
    }

    /// The high watermark that the next fetch waits for.
    pub fn awaited(&self) -> Offset {
        self.previous_end
    }

    /// The source's leader epoch in which its log was found to continue this one.
    pub fn validated(&self) -> Option<LeaderEpoch> {
        self.source_epoch.filter(|_| matches!(self.stage, Stage::Fetching(_)) && self.failure.is_none())
    }

    pub fn problem(&self) -> Option<&String> {
        self.failure.as_ref().or(self.problem.as_ref())
    }
}
