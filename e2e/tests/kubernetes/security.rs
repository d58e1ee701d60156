//! A second cluster beside `main`, reached from outside the pod network with kcat and librdkafka.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use paceline_e2e::{Client, Run, Workload, run, run_with_input, wait_for, wait_within};
use rdkafka::error::RDKafkaErrorCode;
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, holds, items, resource, text};
use crate::nodes::signal;

pub fn secret(kube: &Kube, name: &str, key: &str) -> String {
    let found = kube.wait(&format!("secrets/{name}"), "to exist", |secret| secret["data"][key].is_string());
    let secret: Secret = serde_json::from_value(found).unwrap();
    String::from_utf8(secret.data.unwrap().remove(key).unwrap().0).unwrap()
}

struct Kcat {
    bootstrap: String,
    settings: Vec<String>,
}

impl Kcat {
    fn run(&self, arguments: &[&str], input: &str) -> Run {
        let mut command = Command::new("kcat");
        command.args(["-b", &self.bootstrap, "-X", "ssl.endpoint.identification.algorithm=https"]);
        command.args(self.settings.iter().flat_map(|setting| ["-X", setting]));
        run_with_input(command.args(arguments), input)
    }

    /// The same settings in the librdkafka that this program links, which is newer than kcat's.
    fn library(&self) -> Client {
        let settings = self.settings.iter().map(|setting| setting.split_once('=').unwrap());
        settings.fold(Client::new(&self.bootstrap), |client, (key, value)| client.with(key, value))
    }

    fn write(&self, topic: &str, value: &str) -> Run {
        self.run(&["-P", "-t", topic, "-X", "message.timeout.ms=20000"], value)
    }

    fn read(&self, topic: &str) -> Run {
        self.run(&["-C", "-t", topic, "-e", "-q", "-X", "fetch.wait.max.ms=20"], "")
    }
}

/// The certificate that a listener shows.
fn served_certificate(address: &str) -> String {
    let output = run(Command::new("openssl").args(["s_client", "-connect", address])).stdout;
    output.split("-----").nth(2).unwrap_or_default().trim().to_owned()
}

pub fn outside_clients_use_tls_and_scram_within_their_rights(kube: &Kube) {
    let listener = |name, port, authentication| json!({"name": name, "port": port, "type": "NodePort", "tls": true, "authentication": authentication});
    let listeners = [listener("scram", 9094, "Scram"), listener("mutual", 9095, "Certificate")];
    let cluster = json!({"replicas": 2, "listeners": listeners, "encryptReplication": true, "networkPolicy": {}});
    let acls =
        |prefix| json!([{"resource": "Topic", "name": prefix, "pattern": "Prefix", "operations": ["Read", "Write"]}]);
    let given = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "given"}, "stringData": {"password": "s3same-seed\n"}});
    kube.apply(&[
        resource("BrokerUser", "red", json!({"cluster": "secure", "acls": acls("red-")})),
        resource(
            "BrokerUser",
            "blue",
            json!({"cluster": "secure", "acls": acls("blue-"), "passwordSecret": {"name": "given"}}),
        ),
        resource(
            "BrokerUser",
            "auditor",
            json!({"cluster": "secure", "acls": acls("red-"), "authentication": "Certificate"}),
        ),
        resource("Topic", "red-events", json!({"cluster": "secure", "partitions": 1})),
        resource("Topic", "red-load", json!({"cluster": "secure", "partitions": 2})),
        resource("Topic", "blue-events", json!({"cluster": "secure", "partitions": 1})),
        resource("BrokerCluster", "secure", cluster),
        given,
    ])
    .ok();
    for object in [
        "brokerusers/red",
        "brokerusers/blue",
        "brokerusers/auditor",
        "topics/red-events",
        "topics/red-load",
        "topics/blue-events",
    ] {
        kube.wait_ready(object);
    }
    let status = kube.wait_ready("brokerclusters/secure")["status"].clone();
    let bootstrap = |index: usize| text(&status["listeners"][index]["bootstrap"]).to_owned();
    assert_eq!(items(&kube.get("networkpolicies/secure")["spec"]["ingress"]).len(), 5);

    let folder = tempfile::tempdir().unwrap();
    let file = |user: &str, key: &str| {
        let path = folder.path().join(format!("{user}-{key}"));
        fs::write(&path, secret(kube, &format!("{user}-credentials"), key)).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let authority = format!("ssl.ca.location={}", file("red", "ca.crt"));
    let scram = |user: &str, password: &str, bits: u32| {
        let login = [
            format!("sasl.mechanism=SCRAM-SHA-{bits}"),
            format!("sasl.username={user}"),
            format!("sasl.password={password}"),
        ];
        Kcat {
            bootstrap: bootstrap(0),
            settings: [&["security.protocol=SASL_SSL".into(), authority.clone()], &login[..]].concat(),
        }
    };
    assert_eq!(kube.get("secrets/blue-credentials")["data"]["password"], Value::Null);
    let password = secret(kube, "red-credentials", "password");
    let (red, blue) = (scram("red", &password, 512), scram("blue", "s3same-seed", 256));
    let identity = [
        format!("ssl.certificate.location={}", file("auditor", "tls.crt")),
        format!("ssl.key.location={}", file("auditor", "tls.key")),
    ];
    let auditor = Kcat {
        bootstrap: bootstrap(1),
        settings: [&["security.protocol=SSL".into(), authority.clone()], &identity[..]].concat(),
    };

    wait_within(PATIENCE, "the listener", || red.run(&["-L"], "").result());
    red.write("red-events", "0").ok();
    blue.write("blue-events", "private").ok();
    assert_eq!(auditor.read("red-events").ok(), "0\n");
    red.write("blue-events", "forged").fails_with(&["authorization failed"]);
    red.read("blue-events").fails_with(&["authorization failed"]);
    assert!(!red.run(&["-L"], "").ok().contains("blue-events"));
    scram("red", "wrong", 512).run(&["-L", "-m", "2"], "").fails_with(&["authentication"]);

    let refusal = red.library().with("acks", "all").produce("blue-events", 0, ["forged"]).unwrap_err();
    assert_eq!(refusal.rdkafka_error_code(), Some(RDKafkaErrorCode::TopicAuthorizationFailed));
    assert_eq!(blue.library().read_values("blue-events"), ["private"]);

    // Deleting a certificate's Secret renews it at once.
    let workload = Workload::builder(&red.library(), "red-load").rate(100).start();
    let members = secret(kube, "secure-members", "tls.crt");
    let shown = || {
        (0..2)
            .map(|id| kube.get(&format!("services/secure-scram-{id}")))
            .map(|service| {
                let host = bootstrap(0).split(':').next().unwrap().to_owned();
                served_certificate(&format!("{host}:{}", service["spec"]["ports"][0]["nodePort"]))
            })
            .collect::<Vec<_>>()
    };
    let (old, pods) = (shown(), kube.list("pods", "paceline.dev/cluster=secure"));
    kube.kubectl(&["delete", "secrets", "secure-listeners", "secure-members"]).ok();
    let mut written = 1;
    wait_within(PATIENCE, "both brokers to show the new certificate", || {
        red.write("red-events", &written.to_string()).ok();
        written += 1;
        let now = shown();
        if now.iter().all(|certificate| !certificate.is_empty() && !old.contains(certificate)) {
            Ok(())
        } else {
            Err(())
        }
    });
    assert_ne!(secret(kube, "secure-members", "tls.crt"), members);
    workload.progress();
    workload.finish();
    assert_eq!(red.read("red-events").ok().lines().count(), written);
    let containers =
        |pods: &[Value]| pods.iter().map(|pod| pod["status"]["containerStatuses"].clone()).collect::<Vec<_>>();
    assert_eq!(containers(&kube.list("pods", "paceline.dev/cluster=secure")), containers(&pods));

    // With an overlap both passwords log in, and the old one ends with it.
    let names = [("billing-password", "given"), ("billing", "blue"), ("NEW", "s3same-seed-2")];
    kube.follow_manual("Change a password", &names).0.ok();
    let (former, blue) = (blue, scram("blue", "s3same-seed-2", 256));
    wait_for("the new password", || {
        former.read("blue-events").ok();
        blue.run(&["-L", "-m", "2"], "").result()
    });
    assert_eq!([former.read("blue-events").ok(), blue.read("blue-events").ok()], ["private\n"; 2]);
    kube.patch("brokerusers/blue", json!({"passwordOverlapSeconds": 1})).ok();
    wait_for("the old password to end", || former.run(&["-L", "-m", "2"], "").result().err().ok_or("it logs in"));

    kube.patch("brokerusers/blue", json!({"acls": [], "quotas": {"produce": "0"}})).ok();
    kube.wait("brokerusers/blue", "to stall on its quota", |user| holds(user, "Stalled"));
    wait_for("its rights to go all the same", || blue.read("blue-events").result().err().ok_or("it may read"));
    kube.kubectl(&["delete", "brokeruser", "blue"]).ok();
    wait_for("the user to be refused", || blue.run(&["-L", "-m", "2"], "").result().err().ok_or("it is admitted"));
    let logs =
        kube.kubectl(&["logs", "--tail=-1", "--max-log-requests=20", "-l", "app.kubernetes.io/name=paceline"]).ok();
    let public = logs + &kube.kubectl(&["get", "paceline,events", "-o", "json"]).ok();
    assert!(!public.contains(&password) && !public.contains("s3same-seed") && !public.contains("PRIVATE KEY"));

    kube.kubectl(&[
        "delete",
        "brokerclusters/secure",
        "topics/red-events",
        "topics/red-load",
        "topics/blue-events",
        "brokerusers/red",
        "brokerusers/auditor",
    ])
    .ok();
}

/// The test cluster has no controller for load balancers. Its kube-proxy serves any address that a status names.
fn give_load_balancer(kube: &Kube, service: &str, address: &str) {
    kube.wait(&format!("services/{service}"), "to exist", |found| !found.is_null());
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}).to_string();
    kube.kubectl(&["patch", "service", service, "--subresource=status", "--type=merge", "--patch", &status]).ok();
}

pub fn certificates_and_authorities_are_renewed_behind_load_balancers(kube: &Kube) {
    const LIFE: Duration = Duration::from_secs(108);
    let days = LIFE.as_secs_f64() / 86_400.0;
    kube.helm("upgrade", json!({"operator": {"certificateDays": days, "authorityDays": days}})).ok();
    kube.kubectl(&["rollout", "status", "deployment", "-l", "app.kubernetes.io/component=operator"]).ok();
    let listener =
        json!({"name": "public", "port": 9094, "type": "LoadBalancer", "tls": true, "authentication": "Scram"});
    let acls = json!([{"resource": "Topic", "name": "brief", "pattern": "Prefix", "operations": ["Read", "Write"]}]);
    kube.apply(&[
        resource("BrokerCluster", "brief", json!({"replicas": 3, "listeners": [listener], "encryptReplication": true})),
        resource("BrokerUser", "brief", json!({"cluster": "brief", "acls": acls})),
        resource("Topic", "brief", json!({"cluster": "brief", "partitions": 3, "replicationFactor": 3})),
    ])
    .ok();
    for (index, suffix) in ["bootstrap", "0", "1", "2"].into_iter().enumerate() {
        give_load_balancer(kube, &format!("brief-public-{suffix}"), &format!("10.200.0.{}", 100 + index));
    }
    kube.wait_ready("brokerusers/brief");
    kube.wait_ready("topics/brief");
    let status = kube.wait_ready("brokerclusters/brief")["status"].clone();
    assert_eq!(status["listeners"][0]["bootstrap"], "10.200.0.100:9094");
    let authority = || secret(kube, "brief-credentials", "ca.crt");
    let trusting = |authority: &str| {
        Client::new("10.200.0.100:9094")
            .with("security.protocol", "SASL_SSL")
            .with("ssl.ca.pem", authority)
            .with("sasl.mechanism", "SCRAM-SHA-512")
            .with("sasl.username", "brief")
            .with("sasl.password", secret(kube, "brief-credentials", "password"))
    };
    let (first, started) = (authority(), Instant::now());
    let workload = Workload::builder(&trusting(&first), "brief").rate(50).start();

    // Each of these is a new connection, which an expired certificate would fail.
    let shown_first = served_certificate("10.200.0.101:9094");
    while served_certificate("10.200.0.101:9094") == shown_first {
        assert!(started.elapsed() < LIFE, "the certificate was not renewed");
        trusting(&authority()).partitions("brief").unwrap();
        workload.advance(50);
    }
    wait_for("the CA to be renewed", || if authority() == first { Err(()) } else { Ok(()) });
    trusting(&first).partitions("brief").expect("a client that has not read the new CA yet");
    workload.finish();
    let (read, folder) = kube.follow_manual("Take up a renewed CA", &[("main-ca", "brief-ca")]);
    read.ok();
    let client = trusting(&fs::read_to_string(folder.path().join("ca.crt")).unwrap());
    kube.apply(&[resource(
        "Topic",
        "brief-later",
        json!({"cluster": "brief", "partitions": 3, "replicationFactor": 3}),
    )])
    .ok();
    kube.wait_ready("topics/brief-later");
    let workload = Workload::builder(&client, "brief-later").rate(50).start();
    while started.elapsed() < LIFE {
        client.partitions("brief").unwrap();
        workload.advance(50);
    }
    // So are those of a broker that comes back, to its peers and from the controller.
    let pod = kube.get("pods/brief-1");
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
    signal(&pod, "SIGKILL");
    kube.wait("pods/brief-1", "to restart", |now| now["status"]["containerStatuses"][0]["restartCount"] == 1);
    kube.wait("brokerclusters/brief", "to be healthy", |found| holds(found, "Ready") && holds(found, "Healthy"));
    wait_for("all three to be in sync", || {
        let partitions = client.partitions("brief").unwrap_or_default();
        if partitions.iter().filter(|one| one.isr.len() == 3).count() == 3 { Ok(()) } else { Err(partitions) }
    });
    workload.progress();
    workload.finish();

    kube.kubectl(&["delete", "brokerclusters/brief", "topics/brief", "topics/brief-later", "brokerusers/brief"]).ok();
    kube.helm("upgrade", json!({})).ok();
    kube.wait_healthy();
}

pub fn rights_of_the_cli_are_those_of_its_user(kube: &Kube) {
    let mut config: Value = kube.kubectl(&["config", "view", "--raw", "--minify", "-o", "json"]).json().unwrap();
    config["users"][0]["user"]["as"] = json!("reader");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    let status = || kube.cli(&["status", "--kubeconfig", file.path().to_str().unwrap()]);
    let grant = |name: &str, verbs: &str, resources: &str| {
        kube.kubectl(&["create", "role", name, "--verb", verbs, "--resource", resources]).ok();
        kube.kubectl(&["create", "rolebinding", name, "--role", name, "--user", "reader"]).ok();
    };
    status().fails_with(&["forbidden", "reader"]);
    grant("finder", "get,list", "brokerclusters,leases");
    wait_for("the next refusal", || {
        let refusal = status();
        if refusal.stderr.contains("pods/portforward") { Ok(()) } else { Err(refusal) }
    });
    grant("forwarder", "get,create", "pods/portforward");
    wait_for("the status", || status().result());
}
