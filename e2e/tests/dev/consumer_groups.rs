//! Groups by the consumer protocol (KIP-848), with librdkafka.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use paceline_e2e::{Client, Cluster, wait_for, wait_until};
use paceline_wire::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientContext, TopicPartitionList};

use crate::groups::{
    GROUP, ask, coordinator, describe, member, member_reading, next_value, offsets, quick_groups, settle,
};

fn start(partitions: i32) -> (Cluster, Client) {
    let builder = quick_groups().set("group.consumer.heartbeat.interval.ms", 100);
    let cluster = builder.set("group.consumer.assignment.interval.ms", 100).start();
    cluster.create_topic("orders", partitions, 3, &[]);
    let client = cluster.client().with("group.protocol", "consumer");
    (cluster, client)
}

fn described(cluster: &Cluster) -> DescribedConsumerGroup {
    let request = with!(ConsumerGroupDescribeRequest { group_ids: [Str::from("g")] });
    ask(cluster, (GROUP, "g"), 1, &request, |response| response.groups[0].error_code).groups.remove(0)
}

/// Notes every partition that is taken from its consumer.
#[derive(Default)]
struct Revocations(Mutex<Vec<i32>>);

impl ClientContext for Revocations {}

impl ConsumerContext for Revocations {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            self.0.lock().unwrap().extend(indexes(partitions));
        }
    }
}

fn indexes(partitions: &TopicPartitionList) -> BTreeSet<i32> {
    if partitions.count() == 0 {
        BTreeSet::new()
    } else {
        partitions.elements().iter().map(|it| it.partition()).collect()
    }
}

#[test]
fn third_member_moves_four_of_twelve_and_neither_a_failover_nor_a_roll_moves_any() {
    let (cluster, client) = start(12);
    let join = || {
        let config = client.clone().with("group.id", "g").with("auto.offset.reset", "earliest").config();
        let consumer: BaseConsumer<Revocations> = config.create_with_context(Revocations::default()).unwrap();
        consumer.subscribe(&["orders"]).unwrap();
        consumer
    };
    let shares = |members: &[BaseConsumer<Revocations>]| {
        members.iter().for_each(|member| drop(member.poll(Duration::from_millis(10))));
        Vec::from_iter(members.iter().map(|member| indexes(&member.assignment().unwrap())))
    };
    let revoked = |members: &[BaseConsumer<Revocations>]| -> usize {
        members.iter().map(|member| std::mem::take(&mut *member.context().0.lock().unwrap()).len()).sum()
    };
    let mut members = vec![join(), join()];
    wait_until("six each", || shares(&members).iter().all(|share| share.len() == 6));
    revoked(&members);

    members.push(join());
    wait_until("four each", || shares(&members).iter().all(|share| share.len() == 4));
    let (before, epoch) = (shares(&members), described(&cluster).group_epoch);
    assert_eq!((revoked(&members), before.iter().flatten().collect::<BTreeSet<_>>().len()), (4, 12));

    let commit_through_the_coordinator = || {
        for (member, share) in members.iter().zip(&before) {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset("orders", *share.first().unwrap(), rdkafka::Offset::Offset(0)).unwrap();
            wait_for("a commit", || (shares(&members), member.commit(&list, CommitMode::Sync)).1);
        }
    };
    let killed = coordinator(&cluster, GROUP, "g");
    cluster.crash(killed);
    commit_through_the_coordinator();
    cluster.revive(killed);
    for broker in cluster.brokers() {
        cluster.wait_healthy();
        cluster.terminate(broker);
        commit_through_the_coordinator();
        cluster.revive(broker);
    }
    assert_eq!((shares(&members), revoked(&members), described(&cluster).group_epoch), (before, 0, epoch));

    cluster.wait_healthy();
    let listed: serde_json::Value = wait_for("the group", || cluster.cli(&["groups", "g", "-o", "json"]).json());
    assert_eq!(
        (&listed["protocol"], &listed["state"], &listed["members"]),
        (&"consumer".into(), &"Stable".into(), &3.into())
    );
    assert_eq!(listed["partitions"][0]["client"], "rdkafka");
}

#[test]
fn group_changes_its_protocol_both_ways_while_its_members_read() {
    for strategy in ["cooperative-sticky", "range"] {
        let (cluster, modern) = start(6);
        let classic = cluster.client().with("partition.assignment.strategy", strategy);
        cluster.client().produce("orders", 0, ["a"]).unwrap();
        let first = member(&classic, "g");
        assert_eq!(next_value(&first), "a");
        first.commit_consumer_state(CommitMode::Sync).unwrap();

        let (second, third) = (member(&modern, "g"), member(&classic, "g"));
        settle(&[&first, &second, &third], 2);
        let kinds = Vec::from_iter(described(&cluster).members.iter().map(|member| member.member_type));
        assert_eq!((kinds.len(), kinds.iter().sum::<i8>()), (3, 1));

        drop(second);
        settle(&[&first, &third], 3);
        wait_until("a classic group", || {
            settle(&[&first, &third], 3);
            describe(&cluster, "g").protocol_data == strategy
        });
        assert_eq!(offsets(&cluster, "g"), [1]);
    }
}

#[test]
fn expression_follows_new_topics_and_range_keeps_their_partitions_together() {
    let (cluster, client) = start(2);
    let client = client.with("group.remote.assignor", "range");
    let members =
        ["a", "b"].map(|instance| member_reading(&client.clone().with("group.instance.id", instance), "g", "^ord.*"));
    settle(&[&members[0], &members[1]], 1);
    cluster.create_topic("other", 2, 3, &[]);
    cluster.create_topic("ordered", 2, 3, &[]);
    for (index, member) in (0..).zip(&members) {
        wait_for("both topics", || {
            member.poll(Duration::from_millis(10));
            let own = BTreeSet::from_iter(member.assignment().unwrap().to_topic_map().into_keys());
            if own == ["orders", "ordered"].map(|name| (name.to_owned(), index)).into() { Ok(()) } else { Err(own) }
        });
    }
    assert_eq!(described(&cluster).assignor_name, "range");
}

#[test]
fn group_config_sets_the_session_after_which_a_silent_member_loses_its_partitions() {
    let builder = quick_groups().set("group.consumer.min.session.timeout.ms", 100);
    let mut cluster = builder.set("group.consumer.min.heartbeat.interval.ms", 10).brokers(1).start();
    cluster.create_topic("orders", 2, 1, &[]);
    let configs = [("consumer.session.timeout.ms", "3000"), ("consumer.heartbeat.interval.ms", "77")];
    let configs = configs.map(|(name, value)| with!(AlterableConfig { name: name, value: Str::from(value) }));
    let resources = [with!(AlterConfigsResource { resource_type: 32_i8, resource_name: "g", configs: configs })];
    let altered = cluster.connect(0).call(2, &with!(AlterConfigsRequest { resources: resources }));
    assert_eq!(altered.responses[0].error_code, ErrorCode::NONE);
    cluster.stop();
    cluster.resume();

    let join = with!(ConsumerGroupHeartbeatRequest {
        group_id: "g",
        member_id: "silent",
        rebalance_timeout_ms: i32::MAX,
        subscribed_topic_names: vec![Str::from("orders")],
        topic_partitions: Vec::new(),
    });
    let joined = ask(&cluster, (GROUP, "g"), 1, &join, |response| response.error_code);
    assert_eq!(
        (joined.heartbeat_interval_ms, joined.assignment.unwrap().topic_partitions[0].partitions.len()),
        (77, 2)
    );
    settle(&[&member(&cluster.client().with("group.protocol", "consumer"), "g")], 2);
}
