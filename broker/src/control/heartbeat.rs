//! What goes into a heartbeat.

use paceline_lifecycle::volumes::{self, Stalls};
use paceline_protocol::control::Heartbeat;

use super::Control;
use crate::platform::clock;

#[derive(Default)]
pub struct Heartbeats {
    stalls: Stalls,
}

impl Heartbeats {
    /// Also takes hung volumes offline.
    pub fn next(&mut self, control: &Control) -> Heartbeat {
        let (view, now) = (control.cache.view(), clock::now());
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
            object_store: control.notices.object_store.lock().clone(),
        }
    }
}
