//! Whose tokens a listener accepts, and which user a token stands for.

use serde::{Deserialize, Serialize};

use crate::metadata::Metadata;

/// All that a broker needs to check a token, without asking anyone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issuer {
    /// The `iss` claim.
    pub name: String,
    pub audience: String,
    /// The claim that holds a user's name. None for the ServiceAccount tokens of the brokers' own Kubernetes cluster.
    pub user_claim: Option<String>,
    /// Public keys, each a JSON Web Key (RFC 7517).
    pub keys: Vec<String>,
}

/// Whom a valid token was issued to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// As in `system:serviceaccount:NAMESPACE:NAME`.
    ServiceAccount(String),
    User(String),
}

impl Metadata {
    /// The name of the user that `subject` logs in as.
    pub fn user_of(&self, subject: &Subject) -> Option<String> {
        let name = match subject {
            Subject::User(name) => name,
            Subject::ServiceAccount(account) => {
                self.users.iter().find(|(_, user)| user.service_account.as_ref() == Some(account))?.0
            }
        };
        self.accepts(subject, name).then(|| name.clone())
    }

    /// Whether `subject` may be the user `name`. An outside issuer may know far more people than belong here, so one
    /// that is not declared needs an ACL in its own name.
    pub fn accepts(&self, subject: &Subject, name: &str) -> bool {
        match (subject, self.users.get(name)) {
            (Subject::ServiceAccount(account), Some(user)) => user.service_account.as_ref() == Some(account),
            (Subject::ServiceAccount(_), None) => false,
            (Subject::User(_), Some(user)) => user.oauth,
            (Subject::User(_), None) => name != "*" && !self.dynamic.acls.of(&format!("User:{name}")).is_empty(),
        }
    }
}
