//! A Kafka that asks for TLS, a password or a certificate, and grants few rights.

use std::fs;

use paceline_e2e::{Client, Cluster, Kafka, Ports, java};
use serde_json::json;

use super::*;
use crate::security::fixture::{Authority, PASSWORD};

#[test]
fn each_missing_credential_or_right_is_named_and_retried() {
    let (cluster, authority, ports) = (Cluster::builder().brokers(1).start(), Authority::new("old"), Ports::reserve());
    let (server, client) = (authority.server(), authority.issue("mirror", &[]));
    let [keys, trusted] = ["server.pem", "ca.pem"].map(|name| cluster.scratch().join(name).display().to_string());
    fs::write(&keys, server.key + &server.certificate).and(fs::write(&trusted, &server.authorities)).unwrap();
    let [scram, mutual] = [0, 1].map(|offset| format!("localhost:{}", ports.first + offset));
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let kafka = Kafka::with_listeners(
        &format!(",SASL_SSL://{scram},SSL://{mutual}"),
        &[
            ("ssl.keystore.type", "PEM"),
            ("ssl.keystore.location", &keys),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &trusted),
            ("listener.name.ssl.ssl.client.auth", "required"),
            ("ssl.principal.mapping.rules", "RULE:^CN=(.*)$/$1/"),
            ("sasl.enabled.mechanisms", "SCRAM-SHA-512"),
            ("listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config", module),
            ("offsets.topic.num.partitions", "1"),
        ],
    );
    let source = Client::new(&kafka.address());
    source.create_topic("orders", 1, 1, &[]).unwrap();
    source.produce("orders", 0, ["a"]).unwrap();
    commit(&source, "readers", "orders", 1);
    let tool = |class: &str, arguments: &[&str]| {
        run(java("java-4", class).args(["--bootstrap-server", &kafka.address()]).args(arguments)).ok();
    };
    let password = PASSWORD.replace([',', '='], "");
    let credential = format!("SCRAM-SHA-512=[password={password}]");
    tool("org.apache.kafka.tools.ConfigCommand", &["--alter", "--user", "mirror", "--add-config", &credential]);
    let allow = |operation: &str, resource: &str| {
        let arguments = ["--add", "--allow-principal", "User:mirror", "--operation", operation, resource];
        tool("org.apache.kafka.tools.AclCommand", &arguments);
    };
    let declare = |bootstrap: &str, source: Value, values: Value| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": values});
        let mut spec = json!({"topics": ["orders"], "source": source});
        spec["source"]["secret"] = json!("login");
        cluster.apply(&format!("{secret}\n{}", resource(bootstrap, spec))).ok();
    };
    let by_password = json!({"tls": true, "mechanism": "SCRAM-SHA-512"});
    let login = |password: &str| json!({"username": "mirror", "password": password, "ca.crt": client.authorities});

    declare(&scram, by_password.clone(), json!({"username": "mirror", "password": password}));
    wait_to_say(&cluster, "UnknownIssuer");
    declare(&scram, json!({"mechanism": "SCRAM-SHA-512"}), login(&password));
    wait_to_say(&cluster, "check source.tls");
    declare(&scram, json!({"tls": true}), login(&password));
    wait_to_say(&cluster, "source.mechanism");
    declare(&scram, json!({"tls": true, "mechanism": "PLAIN"}), login(&password));
    wait_to_say(&cluster, "does not take PLAIN");
    declare(&scram, by_password.clone(), login("a-wrong-guess"));
    wait_to_say(&cluster, "the password is wrong");
    declare(&scram, by_password, login(&format!("{password}\n")));
    wait_to_say(&cluster, "TOPIC_AUTHORIZATION_FAILED");
    allow("Describe", "--topic=orders");
    wait_to_say(&cluster, "needs DescribeConfigs");
    allow("DescribeConfigs", "--topic=orders");
    wait_to_say(&cluster, "needs Read");
    allow("Read", "--topic=orders");
    allow("Describe", "--group=readers");
    wait_for_same_records(&cluster, &kafka.address(), "orders");
    paceline_e2e::wait_until("the offset", || committed(&cluster.client(), "readers", "orders").is_some());

    declare(&mutual, json!({"tls": true}), json!({"ca.crt": client.authorities}));
    wait_to_say(&cluster, "certificates");
    source.produce("orders", 0, ["b"]).unwrap();
    let certified = json!({"ca.crt": client.authorities, "tls.crt": client.certificate, "tls.key": client.key});
    declare(&mutual, json!({"tls": true}), certified);
    wait_for_same_records(&cluster, &kafka.address(), "orders");
    wait_until_ready(&cluster);
    assert!([&*password, "a-wrong-guess", "PRIVATE KEY"].iter().all(|secret| !cluster.log().contains(secret)));
}
