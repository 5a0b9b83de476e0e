//! What the threads of a run share: its clock, its counters and the word to stop.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use kafka_protocol::ResponseError;

use super::checker::{Identity, Sent};
use super::layout::Layout;
use super::ledger::Ledger;
use super::plan::Load;
use super::routes::{Routes, Table};
use super::wire::Refusal;

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// The logs as a run finds them. The offsets are by partition number.
pub struct Logs {
    pub layout: Layout,
    pub table: Table,
    /// Where reading begins.
    pub starts: Vec<i64>,
    /// Records from here on are not counted.
    pub ends: Vec<i64>,
}

/// Totals since the run began.
#[derive(Default)]
pub struct Counters {
    pub produced: AtomicU64,
    pub produced_bytes: AtomicU64,
    pub produced_batches: AtomicU64,
    pub produce_requests: AtomicU64,
    /// Records that had to be sent again.
    pub retried: AtomicU64,
    pub consumed_bytes: AtomicU64,
    pub fetch_requests: AtomicU64,
}

pub struct Group {
    pub consumed: AtomicU64,
    /// The group stops fetching once it has read this many records.
    pub goal: AtomicU64,
    /// The next offset to read, by partition number.
    pub positions: Vec<AtomicI64>,
}

impl Group {
    pub fn is_done(&self) -> bool {
        self.consumed.load(SeqCst) >= self.goal.load(SeqCst)
    }
}

pub struct Run<'a> {
    pub load: &'a Load,
    pub logs: &'a Logs,
    pub routes: Routes,
    /// Present when the run reads its own records as it writes them.
    pub sent: Option<Sent>,
    pub counters: Counters,
    pub groups: Vec<Group>,
    /// Records given to producers, and how many they may be given in all.
    pub claimed: AtomicU64,
    pub claim_limit: AtomicU64,
    /// Workers that still have records to send, or to hear back about.
    pub producing_workers: AtomicUsize,
    pub window_start_ns: AtomicU64,
    pub window_end_ns: AtomicU64,
    pub stopped: AtomicBool,
    /// The thread that times the run. Whoever finishes or fails wakes it.
    pub conductor: Thread,
    began: Instant,
    began_ms: i64,
}

impl<'a> Run<'a> {
    /// Starts the clock. The calling thread is to conduct.
    pub fn new(load: &'a Load, logs: &'a Logs, identities: &[Identity], workers: usize) -> Self {
        let sent = (load.producing.is_some() && load.consuming.is_some()).then(|| Sent {
            producers: identities.iter().copied().zip(0..).collect(),
            ledger: Ledger::new(load.producers(), logs.layout.partitions(), load.groups()),
        });
        let held = logs
            .starts
            .iter()
            .zip(&logs.ends)
            .map(|(start, end)| (end - start) as u64);
        let goal = held.fold(0, u64::saturating_add);
        let group = |_| Group {
            consumed: 0.into(),
            goal: goal.into(),
            positions: logs.starts.iter().map(|start| (*start).into()).collect(),
        };
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            load,
            logs,
            routes: Routes::new(logs.table.clone()),
            sent,
            counters: Counters::default(),
            groups: (0..load.groups()).map(group).collect(),
            claimed: 0.into(),
            claim_limit: if load.producing.is_some() {
                u64::MAX
            } else {
                0
            }
            .into(),
            producing_workers: workers.into(),
            window_start_ns: u64::MAX.into(),
            window_end_ns: u64::MAX.into(),
            stopped: false.into(),
            conductor: thread::current(),
            began: Instant::now(),
            began_ms: since_epoch.as_millis() as i64,
        }
    }

    pub fn now_ns(&self) -> u64 {
        nanos(self.began.elapsed())
    }

    pub fn wall_ms(&self, at_ns: u64) -> i64 {
        self.began_ms + (at_ns / 1_000_000) as i64
    }

    pub fn window(&self) -> Range<u64> {
        self.window_start_ns.load(SeqCst)..self.window_end_ns.load(SeqCst)
    }

    /// Takes up to `wanted` of the records that remain to be sent.
    pub fn claim(&self, wanted: u32) -> u32 {
        let limit = self.claim_limit.load(SeqCst);
        let granted = |claimed| limit.saturating_sub(claimed).min(wanted.into());
        let before = self
            .claimed
            .update(SeqCst, SeqCst, |claimed| claimed + granted(claimed));
        granted(before) as u32
    }

    pub fn all_claimed(&self) -> bool {
        self.claimed.load(SeqCst) >= self.claim_limit.load(SeqCst)
    }

    /// Records read, over all groups.
    pub fn consumed(&self) -> u64 {
        self.groups
            .iter()
            .map(|group| group.consumed.load(SeqCst))
            .sum()
    }

    /// How many records the slowest group has read.
    pub fn slowest_group(&self) -> Option<u64> {
        self.groups
            .iter()
            .map(|group| group.consumed.load(SeqCst))
            .min()
    }

    /// Returns the error unless the run rides through it, and then has the leader looked for.
    pub fn excuse(&self, partition: usize, refusal: Refusal) -> Result<(), ResponseError> {
        if !self.load.retry || !refusal.error.is_retriable() {
            return Err(refusal.error);
        }
        if let Some(leader) = refusal.leader {
            self.routes.learn(partition, leader);
        }
        self.routes.doubt();
        Ok(())
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.conductor.unpark();
    }
}
