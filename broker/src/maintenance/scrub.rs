//! Reading every log back, slowly and for ever, to find damage while other copies are still sound.

use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_protocol::Offset;

use super::{Interrupted, Periodic, VolumeContext, complete};
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const STEP_BYTES: u64 = 1 << 20;
/// What a step costs at least, however little it reads. It keeps a broker of many small logs idle.
const SEEK_BYTES: u64 = 512 << 10;
const REST_BETWEEN_PASSES: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Scrub {
    /// The replicas left in this pass. The last is being read.
    left: Vec<Weak<Partition>>,
    from: Offset,
    /// Where that replica ended when its turn began, so that a fast producer cannot keep the scrub there.
    upto: Option<Offset>,
    spent_bytes: u64,
}

impl Periodic for Scrub {
    fn interval(&self, view: &View) -> Duration {
        match view.config.scrub_rate {
            rate if rate == 0 || self.left.is_empty() => REST_BETWEEN_PASSES,
            rate => Duration::from_secs_f64(self.spent_bytes as f64 / rate as f64),
        }
    }

    async fn round(&mut self, context: &VolumeContext) {
        if context.view().config.scrub_rate == 0 {
            return;
        }
        if self.left.is_empty() {
            self.left = context.partitions().iter().map(Arc::downgrade).collect();
            // A broker that restarts more often than a pass takes must not always begin with the same logs.
            fastrand::Rng::with_seed(context.shared.platform.random() as u64).shuffle(&mut self.left);
        }
        self.spent_bytes = 0;
        while self.spent_bytes < STEP_BYTES
            && let Some(current) = self.left.last()
        {
            let partition = current.upgrade().filter(|partition| context.holds(partition));
            let more = match partition {
                Some(one) => context.check("scrub a log", &one, self.step(&one).await),
                None => None,
            };
            if more != Some(true) {
                self.left.pop();
                (self.from, self.upto) = (Offset(0), None);
            }
        }
    }
}

impl Scrub {
    /// Returns whether there is more to read.
    async fn step(&mut self, partition: &Arc<Partition>) -> Result<bool, Interrupted> {
        let (upto, job) = {
            let state = partition.lock()?;
            let Some(job) = state.log.scrub(self.from, STEP_BYTES) else { return Ok(false) };
            self.spent_bytes += state.log.bytes().clamp(SEEK_BYTES, STEP_BYTES);
            (*self.upto.get_or_insert(state.log.end()), job)
        };
        match complete(partition, job).await {
            Err(Interrupted::Log(paceline_log::LogError::Stale)) => {}
            outcome => self.from = outcome?,
        }
        Ok(self.from < upto)
    }
}
