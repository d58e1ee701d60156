//! A classic group's members, with the totals that spare each request a look at all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use paceline_protocol::Moment;

use super::group::Member;

/// Reads as a map by member ID.
#[derive(Debug, Default)]
pub(super) struct Members {
    all: BTreeMap<String, Member>,
    bytes: usize,
    /// By protocol, how many support it.
    supporters: BTreeMap<String, usize>,
    waits: Waits,
}

#[derive(Debug, Default)]
struct Waits {
    joining: usize,
    syncing: usize,
    /// No member's deadline is earlier.
    earliest: Option<Moment>,
}

/// One member, to change anything in but its names and protocols.
pub(super) struct MemberMut<'a> {
    member: &'a mut Member,
    waits: &'a mut Waits,
}

impl Waits {
    fn add(&mut self, member: &Member) {
        self.joining += usize::from(member.joining.is_some());
        self.syncing += usize::from(member.syncing.is_some());
        self.earliest = self.earliest.into_iter().chain(member.deadline()).min();
    }

    fn subtract(&mut self, member: &Member) {
        self.joining -= usize::from(member.joining.is_some());
        self.syncing -= usize::from(member.syncing.is_some());
    }
}

fn protocols(member: &Member) -> BTreeSet<&String> {
    member.protocols.iter().map(|(name, _)| name).collect()
}

impl Members {
    pub fn insert(&mut self, id: String, member: Member) {
        self.remove(&id);
        self.bytes += member.bytes();
        protocols(&member).into_iter().for_each(|name| *self.supporters.entry(name.clone()).or_default() += 1);
        self.waits.add(&member);
        self.all.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.all.remove(id)?;
        self.bytes -= member.bytes();
        for name in protocols(&member) {
            let left = self.supporters.remove_entry(name).filter(|(_, count)| *count > 1);
            self.supporters.extend(left.map(|(name, count)| (name, count - 1)));
        }
        self.waits.subtract(&member);
        Some(member)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<MemberMut<'_>> {
        let member = self.all.get_mut(id)?;
        self.waits.subtract(member);
        Some(MemberMut { member, waits: &mut self.waits })
    }

    /// As [`Self::get_mut`] for each. It also makes [`Self::earliest_deadline`] exact.
    pub fn update_all(&mut self, mut update: impl FnMut(&String, &mut Member)) {
        self.waits = Waits::default();
        for (id, member) in &mut self.all {
            update(id, member);
            self.waits.add(member);
        }
    }

    /// Without their assignments.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn supporters(&self, protocol: &str) -> usize {
        self.supporters.get(protocol).copied().unwrap_or(0)
    }

    /// How many have a JoinGroup that waits.
    pub fn joining(&self) -> usize {
        self.waits.joining
    }

    /// How many have a SyncGroup that waits.
    pub fn syncing(&self) -> usize {
        self.waits.syncing
    }

    /// It may be too early.
    pub fn earliest_deadline(&self) -> Option<Moment> {
        self.waits.earliest
    }
}

impl Deref for Members {
    type Target = BTreeMap<String, Member>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Deref for MemberMut<'_> {
    type Target = Member;

    fn deref(&self) -> &Member {
        self.member
    }
}

impl DerefMut for MemberMut<'_> {
    fn deref_mut(&mut self) -> &mut Member {
        self.member
    }
}

impl Drop for MemberMut<'_> {
    fn drop(&mut self) {
        self.waits.add(self.member);
    }
}
