//! DescribeGroups: classic groups. Any other is dead, or from version 6 not found.

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::Context;
use super::groups::ask_each;
use crate::group::Describe;

pub(super) async fn handle(cx: Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let version = cx.version;
    let asked = (request.groups.into_iter()).map(|group_id| Describe { group_id, version });
    let groups = ask_each(&cx.node.shard, asked, size).await;
    DescribeGroupsResponse::default().with_groups(groups)
}

fn size(group: &DescribedGroup) -> usize {
    let member_size = |member: &DescribedGroupMember| {
        size_of_val(member)
            + member.member_id.len()
            + member.group_instance_id.as_ref().map_or(0, |id| id.len())
            + member.client_id.len()
            + member.member_metadata.len()
            + member.member_assignment.len()
    };
    let members: usize = group.members.iter().map(member_size).sum();
    group.protocol_type.len() + group.protocol_data.len() + members
}
