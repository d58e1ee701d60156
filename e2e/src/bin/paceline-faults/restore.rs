//! The last check of a run with an object store: a cluster that is restored from it holds the same.

use std::collections::BTreeMap;

use paceline_e2e::{Client, Cluster, paceline, run};

use crate::hosts::Hosts;
use crate::load::COMPACTED;

/// Each replica compacts in its own time, so only the live keys can be compared.
fn live_keys(client: &Client, topic: &str) -> BTreeMap<Option<Vec<u8>>, Option<Vec<u8>>> {
    let mut keys = BTreeMap::from_iter(client.read_all(topic).into_iter().map(|record| (record.key, record.value)));
    keys.retain(|_, value| value.is_some());
    keys
}

/// Nothing may be writing. Returns how many records it has compared.
pub fn check(hosts: &Hosts, url: &str) -> usize {
    run(paceline(&["backup", "--wait", "--dev"]).arg(hosts.network.folder)).ok();
    let restored = Cluster::builder().object_store(&*format!("{url}-restored")).restore(url).start();
    let (old, new, mut count) = (hosts.client(), restored.client(), 0);
    for topic in hosts.topics().iter().map(|detail| &detail.topic.name).filter(|name| !name.starts_with("__")) {
        if COMPACTED.contains(&topic.as_str()) {
            assert!(live_keys(&old, topic) == live_keys(&new, topic), "the restored {topic} has other keys");
        } else {
            let records = old.read_all(topic);
            assert!(records == new.read_all(topic), "the restored {topic} has other records");
            count += records.len();
        }
    }
    count
}
