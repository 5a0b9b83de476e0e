//! The record browser. It reads as a `read_committed` consumer would, from the partition's leader.

use std::ops::Range;

use axum::http::StatusCode;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, TopicName};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin::failure::Failure;
use crate::admin::view::View;
use crate::metadata::BrokerId;
use crate::protocol::READ_COMMITTED;
use crate::records::{self, BatchError, Committed, Decoder, Record};

const LIST_OFFSETS_VERSION: i16 = 7;
const FETCH_VERSION: i16 = 12;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

const RECORDS_PER_PAGE: usize = 50;
/// A page ends early at either of these.
const FETCHES_MAX: usize = 16;
const PAGE_BYTES_MAX: usize = 2 << 20;
const FETCH_BYTES: i32 = 512 << 10;
/// Of a key or a value, and of a header's. The rest is left out.
const FIELD_BYTES_MAX: usize = 32 << 10;
const HEADER_BYTES_MAX: usize = 1 << 10;
const HEADERS_MAX: usize = 100;

/// The records from `offset`, from `time_ms`, or up to `before`. With none of these, the newest.
#[derive(Deserialize)]
pub struct Wanted {
    name: String,
    #[serde(default)]
    partition: i32,
    offset: Option<i64>,
    time_ms: Option<u64>,
    before: Option<i64>,
}

pub async fn browse(view: &View, wanted: &Wanted) -> Result<Value, Failure> {
    let topic = &view.topic(&wanted.name)?.topic;
    let state = topic.partition(wanted.partition).ok_or_else(|| {
        let last = topic.partitions.len() - 1;
        Failure::not_found(format!("The topic has partitions 0 to {last}."))
    })?;
    let leader = view.leader_of(state);
    let source = Source {
        view,
        leader: leader.ok_or(Failure::unavailable("The partition has no leader."))?,
        topic: TopicName(topic.name.to_string().into()),
        partition: wanted.partition,
    };
    let start = source.offset_at(EARLIEST).await?;
    let end = source.offset_at(LATEST).await?.max(start);
    let within = |offset: i64| offset.clamp(start, end);
    let page = match (wanted.offset, wanted.time_ms) {
        (Some(offset), _) => source.read(within(offset)..end).await?,
        (None, Some(time)) => match source
            .offset_at(time.try_into().unwrap_or(i64::MAX))
            .await?
        {
            -1 => source.read(end..end).await?,
            offset => source.read(within(offset)..end).await?,
        },
        (None, None) => {
            source
                .read_last(start..within(wanted.before.unwrap_or(end)))
                .await?
        }
    };
    Ok(json!({
        "partitions": topic.partitions.len(),
        "leader": source.leader,
        "start": start,
        "end": end,
        "from": page.offsets.start,
        "next": page.next,
        "rows": page.rows,
    }))
}

struct Source<'a> {
    view: &'a View,
    leader: BrokerId,
    topic: TopicName,
    partition: i32,
}

impl Source<'_> {
    /// As many as fit, from the start of `offsets`.
    async fn read(&self, offsets: Range<i64>) -> Result<Page, Failure> {
        let mut page = Page {
            next: offsets.start,
            offsets,
            rows: Vec::new(),
            bytes: 0,
        };
        // The first is made even for no offsets, so that a caller who may not read is told so.
        for _ in 0..FETCHES_MAX {
            let fetched = self.fetch(page.next).await?;
            page.add(&fetched).await.map_err(|error| {
                let reason = format!("The batch at offset {} is damaged: {error}", page.next);
                Failure::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
            })?;
            if page.is_done() {
                break;
            }
        }
        Ok(page)
    }

    /// Compaction and aborts can leave long stretches with no record, so this halves its way back
    /// to the last one.
    async fn read_last(&self, Range { start, end }: Range<i64>) -> Result<Page, Failure> {
        let page = self.read_tail(start..end).await?;
        if !page.rows.is_empty() || page.offsets.start == start {
            return Ok(page);
        }
        let (mut low, mut high) = (start, page.offsets.start);
        while high - low > 1 {
            let middle = low.midpoint(high);
            let probe = self.read(middle..high).await?;
            match probe.rows.last().and_then(|row| row["offset"].as_i64()) {
                Some(last) if probe.next == high => (low, high) = (last, last + 1),
                None if probe.next == high => high = middle,
                _ => low = middle,
            }
        }
        Ok(Page {
            next: end,
            ..self.read_tail(start..high).await?
        })
    }

    /// A log is only read forwards, so this starts later until the page reaches the end.
    async fn read_tail(&self, Range { start, end }: Range<i64>) -> Result<Page, Failure> {
        let mut count = RECORDS_PER_PAGE as i64;
        loop {
            let page = self.read(start.max(end - count)..end).await?;
            if page.next == end || count == 1 {
                return Ok(page);
            }
            count = (page.next - page.offsets.start).clamp(1, count / 2);
        }
    }

    async fn offset_at(&self, timestamp: i64) -> Result<i64, Failure> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.topic.clone())
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        let response = self.view.ask(self.leader, LIST_OFFSETS_VERSION, request);
        let topics = response.await?.topics.into_iter();
        let answer = topics.flat_map(|it| it.partitions).next();
        let answer = answer.unwrap_or_default();
        Failure::check(answer.error_code).map(|()| answer.offset)
    }

    async fn fetch(&self, offset: i64) -> Result<PartitionData, Failure> {
        let partition = FetchPartition::default()
            .with_partition(self.partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        let response = self.view.ask(self.leader, FETCH_VERSION, request).await?;
        Failure::check(response.error_code)?;
        let mut answers = response.responses.into_iter().flat_map(|it| it.partitions);
        let answer = answers.next().unwrap_or_default();
        Failure::check(answer.error_code).map(|()| answer)
    }
}

struct Page {
    offsets: Range<i64>,
    next: i64,
    rows: Vec<Value>,
    bytes: usize,
}

impl Page {
    fn is_done(&self) -> bool {
        self.next == self.offsets.end
            || self.rows.len() >= RECORDS_PER_PAGE
            || self.bytes >= PAGE_BYTES_MAX
    }

    async fn add(&mut self, fetched: &PartitionData) -> Result<(), BatchError> {
        let aborted = fetched.aborted_transactions.iter().flatten();
        let mut committed = Committed::new(aborted.map(|it| (it.producer_id.0, it.first_offset)));
        let mut decoder = Decoder::new();
        for batch in records::batches(fetched.records.as_deref().unwrap_or_default()) {
            let (header, body) = batch?;
            if committed.admits(&header) {
                for record in decoder.records(&header, body)? {
                    if self.is_done() {
                        return Ok(());
                    }
                    self.push(record?);
                }
                // A batch may have taken long to inflate, and probes and scrapes share this thread.
                tokio::task::yield_now().await;
            }
            self.advance(header.last_offset());
        }
        Ok(())
    }

    fn advance(&mut self, past: i64) {
        self.next = (past + 1).clamp(self.next, self.offsets.end);
    }

    fn push(&mut self, record: Record<'_>) {
        let is_wanted = (self.next..self.offsets.end).contains(&record.offset);
        self.advance(record.offset);
        if !is_wanted {
            return;
        }
        let mut show = |bytes: Option<&[u8]>, limit: usize| {
            self.bytes += bytes.map_or(0, |bytes| bytes.len().min(limit));
            bytes.map(|bytes| field(bytes, limit))
        };
        let headers = record.headers.clone().take(HEADERS_MAX);
        let headers = headers.map(|(key, value)| [Some(key), value]);
        let headers = headers.map(|pair| pair.map(|bytes| show(bytes, HEADER_BYTES_MAX)));
        let headers: Vec<_> = headers.collect();
        let row = json!({
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": show(record.key, FIELD_BYTES_MAX),
            "value": show(record.value, FIELD_BYTES_MAX),
            "headers": headers,
            "header_count": record.headers.count(),
        });
        self.rows.push(row);
    }
}

/// The first `limit` bytes: as text if they can be read as such, or else in hexadecimal.
fn field(bytes: &[u8], limit: usize) -> Value {
    let (size, is_cut) = (bytes.len(), bytes.len() > limit);
    let shown = &bytes[..size.min(limit)];
    let text = match str::from_utf8(shown) {
        // The cut may fall inside a character.
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&shown[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    };
    let is_unreadable = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\r' | '\t');
    let text = text.filter(|text| !text.contains(is_unreadable));
    let hex = || {
        shown
            .iter()
            .map(|byte| format!("{byte:02x} "))
            .collect::<String>()
    };
    json!({
        "size": size,
        "is_cut": is_cut,
        "is_binary": text.is_none(),
        "text": text.map_or_else(|| hex().trim_end().to_owned(), str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_text_only_if_it_can_be_read() {
        let shown = |bytes: &[u8]| {
            let field = field(bytes, 4);
            (field["text"].clone(), field["is_cut"].clone())
        };
        assert_eq!(shown(b"a\tb"), ("a\tb".into(), false.into()));
        assert_eq!(shown("abcé".as_bytes()), ("abc".into(), true.into()));
        assert_eq!(shown(b"ab\xc3"), ("61 62 c3".into(), false.into()));
        assert_eq!(shown(b"\0abcd"), ("00 61 62 63".into(), true.into()));
    }
}
