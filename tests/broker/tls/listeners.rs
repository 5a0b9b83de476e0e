//! Several listeners, and the limits on their connections.

use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest};

use super::{address_of, ask};
use crate::support::batch::Batch;
use crate::support::broker::Broker;
use crate::support::client::{Client, newest};
use crate::support::cluster::Cluster;
use crate::support::{requests, wait_for, wait_until};

const TWO: [&str; 2] = [
    "listeners=INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0",
    "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
];

#[test]
fn every_answer_names_brokers_by_the_listener_that_was_asked() {
    let mut cluster = Cluster::new(&[1, 1, 1]).with(&TWO);
    cluster[3].set("listeners=INSIDE://127.0.0.1:0");
    for id in [1, 2] {
        cluster[id].set(&format!(
            "advertised.listeners=OUTSIDE://outside-{id}.invalid:{id}"
        ));
    }
    let mut cluster = cluster.started();
    let topic = cluster.create_topic("orders", &[&[2, 1], &[3, 1]], &[]);
    let mut outside = Client::connect(address_of(&mut cluster[1], "OUTSIDE"));
    let told = |id: i32| (format!("outside-{id}.invalid"), id);

    let metadata = outside.call(&requests::metadata(&["orders"]));
    let brokers = metadata
        .brokers
        .iter()
        .map(|it| (it.host.to_string(), it.port));
    assert_eq!(brokers.collect::<Vec<_>>(), [told(1), told(2)]);
    let errors = metadata.topics[0].partitions.iter().map(|it| it.error_code);
    assert_eq!(
        errors.collect::<Vec<_>>(),
        [0, ResponseError::ListenerNotFound.code()]
    );
    let described = outside.call(&DescribeClusterRequest::default()).brokers;
    let brokers = described.iter().map(|it| (it.host.to_string(), it.port));
    assert_eq!(brokers.collect::<Vec<_>>(), [told(1), told(2)]);

    let mut groups = 0..;
    let found = wait_for("a coordinator", || {
        let group = groups.next()?.to_string();
        let request = requests::find_coordinator(newest::<FindCoordinatorRequest>(), &group);
        Some(outside.call(&request).coordinators.remove(0)).filter(|it| it.error_code == 0)
    });
    assert_eq!((found.host.to_string(), found.port), told(found.node_id.0));

    let produce = requests::produce(&topic, [(0, Batch::numbered(0..1, 10).encode())]);
    let inside = ("127.0.0.1".to_owned(), cluster[2].address().port().into());
    for (mut client, expected) in [(outside, told(2)), (cluster[1].client(), inside)] {
        let hint = client.call(&produce).node_endpoints.remove(0);
        assert_eq!((hint.host.to_string(), hint.port), expected);
    }
}

#[test]
fn a_listener_and_an_address_have_limits_and_a_closed_connection_frees_its_place() {
    let limits = [
        "listener.name.outside.max.connections=1",
        "max.connections.per.ip=3",
    ];
    let mut broker = Broker::new(2).with(&TWO).with(&limits).started();
    let [inside, outside] = ["INSIDE", "OUTSIDE"].map(|name| address_of(&mut broker, name));
    let served = |address| {
        let mut client = Client::connect(address);
        client.call(&requests::metadata(&[]));
        client
    };
    let first = served(outside);
    Client::connect(outside).assert_closed("the listener's limit");
    let _others = [served(inside), served(inside)];
    Client::connect(inside).assert_closed("the address's limit");
    broker.await_log(&["max.connections.per.ip"]);
    drop(first);
    wait_until("its place", || ask(Client::connect(outside)).is_ok());
}

#[test]
fn connections_past_the_creation_rate_wait_their_turn() {
    let broker = Broker::new(1)
        .with(&["max.connection.creation.rate=10"])
        .started();
    let start = Instant::now();
    (0..20).for_each(|_| ask(broker.client()).unwrap());
    assert!(start.elapsed() >= Duration::from_millis(950));
}

#[test]
fn a_small_request_that_trickles_in_is_closed_and_an_idle_connection_is_not() {
    let mut broker = Broker::new(1)
        .with(&["socket.request.max.ms=1000"])
        .started();
    let (mut idle, mut slow) = (broker.client(), broker.client());
    idle.call(&requests::metadata(&[]));
    slow.socket.write_all(&[0, 0, 0x30, 0, 0, 3]).unwrap();
    wait_until("the broker to hang up", || {
        slow.socket.write_all(&[0]).is_err()
    });
    broker.await_log(&["a request has been unfinished"]);
    ask(idle).unwrap();
}
