//! Credentials, ACLs and quotas that clients create, beside those that a `BrokerUser` declares.

use std::time::{Duration, Instant};

use paceline_e2e::{Connection, Run, java, run, wait_until};
use paceline_protocol::admin::Command;
use paceline_protocol::users::Operation::{Read, Write};
use paceline_protocol::users::ResourceType::Topic;
use paceline_protocol::users::{Quotas, User};
use paceline_wire::*;

use super::fixture::{Port, Secured, acl, scram_login, user};
use super::listeners::{certificate_settings, password_settings};
use super::rights::fetch;

const SECRET: &str = "set-by-a-client";

fn tool(cluster: &Secured, class: &str, arguments: &str) -> Run {
    let mut command = java("java-4", &format!("org.apache.kafka.tools.{class}"));
    run(command.arg("--bootstrap-server").arg(cluster.address(0, Port::Open)).args(arguments.split(' ')))
}

fn read(connection: &mut Connection, topic: &str) -> ErrorCode {
    connection.call(12, &fetch(topic, 0)).responses[0].partitions[0].error_code
}

fn log_in_with_the_secret(cluster: &Secured) -> Result<Connection, String> {
    let mut connection = Connection::open(&cluster.address(0, Port::Scram)).unwrap();
    scram_login(&mut connection, "alice", SECRET).map(|()| connection)
}

#[test]
fn kafkas_tools_create_a_user_whose_rights_last_until_one_is_declared() {
    let mut cluster = Secured::start(1);
    ["team-a", "team-secret"].iter().for_each(|name| cluster.open_client().create_topic(name, 1, 1, &[]).unwrap());
    let credential = format!("--alter --user alice --add-config SCRAM-SHA-256=[iterations=8192,password={SECRET}]");
    tool(&cluster, "ConfigCommand", &credential).ok();
    let grant =
        "--add --allow-principal User:alice --consumer --group readers --topic team- --resource-pattern-type prefixed";
    tool(&cluster, "AclCommand", grant).ok();
    tool(
        &cluster,
        "AclCommand",
        "--add --deny-principal User:* --deny-host 127.0.0.1 --operation All --topic team-secret",
    )
    .ok();
    cluster.restart(0);

    let mut alice = log_in_with_the_secret(&cluster).unwrap();
    wait_until("the election that follows a restart", || {
        read(&mut alice, "team-a") != ErrorCode::NOT_LEADER_OR_FOLLOWER
    });
    assert_eq!(
        [read(&mut alice, "team-a"), read(&mut alice, "team-secret")],
        [ErrorCode::NONE, ErrorCode::TOPIC_AUTHORIZATION_FAILED]
    );
    let trust = cluster.mount("alice", &cluster.authority.issue("alice", &[]));
    for (port, settings) in
        [(Port::Secure, password_settings("PLAIN", SECRET)), (Port::Certificate, certificate_settings(&trust))]
    {
        let listed = cluster.kcat(port, &trust, &settings, "-L", "").ok();
        assert!(listed.contains("team-a") && !listed.contains("team-secret"), "{listed}");
    }
    cluster
        .kcat(Port::Secure, &trust, &password_settings("SCRAM-SHA-512", SECRET), "-L -m 2", "")
        .fails_with(&["wrong user name"]);

    let join = with!(ConsumerGroupHeartbeatRequest {
        group_id: "readers",
        member_id: "one",
        rebalance_timeout_ms: 60_000,
        subscribed_topic_regex: Str::from("team-.*"),
        topic_partitions: Vec::new(),
    });
    wait_until("a coordinator", || {
        alice.call(3, &with!(FindCoordinatorRequest { key: "readers" }));
        alice.call(1, &join).assignment.is_some_and(|assignment| assignment.topic_partitions.len() == 1)
    });

    tool(
        &cluster,
        "AclCommand",
        "--remove --force --deny-principal User:* --deny-host 127.0.0.1 --operation All --topic team-secret",
    )
    .ok();
    assert_eq!(read(&mut alice, "team-secret"), ErrorCode::NONE);

    cluster.declare("alice", user(vec![acl(Topic, "team-secret", Read)]));
    let mut declared = cluster.log_in("alice");
    assert_eq!(
        [read(&mut declared, "team-a"), read(&mut declared, "team-secret")],
        [ErrorCode::TOPIC_AUTHORIZATION_FAILED, ErrorCode::NONE]
    );
    assert!(alice.try_call(12, &MetadataRequest::default()).is_err());
    cluster.command(Command::RemoveUser("alice".into()));
    wait_until("the user to go", || declared.try_call(12, &MetadataRequest::default()).is_err());
    assert!(log_in_with_the_secret(&cluster).is_err());
    assert!(!tool(&cluster, "AclCommand", "--list").ok().contains("alice") && !cluster.log().contains(SECRET));
}

#[test]
fn request_that_contradicts_a_declared_user_is_refused_by_its_name() {
    let cluster = Secured::start(1);
    let quotas = Quotas { produce: Some(1000), fetch: None };
    cluster.declare("billing", User { quotas, ..user(vec![acl(Topic, "orders", Write)]) });
    cluster.log_in("billing");
    for (class, arguments) in [
        ("AclCommand", "--add --allow-principal User:billing --operation Read --topic orders"),
        ("AclCommand", "--add --deny-principal User:* --operation Write --topic ord --resource-pattern-type prefixed"),
        ("AclCommand", "--remove --force --topic orders"),
        ("ConfigCommand", "--alter --user billing --delete-config SCRAM-SHA-256"),
        ("ConfigCommand", "--alter --user billing --add-config producer_byte_rate=5"),
    ] {
        tool(&cluster, class, arguments).fails_with(&["PolicyViolation", "BrokerUser billing"]);
    }
    tool(&cluster, "ConfigCommand", "--alter --user billing --add-config consumer_byte_rate=7,producer_byte_rate=1000")
        .ok();
    let described = tool(&cluster, "ConfigCommand", "--describe --user billing").ok();
    for expected in ["producer_byte_rate=1000", "consumer_byte_rate=7", "SCRAM-SHA-512=iterations=4096"] {
        assert!(described.contains(expected), "{described}");
    }
    assert!(tool(&cluster, "AclCommand", "--list --principal User:billing").ok().contains("operation=WRITE"));
}

#[test]
fn quota_of_a_client_id_holds_on_a_listener_without_users() {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    let limit = "--alter --client greedy --add-config producer_byte_rate=100000,consumer_byte_rate=100000";
    tool(&cluster, "ConfigCommand", limit).ok();
    // A quota is a lower bound on time, which no slow machine can break. One second's worth is free.
    let (greedy, started) =
        (cluster.open_client().with("client.id", "greedy").with("batch.num.messages", 1), Instant::now());
    greedy.produce("orders", 0, vec!["x".repeat(25_000); 13]).unwrap();
    assert!(started.elapsed() >= Duration::from_secs(2));

    let mut other = Connection::open(&cluster.address(0, Port::Open)).unwrap();
    assert_eq!(other.call(12, &fetch("orders", 0)).throttle_time_ms, 0);
    tool(&cluster, "ConfigCommand", "--alter --client-defaults --add-config consumer_byte_rate=100000").ok();
    assert!(other.call(12, &fetch("orders", 0)).throttle_time_ms > 2000);
}
