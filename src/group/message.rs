//! What goes into the state machine and what comes out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, OffsetCommitRequest, OffsetCommitResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Append;
use crate::metadata::{Topic, TopicId};

/// The topics that exist now.
pub trait Topics {
    fn named(&self, name: &str) -> Option<Arc<Topic>>;
    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>>;
}

/// The world outside, at the moment of an event.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    pub topics: &'a dyn Topics,
}

/// The work that events leave for the caller.
#[derive(Default)]
pub struct Effects {
    pub replies: Vec<(Ticket, Reply)>,
    /// To append in this order. Report each one's outcome, in the same order, to `on_appended`.
    pub appends: Vec<Append>,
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
}

#[derive(Debug)]
pub struct Join {
    pub request: JoinGroupRequest,
    pub version: i16,
    pub client_id: StrBytes,
    pub client_host: IpAddr,
    /// Makes the member's id unique, if it needs one.
    pub nonce: Uuid,
}

#[derive(Debug)]
pub struct Commit {
    pub request: OffsetCommitRequest,
    pub version: i16,
}

#[derive(Debug)]
pub struct Fetch {
    pub request: OffsetFetchRequestGroup,
    pub version: i16,
}

/// The answer to the [`Request`] of the same name.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Leave(LeaveGroupResponse),
    Commit(OffsetCommitResponse),
    Fetch(OffsetFetchResponseGroup),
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

impl Request {
    pub fn group_id(&self) -> &StrBytes {
        match self {
            Self::Join(join) => &join.request.group_id,
            Self::Sync(request) => &request.group_id,
            Self::Heartbeat(request) => &request.group_id,
            Self::Leave(request) => &request.group_id,
            Self::Commit(commit) => &commit.request.group_id,
            Self::Fetch(fetch) => &fetch.request.group_id,
        }
    }

    /// The reply that turns the whole request away.
    pub fn refuse(&self, error: ResponseError) -> Reply {
        let code = error.code();
        match self {
            Self::Join(join) => Reply::join_error(join.request.member_id.clone(), error),
            Self::Sync(_) => Reply::sync_error(error),
            Self::Heartbeat(_) => {
                Reply::Heartbeat(HeartbeatResponse::default().with_error_code(code))
            }
            Self::Leave(_) => Reply::leave_error(error),
            Self::Commit(commit) => Reply::Commit(commit.refuse(error)),
            Self::Fetch(fetch) => Reply::Fetch(fetch.refuse(error)),
        }
    }
}

impl Reply {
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
