//! The APIs and versions that are served. What is advertised comes from here and nowhere else.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

use super::Context;
use super::rules::{self, Gate};
use crate::protocol::{RequestHeader, ResponseFrames};

/// Each line names the module whose `handle` serves the API, and the function in [`rules`] through
/// which alone it is called. The connection itself serves those of the first group, since they use
/// its state, and their rules are types named after them.
macro_rules! apis {
    ($($own:ident $own_versions:expr;)* => $($key:ident $versions:expr, $module:ident;)*) => {
        pub static SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            $((ApiKey::$own, $own_versions),)*
            $((ApiKey::$key, $versions),)*
        ];

        $(const _: Option<rules::$own> = None;)*

        pub async fn dispatch(
            cx: Context,
            header: RequestHeader,
            body: Bytes,
            out: &mut ResponseFrames,
        ) -> anyhow::Result<()> {
            match header.key {
                $(ApiKey::$key => {
                    let api = (stringify!($key), rules::$module, super::$module::handle);
                    run(cx, header, body, out, api).await
                })*
                other => unreachable!("{other:?} has no handler here"),
            }
        }
    };
}

apis! {
    Produce 3..=13;
    Fetch 4..=18;
    SaslHandshake 0..=1;
    SaslAuthenticate 0..=2;
    =>
    ListOffsets 1..=11, list_offsets;
    Metadata 0..=13, metadata;
    OffsetCommit 2..=10, offset_commit;
    OffsetFetch 1..=10, offset_fetch;
    FindCoordinator 0..=6, find_coordinator;
    JoinGroup 0..=9, join_group;
    Heartbeat 0..=4, heartbeat;
    LeaveGroup 0..=5, leave_group;
    SyncGroup 0..=5, sync_group;
    DescribeGroups 0..=6, describe_groups;
    ListGroups 0..=5, list_groups;
    ApiVersions 0..=5, api_versions;
    CreateTopics 2..=7, create_topics;
    DeleteTopics 1..=6, delete_topics;
    DeleteRecords 0..=2, delete_records;
    InitProducerId 0..=5, init_producer_id;
    OffsetForLeaderEpoch 2..=4, offset_for_leader_epoch;
    AddPartitionsToTxn 0..=5, add_partitions_to_txn;
    AddOffsetsToTxn 0..=4, add_offsets_to_txn;
    EndTxn 0..=5, end_txn;
    WriteTxnMarkers 1..=2, write_txn_markers;
    TxnOffsetCommit 0..=6, txn_offset_commit;
    DescribeTransactions 0..=0, describe_transactions;
    ListTransactions 0..=2, list_transactions;
    DescribeAcls 1..=3, describe_acls;
    CreateAcls 1..=3, create_acls;
    DeleteAcls 1..=3, delete_acls;
    DescribeConfigs 1..=4, describe_configs;
    AlterConfigs 0..=2, alter_configs;
    DescribeLogDirs 1..=5, describe_log_dirs;
    CreatePartitions 0..=3, create_partitions;
    DeleteGroups 0..=3, delete_groups;
    ElectLeaders 0..=2, elect_leaders;
    IncrementalAlterConfigs 0..=1, incremental_alter_configs;
    AlterPartitionReassignments 0..=1, alter_partition_reassignments;
    ListPartitionReassignments 0..=0, list_partition_reassignments;
    OffsetDelete 0..=0, offset_delete;
    DescribeClientQuotas 0..=1, describe_client_quotas;
    AlterClientQuotas 0..=1, alter_client_quotas;
    DescribeUserScramCredentials 0..=0, describe_user_scram_credentials;
    AlterUserScramCredentials 0..=0, alter_user_scram_credentials;
    DescribeCluster 0..=2, describe_cluster;
    DescribeProducers 0..=0, describe_producers;
    ListConfigResources 0..=1, list_config_resources;
    DescribeTopicPartitions 0..=0, describe_topic_partitions;
    ConsumerGroupHeartbeat 0..=1, consumer_group_heartbeat;
    ConsumerGroupDescribe 0..=1, consumer_group_describe;
}

pub fn is_served(header: &RequestHeader) -> bool {
    SERVED
        .iter()
        .any(|(key, versions)| *key == header.key && versions.contains(&header.version))
}

async fn run<R: Request, H: AsyncFnOnce(Context, R) -> R::Response>(
    cx: Context,
    header: RequestHeader,
    mut body: Bytes,
    out: &mut ResponseFrames,
    (name, rule, handle): (
        &'static str,
        impl AsyncFnOnce(&Gate, R, (Context, H)) -> R::Response,
        H,
    ),
) -> anyhow::Result<()> {
    // Bytes left over are ignored, as they are by Kafka. librdkafka sends some.
    let request = R::decode(&mut body, header.version)?;
    let gate = Gate::new(&cx, name);
    out.push(&header, &rule(&gate, request, (cx, handle)).await)
}
