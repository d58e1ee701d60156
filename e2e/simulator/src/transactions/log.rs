//! A replicated log, as replication promises it: whoever is elected holds what is committed, and perhaps more.

use paceline_protocol::LeaderEpoch;

use super::Env;

const REMEMBERED_LEADERS: usize = 3;

/// One leader's copy, and what it keeps beside it.
pub struct Replica<T, S> {
    pub epoch: LeaderEpoch,
    pub entries: Vec<(LeaderEpoch, T)>,
    pub high_watermark: usize,
    epoch_start: usize,
    /// False once it has heard that it was deposed.
    pub is_running: bool,
    pub state: S,
}

impl<T, S> Replica<T, S> {
    pub fn append(&mut self, entry: T) {
        self.entries.push((self.epoch, entry));
    }
}

pub struct Log<T, S> {
    pub leader: Replica<T, S>,
    deposed: Vec<Replica<T, S>>,
    pub committed: Vec<(LeaderEpoch, T)>,
    /// No power cut takes an entry below this.
    pub synced: usize,
}

impl<T: Clone + PartialEq, S> Log<T, S> {
    pub fn new(state: S) -> Self {
        let (epoch, entries) = (LeaderEpoch(0), Vec::new());
        let leader = Replica { epoch, entries, high_watermark: 0, epoch_start: 0, is_running: true, state };
        Self { leader, deposed: Vec::new(), committed: Vec::new(), synced: 0 }
    }

    /// Everyone who believes that they lead.
    pub fn running(&mut self) -> impl Iterator<Item = &mut Replica<T, S>> {
        self.deposed.iter_mut().chain([&mut self.leader]).filter(|replica| replica.is_running)
    }

    pub fn leader_in(&mut self, epoch: LeaderEpoch) -> Option<&mut Replica<T, S>> {
        self.running().find(|replica| replica.epoch == epoch)
    }

    /// The epoch that someone else takes for the current one.
    pub fn believed_epoch(&self, env: &mut Env) -> LeaderEpoch {
        LeaderEpoch(self.leader.epoch.0 - i32::from(env.fault(5)))
    }

    pub fn replicate(&mut self, env: &mut Env) {
        self.deposed.iter_mut().for_each(|replica| replica.is_running &= !env.one_in(30));
        let leader = &mut self.leader;
        if !env.fault(2) {
            let end = env.rng.usize(leader.high_watermark.max(leader.epoch_start)..=leader.entries.len());
            self.committed.extend_from_slice(&leader.entries[self.committed.len()..end]);
            leader.high_watermark = end;
        }
    }

    pub fn elect(&mut self, env: &mut Env, state: S) {
        let complete = self.deposed.iter().filter(|replica| replica.entries.starts_with(&self.committed));
        let source = env.rng.choice(Vec::from_iter(complete.chain([&self.leader]))).unwrap_or(&self.leader);
        let entries = source.entries[..env.rng.usize(self.committed.len()..=source.entries.len())].to_vec();
        let high_watermark = self.committed.len().saturating_sub(env.rng.usize(..4));
        let (epoch, epoch_start) = (self.leader.epoch.next(), entries.len());
        let leader = Replica { epoch, entries, high_watermark, epoch_start, is_running: true, state };
        self.deposed.push(std::mem::replace(&mut self.leader, leader));
        self.deposed.drain(..self.deposed.len().saturating_sub(REMEMBERED_LEADERS));
    }

    /// Every replica loses power, and some committed entries with it.
    pub fn lose_tail(&mut self, env: &mut Env, state: S) {
        self.committed.truncate(self.committed.len().saturating_sub(env.rng.usize(1..12)).max(self.synced));
        self.leader.entries.clone_from(&self.committed);
        self.deposed.clear();
        self.elect(env, state);
        self.deposed.clear();
    }
}
