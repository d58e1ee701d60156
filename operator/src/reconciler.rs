//! The loop that every reconciler runs in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, select_all};
use paceline_resources::latest::BrokerCluster;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::context::Context;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// For what changes with time alone, such as a certificate's age.
const RESYNC_AFTER: Duration = Duration::from_secs(15);

/// How a pass ended, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    #[default]
    Settled,
    /// It waits for something that no watch reports.
    Waiting,
    Failed,
}

/// The changes that start a pass.
#[derive(Default)]
pub struct Triggers(Vec<Box<dyn Trigger>>);

trait Trigger: Send {
    fn changed(&mut self) -> BoxFuture<'_, ()>;
    fn forget(&mut self);
}

impl<T: Send + Sync> Trigger for watch::Receiver<T> {
    fn changed(&mut self) -> BoxFuture<'_, ()> {
        async {
            if watch::Receiver::changed(self).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
        .boxed()
    }

    fn forget(&mut self) {
        self.mark_unchanged();
    }
}

impl Triggers {
    pub fn on<T: Send + Sync + 'static>(mut self, changes: watch::Receiver<T>) -> Self {
        self.0.push(Box::new(changes));
        self
    }

    /// Waits for a change since the last call, and at least for `pause`, so that a burst makes one pass.
    pub async fn next(&mut self, last: Pass, pause: Duration) {
        sleep(pause).await;
        let limit = if last == Pass::Settled { RESYNC_AFTER } else { RETRY_AFTER };
        let _ = timeout(limit, select_all(self.0.iter_mut().map(|trigger| trigger.changed()))).await;
        self.0.iter_mut().for_each(|trigger| trigger.forget());
    }
}

/// Brings one kind of resource, or one concern, into line.
pub trait Reconciler: Send + 'static {
    /// Its name in metrics.
    const KIND: &'static str;
    /// The least time between passes, which also limits how often a status is written.
    const PAUSE: Duration;

    const WRITES: bool = true;

    fn triggers(context: &Context) -> Triggers;

    fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> impl Future<Output = Pass> + Send;
}

/// Runs `reconciler` for as long as this replica leads.
pub async fn run<R: Reconciler>(mut reconciler: R, context: Arc<Context>) {
    let mut triggers = R::triggers(&context).on(context.caches().clusters.changes());
    loop {
        let mut pass = Pass::Waiting;
        // Only the store fences a deposed operator, so nothing else is written unless the Lease is surely ours.
        if let Some(cluster) = context.cluster().filter(|_| !R::WRITES || context.election.is_held()) {
            let started = Instant::now();
            pass = reconciler.pass(&context, &cluster).await;
            context.operator.metrics.count_pass(R::KIND, pass == Pass::Failed, started.elapsed());
        }
        triggers.next(pass, R::PAUSE).await;
    }
}
