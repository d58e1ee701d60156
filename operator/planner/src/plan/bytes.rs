//! Evens out bytes over the brokers, by swaps that keep their counts of replicas even.
//!
//! Sizes change all the time, so brokers that are close count as even. Otherwise no plan would ever be empty.

use std::cmp::Reverse;

use super::layout::{HostIndex, Layout};

/// Two brokers are even if they differ by no more than the mean divided by this.
const TOLERANCE_DIVISOR: u64 = 10;

/// A smaller difference is never worth a move.
const LEAST_GAP: u64 = 1 << 20;

pub(super) fn even_out(layout: &mut Layout) {
    let mut hosts = layout.allowed();
    let total = hosts.iter().fold(0u64, |total, host| total.saturating_add(layout.hosts[*host].bytes));
    let mean = total / (hosts.len() as u64).max(1);
    let mut held = vec![Vec::new(); layout.hosts.len()];
    for (index, entry) in layout.entries.iter().enumerate() {
        entry.hosts().for_each(|host| held[host].push((entry.bytes, index)));
    }
    held.iter_mut().for_each(|entries| entries.sort_unstable());
    let mut balancer = ByteBalancer { layout, held, mean, tolerance: (mean / TOLERANCE_DIVISOR).max(LEAST_GAP) };
    let mut swapped = true;
    while std::mem::take(&mut swapped) {
        hosts.sort_by_key(|host| Reverse(balancer.layout.hosts[*host].bytes));
        for (position, &heavy) in hosts.iter().enumerate() {
            for &light in hosts[position + 1..].iter().rev() {
                swapped |= balancer.swap(heavy, light);
            }
        }
    }
}

struct ByteBalancer<'a> {
    layout: &'a mut Layout,
    /// By host: the size and index of its entries, the smallest first.
    held: Vec<Vec<(u64, usize)>>,
    mean: u64,
    tolerance: u64,
}

impl ByteBalancer<'_> {
    fn gap(&self, heavy: HostIndex, light: HostIndex) -> u64 {
        self.layout.hosts[heavy].bytes.saturating_sub(self.layout.hosts[light].bytes)
    }

    /// Sends large replicas from `heavy` to `light`, and small ones back. Returns whether any went.
    fn swap(&mut self, heavy: HostIndex, light: HostIndex) -> bool {
        if self.gap(heavy, light) <= self.tolerance {
            return false;
        }
        let movable = |from: HostIndex, to| -> Vec<_> {
            self.held[from].iter().copied().filter(|(_, entry)| self.layout.may_shift(*entry, from, to)).collect()
        };
        let offers = movable(heavy, light);
        if offers.is_empty() {
            return false;
        }
        let mut returns = movable(light, heavy);
        let mut swapped = false;
        for &(size, offer) in offers.iter().rev() {
            let gap = self.gap(heavy, light);
            let (giver, taker) = (&self.layout.hosts[heavy], &self.layout.hosts[light]);
            // Going past the mean would only leave more for other brokers to swap back.
            if gap <= self.tolerance || (swapped && (giver.bytes <= self.mean || taker.bytes >= self.mean)) {
                break;
            }
            // A swap must narrow the gap, and by enough to be worth its copying.
            let smallest_return = size.saturating_sub(gap - gap / 4);
            let position = returns.partition_point(|(back, _)| *back < smallest_return);
            if smallest_return == 0 && size > 0 && giver.replicas > taker.replicas {
                self.shift((size, offer), heavy, light);
            } else if returns.get(position).is_some_and(|(back, _)| *back < size - size / 10) {
                self.shift((size, offer), heavy, light);
                self.shift(returns.remove(position), light, heavy);
            } else {
                continue;
            }
            swapped = true;
        }
        swapped
    }

    fn shift(&mut self, entry: (u64, usize), from: HostIndex, to: HostIndex) {
        self.layout.shift(entry.1, from, to);
        if let Ok(position) = self.held[from].binary_search(&entry) {
            self.held[from].remove(position);
        }
        let position = self.held[to].partition_point(|other| *other < entry);
        self.held[to].insert(position, entry);
    }
}
