//! What goes into a heartbeat.

use std::time::Duration;

use paceline_protocol::Moment;
use paceline_protocol::control::Heartbeat;
use tokio::task::JoinHandle;

use crate::broker::Broker;
use crate::clock;

/// A longer gap between heartbeats means that the whole process was paused, which says nothing about a disk.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    /// An empty task for the network threads. It rouses an idle one when another is stuck in a write.
    nudge: Option<JoinHandle<()>>,
    last_heartbeat: Moment,
    running_since: Moment,
    /// Since when the applier has had a failed volume to let go of.
    applier_due_since: Option<Moment>,
}

impl Health {
    pub fn heartbeat(&mut self, broker: &Broker) -> Heartbeat {
        let (view, now) = (broker.view(), clock::now());
        if now.since(std::mem::replace(&mut self.last_heartbeat, now)) > PAUSE {
            self.running_since = now;
        }
        if self.nudge.as_ref().is_none_or(JoinHandle::is_finished) {
            self.nudge = broker.network.get().map(|network| network.spawn(async {}));
        }
        let mut volumes = broker.disks.reports();
        for volume in &mut volumes {
            volume.stalled_ms = volume.stalled_ms.min(now.0 - self.running_since.0);
        }
        broker.disks.isolate_hung(&volumes, view.config.session_timeout);
        // An applier that is stuck on one volume takes up no role on the others, so they count as hung too.
        self.applier_due_since = broker.disks.has_failed_unnoticed().then(|| self.applier_due_since.unwrap_or(now));
        if let Some(since) = self.applier_due_since {
            let stuck_ms = now.0 - since.max(self.running_since).0;
            volumes.iter_mut().for_each(|volume| volume.stalled_ms = volume.stalled_ms.max(stuck_ms));
        }
        Heartbeat {
            applied: view.metadata.version,
            stopping: broker.stopping.is_cancelled(),
            volumes,
            silent_leaders: broker.upstreams.silent_leaders(),
            swapped: broker.notices.swapped.lock().iter().map(|(partition, slot)| (*partition, *slot)).collect(),
            damaged: broker.notices.damaged.lock().keys().copied().collect(),
        }
    }
}
