//! Kafka Streams.

use std::collections::BTreeMap;

use paceline_e2e::{Application, Cluster, java, run};

use super::{disturb, wait_to_show, write};

#[test]
fn kafka_streams_counts_exactly_once_and_restores_its_state() {
    let cluster = Cluster::start();
    ["pages", "clicks", "counts"].iter().for_each(|topic| cluster.create_topic(topic, 2, 3, &[]));
    write(&cluster, "pages", (0..10).map(|page| format!("page-{page}=section-{}", page % 3)));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let model = std::cell::RefCell::new(BTreeMap::<String, u32>::new());
    let work = || {
        let clicks = (0..200).map(|user| {
            let (page, at_ms) = (fastrand::u32(..10), now_ms - fastrand::u64(..180_000));
            *model.borrow_mut().entry(format!("section-{} {}", page % 3, at_ms / 60_000 * 60_000)).or_default() += 1;
            format!("user-{user}=page-{page} {at_ms}")
        });
        write(&cluster, "clicks", clicks);
    };
    let counts = || {
        let records = cluster.client().read_all("counts").into_iter();
        BTreeMap::from_iter(
            records.map(|it| (String::from_utf8(it.key.clone().unwrap()).unwrap(), it.text().parse().unwrap())),
        )
    };
    // Each instance has an empty folder, so it must restore its state from the changelogs.
    let start = |folder: &str| {
        let state = cluster.scratch().join(folder);
        Application::start(cluster.scratch(), java("streams", "ClickCounter").arg(cluster.bootstrap()).arg(state))
    };

    let mut first = start("first");
    work();
    wait_to_show(&mut first, &*model.borrow(), counts);
    work();
    drop(first);
    let mut second = start("second");
    let mut check = || wait_to_show(&mut second, &*model.borrow(), counts);
    check();
    disturb(&cluster, "counts", "clicks", work, check);
}

#[test]
fn streams_protocol_is_unsupported_in_so_many_words() {
    let cluster = Cluster::builder().brokers(1).start();
    let mut command = java("streams", "ClickCounter");
    let ended = run(command.arg(cluster.bootstrap()).arg(cluster.scratch().join("state")).arg("streams"));
    assert!(
        ended.stderr.contains("UnsupportedVersionException") && ended.stderr.contains("STREAMS group"),
        "{ended:?}"
    );
}
