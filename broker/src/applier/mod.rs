//! Acting on the controller's messages, in order, on a thread that may wait for disks.
//!
//! Metadata is synced to the volumes before anything is done about it. That is what lets a controller whose store
//! was lost or restored rebuild from the brokers.

mod journals;
mod reconcile;
mod unassigned;

use std::sync::Arc;

use paceline_protocol::control::{LogEnd, ToBroker, ToController};
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerEpoch, PartitionId};

use crate::broker::Broker;
use crate::disks::Opened;
use crate::replication::throttle::Throttles;
use unassigned::UnassignedLogs;

/// What the applier waits for.
pub enum Event {
    Controller(ToBroker),
    /// A volume that had failed works again.
    Revived(Box<Opened>),
    /// Something that it checks after every event may have changed.
    Wake,
}

pub struct Applier {
    broker: Arc<Broker>,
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
    pub fn new(broker: Arc<Broker>) -> Self {
        Applier {
            broker,
            unassigned: UnassignedLogs::default(),
            throttles: Throttles::default(),
            registered: None,
            unsettled: true,
            syncs_transactions: false,
        }
    }

    /// Puts a volume to use. Its logs stay unassigned until metadata says what they are.
    pub fn adopt(&mut self, opened: Opened) {
        self.unassigned.add(&opened.disk, opened.logs, opened.set_aside);
        self.broker.disks.install(opened.disk);
        self.unsettled = true;
    }

    /// While no volume was online, metadata was taken without being saved.
    fn revive(&mut self, opened: Opened) {
        let disk = opened.disk.clone();
        self.adopt(opened);
        if self.broker.stored.load_full().is_some_and(|stored| !journals::save(&self.broker, &stored, None)) {
            disk.fail(&"it cannot save the metadata");
        }
    }

    pub fn holds(&self, partition: PartitionId) -> bool {
        self.unassigned.holds(partition)
    }

    pub fn registered(&self) -> Option<&Arc<Metadata>> {
        self.registered.as_ref()
    }

    /// Call [`Applier::settle`] next.
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Controller(message) => self.handle_message(message),
            Event::Revived(opened) => self.revive(*opened),
            Event::Wake => {}
        }
    }

    /// Brings the replicas in line with the metadata and the volumes.
    pub fn settle(&mut self) {
        if self.broker.disks.drop_failed() {
            self.unassigned.drop_failed();
            self.unsettled = true;
            self.broker.controller.report_health();
        }
        let Some(metadata) = self.registered.clone() else { return };
        if self.unsettled || !Arc::ptr_eq(&metadata, &self.broker.view().metadata) {
            self.reconcile(metadata);
            self.broker.controller.report_health();
        }
    }

    fn handle_message(&mut self, message: ToBroker) {
        let broker = self.broker.clone();
        match message {
            ToBroker::Hello { .. } => {}
            ToBroker::Refused(reason) => tracing::error!(reason, "the controller refuses to register this broker"),
            ToBroker::Snapshot(metadata) => self.accept(metadata, None),
            ToBroker::Delta(delta) => self.handle_delta(delta),
            ToBroker::AskMetadata => {
                broker.controller.send(ToController::Metadata(broker.stored.load_full().unwrap_or_default()))
            }
            ToBroker::AskLogEnds(partitions) => {
                broker.controller.send(ToController::LogEnds(self.log_ends(&partitions)))
            }
            ToBroker::Handoff(handoffs) => {
                let view = broker.view();
                for handoff in handoffs {
                    if let Some(Ok(mut state)) = view.partition(handoff.partition).map(|partition| partition.lock()) {
                        state.input(|replica, context, effects| replica.handle_handoff(context, handoff, effects));
                    }
                }
            }
            ToBroker::MayStop if broker.stopping.is_cancelled() => broker.may_stop.cancel(),
            ToBroker::MayStop => {}
            ToBroker::Answer { request, answer } => broker.controller.deliver(request, answer),
        }
    }

    fn handle_delta(&mut self, delta: Arc<Delta>) {
        let mut metadata = self.broker.stored.load_full().map(Arc::unwrap_or_clone).unwrap_or_default();
        match metadata.apply(&delta) {
            Ok(()) => self.accept(Arc::new(metadata), Some(delta)),
            Err(_) if delta.to <= metadata.version => {}
            Err(error) => {
                tracing::warn!(%error, "asking the controller for its whole state");
                self.broker.controller.hang_up();
            }
        }
    }

    fn accept(&mut self, metadata: Arc<Metadata>, delta: Option<Arc<Delta>>) {
        let broker = &self.broker;
        let stored = broker.stored.load_full();
        let cluster = stored.as_ref().map(|stored| stored.cluster.id).or_else(|| broker.disks.cluster());
        if let Some(ours) = cluster.filter(|ours| *ours != metadata.cluster.id) {
            return tracing::error!(%ours, theirs = %metadata.cluster.id, "ignoring the controller of another cluster");
        }
        if let Some(stored) = stored.filter(|stored| stored.version > metadata.version) {
            return tracing::warn!(ours = ?stored.version, theirs = ?metadata.version, "ignoring outdated metadata");
        }
        if !journals::save(broker, &metadata, delta) {
            return broker.controller.hang_up();
        }
        broker.stored.store(Some(metadata.clone()));
        if metadata.brokers.get(&broker.id).is_some_and(|me| me.incarnation == broker.incarnation) {
            self.registered = Some(metadata);
        }
    }

    fn log_ends(&self, partitions: &[PartitionId]) -> Vec<LogEnd> {
        let view = self.broker.view();
        let ends = partitions.iter().filter_map(|&partition| {
            let state = view.partition(partition)?.lock().ok()?;
            state.replica.log_end(state.context())
        });
        ends.collect()
    }

    /// Closes and syncs every log, and marks each volume on which that worked. A broker that was never registered
    /// has changed nothing, and passes on the marker that it started with.
    pub fn close(mut self, inherited: Option<BrokerEpoch>) {
        let view = self.broker.view();
        for partition in view.partitions() {
            self.unassigned.add(&partition.disk.load_full(), partition.close(), Vec::new());
        }
        let epoch = view.broker_epoch().or(inherited);
        std::thread::scope(|scope| {
            for disk in self.broker.disks.online() {
                let logs = self.unassigned.take_all(&disk);
                scope.spawn(move || {
                    if let Err(error) = unassigned::close_cleanly(&disk, logs, epoch) {
                        tracing::error!(%error, "cannot stop cleanly; the next start will treat this as a crash");
                    }
                });
            }
        });
    }
}
