//! The store itself, on the real API server.

use std::sync::Arc;

use paceline_driver::{Commit, CommitResult, Store};
use paceline_e2e::wait_until;
use paceline_operator::KubernetesStore;
use paceline_protocol::TopicId;
use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::metadata::{Metadata, Version};

use crate::harness::Kube;

/// One operator's view of a store.
pub struct Writer<'a> {
    kube: &'a Kube,
    store: KubernetesStore,
    pub state: Arc<Metadata>,
    branch: u32,
}

impl<'a> Writer<'a> {
    pub fn load(kube: &'a Kube, cluster: &str, branch: u32) -> Self {
        let mut store = KubernetesStore::new(kube.client.clone(), &kube.namespace, cluster);
        let state = kube.runtime.block_on(store.load()).unwrap().unwrap_or_default().into();
        Self { kube, store, state, branch }
    }

    pub fn commit(&mut self, changes: Vec<Change>) -> CommitResult {
        let from = self.state.version;
        let delta = Delta { from, to: Version { sequence: from.sequence + 1, branch: self.branch, ..from }, changes };
        let mut after = Metadata::clone(&self.state);
        after.apply(&delta).unwrap();
        let (commit, after) = (Commit::Delta(delta.into()), Arc::new(after));
        let result = paceline_e2e::wait_for("a known outcome", || {
            Some(self.kube.runtime.block_on(self.store.commit(&commit, &after)))
                .filter(|result| *result != CommitResult::Unknown)
                .ok_or(())
        });
        if result == CommitResult::Committed {
            self.state = after;
        }
        result
    }
}

/// Changes that do not compress.
fn changes(count: usize) -> Vec<Change> {
    (0..count).map(|_| Change::DeleteTopic(TopicId(fastrand::u128(..)))).collect()
}

pub fn deposed_writer_commits_nothing_and_old_chunks_go(kube: &Kube) {
    let load = |branch| Writer::load(kube, "scratch", branch);
    let chunks = || kube.list("secrets", "paceline.dev/cluster=scratch,paceline.dev/state=chunk").len();
    let (mut first, mut rival) = (load(1), load(2));
    assert_eq!(first.commit(changes(1)), CommitResult::Committed);
    assert_eq!(rival.commit(changes(1)), CommitResult::Conflict);

    // The twin is where a writer is when its write landed but the answer was lost.
    let (mut twin, same) = (load(1), changes(1));
    assert_eq!(first.commit(same.clone()), CommitResult::Committed);
    assert_eq!(twin.commit(same), CommitResult::Committed);

    let mut second = load(2);
    assert_eq!(second.commit(changes(1)), CommitResult::Committed);
    assert_eq!(first.commit(changes(1)), CommitResult::Conflict);
    assert_eq!(first.commit(changes(5000)), CommitResult::Conflict);
    assert_eq!(load(3).state, second.state);

    kube.kubectl(&["label", "secret/scratch-state", "backup=nightly"]).ok();
    assert_eq!(second.commit(changes(50_000)), CommitResult::Committed);
    assert_eq!(kube.get("secrets/scratch-state")["metadata"]["labels"]["backup"], "nightly");
    wait_until("only the new snapshot to be left", || chunks() == 2);
    assert_eq!(second.commit(changes(1)), CommitResult::Committed);
    assert!(load(3).state == second.state);

    kube.kubectl(&["delete", "secrets", "-l", "paceline.dev/cluster=scratch"]).ok();
    assert_eq!(second.commit(changes(1)), CommitResult::Conflict);
}
