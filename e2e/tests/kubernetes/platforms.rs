//! Helm, and the rules by which OpenShift, Istio and Velero work. Those three do not run here themselves.

use std::env;
use std::process::Command;

use paceline_e2e::{Workload, repository, run, wait_within};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Kube, OPERATOR_PODS, PATIENCE, holds, items, path, resource, text, warns};
use crate::nodes::harm;
use crate::rolls::wait_rolled;

fn rendered(kube: &Kube, values: Value, kind: &str) -> Value {
    let text = kube.helm("template", values).ok();
    let mut objects = serde_yaml_ng::Deserializer::from_str(&text).map(|one| Value::deserialize(one).unwrap());
    objects.find(|object| object["kind"] == kind).unwrap()
}

#[track_caller]
fn upgrade(kube: &Kube, settings: &[&str]) {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    run(kube.command("helm", &["upgrade", "paceline", &path("charts/paceline"), "--reuse-values"]).args(settings)).ok();
}

pub fn kubernetes_own_roles_cover_the_resources_and_a_mesh_is_told_what_it_needs(kube: &Kube) {
    assert!(kube.kubectl(&["get", "plc,plt,plr,plu"]).ok().contains("main"));
    for role in ["view", "edit", "admin"] {
        kube.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", role]).ok();
        let may = |verb, resource| kube.kubectl(&["auth", "can-i", verb, resource, "--as", role]).result();
        for resource in ["brokerclusters", "topics", "reassignments", "brokerusers"] {
            wait_within(PATIENCE, "the role to apply", || may("list", resource));
            assert_eq!(may("create", resource).is_ok(), role != "view");
        }
    }

    let sidecar = json!({"spec": {"containers": [{"name": "sidecar", "image": "any"}]}});
    let values = json!({"image": {"pullPolicy": "Always"}, "cluster": {"podTemplate": sidecar}});
    let containers = rendered(kube, values, "BrokerCluster")["spec"]["podTemplate"]["spec"]["containers"].take();
    assert_eq!(
        containers,
        json!([{"name": "sidecar", "image": "any"}, {"name": "broker", "imagePullPolicy": "Always"}])
    );

    // The operator is the only one that dials pods by their own addresses.
    let ports = kube.get("services/main-brokers")["spec"]["ports"].take();
    assert!(items(&ports).iter().any(|port| port["port"] == 9090 && port["appProtocol"] == "tcp"), "{ports}");
    let job = rendered(kube, json!({}), "Job");
    assert_eq!(job["spec"]["template"]["metadata"]["labels"]["sidecar.istio.io/inject"], "false");
    assert_eq!(kube.get("leases/main-controller")["metadata"]["ownerReferences"][0]["kind"], "BrokerCluster");
}

pub fn helm_shares_the_replicas_with_kubectl_under_the_users_that_openshift_allots(kube: &Kube) {
    let kube = &kube.beside("helm");
    let orders = path("manifests/examples/topic.yaml");
    kube.cli(&["apply", "-f", &orders, "--wait", "--timeout=7"]).fails_with(&["no operator has seen", &kube.namespace]);
    kube.cli(&["delete", "-f", &orders]).ok();

    let ranges = ["uid-range", "supplemental-groups"].map(|key| format!("openshift.io/sa.scc.{key}=1000650000/10000"));
    kube.kubectl(&["annotate", "namespace", &kube.namespace, &ranges[0], &ranges[1]]).ok();
    kube.helm("install", json!({"openshift": true, "cluster": {"replicas": 1}})).ok();
    kube.wait_healthy();
    assert_eq!(kube.kubectl(&["exec", "main-0", "--", "id", "-u"]).ok().trim(), "1000650000");
    assert!(kube.list("pods", OPERATOR_PODS).iter().all(|pod| pod["spec"]["securityContext"]["runAsUser"].is_null()));

    let replicas = || kube.get("brokerclusters/main")["spec"]["replicas"].take();
    kube.kubectl(&["scale", "brokercluster/main", "--replicas=3"]).ok();
    upgrade(kube, &[]);
    assert_eq!(replicas(), 3);
    upgrade(kube, &["cluster.replicas=2"]);
    assert_eq!(replicas(), 2);
    upgrade(kube, &["cluster.replicas=null"]);
    upgrade(kube, &[]);
    assert_eq!(replicas(), 2);
    let definition: Value =
        kube.kubectl(&["get", "crd/topics.paceline.dev", "--show-managed-fields", "-o", "json"]).json().unwrap();
    let owners = items(&definition["metadata"]["managedFields"])
        .iter()
        .filter(|it| it["fieldsV1"]["f:spec"]["f:versions"].is_object());
    assert_eq!(Vec::from_iter(owners.map(|it| text(&it["manager"]))), ["helm"]);
    kube.wait_healthy();

    let rival = kube.beside("rival");
    let values = format!(
        "--set=image.repository=localhost/paceline,image.tag=test,cluster.create=false,watch.namespaces={{{}}}",
        kube.namespace
    );
    run(&mut rival.command("helm", &["install", "rival", &path("charts/paceline"), &values])).ok();
    kube.wait_for_event("SecondOperator", &rival.namespace);
    run(&mut rival.command("helm", &["uninstall", "rival"])).ok();
    rival.delete_namespace();
    kube.uninstall();
}

pub fn listeners_take_their_fields_and_an_open_one_is_warned_of(kube: &Kube) {
    let balanced = json!({"name": "far", "port": 9094, "type": "LoadBalancer", "loadBalancerClass": "example.com/own", "externalTrafficPolicy": "Local"});
    let fixed = json!({"name": "near", "port": 9095, "type": "NodePort", "firstNodePort": 30050});
    kube.apply(&[resource("BrokerCluster", "open", json!({"replicas": 1, "listeners": [balanced, fixed]}))]).ok();
    kube.wait("brokerclusters/open", "to warn", |cluster| warns(cluster, "listener far may do anything"));
    let spec = |name: &str| kube.wait(&format!("services/open-{name}"), "to exist", |it| !it.is_null())["spec"].take();
    assert_eq!(
        [spec("near-bootstrap"), spec("near-0")].map(|mut spec| spec["ports"][0]["nodePort"].take()),
        [30050, 30051]
    );
    let far = spec("far-0");
    assert_eq!([&far["loadBalancerClass"], &far["externalTrafficPolicy"]], ["example.com/own", "Local"]);

    let narrow = json!([{"op": "add", "path": "/spec/listeners/0/sourceRanges", "value": ["10.0.0.0/8"]}]);
    kube.kubectl(&["patch", "brokerclusters/open", "--type=json", "--patch", &narrow.to_string()]).ok();
    kube.wait("brokerclusters/open", "to stop warning", |cluster| !warns(cluster, "may do anything"));
    kube.wait("services/open-far-0", "to narrow", |it| it["spec"]["loadBalancerSourceRanges"] == json!(["10.0.0.0/8"]));
    kube.kubectl(&["delete", "brokerclusters/open"]).ok();
}

/// As Velero does: without status, owners or allotted addresses, and otherwise unchanged but for the namespace.
fn restored(object: &Value, kind: &str, version: &str) -> Value {
    let mut copy = object.clone();
    let metadata = &object["metadata"];
    copy["metadata"] =
        json!({"name": metadata["name"], "labels": metadata["labels"], "annotations": metadata["annotations"]});
    (copy["kind"], copy["apiVersion"], copy["status"]) = (json!(kind), json!(version), Value::Null);
    if let Some(spec) = copy.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|key, value| key != "nodeName" && key != "clusterIPs" && (key != "clusterIP" || value == "None"));
    }
    copy
}

/// A claim on a copy of this one's volume.
fn restored_claim(kube: &Kube, claim: &Value) -> Value {
    let mut volume = kube.get(&format!("persistentvolumes/{}", text(&claim["spec"]["volumeName"])));
    let name = format!("{}-copy", text(&volume["metadata"]["name"]));
    let folder = text(&volume["spec"]["local"]["path"]).to_owned();
    run(Command::new("cp").args(["-a", &folder, &format!("{folder}-copy")])).ok();
    volume["metadata"] = json!({"name": name});
    (volume["spec"]["claimRef"], volume["spec"]["local"]["path"]) = (Value::Null, json!(format!("{folder}-copy")));
    let mut claim = restored(claim, "PersistentVolumeClaim", "v1");
    claim["metadata"]["annotations"].as_object_mut().unwrap().retain(|key, _| key.starts_with("paceline.dev/"));
    claim["spec"]["volumeName"] = json!(name);
    json!([restored(&volume, "PersistentVolume", "v1"), claim])
}

pub fn restore_into_another_namespace_is_a_cluster_of_its_own(kube: &Kube) {
    kube.topic("backed-up", 1);
    kube.kafka().produce("backed-up", 0, ["before"]).unwrap();
    kube.wait_healthy();
    let (copy, ours) = (&kube.beside("copy"), "paceline.dev/cluster=main");
    let mut claims = kube.list("persistentvolumeclaims", ours);
    claims.truncate(3);
    let mut objects = Vec::from_iter(claims.iter().flat_map(|claim| items(&restored_claim(kube, claim)).to_vec()));
    for (plural, kind, version) in [
        ("secrets", "Secret", "v1"),
        ("pods", "Pod", "v1"),
        ("statefulsets", "StatefulSet", "apps/v1"),
        ("services", "Service", "v1"),
    ] {
        objects.extend(kube.list(plural, ours).iter().map(|object| restored(object, kind, version)));
    }
    objects.push(restored(&kube.get("brokerclusters/main"), "BrokerCluster", "paceline.dev/v1alpha1"));

    kube.topic("original", 3);
    let (workload, pods) = (Workload::builder(&kube.kafka(), "original").rate(100).start(), kube.broker_uids());
    let epoch =
        || kube.cli(&["status", "-o", "json"]).json::<Value>().map(|status| status["controllerEpoch"].clone()).unwrap();
    let first_epoch = epoch();
    assert!(first_epoch.is_number());
    copy.apply(&objects).ok();
    copy.helm("install", json!({"cluster": {"create": false}})).ok();
    copy.wait_healthy();
    copy.kafka().produce("backed-up", 0, ["in the copy"]).unwrap();
    kube.kafka().produce("backed-up", 0, ["in the original"]).unwrap();
    assert_eq!(copy.kafka().read_values("backed-up"), ["before", "in the copy"]);
    assert_eq!(kube.kafka().read_values("backed-up"), ["before", "in the original"]);
    assert!(copy.kafka().partitions("original").is_err());
    workload.finish();
    assert_eq!((kube.broker_uids(), epoch()), (pods, first_epoch));
    copy.uninstall();
}

/// `make roll` builds the release, and names it and its binary.
pub fn operator_of_a_release_is_upgraded_and_no_broker_restarts(kube: &Kube) {
    const OLD: &str = "localhost/paceline:release";
    let given = |name: &str| env::var(name).expect("run this through make");
    harm(&["image", OLD, &given("PACELINE_RELEASE_BINARY")]);
    let (kube, folder) = (&kube.beside("release"), tempfile::tempdir().unwrap());
    let archive = folder.path().join("chart.tar");
    run(Command::new("git")
        .args(["archive", &given("PACELINE_RELEASE"), "charts", "crds", "-o"])
        .arg(&archive)
        .current_dir(repository()))
    .ok();
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&folder)).ok();
    let values = format!("--set=image.repository=localhost/paceline,image.tag=release,cluster.image={OLD}");
    run(kube.command("helm", &["install", "paceline", "charts/paceline", "--skip-crds", &values]).current_dir(&folder))
        .ok();
    kube.wait_healthy();
    kube.topic("lasting", 3);
    let (workload, pods) = (Workload::builder(&kube.kafka(), "lasting").rate(100).start(), kube.broker_uids());
    let revision = || kube.get("statefulsets/main")["status"]["updateRevision"].take();
    let first_revision = revision();

    upgrade(kube, &["image.tag=test"]);
    kube.kubectl(&["rollout", "status", "deployment", "-l", OPERATOR_PODS]).ok();
    kube.wait("persistentvolumeclaims/volume-0-main-0", "to be seen by the new operator", |claim| {
        claim["metadata"]["annotations"]["paceline.dev/declared-storage"].is_string()
    });
    kube.topic("newer", 1);
    assert!(holds(&kube.wait_healthy(), "Healthy"));
    assert_eq!((kube.broker_uids(), revision()), (pods.clone(), first_revision));

    upgrade(kube, &[&format!("cluster.image={}", kube.image)]);
    wait_rolled(kube, &pods);
    wait_within(PATIENCE, "the format to rise", || kube.cli(&["tail", "lasting"]).result());
    workload.finish();
    kube.uninstall();
}
