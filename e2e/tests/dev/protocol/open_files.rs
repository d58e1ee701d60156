//! Clients cannot use up a broker's open files.

use paceline_e2e::{http_get, metric, wait_for};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

/// Makes `attempts` connections, and keeps those that the broker serves.
fn crowd(cluster: &Cluster, broker: i32, attempts: usize) -> Vec<Connection> {
    let served = |_| {
        let mut connection = cluster.connect(broker);
        let answer = connection.try_call(3, &ApiVersionsRequest::default());
        let kind = answer.as_ref().err().map(std::io::Error::kind);
        assert_ne!(kind, Some(std::io::ErrorKind::WouldBlock), "a connection was neither served nor closed");
        answer.ok().map(|_| connection)
    };
    (0..attempts).filter_map(served).collect()
}

fn assert_ready(cluster: &Cluster, broker: i32) {
    assert_eq!(wait_for("the probe", || http_get(&cluster.metrics_address(broker), "/readyz")).0, 200);
}

#[test]
fn soft_limit_is_raised_to_the_hard_one() {
    let cluster = Cluster::builder().brokers(1).open_files(128, 2048).start();
    let own = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: own, maximum: own }).unwrap();
    let held = crowd(&cluster, 0, 400);
    assert_eq!(held.len(), 400);
    assert_ready(&cluster, 0);
    assert_eq!(metric(&cluster.metrics(0), "process_max_fds", &[]), Some(2048.0));
}

#[test]
fn clients_at_a_low_hard_limit_leave_room_for_probes_peers_and_logs() {
    let cluster = Cluster::builder().open_files(256, 256).start();
    let (cluster, leader, mut writer) = with_topic(cluster, &[("segment.bytes", "1024"), ("min.insync.replicas", "3")]);
    let mut held = crowd(&cluster, leader, 300);
    assert!((32..128).contains(&held.len()), "{} connections were served", held.len());
    assert_ready(&cluster, leader);
    assert!(metric(&cluster.metrics(leader), "paceline_broker_connections_refused_total", &[]) > Some(0.0));
    assert!(cluster.log().contains("limit on open files is reached"));

    let follower = followers_of(leader)[0];
    cluster.crash(follower);
    cluster.revive(follower);
    cluster.wait_in_sync(TOPIC);
    for segment in 0..200 {
        let offset = wait_for("a write", || {
            let response = produce(&mut writer, -1, batch(&[&"x".repeat(900)]));
            assert_ne!(response.error_code, ErrorCode::KAFKA_STORAGE_ERROR, "{response:?}");
            if response.error_code.is_ok() { Ok(response.base_offset) } else { Err(response.error_code) }
        });
        assert!(offset >= segment);
    }
    assert_eq!(values(&fetch(&mut held[0], &fetch_request(0)))[0].len(), 900);
    held.clear();
    wait_until("a new client to be served", || crowd(&cluster, leader, 1).len() == 1);
}

#[test]
fn waiting_fetches_hold_no_more_files_than_the_logs_may_have() {
    const PARTITIONS: i32 = 300;
    const EACH: i32 = 60;
    let cluster = Cluster::builder().brokers(1).open_files(256, 256).start();
    cluster.create_topic(TOPIC, PARTITIONS, 1, &[]);
    let mut writer = to_leader(&cluster, 0);
    let mut write_to = |index, value: &str| {
        let mut request = produce_request(-1, batch(&[value]));
        request.topic_data[0].partition_data[0].index = index;
        writer.call(10, &request).responses[0].partition_responses[0].error_code
    };
    let large = "x".repeat(20_000);
    (0..PARTITIONS).for_each(|index| wait_until("a write", || write_to(index, &large).is_ok()));

    let start_reader = |first: i32| {
        let mut request = FetchRequest { max_wait_ms: 3000, min_bytes: i32::MAX, ..fetch_request(0) };
        let one = request.topics[0].partitions.remove(0);
        request.topics[0]
            .partitions
            .extend((first..first + EACH).map(|partition| FetchPartition { partition, ..one.clone() }));
        let mut reader = cluster.connect(0);
        reader.send(12, &request).unwrap();
        reader
    };
    let readers: Vec<_> = (0..PARTITIONS).step_by(EACH as usize).map(start_reader).collect();
    for mut reader in readers {
        assert_eq!(write_to(0, "small"), ErrorCode::NONE);
        let (_, response) = reader.receive::<FetchResponse>(12).unwrap();
        for data in &response.responses[0].partitions {
            assert_eq!((data.error_code, &values(data)[0]), (ErrorCode::NONE, &large));
        }
    }
    assert!(!cluster.log().contains("Too many open files"));
}
