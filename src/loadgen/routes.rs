//! Which broker leads each partition, as far as the run knows. Brokers are numbered from zero as
//! they are met. That number is a lane, and a producer or consumer has one connection in each.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use super::plan::BACKOFF;
use super::run::Run;
use crate::client::{Client, Leader, Metadata};

/// A broker that is silent for this long, or has no news for this many requests, may be cut off
/// from its cluster. Another is asked then.
const SCOUT_TIMEOUT: Duration = Duration::from_secs(1);
const FRUITLESS_REQUESTS_MAX: u32 = 25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub lane: usize,
    pub epoch: i32,
}

#[derive(Clone)]
pub struct Table {
    /// Ids and addresses, by lane.
    pub brokers: Vec<(i32, String)>,
    /// By partition number.
    pub routes: Vec<Route>,
    /// Rises with each change.
    pub generation: u64,
}

impl Table {
    /// Every partition must have a leader.
    pub fn new(metadata: &Metadata) -> Self {
        let partitions = metadata.topics.iter().map(|t| t.leaders.len()).sum();
        let mut table = Self {
            brokers: Vec::new(),
            routes: vec![
                Route {
                    lane: 0,
                    epoch: i32::MIN
                };
                partitions
            ],
            generation: 0,
        };
        table.update(metadata);
        table
    }

    fn update(&mut self, metadata: &Metadata) {
        for (id, address) in &metadata.brokers {
            let broker = (*id, address.clone());
            match self.lane_of(*id) {
                Some(lane) if self.brokers[lane] == broker => continue,
                Some(lane) => self.brokers[lane] = broker,
                None => self.brokers.push(broker),
            }
            self.generation += 1;
        }
        let leaders = metadata.topics.iter().flat_map(|topic| &topic.leaders);
        for (partition, leader) in (0..self.routes.len()).zip(leaders) {
            self.learn(partition, *leader);
        }
    }

    /// Ignores stale news, and leaves a partition that has no leader with its last one.
    fn learn(&mut self, partition: usize, Leader { broker, epoch }: Leader) {
        let known = self.routes[partition];
        if let Some(route) = self.lane_of(broker).map(|lane| Route { lane, epoch })
            && route != known
            && epoch >= known.epoch
        {
            self.routes[partition] = route;
            self.generation += 1;
        }
    }

    fn lane_of(&self, broker: i32) -> Option<usize> {
        self.brokers.iter().position(|(id, _)| *id == broker)
    }
}

/// The table that the threads share. Each works from a copy of its own.
pub struct Routes {
    table: Mutex<Table>,
    /// The table's, for a look without the lock.
    generation: AtomicU64,
    is_doubted: AtomicBool,
}

impl Routes {
    pub fn new(table: Table) -> Self {
        Self {
            generation: table.generation.into(),
            table: table.into(),
            is_doubted: false.into(),
        }
    }

    pub fn newer_than(&self, copy: &Table) -> Option<Table> {
        (self.generation.load(SeqCst) > copy.generation).then(|| self.lock().clone())
    }

    /// Takes the hint in a response.
    pub fn learn(&self, partition: usize, leader: Leader) {
        self.change(|table| table.learn(partition, leader));
    }

    /// Has the scout ask for metadata.
    pub fn doubt(&self) {
        self.is_doubted.store(true, SeqCst);
    }

    /// Returns whether anything changed.
    fn change(&self, change: impl FnOnce(&mut Table)) -> bool {
        let mut table = self.lock();
        change(&mut table);
        self.generation.swap(table.generation, SeqCst) != table.generation
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table
            .lock()
            .expect("another thread of the run panicked")
    }
}

/// Refreshes the routes whenever they are doubted, until the run stops. It never gives up: the
/// requests that wait for a leader have their own deadlines.
pub fn scout(run: &Run, client: &Client) {
    let mut client = client.with_timeout(SCOUT_TIMEOUT);
    let topics = run.logs.layout.topics();
    let names: Vec<_> = topics.iter().map(|topic| topic.name.clone()).collect();
    let mut fruitless = 0;
    while !run.stopped.load(SeqCst) {
        thread::park_timeout(BACKOFF);
        if !run.routes.is_doubted.swap(false, SeqCst) {
            continue;
        }
        fruitless = match client.partial_metadata(&names) {
            Ok(mut metadata) => {
                // Partitions that were added meanwhile have no numbers in this run.
                for (found, known) in metadata.topics.iter_mut().zip(topics) {
                    found.leaders.resize(
                        known.leaders.len(),
                        Leader {
                            broker: -1,
                            epoch: -1,
                        },
                    );
                }
                let changed = run.routes.change(|table| table.update(&metadata));
                if changed { 0 } else { fruitless + 1 }
            }
            Err(_) => FRUITLESS_REQUESTS_MAX,
        };
        if fruitless == FRUITLESS_REQUESTS_MAX {
            client.turn_to_next_broker();
            fruitless = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loadgen::layout::Layout;

    /// One topic, with each partition's leader and epoch.
    fn metadata(brokers: &[i32], leaders: &[(i32, i32)]) -> Metadata {
        let mut topics = Layout::sample(&[0]).topics().to_vec();
        topics[0].leaders = leaders
            .iter()
            .map(|&(broker, epoch)| Leader { broker, epoch })
            .collect();
        Metadata {
            brokers: brokers.iter().map(|id| (*id, format!("b{id}:1"))).collect(),
            controller: -1,
            topics,
        }
    }

    #[test]
    fn only_newer_leaders_at_known_addresses_are_believed() {
        let first = Table::new(&metadata(&[5, 7], &[(5, 2), (7, 2), (7, 2)]));
        let routes = Routes::new(first.clone());
        for (broker, epoch) in [(5, 2), (7, 1), (9, 3), (-1, 3)] {
            routes.learn(0, Leader { broker, epoch });
        }
        assert!(routes.newer_than(&first).is_none());

        routes.learn(
            0,
            Leader {
                broker: 7,
                epoch: 3,
            },
        );
        assert!(
            routes.change(|table| table.update(&metadata(&[3, 5], &[(5, 2), (3, 4), (-1, 4)])))
        );
        let found = routes.newer_than(&first).unwrap().routes;
        assert_eq!(
            found,
            [(1, 3), (2, 4), (1, 2)].map(|(lane, epoch)| Route { lane, epoch })
        );
    }
}
