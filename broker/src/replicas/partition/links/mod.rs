//! One partition's ends of its links. They live under its lock.

mod queue;
mod shared;
pub mod throttle;

use std::sync::Arc;

use paceline_log::Slice;
use paceline_protocol::{BrokerId, Offset};
use paceline_replica::{Context, Replica, Stamp};
use tokio::sync::OwnedSemaphorePermit;

use super::Partition;
use queue::Priority;
pub use queue::Queue;
pub use shared::{Downstream, Membership, Upstream};
use throttle::Lease;

/// The throttles that apply to one partition on this broker, while the follower is outside the ISR.
#[derive(Default)]
pub struct Limits {
    pub inbound: Option<Arc<Lease>>,
    /// Each throttled follower, the lowest rate that applies to it, and the throttle at this end if there is one.
    pub outbound: Vec<(BrokerId, u64, Option<Arc<Lease>>)>,
}

#[derive(Default)]
pub struct Links {
    pub leader: Option<LeaderEnd>,
    pub followers: Vec<FollowerEnd>,
    pub limits: Limits,
}

/// Towards the leader.
pub struct LeaderEnd {
    pub link: Membership,
    pub queued: bool,
    /// Runs that the throttle has yet to pay for. The leader hears nothing until it has.
    pub unpaid: u32,
}

/// Towards one follower.
pub struct FollowerEnd {
    pub link: Arc<Downstream>,
    pub queued: Option<Priority>,
    pub run: Run,
}

/// The next batches for one follower, if they were not at hand.
pub enum Run {
    None,
    Preparing { throttled: bool },
    Ready(Box<Prepared>),
}

pub struct Prepared {
    pub stamp: Stamp,
    pub from: Offset,
    pub slice: Slice,
    /// Bounds the files that are held open.
    pub _turn: OwnedSemaphorePermit,
}

impl Run {
    /// A follower that commits have begun to wait for does not wait for its throttle.
    pub fn blocks(&self, awaited: bool) -> bool {
        matches!(self, Run::Preparing { throttled } if !(awaited && *throttled))
    }
}

impl Links {
    pub fn assign(
        &mut self,
        replica: &Replica,
        new_epoch: bool,
        limits: Limits,
        join: impl FnOnce(BrokerId) -> Membership,
    ) {
        self.limits = limits;
        if new_epoch {
            self.followers.clear();
        }
        if self.leader.as_ref().map(|end| end.link.leader()) != replica.following() {
            let link = replica.following().map(join);
            self.leader = link.map(|link| LeaderEnd { link, queued: false, unpaid: 0 });
        }
    }

    pub fn is_waiting_to_report(&self) -> bool {
        self.leader.as_ref().is_some_and(|end| end.queued)
    }

    pub fn follower(&mut self, link: &Arc<Downstream>) -> Option<&mut FollowerEnd> {
        self.followers.iter_mut().find(|end| Arc::ptr_eq(&end.link, link))
    }

    /// Makes `link` the only one to its follower.
    pub fn attach(&mut self, link: &Arc<Downstream>) {
        if self.follower(link).is_none() {
            self.followers.retain(|end| end.link.origin.broker != link.origin.broker);
            self.followers.reserve_exact(1);
            self.followers.push(FollowerEnd { link: link.clone(), queued: None, run: Run::None });
        }
    }

    /// Queues the partition on each link that it has something for.
    pub fn wake(&mut self, partition: &Arc<Partition>, replica: &Replica, context: Context<'_>) {
        if let Some(end) = &mut self.leader
            && !end.queued
            && (end.unpaid == 0 || replica.serves_reads())
            && replica.has_report(context)
        {
            end.queued = true;
            end.link.queue().push(partition, Priority::Urgent);
        }
        for end in &mut self.followers {
            let follower = end.link.origin.broker;
            let awaited = replica.awaits(follower);
            let priority = if awaited { Priority::Urgent } else { Priority::Background };
            if end.queued < Some(priority) && !end.run.blocks(awaited) && replica.poll_send(context, follower).is_some()
            {
                end.queued = Some(priority);
                end.link.queue.push(partition, priority);
            }
        }
    }
}
