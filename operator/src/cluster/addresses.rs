//! Tells the controller whom to dial. It writes nothing, so a slow API server never delays it.

use std::sync::Arc;
use std::time::Duration;

use paceline_resources::latest::BrokerCluster;

use super::brokers;
use super::snapshot::Snapshot;
use crate::context::Context;
use crate::reconciler::{Pass, Reconciler, Triggers};

pub struct AddressReconciler;

impl AddressReconciler {
    pub fn tell(context: &Context, cluster: &BrokerCluster) {
        context.controller.set_brokers(brokers::targets(&Snapshot::take(context), cluster));
    }
}

impl Reconciler for AddressReconciler {
    const KIND: &'static str = "Pod";
    const PAUSE: Duration = Duration::from_millis(20);
    const WRITES: bool = false;

    fn triggers(context: &Context) -> Triggers {
        let caches = context.caches();
        Triggers::default()
            .on(context.controller.view())
            .on(caches.pods.changes())
            .on(caches.nodes.changes())
            .on(caches.services.changes())
            .on(caches.stateful_sets.changes())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        Self::tell(context, cluster);
        Pass::Settled
    }
}
