//! The session with the active controller: registration, heartbeats and ISR requests up, decisions down.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use paceline_protocol::control::{Registration, ToBroker, ToController};
use paceline_protocol::metadata::CLUSTER_FORMAT;
use paceline_protocol::{BrokerEpoch, BrokerId, ControllerEpoch, PartitionId};
use paceline_rpc::BrokerSession;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::health::Health;
use crate::applier::Event;
use crate::broker::Broker;
use crate::clock;

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const GREETINGS_AT_ONCE: usize = 16;
const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// What start-up found, for the registration.
pub struct Identity {
    pub clean_epoch: Option<BrokerEpoch>,
    pub lost: Vec<PartitionId>,
}

struct Current {
    controller_epoch: ControllerEpoch,
    receiver: mpsc::Receiver<ToBroker>,
}

/// Keeps one session. On it go reports of the recovery until `recovered`, then the registration, then heartbeats.
pub async fn serve_sessions(
    broker: Arc<Broker>,
    mut recovered: oneshot::Receiver<Identity>,
    mut sessions: mpsc::Receiver<BrokerSession>,
) {
    let link = &broker.controller;
    let mut identity: Option<Identity> = None;
    let mut hung_up = link.session.subscribe();
    let mut greetings = FuturesUnordered::new();
    let mut current: Option<Current> = None;
    let mut health = Health::default();
    let mut next_heartbeat = Instant::now();
    loop {
        tokio::select! {
            Some(session) = sessions.recv(), if greetings.len() < GREETINGS_AT_ONCE => {
                greetings.push(greet(broker.id, session));
            }
            Some(greeted) = greetings.next() => {
                let live = current.as_ref().map(|current| current.controller_epoch);
                if let Some((controller_epoch, session)) = greeted.filter(|(epoch, _)| Some(*epoch) >= live) {
                    link.abandon_commands();
                    if let Some(identity) = &identity {
                        let _ = session.sender.try_send(ToController::Register(registration(&broker, identity)));
                    }
                    link.session.send_replace(Some(session.sender));
                    link.report_health();
                    current = Some(Current { controller_epoch, receiver: session.receiver });
                }
            }
            found = &mut recovered, if identity.is_none() => {
                let Ok(found) = found else { return };
                link.send(ToController::Register(registration(&broker, identity.insert(found))));
            }
            message = async { current.as_mut()?.receiver.recv().await }, if current.is_some() => {
                // A broker that has fallen this far behind is better off with a new snapshot.
                if message.is_none_or(|message| broker.events.try_send(Event::Controller(message)).is_err()) {
                    link.hang_up();
                }
            }
            _ = hung_up.changed() => {}
            () = link.isr_requested.notified() => link.send(ToController::ChangeIsr(link.take_isr_requests())),
            () = link.health_changed.notified() => next_heartbeat = Instant::now(),
            () = sleep_until(next_heartbeat) => {
                link.send(match identity {
                    Some(_) => ToController::Heartbeat(health.heartbeat(&broker)),
                    None => ToController::Recovering(broker.disks.recovery.recovery()),
                });
                let interval = broker.view().config.session_timeout / 6;
                next_heartbeat = clock::next_beat(interval.min(LONGEST_HEARTBEAT_INTERVAL));
            }
        }
        if !link.is_connected() && current.take().is_some() {
            tracing::info!("the session with the controller has ended; traffic flows on without it");
            link.abandon_commands();
        }
    }
}

async fn greet(me: BrokerId, mut session: BrokerSession) -> Option<(ControllerEpoch, BrokerSession)> {
    let ToBroker::Hello { broker, controller_epoch } = timeout(HELLO_TIMEOUT, session.receiver.recv()).await.ok()??
    else {
        return None;
    };
    if broker != me {
        tracing::warn!("a controller took this broker, {me}, for broker {broker}");
        return None;
    }
    Some((controller_epoch, session))
}

fn registration(broker: &Broker, identity: &Identity) -> Registration {
    let stored = broker.stored.load_full();
    Registration {
        broker: broker.id,
        incarnation: broker.incarnation,
        cluster: stored.as_ref().map(|metadata| metadata.cluster.id).or_else(|| broker.disks.cluster()),
        metadata: stored.map(|metadata| metadata.version).unwrap_or_default(),
        format: CLUSTER_FORMAT,
        clean_epoch: identity.clean_epoch,
        rack: broker.options.rack.clone(),
        addresses: broker.options.addresses(),
        volumes: broker.disks.reports(),
        // Once this process is registered the controller knows of them, and they may have been refilled.
        lost: if broker.view().broker_epoch().is_none() { identity.lost.clone() } else { Vec::new() },
    }
}
