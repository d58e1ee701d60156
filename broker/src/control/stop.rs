//! Stopping when told to: leaderships first, then the logs.

use std::sync::Arc;
use std::time::Duration;

use paceline_lifecycle::stop::{ControlledShutdown, Reason};
use tokio::sync::Notify;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::Control;
use crate::platform::clock;

/// The stages of a stop.
#[derive(Default)]
pub struct Shutdown {
    /// A signal has come, and leaderships are being handed over.
    pub stopping: CancellationToken,
    /// The controller has taken all that it can.
    pub may_stop: Notify,
    /// The logs are about to be closed.
    pub stopped: CancellationToken,
}

/// `controller_wait` is how long it waits for a controller to appear.
pub async fn stop_when_told(control: Arc<Control>, controller_wait: Duration) {
    control.shutdown.stopping.cancelled().await;
    control.controller.report_health();
    if control.cache.is_registered() {
        tracing::info!("stopping: handing leaderships over first");
        match hand_over(&control, controller_wait).await {
            Reason::HandedOff => {}
            Reason::NoController => tracing::info!("stopping without a handoff: there is no controller"),
            Reason::TimedOut => tracing::warn!("stopping: the handoff did not end in time"),
        }
    }
    control.shutdown.stopped.cancel();
}

async fn hand_over(control: &Control, controller_wait: Duration) -> Reason {
    let mut shutdown = ControlledShutdown::begin(controller_wait, clock::now());
    let mut session = control.controller.session.subscribe();
    loop {
        shutdown.handle_session(session.borrow_and_update().is_some(), clock::now());
        let (deadline, reason) = shutdown.deadline();
        tokio::select! {
            biased;
            () = control.shutdown.may_stop.notified() => shutdown.handle_may_stop(clock::now()),
            () = sleep_until(clock::instant(deadline)) => return reason,
            _ = session.changed() => {}
        }
    }
}
