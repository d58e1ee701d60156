//! `paceline verify`: do the replicas hold the same committed bytes?

mod compare;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use paceline_protocol::metadata::{Metadata, Partition};
use paceline_protocol::query::{Query, ReplicaStatus, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};
use serde::Serialize;

use self::compare::{Comparison, Fault};
use crate::CANNOT_TELL;
use crate::target::{Cluster, Place, Replicas, topics_named};
use crate::terminal::{Output, Tone, count, progress_bar};

const PARTITIONS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "\
Exits with 0 if all replicas agree, 1 if one differs or is damaged, and 2 if some could not be read.
The brokers checksum their own logs, so no records cross the network.

Examples:
  paceline verify --dev
  paceline verify orders -o json")]
pub struct Args {
    /// Only this topic
    topic: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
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
    let only = args.topic.as_ref().and(topics.first()).map(|topic| topic.id);
    let before = cluster.replicas(&metadata, only).await;

    let partitions: Vec<_> =
        topics.iter().flat_map(|topic| topic.indexed().map(|(id, one)| (&topic.name, id, one))).collect();
    let bar = progress_bar(0).with_prefix("Verifying");
    let work = partitions.iter().map(|(_, id, partition)| Comparison::work(&logs(&before, *id, partition)));
    bar.set_length(work.sum());
    let comparisons = partitions.iter().map(|(_, id, partition)| check(&cluster, *id, partition, &before, &bar));
    let faults: Vec<_> = stream::iter(comparisons).buffered(PARTITIONS_AT_ONCE).collect().await;
    bar.finish_and_clear();

    let after = cluster.replicas(&metadata, only).await;
    let latest = cluster.metadata().await?;
    let mut summary = Summary { partitions: partitions.len(), ..Summary::default() };
    for ((topic, id, partition), mut faults) in partitions.into_iter().zip(faults) {
        reconsider(&mut faults, id, partition, &before, &after, &latest);
        summary.replicas += partition.replicas.len();
        for (broker, fault) in faults {
            let list = if matches!(fault, Fault::Unreadable(_)) { &mut summary.unchecked } else { &mut summary.faults };
            let (offset, problem) = (fault.offset(), fault.to_string());
            list.push(Finding { topic: topic.to_string(), partition: id.index, broker, offset, problem });
        }
    }
    args.output.show(&summary, render)?;
    Ok(match (summary.faults.is_empty(), summary.unchecked.is_empty()) {
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(CANNOT_TELL),
        (true, true) => ExitCode::SUCCESS,
    })
}

/// The replicas that answered, the leader first.
fn logs(replicas: &Replicas, id: PartitionId, partition: &Partition) -> Vec<(BrokerId, ReplicaStatus)> {
    let mut logs: Vec<_> =
        partition.brokers().filter_map(|broker| Some((broker, replicas.get(broker, id).ok()?))).collect();
    logs.sort_by_key(|(broker, _)| Some(*broker) != partition.leader);
    logs
}

async fn check(
    cluster: &Cluster,
    id: PartitionId,
    partition: &Partition,
    replicas: &Replicas,
    bar: &ProgressBar,
) -> BTreeMap<BrokerId, Fault> {
    let digest = async |broker, from, to| match cluster.query(broker, Query::Digest { partition: id, from, to }).await?
    {
        Reply::Digest(digest) => Ok(digest),
        _ => bail!("broker {broker} answered another question"),
    };
    let mut faults = Comparison::new(digest).run(&logs(replicas, id, partition), |offsets| bar.inc(offsets)).await;
    let silent = partition.brokers().filter_map(|broker| Some((broker, replicas.get(broker, id).err()?)));
    faults.extend(silent.map(|(broker, cause)| (broker, Fault::Unreadable(cause))));
    faults
}

/// The logs did not stand still. This drops what retention or compaction has explained since, and adds the fault
/// that only a second look can prove: an in-sync replica that lacks what was committed before the first.
fn reconsider(
    faults: &mut BTreeMap<BrokerId, Fault>,
    id: PartitionId,
    partition: &Partition,
    before: &Replicas,
    after: &Replicas,
    latest: &Metadata,
) {
    let floor =
        |replicas| logs(replicas, id, partition).iter().map(|(_, log)| log.log_start.max(log.compacted_to)).max();
    for fault in faults.values_mut() {
        if matches!(fault, Fault::Differs { offset, .. } if floor(after) > floor(before) && Some(*offset) < floor(after))
        {
            *fault = Fault::Unreadable("retention or compaction changed the log meanwhile; run this again".into());
        }
    }
    let settled = latest.partition(id).is_some_and(|now| now.epoch == partition.epoch);
    let Some(committed) = partition.leader.filter(|_| settled).and_then(|leader| before.get(leader, id).ok()) else {
        return;
    };
    for (broker, log) in logs(after, id, partition) {
        if partition.isr.contains(&broker) && log.log_end < committed.high_watermark {
            faults.entry(broker).or_insert(Fault::Short(log.log_end));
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
