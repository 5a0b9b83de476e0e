//! Copies round after round, and finishes the round that an earlier run left.
//!
//! A round's offsets are stored before any of its records is written, so every run writes the same
//! records in the same order. All runs share one producer id, and a record's sequence is its offset
//! in the target. The broker therefore takes a batch only at its own place, whether it comes from a
//! retry, from a run that was killed, or from one that runs alongside.
//!
//! Transactions would not do: what an interruption aborts stays visible to `read_uncommitted`.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;

use super::source::{self, Round, Source};
use super::state::{State, Store};
use super::target::{Target, partition_for, rest_by_content, rest_by_count};
use crate::client::{Client, Producer, Producing, setting_in, topic_name};
use crate::records::{Compression, RecordBuffer};

/// Rounds double in size, so that the first records arrive at once.
const ROUND_BYTES_MIN: usize = 1 << 20;
const ROUND_BYTES_MAX: usize = 32 << 20;

pub struct Transfer<'a> {
    pub client: Client,
    pub store: &'a mut Store,
    pub state: &'a mut State,
    pub target: &'a Target,
    pub compression: Compression,
    pub progress: ProgressBar,
}

/// The producer, and where the target's partitions end once it is flushed.
struct Writer {
    producer: Producer<'static>,
    ends: Vec<i64>,
}

impl Transfer<'_> {
    pub fn run(mut self) -> Result<()> {
        let mut writer = self.finish_round()?;
        for round in self.read_ahead() {
            let round = round?;
            // After the read, so that it vouches for these records.
            source::check(&mut self.client, self.state)?;
            self.target.require_retention(&round.records)?;
            self.begin(&round, &writer)?;
            self.write(&round.records, &mut writer)?;
        }
        ensure!(
            self.state.spans.iter().all(|it| it.to == it.end),
            "reading the source ended early"
        );
        let nothing = Round {
            records: RecordBuffer::default(),
            to: self.state.spans.iter().map(|it| it.end).collect(),
        };
        self.begin(&nothing, &writer)
    }

    /// Writes what the target lacks of the stored round.
    fn finish_round(&mut self) -> Result<Writer> {
        let (client, state) = (&mut self.client, &*self.state);
        source::check(client, state)?;
        let (metadata, ends) = self.target.ends(client, state, &state.target_offsets)?;
        // So the ends include nothing of a later round.
        self.store.require_newest(state)?;
        let tail = self.target.tail(client, metadata.clone(), state, &ends)?;
        let written = ends.iter().zip(&state.target_offsets);
        let rest = self.rest_of_round(&tail, written.map(|(end, from)| end - from).collect())?;
        let how = Producing {
            compression: self.compression,
            headers: &[],
            partition: None,
        };
        let sequences = Vec::from_iter(ends.iter().map(|end| *end as i32 & i32::MAX));
        let producer =
            Producer::resume(&self.client, metadata, how, self.state.producer, &sequences);
        let mut writer = Writer { producer, ends };
        self.write(&rest, &mut writer)?;
        Ok(writer)
    }

    fn rest_of_round(&mut self, tail: &RecordBuffer, written: Vec<i64>) -> Result<RecordBuffer> {
        let (client, state) = (&mut self.client, &*self.state);
        let total = written.iter().sum::<i64>() as u64;
        ensure!(
            total <= state.count,
            "topic {} holds other data, which this copy did not write",
            self.target.name.0
        );
        if total == state.count {
            return Ok(RecordBuffer::default());
        }
        let ranges = state.spans.iter().map(|it| it.from..it.to).collect();
        let round = Source::open(client, &state.source, ranges)?
            .round(usize::MAX)?
            .records;
        if round.digest() == state.digest {
            return Ok(rest_by_count(&round, written));
        }
        let configs = client.configs(&topic_name(&state.source))?;
        let policy = setting_in(&configs, "cleanup.policy");
        ensure!(
            policy.contains("compact") && (round.count() as u64) < state.count,
            "topic {} was truncated, and has other records at the offsets being copied",
            state.source
        );
        ensure!(
            tail.count() as u64 == total,
            "both topics have dropped records since the copy stopped, so its place is lost"
        );
        Ok(rest_by_content(&round, tail))
    }

    /// Another thread reads the next round while this one writes.
    fn read_ahead(&self) -> Receiver<Result<Round>> {
        let (sender, rounds) = sync_channel(0);
        let (mut client, name) = (self.client.sibling(), self.state.source.clone());
        let ranges = self.state.spans.iter().map(|it| it.to..it.end).collect();
        thread::spawn(move || {
            let read = Source::open(&mut client, &name, ranges).and_then(|mut source| {
                let mut bytes = ROUND_BYTES_MIN;
                while sender.send(Ok(source.round(bytes)?)).is_ok() && !source.is_done() {
                    bytes = (bytes * 2).min(ROUND_BYTES_MAX);
                }
                Ok(())
            });
            if let Err(error) = read {
                drop(sender.send(Err(error)));
            }
        });
        rounds
    }

    /// Stores that the last round is complete, and that this one is next.
    fn begin(&mut self, round: &Round, writer: &Writer) -> Result<()> {
        let state = &mut *self.state;
        for (span, to) in state.spans.iter_mut().zip(&round.to) {
            (span.from, span.to) = (span.to, *to);
        }
        for (offset, end) in state.target_offsets.iter_mut().zip(&writer.ends) {
            state.copied += (end - *offset) as u64;
            *offset = *end;
        }
        (state.count, state.digest) = (round.records.count() as u64, round.records.digest());
        self.progress
            .set_position(state.offsets() - state.offsets_left());
        self.store.advance(state)
    }

    fn write(&mut self, records: &RecordBuffer, writer: &mut Writer) -> Result<()> {
        for record in records.iter() {
            let index = partition_for(&record, writer.ends.len());
            writer.producer.push_record(index, &record)?;
            writer.ends[index] += 1;
        }
        writer.producer.flush()?;
        let (_, ends) = self
            .target
            .ends(&mut self.client, self.state, &writer.ends)?;
        if let Some(index) = ends.iter().zip(&writer.ends).position(|(a, b)| a != b) {
            self.store.require_newest(self.state)?;
            bail!(self.target.other_data(index));
        }
        Ok(())
    }
}
