//! Namespaces that declare topics and users of their own, and the rules that keep them apart.
//!
//! The operator applies these rules to resources, the controller to commands and the brokers to requests.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admin::{Reason, Refusal};
use crate::metadata::{GROUPS_TOPIC, Metadata, TRANSACTIONS_TOPIC, Topic};
use crate::users::{Acl, Operation, Quotas, ResourceType, User};

pub const MAX_TENANTS: usize = 5000;
/// Every broker holds every user, and the whole state must fit the store.
const MAX_USERS: usize = 200;
const MAX_ACLS: usize = 2000;

/// What one namespace owns and may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// Of topics, groups and transactional IDs. None begins with another, of this tenant or any other.
    pub prefixes: Vec<String>,
    pub max_partitions: Option<u32>,
    /// The most that one of its users may have.
    pub quotas: Quotas,
}

/// By namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Tenant>", into = "BTreeMap<String, Tenant>")]
pub struct Tenants {
    all: BTreeMap<String, Tenant>,
    /// By the [`folded`] prefix.
    namespaces: BTreeMap<String, String>,
}

/// Kafka takes names that differ only in '.' and '_' to collide.
fn folded(name: &str) -> String {
    name.replace('_', ".")
}

impl Tenant {
    pub fn owns(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The rule that a name outside its prefixes meets.
    pub fn prefix_rule(&self, namespace: &str) -> String {
        let prefixes = Vec::from_iter(self.prefixes.iter().map(|prefix| format!("{prefix:?}")));
        format!("tenant {namespace} owns only names that begin with {}", prefixes.join(" or "))
    }
}

impl Tenants {
    pub fn all(&self) -> &BTreeMap<String, Tenant> {
        &self.all
    }

    pub fn get(&self, namespace: &str) -> Option<&Tenant> {
        self.all.get(namespace)
    }

    pub fn listed(&self, namespace: &str) -> Result<&Tenant, Refusal> {
        let message = || format!("namespace {namespace} is not among the cluster's tenants; ask its owner to list it");
        self.get(namespace).ok_or_else(|| Reason::NotATenant.because(message()))
    }

    /// The tenant under whose prefixes `name` lies.
    pub fn owner_of(&self, name: &str) -> Option<(&String, &Tenant)> {
        let (_, namespace) = self.namespaces.range(..=folded(name)).next_back()?;
        self.all.get_key_value(namespace).filter(|(_, tenant)| tenant.owns(name))
    }

    pub fn check_topic(&self, namespace: &str, topic: &str) -> Result<(), Refusal> {
        let tenant = self.listed(namespace)?;
        let message = || format!("{}, and {topic:?} does not; set spec.topicName", tenant.prefix_rule(namespace));
        if tenant.owns(topic) { Ok(()) } else { Err(Reason::OutsidePrefixes.because(message())) }
    }

    /// Adds a new tenant, unless one of its prefixes is unfit or overlaps another.
    pub fn add(&mut self, namespace: &str, tenant: Tenant) -> Result<(), String> {
        if self.all.len() >= MAX_TENANTS {
            return Err(format!("a cluster may have {MAX_TENANTS} tenants"));
        }
        for (index, prefix) in tenant.prefixes.iter().enumerate() {
            let own = folded(prefix);
            let overlaps = |other: &str| other.starts_with(&own) || own.starts_with(other);
            if !crate::topic_name::is_legal(&format!("{prefix}x")) {
                return Err(format!("no topic's name can begin with {prefix:?}"));
            } else if [GROUPS_TOPIC, TRANSACTIONS_TOPIC].iter().any(|internal| overlaps(&folded(internal))) {
                return Err(format!("the prefix {prefix:?} overlaps an internal topic"));
            } else if tenant.prefixes.iter().take(index).any(|earlier| overlaps(&folded(earlier))) {
                return Err(format!("the prefix {prefix:?} overlaps another of its own"));
            }
            let neighbours =
                [self.namespaces.range(..own.clone()).next_back(), self.namespaces.range(own.clone()..).next()];
            if let Some((_, other)) = neighbours.into_iter().flatten().find(|(other, _)| overlaps(other)) {
                return Err(format!("the prefix {prefix:?} overlaps one of tenant {other}"));
            }
        }
        self.put(namespace, Some(tenant));
        Ok(())
    }

    /// Within one decision a prefix may pass from one tenant to another, in either order.
    pub(crate) fn put(&mut self, namespace: &str, tenant: Option<Tenant>) {
        for prefix in self.all.remove(namespace).into_iter().flat_map(|old| old.prefixes) {
            if self.namespaces.get(&folded(&prefix)).is_some_and(|owner| owner == namespace) {
                self.namespaces.remove(&folded(&prefix));
            }
        }
        if let Some(tenant) = tenant {
            self.namespaces.extend(tenant.prefixes.iter().map(|prefix| (folded(prefix), namespace.to_owned())));
            self.all.insert(namespace.to_owned(), tenant);
        }
    }
}

impl From<BTreeMap<String, Tenant>> for Tenants {
    fn from(all: BTreeMap<String, Tenant>) -> Self {
        let mut tenants = Self::default();
        all.into_iter().for_each(|(namespace, tenant)| tenants.put(&namespace, Some(tenant)));
        tenants
    }
}

impl From<Tenants> for BTreeMap<String, Tenant> {
    fn from(tenants: Tenants) -> Self {
        tenants.all
    }
}

/// A namespace's name has no dot, so no two tenants arrive at one user name.
pub fn user_name(namespace: &str, resource: &str) -> String {
    format!("{namespace}.{resource}")
}

fn with_prefix<'a, K, V>(map: &'a BTreeMap<K, V>, prefix: &str) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V>
where
    K: std::borrow::Borrow<str> + Ord,
{
    let (later, prefix) = (map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)), prefix.to_owned());
    later.take_while(move |(name, _)| (*name).borrow().starts_with(&prefix))
}

impl Metadata {
    /// Those under its prefixes, whoever has created them.
    pub fn topics_of<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Arc<Topic>> {
        let ids = tenant.prefixes.iter().flat_map(|prefix| with_prefix(&self.names, prefix));
        ids.filter_map(|(_, id)| self.topic(*id))
    }

    pub fn users_of<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a String, &'a Arc<User>)> {
        with_prefix(&self.users, &user_name(namespace, ""))
            .filter(|(_, user)| user.tenant.as_deref() == Some(namespace))
    }

    /// Refuses `added` more partitions in `topic`, if they would take its tenant past its limit.
    pub fn check_tenant_partitions(&self, topic: &str, added: usize) -> Result<(), Refusal> {
        let Some((namespace, tenant)) = self.declared.tenants.owner_of(topic) else { return Ok(()) };
        let Some(limit) = tenant.max_partitions else { return Ok(()) };
        let used: usize = self.topics_of(tenant).map(|topic| topic.partitions.len()).sum();
        if used.saturating_add(added) <= limit as usize {
            return Ok(());
        }
        Err(Reason::Policy.because(format!(
            "tenant {namespace} has {used} partitions, and {added} more would pass its maxPartitions, {limit}"
        )))
    }

    /// Whether a user of `namespace` can have this right at all, whatever its ACLs say.
    pub fn tenant_may(&self, namespace: &str, operation: Operation, resource: ResourceType, name: &str) -> bool {
        let Some(tenant) = self.declared.tenants.get(namespace) else { return false };
        let owner = || self.topic_named(name).and_then(|topic| topic.settings.owner.as_ref());
        let is_shared = || owner().is_some_and(|owner| owner.readers.contains(namespace));
        match (resource, operation) {
            (ResourceType::Cluster, _) => false,
            (ResourceType::Topic, Operation::Read | Operation::Describe) => tenant.owns(name) || is_shared(),
            (ResourceType::Topic, Operation::Delete) if owner().is_some_and(|it| it.resource.tenant().is_none()) => {
                false
            }
            _ => tenant.owns(name),
        }
    }

    /// The rule that keeps `namespace` from granting `acl`. It does not tell whether another's topic exists.
    pub fn rule_against(&self, namespace: &str, acl: &Acl) -> Option<String> {
        let (tenant, name) = (self.declared.tenants.get(namespace)?, &acl.name);
        let may = |operation: &Operation| self.tenant_may(namespace, *operation, acl.resource, name);
        if acl.resource == ResourceType::Cluster {
            Some("a tenant cannot grant rights on the cluster".to_owned())
        } else if tenant.owns(name) || (!acl.prefix && acl.operations.iter().all(may)) {
            None
        } else if acl.resource != ResourceType::Topic || acl.prefix || name == "*" {
            Some(format!("{}, and {name:?} covers others", tenant.prefix_rule(namespace)))
        } else if may(&Operation::Read) {
            Some(format!("topic {name} is shared for Read and Describe only"))
        } else {
            Some(format!("{}, and {name:?} does not have it among its readers", tenant.prefix_rule(namespace)))
        }
    }

    /// Refuses a user whose name or ServiceAccount is another's, or that its tenant has no room for.
    pub fn check_user(&self, name: &str, user: &User) -> Result<(), Refusal> {
        let (live, tenants) = (self.users.get(name), &self.declared.tenants);
        let taken = |by: &str| Err(Reason::NameTaken.because(format!("the user name {name} belongs to {by}")));
        let others: Vec<_> = match &user.tenant {
            Some(namespace) => self.users_of(namespace).filter(|(other, _)| *other != name).collect(),
            None if user.service_account.is_none() => Vec::new(),
            None => self.users.iter().filter(|(other, _)| *other != name).collect(),
        };
        match (&user.tenant, live.map(|live| &live.tenant)) {
            (Some(namespace), live) => {
                tenants.listed(namespace)?;
                let has_acls =
                    ["User:", "User:CN="].iter().any(|it| !self.dynamic.acls.of(&format!("{it}{name}")).is_empty());
                if live.is_some_and(Option::is_none) || has_acls || self.dynamic.credentials.contains_key(name) {
                    return taken("a user that the cluster's owner has created");
                }
                let acls = others.iter().map(|(_, other)| other.acls.len()).sum::<usize>() + user.acls.len();
                if others.len() >= MAX_USERS || acls > MAX_ACLS {
                    return Err(
                        Reason::Policy.because(format!("a tenant may have {MAX_USERS} users and {MAX_ACLS} ACLs"))
                    );
                }
            }
            // It is older than the tenant, and stays.
            (None, Some(None)) => {}
            (None, _) => {
                if let Some((namespace, _)) = name.split_once('.').filter(|(start, _)| tenants.get(start).is_some()) {
                    return taken(&format!("tenant {namespace}"));
                }
            }
        }
        let same_account =
            |other: &User| user.service_account.is_some() && other.service_account == user.service_account;
        match others.iter().find(|(_, other)| same_account(other)) {
            Some((other, _)) => {
                Err(Reason::NameTaken.because(format!("its ServiceAccount already logs in as {other}")))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(prefixes: &[&str]) -> Tenant {
        Tenant { prefixes: prefixes.iter().map(|prefix| prefix.to_string()).collect(), ..Tenant::default() }
    }

    #[test]
    fn no_name_lies_under_two_tenants() {
        let mut tenants = Tenants::default();
        tenants.add("pay", tenant(&["pay.", "old-pay"])).unwrap();
        tenants.add("payments", tenant(&["payments."])).unwrap();
        for (prefixes, cause) in [
            (&["pay"][..], "tenant pay"),
            (&["pay.roll."], "tenant pay"),
            (&["pay_"], "tenant pay"),
            (&["free.", "old-payroll"], "tenant pay"),
            (&["a", "ab"], "its own"),
            (&["_"], "internal"),
            (&[""], "internal"),
            (&["*"], "no topic's name"),
        ] {
            assert!(tenants.add("new", tenant(prefixes)).unwrap_err().contains(cause), "{prefixes:?}");
        }
        let owner = |name| tenants.owner_of(name).map(|(namespace, _)| namespace.as_str());
        let names = ["pay.a", "payments.a", "old-payx", "pay_a", "pay", "free.a"];
        assert_eq!(names.map(owner), [Some("pay"), Some("payments"), Some("pay"), None, None, None]);
    }

    #[test]
    fn tenants_quota_holds_for_a_user_that_was_declared_before_it() {
        let mut metadata = Metadata::default();
        let limited = Tenant { quotas: Quotas { produce: Some(10), fetch: Some(10) }, ..tenant(&["pay."]) };
        Arc::make_mut(&mut metadata.declared.tenants).add("pay", limited).unwrap();
        let user =
            User { tenant: Some("pay".into()), quotas: Quotas { produce: Some(99), fetch: None }, ..User::default() };
        metadata.users.insert("pay.api".into(), Arc::new(user));
        for key in [crate::dynamic::QuotaKey::ProducerByteRate, crate::dynamic::QuotaKey::ConsumerByteRate] {
            assert_eq!(metadata.rate(&"pay.api".into(), &"".into(), key).unwrap().per_second, 10);
        }
    }

    #[test]
    fn prefixes_can_be_swapped_in_one_decision() {
        let mut tenants = Tenants::from(BTreeMap::from([("a".into(), tenant(&["x"])), ("b".into(), tenant(&["y"]))]));
        tenants.put("a", Some(tenant(&["y"])));
        tenants.put("b", Some(tenant(&["x"])));
        assert_eq!(tenants, Tenants::from(tenants.all.clone()));
    }
}
