//! Which watches have listed their objects. Until one has, an object that is missing from its cache means nothing.
//!
//! Each namespace counts for itself, so one that is gone or forbidden holds up no other.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

/// A namespace, or None for all of them, and a kind's plural.
pub type WatchId = (Option<String>, String);

enum State {
    Starting,
    Failing(String),
    Listed,
}

/// All watches of the process.
#[derive(Default)]
pub struct Watches(Mutex<BTreeMap<WatchId, State>>);

impl Watches {
    pub(super) fn expect(&self, id: WatchId) {
        self.0.lock().insert(id, State::Starting);
    }

    pub(super) fn note_listed(&self, id: &WatchId) {
        self.0.lock().insert(id.clone(), State::Listed);
    }

    /// A watch that has listed once stays so: its cache is then merely behind.
    pub(super) fn note_failure(&self, id: &WatchId, failure: String) {
        if let Some(state) = self.0.lock().get_mut(id).filter(|state| !matches!(state, State::Listed)) {
            *state = State::Failing(failure);
        }
    }

    /// Whether every cache has been filled for this namespace.
    pub fn have_listed(&self, namespace: &str) -> bool {
        let all = self.0.lock();
        all.iter().all(|(id, state)| !covers(id, namespace) || matches!(state, State::Listed))
    }

    /// Why a cache has not been filled for this namespace, if that is known.
    pub fn failure(&self, namespace: &str) -> Option<String> {
        self.0.lock().iter().find_map(|(id, state)| match state {
            State::Failing(failure) if covers(id, namespace) => Some(failure.clone()),
            _ => None,
        })
    }

    /// The namespaces of the watches that have not listed yet.
    pub fn unlisted(&self) -> BTreeSet<Option<String>> {
        let all = self.0.lock();
        all.iter().filter(|(_, state)| !matches!(state, State::Listed)).map(|(id, _)| id.0.clone()).collect()
    }

    /// Whether some namespace can be served, and every other has been tried.
    pub fn are_ready(&self) -> bool {
        let all = self.0.lock();
        let unlisted = all.iter().filter(|(_, state)| !matches!(state, State::Listed));
        let unlisted: BTreeSet<_> = unlisted.map(|((namespace, _), _)| namespace).collect();
        let serves_one = all.keys().any(|(namespace, _)| namespace.is_some() && !unlisted.contains(namespace));
        let all_tried = !all.values().any(|state| matches!(state, State::Starting));
        unlisted.is_empty() || (serves_one && all_tried && !unlisted.contains(&None))
    }
}

fn covers((watched, _): &WatchId, namespace: &str) -> bool {
    watched.as_deref().is_none_or(|watched| watched == namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidden_namespace_holds_up_only_itself() {
        let watches = Watches::default();
        let [nodes, sound, gone] =
            [None, Some("sound"), Some("gone")].map(|name| (name.map(Into::into), "kind".into()));
        [&nodes, &sound, &gone].into_iter().for_each(|id| watches.expect(id.clone()));
        watches.note_listed(&sound);
        assert!(!watches.have_listed("sound"));
        watches.note_listed(&nodes);
        assert!(watches.have_listed("sound") && !watches.are_ready());
        watches.note_failure(&gone, "forbidden".into());
        watches.note_failure(&sound, "no answer".into());
        assert!(watches.have_listed("sound") && !watches.have_listed("gone") && watches.are_ready());
        assert_eq!((watches.failure("sound"), watches.failure("gone")), (None, Some("forbidden".into())));
    }
}
