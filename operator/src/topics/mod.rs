//! Reconciles `Topic`s.

mod release;
mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use paceline_protocol::admin::Command;
use paceline_resources::{BrokerCluster, Topic};

pub use self::status::health_conditions;
use crate::binding;
use crate::context::Context;
use crate::declarations::Declarations;
use crate::kubernetes::uid;
use crate::reconciler::{Pass, Reconciler, Triggers};

/// Statuses are written this many at a time, which leaves the API server room for the Lease and the store.
const WRITES_AT_ONCE: usize = 4;
/// A pass writes no more than this, so that a new Topic does not wait behind a thousand changes of health.
const WRITES_PER_PASS: usize = 200;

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
            .on(context.controller.reports())
            .on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let cache = &context.caches().topics;
        let topics = binding::members(context, cache);
        let mut pass = Pass::Settled;
        if let Some(metadata) = context.metadata() {
            pass = release::release_orphans(context, cluster, &metadata).await;
            let in_force = |topic: &Topic| {
                let owner = metadata.topic_named(topic.topic_name()).and_then(|live| live.settings.owner.as_ref());
                owner.is_some_and(|owner| owner.resource.uid == uid(topic))
            };
            self.declarations
                .send(context, &topics, in_force, |topic| topic.declaration().map(Command::DeclareTopic))
                .await;
        }

        let active = context.metadata().is_some();
        let report = context.controller.reports().borrow().clone();
        let live: HashMap<_, _> = report.topics.iter().map(|topic| (topic.name.as_str(), topic)).collect();
        let metadata = context.metadata();
        let mut changed = Vec::new();
        for topic in topics {
            let answer = self.declarations.answer(&*topic).filter(|_| active);
            if answer.is_some_and(Result::is_err) {
                pass = pass.max(Pass::Waiting);
            }
            let committed = metadata.as_ref().and_then(|metadata| metadata.topic_named(topic.topic_name()));
            let facts = status::Facts { answer, live: live.get(topic.topic_name()).copied(), committed };
            if let Some(status) =
                status::describe(&topic, cluster, &facts).filter(|new| topic.status.as_ref() != Some(new))
            {
                changed.push((topic, status));
            }
        }
        changed.sort_by_key(|(topic, new)| {
            topic.status.as_ref().is_some_and(|old| old.observed_generation == new.observed_generation)
        });
        let mut writes = Vec::new();
        for (topic, status) in changed.into_iter().take(WRITES_PER_PASS) {
            writes.push(async move { context.operator.statuses.write(cache, &topic, status).await });
        }
        let written: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
        if written.contains(&false) { pass.max(Pass::Waiting) } else { pass }
    }
}
