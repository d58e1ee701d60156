//! The session with the active controller: registration, heartbeats and ISR requests up, decisions down.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use paceline_lifecycle::metadata::SessionNumber;
use paceline_lifecycle::session::{Declined, Session, heartbeat_interval};
use paceline_lifecycle::startup::Recovered;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::{BrokerId, ControllerEpoch};
use paceline_rpc::BrokerSession;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::Control;
use super::applier::Event;
use super::heartbeat::Heartbeats;
use crate::platform::clock;

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const GREETINGS_AT_ONCE: usize = 16;

/// Keeps one session. On it go reports of the recovery until `recovered`, then the registration, then heartbeats.
pub async fn serve_sessions(
    control: Arc<Control>,
    mut recovered: oneshot::Receiver<Recovered>,
    mut offered: mpsc::Receiver<BrokerSession>,
    applier: mpsc::Sender<Event>,
) {
    let link = &control.controller;
    let mut session = Session::new(control.identity.clone());
    let mut replaced = link.session.subscribe();
    let mut greetings = FuturesUnordered::new();
    let mut receiver: Option<mpsc::Receiver<ToBroker>> = None;
    let mut number = SessionNumber::default();
    let mut heartbeats = Heartbeats::default();
    let mut next_heartbeat = Instant::now();
    loop {
        tokio::select! {
            biased;
            () = sleep_until(next_heartbeat) => {
                link.send(if session.is_recovered() {
                    ToController::Heartbeat(heartbeats.next(&control))
                } else {
                    ToController::Recovering(control.disks.recovery.recovery())
                });
                next_heartbeat = clock::next_beat(heartbeat_interval(control.cache.view().config.session_timeout));
            }
            () = link.health_changed.notified() => next_heartbeat = Instant::now(),
            _ = replaced.changed() => {}
            found = &mut recovered, if !session.is_recovered() => {
                let Ok(found) = found else { return };
                session.handle_recovered(found);
                registration(&control, &session).into_iter().for_each(|message| link.send(message));
            }
            message = async { receiver.as_mut()?.recv().await }, if receiver.is_some() => {
                message.iter().for_each(|_| control.hear_controller());
                let pass_on = |message| message == ToBroker::Heartbeat || applier.try_send(Event::Controller(number, message)).is_ok();
                // A broker that has fallen this far behind is better off with a new snapshot.
                if !message.is_some_and(pass_on) {
                    link.disconnect();
                }
            }
            () = link.isr_requested.notified() => link.send(ToController::ChangeIsr(link.take_isr_requests())),
            Some(greeted) = greetings.next() => {
                let Some((broker, controller_epoch, BrokerSession { sender, receiver: from })) = greeted else { continue };
                match session.handle_hello(broker, controller_epoch) {
                    Ok(()) => {
                        control.hear_controller();
                        link.abandon_commands();
                        number = control.unsaved.lock().handle_new_session();
                        let _ = registration(&control, &session).map(|message| sender.try_send(message).is_ok());
                        link.session.send_replace(Some(sender));
                        link.report_health();
                        receiver = Some(from);
                    }
                    Err(Declined::Misdirected(other)) => {
                        tracing::warn!("a controller took this broker, {}, for broker {other}", control.cache.me);
                    }
                    Err(Declined::Deposed) => {}
                }
            }
            Some(offer) = offered.recv(), if greetings.len() < GREETINGS_AT_ONCE => greetings.push(greet(offer)),
        }
        if !link.is_connected() && receiver.take().is_some() {
            tracing::info!("the session with the controller has ended; traffic flows on without it");
            session.handle_closed();
            link.abandon_commands();
        }
    }
}

/// Waits for the controller to say whom it means, and who it is.
async fn greet(mut offer: BrokerSession) -> Option<(BrokerId, ControllerEpoch, BrokerSession)> {
    match timeout(HELLO_TIMEOUT, offer.receiver.recv()).await.ok()?? {
        ToBroker::Hello { broker, controller_epoch } => Some((broker, controller_epoch, offer)),
        _ => None,
    }
}

fn registration(Control { cache, unsaved, disks, .. }: &Control, session: &Session) -> Option<ToController> {
    let newest = unsaved.lock().newest(cache.stored.load_full());
    session.registration(newest.as_deref(), disks.cluster(), disks.reports()).map(ToController::Register)
}
