//! How large replicas are, and from that, how far reassignments have come.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use paceline_planner::Sizes;
use paceline_protocol::metadata::{Metadata, Partition};
use paceline_protocol::query::ReplicaStatus;
use paceline_protocol::reassignment::{Load, PlanSummary, Reassignment, Stage};
use paceline_protocol::report::{self, Phase, PlanPreview, ReassignmentReport};
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::Controller;
use crate::words::named;

/// A plan waits this long for brokers to say how large their replicas are.
const SIZES_WAIT: Duration = Duration::from_secs(3);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Rates are taken over this many samples, and a throttle is called too low only after as many without a gain.
const SAMPLES: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct Measures {
    brokers: BTreeMap<BrokerId, Measure>,
    trackers: BTreeMap<String, Tracker>,
}

#[derive(Debug)]
struct Measure {
    at: Moment,
    /// Each replica's size, and how much of it is on its next volume.
    replicas: BTreeMap<PartitionId, (u64, u64)>,
}

#[derive(Debug)]
pub(crate) struct Tracker {
    /// What a pending reassignment waits for.
    pub blocker: Option<String>,
    since: Moment,
    samples: VecDeque<(Moment, Tally)>,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    done: u32,
    moving: u32,
    bytes: u64,
    bytes_done: u64,
    /// Brokers that are down and should receive a copy.
    missing: BTreeSet<BrokerId>,
}

impl Measures {
    /// The size of each partition's largest replica.
    pub fn sizes(&self, metadata: &Metadata) -> Sizes {
        let largest = |(id, partition): (_, &Partition)| {
            Some((id, partition.brokers().filter_map(|broker| self.replica(broker, id)).max()?.0))
        };
        metadata.partitions().filter_map(largest).collect()
    }

    pub fn bytes_on(&self, broker: BrokerId) -> Option<u64> {
        Some(self.brokers.get(&broker)?.replicas.values().fold(0, |sum: u64, (bytes, _)| sum.saturating_add(*bytes)))
    }

    pub fn tracker(&mut self, name: &str, now: Moment) -> &mut Tracker {
        self.trackers.entry(name.to_owned()).or_insert(Tracker { blocker: None, since: now, samples: VecDeque::new() })
    }

    pub fn forget(&mut self, name: &str) {
        self.trackers.remove(name);
    }

    fn replica(&self, broker: BrokerId, id: PartitionId) -> Option<(u64, u64)> {
        self.brokers.get(&broker)?.replicas.get(&id).copied()
    }
}

impl Tally {
    fn bytes_left(&self) -> u64 {
        self.bytes.saturating_sub(self.bytes_done)
    }
}

impl Controller {
    /// Takes the positions of all of a broker's replicas. They guide plans and reports, and no election.
    pub fn handle_replicas(&mut self, broker: BrokerId, replicas: &[ReplicaStatus], now: Moment) {
        self.advance(now);
        let replicas = replicas.iter().map(|status| (status.partition, (status.bytes, status.copied_bytes))).collect();
        self.measures.brokers.insert(broker, Measure { at: self.now, replicas });
        if self.draft.reassignments.values().any(|record| record.stage == Stage::Pending) {
            self.timers.moves.by(self.now);
        }
    }

    /// Whether [`Self::handle_replicas`] should be called every second.
    pub fn wants_progress(&self) -> bool {
        self.draft.reassignments.values().any(|record| !record.stage.has_ended() && record.stage != Stage::Planned)
    }

    pub(crate) fn has_fresh_sizes(&self, name: &str) -> bool {
        let since = self.measures.trackers.get(name).map_or(self.now, |tracker| tracker.since);
        let fresh = |broker| self.measures.brokers.get(broker).is_some_and(|measure| measure.at > since);
        self.now >= since + SIZES_WAIT || self.draft.brokers.keys().all(|it| fresh(it) || !self.is_active(*it))
    }

    pub(crate) fn sample_progress(&mut self, name: &str, record: &Reassignment) {
        let now = self.now;
        if self.measures.tracker(name, now).samples.back().is_none_or(|(at, _)| now.since(*at) >= SAMPLE_INTERVAL) {
            let tally = self.tally(record);
            let samples = &mut self.measures.tracker(name, now).samples;
            samples.push_back((now, tally));
            samples.drain(..samples.len().saturating_sub(SAMPLES));
        }
    }

    pub(crate) fn reassignment_report(&self, name: &str, record: &Reassignment) -> ReassignmentReport {
        let (summary, tracker) = (&record.summary, self.measures.trackers.get(name));
        let (total, moved) = (summary.partitions, summary.moved);
        let mut report = ReassignmentReport {
            name: name.to_owned(),
            partitions_total: total,
            partitions_done: moved,
            bytes_total: summary.bytes,
            throttle: record.throttle,
            plan: Some(self.preview(summary)),
            warnings: summary.warnings.clone(),
            ..ReassignmentReport::default()
        };
        (report.phase, report.message) = match record.stage {
            Stage::Pending => {
                let blocker = tracker.and_then(|tracker| tracker.blocker.clone());
                (Phase::Pending, blocker.unwrap_or_else(|| "measuring the partitions".to_owned()))
            }
            Stage::Planned if total == 0 => (Phase::Planned, "nothing would move".to_owned()),
            Stage::Planned => (Phase::Planned, format!("{} would move", partitions(total))),
            Stage::Running => (Phase::Running, self.fill_progress(&mut report, record, tracker)),
            Stage::Cancelling => {
                (Phase::Running, "cancelling, but a new replica holds a partition's only complete copy".to_owned())
            }
            Stage::Completed => {
                (report.percent, report.bytes_done) = (100, summary.bytes);
                (
                    Phase::Completed,
                    if total == 0 { "nothing had to move".to_owned() } else { format!("moved {}", partitions(moved)) },
                )
            }
            Stage::Cancelled => {
                report.percent = percent(moved.into(), total.into());
                (Phase::Cancelled, format!("cancelled with {moved} of {} moved", partitions(total)))
            }
        };
        report
    }

    fn fill_progress(
        &self,
        report: &mut ReassignmentReport,
        record: &Reassignment,
        tracker: Option<&Tracker>,
    ) -> String {
        let tally = self.tally(record);
        (report.partitions_done, report.partitions_moving) = (tally.done, tally.moving);
        (report.bytes_total, report.bytes_done) = (tally.bytes, tally.bytes_done);
        let by_count = percent(tally.done.into(), report.partitions_total.into());
        report.percent = if tally.bytes == 0 { by_count } else { percent(tally.bytes_done, tally.bytes) }.min(99);

        let samples = tracker.map(|tracker| &tracker.samples);
        if let Some(((from, first), (to, last))) = samples.and_then(|samples| samples.front().zip(samples.back())) {
            let milliseconds = (to.0 - from.0).max(1);
            let per_second = |bytes: u64| bytes.saturating_mul(1000) / milliseconds;
            report.bytes_per_second = per_second(last.bytes_done.saturating_sub(first.bytes_done));
            let gain = per_second(first.bytes_left().saturating_sub(last.bytes_left()));
            report.seconds_left = (gain > 0).then(|| tally.bytes_left().div_ceil(gain));
            let futile = gain == 0 && first.done == last.done && samples.is_some_and(|it| it.len() == SAMPLES);
            if futile && record.throttle.is_some() && report.bytes_per_second > 0 && last.bytes_left() > 0 {
                report.warnings.push("the throttle is too low to ever catch up: writes arrive faster; raise it".into());
            }
        }
        let message = format!("{} of {} moved", tally.done, partitions(report.partitions_total));
        if tally.missing.is_empty() {
            message
        } else {
            format!("{message}; waiting for {} to come back", named(&Vec::from_iter(tally.missing)))
        }
    }

    fn tally(&self, record: &Reassignment) -> Tally {
        let mut tally = Tally::default();
        for planned in &record.plan {
            let id = planned.partition;
            let Some(partition) = self.draft.partition(id).filter(|_| !self.is_done(planned)) else {
                tally.done += 1;
                tally.bytes = tally.bytes.saturating_add(planned.bytes);
                tally.bytes_done = tally.bytes_done.saturating_add(planned.bytes);
                continue;
            };
            let copies = self.copies(planned, partition);
            tally.missing.extend(copies.iter().filter(|broker| !self.is_active(**broker)));
            tally.moving += u32::from(partition.movement.is_some());
            let source = partition.leader.and_then(|leader| self.measures.replica(leader, id));
            let Some((size, _)) = source.filter(|_| partition.movement.is_some()) else {
                tally.bytes = tally.bytes.saturating_add(planned.bytes);
                continue;
            };
            for broker in copies {
                let (bytes, copied) = self.measures.replica(broker, id).unwrap_or_default();
                let between_volumes = partition.replica(broker).is_some_and(|replica| replica.next_volume.is_some());
                tally.bytes = tally.bytes.saturating_add(size);
                tally.bytes_done =
                    tally.bytes_done.saturating_add(size.min(if between_volumes { copied } else { bytes }));
            }
        }
        tally
    }

    fn preview(&self, summary: &PlanSummary) -> PlanPreview {
        let load = |Load { replicas, leaders, bytes }| report::Load { replicas, leaders, bytes };
        let moves = summary.sample.iter().map(|sample| report::MovePreview {
            topic: sample.topic.clone(),
            partition: sample.partition,
            from: sample.from.to_vec(),
            to: sample.to.to_vec(),
            bytes: sample.bytes,
        });
        let brokers = summary.loads.iter().map(|change| report::LoadChange {
            broker: change.broker,
            rack: self.draft.brokers.get(&change.broker).and_then(|broker| broker.rack.clone()),
            before: load(change.before),
            after: load(change.after),
        });
        PlanPreview {
            partitions: summary.partitions,
            replicas: summary.replicas,
            bytes: summary.bytes,
            moves: moves.collect(),
            brokers: brokers.collect(),
        }
    }
}

fn percent(part: u64, whole: u64) -> u8 {
    u8::try_from(u128::from(part) * 100 / u128::from(whole.max(1))).unwrap_or(100)
}

fn partitions(count: u32) -> String {
    if count == 1 { "1 partition".to_owned() } else { format!("{count} partitions") }
}
