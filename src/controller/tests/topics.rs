//! Topics are created, placed, grown and deleted.

use super::*;
use crate::metadata::OFFSETS_TOPIC;

impl Controller {
    fn delete_one(&mut self, topic: TopicRef) -> Result<TopicId, Code> {
        let mut results = self
            .ask(Command::DeleteTopics(vec![topic]))
            .into_topics()
            .unwrap();
        results.remove(0).map(|topic| topic.id).map_err(code)
    }

    fn grow(&mut self, name: &str, count: i32, replicas: Option<&[i32]>) -> Result<usize, Code> {
        let new = NewPartitions {
            topic: name.into(),
            count,
            assignments: replicas.map(|replicas| vec![ids(replicas)]),
        };
        let reply = self.ask(Command::CreatePartitions {
            topics: vec![new],
            validate_only: false,
        });
        reply
            .into_topics()
            .unwrap()
            .remove(0)
            .map(|topic| topic.partitions)
            .map_err(code)
    }
}

fn counted(name: &str, partitions: i32, replicas: i16) -> NewTopic {
    NewTopic {
        partitions: Some(partitions),
        replication_factor: Some(replicas),
        ..NewTopic::named(name)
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
            with_setting("t", "cleanup.policy", Some("shred")),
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
        assert_eq!(error.code, code.code(), "{topic:?}");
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
fn the_offsets_topic_never_expires_and_cannot_be_deleted_or_grown() {
    let mut controller = controller(1);
    let topic = controller
        .create(with_setting(OFFSETS_TOPIC, "retention.ms", Some("5")))
        .unwrap();
    let log = controller.config.log_config(&topic.overrides).unwrap();
    assert_eq!(
        (topic.partitions.len(), log.compacts, log.deletes),
        (50, true, false)
    );
    assert_eq!(
        controller.delete_one(TopicRef::Id(topic.id)),
        Err(Code::InvalidRequest)
    );
    assert_eq!(
        controller.grow(OFFSETS_TOPIC, 51, None),
        Err(Code::InvalidRequest)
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
        Err(TopicError::ClusterFull.into())
    );
    controller.create(NewTopic::named(OFFSETS_TOPIC)).unwrap();
    assert_eq!(
        controller.grow("0", 10_001, None),
        Err(Code::PolicyViolation)
    );
    controller.delete_one(TopicRef::Name("0".into())).unwrap();
    controller.create(counted("t", 1, 1)).unwrap();
}

#[test]
fn replicas_span_the_racks_and_load_the_brokers_evenly() {
    let mut controller = controller(0);
    let rack_of = |broker: i32| (broker - 1) / 2;
    for id in 1..=6 {
        let rack = Some(rack_of(id).to_string());
        controller.register(&Registration {
            rack,
            ..registration(id)
        });
    }
    let placed = replicas(&controller.create(counted("t", 30, 3)).unwrap());
    for replicas in &placed {
        let racks: BTreeSet<i32> = replicas.iter().copied().map(rack_of).collect();
        assert_eq!(racks.len(), 3, "{replicas:?}");
    }
    for id in 1..=6 {
        let led: Vec<_> = placed.iter().filter(|replicas| replicas[0] == id).collect();
        let held = placed.iter().filter(|replicas| replicas.contains(&id));
        let heirs: BTreeSet<i32> = led.iter().map(|replicas| replicas[1]).collect();
        assert_eq!((led.len(), held.count(), heirs.len()), (5, 15, 4));
    }
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_when_needed_and_never_leads() {
    let mut controller = controller(3);
    controller.fence(BrokerId(2));
    let spared = controller.create(counted("a", 2, 2)).unwrap();
    assert_eq!(replicas(&spared), [[1, 3], [3, 1]]);
    controller.create(counted("t", 1, 3)).unwrap();
    assert_eq!(controller.state().replicas, ids(&[1, 3, 2]));
    assert_eq!(controller.roles(), "1 isr 13");
    assert_eq!(controller.grow("a", 3, Some(&[2, 3])), Ok(3));
    let added = &controller.image.topic(spared.id).unwrap().partitions[2];
    assert_eq!(added.leader, Some(BrokerId(3)));
    controller.fence_all(&[1, 3]);
    assert_eq!(
        controller.grow("a", 4, None),
        Err(Code::InvalidReplicationFactor)
    );
    assert_eq!(
        controller.grow("a", 4, Some(&[1, 2])),
        Err(Code::InvalidReplicaAssignment)
    );
}

#[test]
fn a_topic_grows_with_the_replication_factor_that_it_is_moving_to() {
    let mut controller = with_partition(&[1, 2], &[]);
    controller.move_to(Some(&[3, 4])).unwrap();
    let moving = controller.state();
    assert_eq!(controller.grow("t", 1, None), Err(Code::InvalidPartitions));
    assert_eq!(
        controller.grow("t", 2, Some(&[1])),
        Err(Code::InvalidReplicaAssignment)
    );
    assert_eq!(controller.grow("t", 3, None), Ok(3));
    assert_eq!(controller.state(), moving);
    assert_eq!(
        replicas(controller.image.topic_named("t").unwrap())[1..],
        [[2, 3], [3, 4]]
    );
    assert_eq!(controller.image.partition_count(), 3);
}

#[test]
fn a_mark_stays_until_every_holder_has_applied_it() {
    let mut controller = with_partition(&[1, 2], &[]);
    let id = controller.delete_one(TopicRef::Name("t".into())).unwrap();
    let mut controller = Controller::new(controller.config, controller.image);
    for broker in [1, 1, 3, 2] {
        assert!(controller.image.deleted().eq([id]));
        controller.deletions_applied(BrokerId(broker), &[id]);
    }
    assert_eq!(controller.take_records(), [Record::TopicForgotten(id)]);
}

#[test]
fn past_the_limit_the_oldest_mark_goes() {
    let mut image = with_partition(&[1], &[]).image;
    let id_of = |sequence: u64| TopicId(Uuid::from_u128((u64::MAX - sequence).into()));
    for sequence in 0..DELETION_MARKS_MAX as u64 {
        let holders = [BrokerId(2)].into();
        image.apply(&Record::TopicDeleted(
            id_of(sequence),
            Deletion { sequence, holders },
        ));
    }
    let mut controller = Controller::new(Config::with(&[]), image);
    controller.delete_one(TopicRef::Name("t".into())).unwrap();
    assert_eq!(
        controller.take_records()[1..],
        [Record::TopicForgotten(id_of(0))]
    );
}

#[test]
fn an_image_is_rebuilt_from_its_records() {
    let mut controller = with_partition(&[1, 2], &[]);
    let gone = controller.create(NewTopic::named("gone")).unwrap();
    controller.delete_one(TopicRef::Id(gone.id)).unwrap();
    controller.fence(BrokerId(1));
    let blocks = [(); 2].map(|()| controller.ask(Command::AllocateProducerIds));
    assert_eq!(blocks, [0..1000, 1000..2000].map(Reply::ProducerIds));
    for records in [controller.take_records(), controller.image.records()] {
        let mut image = Image::default();
        apply_all(&mut image, &through_json(&records));
        assert_eq!(image, controller.image);
    }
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
                let new_id = || rng.u128(..);
                for (name, result) in names
                    .iter()
                    .zip(controller.create_topics(&topics, false, new_id).unwrap())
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
                for (name, result) in names.iter().zip(controller.delete_topics(&topics)) {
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
