//! Admitting tenants, and withdrawing their access.

use std::collections::BTreeMap;

use paceline_protocol::admin::{Reason, Refusal};
use paceline_protocol::declared::Change;
use paceline_protocol::metadata::TopicSettings;
use paceline_protocol::tenants::{Tenant, Tenants};

use crate::Controller;

impl Controller {
    /// What a tenant loses, it loses in this one decision, whether or not its resources can still be seen.
    pub(super) fn set_tenants(&mut self, wanted: BTreeMap<String, Tenant>) -> Result<(), Refusal> {
        let (old, mut new) = (self.draft.declared.tenants.clone(), Tenants::default());
        for (namespace, tenant) in wanted {
            let refusal = |cause| Reason::InvalidRequest.because(format!("tenant {namespace}: {cause}"));
            new.add(&namespace, tenant).map_err(refusal)?;
        }
        for (namespace, before) in old.all().iter().filter(|(namespace, before)| new.get(namespace) != Some(before)) {
            let after = new.get(namespace);
            let lost = self.draft.topics_of(before).filter(|topic| {
                let is_declared =
                    topic.settings.owner.as_ref().is_some_and(|it| it.resource.tenant() == Some(namespace));
                is_declared && after.is_none_or(|after| !after.owns(&topic.name))
            });
            for topic in Vec::from_iter(lost.cloned()) {
                self.update_settings(topic.id, TopicSettings { owner: None, ..topic.settings.clone() });
            }
            if after.is_none() {
                for name in Vec::from_iter(self.draft.users_of(namespace).map(|(name, _)| name.clone())) {
                    self.draft.put_user(&name, None);
                }
                self.draft.change_declared(Change::Tenant(namespace.clone(), None));
            }
        }
        for (namespace, tenant) in new.all().iter().filter(|(namespace, after)| old.get(namespace) != Some(after)) {
            self.draft.change_declared(Change::Tenant(namespace.clone(), Some(tenant.clone())));
        }
        Ok(())
    }
}
