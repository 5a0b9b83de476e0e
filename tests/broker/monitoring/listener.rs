//! The port, readiness, and the limits on HTTP.

use std::io::Write;
use std::net::TcpListener;

use super::http::Web;
use super::{ANY_PORT, watched};
use crate::support::broker::Broker;
use crate::support::port::Port;
use crate::support::process::Process;
use crate::support::{KIB, wait_for, wait_until};

#[test]
fn brokers_on_one_host_all_start_with_the_default() {
    let mut brokers = [(); 2].map(|()| Broker::new(1).started());
    let webs = brokers.each_mut().map(Web::of);
    assert_ne!(webs[0].address, webs[1].address);
    for web in webs {
        assert!(web.address.ip().is_loopback());
        wait_until("readiness", || web.get("/ready").status == 200);
    }
}

#[test]
fn an_address_that_was_asked_for_must_be_had_and_none_switches_it_off() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("admin.listener={}", taken.local_addr().unwrap());
    for (setting, words) in [
        (taken.as_str(), "(admin.listener): Address already in use"),
        ("admin.listener=9644", "expected HOST:PORT"),
        ("admin.allowed.hosts=*.example", "expected host names"),
        ("logging.format=xml", "logging.format"),
    ] {
        let refusal = Broker::new(1).with(&[setting]).refusal();
        assert!(refusal.contains(words), "{refusal}");
    }
    let mut broker = Broker::new(1).with(&["admin.listener="]).started();
    assert!(Web::in_log(&broker.process().stderr()).is_none());
}

#[test]
fn a_broker_that_waits_for_zookeeper_is_not_ready() {
    let zookeeper = Port::reserve();
    let connect = format!("zookeeper.connect={}", zookeeper.address());
    let broker = Broker::new(1).with(&[ANY_PORT, &connect, "replication.listener=127.0.0.1:0"]);
    let process = Process::spawn(&mut broker.command());
    let web = wait_for("the address", || Web::in_log(&process.stderr()));
    for path in ["/ready", "/metrics", "/api/cluster"] {
        let answer = web.get(path);
        assert_eq!(
            (answer.status, &*answer.body),
            (503, "The broker is starting.\n")
        );
    }
}

#[test]
fn bad_requests_are_refused_and_the_next_is_served() {
    let mut broker = watched(1).started();
    broker.client().create_topic("orders", 1, &[]);
    let web = Web::of(&mut broker);
    wait_until("readiness", || web.get("/ready").status == 200);
    for (path, status) in [
        ("/nothing", 404),
        ("/../Cargo.toml", 404),
        ("/api/nothing", 404),
        ("/api/topics?page=-1", 400),
        ("/api/topics?page=18446744073709551615", 200),
        ("/api/records", 400),
        ("/api/records?name=nothing", 404),
        ("/api/records?name=orders&partition=1", 404),
        ("/api/records?name=orders&offset=x", 400),
        ("/api/records?name=orders&offset=-9223372036854775808", 200),
        ("/api/records?name=orders&time_ms=18446744073709551615", 200),
        ("/api/group?name=nothing", 404),
    ] {
        assert_eq!(web.get(path).status, status, "{path}");
    }
    let posted = web.send(web.connect(), "POST", "/api/topics").unwrap();
    assert_eq!(posted.status, 405);
    let padded = web.with("padding", &"x".repeat(200 * KIB));
    let answer = padded.send(web.connect(), "GET", "/ready");
    assert!(answer.is_none_or(|answer| answer.status == 431));
    web.connect().write_all(b"\x16\x03\x01 not HTTP").unwrap();

    let mut idle: Vec<_> = (0..100).map(|_| web.connect()).collect();
    assert_eq!(web.get("/ready").status, 200);
    assert!(web.send(idle.remove(0), "GET", "/ready").is_none());
}
