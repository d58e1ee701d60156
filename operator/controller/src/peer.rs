//! What the controller knows of a broker beyond the metadata. None of it outlives the controller.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use paceline_protocol::control::{Heartbeat, Registration};
use paceline_protocol::metadata::Version;
use paceline_protocol::quorum::Vote;
use paceline_protocol::report::Recovery;
use paceline_protocol::{BrokerId, ClusterId, ControllerEpoch, Moment, PartitionId, VolumeSlot};

/// Failures count as flapping for this long.
const FAILURE_WINDOW: Duration = Duration::from_secs(120);
/// One failure shows in many partitions, and not in all at once.
const FAILURE_SPACING: Duration = Duration::from_secs(2);
const FLAPPING_STRIKES: usize = 3;
/// Lets a new process's address reach clients before it is handed leaderships.
const SETTLING: Duration = Duration::from_secs(2);
const FIRST_FLAPPING_HOLD: Duration = Duration::from_secs(10);
const LONGEST_HOLD: Duration = Duration::from_secs(60);

/// Tells a session from the same broker's next, so that nothing meant for one is sent on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId {
    pub broker: BrokerId,
    pub number: u64,
}

#[derive(Debug)]
pub(crate) struct Session {
    pub id: SessionId,
    pub last_message: Moment,
    /// Since it was admitted.
    pub last_heartbeat: Option<Moment>,
    pub greeted: bool,
    /// Received, but not admitted yet.
    pub registration: Option<Registration>,
    pub admitted: bool,
    /// It has the committed metadata, and gets every delta.
    pub synced: bool,
    pub told_to_stop: bool,
    /// The version of the metadata that it was asked to send.
    pub asked_for: Option<Version>,
    /// It has registered with metadata, and knows the format that has voters.
    pub may_vote: bool,
    pub prepared_at: Option<Moment>,
    pub proposed: Option<(Version, Moment)>,
    pub vote: Option<Vote>,
}

#[derive(Debug, Default)]
pub(crate) struct Peer {
    pub session: Option<Session>,
    /// Its last registration or heartbeat, if it has been admitted by this controller.
    pub heard: Option<Moment>,
    /// Since when it has been heard without a long gap.
    pub steady_since: Moment,
    /// Its last connection was refused.
    pub refusing: bool,
    /// The metadata that it last said it holds.
    pub holds: Option<(Option<ClusterId>, Version)>,
    /// The epoch that it has promised since it said so, if it can vote.
    pub promised: Option<ControllerEpoch>,
    /// The version from which it was last offered deltas. If it comes back with the same, it could not apply them.
    pub offered_from: Option<Version>,
    pub heartbeat: Heartbeat,
    /// Leaders that it could not hear, and when it last said so.
    pub cut_from: BTreeMap<BrokerId, Moment>,
    /// Its replicas with damage that has not been repaired, and since when.
    pub damaged: BTreeMap<PartitionId, Moment>,
    pub recovery: Option<Recovery>,
    /// Why its registration is refused.
    pub refusal: Option<String>,
    /// It gets no preferred leadership back before this.
    pub held_until: Moment,
    failures: VecDeque<Moment>,
}

impl Session {
    pub fn new(id: SessionId, now: Moment) -> Self {
        Self {
            id,
            last_message: now,
            last_heartbeat: None,
            greeted: false,
            registration: None,
            admitted: false,
            synced: false,
            told_to_stop: false,
            asked_for: None,
            may_vote: false,
            prepared_at: None,
            proposed: None,
            vote: None,
        }
    }
}

impl Peer {
    /// The session that it is registered on.
    pub fn admitted(&self) -> Option<SessionId> {
        self.session.as_ref().filter(|session| session.admitted).map(|session| session.id)
    }

    /// How long the oldest operation on a volume has been running.
    pub fn stall(&self, volume: VolumeSlot) -> Duration {
        Duration::from_millis(self.heartbeat.volumes.get(usize::from(volume.0)).map_or(0, |volume| volume.stalled_ms))
    }

    pub fn is_full(&self, volume: VolumeSlot) -> bool {
        self.heartbeat.volumes.get(usize::from(volume.0)).is_some_and(|volume| volume.full)
    }

    /// How long it has heard nothing from a leader that it follows.
    pub fn silence_of(&self, leader: BrokerId) -> Duration {
        let entry = self.heartbeat.silent_leaders.iter().find(|(silent, _)| *silent == leader);
        Duration::from_millis(entry.map_or(0, |(_, milliseconds)| *milliseconds))
    }

    pub fn hear(&mut self, now: Moment, longest_gap: Duration) {
        if self.heard.replace(now).is_none_or(|last| now.since(last) > longest_gap) {
            self.steady_since = now;
        }
    }

    /// Notes a failure.
    pub fn record_failure(&mut self, now: Moment) {
        self.failures.retain(|failure| now.since(*failure) < FAILURE_WINDOW);
        if self.failures.back().is_none_or(|last| now.since(*last) >= FAILURE_SPACING) {
            self.failures.push_back(now);
        }
        self.hold(now);
    }

    /// Keeps leaderships from it for a time that doubles with each recent failure.
    pub fn hold(&mut self, now: Moment) {
        let hold = match self.recent_strikes(now).checked_sub(FLAPPING_STRIKES) {
            None => SETTLING,
            Some(more) => (FIRST_FLAPPING_HOLD * (1 << more.min(8))).min(LONGEST_HOLD),
        };
        self.held_until = self.held_until.max(now + hold);
    }

    pub fn is_flapping(&self, now: Moment) -> bool {
        now < self.held_until && self.recent_strikes(now) >= FLAPPING_STRIKES
    }

    fn recent_strikes(&self, now: Moment) -> usize {
        self.failures.iter().filter(|failure| now.since(**failure) < FAILURE_WINDOW).count()
    }
}
