//! Stopping on a signal: leaderships first, then the process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::broker::Broker;

/// Leaves time to sync within Kubernetes' usual grace period of 30 s.
const LONGEST_HANDOFF: Duration = Duration::from_secs(20);

/// Lets the answers that name the new leaders reach their clients.
const LINGER: Duration = Duration::from_millis(100);

/// SIGTERM and SIGINT.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn stop_when_told(broker: Arc<Broker>, mut signals: Signals) {
    signals.received().await;
    broker.stopping.cancel();
    broker.controller.report_health();
    if broker.view().broker_epoch().is_some() {
        tracing::info!("stopping: handing leaderships over first");
        tokio::select! {
            () = broker.may_stop.cancelled() => sleep(LINGER).await,
            () = controller_is_gone(&broker) => tracing::info!("stopping without a handoff: there is no controller"),
            () = sleep(LONGEST_HANDOFF) => tracing::warn!("stopping: the handoff did not end within {LONGEST_HANDOFF:?}"),
        }
    }
    broker.stopped.cancel();
    broker.wake_applier();
}

async fn controller_is_gone(broker: &Broker) {
    let mut session = broker.controller.session.subscribe();
    while session.wait_for(Option::is_none).await.is_ok()
        && timeout(broker.options.controller_wait, session.wait_for(Option::is_some)).await.is_ok()
    {}
}
