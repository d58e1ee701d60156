//! How the rest of the broker speaks to the controller, whichever session is up.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use paceline_protocol::PartitionId;
use paceline_protocol::admin::{Answer, Command, Reason};
use paceline_protocol::control::{IsrRequest, ToController};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;

const COMMANDS_IN_FLIGHT: usize = 1024;

/// Long enough for the other operator replica to take over.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

pub struct ControllerLink {
    pub session: watch::Sender<Option<mpsc::Sender<ToController>>>,
    isr_requests: Mutex<BTreeMap<PartitionId, IsrRequest>>,
    pub isr_requested: Notify,
    pub health_changed: Notify,
    next_request: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    slots: Semaphore,
}

impl Default for ControllerLink {
    fn default() -> Self {
        ControllerLink {
            session: watch::Sender::new(None),
            isr_requests: Mutex::default(),
            isr_requested: Notify::new(),
            health_changed: Notify::new(),
            next_request: AtomicU64::new(0),
            waiting: Mutex::default(),
            slots: Semaphore::new(COMMANDS_IN_FLIGHT),
        }
    }
}

impl ControllerLink {
    pub fn is_connected(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// The message is lost if there is no session, or if that is stuck.
    pub fn send(&self, message: ToController) {
        if let Some(session) = &*self.session.borrow() {
            let _ = session.try_send(message);
        }
    }

    /// Ends the session, so that the controller opens another and sends the whole state.
    pub fn disconnect(&self) {
        self.session.send_replace(None);
    }

    /// Sends a heartbeat now.
    pub fn report_health(&self) {
        self.health_changed.notify_one();
    }

    /// Requests that are made together go in one message, and so in one commit.
    pub fn change_isr(&self, request: IsrRequest) {
        self.isr_requests.lock().insert(request.partition, request);
        self.isr_requested.notify_one();
    }

    pub fn take_isr_requests(&self) -> Vec<IsrRequest> {
        std::mem::take(&mut *self.isr_requests.lock()).into_values().collect()
    }

    /// When it returns, this broker's view shows the command's result.
    pub async fn command(&self, command: Command) -> Answer {
        let request = self.next_request.fetch_add(1, Ordering::Relaxed);
        let _forget = Forget(self, request);
        let attempt = async {
            let _slot = self.slots.acquire().await.ok()?;
            let session = self.session.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
            let (sender, answer) = oneshot::channel();
            self.waiting.lock().insert(request, sender);
            session.send(ToController::Command { request, command }).await.ok()?;
            drop(session);
            answer.await.ok()
        };
        let answer = timeout(COMMAND_TIMEOUT, attempt).await.ok().flatten();
        answer.unwrap_or_else(|| Err(Reason::Unavailable.because("no controller answered; is the operator running?")))
    }

    pub fn deliver(&self, request: u64, answer: Answer) {
        if let Some(waiter) = self.waiting.lock().remove(&request) {
            let _ = waiter.send(answer);
        }
    }

    /// The session has ended, so these commands will never be answered.
    pub fn abandon_commands(&self) {
        self.waiting.lock().clear();
    }
}

/// Clears up after a command whose caller went away.
struct Forget<'a>(&'a ControllerLink, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}
