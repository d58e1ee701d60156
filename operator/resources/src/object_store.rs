//! A `BrokerCluster`'s object store.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const URL_PATTERN: &str = "^((s3|gs|az)://[^/?#@ ]+|file:///)[^?#]*$";

/// Where all topics are copied to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectStore {
    /// `s3://`, `gs://` or `az://`, then the bucket and a prefix that no other cluster uses. With `file:///`, every
    /// broker must mount the same folder.
    #[schemars(length(max = 1024), regex(pattern = URL_PATTERN))]
    pub url: String,
    /// The address of a store that is not the cloud's own, such as `https://minio.example.com`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = "^https?://"))]
    pub endpoint: Option<String>,
    /// The region of an S3 bucket, if not `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub region: Option<String>,
    /// A Secret whose keys are the store's usual variables, such as `AWS_ACCESS_KEY_ID`. A change of it restarts
    /// nothing. Without it, brokers use their pods' workload identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret: Option<String>,
}

/// What a new cluster starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Restore {
    /// Another cluster's `objectStore.url`. It is only read, with this cluster's endpoint and credentials.
    #[schemars(length(max = 1024), regex(pattern = URL_PATTERN))]
    pub url: String,
}
