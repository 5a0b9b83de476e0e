//! Scripts for finding a coordinator, classic group membership and committed offsets.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::requests::{
    self, Topic, heartbeat, join_group, offset_commit, sync_group, text,
};
use crate::support::wait_until;

const PROTOCOLS: [(&str, &str); 2] = [("first", "one"), ("second", "two")];

pub fn find_coordinator(probe: &mut Probe) {
    let version = probe.version::<FindCoordinatorRequest>();
    let find = |key| requests::find_coordinator(version, key);
    probe.ask("a group", find("group"));
    probe.ask("empty key", find(""));
    probe.ask("unknown key type", find("group").with_key_type(9));
    let keys = |keys: &[&str]| {
        FindCoordinatorRequest::default()
            .with_coordinator_keys(keys.iter().map(|key| text(key)).collect())
    };
    probe.ask("several keys", keys(&["a", "b", "a"]));
    probe.ask("no keys", keys(&[]));
}

/// A request with a member id, which from v4 has to be asked for first.
pub fn admitted(probe: &mut Probe, case: &str, request: JoinGroupRequest) -> JoinGroupRequest {
    if probe.version::<JoinGroupRequest>() < 4 {
        return request;
    }
    let member_id = probe.ask(case, request.clone()).member_id;
    request.with_member_id(member_id)
}

pub fn leave(probe: &Probe, group: &str, member: &str) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(text(group));
    match probe.version::<LeaveGroupRequest>() {
        ..3 => request.with_member_id(text(member)),
        3.. => request.with_members(vec![MemberIdentity::default().with_member_id(text(member))]),
    }
}

pub fn membership(probe: &mut Probe) {
    let group = &probe.name("members");
    let topic = probe.topic("assigned-to", 1, &[]);
    let join = |member: &str| join_group(group, member, &PROTOCOLS);
    let nobody = JoinGroupResponse::default()
        .with_member_id(text("nobody"))
        .with_generation_id(1);
    let commit = |joined: &JoinGroupResponse| {
        let request =
            offset_commit(group, &topic, [(0, 1)]).with_member_id(joined.member_id.clone());
        request.with_generation_id_or_member_epoch(joined.generation_id)
    };
    let everything_from = |probe: &mut Probe, case: &str, joined: &JoinGroupResponse| {
        probe.ask(case, heartbeat(group, joined));
        probe.ask(case, commit(joined));
        probe.ask(case, sync_group(group, joined, &[]));
    };

    probe.ask("empty group id", join("").with_group_id(text("")));
    probe.ask("empty group id", heartbeat("", &nobody));
    probe.ask("empty group id", sync_group("", &nobody, &[]));
    probe.ask("empty group id", leave(probe, "", "nobody"));
    probe.ask("unknown group", join("nobody"));
    probe.ask("unknown group", leave(probe, group, "nobody"));
    everything_from(probe, "member of an unknown group", &nobody);
    probe.ask("session too short", join("").with_session_timeout_ms(1));
    probe.ask(
        "session too long",
        join("").with_session_timeout_ms(i32::MAX),
    );
    probe.ask("no protocols", join_group(group, "", &[]));
    probe.ask("no protocol type", join("").with_protocol_type(text("")));

    let request = admitted(probe, "asking for an id", join(""));
    let leader = probe.ask("first member", request);
    probe.ask("before the assignment", heartbeat(group, &leader));
    probe.ask("before the assignment", commit(&leader));
    let named = |kind, name| {
        sync_group(group, &leader, &[])
            .with_protocol_type(Some(text(kind)))
            .with_protocol_name(Some(text(name)))
    };
    if probe.version::<SyncGroupRequest>() >= 5 {
        probe.ask("another protocol type", named("other", "first"));
        probe.ask("no protocol", named("opaque", "").with_protocol_name(None));
        probe.ask("another protocol", named("opaque", "second"));
    }
    probe.ask(
        "leader assigns",
        sync_group(
            group,
            &leader,
            &[(&leader.member_id, "all"), ("nobody", "none")],
        ),
    );
    everything_from(probe, "stable", &leader);
    everything_from(
        probe,
        "wrong generation",
        &leader.clone().with_generation_id(7),
    );
    everything_from(probe, "unknown member", &nobody);
    probe.ask(
        "outsider in a live group",
        offset_commit(group, &topic, [(0, 1)]),
    );
    probe.ask("unknown member", join("nobody"));
    probe.ask("unknown member", leave(probe, group, "nobody"));
    probe.ask(
        "another protocol type",
        join("").with_protocol_type(text("other")),
    );
    probe.ask(
        "no common protocol",
        join_group(group, "", &[("third", "three")]),
    );

    // A second member's answers wait for the leader, so it has a connection of its own.
    let (mut other, version) = (probe.connect(), probe.version::<JoinGroupRequest>());
    let request = admitted(
        probe,
        "asking for a second id",
        join_group(group, "", &[("second", "2")]),
    );
    other.try_send(version, &request).unwrap();
    wait_until("the rebalance", || {
        probe.client.call(&heartbeat(group, &leader)).error_code != 0
    });
    everything_from(probe, "rebalancing", &leader);
    let leader = probe.ask("leader rejoins", join(&leader.member_id));
    let follower = probe.note::<JoinGroupRequest>(
        "second member",
        version,
        other.try_receive::<JoinGroupRequest>(),
    );
    let version = probe.version::<SyncGroupRequest>();
    other
        .try_send(version, &sync_group(group, &follower, &[]))
        .unwrap();
    probe.ask(
        "leader assigns itself nothing",
        sync_group(group, &leader, &[(&follower.member_id, "rest")]),
    );
    probe.note::<SyncGroupRequest>("follower", version, other.try_receive::<SyncGroupRequest>());
    probe.ask(
        "follower rejoins unchanged",
        request.clone().with_member_id(follower.member_id.clone()),
    );

    probe.ask("leader leaves", leave(probe, group, &leader.member_id));
    probe.ask("leaving twice", leave(probe, group, &leader.member_id));
    probe.ask("after the leader left", heartbeat(group, &follower));
    let heir = probe.ask(
        "follower takes over",
        request.with_member_id(follower.member_id),
    );
    probe.ask("last member leaves", leave(probe, group, &heir.member_id));
    everything_from(probe, "empty group", &heir);
    probe.ask(
        "outsider in an empty group",
        offset_commit(group, &topic, [(0, 1)]),
    );
}

pub fn static_membership(probe: &mut Probe) {
    if probe.version::<JoinGroupRequest>() < 5 {
        return;
    }
    let group = &probe.name("static");
    let instance = || Some(text("instance"));
    let join =
        |member: &str| join_group(group, member, &PROTOCOLS).with_group_instance_id(instance());
    let old = probe.ask("static member", join(""));
    probe.ask(
        "static member",
        sync_group(group, &old, &[(&old.member_id, "kept")]).with_group_instance_id(instance()),
    );
    let new = probe.ask("static member returns", join(""));
    for (case, joined) in [("static member returns", &new), ("fenced", &old)] {
        probe.ask(
            case,
            sync_group(group, joined, &[]).with_group_instance_id(instance()),
        );
        probe.ask(
            case,
            heartbeat(group, joined).with_group_instance_id(instance()),
        );
    }
    probe.ask("fenced", join(&old.member_id));
    let identity = |member: &str, instance| {
        MemberIdentity::default()
            .with_member_id(text(member))
            .with_group_instance_id(Some(text(instance)))
    };
    let members = vec![
        identity(&old.member_id, "instance"),
        identity("", "unknown"),
        identity("", "instance"),
    ];
    probe.ask(
        "static members",
        leave(probe, group, "").with_members(members),
    );
    probe.ask(
        "static member has left",
        heartbeat(group, &new).with_group_instance_id(instance()),
    );
}

pub fn offsets(probe: &mut Probe) {
    let version = probe.version::<OffsetFetchRequest>();
    let group = &probe.name("offsets");
    let (topic, unknown) = (probe.topic("committed", 4, &[]), Topic::absent("unknown"));
    let fetch = |group: &str, topic: &Topic, partitions: &[i32]| {
        requests::offset_fetch(version, group, Some((topic, partitions)))
    };
    let with_metadata = |partition, metadata: Option<&str>| {
        let mut request = offset_commit(group, &topic, [(partition, 20)]);
        let committed = &mut request.topics[0].partitions[0];
        committed.committed_metadata = metadata.map(text);
        committed.committed_leader_epoch = 3;
        request
    };

    probe.ask("unknown group", fetch(group, &topic, &[0, 1]));
    probe.ask("plain", offset_commit(group, &topic, [(0, 10), (1, 11)]));
    probe.ask("going back", offset_commit(group, &topic, [(0, 5)]));
    probe.ask("metadata", with_metadata(1, Some("größe")));
    probe.ask("null metadata", with_metadata(2, None));
    probe.ask(
        "metadata too long",
        with_metadata(0, Some(&"m".repeat(4097))),
    );
    probe.ask(
        "unknown partitions",
        offset_commit(group, &topic, [(4, 1), (0, 6), (-1, 1)]),
    );
    probe.ask("unknown topic", offset_commit(group, &unknown, [(0, 1)]));
    probe.ask("no partitions", offset_commit(group, &topic, []));
    probe.ask(
        "retention time",
        offset_commit(group, &topic, [(0, 7)]).with_retention_time_ms(3_600_000),
    );
    probe.ask("empty group id", offset_commit("", &topic, [(0, 1)]));

    probe.ask("some partitions", fetch(group, &topic, &[0, 1, 2, 3, 4]));
    probe.ask("unknown topic", fetch(group, &unknown, &[0]));
    probe.ask("no partitions", fetch(group, &topic, &[]));
    probe.ask("empty group id", fetch("", &topic, &[0]));
    probe.ask(
        "stable offsets",
        fetch(group, &topic, &[0]).with_require_stable(true),
    );
    if version >= 2 {
        probe.ask(
            "all partitions",
            requests::offset_fetch(version, group, None),
        );
        probe.ask(
            "all of an unknown group",
            requests::offset_fetch(version, "unknown", None),
        );
    }
    if version >= 8 {
        let groups = [
            fetch(group, &topic, &[1]).groups,
            fetch("unknown", &topic, &[1]).groups,
        ]
        .concat();
        probe.ask(
            "two groups",
            OffsetFetchRequest::default().with_groups(groups),
        );
    }
}
