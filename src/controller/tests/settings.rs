use super::*;
use crate::metadata::Scope;

pub(super) fn topic() -> Resource {
    Resource::Topic("t".into())
}

impl Controller {
    fn edit(&mut self, resource: Resource, key: &str, edit: Edit) -> Result<(), Code> {
        let alteration = Alteration {
            resource,
            edits: vec![(key.into(), edit)],
            replaces: false,
        };
        let reply = self.ask(Command::AlterSettings {
            alterations: vec![alteration],
            validate_only: false,
        });
        reply.into_settings().unwrap().remove(0).map_err(code)
    }

    pub(super) fn set(&mut self, resource: Resource, key: &str, value: &str) -> Result<(), Code> {
        self.edit(resource, key, Edit::Set(value.into()))
    }
}

#[test]
fn a_lower_minimum_forgets_the_eligible_replicas_even_if_its_controller_fails() {
    for resource in [topic(), Resource::Scope(Scope::Cluster)] {
        let mut controller = with_partition(&[1, 2, 3], &[]);
        controller.fence_all(&[2, 3]);
        controller
            .set(resource.clone(), "min.insync.replicas", "3")
            .unwrap();
        assert_eq!(controller.roles(), "1 isr 1 elr 3");
        let mut stored = controller.image.clone();
        controller.take_records();
        controller
            .set(resource, "min.insync.replicas", "1")
            .unwrap();
        assert_eq!(controller.roles(), "1 isr 1");

        stored.apply(&controller.take_records()[0]);
        assert_eq!(
            Controller::new(controller.config, stored).roles(),
            "1 isr 1"
        );
    }
}

#[test]
fn allowing_unclean_elections_starts_one() {
    for resource in [topic(), Resource::Scope(Scope::Cluster)] {
        let mut controller = with_partition(&[1, 2, 3], &[]);
        controller.fence_all(&[3, 2, 1]);
        controller.restart(3, true);
        assert_eq!(controller.answer(Instant::now(), |_| None), [0; 0]);
        controller
            .set(resource, "unclean.leader.election.enable", "true")
            .unwrap();
        let end = LogEnd {
            last_epoch: 0,
            offset: 1,
        };
        controller.answer(Instant::now(), |_| Some(end));
        assert_eq!(controller.roles(), "3 isr 3");
    }
}

#[test]
fn a_change_that_changes_nothing_stores_nothing() {
    let mut controller = with_partition(&[1], &[("cleanup.policy", "compact")]);
    controller.take_records();
    let append = Edit::Append("compact".into());
    controller.edit(topic(), "cleanup.policy", append).unwrap();
    let broker = Resource::Scope(Scope::Broker(BrokerId(1)));
    controller.edit(broker, "absent", Edit::Delete).unwrap();
    assert_eq!(
        controller.set(topic(), "retention.ms", "soon"),
        Err(Code::InvalidConfig)
    );
    assert_eq!(controller.take_records(), []);
}

#[test]
fn past_the_limits_settings_can_only_shrink() {
    let mut controller = with_partition(&[1], &[("retention.ms", "100")]);
    let (key, group) = ("consumer.session.timeout.ms", |id: usize| {
        Scope::Group(id.to_string())
    });
    for id in 0..CONFIGURED_GROUPS_MAX {
        let own = [(key.into(), "50000".into())].into();
        controller.record(Record::Settings(group(id), own));
    }
    let mut set = |id| controller.set(Resource::Scope(group(id)), key, "50001");
    assert_eq!(
        (set(0), set(CONFIGURED_GROUPS_MAX)),
        (Ok(()), Err(Code::PolicyViolation))
    );

    let filler = controller.create(NewTopic::named("filler")).unwrap().id;
    let full = [(String::new(), "0".repeat(TOPIC_SETTINGS_BYTES_MAX))].into();
    controller.record(Record::TopicSettings(filler, full));
    assert_eq!(
        controller.set(topic(), "retention.ms", "1000"),
        Err(Code::PolicyViolation)
    );
    assert_eq!(controller.set(topic(), "retention.ms", "10"), Ok(()));
    let mut new = NewTopic::named("new");
    new.settings.insert("retention.ms".into(), Some("1".into()));
    assert_eq!(
        controller.create(new.clone()).map_err(code),
        Err(Code::PolicyViolation)
    );
    controller.ask(Command::DeleteTopics(vec![TopicRef::Id(filler)]));
    controller.create(new).unwrap();
}

#[test]
fn one_broker_has_no_say_in_elections() {
    let mut controller = with_partition(&[1], &[]);
    for (key, value) in [
        ("min.insync.replicas", "1"),
        ("unclean.leader.election.enable", "true"),
    ] {
        let broker = Resource::Scope(Scope::Broker(BrokerId(1)));
        assert_eq!(controller.set(broker, key, value), Err(Code::InvalidConfig));
    }
}

#[test]
fn an_edit_of_an_inherited_list_starts_from_the_value_in_force() {
    for edit in [
        Edit::Append("compact".into()),
        Edit::Subtract("delete".into()),
    ] {
        let mut controller = with_partition(&[1], &[]);
        let (key, broker) = ("log.cleanup.policy", Scope::Broker(BrokerId(2)));
        controller
            .set(Resource::Scope(Scope::Cluster), key, "compact")
            .unwrap();
        controller
            .edit(topic(), "cleanup.policy", edit.clone())
            .unwrap();
        controller
            .edit(Resource::Scope(broker.clone()), key, edit)
            .unwrap();
        let image = &controller.image;
        assert_eq!(
            image.topic_named("t").unwrap().overrides["cleanup.policy"],
            "compact"
        );
        assert_eq!(image.settings().of(&broker)[key], "compact");
    }
}
