//! Kubernetes' part: the store's writes, the Lease, and the standby's offers.

use std::collections::BTreeMap;

use paceline_controller::{Candidate, Commit, CommitResult, Phase};

use crate::cluster::checkers::Note;
use crate::cluster::env::{Event, Node, broker_id};
use crate::cluster::operator::Operator;
use crate::cluster::world::World;

const SLOW_WRITE_MS: u64 = 3000;

impl World {
    /// A write that times out may take effect before that, long after, or never.
    pub fn begin_write(&mut self, operator: usize, term: u64, commit: Commit) {
        let Some(writer) = self.operators[operator].as_ref().filter(|writer| writer.term == term) else { return };
        let (env, store, mut expected) = (&mut self.env, &self.store, writer.revision);
        let answer = |result| Event::StoreAnswer { operator, term, revision: 0, result };
        if matches!(commit, Commit::CatchUp { .. }) {
            if store.down || !commit.may_replace(store.version()) {
                return env.within(10, answer(if store.down { CommitResult::Unknown } else { CommitResult::Conflict }));
            }
            expected = store.revision;
        }
        let answered = !env.by_chance(env.scenario.store_timeouts, 100);
        if !answered {
            env.count("store writes with unknown outcome");
            env.within(700, answer(CommitResult::Unknown));
        }
        if answered || env.rng.bool() {
            let longest = if store.slow {
                SLOW_WRITE_MS
            } else if answered {
                10
            } else {
                1500
            };
            env.within(longest, Event::StoreWrite { operator, term, commit, expected, answered });
        }
    }

    /// The operator that commands go to.
    pub fn lease_holder(&self) -> usize {
        let rank = |index: &usize| self.operators[*index].as_ref().map(|it| (it.retire_at.is_none(), it.term));
        (0..2).max_by_key(rank).unwrap_or_default()
    }

    pub fn stop_operator(&mut self, index: usize) {
        if let Some(operator) = self.operators[index].take() {
            operator.stop(&mut self.env);
        }
    }

    /// While the store is down, nobody can take the Lease.
    pub fn keep_lease(&mut self) {
        for index in 0..2 {
            let Some(operator) = self.operators[index].as_ref().filter(|it| it.frozen.is_none()) else { continue };
            let is_retired = !self.store.down && operator.retire_at.is_some_and(|at| at <= self.env.now);
            if is_retired || operator.controller.phase() == Phase::Deposed {
                self.stop_operator(index);
            }
        }
        let next = self.env.rng.usize(..2);
        let vacant = self.operators.iter().flatten().all(|operator| operator.retire_at.is_some());
        if vacant && self.operators[next].is_none() && !self.store.down {
            self.candidates[next] = None;
            self.operators[next] = Some(Operator::start(&mut self.env, next, &self.store, &self.policy, None));
        }
        let holder = self.operators[self.lease_holder()].as_ref().filter(|operator| operator.is_active());
        if holder.and_then(|it| it.controller.metadata()).is_some_and(|state| state.cluster.policy != self.policy) {
            self.configure();
        }
    }

    /// A replica that runs no controller asks the brokers. It can start, and its offer be read, only through the store.
    pub fn stand_by(&mut self) {
        let mut offer = None;
        for index in 0..if self.env.scenario.has_standby { 2 } else { 0 } {
            let may_start = self.operators[index].is_none() && !self.store.down;
            let new = may_start.then(|| Candidate::new(self.env.unique()));
            let Some(candidate) = self.candidates[index].take().or(new) else { continue };
            let me = Node::Operator(index);
            let answers = BTreeMap::from_iter(self.machines.iter().filter_map(|machine| {
                machine.enter(&self.env);
                let is_silent = self.cuts.is_cut(me, machine.node())
                    || self.cuts.is_cut(machine.node(), me)
                    || self.env.executor.is_frozen(machine.node());
                Some((
                    broker_id(machine.index),
                    machine.process.as_ref().filter(|_| !is_silent)?.broker.voter_status()?,
                ))
            }));
            match candidate.review(&answers, !self.store.down) {
                Ok(candidate) => offer = offer.or(Some(self.candidates[index].insert(candidate).offer())),
                Err(reservation) => {
                    let is_calm = self.calm_from.is_some_and(|from| self.env.now >= from);
                    if is_calm && self.operators[1 - index].as_ref().is_some_and(Operator::is_active) {
                        self.env.notes.push(Note::NeedlessTakeover);
                    }
                    let operator = Operator::start(&mut self.env, index, &self.store, &self.policy, Some(reservation));
                    self.operators[index] = Some(operator);
                }
            }
        }
        let running = self.operators.iter_mut().flatten().filter(|it| it.frozen.is_none() && !self.store.down);
        running.for_each(|operator| operator.controller.handle_offer(offer, self.env.now));
    }
}
