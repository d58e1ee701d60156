//! What becomes of a topic whose resource is gone.
//!
//! There is no finalizer, so a resource can vanish for reasons that have nothing to do with its topic. The data is
//! deleted only if the operator saw that very resource deleted, and nothing around it was being deleted too.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use kube::api::ObjectMeta;
use paceline_protocol::metadata::{self, Metadata, Owner};
use paceline_resources::latest::{DeletionPolicy, Topic};

/// Deleting a whole folder of resources may take the Topic a moment before its cluster.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Undecided,
    Keep,
    /// It was to be deleted, but for this doubt.
    KeepInDoubt(&'static str),
    Delete,
}

/// The objects whose deletion takes a Topic along, as the API server has them now.
#[derive(Clone)]
pub struct Parents {
    pub namespace: Option<ObjectMeta>,
    pub definition: Option<ObjectMeta>,
    pub cluster: Option<ObjectMeta>,
}

/// The topics whose owner is not among the `known` UIDs.
pub fn orphans<'a>(metadata: &'a Metadata, known: &HashSet<String>) -> Vec<(&'a metadata::Topic, &'a Owner)> {
    let owned = metadata.topics().filter_map(|topic| Some((&**topic, topic.settings.owner.as_ref()?)));
    owned.filter(|(_, owner)| !known.contains(&owner.resource.uid)).collect()
}

/// Whether the topic exists, and no resource of the `known` UIDs has adopted it.
pub fn is_undeclared(metadata: &Metadata, known: &HashSet<String>, name: &str) -> bool {
    let owner = metadata.topic_named(name).map(|topic| topic.settings.owner.as_ref());
    owner.is_some_and(|owner| owner.is_none_or(|owner| !known.contains(&owner.resource.uid)))
}

/// `live_uid` is that of the resource which the API server has under the owner's name. The cache may be behind.
pub fn not_seen_deleted(owner: &Owner, live_uid: Option<&str>) -> Outcome {
    match owner.deletion_policy {
        _ if live_uid == Some(&owner.resource.uid) => Outcome::Undecided,
        metadata::DeletionPolicy::Retain => Outcome::Keep,
        metadata::DeletionPolicy::Delete => Outcome::KeepInDoubt("no operator saw it deleted"),
    }
}

/// None if [`by_parents`] must decide.
pub fn seen_deleted(deleted: &Topic, at: Instant, cluster_known_since: Instant, now: Instant) -> Option<Outcome> {
    if deleted.spec.deletion_policy == DeletionPolicy::Retain {
        Some(Outcome::Keep)
    } else if at < cluster_known_since {
        Some(Outcome::KeepInDoubt("it was deleted while its cluster did not exist"))
    } else {
        (now.duration_since(at) < GRACE).then_some(Outcome::Undecided)
    }
}

pub fn by_parents(deleted: &Topic, parents: &Parents, cluster_uid: &str) -> Outcome {
    // One that is younger than the Topic was deleted and made again.
    let outlived = |parent: &ObjectMeta| {
        parent.deletion_timestamp.is_none() && parent.creation_timestamp <= deleted.metadata.creation_timestamp
    };
    let is_same =
        |cluster: &ObjectMeta| cluster.uid.as_deref() == Some(cluster_uid) && cluster.deletion_timestamp.is_none();
    if !parents.namespace.as_ref().is_some_and(outlived) {
        Outcome::KeepInDoubt("its namespace was being deleted")
    } else if !parents.definition.as_ref().is_some_and(outlived) {
        Outcome::KeepInDoubt("the CRD was being deleted")
    } else if !parents.cluster.as_ref().is_some_and(is_same) {
        Outcome::KeepInDoubt("its cluster was being deleted")
    } else {
        Outcome::Delete
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{add_topic, at, cluster, metadata, object};

    fn topic(policy: &str) -> Topic {
        object("orders", json!({"spec": {"deletionPolicy": policy}}))
    }

    #[test]
    fn orphan_is_a_topic_whose_own_resource_is_gone() {
        let (mut metadata, known) = (metadata(), HashSet::from(["uid-here".to_owned()]));
        for (name, owner) in [("declared", Some("here")), ("orphan", Some("gone")), ("free", None)] {
            add_topic(&mut metadata, name, &[0], owner);
        }
        assert_eq!(Vec::from_iter(orphans(&metadata, &known).into_iter().map(|(topic, _)| &*topic.name)), ["orphan"]);
        let undeclared = ["declared", "orphan", "free", "deleted"].map(|name| is_undeclared(&metadata, &known, name));
        assert_eq!(undeclared, [false, true, true, false]);
    }

    #[test]
    fn deletion_that_nobody_saw_never_deletes() {
        let mut owner = Owner::default();
        owner.resource.uid = "first".into();
        assert_eq!(not_seen_deleted(&owner, None), Outcome::Keep);
        owner.deletion_policy = metadata::DeletionPolicy::Delete;
        assert_eq!(not_seen_deleted(&owner, Some("first")), Outcome::Undecided);
        for live in [None, Some("second")] {
            assert_eq!(not_seen_deleted(&owner, live), Outcome::KeepInDoubt("no operator saw it deleted"));
        }
    }

    #[test]
    fn seen_deletion_waits_for_its_parents_to_follow() {
        let start = Instant::now();
        let [earlier, deleted, soon, later] = [0, 10, 11, 12].map(|seconds| start + Duration::from_secs(seconds));
        assert_eq!(seen_deleted(&topic("Retain"), deleted, earlier, later), Some(Outcome::Keep));
        assert_eq!(seen_deleted(&topic("Delete"), deleted, earlier, soon), Some(Outcome::Undecided));
        assert_eq!(seen_deleted(&topic("Delete"), deleted, earlier, later), None);
        assert!(matches!(seen_deleted(&topic("Delete"), deleted, soon, later), Some(Outcome::KeepInDoubt(_))));
    }

    #[test]
    fn data_goes_only_if_every_parent_has_outlived_the_topic() {
        let old = cluster(json!({})).metadata;
        let terminating = ObjectMeta { deletion_timestamp: Some(Time(at(5))), ..old.clone() };
        let remade = ObjectMeta { creation_timestamp: Some(Time(at(5))), uid: Some("other".into()), ..old.clone() };
        let sound = Parents { namespace: Some(old.clone()), definition: Some(old.clone()), cluster: Some(old) };
        assert_eq!(by_parents(&topic("Delete"), &sound, "uid-main"), Outcome::Delete);
        for parent in [None, Some(terminating), Some(remade)] {
            for (parents, doubt) in [
                (Parents { namespace: parent.clone(), ..sound.clone() }, "its namespace was being deleted"),
                (Parents { definition: parent.clone(), ..sound.clone() }, "the CRD was being deleted"),
                (Parents { cluster: parent.clone(), ..sound.clone() }, "its cluster was being deleted"),
            ] {
                assert_eq!(by_parents(&topic("Delete"), &parents, "uid-main"), Outcome::KeepInDoubt(doubt));
            }
        }
    }
}
