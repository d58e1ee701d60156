//! Scenarios too long or too heavy for every run. Each prints its figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use paceline_driver::CommitResult;
use paceline_e2e::{Workload, metric, wait_within};
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{Partition, Replica, Topic};
use paceline_protocol::{BrokerId, PartitionId, TopicId};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, holds, resource, text};
use crate::nodes::signal;
use crate::rolls::{Load, wait_rolled};
use crate::spine::cut_power;
use crate::store::Writer;

pub fn thousand_topics_become_ready(kube: &Kube) {
    let started = Instant::now();
    let create = |index: usize| {
        let mut topic =
            resource("Topic", &format!("many-{index}"), json!({"partitions": 1, "deletionPolicy": "Delete"}));
        topic["metadata"]["labels"] = json!({"many": "true"});
        let request = http::Request::post(kube.url("topics")).header("content-type", "application/json");
        kube.client.request::<Value>(request.body(topic.to_string().into()).unwrap())
    };
    kube.runtime.block_on(
        stream::iter(0..1000).map(create).buffer_unordered(8).for_each(|created| async { drop(created.unwrap()) }),
    );
    kube.wait_ready("topics/many-999");
    wait_within(PATIENCE, "every Topic", || {
        let ready = kube.list("topics", "many").iter().filter(|topic| holds(topic, "Ready")).count();
        if ready == 1000 { Ok(()) } else { Err(ready) }
    });
    println!("    1,000 Topics were Ready {:.1?} after the first was created", started.elapsed());
    // Long enough for a pass over every Topic, and for the work of creating them to end.
    std::thread::sleep(Duration::from_secs(20));
    let operator = kube.active_operator();
    let memory =
        kube.kubectl(&["exec", text(&operator["metadata"]["name"]), "--", "grep", "VmRSS", "/proc/1/status"]).ok();
    println!("    the active operator's {}", memory.split_whitespace().collect::<Vec<_>>().join(" "));

    kube.kubectl(&["delete", "--raw", &kube.url("topics?labelSelector=many")]).ok();
    wait_within(PATIENCE, "the topics to go", || {
        if kube.cli(&["topics"]).ok().contains("many-") { Err(()) } else { Ok(()) }
    });
}

pub fn state_of_a_hundred_thousand_partitions_fits(kube: &Kube) {
    let partition = |_| {
        let brokers = fastrand::choose_multiple(0..100, 3).into_iter().map(BrokerId);
        let replicas = brokers.clone().map(|broker| Replica { broker, ..Replica::default() }).collect();
        Partition {
            replicas,
            leader: brokers.clone().next(),
            isr: brokers.collect(),
            min_isr: 2,
            ..Partition::default()
        }
    };
    let topic = |index| {
        let (id, name) = (TopicId(fastrand::u128(..)), format!("topic-{index}").into());
        Change::CreateTopic(Arc::new(Topic {
            id,
            name,
            partitions: (0..100).map(partition).collect(),
            ..Topic::default()
        }))
    };
    let mut writer = Writer::load(kube, "large", 1);
    let topics = (0..1000).map(topic).collect();
    let started = Instant::now();
    assert_eq!(writer.commit(topics), CommitResult::Committed);
    let chunks = kube.list("secrets", "paceline.dev/cluster=large,paceline.dev/state=chunk").len();
    println!("    a snapshot took {:.1?} and {chunks} chunks", started.elapsed());

    let without = |(id, partition): (PartitionId, &Partition)| {
        let mut partition = partition.clone();
        partition.isr.retain(|broker| broker.0 != 0);
        partition.leader = partition.isr.first().copied();
        Change::Partition(id, partition)
    };
    let affected = writer.state.partitions().filter(|(_, partition)| partition.isr.contains(&BrokerId(0)));
    let failover: Vec<_> = affected.map(without).collect();
    let (count, started) = (failover.len(), Instant::now());
    assert_eq!(writer.commit(failover), CommitResult::Committed);
    println!("    one broker's failure, {count} partitions, took {:.1?} to commit", started.elapsed());
    let started = Instant::now();
    assert!(Writer::load(kube, "large", 2).state == writer.state);
    println!("    loading it took {:.1?}", started.elapsed());
}

pub fn one_operator_serves_clusters_in_every_namespace(kube: &Kube) {
    let [named, other] = ["named", "other"].map(|name| kube.in_namespace(&format!("{}-{name}", kube.namespace)));
    for tenant in [&named, &other] {
        tenant.create_namespace();
        tenant.apply(&[resource("BrokerCluster", "main", json!({"replicas": 1}))]).ok();
    }
    kube.helm("upgrade", json!({"watch": {"namespaces": [kube.namespace, named.namespace]}})).ok();
    named.wait_ready("brokerclusters/main");
    assert_eq!(other.get("brokerclusters/main")["status"]["observedGeneration"], -1);
    kube.helm("upgrade", json!({"watch": {"allNamespaces": true}})).ok();
    other.wait_ready("brokerclusters/main");
    other.cli(&["status"]).ok();
    named.delete_namespace();
    other.delete_namespace();
    kube.wait_healthy();
}

/// `PACELINE_SOAK_ROUNDS` sets how often.
pub fn rolls_and_power_cuts_take_turns(kube: &Kube) {
    for round in 0..std::env::var("PACELINE_SOAK_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap()) {
        let (load, before) = (Load::start(kube, &format!("soak-{round}")), kube.broker_uids());
        kube.kubectl(&["rollout", "restart", "statefulset/main"]).ok();
        wait_rolled(kube, &before);
        assert_eq!(load.finish("roll"), [1, 1, 1]);
        let topic = format!("soak-{round}");
        kube.topic(&topic, 6);
        let workload = Workload::start(&kube.kafka(), &topic);
        cut_power(kube, &workload, &(round % 3 + 1).to_string());
        workload.finish();
    }
}

pub fn ten_thousand_partitions_fail_over(kube: &Kube) {
    kube.topic("wide", 10_000);
    kube.wait_healthy();
    let kafka = paceline_e2e::Client::new(&format!("main-0.{}.svc:9092", kube.namespace));
    let wait_until_led_by = |brokers: &[i32]| {
        wait_within(PATIENCE, "leaders", || {
            let partitions = kafka.partitions("wide").unwrap_or_default();
            let led = partitions.iter().filter(|one| one.leader.is_some_and(|id| brokers.contains(&id))).count();
            if led == 10_000 { Ok(()) } else { Err(led) }
        });
    };
    let writes = || {
        let page = kube.kubectl(&["get", "--raw", "/metrics"]).ok();
        let count = |verb| metric(&page, "apiserver_request_total", &["resource=\"secrets\"", verb]).unwrap_or(0.0);
        count("verb=\"PUT\"") + count("verb=\"POST\"")
    };
    wait_until_led_by(&[0, 1, 2]);
    let (pod, before) = (kube.get("pods/main-1"), writes());
    signal(&pod, "SIGKILL");
    let killed = Instant::now();
    wait_until_led_by(&[0, 2]);
    let took = killed.elapsed();
    println!("    a client saw new leaders {took:.1?} after the kill; the store took {} writes", writes() - before);
    kube.wait_healthy();
}
