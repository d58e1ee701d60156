//! A `Reassignment`'s status.

use paceline_protocol::admin::{Answer, Reason, Refusal};
use paceline_protocol::report::{self, ReassignmentReport};
use paceline_resources::{Load, LoadChange, Phase, PlannedMove, Reassignment, ReassignmentStatus, spell_bytes};

use crate::binding::Bound;
use crate::kubernetes::Progress;
use crate::reconciler::Pass;

const LISTED_BROKERS: usize = 100;

/// While no controller is active. One that has come further than `Pending` keeps its status.
pub fn without_controller(resource: &Reassignment, cluster: &str) -> Option<ReassignmentStatus> {
    let waiting = Progress::working("WaitingForCluster", format!("BrokerCluster {cluster} is not ready"));
    let is_pending = resource.status.as_ref().is_none_or(|status| status.phase == Phase::Pending);
    is_pending.then(|| resource.status_with(waiting.conditions()))
}

/// Of one that is over. Only its generation may be new.
pub fn ended(resource: &Reassignment) -> ReassignmentStatus {
    resource.status_with(resource.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default())
}

/// Of one that is not over, if the controller has said anything of it. `may_pass` tells whether a refusal may end.
pub fn open(
    resource: &Reassignment,
    cluster: &str,
    answer: Option<&Answer>,
    running: Option<&ReassignmentReport>,
    may_pass: impl FnOnce() -> bool,
) -> (Option<ReassignmentStatus>, Pass) {
    let (mut status, pass) = match (answer, running) {
        (Some(Ok(_)), Some(running)) => (describe(resource, running), Pass::Settled),
        (Some(Err(refusal)), _) if refusal.reason != Reason::Unavailable => {
            (refused(resource, refusal, running, may_pass()), Pass::Waiting)
        }
        _ => return (None, Pass::Waiting),
    };
    if status.phase != Phase::Failed {
        status.cluster = Some(cluster.to_owned());
    }
    (Some(status), pass)
}

fn refused(
    resource: &Reassignment,
    refusal: &Refusal,
    running: Option<&ReassignmentReport>,
    may_pass: bool,
) -> ReassignmentStatus {
    let stalled = Progress::stalled(format!("{:?}", refusal.reason), refusal);
    // A change to one that has begun was refused, and it goes on as it was.
    if let Some(running) = running.filter(|running| running.phase != report::Phase::Planned) {
        return ReassignmentStatus {
            conditions: resource.status_with(stalled.conditions()).conditions,
            ..describe(resource, running)
        };
    }
    let (phase, progress) = if may_pass || refusal.reason == Reason::MoveInProgress {
        (Phase::Pending, Progress::working("Pending", refusal))
    } else {
        (Phase::Failed, stalled)
    };
    let ReassignmentStatus { observed_generation, conditions, .. } = resource.status_with(progress.conditions());
    ReassignmentStatus { observed_generation, conditions, phase, ..ReassignmentStatus::default() }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn spell_seconds(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn describe(resource: &Reassignment, report: &ReassignmentReport) -> ReassignmentStatus {
    let (phase, progress): (_, fn(report::Phase, String) -> Progress) = match report.phase {
        report::Phase::Pending => (Phase::Pending, Progress::working),
        report::Phase::Running => (Phase::Running, Progress::working),
        report::Phase::Planned => (Phase::Planned, Progress::ready),
        report::Phase::Completed => (Phase::Completed, Progress::ready),
        report::Phase::Cancelled => (Phase::Cancelled, Progress::ready),
        report::Phase::Failed => (Phase::Failed, Progress::stalled),
    };
    let ids = |brokers: &[paceline_protocol::BrokerId]| brokers.iter().map(|broker| broker.0).collect();
    let load = |load: report::Load| Load {
        replicas: load.replicas.into(),
        leaders: load.leaders.into(),
        bytes: signed(load.bytes),
    };
    let plan = report.plan.clone().filter(|_| phase == Phase::Planned).unwrap_or_default();
    let moves = plan.moves.iter().map(|one| PlannedMove {
        topic: one.topic.clone(),
        partition: one.partition,
        from: ids(&one.from),
        to: ids(&one.to),
        bytes: signed(one.bytes),
    });
    let brokers = plan.brokers.iter().map(|one| LoadChange {
        broker: one.broker.0,
        before: load(one.before),
        after: load(one.after),
    });
    let running = phase == Phase::Running;
    ReassignmentStatus {
        phase,
        percent: Some(report.percent.into()),
        partitions: Some(report.partitions_total.into()),
        partitions_done: Some(report.partitions_done.into()),
        bytes: Some(signed(report.bytes_total)),
        bytes_done: Some(signed(report.bytes_done)),
        moved: Some(format!("{} of {}", spell_bytes(report.bytes_done), spell_bytes(report.bytes_total))),
        rate: running.then(|| format!("{}/s", spell_bytes(report.bytes_per_second))),
        time_left: report.seconds_left.filter(|_| running).map(spell_seconds),
        moves: moves.collect(),
        brokers: brokers.take(LISTED_BROKERS).collect(),
        warnings: report.warnings.clone(),
        ..resource.status_with(progress(report.phase, report.message.clone()).conditions())
    }
}

#[cfg(test)]
mod tests {
    use paceline_protocol::admin::Outcome;
    use paceline_protocol::report::{MovePreview, PlanPreview};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, progress};

    fn resource() -> Reassignment {
        object("spread", json!({"spec": {}}))
    }

    fn report(phase: report::Phase) -> ReassignmentReport {
        let plan = Some(PlanPreview { moves: vec![MovePreview::default()], ..Default::default() });
        ReassignmentReport { phase, percent: 40, seconds_left: Some(7260), plan, ..Default::default() }
    }

    fn status(answer: Answer, running: Option<&ReassignmentReport>, may_pass: bool) -> ReassignmentStatus {
        open(&resource(), "main", Some(&answer), running, || may_pass).0.unwrap()
    }

    #[test]
    fn plan_is_shown_before_it_runs_and_the_time_left_while_it_does() {
        let planned = status(Ok(Outcome::Done), Some(&report(report::Phase::Planned)), false);
        assert_eq!(
            (progress(&planned.conditions), planned.moves.len(), planned.time_left.as_deref()),
            (("Ready", "Planned"), 1, None)
        );
        let running = status(Ok(Outcome::Done), Some(&report(report::Phase::Running)), false);
        assert_eq!(progress(&running.conditions), ("Reconciling", "Running"));
        assert_eq!((running.moves.len(), running.time_left.as_deref()), (0, Some("2h1m")));
    }

    #[test]
    fn refused_plan_fails_and_is_bound_to_no_cluster_unless_it_may_yet_pass() {
        for (reason, may_pass, phase, cluster) in [
            (Reason::UnknownTopic, false, Phase::Failed, None),
            (Reason::UnknownTopic, true, Phase::Pending, Some("main")),
            (Reason::MoveInProgress, false, Phase::Pending, Some("main")),
        ] {
            let status = status(Err(reason.because("no")), None, may_pass);
            assert_eq!((status.phase, status.cluster.as_deref()), (phase, cluster));
        }
    }

    #[test]
    fn refused_change_leaves_a_running_one_running() {
        let status = status(Err(Reason::InvalidRequest.because("no")), Some(&report(report::Phase::Running)), false);
        assert_eq!(progress(&status.conditions), ("Stalled", "InvalidRequest"));
        assert_eq!((status.phase, status.percent), (Phase::Running, Some(40)));
    }

    #[test]
    fn status_stays_while_the_controller_cannot_say() {
        for answer in [None, Some(Ok(Outcome::Done)), Some(Err(Reason::Unavailable.because("later")))] {
            assert_eq!(open(&resource(), "main", answer.as_ref(), None, || false), (None, Pass::Waiting));
        }
        let mut resource = resource();
        let waiting = without_controller(&resource, "main").unwrap();
        assert_eq!(progress(&waiting.conditions), ("Reconciling", "WaitingForCluster"));
        resource.status = Some(ReassignmentStatus { phase: Phase::Running, ..waiting });
        assert_eq!(without_controller(&resource, "main"), None);
    }

    #[test]
    fn ended_one_observes_a_new_spec_and_stays_as_it_was() {
        let mut resource = resource();
        resource.status = Some(status(Ok(Outcome::Done), Some(&report(report::Phase::Completed)), false));
        resource.metadata.generation = Some(2);
        let status = ended(&resource);
        assert_eq!((progress(&status.conditions), status.observed_generation), (("Ready", "Completed"), 2));
    }
}
