//! Chooses and checks the brokers of new partitions.

use std::collections::BTreeMap;

use super::{AssignmentError, Controller, TopicError};
use crate::metadata::{BrokerId, BrokerInfo, BrokerStatus, PartitionState};

impl Controller {
    /// Deals leaders round the live brokers, going on from `start`. Followers go to other racks
    /// first, and then to live brokers first. As in Kafka, a broker that is down still gets
    /// replicas: a partition never has fewer than were asked for.
    pub(super) fn place(
        &self,
        start: usize,
        count: usize,
        wanted: usize,
    ) -> Result<Vec<PartitionState>, TopicError> {
        let ring = alternate_racks(self.image.brokers().values());
        let leaders: Vec<usize> = (0..ring.len()).filter(|&n| is_live(ring[n])).collect();
        if leaders.is_empty() {
            return Err(TopicError::NoLiveBrokers { wanted });
        }
        if wanted > ring.len() {
            let brokers = ring.len();
            return Err(TopicError::TooFewBrokers { wanted, brokers });
        }
        let place = |n: usize| {
            let mut order = ring.clone();
            order.rotate_left(leaders[n % leaders.len()]);
            // Each round gives a leader other followers, so that its failure spreads its load.
            let followers = &mut order[1..];
            let shift = (n / leaders.len()).checked_rem(followers.len());
            followers.rotate_left(shift.unwrap_or(0));
            followers.sort_by_key(|broker| !is_live(broker));
            let replicas = alternate_racks(order.into_iter()).into_iter().take(wanted);
            self.new_partition(replicas.map(|broker| broker.id).collect())
        };
        let placed = (start..start + count).map(place);
        Ok(placed
            .map(|state| state.expect("its first replica is live"))
            .collect())
    }

    /// Partition `index` on the brokers that a client chose.
    pub(super) fn place_on(
        &self,
        index: i32,
        replicas: &[BrokerId],
        expected: usize,
    ) -> Result<PartitionState, AssignmentError> {
        self.check_replicas(replicas, expected)?;
        self.new_partition(replicas.to_vec())
            .ok_or(AssignmentError::AllFenced(index))
    }

    fn new_partition(&self, replicas: Vec<BrokerId>) -> Option<PartitionState> {
        let mut state = PartitionState::new(replicas);
        state.isr.retain(|&id| self.image.is_live(id));
        state.leader = Some(*state.isr.first()?);
        Some(state)
    }

    pub(super) fn check_replicas(
        &self,
        replicas: &[BrokerId],
        expected: usize,
    ) -> Result<(), AssignmentError> {
        let mut sorted = replicas.to_vec();
        sorted.sort_unstable();
        for (position, &broker) in sorted.iter().enumerate() {
            if !self.image.brokers().contains_key(&broker) {
                return Err(AssignmentError::UnknownBroker(broker));
            }
            if sorted[..position].last() == Some(&broker) {
                return Err(AssignmentError::RepeatedBroker(broker));
            }
        }
        match replicas.len() {
            0 => Err(AssignmentError::Empty),
            found if found != expected => Err(AssignmentError::Uneven { found, expected }),
            _ => Ok(()),
        }
    }
}

fn is_live(broker: &BrokerInfo) -> bool {
    broker.status == BrokerStatus::Live
}

/// The first broker of every rack, then the second of every rack, and so on. Brokers with no rack
/// count as one rack. The first broker stays first.
fn alternate_racks<'a>(brokers: impl Iterator<Item = &'a BrokerInfo>) -> Vec<&'a BrokerInfo> {
    // For each rack, its place among the racks and how many of its brokers have come.
    let mut racks = BTreeMap::new();
    let rank = |broker: &'a BrokerInfo| {
        let next = racks.len();
        let (place, seen) = racks.entry(&broker.rack).or_insert((next, 0));
        *seen += 1;
        ((*seen, *place), broker)
    };
    let mut ranked: Vec<_> = brokers.map(rank).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, broker)| broker).collect()
}
