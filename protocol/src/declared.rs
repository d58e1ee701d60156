//! What the operator declares beside topics, users and reassignments. All of it needs format 2.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::tenants::{Tenant, Tenants};
use crate::tokens::Issuer;

/// A clone shares everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    pub tenants: Arc<Tenants>,
    /// By the name of the listener that accepts their tokens.
    pub issuers: Arc<BTreeMap<String, Issuer>>,
}

/// One part of a decision. None removes the entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Tenant(String, Option<Tenant>),
    Issuers(BTreeMap<String, Issuer>),
}

impl Declared {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn change(&mut self, change: &Change) {
        match change {
            Change::Tenant(namespace, tenant) => Arc::make_mut(&mut self.tenants).put(namespace, tenant.clone()),
            Change::Issuers(issuers) => self.issuers = Arc::new(issuers.clone()),
        }
    }
}
