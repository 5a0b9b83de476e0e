//! The same requests, good and bad, go to Apache Kafka and to Tailrace at every advertised version, and every
//! field of the answers is compared. `tolerated.rs` lists the differences that are meant.

mod acls;
mod answer;
mod clients;
mod configs;
mod consumer_groups;
mod delete_records;
mod documented;
mod group_admin;
mod groups;
mod markers;
mod partitions;
mod probe;
mod produce;
mod reads;
mod rights;
mod tolerated;
mod topics;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::SocketAddr;
use std::thread;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};

use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::transactions::Transactor;
use answer::Fields;
use probe::{CONNECTION, Probe, Transcript};
use tolerated::TOLERATED;

type Script = (VersionRange, fn(&mut Probe));

/// Metadata and ElectLeaders are first, while the list of all topics is short.
const SCRIPTS: &[Script] = &[
    (MetadataRequest::VERSIONS, topics::metadata),
    (ElectLeadersRequest::VERSIONS, partitions::elect),
    (ApiVersionsRequest::VERSIONS, topics::api_versions),
    (CreateTopicsRequest::VERSIONS, topics::create),
    (DeleteTopicsRequest::VERSIONS, topics::delete),
    (CreateAclsRequest::VERSIONS, acls::without_an_authorizer),
    (CreatePartitionsRequest::VERSIONS, partitions::create),
    (
        AlterPartitionReassignmentsRequest::VERSIONS,
        partitions::reassign,
    ),
    (
        DescribeClusterRequest::VERSIONS,
        partitions::describe_cluster,
    ),
    (DescribeLogDirsRequest::VERSIONS, partitions::log_dirs),
    (VersionRange { min: 0, max: 2 }, produce::retired_version),
    (ProduceRequest::VERSIONS, produce::produce),
    (InitProducerIdRequest::VERSIONS, produce::init_producer_id),
    (FetchRequest::VERSIONS, reads::fetch),
    (ListOffsetsRequest::VERSIONS, reads::list_offsets),
    (OffsetForLeaderEpochRequest::VERSIONS, reads::epoch_ends),
    (DeleteRecordsRequest::VERSIONS, delete_records::delete),
    (FindCoordinatorRequest::VERSIONS, groups::find_coordinator),
    (JoinGroupRequest::VERSIONS, groups::membership),
    (JoinGroupRequest::VERSIONS, groups::static_membership),
    (OffsetFetchRequest::VERSIONS, groups::offsets),
    (DescribeConfigsRequest::VERSIONS, configs::describe_configs),
    (AlterConfigsRequest::VERSIONS, configs::alter),
    (
        IncrementalAlterConfigsRequest::VERSIONS,
        configs::incremental_alter,
    ),
    (
        ListConfigResourcesRequest::VERSIONS,
        configs::list_resources,
    ),
    (
        DescribeTopicPartitionsRequest::VERSIONS,
        configs::describe_partitions,
    ),
    (
        ConsumerGroupHeartbeatRequest::VERSIONS,
        consumer_groups::membership,
    ),
    (
        ConsumerGroupHeartbeatRequest::VERSIONS,
        consumer_groups::static_membership,
    ),
    (VersionRange { min: 1, max: 1 }, consumer_groups::patterns),
    (
        VersionRange { min: 1, max: 1 },
        consumer_groups::own_settings,
    ),
    (VersionRange { min: 8, max: 10 }, consumer_groups::offsets),
    (JoinGroupRequest::VERSIONS, consumer_groups::conversion),
    (
        DescribeGroupsRequest::VERSIONS,
        group_admin::describe_and_list,
    ),
    (DeleteGroupsRequest::VERSIONS, group_admin::delete),
    (transactions::STEPS, transactions::identities),
    (transactions::STEPS, transactions::course),
    (transactions::STEPS, transactions::fencing),
    (transactions::STEPS, transactions::offsets),
    (ListTransactionsRequest::VERSIONS, transactions::listing),
    (
        SaslAuthenticateRequest::VERSIONS,
        clients::sasl_out_of_place,
    ),
    (AlterUserScramCredentialsRequest::VERSIONS, clients::users),
    (AlterClientQuotasRequest::VERSIONS, clients::quotas),
    (WriteTxnMarkersRequest::VERSIONS, markers::by_hand),
    (FetchRequest::VERSIONS, markers::read_committed),
];

fn transcript(address: SocketAddr) -> Transcript {
    // These groups hash to each of the three partitions of the offsets topic.
    for group in ["a", "b", "c"] {
        Client::connect(address).await_coordinator(group);
    }
    // And so do these transactional ids.
    for name in ["a", "b", "c"] {
        Transactor::start(&mut Client::connect(address), name, 1000);
    }
    let run = |(versions, script): Script| {
        (versions.min..=versions.max).flat_map(move |step| Probe::run(address, step, script))
    };
    SCRIPTS.iter().copied().flat_map(run).collect()
}

/// The paths whose values differ, with Kafka's value and ours.
fn differences<'a>(kafka: &'a Fields, ours: &'a Fields) -> Vec<(&'a str, &'a str, &'a str)> {
    let value = |fields: &'a Fields, path: &str| fields.get(path).map_or("nothing", String::as_str);
    let mut paths: BTreeSet<&str> = kafka
        .keys()
        .chain(ours.keys())
        .map(String::as_str)
        .collect();
    if kafka[CONNECTION] != ours[CONNECTION] {
        paths = [CONNECTION].into();
    }
    let pairs = paths
        .into_iter()
        .map(|path| (path, value(kafka, path), value(ours, path)));
    pairs.filter(|(_, kafka, ours)| kafka != ours).collect()
}

fn assert_covers(advertised: &[api_versions_response::ApiVersion], transcript: &Transcript) {
    let sent = || {
        transcript
            .iter()
            .filter(|(_, answer)| answer.is_some())
            .map(|(question, _)| question)
    };
    for api in advertised {
        for version in api.min_version..=api.max_version {
            let is_covered =
                sent().any(|question| (question.key, question.version) == (api.api_key, version));
            assert!(
                is_covered,
                "API {} v{version} is advertised, and no script sends it",
                api.api_key
            );
        }
    }
    let cases: BTreeSet<_> = sent()
        .map(|question| (question.key, &question.case))
        .collect();
    for question in transcript.keys() {
        assert!(
            cases.contains(&(question.key, &question.case)),
            "no version can encode {question:?}"
        );
    }
}

#[test]
fn answers_are_kafkas_at_every_advertised_version() {
    let [kafka, tailrace] = [Broker::kafka(), Broker::new(2)]
        .map(|broker| broker.with(&consumer_groups::SETTINGS).started());
    let [theirs, ours] = thread::scope(|scope| {
        let runs = [kafka.address(), tailrace.address()]
            .map(|address| scope.spawn(move || transcript(address)));
        runs.map(|run| run.join().unwrap())
    });

    let [their_apis, our_apis] = [&kafka, &tailrace].map(|broker| {
        broker
            .client()
            .call_at(0, &ApiVersionsRequest::default())
            .api_keys
    });
    assert_covers(&our_apis, &ours);
    for api in &our_apis {
        assert!(
            their_apis.contains(api),
            "Kafka advertises other versions than {api:?}"
        );
    }
    drop((kafka, tailrace));
    let unneeded = compare(&theirs, &ours);
    assert!(
        unneeded.is_empty(),
        "tolerated, but no longer different: {unneeded:#?}"
    );
}

/// Fails on a difference that is not tolerated. Returns the reasons for those that did not occur.
fn compare(theirs: &Transcript, ours: &Transcript) -> BTreeSet<&'static str> {
    assert!(
        theirs.keys().eq(ours.keys()),
        "the scripts took different turns"
    );
    let mut unneeded: BTreeSet<_> = TOLERATED.iter().map(|tolerated| tolerated.reason).collect();
    let mut unexplained: BTreeMap<String, BTreeSet<i16>> = BTreeMap::new();
    for ((question, theirs), ours) in theirs.iter().zip(ours.values()) {
        let api = ApiKey::try_from(question.key).unwrap();
        for (path, theirs, ours) in theirs
            .iter()
            .zip(ours)
            .flat_map(|(theirs, ours)| differences(theirs, ours))
        {
            match TOLERATED
                .iter()
                .find(|tolerated| tolerated.covers(api, &question.case, path, ours))
            {
                Some(tolerated) => drop(unneeded.remove(tolerated.reason)),
                None => {
                    let line = format!(
                        "{api:?}, {}: {path:.120} is {ours:.120}, Kafka has {theirs:.120}",
                        question.case
                    );
                    unexplained
                        .entry(line)
                        .or_default()
                        .insert(question.version);
                }
            }
        }
    }
    let mut report = String::new();
    for (line, versions) in unexplained {
        writeln!(
            report,
            "{line} (v{}-{})",
            versions.first().unwrap(),
            versions.last().unwrap()
        )
        .unwrap();
    }
    assert!(report.is_empty(), "answers differ:\n{report}");
    unneeded
}
