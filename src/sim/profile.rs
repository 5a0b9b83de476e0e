//! What a seed chooses before its run begins: the cluster, its settings, the load and the faults.

use std::time::Duration;

use fastrand::Rng;

use super::clients::Plan;
use super::faults::Fault;
use super::world::Weather;

#[derive(Clone, Debug)]
pub struct Profile {
    pub brokers: usize,
    /// Has no `zookeeper.connect`.
    pub is_single_node: bool,
    pub min_isr: usize,
    pub flushes_every_message: bool,
    pub data_dirs: usize,
    pub open_files_max: usize,
    pub broker_timeout: Duration,
    pub lag_max: Duration,
    pub store_timeout: Duration,
    /// Further broker settings, each `KEY=VALUE`.
    pub settings: Vec<String>,
    pub window_bytes: usize,
    pub weather: Weather,
    pub load: Load,
    pub faults: Vec<Fault>,
    pub fault_count: usize,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub topics: usize,
    pub partitions: i32,
    /// Settings of every topic that the clients create.
    pub topic_settings: Vec<(&'static str, String)>,
    /// Of each partition. They are idempotent and use acks=all.
    pub producers: usize,
    /// One more, which uses acks=1 and never retries.
    pub has_careless_producer: bool,
    pub commits_offsets: bool,
    /// For each transactional producer, whether it uses transaction version 2.
    pub transactors: Vec<bool>,
    /// Each transaction follows one of them.
    pub plans: Vec<Plan>,
    pub transaction_timeout: Duration,
    /// Of a thousand batches. Some of them are too large for the journal.
    pub large_batches: u32,
    pub pause_max_ms: u64,
    pub request_timeout: Duration,
}

impl Profile {
    /// Three brokers, one partition, and nothing that goes wrong by itself. For scripts.
    pub fn calm() -> Profile {
        Profile {
            brokers: 3,
            is_single_node: false,
            min_isr: 2,
            flushes_every_message: false,
            data_dirs: 1,
            open_files_max: 1000,
            broker_timeout: Duration::from_secs(1),
            lag_max: Duration::from_secs(1),
            store_timeout: Duration::from_secs(2),
            settings: Vec::new(),
            window_bytes: 1 << 20,
            weather: Weather::default(),
            load: Load {
                topics: 1,
                partitions: 1,
                topic_settings: Vec::new(),
                producers: 2,
                has_careless_producer: false,
                commits_offsets: false,
                transactors: Vec::new(),
                plans: Vec::new(),
                transaction_timeout: Duration::from_secs(10),
                large_batches: 0,
                pause_max_ms: 200,
                request_timeout: Duration::from_secs(1),
            },
            faults: Vec::new(),
            fault_count: 0,
        }
    }

    /// Each kind of trouble is left out of many runs, so that it does not hide the others.
    pub fn random(seed: u64) -> Profile {
        let rng = &mut Rng::with_seed(seed);
        let brokers = one_of(rng, &[1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5]);
        let mut settings = vec![
            format!("log.retention.check.interval.ms={}", rng.u32(300..2000)),
            format!("log.index.interval.bytes={}", one_of(rng, &[0, 500, 4096])),
        ];
        let optional = [
            "log.flush.interval.ms=300",
            "log.flush.offset.checkpoint.interval.ms=700",
            "leader.imbalance.check.interval.seconds=1",
            "controlled.shutdown.enable=false",
            "follower.replication.throttled.rate=2000000",
            "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
        ];
        let chosen = optional.into_iter().filter(|_| rng.u8(..4) == 0);
        settings.extend(chosen.map(str::to_owned));
        let mut faults: Vec<_> = Fault::ALL.into_iter().filter(|_| rng.bool()).collect();
        faults.push(one_of(rng, &Fault::ALL));
        let profile = Profile {
            brokers,
            is_single_node: brokers == 1 && rng.u8(..4) > 0,
            min_isr: one_of(rng, &[1, 2, 2, 2, 2, 2, 2, 3]).min(brokers),
            flushes_every_message: rng.u8(..3) == 0 || (brokers == 1 && rng.bool()),
            data_dirs: one_of(rng, &[1, 1, 2]),
            open_files_max: one_of(rng, &[12, 1000, 1000]),
            broker_timeout: Duration::from_millis(rng.u64(400..1500)),
            lag_max: Duration::from_millis(rng.u64(400..1500)),
            store_timeout: Duration::from_millis(rng.u64(500..2000)),
            settings,
            window_bytes: one_of(rng, &[16 << 10, 1 << 20]),
            weather: Weather {
                stalls: one_of(rng, &[0, 2, 20]),
                short_counts: one_of(rng, &[0, 20, 200]),
                cache_misses: one_of(rng, &[0, 100, 900]),
                lost_replies: one_of(rng, &[0, 0, 10, 50]),
            },
            load: Load::random(rng),
            faults,
            fault_count: rng.usize(4..20),
        };
        let profile = match rng.bool() {
            true => profile.transacting(seed),
            false => profile,
        };
        match rng.u8(..5) {
            0 => profile.compacting(seed),
            _ => profile,
        }
    }

    /// Adds transactional producers, and `read_committed` consumers.
    pub fn transacting(mut self, seed: u64) -> Profile {
        let rng = &mut Rng::with_seed(seed.rotate_left(32) ^ 1);
        let load = &mut self.load;
        load.transactors = (0..rng.u8(1..=3)).map(|_| rng.bool()).collect();
        load.commits_offsets = rng.bool();
        load.producers = rng.usize(0..=1);
        self
    }

    /// Makes every topic a compacted one, and the internal topics roll.
    pub fn compacting(mut self, seed: u64) -> Profile {
        let rng = &mut Rng::with_seed(!seed);
        self.settings.extend([
            format!("log.cleaner.backoff.ms={}", rng.u32(50..600)),
            format!(
                "log.cleaner.dedupe.buffer.size={}",
                one_of(rng, &[1024, 1 << 20])
            ),
            format!(
                "log.cleaner.delete.retention.ms={}",
                one_of(rng, &[0, 300, 1500])
            ),
            format!(
                "log.cleaner.min.cleanable.ratio={}",
                one_of(rng, &[0.0, 0.2, 0.5])
            ),
            format!(
                "log.cleaner.min.compaction.lag.ms={}",
                one_of(rng, &[0, 0, 300])
            ),
            format!("log.cleaner.max.compaction.lag.ms={}", rng.u32(500..4000)),
        ]);
        let settings = &mut self.load.topic_settings;
        settings.retain(|(key, _)| *key != "cleanup.policy");
        let policy = one_of(rng, &["compact", "compact,delete"]);
        settings.push(("cleanup.policy", policy.to_owned()));
        self.load.pause_max_ms /= 2;
        self
    }

    pub fn replication_factor(&self) -> usize {
        self.brokers.min(3)
    }
}

impl Load {
    fn random(rng: &mut Rng) -> Load {
        let mut topic_settings = Vec::new();
        if rng.bool() {
            topic_settings.push(("segment.ms", rng.u32(50..1500).to_string()));
            match rng.u8(..4) {
                0 => topic_settings.push(("retention.ms", rng.u32(200..3000).to_string())),
                1 => topic_settings.push(("retention.bytes", rng.u32(..10_000).to_string())),
                _ => {}
            }
        }
        // Enough to fill a journal several times over, which is slow, and so rare.
        let is_heavy = rng.u8(..50) == 0;
        let (topics, partitions) = one_of(rng, &[(1, 1), (1, 1), (1, 2), (1, 3), (2, 1)]);
        Load {
            topics,
            partitions,
            topic_settings,
            producers: rng.usize(1..=2),
            has_careless_producer: rng.u8(..3) == 0,
            commits_offsets: rng.u8(..4) == 0,
            transactors: Vec::new(),
            plans: Plan::MIX.into(),
            transaction_timeout: Duration::from_millis(one_of(rng, &[1000, 2000, 4000])),
            large_batches: if is_heavy {
                800
            } else {
                one_of(rng, &[0, 0, 20])
            },
            pause_max_ms: one_of(rng, &[200, 400, 800]) * partitions as u64,
            request_timeout: Duration::from_millis(one_of(rng, &[500, 1500, 4000])),
        }
    }
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
