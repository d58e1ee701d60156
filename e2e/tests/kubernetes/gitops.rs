//! Helm, Kustomize, the Dockerfile, and what Argo CD and Flux see.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use paceline_e2e::{binary, run, run_with_input, wait_for, wait_within};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{BROKER_PODS, Kube, OPERATOR_PODS, PATIENCE, holds, items, path, resource, text};
use crate::nodes::harm;

fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => format!("{{{}}}", items.iter().map(lua).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields.iter().map(|(key, value)| format!("[{key:?}]={},", lua(value))).collect::<String>()
            )
        }
        _ => value.to_string(),
    }
}

/// Argo CD's verdict. Its interpreter speaks Lua 5.1.
fn argo_health(object: &Value) -> String {
    let script = format!("obj = {}\nprint(dofile({:?}).status)", lua(object), path("manifests/argocd/health.lua"));
    run_with_input(Command::new("lua5.1").arg("-"), script).ok().trim().to_owned()
}

pub fn examples_become_healthy_for_argo_cd_and_then_nothing_is_written(kube: &Kube) {
    let example = |name: &str| path(&format!("manifests/examples/{name}.yaml"));
    kube.kubectl(&["apply", "--dry-run=server", "-f", &path("manifests/examples")]).ok();
    kube.kubectl(&["label", "brokercluster/main", "argocd.argoproj.io/instance=app"]).ok();
    let created: Value = kube.kubectl(&["create", "-o", "json", "-f", &example("reassignment")]).json().unwrap();
    assert_eq!(created["status"]["observedGeneration"], -1);
    assert_eq!(argo_health(&created), "Progressing");
    for name in ["rebalance", "user", "topic", "topic-compacted"] {
        kube.kubectl(&["apply", "-f", &example(name)]).ok();
    }
    kube.apply(&[resource("Topic", "broken", json!({"replicationFactor": 9}))]).ok();
    let topics = ["topics/orders", "topics/customer-profiles"];
    for object in
        [&topics[..], &["reassignments/reorder-orders", "reassignments/rebalance", "brokerusers/billing"]].concat()
    {
        assert_eq!(argo_health(&kube.wait_ready(object)), "Healthy");
    }
    assert_eq!(argo_health(&kube.wait("topics/broken", "to stall", |topic| holds(topic, "Stalled"))), "Degraded");
    assert_eq!(argo_health(&kube.wait_healthy()), "Healthy");
    let edited: Value = kube
        .kubectl(&["patch", "topic/broken", "-o", "json", "--type=merge", "-p", r#"{"spec":{"replicationFactor":3}}"#])
        .json()
        .unwrap();
    assert_eq!(argo_health(&edited), "Progressing");
    kube.wait_ready("topics/broken");

    let children = ["statefulsets", "services", "secrets", "poddisruptionbudgets", "persistentvolumeclaims", "pods"];
    assert!(children.iter().all(|kind| kube.list(kind, "argocd.argoproj.io/instance").is_empty()));
    kube.kubectl(&["delete", "service", "main-brokers"]).ok();
    kube.wait("services/main-brokers", "to be put back", |service| !service.is_null());

    let versions = || {
        let kinds = children.iter().chain(&["brokerclusters", "topics", "reassignments", "brokerusers", "events"]);
        let objects = kinds.flat_map(|kind| kube.list(kind, "")).map(|mut object| object["metadata"].take());
        objects
            .map(|metadata| (metadata["uid"].to_string(), metadata["resourceVersion"].clone()))
            .collect::<BTreeMap<_, _>>()
    };
    wait_for("a time in which only the Lease is written", || {
        let (before, lease) = (versions(), kube.get("leases/main-controller"));
        std::thread::sleep(Duration::from_secs(3));
        if versions() == before && kube.get("leases/main-controller") != lease {
            Ok(())
        } else {
            Err("something was written")
        }
    });
    kube.kubectl(&["delete", "reassignments,brokerusers", "--all"]).ok();
}

pub fn chart_refuses_mistyped_values_and_matches_the_manifests(kube: &Kube) {
    kube.helm("template", json!({"cluster": {"replica": 5}})).fails_with(&["replica"]);
    kube.helm("template", json!({"cluster": {"storage": {"volumes": "two"}}})).fails_with(&["volumes"]);
    kube.helm("template", json!({"operator": {"logFormat": "xml"}})).fails_with(&["logFormat"]);
    let generated = run(&mut Command::new(path("manifests/generate"))).ok();
    let committed = fs::read_to_string(path("manifests/operator.yaml")).unwrap();
    assert!(generated == committed, "run manifests/generate >manifests/operator.yaml");
}

pub fn monitoring_objects_select_the_pods_and_carry_the_tested_files(kube: &Kube) {
    let on = json!({"enabled": true, "labels": {"release": "metrics"}});
    let rendered = kube.helm("template", json!({"monitoring": {"podMonitor": on, "alerts": on, "dashboard": on}})).ok();
    let objects = serde_yaml_ng::Deserializer::from_str(&rendered).map(|one| Value::deserialize(one).unwrap());
    let objects: Vec<_> = objects.filter(|object| object["metadata"]["labels"]["release"] == "metrics").collect();
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let file = |name: &str| -> Value {
        serde_yaml_ng::from_str(&fs::read_to_string(path(&format!("charts/paceline/monitoring/{name}"))).unwrap())
            .unwrap()
    };
    assert_eq!(of_kind("PrometheusRule").next().unwrap()["spec"], file("alerts.yaml"));
    let dashboard = text(&of_kind("ConfigMap").next().unwrap()["data"]["paceline.json"]);
    assert_eq!(serde_json::from_str::<Value>(dashboard).unwrap(), file("dashboard.json"));

    let mut scraped = 0;
    for monitor in of_kind("PodMonitor") {
        let labels = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
        let selector = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        for pod in kube.list("pods", &selector) {
            let mut ports = items(&pod["spec"]["containers"][0]["ports"]).iter();
            let port = ports.find(|port| port["name"] == monitor["spec"]["podMetricsEndpoints"][0]["port"]).unwrap();
            let target = format!("pods/{}:{}/proxy/metrics", text(&pod["metadata"]["name"]), port["containerPort"]);
            assert!(kube.kubectl(&["get", "--raw", &kube.url(&target)]).ok().contains("\npaceline_"));
            scraped += 1;
        }
    }
    assert_eq!(scraped, kube.list("pods", BROKER_PODS).len() + kube.list("pods", OPERATOR_PODS).len());
}

pub fn uninstall_keeps_topics_and_offsets(kube: &Kube) {
    let fragile = |name| resource("Topic", name, json!({"partitions": 1, "deletionPolicy": "Delete"}));
    kube.apply(&[fragile("lasting"), fragile("unseen")]).ok();
    kube.wait_ready("topics/lasting");
    kube.wait_ready("topics/unseen");
    kube.kafka().produce("lasting", 0, ["one", "two"]).unwrap();
    kube.kafka().produce("unseen", 0, ["three"]).unwrap();
    let group = || kube.kafka().with("group.id", "readers").config().create::<BaseConsumer>().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("lasting", 0, Offset::Offset(1)).unwrap();
    wait_for("the commit", || group().commit(&offsets, CommitMode::Sync));

    run(&mut kube.command("helm", &["uninstall", "paceline"])).ok();
    wait_within(PATIENCE, "the pods to go", || {
        match kube.list("pods", BROKER_PODS).len() + kube.list("pods", OPERATOR_PODS).len() {
            0 => Ok(()),
            left => Err(left),
        }
    });
    kube.kubectl(&["delete", "topic", "unseen"]).ok();
    kube.helm("install", json!({})).ok();
    kube.wait_healthy();

    assert_eq!(kube.kafka().read_values("lasting"), ["one", "two"]);
    let committed = wait_for("the offsets", || group().committed_offsets(offsets.clone(), Duration::from_secs(10)));
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(1));
    kube.wait("brokerclusters/main", "to say that it kept the topic", |cluster| {
        cluster["status"]["warnings"].to_string().contains("topic unseen was kept")
    });
    assert_eq!(kube.kafka().read_values("unseen"), ["three"]);
}

/// Builds the Dockerfile around the binary under test, on a base of just the libraries that it loads.
fn build_image(folder: &std::path::Path, name: &str) {
    let file = |name: &str| folder.join(name).to_str().unwrap().to_owned();
    let buildah = |arguments: &[&str]| {
        let storage = ["--root", &file("storage"), "--runroot", &file("run"), "--storage-driver", "vfs"];
        run(Command::new("buildah").args(storage).args(arguments).env("BUILDAH_ISOLATION", "chroot")).ok()
    };
    fs::create_dir_all(file("context/dist/amd64")).unwrap();
    fs::create_dir_all(file("base")).unwrap();
    run(Command::new("strip").args(["-o", &file("context/dist/amd64/paceline")]).arg(binary())).ok();
    let libraries = run(Command::new("ldd").arg(binary())).ok();
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    run(Command::new("cp").args(["-L", "--parents", "-t", &file("base")]).args(libraries)).ok();
    fs::write(file("Base"), "FROM scratch\nCOPY . /\n").unwrap();
    buildah(&["build", "--file", &file("Base"), "--tag", "localhost/base", &file("base")]);
    let bases = ["--target=prebuilt", "--build-arg=RUNTIME_IMAGE=localhost/base"];
    buildah(
        &[&["build", "--pull-never", "--file", &path("Dockerfile"), "--tag", name], &bases[..], &[&file("context")]]
            .concat(),
    );
    buildah(&["push", name, &format!("docker-archive:{}:{name}", file("image.tar"))]);
    harm(&["load", &file("image.tar")]);
}

pub fn kustomize_installs_the_dockerfiles_image_and_the_namespace_goes(kube: &Kube) {
    let folder = tempfile::tempdir().unwrap();
    build_image(folder.path(), "localhost/paceline:built");
    run(Command::new("cp").args(["-r", &path("manifests")]).arg(folder.path())).ok();
    let manifests = folder.path().join("manifests");
    run(Command::new("kustomize")
        .args(["edit", "set", "image", "paceline=localhost/paceline:built"])
        .current_dir(&manifests))
    .ok();

    let kube = &kube.in_namespace("paceline");
    kube.kubectl(&["apply", "--server-side", "-k", &path("crds")]).ok();
    kube.kubectl(&["apply", "-k", manifests.to_str().unwrap()]).ok();
    kube.topic("first", 1);
    kube.kafka().produce("first", 0, ["hello"]).unwrap();
    assert_eq!(kube.kafka().read_values("first"), ["hello"]);
    assert_eq!(text(&kube.get("pods/main-0")["spec"]["containers"][0]["image"]), "localhost/paceline:built");

    kube.delete_namespace();
}
