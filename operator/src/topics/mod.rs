//! Reconciles `Topic`s.

mod release;
mod status;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use paceline_protocol::admin::{Command, Reason};
use paceline_resources::latest::{BrokerCluster, Topic};

pub use self::status::health_conditions;
use crate::context::Context;
use crate::declarations::{Declarations, refusal};
use crate::reconciler::{Pass, Reconciler, Triggers};
use crate::{binding, tenants};

/// Statuses are written this many at a time, which leaves the API server room for the Lease and the store.
const WRITES_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct TopicReconciler {
    declarations: Declarations,
}

impl Reconciler for TopicReconciler {
    const KIND: &'static str = "Topic";
    const PAUSE: Duration = Duration::from_millis(300);

    fn triggers(context: &Context) -> Triggers {
        Triggers::default()
            .on(context.caches().topics.changes())
            .on(context.caches().namespaces.changes())
            .on(context.controller.reports())
            .on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let cache = &context.caches().topics;
        let topics = binding::members(context, cache);
        let mut pass = Pass::Settled;
        let are_tenants_known = tenants::declare(context).await.is_ok();
        if let Some(metadata) = context.metadata() {
            pass = release::release_orphans(context, cluster, &metadata).await;
            let in_force =
                |topic: &Topic| metadata.topic_named(topic.topic_name()).is_some_and(|live| status::owns(topic, live));
            let command = |topic: &Topic| {
                let mut declaration = topic.declaration().map_err(refusal)?;
                if let Some(namespace) = context.tenant_of(topic) {
                    // With an older list, a tenant that has just been added would be told that it is none.
                    if are_tenants_known {
                        metadata.declared.tenants.check_topic(namespace, &declaration.name)?;
                    } else {
                        return Err(Reason::Unavailable.because("the controller does not know the tenants yet"));
                    }
                    declaration.resource = declaration.resource.of_tenant(namespace);
                }
                Ok(Command::DeclareTopic(declaration))
            };
            self.declarations.send(context, &topics, in_force, command).await;
        }

        let (metadata, report) = (context.metadata(), context.controller.reports().borrow().clone());
        let answer = |topic: &Topic| self.declarations.answer(topic);
        let (changed, described) = status::changes(topics, cluster, metadata.as_deref(), &report, answer);
        pass = pass.max(described);
        let mut writes = Vec::new();
        for (topic, status) in changed {
            writes.push(async move { context.operator.statuses.write(cache, &topic, status).await });
        }
        let written: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
        if written.contains(&false) { pass.max(Pass::Waiting) } else { pass }
    }
}
