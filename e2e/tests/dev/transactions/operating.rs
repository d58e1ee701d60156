//! Finding and aborting open transactions, and the limit on transactional IDs.

use paceline_e2e::{Cluster, metric, wait_for, wait_until};
use paceline_wire::*;
use serde_json::{Value, json};

use super::lost_tails::{self, Synced};
use super::{Bare, wait_to_read};
use crate::groups::{TRANSACTION, ask, coordinator, offsets, quick_groups};

fn listed(cluster: &Cluster) -> Value {
    wait_for("the list", || cluster.cli(&["transactions", "-o", "json"]).result()).parse().unwrap()
}

fn oldest_seconds(cluster: &Cluster) -> f64 {
    let of = |broker| metric(&cluster.metrics(broker), "paceline_broker_oldest_open_transaction_seconds", &[]).unwrap();
    cluster.brokers().map(of).fold(0.0, f64::max)
}

fn write_marker(cluster: &Cluster, producer_id: i64, producer_epoch: i16, transaction_result: bool) -> ErrorCode {
    let topics = vec![WritableTxnMarkerTopic { name: "out".into(), partition_indexes: vec![0] }];
    let marker = WritableTxnMarker {
        transaction_version: 0,
        producer_id,
        producer_epoch,
        transaction_result,
        topics,
        coordinator_epoch: 1000,
    };
    let response = cluster.connect(cluster.leader("out", 0)).call(1, &WriteTxnMarkersRequest { markers: vec![marker] });
    response.markers[0].topics[0].partitions[0].error_code
}

#[test]
fn open_transaction_is_shown_and_aborted_in_all_of_its_partitions() {
    let cluster = quick_groups().start();
    cluster.create_topic("out", 1, 3, &[]);
    assert_eq!(listed(&cluster), json!([]));
    let stuck = Bare::start(&cluster, true, 600_000);
    assert_eq!(stuck.write(0, "stuck"), ErrorCode::NONE);
    let shown = &listed(&cluster)[0];
    assert_eq!((&shown["transactionalId"], &shown["state"]), (&json!("job"), &json!("Ongoing")));
    assert_eq!(shown["partitions"], json!([{"topic": "out", "partition": 0, "firstOffset": 0}]));
    wait_until("the transaction to age", || oldest_seconds(&cluster) > 0.2);
    cluster.cli(&["transactions", "--abort", "other"]).fails_with(&["no open transaction", "other"]);
    cluster.cli(&["transactions", "--abort", &stuck.id.to_string()]).fails_with(&["no open transaction"]);
    cluster.cli(&["transactions", "--abort", "job"]).ok();
    assert!(stuck.end(true).is_err());

    let next = Bare::start(&cluster, true, 600_000);
    assert_eq!((next.write(0, "stuck"), next.commit_offset(1)), (ErrorCode::NONE, ErrorCode::NONE));
    assert_eq!(write_marker(&cluster, next.id, next.epoch, true), ErrorCode::INVALID_REQUEST);
    assert_eq!(write_marker(&cluster, next.id, stuck.epoch, false), ErrorCode::INVALID_PRODUCER_EPOCH);
    assert_eq!(write_marker(&cluster, next.id, next.epoch, false), ErrorCode::NONE);
    assert!(next.end(true).is_err());
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["plain"]);
    wait_until("the last marker", || listed(&cluster) == json!([]) && oldest_seconds(&cluster) == 0.0);
    assert_eq!(offsets(&cluster, "readers"), [0; 0]);
}

#[test]
fn transaction_that_only_a_partition_knows_is_shown_and_aborted_by_its_producer_id() {
    let cluster = lost_tails::start(900_000);
    let forgotten = Bare::start(&cluster, true, 600_000);
    let synced = Synced::now(&cluster, &["__transaction_state"]);
    assert_eq!(forgotten.write(0, "forgotten"), ErrorCode::NONE);
    synced.cut_power(&cluster);
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    let shown = &listed(&cluster)[0];
    assert_eq!((&shown["transactionalId"], &shown["producerId"]), (&Value::Null, &json!(forgotten.id)));
    wait_until("the transaction to age", || oldest_seconds(&cluster) > 0.2);
    cluster.cli(&["transactions", "--abort", &forgotten.id.to_string()]).ok();
    wait_to_read(&cluster.client(), &["plain"]);
}

fn init(cluster: &Cluster, id: &str) -> InitProducerIdResponse {
    let request = InitProducerIdRequest {
        transactional_id: Some(id.into()),
        transaction_timeout_ms: 600_000,
        ..Default::default()
    };
    ask(cluster, (TRANSACTION, id), 4, &request, |response| response.error_code)
}

#[test]
fn application_with_a_new_id_for_each_transaction_outlasts_the_limit() {
    let cluster = quick_groups().brokers(1).set("max.transactional.ids", 9).start();
    cluster.create_topic("out", 1, 1, &[]);
    let open = Bare::start(&cluster, true, 600_000);
    assert_eq!(open.write(0, "kept"), ErrorCode::NONE);
    for id in (0..30).map(|checkpoint| format!("sink-{checkpoint}")) {
        let InitProducerIdResponse { error_code, producer_id, producer_epoch, .. } = init(&cluster, &id);
        assert_eq!(error_code, ErrorCode::NONE, "{id}");
        let end = EndTxnRequest { transactional_id: id.as_str().into(), producer_id, producer_epoch, committed: false };
        assert!(ask(&cluster, (TRANSACTION, &id), 5, &end, |response| response.error_code).error_code.is_ok());
    }
    assert!(cluster.connect(0).call(1, &ListTransactionsRequest::default()).transaction_states.len() <= 9);
    open.end(true).unwrap();
    wait_to_read(&cluster.client(), &["kept"]);
}

#[test]
fn allowances_of_ids_and_groups_stay_the_same_while_a_broker_is_down() {
    let cluster = quick_groups().set("max.transactional.ids", 4).set("max.groups", 4).start();
    cluster.create_topic("orders", 1, 3, &[]);
    let down = coordinator(&cluster, TRANSACTION, "id-0");
    offsets(&cluster, "id-0");
    ["__transaction_state", "__consumer_offsets"].iter().for_each(|topic| drop(cluster.wait_in_sync(topic)));
    cluster.crash(down);
    let ids = || (0..30).map(|number| format!("id-{number}"));
    assert_eq!(ids().filter(|id| init(&cluster, id).error_code.is_ok()).count(), 12);
    assert_eq!(ids().filter(|id| crate::groups::reset(&cluster, id, 0).is_ok()).count(), 12);
}
