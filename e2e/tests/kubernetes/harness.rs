//! One namespace of a Kubernetes cluster, with Paceline installed in it.
//!
//! Changes go through kubectl and helm, as a user's would. Reads go straight to the API, since they are many.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use paceline_e2e::{Client, Run, binary, paceline, repository, run, run_with_input, wait_within};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::nodes::testcluster;

/// Far more than any step needs, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(180);
pub const BROKER_PODS: &str = "app.kubernetes.io/component=broker";
pub const OPERATOR_PODS: &str = "app.kubernetes.io/component=operator";

#[derive(Clone)]
pub struct Kube {
    pub namespace: String,
    /// Whether this is `e2e/testcluster`.
    pub is_own: bool,
    pub image: String,
    kubeconfig: PathBuf,
    pub client: kube::Client,
    pub runtime: Arc<Runtime>,
    /// Namespaces that must be gone by the end. Kubernetes takes half a minute over each, which nothing need wait for.
    leaving: Arc<Mutex<Vec<String>>>,
}

/// The condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether the condition is true of the object's current spec.
pub fn holds(object: &Value, kind: &str) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
        && condition(object, kind)["status"] == "True"
}

/// Whether the condition holds, with these words in its message.
pub fn says(object: &Value, kind: &str, words: &str) -> bool {
    holds(object, kind) && text(&condition(object, kind)["message"]).contains(words)
}

pub fn warns(object: &Value, words: &str) -> bool {
    items(&object["status"]["warnings"]).iter().any(|warning| text(warning).contains(words))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "paceline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn path(relative: &str) -> String {
    repository().join(relative).to_str().unwrap().to_owned()
}

impl Kube {
    pub fn own(kubeconfig: PathBuf) -> Self {
        Self { is_own: true, ..Self::borrowed(kubeconfig, "localhost/paceline:test") }
    }

    pub fn borrowed(kubeconfig: PathBuf, image: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(&kubeconfig).unwrap();
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap().try_into().unwrap()
        });
        let namespace = format!("paceline-test-{:04x}", fastrand::u16(..));
        Self {
            namespace,
            is_own: false,
            image: image.to_owned(),
            kubeconfig,
            client,
            runtime: runtime.into(),
            leaving: Arc::default(),
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// A new namespace.
    pub fn beside(&self, suffix: &str) -> Self {
        let other = self.in_namespace(&format!("{}-{suffix}", self.namespace));
        other.create_namespace();
        other
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).args(["--namespace", &self.namespace]).args(arguments);
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Run {
        run(&mut self.command("kubectl", arguments))
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Run {
        run(paceline(arguments).env("KUBECONFIG", &self.kubeconfig).args(["-n", &self.namespace]))
    }

    /// Runs the commands under this heading of the manual's page on operations, with some words changed, in a new folder.
    #[track_caller]
    pub fn follow_manual(&self, heading: &str, changes: &[(&str, &str)]) -> (Run, TempDir) {
        let page = std::fs::read_to_string(path("docs/operations.md")).unwrap();
        let section = page.split_once(&format!("## {heading}\n\n```sh\n")).expect(heading).1;
        let mut script = section.split_once("```").unwrap().0.replace("-n paceline", &format!("-n {}", self.namespace));
        for (old, new) in changes {
            assert!(script.contains(old), "{old} is not in {script}");
            script = script.replace(old, new);
        }
        let (folder, script) =
            (tempfile::tempdir().unwrap(), format!("paceline() {{ {:?} \"$@\"; }}\n{script}", binary()));
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &script]).env("KUBECONFIG", &self.kubeconfig).current_dir(&folder);
        (run(&mut shell), folder)
    }

    /// `helm install` or `helm upgrade`, with more values.
    #[track_caller]
    pub fn helm(&self, verb: &str, values: Value) -> Run {
        let (repository, tag) = self.image.rsplit_once(':').expect("the image needs a tag");
        let mut all = json!({"image": {"repository": repository, "tag": tag}, "cluster": {"replicas": null}});
        if !self.is_own {
            let outside = json!({"name": "outside", "port": 9094, "type": "NodePort"});
            all["cluster"]["listeners"] = json!([outside]);
        }
        for (section, given) in values.as_object().unwrap() {
            match given.as_object() {
                Some(fields) => fields.iter().for_each(|(key, value)| all[section][key] = value.clone()),
                None => all[section] = given.clone(),
            }
        }
        let arguments = [verb, "paceline", &path("charts/paceline"), "--values", "-"];
        run_with_input(&mut self.command("helm", &arguments), all.to_string())
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) -> Run {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        run_with_input(&mut self.command("kubectl", &["apply", "-f", "-"]), list.to_string())
    }

    /// `object` is written as `plural/name`.
    #[track_caller]
    pub fn patch(&self, object: &str, spec: Value) -> Run {
        self.kubectl(&["patch", object, "--type=merge", "--patch", &json!({"spec": spec}).to_string()])
    }

    pub fn url(&self, object: &str) -> String {
        let group = match object.split(['/', '?']).next().unwrap() {
            "nodes" | "namespaces" | "persistentvolumes" => return format!("/api/v1/{object}"),
            "brokerclusters" | "topics" | "reassignments" | "brokerusers" | "mirrors" => "apis/paceline.dev/v1alpha1",
            "statefulsets" | "deployments" => "apis/apps/v1",
            "poddisruptionbudgets" => "apis/policy/v1",
            "networkpolicies" => "apis/networking.k8s.io/v1",
            "leases" => "apis/coordination.k8s.io/v1",
            _ => "api/v1",
        };
        format!("/{group}/namespaces/{}/{object}", self.namespace)
    }

    /// `plural/name`, or null if there is none.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        wait_within(PATIENCE, object, || {
            let request = http::Request::get(self.url(object)).body(Vec::new()).unwrap();
            match self.runtime.block_on(self.client.request(request)) {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
                other => other,
            }
        })
    }

    #[track_caller]
    pub fn list(&self, plural: &str, labels: &str) -> Vec<Value> {
        items(&self.get(&format!("{plural}?labelSelector={labels}"))["items"]).to_vec()
    }

    /// Waits until `check` passes on `plural/name`, and returns it.
    #[track_caller]
    pub fn wait(&self, object: &str, what: &str, mut check: impl FnMut(&Value) -> bool) -> Value {
        wait_within(PATIENCE, &format!("{object} {what}"), || {
            let found = self.get(object);
            if check(&found) {
                Ok(found)
            } else {
                Err(format_args!("{}", found["status"]).to_string().replace('"', ""))
            }
        })
    }

    #[track_caller]
    pub fn wait_ready(&self, object: &str) -> Value {
        self.wait(object, "to be Ready", |found| holds(found, "Ready"))
    }

    /// Waits until `main` is ready, with every replica in sync and evictions allowed, and has two operators.
    #[track_caller]
    pub fn wait_healthy(&self) -> Value {
        wait_within(PATIENCE, "two ready operators", || {
            let pods = self.list("pods", OPERATOR_PODS);
            let ready = |pod: &Value| {
                condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
            };
            if pods.len() == 2 && pods.iter().all(ready) { Ok(()) } else { Err(pods.len()) }
        });
        self.wait("brokerclusters/main", "to be healthy", |found| {
            holds(found, "Ready") && holds(found, "Healthy") && found["status"]["evictionsBlocked"].is_null()
        })
    }

    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, words: &str) {
        wait_within(PATIENCE, reason, || {
            let events = self.get(&format!("events?fieldSelector=reason={reason}"));
            items(&events["items"]).iter().any(|it| text(&it["message"]).contains(words)).then_some(()).ok_or(events)
        });
    }

    /// Declares a topic with three replicas, and waits for it.
    #[track_caller]
    pub fn topic(&self, name: &str, partitions: i32) {
        self.apply(&[resource(
            "Topic",
            name,
            json!({"cluster": "main", "partitions": partitions, "replicationFactor": 3}),
        )])
        .ok();
        self.wait_ready(&format!("topics/{name}"));
    }

    /// A Kafka client of `main`.
    pub fn kafka(&self) -> Client {
        Client::new(text(&self.get("brokerclusters/main")["status"]["bootstrap"]))
    }

    /// The pod of the operator that runs `main`.
    pub fn active_operator(&self) -> Value {
        let lease =
            self.wait("leases/main-controller", "to be held", |lease| lease["spec"]["holderIdentity"].is_string());
        self.get(&format!("pods/{}", text(&lease["spec"]["holderIdentity"])))
    }

    /// Stops both operators, does `meanwhile`, and starts new ones.
    pub fn restart_operators(&self, meanwhile: impl FnOnce()) {
        let scale =
            |replicas| self.kubectl(&["scale", "deployment", "-l", "app.kubernetes.io/name=paceline", replicas]).ok();
        scale("--replicas=0");
        wait_within(PATIENCE, "the operators to stop", || match self.list("pods", OPERATOR_PODS).len() {
            0 => Ok(()),
            left => Err(left),
        });
        meanwhile();
        scale("--replicas=2");
    }

    /// The UIDs of `main`'s pods, by name.
    pub fn broker_uids(&self) -> Vec<String> {
        self.list("pods", "paceline.dev/cluster=main")
            .iter()
            .map(|pod| text(&pod["metadata"]["uid"]).to_owned())
            .collect()
    }

    /// Creates the namespace, at the restricted Pod Security level.
    pub fn create_namespace(&self) {
        let metadata = json!({"name": self.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        self.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]).ok();
    }

    /// Removes a release from this namespace, and then the namespace.
    pub fn uninstall(&self) {
        run(&mut self.command("helm", &["uninstall", "paceline"])).ok();
        self.delete_namespace();
    }

    pub fn delete_namespace(&self) {
        self.kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]).ok();
        self.leaving.lock().unwrap().push(self.namespace.clone());
    }

    pub fn wait_for_deleted_namespaces(&self) {
        for namespace in self.leaving.lock().unwrap().iter() {
            self.wait(&format!("namespaces/{namespace}"), "to go", Value::is_null);
        }
    }

    pub fn install(&self) {
        if self.is_own {
            let kcat = run(Command::new("sh").args(["-c", "command -v kcat"])).ok();
            run(&mut testcluster(&["image", &self.image, binary().to_str().unwrap(), kcat.trim()])).ok();
        }
        self.create_namespace();
        self.helm("install", json!({})).ok();
        self.wait_healthy();
    }

    /// Leaves only the CRDs, which others may be using.
    pub fn remove(&self) {
        run(&mut self.command("helm", &["uninstall", "paceline"]));
        self.kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]);
    }

    pub fn print_diagnosis(&self) {
        let show = |arguments: &[&str]| {
            let run = self.kubectl(&[arguments, &["--request-timeout=10s"]].concat());
            println!("\n$ kubectl {}\n{}{}", arguments.join(" "), run.stdout, run.stderr);
        };
        show(&["get", "paceline,pods,pvc,pdb", "--all-namespaces", "-o", "wide"]);
        show(&["get", "brokerclusters", "--all-namespaces", "-o", "jsonpath={.items[*].status}"]);
        show(&["logs", "--prefix", "--tail=40", "--ignore-errors", "-l", "app.kubernetes.io/name=paceline"]);
    }
}
