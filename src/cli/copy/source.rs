//! Reads the source in rounds. Partitions are merged by timestamp, which orders a key that is in
//! several, and gives the same order each time that the same offsets are read.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};

use super::state::State;
use crate::client::{Client, Event, Fetched, Fetcher, Isolation, TopicPartition, topic_name};
use crate::records::{Decoder, RecordBuffer};

/// The partitions share this for each fetch, and again for what is decoded.
const READ_AHEAD_BYTES: usize = 16 << 20;
const SHARE_BYTES_MIN: usize = 64 << 10;

pub struct Round {
    pub records: RecordBuffer,
    /// Where each partition goes on.
    pub to: Vec<i64>,
}

struct Input {
    partition: TopicPartition,
    /// What no round has covered yet.
    offsets: Range<i64>,
    fetched: VecDeque<Fetched>,
    decoded_to: i64,
    decoded: RecordBuffer,
    taken: usize,
}

pub struct Source {
    fetcher: Fetcher,
    decoder: Decoder,
    share_bytes: usize,
    inputs: Vec<Input>,
    /// The timestamp of each input's next record.
    heads: BinaryHeap<Reverse<(i64, usize)>>,
}

/// Fails unless the source is the same topic, and still reaches the end of the range.
pub fn check(client: &mut Client, state: &State) -> Result<()> {
    let epochs = Vec::from_iter(state.spans.iter().map(|it| it.epoch));
    let (topic, ends) = client.epoch_ends(&topic_name(&state.source), &epochs)?;
    ensure!(
        topic.id == state.source_id,
        "topic {} was deleted and created again since the copy began",
        state.source
    );
    for ((partition, span), end) in topic.partitions().zip(&state.spans).zip(ends) {
        if end < span.end && span.from < span.end {
            return Err(lost(&partition, span.end, end));
        }
    }
    Ok(())
}

/// The log has no offset `wanted`, and `nearest` is its nearer edge.
fn lost((name, index): &TopicPartition, wanted: i64, nearest: i64) -> anyhow::Error {
    let name = &name.0;
    match nearest < wanted {
        true => anyhow!(
            "{name}-{index} was truncated to offset {nearest}, and the copy needs it up to {wanted}"
        ),
        false => anyhow!(
            "retention or a deletion took offsets {wanted} to {} of {name}-{index} before they were copied",
            nearest - 1
        ),
    }
}

impl Source {
    /// `ranges` go by partition index.
    pub fn open(client: &mut Client, name: &str, ranges: Vec<Range<i64>>) -> Result<Self> {
        let name = topic_name(name);
        let metadata = client.retry(|it| it.partial_metadata(std::slice::from_ref(&name)))?;
        let mut fetcher = Fetcher::new(client, metadata, Isolation::Committed);
        let share_bytes = (READ_AHEAD_BYTES / ranges.len()).max(SHARE_BYTES_MIN);
        fetcher.limit_partition_bytes(share_bytes);
        let inputs = Vec::from_iter((0..).zip(ranges).map(|(index, offsets)| {
            fetcher.add((name.clone(), index), offsets.start, offsets.end);
            Input {
                partition: (name.clone(), index),
                decoded_to: offsets.start,
                offsets,
                fetched: VecDeque::new(),
                decoded: RecordBuffer::default(),
                taken: 0,
            }
        }));
        let mut source = Self {
            fetcher,
            decoder: Decoder::new(),
            share_bytes,
            inputs,
            heads: BinaryHeap::new(),
        };
        (0..source.inputs.len()).try_for_each(|index| source.find_head(index))?;
        Ok(source)
    }

    pub fn is_done(&self) -> bool {
        self.heads.is_empty()
    }

    /// The next records, until they fill `bytes`.
    pub fn round(&mut self, bytes: usize) -> Result<Round> {
        let mut records = RecordBuffer::default();
        while records.size() < bytes
            && let Some(Reverse((_, index))) = self.heads.pop()
        {
            let input = &mut self.inputs[index];
            records.push(&input.decoded.get(input.taken).expect("it is the head"));
            input.taken += 1;
            self.find_head(index)?;
        }
        let to = self.inputs.iter().map(|it| it.offsets.start).collect();
        Ok(Round { records, to })
    }

    fn find_head(&mut self, index: usize) -> Result<()> {
        loop {
            let input = &mut self.inputs[index];
            if let Some(record) = input.decoded.get(input.taken) {
                input.offsets.start = record.offset;
                self.heads.push(Reverse((record.timestamp, index)));
                return Ok(());
            }
            if input.decoded_to >= input.offsets.end {
                input.offsets.start = input.offsets.end;
                return Ok(());
            }
            let Some(fetched) = input.fetched.front_mut() else {
                self.fetch()?;
                continue;
            };
            input.decoded.clear();
            input.taken = 0;
            input.decoded_to = fetched.read(&mut self.decoder, |record| {
                input.decoded.push(record);
                anyhow::Ok(input.decoded.size() < self.share_bytes)
            })?;
            fetched.offsets.start = input.decoded_to;
            if fetched.offsets.is_empty() {
                input.fetched.pop_front();
                (self.fetcher).hold(&input.partition, !input.fetched.is_empty());
            }
        }
    }

    fn fetch(&mut self) -> Result<()> {
        for event in self.fetcher.poll()? {
            match event {
                Event::Records(mut fetched) => {
                    self.fetcher.hold(&fetched.partition, true);
                    fetched.detach();
                    let input = &mut self.inputs[fetched.partition.1 as usize];
                    input.fetched.push_back(fetched);
                }
                Event::Jump {
                    partition,
                    from,
                    to,
                } => return Err(lost(&partition, from, to)),
            }
        }
        Ok(())
    }
}
