//! Restarts and drains under load: never two brokers down, no failed write, and no lost record even at acks=1.

use paceline_e2e::{Acks, Workload, run, run_with_input, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, OPERATOR_PODS, PATIENCE, condition, holds, items, resource, text};
use crate::nodes::{Lag, PodWatch, harm, signal};

/// Two producers, and a watch on the pods.
pub struct Load {
    safe: Workload,
    quick: Workload,
    pods: PodWatch,
}

impl Load {
    pub fn start(kube: &Kube, name: &str) -> Self {
        let start = |topic: String, acks| {
            kube.topic(&topic, 3);
            Workload::builder(&kube.kafka(), &topic).acks(acks).rate(100).start()
        };
        let (safe, quick) = (start(format!("{name}-all"), Acks::All), start(format!("{name}-one"), Acks::One));
        Self { safe, quick, pods: PodWatch::start(kube) }
    }

    pub fn report(&self, what: &str) {
        self.safe.progress();
        self.quick.progress();
        let (all, one) = (self.safe.take_longest_wait(), self.quick.take_longest_wait());
        println!("    {what}: longest wait of a write {all:.0?} at acks=all, {one:.0?} at acks=1");
    }

    /// Returns how often each broker's pod was replaced.
    pub fn finish(self, what: &str) -> Vec<usize> {
        self.report(what);
        self.safe.finish();
        self.quick.finish();
        self.pods.finish()
    }
}

fn roll_says(cluster: &Value, words: &str) -> bool {
    text(&cluster["status"]["roll"]).contains(words)
}

/// Waits until none of the pods from `before` is left, and the cluster is healthy.
pub fn wait_rolled(kube: &Kube, before: &[String]) {
    wait_within(PATIENCE, "every pod to be replaced", || {
        let now = kube.broker_uids();
        if now.len() == before.len() && now.iter().all(|uid| !before.contains(uid)) { Ok(()) } else { Err(now) }
    });
    kube.wait_healthy();
}

pub fn upgrade_outlives_its_operator_and_loses_nothing(kube: &Kube) {
    const NEXT: &str = "localhost/paceline:next";
    harm(&["tag", &kube.image, NEXT]);
    let load = Load::start(kube, "upgrade");
    let before = kube.broker_uids();

    let older = r#"{"spec": {"versions": [{"name": "v1alpha1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}"#;
    kube.kubectl(&["patch", "crd", "brokerusers.paceline.dev", "--type=merge", "--patch", older]).ok();
    kube.helm("upgrade", json!({"image": {"tag": "next"}, "cluster": {"image": kube.image}})).ok();
    assert!(kube.kubectl(&["get", "crd", "brokerusers.paceline.dev", "-o", "json"]).ok().contains("passwordSecret"));
    wait_within(PATIENCE, "new operators", || {
        let pods = kube.list("pods", OPERATOR_PODS);
        if pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == NEXT) { Ok(()) } else { Err(pods.len()) }
    });
    kube.wait_healthy();
    assert_eq!(kube.broker_uids(), before, "upgrading the operator alone restarted a broker");
    load.report("operator upgrade");

    kube.patch("brokerclusters/main", json!({"image": NEXT, "rollout": {"paused": true}})).ok();
    kube.wait("brokerclusters/main", "to pause", |cluster| roll_says(cluster, "paused"));
    assert_eq!(kube.broker_uids(), before);
    kube.apply(&[resource(
        "Topic",
        "fragile",
        json!({"partitions": 3, "replicationFactor": 1, "deletionPolicy": "Delete"}),
    )])
    .ok();
    kube.wait_ready("topics/fragile");
    kube.patch("brokerclusters/main", json!({"rollout": {"paused": false, "waitForFragileTopics": true}})).ok();
    kube.wait("brokerclusters/main", "to wait for the fragile topic", |cluster| {
        roll_says(cluster, "fragile") && cluster["status"]["evictionsBlocked"].is_string()
    });
    assert_eq!(kube.broker_uids(), before);
    kube.patch("brokerclusters/main", json!({"rollout": null})).ok();
    kube.wait("pods/main-1", "to stop", |pod| {
        pod["metadata"]["uid"] != before[1] || pod["metadata"]["deletionTimestamp"].is_string()
    });
    signal(&kube.active_operator(), "SIGKILL");
    wait_rolled(kube, &before);
    assert!(
        kube.list("pods", "paceline.dev/cluster=main").iter().all(|pod| pod["spec"]["containers"][0]["image"] == NEXT)
    );
    assert_eq!(load.finish("roll whose operator is killed"), [1, 1, 1]);
    kube.kubectl(&["delete", "topic", "fragile"]).ok();
    wait_within(PATIENCE, "the topic to go", || kube.kafka().partitions("fragile").err().ok_or("it is there"));
    let events = kube.list("events", "");
    for reason in ["RollPaused", "RollHandingOff", "RollRestarting", "FragileTopic"] {
        assert!(events.iter().any(|event| event["reason"] == reason), "no event {reason}");
    }
}

pub fn bad_image_stalls_at_one_broker_until_it_is_reverted(kube: &Kube) {
    let load = Load::start(kube, "bad-image");
    let good = kube.get("brokerclusters/main")["spec"]["image"].clone();
    kube.patch("brokerclusters/main", json!({"image": "localhost/paceline:missing"})).ok();
    let cluster = kube.wait("brokerclusters/main", "to stall", |cluster| holds(cluster, "Stalled"));
    assert!(text(&condition(&cluster, "Stalled")["message"]).contains("localhost/paceline:missing"), "{cluster}");
    load.report("bad image");
    kube.patch("brokerclusters/main", json!({"image": good})).ok();
    kube.wait_healthy();
    assert_eq!(load.finish("its revert"), [0, 0, 2]);
}

pub fn evict(kube: &Kube, pod: &str) -> Result<String, paceline_e2e::Run> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let url = kube.url(&format!("pods/{pod}/eviction?dryRun=All"));
    run_with_input(&mut kube.command("kubectl", &["create", "--raw", &url, "-f", "-"]), eviction.to_string()).result()
}

pub fn lagging_follower_holds_rolls_and_evictions_but_nothing_else(kube: &Kube) {
    let load = Load::start(kube, "lag");
    wait_within(PATIENCE, "an eviction to be allowed", || evict(kube, "main-2"));
    let before = kube.broker_uids();
    let lag = Lag::of(&kube.get("pods/main-0"));
    kube.wait("topics/lag-all", "to be short of a replica", |topic| {
        topic["status"]["underReplicatedPartitions"].as_u64() > Some(0)
    });
    let blames_it = |object: &Value| text(&condition(object, "Healthy")["message"]).to_lowercase().contains("broker 0");
    for object in ["topics/lag-all", "brokerclusters/main"] {
        assert_eq!(
            condition(&kube.wait(object, "to name the broker at fault", blames_it), "Healthy")["status"],
            "False"
        );
    }
    wait_within(PATIENCE, "a warning that names it", || {
        let mut events = kube.list("events", "");
        events.retain(|event| event["involvedObject"]["kind"] == "BrokerCluster" && event["type"] == "Warning");
        let named = |event: &Value| {
            event["reason"] == "UnderReplicated" && text(&event["message"]).to_lowercase().contains("broker 0")
        };
        if events.iter().any(named) { Ok(()) } else { Err(events) }
    });
    kube.wait("poddisruptionbudgets/main", "to close", |budget| budget["status"]["disruptionsAllowed"] == 0);
    evict(kube, "main-2").unwrap_err().fails_with(&["TooManyRequests"]);

    kube.kubectl(&["rollout", "restart", "statefulset/main"]).ok();
    // Only the first few of the blocking partitions are listed, whichever topics they are of.
    let all_topics = kube.cli(&["topics"]).stdout;
    let names_a_partition = |cluster: &Value| {
        let mut partitions =
            text(&cluster["status"]["roll"]).split([' ', ',']).filter_map(|word| word.rsplit_once('-'));
        partitions.any(|(topic, index)| {
            index.parse::<u32>().is_ok() && (topic.starts_with("__") || all_topics.contains(topic))
        })
    };
    kube.wait("brokerclusters/main", "to name the laggard", |cluster| {
        names_a_partition(cluster) && roll_says(cluster, "broker 0")
    });
    assert!(kube.cli(&["status"]).stdout.contains("waiting to restart"));
    kube.apply(&[resource("Topic", "meanwhile", json!({"partitions": 1}))]).ok();
    kube.wait_ready("topics/meanwhile");
    load.report("lagging follower");
    assert_eq!(kube.broker_uids(), before);

    drop(lag);
    wait_rolled(kube, &before);
    assert_eq!(load.finish("roll"), [1, 1, 1]);
}

pub fn every_node_is_drained_in_turn(kube: &Kube) {
    let load = Load::start(kube, "drain");
    for node in ["n1", "n2", "n3"] {
        let cluster = kube.wait_healthy();
        let broker =
            items(&cluster["status"]["brokers"]).iter().find(|broker| broker["node"] == node).unwrap()["id"].clone();
        if node == "n1" {
            kube.kubectl(&["cordon", node]).ok();
            wait_leading(kube, "drain-all", broker.as_i64().unwrap(), false);
        } else if node == "n2" {
            kube.kubectl(&["taint", "node", node, "karpenter.sh/disrupted:NoSchedule"]).ok();
            wait_leading(kube, "drain-all", broker.as_i64().unwrap(), false);
            kube.kubectl(&["taint", "node", node, "karpenter.sh/disrupted-"]).ok();
        }
        run(&mut kube.command("kubectl", &["drain", node, "--timeout=55s"])).ok();
        kube.wait("brokerclusters/main", "to refuse evictions", |cluster| {
            cluster["status"]["evictionsBlocked"].is_string()
        });
        load.report(&format!("drain of {node}"));
        kube.kubectl(&["uncordon", node]).ok();
    }
    kube.wait_healthy();
    assert_eq!(load.finish("return of the last node"), [1, 1, 1]);
}

fn wait_leading(kube: &Kube, topic: &str, broker: i64, leads: bool) {
    wait_within(PATIENCE, "leaders to move", || {
        let partitions = kube.kafka().partitions(topic).unwrap_or_default();
        let found = partitions.iter().any(|partition| partition.leader.map(i64::from) == Some(broker));
        if !partitions.is_empty() && found == leads { Ok(()) } else { Err(partitions) }
    });
}

pub fn demotion_and_claim_growth_restart_nothing(kube: &Kube) {
    kube.topic("demotion", 6);
    let before = kube.broker_uids();
    kube.patch("persistentvolumeclaims/volume-0-main-0", json!({"resources": {"requests": {"storage": "30Gi"}}})).ok();
    kube.patch("brokerclusters/main", json!({"demoted": [1], "storage": {"size": "20Gi"}})).ok();
    wait_leading(kube, "demotion", 1, false);
    for (broker, size) in [(1, "20Gi"), (2, "20Gi"), (0, "30Gi")] {
        let claim = format!("persistentvolumeclaims/volume-0-main-{broker}");
        kube.wait(&claim, "to grow", |claim| claim["spec"]["resources"]["requests"]["storage"] == size);
    }
    kube.patch("brokerclusters/main", json!({"demoted": null})).ok();
    wait_leading(kube, "demotion", 1, true);
    kube.wait_healthy();
    assert_eq!(kube.broker_uids(), before);
}
