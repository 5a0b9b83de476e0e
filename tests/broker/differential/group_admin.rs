//! Scripts for listing, describing and deleting groups and their offsets.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::*;

use super::consumer_groups::known_topic;
use super::groups::{admitted, leave};
use super::probe::Probe;
use crate::support::requests::{
    self, Topic, consumer_heartbeat, join_as_consumer, join_group, offset_commit, sync_as_consumer,
    text,
};

fn texts<T: From<kafka_protocol::protocol::StrBytes>>(texts: &[&str]) -> Vec<T> {
    texts.iter().map(|it| text(it)).collect()
}

/// Keeps only this run's groups that start with `stem`. The others change as their sessions end.
fn list(probe: &mut Probe, case: &str, stem: &str, states: &[&str], types: &[&str]) {
    let version = probe.version::<ListGroupsRequest>();
    if (version < 4 && !states.is_empty()) || (version < 5 && !types.is_empty()) {
        return;
    }
    let request = ListGroupsRequest::default()
        .with_states_filter(texts(states))
        .with_types_filter(texts(types));
    let (mut answer, suffix) = (probe.client.call_at(version, &request), probe.name(""));
    answer
        .groups
        .retain(|it| it.group_id.starts_with(stem) && it.group_id.ends_with(&suffix));
    probe.note::<ListGroupsRequest>(case, version, Ok(answer));
}

pub fn describe_and_list(probe: &mut Probe) {
    let [classic, consumer, simple] =
        &["classic", "consumer", "simple"].map(|it| probe.name(&format!("listed-{it}")));
    let topic = known_topic(probe, "listed", 1);
    let describe = |groups: &[&str]| DescribeGroupsRequest::default().with_groups(texts(groups));

    probe.ask("no groups", describe(&[]));
    probe.ask("unknown group", describe(&[classic]));
    probe.client.call(&offset_commit(simple, &topic, [(0, 1)]));
    probe
        .client
        .call(&consumer_heartbeat(consumer, ("a", 0), &topic, &[]));
    let request = admitted(
        probe,
        "id in a listed group",
        join_as_consumer(classic, "", &topic, &[]),
    );
    let member = probe.ask("listed group", request);
    probe.ask("completing", describe(&[classic]));
    list(probe, "completing", "listed", &[], &[]);
    probe.ask("listed group", sync_as_consumer(classic, &member, &topic));
    probe.ask("each kind", describe(&[classic, consumer, simple, classic]));
    probe.ask(
        "operations",
        describe(&[classic, "unknown"]).with_include_authorized_operations(true),
    );
    list(probe, "each kind", "listed", &[], &[]);
    list(probe, "by state", "listed", &[" STABLE", "other"], &[]);
    list(probe, "by unknown state", "listed", &["other"], &[]);
    list(probe, "by type", "listed", &[], &["Consumer", "share"]);
    list(probe, "by unknown type", "listed", &[], &["other"]);
    list(probe, "by both", "listed", &["empty"], &["classic"]);
    probe.ask("listed group", leave(probe, classic, &member.member_id));
    probe.ask("emptied", describe(&[classic]));
    list(probe, "emptied", "listed", &[], &[]);
}

fn delete_offsets(group: &str, topics: &[(&Topic, &[i32])]) -> OffsetDeleteRequest {
    let partition =
        |index: &i32| OffsetDeleteRequestPartition::default().with_partition_index(*index);
    let topics = topics.iter().map(|(topic, partitions)| {
        OffsetDeleteRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(partitions.iter().map(partition).collect())
    });
    OffsetDeleteRequest::default()
        .with_group_id(text(group))
        .with_topics(topics.collect())
}

pub fn delete(probe: &mut Probe) {
    let groups =
        ["classic", "consumer", "opaque", "simple"].map(|it| probe.name(&format!("doomed-{it}")));
    let groups @ [classic, consumer, opaque, simple] = groups.each_ref().map(String::as_str);
    let (read, dropped) = (
        known_topic(probe, "still-read", 2),
        probe.topic("no-longer-read", 3, &[]),
    );
    let delete = |groups: &[&str]| DeleteGroupsRequest::default().with_groups_names(texts(groups));
    let version = probe.version::<OffsetFetchRequest>().max(2);
    let offsets_left = |probe: &mut Probe, case: &str, group| {
        let answer = probe
            .client
            .call_at(version, &requests::offset_fetch(version, group, None));
        probe.note::<OffsetFetchRequest>(case, version, Ok(answer));
    };

    probe.ask("no groups", delete(&[]));
    probe.ask("unknown groups", delete(&[simple, "unknown", "unknown"]));
    probe.ask("unknown group", delete_offsets(simple, &[(&read, &[0])]));
    probe.ask("empty group id", delete_offsets("", &[(&read, &[0])]));
    for group in groups {
        probe
            .client
            .call(&offset_commit(group, &read, [(0, 1), (1, 2)]));
        probe
            .client
            .call(&offset_commit(group, &dropped, [(0, 3), (1, 4)]));
    }
    probe
        .client
        .call(&consumer_heartbeat(consumer, ("a", 0), &read, &[]));
    let member = probe.ask("doomed consumer", join_as_consumer(classic, "", &read, &[]));
    let other = probe.ask("doomed member", join_group(opaque, "", &[("first", "one")]));
    probe.ask("doomed consumer", sync_as_consumer(classic, &member, &read));

    let asked: [(&Topic, &[i32]); 3] = [
        (&read, &[0]),
        (&dropped, &[0, 2, 3]),
        (&Topic::absent("unknown"), &[0]),
    ];
    for (kind, group) in ["classic", "consumer", "opaque", "simple"]
        .into_iter()
        .zip(groups)
    {
        probe.ask(&format!("{kind} group"), delete_offsets(group, &asked));
        offsets_left(probe, &format!("left in a {kind} group"), group);
    }
    probe.ask("no partitions", delete_offsets(simple, &[(&read, &[])]));
    probe.ask("live groups", delete(&groups));
    list(probe, "after deleting one", "doomed", &[], &[]);

    probe
        .client
        .call(&consumer_heartbeat(consumer, ("a", -1), &read, &[]));
    probe.ask("doomed consumer", leave(probe, classic, &member.member_id));
    probe.ask("doomed member", leave(probe, opaque, &other.member_id));
    probe.ask("emptied group", delete_offsets(opaque, &asked));
    probe.ask("emptied groups", delete(&groups));
    list(probe, "after deleting all", "doomed", &[], &[]);
    offsets_left(probe, "left in a deleted group", consumer);
    probe.ask(
        "deleted group",
        consumer_heartbeat(consumer, ("a", 0), &read, &[]),
    );
    probe.ask("deleted group", join_as_consumer(classic, "", &read, &[]));
}
