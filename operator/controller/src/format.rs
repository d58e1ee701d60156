//! When the cluster's format rises. That cannot be undone, and shuts out every release that does not know the new one.

use paceline_protocol::metadata::BrokerState;

use crate::{Controller, Event};

impl Controller {
    /// Raises it to the newest that this controller and every broker know.
    pub(crate) fn raise_format(&mut self) {
        let brokers = &self.draft.brokers;
        let Some(known) = brokers.values().map(|broker| broker.format.min(self.format)).min() else { return };
        if known <= self.draft.cluster.format {
            return;
        }
        // A broker that is away may come back with any release, whatever it last registered with.
        let all_serve = brokers.values().all(|broker| broker.state == BrokerState::Active)
            && self.expected.keys().all(|id| brokers.contains_key(id) || self.draft.cluster.policy.is_leaving(*id));
        // A roll that is under way may yet be reverted.
        if all_serve && self.draft.cluster.planned_stop.is_none() {
            self.draft.edit_cluster(|cluster| cluster.format = known);
            self.note(Event::FormatRaised(known));
        }
    }
}
