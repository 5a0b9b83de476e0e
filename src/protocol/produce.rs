//! Produce, versions 3 to 13. Its frames are the only large ones, so it is decoded with a limit on
//! its entries, which a general decoder would let take thirty times the frame's memory.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;
use kafka_protocol::protocol::StrBytes;

use super::wire::{DecodeError, Reader};
use super::{LeaderHint, RequestHeader, ResponseFrames, TopicKey};

/// Topics and partitions in one request. Clients' default request size has room for 15,000.
pub const PRODUCE_ENTRIES_MAX: usize = 200_000;

const FLEXIBLE_FROM: i16 = 9;
const TOPIC_IDS_FROM: i16 = 13;

#[derive(Debug)]
pub struct ProduceRequest {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// Each topic, and how many of `partitions` are its.
    pub topics: Vec<(TopicKey, usize)>,
    /// Indexes and records. Null records are empty.
    pub partitions: Vec<(i32, Bytes)>,
}

/// One partition's part of the response.
#[derive(Debug)]
pub struct Produced {
    pub index: i32,
    pub base_offset: i64,
    pub append_time_ms: i64,
    pub log_start_offset: i64,
    pub error: Option<Box<ProduceError>>,
}

#[derive(Debug)]
pub struct ProduceError {
    pub code: ResponseError,
    pub message: Option<String>,
    pub records: Vec<BatchIndexAndErrorMessage>,
    /// From version 10.
    pub leader: Option<LeaderHint>,
}

impl ProduceRequest {
    pub fn decode(version: i16, mut body: Bytes) -> Result<ProduceRequest, DecodeError> {
        let mut reader = Reader {
            bytes: &mut body,
            flexible: version >= FLEXIBLE_FROM,
        };
        let transactional_id = reader.nullable_string()?.map(StrBytes::from_utf8);
        let transactional_id = transactional_id
            .transpose()
            .map_err(|_| DecodeError::NotUtf8)?;
        let (acks, timeout_ms) = (reader.bytes.try_get_i16()?, reader.bytes.try_get_i32()?);
        let mut entries = 0;
        let mut counted = |count: usize| {
            entries += count;
            (entries <= PRODUCE_ENTRIES_MAX)
                .then_some(count)
                .ok_or(DecodeError::TooManyEntries(PRODUCE_ENTRIES_MAX))
        };
        let topic_count = counted(reader.count()?)?;
        let (mut topics, mut partitions) = (
            Vec::with_capacity(topic_count),
            Vec::with_capacity(topic_count),
        );
        for _ in 0..topic_count {
            let topic = reader.topic(version >= TOPIC_IDS_FROM)?;
            let count = counted(reader.count()?)?;
            partitions.reserve(count);
            for _ in 0..count {
                partitions.push((
                    reader.bytes.try_get_i32()?,
                    reader.nullable_bytes()?.unwrap_or_default(),
                ));
                reader.skip_tagged_fields()?;
            }
            reader.skip_tagged_fields()?;
            topics.push((topic, count));
        }
        reader.skip_tagged_fields()?;
        Ok(ProduceRequest {
            transactional_id,
            acks,
            timeout_ms,
            topics,
            partitions,
        })
    }
}

impl ResponseFrames {
    /// `topics` and `partitions` are laid out as in the request.
    pub fn push_produce(
        &mut self,
        request: &RequestHeader,
        topics: &[(TopicKey, usize)],
        partitions: &[Produced],
    ) {
        let version = request.version;
        self.frame(request, |frames| {
            let mut out = frames.writer(version >= FLEXIBLE_FROM);
            let hints = partitions
                .iter()
                .filter_map(|partition| partition.error.as_ref()?.leader.as_ref());
            let mut partitions = partitions.iter();
            let topics = topics.iter().filter(|(_, count)| *count > 0);
            out.count(Some(topics.clone().count()));
            for (topic, count) in topics {
                out.topic(topic);
                out.count(Some(*count));
                for partition in partitions.by_ref().take(*count) {
                    let error = partition.error.as_deref();
                    out.bytes.put_i32(partition.index);
                    out.bytes
                        .put_i16(error.map_or(0, |error| error.code.code()));
                    out.bytes.put_i64(partition.base_offset);
                    out.bytes.put_i64(partition.append_time_ms);
                    if version >= 5 {
                        out.bytes.put_i64(partition.log_start_offset);
                    }
                    if version >= 8 {
                        let records = error.map_or(&[][..], |error| &error.records);
                        out.count(Some(records.len()));
                        for record in records {
                            out.bytes.put_i32(record.batch_index);
                            out.nullable_string(record.batch_index_error_message.as_deref());
                            out.no_tagged_fields();
                        }
                        out.nullable_string(error.and_then(|error| error.message.as_deref()));
                    }
                    out.leader_hint(0, error.and_then(|error| error.leader.as_ref()));
                }
                out.no_tagged_fields();
            }
            let (flexible, throttle_time_ms) = (out.flexible, 0);
            frames.mark();
            frames.writer(flexible).bytes.put_i32(throttle_time_ms);
            frames.leader_endpoints(flexible, hints);
        });
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::produce_response::{
        PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{self, ApiKey, ProduceResponse, TopicName};
    use kafka_protocol::protocol::{Encodable, StrBytes};
    use uuid::Uuid;

    use super::*;
    use crate::metadata::TopicId;

    const ID: Uuid = Uuid::from_u128(7);

    fn name() -> TopicName {
        TopicName(StrBytes::from_static_str("orders"))
    }

    fn key(version: i16) -> TopicKey {
        if version >= TOPIC_IDS_FROM {
            TopicKey::Id(TopicId(ID))
        } else {
            TopicKey::Name(name().0)
        }
    }

    fn request(version: i16, records: &[Option<Bytes>]) -> Bytes {
        let partition = |(records, index): (&Option<Bytes>, i32)| {
            let partition = PartitionProduceData::default()
                .with_index(index)
                .with_records(records.clone());
            partition.with_unknown_tagged_field(9, Bytes::from_static(b"later"))
        };
        let topic = TopicProduceData::default()
            .with_name(name())
            .with_topic_id(ID);
        let topic = topic.with_partition_data(records.iter().zip(0..).map(partition).collect());
        let mut bytes = BytesMut::new();
        let request = messages::ProduceRequest::default()
            .with_acks(-1)
            .with_topic_data(vec![topic]);
        request.encode(&mut bytes, version).unwrap();
        bytes.freeze()
    }

    #[test]
    fn a_request_is_decoded_whole_or_not_at_all() {
        let records = Bytes::from(vec![1; 300]);
        for version in 3..=13 {
            let bytes = request(version, &[Some(records.clone()), None]);
            let decoded = ProduceRequest::decode(version, bytes.clone()).unwrap();
            assert_eq!(
                (decoded.acks, decoded.topics),
                (-1, vec![(key(version), 2)])
            );
            assert_eq!(
                decoded.partitions,
                [(0, records.clone()), (1, Bytes::new())]
            );
            for len in 0..bytes.len() {
                assert_eq!(
                    ProduceRequest::decode(version, bytes.slice(..len)).err(),
                    Some(DecodeError::Truncated)
                );
            }
        }
    }

    #[test]
    fn a_request_with_too_many_entries_is_refused() {
        let error = ProduceRequest::decode(3, request(3, &vec![None; PRODUCE_ENTRIES_MAX])).err();
        assert_eq!(
            error,
            Some(DecodeError::TooManyEntries(PRODUCE_ENTRIES_MAX))
        );
    }

    #[test]
    fn a_response_has_the_bytes_that_the_generated_encoder_gives() {
        let blamed = BatchIndexAndErrorMessage::default()
            .with_batch_index(4)
            .with_batch_index_error_message(Some("late".into()));
        let error = ProduceError {
            code: ResponseError::InvalidTimestamp,
            message: Some("bad".into()),
            records: vec![blamed.clone()],
            leader: None,
        };
        let partitions = [
            Produced {
                index: 1,
                base_offset: 10,
                append_time_ms: 77,
                log_start_offset: 2,
                error: None,
            },
            Produced {
                index: 3,
                base_offset: -1,
                append_time_ms: -1,
                log_start_offset: -1,
                error: Some(error.into()),
            },
        ];
        let good = PartitionProduceResponse::default()
            .with_index(1)
            .with_base_offset(10)
            .with_log_append_time_ms(77)
            .with_log_start_offset(2);
        let bad = PartitionProduceResponse::default()
            .with_index(3)
            .with_base_offset(-1)
            .with_error_code(32);
        let bad = bad
            .with_error_message(Some("bad".into()))
            .with_record_errors(vec![blamed]);
        let topic = TopicProduceResponse::default()
            .with_name(name())
            .with_topic_id(ID);
        let expected = ProduceResponse::default()
            .with_responses(vec![topic.with_partition_responses(vec![good, bad])]);
        for version in 3..=13 {
            let header = RequestHeader {
                key: ApiKey::Produce,
                version,
                correlation_id: 5,
            };
            let (mut ours, mut theirs) = (ResponseFrames::default(), ResponseFrames::default());
            ours.push_produce(&header, &[(key(version), 2)], &partitions);
            theirs.push(&header, &expected).unwrap();
            assert_eq!(ours.take_bytes(), theirs.take_bytes(), "version {version}");
        }
    }
}
