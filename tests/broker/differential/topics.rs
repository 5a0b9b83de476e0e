//! Scripts for ApiVersions, Metadata, CreateTopics and DeleteTopics.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::client::body;
use crate::support::requests::{self, Topic, creatable, create_topics, text};

pub fn api_versions(probe: &mut Probe) {
    let named = |name| {
        ApiVersionsRequest::default()
            .with_client_software_name(text(name))
            .with_client_software_version(text("1.0"))
    };
    probe.ask("plain", named("tests"));
    probe.ask("bad software name", named("no spaces!"));
    let cluster = probe.client.call(&requests::metadata(&[])).cluster_id;
    probe.ask(
        "this node",
        named("tests")
            .with_cluster_id(cluster.clone())
            .with_node_id(1),
    );
    probe.ask(
        "another node",
        named("tests")
            .with_cluster_id(cluster.clone())
            .with_node_id(2),
    );
    probe.ask(
        "another cluster",
        named("tests")
            .with_cluster_id(Some(text("other")))
            .with_node_id(1),
    );
    probe.ask(
        "cluster without node",
        named("tests").with_cluster_id(cluster),
    );
    probe.ask("node without cluster", named("tests").with_node_id(1));
}

pub fn metadata(probe: &mut Probe) {
    let version = probe.version::<MetadataRequest>();
    let topic = probe.topic("described", 3, &[]);
    // Below v4 a request cannot say that topics are not to be created.
    let named =
        |names: &[&str]| requests::metadata(names).with_allow_auto_topic_creation(version < 4);
    let by_id = |id| {
        MetadataRequestTopic::default()
            .with_name(None)
            .with_topic_id(id)
    };

    probe.ask("one topic", named(&[&topic.name]));
    probe.ask("a topic twice", named(&[&topic.name, &topic.name]));
    probe.ask("empty list", named(&[]));
    probe.ask("internal topic", named(&["__consumer_offsets"]));
    probe.ask(
        "unknown topic",
        requests::metadata(&["unknown", &topic.name]),
    );
    probe.ask("bad names", requests::metadata(&["a/b", "..", ""]));
    probe.ask(
        "bad names to create",
        requests::metadata(&["a/b", "..", ""]).with_allow_auto_topic_creation(true),
    );
    probe.ask(
        "topic operations",
        named(&[&topic.name, "__consumer_offsets"]).with_include_topic_authorized_operations(true),
    );
    probe.ask(
        "cluster operations",
        named(&[&topic.name]).with_include_cluster_authorized_operations(true),
    );
    if version >= 1 {
        probe.ask("all topics", named(&[]).with_topics(None));
    }
    if version >= 10 {
        probe.ask("by id", named(&[]).with_topics(Some(vec![by_id(topic.id)])));
        probe.ask(
            "unknown id",
            named(&[]).with_topics(Some(vec![by_id(Topic::absent("").id)])),
        );
    }
    let padded = [body(version, &named(&[&topic.name])), vec![0; 3]].concat();
    probe.ask_with_body::<MetadataRequest>("bytes left over", version, &padded);
    probe.ask_with_body::<MetadataRequest>("no body", version, &[]);

    let fresh = probe.name("automatic");
    probe.ask(
        "creating",
        requests::metadata(&[&fresh]).with_allow_auto_topic_creation(true),
    );
    probe.client.topic(&fresh);
    probe.ask("created", named(&[&fresh]));
    for name in [&fresh, &topic.name] {
        probe.client.delete_topic(name);
    }
}

pub fn create(probe: &mut Probe) {
    let assigned = |name: &str, partitions: &[(i32, &[i32])]| {
        let assignment = |&(index, brokers): &(i32, &[i32])| {
            let brokers = brokers.iter().copied().map(BrokerId).collect();
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers)
        };
        creatable(name, -1, &[])
            .with_replication_factor(-1)
            .with_assignments(partitions.iter().map(assignment).collect())
    };
    let name = |stem| probe.name(stem);
    let (made, checked, dotted) = (name("made"), name("checked"), name("dot.ted"));
    let cases = [
        ("plain", creatable(&made, 2, &[])),
        ("existing", creatable(&made, 5, &[])),
        (
            "defaults",
            creatable(&name("defaults"), -1, &[]).with_replication_factor(-1),
        ),
        (
            "settings",
            creatable(
                &name("set"),
                1,
                &[
                    "retention.ms=5000",
                    "segment.bytes=1073741824",
                    "cleanup.policy=delete",
                ],
            ),
        ),
        (
            "assigned",
            assigned(&name("assigned"), &[(0, &[1]), (1, &[1])]),
        ),
        ("a dot", creatable(&dotted, 1, &[])),
        (
            "an underscore for the dot",
            creatable(&dotted.replace('.', "_"), 1, &[]),
        ),
        ("no partitions", creatable("bad", 0, &[])),
        ("negative partitions", creatable("bad", -2, &[])),
        ("too many partitions", creatable("bad", i32::MAX, &[])),
        (
            "no replicas",
            creatable("bad", 1, &[]).with_replication_factor(0),
        ),
        (
            "more replicas than brokers",
            creatable("bad", 1, &[]).with_replication_factor(2),
        ),
        ("unknown setting", creatable("bad", 1, &["retention.mss=1"])),
        (
            "setting that is no number",
            creatable("bad", 1, &["retention.ms=soon"]),
        ),
        (
            "setting out of range",
            creatable("bad", 1, &["segment.bytes=1"]),
        ),
        ("null setting", creatable("bad", 1, &["retention.ms"])),
        (
            "compacted",
            creatable(&name("compacted"), 1, &["cleanup.policy=compact"]),
        ),
        (
            "assigned to an unknown broker",
            assigned("bad", &[(0, &[7])]),
        ),
        (
            "assigned to a broker twice",
            assigned("bad", &[(0, &[1, 1])]),
        ),
        ("assigned to nobody", assigned("bad", &[(0, &[])])),
        (
            "assigned with a gap",
            assigned("bad", &[(0, &[1]), (2, &[1])]),
        ),
        (
            "assigned and counted",
            assigned("bad", &[(0, &[1])]).with_num_partitions(1),
        ),
        ("empty name", creatable("", 1, &[])),
        ("name of the parent directory", creatable("..", 1, &[])),
        ("name with a slash", creatable("a/b", 1, &[])),
        ("name too long", creatable(&"n".repeat(250), 1, &[])),
        (
            "name of the offsets topic",
            creatable("__consumer_offsets", 1, &[]),
        ),
        (
            "name of the metadata log",
            creatable("__cluster_metadata", 1, &[]),
        ),
    ];
    let mixed = vec![
        creatable(&name("mixed"), 1, &[]),
        creatable("bad", 0, &[]),
        creatable("twice", 1, &[]),
        creatable("twice", 1, &[]),
    ];
    for (case, topic) in cases {
        probe.ask(case, create_topics(vec![topic]));
    }
    probe.ask("nothing", create_topics(Vec::new()));
    probe.ask("good, bad and repeated", create_topics(mixed));
    let topics = vec![
        creatable(&checked, 3, &[]),
        creatable(&made, 1, &[]),
        creatable("bad", 0, &[]),
    ];
    probe.ask(
        "only validating",
        create_topics(topics).with_validate_only(true),
    );
    probe.ask(
        "what validating left",
        create_topics(vec![creatable(&checked, 1, &[])]),
    );
}

pub fn delete(probe: &mut Probe) {
    let version = probe.version::<DeleteTopicsRequest>();
    let named = |names: &[&str]| requests::delete_topics(version, names);
    let [first, second] = ["doomed", "spared"].map(|stem| probe.topic(stem, 2, &[]));
    probe.ask("nothing", named(&[]));
    probe.ask("unknown and bad names", named(&["unknown", "a/b", ""]));
    probe.ask("a topic twice", named(&[&first.name, &first.name]));
    probe.ask("known and unknown", named(&[&first.name, "unknown"]));
    probe.client.await_deletion(&first.name);
    probe.ask("again", named(&[&first.name]));

    let states = |states: &[(Option<&str>, uuid::Uuid)]| {
        let state = |&(name, id): &(Option<&str>, _)| {
            DeleteTopicState::default()
                .with_name(name.map(text))
                .with_topic_id(id)
        };
        named(&[]).with_topics(states.iter().map(state).collect())
    };
    let (name, nil) = (Some(second.name.as_str()), uuid::Uuid::nil());
    probe.ask("neither name nor id", states(&[(None, nil)]));
    probe.ask("both name and id", states(&[(name, second.id)]));
    probe.ask(
        "once by name and once by id",
        states(&[(name, nil), (None, second.id)]),
    );
    probe.ask(
        "an id twice",
        states(&[(None, second.id), (None, second.id)]),
    );
    probe.ask("id of a deleted topic", states(&[(None, first.id)]));
    probe.ask("by id", states(&[(None, second.id)]));
}
