//! A place in a topic as a person names it, and the offsets that it stands for.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::{Span, SpanRelativeTo, Timestamp};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};

use crate::target::Cluster;

pub type Offsets = BTreeMap<PartitionId, Offset>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    Time(Timestamp),
    Offset(Offset),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let age = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        let ago = || Timestamp::now().checked_sub(age().filter(|age| age.is_positive())?).ok();
        let offset = || text.parse().ok().filter(|offset| *offset >= 0).map(Offset).map(Self::Offset);
        match &*text.to_lowercase() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => offset().or_else(|| text.parse().ok().or_else(ago).map(Self::Time)).ok_or(
                "give earliest, latest, an offset, a time with its zone such as 2026-01-31T09:00:00Z, or an age such as 90m",
            ),
        }
    }
}

impl Position {
    /// An offset outside a log stands for its nearer end.
    pub async fn resolve(self, cluster: &Cluster, metadata: &Metadata, partitions: &[PartitionId]) -> Result<Offsets> {
        let at = async |unix_ms| offsets_at(cluster, metadata, partitions, unix_ms).await;
        match self {
            Self::Earliest => at(i64::MIN).await,
            Self::Latest => at(i64::MAX).await,
            Self::Time(time) => at(time.as_millisecond()).await,
            Self::Offset(wanted) => {
                let logs = at(i64::MIN).await?.into_iter().zip(at(i64::MAX).await?.into_values());
                Ok(logs.map(|((id, start), end)| (id, wanted.max(start).min(end))).collect())
            }
        }
    }
}

pub fn leader(metadata: &Metadata, id: PartitionId) -> Result<BrokerId> {
    let topic = metadata.topic(id.topic).context("the topic has been deleted")?;
    topic
        .partition(id.index)
        .and_then(|it| it.leader)
        .with_context(|| format!("{}-{} has no leader", topic.name, id.index))
}

async fn offsets_at(
    cluster: &Cluster,
    metadata: &Metadata,
    partitions: &[PartitionId],
    unix_ms: i64,
) -> Result<Offsets> {
    let (mut by_leader, mut found) = (BTreeMap::<BrokerId, Vec<PartitionId>>::new(), Offsets::new());
    for &id in partitions {
        by_leader.entry(leader(metadata, id)?).or_default().push(id);
    }
    for (broker, led) in by_leader {
        let reply = cluster.query(broker, Query::OffsetsAt { partitions: led.clone(), unix_ms }).await;
        let Reply::OffsetsAt(offsets) = reply.with_context(|| format!("broker {broker}"))? else {
            bail!("broker {broker} answered another question")
        };
        found.extend(led.into_iter().zip(offsets));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_zone_is_refused() {
        assert_eq!("1970-01-01 02:00+02:00".parse(), Ok(Position::Time(Timestamp::UNIX_EPOCH)));
        assert_eq!(("EARLIEST".parse(), " 7".parse()), (Ok(Position::Earliest), Ok(Position::Offset(Offset(7)))));
        assert!(matches!("7d 2h".parse(), Ok(Position::Time(time)) if time < Timestamp::now()));
        assert!(
            ["2026-01-31T09:00:00", "2026-01-31", "-1", "-2h", ""].iter().all(|text| text.parse::<Position>().is_err())
        );
    }
}
