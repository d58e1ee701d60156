//! Telling a wait that is slow from one that will not end.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use paceline_protocol::report::{BrokerPhase, RollPhase, RollReport};
use paceline_resources::conditions::STALLED;
use paceline_resources::latest::{BrokerCluster, Condition};

use super::snapshot::Snapshot;
use crate::kubernetes::Progress;

/// These take as long as their data needs, or as a person has asked for.
const UNBOUNDED: [&str; 4] = ["ScalingUp", "ScalingDown", "MovingReplicas", "RollPaused"];

/// What the cluster waits for, and since when.
#[derive(Default)]
pub struct Waits(Option<(Progress, Timestamp)>);

impl Waits {
    /// `progress`, but `Stalled` if it has been the very same for `limit`, and no broker is at work on its logs.
    pub fn weigh(
        &mut self,
        progress: Progress,
        snapshot: &Snapshot,
        cluster: &BrokerCluster,
        roll: Option<&RollReport>,
        limit: Duration,
    ) -> Progress {
        let (reason, message) = progress.words();
        let is_busy = snapshot.report.brokers.iter().any(|broker| broker.state == BrokerPhase::Recovering)
            || (reason == "Rolling" && roll.is_some_and(|roll| roll.phase == RollPhase::CatchingUp));
        if is_busy || UNBOUNDED.contains(&reason) || !matches!(progress, Progress::Working(..)) {
            self.0 = None;
            return progress;
        }
        self.0.take_if(|(known, _)| *known != progress);
        let since = self.0.get_or_insert_with(|| (progress.clone(), snapshot.now)).1;
        // An earlier operator may have done the waiting.
        let before = cluster.status.as_ref().and_then(|status| Condition::find(&status.conditions, STALLED));
        let was_stalled = before.is_some_and(|before| before.holds() && before.message == message);
        let is_overdue = snapshot.now.duration_since(since).unsigned_abs() >= limit;
        if was_stalled || is_overdue { Progress::stalled(reason, message) } else { progress }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, cluster};

    #[test]
    fn only_a_wait_that_stays_the_same_stalls() {
        let mut waits = Waits::default();
        let mut stalls = |seconds, reason: &str, message: &str| {
            let (snapshot, limit) = (Snapshot { now: at(seconds), ..Snapshot::healthy() }, Duration::from_secs(600));
            let weighed = waits.weigh(Progress::working(reason, message), &snapshot, &cluster(json!({})), None, limit);
            matches!(weighed, Progress::Stalled(..))
        };
        assert!(!stalls(0, "BrokersMissing", "1, 2") && !stalls(599, "BrokersMissing", "1, 2"));
        assert!(!stalls(600, "BrokersMissing", "2") && stalls(1200, "BrokersMissing", "2"));
        assert!(!stalls(1200, "ScalingUp", "") && !stalls(9000, "ScalingUp", ""));
    }
}
