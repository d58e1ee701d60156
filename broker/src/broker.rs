//! What all of a broker's threads share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Incarnation, Offset, PartitionId, VolumeSlot};
use paceline_rpc::Queries;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::api::fetch::Sessions;
use crate::applier::Event;
use crate::control::ControllerLink;
use crate::disks::Disks;
use crate::groups::Groups;
use crate::metrics::Metrics;
use crate::open_files::OpenFiles;
use crate::options::Options;
use crate::partition::Ticker;
use crate::producer_ids::ProducerIds;
use crate::replication::Upstreams;
use crate::security::Meters;
use crate::transactions::Transactions;
use crate::view::View;

pub struct Broker {
    pub id: BrokerId,
    pub incarnation: Incarnation,
    pub options: Options,
    pub disks: Disks,
    /// Empty until this process is registered.
    view: ArcSwap<View>,
    /// Changes once every replica has been told of a new view.
    pub applied: watch::Sender<Arc<Metadata>>,
    /// The newest metadata on disk, which may be from before this process was registered.
    pub stored: ArcSwapOption<Metadata>,
    pub events: mpsc::Sender<Event>,
    pub controller: ControllerLink,
    /// It has no controller, and reason to think that its metadata is stale.
    pub out_of_touch: AtomicBool,
    pub notices: Notices,
    queries: Queries,
    /// Made at registration, since the config that sizes it comes in metadata.
    pub network: OnceLock<Handle>,
    pub upstreams: Upstreams,
    pub ticker: Ticker,
    pub fetch_sessions: Sessions,
    pub producer_ids: ProducerIds,
    pub groups: Groups,
    pub transactions: Transactions,
    pub meters: Meters,
    pub metrics: Metrics,
    pub open_files: OpenFiles,
    /// A signal has come, and leaderships are being handed over.
    pub stopping: CancellationToken,
    /// The controller has taken all that it can.
    pub may_stop: CancellationToken,
    /// The logs are about to be closed.
    pub stopped: CancellationToken,
}

/// What heartbeats repeat until it is dealt with.
#[derive(Default)]
pub struct Notices {
    pub swapped: Mutex<BTreeMap<PartitionId, VolumeSlot>>,
    /// With the first damaged offset.
    pub damaged: Mutex<BTreeMap<PartitionId, Offset>>,
}

impl Broker {
    pub fn new(options: Options, events: mpsc::Sender<Event>) -> Self {
        // Before the logs take their share of it.
        let open_files = OpenFiles::raise();
        Broker {
            open_files,
            id: options.id,
            incarnation: Incarnation(uuid::Uuid::new_v4().as_u128()),
            disks: Disks::new(&options, events.clone()),
            view: ArcSwap::from_pointee(View { me: options.id, ..View::default() }),
            applied: watch::Sender::default(),
            stored: ArcSwapOption::empty(),
            events,
            controller: ControllerLink::default(),
            out_of_touch: AtomicBool::new(false),
            notices: Notices::default(),
            queries: Queries::new(options.security.clone()),
            network: OnceLock::new(),
            upstreams: Upstreams::default(),
            ticker: Ticker::default(),
            fetch_sessions: Sessions::default(),
            producer_ids: ProducerIds::default(),
            groups: Groups::default(),
            transactions: Transactions::default(),
            meters: Meters::default(),
            metrics: Metrics::default(),
            stopping: CancellationToken::new(),
            may_stop: CancellationToken::new(),
            stopped: CancellationToken::new(),
            options,
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// As [`Broker::view`], without a write to memory that other threads share. Do not keep it across an await.
    pub fn borrow_view(&self) -> arc_swap::Guard<Arc<View>> {
        self.view.load()
    }

    pub fn publish(&self, view: Arc<View>) {
        self.view.store(view);
    }

    /// A stopping broker stays ready, so that clients can still learn from it where its partitions went.
    pub fn is_ready(&self) -> bool {
        self.applied.borrow().brokers.get(&self.id).is_some_and(|me| me.state != BrokerState::Fenced)
    }

    /// If its queue is full, the applier is about to look anyway.
    pub fn wake_applier(&self) {
        let _ = self.events.try_send(Event::Wake);
    }

    /// Puts a question to a broker, which may be this one.
    pub async fn ask(self: &Arc<Self>, broker: BrokerId, query: Query) -> Reply {
        if broker == self.id {
            return crate::control::answer(self.clone(), query).await;
        }
        let view = self.view();
        let Some(peer) = view.metadata.brokers.get(&broker) else {
            return Reply::Failed(format!("there is no broker {broker}"));
        };
        self.queries.ask(&peer.addresses.control, query).await.unwrap_or_else(|error| Reply::Failed(error.to_string()))
    }
}
