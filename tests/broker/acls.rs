//! ACLs over time: on open connections, across restarts and in a cluster. `differential/rights` has each API's rule.
//! Every client here is anonymous, and may do whatever no ACL speaks of.

use kafka_protocol::ResponseError::{self, TopicAuthorizationFailed};
use kafka_protocol::messages::*;

use crate::support::acls::{self, AUTHORIZER};
use crate::support::batch::{Batch, numbered};
use crate::support::broker::Broker;
use crate::support::client::{Client, batches_in};
use crate::support::cluster::Cluster;
use crate::support::requests::{self, Topic, text};
use crate::support::{configs, wait_until};

pub const OPEN: [&str; 2] = [AUTHORIZER, "allow.everyone.if.no.acl.found=true"];

const SHUT_ORDERS: [&str; 1] = ["* deny all topic ord*"];

#[test]
fn a_change_reaches_open_connections_sessions_and_waiting_fetches() {
    let broker = Broker::new(2).with(&OPEN).started();
    let [mut admin, mut producer, mut consumer] = [(); 3].map(|()| broker.client());
    let (orders, refused) = (
        admin.create_topic("orders", 1, &[]),
        TopicAuthorizationFailed.code(),
    );
    let mut produce = || {
        producer
            .produce(&orders, 0, &Batch::numbered(0..1, 10))
            .error_code
    };
    assert_eq!(produce(), 0);

    let opened = consumer.call(&requests::fetch(&orders, [(0, 1)]).with_session_epoch(0));
    let next = |epoch| {
        (requests::fetch(&orders, []).with_topics(Vec::new()))
            .with_session_id(opened.session_id)
            .with_session_epoch(epoch)
    };
    let only = |mut answer: FetchResponse| answer.responses.remove(0).partitions.remove(0);
    assert_eq!(consumer.call(&next(1)).responses, []);
    admin.create_acls(&SHUT_ORDERS);
    assert_eq!(produce(), refused);
    assert_eq!(only(consumer.call(&next(2))).error_code, refused);
    admin.delete_acls(&SHUT_ORDERS);
    assert_eq!(only(consumer.call(&next(3))).error_code, 0);

    consumer.send(&next(4).with_min_bytes(1).with_max_wait_ms(50_000));
    consumer.assert_silent();
    admin.create_acls(&["ANONYMOUS allow write topic orders 127.0.0.0/8"]);
    assert_eq!(produce(), 0);
    let woken = only(consumer.receive::<FetchRequest>());
    assert_eq!((woken.error_code, batches_in(&woken)), (refused, vec![]));
}

#[test]
fn a_waiting_fetch_with_a_replica_id_gets_nothing_once_its_right_is_gone() {
    let broker = Broker::new(1).with(&OPEN).started();
    let [mut admin, mut reader] = [(); 2].map(|()| broker.client());
    let orders = admin.create_topic("orders", 1, &[]);
    let fetch = requests::fetch(&orders, [(0, 0)]).with_replica_id(7.into());
    (reader.try_send(12, &fetch.with_min_bytes(1).with_max_wait_ms(50_000))).unwrap();
    reader.assert_silent();
    admin.create_acls(&["* deny cluster-action cluster kafka-cluster"]);
    admin.append(&orders, 0, &numbered(0..1, 10));
    let woken = &reader.receive::<FetchRequest>().responses[0].partitions[0];
    assert_eq!(woken.error_code, TopicAuthorizationFailed.code());
}

#[test]
fn a_refusal_lists_no_more_than_an_answer_could() {
    const LISTED_MAX: usize = 200_000;
    let broker = Broker::new(1).with(&[AUTHORIZER]).started();
    let mut client = broker.client();
    let entries = vec![Default::default(); LISTED_MAX + 1];
    let quotas = client.call(&AlterClientQuotasRequest::default().with_entries(entries));
    assert_eq!(quotas.entries.len(), LISTED_MAX);
    let users = Some(vec![Default::default(); LISTED_MAX + 1]);
    let users = client.call(&DescribeUserScramCredentialsRequest::default().with_users(users));
    assert_eq!(users.results.len(), LISTED_MAX);
}

/// A literal one and a prefix for each of 5,000 users.
fn many() -> Vec<String> {
    let of_user = |n| {
        [
            format!("u{n} allow read topic t{n}"),
            format!("u{n} allow read group g{n}*"),
        ]
    };
    (0..5000).flat_map(of_user).collect()
}

fn assert_shut(client: &mut Client, orders: &Topic) {
    let found = client.fetch(orders, 0, 0);
    assert_eq!(found.error_code, TopicAuthorizationFailed.code());
}

#[test]
fn the_first_request_after_a_crash_meets_every_acl() {
    let mut broker = Broker::new(2).with(&OPEN).started();
    let (mut admin, mut lines) = (broker.client(), many());
    let orders = admin.create_topic("orders", 1, &[]);
    admin.create_acls(&lines);
    admin.create_acls(&SHUT_ORDERS);
    admin.delete_acls(&lines[..3000]);
    lines.push("one allow read topic more".into());
    let results = admin.call(&acls::create(&lines)).results;
    assert!((results.iter()).all(|it| it.error_code == ResponseError::PolicyViolation.code()));
    broker.kill();
    broker.start();
    assert_shut(&mut broker.client(), &orders);
    assert_eq!(broker.client().count_acls(None), 7001);
}

#[test]
fn every_broker_enforces_the_acls_and_they_outlast_the_controller() {
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&OPEN).started();
    let orders = cluster.create_topic("orders", &[&[1, 2, 3]], &[]);
    let controller = cluster.controller();
    let other = cluster.others(&[controller])[0];
    cluster[other].client().create_acls(&many());
    cluster[other].client().create_acls(&SHUT_ORDERS);
    for id in cluster.ids() {
        let mut client = cluster[id].client();
        wait_until("the ACLs to arrive", || client.count_acls(None) == 10_001);
        assert_shut(&mut client, &orders);
    }
    cluster[controller].kill();
    let (mut client, first) = (cluster[other].client(), acls::delete(&many()[..1]));
    wait_until("a new controller", || {
        client.call(&first).filter_results[0].error_code == 0
    });
    cluster[controller].start();
    assert_shut(&mut cluster[controller].client(), &orders);
    assert_eq!(cluster[controller].client().count_acls(None), 10_000);
}

#[test]
fn no_page_and_no_cursor_names_a_hidden_topic() {
    let broker = Broker::new(1).with(&OPEN).started();
    let mut client = broker.client();
    for name in ["a", "orders", "orders-2", "p", "q", "z"] {
        client.create_topic(name, 2, &[]);
    }
    client.create_acls(&["* deny all topic ord*", "* deny describe topic z"]);
    let (mut request, mut seen) = (configs::page(&[], 1, None), Vec::new());
    loop {
        let page = client.call(&request);
        let topic = &page.topics[0];
        let (name, index) = (
            topic.name.as_ref().unwrap(),
            topic.partitions[0].partition_index,
        );
        seen.push(format!("{}{index}", name.as_str()));
        let Some(next) = page.next_cursor else { break };
        assert!(["a", "p", "q"].contains(&next.topic_name.as_str()));
        request = configs::page(&[], 1, Some((&next.topic_name, next.partition_index)));
    }
    assert_eq!(seen, ["a0", "a1", "p0", "p1", "q0", "q1"]);
    let forged = client.call(&configs::page(&[], 1, Some(("orders", 1))));
    assert_eq!(forged.topics[0].name, Some(text("p")));
    assert_eq!(forged.topics[0].partitions[0].partition_index, 0);
}

#[test]
fn a_pattern_matches_the_topics_that_its_member_may_describe_at_the_time() {
    let quick = ["group.consumer.assignment.interval.ms=0"];
    let mut broker = Broker::new(2).with(&OPEN).with(&quick).started();
    let mut client = broker.client();
    let [orders, offers] = ["orders", "offers"].map(|name| client.create_topic(name, 1, &[]));
    client.append(&offers, 0, &numbered(0..1, 10));
    client.create_acls(&SHUT_ORDERS);
    let mut beat = requests::consumer_heartbeat("billing", ("member", 0), &orders, &[])
        .with_subscribed_topic_names(None)
        .with_subscribed_topic_regex(Some(text("o.*")));
    // Gives the topics that the member is told to have, and owns just those from then on.
    let mut assigned = |client: &mut Client| {
        client.await_coordinator("billing");
        let answer = client.call(&beat);
        assert_eq!(answer.error_code, 0, "{answer:?}");
        let topics = answer.assignment.unwrap().topic_partitions;
        let owned = topics.iter().map(|topic| {
            consumer_group_heartbeat_request::TopicPartitions::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(topic.partitions.clone())
        });
        (beat.member_epoch, beat.topic_partitions) = (answer.member_epoch, Some(owned.collect()));
        Vec::from_iter(topics.iter().map(|topic| topic.topic_id))
    };
    assert_eq!(assigned(&mut client), [offers.id]);
    client.delete_acls(&SHUT_ORDERS);
    assert_eq!(assigned(&mut client).len(), 2);
    client.create_acls(&["* deny describe topic offers"]);
    assert_eq!(assigned(&mut client), [orders.id]);
    broker.kill();
    broker.start();
    assert_eq!(assigned(&mut broker.client()), [orders.id]);
}

#[test]
fn a_setting_that_cannot_be_honoured_stops_the_start() {
    for (settings, cause) in [
        (&["super.users=User:admin"][..], "authorizer.class.name"),
        (
            &["allow.everyone.if.no.acl.found=false"],
            "authorizer.class.name",
        ),
        (&[AUTHORIZER, "super.users=admin"], "User:NAME"),
        (&["audit.log.file=absent/audit.log"], "audit.log.file"),
    ] {
        let said = Broker::new(1).with(settings).refusal();
        assert!(said.contains(cause), "{said}");
    }
}
