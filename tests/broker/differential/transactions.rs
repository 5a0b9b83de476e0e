//! Scripts for the transaction coordinator. Steps 0 to 4 have the older flow, and 5 and 6 version 2.

use std::fmt::Debug;

use kafka_protocol::ResponseError::ConcurrentTransactions;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, VersionRange};

use super::probe::Probe;
use crate::support::requests::{self, Topic, text};
use crate::support::transactions::{Transactor, describe, find_coordinator, init};
use crate::support::wait_for;

pub const STEPS: VersionRange = VersionRange { min: 0, max: 6 };
/// By step.
const PRODUCE_VERSIONS: [i16; 7] = [3, 8, 9, 10, 11, 12, 13];
const TIMEOUT_MS: i32 = 600_000;

fn bumps_epoch(probe: &Probe) -> bool {
    probe.step() >= 5
}

fn ask_at<R: Request<Response: Debug + Default>>(
    probe: &mut Probe,
    case: &str,
    version: i16,
    request: R,
) {
    let answer = probe.client.call_at(version, &request);
    probe.note::<R>(case, version, Ok(answer));
}

fn produce(probe: &mut Probe, case: &str, request: ProduceRequest) {
    let version = PRODUCE_VERSIONS[probe.step() as usize];
    ask_at(
        probe,
        &format!("in a transaction: {case}"),
        version,
        request,
    );
}

fn add(probe: &mut Probe, case: &str, by: &Transactor, topic: &Topic, partitions: &[i32]) {
    probe.ask(case, by.add(probe.step(), topic, partitions));
}

fn start(probe: &mut Probe, stem: &str, timeout_ms: i32) -> Transactor {
    let name = probe.name(stem);
    Transactor::start(&mut probe.client, &name, timeout_ms)
}

/// Gives the producer as it is afterwards, once the markers are written.
fn end(probe: &mut Probe, case: &str, by: &Transactor, is_commit: bool) -> Transactor {
    probe.ask(case, by.end(is_commit));
    let state = probe.client.await_transaction(&by.name, "Complete");
    probe.ask(case, describe(&[&by.name]));
    by.at(state.producer_epoch)
}

/// Kafka has its client try again while it aborts what was open.
fn init_patiently(probe: &mut Probe, case: &str, request: InitProducerIdRequest) -> i16 {
    let version = probe.version::<InitProducerIdRequest>();
    let answer = wait_for("an abort", || {
        let answer = probe.client.call_at(version, &request);
        (answer.error_code != ConcurrentTransactions.code()).then_some(answer)
    });
    probe
        .note::<InitProducerIdRequest>(case, version, Ok(answer))
        .producer_epoch
}

/// Every request that names a producer, from one that must be refused.
fn refused(probe: &mut Probe, case: &str, by: &Transactor, topic: &Topic) {
    add(probe, case, by, topic, &[0]);
    probe.ask(case, by.add_offsets("a"));
    probe.ask(case, by.commit_offsets("a", topic, &[(0, 1)]));
    produce(probe, case, by.produce(topic, 0, 0));
    produce(
        probe,
        &format!("{case}, elsewhere"),
        by.produce(topic, 1, 0),
    );
    probe.ask(&format!("{case} commits"), by.end(true));
}

pub fn identities(probe: &mut Probe) {
    let name = &probe.name("identity");
    let version = probe.version::<FindCoordinatorRequest>();
    probe.ask("a transactional id", find_coordinator(version, name));
    for timeout_ms in [-1, 0, 900_001, 900_000] {
        let request = init(name).with_transaction_timeout_ms(timeout_ms);
        probe.ask(&format!("a timeout of {timeout_ms}"), request);
    }
    let first = Transactor::of(name, &probe.ask("taking over", init(name)));
    probe.ask("nothing begun", describe(&[name, "unknown", ""]));
    if probe.step() >= 3 {
        probe.ask("next epoch", first.renew());
        probe.ask("next epoch, retried", first.renew());
        probe.ask("an old epoch", first.at(0).renew());
        probe.ask("a future epoch", first.at(9).renew());
        let other = Transactor {
            id: first.id + 5000,
            ..first.at(2)
        };
        probe.ask("another id", other.renew());
        let forgotten = Transactor {
            name: probe.name("forgotten"),
            ..first
        };
        probe.ask("a forgotten id", forgotten.renew());
    }
}

pub fn course(probe: &mut Probe) {
    let topic = &probe.topic("transacted", 3, &[]);
    let mut by = start(probe, "course", TIMEOUT_MS);
    probe.ask("commit of nothing", by.end(true));
    if bumps_epoch(probe) {
        by = end(probe, "abort of nothing", &by, false);
    } else {
        probe.ask("abort of nothing", by.end(false));
    }
    add(probe, "an unknown partition", &by, topic, &[0, 3]);
    add(
        probe,
        "an unknown topic",
        &by,
        &Topic::absent("unknown"),
        &[0],
    );
    add(probe, "first partition", &by, topic, &[0]);
    add(probe, "first partition again", &by, topic, &[0]);
    probe.ask("begun", describe(&[&by.name]));
    if probe.step() >= 4 {
        let mut request = by.add(probe.step(), topic, &[0, 1]);
        request.transactions[0].verify_only = true;
        probe.ask("verifying", request);
    }
    produce(probe, "first batch", by.produce(topic, 0, 0));
    produce(probe, "second batch", by.produce(topic, 0, 1));
    produce(probe, "a gap", by.produce(topic, 0, 5));
    produce(probe, "not added", by.produce(topic, 1, 0));
    produce(probe, "not added, in mid-sequence", by.produce(topic, 2, 4));
    produce(
        probe,
        "no id",
        by.produce(topic, 0, 2).with_transactional_id(None),
    );

    let committer = by.clone();
    by = end(probe, "commit", &by, true);
    probe.ask("commit, retried", committer.end(true));
    probe.ask("abort after the commit", committer.end(false));
    produce(probe, "after the commit", committer.produce(topic, 0, 2));
    probe.ask("another commit", by.end(true));

    add(probe, "next transaction", &by, topic, &[0]);
    let sequence = if bumps_epoch(probe) { 0 } else { 2 };
    produce(probe, "next transaction", by.produce(topic, 0, sequence));
    if bumps_epoch(probe) {
        probe.ask("late commit", committer.end(true));
    }
    end(probe, "abort", &by, false);
    probe.ask("abort, retried", by.end(false));
    probe.ask("commit after the abort", by.end(true));
    let ends = [(0, requests::LATEST), (1, requests::LATEST)];
    let ends = requests::list_offsets(topic, ends).with_isolation_level(1);
    ask_at(probe, "after transactions", 7, ends);
}

pub fn fencing(probe: &mut Probe) {
    let topic = &probe.topic("fenced", 2, &[]);
    let begin = |probe: &mut Probe, by: &Transactor| {
        probe.client.call_at(3, &by.add(3, topic, &[0]));
        probe.client.call_at(11, &by.produce(topic, 0, 0));
    };
    let zombie = start(probe, "fencing", TIMEOUT_MS);
    begin(probe, &zombie);
    let heir = zombie.at(init_patiently(probe, "fencing", init(&zombie.name)));
    refused(probe, "fenced", &zombie, topic);
    probe.ask("fenced aborts", zombie.end(false));
    refused(probe, "future epoch", &heir.at(99), topic);
    let stranger = Transactor {
        id: heir.id + 5000,
        ..heir.clone()
    };
    refused(probe, "wrong id", &stranger, topic);
    for (case, name) in [("unknown name", "unknown"), ("empty name", "")] {
        refused(
            probe,
            case,
            &Transactor {
                name: name.into(),
                ..heir.clone()
            },
            topic,
        );
    }
    if probe.step() >= 3 {
        begin(probe, &heir);
        init_patiently(probe, "next epoch in a transaction", heir.renew());
    }

    let slow = start(probe, "slow", 1);
    probe.client.call_at(3, &slow.add(3, topic, &[0]));
    probe.client.await_transaction(&slow.name, "CompleteAbort");
    probe.ask("timed out", describe(&[&slow.name]));
    refused(probe, "timed out", &slow, topic);
    probe.ask("timed out aborts", slow.end(false));
    if probe.step() >= 3 {
        probe.ask("timed out goes on", slow.renew());
    }
}

pub fn offsets(probe: &mut Probe) {
    let (topic, group) = (&probe.topic("staged", 2, &[]), &probe.name("staging"));
    let mut by = start(probe, "offsets", TIMEOUT_MS);
    let fetch = |probe: &mut Probe, case: &str| {
        let version = 7 + probe.step() % 4;
        let some = requests::offset_fetch(version, group, Some((topic, &[0, 1])));
        let all = requests::offset_fetch(version, group, None).with_require_stable(true);
        ask_at(probe, &format!("{case}, any"), version, some.clone());
        ask_at(
            probe,
            &format!("{case}, stable"),
            version,
            some.with_require_stable(true),
        );
        ask_at(probe, &format!("{case}, all stable"), version, all);
    };
    probe.ask("not added", by.commit_offsets(group, topic, &[(0, 1)]));
    probe.ask("a group", by.add_offsets(group));
    probe.ask("plain", by.commit_offsets(group, topic, &[(0, 5), (2, 5)]));
    probe.ask(
        "unknown topic",
        by.commit_offsets(group, &Topic::absent("unknown"), &[(0, 5)]),
    );
    let mut wordy = by.commit_offsets(group, topic, &[(1, 5)]);
    wordy.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(4097)));
    probe.ask("metadata too long", wordy);
    fetch(probe, "staged");
    by = end(probe, "commit of offsets", &by, true);
    fetch(probe, "committed");

    probe.ask("a group again", by.add_offsets(group));
    probe.ask(
        "to abort",
        by.commit_offsets(group, topic, &[(0, 6), (1, 6)]),
    );
    fetch(probe, "staged again");
    by = end(probe, "abort of offsets", &by, false);
    fetch(probe, "aborted");

    probe.client.call(&by.add_offsets(group));
    probe.ask(
        "to overrule",
        by.commit_offsets(group, topic, &[(0, 7), (1, 7)]),
    );
    probe.client.commit(group, topic, 0, 8);
    fetch(probe, "overruled");
    by = end(probe, "commit of overruled offsets", &by, true);
    fetch(probe, "overruled and committed");
    if probe.step() >= 3 {
        members(probe, &by, topic);
    }
}

fn members(probe: &mut Probe, by: &Transactor, topic: &Topic) {
    let from = |probe: &mut Probe, case: &str, group: &str, member: &str, epoch: i32| {
        probe.client.call(&by.add_offsets(group));
        let request = by.commit_offsets(group, topic, &[(0, 9)]);
        let request = request
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(epoch);
        probe.ask(case, request);
    };
    from(probe, "member of an unknown group", "unknown", "nobody", 1);
    let (classic, consumer) = (probe.name("classic"), probe.name("consumer"));
    let join = requests::join_group(&classic, "", &[("first", "one")]);
    let joined = probe.client.call_at(3, &join);
    let beat = requests::consumer_heartbeat(&consumer, ("member", 0), topic, &[]);
    let epoch = probe.client.call(&beat).member_epoch;
    let groups = [
        (
            "classic",
            &classic,
            joined.member_id.as_str(),
            joined.generation_id,
        ),
        ("consumer", &consumer, "member", epoch),
    ];
    for (kind, group, member, epoch) in groups {
        from(probe, &format!("{kind} member"), group, member, epoch);
        from(
            probe,
            &format!("{kind} member behind"),
            group,
            member,
            epoch - 1,
        );
        from(
            probe,
            &format!("{kind} member ahead"),
            group,
            member,
            epoch + 1,
        );
        from(probe, &format!("{kind} stranger"), group, "nobody", epoch);
        from(probe, &format!("{kind} producer alone"), group, "", -1);
    }
    probe.client.call(&by.end(false));
}

pub fn listing(probe: &mut Probe) {
    let topic = &probe.topic("in-a-listed-transaction", 1, &[]);
    let [idle, busy] = ["listed-idle", "listed-busy"].map(|stem| start(probe, stem, TIMEOUT_MS));
    probe.client.call_at(3, &busy.add(3, topic, &[0]));
    probe.ask("to be listed", describe(&[&idle.name, &busy.name]));
    let ids = vec![idle.id.into(), busy.id.into()];
    let both = || ListTransactionsRequest::default().with_producer_id_filters(ids.clone());
    let in_states =
        |states: &[&str]| both().with_state_filters(states.iter().map(|it| text(it)).collect());
    probe.ask("by producer id", both());
    probe.ask("by state", in_states(&["Ongoing", "Dead", "ongoing"]));
    probe.ask("by an unknown state", in_states(&["Open"]));
    probe.ask("by duration", both().with_duration_filter(3_600_000));
    for pattern in ["listed-b.*", "listed", "", "("] {
        let request = both().with_transactional_id_pattern(Some(text(pattern)));
        probe.ask(&format!("by the pattern {pattern:?}"), request);
    }
    probe.client.call(&busy.end(false));
}
