//! What must hold before a transactional ID's record is written.
//!
//! A log may have lost its tail, or come from an earlier release. So these concern the step from one record to the
//! next, and nothing that was only loaded.

use paceline_protocol::invariant;

use super::entry::{Entry, State};

/// What the last record of a transactional ID said.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recorded {
    pub state: State,
    pub producer_epoch: i16,
    pub partitions: usize,
}

impl Entry {
    /// Checks the step from the last record to this entry, which is about to be the next.
    pub fn check_and_record(&mut self, id: &str) {
        let (before, partitions) = (self.recorded, self.partitions.len());
        let is_legal = match (before.state, self.state) {
            (from, to) if from == to => true,
            (State::Ongoing, State::Ending { .. }) => true,
            (State::Ending { commit: decided }, State::Ended { commit }) => commit == decided,
            (State::Empty | State::Ended { .. }, to) => {
                matches!(to, State::Empty | State::Ongoing | State::Ending { commit: false })
            }
            _ => false,
        };
        invariant!(is_legal, "a transaction is decided once, and completed as decided", id, before, self.state);
        // A new producer ID starts at 0.
        invariant!(
            self.producer.epoch >= before.producer_epoch || self.producer.epoch == 0,
            "a producer's epoch does not fall",
            id,
            before,
            self.producer
        );
        if let State::Ongoing | State::Ending { .. } = self.state {
            invariant!(
                partitions >= before.partitions,
                "a transaction keeps its partitions until it is complete",
                id,
                before,
                partitions
            );
        }
        // The record of an ongoing transaction is read with that assumption.
        invariant!(
            self.state != State::Ongoing || self.transaction_epoch == Some(self.producer.epoch),
            "an ongoing transaction has its producer's epoch",
            id,
            self.transaction_epoch,
            self.producer
        );
        self.recorded = Recorded { state: self.state, producer_epoch: self.producer.epoch, partitions };
    }
}
