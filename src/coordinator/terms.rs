//! The partitions of one coordinator's topic that a shard leads, each from its load to the end of
//! its leader epoch.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::{join_all, select};
use kafka_protocol::ResponseError;

use super::host::Host;
use super::load;
use super::machine::Machine;
use crate::io::Signal;
use crate::metadata::{LeaderEpoch, PartitionId};
use crate::shard::{Partition, Shard};

/// Requests wait for a load this long from its start. After that, clients are told to retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

/// How long a partition that could not be loaded is left alone.
const LOAD_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Terms<M: Machine> {
    shard: Rc<Shard>,
    slots: RefCell<BTreeMap<Term, Slot<M>>>,
    slot_changed: Signal,
}

/// A partition, and an epoch in which this broker leads it.
type Term = (PartitionId, LeaderEpoch);

enum Slot<M: Machine> {
    Loading { since: Instant },
    Serving(Rc<Host<M>>),
    Failed,
}

impl<M: Machine> Terms<M> {
    pub fn new(shard: Rc<Shard>) -> Rc<Self> {
        Rc::new(Self {
            shard,
            slots: RefCell::default(),
            slot_changed: Signal::default(),
        })
    }

    /// Must be awaited to its end.
    pub async fn serve(self: &Rc<Self>, id: PartitionId, request: M::Request) -> M::Reply {
        match self.host(id).await {
            Ok(host) => host.serve(request).await,
            Err(error) => M::refuse(&request, error),
        }
    }

    /// What `read` finds in every partition that this shard leads.
    pub async fn list<T>(
        self: &Rc<Self>,
        read: impl Fn(&mut M) -> Vec<T>,
    ) -> Result<Vec<T>, ResponseError> {
        let mut found = Vec::new();
        for host in join_all(self.in_use().into_iter().map(|id| self.host(id))).await {
            match host {
                Ok(host) => found.append(&mut host.with(&read)),
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => return Err(error),
            }
            self.shard.io.yield_now().await;
        }
        Ok(found)
    }

    pub fn loaded(&self) -> Vec<Rc<Host<M>>> {
        let slots = self.slots.borrow();
        let hosts = slots.values().filter_map(|slot| match slot {
            Slot::Serving(host) => Some(host.clone()),
            _ => None,
        });
        hosts.collect()
    }

    /// The partitions that this shard leads, and that may hold something.
    pub fn in_use(&self) -> Vec<PartitionId> {
        let route = self.shard.route_by_name(M::TOPIC);
        let ids = route.iter().flat_map(|route| route.topic.partition_ids());
        let led = ids.filter_map(|id| self.shard.partition(id).filter(|it| it.is_leader()));
        let used = led
            .filter(|it| it.log.log_end().offset > 0 || self.has_slot((it.id, it.leader_epoch())));
        used.map(|partition| partition.id).collect()
    }

    /// Loads the partition if that has not begun.
    pub async fn host(self: &Rc<Self>, id: PartitionId) -> Result<Rc<Host<M>>, ResponseError> {
        let partition = self.shard.partition(id).filter(|it| it.is_leader());
        let term = self.begin(partition.ok_or(ResponseError::NotCoordinator)?);
        let since = match self.slots.borrow().get(&term) {
            Some(Slot::Serving(host)) => return Ok(host.clone()),
            Some(Slot::Loading { since }) => *since,
            Some(Slot::Failed) | None => return Err(ResponseError::CoordinatorNotAvailable),
        };
        let ended = (self.slot_changed).until(|| match self.slots.borrow().get(&term) {
            Some(Slot::Loading { .. }) => None,
            Some(Slot::Serving(host)) => Some(Ok(host.clone())),
            Some(Slot::Failed) => Some(Err(ResponseError::CoordinatorNotAvailable)),
            None => Some(Err(ResponseError::NotCoordinator)),
        });
        let outcome = self.shard.io.within(since + LOAD_PATIENCE, ended).await;
        outcome.unwrap_or(Err(ResponseError::CoordinatorLoadInProgress))
    }

    /// Keeps the partition loaded whenever this broker leads it, for as long as the shard holds it.
    pub async fn keep_loaded(self: Rc<Self>, partition: Rc<Partition>) {
        let is_held =
            || (self.shard.partition(partition.id)).is_some_and(|it| Rc::ptr_eq(&it, &partition));
        loop {
            partition
                .until_state(|| partition.is_leader() || !is_held())
                .await;
            if !is_held() {
                return;
            }
            let term = self.begin(partition.clone());
            let has_ended = || (!self.has_slot(term)).then_some(());
            self.slot_changed.until(has_ended).await;
        }
    }

    fn begin(self: &Rc<Self>, partition: Rc<Partition>) -> Term {
        let (io, term) = (&self.shard.io, (partition.id, partition.leader_epoch()));
        if !self.has_slot(term) {
            self.set_slot(term, Some(Slot::Loading { since: io.now() }));
            io.spawn(self.clone().serve_term(partition, term));
        }
        term
    }

    /// Loads the partition, and serves it until the epoch is over or the log is stuck.
    async fn serve_term(self: Rc<Self>, partition: Rc<Partition>, term: Term) {
        let serve = async {
            // What an earlier coordinator appended may be acknowledged already, or yet be committed.
            let (log, end) = (&partition.log, partition.log.log_end().offset);
            partition
                .until(|| (log.committed_offset() >= end).then_some(()))
                .await;
            match load::replay::<M>(&self.shard, log).await {
                Ok(machine) => {
                    let host = Host::new(self.shard.clone(), partition.clone(), machine);
                    self.set_slot(term, Some(Slot::Serving(host.clone())));
                    host.work().await;
                }
                Err(error) => {
                    tracing::error!("cannot load {}-{}: {error}", M::TOPIC, term.0.index);
                    self.set_slot(term, Some(Slot::Failed));
                    self.shard.io.sleep(LOAD_RETRY_DELAY).await;
                }
            }
        };
        let is_over = partition.until_state(|| !partition.leads_in(term.1));
        select(pin!(is_over), pin!(serve)).await;
        if let Some(Slot::Serving(host)) = self.set_slot(term, None) {
            host.resign();
        }
    }

    fn has_slot(&self, term: Term) -> bool {
        self.slots.borrow().contains_key(&term)
    }

    /// Returns the old one.
    fn set_slot(&self, term: Term, slot: Option<Slot<M>>) -> Option<Slot<M>> {
        self.slot_changed.notify();
        match slot {
            Some(slot) => self.slots.borrow_mut().insert(term, slot),
            None => self.slots.borrow_mut().remove(&term),
        }
    }
}
