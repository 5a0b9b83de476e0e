//! The Fetch response, versions 4 to 18, written around its records so that they are not copied.

use bytes::BufMut;
use kafka_protocol::ResponseError;

use super::{LeaderHint, RequestHeader, ResponseFrames, TopicKey};
use crate::io::Slices;
use crate::metadata::{BrokerId, LogEnd};

const FLEXIBLE_FROM: i16 = 12;

#[derive(Debug, Default)]
pub struct FetchReply {
    pub error: Option<ResponseError>,
    pub session_id: i32,
    pub is_read_committed: bool,
    pub partitions: Vec<FetchedPartition>,
}

#[derive(Debug)]
pub struct FetchedPartition {
    pub topic: TopicKey,
    pub index: i32,
    pub offsets: Result<PartitionOffsets, ResponseError>,
    pub records: Slices,
    /// Those that overlap the records, by first offset.
    pub aborted: Vec<AbortedTransaction>,
    /// From version 16.
    pub leader: Option<LeaderHint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionOffsets {
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// Where the consumer should read instead.
    pub preferred_replica: Option<BrokerId>,
    /// Where the log parts from the records that the consumer says it has read.
    pub diverging_epoch: Option<LogEnd>,
}

impl PartitionOffsets {
    /// Where the records end that a consumer may get.
    pub fn end(&self, is_read_committed: bool) -> i64 {
        match is_read_committed {
            true => self.last_stable_offset,
            false => self.high_watermark,
        }
    }

    /// Whether the consumer has to do something else than wait for records here.
    pub fn is_redirection(&self) -> bool {
        self.preferred_replica.is_some() || self.diverging_epoch.is_some()
    }
}

impl ResponseFrames {
    pub fn push_fetch(&mut self, request: &RequestHeader, mut reply: FetchReply) {
        let (version, flexible) = (request.version, request.version >= FLEXIBLE_FROM);
        let same_topic = |one: &FetchedPartition, next: &FetchedPartition| one.topic == next.topic;
        self.frame(request, |frames| {
            let mut out = frames.writer(flexible);
            let throttle_time_ms = 0;
            out.bytes.put_i32(throttle_time_ms);
            if version >= 7 {
                out.bytes
                    .put_i16(reply.error.map_or(0, |error| error.code()));
                out.bytes.put_i32(reply.session_id);
            }
            out.count(Some(reply.partitions.chunk_by(same_topic).count()));
            for partitions in reply.partitions.chunk_by_mut(same_topic) {
                let mut out = frames.writer(flexible);
                out.topic(&partitions[0].topic);
                out.count(Some(partitions.len()));
                for partition in partitions {
                    frames.fetched_partition(version, reply.is_read_committed, partition);
                }
                frames.writer(flexible).no_tagged_fields();
            }
            frames.leader_endpoints(
                flexible,
                reply
                    .partitions
                    .iter()
                    .filter_map(|partition| partition.leader.as_ref()),
            );
        });
    }

    fn fetched_partition(
        &mut self,
        version: i16,
        is_read_committed: bool,
        partition: &mut FetchedPartition,
    ) {
        let mut out = self.writer(version >= FLEXIBLE_FROM);
        let offsets = partition.offsets.unwrap_or(PartitionOffsets {
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            preferred_replica: None,
            diverging_epoch: None,
        });
        out.bytes.put_i32(partition.index);
        out.bytes
            .put_i16(partition.offsets.err().map_or(0, |error| error.code()));
        out.bytes.put_i64(offsets.high_watermark);
        out.bytes.put_i64(offsets.last_stable_offset);
        if version >= 5 {
            out.bytes.put_i64(offsets.log_start_offset);
        }
        // Kafka's list of aborted transactions is null unless it was asked for or the topic is unknown
        // or refused.
        let lists_aborted = match partition.offsets {
            Ok(_) => is_read_committed,
            Err(error) => matches!(
                error,
                ResponseError::UnknownTopicOrPartition
                    | ResponseError::UnknownTopicId
                    | ResponseError::TopicAuthorizationFailed
            ),
        };
        out.count(lists_aborted.then_some(partition.aborted.len()));
        for aborted in &partition.aborted {
            out.bytes.put_i64(aborted.producer_id);
            out.bytes.put_i64(aborted.first_offset);
            out.no_tagged_fields();
        }
        if version >= 11 {
            out.bytes
                .put_i32(offsets.preferred_replica.map_or(-1, |replica| replica.0));
        }
        // Never null, which some clients cannot read.
        out.count(Some(partition.records.len()));
        self.insert(std::mem::take(&mut partition.records));
        let mut out = self.writer(version >= FLEXIBLE_FROM);
        match offsets.diverging_epoch {
            None => out.leader_hint(1, partition.leader.as_ref()),
            Some(end) => out.tagged_field(0, |out| {
                out.bytes.put_i32(end.last_epoch);
                out.bytes.put_i64(end.offset);
                out.no_tagged_fields();
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::fetch_response::{self, FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{ApiKey, FetchResponse, TopicName};
    use uuid::Uuid;

    use super::*;
    use crate::metadata::TopicId;

    #[test]
    fn a_response_has_the_bytes_that_the_generated_encoder_gives() {
        let records = Bytes::from(vec![9; 200]);
        let aborted = fetch_response::AbortedTransaction::default()
            .with_producer_id(3.into())
            .with_first_offset(4);
        let good = PartitionData::default()
            .with_high_watermark(8)
            .with_last_stable_offset(7)
            .with_aborted_transactions(Some(vec![aborted]))
            .with_log_start_offset(2);
        let bad = PartitionData::default()
            .with_error_code(1)
            .with_high_watermark(-1)
            .with_aborted_transactions(None);
        let topic = |name: &'static str, partitions| {
            let topic = FetchableTopicResponse::default().with_topic(TopicName(name.into()));
            topic
                .with_topic_id(Uuid::from_u128(name.len() as u128))
                .with_partitions(partitions)
        };
        let expected = FetchResponse::default().with_responses(vec![
            topic(
                "a",
                vec![
                    good.clone().with_records(Some(records.clone())),
                    good.with_partition_index(1),
                ],
            ),
            topic("bb", vec![bad]),
        ]);
        for version in 4..=18 {
            let offsets = Ok(PartitionOffsets {
                high_watermark: 8,
                last_stable_offset: 7,
                log_start_offset: 2,
                preferred_replica: None,
                diverging_epoch: None,
            });
            let partition = |name: &'static str, index, offsets: Result<_, _>, records: Bytes| {
                let id = TopicKey::Id(TopicId(Uuid::from_u128(name.len() as u128)));
                let topic = if version >= 13 {
                    id
                } else {
                    TopicKey::Name(name.into())
                };
                FetchedPartition {
                    topic,
                    index,
                    offsets,
                    records: records.into(),
                    aborted: Vec::from_iter(offsets.is_ok().then_some(AbortedTransaction {
                        producer_id: 3,
                        first_offset: 4,
                    })),
                    leader: None,
                }
            };
            let partitions = vec![
                partition("a", 0, offsets, records.clone()),
                partition("a", 1, offsets, Bytes::new()),
                partition("bb", 0, Err(ResponseError::OffsetOutOfRange), Bytes::new()),
            ];
            let session_id = if version >= 7 { 77 } else { 0 };
            let header = RequestHeader {
                key: ApiKey::Fetch,
                version,
                correlation_id: 5,
            };
            let (mut ours, mut theirs) = (ResponseFrames::default(), ResponseFrames::default());
            ours.push_fetch(
                &header,
                FetchReply {
                    error: None,
                    session_id,
                    is_read_committed: true,
                    partitions,
                },
            );
            theirs
                .push(&header, &expected.clone().with_session_id(session_id))
                .unwrap();
            assert_eq!(ours.take_bytes(), theirs.take_bytes(), "version {version}");
        }
    }
}
