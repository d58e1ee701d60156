//! `paceline map`: replicas and leaders by rack and broker.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Metadata, Partition, Topic};
use serde::Serialize;

use crate::target::{Place, topics_named};
use crate::terminal::{Output, Tone, cell, or_dash, table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline map --dev
  paceline map orders --dev")]
pub struct Args {
    /// Show each partition of this topic
    topic: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
struct Map {
    /// By rack.
    brokers: Vec<Column>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Column {
    id: BrokerId,
    rack: Option<String>,
    #[serde(flatten)]
    total: Share,
}

/// A topic or a partition.
#[derive(Serialize)]
struct Row {
    name: String,
    brokers: BTreeMap<BrokerId, Share>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Share {
    replicas: usize,
    leaders: usize,
    out_of_sync: usize,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let metadata = args.place.connect().await?.metadata().await?;
    let by_partition = args.topic.is_some();
    let map = Map::new(&metadata, &topics_named(&metadata, args.topic.as_slice())?, by_partition);
    args.output.show(&map, |map| map.render(by_partition))?;
    Ok(ExitCode::SUCCESS)
}

fn shares<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> BTreeMap<BrokerId, Share> {
    let mut shares = BTreeMap::<_, Share>::new();
    for partition in partitions {
        for broker in partition.brokers() {
            let share = shares.entry(broker).or_default();
            share.replicas += 1;
            share.leaders += usize::from(partition.leader == Some(broker));
            share.out_of_sync += usize::from(!partition.isr.contains(&broker));
        }
    }
    shares
}

impl Map {
    fn new(metadata: &Metadata, topics: &[&Topic], by_partition: bool) -> Self {
        let totals = shares(topics.iter().flat_map(|topic| &topic.partitions));
        let column = |id, rack| Column { id, rack, total: totals.get(&id).copied().unwrap_or_default() };
        let mut brokers: Vec<_> =
            metadata.brokers.iter().map(|(id, broker)| column(*id, broker.rack.clone())).collect();
        brokers.sort_by(|one, other| one.rack.cmp(&other.rack));
        let mut rows = Vec::new();
        for topic in topics {
            if by_partition {
                let name = |index| format!("{}-{index}", topic.name);
                rows.extend(topic.indexed().map(|(id, one)| Row { name: name(id.index), brokers: shares([one]) }));
            } else {
                rows.push(Row { name: topic.name.to_string(), brokers: shares(&topic.partitions) });
            }
        }
        Self { brokers, rows }
    }

    fn render(&self, by_partition: bool) -> String {
        let counts = |share: &Share| match share.out_of_sync {
            0 => cell(format!("{}/{}", share.leaders, share.replicas)),
            _ => Tone::Warning.cell(format!("{}/{}!", share.leaders, share.replicas)),
        };
        let mark = |share: Option<&Share>| match share {
            None => cell("."),
            Some(share) if !by_partition => counts(share),
            Some(Share { leaders: 1.., .. }) => Tone::Good.cell("L"),
            Some(Share { out_of_sync: 1.., .. }) => Tone::Warning.cell("!"),
            Some(_) => cell("f"),
        };
        let row = |name: &str, each: &dyn Fn(&Column) -> _| {
            std::iter::once(cell(name)).chain(self.brokers.iter().map(each)).collect::<Vec<_>>()
        };
        let mut rows = vec![row("BROKER", &|broker| cell(broker.id))];
        rows.extend(self.rows.iter().map(|one| row(&one.name, &|broker| mark(one.brokers.get(&broker.id)))));
        rows.push(row("TOTAL", &|broker| counts(&broker.total)));
        let racks = self.brokers.iter().map(|broker| or_dash(broker.rack.as_ref()));
        let key = if by_partition {
            "L leader, f follower in sync, ! out of sync. Totals are leaders/replicas."
        } else {
            "Leaders/replicas; ! marks replicas out of sync."
        };
        format!("{}\n\n{key}", table(std::iter::once("RACK".to_owned()).chain(racks), rows))
    }
}
