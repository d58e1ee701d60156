//! What the operator declares beside topics, users and reassignments. All of it needs format 2.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::mirror::{Checkpoint, Mirror};
use crate::remote::{ObjectStore, Restore};
use crate::tenants::{Tenant, Tenants};
use crate::tokens::Issuer;
use crate::{PartitionId, TopicId};

type Checkpoints = BTreeMap<i32, Vec<Checkpoint>>;

/// A clone shares everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    pub tenants: Arc<Tenants>,
    /// By the name of the listener that accepts their tokens.
    pub issuers: Arc<BTreeMap<String, Issuer>>,
    /// By resource name.
    pub mirrors: BTreeMap<String, Arc<Mirror>>,
    /// Of the topics that follow a source, by partition.
    pub(crate) checkpoints: Arc<BTreeMap<TopicId, Arc<Checkpoints>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_store: Option<Arc<ObjectStore>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// An object store has been removed, and may still have the start of some log.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) had_object_store: bool,
}

/// One part of a decision. None removes the entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Tenant(String, Option<Tenant>),
    Issuers(BTreeMap<String, Issuer>),
    Mirror(String, Option<Arc<Mirror>>),
    Checkpoints(PartitionId, Vec<Checkpoint>),
    ForgetCheckpoints(TopicId),
    ObjectStore(Option<Arc<ObjectStore>>),
    Restore(Option<Restore>),
}

impl Declared {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_had_object_store(&self) -> bool {
        self.object_store.is_some() || self.had_object_store
    }

    pub(crate) fn change(&mut self, change: &Change) {
        match change {
            Change::Tenant(namespace, tenant) => Arc::make_mut(&mut self.tenants).put(namespace, tenant.clone()),
            Change::Issuers(issuers) => self.issuers = Arc::new(issuers.clone()),
            Change::Mirror(name, Some(mirror)) => drop(self.mirrors.insert(name.clone(), mirror.clone())),
            Change::Mirror(name, None) => drop(self.mirrors.remove(name)),
            Change::Checkpoints(id, checkpoints) => {
                let topic = Arc::make_mut(&mut self.checkpoints).entry(id.topic).or_default();
                Arc::make_mut(topic).insert(id.index, checkpoints.clone());
            }
            Change::ForgetCheckpoints(topic) => drop(Arc::make_mut(&mut self.checkpoints).remove(topic)),
            Change::ObjectStore(store) => {
                self.had_object_store |= store.is_none();
                self.object_store.clone_from(store);
            }
            Change::Restore(restore) => self.restore.clone_from(restore),
        }
    }
}
