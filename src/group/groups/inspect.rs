//! ListGroups, DescribeGroups and ConsumerGroupDescribe. They show each group as it is now.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{Group, Groups, Key};
use crate::group::{Describe, DescribeConsumer, Topics, embedded};

const NOT_FOUND_VERSION: i16 = 6;

const TYPES: [&str; 2] = ["classic", "consumer"];
const STATES: [&str; 6] = [
    "Empty",
    "PreparingRebalance",
    "CompletingRebalance",
    "Assigning",
    "Reconciling",
    "Stable",
];

/// The groups that a ListGroups asks for. It is small, however long the request is.
#[derive(Clone)]
pub struct Filter {
    states: Vec<&'static str>,
    types: Vec<&'static str>,
}

impl Filter {
    pub fn new(request: &ListGroupsRequest) -> Self {
        let pick = |known: &[&'static str], asked: &[StrBytes]| {
            let is_asked = |name: &&str| {
                asked.is_empty() || asked.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
            };
            known.iter().copied().filter(is_asked).collect()
        };
        Self {
            states: pick(&STATES, &request.states_filter),
            types: pick(&TYPES, &request.types_filter),
        }
    }
}

impl Groups {
    pub fn list(&self, filter: &Filter) -> Vec<ListedGroup> {
        let groups = self.groups.iter();
        groups
            .filter_map(|(_, group)| group.listed(filter))
            .collect()
    }

    pub(super) fn describe(
        &self,
        key: Option<Key>,
        describe: &Describe,
    ) -> describe_groups_response::DescribedGroup {
        let membership = key.map(|key| &self.groups[key].membership);
        let described = match membership.filter(|it| it.consumer.is_none()) {
            Some(membership) => membership.classic.describe(),
            None => {
                let mut dead = describe_groups_response::DescribedGroup::default();
                if describe.version >= NOT_FOUND_VERSION {
                    dead.error_code = ResponseError::GroupIdNotFound.code();
                    dead.error_message = Some(not_found(&describe.group_id, key, "classic"));
                }
                dead.with_group_state("Dead".into())
            }
        };
        described.with_group_id(describe.group_id.clone())
    }

    pub(super) fn describe_consumer(
        &self,
        key: Option<Key>,
        DescribeConsumer(group_id): &DescribeConsumer,
        topics: &dyn Topics,
    ) -> consumer_group_describe_response::DescribedGroup {
        let described = match key.and_then(|key| self.groups[key].membership.consumer.as_ref()) {
            Some(consumer) => consumer.describe(&self.config, topics),
            // At this error, Java's admin client goes on to DescribeGroups.
            None => consumer_group_describe_response::DescribedGroup::default()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some(not_found(group_id, key, "consumer"))),
        };
        described.with_group_id(group_id.clone())
    }
}

impl Group {
    fn listed(&self, filter: &Filter) -> Option<ListedGroup> {
        let classic = &self.membership.classic;
        let (group_type, state, protocol_type) = match &self.membership.consumer {
            Some(consumer) => ("consumer", consumer.state(), embedded::PROTOCOL_TYPE.into()),
            None => ("classic", classic.state(), classic.protocol_type().clone()),
        };
        (filter.types.contains(&group_type) && filter.states.contains(&state)).then(|| {
            ListedGroup::default()
                .with_group_id(self.id.clone().into())
                .with_protocol_type(protocol_type)
                .with_group_state(state.into())
                .with_group_type(group_type.into())
        })
    }
}

/// Kafka's tools print this.
fn not_found(group_id: &str, key: Option<Key>, wanted: &str) -> StrBytes {
    match key {
        Some(_) => format!("Group {group_id} is not a {wanted} group.").into(),
        None => format!("Group {group_id:.1024} not found.").into(),
    }
}
