//! Producer IDs, taken from the controller a block at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use paceline_protocol::admin::{Command, Outcome};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::rpc::ControllerLink;

/// A whole block is kept in hand, so that new producers can start while no controller is active.
const BLOCKS: usize = 2;

#[derive(Default)]
pub struct ProducerIds {
    blocks: Mutex<VecDeque<Range<i64>>>,
    wanted: Notify,
    supplied: Notify,
}

impl ProducerIds {
    /// None if they have run out and no controller answers.
    pub async fn next(&self) -> Option<i64> {
        let supplied = self.supplied.notified();
        if let Some(id) = self.take() {
            return Some(id);
        }
        timeout(Duration::from_secs(2), supplied).await.ok()?;
        self.take()
    }

    fn take(&self) -> Option<i64> {
        let mut blocks = self.blocks.lock();
        let id = blocks.front_mut()?.next();
        if blocks.pop_front_if(|block| block.is_empty()).is_some() {
            self.wanted.notify_one();
        }
        id
    }

    pub async fn keep_supplied(&self, controller: &ControllerLink) {
        loop {
            if self.blocks.lock().len() >= BLOCKS {
                self.wanted.notified().await;
            } else if let Ok(Outcome::ProducerIds(block)) = controller.command(Command::AllocateProducerIds).await {
                self.blocks.lock().push_back(block);
                self.supplied.notify_waiters();
            } else {
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
