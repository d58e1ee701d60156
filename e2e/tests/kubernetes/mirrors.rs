//! Mirrors into `main`, from an Apache Kafka beside the nodes and from a second cluster.

use paceline_e2e::{Client, Kafka, Ports, Workload};
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::harness::{Kube, holds, resource, says, text};
use crate::rolls::wait_rolled;
use crate::tokens::HUB;

fn is_in(phase: &str) -> impl Fn(&Value) -> bool {
    move |mirror| holds(mirror, "Ready") && mirror["status"]["phase"] == phase
}

pub fn kafka_is_copied_through_a_roll_and_promoted(kube: &Kube) {
    let ports = Ports::reserve();
    let outside = format!("{HUB}:{}", ports.first);
    let kafka = Kafka::with_listeners(&format!(",OUTSIDE://{outside}"), &[]);
    let source = Client::new(&kafka.address());
    source.create_topic("moved", 3, 1, &[]).unwrap();
    let workload = Workload::start(&source, "moved");
    let declare = |promote: &[&str]| {
        let spec = json!({"source": {"bootstrap": outside}, "topics": ["mov*"], "promote": promote});
        kube.apply(&[resource("Mirror", "kafka", spec)]).ok();
    };
    declare(&[]);
    assert_eq!(kube.wait_ready("mirrors/kafka")["status"]["topics"][0]["name"], "moved");

    kube.restart_operators(|| {
        let consumer: BaseConsumer = kube.kafka().config().create().unwrap();
        let end = || consumer.fetch_watermarks("moved", 0, paceline_e2e::DEADLINE).unwrap().1;
        let copied = end();
        paceline_e2e::wait_until("copying without an operator", || end() > copied + 50);
        kube.kubectl(&["delete", "mirror", "kafka"]).ok();
    });
    paceline_e2e::wait_until("the copy to stop", || kube.cli(&["mirrors"]).stdout.contains("No mirrors"));
    declare(&[]);
    let before = kube.broker_uids();
    kube.patch("brokerclusters/main", json!({"podTemplate": {"metadata": {"annotations": {"rolled-for": "mirror"}}}}))
        .ok();
    wait_rolled(kube, &before);
    kube.wait("mirrors/kafka", "to follow", is_in("Following"));
    kube.cli(&["verify", "moved", "--source"]).ok();

    let history = workload.stop();
    declare(&["moved"]);
    kube.wait("mirrors/kafka", "to be promoted", is_in("Promoted"));
    history.verify(&kube.kafka());
    kube.kafka().produce("moved", 0, ["here"]).unwrap();
    kube.kubectl(&["delete", "mirror", "kafka"]).ok();
}

pub fn standby_logs_in_with_a_users_secret_and_takes_over_by_force(kube: &Kube) {
    let listeners = json!([{"name": "open", "port": 9092}, {"name": "secure", "port": 9093, "tls": true, "authentication": "Scram"}]);
    let acls = json!([{"resource": "Topic", "name": "primary", "operations": ["Read", "DescribeConfigs"]}]);
    kube.apply(&[
        resource("BrokerUser", "mirror", json!({"cluster": "primary", "acls": acls})),
        resource("Topic", "primary", json!({"cluster": "primary", "partitions": 1})),
        resource("BrokerCluster", "primary", json!({"replicas": 1, "listeners": listeners})),
    ])
    .ok();
    kube.wait_ready("topics/primary");
    let status = kube.wait_ready("brokerclusters/primary")["status"].clone();
    let [open, secure] = [0, 1].map(|index| text(&status["listeners"][index]["bootstrap"]).to_owned());
    Client::new(&open).produce("primary", 0, ["a", "b"]).unwrap();

    let source = json!({"bootstrap": secure, "tls": true, "mechanism": "SCRAM-SHA-512", "secret": "absent"});
    kube.apply(&[resource("Mirror", "standby", json!({"cluster": "main", "source": source, "topics": ["primary"]}))])
        .ok();
    kube.wait("mirrors/standby", "to miss its Secret", |it| says(it, "Reconciling", "no Secret absent"));
    kube.patch("mirrors/standby", json!({"source": {"secret": "mirror-credentials"}})).ok();
    kube.wait("mirrors/standby", "to follow", is_in("Following"));

    kube.kubectl(&["delete", "brokerclusters/primary", "topics/primary", "brokerusers/mirror", "--cascade=foreground"])
        .ok();
    kube.patch("mirrors/standby", json!({"promote": ["*"], "force": true})).ok();
    let promoted = kube.wait("mirrors/standby", "to be promoted", is_in("Promoted"));
    assert!(text(&promoted["status"]["topics"][0]["message"]).contains("0 records behind"), "{promoted}");
    assert_eq!(kube.kafka().produce("primary", 0, ["c"]).unwrap(), [2]);
    kube.kubectl(&["delete", "mirror", "standby"]).ok();
    kube.kubectl(&["delete", "pvc,secret", "-l", "paceline.dev/cluster=primary"]).ok();
}
