//! Quotas in Kafka's form, and which of them applies to a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::metadata::Metadata;
use crate::users::Quotas;

/// Whom a quota is for: a user, a client ID, both, or an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
    pub ip: Option<EntityName>,
}

/// One part of a [`QuotaEntity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntityName {
    /// Each that has no quota of its own.
    Default,
    Named(Arc<str>),
}

/// What a quota limits. Only the rates of bytes are enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKey {
    ProducerByteRate,
    ConsumerByteRate,
    RequestPercentage,
    ControllerMutationRate,
    ConnectionCreationRate,
}

/// One entity's quotas.
pub type QuotaValues = BTreeMap<QuotaKey, f64>;

/// The quota that applies to a client. Clients share it unless they differ in what it is counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub per_second: u64,
    pub by_user: bool,
    pub by_client_id: bool,
}

impl QuotaKey {
    pub const ALL: [Self; 5] = [
        Self::ProducerByteRate,
        Self::ConsumerByteRate,
        Self::RequestPercentage,
        Self::ControllerMutationRate,
        Self::ConnectionCreationRate,
    ];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
            Self::ControllerMutationRate => "controller_mutation_rate",
            Self::ConnectionCreationRate => "connection_creation_rate",
        }
    }
}

impl Quotas {
    pub fn get(&self, key: QuotaKey) -> Option<u64> {
        match key {
            QuotaKey::ProducerByteRate => self.produce,
            QuotaKey::ConsumerByteRate => self.fetch,
            _ => None,
        }
    }
}

impl Metadata {
    /// What a `BrokerUser` declares, or else the most specific quota that a client has set, in Kafka's order (KIP-55).
    pub fn rate(&self, user: &Arc<str>, client_id: &Arc<str>, key: QuotaKey) -> Option<Rate> {
        // A tenant's user keeps its last sound declaration, which may be older than its tenant's quota.
        let quotas = self.users.get(&**user).into_iter().flat_map(|declared| {
            let tenant = declared.tenant.as_ref().and_then(|namespace| self.declared.tenants.get(namespace));
            [declared.quotas.get(key), tenant.and_then(|tenant| tenant.quotas.get(key))]
        });
        if let Some(per_second) = quotas.flatten().min() {
            return Some(Rate { per_second, by_user: true, by_client_id: false });
        }
        if self.dynamic.quotas.is_empty() {
            return None;
        }
        let choices = |name: &Arc<str>| [Some(EntityName::Named(name.clone())), Some(EntityName::Default), None];
        let mut entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id, ip: None })
        });
        entities.find_map(|entity| {
            let per_second = *self.dynamic.quotas.get(&entity)?.get(&key)? as u64;
            Some(Rate { per_second, by_user: entity.user.is_some(), by_client_id: entity.client_id.is_some() })
        })
    }

    /// Every entity's quotas, with those of declared users.
    pub fn all_quotas(&self) -> BTreeMap<QuotaEntity, QuotaValues> {
        let mut all =
            BTreeMap::from_iter(self.dynamic.quotas.iter().map(|(entity, own)| (entity.clone(), (**own).clone())));
        for (name, user) in &self.users {
            for (key, rate) in QuotaKey::ALL.into_iter().filter_map(|key| Some((key, user.quotas.get(key)?))) {
                let entity = QuotaEntity { user: Some(EntityName::Named(name.as_str().into())), ..Default::default() };
                all.entry(entity).or_default().insert(key, rate as f64);
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dynamic::Change;
    use crate::users::User;

    #[test]
    fn most_specific_quota_applies_unless_one_is_declared() {
        let (mut metadata, key) = (Metadata::default(), QuotaKey::ProducerByteRate);
        let (ann, app): (Arc<str>, Arc<str>) = ("ann".into(), "app".into());
        let rising = |name: &Arc<str>| [None, Some(EntityName::Default), Some(EntityName::Named(name.clone()))];
        let entities = rising(&ann).into_iter().flat_map(|user| rising(&app).map(|id| (user.clone(), id)));
        for (per_second, (user, client_id)) in (0..).zip(entities).skip(1) {
            let expected = Rate { per_second, by_user: user.is_some(), by_client_id: client_id.is_some() };
            let entity = QuotaEntity { user, client_id, ip: None };
            metadata.dynamic.change(&Change::Quotas(entity, [(key, per_second as f64)].into()));
            assert_eq!(metadata.rate(&ann, &app, key), Some(expected));
        }
        assert_eq!(metadata.rate(&ann, &app, QuotaKey::ConsumerByteRate), None);
        let quotas = Quotas { produce: Some(99), fetch: None };
        metadata.users.insert("ann".into(), User { quotas, ..User::default() }.into());
        assert_eq!(metadata.rate(&ann, &app, key), Some(Rate { per_second: 99, by_user: true, by_client_id: false }));
    }
}
