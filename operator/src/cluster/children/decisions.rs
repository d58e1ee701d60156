//! Which Services and which StatefulSet a cluster should have, and which of its claims must grow.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kube::ResourceExt;
use paceline_protocol::config::restart_only;
use paceline_protocol::metadata::Configs;
use paceline_resources::names::CLUSTER_LABEL;
use paceline_resources::{BrokerCluster, parse_bytes};
use serde_json::{Value, json};

use crate::cluster::brokers::Readiness;
use crate::cluster::snapshot::Snapshot;
use crate::kubernetes::{Progress, digest, uid};
use crate::objects::network;
use crate::objects::stateful_set::{CONFIG_ANNOTATION, CONTAINER, Inputs, stateful_set};

pub fn is_owned_by(object: &impl ResourceExt, cluster: &BrokerCluster) -> bool {
    object.owner_references().iter().any(|owner| owner.uid == uid(cluster))
}

/// The Services to apply, and those to delete.
pub fn services(snapshot: &Snapshot, cluster: &BrokerCluster, pods: i32) -> (Vec<Value>, Vec<Arc<Service>>) {
    let wanted = network::services(cluster, pods, Readiness::of(snapshot).hides_every_broker());
    let is_wanted = |name: &String| wanted.iter().any(|service| service["metadata"]["name"] == *name);
    let unwanted =
        snapshot.services.iter().filter(|(name, service)| is_owned_by(&***service, cluster) && !is_wanted(name));
    let unwanted = unwanted.map(|(_, service)| service.clone()).collect();
    (wanted, unwanted)
}

fn requested(claim: &PersistentVolumeClaim) -> Option<&str> {
    Some(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

/// `config` is None while the spec's is invalid, which must restart nothing.
pub fn wanted_stateful_set(
    cluster: &BrokerCluster,
    live: Option<&StatefulSet>,
    pods: i32,
    config: Option<&Configs>,
    default_image: &str,
) -> Result<Value, Progress> {
    let live = live.and_then(|set| set.spec.as_ref());
    let live_image = || {
        let containers = &live?.template.spec.as_ref()?.containers;
        containers.iter().find(|container| container.name == CONTAINER)?.image.as_deref()
    };
    let live_digest = || live?.template.metadata.as_ref()?.annotations.as_ref()?.get(CONFIG_ANNOTATION).cloned();
    let Some(config_digest) = config.map(|config| digest(&json!(restart_only(config)))).or_else(live_digest) else {
        return Err(Progress::working("Waiting", "no broker starts until the config is valid"));
    };
    let live_size = live.and_then(|live| requested(live.volume_claim_templates.as_ref()?.first()?));
    let inputs = Inputs {
        pods,
        image: cluster.spec.image.as_deref().or_else(live_image).unwrap_or(default_image),
        config_digest: &config_digest,
        claim_size: live_size.unwrap_or(&cluster.spec.storage.size),
    };
    Ok(stateful_set(cluster, &inputs))
}

pub fn must_grow(claim: &PersistentVolumeClaim, cluster: &BrokerCluster) -> bool {
    let bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let wanted = parse_bytes(&cluster.spec.storage.size);
    let small = requested(claim).and_then(parse_bytes).is_some_and(|bytes| Some(bytes) < wanted);
    claim.labels().get(CLUSTER_LABEL) == Some(&cluster.name_any()) && bound && small
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures;
    use crate::fixtures::{cluster, object};

    #[test]
    fn only_own_services_of_brokers_that_have_left_are_deleted() {
        let mut snapshot = Snapshot::healthy();
        snapshot.services.insert("main-7".into(), Arc::new(object("main-7", json!({}))));
        let (_, unwanted) = services(&snapshot, &cluster(json!({})), 2);
        assert_eq!(Vec::from_iter(unwanted.iter().map(|service| service.name_any())), ["main-2"]);
    }

    #[test]
    fn bootstrap_leads_to_unready_pods_only_while_none_is_ready() {
        let mut snapshot = Snapshot::healthy();
        for id in 0..3 {
            snapshot.make_unready(id);
            let (wanted, _) = services(&snapshot, &cluster(json!({})), 3);
            let bootstrap = wanted.iter().find(|service| service["metadata"]["name"] == "main-bootstrap").unwrap();
            assert_eq!(bootstrap["spec"]["publishNotReadyAddresses"] == true, id == 2);
        }
    }

    #[test]
    fn live_image_and_claim_size_outlast_a_new_operator_and_a_larger_spec() {
        let (live, config) = (fixtures::stateful_set("v1"), Configs::new());
        let chosen = |spec, live| {
            let set = wanted_stateful_set(&cluster(spec), live, 3, Some(&config), "paceline:default").unwrap();
            let image = &set["spec"]["template"]["spec"]["containers"][0]["image"];
            json!([image, set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]])
        };
        assert_eq!(chosen(json!({}), None), json!(["paceline:default", "10Gi"]));
        assert_eq!(chosen(json!({}), Some(&live)), json!(["paceline:live", "1Gi"]));
        assert_eq!(chosen(json!({"image": "paceline:new"}), Some(&live)), json!(["paceline:new", "1Gi"]));
    }

    #[test]
    fn invalid_config_restarts_nothing_and_starts_nothing() {
        let cluster = cluster(json!({}));
        let set = wanted_stateful_set(&cluster, Some(&fixtures::stateful_set("v1")), 3, None, "").unwrap();
        assert_eq!(set["spec"]["template"]["metadata"]["annotations"][CONFIG_ANNOTATION], "live");
        assert!(matches!(wanted_stateful_set(&cluster, None, 3, None, ""), Err(Progress::Working(..))));
    }

    #[test]
    fn only_bound_and_smaller_claims_of_this_cluster_grow() {
        let grows = |owner: &str, phase: &str, size: &str| {
            let spec = json!({"resources": {"requests": {"storage": size}}});
            let claim =
                json!({"metadata": {"labels": {CLUSTER_LABEL: owner}}, "spec": spec, "status": {"phase": phase}});
            must_grow(&object("volume-0-main-0", claim), &cluster(json!({"storage": {"size": "2Gi"}})))
        };
        assert!(grows("main", "Bound", "1Gi"));
        assert!(
            !grows("main", "Bound", "2048Mi") && !grows("main", "Pending", "1Gi") && !grows("other", "Bound", "1Gi")
        );
    }
}
