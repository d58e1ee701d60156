//! An S3 server on loopback: what uploading costs, cold readers, quiet partitions, refills and restores.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};
use paceline_e2e::{ProxyFault, S3, disk, http_get, metric};
use tempfile::TempDir;

use crate::client::{Topic, leaders, patiently};
use crate::cluster::{Cluster, cpu_seconds, proc_field, recycle_pages};
use crate::load::{BULK, LATENCY, SMALL, Workload, consume, consume_range, in_parallel};
use crate::table::{self, median};

const ROUNDS: usize = 5;
const READERS: i64 = 50;
const SEGMENT: (&str, &str) = ("segment.bytes", "16777216");

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Case {
    Upload,
    ColdReads,
    Refill,
    Quiet,
}

type Row = [String; 3];

pub fn run(dir: &Path, cases: &[Case]) -> Result<()> {
    let mut rows = Vec::new();
    for case in if cases.is_empty() { clap::ValueEnum::value_variants() } else { cases } {
        let bench = Bench { dir, s3: S3::start() };
        rows.extend(match case {
            Case::Upload => bench.upload(),
            Case::ColdReads => bench.cold_reads(),
            Case::Refill => bench.refill_and_restore(),
            Case::Quiet => bench.quiet(),
        }?);
    }
    table::print(["Object store", "Figure", "Ratio"], rows);
    Ok(())
}

struct Bench<'a> {
    dir: &'a Path,
    s3: S3,
}

fn back_up(cluster: &Cluster) -> Result<()> {
    cluster.cli(&["backup", "--wait"])
}

/// Until no replica of the first partition has more than this many segments.
fn wait_for_eviction(cluster: &Cluster, topic: &str, segments: usize) -> Result<()> {
    back_up(cluster)?;
    let count = |broker| disk::segments(&cluster.broker_dir(broker).join(format!("{topic}-0"))).len();
    patiently(|| (0..3).all(|broker| count(broker) <= segments).then_some(()).context("segments stay on the disks"))
}

/// MB/s of reading every object of the first prefix, one after another.
fn download(endpoint: &str) -> Result<f64> {
    let s3 = AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(true).with_bucket_name("tests");
    #[allow(deprecated, reason = "the brokers use ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let s3 = s3.with_access_key_id(S3::LOGIN[0].1).with_secret_access_key(S3::LOGIN[1].1).build()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let objects: Vec<_> = s3.list(Some(&"first/data".into())).try_collect().await?;
        let (began, mut bytes) = (Instant::now(), 0);
        for object in objects.iter().filter(|object| object.size > 1 << 20) {
            let body = s3.get(&object.location).await?.into_stream();
            bytes += body.try_fold(0, async |sum, part| Ok(sum + part.len())).await?;
        }
        Ok(bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
    })
}

impl Bench<'_> {
    fn start(&self, endpoint: &str, flags: &[&str]) -> Result<(Cluster, TempDir)> {
        let scratch = tempfile::tempdir_in(self.dir)?;
        let cluster = Cluster::start_with(scratch.path(), &["log.retention.check.interval.ms=1000"], |command| {
            command.args(flags).env("AWS_ENDPOINT_URL_S3", endpoint).envs(S3::LOGIN);
        })?;
        Ok((cluster, scratch))
    }

    fn start_first(&self, endpoint: &str) -> Result<(Cluster, TempDir)> {
        self.start(endpoint, &["--object-store=s3://tests/first"])
    }

    /// The cores are full, so with a store that had its own, the rate would go by the CPU time of all the rest.
    fn upload(&self) -> Result<Vec<Row>> {
        let first = self.start_first(&self.s3.endpoint())?;
        let (cluster, bootstrap) = (&first.0, first.0.address(0));
        let pids = [cluster.pids()?, vec![i32::try_from(std::process::id())?]].concat();
        let cpu = || pids.iter().map(|pid| cpu_seconds(*pid)).sum::<Result<f64>>();
        let bulk = |round: usize, enable: &str| -> Result<[f64; 2]> {
            let topic =
                Topic::create(&bootstrap, &format!("{enable}-{round}"), 6, &[("remote.storage.enable", enable)])?;
            rustix::fs::sync();
            recycle_pages(self.dir)?;
            let before = cpu()?;
            let rate = BULK.run(&topic)?.megabytes_per_second;
            let used = back_up(cluster).and_then(|()| cpu())? - before;
            topic.delete(&bootstrap)?;
            thread::sleep(Duration::from_secs(2));
            Ok([rate, used])
        };
        let rounds = (0..ROUNDS).map(|round| Ok([bulk(round, "false")?, bulk(round, "true")?]));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let [rate, used] = [0, 1].map(|figure| [0, 1].map(|side| median(rounds.iter().map(|it| it[side][figure]))));
        let beside = |what: &str, figures: String, ratio: f64| [what.to_owned(), figures, format!("{ratio:.2}")];
        Ok(vec![
            beside(
                "Bulk writes, without and with uploads",
                format!("{:.0} and {:.0} MB/s", rate[0], rate[1]),
                rate[1] / rate[0],
            ),
            beside(
                "Their CPU time until all is uploaded, less the store's",
                format!("{:.2} and {:.2} s", used[0], used[1]),
                used[0] / used[1],
            ),
        ])
    }

    fn cold_reads(&self) -> Result<Vec<Row>> {
        let proxy = self.s3.proxy("127.0.0.1");
        let first = self.start_first(&proxy.endpoint())?;
        let topic = Topic::create(&first.0.address(0), "cold", 1, &[SEGMENT, ("local.retention.bytes", "0")])?;
        BULK.run(&topic).and_then(|_| wait_for_eviction(&first.0, "cold", 1))?;
        let mut rows = Vec::new();
        for delay in [0, 30].map(Duration::from_millis) {
            proxy.set(ProxyFault::Delay(delay));
            let round = |_| {
                let (plain, began) = (download(&proxy.endpoint())?, Instant::now());
                Ok([plain, consume(&topic, 0)? as f64 / 1e6 / began.elapsed().as_secs_f64()])
            };
            let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
            let [plain, read] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])));
            let ratio = format!("{:.2} of a plain download's {plain:.0} MB/s", read / plain);
            rows.push([
                format!("A cold reader, {} ms added to each request", delay.as_millis()),
                format!("{read:.0} MB/s"),
                ratio,
            ]);
        }
        let (share, began) = (topic.records()? / READERS, Instant::now());
        let read = |index| consume_range(&topic, 0, index as i64 * share..(index as i64 + 1) * share);
        let rate =
            in_parallel(READERS as usize, read)?.iter().sum::<usize>() as f64 / 1e6 / began.elapsed().as_secs_f64();
        let peaks = first.0.pids()?.into_iter().map(|pid| proc_field(pid, "status", "VmHWM:"));
        let peak = peaks.collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max) / 1024.0;
        let figures = format!("{rate:.0} MB/s; at most {peak:.0} MiB, the upload included");
        rows.push([format!("{READERS} such readers on one broker"), figures, String::new()]);
        Ok(rows)
    }

    fn refill_and_restore(&self) -> Result<Vec<Row>> {
        let first = self.start_first(&self.s3.endpoint())?;
        let (cluster, bootstrap) = (&first.0, first.0.address(0));
        let load = Workload { requests_per_connection: 3 * BULK.requests_per_connection, ..BULK };
        let refill = |name: &str| -> Result<f64> {
            let (folder, wiped) = (cluster.broker_dir(2), cluster.broker_dir(2).with_extension(name));
            cluster.kill(2)?;
            fs::rename(&folder, &wiped)?;
            patiently(|| folder.join(format!("{name}-0")).metadata().context("no refill has begun"))?;
            let began = Instant::now();
            patiently(|| leaders(&bootstrap, name, 3))?;
            let seconds = began.elapsed().as_secs_f64();
            Ok(fs::remove_dir_all(wiped).map(|()| seconds)?)
        };
        let local = Topic::create(&bootstrap, "local", 2, &[SEGMENT, ("remote.storage.enable", "false")])?;
        let whole = load.run(&local).and_then(|_| refill("local"))?;
        local.delete(&bootstrap)?;
        let kept = load.bytes() / 10 / 2;
        let tiered = Topic::create(&bootstrap, "tiered", 2, &[SEGMENT, ("local.retention.bytes", &kept.to_string())])?;
        let records = load.run(&tiered).and_then(|_| tiered.records())?;
        wait_for_eviction(cluster, "tiered", kept / (16 << 20) + 2)?;
        let tenth = refill("tiered")?;
        drop(first);

        let began = Instant::now();
        let second =
            self.start(&self.s3.endpoint(), &["--object-store=s3://tests/second", "--restore=s3://tests/first"])?;
        let one = Workload { requests_per_connection: 1, ..LATENCY };
        let restored = Topic::find(&second.0.address(0), "tiered")?;
        ensure!(patiently(|| restored.records())? == records, "the restore lacks records");
        patiently(|| one.run(&restored))?;
        let (writable, copied) = (began.elapsed(), back_up(&second.0).map(|()| began.elapsed())?);
        let size = format!("{:.1} GB", load.bytes() as f64 / 1e9);
        let ratio = format!("{:.2} of {whole:.1} s with all on disk", tenth / whole);
        Ok(vec![
            [format!("Refill of {size}, a tenth on disk"), format!("{tenth:.1} s"), ratio],
            [format!("Restore of {size}"), format!("first write {writable:.1?}, copied {copied:.1?}"), String::new()],
        ])
    }

    fn quiet(&self) -> Result<Vec<Row>> {
        let first = self.start_first(&self.s3.endpoint())?;
        let topic = Topic::create(&first.0.address(0), "quiet", 10_000, &[])?;
        // Each connection takes its partitions in turn, so every one gets a record.
        let write = || Workload { requests_per_connection: 250, ..SMALL }.run(&topic).map(drop);
        let requests = |broker: usize| {
            let page = http_get(&first.0.address(100 + broker), "/metrics")?.1;
            metric(&page, "paceline_broker_object_store_requests_total", &[]).context("no such metric")
        };
        let per_minute = |steps: usize, work: &dyn Fn() -> Result<()>| -> Result<String> {
            back_up(&first.0)?;
            thread::sleep(Duration::from_secs(2));
            let (before, began) = ((0..3).map(requests).collect::<Result<Vec<_>>>()?, Instant::now());
            (0..steps).try_for_each(|_| work().map(|()| thread::sleep(Duration::from_secs(15))))?;
            let most = (0..3).try_fold(0.0, |most: f64, it| requests(it).map(|now| most.max(now - before[it])))?;
            Ok(format!("{:.1} requests a minute", most * 60.0 / began.elapsed().as_secs_f64()))
        };
        write()?;
        Ok(vec![
            ["10,000 quiet partitions, the busiest broker".into(), per_minute(9, &write)?, String::new()],
            ["The same, idle".into(), per_minute(4, &|| Ok(()))?, String::new()],
        ])
    }
}
