//! Requests to the group `billing`, as a well-behaved client would send them.

use std::net::Ipv4Addr;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, SyncGroupRequest,
};
use uuid::Uuid;

use super::{REBALANCE, SESSION};
use crate::group::{Commit, Fetch, Join, copy_text};

fn group_id() -> GroupId {
    copy_text("billing").into()
}

/// At version 3, which admits a new member in one step.
pub fn join(member_id: &str) -> Join {
    offering(member_id, &["range"])
}

pub fn offering(member_id: &str, protocols: &[&'static str]) -> Join {
    let protocol = |name: &&'static str| {
        JoinGroupRequestProtocol::default()
            .with_name(copy_text(name))
            .with_metadata(Bytes::from(*name))
    };
    let request = JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(copy_text(member_id))
        .with_session_timeout_ms(SESSION.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type(copy_text("consumer"))
        .with_protocols(protocols.iter().map(protocol).collect());
    Join {
        request,
        version: 3,
        client_id: copy_text("app"),
        client_host: Ipv4Addr::LOCALHOST.into(),
        nonce: Uuid::nil(),
    }
}

pub fn join_static(member_id: &str, instance_id: &str) -> Join {
    let mut join = Join {
        version: 9,
        ..join(member_id)
    };
    join.request.group_instance_id = Some(copy_text(instance_id));
    join
}

/// What a leader assigns to a member.
pub fn share(member_id: &str, generation: i32) -> Bytes {
    format!("{member_id} in {generation}").into()
}

pub fn sync(member: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = member.members.iter().map(|other| {
        SyncGroupRequestAssignment::default()
            .with_member_id(other.member_id.clone())
            .with_assignment(share(&other.member_id, member.generation_id))
    });
    SyncGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
        .with_assignments(assignments.collect())
}

pub fn heartbeat(member: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
}

pub fn leave(member: &JoinGroupResponse) -> LeaveGroupRequest {
    let member = MemberIdentity::default().with_member_id(member.member_id.clone());
    LeaveGroupRequest::default()
        .with_group_id(group_id())
        .with_members(vec![member])
}

/// From a client that assigns its own partitions.
pub fn commit(topic: &str, partition: i32, offset: i64) -> Commit {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(copy_text(topic).into())
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_topics(vec![topic]);
    Commit {
        request,
        version: 9,
    }
}

pub fn sent_by(member: &JoinGroupResponse, mut commit: Commit) -> Commit {
    commit.request.member_id = member.member_id.clone();
    commit.request.generation_id_or_member_epoch = member.generation_id;
    commit
}

pub fn fetch_all() -> Fetch {
    let request = OffsetFetchRequestGroup::default()
        .with_group_id(group_id())
        .with_topics(None);
    Fetch {
        request,
        version: 9,
    }
}

pub fn fetch(topic: &str, partitions: Vec<i32>) -> Fetch {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(copy_text(topic).into())
        .with_partition_indexes(partitions);
    let mut fetch = fetch_all();
    fetch.request.topics = Some(vec![topic]);
    fetch
}

pub fn offsets_in(response: &OffsetFetchResponseGroup) -> Vec<(String, i32, i64)> {
    let mut offsets = Vec::new();
    for topic in &response.topics {
        for partition in &topic.partitions {
            offsets.push((
                topic.name.to_string(),
                partition.partition_index,
                partition.committed_offset,
            ));
        }
    }
    offsets
}
