use paceline_records::Codec;

use super::*;

#[test]
fn every_version_of_the_core_apis_serves_the_same_records() {
    let (_cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    let topic_id = describe(&mut connection).topic_id;
    let mut written = Vec::new();
    for version in ApiKey::Produce.versions() {
        written.push(format!("v{version}"));
        let mut request = produce_request(-1, batch(&[&format!("v{version}")]));
        request.topic_data[0].topic_id = topic_id;
        let response = connection.call(version, &request).responses.remove(0).partition_responses.remove(0);
        assert_eq!((response.error_code, response.base_offset), (ErrorCode::NONE, i64::from(version) - 3));
    }
    for version in ApiKey::Fetch.versions() {
        let mut request = fetch_request(0);
        request.topics[0].topic_id = topic_id;
        assert_eq!(
            values(&connection.call(version, &request).responses[0].partitions[0]),
            written,
            "version {version}"
        );
    }
    for version in ApiKey::Metadata.versions() {
        let all = MetadataRequest { topics: (version == 0).then(Vec::new), ..Default::default() };
        let response = connection.call(version, &all);
        assert_eq!(
            (response.brokers.len(), response.topics[0].partitions[0].leader_id),
            (3, leader),
            "version {version}"
        );
    }
}

#[test]
fn pipelined_requests_are_appended_and_answered_in_order_whatever_their_acks() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[]);
    let acks = |index: i64| [-1, 1, 0][index as usize % 3];
    let send = |index| connection.send(7, &produce_request(acks(index), batch(&[&index.to_string()]))).unwrap();
    let sent: Vec<i32> = (0..301).map(send).collect();
    for index in (0..301).filter(|index| acks(*index) != 0) {
        let (answered, response) = connection.receive::<ProduceResponse>(7).unwrap();
        assert_eq!((answered, response.responses[0].partition_responses[0].base_offset), (sent[index as usize], index));
    }
    let expected: Vec<String> = (0..301).map(|index| index.to_string()).collect();
    assert_eq!(values(&fetch(&mut connection, &fetch_request(0))), expected);
}

#[test]
fn bad_writes_are_refused_by_cause_and_leave_the_log_untouched() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[("max.message.bytes", "1000")]);
    let good = batch(&["one", "two"]);
    let altered = |position: usize, reseal: bool| {
        let mut bytes = good.to_vec();
        bytes[position] ^= 1;
        if reseal {
            let checksum = paceline_protocol::encoding::checksum(&bytes[21..]);
            bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        }
        Bytes::from(bytes)
    };
    for (records, acks, expected) in [
        (altered(good.len() - 2, false), -1, ErrorCode::CORRUPT_MESSAGE),
        (good.slice(..good.len() - 1), -1, ErrorCode::INVALID_RECORD),
        (altered(60, true), -1, ErrorCode::INVALID_RECORD),
        (altered(26, true), -1, ErrorCode::INVALID_RECORD),
        (Bytes::new(), -1, ErrorCode::INVALID_RECORD),
        (batch(&[&"x".repeat(1000)]), -1, ErrorCode::MESSAGE_TOO_LARGE),
        (good.clone(), 2, ErrorCode::INVALID_REQUIRED_ACKS),
    ] {
        let response = produce(&mut connection, acks, records);
        assert_eq!(response.error_code, expected);
        assert!(response.error_message.is_some());
    }
    assert_eq!(paceline_e2e::disk::log_bytes(&cluster.replica_dir(leader, TOPIC, 0).unwrap()), b"");

    connection.send(7, &produce_request(0, altered(70, false))).unwrap();
    assert!(connection.is_closed(), "a failed write with acks=0 must close the connection");
}

#[test]
fn compressed_batches_are_stored_and_replicated_as_they_were_sent() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    let mut sent = Vec::new();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let mut builder = Builder::new();
        builder.push(1000, None, Some(&[b'z'; 5000]));
        sent.push(builder.compress(codec).unwrap().0);
        assert_eq!(produce(&mut connection, -1, sent.last().unwrap().clone()).error_code, ErrorCode::NONE);
    }
    let stored = paceline_e2e::disk::log_bytes(&cluster.replica_dir(followers_of(leader)[0], TOPIC, 0).unwrap());
    let bodies: Vec<_> = batches(&stored).map(|batch| &batch.unwrap().bytes[16..]).collect();
    assert_eq!(bodies, sent.iter().map(|batch| &batch[16..]).collect::<Vec<_>>());
}

#[test]
fn broker_at_its_limit_refuses_new_producers_and_its_successor_knows_the_old_ones() {
    const LIMIT: i64 = 20;
    let (cluster, leader, mut connection) =
        with_topic(Cluster::builder().set("max.producers.per.broker", LIMIT).start(), &[]);
    let ids = Vec::from_iter((0..=LIMIT).map(|_| connection.call(4, &InitProducerIdRequest::default()).producer_id));
    let answers = |connection: &mut Connection| {
        let first_batch = |id: &i64| batch_of(Builder::new().producer(*id, 0, 0), &["value"]);
        let responses = ids.iter().map(|id| produce(connection, -1, first_batch(id)));
        Vec::from_iter(responses.map(|response| (response.error_code, response.base_offset)))
    };
    let accepted = (0..LIMIT).map(|offset| (ErrorCode::NONE, offset));
    let expected = Vec::from_iter(accepted.chain([(ErrorCode::POLICY_VIOLATION, -1)]));
    assert_eq!(answers(&mut connection), expected);
    cluster.crash(leader);
    cluster.wait_for_partition(TOPIC, 0, "another leader", |one| one.leader.is_some_and(|new| new.0 != leader));
    assert_eq!(answers(&mut to_leader(&cluster, cluster.leader(TOPIC, 0))), expected);
}

#[test]
fn retry_gets_its_first_offset_from_the_next_leader_and_after_a_restart() {
    let (mut cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    let producer = connection.call(4, &InitProducerIdRequest::default()).producer_id;
    let numbered = |sequence: i32| batch_of(Builder::new().producer(producer, 0, sequence), &["value"]);
    let offsets =
        |connection: &mut Connection| [0, 1, 2, 3, 4].map(|n| produce(connection, -1, numbered(n)).base_offset);
    assert_eq!(offsets(&mut connection), [0, 1, 2, 3, 4]);

    cluster.crash(leader);
    cluster.wait_for_partition(TOPIC, 0, "another leader", |partition| {
        partition.leader.is_some_and(|new| new.0 != leader)
    });
    assert_eq!(offsets(&mut to_leader(&cluster, cluster.leader(TOPIC, 0))), [0, 1, 2, 3, 4]);

    cluster.revive(leader);
    cluster.stop();
    cluster.resume();
    cluster.wait_for_partition(TOPIC, 0, "the preferred leader", |partition| {
        partition.leader.is_some_and(|new| new.0 == leader)
    });
    cluster.wait_in_sync(TOPIC);
    let mut connection = to_leader(&cluster, leader);
    assert_eq!(offsets(&mut connection), [0, 1, 2, 3, 4]);
    assert_eq!(produce(&mut connection, -1, numbered(6)).error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert_eq!([5, 6].map(|sequence| produce(&mut connection, -1, numbered(sequence)).base_offset), [5, 6]);
    assert_ne!(connection.call(4, &InitProducerIdRequest::default()).producer_id, producer);
}

#[test]
fn batch_behind_a_missing_one_gets_a_retriable_error_until_the_gap_has_stayed() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[("min.insync.replicas", "3")]);
    let producer = connection.call(4, &InitProducerIdRequest::default()).producer_id;
    let send = |connection: &mut Connection, sequence: i32| {
        produce(connection, -1, batch_of(Builder::new().producer(producer, 0, sequence), &["value"])).error_code
    };
    let refuse = |connection: &mut Connection, sequence: i32| {
        let mut other = cluster.connect(leader);
        cluster.crash(followers_of(leader)[0]);
        wait_until("refusals", || {
            produce(&mut other, -1, batch(&["probe"])).error_code == ErrorCode::NOT_ENOUGH_REPLICAS
        });
        assert_eq!(send(connection, sequence), ErrorCode::NOT_ENOUGH_REPLICAS);
        cluster.revive(followers_of(leader)[0]);
        wait_until("commits", || produce(&mut other, -1, batch(&["probe"])).error_code.is_ok());
    };
    assert_eq!(send(&mut connection, 0), ErrorCode::NONE);
    refuse(&mut connection, 1);
    assert_eq!([2, 3, 4, 5].map(|sequence| send(&mut connection, sequence)), [ErrorCode::NOT_ENOUGH_REPLICAS; 4]);
    assert_eq!([1, 2].map(|sequence| send(&mut connection, sequence)), [ErrorCode::NONE; 2]);
    assert_eq!(send(&mut connection, 4), ErrorCode::NOT_ENOUGH_REPLICAS);
    wait_until("the gap to be reported", || send(&mut connection, 4) == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!([3, 4].map(|sequence| send(&mut connection, sequence)), [ErrorCode::NONE; 2]);
}

#[test]
fn second_batch_of_a_new_producer_does_not_overtake_a_first_that_came_before_the_topic() {
    let cluster = Cluster::start();
    let mut connection = cluster.connect(0);
    let producer = connection.call(4, &InitProducerIdRequest::default()).producer_id;
    let numbered = |sequence: i32| batch_of(Builder::new().producer(producer, 0, sequence), &[&sequence.to_string()]);
    assert_eq!(produce(&mut connection, -1, numbered(0)).error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    let (_cluster, _, mut connection) = with_topic(cluster, &[]);
    let codes = [1, 0, 1].map(|sequence| produce(&mut connection, -1, numbered(sequence)).error_code);
    assert_eq!(codes, [ErrorCode::NOT_ENOUGH_REPLICAS, ErrorCode::NONE, ErrorCode::NONE]);
    assert_eq!(values(&fetch(&mut connection, &fetch_request(0))), ["0", "1"]);
}

#[test]
fn backfilled_record_expires_though_a_new_one_follows_it() {
    let cluster = Cluster::builder().set("log.retention.check.interval.ms", 100).start();
    let (cluster, leader, mut connection) = with_topic(cluster, &[("min.insync.replicas", "2")]);
    // Nothing commits, and so nothing expires, until both are written.
    followers_of(leader).into_iter().for_each(|follower| cluster.freeze(follower));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for age_days in [30, 0] {
        let mut builder = Builder::new();
        builder.push(now_ms - age_days * 86_400_000, None, Some(b"value"));
        assert_eq!(produce(&mut connection, 1, builder.finish().0).error_code, ErrorCode::NONE);
    }
    followers_of(leader).into_iter().for_each(|follower| cluster.thaw(follower));
    wait_until("the old record to go", || offset_at(&mut cluster.connect(cluster.leader(TOPIC, 0)), -2).offset == 1);
}

#[test]
fn below_min_isr_acks_all_is_refused_and_acks_1_stays_unreadable() {
    let (cluster, leader, mut connection) = with_topic(Cluster::start(), &[]);
    write(&mut connection, &["committed"]);
    followers_of(leader).into_iter().for_each(|follower| cluster.crash(follower));
    wait_until("the ISR to shrink", || describe(&mut connection).partitions[0].isr_nodes == [leader]);
    wait_until("the replica to hear of it", || {
        let mut request = produce_request(-1, batch(&["refused"]));
        request.timeout_ms = 0;
        connection.call(7, &request).responses[0].partition_responses[0].error_code == ErrorCode::NOT_ENOUGH_REPLICAS
    });
    let unsafe_write = produce(&mut connection, 1, batch(&["alone"]));
    assert_eq!(unsafe_write.error_code, ErrorCode::NONE);
    assert_eq!(values(&fetch(&mut connection, &fetch_request(0))), ["committed"]);
    let beyond = fetch(&mut connection, &fetch_request(unsafe_write.base_offset + 1));
    assert_eq!((beyond.error_code, beyond.records.len()), (ErrorCode::NONE, 0));

    cluster.revive(followers_of(leader)[0]);
    wait_until("the commit", || {
        values(&fetch(&mut connection, &fetch_request(0))).last().is_some_and(|last| last == "alone")
    });
}

#[test]
fn write_that_no_follower_confirms_times_out() {
    let cluster = Cluster::builder().set("broker.session.timeout.ms", 60_000).start();
    let (cluster, leader, mut connection) = with_topic(cluster, &[]);
    cluster.freeze(followers_of(leader)[0]);
    let request = ProduceRequest { timeout_ms: 200, ..produce_request(-1, batch(&["late"])) };
    assert_eq!(
        connection.call(7, &request).responses[0].partition_responses[0].error_code,
        ErrorCode::REQUEST_TIMED_OUT
    );
    cluster.thaw(followers_of(leader)[0]);
}

#[test]
fn follower_names_the_leader_and_its_address() {
    let (cluster, leader, _) = with_topic(Cluster::start(), &[]);
    let mut connection = cluster.connect(followers_of(leader)[0]);
    wait_until("the follower to know the topic", || {
        offset_at(&mut connection, -1).error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER
    });
    let response = connection.call(10, &produce_request(-1, batch(&["astray"])));
    assert_eq!(response.responses[0].partition_responses[0].current_leader.leader_id, leader);
    let endpoint = &response.node_endpoints[0];
    assert_eq!(format!("{}:{}", endpoint.host, endpoint.port), cluster.address(leader));
}

#[test]
fn replication_works_with_several_streams_small_runs_and_gathering() {
    let cluster = Cluster::builder()
        .set("num.replica.fetchers", 3)
        .set("replica.fetch.max.bytes", 100)
        .set("replica.fetch.min.bytes", 100_000)
        .set("replica.fetch.wait.max.ms", 20)
        .start();
    cluster.create_topic("wide", 12, 3, &[]);
    let workload = paceline_e2e::Workload::start(&cluster.client(), "wide");
    workload.progress();
    workload.finish();
    cluster.wait_identical("wide");
}

#[test]
fn gap_that_an_invalid_batch_leaves_is_reported_at_once() {
    let (_cluster, _, mut connection) = with_topic(Cluster::start(), &[("max.message.bytes", "1000")]);
    let producer = connection.call(4, &InitProducerIdRequest::default()).producer_id;
    let request = |sequence, bytes| {
        produce_request(-1, batch_of(Builder::new().producer(producer, 0, sequence), &[&"v".repeat(bytes)]))
    };
    let code = |response: ProduceResponse| response.responses[0].partition_responses[0].error_code;
    [(0, 1), (1, 2000), (2, 1)]
        .into_iter()
        .for_each(|(sequence, bytes)| _ = connection.send(10, &request(sequence, bytes)).unwrap());
    let gap = ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER;
    assert_eq!(
        [(); 3].map(|()| code(connection.receive(10).unwrap().1)),
        [ErrorCode::NONE, ErrorCode::MESSAGE_TOO_LARGE, gap]
    );
    assert_eq!(
        [3, 1, 3].map(|sequence| code(connection.call(10, &request(sequence, 1)))),
        [gap, ErrorCode::NONE, ErrorCode::NOT_ENOUGH_REPLICAS]
    );
}
