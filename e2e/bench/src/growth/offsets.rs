//! A scrape of the controller, and `paceline groups NAME`, among groups that each have 1,000 committed offsets.

use std::io::{Read, Write};
use std::process::Command;

use anyhow::{Result, ensure};
use paceline_records::Builder;
use paceline_wire::Str;

use super::connections::{Client, GROUP};
use super::figures::{Figure, Target};
use super::requests::{batch, check_committed, check_produced, commit, create_on_first_broker, produce};
use super::usage::{cost_of, settle};
use super::{PORT, Plan};
use crate::client::connect;
use crate::cluster::{Cluster, binary};

/// Compaction of the offsets' log would be counted as the cost of the queries.
pub const PLAN: Plan = Plan {
    unit: "offsets",
    sizes: &[200_000, 2_000_000],
    settings: &["offsets.topic.segment.bytes=1073741824", "log.scrub.bytes.per.second=0"],
    measure,
};

const TOPIC: &str = "consumed";
const PARTITIONS: i32 = 1000;
const CONTROLLER_METRICS_PORT: usize = PORT + 99;
/// A scrape has two series for each group, so it cannot be quite flat.
const FLAT: Target = Target::RatioAtMost(1.5);

fn measure(cluster: &Cluster, offsets: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    create_on_first_broker(&mut client, TOPIC, PARTITIONS)?;
    check_produced(&client.call_any(&produce(TOPIC, 0..PARTITIONS, &batch(Builder::new(), b"unread")))?)?;
    let groups = Vec::from_iter((0..offsets / PARTITIONS as usize).map(|number| Str::from(format!("group-{number}"))));
    let coordinators = client.coordinators(GROUP, &groups)?;
    settle(cluster)?;
    for (group, coordinator) in groups.iter().zip(&coordinators) {
        check_committed(&client.call(coordinator, &commit(group, TOPIC, PARTITIONS, 0))?)?;
    }

    let described = cost_of(cluster, || describe(cluster, &groups[0]))?;
    let scraped = cost_of(cluster, || scrape(groups.len()))?;
    Ok(vec![
        Figure::mebibytes("groups NAME: controller's peak RSS", described.controller.peak_mib, FLAT),
        Figure::seconds("groups NAME: brokers' CPU", described.brokers.cpu_seconds, Target::RatioAtMost(2.0)),
        Figure::mebibytes("scrape: controller's peak RSS", scraped.controller.peak_mib, FLAT),
        Figure::mebibytes("scrape: a broker's peak RSS over the baseline", scraped.brokers.added_mib, Target::None),
        Figure::seconds("scrape: brokers' CPU", scraped.brokers.cpu_seconds, Target::Linear),
        Figure::seconds("scrape: wall time", scraped.wall_seconds, Target::None),
    ])
}

fn describe(cluster: &Cluster, group: &str) -> Result<()> {
    let output = Command::new(binary()?).args(["groups", group, "-o", "json", "--dev"]).arg(&cluster.dir).output()?;
    let shown = String::from_utf8_lossy(&output.stdout).matches("\"committed\"").count();
    ensure!(shown == PARTITIONS as usize, "it shows {shown} offsets: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn scrape(groups: usize) -> Result<()> {
    let (mut stream, mut page) = (connect(&format!("127.0.0.1:{CONTROLLER_METRICS_PORT}"))?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    let lags = page.lines().filter(|line| line.starts_with("paceline_group_lag_offsets{"));
    let right = lags.filter(|line| line.ends_with(&format!(" {PARTITIONS}"))).count();
    ensure!(right == groups, "the scrape has the right lag for {right} of {groups} groups");
    Ok(())
}
