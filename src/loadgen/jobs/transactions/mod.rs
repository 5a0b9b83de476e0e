//! Consume-transform-produce: fills an input topic, copies it to an output topic in transactions
//! that commit the input's offsets, and reads the output back with read_committed.

mod contents;
mod lane;
mod pump;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Bench;
use crate::client::{
    Edge, Event, Fetcher, Isolation, Metadata, RETRY_BACKOFF, TransactionVersion, Transactor,
    now_ms,
};
use crate::loadgen::layout::Layout;
use crate::loadgen::members::{self, HEARTBEAT_INTERVAL, Membership};
use crate::loadgen::{Consuming, finish};
use crate::records::Decoder;
use contents::Contents;
use lane::Lane;

pub struct Transactions {
    /// Each has a partition of the input and one of the output.
    pub producers: usize,
    /// How many each producer commits.
    pub transactions: u64,
    pub transaction_records: u64,
    pub record_bytes: usize,
    pub abort_percent: u8,
    /// Records a second over all producers, or else the maximum.
    pub rate: Option<u64>,
    /// Whether to keep to transaction version 1 where the broker offers 2.
    pub old_protocol: bool,
}

impl Transactions {
    pub(super) fn run(&self, bench: &mut Bench) -> Result<Value> {
        let metadata = &bench.create_topics(self.producers as i32, &[])?;
        let contents = &Contents::new(self.record_bytes);
        self.fill(bench, metadata, contents)?;

        bench.progress("joining the group")?;
        let consuming = Consuming {
            groups: 1,
            consumers_per_group: self.producers,
        };
        let layout = Layout::new(metadata.topics[..1].to_vec());
        let mut members = members::join(bench.client, &layout, consuming, bench.timeout)?;
        let version = if self.old_protocol {
            TransactionVersion::One
        } else {
            bench.client.transaction_version()?
        };
        let mut lanes = Vec::new();
        for one in &mut members {
            let partition = one.share.partitions.first();
            let partition = *partition.context("a member was given no partition")? as i32;
            let group = one.member.group_metadata()?;
            let transactor = Transactor::start(bench.client, metadata, partition, group, version)?;
            lanes.push(Lane::new(self, transactor, partition, version));
        }

        let mut figures = thread::scope(|scope| {
            let (running, stopped) = mpsc::channel();
            let members = &mut members;
            let heartbeats = scope.spawn(move || keep_alive(members, &stopped));
            let outcome = pump::run(self, lanes, bench);
            drop(running);
            finish(heartbeats).and(outcome)
        })?;

        self.await_offsets(bench, &mut members[0])?;
        members.into_iter().try_for_each(Membership::leave)?;
        figures["checked_records"] = self.read_back(bench, contents)?.into();
        figures["transaction_version"] = (version as u8).into();
        Ok(figures)
    }

    fn records_per_partition(&self) -> u64 {
        self.transactions * self.transaction_records
    }

    /// Each batch of the input is one transaction's work.
    fn fill(&self, bench: &mut Bench, metadata: &Metadata, contents: &Contents) -> Result<()> {
        for number in 0..self.transactions {
            bench.progress("writing the input")?;
            let first = number * self.transaction_records;
            let batch = contents.input(first..first + self.transaction_records, now_ms());
            let input = &metadata.topics[..1];
            bench.client.produce_to_all(metadata, input, &batch)?;
        }
        Ok(())
    }

    /// A commit is answered before its offsets show.
    fn await_offsets(&self, bench: &mut Bench, one: &mut Membership) -> Result<()> {
        let (end, start) = (self.records_per_partition() as i64, Instant::now());
        loop {
            bench.progress("reading back")?;
            let found: Vec<_> = one.member.committed()?.into_values().collect();
            if found == vec![end; self.producers] {
                return Ok(());
            }
            ensure!(
                start.elapsed() < bench.timeout,
                "the group committed offset {end} of each partition, and read back {found:?}"
            );
            thread::sleep(RETRY_BACKOFF);
        }
    }

    /// Checks what a read_committed consumer gets of the output, and returns the number of records.
    fn read_back(&self, bench: &mut Bench, contents: &Contents) -> Result<u64> {
        let output = &bench.target.topics[1..];
        let (metadata, ends) = bench.client.list_offsets(output, Edge::Latest)?;
        let mut fetcher = Fetcher::new(bench.client, metadata, Isolation::Committed);
        for (index, end) in (0..).zip(&ends[0]) {
            fetcher.add((output[0].clone(), index), 0, *end);
        }
        let (mut decoder, mut counts) = (Decoder::new(), vec![0; ends[0].len()]);
        let mut advanced_at = Instant::now();
        while !fetcher.is_done() {
            bench.progress("reading back")?;
            for event in fetcher.poll()? {
                let Event::Records(fetched) = event else {
                    bail!("a partition of the output has lost its start or its end");
                };
                let index = fetched.partition.1;
                let count = &mut counts[index as usize];
                let read = fetched.read(&mut decoder, |record| {
                    contents.check_output(record, index, *count)?;
                    *count += 1;
                    anyhow::Ok(true)
                });
                read.with_context(|| format!("reading {}-{index} back", output[0].0))?;
                advanced_at = Instant::now();
            }
            let is_moving = advanced_at.elapsed() < bench.timeout;
            ensure!(is_moving, "a transaction is still open in the output");
        }
        let committed = self.records_per_partition();
        ensure!(
            counts == vec![committed; self.producers],
            "each partition of the output was given {committed} records, and they have {counts:?}"
        );
        Ok(counts.iter().sum())
    }
}

/// Heartbeats until the sender of `stopped` is dropped.
fn keep_alive(members: &mut [Membership], stopped: &Receiver<()>) -> Result<()> {
    while stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        for one in &mut *members {
            one.member.heartbeat()?;
        }
    }
    Ok(())
}
