//! The controller's state, kept in Secrets because it holds users' credentials.
//!
//! One small Secret, the head, holds the recent decisions and names the immutable chunks of a snapshot. A commit is
//! one write of the head, conditional on its resource version. New chunks are written before the head that names
//! them. None of these Secrets has an owner, so they outlive their `BrokerCluster`, as its volumes do.

mod head;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use paceline_driver::{Commit, CommitResult, Store, StoreError};
use paceline_protocol::metadata::{Metadata, Version};
use paceline_resources::names::CLUSTER_LABEL;
use parking_lot::Mutex;

use self::head::{Chunks, Head};
use crate::kubernetes::{ApiError, STATE_SECRET_TYPE, call, call_within, write_latency, write_patiently};

const PART_LABEL: &str = "paceline.dev/state";
/// On a chunk: the resource version of the head that its writer meant to replace.
const REPLACES_ANNOTATION: &str = "paceline.dev/replaces";
const DATA_KEY: &str = "state";
const CHUNK_DEADLINE: Duration = Duration::from_secs(20);
const CHUNKS_AT_ONCE: usize = 4;

/// One cluster's Secrets.
#[derive(Clone)]
struct Secrets {
    api: Api<Secret>,
    cluster: String,
}

/// A head, with its Secret's resource version and whatever labels others have given it.
type Stored = (Head, ObjectMeta);

/// One cluster's store on Kubernetes.
pub struct KubernetesStore {
    secrets: Secrets,
    stored: Option<Stored>,
    /// A commit with an unknown outcome, and those of its chunks that may be missing.
    unsettled: Option<(Head, Chunks)>,
    committed: Arc<Mutex<Option<Version>>>,
}

/// Looks at the store from outside, since an idle controller would not notice its loss until it had to fail over.
pub struct StateMonitor {
    secrets: Secrets,
    committed: Arc<Mutex<Option<Version>>>,
}

fn bytes_of(secret: &Secret) -> &[u8] {
    secret.data.as_ref().and_then(|data| data.get(DATA_KEY)).map_or(&[], |bytes| &bytes.0)
}

impl Secrets {
    fn head_name(&self) -> String {
        format!("{}-state", self.cluster)
    }

    fn secret(&self, name: String, part: &str, bytes: Vec<u8>) -> Secret {
        let labels = [(CLUSTER_LABEL.into(), self.cluster.clone()), (PART_LABEL.into(), part.into())];
        Secret {
            metadata: ObjectMeta { name: Some(name), labels: Some(labels.into()), ..ObjectMeta::default() },
            type_: Some(STATE_SECRET_TYPE.into()),
            data: Some(BTreeMap::from([(DATA_KEY.into(), ByteString(bytes))])),
            ..Secret::default()
        }
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError(format!("cannot read the controller's state in Secret {}: {cause}", self.head_name()))
    }

    async fn read_head(&self) -> Result<Option<Stored>, StoreError> {
        let secret = call(self.api.get_opt(&self.head_name())).await.map_err(|error| self.unreadable(error))?;
        let Some(secret) = secret else { return Ok(None) };
        let head = Head::decode(bytes_of(&secret)).map_err(|error| self.unreadable(error))?;
        Ok(Some((head, secret.metadata)))
    }

    async fn read_chunk(&self, name: String) -> Result<Vec<u8>, StoreError> {
        match call_within(CHUNK_DEADLINE, self.api.get_opt(&name)).await.map_err(|error| self.unreadable(error))? {
            Some(secret) => Ok(bytes_of(&secret).to_vec()),
            None => Err(self.unreadable(format_args!(
                "its chunk {name} is missing. If that lasts, delete the Secret to rebuild the state from the brokers"
            ))),
        }
    }

    async fn write_chunk(&self, (name, bytes): (String, Vec<u8>), replaces: &str) -> Result<(), ApiError> {
        let mut secret = Secret { immutable: Some(true), ..self.secret(name, "chunk", bytes) };
        secret.annotations_mut().insert(REPLACES_ANNOTATION.into(), replaces.into());
        match call_within(CHUNK_DEADLINE + write_latency(), self.api.create(&PostParams::default(), &secret)).await {
            Err(error) if !error.has_code(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes the chunks that no head names or ever will.
    ///
    /// Any operator may do this at any time, even a deposed one. The head is read after the list, so a listed chunk
    /// whose writer meant to replace another version of the head has either been named by now or can never be.
    async fn collect_garbage(&self) -> Option<()> {
        let selector = format!("{CLUSTER_LABEL}={},{PART_LABEL}=chunk", self.cluster);
        let chunks = call(self.api.list_metadata(&ListParams::default().labels(&selector))).await.ok()?;
        let (head, metadata) = self.read_head().await.ok()??;
        let version = metadata.resource_version?;
        for chunk in chunks {
            let name = chunk.name_any();
            if !head.pointer.chunks.contains(&name) && chunk.annotations().get(REPLACES_ANNOTATION) != Some(&version) {
                call(self.api.delete(&name, &DeleteParams::default())).await.ok()?;
            }
        }
        Some(())
    }
}

impl KubernetesStore {
    pub fn new(client: Client, namespace: &str, cluster: &str) -> Self {
        let secrets = Secrets { api: Api::namespaced(client, namespace), cluster: cluster.to_owned() };
        Self { secrets, stored: None, unsettled: None, committed: Arc::default() }
    }

    pub fn monitor(&self) -> StateMonitor {
        StateMonitor { secrets: self.secrets.clone(), committed: self.committed.clone() }
    }

    async fn prepare(&self, commit: &Commit, after: &Arc<Metadata>) -> Result<(Head, Chunks), String> {
        if let (Commit::Delta(delta), Some((head, _))) = (commit, &self.stored)
            && let Some(longer) = head.with(delta, after.format()).map_err(|error| error.to_string())?
        {
            return Ok((longer, Chunks::new()));
        }
        let unique = uuid::Uuid::new_v4().as_fields().0;
        let prefix = format!("{}-{}-{unique:08x}", self.secrets.head_name(), after.version.sequence);
        let after = after.clone();
        let sealed = tokio::task::spawn_blocking(move || Head::of_snapshot(&after, &prefix)).await;
        sealed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    /// An error means that the outcome is unknown.
    async fn try_commit(&mut self, commit: &Commit, after: &Arc<Metadata>) -> Result<CommitResult, String> {
        let is_catch_up = matches!(commit, Commit::CatchUp { .. });
        if is_catch_up {
            let found = self.secrets.read_head().await.map_err(|error| error.0)?;
            if !commit.may_replace(found.as_ref().map(|(head, _)| head.pointer.version)) {
                return Ok(CommitResult::Conflict);
            }
            let revision = |stored: &Option<Stored>| stored.as_ref().and_then(|(_, it)| it.resource_version.clone());
            self.unsettled.take_if(|_| revision(&found) != revision(&self.stored));
            self.stored = found;
        }
        // A repeat must write the very same head: the first attempt may land in its place.
        let prepared = match self.unsettled.take().filter(|(head, _)| head.pointer.version == commit.version()) {
            Some(prepared) => prepared,
            None => self.prepare(commit, after).await?,
        };
        let (head, chunks) = self.unsettled.insert(prepared);
        let (secrets, replaces) = (&self.secrets, self.stored.as_ref().and_then(|(_, it)| it.resource_version.clone()));
        let replaced = replaces.as_deref().unwrap_or_default();
        let writes = stream::iter(chunks.clone()).map(|chunk| secrets.write_chunk(chunk, replaced));
        writes.buffer_unordered(CHUNKS_AT_ONCE).try_collect::<()>().await.map_err(|error| error.to_string())?;
        chunks.clear();

        let mut secret = secrets.secret(
            secrets.head_name(),
            "head",
            head.encode(after.format()).map_err(|error| error.to_string())?,
        );
        if let Some((_, metadata)) = &self.stored {
            let labels = std::mem::replace(&mut secret.metadata, metadata.clone()).labels;
            secret.labels_mut().extend(labels.unwrap_or_default());
        }
        let (parameters, name) = (PostParams::default(), secrets.head_name());
        let written = match replaces {
            Some(_) => write_patiently(|| secrets.api.replace(&name, &parameters, &secret)).await,
            None => write_patiently(|| secrets.api.create(&parameters, &secret)).await,
        };
        let stored = match written {
            Ok(secret) => (head.clone(), secret.metadata),
            Err(error) if error.has_code(404) => return Ok(CommitResult::Conflict),
            Err(error) if error.has_code(409) => match secrets.read_head().await.map_err(|error| error.0)? {
                Some(stored) if stored.0 == *head => stored,
                // No controller has written. The chunks were for the old version, and so count as garbage.
                Some(stored) if self.stored.as_ref().is_some_and(|(known, _)| *known == stored.0) => {
                    (self.stored, self.unsettled) = (Some(stored), None);
                    return Ok(CommitResult::Unknown);
                }
                _ if is_catch_up => return Ok(CommitResult::Unknown),
                _ => return Ok(CommitResult::Conflict),
            },
            Err(error) => return Err(error.to_string()),
        };
        if self.stored.as_ref().is_none_or(|(old, _)| old.pointer.chunks != stored.0.pointer.chunks) {
            let secrets = secrets.clone();
            tokio::spawn(async move { secrets.collect_garbage().await });
        }
        *self.committed.lock() = Some(commit.version());
        (self.stored, self.unsettled) = (Some(stored), None);
        Ok(CommitResult::Committed)
    }
}

impl Store for KubernetesStore {
    async fn load(&mut self) -> Result<Option<Metadata>, StoreError> {
        (self.stored, self.unsettled) = (self.secrets.read_head().await?, None);
        let Some((head, _)) = self.stored.clone() else {
            *self.committed.lock() = Some(Version::default());
            return Ok(None);
        };
        let reads = stream::iter(head.pointer.chunks.clone()).map(|name| self.secrets.read_chunk(name));
        let snapshot: Vec<u8> = reads.buffered(CHUNKS_AT_ONCE).try_concat().await?;
        let replayed = tokio::task::spawn_blocking(move || head.replay(&snapshot)).await;
        let replayed = replayed.map_err(|error| self.secrets.unreadable(error))?;
        replayed.map(Some).map_err(|error| self.secrets.unreadable(error))
    }

    async fn commit(&mut self, commit: &Commit, after: &Arc<Metadata>) -> CommitResult {
        let repeated = self.unsettled.is_some();
        self.try_commit(commit, after).await.unwrap_or_else(|cause| {
            if !repeated {
                tracing::warn!("a decision is not committed yet, and is tried until it is: {cause}");
            }
            CommitResult::Unknown
        })
    }
}

impl StateMonitor {
    /// Returns once the head has been deleted, put back to before our last commit, or written in a higher epoch.
    pub async fn state_lost(&self) {
        let mut doubted = None;
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let Some(committed) = *self.committed.lock() else { continue };
            let Ok(found) = self.secrets.read_head().await else { continue };
            let found = found.map(|(head, _)| head.pointer.version).unwrap_or_default();
            // A catch-up may replace a later write that was given up, and a rebuild raises the epoch. The commit then
            // changes a moment after the head does.
            let is_odd = found.sequence < committed.sequence || found.controller_epoch > committed.controller_epoch;
            if std::mem::replace(&mut doubted, is_odd.then_some(committed)) == Some(committed) && is_odd {
                return;
            }
        }
    }
}
