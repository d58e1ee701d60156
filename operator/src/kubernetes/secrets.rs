//! Reads and writes the content of Secrets, and reads each again only when its version has changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube::{Api, Client, ResourceExt};
use paceline_resources::names::CLUSTER_LABEL;
use paceline_rpc::Credentials;
use serde_json::Value;

use super::{ApiError, Cache, call};

/// A Secret's values. Those that are not text are left out.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretData(pub BTreeMap<String, String>);

impl SecretData {
    pub fn text(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }

    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.0.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn credentials(&self) -> Credentials {
        Credentials { authorities: self.text("ca.crt"), certificate: self.text("tls.crt"), key: self.text("tls.key") }
    }

    pub fn with_credentials(self, credentials: &Credentials) -> Self {
        self.with("ca.crt", &credentials.authorities)
            .with("tls.crt", &credentials.certificate)
            .with("tls.key", &credentials.key)
    }
}

/// The Secrets of one namespace.
pub struct Secrets {
    api: Api<Secret>,
    namespace: String,
    versions: Arc<Cache<PartialObjectMeta<Secret>>>,
    read: HashMap<String, (ObjectMeta, SecretData)>,
}

impl Secrets {
    pub fn new(client: Client, namespace: &str, versions: Arc<Cache<PartialObjectMeta<Secret>>>) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            namespace: namespace.to_owned(),
            versions,
            read: HashMap::new(),
        }
    }

    fn remember(&mut self, secret: Secret) {
        let name = secret.name_any();
        let values = secret.data.into_iter().flatten();
        let data = values.filter_map(|(key, bytes)| Some((key, String::from_utf8(bytes.0).ok()?))).collect();

        self.read.insert(name, (secret.metadata, SecretData(data)));
    }

    pub async fn get(&mut self, name: &str) -> Result<Option<SecretData>, ApiError> {
        self.read.retain(|name, (metadata, _)| {
            let known = self.versions.get(&self.namespace, name);
            known.is_some_and(|known| known.metadata.resource_version == metadata.resource_version)
        });
        if !self.read.contains_key(name)
            && let Some(secret) = call(self.api.get_opt(name)).await?
        {
            self.remember(secret);
        }
        Ok(self.read.get(name).map(|(_, data)| data.clone()))
    }

    /// Writes a Secret unless it is so already, on condition that it still is as [`Self::get`] last saw it.
    pub async fn put(&mut self, metadata: Value, data: SecretData) -> Result<(), ApiError> {
        let wanted: ObjectMeta = serde_json::from_value(metadata).unwrap_or_default();
        let name = wanted.name.clone().unwrap_or_default();
        let bytes = data.0.iter().map(|(key, value)| (key.clone(), ByteString(value.clone().into_bytes())));
        let mut secret = Secret { metadata: wanted, data: Some(bytes.collect()), ..Secret::default() };
        let written = match self.read.get(&name) {
            None => call(self.api.create(&PostParams::default(), &secret)).await?,
            Some((live, _)) if live.labels.iter().all(|labels| !labels.contains_key(CLUSTER_LABEL)) => {
                let message = format!("Secret {name} exists and was not made by the operator");
                return Err(ApiError::Refused { code: 422, message });
            }
            Some((live, old)) if *old == data && live.owner_references == secret.metadata.owner_references => {
                return Ok(());
            }
            Some((live, _)) => {
                let wanted = std::mem::replace(&mut secret.metadata, live.clone());
                secret.metadata.owner_references = wanted.owner_references;
                secret.labels_mut().extend(wanted.labels.unwrap_or_default());
                call(self.api.replace(&name, &PostParams::default(), &secret)).await?
            }
        };
        self.versions.written(None, written.metadata.clone().into_response_partial());
        self.remember(written);
        Ok(())
    }
}
