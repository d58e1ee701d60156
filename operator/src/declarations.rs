//! Remembers what the controller answered to each resource, so that one which has not changed is not sent again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use paceline_protocol::admin::{Answer, Command, Reason, Refusal};
use paceline_resources::Invalid;

use crate::context::Context;
use crate::kubernetes::{Object, uid};

/// Commands that wait together are committed in one write.
const AT_ONCE: usize = 200;
/// What was refused may be possible later, such as more replicas once there are more brokers.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The answer to a resource that is not sent at all.
pub fn refusal(invalid: Invalid) -> Refusal {
    Reason::InvalidRequest.because(invalid.to_string())
}

struct Declared {
    generation: Option<i64>,
    at: Instant,
    answer: Answer,
}

/// By UID.
#[derive(Default)]
pub struct Declarations(HashMap<String, Declared>);

impl Declarations {
    /// The answer to the resource's current spec.
    pub fn answer(&self, resource: &impl Object) -> Option<&Answer> {
        let declared = self.0.get(uid(resource)).filter(|declared| declared.generation == resource.meta().generation);
        declared.map(|declared| &declared.answer)
    }

    /// Sends, in order, each resource that is new or changed, was refused, or is no longer `in_force`.
    pub async fn send<K: Object>(
        &mut self,
        context: &Context,
        resources: &[Arc<K>],
        in_force: impl Fn(&K) -> bool,
        command: impl Fn(&K) -> Result<Command, Refusal>,
    ) {
        let current: HashSet<_> = resources.iter().map(|resource| uid(&**resource)).collect();
        self.0.retain(|known, _| current.contains(known.as_str()));
        let is_due = |resource: &K| match self.0.get(uid(resource)) {
            Some(declared) if declared.generation == resource.meta().generation => {
                declared.at.elapsed() > ASK_AGAIN_AFTER && (declared.answer.is_err() || !in_force(resource))
            }
            _ => true,
        };
        let mut sends = Vec::new();
        for resource in resources.iter().filter(|resource| is_due(resource)) {
            let (key, generation) = (uid(&**resource).to_owned(), resource.meta().generation);
            let command = command(resource);
            sends.push(async move {
                let answer = match command {
                    Ok(command) => context.command(command).await,
                    Err(refusal) => Err(refusal),
                };
                (key, Declared { generation, at: Instant::now(), answer })
            });
        }
        let answers: Vec<_> = stream::iter(sends).buffered(AT_ONCE).collect().await;
        self.0.extend(answers);
    }
}
