use std::io::Write;

use super::*;

#[test]
fn too_new_api_versions_is_answered_in_version_0_with_our_range() {
    let cluster = Cluster::builder().brokers(1).start();
    let mut connection = cluster.connect(0);
    connection.send(99, &ApiVersionsRequest::default()).unwrap();
    let (_, response) = connection.receive::<ApiVersionsResponse>(0).unwrap();
    assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(response.api_keys, [ApiVersion { api_key: 18, min_version: 0, max_version: 4 }]);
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
    let mut held: Vec<_> = (0..3).map(|_| paceline_e2e::wait_for("a free seat", served)).collect();
    assert!(served().is_err());
    held.pop();
    paceline_e2e::wait_for("the freed seat", served);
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
