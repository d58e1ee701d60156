//! Rolls and moves go unnoticed where nothing else is wrong: one broker or rack is down at a time, none is restarted
//! twice, none is fenced while it runs, no write is refused for lack of replicas, and none is lost at any acks.

use std::collections::BTreeSet;

use paceline_protocol::metadata::{Broker, BrokerState};
use paceline_protocol::{BrokerId, Offset, PartitionId};

use super::{Note, Scene};
use crate::cluster::env::index_of;
use crate::cluster::logs::Origin;
use crate::cluster::scenario::Mode;

#[derive(Default)]
pub struct Routine {
    restarts: BTreeSet<(usize, u32)>,
    accepted: Vec<(PartitionId, Offset, Origin)>,
}

impl Routine {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        let calm = scene.env.scenario.mode == Mode::Routine;
        match *note {
            Note::PodDeleted { broker, revision } => {
                if !self.restarts.insert((broker, revision)) {
                    return Err(format!("broker {broker} is restarted twice for one change"));
                }
                let scenario = &scene.env.scenario;
                let is_apart = |other: usize| match scenario.rolls_by_rack {
                    true => other % scenario.racks != broker % scenario.racks,
                    false => other != broker,
                };
                match scene
                    .machines
                    .iter()
                    .find(|other| is_apart(other.index) && (other.deleted || !other.is_ready(scene.env)))
                {
                    Some(other) if calm => {
                        Err(format!("broker {broker} is stopped while broker {} is down", other.index))
                    }
                    _ => Ok(()),
                }
            }
            Note::Committed(ref metadata) if calm => {
                let mut fenced = metadata.brokers.iter().filter(|(_, broker)| broker.state == BrokerState::Fenced);
                let alive = |(id, broker): &(&BrokerId, &Broker)| {
                    scene.machines[index_of(**id)]
                        .process
                        .as_ref()
                        .is_some_and(|it| it.broker.incarnation() == broker.incarnation)
                };
                fenced.find(alive).map_or(Ok(()), |(id, _)| Err(format!("healthy broker {id} is fenced")))
            }
            Note::TooFewReplicas(partition) if calm && !scene.env.scenario.has_mirror => {
                Err(format!("{partition} refuses a write for lack of replicas"))
            }
            Note::Accepted { partition, offset, origin } if calm => {
                self.accepted.push((partition, offset, origin));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn finish(&self, scene: Scene<'_>) -> Result<(), String> {
        for (partition, offset, origin) in &self.accepted {
            let Some(history) = scene.history.committed(*partition) else { continue };
            if history.get(*offset).is_none_or(|committed| committed.content.origin != *origin) {
                return Err(format!("{origin:?}, written at {offset} of {partition} with acks=1, is lost"));
            }
        }
        Ok(())
    }
}
