//! Keeps the objects that the operator owns as they should be, by server-side apply.

use std::collections::HashMap;
use std::sync::Arc;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{ApiError, Cache, MANAGER, Namespaced, Parsed, call};

/// A short name for a value, which is the same in every release.
pub fn digest(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let hash = ring::digest::digest(&ring::digest::SHA256, value.to_string().as_bytes());
    hash.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// Applies and deletes objects in one namespace.
pub struct Children {
    client: Client,
    namespace: String,
    /// By kind and name: what was last applied, and the resource version that came of it.
    applied: HashMap<(String, String), (Value, Option<String>)>,
}

impl Children {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.to_owned(), applied: HashMap::new() }
    }

    /// Applies `wanted` if it is new, or if someone changed one of its fields. Returns the live object.
    pub async fn apply<K: Namespaced>(&mut self, cache: &Cache<K>, mut wanted: Value) -> Result<Arc<K>, ApiError> {
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        wanted["apiVersion"] = json!(K::api_version(&()));
        wanted["kind"] = json!(K::kind(&()));
        let key = (K::kind(&()).into_owned(), name.clone());
        let live = cache.get(&self.namespace, &name);
        if let (Some(live), Some((applied, version))) = (&live, self.applied.get(&key))
            && *applied == wanted
            && (*version == live.meta().resource_version || contains(&json!(**live), &wanted))
        {
            return Ok(live.clone());
        }
        let api = Api::<K>::namespaced(self.client.clone(), &self.namespace);
        if live.is_none() {
            // What is wanted depends on the live object, as the brokers' image does.
            if let Some(unreadable) = cache.get_unreadable(&self.namespace, &name) {
                let message = format!("{} {name} cannot be read: {}", K::kind(&()), unreadable.cause);
                return Err(ApiError::Refused { code: 422, message });
            }
            refuse_foreign(&api, &name, &wanted).await?;
        }
        let object = call(api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&wanted))).await?;
        self.applied.insert(key, (wanted, object.resource_version()));
        Ok(cache.written(live.as_ref(), object))
    }

    /// Deletes this very object, and not a later one of its name.
    pub async fn delete<K: Namespaced>(&mut self, object: &K) -> Result<(), ApiError> {
        self.delete_with(object, DeleteParams::default()).await
    }

    pub async fn delete_with<K: Namespaced>(&mut self, object: &K, mut how: DeleteParams) -> Result<(), ApiError> {
        let api = Api::<Parsed<K>>::namespaced(self.client.clone(), &self.namespace);
        how.preconditions.get_or_insert(Preconditions::default()).uid = object.uid();
        self.applied.remove(&(K::kind(&()).into_owned(), object.name_any()));
        match call(api.delete(&object.name_any(), &how)).await {
            Err(error) if !error.has_code(404) && !error.has_code(409) => Err(error),
            _ => Ok(()),
        }
    }
}

/// The caches hold only objects with our label, so a name that they lack may be someone else's.
async fn refuse_foreign<K: Namespaced>(api: &Api<K>, name: &str, wanted: &Value) -> Result<(), ApiError> {
    let label = paceline_resources::names::CLUSTER_LABEL;
    let named = kube::api::ListParams::default().fields(&format!("metadata.name={name}"));
    let found = call(api.list_metadata(&named)).await?;
    match found.items.first() {
        Some(other) if json!(other.labels().get(label)) != wanted["metadata"]["labels"][label] => {
            let message = format!("{} {name} exists and is not this cluster's", K::kind(&()));
            Err(ApiError::Refused { code: 422, message })
        }
        _ => Ok(()),
    }
}

/// Whether `live` has every field of `wanted`. The API server adds defaults and drops what is empty.
fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, value)| contains(&live[name], value)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| contains(&live[index], item)),
        Value::Null => true,
        Value::Bool(false) => live != true,
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_no_drift_but_edits_are() {
        let wanted = json!({"spec": {"ports": [{"port": 1}], "paused": false, "labels": {}}});
        assert!(contains(&json!({"spec": {"ports": [{"port": 1, "protocol": "TCP"}]}, "status": {}}), &wanted));
        assert!(!contains(&json!({"spec": {"ports": [{"port": 2}]}}), &wanted));
        assert!(!contains(&json!({"spec": {"ports": []}}), &wanted));
    }
}
