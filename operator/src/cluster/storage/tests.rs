use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim as Claim, PersistentVolumeClaimSpec};
use kube::ResourceExt;
use paceline_planner::NewVolumes;
use paceline_protocol::BrokerId;
use paceline_protocol::report::{BrokerReport, VolumeDetail};
use serde_json::{Value, json};

use super::decisions::*;
use crate::cluster::snapshot::Snapshot;
use crate::fixtures::{cluster, object};

fn claim(record: Option<&str>, asked: &str, capacity: &str) -> Claim {
    let annotations = record.map(|record| json!({"paceline.dev/declared-storage": record}));
    let spec = json!({"storageClassName": "slow", "resources": {"requests": {"storage": asked}}});
    let status = json!({"phase": "Bound", "capacity": {"storage": capacity}});
    object("volume-0-main-0", json!({"metadata": {"annotations": annotations}, "spec": spec, "status": status}))
}

fn volume(total_gibibytes: u64, free_gibibytes: u64) -> VolumeDetail {
    let (total_bytes, free_bytes) = (total_gibibytes << 30, free_gibibytes << 30);
    VolumeDetail { online: true, total_bytes, free_bytes, ..Default::default() }
}

fn request(storage: Value, claim: &Claim, volume: &VolumeDetail) -> Option<String> {
    patch(&Snapshot::healthy(), &cluster(json!({"storage": storage})).spec.storage, claim, Some(volume))?.1
}

/// Its claim template asks for 1Gi, and broker 0 holds 2Gi.
fn with(claim: Claim) -> Snapshot {
    let mut snapshot = Snapshot::healthy();
    snapshot.claims.insert((BrokerId(0), 0), Arc::new(claim));
    let report = BrokerReport { bytes: Some(2 << 30), volumes: vec![volume(10, 7)], ..Default::default() };
    Arc::make_mut(&mut snapshot.report).brokers.push(report);
    snapshot
}

fn template(snapshot: &mut Snapshot) -> &mut PersistentVolumeClaimSpec {
    let set = Arc::make_mut(snapshot.stateful_set.as_mut().unwrap()).spec.as_mut().unwrap();
    set.volume_claim_templates.as_mut().unwrap()[0].spec.as_mut().unwrap()
}

#[test]
fn unbound_claim_is_made_again_unless_a_snapshot_is_to_fill_it() {
    let (mut pending, spec) = (claim(Some("1Gi,slow"), "1Gi", "0"), cluster(json!({"storage": {"size": "1Gi"}})));
    pending.status.as_mut().unwrap().phase = Some("Pending".into());
    assert!(is_unbound_and_outdated(&Snapshot::healthy(), &spec, &pending));
    pending.spec.as_mut().unwrap().data_source = Some(Default::default());
    assert!(!is_unbound_and_outdated(&Snapshot::healthy(), &spec, &pending));
}

#[test]
fn size_is_recorded_only_once_it_is_reached() {
    let (rounded_up, larger) = (claim(Some("10G,"), "10G", "10Gi"), cluster(json!({"storage": {"size": "20Gi"}})));
    let (patch, _) = patch(&Snapshot::healthy(), &larger.spec.storage, &rounded_up, None).unwrap();
    assert_eq!(patch["metadata"]["annotations"]["paceline.dev/declared-storage"], "10G,");
}

#[test]
fn only_a_change_of_the_spec_replaces_a_claim() {
    let decided = |size: &str, claim| {
        let mut snapshot = with(claim);
        template(&mut snapshot).resources = serde_json::from_value(json!({"requests": {"storage": size}})).unwrap();
        let decided = new_volumes(&snapshot, &cluster(json!({"storage": {"size": size}})), BrokerId(0));
        decided.map_err(|obstacle| obstacle.words().0.to_owned())
    };
    assert_eq!(decided("5Gi", claim(None, "10Gi", "10Gi")), Ok(None));
    assert_eq!(decided("5Gi", claim(Some("5Gi,"), "10Gi", "10Gi")), Ok(None), "it was grown by hand");
    assert_eq!(decided("10Gi", claim(Some("99Gi,"), "99Gi", "10Gi")), Ok(None), "its growth was taken back");
    assert_eq!(decided("5Gi", claim(Some("10Gi,"), "10Gi", "10Gi")), Ok(Some(NewVolumes::Declared)));
    assert_eq!(decided("2Gi", claim(Some("10Gi,"), "10Gi", "10Gi")), Err("StorageTooSmall".into()));
}

#[test]
fn claims_are_recorded_before_the_templates_change_and_replaced_only_after() {
    let fast = cluster(json!({"storage": {"className": "fast"}}));
    assert!(!needs_new_templates(&with(claim(None, "10Gi", "10Gi")), &fast));
    let mut snapshot = with(claim(Some("10Gi,"), "10Gi", "10Gi"));
    assert!(needs_new_templates(&snapshot, &fast));
    assert_eq!(new_volumes(&snapshot, &fast, BrokerId(0)), Ok(None));
    template(&mut snapshot).storage_class_name = Some("fast".into());
    assert!(needs_new_templates(&snapshot, &fast), "it would make claims of 1Gi");
    template(&mut snapshot).resources = serde_json::from_value(json!({"requests": {"storage": "10Gi"}})).unwrap();
    assert_eq!(new_volumes(&snapshot, &fast, BrokerId(0)), Ok(Some(NewVolumes::Declared)));
    let discarded = Some(vec!["uid-volume-0-main-0".into()]);
    snapshot.metadata_mut().brokers.get_mut(&BrokerId(0)).unwrap().discarded_claims = discarded;
    assert_eq!(new_volumes(&snapshot, &fast, BrokerId(0)), Ok(None));
}

#[test]
fn growth_is_asked_for_shown_and_taken_back() {
    let (roomy, mut pending) = (volume(10, 9), claim(Some("10Gi,"), "99Gi", "10Gi"));
    assert_eq!(request(json!({"size": "20Gi"}), &pending, &roomy), None, "someone else has asked for that");
    pending.annotations_mut().insert("paceline.dev/requested-size".into(), "99Gi".into());
    assert_eq!(request(json!({"size": "99Gi"}), &claim(Some("10Gi,"), "10Gi", "10Gi"), &roomy).unwrap(), "99Gi");
    assert_eq!(request(json!({"size": "20Gi"}), &claim(Some("10Gi,"), "30Gi", "30Gi"), &roomy), None);
    assert_eq!(request(json!({"size": "20Gi"}), &pending, &roomy).unwrap(), "20Gi");
    assert_eq!(request(json!({"size": "10Gi"}), &pending, &roomy), None);

    let state =
        |size, claim: &Claim| resize_state(&cluster(json!({"storage": {"size": size}})).spec.storage, claim, None);
    assert!(state("99Gi", &pending).unwrap().unwrap().contains("has yet to grow"));
    let mut failed = pending;
    let conditions = json!([{"type": "ControllerResizeError", "status": "True", "message": "over quota"}]);
    failed.status.as_mut().unwrap().conditions = serde_json::from_value(conditions).unwrap();
    assert!(state("99Gi", &failed).unwrap_err().words().1.ends_with("over quota"));
    assert_eq!(state("10Gi", &failed), Ok(None));
}

#[test]
fn filling_claim_grows_one_step_at_a_time_up_to_the_limit() {
    let next = |asked, capacity, volume| {
        request(json!({"autoGrow": {"limit": "20Gi"}}), &claim(Some("10Gi,"), asked, capacity), &volume)
    };
    assert_eq!(next("10Gi", "10Gi", volume(10, 3)), None);
    assert_eq!(next("10Gi", "10Gi", volume(10, 1)).unwrap(), "15360Mi");
    assert_eq!((next("15Gi", "10Gi", volume(10, 1)), next("15Gi", "15Gi", volume(10, 1))), (None, None));
    assert_eq!(next("15Gi", "15Gi", volume(15, 1)).unwrap(), "20Gi");
    assert_eq!(next("20Gi", "20Gi", volume(20, 1)), None);
}
