//! The newest metadata, at each stage from saved to acted on. Only the applier changes it.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Metadata;
use tokio::sync::watch;

use super::view::View;

pub struct MetadataCache {
    pub me: BrokerId,
    /// The config of each view is fitted to it.
    pub memory_limit: Option<u64>,
    /// The newest metadata on disk, which may be from before this process was registered.
    pub stored: ArcSwapOption<Metadata>,
    /// Empty until this process is registered.
    view: ArcSwap<View>,
    /// Changes once every replica has been told of a new view.
    pub applied: watch::Sender<Arc<Metadata>>,
}

impl MetadataCache {
    pub fn new(me: BrokerId, memory_limit: Option<u64>) -> Self {
        let view = ArcSwap::from_pointee(View { me, ..View::default() });
        MetadataCache { me, memory_limit, stored: ArcSwapOption::empty(), view, applied: watch::Sender::default() }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// As [`MetadataCache::view`], without a write to memory that other threads share. Do not keep it across an await.
    pub fn borrow_view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub fn publish(&self, view: Arc<View>) {
        self.view.store(view);
    }

    pub fn is_registered(&self) -> bool {
        self.borrow_view().broker_epoch().is_some()
    }
}
