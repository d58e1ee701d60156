//! What one user can do to the others, and what whoever is on call sees of it.

use std::io::Write;

use paceline_e2e::{Connection, http_get, metric, wait_until};
use paceline_protocol::users::Operation::{Read, Write as Produce};
use paceline_protocol::users::ResourceType::Topic;
use paceline_protocol::users::{Quotas, User};
use paceline_wire::*;

use super::fixture::{Port, Secured, acl, scram_login, user};
use super::rights::fetch;

fn measure(cluster: &Secured, name: &str, labels: &[&str]) -> f64 {
    let (_, page) = http_get(&cluster.address(0, Port::Metrics), "/metrics").unwrap();
    metric(&page, name, labels).unwrap_or_default()
}

#[test]
fn denials_and_failed_logins_are_logged_with_their_user_at_a_bounded_rate() {
    const TRIES: usize = 3000;
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    cluster.open_client().produce("orders", 0, [[b'x'; 3000]]).unwrap();
    let quotas = Quotas { produce: None, fetch: Some(2000) };
    cluster.declare("bob", User { quotas, ..user(vec![acl(Topic, "orders", Read)]) });
    cluster.declare("alice", user(vec![]));
    let mut alice = cluster.log_in("alice");
    (0..TRIES).for_each(|_| drop(alice.call(12, &fetch("orders", 0))));
    let mut guesser = Connection::open(&cluster.address(0, Port::Scram)).unwrap();
    scram_login(&mut guesser, "mallory\nERROR forged", "guess").unwrap_err();
    wait_until("the failed login", || cluster.log().contains("mallory"));

    let log = cluster.log();
    let denials = Vec::from_iter(log.lines().filter(|line| line.contains("a request was denied")));
    let address = alice.stream.local_addr().unwrap().to_string();
    assert!(["alice", &address, "Read", "orders"].iter().all(|word| denials[0].contains(word)), "{}", denials[0]);
    assert!(denials.len() < TRIES / 10, "{} lines", denials.len());
    let failure = log.lines().find(|line| line.contains("mallory")).unwrap();
    assert!(
        failure.contains("forged") && failure.contains(&guesser.stream.local_addr().unwrap().to_string()),
        "{failure}"
    );
    assert_eq!(measure(&cluster, "paceline_broker_denied_requests_total", &[]), TRIES as f64);

    let mut bob = cluster.log_in("bob");
    (0..2).for_each(|_| drop(bob.call(12, &fetch("orders", 0))));
    let of = |name: &str, user: &str| measure(&cluster, &format!("paceline_user_{name}"), &[&format!("user={user:?}")]);
    assert!(of("fetched_bytes_total", "bob") >= 6000.0 && of("throttled_seconds_total", "bob") > 0.0);
    assert_eq!(
        [of("requests_total", "alice"), of("connections", "alice"), of("throttled_seconds_total", "alice")],
        [TRIES as f64, 1.0, 0.0]
    );
}

#[test]
fn user_that_fills_the_request_pool_holds_up_no_other() {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    cluster.declare("greedy", user(vec![]));
    cluster.declare("modest", user(vec![acl(Topic, "orders", Produce)]));
    let _unfinished = [(); 2].map(|()| {
        let mut connection = cluster.log_in("greedy");
        connection.stream.write_all(&(70_u32 << 20).to_be_bytes()).unwrap();
        connection.stream.write_all(&vec![0; (70 << 20) - 1]).unwrap();
        connection
    });
    let is_full = || {
        measure(&cluster, "paceline_broker_request_memory_bytes", &[])
            >= measure(&cluster, "paceline_broker_request_memory_limit_bytes", &[])
    };
    wait_until("the pool to fill", is_full);

    let mut builder = paceline_records::Builder::new();
    builder.push(1000, None, Some(&[0; 500_000]));
    let data =
        with!(PartitionProduceData { records: Some(builder.compress(paceline_records::Codec::None).unwrap().0) });
    let topic = with!(TopicProduceData { name: "orders", partition_data: vec![data] });
    let answer = cluster.log_in("modest").call(9, &with!(ProduceRequest { acks: -1_i16, topic_data: vec![topic] }));
    assert_eq!(answer.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
    assert!(is_full(), "it was served only once the others had been closed");
}
