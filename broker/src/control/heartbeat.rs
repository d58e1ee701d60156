//! What goes into a heartbeat.

use futures::FutureExt;
use paceline_lifecycle::volumes::{self, Stalls};
use paceline_protocol::control::Heartbeat;

use super::Control;
use crate::platform::{Pool, Task, clock};

#[derive(Default)]
pub struct Heartbeats {
    /// An empty task for the network threads. It wakes an idle one when another is stuck in a write.
    empty_task: Option<Task<()>>,
    stalls: Stalls,
}

impl Heartbeats {
    /// Also takes hung volumes offline.
    pub fn next(&mut self, control: &Control) -> Heartbeat {
        let (view, now) = (control.cache.view(), clock::now());
        if self.empty_task.as_mut().is_none_or(|task| task.now_or_never().is_some()) {
            self.empty_task = view.broker_epoch().map(|_| control.platform.start(Pool::Network, async {}));
        }
        let mut volumes = control.disks.reports();
        self.stalls.discount_pauses(&mut volumes, now);
        for (slot, stall) in volumes::hung(&volumes, view.config.session_timeout) {
            if let Some(disk) = control.disks.get(slot) {
                disk.fail(&format_args!("an operation has been stuck for {} ms", stall.as_millis()));
            }
        }
        self.stalls.add_applier(&mut volumes, control.disks.has_failed_unnoticed(), now);
        Heartbeat {
            applied: view.metadata.version,
            stopping: control.shutdown.stopping.is_cancelled(),
            volumes,
            silent_leaders: control.replication.silent_leaders(),
            swapped: control.notices.swapped.lock().iter().map(|(partition, slot)| (*partition, *slot)).collect(),
            damaged: control.notices.damaged.lock().keys().copied().collect(),
        }
    }
}
