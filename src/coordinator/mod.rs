//! The coordinators: run [`Groups`](crate::group::Groups) over the log of `__consumer_offsets`, and
//! [`Transactions`] over that of `__transaction_state`.
//!
//! A group or a transactional id lives on the shard that leads its partition of the topic. Groups
//! are read from the log when one is first asked for in a leader epoch, or when offsets are next
//! checked for expiry. Transactions are read at once, since nobody may ever ask for an open one.

mod census;
mod enlist;
mod groups;
mod host;
mod load;
mod machine;
mod markers;
mod owners;
mod terms;
mod transactions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use futures::future::join_all;
use kafka_protocol::ResponseError;

pub use self::enlist::{Unenlisted, enlist};
pub use self::groups::{ask, commit_in_transaction, list};
pub use self::markers::write_marker;
use self::terms::Terms;
pub use self::transactions::{ask_transaction, list_transactions, open_transactions};
use crate::calls;
use crate::group::partition_for;
use crate::io::ShardId;
use crate::metadata::{PartitionId, TRANSACTIONS_TOPIC, TopicId};
use crate::shard::{Partition, Shard};
use crate::txn::Transactions;

/// One per shard, provided on the mesh.
pub struct Coordinator {
    shard: Rc<Shard>,
    groups: Rc<Terms<groups::GroupMachine>>,
    transactions: Rc<Terms<Transactions>>,
    /// The partitions of `__transaction_state` that a task keeps loaded.
    kept_loaded: RefCell<BTreeMap<PartitionId, Weak<Partition>>>,
}

impl Coordinator {
    pub fn new(shard: Rc<Shard>) -> Rc<Self> {
        calls::register::<markers::Markers>(&shard);
        calls::register::<enlist::Enlist>(&shard);
        let coordinator = Rc::new(Self {
            groups: Terms::new(shard.clone()),
            transactions: Terms::new(shard.clone()),
            kept_loaded: RefCell::default(),
            shard,
        });
        let io = &coordinator.shard.io;
        io.spawn(groups::expire_offsets(coordinator.clone()));
        coordinator
    }

    /// Call it once the topic's route is gone, and before a new topic of that name has one.
    pub fn on_topic_deleted(&self, topic: TopicId) {
        // The others look for deleted topics when they have loaded.
        for host in self.groups.loaded() {
            host.on_topic_deleted(topic);
        }
    }

    /// Call it whenever the shard may have gained a replica.
    pub fn on_routes_added(&self) {
        let route = self.shard.route_by_name(TRANSACTIONS_TOPIC);
        let ids = route.iter().flat_map(|route| route.topic.partition_ids());
        for partition in ids.filter_map(|id| self.shard.partition(id)) {
            let weak = Rc::downgrade(&partition);
            let known = (self.kept_loaded.borrow_mut()).insert(partition.id, weak.clone());
            if !known.is_some_and(|known| known.ptr_eq(&weak)) {
                let task = self.transactions.clone().keep_loaded(partition);
                self.shard.io.spawn(task);
            }
        }
    }
}

/// The partition of `topic` that holds `key`, and its owner, if this broker has a replica.
fn home(shard: &Shard, topic: &str, key: &str) -> Option<(ShardId, PartitionId)> {
    let routes = shard.route_table();
    let route = routes.by_name(topic)?;
    let index = partition_for(key, route.topic.partitions.len());
    route.locate(index).ok()
}

/// What `list` finds on all of this broker's shards.
async fn gather<T, Task>(
    shard: &Shard,
    list: impl FnOnce(Rc<Coordinator>) -> Task + Clone + Send + 'static,
) -> Result<Vec<T>, ResponseError>
where
    T: Send + 'static,
    Task: Future<Output = Result<Vec<T>, ResponseError>> + 'static,
{
    let owners = ShardId::all(shard.mesh.shard_count());
    let mut found = Vec::new();
    for listed in join_all(owners.map(|owner| shard.mesh.call(owner, list.clone()))).await {
        found.append(&mut listed?);
    }
    Ok(found)
}
