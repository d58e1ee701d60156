//! The session with the active controller.

use std::time::Duration;

use paceline_protocol::control::{Registration, VolumeReport};
use paceline_protocol::metadata::{Addresses, CLUSTER_FORMAT, Metadata};
use paceline_protocol::{BrokerId, ClusterId, ControllerEpoch, Incarnation};

use crate::startup::Recovered;

const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// Who a broker process is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub id: BrokerId,
    /// Drawn at each start.
    pub incarnation: Incarnation,
    pub rack: Option<String>,
    pub addresses: Addresses,
}

impl Identity {
    /// A broker acts on no metadata until some names this very process. Roles in earlier metadata were given to a
    /// process whose logs may have been longer.
    pub fn is_registered_in(&self, metadata: &Metadata) -> bool {
        metadata.brokers.get(&self.id).is_some_and(|me| me.incarnation == self.incarnation)
    }
}

/// Why a controller's greeting is not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// It meant to reach this other broker.
    Misdirected(BrokerId),
    /// A later controller has a session.
    Deposed,
}

/// A broker keeps at most one session.
#[derive(Debug)]
pub struct Session {
    identity: Identity,
    controller_epoch: Option<ControllerEpoch>,
    recovered: Option<Recovered>,
}

impl Session {
    pub fn new(identity: Identity) -> Self {
        Session { identity, controller_epoch: None, recovered: None }
    }

    /// If it succeeds, the new session replaces any other and needs a registration.
    pub fn handle_hello(&mut self, broker: BrokerId, controller_epoch: ControllerEpoch) -> Result<(), Declined> {
        if broker != self.identity.id {
            return Err(Declined::Misdirected(broker));
        }
        if Some(controller_epoch) < self.controller_epoch {
            return Err(Declined::Deposed);
        }
        self.controller_epoch = Some(controller_epoch);
        Ok(())
    }

    /// From now on even an earlier controller gets the registration, which is how it learns that it is behind.
    pub fn handle_closed(&mut self) {
        self.controller_epoch = None;
    }

    pub fn handle_recovered(&mut self, recovered: Recovered) {
        self.recovered = Some(recovered);
    }

    /// Until then the broker reports its recovery in place of heartbeats.
    pub fn is_recovered(&self) -> bool {
        self.recovered.is_some()
    }

    /// None until the volumes are recovered. `stored` is the metadata on them, and `bound` the cluster that they name.
    pub fn registration(
        &self,
        stored: Option<&Metadata>,
        bound: Option<ClusterId>,
        volumes: Vec<VolumeReport>,
    ) -> Option<Registration> {
        let (identity, recovered) = (&self.identity, self.recovered.as_ref()?);
        // Once this process is registered the controller knows of the losses, and they may have been refilled.
        let is_registered = stored.is_some_and(|stored| identity.is_registered_in(stored));
        Some(Registration {
            broker: identity.id,
            incarnation: identity.incarnation,
            cluster: stored.map(|stored| stored.cluster.id).or(bound),
            metadata: stored.map(|stored| stored.version).unwrap_or_default(),
            unstored_since: stored.and_then(|stored| stored.cluster.quorum.unstored_since),
            format: CLUSTER_FORMAT,
            clean_epoch: recovered.clean_epoch,
            rack: identity.rack.clone(),
            addresses: identity.addresses.clone(),
            volumes,
            lost: if is_registered { Vec::new() } else { recovered.lost.clone() },
        })
    }
}

pub fn heartbeat_interval(session_timeout: Duration) -> Duration {
    (session_timeout / 6).min(LONGEST_HEARTBEAT_INTERVAL)
}
