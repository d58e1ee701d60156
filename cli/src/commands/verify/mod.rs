//! `paceline verify`: do the replicas hold the same committed bytes, and where they are compacted the same live keys?

mod compare;
mod live_keys;
mod source;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use paceline_protocol::metadata::{Metadata, Partition};
use paceline_protocol::query::{Query, ReplicaStatus, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId, TopicId};
use serde::Serialize;

use self::compare::{Comparison, Fault};
use self::live_keys::LiveKeys;
use crate::CANNOT_TELL;
use crate::target::{Cluster, Place, Replicas, topics_named};
use crate::terminal::{Output, Tone, count, progress_bar};

const PARTITIONS_AT_ONCE: usize = 4;
/// How often a partition's bytes are compared if retention or compaction keeps changing them meanwhile.
const ATTEMPTS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "\
Exits with 0 if all replicas agree, 1 if one differs or is damaged, and 2 if some could not be read.
Compacted replicas agree if a read_committed reader ends up with the same keys and values from each.
The brokers checksum their own logs, so no records cross the network.

Examples:
  paceline verify --dev
  paceline verify orders -o json")]
pub struct Args {
    /// Only this topic
    topic: Option<String>,
    /// Compare mirrored topics with their source instead, which the brokers read again for this
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

/// One partition, and what is known of it so far.
struct Check<'a> {
    topic: &'a str,
    id: PartitionId,
    partition: &'a Partition,
    /// The replicas that answered, the leader first.
    logs: Vec<(BrokerId, ReplicaStatus)>,
    faults: BTreeMap<BrokerId, Fault>,
}

#[derive(Default, Serialize)]
struct Summary {
    partitions: usize,
    replicas: usize,
    faults: Vec<Finding>,
    unchecked: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    topic: String,
    partition: i32,
    broker: BrokerId,
    offset: Option<Offset>,
    problem: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.metadata().await?;
    let topics = topics_named(&metadata, args.topic.as_slice())?;
    if args.source {
        return finish(args.output, &source::compare(&cluster, &metadata, &topics).await?);
    }
    let only = args.topic.as_ref().and(topics.first()).map(|topic| topic.id);
    let before = cluster.replicas(&metadata, only).await;

    let partitions = topics.iter().flat_map(|topic| topic.indexed().map(|(id, one)| (&*topic.name, id, one)));
    let mut checks: Vec<_> = partitions.map(|(topic, id, one)| Check::new(topic, id, one, &before)).collect();
    let bar = progress_bar(0).with_prefix("Verifying");
    compare_bytes(&cluster, &metadata, only, &mut checks, &bar).await;
    stream::iter(&mut checks).for_each_concurrent(PARTITIONS_AT_ONCE, |check| check.compare_keys(&cluster)).await;
    bar.finish_and_clear();

    let after = cluster.replicas(&metadata, only).await;
    let latest = cluster.metadata().await?;
    let mut summary = Summary { partitions: checks.len(), ..Summary::default() };
    for mut check in checks {
        check.add_silent_and_short(&before, &after, &latest);
        let Check { topic, id, partition, faults, .. } = check;
        summary.replicas += partition.replicas.len();
        for (broker, fault) in faults {
            let list = if matches!(fault, Fault::Unreadable(_)) { &mut summary.unchecked } else { &mut summary.faults };
            let (offset, problem) = (fault.offset(), fault.to_string());
            list.push(Finding { topic: topic.to_string(), partition: id.index, broker, offset, problem });
        }
    }
    finish(args.output, &summary)
}

fn finish(output: Output, summary: &Summary) -> Result<ExitCode> {
    output.show(summary, render)?;
    Ok(match (summary.faults.is_empty(), summary.unchecked.is_empty()) {
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(CANNOT_TELL),
        (true, true) => ExitCode::SUCCESS,
    })
}

/// The logs do not stand still, so a finding that retention or compaction may explain is looked at again.
async fn compare_bytes(
    cluster: &Cluster,
    metadata: &Metadata,
    only: Option<TopicId>,
    checks: &mut [Check<'_>],
    bar: &ProgressBar,
) {
    let mut open: Vec<_> = checks.iter_mut().collect();
    for _ in 0..ATTEMPTS {
        bar.inc_length(open.iter().map(|check| Comparison::work(&check.logs)).sum());
        stream::iter(&mut open).for_each_concurrent(PARTITIONS_AT_ONCE, |one| one.compare_bytes(cluster, bar)).await;
        open.retain(|check| !check.faults.is_empty());
        if open.is_empty() {
            break;
        }
        let now = cluster.replicas(metadata, only).await;
        open.retain_mut(|check| check.withdraw_explained(&now));
    }
}

impl<'a> Check<'a> {
    fn new(topic: &'a str, id: PartitionId, partition: &'a Partition, replicas: &Replicas) -> Self {
        let mut logs: Vec<_> =
            partition.brokers().filter_map(|broker| Some((broker, replicas.get(broker, id).ok()?))).collect();
        logs.sort_by_key(|(broker, _)| Some(*broker) != partition.leader);
        Self { topic, id, partition, logs, faults: BTreeMap::new() }
    }

    async fn compare_bytes(&mut self, cluster: &Cluster, bar: &ProgressBar) {
        let partition = self.id;
        let digest = async |broker, from, to| match cluster.query(broker, Query::Digest { partition, from, to }).await?
        {
            Reply::Digest(digest) => Ok(digest),
            _ => bail!("broker {broker} answered another question"),
        };
        self.faults = Comparison::new(digest).run(&self.logs, |offsets| bar.inc(offsets)).await;
    }

    /// Takes note of how far retention and compaction have come. Returns whether that may explain a finding.
    fn withdraw_explained(&mut self, now: &Replicas) -> bool {
        let (mut changed_to, mut trimmed) = (Offset(0), Vec::new());
        for (broker, log) in &mut self.logs {
            let Ok(ReplicaStatus { log_start, compacted_to, .. }) = now.get(*broker, self.id) else { continue };
            trimmed.extend((log_start > log.log_start).then_some(*broker));
            if log_start.max(compacted_to) > log.log_start.max(log.compacted_to) {
                changed_to = changed_to.max(log_start).max(compacted_to);
            }
            (log.log_start, log.compacted_to) = (log_start, compacted_to);
        }
        let mut explained = false;
        for (broker, fault) in &mut self.faults {
            if matches!(fault, Fault::Differs { offset, .. } if *offset < changed_to)
                || matches!(fault, Fault::Unreadable(_) if trimmed.contains(broker))
            {
                *fault = Fault::Unreadable("retention or compaction changed the log meanwhile; run this again".into());
                explained = true;
            }
        }
        explained
    }

    async fn compare_keys(&mut self, cluster: &Cluster) {
        let partition = self.id;
        let list = async |broker, from, to| match cluster.query(broker, Query::Keys { partition, from, to }).await? {
            Reply::Keys(listing) => Ok(listing),
            _ => bail!("broker {broker} answered another question"),
        };
        self.logs.retain(|(broker, _)| !self.faults.contains_key(broker));
        self.faults.extend(LiveKeys::compare(list, &self.logs).await);
    }

    /// Adds the replicas that did not answer, and the fault that only a second look can prove: an in-sync replica that
    /// lacks what was committed before the first.
    fn add_silent_and_short(&mut self, before: &Replicas, after: &Replicas, latest: &Metadata) {
        let (id, partition) = (self.id, self.partition);
        let silent = partition.brokers().filter_map(|broker| Some((broker, before.get(broker, id).err()?)));
        self.faults.extend(silent.map(|(broker, cause)| (broker, Fault::Unreadable(cause))));

        let settled = latest.partition(id).is_some_and(|now| now.epoch == partition.epoch);
        let Some(committed) = partition.leader.filter(|_| settled).and_then(|leader| before.get(leader, id).ok())
        else {
            return;
        };
        for &broker in &partition.isr {
            if let Ok(log) = after.get(broker, id)
                && log.log_end < committed.high_watermark
                && self.faults.get(&broker).is_none_or(|fault| matches!(fault, Fault::Unreadable(_)))
            {
                self.faults.insert(broker, Fault::Short(log.log_end));
            }
        }
    }
}

fn render(summary: &Summary) -> String {
    let mut lines: Vec<_> = (summary.faults.iter())
        .map(|Finding { topic, partition, broker, offset, problem }| {
            let offset = offset.unwrap_or_default();
            format!("topic {topic}, partition {partition}, broker {broker}, offset {offset}: {problem}")
        })
        .collect();
    let mut unchecked = BTreeMap::<_, Vec<_>>::new();
    for finding in &summary.unchecked {
        unchecked.entry((finding.broker, &finding.problem)).or_default().push(finding);
    }
    for ((broker, problem), findings) in unchecked {
        let which = match findings.as_slice() {
            [one] => format!("{}-{}", one.topic, one.partition),
            several => count(several.len(), "replica"),
        };
        lines.push(format!("not checked: {which} on broker {broker}: {problem}"));
    }
    let all = format!("{} of {}", count(summary.replicas, "replica"), count(summary.partitions, "partition"));
    lines.push(match (summary.faults.len(), summary.unchecked.len()) {
        (0, 0) => format!("{}: {all}, with no difference and no damage.", Tone::Good.paint("OK")),
        (0, unchecked) => {
            format!("{}: {all}; {unchecked} could not be read, and the rest agree.", Tone::Warning.paint("Incomplete"))
        }
        (faults, _) => format!("{}: {all}; {faults} at fault.", Tone::Bad.paint("Failed")),
    });
    lines.join("\n")
}
