//! What the controller is told of the spec and the nodes.

use std::collections::BTreeMap;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, Reason, Refusal};
use paceline_protocol::config::{self, Level};
use paceline_protocol::metadata::{Configs, Policy};
use paceline_resources::latest::{BrokerCluster, ListenerAuthentication};

use super::brokers;
use super::findings::Findings;
use super::snapshot::Snapshot;
use crate::kubernetes::Progress;

/// The spec's config, unless it is invalid.
pub fn check_config(cluster: &BrokerCluster, findings: &mut Findings) -> Option<Configs> {
    let checked = cluster.spec.config.to_configs().map_err(|error| error.to_string()).and_then(|config| {
        findings.warnings.extend(config::validate(Level::Cluster, &config).map_err(|error| error.to_string())?);
        Ok(config)
    });
    checked.map_err(|cause| findings.obstacles.push(Progress::stalled("InvalidConfig", cause))).ok()
}

/// None if the controller knows it all. While the config is invalid, the live one stays.
pub fn command(snapshot: &Snapshot, cluster: &BrokerCluster, config: Option<Configs>) -> Option<Command> {
    let spec = &cluster.spec;
    let policy = Policy {
        brokers: spec.replicas.try_into().ok(),
        demoted: spec.demoted.iter().copied().map(BrokerId).collect(),
        evacuated: spec.evacuated.iter().copied().map(BrokerId).collect(),
        cordoned: brokers::cordoned(snapshot),
        rebalance_on_scale_up: spec.scaling.rebalance,
        throttle: spec.scaling.throttle.bytes().or(Policy::default().throttle),
        restore: spec.restore.as_ref().map(|restore| restore.url.clone()),
        ..Policy::default()
    };
    let live = snapshot.metadata().map(|metadata| &metadata.cluster);
    let config = config.or_else(|| Some(live?.config.clone()))?;
    let is_known = live.is_some_and(|live| live.config == config && live.policy == policy);
    (!is_known).then_some(Command::Configure { config, policy })
}

pub fn note_refusal(snapshot: &Snapshot, refusal: &Refusal, findings: &mut Findings) {
    match refusal.reason {
        // The status says what a controller that is not active waits for.
        Reason::Unavailable if snapshot.metadata().is_none() => {}
        Reason::Unavailable => drop(findings.note::<()>(Err(Progress::working("Configuring", refusal)))),
        _ => findings.obstacles.push(Progress::stalled("InvalidConfig", refusal)),
    }
}

pub fn note_tenants_refusal(snapshot: &Snapshot, refusal: &Refusal, findings: &mut Findings) {
    if snapshot.metadata().is_some() {
        findings.note::<()>(Err(Progress::working("Configuring", format!("cannot set the tenants: {refusal}"))));
    }
}

/// A listener with no keys admits nobody. One with old keys works until its issuer changes them.
pub fn note_issuers(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    failures: &BTreeMap<String, String>,
    findings: &mut Findings,
) {
    let Some(metadata) = snapshot.metadata() else { return };
    for listener in cluster.spec.listeners.iter().filter(|it| it.authentication == ListenerAuthentication::OAuth) {
        let name = &listener.name;
        match (metadata.declared.issuers.contains_key(name), failures.get(name)) {
            (true, None) => {}
            (true, Some(cause)) => findings.warnings.push(format!("listener {name} keeps its last keys: {cause}")),
            (false, cause) => {
                let cause = cause.map_or("they are being fetched", String::as_str);
                let message = format!("listener {name} has no keys to check tokens with: {cause}");
                findings.obstacles.push(Progress::working("WaitingForIssuer", message));
            }
        }
        if !listener.tls {
            findings.warnings.push(format!("tokens travel in the clear to listener {name}; set tls: true"));
        }
        let source = listener.oauth.as_ref().and_then(|oauth| oauth.jwks_uri.as_ref().or(oauth.issuer.as_ref()));
        if source.is_some_and(|url| url.starts_with("http:")) {
            findings
                .warnings
                .push(format!("the keys of listener {name} come without TLS, and could be forged on the way"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::cluster;
    use crate::reconciler::Pass;

    #[test]
    fn controller_is_told_only_of_a_difference() {
        let mut snapshot = Snapshot::healthy();
        assert_eq!(command(&snapshot, &cluster(json!({})), Some(Configs::new())), None);
        snapshot.take_over();
        assert!(command(&snapshot, &cluster(json!({})), Some(Configs::new())).is_some());
    }

    #[test]
    fn invalid_config_leaves_the_live_one_and_does_not_hold_up_the_policy() {
        let cluster = cluster(json!({"config": {"num.partitions": "many"}, "demoted": [1]}));
        let (mut snapshot, mut findings) = (Snapshot::healthy(), Findings::default());
        assert_eq!(check_config(&cluster, &mut findings), None);
        assert!(matches!(&findings.obstacles[..], [Progress::Stalled(_, cause)] if cause.contains("num.partitions")));

        let config = Configs::from([("num.partitions".into(), "6".into())]);
        snapshot.metadata_mut().cluster.config = config.clone();
        let policy = Policy { brokers: Some(3), demoted: [BrokerId(1)].into(), ..Policy::default() };
        assert_eq!(command(&snapshot, &cluster, None), Some(Command::Configure { config, policy }));
        snapshot.take_over();
        assert_eq!(command(&snapshot, &cluster, None), None);
    }

    #[test]
    fn refusal_stalls_only_if_the_config_is_at_fault() {
        let noted = |snapshot: &Snapshot, reason: Reason| {
            let mut findings = Findings::default();
            note_refusal(snapshot, &reason.because("no"), &mut findings);
            (findings.obstacles.pop(), findings.pass)
        };
        let mut snapshot = Snapshot::healthy();
        assert_eq!(noted(&snapshot, Reason::Policy), (Some(Progress::stalled("InvalidConfig", "no")), Pass::Settled));
        assert_eq!(noted(&snapshot, Reason::Unavailable), (Some(Progress::working("Configuring", "no")), Pass::Failed));
        snapshot.take_over();
        assert_eq!(noted(&snapshot, Reason::Unavailable), (None, Pass::Settled));
    }
}
