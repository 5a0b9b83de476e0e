//! Kafka's two assignors. Members and subscriptions are known here by number.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::subscriptions::Subscribed;
use crate::config::Assignor;
use crate::metadata::{PartitionId, TopicId};

/// Where members differ in their topics, one pass can unbalance what an earlier one balanced.
const BALANCING_PASSES_MAX: usize = 32;

/// A pass visits every subscriber of every pool. Only the first may take the total past this.
const BALANCING_VISITS_MAX: usize = 1 << 20;

pub struct Applicant<'a> {
    pub subscription: usize,
    /// Its last target.
    pub previous: &'a [PartitionId],
}

/// The topics that have the same subscribers, so that any of their partitions is as good as another.
struct Pool<'a> {
    subscriptions: &'a [usize],
    topics: Vec<(TopicId, i32)>,
    /// By member, in the order in which it got them.
    shares: BTreeMap<usize, Vec<PartitionId>>,
}

struct Problem<'a> {
    /// The members of each subscription, ascending.
    members_of: BTreeMap<usize, Vec<usize>>,
    pools: Vec<Pool<'a>>,
}

/// Gives every partition to one subscriber. Returns each member's partitions, sorted.
pub fn assign(
    assignor: Assignor,
    topics: &BTreeMap<TopicId, Subscribed>,
    members: &[Applicant<'_>],
) -> Vec<Vec<PartitionId>> {
    let mut problem = Problem::new(topics, members);
    match assignor {
        Assignor::Uniform => problem.uniform(members),
        Assignor::Range => problem.range(),
    }
    let mut targets = vec![Vec::new(); members.len()];
    for (member, mut share) in problem.pools.into_iter().flat_map(|pool| pool.shares) {
        targets[member].append(&mut share);
    }
    targets.iter_mut().for_each(|target| target.sort_unstable());
    targets
}

impl<'a> Problem<'a> {
    fn new(topics: &'a BTreeMap<TopicId, Subscribed>, members: &[Applicant<'_>]) -> Self {
        let mut members_of: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, member) in members.iter().enumerate() {
            members_of
                .entry(member.subscription)
                .or_default()
                .push(number);
        }
        let mut alike: BTreeMap<&[usize], Vec<_>> = BTreeMap::new();
        for (id, topic) in topics {
            let topics = alike.entry(&topic.subscriptions).or_default();
            topics.push((*id, topic.partitions));
        }
        let pools = alike.into_iter().map(|(subscriptions, topics)| Pool {
            subscriptions,
            topics,
            shares: BTreeMap::new(),
        });
        let mut pools: Vec<_> = pools.collect();
        // Those with the least choice go first.
        pools.sort_by_cached_key(|pool| pool.subscribers(&members_of).count());
        Self { members_of, pools }
    }

    /// Cuts each topic into runs, so that topics of equal size are cut alike.
    fn range(&mut self) {
        for pool in &mut self.pools {
            let mut subscribers: Vec<usize> = pool.subscribers(&self.members_of).collect();
            subscribers.sort_unstable();
            let count = subscribers.len();
            for &(topic, partitions) in &pool.topics {
                let (each, extra) = (partitions as usize / count, partitions as usize % count);
                let mut ids = (0..partitions).map(|index| PartitionId { topic, index });
                for (place, member) in subscribers.iter().enumerate().take(partitions as usize) {
                    let run = ids.by_ref().take(each + usize::from(place < extra));
                    pool.shares.entry(*member).or_default().extend(run);
                }
            }
        }
    }

    /// Evens out how many partitions the members have, and otherwise leaves each where it was.
    fn uniform(&mut self, members: &[Applicant<'_>]) {
        let mut loads = vec![0; members.len()];
        let mut is_taken = BTreeMap::new();
        for (number, pool) in self.pools.iter().enumerate() {
            for &(topic, partitions) in &pool.topics {
                is_taken.insert(topic, (number, vec![false; partitions as usize]));
            }
        }
        for (number, member) in members.iter().enumerate() {
            for id in member.previous {
                if let Some((pool, taken)) = is_taken.get_mut(&id.topic)
                    && let pool = &mut self.pools[*pool]
                    && pool
                        .subscriptions
                        .binary_search(&member.subscription)
                        .is_ok()
                    && let Some(taken @ false) = taken.get_mut(id.index as usize)
                {
                    *taken = true;
                    pool.shares.entry(number).or_default().push(*id);
                    loads[number] += 1;
                }
            }
        }
        for pool in &mut self.pools {
            let mut lightest = pool.lightest(&self.members_of, &loads);
            for &(topic, partitions) in &pool.topics {
                let taken = &is_taken[&topic].1;
                for index in (0..partitions).filter(|index| !taken[*index as usize]) {
                    let id = PartitionId { topic, index };
                    give(id, &mut lightest, &mut pool.shares, &mut loads);
                }
            }
        }
        let pools = self.pools.iter();
        let visits: usize = pools
            .map(|pool| pool.subscribers(&self.members_of).count())
            .sum();
        for _ in 0..(BALANCING_VISITS_MAX / visits.max(1)).clamp(1, BALANCING_PASSES_MAX) {
            let pools = self.pools.iter_mut();
            let moves: usize = pools
                .map(|pool| pool.balance(&self.members_of, &mut loads))
                .sum();
            if moves == 0 {
                break;
            }
        }
    }
}

/// Pairs of load and member.
type Lightest = BinaryHeap<Reverse<(usize, usize)>>;

impl Pool<'_> {
    fn subscribers(&self, members_of: &BTreeMap<usize, Vec<usize>>) -> impl Iterator<Item = usize> {
        let members = self.subscriptions.iter().flat_map(|it| &members_of[it]);
        members.copied()
    }

    fn lightest(&self, members_of: &BTreeMap<usize, Vec<usize>>, loads: &[usize]) -> Lightest {
        let subscribers = self.subscribers(members_of);
        subscribers
            .map(|member| Reverse((loads[member], member)))
            .collect()
    }

    /// Moves partitions from the heaviest to the lightest while that helps, and returns how many.
    ///
    /// The two ends only come closer, so nobody both gives and takes, and neither heap needs to
    /// hear of the other's changes.
    fn balance(&mut self, members_of: &BTreeMap<usize, Vec<usize>>, loads: &mut [usize]) -> usize {
        let mut lightest = self.lightest(members_of, loads);
        let holders = self.shares.iter().filter(|(_, share)| !share.is_empty());
        let mut heaviest: BinaryHeap<_> = holders.map(|(it, _)| (loads[*it], *it)).collect();
        let mut moves = 0;
        while let Some((load, giver)) = heaviest.pop()
            && lightest
                .peek()
                .is_some_and(|Reverse((least, _))| least + 1 < load)
        {
            let share = self.shares.get_mut(&giver).expect("it is a holder");
            // What it got last may be new to it, and then nobody has to revoke it.
            let id = share.pop().expect("it holds something");
            loads[giver] -= 1;
            if !share.is_empty() {
                heaviest.push((loads[giver], giver));
            }
            give(id, &mut lightest, &mut self.shares, loads);
            moves += 1;
        }
        moves
    }
}

fn give(
    id: PartitionId,
    lightest: &mut Lightest,
    shares: &mut BTreeMap<usize, Vec<PartitionId>>,
    loads: &mut [usize],
) {
    let mut taker = lightest.peek_mut().expect("a pool has a subscriber");
    let Reverse((load, member)) = &mut *taker;
    *load += 1;
    loads[*member] += 1;
    shares.entry(*member).or_default().push(id);
}
