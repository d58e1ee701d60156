//! Evens out a count, of replicas or of preferred leaderships, over the brokers.
//!
//! One unit at a time goes from the fullest broker to the emptiest that can take it, so nothing moves that need
//! not. Where no two brokers can swap directly, a chain of them passes a unit along. It ends when no chain leads
//! to a broker with at least two fewer, which depends on the layout alone, so a second run changes nothing.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::layout::{HostIndex, Layout};

/// How many of a broker's partitions are compared to pick one, once any will do.
const SAMPLE: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Replica,
    Leadership,
}

pub(super) fn level(layout: &mut Layout, unit: Unit) {
    let width = layout.hosts.len();
    let mut held = vec![Vec::new(); width];
    let runs = layout.ids.chunk_by(|one, next| one.topic == next.topic).enumerate();
    let topics: Vec<_> = runs.flat_map(|(topic, partitions)| partitions.iter().map(move |_| topic)).collect();
    let mut shares = vec![0; topics.last().map_or(0, |last| last + 1) * width];
    for (index, entry) in layout.entries.iter().enumerate() {
        entry.hosts().take(if unit == Unit::Leadership { 1 } else { usize::MAX }).for_each(|at| held[at].push(index));
    }
    for (host, entries) in held.iter().enumerate() {
        entries.iter().for_each(|entry| shares[topics[*entry] * width + host] += 1);
    }
    let allowed = layout.allowed();
    let mut leveller =
        Leveller { layout, unit, allowed, held, topics, shares, cursors: vec![0; width], blocked: Vec::new() };
    loop {
        let before = leveller.unevenness();
        leveller.blocked = vec![false; width * width];
        leveller.trade_directly();
        while let Some(chain) = leveller.find_chain() {
            // From the far end, so that each link hands on a unit that it already had.
            let _ = chain.windows(2).all(|link| leveller.pass(link[1], link[0]));
        }
        if leveller.unevenness() >= before {
            return;
        }
    }
}

struct Leveller<'a> {
    layout: &'a mut Layout,
    unit: Unit,
    allowed: Vec<HostIndex>,
    /// By host: the entries that it has a unit of.
    held: Vec<Vec<usize>>,
    /// By entry: its topic's number.
    topics: Vec<usize>,
    /// By topic, then host: the units held.
    shares: Vec<u32>,
    /// By host: where the last search of `held` ended.
    cursors: Vec<usize>,
    /// By giver, then taker: a search has found nothing in this round.
    blocked: Vec<bool>,
}

impl Leveller<'_> {
    fn load(&self, host: HostIndex) -> u32 {
        let host = &self.layout.hosts[host];
        if self.unit == Unit::Replica { host.replicas } else { host.leaders }
    }

    fn order(&self, host: HostIndex) -> (u32, u32, u64) {
        (self.load(host), self.layout.hosts[host].other_replicas, self.layout.hosts[host].bytes)
    }

    fn unevenness(&self) -> u64 {
        self.allowed.iter().map(|host| u64::from(self.load(*host)).pow(2)).sum()
    }

    fn is_blocked(&self, from: HostIndex, to: HostIndex) -> bool {
        self.blocked[from * self.held.len() + to]
    }

    fn trade_directly(&mut self) {
        let mut givers = self.allowed.clone();
        while let Some(position) = (0..givers.len()).max_by_key(|position| self.order(givers[*position])) {
            let from = givers[position];
            let takers = self.allowed.iter().copied().filter(|to| !self.is_blocked(from, *to));
            match takers.min_by_key(|to| self.order(*to)).filter(|to| self.load(*to) + 2 <= self.load(from)) {
                Some(to) => drop(self.pass(from, to)),
                None => drop(givers.remove(position)),
            }
        }
    }

    /// The shortest chain from a broker to one with at least two fewer, the taker first.
    fn find_chain(&mut self) -> Option<Vec<HostIndex>> {
        let mut hosts = self.allowed.clone();
        hosts.sort_by_key(|host| Reverse(self.order(*host)));
        let least = self.load(*hosts.last()?);
        // What a fuller broker reaches in vain is of no use to an emptier one, so one record of visits serves all.
        let mut reached_from = vec![None; self.held.len()];
        for &source in &hosts {
            if self.load(source) < least + 2 || reached_from[source].is_some() {
                continue;
            }
            reached_from[source] = Some(source);
            let mut queue = VecDeque::from([source]);
            while let Some(from) = queue.pop_front() {
                for &to in hosts.iter().rev() {
                    if reached_from[to].is_some() || self.is_blocked(from, to) || self.pick(from, to).is_none() {
                        continue;
                    }
                    reached_from[to] = Some(from);
                    if self.load(to) + 2 <= self.load(source) {
                        let back = |host: &HostIndex| reached_from[*host].filter(|_| *host != source);
                        return Some(std::iter::successors(Some(to), back).collect());
                    }
                    queue.push_back(to);
                }
            }
        }
        None
    }

    fn pass(&mut self, from: HostIndex, to: HostIndex) -> bool {
        let Some(position) = self.pick(from, to) else { return false };
        let entry = self.held[from].swap_remove(position);
        self.held[to].push(entry);
        let topic = self.topics[entry] * self.held.len();
        self.shares[topic + from] -= 1;
        self.shares[topic + to] += 1;
        match self.unit {
            Unit::Replica => self.layout.shift(entry, from, to),
            Unit::Leadership => self.layout.prefer(entry, to),
        }
        true
    }

    /// A position in `held[from]` whose unit `to` can take.
    fn pick(&mut self, from: HostIndex, to: HostIndex) -> Option<usize> {
        let (giver, taker) = (&self.layout.hosts[from], &self.layout.hosts[to]);
        // Replicas of this size would even out the bytes along with the count.
        let ideal = giver.bytes.saturating_sub(taker.bytes) / u64::from(giver.replicas.abs_diff(taker.replicas).max(1));
        let length = self.held[from].len();
        let start = self.cursors[from].min(length);
        let mut best = None;
        for (searched, position) in (start..length).chain(0..start).enumerate() {
            if searched >= SAMPLE && best.is_some() {
                self.cursors[from] = position;
                break;
            }
            let index = self.held[from][position];
            let entry = &self.layout.entries[index];
            // Undoing or redirecting a move that is planned already costs nothing more.
            let (novelty, misfit) = match self.unit {
                Unit::Replica if self.layout.may_shift(index, from, to) => {
                    (u8::from(entry.began_on(from)) + u8::from(!entry.began_on(to)), entry.bytes.abs_diff(ideal))
                }
                Unit::Leadership if entry.is_on(to) => (
                    u8::from(entry.began_led_by(from)) + u8::from(!entry.began_led_by(to)),
                    u64::from(entry.began_on(to)),
                ),
                _ => continue,
            };
            // A topic that moved whole would gain nothing from the brokers that it left.
            let topic = self.topics[index] * self.held.len();
            let crowding = (self.shares[topic + to] + 2).saturating_sub(self.shares[topic + from]);
            let cost = (novelty, crowding, misfit);
            if best.is_none_or(|(lowest, _)| cost < lowest) {
                best = Some((cost, position));
            }
        }
        self.blocked[from * self.held.len() + to] = best.is_none();
        best.map(|(_, position)| position)
    }
}
