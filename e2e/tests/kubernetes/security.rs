//! A second cluster beside `main`, reached from outside the pod network with kcat, which is built on librdkafka.

use std::fs;
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use paceline_e2e::{Run, run, run_with_input, wait_for, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, items, resource, text};

fn secret(kube: &Kube, name: &str, key: &str) -> String {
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
        resource("Topic", "blue-events", json!({"cluster": "secure", "partitions": 1})),
        resource("BrokerCluster", "secure", cluster),
        given,
    ])
    .ok();
    for object in
        ["brokerusers/red", "brokerusers/blue", "brokerusers/auditor", "topics/red-events", "topics/blue-events"]
    {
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

    // Deleting a certificate's Secret renews it, as its age would.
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
    assert_eq!(red.read("red-events").ok().lines().count(), written);
    let containers =
        |pods: &[Value]| pods.iter().map(|pod| pod["status"]["containerStatuses"].clone()).collect::<Vec<_>>();
    assert_eq!(containers(&kube.list("pods", "paceline.dev/cluster=secure")), containers(&pods));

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
        "topics/blue-events",
        "brokerusers/red",
        "brokerusers/auditor",
    ])
    .ok();
}
