//! Labels and annotations that programs outside the operator rely on.

/// On everything that belongs to a cluster. Its value is the `BrokerCluster`'s name.
pub const CLUSTER_LABEL: &str = "paceline.dev/cluster";

/// On a `BrokerCluster`'s Lease: the namespace of the operator pod that `spec.holderIdentity` names.
pub const OPERATOR_NAMESPACE_ANNOTATION: &str = "paceline.dev/operator-namespace";

/// On a `BrokerCluster`'s Lease: the port on that pod's loopback address that serves this cluster's admin calls.
pub const ADMIN_PORT_ANNOTATION: &str = "paceline.dev/admin-port";

/// On a broker's claim, with the value `true`: the broker is to get new volumes.
pub const REPLACE_ANNOTATION: &str = "paceline.dev/replace";

/// The name of the claim of a broker's volume.
pub fn claim(cluster: &str, broker: i32, slot: i32) -> String {
    format!("volume-{slot}-{cluster}-{broker}")
}

/// The Lease, in the cluster's namespace, whose holder runs the cluster's controller.
pub fn controller_lease(cluster: &str) -> String {
    format!("{cluster}-controller")
}
