//! Moving applications from Kafka, in the steps of docs/migrating.md.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use paceline_e2e::{Application, Client, Cluster, DEADLINE, java, run_with_input, wait_until, wait_within};
use serde_json::json;

use super::*;

fn write(bootstrap: &str, topic: &str, lines: impl Iterator<Item = String>) {
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-b",
        bootstrap,
        "-P",
        "-t",
        topic,
        "-K",
        "=",
        "-X",
        "enable.idempotence=true",
        "-X",
        "partitioner=murmur2",
    ]);
    run_with_input(&mut kcat, String::from_iter(lines.map(|line| line + "\n"))).ok();
}

#[test]
fn java_group_and_kafka_streams_move_over_and_miss_and_repeat_nothing() {
    let (kafka, cluster) = (kafka(), Cluster::start());
    let (old, new) = (kafka.address(), cluster.bootstrap());
    for topic in ["pages", "clicks", "counts", "source", "copy"] {
        Client::new(&old).create_topic(topic, 2, 1, &[]).unwrap();
    }
    write(&old, "pages", (0..10).map(|page| format!("page-{page}=section-{}", page % 3)));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let (model, numbers) = (Mutex::new(BTreeMap::<String, String>::new()), Mutex::new(0..));
    let work = |bootstrap: &str| {
        let clicks = (0..50).map(|user| {
            let (page, at_ms) = (fastrand::u32(..10), now_ms - fastrand::u64(..180_000));
            let mut model = model.lock().unwrap();
            let count = model.entry(format!("section-{} {}", page % 3, at_ms / 60_000 * 60_000)).or_insert("0".into());
            *count = (count.parse::<u32>().unwrap() + 1).to_string();
            format!("user-{user}=page-{page} {at_ms}")
        });
        write(bootstrap, "clicks", clicks);
        write(bootstrap, "source", numbers.lock().unwrap().by_ref().take(50).map(|it| format!("{it}={it}")));
    };
    let start = |bootstrap: &str, state: &str| {
        let mut streams = java("streams", "ClickCounter");
        streams.arg(bootstrap).arg(cluster.scratch().join(state));
        [&mut streams, java("java-4", "Copier").arg(bootstrap)]
            .map(|command| Application::start(cluster.scratch(), command))
    };
    let spec = json!({"topics": ["pages", "clicks*", "counts", "source", "copy"]});
    declare(&cluster, &old, spec.clone());

    let running = start(&old, "first");
    wait_within(3 * DEADLINE, "both applications to be at work", || {
        work(&old);
        let outputs = ["counts", "copy"].map(|topic| Client::new(&old).read_all(topic).len());
        if outputs.iter().all(|count| *count > 20) { Ok(()) } else { Err(outputs) }
    });
    wait_until("the internal topics", || status(&cluster).to_string().contains("changelog"));
    wait_until_ready(&cluster);
    work(&old);

    // They are killed in the middle of their transactions.
    drop(running);
    work(&old);
    let stopped = Instant::now();
    let mut promoted = spec;
    promoted["promote"] = json!(["*"]);
    declare(&cluster, &old, promoted);
    wait_until_ready(&cluster);
    work(&new);
    println!("the writers paused for {:?}", stopped.elapsed());

    let mut running = start(&new, "second");
    work(&new);
    let here = cluster.client();
    wait_within(Duration::from_secs(120), "every record once", || {
        running.iter_mut().for_each(Application::assert_running);
        let counts = here.read_all("counts").into_iter();
        let counts =
            BTreeMap::from_iter(counts.map(|it| (String::from_utf8(it.key.clone().unwrap()).unwrap(), it.text())));
        let is_copied = here.read_values("copy") == here.read_values("source");
        if counts == *model.lock().unwrap() && is_copied { Ok(()) } else { Err((counts, is_copied)) }
    });
    assert_eq!(here.read_all("source").len(), numbers.into_inner().unwrap().start);
}
