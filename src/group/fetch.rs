//! OffsetFetch for one group: reads what the log holds, and nothing that is still on its way.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};

use super::limits::{OFFSET_BYTES, REPLY_BYTES_MAX};
use super::record::Committed;
use super::staged::Staged;
use super::stored::Stored;
use super::{Fetch, Topics, copy_text};
use crate::metadata::{TopicId, TopicName};

const GROUP_ERROR_VERSION: i16 = 2;
const TOPIC_IDS_VERSION: i16 = 10;

impl Fetch {
    pub(super) fn answer(
        &self,
        stored: &Stored,
        staged: &Staged,
        topics: &dyn Topics,
    ) -> OffsetFetchResponseGroup {
        let answer_offset = |topic: &TopicName, index: i32, committed: Option<&Committed>| {
            if self.require_stable && staged.has(topic, index) {
                answer_partition(index, None)
                    .with_error_code(ResponseError::UnstableOffsetCommit.code())
            } else {
                answer_partition(index, committed)
            }
        };
        let Some(asked) = &self.request.topics else {
            return self.response(every_offset(stored, topics, answer_offset));
        };
        let mut answers = Vec::with_capacity(asked.len());
        let mut unknown_ids = Vec::new();
        for asked in asked {
            let topic = if self.version >= TOPIC_IDS_VERSION {
                topics.with_id(TopicId(asked.topic_id))
            } else {
                topics.named(&asked.name)
            };
            if topic.is_none() && self.version >= TOPIC_IDS_VERSION {
                unknown_ids.push(refuse_topic(asked, ResponseError::UnknownTopicId));
                continue;
            }
            let offsets = topic.as_ref().and_then(|topic| stored.offsets(topic));
            answers.push(answer_topic(asked, |index| match &topic {
                Some(topic) => {
                    answer_offset(&topic.name, index, offsets.and_then(|it| it.get(&index)))
                }
                None => answer_partition(index, None),
            }));
        }
        answers.append(&mut unknown_ids);
        let answer = self.response(answers);
        // Only a request that repeats partitions can get this far.
        if Self::size(&answer) > REPLY_BYTES_MAX {
            return self.refuse(ResponseError::InvalidRequest);
        }
        answer
    }

    /// What an answer counts against `REPLY_BYTES_MAX`.
    pub fn size(answer: &OffsetFetchResponseGroup) -> usize {
        let partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
        let metadata =
            partitions.map(|partition| partition.metadata.as_deref().unwrap_or_default());
        metadata.map(|metadata| OFFSET_BYTES + metadata.len()).sum()
    }

    pub(super) fn refuse(&self, error: ResponseError) -> OffsetFetchResponseGroup {
        if self.version >= GROUP_ERROR_VERSION {
            return self.response(Vec::new()).with_error_code(error.code());
        }
        let asked = self.request.topics.iter().flatten();
        self.response(asked.map(|topic| refuse_topic(topic, error)).collect())
    }

    fn response(&self, topics: Vec<OffsetFetchResponseTopics>) -> OffsetFetchResponseGroup {
        OffsetFetchResponseGroup::default()
            .with_group_id(self.request.group_id.clone())
            .with_topics(topics)
    }
}

fn every_offset(
    stored: &Stored,
    topics: &dyn Topics,
    answer: impl Fn(&TopicName, i32, Option<&Committed>) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let live = stored
        .topics()
        .iter()
        .filter(|(_, offsets)| topics.with_id(offsets.id).is_some());
    live.map(|(name, offsets)| {
        let partitions = offsets.partitions.iter();
        let partitions = partitions.map(|(index, committed)| answer(name, *index, Some(committed)));
        OffsetFetchResponseTopics::default()
            .with_name(copy_text(name).into())
            .with_topic_id(offsets.id.0)
            .with_partitions(partitions.collect())
    })
    .collect()
}

fn answer_topic(
    asked: &OffsetFetchRequestTopics,
    answer: impl FnMut(i32) -> OffsetFetchResponsePartitions,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_partitions(
            asked
                .partition_indexes
                .iter()
                .copied()
                .map(answer)
                .collect(),
        )
}

fn refuse_topic(
    asked: &OffsetFetchRequestTopics,
    error: ResponseError,
) -> OffsetFetchResponseTopics {
    answer_topic(asked, |index| {
        answer_partition(index, None).with_error_code(error.code())
    })
}

fn answer_partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |committed| committed.leader_epoch))
        .with_metadata(Some(
            committed
                .map(|committed| committed.metadata.clone())
                .unwrap_or_default(),
        ))
}
