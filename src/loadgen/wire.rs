//! The three messages on the hot path, coded by hand so that nothing is allocated or copied:
//! Produce requests, Produce responses and Fetch responses.

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;

use super::layout::{Layout, Numbers};
use super::link::Frame;
use crate::client::Leader;

const PRODUCE_FLEXIBLE_FROM: i16 = 9;
const FETCH_FLEXIBLE_FROM: i16 = 12;
/// For both Produce and Fetch.
const TOPIC_IDS_FROM: i16 = 13;

/// The tags of a partition's `CurrentLeader`.
const PRODUCE_LEADER_TAG: usize = 0;
const FETCH_LEADER_TAG: usize = 1;

/// The Java client's `request.timeout.ms`.
const PRODUCE_TIMEOUT_MS: i32 = 30_000;

/// A partition's error, with the leader that the broker points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub leader: Option<Leader>,
}

pub struct Writer<'a> {
    frame: &'a mut Frame,
    flexible: bool,
}

impl Writer<'_> {
    fn put(&mut self, bytes: &[u8]) {
        self.frame.bytes.extend_from_slice(bytes);
    }

    /// The length of an array or of a run of bytes.
    fn length(&mut self, length: usize) {
        if !self.flexible {
            return self.put(&(length as u32).to_be_bytes());
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.put(&[rest as u8 | 0x80]);
            rest >>= 7;
        }
        self.put(&[rest as u8]);
    }

    fn no_tags(&mut self) {
        if self.flexible {
            self.put(&[0]);
        }
    }

    pub fn batch(&mut self, header: &[u8], body: &bytes::Bytes) {
        self.length(header.len() + body.len());
        self.put(header);
        self.frame.push_body(body);
    }
}

/// Writes a Produce request of `batches`, which are sorted by partition. `write` is to call
/// [`Writer::batch`] once.
pub fn encode_produce<B>(
    frame: &mut Frame,
    version: i16,
    acks: i16,
    layout: &Layout,
    batches: &[B],
    partition_of: impl Fn(&B) -> usize,
    mut write: impl FnMut(&mut Writer, &B),
) {
    let flexible = version >= PRODUCE_FLEXIBLE_FROM;
    let mut out = Writer { frame, flexible };
    let no_transaction: &[u8] = if flexible { &[0] } else { &[0xff, 0xff] };
    out.put(no_transaction);
    out.put(&acks.to_be_bytes());
    out.put(&PRODUCE_TIMEOUT_MS.to_be_bytes());
    let topics = || batches.chunk_by(|a, b| layout.same_topic(partition_of(a), partition_of(b)));
    out.length(topics().count());
    for batches in topics() {
        let (topic, _) = layout.locate(partition_of(&batches[0]));
        if version >= TOPIC_IDS_FROM {
            out.put(topic.id.as_bytes());
        } else {
            if flexible {
                out.length(topic.name.len());
            } else {
                out.put(&(topic.name.len() as u16).to_be_bytes());
            }
            out.put(topic.name.as_bytes());
        }
        out.length(batches.len());
        for batch in batches {
            out.put(&layout.locate(partition_of(batch)).1.to_be_bytes());
            write(&mut out, batch);
            out.no_tags();
        }
        out.no_tags();
    }
    out.no_tags();
}

struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest
            .split_off(..count)
            .context("the broker sent a truncated response")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn error(&mut self) -> Result<Option<ResponseError>> {
        Ok(ResponseError::try_from_code(i16::from_be_bytes(
            self.array()?,
        )))
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("the broker sent an overlong varint")
    }

    /// The length of an array or of a run of bytes. Null counts as empty.
    fn length(&mut self) -> Result<usize> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            Ok(self.i32()?.max(0) as usize)
        }
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let length = if self.flexible {
            self.length()?
        } else {
            i16::from_be_bytes(self.array()?).max(0) as usize
        };
        self.take(length)
    }

    /// Passes over tagged fields, and returns the one with the `wanted` tag.
    fn tags(&mut self, wanted: Option<usize>) -> Result<Option<Self>> {
        let mut found = None;
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let tag = self.varint()?;
            let size = self.varint()?;
            let rest = self.take(size)?;
            if Some(tag) == wanted {
                found = Some(Self {
                    rest,
                    flexible: true,
                });
            }
        }
        Ok(found)
    }

    fn skip_tags(&mut self) -> Result<()> {
        self.tags(None).map(drop)
    }

    /// Reads the tagged fields that end a partition's answer.
    fn refusal(
        &mut self,
        error: Option<ResponseError>,
        leader_tag: usize,
    ) -> Result<Option<Refusal>> {
        let leader = match self.tags(Some(leader_tag))? {
            Some(mut field) => Some(Leader {
                broker: field.i32()?,
                epoch: field.i32()?,
            }),
            None => None,
        };
        Ok(error.map(|error| Refusal { error, leader }))
    }

    fn topic(&mut self, version: i16, layout: &Layout) -> Result<Numbers> {
        layout.find(if version >= TOPIC_IDS_FROM {
            self.take(16)?
        } else {
            self.string()?
        })
    }

    /// Walks the topics of a response, calling `read` for what follows each partition's index.
    fn partitions(
        &mut self,
        version: i16,
        layout: &Layout,
        mut read: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.length()? {
            let numbers = self.topic(version, layout)?;
            for _ in 0..self.length()? {
                let partition = numbers.of(self.i32()?)?;
                read(self, partition)?;
            }
            self.skip_tags()?;
        }
        Ok(())
    }
}

/// Passes each partition's base offset, or its error, to `visit`.
pub fn decode_produce(
    response: &[u8],
    version: i16,
    layout: &Layout,
    mut visit: impl FnMut(usize, Result<i64, Refusal>) -> Result<()>,
) -> Result<()> {
    let flexible = version >= PRODUCE_FLEXIBLE_FROM;
    let mut reader = Reader {
        rest: response,
        flexible,
    };
    reader.skip_tags()?;
    reader.partitions(version, layout, |reader, partition| {
        let error = reader.error()?;
        let base_offset = i64::from_be_bytes(reader.array()?);
        // The append time, then the log start offset.
        reader.take(if version >= 5 { 16 } else { 8 })?;
        if version >= 8 {
            // Errors of single records, then the message.
            for _ in 0..reader.length()? {
                reader.i32()?;
                reader.string()?;
                reader.skip_tags()?;
            }
            reader.string()?;
        }
        let refusal = reader.refusal(error, PRODUCE_LEADER_TAG)?;
        visit(partition, refusal.map_or(Ok(base_offset), Err))
    })
}

/// Passes each partition's batches, or its error, to `visit`. Returns the session id, or the
/// error of the whole request.
pub fn decode_fetch(
    response: &[u8],
    version: i16,
    layout: &Layout,
    mut visit: impl FnMut(usize, Result<&[u8], Refusal>) -> Result<()>,
) -> Result<Result<i32, ResponseError>> {
    let flexible = version >= FETCH_FLEXIBLE_FROM;
    let mut reader = Reader {
        rest: response,
        flexible,
    };
    reader.skip_tags()?;
    let _throttle_time_ms = reader.i32()?;
    let (error, session_id) = if version >= 7 {
        (reader.error()?, reader.i32()?)
    } else {
        (None, 0)
    };
    reader.partitions(version, layout, |reader, partition| {
        let error = reader.error()?;
        // The high watermark, the last stable offset, then the log start offset.
        reader.take(if version >= 5 { 24 } else { 16 })?;
        for _aborted_transaction in 0..reader.length()? {
            reader.take(16)?;
            reader.skip_tags()?;
        }
        if version >= 11 {
            let _preferred_read_replica = reader.i32()?;
        }
        let size = reader.length()?;
        let batches = reader.take(size)?;
        let refusal = reader.refusal(error, FETCH_LEADER_TAG)?;
        visit(partition, refusal.map_or(Ok(batches), Err))
    })?;
    Ok(error.map_or(Ok(session_id), Err))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::fetch_response::{
        self, AbortedTransaction, FetchableTopicResponse, PartitionData,
    };
    use kafka_protocol::messages::produce_response::{
        self, BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{
        FetchResponse, ProduceRequest, ProduceResponse, ResponseHeader,
    };
    use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};

    use super::*;

    fn versions<M: Message>() -> std::ops::RangeInclusive<i16> {
        M::VERSIONS.min..=M::VERSIONS.max
    }

    const HINT: Leader = Leader {
        broker: 3,
        epoch: 8,
    };

    /// The response as a link hands it over.
    fn encoded<M: Encodable + HeaderVersion>(message: &M, version: i16) -> Vec<u8> {
        let mut out = Vec::new();
        ResponseHeader::default()
            .encode(&mut out, M::header_version(version))
            .unwrap();
        message.encode(&mut out, version).unwrap();
        out.split_off(4)
    }

    #[test]
    fn produce_requests_agree_with_the_generated_codec() {
        let layout = Layout::sample(&[2, 3]);
        let body = |partition: usize| Bytes::from(vec![partition as u8; 1 + partition * 1000]);
        for version in versions::<ProduceRequest>() {
            let mut frame = Frame::default();
            let write = |out: &mut Writer, partition: &usize| out.batch(b"head", &body(*partition));
            encode_produce(&mut frame, version, -1, &layout, &[1, 3, 4], |p| *p, write);
            let mut bytes = Bytes::from(frame.pieces().collect::<Vec<_>>().concat());
            let request = ProduceRequest::decode(&mut bytes, version).unwrap();
            assert!(bytes.is_empty());
            assert_eq!((request.acks, request.transactional_id), (-1, None));
            let mut found = Vec::new();
            for topic in request.topic_data {
                let key = if version >= 13 {
                    topic.topic_id.as_bytes()
                } else {
                    topic.name.as_bytes()
                };
                for data in &topic.partition_data {
                    let partition = layout.find(key).unwrap().of(data.index).unwrap();
                    assert_eq!(
                        data.records,
                        Some([b"head", &body(partition)[..]].concat().into())
                    );
                    found.push(partition);
                }
            }
            assert_eq!(found, [1, 3, 4]);
        }
    }

    #[test]
    fn produce_responses_agree_with_the_generated_codec() {
        let layout = Layout::sample(&[2, 3]);
        let topic = &layout.topics()[1];
        let refused = PartitionProduceResponse::default()
            .with_error_code(ResponseError::InvalidRecord.code())
            .with_record_errors(vec![BatchIndexAndErrorMessage::default()])
            .with_error_message(Some("no".into()));
        let hint = produce_response::LeaderIdAndEpoch::default()
            .with_leader_id(HINT.broker.into())
            .with_leader_epoch(HINT.epoch);
        let accepted = PartitionProduceResponse::default()
            .with_index(2)
            .with_base_offset(90);
        for version in versions::<ProduceResponse>() {
            let leader = (version >= 10).then_some(HINT);
            let refused = refused
                .clone()
                .with_current_leader(leader.map(|_| hint.clone()).unwrap_or_default());
            let response = ProduceResponse::default().with_responses(vec![
                TopicProduceResponse::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.id)
                    .with_partition_responses(vec![refused, accepted.clone()]),
            ]);
            let mut found = Vec::new();
            decode_produce(
                &encoded(&response, version),
                version,
                &layout,
                |partition, outcome| {
                    found.push((partition, outcome));
                    Ok(())
                },
            )
            .unwrap();
            let error = ResponseError::InvalidRecord;
            assert_eq!(found, [(2, Err(Refusal { error, leader })), (4, Ok(90))]);
        }
    }

    #[test]
    fn fetch_responses_agree_with_the_generated_codec() {
        let layout = Layout::sample(&[2, 3]);
        let topic = &layout.topics()[1];
        let refused = PartitionData::default()
            .with_error_code(ResponseError::OffsetOutOfRange.code())
            .with_unknown_tagged_field(9, Bytes::from_static(b"new"));
        let served = PartitionData::default()
            .with_partition_index(1)
            .with_aborted_transactions(Some(vec![AbortedTransaction::default()]))
            .with_records(Some(vec![5; 300].into()));
        let hint = fetch_response::LeaderIdAndEpoch::default()
            .with_leader_id(HINT.broker.into())
            .with_leader_epoch(HINT.epoch);
        for version in versions::<FetchResponse>() {
            let (error, leader) = (
                ResponseError::OffsetOutOfRange,
                (version >= 12).then_some(HINT),
            );
            let refused = refused
                .clone()
                .with_current_leader(leader.map(|_| hint.clone()).unwrap_or_default());
            let session_id = if version >= 7 { 44 } else { 0 };
            let response = FetchResponse::default()
                .with_session_id(session_id)
                .with_responses(vec![
                    FetchableTopicResponse::default()
                        .with_topic(topic.name.clone())
                        .with_topic_id(topic.id)
                        .with_partitions(vec![refused, served.clone()]),
                ]);
            let bytes = encoded(&response, version);
            let mut found = Vec::new();
            let session = decode_fetch(&bytes, version, &layout, |partition, outcome| {
                found.push((partition, outcome.map(<[u8]>::to_vec)));
                Ok(())
            });
            assert_eq!(session.unwrap(), Ok(session_id));
            assert_eq!(
                found,
                [(2, Err(Refusal { error, leader })), (3, Ok(vec![5; 300]))]
            );
            assert!(decode_fetch(&bytes[..200], version, &layout, |_, _| Ok(())).is_err());
        }
    }
}
