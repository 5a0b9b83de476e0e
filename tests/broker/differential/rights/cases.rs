//! For each API, requests and the rights that they need. Listings come first, while there is little to list.

use kafka_protocol::messages::*;

use super::stage::Stage;
use super::{Case, case};
use crate::support::batch::Batch;
use crate::support::configs::{self, BROKER, GROUP, TOPIC};
use crate::support::requests::{self, LATEST, Topic, text};
use crate::support::{acls, wait_until};

const TRANSACTIONAL: i16 = 0x10;

pub fn all() -> Vec<Case> {
    [
        listings(),
        records(),
        groups(),
        transactions(),
        security(),
        management(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn with_operations(stage: &Stage, request: MetadataRequest) -> MetadataRequest {
    request
        .with_allow_auto_topic_creation(stage.version < 4)
        .with_include_topic_authorized_operations(stage.version >= 8)
        .with_include_cluster_authorized_operations((8..=10).contains(&stage.version))
}

#[rustfmt::skip]
fn listings() -> Vec<Case> {
    vec![
        case("any", &[], |_| ApiVersionsRequest::default()
            .with_client_software_name(text("tests")).with_client_software_version(text("1"))),
        case("all topics", &["describe topic"], |it| {
            with_operations(it, MetadataRequest::default().with_topics((it.version == 0).then(Vec::new)))
        }),
        case("by name", &["write topic"], |it| {
            // Before version 4, asking for an absent topic creates it.
            let names = if it.version < 4 { &["open", "shut", "shut-absent"] } else { &it.names()[..] };
            with_operations(it, requests::metadata(names))
        }),
        case("by id", &["read topic"], |it| {
            let topic = |topic: &Topic| metadata_request::MetadataRequestTopic::default().with_topic_id(topic.id);
            let topics = it.topics[..3].iter().map(|one| topic(one).with_name(None));
            let request = if it.version < 12 { requests::metadata(&[]) } else { requests::metadata(&[]).with_topics(Some(topics.collect())) };
            with_operations(it, if it.version == 0 { requests::metadata(&["shut"]) } else { request })
        }),
        case("all topics", &["describe topic"], |_| configs::page(&[], 100, None)),
        case("by name", &["alter topic"], |it| configs::page(&it.names(), 100, None)),
        case("operations", &["alter cluster"], |_| DescribeClusterRequest::default().with_include_cluster_authorized_operations(true)),
        case("own groups", &["describe group"], |_| ListGroupsRequest::default()),
        case("all groups", &["describe cluster"], |_| ListGroupsRequest::default()),
        case("any", &["describe transaction"], |_| ListTransactionsRequest::default()),
        case("groups", &["describe-configs cluster"], |it| {
            ListConfigResourcesRequest::default().with_resource_types(vec![GROUP; it.version as usize])
        }),
        case("no topics", &["describe cluster"], |_| DescribeLogDirsRequest::default().with_topics(Some(Vec::new()))),
        case("one topic", &["describe cluster"], |_| {
            let topic = list_partition_reassignments_request::ListPartitionReassignmentsTopics::default();
            ListPartitionReassignmentsRequest::default().with_topics(Some(vec![topic.with_name(text("shut")).with_partition_indexes(vec![0])]))
        }),
    ]
}

#[rustfmt::skip]
fn records() -> Vec<Case> {
    vec![
        case("as a consumer", &["read topic"], |it| it.for_all(|topic| requests::fetch(topic, [(0, 1)]), |it| &mut it.topics)),
        case("as a replica", &["cluster-action cluster"], |it| {
            let request = requests::fetch(&it.topics[0], [(7, 0)]);
            let replica = fetch_request::ReplicaState::default().with_replica_id(BrokerId(2));
            if it.version < 15 { request.with_replica_id(BrokerId(2)) } else { request.with_replica_state(replica) }
        }),
        case("any", &["describe topic"], |it| {
            let request = it.for_all(|topic| requests::list_offsets(topic, [(0, LATEST)]), |it| &mut it.topics);
            request.with_timeout_ms(if it.version < 10 { 0 } else { 60_000 })
        }),
        case("as a consumer", &["describe topic"], |it| it.for_all(|topic| requests::epoch_ends(topic, [(0, 0)]), |it| &mut it.topics)),
        case("as a replica", &["cluster-action cluster"], |it| requests::epoch_ends(&it.topics[1], [(0, 0)]).with_replica_id(BrokerId(2))),
        case("any", &["read topic"], |it| {
            let topic = |name| describe_producers_request::TopicRequest::default().with_name(text(name)).with_partition_indexes(vec![0]);
            DescribeProducersRequest::default().with_topics(it.names().into_iter().chain(["a b"]).map(topic).collect())
        }),
        case("plain", &["write topic"], |it| {
            it.for_all(|topic| requests::produce(topic, [(0, Batch::numbered(0..1, 10).encode())]), |it| &mut it.topic_data)
        }),
        case("any", &["delete topic"], |it| it.for_all(|topic| requests::delete_records(&topic.name, &[(0, 0)]), |it| &mut it.topics)),
    ]
}

fn all_offsets(stage: &mut Stage) -> OffsetFetchRequest {
    // Version 1 has no way to ask for all.
    let wanted = (stage.version == 1).then_some((&stage.topics[0], &[0][..]));
    let mut request = requests::offset_fetch(stage.version, "open", wanted);
    (request.groups).extend(requests::offset_fetch(stage.version, "shut", None).groups);
    request
}

#[rustfmt::skip]
fn groups() -> Vec<Case> {
    vec![
        case("groups", &["describe group"], |it| {
            let mut request = requests::find_coordinator(it.version, "open");
            request.coordinator_keys.extend((it.version >= 4).then(|| text("shut")));
            request
        }),
        case("transactions", &["describe transaction"], |it| requests::find_coordinator(it.version, "open").with_key_type(1)),
        case("named topics", &["describe group", "describe topic"], |it| {
            let request = |topic: &Topic| requests::offset_fetch(it.version, "open", Some((topic, &[0])));
            match it.version {
                ..8 => it.for_all(request, |it| it.topics.as_mut().unwrap()),
                8.. => it.for_all(request, |it| it.groups[0].topics.as_mut().unwrap()),
            }
        }),
        case("all topics", &["describe group", "describe topic"], all_offsets),
        case("any", &["read group", "read topic"], |it| it.for_all(|topic| requests::offset_commit("open", topic, [(0, 1)]), |it| &mut it.topics)),
        case("any", &["delete group", "read topic"], |it| {
            let group = it.fresh("open");
            it.admin.commit(&group, &it.topics[0], 0, 1);
            let partitions = vec![offset_delete_request::OffsetDeleteRequestPartition::default()];
            let topic = |name| offset_delete_request::OffsetDeleteRequestTopic::default().with_name(text(name)).with_partitions(partitions.clone());
            OffsetDeleteRequest::default().with_group_id(text(&group)).with_topics(it.names().map(topic).into())
        }),
        case("any", &["read group"], |it| requests::join_group(&it.fresh("open"), "", &[("range", "")])),
        case("any", &["read group"], |_| {
            let joined = JoinGroupResponse::default().with_member_id(text("member")).with_protocol_name(Some(text("range")));
            requests::sync_group("open", &joined, &[])
        }),
        case("any", &["read group"], |_| HeartbeatRequest::default().with_group_id(text("open")).with_member_id(text("member"))),
        case("any", &["read group"], |it| {
            let (request, member) = (LeaveGroupRequest::default().with_group_id(text("open")), text("member"));
            let identity = leave_group_request::MemberIdentity::default();
            if it.version < 3 { request.with_member_id(member) } else { request.with_members(vec![identity.with_member_id(member)]) }
        }),
        case("any", &["read group"], |it| {
            DescribeGroupsRequest::default().with_groups(vec![text("open"), text("shut"), text("shut-absent")]).with_include_authorized_operations(it.version >= 3)
        }),
        case("any", &["delete group"], |it| {
            let group = it.fresh("open");
            it.admin.commit(&group, &it.topics[0], 0, 1);
            DeleteGroupsRequest::default().with_groups_names(vec![text(&group), text("shut"), text("shut-absent")])
        }),
        case("any", &["read group", "describe topic"], |it| requests::consumer_heartbeat(&it.fresh("open"), ("member", 0), &it.topics[0], &[])),
        case("any", &["describe group", "describe topic"], |it| {
            let groups = vec![it.consumers("open", 1), it.consumers("open-wide", 2), text("shut")];
            ConsumerGroupDescribeRequest::default().with_group_ids(groups).with_include_authorized_operations(true)
        }),
    ]
}

fn add_partitions(stage: &mut Stage, topics: &[&str]) -> AddPartitionsToTxnRequest {
    let writer = stage.writer("open");
    let request = writer.add(topics);
    let batched = add_partitions_to_txn_request::AddPartitionsToTxnTransaction::default()
        .with_transactional_id(writer.id)
        .with_producer_id(writer.producer_id)
        .with_producer_epoch(writer.epoch)
        .with_topics(request.v3_and_below_topics.clone());
    match stage.version {
        ..4 => request,
        4.. => AddPartitionsToTxnRequest::default().with_transactions(vec![batched]),
    }
}

fn commit_in_transaction(stage: &mut Stage) -> TxnOffsetCommitRequest {
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
    let writer = stage.writer("open");
    assert_eq!(stage.admin.call(&writer.add_offsets()).error_code, 0);
    let topic = |topic: &Topic| {
        TxnOffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_topic_id(topic.id)
            .with_partitions(vec![TxnOffsetCommitRequestPartition::default()])
    };
    TxnOffsetCommitRequest::default()
        .with_transactional_id(writer.id)
        .with_producer_id(writer.producer_id)
        .with_producer_epoch(writer.epoch)
        .with_group_id(text("open-pending"))
        .with_topics(stage.topics.iter().map(topic).collect())
}

#[rustfmt::skip]
fn transactions() -> Vec<Case> {
    vec![
        case("for a writer", &["write topic"], |_| requests::init_producer_id()),
        case("for anything", &["idempotent-write cluster"], |_| requests::init_producer_id()),
        case("transactional", &["write transaction"], |it| requests::init_producer_id().with_transactional_id(Some(text(&it.fresh("open"))))),
        case("transactional", &["write transaction", "write topic"], |it| {
            let writer = it.writer_of(&["open-ledger"]);
            let batch = Batch { attributes: TRANSACTIONAL, ..Batch::numbered(0..1, 10).by(writer.producer_id.0, writer.epoch, 0) };
            requests::produce(&it.ledger, [(0, batch.encode())]).with_transactional_id(Some(writer.id))
        }),
        case("one topic", &["write transaction", "write topic"], |it| add_partitions(it, &["open-ledger"])),
        case("some topics", &["write transaction", "write topic"], |it| add_partitions(it, &["open", "shut", "open-absent", "shut-absent", "__consumer_offsets"])),
        case("as a broker", &["cluster-action cluster"], |it| add_partitions(it, &["open-ledger"])),
        case("any", &["write transaction", "read group"], |it| it.writer("open").add_offsets()),
        case("any", &["write transaction", "read group", "read topic"], commit_in_transaction),
        case("any", &["write transaction"], |it| {
            let writer = it.writer_of(&["open"]);
            EndTxnRequest::default().with_transactional_id(writer.id).with_producer_id(writer.producer_id).with_producer_epoch(writer.epoch)
        }),
        case("any", &["describe transaction", "describe topic"], |it| {
            let ids = vec![it.writer_of(&["open", "shut"]).id, text("shut-first"), text("shut-absent")];
            DescribeTransactionsRequest::default().with_transactional_ids(ids)
        }),
        case("by hand", &["alter cluster"], marker),
        case("as a broker", &["cluster-action cluster"], marker),
    ]
}

fn marker(_: &mut Stage) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topic = WritableTxnMarkerTopic::default().with_name(text("shut"));
    let marker = WritableTxnMarker::default()
        .with_producer_id(ProducerId(1 << 40))
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    WriteTxnMarkersRequest::default().with_markers(vec![marker])
}

#[rustfmt::skip]
fn security() -> Vec<Case> {
    vec![
        case("any", &[], |_| SaslHandshakeRequest::default().with_mechanism(text("GSSAPI"))),
        case("any", &[], |_| SaslAuthenticateRequest::default()),
        case("any", &["describe cluster"], |_| acls::describe(Some("absent"))),
        case("any", &["alter cluster"], |it| acls::create(&[format!("billing allow read topic {}", it.fresh("a"))])),
        case("any", &["alter cluster"], |it| {
            let name = it.fresh("a");
            let lines = [format!("billing allow read topic {name}")];
            it.admin.create_acls(&lines);
            wait_until("the ACL to show", || it.admin.count_acls(Some(&name)) == 1);
            acls::delete(&lines)
        }),
        case("any", &["describe cluster"], |_| {
            let user = describe_user_scram_credentials_request::UserName::default().with_name(text("absent"));
            DescribeUserScramCredentialsRequest::default().with_users(Some(vec![user]))
        }),
        case("any", &["alter cluster"], |it| {
            let user = alter_user_scram_credentials_request::ScramCredentialUpsertion::default()
                .with_name(text(&it.fresh("user"))).with_mechanism(1).with_iterations(4096)
                .with_salt(vec![1; 16].into()).with_salted_password(vec![2; 32].into());
            AlterUserScramCredentialsRequest::default().with_upsertions(vec![user])
        }),
        case("any", &["describe-configs cluster"], |_| DescribeClientQuotasRequest::default()),
        case("any", &["alter-configs cluster"], |it| {
            use alter_client_quotas_request::{EntityData, EntryData, OpData};
            let user = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(&it.fresh("user"))));
            let rate = OpData::default().with_key(text("producer_byte_rate")).with_value(1e6);
            AlterClientQuotasRequest::default().with_entries(vec![EntryData::default().with_entity(vec![user]).with_ops(vec![rate])])
        }),
    ]
}

fn creation(stage: &mut Stage) -> CreateTopicsRequest {
    let names = [&stage.fresh("open"), &stage.fresh("shut"), "open", "shut"];
    requests::create_topics(names.map(|name| requests::creatable(name, 1, &[])).into())
}

fn first_use(stage: &mut Stage) -> MetadataRequest {
    requests::metadata(&[&stage.fresh("open")]).with_allow_auto_topic_creation(true)
}

fn deletion(stage: &mut Stage) -> DeleteTopicsRequest {
    let doomed = stage.fresh_topic();
    requests::delete_topics(stage.version, &[&doomed.name, "open-absent", "shut-absent"])
}

fn deletion_by_id(stage: &Stage, topics: &[Topic]) -> DeleteTopicsRequest {
    let request = requests::delete_topics(stage.version, &["shut-absent", "open-absent"]);
    let nameless = delete_topics_request::DeleteTopicState::default().with_name(None);
    let topics = topics
        .iter()
        .map(|it| nameless.clone().with_topic_id(it.id));
    match stage.version {
        ..6 => request,
        6.. => request.with_topics(topics.collect()),
    }
}

const RESOURCES: [configs::Resource; 5] = [
    (TOPIC, "open"),
    (TOPIC, "shut"),
    (TOPIC, "shut-absent"),
    (GROUP, "open-group"),
    (BROKER, ""),
];

#[rustfmt::skip]
fn management() -> Vec<Case> {
    const ALTER: &[&str] = &["alter-configs topic", "alter-configs group", "alter-configs cluster"];
    vec![
        case("any", &["describe-configs topic", "describe-configs group", "describe-configs cluster"], |_| configs::describe(&RESOURCES, &["retention.ms"])),
        case("any", ALTER, |_| configs::edit(&RESOURCES, &[]).with_validate_only(true)),
        case("any", ALTER, |_| {
            let mut request = configs::replace(&RESOURCES[..4], &[]).with_validate_only(true);
            request.resources.extend(configs::replace(&RESOURCES[4..], &["min.insync.replicas=1"]).resources);
            request
        }),
        case("any", &["alter cluster"], |_| requests::elect_preferred("shut", 1)),
        case("any", &["alter cluster"], |_| requests::reassign("shut", &[Some(&[1])])),
        case("any", &["alter topic"], |it| {
            let topic = |name| create_partitions_request::CreatePartitionsTopic::default().with_name(text(name)).with_count(2).with_assignments(None);
            CreatePartitionsRequest::default().with_topics(it.names().map(topic).into()).with_validate_only(true).with_timeout_ms(60_000)
        }),
        case("first use", &["describe topic", "create topic"], first_use),
        case("first use anywhere", &["describe topic", "create cluster"], first_use),
        case("own topics", &["create topic", "describe-configs topic"], creation),
        case("all topics", &["create cluster"], creation),
        case("own topics", &["delete topic"], deletion),
        case("all topics", &["delete cluster"], deletion),
        case("by id", &["describe topic"], |it| {
            // A user that may delete anything must leave the other cases their topics.
            let doomed = ["open", "shut"].map(|stem| it.admin.create_topic(&it.fresh(stem), 1, &[]));
            deletion_by_id(it, &doomed)
        }),
        case("by an unknown id", &[], |it| deletion_by_id(it, &it.topics[2..3])),
    ]
}
