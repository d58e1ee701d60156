//! Times the planner on 100,000 partitions: `cargo run --release -p paceline-planner --example plan_speed`.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use paceline_planner::{Observed, Placer, Planner, Sizes, report};
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{Broker, BrokerState, Brokers, Metadata, Partition, Topic, Volume};
use paceline_protocol::reassignment::Rebalance;
use paceline_protocol::{BrokerId, TopicId};

const TOPICS: u128 = 2000;
const PARTITIONS_EACH: usize = 50;

fn main() -> Result<(), Box<dyn Error>> {
    for (racks, before, after) in [(3, 3, 6), (3, 90, 99), (3, 50, 100), (1, 50, 100), (5, 100, 100), (3, 100, 60)] {
        println!("{before} to {after} brokers in {racks} racks");
        let mut metadata = Metadata::default();
        add_brokers(&mut metadata, racks, before);
        timed("place", || add_topics(&mut metadata))?;
        add_brokers(&mut metadata, racks, after);
        metadata.cluster.policy.brokers = Some(after.try_into()?);
        // A few partitions are far larger than the rest, as in real clusters.
        let size = |number: u64| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54).pow(4) >> 6;
        let sizes: Sizes = metadata.partitions().zip(0..).map(|((id, _), number)| (id, size(number))).collect();

        let plan = timed("rebalance", || Planner::new(&metadata, &sizes).rebalance(&Rebalance::default(), false))?;
        timed("report", || report(&metadata, &Observed::default()));
        let loads = Vec::from_iter(plan.summary.loads.iter().map(|load| load.after).filter(|load| load.replicas > 0));
        let range =
            |values: Vec<u64>| (values.iter().min().copied().unwrap_or(0), values.into_iter().max().unwrap_or(0));
        println!(
            "  {} moves; per broker: replicas {:?}, leaders {:?}, GiB {:?}",
            plan.moves.len(),
            range(loads.iter().map(|load| load.replicas.into()).collect()),
            range(loads.iter().map(|load| load.leaders.into()).collect()),
            range(loads.iter().map(|load| load.bytes >> 30).collect()),
        );
    }
    Ok(())
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    println!("  {what:<10}{:>6} ms", began.elapsed().as_millis());
    result
}

fn add_brokers(metadata: &mut Metadata, racks: i32, up_to: i32) {
    for id in 0..up_to {
        let (rack, volumes) =
            (Some(format!("rack-{}", id % racks)), vec![Volume { online: true, ..Volume::default() }]);
        metadata
            .brokers
            .insert(BrokerId(id), Broker { rack, volumes, state: BrokerState::Active, ..Broker::default() });
    }
}

fn add_topics(metadata: &mut Metadata) -> Result<(), Box<dyn Error>> {
    let mut placer = Placer::new(metadata, &BTreeSet::new());
    for number in 0..TOPICS {
        let partitions = placer.place(PARTITIONS_EACH, 3)?.into_iter().map(|replicas| {
            let isr: Brokers = replicas.iter().map(|replica| replica.broker).collect();
            Partition { leader: isr.first().copied(), isr, replicas, min_isr: 2, ..Partition::default() }
        });
        let (id, name) = (TopicId(number), format!("topic-{number}").into());
        metadata.change(&Change::CreateTopic(Arc::new(Topic {
            id,
            name,
            partitions: partitions.collect(),
            ..Topic::default()
        })));
    }
    Ok(())
}
