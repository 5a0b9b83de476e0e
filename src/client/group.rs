//! One member of a classic consumer group: joining, assigning, heartbeats and committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
    SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::assignor::{self, ASSIGNORS};
use super::committer::PLACEHOLDER;
use super::metadata::address;
use super::{Client, ClientError, Committer, Connection, Topic, check};

pub(super) const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");

/// The Java client's `session.timeout.ms`.
const SESSION_TIMEOUT_MS: i32 = 45_000;

/// Kafka stores a commit as one batch, and fails it if that passes 1 MiB.
const OFFSETS_PER_COMMIT: usize = 2000;

/// The last versions that take one group, and not a list of them.
const FIND_COORDINATOR_VERSION_MAX: i16 = 3;
const OFFSET_FETCH_VERSION_MAX: i16 = 7;

/// A topic's name and a partition's index.
pub type TopicPartition = (TopicName, i32);

pub struct Member {
    client: Client,
    session: Session,
    topics: BTreeMap<TopicName, Topic>,
}

pub(super) struct Session {
    pub group: GroupId,
    /// Names the group in errors.
    pub subject: String,
    coordinator: Option<String>,
    pub member_id: StrBytes,
    /// In the consumer protocol, the member's epoch.
    pub generation: i32,
}

impl ClientError {
    /// Whether a member that is told this has to join its group again.
    pub fn calls_for_joining(&self) -> bool {
        use ResponseError::{
            IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
        };
        matches!(
            self.code(),
            Some(IllegalGeneration | MemberIdRequired | RebalanceInProgress | UnknownMemberId)
        )
    }
}

impl Member {
    pub fn new(client: Client, group: &str, topics: &[Topic]) -> Self {
        Self {
            client,
            session: Session::new(group),
            topics: topics.iter().map(|t| (t.name.clone(), t.clone())).collect(),
        }
    }

    /// Takes in newer metadata of the member's topics, for the next time that it assigns them.
    pub fn update(&mut self, topics: &[Topic]) {
        (self.topics).extend(topics.iter().map(|t| (t.name.clone(), t.clone())));
    }

    /// Takes part in a rebalance and returns this member's partitions. As the leader it hands
    /// out none until the group has `quorum` members, so that none of them starts early.
    pub fn join(&mut self, quorum: usize) -> Result<BTreeSet<TopicPartition>, ClientError> {
        let subscription = assignor::subscription(self.topics.keys())?;
        let topics = &self.topics;
        let deadline = Instant::now() + self.client.timeout;
        loop {
            let joined = self.session.run(&mut self.client, |session, client, at| {
                let joined = session.join(client, at, &subscription)?;
                let shares = assignor::assign(client, &joined, topics, quorum)?;
                session.sync(client, at, joined.protocol_name, shares)
            });
            match &joined {
                Err(error) if error.calls_for_joining() && Instant::now() < deadline => {}
                _ => return assignor::decode_assignment(joined?),
            }
        }
    }

    /// See [`ClientError::calls_for_joining`].
    pub fn heartbeat(&mut self) -> Result<(), ClientError> {
        self.session.run(&mut self.client, |session, client, at| {
            let response = client.call(at, |_| {
                HeartbeatRequest::default()
                    .with_group_id(session.group.clone())
                    .with_generation_id(session.generation)
                    .with_member_id(session.member_id.clone())
            })?;
            check(response.error_code, &session.subject, None)
        })
    }

    pub fn commit(&mut self, offsets: &BTreeMap<TopicPartition, i64>) -> Result<(), ClientError> {
        let offsets: Vec<_> = offsets.iter().collect();
        offsets
            .chunks(OFFSETS_PER_COMMIT)
            .try_for_each(|some| self.commit_together(some))
    }

    /// Commits every partition of the member's topics, in its present generation. It takes over
    /// the connection to the coordinator.
    pub fn committer(&mut self) -> Result<Committer, ClientError> {
        let partitions: Vec<_> = self.topics.values().flat_map(Topic::partitions).collect();
        let offsets: Vec<_> = partitions.iter().map(|key| (key, &PLACEHOLDER)).collect();
        let topics = self.commit_topics(&offsets);
        self.session.run(&mut self.client, |session, client, at| {
            let connection = match client.connections.remove(at) {
                Some(open) => open,
                None => Connection::open(&client.connector, at, client.request_timeout)?,
            };
            let request = session.commit_request(&topics);
            Committer::new(connection, session.subject.clone(), &request)
        })
    }

    /// What a transaction needs to commit this member's offsets.
    pub fn group_metadata(&mut self) -> Result<super::GroupMetadata, ClientError> {
        self.session.run(&mut self.client, |session, _, at| {
            Ok(super::GroupMetadata {
                group: session.group.clone(),
                coordinator: at.to_owned(),
                member_id: session.member_id.clone(),
                generation: session.generation,
            })
        })
    }

    fn commit_together(&mut self, offsets: &[(&TopicPartition, &i64)]) -> Result<(), ClientError> {
        let topics = self.commit_topics(offsets);
        self.session.run(&mut self.client, |session, client, at| {
            let response = client.call(at, |_| session.commit_request(&topics))?;
            check_commit(&response, &session.subject)
        })
    }

    fn commit_topics(&self, offsets: &[(&TopicPartition, &i64)]) -> Vec<OffsetCommitRequestTopic> {
        let of_topic = |offsets: &[(&TopicPartition, &i64)]| {
            let ((name, _), _) = offsets[0];
            let partitions = offsets.iter().map(|((_, index), offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(*index)
                    .with_committed_offset(**offset)
            });
            OffsetCommitRequestTopic::default()
                .with_name(name.clone())
                .with_topic_id(
                    self.topics
                        .get(name)
                        .map(|topic| topic.id)
                        .unwrap_or_default(),
                )
                .with_partitions(partitions.collect())
        };
        let topics = offsets.chunk_by(|((a, _), _), ((b, _), _)| a == b);
        topics.map(of_topic).collect()
    }

    /// Every offset that the group has committed.
    pub fn committed(&mut self) -> Result<BTreeMap<TopicPartition, i64>, ClientError> {
        self.session.committed(&mut self.client)
    }

    pub fn leave(mut self) -> Result<(), ClientError> {
        self.session.run(&mut self.client, |session, client, at| {
            let response = client.call(at, |version| {
                let request = LeaveGroupRequest::default().with_group_id(session.group.clone());
                let id = session.member_id.clone();
                if version < 3 {
                    request.with_member_id(id)
                } else {
                    request.with_members(vec![MemberIdentity::default().with_member_id(id)])
                }
            })?;
            check(response.error_code, &session.subject, None)
        })
    }
}

pub(super) fn check_commit(
    response: &OffsetCommitResponse,
    subject: &str,
) -> Result<(), ClientError> {
    let mut partitions = response.topics.iter().flat_map(|t| &t.partitions);
    partitions.try_for_each(|p| check(p.error_code, subject, None))
}

impl Session {
    pub fn new(group: &str) -> Self {
        Self {
            group: GroupId(StrBytes::from_string(group.to_owned())),
            subject: format!("group {group}"),
            coordinator: None,
            member_id: StrBytes::new(),
            generation: -1,
        }
    }

    pub fn committed(
        &mut self,
        client: &mut Client,
    ) -> Result<BTreeMap<TopicPartition, i64>, ClientError> {
        self.run(client, |session, client, at| {
            let response = client.call_up_to(at, OFFSET_FETCH_VERSION_MAX, |_| {
                OffsetFetchRequest::default()
                    .with_group_id(session.group.clone())
                    .with_topics(None)
            })?;
            check(response.error_code, &session.subject, None)?;
            let mut offsets = BTreeMap::new();
            for topic in &response.topics {
                for partition in &topic.partitions {
                    check(partition.error_code, &session.subject, None)?;
                    let key = (topic.name.clone(), partition.partition_index);
                    offsets.insert(key, partition.committed_offset);
                }
            }
            Ok(offsets)
        })
    }

    fn commit_request(&self, topics: &[OffsetCommitRequestTopic]) -> OffsetCommitRequest {
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.member_id.clone())
            .with_topics(topics.to_vec())
    }

    /// Runs `attempt` against the coordinator's address, finding it again after each failure.
    pub fn run<T>(
        &mut self,
        client: &mut Client,
        mut attempt: impl FnMut(&mut Self, &mut Client, &str) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        client.retry(|client| {
            let coordinator = match self.coordinator.take() {
                Some(known) => known,
                None => self.find_coordinator(client)?,
            };
            let outcome = attempt(self, client, &coordinator);
            if !outcome.as_ref().is_err_and(ClientError::is_retriable) {
                self.coordinator = Some(coordinator);
            }
            outcome
        })
    }

    fn find_coordinator(&self, client: &mut Client) -> Result<String, ClientError> {
        let seed = client.any_broker()?;
        let response = client.call_up_to(&seed, FIND_COORDINATOR_VERSION_MAX, |_| {
            FindCoordinatorRequest::default().with_key(self.group.0.clone())
        })?;
        check(response.error_code, &self.subject, response.error_message)?;
        Ok(address(&response.host, response.port))
    }

    /// The response lists the group's members for its leader, and none for the others.
    fn join(
        &mut self,
        client: &mut Client,
        coordinator: &str,
        subscription: &Bytes,
    ) -> Result<JoinGroupResponse, ClientError> {
        let protocol = |name| {
            JoinGroupRequestProtocol::default()
                .with_name(StrBytes::from_static_str(name))
                .with_metadata(subscription.clone())
        };
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(client.timeout_ms())
            .with_member_id(self.member_id.clone())
            .with_protocol_type(PROTOCOL_TYPE)
            .with_protocols(ASSIGNORS.map(protocol).into());
        let response = client.call(coordinator, |_| request)?;
        if response.error_code == ResponseError::UnknownMemberId.code() {
            self.member_id = StrBytes::new();
        } else if !response.member_id.is_empty() {
            self.member_id = response.member_id.clone();
        }
        check(response.error_code, &self.subject, None)?;
        self.generation = response.generation_id;
        Ok(response)
    }

    fn sync(
        &self,
        client: &mut Client,
        coordinator: &str,
        assignor: Option<StrBytes>,
        assignments: Vec<SyncGroupRequestAssignment>,
    ) -> Result<Bytes, ClientError> {
        let response = client.call(coordinator, |_| {
            SyncGroupRequest::default()
                .with_group_id(self.group.clone())
                .with_generation_id(self.generation)
                .with_member_id(self.member_id.clone())
                .with_protocol_type(Some(PROTOCOL_TYPE))
                .with_protocol_name(assignor)
                .with_assignments(assignments)
        })?;
        check(response.error_code, &self.subject, None)?;
        Ok(response.assignment)
    }
}
