//! Java, Go and JavaScript applications and Kafka's tools, through a killed leader and a roll.

mod clients;
mod connect;
mod streams;
mod tools;

use std::fmt::Debug;

use paceline_e2e::{Application, Cluster, DEADLINE, wait_within};

use crate::groups::{GROUP, coordinator};

fn wait_to_show<T: PartialEq + Debug>(application: &mut Application, expected: &T, read: impl Fn() -> T) {
    wait_within(2 * DEADLINE, &format!("{expected:?}"), || {
        application.assert_running();
        let found = read();
        if found == *expected { Ok(()) } else { Err(found) }
    });
}

fn write(cluster: &Cluster, topic: &str, lines: impl IntoIterator<Item = String>) {
    let input = String::from_iter(lines.into_iter().map(|line| line + "\n"));
    let arguments = ["-P", "-t", topic, "-K", "=", "-X", "enable.idempotence=true", "-X", "partitioner=murmur2"];
    cluster.kcat(&arguments, &input).ok();
}

/// Kills the leader of `topic` and then the group's coordinator, and restarts each broker in turn. `work` is called just
/// before each fault, so that the application is busy, and `check` after it.
fn disturb(cluster: &Cluster, topic: &str, group: &str, mut work: impl FnMut(), mut check: impl FnMut()) {
    for kills_coordinator in [false, true] {
        let broker = if kills_coordinator { coordinator(cluster, GROUP, group) } else { cluster.leader(topic, 0) };
        work();
        cluster.crash(broker);
        work();
        check();
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    for broker in cluster.brokers() {
        work();
        cluster.terminate(broker);
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    work();
    check();
}
