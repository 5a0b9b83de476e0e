//! What goes into the state machine and what comes out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupId, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    SyncGroupRequest, SyncGroupResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::consumer::Denial;
use super::limits::ID_BYTES_MAX;
use super::{Append, commit, copy_text};
use crate::metadata::{Principal, Topic, TopicId, TopicName};

type DescribedClassic = describe_groups_response::DescribedGroup;
type DescribedConsumer = consumer_group_describe_response::DescribedGroup;

/// The topics that exist now.
pub trait Topics {
    fn named(&self, name: &str) -> Option<Arc<Topic>>;
    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>>;
    /// Changes whenever a topic is created, grown or deleted, and with the ACLs.
    fn version(&self) -> u64;
    /// The topic with the next serial number. Those rise from 1 as topics appear.
    fn created_after(&self, serial: u64) -> Option<(u64, TopicName)>;
    /// With no `client`, whether every client may.
    fn may_describe(&self, _client: Option<&(Principal, IpAddr)>, _topic: &str) -> bool {
        true
    }
}

/// What administrators have set for single groups.
pub trait GroupSettings {
    fn duration(&self, group_id: &str, key: &str) -> Option<Duration>;
}

/// The world outside, at the moment of an event.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    pub topics: &'a dyn Topics,
    pub settings: &'a dyn GroupSettings,
}

/// The work that events leave for the caller.
pub struct Effects<R = Reply, A = Append> {
    pub replies: Vec<(Ticket, R)>,
    /// To append in this order. Report each one's outcome, in the same order, to `on_appended`.
    pub appends: Vec<A>,
}

impl<R, A> Default for Effects<R, A> {
    fn default() -> Self {
        Self {
            replies: Vec::new(),
            appends: Vec::new(),
        }
    }
}

/// The caller's name for a request. Each gets exactly one reply, at once or after a later event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub usize);

/// A request, in the shape of its newest version.
#[derive(Debug)]
pub enum Request {
    Join(Join),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    Commit(Commit),
    Fetch(Fetch),
    ConsumerHeartbeat(ConsumerHeartbeat),
    Describe(Describe),
    DescribeConsumer(DescribeConsumer),
    Delete(Delete),
    DeleteOffsets(OffsetDeleteRequest),
}

/// Who sent a request.
#[derive(Debug)]
pub struct Client {
    pub id: StrBytes,
    pub host: IpAddr,
    pub principal: Principal,
}

impl Client {
    pub(super) fn id(&self) -> StrBytes {
        copy_text(&self.id[..self.id.floor_char_boundary(ID_BYTES_MAX)])
    }

    /// As Java prints an address, which is what Kafka's tools show.
    pub(super) fn host(&self) -> StrBytes {
        format!("/{}", self.host).into()
    }
}

#[derive(Debug)]
pub struct Join {
    pub request: JoinGroupRequest,
    pub version: i16,
    pub client: Client,
    /// Makes the member's id unique, if it needs one.
    pub nonce: Uuid,
}

#[derive(Debug)]
pub struct Commit {
    pub request: OffsetCommitRequest,
    pub version: i16,
    /// The id and epoch of the producer whose transaction it is in.
    pub producer: Option<(i64, i16)>,
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub request: OffsetFetchRequestGroup,
    pub version: i16,
    /// An offset that an open transaction may replace is refused.
    pub require_stable: bool,
}

#[derive(Debug)]
pub struct ConsumerHeartbeat {
    /// With a member id, even where its version leaves that to the broker.
    pub request: ConsumerGroupHeartbeatRequest,
    pub client: Client,
}

#[derive(Debug)]
pub struct Describe {
    pub group_id: GroupId,
    pub version: i16,
}

#[derive(Debug)]
pub struct DescribeConsumer(pub GroupId);

#[derive(Debug)]
pub struct Delete(pub GroupId);

/// The answer to the [`Request`] of the same name.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Leave(LeaveGroupResponse),
    Commit(OffsetCommitResponse),
    Fetch(OffsetFetchResponseGroup),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    Describe(DescribedClassic),
    DescribeConsumer(DescribedConsumer),
    Delete(Result<(), ResponseError>),
    DeleteOffsets(OffsetDeleteResponse),
    /// It answers `on_marker`.
    Marker(Result<(), ResponseError>),
}

/// One kind of [`Request`], paired with its kind of [`Reply`].
pub trait Exchange: Into<Request> {
    type Response;

    /// # Panics
    /// If `reply` answers another kind of request.
    fn response(reply: Reply) -> Self::Response;
}

macro_rules! exchange {
    ($kind:ident, $request:ty, $response:ty) => {
        impl From<$request> for Request {
            fn from(request: $request) -> Self {
                Self::$kind(request)
            }
        }

        impl Exchange for $request {
            type Response = $response;

            fn response(reply: Reply) -> $response {
                match reply {
                    Reply::$kind(response) => response,
                    _ => unreachable!("a reply is of its request's kind"),
                }
            }
        }
    };
}

exchange!(Join, Join, JoinGroupResponse);
exchange!(Sync, SyncGroupRequest, SyncGroupResponse);
exchange!(Heartbeat, HeartbeatRequest, HeartbeatResponse);
exchange!(Leave, LeaveGroupRequest, LeaveGroupResponse);
exchange!(Commit, Commit, OffsetCommitResponse);
exchange!(Fetch, Fetch, OffsetFetchResponseGroup);
exchange!(
    ConsumerHeartbeat,
    ConsumerHeartbeat,
    ConsumerGroupHeartbeatResponse
);
exchange!(Describe, Describe, DescribedClassic);
exchange!(DescribeConsumer, DescribeConsumer, DescribedConsumer);
exchange!(Delete, Delete, Result<(), ResponseError>);
exchange!(DeleteOffsets, OffsetDeleteRequest, OffsetDeleteResponse);

impl Request {
    pub fn group_id(&self) -> &StrBytes {
        match self {
            Self::Join(join) => &join.request.group_id,
            Self::Sync(request) => &request.group_id,
            Self::Heartbeat(request) => &request.group_id,
            Self::Leave(request) => &request.group_id,
            Self::Commit(commit) => &commit.request.group_id,
            Self::Fetch(fetch) => &fetch.request.group_id,
            Self::ConsumerHeartbeat(beat) => &beat.request.group_id,
            Self::Describe(describe) => &describe.group_id,
            Self::DescribeConsumer(DescribeConsumer(id)) | Self::Delete(Delete(id)) => id,
            Self::DeleteOffsets(request) => &request.group_id,
        }
    }

    /// The reply that turns the whole request away.
    pub fn refuse(&self, error: ResponseError) -> Reply {
        let code = error.code();
        match self {
            Self::Join(join) => Reply::join_error(join.request.member_id.clone(), error),
            Self::Sync(_) => Reply::sync_error(error),
            Self::Heartbeat(_) => Reply::heartbeat(Err(error)),
            Self::Leave(_) => Reply::leave_error(error),
            Self::Commit(commit) => Reply::Commit(commit.refuse(error)),
            Self::Fetch(fetch) => Reply::Fetch(fetch.refuse(error)),
            Self::ConsumerHeartbeat(_) => Denial::from(error).into_reply(),
            Self::Describe(describe) => Reply::Describe(
                DescribedClassic::default()
                    .with_group_id(describe.group_id.clone())
                    .with_error_code(code),
            ),
            Self::DescribeConsumer(DescribeConsumer(id)) => Reply::DescribeConsumer(
                DescribedConsumer::default()
                    .with_group_id(id.clone())
                    .with_error_code(code),
            ),
            Self::Delete(_) => Reply::Delete(Err(error)),
            Self::DeleteOffsets(_) => Reply::delete_offsets_error(error),
        }
    }
}

impl Reply {
    /// For a reply that has waited for a write with this outcome.
    pub(super) fn unless_failed(self, outcome: Result<(), ResponseError>) -> Self {
        let Err(error) = outcome else { return self };
        match self {
            Self::Join(response) => Self::join_error(response.member_id, error),
            Self::Sync(_) => Self::sync_error(error),
            Self::Leave(_) => Self::leave_error(error),
            Self::Commit(response) => commit::reply(response, outcome),
            Self::ConsumerHeartbeat(_) => Denial::from(error).into_reply(),
            Self::Delete(_) => Self::Delete(outcome),
            Self::Marker(_) => Self::Marker(outcome),
            Self::DeleteOffsets(_) => Self::delete_offsets_error(error),
            Self::Heartbeat(_) | Self::Fetch(_) | Self::Describe(_) | Self::DescribeConsumer(_) => {
                self
            }
        }
    }

    pub(super) fn heartbeat(outcome: Result<(), ResponseError>) -> Self {
        Self::Heartbeat(HeartbeatResponse::default().with_error_code(error_code(outcome)))
    }

    pub(super) fn delete_offsets_error(error: ResponseError) -> Self {
        Self::DeleteOffsets(OffsetDeleteResponse::default().with_error_code(error.code()))
    }

    pub(super) fn join_error(member_id: StrBytes, error: ResponseError) -> Self {
        Self::Join(
            JoinGroupResponse::default()
                .with_member_id(member_id)
                .with_error_code(error.code()),
        )
    }

    pub(super) fn sync_error(error: ResponseError) -> Self {
        Self::Sync(SyncGroupResponse::default().with_error_code(error.code()))
    }

    pub(super) fn leave_error(error: ResponseError) -> Self {
        Self::Leave(LeaveGroupResponse::default().with_error_code(error.code()))
    }
}

pub(super) fn error_code(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
