//! ConsumerGroupDescribe: groups of the consumer protocol. Classic ones are not found.

use kafka_protocol::messages::consumer_group_describe_response::{DescribedGroup, Member};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::Context;
use super::groups::ask_each;
use crate::group::DescribeConsumer;

pub(super) async fn handle(
    cx: Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let asked = request.group_ids.into_iter().map(DescribeConsumer);
    let size = |group: &DescribedGroup| group.members.iter().map(member_size).sum();
    let groups = ask_each(&cx.node.shard, asked, size).await;
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

fn member_size(member: &Member) -> usize {
    let texts = [
        &member.instance_id,
        &member.rack_id,
        &member.subscribed_topic_regex,
    ];
    let texts = texts
        .into_iter()
        .flatten()
        .chain([&member.member_id, &member.client_id]);
    let texts = texts.chain(member.subscribed_topic_names.iter().map(|name| &name.0));
    let topics = [&member.assignment, &member.target_assignment];
    let topics = topics.into_iter().flat_map(|it| &it.topic_partitions);
    let topics =
        topics.map(|it| size_of_val(it) + it.topic_name.len() + size_of_val(&*it.partitions));
    let texts = texts.map(|text| size_of_val(text) + text.len());
    size_of_val(member) + texts.chain(topics).sum::<usize>()
}
