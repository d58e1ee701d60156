//! What Kafka's clients have set beside topics and broker configs: ACLs, SCRAM credentials, quotas and groups' configs.
//!
//! None of it overrides what a `BrokerUser` declares.

mod acls;
mod quotas;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::acls::{AclBinding, AclFilter, Acls, Asker};
pub use self::quotas::{EntityName, QuotaEntity, QuotaKey, QuotaValues, Rate};
use crate::metadata::{Configs, Metadata};
use crate::users::{Credential, Mechanism};

/// A clone shares everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dynamic {
    pub acls: Acls,
    pub credentials: Table<String, Mechanism, Credential>,
    pub quotas: Table<QuotaEntity, QuotaKey, f64>,
    pub group_configs: Table<String, String, String>,
}

/// Settings by what they are for. No entry is empty.
pub type Table<Owner, Key, Value> = Arc<BTreeMap<Owner, Arc<BTreeMap<Key, Value>>>>;

/// One part of a decision. An empty value removes its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    AddAcl(Arc<AclBinding>),
    RemoveAcl(Arc<AclBinding>),
    Credentials(String, BTreeMap<Mechanism, Credential>),
    Quotas(QuotaEntity, QuotaValues),
    GroupConfig(String, Configs),
}

impl Dynamic {
    pub fn is_empty(&self) -> bool {
        self.acls.is_empty() && self.credentials.is_empty() && self.quotas.is_empty() && self.group_configs.is_empty()
    }

    pub(crate) fn change(&mut self, change: &Change) {
        match change {
            Change::AddAcl(binding) => self.acls.insert(binding),
            Change::RemoveAcl(binding) => self.acls.remove(binding),
            Change::Credentials(user, credentials) => put(&mut self.credentials, user, credentials),
            Change::Quotas(entity, values) => put(&mut self.quotas, entity, values),
            Change::GroupConfig(group, config) => put(&mut self.group_configs, group, config),
        }
    }
}

fn put<O: Ord + Clone, K: Clone, V: Clone>(table: &mut Table<O, K, V>, owner: &O, settings: &BTreeMap<K, V>) {
    if settings.is_empty() {
        Arc::make_mut(table).remove(owner);
    } else {
        Arc::make_mut(table).insert(owner.clone(), Arc::new(settings.clone()));
    }
}

impl Metadata {
    /// What a login of this name is checked against.
    pub fn credential(&self, user: &str, mechanism: Mechanism) -> Option<Credential> {
        match self.users.get(user) {
            Some(declared) => Some(declared.password.as_ref()?.credential(mechanism)),
            None => self.dynamic.credentials.get(user)?.get(&mechanism).cloned(),
        }
    }

    /// Its password, and the one before while that is still accepted.
    pub fn accepted_credentials(&self, user: &str, mechanism: Mechanism) -> impl Iterator<Item = Credential> + use<> {
        let former = self.users.get(user).and_then(|declared| declared.former_password.as_ref());
        self.credential(user, mechanism).into_iter().chain(former.map(|former| former.password.credential(mechanism)))
    }
}
