//! Elections that someone asks for. Both kinds need a word from brokers, so their answers wait.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use paceline_protocol::admin::{Election, Outcome, Reason, Refusal};
use paceline_protocol::{Moment, PartitionId};

use super::Asker;
use crate::Controller;
use crate::commit::Held;
use crate::elections::LeaderPenalty;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PENDING: usize = 64;

#[derive(Debug)]
pub(crate) struct PendingElection {
    pub asker: Asker,
    kind: Election,
    open: BTreeSet<PartitionId>,
    results: Vec<(PartitionId, Result<(), Refusal>)>,
    deadline: Moment,
}

impl Controller {
    pub(super) fn begin_election(
        &mut self,
        asker: Asker,
        kind: Election,
        partitions: Option<Vec<PartitionId>>,
    ) -> Result<(), Refusal> {
        if self.elections.len() >= MAX_PENDING {
            return Err(Reason::Unavailable.because("too many elections are under way"));
        }
        let named = partitions.is_some();
        let (mut open, mut results) = (BTreeSet::new(), Vec::new());
        for id in partitions.unwrap_or_else(|| self.draft.select(|_| true)) {
            if !self.has_wanted_leader(kind, id) {
                open.insert(id);
            } else if named {
                let message = format!("{} needs no such election", self.name(id));
                results.push((id, Err(Reason::ElectionNotNeeded.because(message))));
            }
        }
        self.elections.push(PendingElection { asker, kind, open, results, deadline: self.now + PATIENCE });
        self.timers.leaders.by(self.now);
        self.timers.recovery.by(self.now);
        self.answer_elections();
        Ok(())
    }

    pub(crate) fn answer_elections(&mut self) {
        for mut election in mem::take(&mut self.elections) {
            let (kind, late) = (election.kind, self.now >= election.deadline);
            election.open.retain(|id| {
                let result = if self.has_wanted_leader(kind, *id) {
                    Some(Ok(()))
                } else {
                    self.obstacle(kind, *id, late).map(Err)
                };
                let open = result.is_none();
                election.results.extend(result.map(|result| (*id, result)));
                open
            });
            if election.open.is_empty() {
                election.results.sort_by_key(|(id, _)| *id);
                self.hold(Held::Answer(election.asker, Ok(Outcome::Partitions(election.results))));
            } else {
                self.elections.push(election);
            }
        }
    }

    pub(crate) fn is_preferred_election_asked(&self, id: PartitionId) -> bool {
        self.elections.iter().any(|election| election.kind == Election::Preferred && election.open.contains(&id))
    }

    pub(crate) fn is_unclean_election_asked(&self, id: PartitionId) -> bool {
        self.elections.iter().any(|election| election.kind == Election::Unclean && election.open.contains(&id))
    }

    fn has_wanted_leader(&self, kind: Election, id: PartitionId) -> bool {
        self.draft.partition(id).is_some_and(|partition| match kind {
            Election::Preferred => partition.leader == partition.brokers().next(),
            Election::Unclean => partition.leader.is_some(),
        })
    }

    fn obstacle(&self, kind: Election, id: PartitionId, late: bool) -> Option<Refusal> {
        let Some(partition) = self.draft.partition(id) else { return Some(self.unknown_partition(id)) };
        if kind == Election::Unclean {
            let hopeless = late || !partition.replicas.iter().any(|replica| self.draft.is_available(replica));
            return hopeless
                .then(|| Reason::NoEligibleLeader.because(format!("no replica of {} answers", self.name(id))));
        }
        let preferred = partition.replicas.first()?;
        let fault = match self.leader_penalty(preferred) {
            _ if !self.draft.is_available(preferred) => "is down or stopping",
            _ if !partition.isr.contains(&preferred.broker) => "is not in sync",
            LeaderPenalty::Demoted => "is demoted, or its node cordoned",
            LeaderPenalty::Full => "has no room",
            _ if late => "did not catch up in time",
            _ => return None,
        };
        let message = format!("the preferred leader of {}, broker {}, {fault}", self.name(id), preferred.broker);
        Some(Reason::PreferredLeaderUnavailable.because(message))
    }
}
