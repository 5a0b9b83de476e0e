//! Groups of either protocol, seen from outside: listing, describing and deleting them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    consumer_group_describe_response,
};
use kafka_protocol::protocol::StrBytes;

use super::admin::only;
use super::assignor::decode_assignment;
use super::group::{PROTOCOL_TYPE, Session};
use super::{Client, ClientError, Offsets, TopicPartition, check};

pub struct Group {
    pub state: StrBytes,
    /// `classic` or `consumer`.
    pub protocol: &'static str,
    pub assignor: StrBytes,
    /// `HOST:PORT`.
    pub coordinator: String,
    pub members: Vec<GroupMember>,
    pub committed: Offsets,
}

pub struct GroupMember {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub partitions: BTreeSet<TopicPartition>,
}

impl Client {
    /// By name, each with the id of its coordinator.
    pub fn list_groups(&mut self) -> Result<Vec<(i32, ListedGroup)>, ClientError> {
        self.retry(|client| {
            let mut groups = BTreeMap::new();
            for (id, address) in client.metadata(&[])?.brokers {
                let response = client.call(&address, |_| ListGroupsRequest::default())?;
                check(response.error_code, "listing groups", None)?;
                let listed = response.groups.into_iter();
                groups.extend(listed.map(|group| (group.group_id.clone(), (id, group))));
            }
            Ok(groups.into_values().collect())
        })
    }

    /// `None` if there is no such group.
    pub fn describe_group(&mut self, name: &str) -> Result<Option<Group>, ClientError> {
        let mut session = Session::new(name);
        let described = session.run(self, |session, client, at| {
            match describe_consumer(session, client, at)? {
                None => describe_classic(session, client, at),
                group => Ok(group),
            }
        })?;
        let Some(mut group) = described else {
            return Ok(None);
        };
        group.committed = session.committed(self)?;
        group.committed.retain(|_, offset| *offset >= 0);
        group.members.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Some(group))
    }

    /// Succeeds if the group is already gone.
    pub fn delete_group(&mut self, name: &str) -> Result<(), ClientError> {
        Session::new(name).run(self, |session, client, at| {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![session.group.clone()]);
            let answer = only(client.call(at, |_| request)?.results)?;
            if answer.error_code == ResponseError::GroupIdNotFound.code() {
                return Ok(());
            }
            check(answer.error_code, &session.subject, answer.error_message)
        })
    }
}

fn describe_consumer(
    session: &Session,
    client: &mut Client,
    at: &str,
) -> Result<Option<Group>, ClientError> {
    let versions = client.connection(at)?.versions();
    if (versions.newest::<ConsumerGroupDescribeRequest>(i16::MAX)).is_err() {
        return Ok(None);
    }
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![session.group.clone()]);
    let group = only(client.call(at, |_| request)?.groups)?;
    let absent = [
        ResponseError::GroupIdNotFound,
        ResponseError::UnsupportedVersion,
    ];
    if absent.iter().any(|error| error.code() == group.error_code) {
        return Ok(None);
    }
    check(group.error_code, &session.subject, group.error_message)?;
    let member = |member: consumer_group_describe_response::Member| GroupMember {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: (member.assignment.topic_partitions.iter())
            .flat_map(|t| t.partitions.iter().map(|at| (t.topic_name.clone(), *at)))
            .collect(),
    };
    Ok(Some(Group {
        state: group.group_state,
        protocol: "consumer",
        assignor: group.assignor_name,
        coordinator: at.to_owned(),
        members: group.members.into_iter().map(member).collect(),
        committed: Offsets::new(),
    }))
}

fn describe_classic(
    session: &Session,
    client: &mut Client,
    at: &str,
) -> Result<Option<Group>, ClientError> {
    let request = DescribeGroupsRequest::default().with_groups(vec![session.group.clone()]);
    let group = only(client.call(at, |_| request)?.groups)?;
    if group.error_code == ResponseError::GroupIdNotFound.code() {
        return Ok(None);
    }
    check(group.error_code, &session.subject, group.error_message)?;
    if group.group_state.as_str() == "Dead" {
        return Ok(None);
    }
    // Other kinds of group, such as Connect's, have assignments of their own.
    let has_partitions = group.protocol_type == PROTOCOL_TYPE;
    let members = group.members.into_iter().map(|member| GroupMember {
        id: member.member_id,
        instance_id: member.group_instance_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: match has_partitions {
            true => decode_assignment(member.member_assignment).unwrap_or_default(),
            false => BTreeSet::new(),
        },
    });
    Ok(Some(Group {
        state: group.group_state,
        protocol: "classic",
        assignor: group.protocol_data,
        coordinator: at.to_owned(),
        members: members.collect(),
        committed: Offsets::new(),
    }))
}
