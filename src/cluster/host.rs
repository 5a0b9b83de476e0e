//! What the cluster needs of the broker that it runs in.

use std::sync::Arc;

use crate::metadata::{
    BrokerEpoch, BrokerId, DirectoryId, Endpoint, Endpoints, LogEnd, Members, PartitionId,
    StoredSettings, Topic, TopicId,
};
use crate::net::Socket;

/// Stored decisions that the shards must now carry out.
pub struct Update {
    pub members: Arc<Members>,
    /// None until the controller has registered this run of the process.
    pub own_epoch: Option<BrokerEpoch>,
    /// All of them, changed or not.
    pub settings: Arc<StoredSettings>,
    /// New or changed.
    pub topics: Vec<Arc<Topic>>,
    /// To be carried out first, since a new topic may reuse a name. The host may never have been
    /// given one of these topics.
    pub deleted: Vec<TopicId>,
    /// Gone from the metadata with no record of a deletion. They go too, but their data is kept.
    pub missing: Vec<TopicId>,
}

pub trait Host {
    /// Resolves once every shard has applied `update`. Only a single node waits until deleted logs
    /// are gone from their directories too. Calls never overlap.
    fn apply(&self, update: Update) -> impl Future<Output = ()>;

    /// Resolves once the directories of all logs deleted so far are out of the way, durably.
    fn deletions_done(&self) -> impl Future<Output = ()>;

    /// None for a log that this broker does not hold, or that has failed.
    fn log_ends(&self, partitions: Vec<PartitionId>) -> impl Future<Output = Vec<Option<LogEnd>>>;

    /// Resolves once every shard has had a turn.
    fn ping(&self) -> impl Future<Output = ()>;

    /// Takes over the connection of a follower that has proved who it is.
    fn serve_follower(&self, socket: Socket, follower: BrokerId, epoch: BrokerEpoch, shard: u16);

    /// Likewise, for another broker's shard that has calls to make.
    fn serve_calls(&self, socket: Socket, from: BrokerId, epoch: BrokerEpoch, shard: u16);
}

/// What a broker tells the cluster about itself.
#[derive(Clone, Debug)]
pub struct Identity {
    /// As advertised.
    pub listeners: Endpoints,
    /// As advertised. None for a single node.
    pub replication: Option<Endpoint>,
    pub directories: Vec<DirectoryId>,
    /// The broker epoch in which it last stopped, if that stop was clean.
    pub clean_epoch: Option<BrokerEpoch>,
}
