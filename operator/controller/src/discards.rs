//! Giving up a broker's volumes, so that it can get new ones.
//!
//! The decision comes first, and the volumes are destroyed at any time after it. From the decision on their replicas
//! count as empty and cannot return, so nothing comes to depend on them in between.

use paceline_protocol::admin::{Reason, Refusal};
use paceline_protocol::control::Registration;
use paceline_protocol::metadata::{Broker, BrokerState, Partition};
use paceline_protocol::{BrokerId, PartitionId};

use crate::partition::Roles;
use crate::{Cause, Controller, Event};

impl Controller {
    pub(crate) fn discard_volumes(
        &mut self,
        broker: BrokerId,
        claims: Vec<String>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let unknown = || Reason::InvalidRequest.because(format!("there is no broker {broker}"));
        let known = self.draft.brokers.get(&broker).ok_or_else(unknown)?;
        // Nothing has been admitted since the last were given up, so its present volumes hold nothing either.
        if known.discarded_claims.is_none() {
            self.check_discard(broker, known.state != BrokerState::Fenced)?;
        }
        if validate_only {
            return Ok(());
        }
        if self.peers.get(&broker).is_some_and(|peer| peer.admitted().is_some()) {
            self.drop_session(broker);
        }
        self.fence(&[broker], Cause::DataLost);
        self.mark_lost(broker, self.draft.select(|partition| partition.replica(broker).is_some()));
        self.draft.edit_broker(broker, |known| known.discarded_claims = Some(claims));
        self.note(Event::VolumesDiscarded(broker));
        Ok(())
    }

    fn check_discard(&self, broker: BrokerId, is_running: bool) -> Result<(), Refusal> {
        for (id, partition) in self.draft.partitions().filter(|(_, partition)| partition.replica(broker).is_some()) {
            if !self.has_other_copy(id, partition, broker) {
                let message = format!("broker {broker} may hold the only complete copy of {}", self.name(id));
                return Err(Reason::Policy.because(message));
            } else if is_running && partition.isr.contains(&broker) && !partition.can_spare_one() {
                let message = format!("{} would take no writes until broker {broker} is refilled", self.name(id));
                return Err(Reason::Policy.because(message));
            }
        }
        Ok(())
    }

    /// A broker that has died stays in its ISRs for a while, and for longer after a takeover. So it must have just spoken.
    fn has_other_copy(&self, id: PartitionId, partition: &Partition, broker: BrokerId) -> bool {
        let is_recent = |at| self.now.since(at) <= self.config.session_timeout / 4;
        let is_sound = |other| {
            self.peers.get(&other).is_some_and(|peer| {
                peer.session.as_ref().and_then(|session| session.last_heartbeat).is_some_and(is_recent)
                    && !peer.heartbeat.damaged.contains(&id)
            })
        };
        let mut others = partition.replicas.iter().filter(|replica| replica.broker != broker);
        others.any(|other| {
            partition.isr.contains(&other.broker) && self.draft.is_available(other) && is_sound(other.broker)
        })
    }
}

pub(crate) fn brings_known_volume(known: &Broker, registration: &Registration) -> bool {
    known.volumes.iter().zip(&registration.volumes).any(|(known, new)| Some(known.id) == new.id)
}
