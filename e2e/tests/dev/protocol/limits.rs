use std::io::Write;

use paceline_e2e::Workload;
use paceline_records::Codec;

use super::*;

#[test]
fn too_new_api_versions_is_answered_in_version_0_with_our_range() {
    let cluster = Cluster::builder().brokers(1).start();
    let mut connection = cluster.connect(0);
    connection.send(99, &ApiVersionsRequest::default()).unwrap();
    let (_, response) = connection.receive::<ApiVersionsResponse>(0).unwrap();
    assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(response.api_keys, [ApiVersion { api_key: 18, min_version: 0, max_version: 5 }]);
    let served = connection.call(3, &ApiVersionsRequest::default()).api_keys;
    assert_eq!(served[0], ApiVersion { api_key: 0, min_version: 0, max_version: 13 });
}

#[test]
fn malformed_frames_close_only_their_own_connection() {
    let (cluster, leader, mut bystander) = with_topic(Cluster::start(), &[]);
    let mut old_produce = Vec::new();
    encode_request(&mut old_produce, 1, "old", 2, &produce_request(1, batch(&["old"])));
    let huge_count = [&[0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0xff, 0xff][..], &[0x7f, 0xff, 0xff, 0xff]].concat();
    for frame in [b"GET / HTTP/1.1\r\n\r\n".to_vec(), vec![0xff; 4], vec![0; 4], huge_count, old_produce] {
        let mut connection = cluster.connect(leader);
        connection.stream.write_all(&frame).unwrap();
        assert!(connection.is_closed(), "{frame:?}");
    }
    assert_eq!(write(&mut bystander, &["unharmed"]), 0);
    wait_until("the cause to be logged", || cluster.log().contains("the limit is 104857600"));
}

#[test]
fn oversized_frame_behind_a_full_pipeline_is_refused_before_it_is_read() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[]);
    let mut burst = Vec::new();
    (0..128).for_each(|id| encode_request(&mut burst, id, "eager", 3, &ApiVersionsRequest::default()));
    connection.stream.write_all(&[&burst[..], &[0xff; 4]].concat()).unwrap();
    let end = std::iter::repeat_with(|| connection.receive_frame()).find_map(Result::err).unwrap();
    assert_ne!(end.kind(), std::io::ErrorKind::WouldBlock, "the broker waits for the frame");
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_ends() {
    let cluster = Cluster::builder().brokers(1).set("max.connections", 3).start();
    let served = || {
        let mut connection = cluster.connect(0);
        connection.try_call(3, &ApiVersionsRequest::default()).map(|_| connection)
    };
    let mut held: Vec<_> = (0..3).map(|_| paceline_e2e::wait_for("a free connection", served)).collect();
    assert!(served().is_err());
    held.pop();
    paceline_e2e::wait_for("the freed connection", served);
}

#[test]
fn full_request_pool_holds_large_requests_back_and_lets_small_ones_through() {
    let cluster = Cluster::builder().set("queued.max.request.bytes", 2 << 20).start();
    let (cluster, leader, mut small) = with_topic(cluster, &[]);
    let mut hog = cluster.connect(leader);
    hog.stream.write_all(&(3_u32 << 20).to_be_bytes()).unwrap();
    hog.stream.write_all(&vec![0; (3 << 20) - 1]).unwrap();
    wait_until("the pool to fill", || {
        let used = paceline_e2e::metric(&cluster.metrics(leader), "paceline_broker_request_memory_bytes", &[]);
        used.is_some_and(|used| used >= f64::from(3 << 20))
    });
    let mut large = cluster.connect(leader);
    large.send(7, &produce_request(-1, batch(&[&"x".repeat(20_000)]))).unwrap();
    assert_eq!([0, 1, 2].map(|_| write(&mut small, &["small"])), [0, 1, 2]);
    drop(hog);
    let (_, response) = large.receive::<ProduceResponse>(7).unwrap();
    assert_eq!(response.responses[0].partition_responses[0].base_offset, 3);
}

#[test]
fn clients_that_never_read_cost_bounded_memory_and_no_isr() {
    let cluster = Cluster::builder().set("queued.max.request.bytes", 8 << 20).start();
    cluster.create_topic("orders", 3, 3, &[]);
    let workload = Workload::builder(&cluster.client(), "orders").rate(50).start();
    let before = cluster.peak_memory_bytes(0);
    // Each takes 40 KB to ask, and 1.3 MB once decoded. Half wait behind a fetch that asks to wait for weeks.
    let costly = FindCoordinatorRequest { coordinator_keys: vec![Str::default(); 40_000], ..Default::default() };
    let mut burst = Vec::new();
    encode_request(&mut burst, 0, "deaf", 4, &costly);
    let burst = burst.repeat(100);
    cluster.create_topic(TOPIC, 3, 3, &[]);
    let quiet = (0..3).find(|index| cluster.leader(TOPIC, *index) == 0).unwrap();
    let mut parked = FetchRequest { max_wait_ms: i32::MAX, min_bytes: 1, ..fetch_request(0) };
    parked.topics[0].partitions[0].partition = quiet as i32;
    let deaf = (0..12).map(|index| {
        let mut connection = cluster.connect(0);
        rustix::net::sockopt::set_socket_recv_buffer_size(&connection.stream, 4096).unwrap();
        if index % 2 == 0 {
            connection.send(12, &parked).unwrap();
        }
        connection.stream.set_nonblocking(true).unwrap();
        assert!(connection.stream.write(&burst).unwrap() > 0);
        connection
    });
    let _deaf: Vec<_> = deaf.collect();
    wait_until("one of them to be closed", || cluster.log().contains("does not read a large answer"));
    workload.progress();
    workload.finish();
    let growth = cluster.peak_memory_bytes(0) - before;
    assert!(growth < 64 << 20, "it grew by {growth} bytes");
    assert_eq!(cluster.report().health.counts.under_replicated, 0);
    assert!(!cluster.log().contains("is fenced"));
}

#[test]
fn batches_that_inflate_far_are_checked_aside_and_keep_their_order() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[]);
    let inflating = |mebibytes: usize| {
        let mut builder = Builder::new();
        (0..mebibytes).for_each(|_| builder.push(1000, None, Some(&[0; 1 << 20])));
        builder.compress(Codec::Zstd).unwrap().0
    };
    let mut burst = Vec::new();
    for records in [inflating(3), batch(&["plain"]), inflating(129), inflating(2)] {
        encode_request(&mut burst, 0, "eager", 9, &produce_request(-1, records));
    }
    connection.stream.write_all(&burst).unwrap();
    let answers = [(); 4].map(|()| {
        let answer =
            connection.receive::<ProduceResponse>(9).unwrap().1.responses.remove(0).partition_responses.remove(0);
        (answer.error_code, answer.base_offset)
    });
    let stored_at = |offset| (ErrorCode::NONE, offset);
    assert_eq!(answers, [stored_at(0), stored_at(3), (ErrorCode::MESSAGE_TOO_LARGE, -1), stored_at(4)]);
}

#[test]
fn requests_that_would_swell_the_metadata_or_a_session_are_refused() {
    let cluster = Cluster::builder().brokers(1).start();
    let mut connection = cluster.connect(0);
    let mut create = |topics: Vec<CreatableTopic>| {
        let response = connection.call(4, &CreateTopicsRequest { topics, validate_only: true, ..Default::default() });
        response
            .topics
            .into_iter()
            .next()
            .map(|topic| (topic.error_code, topic.error_message.unwrap_or_default()))
            .unwrap()
    };
    let topic = |name: &str, num_partitions| CreatableTopic {
        name: name.into(),
        num_partitions,
        replication_factor: 1,
        ..Default::default()
    };
    let (code, message) = create(vec![topic("a", 6000), topic("b", 6000)]);
    assert!(code == ErrorCode::POLICY_VIOLATION && message.contains("12000"), "{code} {message}");
    let padded = CreatableTopicConfig { name: "retention.ms".into(), value: Some(format!("1{:5000}", "").into()) };
    let (code, message) = create(vec![CreatableTopic { configs: vec![padded], ..topic("a", 1) }]);
    assert!(code == ErrorCode::INVALID_CONFIG && message.contains("4096 bytes"), "{code} {message}");

    let mut request = FetchRequest { session_epoch: 0, ..fetch_request(0) };
    request.topics[0].topic = "x".repeat(30_000).into();
    let session_id = connection.call(12, &request).session_id;
    let next = connection.call(12, &FetchRequest { session_id, session_epoch: 1, ..Default::default() });
    assert_eq!(next.error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
}

#[test]
fn pools_are_sized_for_the_memory_limit_unless_they_are_configured() {
    let cluster = Cluster::builder()
        .brokers(1)
        .env("PACELINE_MEMORY_LIMIT", "64Mi")
        .set("socket.request.max.bytes", 20 << 20)
        .start();
    let mut connection = cluster.connect(0);
    connection.stream.write_all(&(21_u32 << 20).to_be_bytes()).unwrap();
    wait_until("the configured limit", || cluster.log().contains("the limit is 20971520"));
    let pool = paceline_e2e::metric(&cluster.metrics(0), "paceline_broker_request_memory_limit_bytes", &[]);
    assert_eq!(pool, Some(f64::from(8 << 20)));
}
