//! Users, ACLs, credentials and quotas. A client may change all that no `BrokerUser` declares.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::admin::{AccessEdit, Answer, Outcome, Reason, Refusal};
use paceline_protocol::declared;
use paceline_protocol::dynamic::{AclBinding, AclFilter, Change, EntityName, QuotaEntity, QuotaKey};
use paceline_protocol::tokens::Issuer;
use paceline_protocol::users::{Credential, Mechanism, User};

use crate::Controller;
use crate::draft::acl_size;

/// How many of the declared ACLs that a filter matches are named in the answer.
const MOST_REFUSALS: usize = 20;
/// Every broker holds them all, and the whole state must fit the store.
const MAX_ACLS: usize = 50_000;
const MAX_ACL_BYTES: usize = 16 << 20;
const SMALL_ACL_BYTES: usize = 256;
const MAX_USERS: usize = 10_000;
const MAX_QUOTA_ENTITIES: usize = 10_000;

impl Controller {
    /// It takes the place of what clients have set for that name, which would otherwise return when the user is removed.
    pub(super) fn declare_user(&mut self, name: &str, user: User) -> Result<(), Refusal> {
        self.draft.check_user(name, &user)?;
        self.draft.put_user(name, Some(user));
        let acls = self.draft.dynamic.acls.clone();
        for binding in [format!("User:{name}"), format!("User:CN={name}")].iter().flat_map(|named| acls.of(named)) {
            self.draft.change_dynamic(Change::RemoveAcl(binding.clone()));
        }
        if self.draft.dynamic.credentials.contains_key(name) {
            self.draft.change_dynamic(Change::Credentials(name.to_owned(), BTreeMap::new()));
        }
        Ok(())
    }

    pub(super) fn set_issuers(&mut self, issuers: BTreeMap<String, Issuer>) {
        if *self.draft.declared.issuers != issuers {
            self.draft.change_declared(declared::Change::Issuers(issuers));
        }
    }

    pub(super) fn alter_access(&mut self, edit: AccessEdit) -> Answer {
        match edit {
            AccessEdit::CreateAcl(binding) => self.create_acl(binding)?,
            AccessEdit::DeleteAcls(filter) => return Ok(self.delete_acls(&filter)),
            AccessEdit::Credential { user, mechanism, credential } => {
                self.set_credential(user, mechanism, credential)?
            }
            AccessEdit::Quotas { entity, values, validate_only } => self.set_quotas(entity, values, validate_only)?,
        }
        Ok(Outcome::Done)
    }

    fn create_acl(&mut self, binding: AclBinding) -> Result<(), Refusal> {
        binding.check().map_err(|cause| Reason::InvalidRequest.because(cause))?;
        if let Some((name, user)) = binding.user().and_then(|name| self.draft.users.get_key_value(name)) {
            let is_declared = user.bindings(name).any(|declared| declared == binding);
            return if is_declared { Ok(()) } else { Err(declared(name, "ACLs")) };
        }
        if binding.user() == Some("*")
            && let Some((name, _)) = self.draft.declared_acls().find(|(_, granted)| binding.denies_everyone(granted))
        {
            return Err(declared(name, "right to what this would deny"));
        }
        let acls = &self.draft.dynamic.acls;
        if acls.contains(&binding) {
            return Ok(());
        }
        check_count("ACLs", acls.iter().len() + 1, MAX_ACLS)?;
        if acl_size(&binding) > SMALL_ACL_BYTES {
            check_count("bytes of ACLs", self.draft.acl_bytes(), MAX_ACL_BYTES)?;
        }
        self.draft.change_dynamic(Change::AddAcl(Arc::new(binding)));
        Ok(())
    }

    fn delete_acls(&mut self, filter: &AclFilter) -> Outcome {
        let kept = self.draft.declared_acls().filter(|(_, binding)| filter.matches(binding)).take(MOST_REFUSALS);
        let mut results = Vec::from_iter(kept.map(|(name, binding)| (binding, Err(declared(name, "ACLs")))));
        let matched = Vec::from_iter(self.draft.dynamic.acls.iter().filter(|binding| filter.matches(binding)).cloned());
        results.extend(matched.iter().map(|binding| ((**binding).clone(), Ok(()))));
        // Each removal moves all later ACLs, here and on every broker, so the last goes first.
        for binding in matched.into_iter().rev() {
            self.draft.change_dynamic(Change::RemoveAcl(binding));
        }
        Outcome::DeletedAcls(results)
    }

    fn set_credential(&mut self, user: String, mechanism: Mechanism, new: Option<Credential>) -> Result<(), Refusal> {
        if self.draft.users.contains_key(&user) {
            return Err(declared(&user, "credentials"));
        }
        let all = &self.draft.dynamic.credentials;
        let mut own = Arc::unwrap_or_clone(all.get(&user).cloned().unwrap_or_default());
        if let Some(credential) = new {
            check_count("users with credentials", all.len() + usize::from(own.is_empty()), MAX_USERS)?;
            own.insert(mechanism, credential);
        } else if own.remove(&mechanism).is_none() {
            return Err(Reason::UnknownCredential.because(format!("the user {user:?} has no such credential")));
        }
        self.draft.change_dynamic(Change::Credentials(user, own));
        Ok(())
    }

    fn set_quotas(
        &mut self,
        entity: QuotaEntity,
        values: BTreeMap<QuotaKey, Option<f64>>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let user = match &entity.user {
            Some(EntityName::Named(name)) => self.draft.users.get_key_value(&**name),
            _ => None,
        };
        let all = &self.draft.dynamic.quotas;
        let old = all.get(&entity).cloned().unwrap_or_default();
        let mut new = (*old).clone();
        for (key, value) in values {
            match (user.and_then(|(name, user)| Some((name, user.quotas.get(key)? as f64))), value) {
                (Some((_, rate)), _) if value == Some(rate) && entity.client_id.is_none() => {}
                (Some((name, _)), _) if value.is_some() || entity.client_id.is_none() => {
                    return Err(declared(name, key.name()));
                }
                (_, Some(value)) => drop(new.insert(key, value)),
                (_, None) => drop(new.remove(&key)),
            }
        }
        if new != *old {
            check_count("entities with quotas", all.len() + usize::from(old.is_empty()), MAX_QUOTA_ENTITIES)?;
            if !validate_only {
                self.draft.change_dynamic(Change::Quotas(entity, new));
            }
        }
        Ok(())
    }
}

fn declared(user: &str, what: &str) -> Refusal {
    Reason::Policy.because(format!("the BrokerUser {user} declares its {what}; change that resource"))
}

pub(super) fn check_count(what: &str, count: usize, most: usize) -> Result<(), Refusal> {
    if count > most { Err(Reason::Policy.because(format!("the cluster may have {most} {what}"))) } else { Ok(()) }
}
