use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use uuid::Uuid;

use super::*;
use crate::metadata::LeaderEpoch;

fn controller(brokers: i32) -> Controller {
    Controller::new(
        Config::with(&["num.partitions=3"]),
        (1..=brokers).map(BrokerId).collect(),
    )
}

impl Controller {
    fn take<T>(&mut self, decide: impl FnOnce(&Self) -> Decision<T>) -> T {
        let decision = decide(self);
        decision
            .records
            .iter()
            .for_each(|record| self.image.apply(record));
        decision.reply
    }

    fn create(&mut self, topic: NewTopic) -> TopicResult {
        self.take(|this| this.create_topics(&[topic], TopicId::random))
            .remove(0)
    }
}

fn counted(name: &str, partitions: i32, replicas: i16) -> NewTopic {
    NewTopic {
        partitions: Some(partitions),
        replication_factor: Some(replicas),
        ..NewTopic::named(name)
    }
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let brokers = |ids: &[i32]| ids.iter().copied().map(BrokerId).collect();
    let assignments = assignments
        .iter()
        .map(|&(index, ids)| (index, brokers(ids)))
        .collect();
    NewTopic {
        assignments,
        ..NewTopic::named("t")
    }
}

fn with_setting(name: &str, key: &str, value: Option<&str>) -> NewTopic {
    NewTopic {
        settings: [(key.into(), value.map(String::from))].into(),
        ..NewTopic::named(name)
    }
}

fn replicas(topic: &Topic) -> Vec<Vec<i32>> {
    let of = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    topic
        .partitions
        .iter()
        .map(|partition| of(&partition.replicas))
        .collect()
}

#[test]
fn each_fault_gets_kafkas_code_and_changes_nothing() {
    let mut controller = controller(2);
    controller.create(NewTopic::named("a.b")).unwrap();
    let before = controller.image.clone();
    for (topic, code) in [
        (NewTopic::named("../x"), Code::InvalidTopicException),
        (counted("a.b", 0, 0), Code::TopicAlreadyExists),
        (NewTopic::named("a_b"), Code::InvalidTopicException),
        (
            NewTopic::named("__consumer.offsets"),
            Code::InvalidTopicException,
        ),
        (NewTopic::named("__cluster_metadata"), Code::InvalidRequest),
        (counted("t", 0, 1), Code::InvalidPartitions),
        (counted("t", -2, 1), Code::InvalidPartitions),
        (counted("t", 0, 0), Code::InvalidReplicationFactor),
        (counted("t", 1, 3), Code::InvalidReplicationFactor),
        (counted("t", i32::MAX, 1), Code::PolicyViolation),
        (with_setting("t", "retention.ms", None), Code::InvalidConfig),
        (
            with_setting("t", "retention.ms", Some("soon")),
            Code::InvalidConfig,
        ),
        (
            with_setting("t", "colour", Some("red")),
            Code::InvalidConfig,
        ),
        (
            with_setting("t", "cleanup.policy", Some("compact")),
            Code::InvalidConfig,
        ),
        (
            NewTopic {
                partitions: Some(1),
                ..assigned(&[(0, &[1])])
            },
            Code::InvalidRequest,
        ),
        (assigned(&[(1, &[1])]), Code::InvalidReplicaAssignment),
        (assigned(&[(0, &[])]), Code::InvalidReplicaAssignment),
        (assigned(&[(0, &[3])]), Code::InvalidReplicaAssignment),
        (assigned(&[(0, &[1, 1])]), Code::InvalidReplicaAssignment),
        (
            assigned(&[(0, &[1]), (0, &[1])]),
            Code::InvalidReplicaAssignment,
        ),
        (
            assigned(&[(0, &[1]), (1, &[1, 2])]),
            Code::InvalidReplicaAssignment,
        ),
    ] {
        let error = controller.create(topic.clone()).unwrap_err();
        assert_eq!(error.error_code(), code, "{topic:?}");
        assert_eq!(controller.image, before);
    }
}

#[test]
fn replicas_are_dealt_round_the_brokers_unless_assigned() {
    let mut controller = controller(3);
    assert_eq!(
        replicas(&controller.create(counted("a", 2, 2)).unwrap()),
        [[1, 2], [2, 3]]
    );
    assert_eq!(
        replicas(&controller.create(NewTopic::named("b")).unwrap()),
        [[3], [1], [2]]
    );
    let topic = controller
        .create(assigned(&[(1, &[3, 1]), (0, &[2, 1])]))
        .unwrap();
    assert_eq!(replicas(&topic), [[2, 1], [3, 1]]);
}

#[test]
fn the_offsets_topic_never_expires_and_cannot_be_deleted() {
    let mut controller = controller(1);
    let topic = controller
        .create(with_setting(OFFSETS_TOPIC, "retention.ms", Some("5")))
        .unwrap();
    let log = controller.config.log_config(&topic.overrides).unwrap();
    assert_eq!(
        (
            topic.partitions.len(),
            log.retention_ms,
            log.retention_bytes
        ),
        (50, None, None)
    );
    let deleted = controller.take(|this| this.delete_topics(&[TopicRef::Id(topic.id)]));
    assert_eq!(deleted, [Err(TopicError::Protected(topic.name.clone()))]);
    assert_eq!(
        controller.take(|this| this.create_offsets_topic(TopicId::random())),
        Ok(topic)
    );
}

#[test]
fn a_full_cluster_takes_only_the_offsets_topic_until_a_deletion() {
    let mut controller = controller(1);
    for n in 0..PARTITIONS_MAX / PARTITIONS_PER_REQUEST_MAX {
        controller
            .create(counted(
                &n.to_string(),
                PARTITIONS_PER_REQUEST_MAX as i32,
                1,
            ))
            .unwrap();
    }
    assert_eq!(
        controller.create(counted("t", 1, 1)),
        Err(TopicError::ClusterFull)
    );
    controller
        .take(|this| this.create_offsets_topic(TopicId::random()))
        .unwrap();
    controller.take(|this| this.delete_topics(&[TopicRef::Name("0".into())]));
    controller.create(counted("t", 1, 1)).unwrap();
}

#[test]
fn a_restart_raises_the_epochs_of_that_brokers_partitions_alone() {
    let mut controller = controller(2);
    controller.create(counted("t", 2, 1)).unwrap();
    let [Record::Topic(topic)] = &controller.on_broker_restart(BrokerId(2))[..] else {
        panic!("one topic changes");
    };
    let epochs: Vec<_> = topic
        .partitions
        .iter()
        .map(|partition| partition.leader_epoch)
        .collect();
    assert_eq!(epochs, [LeaderEpoch(0), LeaderEpoch(1)]);
}

#[test]
fn random_commands_agree_with_a_map_of_names() {
    const NAMES: [&str; 6] = ["a.b", "a_b", "a-b", "c", "d", "e"];
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut controller = controller(1);
        let mut model: BTreeMap<&str, TopicId> = BTreeMap::new();
        for _ in 0..100 {
            let names: Vec<&str> = (0..rng.usize(..4))
                .map(|_| rng.choice(NAMES).unwrap())
                .collect();
            if rng.bool() {
                let topics: Vec<_> = names.iter().map(|name| NewTopic::named(name)).collect();
                let new_id = || TopicId(Uuid::from_u128(rng.u128(1..)));
                for (name, result) in names
                    .iter()
                    .zip(controller.take(|this| this.create_topics(&topics, new_id)))
                {
                    let is_taken = model
                        .keys()
                        .any(|other| other.replace('.', "_") == name.replace('.', "_"));
                    assert_eq!(result.is_err(), is_taken, "seed {seed}: {name}");
                    model.extend(result.map(|topic| (*name, topic.id)));
                }
            } else {
                let refer = |name: &&str| match model.get(name) {
                    Some(&id) if rng.bool() => TopicRef::Id(id),
                    _ => TopicRef::Name(name.to_string()),
                };
                let topics: Vec<_> = names.iter().map(refer).collect();
                for (name, result) in names
                    .iter()
                    .zip(controller.take(|this| this.delete_topics(&topics)))
                {
                    assert_eq!(
                        result.ok().map(|topic| topic.id),
                        model.remove(name),
                        "seed {seed}: {name}"
                    );
                }
            }
            for name in NAMES {
                assert_eq!(
                    controller.image.topic_named(name).map(|topic| &topic.id),
                    model.get(name)
                );
            }
            assert_eq!(controller.image.partition_count(), 3 * model.len());
        }
    }
}
