//! A cluster that is backed up to an S3 server beside the nodes, deleted, and restored.

use std::collections::BTreeMap;

use paceline_e2e::{Client, Connection, S3};
use paceline_wire::DescribeUserScramCredentialsRequest;
use serde_json::{Value, json};

use crate::harness::{Kube, condition, holds, resource, text};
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
    kube.wait("brokerclusters/lost", "to name the wrong key", |it| {
        text(&condition(it, "BackedUp")["message"]).contains("SignatureDoesNotMatch")
    });
    log_in(S3::LOGIN[1].1);
    kube.wait("brokerclusters/lost", "to upload", |it| holds(it, "BackedUp"));
    let lost = client(&kube.wait_ready("brokerclusters/lost"));
    lost.create_topic("ledger", 1, 1, &[]).unwrap();
    lost.produce("ledger", 0, ["a", "b"]).unwrap();
    let acls = json!([{"resource": "Topic", "name": "ledger", "operations": ["Read"]}]);
    kube.apply(&[resource("BrokerUser", "auditor", json!({"cluster": "lost", "acls": acls}))]).ok();
    kube.wait_ready("brokerusers/auditor");
    kube.cli(&["backup", "--wait", "--broker-cluster", "lost"]).ok();
    remove(kube, "lost");
    kube.kubectl(&["delete", "brokerusers/auditor"]).ok();

    let spec = json!({"replicas": 1, "objectStore": store("restored"), "restore": {"url": "s3://tests/lost"}});
    let topic = json!({"cluster": "restored", "partitions": 1, "replicationFactor": 1});
    // GitOps applies the topics with the cluster, and they must not be created empty.
    kube.apply(&[resource("Topic", "ledger", topic), resource("BrokerCluster", "restored", spec)]).ok();
    kube.wait_ready("topics/ledger");
    kube.wait("brokerclusters/restored", "to need its source no more", |it| holds(it, "Restored"));
    let status = kube.wait_ready("brokerclusters/restored");
    let restored = client(&status);
    assert_eq!(restored.produce("ledger", 0, ["c"]).unwrap(), [2]);
    assert_eq!(restored.read_values("ledger"), ["a", "b", "c"]);
    let mut connection = Connection::open(text(&status["status"]["listeners"][0]["bootstrap"])).unwrap();
    let users = connection.call(0, &DescribeUserScramCredentialsRequest { users: None }).results;
    assert_eq!(Vec::from_iter(users.iter().map(|it| &*it.user)), ["auditor"]);
    kube.kubectl(&["delete", "topics/ledger", "secrets/bucket"]).ok();
    remove(kube, "restored");
}
