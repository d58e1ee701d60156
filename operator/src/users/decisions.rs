//! What the brokers are told of a `BrokerUser`, what its Secret holds, and what its status says.
//!
//! Trouble with a quota or a Secret leaves the last one in force, and never holds up a change of rights.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{FormerPassword, Password, Quotas, User};
use paceline_resources::latest::{BrokerUser, BrokerUserStatus, SecretKey, UserAuthentication};

use crate::binding::Bound;
use crate::kubernetes::{Progress, SecretData};

pub fn secret_name(user: &BrokerUser) -> String {
    format!("{}-credentials", user.name_any())
}

/// The users that the brokers know, and that none of `resources` declares.
pub fn undeclared<'a>(metadata: &'a Metadata, resources: &[Arc<BrokerUser>]) -> Vec<&'a String> {
    let declared: HashSet<_> = resources.iter().map(|user| user.name_any()).collect();
    metadata.users.keys().filter(|name| !declared.contains(*name)).collect()
}

/// Whether an undeclared user may be removed, given the resource that the API server has under its name.
pub fn has_left(live: Option<&BrokerUser>, cluster: &str) -> bool {
    live.is_none_or(|live| live.named_cluster() != Some(cluster))
}

/// The quotas to put in force, and whether the spec's are valid. A new user with invalid ones gets none, and so is
/// not declared.
pub fn quotas(resource: &BrokerUser, live: Option<&User>) -> (Option<Quotas>, Result<(), Progress>) {
    match resource.quotas() {
        Ok(quotas) => (Some(quotas), Ok(())),
        Err(invalid) => (live.map(|live| live.quotas), Err(Progress::stalled("Invalid", invalid))),
    }
}

/// None if the brokers know the user as it is. `keys` are those of its password, if its Secret could be written.
pub fn declaration(
    resource: &BrokerUser,
    live: Option<&User>,
    quotas: Quotas,
    keys: Option<Password>,
    now: Timestamp,
) -> Option<Command> {
    let mut user = User { quotas, ..resource.rights() };
    if resource.spec.authentication == UserAuthentication::Password {
        user.password = keys.or_else(|| live?.password.clone());
        user.former_password = live.and_then(|live| former_password(resource, live, user.password.as_ref()?, now));
    }
    (live != Some(&user)).then(|| Command::DeclareUser { name: resource.name_any(), user })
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
    status.cluster = Some(cluster.to_owned());
    status.secret = outcome.is_ok().then(|| secret_name(user)).or(status.secret);
    status
}

#[cfg(test)]
mod tests {
    use paceline_protocol::users::ScramKeys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, metadata, object, progress};

    fn user(spec: Value) -> BrokerUser {
        object("app", json!({"spec": spec}))
    }

    fn keys(salt: &'static str) -> Option<Password> {
        let keys = ScramKeys { stored: "stored".into(), server: "server".into() };
        Some(Password { salt: salt.into(), iterations: 4096, sha256: keys.clone(), sha512: keys })
    }

    fn declared(spec: Value, live: &User, keys: Option<Password>) -> Option<User> {
        match declaration(&user(spec), Some(live), live.quotas, keys, at(0))? {
            Command::DeclareUser { user, .. } => Some(user),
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
            matches!(quotas(&invalid, Some(&live)), (Some(kept), Err(Progress::Stalled(..))) if kept == live.quotas)
        );
        assert!(matches!(quotas(&invalid, None), (None, Err(_))));
        assert_eq!(quotas(&user(json!({})), Some(&live)), (Some(Quotas::default()), Ok(())));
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
        assert_eq!(undeclared(&metadata, &[user(json!({})).into()]), ["former"]);
        assert!(has_left(None, "main") && has_left(Some(&user(json!({"cluster": "other"}))), "main"));
        assert!(!has_left(Some(&user(json!({"cluster": "main"}))), "main"));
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
