//! What must hold before a leader commits records or asks for another ISR.
//!
//! Metadata and followers may say anything, so these only compare the leader's conclusions with what it has been told.

use paceline_protocol::control::IsrRequest;
use paceline_protocol::{Offset, invariant};

use super::Leader;
use crate::peer::Peer;
use crate::{Context, Settings};

impl Leader {
    /// The high watermark is about to rise to `to`.
    pub(super) fn check_commit(&self, context: Context<'_>, settings: &Settings, to: Offset) {
        invariant!(
            self.isr.len() >= self.min_isr,
            "nothing commits below min ISR",
            self.partition,
            self.isr,
            self.min_isr
        );
        invariant!(
            to <= context.end && (to <= context.synced_end || !settings.sync_before_ack),
            "a leader holds what it commits",
            self.partition,
            to,
            context.end,
            context.synced_end
        );
        for peer in self.peers.iter().filter(|peer| self.may_be_in_isr(peer)) {
            invariant!(
                peer.position() >= Some(to),
                "every in-sync follower holds what commits",
                self.partition,
                to,
                peer
            );
        }
    }

    /// `request` is about to be sent for the first time.
    pub(super) fn check_request(&self, context: Context<'_>, high_watermark: Offset, request: &IsrRequest) {
        let position = |broker| self.peer(broker).and_then(Peer::position);
        let stays = request.isr.iter().any(|(member, _)| *member == self.me);
        invariant!(stays || !self.isr.contains(&self.me), "a leader does not ask to leave the ISR", request);
        for &(joiner, _) in request.isr.iter().filter(|(member, _)| !self.isr.contains(member)) {
            invariant!(
                position(joiner) >= Some(high_watermark) && position(joiner) >= Some(self.epoch_start),
                "a follower that joins the ISR holds all that is committed",
                request,
                position(joiner),
                high_watermark,
                self.epoch_start
            );
        }
        if let Some(successor) = request.successor {
            invariant!(
                position(successor) >= Some(context.end),
                "the successor in a handoff holds the whole log",
                request,
                position(successor),
                context.end
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use paceline_protocol::epochs::EpochTable;
    use paceline_protocol::metadata::{Brokers, Metadata, Partition, Replica};
    use paceline_protocol::{BrokerId, Moment, PartitionId, TopicId};

    use super::*;
    use crate::Assignment;

    #[test]
    #[should_panic(expected = "broken invariant: every in-sync follower holds what commits; self.partition = ")]
    fn commit_of_what_a_follower_lacks_names_the_invariant() {
        let isr = Brokers::from_iter([0, 1].map(BrokerId));
        let replicas = isr.iter().map(|&broker| Replica { broker, ..Replica::default() }).collect();
        let (partition, metadata) = (&Partition { replicas, isr, ..Partition::default() }, &Metadata::default());
        let assignment = Assignment { partition, metadata, settings: Settings::default(), throttled: Brokers::new() };
        let context = Context {
            now: Moment(0),
            earliest: Offset(0),
            start: Offset(0),
            saved_start: Offset(0),
            end: Offset(5),
            synced_end: Offset(5),
            epochs: &EpochTable::default(),
            purged: Default::default(),
            has_open_transactions: false,
            is_damaged: false,
        };
        let mut leader = Leader::new(PartitionId { topic: TopicId(1), index: 0 }, BrokerId(0), context, &assignment);
        leader.handle_metadata(context, &assignment);
        leader.check_commit(context, &assignment.settings, Offset(5));
    }
}
