//! The APIs of membership, and those that describe and delete groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, DeleteGroupsRequest, DeleteGroupsResponse,
    DescribeGroupsRequest, DescribeGroupsResponse, FindCoordinatorRequest, FindCoordinatorResponse,
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, ListGroupsRequest, ListGroupsResponse, SyncGroupRequest, SyncGroupResponse,
    consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::changes::Change;
use super::{Gate, Handler};
use crate::api::find_coordinator::{BATCHED_VERSION, GROUP_KEY_TYPE, TRANSACTION_KEY_TYPE};
use crate::api::join_group::NULL_PROTOCOL_VERSION;
use crate::metadata::Operation::{ClusterAction, Delete, Describe, Read};
use crate::metadata::ResourceType::{Group, Topic, TransactionalId};

/// Needs DESCRIBE on each group or transactional id.
pub(in crate::api) async fn find_coordinator(
    gate: &Gate,
    mut request: FindCoordinatorRequest,
    handler: impl Handler<FindCoordinatorRequest>,
) -> FindCoordinatorResponse {
    let key_type = request.key_type;
    let refusal = |key: &StrBytes| match key_type {
        GROUP_KEY_TYPE => gate.refusal(Describe, Group, key),
        TRANSACTION_KEY_TYPE => gate.refusal(Describe, TransactionalId, key),
        _ => gate.cluster_refusal(ClusterAction),
    };
    if gate.version < BATCHED_VERSION {
        let Some(code) = refusal(&request.key) else {
            return handler.run(request).await;
        };
        return FindCoordinatorResponse::default()
            .with_error_code(code)
            .with_error_message(Some("Authorization failed.".into()))
            .with_node_id((-1).into())
            .with_port(-1);
    }
    let refused = gate.split(&mut request.coordinator_keys, refusal, |key, code| {
        Coordinator::default()
            .with_key(key.clone())
            .with_error_code(code)
            .with_node_id((-1).into())
            .with_port(-1)
    });
    // The handler would create an internal topic, even for no key.
    let mut response = match request.coordinator_keys.is_empty() {
        true => FindCoordinatorResponse::default(),
        false => handler.run(request).await,
    };
    response.coordinators.extend(refused);
    response
}

/// Needs READ on the group.
pub(in crate::api) async fn join_group(
    gate: &Gate,
    request: JoinGroupRequest,
    handler: impl Handler<JoinGroupRequest>,
) -> JoinGroupResponse {
    match gate.refusal(Read, Group, &request.group_id) {
        Some(code) => JoinGroupResponse::default()
            .with_error_code(code)
            .with_protocol_name((gate.version < NULL_PROTOCOL_VERSION).then(StrBytes::new)),
        None => handler.run(request).await,
    }
}

/// Needs READ on the group.
pub(in crate::api) async fn sync_group(
    gate: &Gate,
    request: SyncGroupRequest,
    handler: impl Handler<SyncGroupRequest>,
) -> SyncGroupResponse {
    match gate.refusal(Read, Group, &request.group_id) {
        Some(code) => SyncGroupResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs READ on the group.
pub(in crate::api) async fn heartbeat(
    gate: &Gate,
    request: HeartbeatRequest,
    handler: impl Handler<HeartbeatRequest>,
) -> HeartbeatResponse {
    match gate.refusal(Read, Group, &request.group_id) {
        Some(code) => HeartbeatResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs READ on the group.
pub(in crate::api) async fn leave_group(
    gate: &Gate,
    request: LeaveGroupRequest,
    handler: impl Handler<LeaveGroupRequest>,
) -> LeaveGroupResponse {
    match gate.refusal(Read, Group, &request.group_id) {
        Some(code) => LeaveGroupResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Needs READ on the group, and DESCRIBE on each topic that it names. A pattern matches only topics
/// that its member may describe, which the group asks whenever topics or ACLs change.
pub(in crate::api) async fn consumer_group_heartbeat(
    gate: &Gate,
    request: ConsumerGroupHeartbeatRequest,
    handler: impl Handler<ConsumerGroupHeartbeatRequest>,
) -> ConsumerGroupHeartbeatResponse {
    let mut names = request.subscribed_topic_names.iter().flatten();
    let refusal = (gate.refusal(Read, Group, &request.group_id))
        .or_else(|| names.find_map(|name| gate.refusal(Describe, Topic, name)));
    match refusal {
        Some(code) => ConsumerGroupHeartbeatResponse::default().with_error_code(code),
        None => handler.run(request).await,
    }
}

/// Shows the groups that may be described: all of them with DESCRIBE on the cluster.
pub(in crate::api) async fn list_groups(
    gate: &Gate,
    request: ListGroupsRequest,
    handler: impl Handler<ListGroupsRequest>,
) -> ListGroupsResponse {
    let mut response = handler.run(request).await;
    if !gate.allows_cluster(Describe) {
        (response.groups).retain(|group| gate.allows(Describe, Group, &group.group_id));
    }
    response
}

/// Needs DESCRIBE on each group.
pub(in crate::api) async fn describe_groups(
    gate: &Gate,
    mut request: DescribeGroupsRequest,
    handler: impl Handler<DescribeGroupsRequest>,
) -> DescribeGroupsResponse {
    let refused = gate.split(
        &mut request.groups,
        |id| gate.refusal(Describe, Group, id),
        |id, code| {
            describe_groups_response::DescribedGroup::default()
                .with_group_id(id.clone())
                .with_error_code(code)
        },
    );
    let wants_operations = request.include_authorized_operations;
    let mut response = handler.run(request).await;
    for group in &mut response.groups {
        if wants_operations && group.error_code == 0 {
            group.authorized_operations = gate.operations(Group, &group.group_id);
        }
    }
    response.groups.splice(..0, refused);
    response
}

/// Needs DESCRIBE on each group, and on every topic that its members are assigned.
pub(in crate::api) async fn consumer_group_describe(
    gate: &Gate,
    mut request: ConsumerGroupDescribeRequest,
    handler: impl Handler<ConsumerGroupDescribeRequest>,
) -> ConsumerGroupDescribeResponse {
    use consumer_group_describe_response::DescribedGroup;
    let refused = gate.split(
        &mut request.group_ids,
        |id| gate.refusal(Describe, Group, id),
        |id, code| {
            DescribedGroup::default()
                .with_group_id(id.clone())
                .with_error_code(code)
        },
    );
    let wants_operations = request.include_authorized_operations;
    let mut response = handler.run(request).await;
    for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
        let is_hidden = (group.members.iter())
            .flat_map(|member| [&member.assignment, &member.target_assignment])
            .flat_map(|assignment| &assignment.topic_partitions)
            .any(|topic| gate.refusal(Describe, Topic, &topic.topic_name).is_some());
        if is_hidden {
            let message = "The group is assigned topics that the client may not describe.";
            *group = DescribedGroup::default()
                .with_group_id(group.group_id.clone())
                .with_error_code(ResponseError::TopicAuthorizationFailed.code())
                .with_error_message(Some(message.into()));
        } else if wants_operations {
            group.authorized_operations = gate.operations(Group, &group.group_id);
        }
    }
    response.groups.splice(..0, refused);
    response
}

/// Needs DELETE on each group.
pub(in crate::api) async fn delete_groups(
    gate: &Gate,
    mut request: DeleteGroupsRequest,
    handler: impl Handler<DeleteGroupsRequest>,
) -> DeleteGroupsResponse {
    let refused = gate.split(
        &mut request.groups_names,
        |id| gate.refusal(Delete, Group, id),
        |id, code| {
            DeletableGroupResult::default()
                .with_group_id(id.clone())
                .with_error_code(code)
        },
    );
    let asked = request.groups_names.iter();
    let changes = gate.changes(asked.map(|id| (id.clone(), Change::of(Group, id, String::new()))));
    let mut response = handler.run(request).await;
    changes.settle((response.results.iter()).map(|it| (it.group_id.clone(), it.error_code)));
    response.results.extend(refused);
    response
}
