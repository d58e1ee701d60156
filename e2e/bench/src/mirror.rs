//! A mirror from one Apache Kafka broker: its first copy, its lag, its throttle and its connections.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use paceline_wire::{FetchPartition, FetchRequest, FetchTopic, encode_request};

use crate::client::{CLIENT_ID, Topic, patiently, read_frame};
use crate::cluster::{Cluster, busiest_core_share, largest_rss_mib, recycle_pages};
use crate::kafka::{Kafka, Program, java};
use crate::load::{BULK, LATENCY, Workload, read_back};
use crate::table;

const ROUNDS: usize = 3;
const WARM_UPS: usize = 4;
const THROTTLE_BYTES: f64 = 20e6;
const LAG_SAMPLES: i64 = 2000;
const MANY_PARTITIONS: i32 = 2000;
/// About 30 MB/s, for a second.
const BACKGROUND: Workload =
    Workload { in_flight: 1, requests_per_connection: 75, pause: Duration::from_millis(12), ..BULK };

struct Bench<'a> {
    dir: &'a Path,
    kafka: Kafka,
    cluster: Cluster,
}

pub fn run(dir: &Path) -> Result<()> {
    let dir = tempfile::tempdir_in(dir)?;
    let bench =
        Bench { dir: dir.path(), kafka: Kafka::start(dir.path(), 1)?, cluster: Cluster::start(dir.path(), &[])? };
    let source = Topic::create_with(&bench.kafka.address(0), "bulk", (6, 1), &[])?;
    BULK.run(&source).and(BULK.run(&source))?;

    // Kafka's compiler would otherwise take a fifth of the cores during the copies.
    for _ in 0..WARM_UPS {
        bench.first_copy(&source, "", Duration::MAX)?;
    }
    let (mut read, mut written, mut copied) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        read.push(read_back(&source)?);
        recycle_pages(dir.path())?;
        let own = Topic::create(&bench.cluster.address(0), "own", 6, &[])?;
        written.push(BULK.run(&own)?.megabytes_per_second);
        own.delete(&bench.cluster.address(0))?;
        recycle_pages(dir.path())?;
        copied.push(bench.first_copy(&source, "", Duration::MAX)?);
    }
    let [read, written, copied] = [read, written, copied].map(table::median);
    let memory = largest_rss_mib(&bench.cluster.pids()?)?;
    let throttled = bench.first_copy(&source, &format!("throttle: {THROTTLE_BYTES},"), Duration::from_secs(10))?;
    let (p50, p99) = bench.lag()?;
    let mirror_maker = bench.mirror_maker(&source)?;
    let (connections, idle) = bench.many_partitions()?;

    let row = |name: &str, value: String, ratio: f64, of: &str| [name.to_owned(), value, format!("{ratio:.2} of {of}")];
    let rate = |megabytes: f64| format!("{megabytes:.0} MB/s");
    table::print(
        ["Mirror", "Figure", "Ratio"],
        [
            row("First copy", rate(copied), copied / read, &format!("a consumer's {}", rate(read))),
            row("First copy", rate(copied), copied / written, &format!("the bulk writes' {}", rate(written))),
            row("First copy", rate(copied), copied / mirror_maker, &format!("MirrorMaker 2's {}", rate(mirror_maker))),
            row("Throttled", rate(throttled), throttled * 1e6 / (3.0 * THROTTLE_BYTES), "three brokers' throttle"),
            ["Lag, p50 and p99".into(), format!("{p50:.1} and {p99:.1} ms"), String::new()],
            ["A broker's memory".into(), format!("{memory:.0} MiB"), String::new()],
            [
                format!("{MANY_PARTITIONS} partitions"),
                format!("{connections} connections, {:.1}% of a core", idle * 100.0),
                String::new(),
            ],
        ],
    );
    Ok(())
}

impl Bench<'_> {
    fn mirror(&self, command: &[&str], topics: &str, more: &str) -> Result<()> {
        let (file, source) = (self.dir.join("mirror.yaml"), self.kafka.address(0));
        let spec = format!("{{{more} topics: [{topics}], source: {{bootstrap: '{source}'}}}}");
        fs::write(&file, format!("kind: Mirror\nmetadata: {{name: bench}}\nspec: {spec}"))?;
        self.cluster.cli(&[command, &["-f", &file.to_string_lossy()]].concat())
    }

    /// MB/s from its first record, until all of `source` is there or `longest` has passed.
    fn watch(&self, source: &Topic, name: &str, longest: Duration) -> Result<f64> {
        let (copy, total) = (Topic::find(&self.cluster.address(0), name)?, source.records()?);
        let first = patiently(|| copy.records().ok().filter(|count| *count > 0).context("nothing is copied"))?;
        let (began, mut count) = (Instant::now(), first);
        while count < total && began.elapsed() < longest {
            thread::sleep(Duration::from_millis(20));
            count = copy.records()?;
        }
        Ok((count - first) as f64 * BULK.record_bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
    }

    fn first_copy(&self, source: &Topic, more: &str, longest: Duration) -> Result<f64> {
        self.mirror(&["apply"], &source.name, more)?;
        let rate = self.watch(source, &source.name, longest)?;
        self.mirror(&["delete"], &source.name, more)?;
        source.clone().delete(&self.cluster.address(0)).map(|()| rate)
    }

    /// Milliseconds from the source's acknowledgement until a consumer here has the record, beside other traffic.
    fn lag(&self) -> Result<(f64, f64)> {
        let busy = Topic::create_with(&self.kafka.address(0), "busy", (6, 1), &[])?;
        let probe = Topic::create_with(&self.kafka.address(0), "probe", (1, 1), &[])?;
        self.mirror(&["apply", "--wait"], "busy, probe", "")?;
        let (mut here, is_done) = (Topic::find(&self.cluster.address(0), "probe")?.connect(0)?, AtomicBool::new(false));
        let sample = |fetch_offset| {
            let wanted = FetchPartition { fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() };
            let topics = vec![FetchTopic { topic: "probe".into(), partitions: vec![wanted], ..Default::default() }];
            let mut frame = Vec::new();
            encode_request(
                &mut frame,
                0,
                CLIENT_ID,
                11,
                &FetchRequest { max_wait_ms: 20_000, min_bytes: 1, topics, ..Default::default() },
            );
            here.write_all(&frame)?;
            Workload { requests_per_connection: 1, ..LATENCY }.run(&probe)?;
            let acknowledged = Instant::now();
            read_frame(&mut here, &mut frame)?;
            ensure!(frame.len() > LATENCY.record_bytes, "record {fetch_offset} was not copied");
            Ok(acknowledged.elapsed().as_secs_f64() * 1e3)
        };
        let mut lags = thread::scope(|scope| {
            scope.spawn(|| {
                (0..)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .try_for_each(|_: u64| BACKGROUND.run(&busy).map(drop))
            });
            let lags = (0..LAG_SAMPLES).map(sample).collect::<Result<Vec<_>>>();
            is_done.store(true, Ordering::Relaxed);
            lags
        })?;
        lags.sort_by(f64::total_cmp);
        Ok((lags[lags.len() / 2], lags[lags.len() * 99 / 100]))
    }

    /// With a task for each partition, and batches of up to 1 MB.
    fn mirror_maker(&self, source: &Topic) -> Result<f64> {
        let file = self.dir.join("mm2.properties");
        let properties = format!(
            "clusters=old,new\nold.bootstrap.servers={}\nnew.bootstrap.servers={}\nold->new.enabled=true\n\
             old->new.topics=bulk\ntasks.max=6\nnew.producer.batch.size=1000000\nnew.producer.linger.ms=20\n\
             new->old.emit.heartbeats.enabled=false\nold.offset.storage.replication.factor=1\n\
             old.config.storage.replication.factor=1\nold.status.storage.replication.factor=1\n\
             offset-syncs.topic.replication.factor=1\nreplication.factor=3\nplugin.discovery=service_load\n",
            self.kafka.address(0),
            self.cluster.address(0)
        );
        fs::write(&file, properties)?;
        recycle_pages(self.dir)?;
        let mut command = java("connect", "org.apache.kafka.connect.mirror.MirrorMaker")?;
        let _running = Program::start(command.arg(&file), &file.with_extension("log"))?;
        self.watch(source, "old.bulk", Duration::from_secs(60))
    }

    /// The connections to the source, and the busiest broker's share of a core while nothing is written.
    fn many_partitions(&self) -> Result<(usize, f64)> {
        Topic::create_with(&self.kafka.address(0), "many", (MANY_PARTITIONS, 1), &[])?;
        self.mirror(&["apply", "--wait"], "many", "")?;
        let idle = busiest_core_share(&self.cluster.pids()?, Duration::from_secs(6))?;
        Ok((self.kafka.connections()?, idle))
    }
}
