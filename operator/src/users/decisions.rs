//! What the brokers are told of a `BrokerUser`, what its Secret holds, and what its status says.
//!
//! Trouble with a quota or a Secret leaves the last one in force, and never holds up a change of rights.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use paceline_protocol::admin::{Command, Refusal};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::report::LISTED;
use paceline_protocol::tenants::user_name;
use paceline_protocol::users::{FormerPassword, Password, Quotas, User};
use paceline_resources::latest::{BrokerUser, BrokerUserStatus, SecretKey, UserAuthentication, spell_bytes};

use crate::binding::Bound;
use crate::kubernetes::{Progress, SecretData, uid};

pub fn secret_name(user: &BrokerUser) -> String {
    format!("{}-credentials", user.name_any())
}

/// Its namespace, unless that is its cluster's.
fn tenant(user: &BrokerUser) -> Option<&str> {
    user.metadata.namespace.as_deref().filter(|own| *own != user.cluster_namespace())
}

pub fn username(user: &BrokerUser) -> String {
    tenant(user).map_or_else(|| user.name_any(), |namespace| user_name(namespace, &user.name_any()))
}

/// The users that the brokers know and that none of `resources` declares, each with its resource's namespace and name.
pub fn undeclared<'a>(
    metadata: &'a Metadata,
    resources: &[Arc<BrokerUser>],
    own_namespace: &'a str,
) -> Vec<(&'a String, (&'a str, &'a str))> {
    let declared: HashSet<_> = resources.iter().map(|user| (tenant(user), username(user))).collect();
    let left = metadata.users.iter().filter(|(_, user)| !user.restored);
    let left = left.filter(|(name, user)| !declared.contains(&(user.tenant.as_deref(), (*name).clone())));
    let place = |name: &'a String, user: &User| name.split_once('.').filter(|_| user.tenant.is_some());
    left.map(|(name, user)| (name, place(name, user).unwrap_or((own_namespace, name)))).collect()
}

/// Whether an undeclared user may be removed, given the resource that the API server has under its name.
pub fn has_left(live: Option<&BrokerUser>, namespace: &str, cluster: &str) -> bool {
    live.is_none_or(|live| live.named_cluster() != Some(cluster) || live.cluster_namespace() != namespace)
}

/// The user without its password and quotas, or why it is none of this cluster's. A tenant's ACLs that break a rule are
/// left out and reported, and the others stay in force.
pub fn rights(resource: &BrokerUser, metadata: &Metadata) -> Result<(User, Result<(), Progress>), Progress> {
    let (mut user, mut broken, name) = (resource.rights(), Vec::new(), username(resource));
    if let Some(namespace) = tenant(resource) {
        user.tenant = Some(namespace.to_owned());
        user.certificate_id = user.certificate.then(|| uid(resource).to_owned());
        for (index, acl) in std::mem::take(&mut user.acls).into_iter().enumerate() {
            match metadata.rule_against(namespace, &acl) {
                Some(rule) => broken.push(format!("spec.acls[{index}]: {rule}")),
                None => user.acls.push(acl),
            }
        }
    }
    let is_unchanged = |live: &Arc<User>| {
        (&live.tenant, &live.service_account) == (&user.tenant, &user.service_account)
            && live.acls.len() >= user.acls.len()
    };
    if !metadata.users.get(&name).is_some_and(is_unchanged) {
        let refused = |refusal: Refusal| Progress::stalled(format!("{:?}", refusal.reason), refusal);
        metadata.check_user(&name, &user).map_err(refused)?;
    }
    broken.truncate(LISTED);
    let confinement = if broken.is_empty() { Ok(()) } else { Err(Progress::stalled("AclRefused", broken.join("; "))) };
    Ok((user, confinement))
}

/// The quotas to put in force, and whether the spec's are valid. A new user with invalid ones gets none, and so is
/// not declared. A tenant's user gets at most its tenant's.
pub fn quotas(
    resource: &BrokerUser,
    live: Option<&User>,
    metadata: &Metadata,
) -> (Option<Quotas>, Result<(), Progress>) {
    let (mut quotas, mut validity) = match (resource.quotas(), live) {
        (Ok(quotas), _) => (quotas, Ok(())),
        (Err(invalid), Some(live)) => (live.quotas, Err(Progress::stalled("Invalid", invalid))),
        (Err(invalid), None) => return (None, Err(Progress::stalled("Invalid", invalid))),
    };
    let most =
        tenant(resource).and_then(|it| metadata.declared.tenants.get(it)).map(|it| it.quotas).unwrap_or_default();
    for (field, own, most) in [("produce", &mut quotas.produce, most.produce), ("fetch", &mut quotas.fetch, most.fetch)]
    {
        if let Some(most) = most.filter(|most| own.is_none_or(|own| own > *most))
            && own.replace(most).is_some()
        {
            let message =
                format!("spec.quotas.{field} is above the tenant's quota, so it gets that: {}/s", spell_bytes(most));
            validity = validity.and(Err(Progress::stalled("QuotaRefused", message)));
        }
    }
    (Some(quotas), validity)
}

/// None if the brokers know the user as it is. `keys` are those of its password, if its Secret could be written.
pub fn declaration(
    resource: &BrokerUser,
    live: Option<&User>,
    mut user: User,
    keys: Option<Password>,
    now: Timestamp,
) -> Option<Command> {
    if resource.spec.authentication == UserAuthentication::Password {
        user.password = keys.or_else(|| live?.password.clone());
        user.former_password = live.and_then(|live| former_password(resource, live, user.password.as_ref()?, now));
    }
    (live != Some(&user)).then(|| Command::DeclareUser { name: username(resource), user: user.into() })
}

/// The password before `current`, while the overlap lasts. One challenge must serve both, so they need the same salt.
fn former_password(resource: &BrokerUser, live: &User, current: &Password, now: Timestamp) -> Option<FormerPassword> {
    let replaced = live.password.clone().filter(|password| password != current);
    let replaced = replaced.map(|password| FormerPassword { password, replaced_unix_seconds: now.as_second() });
    let overlap = i64::from(resource.spec.password_overlap_seconds.filter(|seconds| *seconds > 0)?);
    replaced.or_else(|| live.former_password.clone()).filter(|former| {
        former.password.salt == current.salt && now.as_second() < former.replaced_unix_seconds + overlap
    })
}

/// The password in the Secret that the spec names.
pub fn given_password(source: &SecretKey, secret: &SecretData) -> Result<String, Progress> {
    // A file that an editor saved ends in a line break that nobody means as part of the password.
    match secret.text(&source.key).trim_end_matches(['\r', '\n']) {
        "" => {
            let message = format!("waiting for a password under {} in Secret {}", source.key, source.name);
            Err(Progress::working("SecretMissing", message))
        }
        password => Ok(password.to_owned()),
    }
}

/// The password in the user's own Secret, or else a new one.
pub fn own_password(old: &SecretData, draw: impl FnOnce() -> Result<String, Progress>) -> Result<String, Progress> {
    Some(old.text("password")).filter(|password| !password.is_empty()).map_or_else(draw, Ok)
}

/// What the user's own Secret holds of its credentials.
pub fn stored(user: &BrokerUser, mut credentials: SecretData) -> SecretData {
    // A copy would let whoever can create a BrokerUser read any Secret in the namespace.
    credentials.0.retain(|key, _| key != "password" || user.spec.password_secret.is_none());
    credentials
}

/// While no controller is active. A user that has been reconciled before keeps its status.
pub fn status_without_controller(user: &BrokerUser, cluster: &str) -> Option<BrokerUserStatus> {
    let waiting = Progress::working("WaitingForCluster", format!("BrokerCluster {cluster} is not ready"));
    user.status.as_ref().is_none_or(|status| status.cluster.is_none()).then(|| user.status_with(waiting.conditions()))
}

pub fn status(user: &BrokerUser, cluster: &str, outcome: &Result<(), Progress>) -> BrokerUserStatus {
    let ready = || Progress::ready("Serving", format!("the credentials are in Secret {}", secret_name(user)));
    let mut status = user.status_with(outcome.clone().err().unwrap_or_else(ready).conditions());
    // A namespace that was never admitted may yet name another cluster.
    if outcome.as_ref().err().is_none_or(|refusal| refusal.words().0 != "NotATenant") {
        (status.cluster, status.username) = (Some(cluster.to_owned()), Some(username(user)));
    }
    status.secret = outcome.is_ok().then(|| secret_name(user)).or(status.secret);
    status
}

#[cfg(test)]
mod tests {
    use paceline_protocol::declared;
    use paceline_protocol::delta::Change;
    use paceline_protocol::tenants::Tenant;
    use paceline_protocol::users::ScramKeys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{add_topic, at, metadata, object, progress};

    fn user(spec: Value) -> BrokerUser {
        object("app", json!({"spec": spec}))
    }

    fn keys(salt: &'static str) -> Option<Password> {
        let keys = ScramKeys { stored: "stored".into(), server: "server".into() };
        Some(Password { salt: salt.into(), iterations: 4096, sha256: keys.clone(), sha512: keys })
    }

    fn declared(spec: Value, live: &User, keys: Option<Password>) -> Option<User> {
        let resource = user(spec);
        match declaration(&resource, Some(live), User { quotas: live.quotas, ..resource.rights() }, keys, at(0))? {
            Command::DeclareUser { user, .. } => Some(*user),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn rights_change_though_the_secret_cannot_be_written() {
        let live = User { password: keys("old"), ..User::default() };
        assert_eq!(declared(json!({}), &live, keys("old")), None);
        assert_eq!(declared(json!({}), &live, keys("new")).unwrap().password, keys("new"));
        let changed =
            declared(json!({"acls": [{"resource": "Cluster", "operations": ["Describe"]}]}), &live, None).unwrap();
        assert_eq!((changed.acls.len(), changed.password), (1, keys("old")));
    }

    #[test]
    fn old_password_stays_for_the_overlap_and_no_longer() {
        let (old, overlap) =
            (User { password: keys("salt"), ..User::default() }, json!({"passwordOverlapSeconds": 60}));
        let mut new = keys("salt");
        new.as_mut().unwrap().sha256.stored = "other".into();
        assert_eq!(declared(json!({}), &old, new.clone()).unwrap().former_password, None);
        let mut both = declared(overlap.clone(), &old, new.clone()).unwrap();
        assert_eq!(both.former_password.clone().map(|former| former.password), old.password);
        assert_eq!(declared(overlap.clone(), &both, new.clone()), None);
        assert_eq!(declared(json!({}), &both, new.clone()).unwrap().former_password, None);
        both.former_password.as_mut().unwrap().replaced_unix_seconds -= 60;
        assert_eq!(declared(overlap, &both, new).unwrap().former_password, None);
    }

    #[test]
    fn change_to_a_certificate_ends_the_password() {
        let live = User { password: keys("old"), ..User::default() };
        let changed = declared(json!({"authentication": "Certificate"}), &live, None).unwrap();
        assert_eq!((changed.certificate, changed.password), (true, None));
    }

    #[test]
    fn invalid_quota_leaves_the_last_one_and_creates_no_user_without_one() {
        let live = User { quotas: Quotas { produce: Some(5), fetch: None }, ..User::default() };
        let invalid = user(json!({"quotas": {"produce": "fast"}}));
        assert!(
            matches!(quotas(&invalid, Some(&live), &metadata()), (Some(kept), Err(Progress::Stalled(..))) if kept == live.quotas)
        );
        assert!(matches!(quotas(&invalid, None, &metadata()), (None, Err(_))));
        assert_eq!(quotas(&user(json!({})), Some(&live), &metadata()), (Some(Quotas::default()), Ok(())));
    }

    #[test]
    fn given_password_loses_its_line_break_and_is_not_copied() {
        let borrowing = user(json!({"passwordSecret": {"name": "vault"}}));
        let source = borrowing.spec.password_secret.as_ref().unwrap();
        let secret = |password| SecretData::default().with("username", "app").with("password", password);
        assert_eq!(given_password(source, &secret(" pw \r\n")).unwrap(), " pw ");
        assert_eq!(given_password(source, &secret("\n")).unwrap_err().words().0, "SecretMissing");
        assert_eq!(Vec::from_iter(stored(&borrowing, secret("pw")).0.into_keys()), ["username"]);
        assert_eq!(stored(&user(json!({})), secret("pw")).text("password"), "pw");
    }

    #[test]
    fn password_is_drawn_only_once() {
        let draw = || Ok("new".to_owned());
        assert_eq!(own_password(&SecretData::default(), draw).unwrap(), "new");
        assert_eq!(own_password(&SecretData::default().with("password", "old"), draw).unwrap(), "old");
    }

    #[test]
    fn user_is_removed_only_if_its_resource_is_gone_or_in_another_cluster() {
        let mut metadata = metadata();
        metadata.users.extend(["app", "former"].map(|name| (name.to_owned(), Arc::default())));
        assert_eq!(
            undeclared(&metadata, &[user(json!({})).into()], "logs"),
            [(&"former".to_owned(), ("logs", "former"))]
        );
        assert!(has_left(None, "logs", "main") && has_left(Some(&user(json!({"cluster": "other"}))), "logs", "main"));
        assert!(!has_left(Some(&user(json!({"cluster": "main"}))), "logs", "main"));
    }

    /// Namespace `logs` is a tenant, and topic `shared` has it among its readers.
    fn with_tenant() -> Metadata {
        let (mut metadata, quotas) = (metadata(), Quotas { produce: Some(1024), fetch: None });
        let tenant = Tenant { prefixes: vec!["logs.".into()], max_partitions: None, quotas };
        metadata.change(&Change::Declared(declared::Change::Tenant("logs".into(), Some(tenant))));
        add_topic(&mut metadata, "private", &[0], Some("private"));
        let id = add_topic(&mut metadata, "shared", &[0], Some("shared"));
        let mut settings = metadata.topic(id).unwrap().settings.clone();
        settings.owner.as_mut().unwrap().readers.insert("logs".into());
        metadata.change(&Change::TopicSettings(id, settings));
        metadata
    }

    #[test]
    fn tenant_grants_only_what_it_owns_or_is_shared_and_keeps_the_rest_of_its_acls() {
        for (resource, name, pattern, operation, rule) in [
            ("Topic", "logs.", "Prefix", "All", ""),
            ("Group", "logs.app", "Literal", "Read", ""),
            ("Topic", "shared", "Literal", "Read", ""),
            ("Topic", "shared", "Literal", "All", "Read and Describe only"),
            ("Topic", "shared", "Prefix", "Read", "covers others"),
            ("Topic", "private", "Literal", "Read", "among its readers"),
            ("Topic", "__consumer_offsets", "Literal", "Describe", "among its readers"),
            ("Topic", "logs", "Prefix", "Read", "covers others"),
            ("Topic", "*", "Literal", "Describe", "covers others"),
            ("Group", "shared", "Literal", "Read", "covers others"),
            ("Cluster", "logs.", "Literal", "Describe", "on the cluster"),
        ] {
            let own = json!({"resource": "TransactionalId", "name": "logs.job", "operations": ["Write"]});
            let acl = json!({"resource": resource, "name": name, "pattern": pattern, "operations": [operation]});
            let resource = user(json!({"clusterNamespace": "streams", "acls": [own, acl]}));
            let (user, outcome) = rights(&resource, &with_tenant()).unwrap();
            let said = outcome.err().map(|refusal| refusal.words().1.to_owned()).unwrap_or_default();
            assert!(said.contains(rule) && said.is_empty() == rule.is_empty(), "{name}: {said}");
            assert_eq!(user.acls.len(), if rule.is_empty() { 2 } else { 1 });
        }
    }

    #[test]
    fn tenant_and_the_clusters_namespace_never_share_a_user_name() {
        let (mut metadata, tenants) = (with_tenant(), user(json!({"clusterNamespace": "streams"})));
        let mut owners: BrokerUser = object("logs.app", json!({"spec": {}}));
        owners.metadata.namespace = Some("streams".into());
        let reason = |user, metadata: &Metadata| rights(user, metadata).err().map(|it| it.words().0.to_owned());
        assert_eq!((reason(&tenants, &metadata), reason(&owners, &metadata)), (None, Some("NameTaken".into())));
        metadata.users.insert("logs.app".into(), Arc::default());
        assert_eq!((reason(&tenants, &metadata), reason(&owners, &metadata)), (Some("NameTaken".into()), None));
        assert_eq!(undeclared(&metadata, &[tenants.clone().into()], "streams")[0].1, ("streams", "logs.app"));
        assert_eq!(reason(&tenants, &Metadata::default()), Some("NotATenant".into()));
    }

    #[test]
    fn tenants_quota_is_the_default_and_the_most() {
        let granted = |wish: Value| {
            let (quotas, outcome) =
                quotas(&user(json!({"clusterNamespace": "streams", "quotas": wish})), None, &with_tenant());
            (quotas.unwrap().produce, outcome.is_ok())
        };
        let wishes = [json!({}), json!({"produce": 10}), json!({"produce": "1Mi"})];
        assert_eq!(wishes.map(granted), [(Some(1024), true), (Some(10), true), (Some(1024), false)]);
    }

    #[test]
    fn status_keeps_its_secret_through_trouble_and_a_takeover() {
        let (mut user, trouble) = (user(json!({})), Err(Progress::working("Retrying", "")));
        assert!(status_without_controller(&user, "main").is_some());
        assert_eq!(status(&user, "main", &trouble).secret, None);
        user.status = Some(status(&user, "main", &Ok(())));
        assert_eq!(status_without_controller(&user, "main"), None);
        let status = status(&user, "main", &trouble);
        assert_eq!(
            (progress(&status.conditions), status.secret.as_deref()),
            (("Reconciling", "Retrying"), Some("app-credentials"))
        );
    }
}
