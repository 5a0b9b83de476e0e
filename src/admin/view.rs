//! The cluster at one moment, as one caller may see it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use rustc_hash::FxHashMap;

use super::Shards;
use super::failure::Failure;
use crate::access::{Authorizer, Caller};
use crate::api::{Node, Relayed};
use crate::calls::{self, Call};
use crate::config::Config;
use crate::metadata::{
    BrokerId, CLUSTER_NAME, ClusterId, Members, Operation, PartitionId, PartitionState,
    ResourceType, TopicId,
};
use crate::shard::Route;

/// How long another broker may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct View {
    pub shards: Shards,
    pub caller: Caller,
    pub config: Arc<Config>,
    pub cluster_id: ClusterId,
    pub members: Arc<Members>,
    /// With those that the caller may not see.
    pub routes: FxHashMap<TopicId, Arc<Route>>,
    authorizer: Authorizer,
}

/// Counts of partitions.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Health {
    pub partitions: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub reassigning: usize,
    pub offline: usize,
}

impl Health {
    pub fn add(&mut self, view: &View, route: &Route, state: &PartitionState) {
        // A replica that is being added has yet to catch up, and that is no fault.
        let wanted = state.replicas.len() - state.adding.len();
        let min_isr = state.min_isr(route.config.min_insync_replicas);
        self.partitions += 1;
        self.under_replicated += usize::from(state.isr.len() < wanted);
        self.under_min_isr += usize::from(state.isr.len() < min_isr);
        self.reassigning += usize::from(state.is_reassigning());
        self.offline += usize::from(view.leader_of(state).is_none());
    }
}

impl View {
    pub async fn take(shards: Shards, caller: Caller) -> View {
        let copies = shards.on_any(|node| async move {
            let shard = &node.shard;
            let own = (shard.config.clone(), node.cluster_id);
            (own, shard.members(), shard.settings(), shard.routes())
        });
        let ((config, cluster_id), members, settings, routes) = copies.await;
        View {
            shards,
            caller,
            authorizer: Authorizer::new(&config, &settings),
            config,
            cluster_id,
            members,
            routes: routes.into_iter().map(|it| (it.topic.id, it)).collect(),
        }
    }

    pub fn may_describe(&self, kind: ResourceType, name: &str) -> bool {
        (self.authorizer).allows(&self.caller, Operation::Describe, kind, name)
    }

    pub fn may_describe_cluster(&self) -> bool {
        self.may_describe(ResourceType::Cluster, CLUSTER_NAME)
    }

    pub fn check_cluster(&self) -> Result<(), Failure> {
        let principal = &self.caller.principal;
        let refusal = || format!("This needs an ACL that lets {principal} describe the cluster.");
        (self.may_describe_cluster().then_some(())).ok_or_else(|| Failure::forbidden(refusal()))
    }

    /// Those that Metadata would give the caller, by name.
    pub fn topics(&self) -> Vec<&Arc<Route>> {
        let is_seen = |it: &&Arc<Route>| self.may_describe(ResourceType::Topic, &it.topic.name);
        let mut topics: Vec<_> = self.routes.values().filter(is_seen).collect();
        topics.sort_unstable_by_key(|route| &route.topic.name);
        topics
    }

    /// A topic that the caller may not see is refused just like one that does not exist.
    pub fn topic(&self, name: &str) -> Result<&Arc<Route>, Failure> {
        let route = self.routes.values().find(|it| *it.topic.name == *name);
        (route.filter(|_| self.may_describe(ResourceType::Topic, name)))
            .ok_or_else(|| Failure::not_found("There is no such topic that you may see."))
    }

    pub fn leader_of(&self, state: &PartitionState) -> Option<BrokerId> {
        Some(self.members.serving(state.leader?)?.id)
    }

    pub fn leader(&self, id: PartitionId) -> Option<BrokerId> {
        self.leader_of(self.routes.get(&id.topic)?.topic.partition(id.index)?)
    }

    pub fn serving(&self) -> impl Iterator<Item = BrokerId> {
        let ids = self.members.brokers.keys().copied();
        ids.filter(|id| self.members.serving(*id).is_some())
    }

    pub async fn call<C: Call<Reply: Send> + Send>(
        &self,
        to: BrokerId,
        call: C,
        patience: Duration,
    ) -> Result<C::Reply, Failure> {
        let call =
            move |node: Rc<Node>| async move { calls::call(&node.shard, to, call, patience).await };
        let failed = |error| Failure::unavailable(format!("Broker {to} did not answer: {error}"));
        self.shards.on_any(call).await.map_err(failed)
    }

    /// Has a broker handle a Kafka request as the caller's, with all the checks that a client meets.
    pub async fn ask<R: Request>(
        &self,
        to: BrokerId,
        version: i16,
        request: R,
    ) -> Result<R::Response, Failure> {
        let relayed = Relayed::new(&self.caller, version, &request);
        let reply = self.call(to, relayed.map_err(Failure::unavailable)?, PATIENCE);
        Relayed::response::<R>(version, reply.await?).map_err(Failure::unavailable)
    }
}
