//! Fills a partition with keys that are each written twice, turns compaction on, and waits for it.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use super::{Bench, encoded};
use crate::client::{Client, Metadata, now_ms};
use crate::loadgen::Payload;
use crate::records::{BatchBuilder, Compression, Decoder, Record, batches};

const BATCH_BYTES: usize = 64 << 10;
const FETCH_BYTES: i32 = 1 << 20;
const SEGMENT_BYTES_MIN: usize = 1 << 20;
const SEGMENT_BYTES_MAX: usize = 64 << 20;
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub struct Compact {
    pub keys: u32,
    pub record_bytes: usize,
}

impl Compact {
    pub(super) fn run(&self, bench: &mut Bench) -> Result<Value> {
        let history = History::new(self.keys);
        let segment_bytes = (history.keys.len() * self.record_bytes / 16)
            .clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX);
        let configs = [
            ("cleanup.policy", "delete".to_owned()),
            ("segment.bytes", segment_bytes.to_string()),
            ("min.cleanable.dirty.ratio", "0.01".to_owned()),
        ];
        let metadata = &bench.create_topics(1, &configs)?;
        let bytes_before = self.fill(bench, metadata, &history)?;
        close_segment(bench, metadata, segment_bytes)?;

        let window = bench.start()?;
        let name = &metadata.topics[0].name;
        bench.client.set_config(name, "cleanup.policy", "compact")?;
        // A log is compacted from its start, so this record is the last to go.
        let probe = history.last_replaced();
        while holds(bench, metadata, probe)? {
            let timeout = bench.timeout;
            ensure!(
                window.start.elapsed() < timeout,
                "the log was not compacted in {timeout:?}"
            );
            bench.progress("compacting")?;
            thread::sleep(PROBE_INTERVAL);
        }
        let mut figures = bench.end(window, "compact")?;

        let (records_after, bytes_after) = read_back(bench, metadata, &history)?;
        ensure!(
            records_after == self.keys,
            "{records_after} of {} keys are left",
            self.keys
        );
        figures["records_before"] = history.keys.len().into();
        figures["records_after"] = records_after.into();
        figures["bytes_before"] = bytes_before.into();
        figures["bytes_after"] = bytes_after.into();
        Ok(figures)
    }

    /// Returns the bytes written.
    fn fill(&self, bench: &mut Bench, metadata: &Metadata, history: &History) -> Result<usize> {
        let mut builder = BatchBuilder::new(Compression::None);
        let (mut value, mut rng, mut bytes) = (Vec::new(), Rng::with_seed(1), 0);
        let records_per_batch = BATCH_BYTES.div_ceil(self.record_bytes + key(0).len());
        for numbers in history.keys.chunks(records_per_batch) {
            bench.progress("writing")?;
            let timestamp = now_ms();
            for number in numbers {
                Payload::Random.fill(&mut value, self.record_bytes, &mut rng);
                builder.push(timestamp, Some(key(*number).as_bytes()), Some(&value), &[]);
            }
            let batch = encoded(&mut builder);
            bytes += batch.len();
            let topics = &metadata.topics;
            bench.client.produce_to_all(metadata, topics, &batch)?;
        }
        Ok(bytes)
    }
}

/// Which key is at which offset. The order is shuffled, so that nearly every batch is partly kept.
struct History {
    keys: Vec<u32>,
    /// The last offset of each key.
    latest: Vec<u32>,
}

impl History {
    fn new(count: u32) -> Self {
        let mut keys: Vec<_> = (0..count).chain(0..count).collect();
        Rng::with_seed(1).shuffle(&mut keys);
        let mut latest = vec![0; count as usize];
        for (offset, key) in (0..).zip(&keys) {
            latest[*key as usize] = offset;
        }
        Self { keys, latest }
    }

    fn offsets(&self) -> Range<i64> {
        0..self.keys.len() as i64
    }

    fn is_latest(&self, offset: i64) -> bool {
        i64::from(self.latest[self.keys[offset as usize] as usize]) == offset
    }

    fn last_replaced(&self) -> i64 {
        let found = self.offsets().rfind(|offset| !self.is_latest(*offset));
        found.expect("every key is written twice")
    }
}

fn key(number: u32) -> String {
    format!("user-{number:09}")
}

/// The active segment is not compacted, so this pushes the history out of it.
fn close_segment(bench: &mut Bench, metadata: &Metadata, segment_bytes: usize) -> Result<()> {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(now_ms(), Some(b"filler"), Some(&[0; BATCH_BYTES]), &[]);
    let (batch, topics) = (encoded(&mut builder), &metadata.topics);
    for _ in 0..=segment_bytes.div_ceil(BATCH_BYTES) {
        bench.client.produce_to_all(metadata, topics, &batch)?;
    }
    Ok(())
}

fn holds(bench: &mut Bench, metadata: &Metadata, offset: i64) -> Result<bool> {
    let mut found = false;
    read(bench, metadata, offset..offset + 1, 1, |_| {
        found = true;
        Ok(())
    })?;
    Ok(found)
}

/// Checks that only latest records are left, at their offsets. Returns their number and bytes.
fn read_back(bench: &mut Bench, metadata: &Metadata, history: &History) -> Result<(u32, usize)> {
    let (mut records, mut previous) = (0, -1);
    let bytes = read(bench, metadata, history.offsets(), FETCH_BYTES, |record| {
        let offset = record.offset;
        let written = key(history.keys[offset as usize]);
        ensure!(
            offset > previous && record.key == Some(written.as_bytes()),
            "offset {offset} is out of order, or does not hold the key that was written"
        );
        ensure!(
            history.is_latest(offset),
            "the replaced record at offset {offset} is still there"
        );
        (records, previous) = (records + 1, offset);
        Ok(())
    })?;
    Ok((records, bytes))
}

/// Visits the records at `offsets`. Returns the size of their batches.
fn read(
    bench: &mut Bench,
    metadata: &Metadata,
    offsets: Range<i64>,
    fetch_bytes: i32,
    mut visit: impl FnMut(&Record) -> Result<()>,
) -> Result<usize> {
    let (mut decoder, mut next, mut bytes) = (Decoder::new(), offsets.start, 0);
    while next < offsets.end {
        let from = next;
        let fetch = |client: &mut Client| client.fetch_first(metadata, from, fetch_bytes);
        let fetched = bench.client.retry(fetch)?;
        for (header, body) in batches(&fetched).map_while(Result::ok) {
            next = header.last_offset() + 1;
            if header.base_offset() >= offsets.end {
                break;
            }
            ensure!(header.crc_matches(body), "a batch fails its CRC");
            bytes += header.size();
            for record in decoder.records(&header, body)? {
                let record = record?;
                if offsets.contains(&record.offset) {
                    visit(&record)?;
                }
            }
        }
        ensure!(next > from, "a fetch at offset {from} gave no batch");
    }
    Ok(bytes)
}
