//! Scaling and reassignments under load.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use paceline_e2e::{Workload, wait_for};
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::harness::{Kube, condition, holds, resource, text};

fn scale(kube: &Kube, brokers: i32) {
    let started = Instant::now();
    kube.kubectl(&["scale", "brokercluster/main", &format!("--replicas={brokers}")]).ok();
    kube.wait("brokerclusters/main", "to be scaled", |cluster| {
        holds(cluster, "Ready") && cluster["status"]["replicas"] == brokers
    });
    println!("    scaled to {brokers} in {:.0?}", started.elapsed());
    assert_eq!(kube.broker_uids().len(), brokers as usize);
    assert_eq!(kube.get(&format!("services/main-{brokers}")), Value::Null);
    // A rebalance evens out the whole cluster, not each topic.
    let consumer: BaseConsumer = kube.kafka().config().create().unwrap();
    let metadata = wait_for("metadata", || consumer.fetch_metadata(None, Duration::from_secs(5)));
    let mut held = BTreeMap::<i32, i32>::new();
    for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
        for broker in partition.replicas() {
            *held.entry(*broker).or_default() += 1;
        }
    }
    assert!(held.keys().copied().eq(0..brokers), "{held:?}");
    // Of four brokers in three racks, two share one rack's replicas.
    let fair_share = held.values().sum::<i32>() / brokers;
    assert!(held.values().all(|count| *count * 2 >= fair_share), "{held:?}");
}

fn wait_replicas(kube: &Kube, wanted: &[i32]) {
    wait_for("the replicas", || {
        let found = kube.kafka().partitions("bulky").unwrap().remove(0).replicas;
        if found == wanted { Ok(()) } else { Err(found) }
    });
}

pub fn cluster_grows_to_six_and_shrinks_to_four_where_a_move_is_throttled_and_cancelled(kube: &Kube) {
    kube.topic("spread", 12);
    let workload = Workload::builder(&kube.kafka(), "spread").rate(100).start();
    scale(kube, 6);
    workload.progress();
    scale(kube, 4);
    workload.progress();
    println!("    3 to 6 to 4 brokers: longest wait of a write {:.0?}", workload.take_longest_wait());

    kube.topic("bulky", 1);
    let noise = |_| std::iter::repeat_with(|| fastrand::u8(..)).take(50_000).collect::<Vec<_>>();
    // Small batches, so that a slow move shows progress at once.
    kube.kafka().with("batch.num.messages", 1).produce("bulky", 0, (0..120).map(noise)).unwrap();
    let original = kube.kafka().partitions("bulky").unwrap().remove(0).replicas;
    let target = [(0..4).find(|broker| !original.contains(broker)).unwrap(), original[1], original[2]];
    let plan = |replicas: &[i32]| json!([{"topic": "bulky", "partition": 0, "replicas": replicas}]);
    let slow = |name| resource("Reassignment", name, json!({"partitions": plan(&target), "throttle": "50Ki"}));
    let under_way = |name: &str| {
        kube.wait(name, "to be under way", |found| {
            let status = &found["status"];
            status["phase"] == "Running"
                && status["bytesDone"].as_u64() > Some(0)
                && status["percent"].as_u64() < Some(100)
        })
    };

    let preview = resource("Reassignment", "preview", json!({"partitions": plan(&target), "dryRun": true}));
    let wrong = resource("Reassignment", "wrong", json!({"partitions": plan(&[0, 1, 9])}));
    kube.apply(&[preview, wrong, slow("regretted")]).ok();
    let status = kube.wait_ready("reassignments/preview")["status"].clone();
    assert!(status["phase"] == "Planned" && status["moves"][0]["to"] == json!(target), "{status}");
    under_way("reassignments/regretted");
    kube.patch("reassignments/regretted", json!({"partitions": plan(&original)}))
        .fails_with(&["only throttle and cancel"]);
    kube.patch("reassignments/regretted", json!({"cancel": true})).ok();
    assert_eq!(kube.wait_ready("reassignments/regretted")["status"]["phase"], "Cancelled");
    wait_replicas(kube, &original);
    let wrong = kube.wait("reassignments/wrong", "to fail", |found| found["status"]["phase"] == "Failed");
    assert!(text(&condition(&wrong, "Stalled")["message"]).contains('9'), "{wrong}");

    kube.apply(&[slow("deleted")]).ok();
    under_way("reassignments/deleted");
    kube.kubectl(&["delete", "reassignments", "deleted", "preview", "wrong"]).ok();
    wait_replicas(kube, &original);

    kube.apply(&[slow("hastened")]).ok();
    under_way("reassignments/hastened");
    kube.kubectl(&["delete", "pod", text(&kube.active_operator()["metadata"]["name"]), "--wait=false"]).ok();
    kube.patch("reassignments/hastened", json!({"throttle": "20Mi"})).ok();
    assert_eq!(kube.wait_ready("reassignments/hastened")["status"]["phase"], "Completed");
    wait_replicas(kube, &target);
    assert_eq!(kube.kafka().read_all("bulky").len(), 120);

    scale(kube, 3);
    kube.wait_healthy();
    workload.finish();
    assert_eq!(kube.get("reassignments/hastened")["status"]["phase"], "Completed");
}
