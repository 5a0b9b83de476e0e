//! Groups, their members and their lag.

use std::cmp::Reverse;
use std::collections::HashSet;

use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest, GroupId,
    ListGroupsRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use serde_json::{Value, json};

use super::{Listing, POSITIONS_MAX};
use crate::admin::extents::{self, Position};
use crate::admin::failure::Failure;
use crate::admin::lag::Lag;
use crate::admin::view::View;
use crate::client::decode_embedded;
use crate::group::partition_for;
use crate::metadata::{BrokerId, OFFSETS_TOPIC, PartitionId, ResourceType, TopicId};

const LIST_GROUPS_VERSION: i16 = 5;
const DESCRIBE_GROUPS_VERSION: i16 = 6;
const CONSUMER_GROUP_DESCRIBE_VERSION: i16 = 1;
const OFFSET_FETCH_VERSION: i16 = 10;
const MEMBERS_SHOWN_MAX: usize = 500;

pub async fn list(view: &View, listing: &Listing) -> Value {
    let ask = async |id| {
        let response = view.ask(id, LIST_GROUPS_VERSION, ListGroupsRequest::default());
        (id, response.await.ok().filter(|it| it.error_code == 0))
    };
    let (matches, mut groups, mut silent) = (listing.matcher(), Vec::new(), Vec::new());
    for (id, response) in join_all(view.serving().map(ask)).await {
        match response {
            Some(response) => groups.extend(response.groups.into_iter().map(|group| (group, id))),
            None => silent.push(id),
        }
    }
    groups.retain(|(group, _)| matches(&group.group_id));
    groups.sort_unstable_by(|a, b| a.0.group_id.cmp(&b.0.group_id));
    let (groups, mut page) = listing.page(&groups);

    let (mut positions, mut spans) = (Vec::new(), Vec::new());
    for (group, coordinator) in groups {
        let first = positions.len();
        // Whoever may describe the cluster is told of every group, but not of its offsets.
        let is_wanted =
            first < POSITIONS_MAX && view.may_describe(ResourceType::Group, &group.group_id);
        let committed = match is_wanted {
            true => committed(view, *coordinator, &group.group_id).await.ok(),
            false => None,
        };
        spans.push(committed.map(|mut committed| {
            positions.append(&mut committed);
            first..positions.len()
        }));
    }
    let extents = extents::look_up(view, &positions).await;
    let rows = groups
        .iter()
        .zip(spans)
        .map(|((group, coordinator), span)| {
            json!({
                "name": **group.group_id,
                "state": *group.group_state,
                "protocol": *group.group_type,
                "coordinator": coordinator,
                "lag": span.map(|span| Lag::of(&extents[span])),
            })
        });
    page["rows"] = rows.collect();
    page["silent"] = json!(silent);
    page
}

/// The partitions that are furthest behind come first.
pub async fn describe(view: &View, listing: &Listing) -> Result<Value, Failure> {
    let id = GroupId(listing.name.clone().into());
    let coordinator = coordinator_of(view, &id)?;

    let positions = committed(view, coordinator, &id).await?;
    let extents = extents::look_up(view, &positions).await;
    let name = |id: PartitionId| view.routes[&id.topic].topic.name.as_str();
    let mut all: Vec<_> = positions.iter().zip(&extents).collect();
    all.sort_by_cached_key(|((id, _), extent)| {
        (Reverse(extent.map(|it| it.unread)), name(*id), id.index)
    });
    let (partitions, mut page) = listing.page(&all);

    let on_page = (partitions.iter()).map(|((id, _), _)| (name(*id), id.index));
    let (state, members) = members(view, coordinator, &id, &on_page.collect()).await?;
    let owner = |partition| members.iter().find(|it| it.on_page.contains(&partition));
    let rows = partitions.iter().map(|&(&(id, offset), extent)| {
        json!({
            "topic": name(id),
            "index": id.index,
            "offset": offset,
            "end": extent.map(|it| it.end),
            "lag": Lag::of([extent]),
            "client_id": owner((name(id), id.index)).map(|it| it.client_id.as_str()),
        })
    });
    let shown = members.iter().take(MEMBERS_SHOWN_MAX).map(|member| {
        let (id, client_id, host) = (&*member.id, &*member.client_id, &*member.host);
        json!({ "id": id, "client_id": client_id, "host": host, "partitions": member.partitions })
    });
    page["rows"] = rows.collect();
    page["members"] = shown.collect();
    page["member_count"] = members.len().into();
    page["state"] = state.as_str().into();
    page["coordinator"] = json!(coordinator);
    page["lag"] = json!(Lag::of(&extents));
    Ok(page)
}

/// Not by FindCoordinator, which would create the offsets topic.
fn coordinator_of(view: &View, group: &str) -> Result<BrokerId, Failure> {
    let route = (view.routes.values()).find(|route| *route.topic.name == *OFFSETS_TOPIC);
    let topic = &route
        .ok_or(Failure::not_found("There is no such group."))?
        .topic;
    let state = &topic.partitions[partition_for(group, topic.partitions.len()) as usize];
    (view.leader_of(state)).ok_or(Failure::unavailable("The group has no coordinator."))
}

/// Only of topics that are in the view.
async fn committed(view: &View, at: BrokerId, group: &GroupId) -> Result<Vec<Position>, Failure> {
    let all = OffsetFetchRequestGroup::default()
        .with_group_id(group.clone())
        .with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![all]);
    let mut positions = Vec::new();
    for group in view.ask(at, OFFSET_FETCH_VERSION, request).await?.groups {
        Failure::check(group.error_code)?;
        for offsets in group.topics {
            let topic = TopicId(offsets.topic_id);
            let partitions = offsets.partitions.iter();
            let known = partitions.filter(|it| it.committed_offset >= 0);
            for partition in known.filter(|_| view.routes.contains_key(&topic)) {
                let index = partition.partition_index;
                positions.push((
                    PartitionId { topic, index },
                    Some(partition.committed_offset),
                ));
            }
        }
    }
    Ok(positions)
}

/// Each by its topic's name and its index.
type Partitions<'a> = HashSet<(&'a str, i32)>;

/// It keeps little of its assignment, which a client wrote, and which grows as it is decoded.
struct Member<'a> {
    id: StrBytes,
    client_id: StrBytes,
    host: StrBytes,
    partitions: usize,
    on_page: Partitions<'a>,
}

impl<'a> Member<'a> {
    fn new(
        [id, client_id, host]: [StrBytes; 3],
        assigned: &[(StrBytes, Vec<i32>)],
        page: &Partitions<'a>,
    ) -> Self {
        let is_assigned = |(topic, index): &(&str, i32)| {
            (assigned.iter())
                .any(|(name, indexes)| name.as_str() == *topic && indexes.contains(index))
        };
        Member {
            id,
            client_id,
            host,
            partitions: assigned.iter().map(|(_, it)| it.len()).sum(),
            on_page: page.iter().copied().filter(is_assigned).collect(),
        }
    }
}

/// With the group's state.
async fn members<'a>(
    view: &View,
    at: BrokerId,
    id: &GroupId,
    page: &Partitions<'a>,
) -> Result<(StrBytes, Vec<Member<'a>>), Failure> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id.clone()]);
    let response = view.ask(at, CONSUMER_GROUP_DESCRIBE_VERSION, request);
    let group = response.await?.groups.pop().unwrap_or_default();
    if group.error_code != ResponseError::GroupIdNotFound.code() {
        Failure::check(group.error_code)?;
        let members = group.members.into_iter().map(|it| {
            let topics = it.assignment.topic_partitions.into_iter();
            let assigned: Vec<_> = topics.map(|it| (it.topic_name.0, it.partitions)).collect();
            Member::new(
                [it.member_id, it.client_id, it.client_host],
                &assigned,
                page,
            )
        });
        return Ok((group.group_state, members.collect()));
    }
    let request = DescribeGroupsRequest::default().with_groups(vec![id.clone()]);
    let response = view.ask(at, DESCRIBE_GROUPS_VERSION, request);
    let group = response.await?.groups.pop().unwrap_or_default();
    Failure::check(group.error_code)?;
    let members = group.members.into_iter().map(|it| {
        let bytes = Some(it.member_assignment).filter(|_| *group.protocol_type == *"consumer");
        let assigned = bytes.and_then(classic_assignment).unwrap_or_default();
        Member::new(
            [it.member_id, it.client_id, it.client_host],
            &assigned,
            page,
        )
    });
    Ok((group.group_state, members.collect()))
}

fn classic_assignment(bytes: Bytes) -> Option<Vec<(StrBytes, Vec<i32>)>> {
    let assignment: ConsumerProtocolAssignment = decode_embedded(bytes).ok()?;
    let topics = assignment.assigned_partitions.into_iter();
    Some(topics.map(|it| (it.topic.0, it.partitions)).collect())
}
