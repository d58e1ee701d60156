//! What is to become of each claim.
//!
//! A claim that differs from the spec may have been made so on purpose. So each records the size and class that the
//! spec had when it last fitted, and only a change from those replaces it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;
use paceline_planner::NewVolumes;
use paceline_protocol::BrokerId;
use paceline_protocol::report::VolumeDetail;
use paceline_resources::latest::{BrokerCluster, Storage, parse_bytes, spell_bytes};
use paceline_resources::names::REPLACE_ANNOTATION;
use serde_json::{Value, json};

use crate::cluster::snapshot::Snapshot;
use crate::kubernetes::{Progress, uid};

/// On a claim: `SIZE,CLASS`.
const DECLARED_ANNOTATION: &str = "paceline.dev/declared-storage";
/// On a claim: the size that the spec last had it grow to.
const GROWTH_ANNOTATION: &str = "paceline.dev/requested-size";
const MEBIBYTE: u64 = 1 << 20;

pub fn requested(claim: &Claim) -> Option<&str> {
    Some(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

pub fn class(claim: &Claim) -> Option<&str> {
    claim.spec.as_ref()?.storage_class_name.as_deref()
}

pub fn claim_template(set: &StatefulSet) -> Option<&Claim> {
    set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()
}

fn bytes(size: Option<&str>) -> u64 {
    size.and_then(parse_bytes).unwrap_or(0)
}

fn capacity(claim: &Claim) -> u64 {
    bytes(claim.status.as_ref().and_then(|status| Some(&*status.capacity.as_ref()?.get("storage")?.0)))
}

fn has_phase(claim: &Claim, phase: &str) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some(phase))
}

fn record(size: &str, class: Option<&str>) -> String {
    format!("{size},{}", class.unwrap_or_default())
}

fn recorded(claim: &Claim) -> Option<(&str, &str)> {
    claim.annotations().get(DECLARED_ANNOTATION)?.split_once(',')
}

/// Whether the spec has changed in a way that this claim cannot follow.
fn is_outdated(claim: &Claim, storage: &Storage) -> bool {
    let (Some((old_size, old_class)), size) = (recorded(claim), bytes(Some(&storage.size))) else { return false };
    let held = if has_phase(claim, "Bound") { capacity(claim) } else { bytes(requested(claim)) };
    storage.class_name.as_deref().is_some_and(|wanted| wanted != old_class && class(claim) != Some(wanted))
        || (size < bytes(Some(old_size)) && size < held)
}

/// A StatefulSet's claim templates cannot change. They stand for the record of claims that have none, so all must first.
pub fn needs_new_templates(snapshot: &Snapshot, cluster: &BrokerCluster) -> bool {
    let Some(template) = snapshot.stateful_set.as_deref().and_then(claim_template) else { return false };
    let storage = &cluster.spec.storage;
    // A smaller one will do for a new broker, whose claims can grow before they fill.
    let will_do = class(template) == storage.class_name.as_deref()
        && bytes(requested(template)) < bytes(Some(&storage.size))
        && !live(snapshot).any(|(_, claim)| is_requested(claim) || is_outdated(claim, storage));
    !templates_fit(template, storage) && !will_do && live(snapshot).all(|(_, claim)| recorded(claim).is_some())
}

fn templates_fit(template: &Claim, storage: &Storage) -> bool {
    class(template) == storage.class_name.as_deref() && bytes(requested(template)) == bytes(Some(&storage.size))
}

fn is_requested(claim: &Claim) -> bool {
    claim.annotations().get(REPLACE_ANNOTATION).is_some_and(|value| value == "true")
}

/// The claims that are not on their way out.
pub fn live(snapshot: &Snapshot) -> impl Iterator<Item = ((BrokerId, usize), &Claim)> {
    let all = snapshot.claims.iter().map(|(place, claim)| (*place, &**claim));
    all.filter(|((broker, _), claim)| {
        claim.metadata.deletion_timestamp.is_none() && !is_discarded(snapshot, *broker, claim)
    })
}

/// Whether the controller has given up this very claim.
pub fn is_discarded(snapshot: &Snapshot, broker: BrokerId, claim: &Claim) -> bool {
    let discarded = snapshot.metadata().and_then(|metadata| metadata.brokers.get(&broker)?.discarded_claims.as_ref());
    discarded.is_some_and(|uids| uids.iter().any(|one| one == uid(claim)))
}

/// One that never got a volume holds nothing, and need only be made again. That is not so if it waits for a particular
/// volume, or for a snapshot to be restored.
pub fn is_unbound_and_outdated(snapshot: &Snapshot, cluster: &BrokerCluster, claim: &Claim) -> bool {
    let is_unbound = has_phase(claim, "Pending")
        && claim.spec.as_ref().is_some_and(|spec| {
            spec.volume_name.is_none()
                && spec.selector.is_none()
                && spec.data_source.is_none()
                && spec.data_source_ref.is_none()
        });
    let storage = &cluster.spec.storage;
    let has_lost_its_class =
        storage.class_name.is_none() && recorded(claim).is_some_and(|(_, class)| !class.is_empty());
    is_unbound && (is_outdated(claim, storage) || has_lost_its_class) && has_fitting_templates(snapshot, storage)
}

fn has_fitting_templates(snapshot: &Snapshot, storage: &Storage) -> bool {
    let set = snapshot.stateful_set.as_deref().filter(|set| set.metadata.deletion_timestamp.is_none());
    set.and_then(claim_template).is_some_and(|template| templates_fit(template, storage))
}

/// Why the broker is to get new volumes, if it is. The error says why it cannot.
pub fn new_volumes(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    broker: BrokerId,
) -> Result<Option<NewVolumes>, Progress> {
    let storage = &cluster.spec.storage;
    let own = || live(snapshot).filter(|((owner, _), _)| *owner == broker).map(|(_, claim)| claim);
    let why = if own().any(is_requested) {
        NewVolumes::Requested
    } else if own().any(|claim| has_phase(claim, "Bound") && is_outdated(claim, storage)) {
        NewVolumes::Declared
    } else {
        return Ok(None);
    };
    let report = snapshot.report.brokers.iter().find(|report| report.id == broker);
    let fullest =
        report.and_then(|report| report.volumes.iter().map(|it| it.total_bytes.saturating_sub(it.free_bytes)).max());
    let used = report.and_then(|report| report.bytes).min(fullest);
    match used {
        Some(used) if why == NewVolumes::Declared && used > bytes(Some(&storage.size)) / 5 * 4 => {
            let (used, size) = (spell_bytes(used), &storage.size);
            let message =
                format!("broker {broker} has {used} on a volume, which would leave too little of {size} free");
            Err(Progress::stalled("StorageTooSmall", message))
        }
        None if why == NewVolumes::Declared => {
            Err(Progress::working("Measuring", format!("waiting to hear how much broker {broker} holds")))
        }
        _ => Ok(has_fitting_templates(snapshot, storage).then_some(why)),
    }
}

/// The patch that a claim needs, and the size that it asks for, if it asks for one.
pub fn patch(
    snapshot: &Snapshot,
    storage: &Storage,
    claim: &Claim,
    volume: Option<&VolumeDetail>,
) -> Option<(Value, Option<String>)> {
    let annotated = |record: String| json!({"metadata": {"annotations": {DECLARED_ANNOTATION: record}}});
    let Some((old_size, _)) = recorded(claim) else {
        let template = claim_template(snapshot.stateful_set.as_deref()?)?;
        return Some((annotated(record(requested(template)?, class(template))), None));
    };
    if !has_phase(claim, "Bound") || is_outdated(claim, storage) {
        return None;
    }
    let (size, asked) = (bytes(Some(&storage.size)), bytes(requested(claim)));
    // Kubernetes lets a growth be taken back, but only to above what the volume has.
    let is_taken_back = claim.annotations().get(GROWTH_ANNOTATION).map(String::as_str) == requested(claim)
        && size < asked
        && size > capacity(claim);
    let declared_growth = (asked < size || is_taken_back).then(|| storage.size.clone());
    let request = declared_growth.clone().or_else(|| grown(storage, claim, volume));
    // Otherwise, to take back a growth that has failed would pass for shrinking.
    let reached = if capacity(claim) >= size { &storage.size } else { old_size };
    let declared = record(reached, storage.class_name.as_deref());
    let is_recorded = claim.annotations().get(DECLARED_ANNOTATION) == Some(&declared);
    let mut patch = annotated(declared);
    if let Some(size) = declared_growth {
        patch["metadata"]["annotations"][GROWTH_ANNOTATION] = json!(size);
    }
    if let Some(request) = &request {
        patch["spec"] = json!({"resources": {"requests": {"storage": request}}});
    }
    (request.is_some() || !is_recorded).then_some((patch, request))
}

fn is_filling(volume: &VolumeDetail) -> bool {
    volume.online && volume.free_bytes < volume.total_bytes / 5
}

/// Half as much again, once the file system has taken up the last growth.
fn grown(storage: &Storage, claim: &Claim, volume: Option<&VolumeDetail>) -> Option<String> {
    let (limit, asked) = (&storage.auto_grow.as_ref()?.limit, bytes(requested(claim)));
    let total = volume.filter(|volume| is_filling(volume) && volume.total_bytes > asked / 5 * 4)?.total_bytes;
    let mebibytes = (asked.max(total) / 2 * 3).div_ceil(MEBIBYTE);
    let next =
        if mebibytes.saturating_mul(MEBIBYTE) < bytes(Some(limit)) { format!("{mebibytes}Mi") } else { limit.clone() };
    (capacity(claim) >= asked && bytes(Some(&next)) > asked).then_some(next)
}

/// What there is to say of a claim's size. The error is a growth that has failed, and is still wanted.
pub fn resize_state(
    storage: &Storage,
    claim: &Claim,
    volume: Option<&VolumeDetail>,
) -> Result<Option<String>, Progress> {
    let (name, Some(request), Some(status)) = (claim.name_any(), requested(claim), &claim.status) else {
        return Ok(None);
    };
    let (asked, has) = (bytes(Some(request)), capacity(claim));
    if !has_phase(claim, "Bound") || asked <= has {
        let is_at_limit = storage.auto_grow.as_ref().is_some_and(|grow| asked >= bytes(Some(&grow.limit)));
        let message = || format!("claim {name} is filling, and has reached storage.autoGrow.limit");
        return Ok((is_at_limit && volume.is_some_and(is_filling)).then(message));
    }
    let is_wanted = has < bytes(Some(&storage.size)) || storage.auto_grow.is_some();
    let mut conditions = status.conditions.iter().flatten();
    match conditions.find(|condition| condition.type_.ends_with("ResizeError")).filter(|_| is_wanted) {
        Some(failure) => {
            let message =
                format!("claim {name} cannot grow to {request}: {}", failure.message.as_deref().unwrap_or_default());
            Err(Progress::stalled("ClaimCannotGrow", message))
        }
        None => Ok(is_wanted.then(|| format!("claim {name} has yet to grow from {} to {request}", spell_bytes(has)))),
    }
}
