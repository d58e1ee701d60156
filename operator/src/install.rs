//! What the chart's Job does before Helm installs or upgrades a release.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{Patch, PatchParams};
use paceline_resources::latest::BrokerCluster;
use serde_json::{Value, json};

use crate::kubernetes::{MANAGER, call_within};
use crate::operator::{OperatorError, connect};

const DEADLINE: Duration = Duration::from_secs(60);

/// Creates or upgrades the CustomResourceDefinitions, with `manager` as the only owner of their fields.
///
/// `scale` names a cluster and its new number of brokers. Helm can then apply that number, though it does not own it.
pub async fn install_crds(manager: &str, scale: Option<(String, i32)>) -> Result<(), OperatorError> {
    let client = connect().await?;
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for definition in paceline_resources::definitions() {
        let name = definition["metadata"]["name"].as_str().unwrap_or_default();
        let apply = async |manager: &str, fields: &Value| {
            let (parameters, patch) = (PatchParams::apply(manager).force(), Patch::Apply(fields));
            let applied = call_within(DEADLINE, api.patch(name, &parameters, &patch)).await;
            applied.map_err(|error| OperatorError::Api(format!("apply the CRD {name}"), error))
        };
        apply(manager, &definition).await?;
        if manager != MANAGER {
            let (version, kind) = (&definition["apiVersion"], &definition["kind"]);
            apply(MANAGER, &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})).await?;
        }
        tracing::info!("applied the CRD {name}");
    }
    if let Some((name, replicas)) = scale {
        let api = Api::<BrokerCluster>::default_namespaced(client);
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scaled = call_within(DEADLINE, api.patch_scale(&name, &PatchParams::default(), &patch)).await;
        scaled.map_err(|error| OperatorError::Api(format!("scale BrokerCluster {name}"), error))?;
    }
    Ok(())
}
