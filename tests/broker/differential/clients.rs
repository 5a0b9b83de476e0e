//! The scripts for SCRAM users and quotas, and for SASL requests on a listener that takes no login.

use std::fmt::Debug;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::requests::text;
use crate::support::sasl::{self, SCRAM, delete, set_quota, upsert, upsertion};
use crate::support::wait_until;

/// Kafka lists these in hash order, and their items have no one field to be matched by.
fn sort(items: &mut [impl Debug]) {
    items.sort_by_cached_key(|item| format!("{item:?}"));
}

pub fn sasl_out_of_place(probe: &mut Probe) {
    probe.ask("no SASL", sasl::handshake("PLAIN"));
    probe.ask("no SASL", sasl::message("\0admin\0secret"));
}

fn named(users: &[&str]) -> DescribeUserScramCredentialsRequest {
    let users = users
        .iter()
        .map(|name| UserName::default().with_name(text(name)));
    DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect()))
}

pub fn users(probe: &mut Probe) {
    let one = |user| upsertion(user, SCRAM[0]);
    for (case, request) in [
        ("nothing", upsert(vec![])),
        ("create", upsert(vec![one("admin")])),
        (
            "second mechanism",
            upsert(vec![upsertion("admin", SCRAM[1])]),
        ),
        (
            "replace",
            upsert(vec![one("admin").with_iterations(16_384)]),
        ),
        (
            "too few iterations",
            upsert(vec![one("bad").with_iterations(4095)]),
        ),
        (
            "too many iterations",
            upsert(vec![one("bad").with_iterations(16_385)]),
        ),
        (
            "unknown mechanism",
            upsert(vec![one("bad").with_mechanism(0)]),
        ),
        ("no name", upsert(vec![one("")])),
        (
            "twice",
            upsert(vec![one("bad"), upsertion("bad", SCRAM[1])]),
        ),
        (
            "delete and create",
            delete("admin", 1).with_upsertions(vec![one("admin")]),
        ),
        ("delete absent", delete("bad", 1)),
        ("delete unknown mechanism", delete("admin", 3)),
        ("create another", upsert(vec![one("gone")])),
        ("delete", delete("gone", 1)),
        (
            "good and bad",
            upsert(vec![one("a=b,c"), one("bad").with_iterations(-1)]),
        ),
    ] {
        let mut answer = probe.client.call(&request);
        sort(&mut answer.results);
        probe.note::<AlterUserScramCredentialsRequest>(case, 0, Ok(answer));
    }
    wait_until("the last user", || {
        probe.client.call(&named(&["a=b,c"])).results[0].error_code == 0
    });
    for (case, request) in [
        ("null", named(&[]).with_users(None)),
        ("all", named(&[])),
        ("some", named(&["admin", "gone", "bad", ""])),
        ("repeated", named(&["admin", "a=b,c", "admin"])),
    ] {
        let mut answer = probe.client.call(&request);
        answer
            .results
            .iter_mut()
            .for_each(|it| sort(&mut it.credential_infos));
        sort(&mut answer.results);
        probe.note::<DescribeUserScramCredentialsRequest>(case, 0, Ok(answer));
    }
}

fn alter(probe: &mut Probe, case: &str, request: &AlterClientQuotasRequest) {
    let version = probe.version::<AlterClientQuotasRequest>();
    let mut answer = probe.client.call_at(version, request);
    answer
        .entries
        .iter_mut()
        .for_each(|it| sort(&mut it.entity));
    probe.note::<AlterClientQuotasRequest>(case, version, Ok(answer));
}

fn await_count(probe: &mut Probe, count: usize) {
    wait_until("the quotas to show", || {
        let all = probe.client.call(&DescribeClientQuotasRequest::default());
        all.entries.unwrap().len() == count
    });
}

/// Type, kind of match, and name.
type Component = (&'static str, i8, Option<&'static str>);

pub fn quotas(probe: &mut Probe) {
    // High enough to hold up no other script.
    let rates = [
        "producer_byte_rate=1e12",
        "consumer_byte_rate=2e12",
        "request_percentage=9000.5",
    ];
    let bad = ["user=bad"];
    for edits in [
        &["producer_byte_rate=0"][..],
        &["consumer_byte_rate=-1"],
        &["consumer_byte_rate=1.5"],
        &["producer_byte_rate=1e19"],
        &["request_percentage=0"],
        &["no_such_rate=1"],
        &["connection_creation_rate=1"],
        &["producer_byte_rate=1", "producer_byte_rate=2"],
        &["producer_byte_rate=1", "consumer_byte_rate=0"],
        &["producer_byte_rate"],
        &["no_such_rate"],
        &[],
    ] {
        alter(probe, &format!("{edits:?}"), &set_quota(&bad, edits));
    }
    for entity in [&[][..], &["user="], &["group=a"], &["user=a", "ip"]] {
        alter(
            probe,
            &format!("entity {entity:?}"),
            &set_quota(entity, &rates),
        );
    }
    alter(
        probe,
        "validate only",
        &set_quota(&bad, &rates).with_validate_only(true),
    );
    let mut twice = set_quota(&bad, &rates).with_validate_only(true);
    twice.entries.push(twice.entries[0].clone());
    alter(probe, "an entity twice", &twice);

    let entities = [
        &["user=orders"][..],
        &["user"],
        &["client-id=web"],
        &["user=orders", "client-id=web"],
        &["user=orders", "client-id"],
        &["client-id=a b/<c>", "user"],
    ];
    for (index, entity) in entities.into_iter().enumerate() {
        alter(
            probe,
            &format!("set {entity:?}"),
            &set_quota(entity, &rates[index % 3..]),
        );
    }
    await_count(probe, entities.len());
    let filters: [&[Component]; 15] = [
        &[],
        &[("user", 0, Some("orders"))],
        &[("user", 0, Some("bad"))],
        &[("user", 1, None)],
        &[("user", 2, None)],
        &[("client-id", 2, None), ("user", 0, Some("orders"))],
        &[("client-id", 1, None), ("user", 2, None)],
        &[("ip", 2, None)],
        &[("ip", 2, None), ("user", 2, None)],
        &[("user", 2, None), ("user", 1, None)],
        &[("group", 2, None)],
        &[("", 2, None)],
        &[("user", 0, None)],
        &[("user", 1, Some("orders"))],
        &[("user", 3, None)],
    ];
    for (filter, strict) in filters.iter().flat_map(|it| [(it, false), (it, true)]) {
        let component = |&(kind, match_type, name): &Component| {
            let mut component = ComponentData::default().with_entity_type(text(kind));
            (component.match_type, component._match) = (match_type, name.map(text));
            component
        };
        let request = DescribeClientQuotasRequest::default()
            .with_components(filter.iter().map(component).collect())
            .with_strict(strict);
        let version = probe.version::<DescribeClientQuotasRequest>();
        let mut answer = probe.client.call_at(version, &request);
        for entry in answer.entries.iter_mut().flatten() {
            sort(&mut entry.entity);
            sort(&mut entry.values);
        }
        answer.entries.iter_mut().for_each(|entries| sort(entries));
        let case = format!("{filter:?}, strict {strict}");
        probe.note::<DescribeClientQuotasRequest>(&case, version, Ok(answer));
    }
    let keys = rates.map(|rate| rate.split_once('=').unwrap().0);
    for entity in entities {
        alter(
            probe,
            &format!("remove {entity:?}"),
            &set_quota(entity, &keys),
        );
    }
    await_count(probe, 0);
}
