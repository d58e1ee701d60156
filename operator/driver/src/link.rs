//! The task that keeps a session with one broker, and asks it how large its replicas are.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::query::{Query, Reply};
use paceline_rpc::{ControllerSession, RpcError};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::Handle;
use crate::handle::Request;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
pub(crate) const LAST_BACKOFF: Duration = Duration::from_millis(200);
/// A broker that ends sessions sooner than this is turning them away.
const SOUND_SESSION: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const SHORT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What a link tells the driver.
pub(crate) struct LinkEvent {
    pub broker: BrokerId,
    /// Tells this link's events from those of one that it replaced.
    pub serial: u64,
    pub change: LinkChange,
}

pub(crate) enum LinkChange {
    Opened(mpsc::Sender<ToBroker>),
    Message(Box<ToController>),
    Closed,
    Refused,
}

/// The driver's end of a link. Dropping it closes the session, after what was sent.
pub(crate) struct Link {
    pub serial: u64,
    pub route: Route,
    pub session: Option<mpsc::Sender<ToBroker>>,
    task: JoinHandle<()>,
}

/// What a link must be made anew for.
#[derive(Clone, PartialEq)]
pub(crate) struct Route {
    pub control: Endpoint,
    pub clients: BTreeMap<String, Endpoint>,
}

impl Link {
    pub fn start(
        broker: BrokerId,
        serial: u64,
        route: Route,
        delay: Duration,
        handle: Handle,
        events: mpsc::Sender<LinkEvent>,
    ) -> Self {
        let dialer = Dialer { broker, serial, route: route.clone(), handle, events };
        Self { serial, route, session: None, task: tokio::spawn(dialer.run(delay)) }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Dialer {
    broker: BrokerId,
    serial: u64,
    route: Route,
    handle: Handle,
    events: mpsc::Sender<LinkEvent>,
}

impl Dialer {
    async fn run(self, delay: Duration) {
        sleep(delay).await;
        let (mut backoff, mut turned_away, mut last_error) = (FIRST_BACKOFF, false, None);
        loop {
            match paceline_rpc::dial(&self.route.control, &self.handle.shared.security).await {
                Ok(session) => {
                    let opened = Instant::now();
                    self.carry(session).await;
                    last_error = None;
                    let short = opened.elapsed() < SOUND_SESSION;
                    // A refusal right after a closed stream is how a death is seen, so nothing may delay that dial.
                    if !(std::mem::replace(&mut turned_away, short) && short) {
                        backoff = FIRST_BACKOFF;
                        continue;
                    }
                }
                Err(RpcError::Refused) => {
                    turned_away = false;
                    self.tell(LinkChange::Refused).await;
                }
                Err(error) => {
                    // The first dial after a death may catch the process as it closes its sockets.
                    if backoff > FIRST_BACKOFF && last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("cannot reach broker {} at {}: {error}", self.broker, self.route.control);
                    }
                }
            }
            sleep(backoff).await;
            backoff = backoff.mul_f32(1.25).min(LAST_BACKOFF);
        }
    }

    async fn carry(&self, ControllerSession { sender, mut receiver }: ControllerSession) {
        self.tell(LinkChange::Opened(sender)).await;
        let forward = async {
            while let Some(mut message) = receiver.recv().await {
                if let ToController::Register(registration) = &mut message {
                    registration.addresses.clients.extend(self.route.clients.clone());
                }
                self.tell(LinkChange::Message(Box::new(message))).await;
            }
        };
        tokio::select! {
            () = forward => {}
            () = self.poll_replicas() => {}
        }
        self.tell(LinkChange::Closed).await;
    }

    async fn poll_replicas(&self) {
        let mut poll_often = self.handle.shared.poll_often.subscribe();
        loop {
            sleep(SHORT_POLL_INTERVAL).await;
            if let Ok(Reply::Replicas(replicas)) = self.handle.query(self.broker, Query::Replicas(None)).await {
                self.handle.offer(Request::Replicas(self.broker, replicas)).await;
            }
            let _ = tokio::time::timeout(
                POLL_INTERVAL - SHORT_POLL_INTERVAL,
                poll_often.wait_for(|&poll_often| poll_often),
            )
            .await;
        }
    }

    async fn tell(&self, change: LinkChange) {
        let _ = self.events.send(LinkEvent { broker: self.broker, serial: self.serial, change }).await;
    }
}
