//! Logging in with kcat, limits before the login, and quotas.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use paceline_e2e::{Connection, wait_for, wait_until};
use paceline_protocol::admin::Command;
use paceline_protocol::users::Operation::{Delete, Read, Write as Produce};
use paceline_protocol::users::ResourceType::{Group, Topic};
use paceline_protocol::users::{Quotas, User};
use paceline_wire::*;

use super::fixture::{Authority, PASSWORD, Port, Secured, acl, scram_login, user};
use super::rights::fetch;

pub fn password_settings(mechanism: &str, password: &str) -> Vec<String> {
    let fixed = ["security.protocol=SASL_SSL", "sasl.username=alice"].map(String::from);
    [fixed, [format!("sasl.mechanism={mechanism}"), format!("sasl.password={password}")]].concat()
}

pub fn certificate_settings(folder: &Path) -> Vec<String> {
    let file = |setting: &str, name| format!("ssl.{setting}.location={}", folder.join(name).display());
    vec!["security.protocol=SSL".into(), file("certificate", "tls.crt"), file("key", "tls.key")]
}

#[test]
fn kcat_logs_in_by_every_means_and_gets_only_its_own_topics() {
    let cluster = Secured::start(1);
    let acls = vec![acl(Topic, "ours-…", Read), acl(Topic, "ours-…", Produce), acl(Group, "ours", Read)];
    cluster.declare("alice", User { certificate: true, ..user(acls) });
    cluster.log_in("alice");
    for topic in ["ours-orders", "theirs"] {
        cluster.open_client().create_topic(topic, 1, 1, &[]).unwrap();
    }
    let trust = cluster.mount("alice", &cluster.authority.issue("alice", &[]));
    let means = [
        (Port::Secure, password_settings("SCRAM-SHA-256", PASSWORD)),
        (Port::Secure, password_settings("SCRAM-SHA-512", PASSWORD)),
        (Port::Secure, password_settings("PLAIN", PASSWORD)),
        (Port::Certificate, certificate_settings(&trust)),
    ];
    // Large enough to be read from the file in pieces, as TLS cannot use sendfile.
    let line = format!("{}\n", "x".repeat(300_000));
    for (port, settings) in &means {
        cluster.kcat(*port, &trust, settings, "-P -t ours-orders", &line).ok();
        let listed = cluster.kcat(*port, &trust, settings, "-L", "").ok();
        assert!(listed.contains("ours-orders") && !listed.contains("theirs"), "{listed}");
        cluster.kcat(*port, &trust, settings, "-C -e -t theirs", "").fails_with(&["Topic authorization failed"]);
    }
    let read = cluster.kcat(means[1].0, &trust, &means[1].1, "-q -e -o beginning -G ours ours-orders", "").ok();
    assert!(read == line.repeat(means.len()), "read {} bytes", read.len());

    for mechanism in ["SCRAM-SHA-512", "PLAIN"] {
        let wrong = cluster.kcat(Port::Secure, &trust, &password_settings(mechanism, "guess"), "-L -m 2", "");
        wrong.fails_with(&["wrong user name or password"]);
    }
    let forged = cluster.mount("forged", &Authority::new("first").issue("alice", &[]));
    cluster.kcat(Port::Certificate, &trust, &certificate_settings(&forged), "-L -m 1", "").fails_with(&[]);
    let stranger = cluster.mount("bob", &cluster.authority.issue("bob", &[]));
    let listed = cluster.kcat(Port::Certificate, &trust, &certificate_settings(&stranger), "-L", "").ok();
    assert!(listed.contains(" 0 topics"), "{listed}");
}

#[test]
fn nothing_is_served_before_the_login() {
    let cluster = Secured::start(1);
    cluster.declare("alice", user(vec![]));
    cluster.log_in("alice");
    let connect = || Connection::open(&cluster.address(0, Port::Scram)).unwrap();
    let mut silent = connect();

    assert!(connect().try_call(12, &MetadataRequest::default()).is_err());
    let offered = connect().call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() });
    assert_eq!(offered.error_code, ErrorCode::UNSUPPORTED_SASL_MECHANISM);
    assert_eq!(offered.mechanisms, ["SCRAM-SHA-256", "SCRAM-SHA-512"]);

    let mut guesser = connect();
    assert!(scram_login(&mut guesser, "alice", "guess").unwrap_err().contains("SASL_AUTHENTICATION_FAILED"));
    assert!(guesser.is_closed());

    let mut wordy = connect();
    wordy.stream.write_all(&20_000_u32.to_be_bytes()).unwrap();
    assert!(wordy.is_closed());
    wait_until("the reason", || cluster.log().contains("bytes before it logs in"));
    assert!(silent.is_closed());
}

#[test]
fn removing_a_right_or_a_user_holds_for_an_open_connection_and_its_fetch_session() {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    cluster.open_client().produce("orders", 0, ["secret"]).unwrap();
    cluster.declare("alice", user(vec![acl(Topic, "orders", Read)]));
    let mut connection = cluster.log_in("alice");
    let first = connection.call(12, &FetchRequest { session_epoch: 0, ..fetch("orders", 0) });
    assert!(first.session_id != 0 && first.responses[0].partitions[0].error_code.is_ok(), "{first:?}");

    cluster.declare("alice", user(vec![]));
    let mut epochs = 1..;
    wait_for("a refusal within the session", || {
        let (session_id, session_epoch) = (first.session_id, epochs.next().unwrap());
        let next = connection.call(12, &FetchRequest { session_id, session_epoch, ..FetchRequest::default() });
        let text = format!("{next:?}");
        if text.contains("TOPIC_AUTHORIZATION_FAILED") && !text.contains("secret") { Ok(()) } else { Err(text) }
    });

    cluster.command(Command::RemoveUser("alice".into()));
    wait_until("the connection to close", || connection.try_call(12, &MetadataRequest::default()).is_err());
}

#[test]
fn queued_request_has_only_the_rights_that_are_left_when_its_turn_comes() {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    let read = acl(Topic, "orders", Read);
    cluster.declare("alice", user(vec![read.clone(), acl(Topic, "orders", Delete)]));
    let mut connection = cluster.log_in("alice");
    connection.send(12, &FetchRequest { max_wait_ms: i32::MAX, min_bytes: 1, ..fetch("orders", 0) }).unwrap();
    connection.send(3, &DeleteTopicsRequest { topic_names: vec!["orders".into()], ..Default::default() }).unwrap();
    cluster.declare("alice", user(vec![read]));
    // Decisions reach a broker in order.
    cluster.declare("witness", user(vec![]));
    cluster.log_in("witness");
    cluster.open_client().produce("orders", 0, ["ends the wait"]).unwrap();
    connection.receive_frame().unwrap();
    let (_, deleted) = connection.receive::<DeleteTopicsResponse>(3).unwrap();
    assert_eq!(deleted.responses[0].error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
}

#[test]
fn quotas_hold_a_user_to_its_rate_and_nobody_else() {
    const RATE: usize = 100_000;
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    let acls = vec![acl(Topic, "orders", Read), acl(Topic, "orders", Produce)];
    let quotas = Quotas { produce: Some(RATE as u64), fetch: Some(RATE as u64) };
    cluster.declare("bob", user(acls.clone()));
    cluster.declare("alice", User { quotas, ..user(acls) });
    let (mut alice, mut bob) = (cluster.log_in("alice"), cluster.log_in("bob"));

    // A quota is a lower bound on time, which no slow machine can break. One second's worth and one request are free.
    let started = Instant::now();
    let mut settings = password_settings("PLAIN", PASSWORD);
    settings.push("batch.num.messages=1".into());
    let lines = format!("{}\n", "x".repeat(RATE / 4)).repeat(13);
    cluster.kcat(Port::Secure, &cluster.path("server"), &settings, "-P -t orders", &lines).ok();
    assert!(started.elapsed() >= Duration::from_secs(2));

    let started = Instant::now();
    assert!(alice.call(12, &fetch("orders", 0)).throttle_time_ms > 2000);
    assert_eq!(bob.call(12, &fetch("orders", 0)).throttle_time_ms, 0);
    cluster.log_in("alice").call(12, &fetch("orders", 0));
    assert!(started.elapsed() >= Duration::from_secs(2));
}
