//! The group coordinator.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::host::Host;
use super::machine::Machine;
use super::{Coordinator, Unenlisted, enlist, gather, home};
use crate::access::Caller;
use crate::group::{
    Append, Commit, Effects, Exchange, Filter, GroupSettings, Groups, Input, RecordError, Reply,
    Request, Ticket, Topics,
};
use crate::metadata::{
    OFFSETS_TOPIC, Operation, Principal, ResourceType, Topic, TopicId, TopicName,
};
use crate::records::{BatchBuilder, BatchHeader, Marker, Record};
use crate::shard::{Acks, Guard, Partition, PartitionError, Receipt, Shard};
use crate::txn::Producer;

/// Takes a request from any shard to its group, and brings back the reply.
pub async fn ask<R: Exchange>(shard: &Shard, request: R) -> R::Response {
    R::response(route(shard, request.into(), None).await)
}

/// Stages offsets, once the transaction's coordinator knows that their partition needs a marker.
/// `word` turns that coordinator's refusal into the client's error.
pub async fn commit_in_transaction(
    shard: &Rc<Shard>,
    transactional_id: StrBytes,
    commit: Commit,
    bumps_epoch: bool,
    word: impl FnOnce(ResponseError) -> ResponseError,
) -> OffsetCommitResponse {
    let (id, epoch) = commit.producer.expect("it is in a transaction");
    let enlisted = match home(shard, OFFSETS_TOPIC, &commit.request.group_id) {
        Some((_, partition)) => {
            let (producer, writes) = (Producer { id, epoch }, vec![(partition, -1)]);
            let enlisted = enlist(shard, transactional_id, producer, bumps_epoch, writes);
            enlisted.await.remove(0)
        }
        None => Err(Unenlisted::Partition(ResponseError::NotLeaderOrFollower)),
    };
    let error = match enlisted {
        Ok(guard) => return Commit::response(route(shard, commit.into(), guard).await),
        Err(Unenlisted::Partition(error)) if error.is_retriable() => ResponseError::NotCoordinator,
        Err(Unenlisted::Partition(error)) => error,
        Err(Unenlisted::Coordinator(error)) => word(error),
    };
    Commit::response(commit.refuse_existing(input(shard), &shard.config.group, error))
}

/// The groups that this broker coordinates, on all its shards.
pub async fn list(shard: &Shard, filter: &Filter) -> Result<Vec<ListedGroup>, ResponseError> {
    let filter = filter.clone();
    gather(shard, move |coordinator: Rc<Coordinator>| async move {
        coordinator.groups.list(|it| it.groups.list(&filter)).await
    })
    .await
}

async fn route(shard: &Shard, request: Request, guard: Option<Guard>) -> Reply {
    let Some((owner, id)) = home(shard, OFFSETS_TOPIC, request.group_id()) else {
        // This sends the client to FindCoordinator, which creates the topic.
        return request.refuse(ResponseError::NotCoordinator);
    };
    let serve = move |coordinator: Rc<Coordinator>| async move {
        coordinator
            .groups
            .serve(id, Job::Request(request, guard))
            .await
    };
    shard.mesh.call(owner, serve).await
}

/// A partition that is slow to load is left until the next time.
pub(super) async fn expire_offsets(coordinator: Rc<Coordinator>) {
    let Coordinator { shard, groups, .. } = &*coordinator;
    loop {
        let interval = shard.config.group.offsets_retention_check_interval;
        shard.io.sleep(interval).await;
        for id in groups.in_use() {
            if let Ok(host) = groups.host(id).await {
                host.sweep().await;
            }
        }
    }
}

impl Host<GroupMachine> {
    pub fn on_topic_deleted(self: &Rc<Self>, topic: TopicId) {
        self.run(|it, shard, out| it.groups.on_topic_deleted(input(shard), topic, out));
    }

    /// Removes the offsets that have expired, a few groups in each turn.
    async fn sweep(self: &Rc<Self>) {
        let mut next = Some(0);
        while let Some(from) = next.take() {
            self.run(|it, shard, out| next = it.groups.sweep(input(shard), from, out));
            self.shard.io.yield_now().await;
        }
    }
}

pub struct GroupMachine {
    pub groups: Groups,
    /// The last request's. A commit's records are appended in the event that it arrives in.
    guard: Option<Guard>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are requests")]
pub enum Job {
    Request(Request, Option<Guard>),
    /// With whether its transaction's end has bumped the epoch.
    Marker(Marker, bool),
}

impl Machine for GroupMachine {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const BEARS_DOUBT: bool = true;

    type Request = Job;
    type Reply = Reply;
    type Append = Append;

    fn empty(shard: &Shard) -> Self {
        let groups = Groups::new(shard.config.group.clone());
        GroupMachine {
            groups,
            guard: None,
        }
    }

    fn replay(&mut self, header: &BatchHeader, record: &Record<'_>) -> Result<(), RecordError> {
        let producer_id = header.is_transactional().then(|| header.producer_id());
        self.groups.replay(record, producer_id)
    }

    fn replay_marker(&mut self, marker: Marker) {
        self.groups.replay_marker(marker);
    }

    fn on_loaded(&mut self, shard: &Shard, out: &mut Effects) {
        self.groups.on_loaded(input(shard), out);
    }

    fn on_request(&mut self, shard: &Shard, ticket: Ticket, job: &Job, out: &mut Effects) {
        match job {
            Job::Request(request, guard) => {
                self.guard = *guard;
                self.groups.on_request(input(shard), ticket, request, out);
            }
            Job::Marker(marker, bumps) => self.groups.on_marker(ticket, *marker, *bumps, out),
        }
    }

    fn refuse(job: &Job, error: ResponseError) -> Reply {
        match job {
            Job::Request(request, _) => request.refuse(error),
            Job::Marker(..) => Reply::Marker(Err(error)),
        }
    }

    fn append(
        &mut self,
        append: Append,
        partition: &Rc<Partition>,
        batch: &mut BatchBuilder,
        wall_ms: i64,
    ) -> Result<Receipt, PartitionError> {
        match append {
            Append::Records(records) => {
                records.encode(wall_ms, batch);
                let batch = batch.finish();
                let guard = self.guard.filter(|_| batch.header().is_transactional());
                partition.append_verified(batch, Acks::All, false, guard)
            }
            Append::Marker(marker, bumps_epoch) => partition.append_marker(marker, bumps_epoch),
        }
    }

    fn on_appended(
        &mut self,
        shard: &Shard,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        self.groups.on_appended(input(shard), outcome, out);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.groups.next_deadline()
    }

    fn on_time(&mut self, shard: &Shard, out: &mut Effects) {
        self.groups.on_time(input(shard), out);
    }
}

fn input(shard: &Shard) -> Input<'_> {
    Input {
        now: shard.io.now(),
        wall_ms: shard.io.wall_ms(),
        topics: shard,
        settings: shard,
    }
}

impl Topics for Shard {
    fn named(&self, name: &str) -> Option<Arc<Topic>> {
        self.route_by_name(name).map(|route| route.topic.clone())
    }

    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.route_by_id(id).map(|route| route.topic.clone())
    }

    fn version(&self) -> u64 {
        self.route_table().version() + self.acls_version()
    }

    fn created_after(&self, serial: u64) -> Option<(u64, TopicName)> {
        self.route_table().created_after(serial)
    }

    fn may_describe(&self, client: Option<&(Principal, IpAddr)>, topic: &str) -> bool {
        let authorizer = self.authorizer();
        let is_allowed = |(principal, host): &(Principal, IpAddr)| {
            let caller = Caller {
                principal: principal.clone(),
                address: (*host, 0).into(),
                listener: Arc::default(),
            };
            authorizer.allows(&caller, Operation::Describe, ResourceType::Topic, topic)
        };
        !authorizer.is_enabled() || client.is_some_and(is_allowed)
    }
}

impl GroupSettings for Shard {
    fn duration(&self, group_id: &str, key: &str) -> Option<Duration> {
        let millis = self.settings().of_group(group_id).get(key)?.parse();
        millis.ok().map(Duration::from_millis)
    }
}
