//! When a volume counts as hung, and when one that failed may return.

use std::time::Duration;

use paceline_protocol::control::VolumeReport;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerId, Moment, VolumeSlot};

/// A longer gap between heartbeats means that the whole process was paused, which says nothing about a disk.
const PAUSE: Duration = Duration::from_secs(1);

/// Corrects the stalls that heartbeats report.
#[derive(Debug, Default)]
pub struct Stalls {
    last_heartbeat: Moment,
    running_since: Moment,
    /// Since when the applier has had a failed volume to let go of.
    applier_due_since: Option<Moment>,
}

impl Stalls {
    /// Leaves out the time for which the process was paused. Call it first, for each heartbeat.
    pub fn discount_pauses(&mut self, volumes: &mut [VolumeReport], now: Moment) {
        if now.since(std::mem::replace(&mut self.last_heartbeat, now)) > PAUSE {
            self.running_since = now;
        }
        volumes.iter_mut().for_each(|volume| volume.stalled_ms = volume.stalled_ms.min(now.0 - self.running_since.0));
    }

    /// An applier that is stuck on one volume takes up no role on the others, so they count as hung too.
    pub fn add_applier(&mut self, volumes: &mut [VolumeReport], is_due: bool, now: Moment) {
        self.applier_due_since = is_due.then(|| self.applier_due_since.unwrap_or(now));
        if let Some(since) = self.applier_due_since {
            let stuck_ms = now.0 - since.max(self.running_since).0;
            volumes.iter_mut().for_each(|volume| volume.stalled_ms = volume.stalled_ms.max(stuck_ms));
        }
    }
}

/// The volumes to take offline, each with its stall. A hung volume is given up on only if there is a sound one, whose
/// partitions share connections with its own. Where all hang, waiting loses nothing.
pub fn hung(volumes: &[VolumeReport], timeout: Duration) -> impl Iterator<Item = (VolumeSlot, Duration)> {
    let stalled = |volume: &VolumeReport| Duration::from_millis(volume.stalled_ms);
    let has_sound = volumes.iter().any(|volume| volume.id.is_some() && stalled(volume) < timeout / 4);
    let stalls = (0..).map(VolumeSlot).zip(volumes.iter().map(stalled));
    stalls.filter(move |(_, stall)| has_sound && *stall > timeout)
}

/// A failed volume is tried again only once the controller knows that it failed, since what it had not synced is lost.
pub fn may_return(applied: &Metadata, me: BrokerId, slot: VolumeSlot) -> bool {
    let volume = applied.brokers.get(&me).and_then(|me| me.volumes.get(usize::from(slot.0)));
    volume.is_none_or(|volume| !volume.online)
}
