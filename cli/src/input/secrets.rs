//! The values of a Secret that comes with a `Mirror`, for a cluster that has no Kubernetes to keep it.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::Document;
use super::loose::conform;

pub type SecretValues = BTreeMap<String, String>;

/// An error does not quote the document.
pub fn values(mut document: Document) -> Result<SecretValues> {
    let texts = json!({"additionalProperties": {"type": "string"}});
    conform(&mut document.value, &json!({"properties": {"stringData": texts}}));
    let secret = serde_json::from_value::<Secret>(document.value.take());
    let secret = secret.map_err(|_| document.error("its data must be in base64, and its stringData text"))?;
    let decoded =
        secret.data.into_iter().flatten().filter_map(|(key, bytes)| Some((key, String::from_utf8(bytes.0).ok()?)));
    Ok(decoded.chain(secret.string_data.into_iter().flatten()).collect())
}
