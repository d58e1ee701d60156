//! Conditions and status writes.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMetaExt;
use kube::core::object::HasStatus;
use kube::{Api, Client, ResourceExt};
use paceline_resources::conditions::{READY, RECONCILING, STALLED};
use paceline_resources::{Condition, Phase};
use serde::Serialize;
use serde_json::json;

use super::{ApiError, Cache, Events, MANAGER, Namespaced, Parsed, Unreadable, call};

/// A cause quotes the value at fault, which may be long.
const CAUSE_CHARACTERS: usize = 500;

/// Where a resource stands, with a one-word reason and a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Ready(String, String),
    Working(String, String),
    Stalled(String, String),
}

impl Progress {
    pub fn ready(reason: impl ToString, message: impl ToString) -> Self {
        Self::Ready(reason.to_string(), message.to_string())
    }

    pub fn working(reason: impl ToString, message: impl ToString) -> Self {
        Self::Working(reason.to_string(), message.to_string())
    }

    pub fn stalled(reason: impl ToString, message: impl ToString) -> Self {
        Self::Stalled(reason.to_string(), message.to_string())
    }

    /// After a failed attempt to do `what`.
    pub fn failed(what: &str, error: &ApiError) -> Self {
        let message = format!("cannot {what}: {error}");
        if error.is_lasting() { Self::stalled("Refused", message) } else { Self::working("Retrying", message) }
    }

    /// The reason and the message.
    pub fn words(&self) -> (&str, &str) {
        let (Self::Ready(reason, message) | Self::Working(reason, message) | Self::Stalled(reason, message)) = self;
        (reason, message)
    }

    /// `Ready`, `Reconciling` and `Stalled`, of which exactly one holds.
    pub fn conditions(&self) -> Vec<Condition> {
        let (reason, message) = self.words();
        let other = |kind, holds| Condition::new(kind, holds, reason, if holds { message } else { "" });
        vec![
            Condition::new(READY, matches!(self, Self::Ready(..)), reason, message),
            other(RECONCILING, matches!(self, Self::Working(..))),
            other(STALLED, matches!(self, Self::Stalled(..))),
        ]
    }
}

/// Gives conditions their generation, and the time at which each last changed.
pub fn stamp(mut conditions: Vec<Condition>, before: &[Condition], generation: i64) -> Vec<Condition> {
    for condition in &mut conditions {
        let unchanged = Condition::find(before, &condition.kind).filter(|old| old.status == condition.status);
        condition.observed_generation = generation;
        condition.last_transition_time =
            unchanged.map_or_else(|| format!("{:.0}", Timestamp::now()), |old| old.last_transition_time.clone());
    }
    conditions
}

/// Writes statuses, and an event for each change of mind.
#[derive(Clone)]
pub struct StatusWriter {
    pub client: Client,
    pub events: Events,
}

impl StatusWriter {
    /// Writes `status` unless the object has it, or has changed since it was read. Returns whether it is there now.
    pub async fn write<K>(&self, cache: &Cache<K>, object: &Arc<K>, status: K::Status) -> bool
    where
        K: Namespaced + HasStatus<Status: PartialEq + Serialize>,
    {
        if object.status() == Some(&status) {
            return true;
        }
        let (name, meta) = (object.name_any(), object.meta());
        // Its status says that it is unreadable, which matters more than how its last readable version fares.
        if cache.get_unreadable(meta.namespace.as_deref().unwrap_or_default(), &name).is_some() {
            return true;
        }
        let patch = json!({
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "metadata": {"name": name, "resourceVersion": meta.resource_version},
            "status": status,
        });
        let api = Api::<K>::namespaced(self.client.clone(), meta.namespace.as_deref().unwrap_or_default());
        match call(api.patch_status(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&patch))).await {
            Ok(written) => {
                self.announce(&written, &conditions_of(object.status()), &conditions_of(Some(&status)));
                cache.written(Some(object), written);
                true
            }
            Err(error) if error.is_lasting() => {
                tracing::warn!("cannot write the status of {} {name}: {error}", K::kind(&()));
                false
            }
            Err(error) => {
                tracing::debug!("cannot write the status of {} {name}: {error}", K::kind(&()));
                false
            }
        }
    }

    /// Makes a resource that does not parse `Stalled`, and leaves the rest of its status, which binds it to its
    /// cluster and records how far it came. Returns whether that is there now.
    pub async fn write_unreadable<K: Namespaced>(&self, object: &Unreadable) -> bool {
        const REASON: &str = "Unreadable";
        let cause: String = object.cause.chars().take(CAUSE_CHARACTERS).collect();
        let message = format!("the operator cannot read this resource, and leaves all as it was: {cause}");
        let generation = object.metadata.generation.unwrap_or_default();
        let before = conditions_of(Some(&object.status));
        let conditions = stamp(Progress::stalled(REASON, &message).conditions(), &before, generation);
        if conditions == before {
            return true;
        }
        let mut status = json!({"observedGeneration": generation, "conditions": conditions});
        match &*K::kind(&()) {
            "Topic" | "BrokerCluster" => status["summary"] = json!(REASON),
            "Reassignment" if object.status["phase"].is_null() => status["phase"] = json!(Phase::Failed),
            _ => {}
        }
        let patch = json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "status": status});
        let object = object.metadata.clone().into_request_partial::<K>();
        let api = Api::<Parsed<K>>::namespaced(self.client.clone(), &object.namespace().unwrap_or_default());
        let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let written = call(api.patch_status(&object.name_any(), &parameters, &Patch::Merge(&patch))).await.is_ok();
        if written {
            self.events.record(&object, true, REASON, &message);
        }
        written
    }

    /// A first status that is fine is no news, which spares a thousand new Topics a thousand events.
    fn announce(&self, object: &impl Namespaced, before: &[Condition], after: &[Condition]) {
        for condition in after.iter().filter(|condition| condition.kind != RECONCILING) {
            let old = Condition::find(before, &condition.kind);
            let same = old.is_some_and(|old| (&old.status, &old.reason) == (&condition.status, &condition.reason));
            let warning = condition.holds() == (condition.kind == STALLED);
            let news = match &*condition.kind {
                STALLED => warning,
                READY => condition.holds() && old.is_some_and(|old| !old.holds()),
                _ => warning || old.is_some_and(|old| !old.holds()),
            };
            if news && !same {
                // Every restart takes leaders off their preferred replica for a while.
                let grave = warning && condition.reason != "OffPreferredLeader";
                self.events.record(object, grave, &condition.reason, &condition.message);
            }
        }
    }
}

fn conditions_of(status: Option<&impl Serialize>) -> Vec<Condition> {
    serde_json::from_value(json!(status)["conditions"].take()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transition_time_moves_only_with_the_status() {
        let mut before = Progress::working("Starting", "a").conditions();
        before.iter_mut().for_each(|condition| condition.last_transition_time = "earlier".into());
        let after = stamp(Progress::stalled("Broken", "b").conditions(), &before, 7);
        let kept: Vec<_> = after.iter().map(|condition| condition.last_transition_time == "earlier").collect();
        assert_eq!(kept, [true, false, false]);
        assert!(after[1].last_transition_time.parse::<Timestamp>().is_ok());
    }
}
