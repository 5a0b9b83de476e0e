//! Random histories of one partition, with a model of its logs. Any broker may crash, and one of
//! them loses records when it does. Controllers fail with their last records half stored.
//! `min.insync.replicas` moves between two and three.

use std::time::Duration;

use super::*;
use crate::config::MIN_INSYNC_REPLICAS;
use crate::metadata::{Rule, Scope};

const BROKERS: i32 = 4;
const LOSSY: i32 = 1;
const SEEDS: u64 = 300;

/// Each record is its leader epoch and a number of its own.
type Log = Vec<(i32, u32)>;

struct Process {
    run: Registration,
    is_up: bool,
    log: Log,
}

struct World {
    rng: fastrand::Rng,
    controller: Controller,
    stored: Image,
    now: Instant,
    processes: BTreeMap<i32, Process>,
    /// The leader's, until its epochs pass.
    proposal: Option<IsrProposal>,
    committed: Log,
}

impl World {
    fn new(seed: u64) -> World {
        let mut controller = with_partition(&[1, 2, 3], &[]);
        controller.take_records();
        let process = |id| Process {
            run: registration(id),
            is_up: true,
            log: Log::new(),
        };
        World {
            rng: fastrand::Rng::with_seed(seed),
            stored: controller.image.clone(),
            controller,
            now: Instant::now(),
            processes: (1..=BROKERS).map(|id| (id, process(id))).collect(),
            proposal: None,
            committed: Log::new(),
        }
    }

    fn process(&mut self, id: i32) -> &mut Process {
        self.processes.get_mut(&id).unwrap()
    }

    fn is_registered(&self, id: BrokerId) -> bool {
        self.stored.brokers()[&id].incarnation == self.processes[&id.0].run.incarnation
    }

    fn is_working(&self, id: BrokerId) -> bool {
        self.processes[&id.0].is_up && self.is_registered(id)
    }

    fn stop(&mut self, id: i32, is_clean: bool) {
        let is_clean = is_clean && self.is_working(BrokerId(id));
        let clean_epoch = is_clean.then(|| self.controller.epoch_of(id));
        let (incarnation, kept) = (Uuid::from_u128(self.rng.u128(1..)), self.rng.usize(..4));
        let process = self.process(id);
        process.is_up = false;
        process.run = Registration {
            incarnation,
            clean_epoch,
            ..registration(id)
        };
        if id == LOSSY && !is_clean {
            process.log.truncate(kept);
        }
    }

    fn start(&mut self, id: i32) {
        self.process(id).is_up = true;
        self.controller.register(&self.processes[&id].run);
    }

    fn min_isr(&self) -> usize {
        let topic = self.stored.topic_named("t").unwrap();
        let layers = [&topic.overrides, self.stored.settings().of(&Scope::Cluster)];
        let stored = layers.iter().find_map(|it| it.get(MIN_INSYNC_REPLICAS));
        stored.map_or(2, |value| value.parse().unwrap())
    }

    /// The leader appends, the `followers` catch up, and it commits and proposes as it may.
    fn replicate(&mut self, followers: &[i32]) {
        let state = self.controller.state();
        let Some(leader) = state.leader.filter(|&id| self.is_working(id)) else {
            return;
        };
        let record = (state.leader_epoch.0, self.rng.u32(..));
        self.process(leader.0).log.push(record);
        let log = self.process(leader.0).log.clone();
        let mut in_sync = ids(followers);
        in_sync.retain(|&id| id != leader && state.replicas.contains(&id) && self.is_working(id));
        in_sync.push(leader);
        for id in &in_sync {
            self.process(id.0).log.clone_from(&log);
        }
        self.proposal
            .take_if(|it| it.partition_epoch != state.partition_epoch);
        let mut awaited = state
            .isr
            .iter()
            .chain(self.proposal.iter().flat_map(|it| &it.isr));
        if state.isr.len() >= state.min_isr(self.min_isr())
            && awaited.all(|id| in_sync.contains(id))
        {
            self.committed = log;
        }
        if self.proposal.is_none() {
            let isr: Vec<i32> = in_sync.iter().map(|id| id.0).collect();
            let intent = state
                .successor
                .map_or(IsrIntent::Change, |_| IsrIntent::HandOver);
            self.proposal = Some(self.controller.proposal(intent, &isr));
        }
    }

    fn deliver(&mut self) {
        if let Some(leader) = self.controller.state().leader {
            self.controller
                .propose_isr(leader, self.proposal.as_slice());
        }
    }

    fn pass_time(&mut self) {
        self.now += Duration::from_secs(1);
        for query in self.controller.log_end_queries(self.now) {
            if self.is_working(query.broker) {
                let log = &self.processes[&query.broker.0].log;
                let last_epoch = log.last().map_or(-1, |record| record.0);
                let offset = log.len() as i64;
                self.controller
                    .log_ends(&query, &[Some(LogEnd { last_epoch, offset })]);
            }
        }
        self.controller.tick(self.now);
    }

    fn step(&mut self) {
        let id = self.rng.i32(1..=BROKERS);
        let mut some: Vec<i32> = (1..=BROKERS).collect();
        self.rng.shuffle(&mut some);
        some.truncate(self.rng.usize(2..=some.len()));
        match self.rng.u8(..25) {
            0..6 => self.replicate(&some),
            6..9 => self.deliver(),
            9..11 => self.pass_time(),
            11..17 => self.start(id),
            17 => self.stop(id, false),
            18 => self.stop(id, true),
            19 => {
                self.stop(LOSSY, false);
                self.start(LOSSY);
            }
            20 => self.controller.fence(BrokerId(id)),
            21 => self.controller.begin_shutdown(BrokerId(id)),
            22 => _ = self.controller.move_to(Some(&some[..]).filter(|_| id > 1)),
            23 => {
                let resource = match self.rng.u8(..8) {
                    0 => settings::topic(),
                    _ => Resource::Scope(Scope::Cluster),
                };
                let value = if id == 1 { "3" } else { "2" };
                (self.controller.set(resource, MIN_INSYNC_REPLICAS, value)).unwrap();
            }
            _ => _ = self.controller.hold(Election::Preferred),
        }
        if self.rng.u8(..8) == 0 {
            let records = self.controller.take_records();
            apply_all(
                &mut self.stored,
                &records[..self.rng.usize(..=records.len())],
            );
            self.controller = Controller::new(self.controller.config.clone(), self.stored.clone());
        }
    }

    /// Whether every replica that may lead holds every committed record.
    fn store_and_check(&mut self) -> bool {
        let old = self.stored.partition(self.controller.id()).unwrap().clone();
        apply_all(&mut self.stored, &self.controller.take_records());
        assert_eq!(self.stored, self.controller.image);
        let new = self.controller.state();
        assert!(new == old || new.partition_epoch > old.partition_epoch);
        assert!(new.leader == old.leader || new.leader_epoch > old.leader_epoch);
        assert!(
            new.leader
                .iter()
                .chain(&new.successor)
                .all(|id| new.isr.contains(id))
        );
        let seats = [&new.isr[..], &new.elr, &new.last_known_elr].concat();
        let distinct: BTreeSet<_> = seats
            .iter()
            .filter(|id| new.replicas.contains(id))
            .collect();
        assert_eq!(distinct.len(), seats.len(), "{new:?}");
        let mut trusted = new
            .isr
            .iter()
            .chain(&new.elr)
            .filter(|&&id| self.is_registered(id));
        trusted.all(|id| self.processes[&id.0].log.starts_with(&self.committed))
    }

    fn keeps_committed_records(&mut self) -> bool {
        (0..300).all(|_| {
            self.step();
            self.store_and_check()
        })
    }
}

#[test]
fn no_history_loses_a_committed_record_and_all_end_in_health() {
    let all: Vec<i32> = (1..=BROKERS).collect();
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        assert!(world.keeps_committed_records(), "seed {seed}");
        all.iter().for_each(|&id| world.start(id));
        for _ in 0..8 {
            assert!(world.store_and_check(), "seed {seed}");
            world.pass_time();
            world.replicate(&all);
            world.deliver();
        }
        let state = world.controller.state();
        let is_healthy = state.isr.len() == state.replicas.len() && !state.is_reassigning();
        assert!(
            is_healthy && !world.committed.is_empty(),
            "seed {seed}: {state:?}"
        );
    }
}

#[test]
fn some_history_loses_records_without_each_rule() {
    for rule in [Rule::CheckBrokerEpochs, Rule::EligibleLeaders] {
        let _out = rule.take_out();
        let loses = |seed| !World::new(seed).keeps_committed_records();
        assert!((0..SEEDS).any(loses), "{rule:?}");
    }
}
