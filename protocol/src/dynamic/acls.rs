//! ACLs in Kafka's form, and what they allow.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::metadata::Metadata;
use crate::users::{CLUSTER_RESOURCE, Operation, ResourceType, User};

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const EVERYONE: &str = "User:*";
const LAST_RESOURCE_TYPE: i8 = 7;
const LAST_OPERATION: i8 = 15;
const MAX_TEXT_BYTES: usize = 2048;

/// One ACL. The numbers are those of the Kafka protocol, so one for a thing that Paceline lacks is kept too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AclBinding {
    pub principal: String,
    pub resource_type: i8,
    pub pattern_type: i8,
    pub resource_name: String,
    pub host: String,
    pub operation: i8,
    pub permission_type: i8,
}

/// Picks ACLs to list or to delete. None and 1 stand for any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub principal: Option<String>,
    pub resource_type: i8,
    pub pattern_type: i8,
    pub resource_name: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission_type: i8,
}

/// A client that has logged in, and that no `BrokerUser` declares.
#[derive(Clone, Debug)]
pub struct Asker {
    principals: Vec<String>,
    address: IpAddr,
}

/// Sorted, so that a check reads only those that may apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Acls(Arc<Vec<Arc<AclBinding>>>);

impl Asker {
    /// Kafka names a certificate's user by its subject, so such a user has both spellings.
    pub fn new(name: &str, by_certificate: bool, address: IpAddr) -> Self {
        let subject = by_certificate.then(|| format!("User:CN={name}"));
        let principals = [format!("User:{name}"), EVERYONE.to_owned()].into_iter().chain(subject).collect();
        Self { principals, address: address.to_canonical() }
    }
}

impl AclBinding {
    /// The error says what is wrong with it.
    pub fn check(&self) -> Result<(), String> {
        let Self { principal, resource_type, pattern_type, resource_name, host, operation, permission_type } = self;
        Err(if [principal, resource_name, host].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            format!("a principal, a resource name and a host may each take {MAX_TEXT_BYTES} bytes")
        } else if !(2..=LAST_RESOURCE_TYPE).contains(resource_type) {
            format!("{resource_type} is not a type of resource")
        } else if ![LITERAL, PREFIXED].contains(pattern_type) {
            "the pattern must be literal or prefixed".to_owned()
        } else if !(2..=LAST_OPERATION).contains(operation) {
            format!("{operation} is not an operation")
        } else if ![DENY, ALLOW].contains(permission_type) {
            "the permission must be Allow or Deny".to_owned()
        } else if resource_name.is_empty() {
            "the resource has no name".to_owned()
        } else if *resource_type == ResourceType::Cluster as i8 && resource_name != CLUSTER_RESOURCE {
            format!("the cluster's name in an ACL is {CLUSTER_RESOURCE}, not {resource_name:?}")
        } else if !principal.contains(':') {
            format!("the principal {principal:?} must have a type, as in User:NAME")
        } else if host.is_empty() || host.contains('/') && host.parse::<IpNet>().is_err() {
            format!("the host {host:?} is not *, an address or a CIDR range")
        } else {
            return Ok(());
        })
    }

    /// The user that its principal names, in either spelling.
    pub fn user(&self) -> Option<&str> {
        self.principal.strip_prefix("User:").map(|name| name.strip_prefix("CN=").unwrap_or(name))
    }

    /// Whether it denies everyone a part of what `granted` allows.
    pub fn denies_everyone(&self, granted: &AclBinding) -> bool {
        let is_wildcard = |acl: &AclBinding| acl.pattern_type == LITERAL && acl.resource_name == "*";
        (&*self.principal, self.permission_type, self.resource_type) == (EVERYONE, DENY, granted.resource_type)
            && (self.covers(&granted.resource_name) || granted.covers(&self.resource_name) || is_wildcard(granted))
            && Operation::ALL.iter().any(|&operation| self.denies(operation) && granted.allows(operation))
    }

    fn covers(&self, name: &str) -> bool {
        match self.pattern_type {
            PREFIXED => name.starts_with(&self.resource_name),
            _ => self.resource_name == name || self.resource_name == "*",
        }
    }

    fn applies_to(&self, address: IpAddr) -> bool {
        self.host == "*"
            || self.host.parse().is_ok_and(|host: IpAddr| host.to_canonical() == address)
            || self.host.parse().is_ok_and(|range: IpNet| range.contains(&address))
    }

    fn allows(&self, wanted: Operation) -> bool {
        let granted = Operation::ALL.into_iter().find(|&operation| operation as i8 == self.operation);
        self.permission_type == ALLOW && granted.is_some_and(|granted| granted.implies(wanted))
    }

    /// To deny reading does not deny describing.
    fn denies(&self, wanted: Operation) -> bool {
        self.permission_type == DENY && [Operation::All as i8, wanted as i8].contains(&self.operation)
    }
}

impl AclFilter {
    pub fn is_valid(&self) -> bool {
        (ANY..=LAST_RESOURCE_TYPE).contains(&self.resource_type)
            && (ANY..=PREFIXED).contains(&self.pattern_type)
            && (ANY..=LAST_OPERATION).contains(&self.operation)
            && (ANY..=ALLOW).contains(&self.permission_type)
    }

    pub fn matches(&self, acl: &AclBinding) -> bool {
        let passes = |wanted: i8, found: i8| wanted == ANY || wanted == found;
        let passes_text = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let is_named = match self.pattern_type {
            MATCH => self.resource_name.as_ref().is_none_or(|name| acl.covers(name)),
            pattern => passes(pattern, acl.pattern_type) && passes_text(&self.resource_name, &acl.resource_name),
        };
        is_named
            && passes(self.resource_type, acl.resource_type)
            && passes(self.operation, acl.operation)
            && passes(self.permission_type, acl.permission_type)
            && passes_text(&self.principal, &acl.principal)
            && passes_text(&self.host, &acl.host)
    }
}

impl Acls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<AclBinding>> {
        self.0.iter()
    }

    pub fn contains(&self, binding: &AclBinding) -> bool {
        self.0.binary_search_by(|known| (**known).cmp(binding)).is_ok()
    }

    pub(super) fn insert(&mut self, binding: &Arc<AclBinding>) {
        if let Err(position) = self.0.binary_search(binding) {
            Arc::make_mut(&mut self.0).insert(position, binding.clone());
        }
    }

    pub(super) fn remove(&mut self, binding: &Arc<AclBinding>) {
        if let Ok(position) = self.0.binary_search(binding) {
            Arc::make_mut(&mut self.0).remove(position);
        }
    }

    /// Those that name this principal.
    pub fn of(&self, principal: &str) -> &[Arc<AclBinding>] {
        run(&self.0, principal, |acl| &acl.principal)
    }

    /// Some ACL must allow it, and none deny it.
    pub fn may(&self, asker: &Asker, operation: Operation, resource: ResourceType, name: &str) -> bool {
        let mut is_allowed = false;
        for principal in &asker.principals {
            let own = run(self.of(principal), &(resource as i8), |acl| &acl.resource_type);
            let (literal, prefixed) = own.split_at(own.partition_point(|acl| acl.pattern_type == LITERAL));
            let named = |name| run(literal, name, |acl| acl.resource_name.as_str());
            let covering = named(name).iter().chain(named("*")).chain(prefixes_of(prefixed, name));
            for acl in covering.filter(|acl| acl.applies_to(asker.address)) {
                if acl.denies(operation) {
                    return false;
                }
                is_allowed |= acl.allows(operation);
            }
        }
        is_allowed
    }

    /// Whether there is any resource of this type that it may do this to.
    pub fn may_some(&self, asker: &Asker, operation: Operation, resource: ResourceType) -> bool {
        let mut own = asker.principals.iter().flat_map(|principal| self.of(principal));
        own.any(|acl| {
            acl.resource_type == resource as i8
                && acl.allows(operation)
                && self.may(asker, operation, resource, &acl.resource_name)
        })
    }
}

/// The ACLs, of some that are sorted by name, whose names `name` starts with.
fn prefixes_of<'a>(mut sorted: &'a [Arc<AclBinding>], name: &'a str) -> impl Iterator<Item = &'a Arc<AclBinding>> {
    let mut name = name.as_bytes();
    std::iter::from_fn(move || {
        loop {
            let (last, earlier) =
                sorted[..sorted.partition_point(|acl| acl.resource_name.as_bytes() <= name)].split_last()?;
            let shared = last.resource_name.bytes().zip(name).take_while(|(left, right)| left == *right).count();
            (sorted, name) = (earlier, &name[..shared]);
            if shared == last.resource_name.len() {
                return Some(last);
            }
        }
    })
}

/// The ACLs with this value of a field by which they are sorted.
fn run<'a, T: Ord + ?Sized>(
    sorted: &'a [Arc<AclBinding>],
    value: &T,
    field: fn(&AclBinding) -> &T,
) -> &'a [Arc<AclBinding>] {
    let rest = &sorted[sorted.partition_point(|acl| field(acl) < value)..];
    &rest[..rest.partition_point(|acl| field(acl) == value)]
}

impl User {
    /// Its ACLs as Kafka's clients see them.
    pub fn bindings(&self, name: &str) -> impl Iterator<Item = AclBinding> {
        self.acls.iter().flat_map(move |acl| {
            let is_cluster = acl.resource == ResourceType::Cluster;
            acl.operations.iter().map(move |&operation| AclBinding {
                principal: format!("User:{name}"),
                resource_type: acl.resource as i8,
                pattern_type: if acl.prefix && !is_cluster { PREFIXED } else { LITERAL },
                resource_name: if is_cluster { CLUSTER_RESOURCE.to_owned() } else { acl.name.clone() },
                host: "*".to_owned(),
                operation: operation as i8,
                permission_type: ALLOW,
            })
        })
    }
}

impl Metadata {
    /// The ACLs of all declared users, each with its user's name.
    pub fn declared_acls(&self) -> impl Iterator<Item = (&String, AclBinding)> {
        self.users.iter().flat_map(|(name, user)| user.bindings(name).map(move |binding| (name, binding)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::users::Operation::*;

    fn acl(principal: &str, name: &str, host: &str, operation: Operation, permission_type: i8) -> Arc<AclBinding> {
        Arc::new(AclBinding {
            principal: principal.into(),
            resource_type: ResourceType::Topic as i8,
            pattern_type: if name.ends_with('-') { PREFIXED } else { LITERAL },
            resource_name: name.into(),
            host: host.into(),
            operation: operation as i8,
            permission_type,
        })
    }

    #[test]
    fn every_prefix_of_a_name_is_found() {
        let sorted = ["a-", "a-b-", "a-b-", "a-b-a-", "a-c-", "b-"].map(|name| acl("User:ann", name, "*", All, ALLOW));
        for name in ["", "a", "a-", "a-b-", "a-b-b", "a-b-a-x", "a-d", "b-é", "c"] {
            assert!(prefixes_of(&sorted, name).eq(sorted.iter().rev().filter(|acl| acl.covers(name))), "{name}");
        }
    }

    #[test]
    fn hosts_are_taken_as_kafka_takes_them() {
        let check = |host| acl("User:ann", "a", host, All, DENY).check().is_ok();
        assert_eq!(["localhost", "10.0.0.0/99", "", "::1", "10.0.0.0/8"].map(check), [true, false, false, true, true]);
        assert!(acl("User:ann", "a", "::ffff:10.0.0.1", All, DENY).applies_to("10.0.0.1".parse().unwrap()));
    }

    #[test]
    fn deny_wins_wherever_it_applies() {
        let mut acls = Acls::default();
        for binding in [
            acl("User:ann", "team-", "*", All, ALLOW),
            acl("User:ann", "team-secret", "*", Read, DENY),
            acl("User:*", "team-locked-", "10.1.0.0/16", All, DENY),
            acl("User:CN=bob", "*", "10.1.2.3", Write, ALLOW),
        ] {
            acls.insert(&binding);
        }
        let may = |name, by_certificate, address: &str, operation, topic| {
            acls.may(&Asker::new(name, by_certificate, address.parse().unwrap()), operation, ResourceType::Topic, topic)
        };
        assert!(may("ann", false, "10.1.2.3", Read, "team-a") && !may("ann", false, "10.1.2.3", Read, "other"));
        assert!(!may("ann", false, "::1", Read, "team-secret") && may("ann", false, "::1", Describe, "team-secret"));
        assert!(may("ann", false, "10.2.0.1", Read, "team-locked-1"));
        assert!(!may("ann", false, "::ffff:10.1.2.3", Read, "team-locked-1"));
        assert!(may("bob", true, "10.1.2.3", Describe, "any") && !may("bob", true, "10.1.2.4", Describe, "any"));
        assert!(!may("bob", false, "10.1.2.3", Write, "any") && !may("bob", true, "10.1.2.3", Write, "team-locked-1"));
    }
}
