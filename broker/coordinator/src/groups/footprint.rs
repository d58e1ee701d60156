//! The bound on the memory that one partition's groups take.
//!
//! Only growth is counted as it happens. What has been freed is found by measuring, once the count reaches the limit.

use std::time::Duration;

use paceline_protocol::Moment;
use paceline_protocol::metadata::Metadata;
use paceline_wire::ErrorCode;

use super::group::{Group, Member};
use super::{Committed, Groups};
use crate::{Now, TopicPartition};

/// About what a member, an invitation or an offset takes besides its strings.
pub(super) const ENTRY_BYTES: usize = 160;
const MEASURE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Footprint {
    pub limit: usize,
    /// Never less than what is in use.
    counted: usize,
    measured_at: Option<Moment>,
}

impl Footprint {
    pub fn within(limit: usize) -> Self {
        Footprint { limit, counted: 0, measured_at: None }
    }
}

pub(super) fn offset_bytes((topic, _): &TopicPartition, committed: &Committed) -> usize {
    ENTRY_BYTES + topic.len() + committed.metadata.len()
}

impl Group {
    fn bytes(&self, metadata: &Metadata) -> usize {
        let members = self.members.values().map(|member: &Member| member.bytes() + member.assignment.len());
        let invited = self.invited.keys().map(|id| ENTRY_BYTES + id.len());
        let offsets = self.offsets.iter().chain(self.pending.values().flatten());
        let offsets = offsets.map(|(partition, stored)| offset_bytes(partition, &stored.committed));
        let consumers = self.consumer.as_ref().map_or(0, |consumer| consumer.bytes(metadata));
        self.protocol_type.len() + consumers + members.chain(invited).chain(offsets).sum::<usize>()
    }
}

impl Groups {
    pub(super) fn measure(&mut self) {
        self.footprint.counted = self.groups.values().map(|group| group.bytes(&self.metadata)).sum();
    }

    /// Accounts for something of `new` bytes that takes the place of `old`. What does not grow is never refused.
    pub(super) fn make_room(&mut self, old: usize, new: usize, now: Now) -> Result<(), ErrorCode> {
        let growth = new.saturating_sub(old);
        let fits = |footprint: &Footprint| growth == 0 || footprint.counted + growth <= footprint.limit;
        if !fits(&self.footprint) && self.footprint.measured_at.is_none_or(|at| now.moment.since(at) >= MEASURE_EVERY) {
            self.footprint.measured_at = Some(now.moment);
            self.measure();
        }
        if !fits(&self.footprint) {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        self.footprint.counted += growth;
        Ok(())
    }
}
