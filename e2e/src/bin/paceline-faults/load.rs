//! The topics and clients of the chaos run and of the roll between releases, and the checks of both.

use std::time::Duration;

use paceline_e2e::{Client, Table, Workload, disk, wait_for};

use crate::hosts::Hosts;
use crate::pipeline::Pipeline;
use crate::restore;

pub const BROKERS: usize = 3;
pub const PARTITIONS: i32 = 3;
pub const DELETE_RETENTION: Duration = Duration::from_secs(3);
pub const SETTINGS: &[&str] = &["log.cleaner.backoff.ms=500", "log.cleaner.dedupe.buffer.size=1024"];
/// The second is written in transactions, and is also the transactional ID.
pub const COMPACTED: [&str; 2] = ["table", "accounts"];
const PLAIN: [(&str, &[(&str, &str)]); 4] = [
    ("orders", &[("segment.bytes", "1048576")]),
    ("synced", &[("flush.messages", "1")]),
    ("copies", &[("segment.bytes", "1048576")]),
    ("ledger", &[("segment.bytes", "65536")]),
];

pub struct Load {
    client: Client,
    pub workloads: [Workload; 2],
    /// Those of [`COMPACTED`] that are written.
    pub tables: Vec<Table>,
    pipeline: Option<Pipeline>,
}

impl Load {
    pub fn start(hosts: &Hosts, client: &Client, delete_retention: Duration, transactions: bool) -> Self {
        let delete_retention = delete_retention.as_millis().to_string();
        let compacted: &[_] = &[
            ("cleanup.policy", "compact"),
            ("segment.ms", "1000"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", &delete_retention),
        ];
        for (topic, config) in PLAIN.into_iter().chain(COMPACTED.map(|topic| (topic, compacted))) {
            client.create_topic(topic, PARTITIONS, 3, config).unwrap();
        }
        hosts.wait_for_replicas();
        let workloads =
            [("orders", 200), ("synced", 50)].map(|(topic, rate)| Workload::builder(client, topic).rate(rate).start());
        let mut tables = vec![Table::start(client, COMPACTED[0])];
        tables.extend(transactions.then(|| Table::start_transactional(client, COMPACTED[1], "ledger")));
        let pipeline = transactions.then(|| Pipeline::start(client, "orders", "copies"));
        let load = Self { client: client.clone(), workloads, tables, pipeline };
        // Until a table has some keys, it deletes none.
        load.tables.iter().for_each(|table| table.advance(15));
        load.progress();
        load
    }

    pub fn transactional_table(&self) -> Option<&Table> {
        self.tables.get(1)
    }

    /// Waits for every client to get something done.
    #[track_caller]
    pub fn progress(&self) {
        self.workloads.iter().for_each(Workload::progress);
        self.tables.iter().for_each(|table| table.advance(1));
        self.pipeline.iter().for_each(Pipeline::progress);
    }

    /// Demands that every transaction that is open now ends, and that the leaders serve the tables' models.
    #[track_caller]
    pub fn check(&self) {
        assert_eq!(self.try_check(), Ok(()));
    }

    pub fn try_check(&self) -> Result<(), String> {
        if self.pipeline.is_some() {
            ["copies", "__consumer_offsets"].iter().for_each(|topic| self.client.wait_for_transactions_to_end(topic));
        }
        let check = |table: &Table| {
            table.pause();
            let outcome = table.check(DELETE_RETENTION);
            table.resume();
            outcome
        };
        std::thread::scope(|scope| {
            let checks: Vec<_> = self.tables.iter().map(|table| scope.spawn(move || check(table))).collect();
            checks.into_iter().try_for_each(|check| check.join().unwrap())
        })
    }

    /// [`Load::check`] with this broker as the leader of the tables.
    #[track_caller]
    pub fn check_as_leader(&self, hosts: &Hosts, broker: usize) {
        let led = [COMPACTED[0], COMPACTED[1], "ledger"];
        hosts.prefer_leaders(&led, |_| broker);
        assert_eq!(self.try_check(), Ok(()), "with broker {broker} as the leader");
        hosts.prefer_leaders(&led, |partition| partition);
    }

    /// Runs the last checks, and returns what was written.
    pub fn finish(self, hosts: &Hosts) -> String {
        (0..BROKERS).for_each(|broker| self.check_as_leader(hosts, broker));
        self.tables.iter().for_each(Table::pause);
        let written: usize = self.workloads.map(|workload| workload.finish().acknowledged()).iter().sum();
        let copied = self.pipeline.map_or(0, Pipeline::finish);
        PLAIN.iter().for_each(|(topic, _)| compare_replicas(hosts, topic));
        hosts.topics().iter().for_each(|detail| drop(hosts.verify(Some(&detail.topic.name)).ok()));
        if let Some(url) = hosts.object_store() {
            hosts.note(&format!("a restore has the same {} records", restore::check(hosts, url)));
        }
        hosts.check_logs();
        let (updates, (commits, aborts)) =
            (self.tables[0].counts().0, self.tables.get(1).map_or((0, 0), Table::counts));
        assert!(commits == 0 || aborts > 0, "no transaction was aborted");
        format!(
            "{written} acknowledged writes, {copied} copying transactions, {updates} updates of a table, \
             {commits} commits and {aborts} aborts in another, equal replicas"
        )
    }
}

fn compare_replicas(hosts: &Hosts, topic: &str) {
    for partition in 0..PARTITIONS {
        wait_for(&format!("identical replicas of {topic}-{partition}"), || {
            let log = |host| hosts.replica(host, topic, partition).map(|folder| disk::log_bytes(&folder));
            let logs = (0..BROKERS).map(log).collect::<Result<Vec<_>, _>>()?;
            // Each replica drops what is in the object store in its own time.
            let is_tail =
                |log: &Vec<u8>| hosts.object_store().is_some() && (log.ends_with(&logs[0]) || logs[0].ends_with(log));
            if logs.iter().all(|log| *log == logs[0] || is_tail(log)) {
                Ok(())
            } else {
                Err(format!("{:?} bytes", logs.iter().map(Vec::len).collect::<Vec<_>>()))
            }
        });
    }
}
