//! Kafka's APIs: one file for each, one table of versions, and the loop that serves a connection.

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod auto_create;
mod brokers;
mod configs;
mod connection;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod groups;
mod heartbeat;
mod inbound;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leader_hint;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod login;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod produce_verification;
mod recompression;
mod relay;
mod rules;
mod sync_group;
mod table;
mod throttle;
mod topics;
mod transactions;
mod txn_offset_commit;
mod write_txn_markers;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

pub use connection::serve;
pub use login::{CONSOLE, LoggedIn, Logins, Presented, check_login};
pub use relay::Relayed;

use crate::access::Caller;
use crate::cluster::ClusterHandle;
use crate::coordinator::Coordinator;
use crate::metadata::{ClusterId, Endpoints};
use crate::net::Budget;
use crate::records::Validator;
use crate::shard::Shard;

/// The broker as one shard's connections see it.
pub struct Node {
    pub shard: Rc<Shard>,
    pub cluster: ClusterHandle,
    pub cluster_id: ClusterId,
    /// Where clients are told to connect.
    pub endpoints: Endpoints,
    pub data_dirs: Vec<PathBuf>,
    /// For requests that are being read or handled.
    requests: Rc<Budget>,
    /// For responses that their clients are slow to take.
    slow_readers: Rc<Budget>,
    validator: RefCell<Validator>,
    recompression: recompression::Recompression,
    auto_creator: auto_create::AutoCreator,
    producer_ids: init_producer_id::ProducerIds,
}

impl Node {
    /// Makes a shard's node and coordinator, and provides them on the mesh.
    pub fn install(
        shard: Rc<Shard>,
        cluster: ClusterHandle,
        cluster_id: ClusterId,
        endpoints: Endpoints,
        data_dirs: Vec<PathBuf>,
    ) {
        let memory_bytes = shard.config.shards[shard.mesh.here().index()].memory_bytes;
        shard.mesh.provide(Coordinator::new(shard.clone()));
        shard.mesh.provide(throttle::Keeper::new(memory_bytes));
        let node = Rc::new(Node {
            shard,
            cluster,
            cluster_id,
            endpoints,
            data_dirs,
            requests: Budget::new(memory_bytes),
            slow_readers: Budget::new(memory_bytes),
            validator: RefCell::default(),
            recompression: recompression::Recompression::new(memory_bytes),
            auto_creator: Default::default(),
            producer_ids: Default::default(),
        });
        let shard = &node.shard;
        shard.mesh.provide(node.clone());
        if shard.config.cluster.is_some() {
            shard
                .io
                .spawn(init_producer_id::keep_spare_block(node.clone()));
        }
    }
}

/// What a handler knows of a request besides its body.
pub struct Context {
    pub node: Rc<Node>,
    pub version: i16,
    pub client_id: StrBytes,
    pub caller: Rc<Caller>,
}
