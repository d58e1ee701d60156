//! Transactions on a filesystem that fills up or loses power.

use paceline_e2e::{DEADLINE, wait_until};
use paceline_wire::*;
use rdkafka::producer::Producer;

use super::{Bare, begin_with, producer, wait_to_read};
use crate::disks::mount::Mount;
use crate::groups::quick_groups;

#[test]
fn commits_get_their_markers_after_a_full_disk_made_the_coordinator_reload() {
    let mut cluster = quick_groups().brokers(1).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic("out", 1, 1, &[]);
    let job = producer(&cluster.client()).unwrap();
    let commit = |value| {
        begin_with(&job, value);
        job.commit_transaction(DEADLINE).unwrap();
    };
    ["a", "b", "c"].into_iter().for_each(commit);
    wait_to_read(&cluster.client(), &["a", "b", "c"]);

    let ballast = mount.fill(0);
    // Its hash puts it with the job's coordinator. Each start appends a record, until one is refused.
    let transactional_id = Some("job-c".into());
    let neighbour = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 1000, ..Default::default() };
    wait_until("the coordinator to resign", || {
        cluster.connect(0).call(4, &neighbour).error_code == ErrorCode::NOT_COORDINATOR
    });
    std::fs::remove_file(ballast).unwrap();
    ["d", "e"].into_iter().for_each(commit);
    wait_to_read(&cluster.client(), &["a", "b", "c", "d", "e"]);
}

#[test]
fn transaction_on_a_synced_topic_can_be_committed_after_a_power_cut() {
    let mut cluster = quick_groups().brokers(1).prepare();
    let Some(mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    Bare::start(&cluster, true, 600_000);
    cluster.create_topic("out", 1, 1, &[("flush.messages", "1")]);
    let producer = Bare::start(&cluster, true, 600_000);
    assert_eq!(producer.write(0, "before"), ErrorCode::NONE);
    cluster.crash(0);
    mount.cut_power();
    cluster.revive(0);
    assert_eq!(producer.write(1, "after"), ErrorCode::NONE);
    producer.end(true).unwrap();
    wait_to_read(&cluster.client(), &["before", "after"]);
}
