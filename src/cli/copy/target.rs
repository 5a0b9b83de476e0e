//! What the target holds, where each record goes, and which of a round's are there already.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use kafka_protocol::messages::TopicName;

use super::state::State;
use crate::cli::values::time_text;
use crate::client::{
    Client, Edge, Event, Fetcher, Isolation, Metadata, now_ms, partition_of, setting_in,
};
use crate::records::{Decoder, Record, RecordBuffer};

pub struct Target {
    pub name: TopicName,
    /// `None` if records do not expire.
    retention_ms: Option<i64>,
}

/// Records without a key have no order to keep, and are dealt out by their offsets.
pub fn partition_for(record: &Record<'_>, partitions: usize) -> usize {
    let by_offset = || partition_of(&record.offset.to_be_bytes(), partitions);
    (record.key).map_or_else(by_offset, |key| partition_of(key, partitions))
}

impl Target {
    pub fn open(client: &mut Client, name: TopicName) -> Result<Self> {
        let configs = client.configs(&name)?;
        let setting = |key| setting_in(&configs, key);
        ensure!(
            setting("message.timestamp.type") != "LogAppendTime",
            "topic {} would replace the records' timestamps; set its message.timestamp.type=CreateTime",
            name.0
        );
        let deletes = setting("cleanup.policy").contains("delete");
        let retention_ms = setting("retention.ms").parse().ok();
        Ok(Self {
            retention_ms: retention_ms.filter(|ms| deletes && *ms >= 0),
            name,
        })
    }

    /// Records keep their timestamps, so old ones could be deleted before anyone reads them.
    pub fn require_retention(&self, records: &RecordBuffer) -> Result<()> {
        let times = records.iter().map(|it| it.timestamp);
        if let Some((oldest, ms)) = times.filter(|it| *it >= 0).min().zip(self.retention_ms) {
            ensure!(
                now_ms() - oldest < ms,
                "topic {} would at once delete records from {}; raise its retention.ms, and run this again",
                self.name.0,
                time_text(oldest)
            );
        }
        Ok(())
    }

    /// The ends of the partitions that the copy began with, which must reach `least`.
    pub fn ends(
        &self,
        client: &mut Client,
        state: &State,
        least: &[i64],
    ) -> Result<(Metadata, Vec<i64>)> {
        let name = &self.name.0;
        let (metadata, mut ends) =
            client.list_offsets(std::slice::from_ref(&self.name), Edge::Latest)?;
        ensure!(
            metadata.topics[0].id == state.target_id,
            "topic {name} was deleted and created again during the copy"
        );
        let mut ends = ends.remove(0);
        ends.truncate(least.len());
        for (index, (end, least)) in ends.iter().zip(least).enumerate() {
            ensure!(
                end >= least,
                "{name}-{index} was truncated to offset {end}, and has lost copied records"
            );
        }
        Ok((metadata, ends))
    }

    pub fn other_data(&self, index: usize) -> String {
        format!(
            "{}-{index} holds other data, which this copy did not write",
            self.name.0
        )
    }

    /// What is left of the records that the target has got since the round began.
    pub fn tail(
        &self,
        client: &Client,
        metadata: Metadata,
        state: &State,
        ends: &[i64],
    ) -> Result<RecordBuffer> {
        let mut fetcher = Fetcher::new(client, metadata, Isolation::Uncommitted);
        for ((index, from), end) in (0..).zip(&state.target_offsets).zip(ends) {
            fetcher.add((self.name.clone(), index), *from, *end);
        }
        let (mut tail, mut decoder) = (RecordBuffer::default(), Decoder::new());
        while !fetcher.is_done() {
            for event in fetcher.poll()? {
                let Event::Records(fetched) = event else {
                    continue;
                };
                ensure!(
                    fetched.producers().all(|id| id == state.producer.0),
                    self.other_data(fetched.partition.1 as usize)
                );
                fetched.read(&mut decoder, |record| {
                    tail.push(record);
                    anyhow::Ok(true)
                })?;
            }
        }
        Ok(tail)
    }
}

/// The round without the first `written[index]` records of each partition.
pub fn rest_by_count(round: &RecordBuffer, mut written: Vec<i64>) -> RecordBuffer {
    let mut rest = RecordBuffer::default();
    for record in round.iter() {
        let index = partition_for(&record, written.len());
        written[index] -= 1;
        if written[index] < 0 {
            rest.push(&record);
        }
    }
    rest
}

/// The same for a round that compaction has thinned. Of each key's records the target has the
/// first few and the source the last few, so what they share is where those overlap.
pub fn rest_by_content(round: &RecordBuffer, tail: &RecordBuffer) -> RecordBuffer {
    let mut keys = HashMap::<_, [Vec<Record>; 2]>::new();
    for (side, records) in [round, tail].into_iter().enumerate() {
        for record in records.iter() {
            keys.entry(record.key).or_default()[side].push(Record {
                offset: 0,
                ..record
            });
        }
    }
    let overlaps = keys.into_iter().map(|(key, [left, written])| {
        let mut counts = (1..=left.len().min(written.len())).rev();
        let shared = counts.find(|count| written.ends_with(&left[..*count]));
        (key, shared.unwrap_or(0))
    });
    let mut overlaps: HashMap<_, _> = overlaps.collect();
    let mut rest = RecordBuffer::default();
    for record in round.iter() {
        match overlaps.get_mut(&record.key) {
            Some(shared @ 1..) => *shared -= 1,
            _ => rest.push(&record),
        }
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{BatchBuilder, Compression};

    /// Each word is a key of one letter, and a value.
    fn records(words: &str) -> RecordBuffer {
        let mut builder = BatchBuilder::new(Compression::None);
        for word in words.split(' ') {
            let (key, value) = word.as_bytes().split_at(1);
            builder.push(0, Some(key), Some(value), &[]);
        }
        let (batch, mut buffer) = (builder.finish(), RecordBuffer::default());
        for record in Decoder::new()
            .records(batch.header(), batch.body())
            .unwrap()
        {
            buffer.push(&record.unwrap());
        }
        buffer
    }

    #[test]
    fn a_thinned_round_goes_on_where_each_key_stopped() {
        for (round, tail, expected) in [
            ("b1 a3 c1", "a1 b1 a2", "a3 c1"),
            ("a2 a3 a4", "a1 a2 a3", "a4"),
            ("a1", "a1 a2", "a1"),
            ("a1 a2 a1 b2", "b1 a1 a2 a1", "b2"),
        ] {
            let rest = rest_by_content(&records(round), &records(tail));
            let words = rest
                .iter()
                .map(|it| [it.key.unwrap(), it.value.unwrap()].concat());
            assert_eq!(Vec::from_iter(words).join(&b' '), expected.as_bytes());
        }
    }
}
