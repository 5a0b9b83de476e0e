//! One request's caller, against the ACLs as they stood when it arrived.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::access::{Authorizer, Caller};
use crate::api::Context;
use crate::api::topics::TOPICS_MAX;
use crate::metadata::{CLUSTER_NAME, Operation, ResourceType, TopicId};
use crate::shard::Shard;

pub(in crate::api) struct Gate {
    pub(super) shard: Rc<Shard>,
    pub(super) caller: Rc<Caller>,
    pub(super) authorizer: Authorizer,
    pub(super) api: &'static str,
    pub(super) version: i16,
}

impl Gate {
    pub fn new(cx: &Context, api: &'static str) -> Gate {
        let shard = cx.node.shard.clone();
        Gate {
            authorizer: shard.authorizer(),
            shard,
            caller: cx.caller.clone(),
            api,
            version: cx.version,
        }
    }

    /// For what a listing shows, and for a right that another can stand in for. Never audited.
    pub(super) fn allows(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        self.authorizer.allows(&self.caller, operation, kind, name)
    }

    pub(super) fn allows_cluster(&self, operation: Operation) -> bool {
        self.allows(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// Audits a refusal, and gives its error code.
    pub(super) fn refusal(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Option<i16> {
        let is_allowed = (self.authorizer).check(&self.caller, self.api, operation, kind, name);
        (!is_allowed).then(|| refusal_for(kind).code())
    }

    pub(super) fn cluster_refusal(&self, operation: Operation) -> Option<i16> {
        self.refusal(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// `id` counts from version `ids_from` on. One that is unknown here has no name to check, so it
    /// goes no further: another shard may already know it.
    pub(super) fn topic_refusal(
        &self,
        operation: Operation,
        (name, id): (&str, Uuid),
        ids_from: i16,
    ) -> Option<i16> {
        if self.version < ids_from {
            return self.refusal(operation, ResourceType::Topic, name);
        }
        match self.shard.route_table().by_id(TopicId(id)) {
            Some(route) => self.refusal(operation, ResourceType::Topic, &route.topic.name),
            None => Some(ResponseError::UnknownTopicId.code()),
        }
    }

    /// Takes the items that `refusal` objects to out of `items`, and gives each an `answer`.
    pub(super) fn split<T, A>(
        &self,
        items: &mut Vec<T>,
        mut refusal: impl FnMut(&T) -> Option<i16>,
        mut answer: impl FnMut(&T, i16) -> A,
    ) -> Vec<A> {
        let mut answers = Vec::new();
        if self.authorizer.is_enabled() {
            items.retain(|item| {
                let code = refusal(item);
                let listed = code.filter(|_| answers.len() < TOPICS_MAX);
                answers.extend(listed.map(|code| answer(item, code)));
                code.is_none()
            });
        }
        answers
    }

    /// What the caller may do with a resource. Each bit is the code of an operation.
    pub(super) fn operations(&self, kind: ResourceType, name: &str) -> i32 {
        use Operation::*;
        let own: &[Operation] = match kind {
            ResourceType::Topic => &[Read, Write, Create, Delete, Alter],
            ResourceType::Group => &[Read, Delete],
            _ => &[Create, Alter, ClusterAction, IdempotentWrite],
        };
        (own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]))
            .filter(|&&operation| self.allows(operation, kind, name))
            .map(|&operation| 1 << operation as i8)
            .sum()
    }
}

fn refusal_for(kind: ResourceType) -> ResponseError {
    match kind {
        ResourceType::Topic => ResponseError::TopicAuthorizationFailed,
        ResourceType::Group => ResponseError::GroupAuthorizationFailed,
        ResourceType::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
        _ => ResponseError::ClusterAuthorizationFailed,
    }
}
