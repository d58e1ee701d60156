//! The steps by which one partition's roles change.

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Brokers, Partition, Replica};

/// Changes to a partition that is being decided. [`Roles::settle`] ends each run of them.
pub(crate) trait Roles {
    /// Whether `broker` is known to hold everything committed.
    fn is_complete_on(&self, broker: BrokerId) -> bool;
    /// Whether min ISR would hold without one member.
    fn can_spare_one(&self) -> bool;
    /// The replicas that it has once any move has ended.
    fn destination(&self) -> Brokers;
    /// The replicas that it has without those that a move is adding.
    fn origin(&self) -> Brokers;
    fn edit_replica(&mut self, broker: BrokerId, edit: impl FnOnce(&mut Replica));
    fn join_isr(&mut self, broker: BrokerId);
    /// Takes out a member whose log is intact.
    fn leave_isr(&mut self, broker: BrokerId);
    /// Takes out a replica that may have lost records.
    fn disqualify(&mut self, broker: BrokerId);
    /// Keeps these replicas only, in this order.
    fn keep_replicas(&mut self, brokers: &[BrokerId]);
    /// Derives what follows from the changes since `old`.
    fn settle(&mut self, old: &Partition);
}

impl Roles for Partition {
    fn is_complete_on(&self, broker: BrokerId) -> bool {
        self.isr.contains(&broker) || self.elr.contains(&broker)
    }

    fn can_spare_one(&self) -> bool {
        self.isr.len() > usize::from(self.min_isr)
    }

    fn destination(&self) -> Brokers {
        self.movement.as_ref().map_or_else(|| self.brokers().collect(), |movement| movement.target.clone())
    }

    fn origin(&self) -> Brokers {
        self.movement.as_ref().map_or_else(|| self.brokers().collect(), |movement| movement.original.clone())
    }

    fn edit_replica(&mut self, broker: BrokerId, edit: impl FnOnce(&mut Replica)) {
        if let Some(replica) = self.replicas.iter_mut().find(|replica| replica.broker == broker) {
            edit(replica);
        }
    }

    fn join_isr(&mut self, broker: BrokerId) {
        if self.isr.contains(&broker) {
            return;
        }
        self.isr.push(broker);
        self.elr.retain(|member| *member != broker);
        self.edit_replica(broker, |replica| replica.refilling = false);
        if let Some(movement) = &mut self.movement
            && !movement.original.contains(&broker)
            && !movement.joined.contains(&broker)
        {
            movement.joined.push(broker);
        }
    }

    fn leave_isr(&mut self, broker: BrokerId) {
        if self.isr.contains(&broker) {
            self.disqualify(broker);
            self.elr.push(broker);
        }
    }

    fn disqualify(&mut self, broker: BrokerId) {
        self.isr.retain(|member| *member != broker);
        self.elr.retain(|member| *member != broker);
        self.leader.take_if(|leader| *leader == broker);
    }

    fn keep_replicas(&mut self, brokers: &[BrokerId]) {
        for dropped in Brokers::from_iter(self.brokers().filter(|broker| !brokers.contains(broker))) {
            self.disqualify(dropped);
        }
        self.replicas = brokers.iter().filter_map(|broker| self.replica(*broker).copied()).collect();
    }

    fn settle(&mut self, old: &Partition) {
        // Only a high watermark that stands still keeps a replica outside the ISR complete.
        if !self.is_under_min_isr() || self.min_isr != old.min_isr {
            self.elr.clear();
        }
        let dropped = old.brokers().filter(|broker| self.replica(*broker).is_none()).count();
        let before = usize::from(old.fewest_copies.unwrap_or(old.min_isr));
        let copies = before.saturating_sub(dropped).max(self.isr.len() + self.elr.len()).max(1);
        self.fewest_copies = u16::try_from(copies).ok().filter(|copies| *copies < self.min_isr);
        let order = Brokers::from_iter(self.brokers());
        self.isr.sort_by_key(|member| order.iter().position(|broker| broker == member));
    }
}

pub(crate) fn min_isr(configured: u16, replicas: usize) -> u16 {
    configured.min(u16::try_from(replicas).unwrap_or(u16::MAX))
}
