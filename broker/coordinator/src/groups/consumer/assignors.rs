//! The two ways to share partitions among members. Each gives every partition to one subscriber of its topic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use paceline_protocol::TopicId;

use super::{Partition, Partitions};

/// Their names. The first is the default.
pub(super) const ASSIGNORS: [&str; 2] = ["uniform", "range"];

/// Where subscriptions differ, one member's gift can make room for another's. The passes that this needs are few.
const MOST_PASSES: usize = 10;

/// What is to be shared of one topic.
pub(super) struct Demand {
    pub partitions: i32,
    /// Positions in the list of members, ascending.
    pub subscribers: Vec<usize>,
}

type Demands = BTreeMap<TopicId, Demand>;

/// Consecutive partitions of each topic, so that a member reads the same ones of topics with equal sizes.
pub(super) fn range(demands: &Demands, members: usize) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members];
    for (&topic, Demand { partitions, subscribers }) in demands {
        let mut left = 0..*partitions;
        for (served, &member) in subscribers.iter().enumerate() {
            let share = left.len().div_ceil(subscribers.len() - served);
            targets[member].extend(left.by_ref().take(share).map(|index| (topic, index)));
        }
    }
    targets
}

/// Equal numbers of partitions as far as subscriptions allow, with as few taken from `previous` as that needs.
pub(super) fn uniform(demands: &Demands, previous: &[&Partitions]) -> Vec<Partitions> {
    let mut placed = Partitions::new();
    let mut targets = Vec::from_iter(previous.iter().enumerate().map(|(member, previous)| {
        let stays = |(topic, index): &Partition| {
            demands.get(topic).is_some_and(|demand| *index < demand.partitions && demand.includes(member))
        };
        Partitions::from_iter(
            previous.iter().copied().filter(|partition| stays(partition) && placed.insert(*partition)),
        )
    }));
    let mut scarcest_first = Vec::from_iter(demands);
    scarcest_first.sort_by_key(|(_, demand)| demand.subscribers.len());
    for (&topic, demand) in scarcest_first {
        let load = |&member: &usize| Reverse((targets[member].len(), member));
        let mut loads = BinaryHeap::from_iter(demand.subscribers.iter().map(load));
        for partition in (0..demand.partitions).map(|index| (topic, index)).filter(|it| !placed.contains(it)) {
            let Some(Reverse((load, member))) = loads.pop() else { break };
            targets[member].insert(partition);
            loads.push(Reverse((load + 1, member)));
        }
    }
    for _ in 0..MOST_PASSES {
        if !level(demands, &mut targets) {
            break;
        }
    }
    targets
}

/// Moves partitions from the members with the most to those with at least two fewer. Returns whether any moved.
fn level(demands: &Demands, targets: &mut [Partitions]) -> bool {
    let mut loads = BTreeSet::from_iter(targets.iter().map(Partitions::len).zip(0..));
    // No giver receives in the same pass, so a member that could take nothing from it need not be asked again.
    let mut last_takers = vec![(0, 0); targets.len()];
    let mut has_moved = false;
    while let Some((most, giver)) = loads.pop_last() {
        let mut takers = loads.range(last_takers[giver]..).take_while(|(load, _)| load + 1 < most);
        let gift = takers.find_map(|&(load, taker)| Some((load, taker, readable(demands, &targets[giver], taker)?)));
        let Some((load, taker, partition)) = gift else { continue };
        targets[giver].remove(&partition);
        targets[taker].insert(partition);
        loads.remove(&(load, taker));
        last_takers[giver] = (load, taker);
        loads.extend([(load + 1, taker), (most - 1, giver)]);
        has_moved = true;
    }
    has_moved
}

/// One of `partitions` whose topic `member` subscribes to.
fn readable(demands: &Demands, partitions: &Partitions, member: usize) -> Option<Partition> {
    let last_of_each_topic =
        std::iter::successors(partitions.last(), |last| partitions.range(..(last.0, 0)).next_back());
    last_of_each_topic.copied().find(|(topic, _)| demands.get(topic).is_some_and(|demand| demand.includes(member)))
}

impl Demand {
    fn includes(&self, member: usize) -> bool {
        self.subscribers.binary_search(&member).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demands(topics: &[(i32, &[usize])]) -> Demands {
        let demand =
            |&(partitions, subscribers): &(i32, &[usize])| Demand { partitions, subscribers: subscribers.into() };
        (1..).map(TopicId).zip(topics.iter().map(demand)).collect()
    }

    fn sizes(targets: &[Partitions]) -> Vec<usize> {
        targets.iter().map(Partitions::len).collect()
    }

    #[test]
    fn each_newcomer_takes_its_share_and_nothing_else_moves() {
        for partitions in 1..40 {
            let mut targets = Vec::new();
            for members in 1..12 {
                let all = Vec::from_iter(0..members);
                targets.push(Partitions::new());
                let next = uniform(&demands(&[(partitions, &all), (7, &all)]), &Vec::from_iter(&targets));
                let total = partitions as usize + 7;
                assert_eq!(next.iter().flatten().collect::<BTreeSet<_>>().len(), total);
                assert_eq!(next[members - 1].len(), total / members);
                assert!(next.iter().all(|target| target.len() <= total.div_ceil(members)));
                assert!(next.iter().zip(&targets).take(members - 1).all(|(next, before)| next.is_subset(before)));
                targets = next;
            }
        }
    }

    #[test]
    fn no_member_has_two_more_than_another_that_could_read_one_of_its_partitions() {
        let sets: [&[usize]; 7] = [&[0], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]];
        let mut targets = vec![Partitions::new(); 3];
        for choice in 0..7 * 7 * 7 {
            let demands = demands(&[(20, sets[choice % 7]), (4, sets[choice / 7 % 7]), (9, sets[choice / 49])]);
            targets = uniform(&demands, &Vec::from_iter(&targets));
            assert_eq!(
                (sizes(&targets).iter().sum(), targets.iter().flatten().collect::<BTreeSet<_>>().len()),
                (33, 33)
            );
            for (member, target) in targets.iter().enumerate() {
                for subscribers in target.iter().map(|(topic, _)| &demands[topic].subscribers) {
                    assert!(subscribers.contains(&member));
                    assert!(subscribers.iter().all(|&other| target.len() < targets[other].len() + 2), "{targets:?}");
                }
            }
        }
    }

    #[test]
    fn range_gives_a_member_the_same_partitions_of_equal_topics() {
        let targets = range(&demands(&[(5, &[0, 1]), (5, &[0, 1])]), 3);
        assert_eq!(sizes(&targets), [6, 4, 0]);
        assert_eq!(Vec::from_iter(targets[1].iter().map(|(_, index)| *index)), [3, 4, 3, 4]);
    }
}
