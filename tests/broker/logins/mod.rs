//! SASL listeners: each mechanism, what a stranger can do, and sessions that end.

mod clients;
mod like_kafka;
mod tokens;
mod users;

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{fs, thread};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use crate::support::batch::numbered;
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::sasl::{self, SCRAM, password};
use crate::support::{KIB, configs, requests};

const REFUSED: i16 = ResponseError::SaslAuthenticationFailed.code();
const WITH_PASSWORDS: [&str; 3] = ["PLAIN", SCRAM[0], SCRAM[1]];

/// The settings that make `admin` the initial user.
fn with_admin(broker: Broker) -> Broker {
    let file = broker.home().join("password");
    fs::write(&file, format!("\u{feff}{}\r\n", password("admin"))).unwrap();
    broker.with(&[
        "sasl.scram.initial.user=admin",
        &format!("sasl.scram.initial.password.file={}", file.display()),
    ])
}

/// Not started. `admin` has each mechanism that takes a password, and `billing` has PLAIN.
fn broker() -> Broker {
    with_admin(Broker::new(2)).with(&[
        "listeners=CLIENTS://127.0.0.1:0",
        "listener.security.protocol.map=CLIENTS:SASL_PLAINTEXT",
        &format!("sasl.enabled.mechanisms={}", WITH_PASSWORDS.join(",")),
        &sasl::plain_users("clients", &["admin", "billing"]),
    ])
}

/// The error code of a login on a new connection.
fn attempt(address: SocketAddr, login: [&str; 3]) -> i16 {
    let answer = Client::connect(address).try_log_in(Some(2), login);
    answer.unwrap().error_code
}

#[test]
fn each_mechanism_opens_the_connection_to_large_requests_and_no_secret_is_shown() {
    let mut broker = broker().started();
    for (mechanism, version) in WITH_PASSWORDS.into_iter().zip([None, Some(0), Some(2)]) {
        let mut client = broker.client();
        let answer = client.try_log_in(version, [mechanism, "admin", &password("admin")]);
        assert_eq!(answer.unwrap().error_code, 0);
        let topic = client.create_topic(mechanism, 1, &[]);
        client.append(&topic, 0, &numbered(0..4, 64 * KIB));
        let described = client.call(&configs::describe(&[(4, "1")], &[]));
        assert!(!format!("{described:?}").contains("secret-of"));
        broker.await_log(&["login", "User:admin", mechanism]);
    }
    assert!(!broker.process().stderr().contains("secret-of"));
}

#[test]
fn a_refusal_is_late_and_the_same_whether_or_not_the_user_exists() {
    let delay = "connection.failed.authentication.delay.ms=200";
    let mut broker = broker().with(&[delay]).started();
    for mechanism in WITH_PASSWORDS {
        let [known, unknown] = ["admin", "nobody"].map(|user| {
            let (mut client, started) = (broker.client(), Instant::now());
            let answer = client.try_log_in(Some(2), [mechanism, user, "secret-of-none"]);
            assert!(started.elapsed() >= Duration::from_millis(190));
            client.assert_closed("a refusal");
            answer.unwrap()
        });
        assert_eq!((known.error_code, known), (REFUSED, unknown));
        broker.await_log(&["User:admin", mechanism, "wrong password"]);
        broker.await_log(&["User:nobody", mechanism, "unknown user"]);
    }
    assert!(!broker.process().stderr().contains("secret-of"));

    let salt_and_iterations = |broker: &Broker, user: &str| {
        let mut client = broker.client();
        client.call(&sasl::handshake(SCRAM[0]));
        let answer = client.call(&sasl::message(&format!("n,,n={user},r=x")));
        let challenge = String::from_utf8(answer.auth_bytes.into()).unwrap();
        challenge.split_once(',').unwrap().1.to_owned()
    };
    let [real, decoy, other] =
        ["admin", "nobody", "none"].map(|it| salt_and_iterations(&broker, it));
    assert!(
        real.len() == decoy.len() && decoy != other,
        "{real} {decoy} {other}"
    );
    broker.stop();
    broker.start();
    assert_eq!(salt_and_iterations(&broker, "nobody"), decoy);
}

#[test]
fn a_stranger_gets_only_small_frames_few_requests_and_little_time() {
    let mut broker = broker().started();
    let (mut silent, mut halfway) = (broker.client(), broker.client());
    halfway.call(&sasl::handshake("PLAIN"));

    let mut client = broker.client();
    // The head of a Produce request of 20,000 bytes.
    client.socket.write_all(&[0, 0, 0x4e, 0x20, 0, 0]).unwrap();
    client.assert_closed("a large frame");
    broker.await_log(&["declares 20000 bytes"]);

    let mut client = broker.client();
    client.send(&requests::metadata(&[]));
    client.assert_closed("Metadata");
    broker.await_log(&["SASL", "Metadata before a login"]);

    let mut client = broker.client();
    client.call(&sasl::handshake("PLAIN"));
    client.send(&requests::metadata(&[]));
    client.assert_closed("Metadata after the handshake");

    let mut client = broker.client();
    let answered = (0..10).take_while(|_| {
        let sent = client.try_send(0, &ApiVersionsRequest::default());
        sent.is_ok() && client.try_receive::<ApiVersionsRequest>().is_ok()
    });
    assert!((2..10).contains(&answered.count()));

    silent.assert_closed("silence");
    halfway.assert_closed("half a login");
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let setting = "listener.name.clients.plain.connections.max.reauth.ms=3000";
    let broker = broker().with(&[setting]).started();
    let [mut renewed, mut lapsed, mut other_user, mut other_mechanism] = [(); 4].map(|()| {
        let mut client = broker.client();
        let answer = client.try_log_in(Some(1), ["PLAIN", "admin", &password("admin")]);
        assert_eq!(answer.unwrap().session_lifetime_ms, 3000);
        client
    });
    let mut endless = broker.client();
    endless.log_in(SCRAM[0], "admin");

    let answer = other_user.try_log_in(Some(2), ["PLAIN", "billing", &password("billing")]);
    assert_eq!(answer.unwrap().error_code, REFUSED);
    other_user.assert_closed("another user's login");
    assert_ne!(
        other_mechanism.call(&sasl::handshake(SCRAM[0])).error_code,
        0
    );
    other_mechanism.assert_closed("another mechanism");

    thread::sleep(Duration::from_millis(3100));
    renewed.log_in("PLAIN", "admin");
    for client in [&mut renewed, &mut endless] {
        assert_eq!(client.call(&requests::metadata(&[])).brokers.len(), 1);
    }
    lapsed.send(&requests::metadata(&[]));
    lapsed.assert_closed("the session's end");
}

#[test]
fn a_setting_that_cannot_be_honoured_stops_the_start() {
    let jaas = "listener.name.clients.plain.sasl.jaas.config";
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    for (setting, cause) in [
        ("sasl.enabled.mechanisms=GSSAPI", "the mechanisms are"),
        ("sasl.enabled.mechanisms=", "the mechanisms are"),
        (
            "sasl.enabled.mechanisms=PLAIN",
            "no SASL listener has a SCRAM",
        ),
        ("sasl.enabled.mechanisms=SCRAM-SHA-256", "lacks plain"),
        (
            "sasl.enabled.mechanisms=OAUTHBEARER",
            "unsigned tokens are never accepted",
        ),
        (
            &format!("{jaas}={module} user_a=\"secret-of-a\""),
            "semicolon",
        ),
        (
            &format!("{jaas}={module} password=\"secret-of-a\";"),
            "PLAIN needs users",
        ),
        (
            "sasl.server.callback.handler.class=com.example.Ldap",
            "plugins",
        ),
        (
            "listener.security.protocol.map=CLIENTS:PLAINTEXT",
            "does not use SASL",
        ),
        ("sasl.scram.initial.password.file=absent", "No such file"),
        ("sasl.scram.initial.password.file=/dev/null", "on one line"),
        ("sasl.scram.initial.user=", "a user's name"),
    ] {
        let said = broker().with(&[setting]).refusal();
        assert!(
            said.contains(cause) && !said.contains("secret-of"),
            "{setting}: {said}"
        );
    }
}
