//! Which Services and which StatefulSet a cluster should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use paceline_protocol::config::restart_only;
use paceline_protocol::metadata::Configs;
use paceline_resources::latest::BrokerCluster;
use serde_json::{Value, json};

use crate::cluster::brokers::Readiness;
use crate::cluster::snapshot::Snapshot;
use crate::cluster::storage::{claim_template, class, requested};
use crate::kubernetes::{Progress, digest, uid};
use crate::objects::network;
use crate::objects::stateful_set::{
    CONFIG_ANNOTATION, Inputs, USER, advertised_namespace, broker_container, stateful_set,
};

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

/// The first user and group that OpenShift allows in a namespace with these annotations.
pub fn prescribed_user(annotations: &BTreeMap<String, String>) -> Option<(i64, i64)> {
    let first = |key: &str| annotations.get(key)?.split(['/', '-']).next()?.parse().ok();
    let user = first("openshift.io/sa.scc.uid-range")?;
    Some((user, first("openshift.io/sa.scc.supplemental-groups").unwrap_or(user)))
}

/// Pods that were restored from another namespace. They would give out the addresses of the brokers there.
pub fn foreign_pods(snapshot: &Snapshot, set: &StatefulSet) -> Vec<Arc<Pod>> {
    let wanted = set.spec.as_ref().and_then(|spec| advertised_namespace(spec.template.spec.as_ref()?));
    let is_foreign = |pod: &&Arc<Pod>| {
        let own = pod.metadata.namespace.as_deref();
        wanted == own && pod.spec.as_ref().and_then(advertised_namespace).is_some_and(|named| Some(named) != own)
    };
    snapshot.pods.values().filter(is_foreign).filter(|pod| pod.metadata.deletion_timestamp.is_none()).cloned().collect()
}

/// What the StatefulSet depends on, besides the spec and the snapshot.
pub struct Surroundings<'a> {
    pub pods: i32,
    /// None while the spec's is invalid, which must restart nothing.
    pub config: Option<&'a Configs>,
    pub default_image: &'a str,
    pub prescribed_user: Option<(i64, i64)>,
}

pub fn wanted_stateful_set(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    given: &Surroundings,
) -> Result<Value, Progress> {
    let set = snapshot.stateful_set.as_deref();
    // While the StatefulSet is made again for new claim templates, its pods stand in for it.
    let template =
        set.and_then(|set| set.spec.as_ref()).map(|spec| (spec.template.metadata.as_ref(), &spec.template.spec));
    let live = template.or_else(|| snapshot.pods.values().next().map(|pod| (Some(&pod.metadata), &pod.spec)));
    let live_pod = live.and_then(|(_, spec)| spec.as_ref());
    let live_container = live_pod.and_then(broker_container);
    let live_digest = || live?.0?.annotations.as_ref()?.get(CONFIG_ANNOTATION).cloned();
    let Some(config_digest) = given.config.map(|config| digest(&json!(restart_only(config)))).or_else(live_digest)
    else {
        return Err(Progress::working("Waiting", "no broker starts until the config is valid"));
    };
    // Brokers that run as our own user have been allowed to, and their files are that user's.
    let has_formed = cluster.status.as_ref().is_some_and(|status| status.cluster_id.is_some());
    let keeps_user = has_formed && live_pod.and_then(|pod| pod.security_context.as_ref()?.run_as_user) == Some(USER);
    let (user, group) = given.prescribed_user.filter(|_| !keeps_user).unwrap_or((USER, USER));
    let headless = snapshot.services.get(&format!("{}-brokers", cluster.name_any()));
    let family = headless.and_then(|service| service.spec.as_ref()?.ip_families.as_ref()?.first());
    let binds_ipv6 =
        || live_container.and_then(|it| it.args.as_ref()).is_some_and(|all| all.contains(&"--bind=::".into()));
    let inputs = Inputs {
        pods: given.pods,
        image: cluster
            .spec
            .image
            .as_deref()
            .or_else(|| live_container?.image.as_deref())
            .unwrap_or(given.default_image),
        config_digest: &config_digest,
        claim_size: set.and_then(claim_template).and_then(requested).unwrap_or(&cluster.spec.storage.size),
        user,
        group,
        ipv6: family.map_or_else(binds_ipv6, |family| family == "IPv6"),
    };
    let mut wanted = stateful_set(cluster, &inputs);
    if let Some(spec) = set.and_then(|set| set.spec.as_ref()) {
        let classes = spec.volume_claim_templates.iter().flatten().map(class);
        let templates = wanted["spec"]["volumeClaimTemplates"].as_array_mut().into_iter().flatten();
        for (spec, class) in templates.filter_map(|template| template["spec"].as_object_mut()).zip(classes) {
            spec.remove("storageClassName");
            spec.extend(class.map(|class| ("storageClassName".to_owned(), json!(class))));
        }
    }
    Ok(wanted)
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

    fn wanted(snapshot: &Snapshot, spec: Value, config: Option<&Configs>) -> Result<Value, Progress> {
        let annotations = [("openshift.io/sa.scc.uid-range".into(), "1000650000/10000".into())].into();
        let prescribed_user = prescribed_user(&annotations);
        let given = Surroundings { pods: 3, config, default_image: "paceline:default", prescribed_user };
        wanted_stateful_set(snapshot, &cluster(spec), &given).map(|mut set| set["spec"].take())
    }

    fn uninstalled() -> Snapshot {
        Snapshot { stateful_set: None, pods: BTreeMap::new(), ..Snapshot::healthy() }
    }

    #[test]
    fn live_image_and_claim_size_outlast_a_new_operator_and_a_larger_spec() {
        let chosen = |spec, snapshot: &Snapshot| {
            let set = wanted(snapshot, spec, Some(&Configs::new())).unwrap();
            let image = &set["template"]["spec"]["containers"][0]["image"];
            json!([image, set["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]])
        };
        let mut snapshot = Snapshot::healthy();
        assert_eq!(chosen(json!({}), &uninstalled()), json!(["paceline:default", "10Gi"]));
        assert_eq!(chosen(json!({}), &snapshot), json!(["paceline:live", "1Gi"]));
        assert_eq!(chosen(json!({"image": "paceline:new"}), &snapshot), json!(["paceline:new", "1Gi"]));
        snapshot.pod_mut(0).spec = snapshot.stateful_set.take().unwrap().spec.clone().unwrap().template.spec;
        assert_eq!(chosen(json!({}), &snapshot), json!(["paceline:live", "10Gi"]));
    }

    #[test]
    fn invalid_config_restarts_nothing_and_starts_nothing() {
        let set = wanted(&Snapshot::healthy(), json!({}), None).unwrap();
        assert_eq!(set["template"]["metadata"]["annotations"][CONFIG_ANNOTATION], "live");
        assert!(matches!(wanted(&uninstalled(), json!({}), None), Err(Progress::Working(..))));
    }

    #[test]
    fn new_pods_suit_the_namespaces_users_and_the_services_addresses() {
        let mut snapshot = uninstalled();
        let headless = object("main-brokers", json!({"spec": {"ipFamilies": ["IPv6"]}}));
        snapshot.services.insert("main-brokers".into(), Arc::new(headless));
        let pod = wanted(&snapshot, json!({}), Some(&Configs::new())).unwrap()["template"]["spec"].take();
        assert_eq!(
            json!([pod["securityContext"]["fsGroup"], pod["containers"][0]["args"][2]]),
            json!([1000650000, "--bind=::"])
        );

        let mut set = fixtures::stateful_set("v1");
        let context = serde_json::from_value(json!({"runAsUser": USER})).unwrap();
        set.spec.as_mut().unwrap().template.spec.as_mut().unwrap().security_context = context;
        snapshot.stateful_set = Some(Arc::new(set));
        let set = wanted(&snapshot, json!({}), Some(&Configs::new())).unwrap();
        assert_eq!(set["template"]["spec"]["securityContext"]["runAsUser"], USER);
    }
}
