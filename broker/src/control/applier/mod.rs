//! Acting on the controller's messages, in order, on a thread that may wait for disks.

mod journals;
mod reconcile;
mod unassigned;

use std::sync::Arc;

use futures::future::join_all;
use paceline_lifecycle::metadata::{Rejected, SessionNumber, Stored};
use paceline_lifecycle::startup::Recovered;
use paceline_lifecycle::voter::Voter;
use paceline_protocol::PartitionId;
use paceline_protocol::control::{LogEnd, ToBroker, ToController};
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Metadata;
use tokio::sync::mpsc;

use super::Control;
use crate::platform::Pool;
use crate::replicas::disks::Opened;
use crate::replicas::partition::Shared;
use crate::replicas::partition::links::throttle::Throttles;
use unassigned::UnassignedLogs;

const QUEUED_EVENTS: usize = 4096;

/// What the applier waits for.
pub enum Event {
    Controller(SessionNumber, ToBroker),
    /// A volume that had failed works again.
    Revived(Box<Opened>),
    /// It is time to try again to open the replicas that could not be opened.
    Retry,
}

pub struct Applier {
    control: Arc<Control>,
    partitions: Arc<Shared>,
    events: mpsc::Receiver<Event>,
    unassigned: UnassignedLogs,
    throttles: Throttles,
    /// The newest metadata that names this process.
    registered: Option<Arc<Metadata>>,
    /// Every partition must be looked at, whether or not metadata has changed it.
    unsettled: bool,
    /// Some topic syncs every write, so the state of transactions must be synced too.
    syncs_transactions: bool,
}

impl Applier {
    /// Also returns its queue.
    pub fn new(control: Arc<Control>, partitions: Arc<Shared>) -> (Self, mpsc::Sender<Event>) {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let (unassigned, throttles) = Default::default();
        let (registered, unsettled, syncs_transactions) = (None, true, false);
        (
            Applier { control, partitions, events, unassigned, throttles, registered, unsettled, syncs_transactions },
            sender,
        )
    }

    /// Puts a volume to use. Its logs stay unassigned until metadata says what they are.
    pub fn adopt(&mut self, opened: Opened) {
        self.unassigned.add(&opened.disk, opened.logs, opened.set_aside);
        self.control.disks.install(opened.disk);
        self.unsettled = true;
    }

    /// While no volume was online, metadata was taken without being saved.
    async fn revive(&mut self, opened: Opened) {
        let disk = opened.disk.clone();
        self.adopt(opened);
        if let Some(stored) = self.control.cache.stored.load_full()
            && !journals::save(&self.control, &stored, None).await
        {
            disk.fail(&"it cannot save the metadata");
        }
    }

    /// Returns the first metadata that names this process, or None if it is stopped before. Nothing is acted on yet.
    pub async fn wait_for_registration(&mut self) -> Option<Arc<Metadata>> {
        while self.registered.is_none() && self.handle_next().await {}
        self.registered.clone()
    }

    /// False once the broker has stopped. Call [`Applier::settle`] next.
    pub async fn handle_next(&mut self) -> bool {
        let event = tokio::select! {
            biased;
            () = self.control.shutdown.stopped.cancelled() => return false,
            () = self.control.disks.failures.notified() => None,
            Some(event) = self.events.recv() => Some(event),
        };
        match event {
            Some(Event::Controller(session, message)) => self.handle_message(session, message).await,
            Some(Event::Revived(opened)) => self.revive(*opened).await,
            Some(Event::Retry) | None => {}
        }
        !self.control.shutdown.stopped.is_cancelled()
    }

    /// Brings the replicas in line with the metadata and the volumes.
    pub fn settle(&mut self) {
        if self.control.disks.drop_failed() {
            self.unassigned.drop_failed(&self.control.platform);
            self.unsettled = true;
            self.control.controller.report_health();
        }
        let Some(metadata) = self.registered.clone() else { return };
        if self.unsettled || !Arc::ptr_eq(&metadata, &self.control.cache.view().metadata) {
            self.reconcile(metadata);
            self.control.controller.report_health();
        }
    }

    async fn handle_message(&mut self, session: SessionNumber, message: ToBroker) {
        let Control { cache, unsaved, disks, controller, shutdown, .. } = &*self.control.clone();
        if !unsaved.lock().is_current(session) {
            return;
        }
        let metadata = cache.stored.load_full();
        let stored = Stored { metadata: metadata.as_deref(), bound: disks.cluster() };
        match message {
            ToBroker::Hello { .. } | ToBroker::Heartbeat => {}
            ToBroker::Prepare { cluster, epoch } => {
                let own = metadata.filter(|stored| stored.cluster.id == cluster);
                self.vote(own, |voter, stored| voter.after_prepare(stored, epoch)).await;
            }
            ToBroker::Propose(proposal) => {
                self.vote(metadata, |voter, stored| voter.after_proposal(stored, proposal)).await
            }
            ToBroker::AskNewest => {
                let newest = self.control.voter.lock().newest(&metadata.unwrap_or_default()).clone();
                controller.send(ToController::Metadata(newest));
            }
            ToBroker::Refused(reason) => tracing::error!(reason, "the controller refuses to register this broker"),
            ToBroker::Snapshot(next) => self.accept(session, stored.after_snapshot(next), None).await,
            ToBroker::Delta(delta) => self.accept(session, stored.after_delta(&delta), Some(delta)).await,
            ToBroker::AskMetadata => controller.send(ToController::Metadata(metadata.unwrap_or_default())),
            ToBroker::AskLogEnds(partitions) => controller.send(ToController::LogEnds(self.log_ends(&partitions))),
            ToBroker::Handoff(handoffs) => {
                let view = cache.view();
                for handoff in handoffs {
                    if let Some(Ok(mut state)) = view.partition(handoff.partition).map(|partition| partition.lock()) {
                        state.input(|replica, context, effects| replica.handle_handoff(context, handoff, effects));
                    }
                }
            }
            ToBroker::MayStop if shutdown.stopping.is_cancelled() => shutdown.may_stop.notify_one(),
            ToBroker::MayStop => {}
            ToBroker::Answer { request, answer } => controller.deliver(request, answer),
        }
    }

    async fn accept(
        &mut self,
        session: SessionNumber,
        next: Result<Arc<Metadata>, Rejected>,
        delta: Option<Arc<Delta>>,
    ) {
        let control = &self.control;
        let metadata = match next {
            Ok(metadata) => metadata,
            Err(Rejected::Repeated) => return,
            Err(error @ Rejected::Outdated { .. }) => return tracing::warn!(%error, "ignoring outdated metadata"),
            Err(error @ Rejected::OtherCluster { .. }) => {
                return tracing::error!(%error, "ignoring the controller of another cluster");
            }
            Err(error @ Rejected::NeedsSnapshot(_)) => {
                tracing::warn!(%error, "asking the controller for its whole state");
                control.unsaved.lock().handle_gap(session);
                return control.controller.disconnect();
            }
        };
        if !control.unsaved.lock().begin_saving(session, &metadata) {
            return;
        }
        if !journals::save(control, &metadata, delta).await {
            control.unsaved.lock().handle_gap(session);
            return control.controller.disconnect();
        }
        control.cache.stored.store(Some(metadata.clone()));
        control.unsaved.lock().end_saving();
        if control.identity.is_registered_in(&metadata) {
            self.registered = Some(metadata);
        }
    }

    async fn vote(&self, stored: Option<Arc<Metadata>>, change: impl FnOnce(&Voter, &Arc<Metadata>) -> Option<Voter>) {
        let (Some(stored), control) = (stored, &self.control) else { return };
        let changed = change(&control.voter.lock(), &stored);
        if let Some(changed) = changed {
            let is_saved = journals::save_vote(control, changed.state()).await;
            *control.voter.lock() = if is_saved { changed } else { changed.unsaved() };
        }
        let vote = control.voter.lock().vote(&stored);
        control.controller.send(ToController::Vote(vote));
    }

    fn log_ends(&self, partitions: &[PartitionId]) -> Vec<LogEnd> {
        let view = self.control.cache.view();
        let ends = partitions.iter().filter_map(|&partition| {
            let state = view.partition(partition)?.lock().ok()?;
            state.replica.log_end(state.context())
        });
        ends.collect()
    }

    /// Closes and syncs every log, and marks each volume on which that worked.
    pub async fn close(mut self, recovered: &Recovered) {
        let view = self.control.cache.view();
        for partition in view.partitions() {
            self.unassigned.add(&partition.disk.load_full(), partition.close(), Vec::new());
        }
        let epoch = recovered.marker(view.broker_epoch());
        let closing = self.control.disks.online().map(|disk| {
            let logs = self.unassigned.take_all(&disk);
            self.control.platform.start(Pool::Thread("closing"), async move {
                disk.delay().await;
                if let Err(error) = unassigned::close_cleanly(&disk, logs, epoch) {
                    tracing::error!(%error, "cannot stop cleanly; the next start will treat this as a crash");
                }
            })
        });
        join_all(closing.collect::<Vec<_>>()).await;
    }
}
