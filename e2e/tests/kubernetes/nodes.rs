//! Faults of the test cluster's machines, and a watch on what they do to the brokers' pods.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use paceline_e2e::{repository, run, wait_until};
use serde_json::{Value, json};

use crate::harness::{Kube, condition, items, text};

pub fn testcluster(arguments: &[&str]) -> Command {
    let mut command = Command::new(repository().join("e2e/testcluster"));
    command.args(arguments);
    command
}

#[track_caller]
pub fn harm(arguments: &[&str]) {
    run(&mut testcluster(arguments)).ok();
}

/// The number of the pod's node.
pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"]).trim_start_matches('n')
}

/// Sends a signal to the pod's first container.
#[track_caller]
pub fn signal(pod: &Value, signal: &str) {
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
    harm(&["ctr", node_of(pod), "tasks", "kill", "--signal", signal, id]);
}

/// Drops what the pod sends to other brokers' replication ports, until it is dropped itself.
pub struct Lag(String);

impl Lag {
    pub fn of(pod: &Value) -> Self {
        let rule = format!("ip saddr {} tcp dport 9091 drop", text(&pod["status"]["podIP"]));
        let table = format!("table ip lag {{ chain forward {{ type filter hook forward priority 0; {rule}; }}; }}");
        harm(&["net", node_of(pod), "nft", &table]);
        Self(node_of(pod).to_owned())
    }
}

impl Drop for Lag {
    fn drop(&mut self) {
        run(&mut testcluster(&["net", &self.0, "nft", "delete table ip lag"]));
    }
}

#[derive(Default)]
struct Seen {
    /// The container whose readiness counts, if not the whole pod's.
    container: Option<&'static str>,
    listed: bool,
    down: BTreeSet<String>,
    together: BTreeSet<BTreeSet<String>>,
    uids: BTreeMap<String, BTreeSet<String>>,
}

/// Follows every change of `main`'s pods.
pub struct PodWatch {
    seen: Arc<Mutex<Seen>>,
    task: tokio::task::JoinHandle<()>,
}

impl PodWatch {
    pub fn start(kube: &Kube) -> Self {
        Self::with(kube, Seen::default())
    }

    pub fn of_container(kube: &Kube, container: &'static str) -> Self {
        Self::with(kube, Seen { container: Some(container), ..Seen::default() })
    }

    fn with(kube: &Kube, seen: Seen) -> Self {
        let seen = Arc::new(Mutex::new(seen));
        let api = Api::<Pod>::namespaced(kube.client.clone(), &kube.namespace);
        let shared = seen.clone();
        let events = watcher::watcher(api, watcher::Config::default().labels("paceline.dev/cluster=main"));
        let task = kube.runtime.spawn(events.for_each(move |event| {
            let mut seen = shared.lock().unwrap();
            match event {
                Ok(Event::InitApply(pod) | Event::Apply(pod)) => seen.note(&json!(pod)),
                Ok(Event::InitDone) => seen.listed = true,
                _ => {}
            }
            std::future::ready(())
        }));
        wait_until("the list of pods", || seen.lock().unwrap().listed);
        Self { seen, task }
    }

    /// Each set of several pods that were down together, and how often each pod was replaced.
    pub fn stop(self) -> (BTreeSet<BTreeSet<String>>, Vec<usize>) {
        self.task.abort();
        let seen = self.seen.lock().unwrap();
        (seen.together.clone(), seen.uids.values().map(|uids| uids.len() - 1).collect())
    }

    /// Demands that no two were ever down together, and returns how often each was replaced.
    #[track_caller]
    pub fn finish(self) -> Vec<usize> {
        let (together, replaced) = self.stop();
        assert!(together.is_empty(), "{together:?} were down together");
        replaced
    }
}

impl Seen {
    fn note(&mut self, pod: &Value) {
        let name = text(&pod["metadata"]["name"]).to_owned();
        self.uids.entry(name.clone()).or_default().insert(text(&pod["metadata"]["uid"]).to_owned());
        let ready = self.container.map_or(condition(pod, "Ready")["status"] == "True", |container| {
            items(&pod["status"]["containerStatuses"])
                .iter()
                .any(|one| one["name"] == container && one["ready"] == true)
        });
        if ready && pod["metadata"]["deletionTimestamp"].is_null() {
            self.down.remove(&name);
        } else {
            self.down.insert(name);
        }
        if self.down.len() > 1 {
            self.together.insert(self.down.clone());
        }
    }
}
