//! OffsetCommit: decides which offsets of a request to store, and what to answer.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitResponse;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};

use super::limits::{COMMIT_BYTES_MAX, TOPIC_BYTES};
use super::membership::Membership;
use super::message::error_code;
use super::record::{Change, Committed, STRING_BYTES_MAX};
use super::step::{Step, Then};
use super::stored::Stored;
use super::{Commit, Input, Reply, Ticket, copy_text};
use crate::config::GroupConfig;
use crate::metadata::{Topic, TopicId};

const TOPIC_IDS_VERSION: i16 = 10;
const GROUP_ID_NOT_FOUND_VERSION: i16 = 9;

/// A commit checked against the topics, and not yet against its group.
pub struct Plan {
    /// They stop once `bytes` is past the limit.
    pub changes: Vec<Change>,
    bytes: usize,
    response: OffsetCommitResponse,
    /// Kafka consults the group only for a request that names a partition that exists.
    pub names_a_partition: bool,
}

impl Commit {
    pub(super) fn plan(&self, input: Input<'_>, config: &GroupConfig) -> Plan {
        // Only versions 2 to 4 can ask for one.
        let retention_ms = Some(self.request.retention_time_ms).filter(|ms| *ms != -1);
        let expiry_ms = retention_ms.map(|ms| input.wall_ms.saturating_add(ms));
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let mut names_a_partition = false;
        let mut topics = Vec::with_capacity(self.request.topics.len());
        for asked in &self.request.topics {
            let found = if self.version >= TOPIC_IDS_VERSION {
                input
                    .topics
                    .with_id(TopicId(asked.topic_id))
                    .ok_or(ResponseError::UnknownTopicId)
            } else {
                input
                    .topics
                    .named(&asked.name)
                    .ok_or(ResponseError::UnknownTopicOrPartition)
            };
            if found.is_ok() && asked.partitions.is_empty() {
                continue;
            }
            let partitions = found.as_ref().map_or(0, |topic| topic.partitions.len());
            if bytes <= COMMIT_BYTES_MAX {
                changes.reserve(asked.partitions.len().min(partitions));
            }
            topics.push(answer_topic(asked, |partition| {
                let topic = found.as_ref().map_err(|error| *error)?;
                if topic.partition(partition.partition_index).is_none() {
                    return Err(ResponseError::UnknownTopicOrPartition);
                }
                names_a_partition = true;
                if bytes <= COMMIT_BYTES_MAX {
                    let change = change(topic, partition, input.wall_ms, expiry_ms, config)?;
                    bytes += change.size(&self.request.group_id);
                    changes.push(change);
                }
                Ok(())
            }));
        }
        // Kafka lists what it does not know first.
        for topic in &mut topics {
            topic.partitions.sort_by_key(exists);
        }
        topics.sort_by_key(|topic| topic.partitions.first().is_some_and(exists));
        let response = OffsetCommitResponse::default().with_topics(topics);
        Plan {
            changes,
            bytes,
            response,
            names_a_partition,
        }
    }

    pub(super) fn refuse(&self, error: ResponseError) -> OffsetCommitResponse {
        let topics = self
            .request
            .topics
            .iter()
            .map(|topic| answer_topic(topic, |_| Err(error)));
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// Like [`Self::refuse`], but a partition that does not exist is told so.
    pub fn refuse_existing(
        &self,
        input: Input<'_>,
        config: &GroupConfig,
        error: ResponseError,
    ) -> Reply {
        self.plan(input, config).give_up(Err(error))
    }

    /// A producer need not say whose offsets it commits. Only its own epoch then fences it.
    pub(super) fn is_from_producer_alone(&self) -> bool {
        let request = &self.request;
        self.producer.is_some()
            && request.generation_id_or_member_epoch < 0
            && request.member_id.is_empty()
            && request.group_instance_id.is_none()
    }

    /// Whether it comes from a client that assigns its own partitions, and so may start a group.
    pub(super) fn may_create_group(&self) -> bool {
        self.request.generation_id_or_member_epoch < 0
    }

    pub(super) fn missing_group_error(&self) -> ResponseError {
        if self.version >= GROUP_ID_NOT_FOUND_VERSION {
            ResponseError::GroupIdNotFound
        } else {
            ResponseError::IllegalGeneration
        }
    }
}

impl Plan {
    pub fn carry_out(
        self,
        step: &mut Step<'_>,
        ticket: Ticket,
        commit: &Commit,
        membership: &mut Membership,
        stored: &Stored,
    ) {
        let partitions = self.changes.iter().filter_map(Change::committed);
        let allowed = membership
            .on_commit(step, commit, partitions.map(|(_, id)| id))
            .and_then(|()| self.check_size(step, commit, stored));
        if allowed.is_err() || self.changes.is_empty() {
            step.reply(ticket, self.give_up(allowed));
        } else {
            let reply = Reply::Commit(self.response);
            let then = match commit.producer {
                Some(producer) => Then::Stage(ticket, reply, producer),
                None => Then::Reply(ticket, reply),
            };
            step.write(self.changes, then);
        }
    }

    /// The reply when nothing is stored.
    pub fn give_up(self, outcome: Result<(), ResponseError>) -> Reply {
        reply(self.response, outcome)
    }

    fn check_size(
        &self,
        step: &mut Step<'_>,
        commit: &Commit,
        stored: &Stored,
    ) -> Result<(), ResponseError> {
        // The exact growth takes a look-up for each offset, so it is worked out only near the limit.
        let fits = self.bytes + self.response.topics.len() * TOPIC_BYTES <= step.room_bytes
            || step.has_room(
                commit
                    .producer
                    .map_or_else(|| self.growth(stored), |_| self.bytes),
            );
        if fits && self.bytes <= COMMIT_BYTES_MAX {
            Ok(())
        } else {
            Err(ResponseError::InvalidCommitOffsetSize)
        }
    }

    /// Zero for a commit that only moves offsets, so a full partition still takes those.
    fn growth(&self, stored: &Stored) -> usize {
        let mut bytes = 0;
        let mut previous = None;
        for change in &self.changes {
            if let Change::Offset {
                topic,
                partition,
                value: Some((_, committed)),
            } = change
            {
                let offsets = stored.topics().get(topic);
                if previous.replace(topic) != Some(topic) && offsets.is_none() {
                    bytes += TOPIC_BYTES;
                }
                let old = offsets.and_then(|offsets| offsets.partitions.get(partition));
                bytes += committed
                    .size()
                    .saturating_sub(old.map_or(0, Committed::size));
            }
        }
        bytes
    }
}

/// An error from the group or the log becomes the answer for every partition that exists.
pub fn reply(mut response: OffsetCommitResponse, outcome: Result<(), ResponseError>) -> Reply {
    if let Err(error) = outcome {
        let partitions = response
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions);
        for partition in partitions.filter(|partition| exists(partition)) {
            partition.error_code = error.code();
        }
    }
    Reply::Commit(response)
}

fn exists(partition: &OffsetCommitResponsePartition) -> bool {
    partition.error_code != ResponseError::UnknownTopicOrPartition.code()
        && partition.error_code != ResponseError::UnknownTopicId.code()
}

fn answer_topic(
    topic: &OffsetCommitRequestTopic,
    mut decide: impl FnMut(&OffsetCommitRequestPartition) -> Result<(), ResponseError>,
) -> OffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error_code(decide(partition)))
    });
    OffsetCommitResponseTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

fn change(
    topic: &Topic,
    partition: &OffsetCommitRequestPartition,
    wall_ms: i64,
    expiry_ms: Option<i64>,
    config: &GroupConfig,
) -> Result<Change, ResponseError> {
    let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
    // Whatever the setting's name says, Kafka counts UTF-16 units.
    let most = config.offset_metadata_max_bytes;
    if metadata.len() > STRING_BYTES_MAX
        || (metadata.len() > most && metadata.encode_utf16().count() > most)
    {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    let committed = Committed {
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch,
        metadata: copy_text(metadata),
        timestamp_ms: wall_ms,
        expiry_ms,
    };
    Ok(Change::Offset {
        topic: topic.name.clone(),
        partition: partition.partition_index,
        value: Some((topic.id, committed)),
    })
}
