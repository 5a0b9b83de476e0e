//! Scripts for the APIs that describe the cluster, and that add, elect and move partitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::batch::numbered;
use crate::support::requests::{self, elect_preferred, text};
use crate::support::wait_until;

pub fn describe_cluster(probe: &mut Probe) {
    let plain = DescribeClusterRequest::default;
    probe.ask("plain", plain());
    probe.ask(
        "operations",
        plain().with_include_cluster_authorized_operations(true),
    );
    probe.ask("fenced brokers", plain().with_include_fenced_brokers(true));
    probe.ask("controllers", plain().with_endpoint_type(2));
    probe.ask("unknown endpoint type", plain().with_endpoint_type(9));
}

pub fn log_dirs(probe: &mut Probe) {
    let topic = probe.topic("measured", 3, &[]);
    probe.client.append(&topic, 1, &numbered(0..9, 30));
    let request = |name: &str, partitions: &[i32]| {
        let topic = DescribableLogDirTopic::default()
            .with_topic(text(name))
            .with_partitions(partitions.to_vec());
        DescribeLogDirsRequest::default().with_topics(Some(vec![topic]))
    };
    probe.ask("plain", request(&topic.name, &[0, 1]));
    probe.ask(
        "repeated and unknown partitions",
        request(&topic.name, &[1, 1, 7, -1]),
    );
    probe.ask("no partitions", request(&topic.name, &[]));
    probe.ask("unknown topic", request("unknown", &[0]));
}

pub fn create(probe: &mut Probe) {
    let counted = |name: &str, count| {
        CreatePartitionsTopic::default()
            .with_name(text(name))
            .with_count(count)
            .with_assignments(None)
    };
    let request = |topics| {
        CreatePartitionsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(60_000)
    };
    let [name, other] = ["grown", "beside"].map(|stem| probe.topic(stem, 2, &[]).name);
    let assigned = |count, replicas: &[&[i32]]| {
        let assignment = |ids: &&[i32]| {
            CreatePartitionsAssignment::default().with_broker_ids(requests::broker_ids(ids))
        };
        counted(&name, count).with_assignments(Some(replicas.iter().map(assignment).collect()))
    };
    for (case, topic) in [
        ("plain", counted(&name, 3)),
        ("as many", counted(&name, 3)),
        ("fewer", counted(&name, 1)),
        ("negative", counted(&name, -1)),
        ("too many", counted(&name, 20_000)),
        ("unknown topic", counted("unknown", 3)),
        ("bad name", counted("a/b", 3)),
        ("too few assignments", assigned(5, &[&[1]])),
        ("too many assignments", assigned(4, &[&[1], &[1]])),
        ("no assignments", assigned(4, &[])),
        ("assigned to an unknown broker", assigned(4, &[&[7]])),
        ("assigned to a broker twice", assigned(4, &[&[1, 1]])),
        ("assigned to nobody", assigned(4, &[&[]])),
        ("assigned", assigned(5, &[&[1], &[1]])),
    ] {
        probe.ask(case, request(vec![topic]));
    }
    probe.ask("nothing", request(Vec::new()));
    let topics = vec![counted(&name, 9), counted(&other, 1)];
    probe.ask("only validating", request(topics).with_validate_only(true));
    let topics = vec![
        counted(&name, 6),
        counted(&other, 3),
        counted("unknown", 3),
        counted(&other, 4),
    ];
    probe.ask("good, bad and repeated", request(topics));
    wait_until("the topic to grow", || {
        probe.client.topic(&name).partitions >= 6
    });
    let described = requests::metadata(&[&name, &other]).with_allow_auto_topic_creation(true);
    probe.ask("grown", described);
}

pub fn elect(probe: &mut Probe) {
    let name = probe.topic("elected", 2, &[]).name;
    let all = || ElectLeadersRequest::default().with_topic_partitions(None);
    probe.ask("nothing", ElectLeadersRequest::default());
    probe.ask("not needed", elect_preferred(&name, 2));
    probe.ask("unclean", elect_preferred(&name, 2).with_election_type(1));
    probe.ask(
        "unknown type",
        elect_preferred(&name, 2).with_election_type(9),
    );
    probe.ask("no partitions", elect_preferred(&name, 0));
    probe.ask("unknown partition", elect_preferred(&name, 3));
    probe.ask("unknown topic", elect_preferred("unknown", 1));
    probe.ask("all", all());
    probe.ask("all, unclean", all().with_election_type(1));
}

pub fn reassign(probe: &mut Probe) {
    let name = probe.topic("moved", 2, &[]).name;
    let to = |replicas: &[i32]| requests::reassign(&name, &[Some(replicas)]);
    probe.ask("nothing", AlterPartitionReassignmentsRequest::default());
    probe.ask("where it is", to(&[1]));
    probe.ask(
        "same factor",
        to(&[1]).with_allow_replication_factor_change(false),
    );
    probe.ask("to an unknown broker", to(&[7]));
    probe.ask("to a broker twice", to(&[1, 1]));
    probe.ask("to nobody", to(&[]));
    probe.ask("no partitions", requests::reassign(&name, &[]));
    probe.ask("cancelling", requests::reassign(&name, &[None, None, None]));
    probe.ask(
        "unknown topic",
        requests::reassign("unknown", &[Some(&[1])]),
    );

    let list = ListPartitionReassignmentsRequest::default;
    let wanted = [name.as_str(), "unknown"].map(|name| {
        ListPartitionReassignmentsTopics::default()
            .with_name(text(name))
            .with_partition_indexes(vec![0, 7, -1])
    });
    probe.ask("all", list());
    probe.ask("known and unknown", list().with_topics(Some(wanted.into())));
}
