//! Gathers what is wrong by kind, and puts it in words.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{
    BrokerPhase, BrokerReport, Health, LISTED, PartitionCounts, Problem, ProblemKind, RackReport,
};

use crate::words::{brokers_are, count, named, some_of};

const SURVIVE_A_RACK: &str = "Run brokers in three racks, and give topics more replicas than their min ISR.";
const MEND_THE_STORE: &str =
    "Check spec.objectStore, its Secret and the bucket. Until then, disks keep what is not uploaded, and may fill.";

#[derive(Debug, Default)]
pub(super) struct Findings(BTreeMap<ProblemKind, Finding>);

#[derive(Debug, Default)]
struct Finding {
    partitions: u32,
    examples: Vec<String>,
    brokers: BTreeSet<BrokerId>,
}

impl Findings {
    /// Notes one partition that has this kind of problem.
    pub fn note(&mut self, kind: ProblemKind, name: impl FnOnce() -> String, brokers: &[BrokerId]) {
        let finding = self.0.entry(kind).or_default();
        finding.partitions += 1;
        finding.brokers.extend(brokers);
        if finding.examples.len() < LISTED {
            finding.examples.push(name());
        }
    }

    /// Notes what is wrong with brokers, whether or not a partition suffers from it.
    pub fn note_brokers(&mut self, brokers: &[BrokerReport]) {
        let racks_in_use = brokers.iter().any(|broker| broker.rack.is_some());
        for broker in brokers {
            let down = matches!(broker.state, BrokerPhase::Down | BrokerPhase::Recovering);
            let faults = [
                (ProblemKind::BrokerDown, down),
                (ProblemKind::VolumeOffline, !down && broker.volumes.iter().any(|volume| !volume.online)),
                (ProblemKind::VolumeFull, !down && broker.volumes.iter().any(|volume| volume.full)),
                (ProblemKind::Flapping, broker.flapping),
                (ProblemKind::RackMissing, !down && racks_in_use && broker.rack.is_none()),
            ];
            for (kind, _) in faults.into_iter().filter(|(_, present)| *present) {
                self.0.entry(kind).or_default().brokers.insert(broker.id);
            }
        }
    }

    pub fn merge(&mut self, other: Findings) {
        for (kind, other) in other.0 {
            let finding = self.0.entry(kind).or_default();
            finding.partitions += other.partitions;
            finding.brokers.extend(other.brokers);
            finding.examples.extend(other.examples.into_iter().take(LISTED - finding.examples.len()));
        }
    }

    pub fn health(&self, metadata: &Metadata, counts: PartitionCounts) -> Health {
        Health {
            verdict: self.0.keys().map(|kind| kind.verdict()).max().unwrap_or_default(),
            counts,
            problems: self.0.iter().map(|(kind, finding)| finding.problem(metadata, *kind)).collect(),
        }
    }
}

impl Finding {
    fn problem(&self, metadata: &Metadata, kind: ProblemKind) -> Problem {
        let brokers = Vec::from_iter(self.brokers.iter().copied());
        let (message, advice) = self.words(metadata, kind, &brokers);
        Problem { kind, partitions: self.partitions, examples: self.examples.clone(), brokers, message, advice }
    }

    fn words(&self, metadata: &Metadata, kind: ProblemKind, brokers: &[BrokerId]) -> (String, String) {
        let partitions = count(self.partitions, "partition");
        let them = named("broker", brokers);
        let is_down = |id: &BrokerId| metadata.brokers.get(id).is_none_or(|broker| broker.state == BrokerState::Fenced);
        let (down, running): (Vec<BrokerId>, Vec<BrokerId>) = brokers.iter().partition(|id| is_down(id));
        let cause = |otherwise: &str| {
            let groups = [(&down, "down"), (&running, otherwise)].into_iter().filter(|(group, _)| !group.is_empty());
            Vec::from_iter(groups.map(|(group, state)| format!("{} {state}", brokers_are(group)))).join(", and ")
        };
        let remedy = || match down.is_empty() {
            true => format!("Wait for {them} to catch up; if the lag does not fall, check disks, network and logs."),
            false => format!("Bring {} back.", named("broker", &down)),
        };
        match kind {
            ProblemKind::Offline if brokers.is_empty() => (
                format!("{partitions} offline: an election is under way"),
                "Wait for the replicas' logs to be compared.".into(),
            ),
            ProblemKind::Offline => (
                format!("{partitions} offline: {}", cause("stopping or missing a volume")),
                format!("Bring {them} back. Only if the data is gone for good, run `paceline elect --unclean`."),
            ),
            ProblemKind::UnderMinIsr => {
                (format!("{partitions} below min ISR, refusing acks=all: {}", cause("out of sync")), remedy())
            }
            ProblemKind::UnderReplicated => {
                (format!("{partitions} under-replicated: {}", cause("out of sync")), remedy())
            }
            ProblemKind::VolumeFull => (
                format!("a volume is full on {them}, and refuses writes"),
                "Raise spec.storage.size, lower retention, or move replicas away.".into(),
            ),
            ProblemKind::BrokerDown => (
                format!("{} down", brokers_are(brokers)),
                format!("See the logs of {them}, and any pod events; one that is recovering its logs needs only time."),
            ),
            ProblemKind::VolumeOffline => (
                format!("a volume is offline on {them}"),
                "Repair or replace the volume; its replicas then refill from their peers.".into(),
            ),
            ProblemKind::Damaged => (
                format!("{partitions} with damaged batches on {them}"),
                "Keep the other replicas running, so that the repair can copy from them; then run `paceline verify`."
                    .into(),
            ),
            ProblemKind::Flapping => (
                format!("{} falling out of sync again and again", brokers_are(brokers)),
                format!(
                    "Check the disks, network and CPU limits of {them}; spec.demoted keeps leaders away meanwhile."
                ),
            ),
            ProblemKind::ObjectStoreFailing => (format!("the object store fails on {them}"), MEND_THE_STORE.into()),
            ProblemKind::RacksViolated => (
                format!("{partitions} on fewer racks than possible"),
                "This is repaired unaided while every rack is up, unless the replicas were placed explicitly; \
                 a Reassignment with `rebalance` repairs those too."
                    .into(),
            ),
            ProblemKind::RackMissing => (
                format!("{} in no rack", brokers_are(brokers)),
                "Give the node the label that spec.rackLabel names.".into(),
            ),
            ProblemKind::OffPreferredLeader => (
                format!("{partitions} not led by the preferred replica, on {them}"),
                "Leadership returns unaided once the replica is in sync and steady; `paceline elect` returns it now."
                    .into(),
            ),
            ProblemKind::RackLossStopsWrites => {
                (format!("losing one rack would stop acks=all on {partitions}"), SURVIVE_A_RACK.into())
            }
        }
    }
}

/// Gives the cause in the words of the first broker that has one.
pub(super) fn object_store(tried: &[(BrokerId, Option<&Result<(), String>>)]) -> Option<Problem> {
    let failed = tried.iter().filter_map(|(broker, outcome)| Some((*broker, (*outcome)?.as_ref().err()?)));
    let (brokers, causes): (BTreeSet<_>, Vec<_>) = failed.unzip();
    let mut problem =
        Finding { brokers, ..Finding::default() }.problem(&Metadata::default(), ProblemKind::ObjectStoreFailing);
    problem.message += &format!(": {}", causes.first()?);
    Some(problem)
}

/// Says so if the loss of some one rack would stop writes.
pub(super) fn rack_loss(racks: &[RackReport]) -> Option<Problem> {
    let fatal: Vec<_> = racks.iter().filter(|rack| rack.stops_writes > 0).collect();
    let worst = fatal.iter().max_by_key(|rack| rack.stops_writes)?;
    let names = some_of(fatal.iter().map(|rack| &rack.name), fatal.len());
    let which = if fatal.len() == 1 { format!("rack {names}") } else { format!("any one of racks {names}") };
    Some(Problem {
        kind: ProblemKind::RackLossStopsWrites,
        partitions: worst.stops_writes,
        message: format!(
            "losing {which} would stop acks=all on up to {}, as in {}",
            count(worst.stops_writes, "partition"),
            named("topic", &worst.stopped_topics)
        ),
        advice: SURVIVE_A_RACK.into(),
        ..Problem::default()
    })
}
