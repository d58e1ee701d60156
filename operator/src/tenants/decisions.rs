//! From `spec.tenants` and the namespaces that exist, to each tenant's prefixes and limits.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::tenants::{Tenant, Tenants};
use paceline_resources::TenantGroup;

/// What is known of the namespaces that the operator watches.
pub struct Namespaces<'a> {
    /// Of those that exist and are not being deleted.
    pub labels: BTreeMap<&'a str, &'a BTreeMap<String, String>>,
    /// Its watch has not listed yet, so its absence means nothing.
    pub is_unknown: &'a (dyn Fn(&str) -> bool + Sync),
}

/// The tenants, and a warning for each namespace that is left out. In a conflict, whoever has a prefix keeps it.
pub fn resolve(groups: &[TenantGroup], own: &str, namespaces: &Namespaces, live: &Tenants) -> (Tenants, Vec<String>) {
    let (mut decided, mut warnings) = (BTreeSet::from([own]), Vec::new());
    let mut candidates: Vec<(&str, Result<Tenant, String>)> = Vec::new();
    for group in groups {
        let mut members = Vec::new();
        for name in group.namespaces.iter().map(String::as_str) {
            if namespaces.labels.contains_key(name) || (namespaces.is_unknown)(name) {
                members.push(name);
            } else if name != own {
                warnings
                    .push(format!("the tenant's namespace {name} does not exist, or the operator does not watch it"));
            }
        }
        if let Some(selector) = &group.namespace_selector {
            members
                .extend(namespaces.labels.iter().filter(|(_, labels)| selector.matches(labels)).map(|(name, _)| name));
            let unknown = live.all().iter().filter(|(name, _)| (namespaces.is_unknown)(name) && decided.insert(name));
            candidates.extend(unknown.map(|(name, tenant)| (name.as_str(), Ok(tenant.clone()))));
        }
        let members = members.into_iter().filter(|name| decided.insert(name));
        candidates.extend(members.map(|name| (name, group.tenant(name).map_err(|invalid| invalid.to_string()))));
    }
    candidates.sort_by_key(|(name, wanted)| match live.get(name) {
        Some(live) if wanted.as_ref().is_ok_and(|wanted| wanted.prefixes == live.prefixes) => 0,
        Some(_) => 1,
        None => 2,
    });
    let mut tenants = Tenants::default();
    for (name, wanted) in candidates {
        if let Err(cause) = wanted.and_then(|wanted| tenants.add(name, wanted)) {
            let stays = live.get(name).is_some_and(|live| tenants.add(name, live.clone()).is_ok());
            warnings.push(format!("tenant {name} {}: {cause}", if stays { "stays as it was" } else { "is left out" }));
        }
    }
    (tenants, warnings)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resolved(groups: Value, is_listed: bool, live: &Tenants) -> (Tenants, Vec<String>) {
        let (team, none) = (BTreeMap::from([("team".to_owned(), "yes".to_owned())]), BTreeMap::new());
        let all = [("logs", &team), ("pay", &team), ("payments", &team), ("other", &none)];
        let labels = all.into_iter().filter(|_| is_listed).collect();
        let groups: Vec<TenantGroup> = serde_json::from_value(groups).unwrap();
        resolve(&groups, "logs", &Namespaces { labels, is_unknown: &|_| !is_listed }, live)
    }

    fn names(tenants: &Tenants) -> Vec<&str> {
        tenants.all().keys().map(String::as_str).collect()
    }

    #[test]
    fn first_entry_that_takes_a_namespace_counts_and_the_clusters_own_is_no_tenant() {
        let groups = json!([
            {"namespaces": ["pay", "gone"], "maxPartitions": 5},
            {"namespaceSelector": {"matchLabels": {"team": "yes"}}},
        ]);
        let (tenants, warnings) = resolved(groups.clone(), true, &Tenants::default());
        assert_eq!(names(&tenants), ["pay", "payments"]);
        assert_eq!(Vec::from_iter(tenants.all().values().map(|tenant| tenant.max_partitions)), [Some(5), None]);
        assert!(matches!(&warnings[..], [only] if only.contains("gone does not exist")));
        // An operator that has just started withdraws nobody's access.
        assert_eq!(resolved(groups, false, &tenants).0.get("payments"), tenants.get("payments"));
    }

    #[test]
    fn newcomer_or_mistake_takes_nothing_from_a_tenant() {
        let bare = |namespaces| json!([{"namespaces": namespaces, "prefixes": ["{namespace}"]}]);
        let (live, _) = resolved(bare(vec!["payments"]), true, &Tenants::default());
        let (tenants, warnings) = resolved(bare(vec!["pay", "payments"]), true, &live);
        assert_eq!(
            (tenants, warnings[0].as_str()),
            (live.clone(), r#"tenant pay is left out: the prefix "pay" overlaps one of tenant payments"#)
        );
        let (tenants, warnings) = resolved(json!([{"namespaces": ["payments"], "prefixes": ["_"]}]), true, &live);
        assert!(tenants == live && warnings[0].contains("stays as it was"), "{warnings:?}");
    }
}
