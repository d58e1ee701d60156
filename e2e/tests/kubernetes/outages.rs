//! Failovers while the API server is down or slow.
//!
//! Each demands that writes go on before the fault ends, and prints the longest wait of one.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use paceline_e2e::{Client, Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, text};
use crate::nodes::{harm, node_of, signal};
use crate::spine::wait_for_restarts;

struct Trial<'a> {
    kube: &'a Kube,
    client: Client,
    workload: Workload,
    /// The least that each fault lasts.
    length: Duration,
}

fn status(kube: &Kube) -> Value {
    wait_within(PATIENCE, "the status", || kube.cli(&["status", "-o", "json"]).json())
}

impl<'a> Trial<'a> {
    fn start(kube: &'a Kube, length: Duration) -> Self {
        kube.topic("outage", 6);
        let client = kube.kafka();
        Self { kube, workload: Workload::builder(&client, "outage").rate(100).start(), client, length }
    }

    /// Returns the pods, and the node of the active operator.
    fn wait_ready(&self) -> (Vec<Value>, String) {
        self.kube.wait_healthy();
        wait_within(PATIENCE, "a standby, and leaders on every broker", || {
            let now = status(self.kube);
            let leads = crate::harness::items(&now["brokers"]).iter().all(|broker| broker["leaders"] != 0);
            if now["hasStandby"] == true && now["storeIsBehind"] == false && leads {
                Ok(())
            } else {
                Err(now["health"].clone())
            }
        });
        // After an outage, kube-proxy may take a minute to learn a pod's new address. ISRs then shrink again,
        // or the client cannot reach that pod. Neither may count towards the next fault.
        self.workload.advance(600);
        self.workload.progress_within(PATIENCE);
        self.wait_for_isrs(3);
        self.workload.advance(100);
        println!("    until all is ready: longest wait of a write {:.1?}", self.workload.take_longest_wait());
        (self.kube.list("pods", "app.kubernetes.io/name=paceline"), node_of(&self.kube.active_operator()).to_owned())
    }

    fn wait_for_isrs(&self, size: usize) {
        wait_within(PATIENCE, "the ISRs", || {
            let partitions = self.client.partitions("outage").unwrap_or_default();
            let fits = partitions.len() == 6 && partitions.iter().all(|it| it.isr.len() == size && it.leader.is_some());
            if fits { Ok(()) } else { Err(partitions) }
        });
    }

    fn endure(&self, what: &str, began: Instant, isr_size: usize) {
        self.wait_for_isrs(isr_size);
        self.workload.progress();
        while began.elapsed() < self.length {
            self.workload.advance(100);
        }
        println!("    {what}: longest wait of a write {:.1?}", self.workload.take_longest_wait());
    }

    fn lose_node_while_down(&self, with_operator: bool) {
        let (pods, active) = self.wait_ready();
        let node = ["1", "2", "3"].into_iter().find(|node| (**node == active) == with_operator).unwrap();
        harm(&["api", "off"]);
        harm(&["off", node]);
        let role = if with_operator { "with" } else { "without" };
        self.endure(&format!("API server down, and a node {role} the active operator"), Instant::now(), 2);
        harm(&["api", "on"]);
        harm(&["on", node]);
        wait_for_restarts(self.kube, &pods, node);
    }

    fn restart_broker_while_down(&self) {
        let (pods, _) = self.wait_ready();
        let epoch = status(self.kube)["controllerEpoch"].take();
        harm(&["api", "off"]);
        let began = Instant::now();
        signal(pods.iter().find(|pod| pod["metadata"]["name"] == "main-2").unwrap(), "SIGKILL");
        self.workload.advance(300);
        self.endure("API server down, and a broker restarts", began, 3);
        harm(&["api", "on"]);
        self.wait_ready();
        assert_eq!(status(self.kube)["controllerEpoch"], epoch, "the outage deposed the controller");
    }

    /// The webhook never answers, so each write in the namespace waits for its timeout.
    fn lose_node_while_slow(&self, seconds: u64, with_operator: bool) {
        let ((pods, active), silent) = (self.wait_ready(), TcpListener::bind("10.200.0.1:0").unwrap());
        let node = ["1", "2", "3"].into_iter().find(|node| (**node == active) == with_operator).unwrap();
        let webhook = json!({
            "name": "slow.example.com",
            "clientConfig": {"url": format!("https://{}/", silent.local_addr().unwrap())},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE", "DELETE"], "resources": ["*/*"], "scope": "Namespaced"}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.kube.namespace}},
            "failurePolicy": "Ignore", "timeoutSeconds": seconds, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        });
        let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
        self.kube
            .apply(&[json!({"apiVersion": version, "kind": kind, "metadata": {"name": "slow"}, "webhooks": [webhook]})])
            .ok();
        let began = Instant::now();
        wait_within(PATIENCE, "writes to be slow", || {
            let asked = Instant::now();
            self.kube.kubectl(&["annotate", "configmap/kube-root-ca.crt", "probe=1", "--dry-run=server"]).ok();
            if asked.elapsed().as_secs() >= seconds { Ok(()) } else { Err(asked.elapsed()) }
        });
        harm(&["off", node]);
        let role = if with_operator { "with" } else { "without" };
        self.endure(&format!("writes take {seconds} s, and a node {role} the active operator"), began, 2);
        if !with_operator {
            let name = format!("slow-{seconds}");
            let spec = json!({"cluster": "main", "partitions": 1, "replicationFactor": 1, "deletionPolicy": "Delete"});
            self.kube.apply(&[crate::harness::resource("Topic", &name, spec)]).ok();
            self.kube.wait_ready(&format!("topics/{name}"));
        }
        self.kube.kubectl(&["delete", "validatingwebhookconfiguration/slow"]).ok();
        drop(silent);
        harm(&["on", node]);
        self.kube.kubectl(&["delete", "topic", &format!("slow-{seconds}"), "--ignore-not-found"]).ok();
        wait_for_restarts(self.kube, &pods, node);
    }

    fn run(kube: &'a Kube, length: Duration, faults: impl FnOnce(&Self)) {
        let rebuilds =
            || kube.list("events", "").iter().filter(|event| text(&event["reason"]).starts_with("Rebuil")).count();
        let (before, trial) = (rebuilds(), Self::start(kube, length));
        faults(&trial);
        trial.wait_ready();
        trial.workload.finish();
        assert_eq!(rebuilds(), before);
        wait_within(PATIENCE, "identical replicas", || kube.cli(&["verify", "outage"]).result());
        kube.patch("topics/outage", json!({"deletionPolicy": "Delete"})).ok();
        kube.wait_ready("topics/outage");
        kube.kubectl(&["delete", "topic/outage"]).ok();
        wait_within(PATIENCE, "the topic to go", || trial.client.partitions("outage").err().ok_or("it is there"));
    }
}

pub fn leaders_move_while_the_api_server_is_down_or_slow(kube: &Kube) {
    Trial::run(kube, Duration::ZERO, |trial| {
        trial.restart_broker_while_down();
        trial.lose_node_while_down(true);
        trial.lose_node_while_slow(3, false);
    });
}

pub fn every_kind_of_outage_lasts_45_seconds(kube: &Kube) {
    Trial::run(kube, Duration::from_secs(45), |trial| {
        trial.restart_broker_while_down();
        [false, true].into_iter().for_each(|with_operator| trial.lose_node_while_down(with_operator));
        for (seconds, with_operator) in [(3, true), (10, false), (10, true)] {
            trial.lose_node_while_slow(seconds, with_operator);
        }
    });
}
