//! A cluster that is backed up to an S3 server beside the nodes, deleted, and restored.

use std::collections::BTreeMap;

use paceline_e2e::{Client, S3};
use serde_json::{Value, json};

use crate::harness::{Kube, holds, resource, says, text};
use crate::tokens::HUB;

fn client(cluster: &Value) -> Client {
    Client::new(text(&cluster["status"]["listeners"][0]["bootstrap"]))
}

fn remove(kube: &Kube, cluster: &str) {
    kube.kubectl(&["delete", "brokercluster", cluster, "--cascade=foreground"]).ok();
    kube.kubectl(&["delete", "pvc,secret,configmap", "-l", &format!("paceline.dev/cluster={cluster}")]).ok();
}

pub fn cluster_is_backed_up_deleted_and_restored(kube: &Kube) {
    let s3 = S3::start();
    let proxy = s3.proxy(HUB);
    let store =
        |prefix| json!({"url": format!("s3://tests/{prefix}"), "endpoint": proxy.endpoint(), "secret": "bucket"});
    let log_in = |secret_key| {
        let keys = BTreeMap::from([S3::LOGIN[0], (S3::LOGIN[1].0, secret_key)]);
        kube.apply(&[
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bucket"}, "stringData": keys}),
        ])
        .ok();
    };
    log_in("mistyped");
    kube.apply(&[resource("BrokerCluster", "lost", json!({"replicas": 1, "objectStore": store("lost")}))]).ok();
    kube.wait("brokerclusters/lost", "to name the wrong key", |it| says(it, "BackedUp", "SignatureDoesNotMatch"));
    log_in(S3::LOGIN[1].1);
    kube.wait("brokerclusters/lost", "to upload", |it| holds(it, "BackedUp"));
    let lost = client(&kube.wait_ready("brokerclusters/lost"));
    lost.create_topic("ledger", 1, 1, &[]).unwrap();
    lost.produce("ledger", 0, ["a", "b"]).unwrap();
    kube.cli(&["backup", "--wait", "--cluster", "lost"]).ok();
    remove(kube, "lost");

    let spec = json!({"replicas": 1, "objectStore": store("restored"), "restore": {"url": "s3://tests/lost"}});
    let topic = json!({"cluster": "restored", "partitions": 1, "replicationFactor": 1});
    // GitOps applies the topics with the cluster, and they must not be created empty.
    kube.apply(&[resource("Topic", "ledger", topic), resource("BrokerCluster", "restored", spec)]).ok();
    kube.wait_ready("topics/ledger");
    kube.wait("brokerclusters/restored", "to need its source no more", |it| holds(it, "Restored"));
    let restored = client(&kube.wait_ready("brokerclusters/restored"));
    assert_eq!(restored.produce("ledger", 0, ["c"]).unwrap(), [2]);
    assert_eq!(restored.read_values("ledger"), ["a", "b", "c"]);
    kube.kubectl(&["delete", "topics/ledger", "secrets/bucket"]).ok();
    remove(kube, "restored");
}
