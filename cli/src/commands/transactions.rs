//! `paceline transactions`: open transactions, and aborting one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use paceline_protocol::metadata::{Metadata, Partition, TRANSACTIONS_TOPIC};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::transactions::{PartitionTransaction, TransactionStatus};
use paceline_protocol::{BrokerId, Offset};
use serde::Serialize;

use crate::target::{Cluster, Place};
use crate::terminal::{Output, cell, list, or_dash, printable, table, warn};

const SHOWN_PARTITIONS: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline transactions --dev
  paceline transactions --abort billing-7")]
pub struct Args {
    /// Abort the open transaction of this transactional ID and fence its producer. For one that is listed without an ID, give its producer ID
    #[arg(long, value_name = "ID")]
    abort: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Transaction {
    /// None if only partitions know of it.
    transactional_id: Option<String>,
    producer_id: i64,
    producer_epoch: i16,
    /// Kafka's name for it, or `Unknown` if no coordinator reported it.
    state: String,
    age_ms: i64,
    timeout_ms: Option<i32>,
    partitions: Vec<Participant>,
    #[serde(skip)]
    coordinator: Option<BrokerId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Participant {
    topic: String,
    partition: i32,
    /// Where it holds up `read_committed` consumers. None if it has no open records there.
    first_offset: Option<Offset>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.metadata().await?;
    let mut survey = Survey { cluster: &cluster, metadata: &metadata, complete: true };
    let transactions = survey.transactions().await;
    let Some(id) = &args.abort else {
        args.output.show(transactions.as_slice(), overview)?;
        return Ok(if survey.complete { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let is_named = |each: &Transaction| each.transactional_id.as_ref() == Some(id);
    let by_name = transactions.iter().any(is_named);
    // A number may also be an idle transactional ID, so it never selects a transaction that has another.
    let is_numbered = |each: &Transaction| each.transactional_id.is_none() && id.parse() == Ok(each.producer_id);
    let is_chosen = |each: &Transaction| if by_name { is_named(each) } else { is_numbered(each) };
    let mut chosen: Vec<_> = transactions.into_iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "found no open transaction with the ID {id:?}; `paceline transactions` lists them");
    for transaction in &mut chosen {
        abort(&cluster, &metadata, transaction).await.with_context(|| format!("cannot abort {id:?}"))?;
        transaction.state = "Aborted".into();
    }
    let kind = if by_name { "" } else { "producer " };
    args.output.show(chosen.as_slice(), |_| format!("Aborted the transaction of {kind}{}.", printable(id)))?;
    Ok(ExitCode::SUCCESS)
}

async fn abort(cluster: &Cluster, metadata: &Metadata, transaction: &Transaction) -> Result<()> {
    if let Some((coordinator, id)) = transaction.coordinator.zip(transaction.transactional_id.clone()) {
        return cluster.query(coordinator, Query::AbortTransaction(id)).await.map(drop);
    }
    let leaders = transaction.partitions.iter().map(|Participant { topic, partition, .. }| {
        let leader = metadata.topic_named(topic).and_then(|topic| topic.partition(*partition)?.leader);
        leader.with_context(|| format!("{topic}-{partition} has no leader"))
    });
    for leader in leaders.collect::<Result<BTreeSet<_>>>()? {
        cluster.query(leader, Query::AbortProducer(transaction.producer_id)).await?;
    }
    Ok(())
}

struct Survey<'a> {
    cluster: &'a Cluster,
    metadata: &'a Metadata,
    /// Whether every broker that was asked has answered.
    complete: bool,
}

impl Survey<'_> {
    /// The oldest first.
    async fn transactions(&mut self) -> Vec<Transaction> {
        let Some(topic) = self.metadata.topic_named(TRANSACTIONS_TOPIC) else { return Vec::new() };
        let mut open = self.open_in_partitions().await;
        let mut found = BTreeMap::new();
        for (broker, reply) in self.ask_leaders(topic.partitions.iter(), Query::Transactions).await {
            let Reply::Transactions(statuses) = reply else { continue };
            let key = |status: &TransactionStatus| (status.producer_id, status.producer_epoch);
            found.extend(statuses.into_iter().map(|status| (key(&status), Transaction::coordinated(broker, status))));
        }
        // One that ended between the two questions would seem to have no coordinator.
        if open.iter().any(|each| !found.contains_key(&(each.open.producer_id, each.open.producer_epoch))) {
            let place = |each: &PartitionTransaction| (each.partition.1, each.open.first);
            let still_open: BTreeSet<_> = self.open_in_partitions().await.iter().map(place).collect();
            open.retain(|each| still_open.contains(&place(each)));
        }
        open.sort_by(|one, other| one.partition.cmp(&other.partition));
        for each in open {
            let key = (each.open.producer_id, each.open.producer_epoch);
            found.entry(key).or_insert_with(|| Transaction::uncoordinated(&each)).add(each);
        }
        let mut transactions: Vec<_> = found.into_values().collect();
        transactions.sort_by_key(|transaction| Reverse(transaction.age_ms));
        transactions
    }

    async fn open_in_partitions(&mut self) -> Vec<PartitionTransaction> {
        let partitions = self.metadata.topics().flat_map(|topic| &topic.partitions);
        let replies = self.ask_leaders(partitions, Query::OpenTransactions).await.into_iter();
        replies
            .flat_map(|(_, reply)| if let Reply::OpenTransactions(open) = reply { open } else { Vec::new() })
            .collect()
    }

    async fn ask_leaders(
        &mut self,
        partitions: impl Iterator<Item = &Partition>,
        query: Query,
    ) -> Vec<(BrokerId, Reply)> {
        let leaders: BTreeSet<_> = partitions.map(|partition| partition.leader).collect();
        let answers = join_all(leaders.into_iter().map(async |leader| {
            let Some(broker) = leader else { bail!("a partition has no leader") };
            Ok((broker, self.cluster.query(broker, query.clone()).await.with_context(|| format!("broker {broker}"))?))
        }));
        let mut replies = Vec::new();
        for answer in answers.await {
            match answer {
                Ok(reply) => replies.push(reply),
                Err(error) if std::mem::take(&mut self.complete) => {
                    warn(format_args!("some transactions may be missing: {error:#}"));
                }
                Err(_) => {}
            }
        }
        replies
    }
}

impl Transaction {
    fn coordinated(coordinator: BrokerId, status: TransactionStatus) -> Self {
        let participant = |(topic, partition)| Participant { topic, partition, first_offset: None };
        Self {
            transactional_id: Some(status.transactional_id),
            producer_id: status.producer_id,
            producer_epoch: status.producer_epoch,
            state: status.state,
            age_ms: status.age_ms,
            timeout_ms: Some(status.timeout_ms),
            partitions: status.partitions.into_iter().map(participant).collect(),
            coordinator: Some(coordinator),
        }
    }

    fn uncoordinated(first: &PartitionTransaction) -> Self {
        Self {
            transactional_id: None,
            producer_id: first.open.producer_id,
            producer_epoch: first.open.producer_epoch,
            state: "Unknown".into(),
            age_ms: 0,
            timeout_ms: None,
            partitions: Vec::new(),
            coordinator: None,
        }
    }

    fn add(&mut self, PartitionTransaction { partition: (topic, partition), open, age_ms }: PartitionTransaction) {
        self.age_ms = self.age_ms.max(age_ms);
        let first_offset = Some(open.first.offset);
        match self.partitions.binary_search_by(|each| (&each.topic, each.partition).cmp(&(&topic, partition))) {
            Ok(index) => self.partitions[index].first_offset = first_offset,
            Err(index) => self.partitions.insert(index, Participant { topic, partition, first_offset }),
        }
    }
}

fn overview(transactions: &[Transaction]) -> String {
    let seconds = |ms: i64| format!("{}s", ms / 1000);
    let rows = transactions.iter().map(|each| {
        let names = each.partitions.iter().map(|one| format!("{}-{}", one.topic, one.partition));
        let more = each.partitions.len().checked_sub(SHOWN_PARTITIONS).filter(|more| *more > 0);
        vec![
            cell(or_dash(each.transactional_id.as_ref())),
            cell(each.producer_id),
            cell(each.producer_epoch),
            cell(&each.state),
            cell(seconds(each.age_ms)),
            cell(or_dash(each.timeout_ms.map(|ms| seconds(ms.into())))),
            cell(list(names.take(SHOWN_PARTITIONS).chain(more.map(|more| format!("+{more}"))))),
        ]
    });
    if transactions.is_empty() {
        "No open transactions.".to_owned()
    } else {
        table(["ID", "PRODUCER", "EPOCH", "STATE", "AGE", "TIMEOUT", "PARTITIONS"], rows)
    }
}
