use super::*;

fn long_poll(offset: i64) -> FetchRequest {
    FetchRequest { max_wait_ms: 600_000, min_bytes: 1, ..fetch_request(offset) }
}

fn await_values(connection: &mut Connection) -> Vec<String> {
    values(&connection.receive::<FetchResponse>(12).unwrap().1.responses[0].partitions[0])
}

#[test]
fn long_poll_ends_when_enough_is_committed_or_its_wait_is_over() {
    let (cluster, leader, mut writer) = with_topic(Cluster::start(), &[]);
    let mut reader = cluster.connect(leader);
    assert_eq!(fetch(&mut reader, &FetchRequest { max_wait_ms: 50, ..long_poll(0) }).records.len(), 0);
    reader.send(12, &FetchRequest { min_bytes: 1000, ..long_poll(0) }).unwrap();
    let large = "x".repeat(1000);
    write(&mut writer, &["too little"]);
    write(&mut writer, &[&large]);
    assert_eq!(await_values(&mut reader), ["too little", &large]);
}

#[test]
fn fetch_may_start_inside_a_batch_and_gets_a_first_batch_of_any_size() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[]);
    let large = "y".repeat(100_000);
    write(&mut connection, &["a", &large]);
    write(&mut connection, &["next"]);
    let mut request = FetchRequest { max_bytes: 10, ..fetch_request(1) };
    request.topics[0].partitions[0].partition_max_bytes = 10;
    assert_eq!(values(&fetch(&mut connection, &request)), ["a", &large]);
    assert_eq!(fetch(&mut connection, &fetch_request(4)).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
}

#[test]
fn offsets_are_found_by_time_across_segments() {
    let (_cluster, _, mut connection) =
        with_topic(Cluster::start(), &[("segment.bytes", "1024"), ("retention.ms", "-1")]);
    for timestamps in [[100, 200], [500, 300], [400, 900], [600, 700]] {
        let mut builder = Builder::new();
        timestamps.iter().for_each(|timestamp| builder.push(*timestamp, None, Some(&[0; 400])));
        assert_eq!(produce(&mut connection, -1, builder.finish().0).error_code, ErrorCode::NONE);
    }
    let asked = [-2, -1, -3, 0, 200, 250, 501, 901];
    assert_eq!(asked.map(|timestamp| offset_at(&mut connection, timestamp).offset), [0, 8, 5, 0, 1, 2, 5, -1]);
}

#[test]
fn consumer_is_fenced_by_epoch_and_learns_where_its_own_ended() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    write(&mut connection, &["a", "b"]);
    let old = describe(&mut connection).partitions[0].leader_epoch;
    cluster.crash(leader);
    cluster.wait_for_partition(TOPIC, 0, "another leader", |partition| {
        partition.leader.is_some_and(|new| new.0 != leader)
    });
    let mut connection = to_leader(&cluster, cluster.leader(TOPIC, 0));
    write(&mut connection, &["c"]);
    for (believed, expected) in [(old, ErrorCode::FENCED_LEADER_EPOCH), (old + 100, ErrorCode::UNKNOWN_LEADER_EPOCH)] {
        let mut request = fetch_request(0);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(fetch(&mut connection, &request).error_code, expected);
    }
    let partitions = vec![OffsetForLeaderPartition { leader_epoch: old, ..Default::default() }];
    let request = OffsetForLeaderEpochRequest {
        replica_id: -1,
        topics: vec![OffsetForLeaderTopic { topic: TOPIC.into(), partitions }],
    };
    for version in ApiKey::OffsetForLeaderEpoch.versions() {
        let end = connection.call(version, &request).topics.remove(0).partitions.remove(0);
        assert_eq!((end.leader_epoch, end.end_offset), (old, 2));
    }
}

#[test]
fn session_leaves_out_what_has_not_changed_and_refuses_a_skipped_epoch() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[]);
    let opened = connection.call(12, &FetchRequest { session_epoch: 0, ..fetch_request(0) });
    assert_eq!(opened.responses.len(), 1);
    let next = |session_epoch| FetchRequest { session_id: opened.session_id, session_epoch, ..Default::default() };
    assert_eq!(connection.call(12, &next(1)).responses, []);
    write(&mut connection, &["news"]);
    assert_eq!(values(&fetch(&mut connection, &next(2))), ["news"]);
    assert_eq!(connection.call(12, &FetchRequest { topics: fetch_request(1).topics, ..next(3) }).responses, []);
    assert_eq!(connection.call(12, &next(9)).error_code, ErrorCode::INVALID_FETCH_SESSION_EPOCH);
    assert_eq!(connection.call(12, &next(4)).error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
}

#[test]
fn consumer_is_sent_to_the_follower_in_its_rack_while_that_is_in_sync() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    let follower = followers_of(leader)[0];
    let in_rack = |broker: i32, request| FetchRequest { rack_id: ["a", "b", "c"][broker as usize].into(), ..request };
    write(&mut connection, &["first"]);
    assert_eq!(values(&fetch(&mut connection, &in_rack(leader, long_poll(0)))), ["first"]);
    let redirected = fetch(&mut connection, &in_rack(follower, long_poll(0)));
    assert_eq!((redirected.preferred_read_replica, redirected.records.len()), (follower, 0));

    let mut nearby = cluster.connect(follower);
    nearby.send(12, &in_rack(follower, long_poll(1))).unwrap();
    write(&mut connection, &["second"]);
    assert_eq!(await_values(&mut nearby), ["second"]);

    cluster.crash(follower);
    wait_until("the leader to serve that rack", || {
        values(&fetch(&mut connection, &in_rack(follower, long_poll(1)))) == ["second"]
    });
}

#[test]
fn fetch_from_any_offset_of_a_compacted_log_holds_a_record() {
    let config = [("cleanup.policy", "compact"), ("segment.bytes", "1500"), ("max.compaction.lag.ms", "200")];
    let (_cluster, _, mut connection) =
        with_topic(Cluster::builder().set("log.cleaner.backoff.ms", 100).start(), &config);
    // Each has its own producer, so compaction keeps it as an empty batch.
    for _ in 0..30 {
        let producer = connection.call(4, &InitProducerIdRequest::default()).producer_id;
        let mut builder = Builder::new().producer(producer, 0, 0);
        builder.push(1000, Some(b"key"), Some(&[b'v'; 500]));
        assert_eq!(produce(&mut connection, -1, builder.finish().0).error_code, ErrorCode::NONE);
    }
    let mut smallest_from = |offset| {
        let mut request = fetch_request(offset);
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let data = fetch(&mut connection, &request);
        assert_eq!(values(&data).len(), 1, "from {offset}");
        batches(&data.records.into_bytes()).next().unwrap().unwrap().header.base_offset.0
    };
    wait_until("compaction", || smallest_from(0) == 29);
    (0..30).for_each(|offset| assert_eq!(smallest_from(offset), 29));
}
