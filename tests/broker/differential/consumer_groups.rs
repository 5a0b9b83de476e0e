//! Scripts for groups of the consumer protocol, and for groups that change protocol.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::groups::{admitted, leave};
use super::probe::Probe;
use crate::support::requests::{
    self, Topic, consumer_heartbeat, heartbeat, join_as_consumer, join_group, offset_commit,
    sync_as_consumer, sync_group, text,
};
use crate::support::{wait_for, wait_until};

/// Every change is assigned within the heartbeat that makes it, so no answer depends on timing.
pub const SETTINGS: [&str; 2] = [
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.assignor.offload.enable=false",
];

const GROUP_RESOURCE: i8 = 32;
const WAITING: &str = "waiting for partitions";

fn describe(groups: &[&str]) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default()
        .with_group_ids(groups.iter().map(|id| text(id)).collect())
}

/// A heartbeat with nothing new to say.
fn brief(group: &str, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
}

/// A new topic that the coordinator has heard of. A member that joined Kafka's any sooner would
/// take one more epoch to get its partitions.
pub fn known_topic(probe: &mut Probe, stem: &str, partitions: i32) -> Topic {
    let topic = probe.topic(stem, partitions, &[]);
    let group = format!("scout-{}", topic.name);
    let join = consumer_heartbeat(&group, ("scout", 0), &topic, &[]);
    wait_until("the coordinator to know the topic", || {
        let assignment = probe.client.call(&join).assignment;
        assignment.is_some_and(|it| !it.topic_partitions.is_empty())
    });
    probe.client.call(&brief(&group, "scout", -1));
    topic
}

pub fn membership(probe: &mut Probe) {
    let group = &probe.name("consumers");
    let topic = known_topic(probe, "consumed", 3);
    let beat =
        |member, epoch, owned: &[i32]| consumer_heartbeat(group, (member, epoch), &topic, owned);
    let join = || beat("a", 0, &[]);

    probe.ask("empty group id", join().with_group_id(text("")));
    probe.ask("blank member id", beat(" ", 1, &[]));
    probe.ask("empty instance id", join().with_instance_id(Some(text(""))));
    probe.ask("empty rack", join().with_rack_id(Some(text(""))));
    probe.ask("no rebalance timeout", join().with_rebalance_timeout_ms(-1));
    probe.ask("no subscription", join().with_subscribed_topic_names(None));
    probe.ask("joining with partitions", beat("a", 0, &[0]));
    probe.ask(
        "joining without a list of partitions",
        join().with_topic_partitions(None),
    );
    probe.ask(
        "unknown assignor",
        join().with_server_assignor(Some(text("other"))),
    );
    probe.ask("away without an instance id", beat("a", -2, &[]));
    probe.ask("meaningless epoch", beat("a", -3, &[]));
    probe.ask("unknown group", beat("a", 1, &[]));
    probe.ask("leaving an unknown group", beat("a", -1, &[]));
    probe.ask("unknown and empty ids", describe(&[group, ""]));
    probe.ask("no groups", describe(&[]));
    let nameless = beat("", 0, &[]).with_group_id(text(&probe.name("nameless")));
    probe.ask("no member id", nameless.with_server_assignor(None));
    probe.ask("default assignor", describe(&[&probe.name("nameless")]));

    probe.ask("first member", join().with_rack_id(Some(text("rack"))));
    probe.ask("nothing new", brief(group, "a", 2));
    probe.ask(
        "stable",
        describe(&[group]).with_include_authorized_operations(true),
    );
    probe.ask("unknown member", beat("nobody", 2, &[]));
    probe.ask("unknown member leaves", beat("nobody", -1, &[]));
    probe.ask("epoch from the future", beat("a", 3, &[]));
    probe.ask(WAITING, beat("b", 0, &[]));
    probe.ask("told to revoke", brief(group, "a", 2));
    probe.ask("still revoking", beat("a", 2, &[0, 1, 2]));
    probe.ask("reconciling", describe(&[group]));
    probe.ask("revoked", beat("a", 2, &[0, 1]));
    probe.ask("reply was lost", beat("a", 2, &[0, 1]));
    probe.ask("behind, with another's partition", beat("a", 2, &[0, 1, 2]));
    probe.ask("far behind", beat("a", 1, &[0, 1]));
    probe.ask("released", brief(group, "b", 3));
    probe.ask("joining again", beat("b", 0, &[]));
    probe.ask(
        "unsubscribing",
        beat("b", 3, &[2]).with_subscribed_topic_names(Some(vec![])),
    );
    probe.ask("leaving", brief(group, "b", -1));
    probe.ask("assigning", describe(&[group]));
    probe.ask("taking over", brief(group, "a", 3));

    let more = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(text(&topic.name))
        .with_count(4)
        .with_assignments(None);
    probe.client.call(
        &CreatePartitionsRequest::default()
            .with_topics(vec![more])
            .with_timeout_ms(30_000),
    );
    await_change(probe, "topic grew", brief(group, "a", 5));
    probe.client.delete_topic(&topic.name);
    await_change(probe, "topic was deleted", brief(group, "a", 6));
    probe.ask("last member leaves", brief(group, "a", -1));
    probe.ask("empty", describe(&[group]));
}

/// Kafka's coordinator hears of topics a little after its clients do.
fn await_change(probe: &mut Probe, case: &str, request: ConsumerGroupHeartbeatRequest) {
    let version = probe.version::<ConsumerGroupHeartbeatRequest>();
    let answer = wait_for(case, || {
        Some(probe.client.call_at(version, &request))
            .filter(|it| it.assignment.is_some() || it.error_code != 0)
    });
    probe.note::<ConsumerGroupHeartbeatRequest>(case, version, Ok(answer));
}

pub fn static_membership(probe: &mut Probe) {
    let group = &probe.name("static-consumers");
    let topic = known_topic(probe, "consumed-statically", 2);
    let instance = || Some(text("instance"));
    let beat = |member, epoch| {
        consumer_heartbeat(group, (member, epoch), &topic, &[]).with_instance_id(instance())
    };

    probe.ask("static member", beat("a", 0));
    probe.ask("instance in use", beat("b", 0));
    probe.ask("another member of the instance", beat("b", 2));
    probe.ask(
        "unknown instance",
        beat("a", 2).with_instance_id(Some(text("other"))),
    );
    probe.ask("another member goes away", beat("b", -2));
    probe.ask("going away", beat("a", -2));
    probe.ask("away", describe(&[group]));
    probe.ask("heartbeat while away", beat("a", 2));
    probe.ask("coming back", beat("b", 0));
    probe.ask("replaced", beat("a", 2));
    let removal = MemberIdentity::default().with_group_instance_id(instance());
    let removal = leave(probe, group, "")
        .with_member_id(text(""))
        .with_members(vec![removal]);
    assert_eq!(probe.client.call(&removal).members[0].error_code, 0);
    probe.ask("removed by an administrator", beat("b", 2));
    probe.ask("static member joins anew", beat("c", 0));
    probe.ask("static member leaves for good", beat("c", -1));
    probe.ask("no instance left", describe(&[group]));
}

pub fn own_settings(probe: &mut Probe) {
    let group = &probe.name("tuned");
    let interval = incremental_alter_configs_request::AlterableConfig::default()
        .with_name(text("consumer.heartbeat.interval.ms"))
        .with_value(Some(text("7000")));
    let resource = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(text(group))
        .with_configs(vec![interval]);
    probe.ask(
        "a group's interval",
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource]),
    );
    let join = consumer_heartbeat(group, ("a", 0), &Topic::absent("unknown"), &[]);
    wait_until("the setting to apply", || {
        probe.client.call(&join).heartbeat_interval_ms == 7000
    });
    probe.ask("a group's interval", join);
}

#[rustfmt::skip]
const PATTERNS: [&str; 36] = [
    "a", "a|ab", "a.b", r"\Qa.b\E", r"a[\w-.]b", "a[]-]b", "[a&&b]+", "[[a]b", "[a--b]", "(?i)ab", "(?i:a)b", "(?sU).+",
    "(?P<x>a)(?<y>b)?", r"\pL+", r"\p{Lu}+", r"a\P{L}b", "[[:upper:]]+", r"a\_?b", r"\141\x62", "é|a{,1}|a{|a", r"a\b.*",
    "(", "[a", "[b-a]", "a**", "a*+", "a{1001}", "a{2,1}", r"(a)\1", r"\u0061", "(?=a)", "(?x)a", r"\p{Nope}",
    "[[:nope:]]", r"\Z", r"[\b]",
];

/// Kafka resolves a pattern in the background, so only the outcome is compared.
pub fn patterns(probe: &mut Probe) {
    for name in ["always", "a", "ab", "a.b", "a-b", "AB"] {
        probe.topic(&format!("re-{name}"), 1, &[]);
    }
    for (number, pattern) in PATTERNS.iter().enumerate() {
        let regex = probe.name(&format!("re-(?:always|{pattern})"));
        let join = consumer_heartbeat(
            &format!("pattern-{number}"),
            ("a", 0),
            &Topic::absent(""),
            &[],
        )
        .with_subscribed_topic_names(None)
        .with_server_assignor(None)
        .with_subscribed_topic_regex(Some(text(&regex)));
        let answer = wait_for(pattern, || {
            let answer = probe.client.call(&join);
            let is_empty =
                |it: &consumer_group_heartbeat_response::Assignment| it.topic_partitions.is_empty();
            (!answer.assignment.as_ref().is_some_and(is_empty)).then_some(answer)
        });
        probe.note::<ConsumerGroupHeartbeatRequest>(&format!("pattern {pattern}"), 1, Ok(answer));
    }
    probe.ask("subscribed by pattern", describe(&["pattern-1"]));
}

pub fn offsets(probe: &mut Probe) {
    let group = &probe.name("consumer-offsets");
    let topic = known_topic(probe, "consumed-and-committed", 2);
    let beat =
        |member, epoch, owned: &[i32]| consumer_heartbeat(group, (member, epoch), &topic, owned);
    let commit = |member: &str, epoch, partitions: &[i32]| {
        offset_commit(group, &topic, partitions.iter().map(|index| (*index, 5)))
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(epoch)
    };
    let version = probe.version::<OffsetFetchRequest>();
    let fetch = |member: Option<&str>, epoch| {
        let mut request = requests::offset_fetch(version, group, Some((&topic, &[0, 1])));
        (request.groups[0].member_id, request.groups[0].member_epoch) = (member.map(text), epoch);
        request
    };

    for request in [beat("a", 0, &[]), beat("b", 0, &[]), beat("a", 2, &[0, 1])] {
        probe.client.call(&request);
    }
    probe.ask("while revoking", commit("a", 2, &[0, 1]));
    probe.client.call(&beat("a", 2, &[0]));
    probe.ask("current epoch", commit("a", 3, &[0]));
    probe.ask("earlier epoch, own partition", commit("a", 2, &[0]));
    probe.ask("earlier epoch, lost partition", commit("a", 2, &[0, 1]));
    probe.ask("epoch before the assignment", commit("a", 1, &[0]));
    probe.ask("later epoch", commit("a", 4, &[0]));
    probe.ask("unknown consumer", commit("nobody", 3, &[0]));
    probe.ask("outsider in a consumer group", commit("", -1, &[0]));
    probe.ask("outsider in a consumer group", fetch(None, -1));
    probe.ask("empty member id", fetch(Some(""), -1));
    probe.ask("current epoch", fetch(Some("a"), 3));
    probe.ask("earlier epoch", fetch(Some("a"), 2));
    probe.ask("unknown consumer", fetch(Some("nobody"), 3));
    for member in ["a", "b"] {
        probe.client.call(&beat(member, -1, &[]));
    }
    probe.ask("outsider in an empty consumer group", commit("", -1, &[1]));
}

pub fn conversion(probe: &mut Probe) {
    let group = &probe.name("converted");
    let topic = known_topic(probe, "consumed-both-ways", 3);
    let join = |member: &str, owned: &[i32]| join_as_consumer(group, member, &topic, owned);
    let sync = |joined: &JoinGroupResponse| sync_as_consumer(group, joined, &topic);
    // Kafka's own member ids must sort after this one, as ours do.
    let beat = |epoch, owned: &[i32]| consumer_heartbeat(group, ("!", epoch), &topic, owned);
    let commit = |joined: &JoinGroupResponse, partition| {
        offset_commit(group, &topic, [(partition, 1)])
            .with_member_id(joined.member_id.clone())
            .with_generation_id_or_member_epoch(joined.generation_id)
    };

    let opaque = &probe.name("unconvertible");
    let request = admitted(
        probe,
        "id in an opaque group",
        join_group(opaque, "", &[("first", "one")]),
    );
    let leader = probe.ask("opaque group", request);
    probe.ask("opaque group", sync_group(opaque, &leader, &[]));
    probe.ask("opaque group", beat(0, &[]).with_group_id(text(opaque)));

    let request = admitted(probe, "id before the upgrade", join("", &[]));
    let first = probe.ask("before the upgrade", request);
    let id = &first.member_id;
    probe.ask("before the upgrade", sync(&first));
    probe.ask("classic group", beat(1, &[]));
    probe.ask("classic group", describe(&[group]));
    probe.ask(WAITING, beat(0, &[]));
    probe.ask("upgraded", describe(&[group]));
    probe.ask("upgraded", heartbeat(group, &first));
    probe.ask("upgraded", sync(&first));
    probe.ask("upgraded", commit(&first, 0));
    probe.ask(
        "not a consumer",
        join(id, &[]).with_protocol_type(text("other")),
    );
    let mut stranger = join(id, &[]);
    stranger.protocols[0].name = text("other");
    probe.ask("another assignor", stranger);
    let mut garbled = join(id, &[]);
    garbled.protocols[0].metadata.truncate(1);
    probe.ask("garbled subscription", garbled);
    let revoking = probe.ask("cooperative join", join(id, &[0, 1, 2]));
    probe.ask("cooperative join", sync(&revoking));
    probe.ask("cooperative join", heartbeat(group, &revoking));
    let second = probe.ask("classic member revoked", join(id, &[2]));
    probe.ask("classic member revoked", sync(&second));
    probe.ask("classic member revoked", heartbeat(group, &second));
    probe.ask("former generation", heartbeat(group, &first));
    probe.ask("former generation", commit(&first, 0));
    probe.ask("former generation, own partition", commit(&first, 2));
    let impostor = second.clone().with_member_id(text("!"));
    probe.ask("member of the other protocol", heartbeat(group, &impostor));
    probe.ask("released by a classic member", beat(2, &[]));
    probe.ask("mixed", describe(&[group]));

    let request = admitted(probe, "id in a consumer group", join("", &[]));
    let passing = probe.ask("classic newcomer", request);
    probe.ask("classic newcomer", sync(&passing));
    probe.ask("classic newcomer", leave(probe, group, &passing.member_id));

    probe.ask("downgrade", beat(-1, &[]));
    probe.ask("downgraded", describe(&[group]));
    probe.ask("downgraded", heartbeat(group, &second));
    let last = probe.ask("downgraded", join(id, &[2]));
    probe.ask("downgraded", sync(&last));
    probe.ask("downgraded", leave(probe, group, id));
    probe.ask("empty classic group", beat(0, &[]));
    probe.ask("emptied again", beat(-1, &[]));
    let request = admitted(probe, "id in an empty consumer group", join("", &[]));
    probe.ask("empty consumer group", request);
}
