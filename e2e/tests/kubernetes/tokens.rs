//! Pods that log in with projected tokens, and an OpenID issuer outside Kubernetes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use paceline_e2e::{
    Application, Connection, TokenIssuer, installed, repository, run, token_writers, unix_seconds, wait_within,
};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, items, resource, text};

/// This program's own address in the test cluster's network.
pub const HUB: &str = "10.200.0.1";

/// Starts a pod with a container for each client. They are this machine's own programs, with its libraries.
pub fn start_writers(team: &Kube, bootstrap: &str, topic: &str) {
    let java = fs::canonicalize(installed("java")).unwrap();
    let settings = fs::read_dir("/etc").unwrap().map(|entry| entry.unwrap().path());
    let mut folders = BTreeSet::from_iter(settings.filter(|path| path.to_string_lossy().starts_with("/etc/java")));
    folders.extend(["/usr", "/lib", "/lib64"].map(Into::into));
    folders.extend([repository().join("target"), java.ancestors().nth(2).unwrap().to_owned()]);
    let name = |index| format!("host-{index}");
    let token = json!({"serviceAccountToken": {"path": "token", "audience": "paceline", "expirationSeconds": 600}});
    let sources = json!([token, {"secret": {"name": "api-credentials"}}]);
    let mut volumes = vec![json!({"name": "login", "projected": {"sources": sources}})];
    let mut mounts = vec![json!({"name": "login", "mountPath": "/login"})];
    for (index, folder) in folders.iter().enumerate().filter(|(_, folder)| folder.exists()) {
        volumes.push(json!({"name": name(index), "hostPath": {"path": folder}}));
        mounts.push(json!({"name": name(index), "mountPath": folder, "readOnly": true}));
    }
    let containers = token_writers(bootstrap, topic, "/login/token", "/login/ca.crt").map(|(client, command)| {
        let arguments = Vec::from_iter(command.get_args().map(|argument| argument.to_str().unwrap()));
        json!({
            "name": client, "image": "localhost/busybox:test", "securityContext": {"runAsUser": 0}, "volumeMounts": mounts,
            "command": [fs::canonicalize(command.get_program()).unwrap()], "args": arguments,
        })
    });
    let spec = json!({
        "serviceAccountName": "api", "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
        "containers": containers, "volumes": volumes,
    });
    team.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "writers"}, "spec": spec})]).ok();
}

/// Waits until each client has written once more.
#[track_caller]
pub fn wait_for_writes(kafka: &paceline_e2e::Client, topic: &str) {
    let count = |values: &[String]| {
        ["java", "franz-go", "librdkafka"].map(|name| values.iter().filter(|it| *it == name).count())
    };
    let before = count(&kafka.read_values(topic));
    wait_within(PATIENCE, "a write of java, franz-go and librdkafka", || {
        let now = count(&kafka.read_values(topic));
        now.iter().zip(before).all(|(now, before)| *now > before).then_some(()).ok_or((before, now))
    });
}

pub fn log_in(cluster: &Kube, port: u16, token: &str) -> Result<Connection, String> {
    let mut connection = Connection::open(&format!("main-0.{}.svc:{port}", cluster.namespace)).unwrap();
    connection.log_in_with_token(token.trim()).map(|_| connection)
}

/// The listener for [`outside_issuer_logs_a_user_in_and_changes_its_key`].
pub fn outside_listener() -> Value {
    let oauth = json!({"issuer": format!("https://{HUB}:8443"), "userClaim": "client", "caSecret": "issuer"});
    json!({"name": "outside", "port": 9095, "authentication": "OAuth", "oauth": oauth})
}

pub fn outside_issuer_logs_a_user_in_and_changes_its_key(cluster: &Kube) {
    let (folder, issuer) = (tempfile::tempdir().unwrap(), outside_listener()["oauth"]["issuer"].take());
    let file = |name: &str, content: String| fs::write(folder.path().join(name), content).unwrap();
    let server = rcgen::generate_simple_self_signed([HUB.to_owned()]).unwrap();
    file("server.pem", server.cert.pem() + &server.signing_key.serialize_pem());
    fs::create_dir(folder.path().join(".well-known")).unwrap();
    file(
        ".well-known/openid-configuration",
        json!({"issuer": issuer, "jwks_uri": format!("{}/keys", text(&issuer))}).to_string(),
    );
    cluster.wait("brokerclusters/main", "to wait for the issuer", |found| {
        items(&found["status"]["conditions"]).iter().any(|it| text(&it["message"]).contains("no Secret issuer"))
    });

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "issuer"}, "stringData": {"ca.crt": server.cert.pem()}});
    cluster.apply(&[secret, resource("BrokerUser", "partner", json!({"authentication": "OAuth"}))]).ok();
    let mut serve = Command::new("openssl");
    serve.args(["s_server", "-WWW", "-cert", "server.pem", "-accept", &format!("{HUB}:8443")]).current_dir(&folder);
    let _server = Application::start(folder.path(), &mut serve);
    let claims = json!({"iss": issuer, "aud": "paceline", "client": "partner", "exp": unix_seconds() + 600});
    let keys = ["old", "new"].map(TokenIssuer::new);
    for key in &keys {
        file("keys", json!({"keys": [key.public_key()]}).to_string());
        wait_within(PATIENCE, "the issuer's key", || log_in(cluster, 9095, &key.sign(&claims)).map(drop));
    }
    assert!(log_in(cluster, 9095, &keys[0].sign(&claims)).err().unwrap().contains("unknown key"));
    run(&mut cluster.command("kubectl", &["delete", "brokeruser", "partner"])).ok();
}
