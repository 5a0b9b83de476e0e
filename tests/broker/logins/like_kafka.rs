//! The same logins, good and bad, go to a SASL listener of Apache Kafka and to one of Tailrace.

use std::io;
use std::net::SocketAddr;

use kafka_protocol::messages::*;

use super::{WITH_PASSWORDS, attempt};
use crate::support::broker::Broker;
use crate::support::client::{Client, is_closed};
use crate::support::port::Port;
use crate::support::process::{Process, java};
use crate::support::sasl::{self, SCRAM, password};
use crate::support::{files, kafka, requests, wait_until};

fn outcome<T>(answer: io::Result<T>, show: impl Fn(T) -> String) -> String {
    assert!(answer.as_ref().err().is_none_or(is_closed));
    answer.map_or("closed".into(), show)
}

fn transcript(open: SocketAddr, locked: SocketAddr) -> Vec<String> {
    Client::connect(open).add_user("admin");
    let right = password("admin");
    wait_until("the user", || {
        attempt(locked, [SCRAM[1], "admin", &right]) == 0
    });
    let of_login = |answer: SaslAuthenticateResponse| {
        let (code, ms) = (answer.error_code, answer.session_lifetime_ms);
        format!("error {code}, {} bytes, {ms} ms", answer.auth_bytes.len())
    };
    let of_handshake = |mut answer: SaslHandshakeResponse| {
        answer.mechanisms.sort();
        format!("{answer:?}")
    };
    let mut lines = Vec::new();
    let mut note = |case: String, act: &dyn Fn(&mut Client) -> String| {
        let mut client = Client::connect(locked);
        let first = act(&mut client);
        let then = outcome(client.try_call(&requests::metadata(&[])), |answer| {
            format!("served, error {}", answer.error_code)
        });
        lines.push(format!("{case}: {first}; then {then}"));
    };
    for mechanism in WITH_PASSWORDS {
        for version in [None, Some(0), Some(1), Some(2)] {
            for (user, secret) in [("admin", &*right), ("admin", "wrong"), ("nobody", "wrong")] {
                note(
                    format!("{mechanism} {version:?} {user} {secret}"),
                    &|client| {
                        outcome(
                            client.try_log_in(version, [mechanism, user, secret]),
                            of_login,
                        )
                    },
                );
            }
        }
        for text in [
            "",
            "nonsense",
            &format!("billing\0admin\0{right}"),
            "n,a=billing,n=admin,r=x",
        ] {
            note(format!("{mechanism} {text:?}"), &|client| {
                client.call(&sasl::handshake(mechanism));
                outcome(client.try_call(&sasl::message(text)), of_login)
            });
        }
        note(format!("{mechanism} twice"), &|client| {
            client.log_in(mechanism, "admin");
            outcome(
                client.try_log_in(Some(2), [mechanism, "admin", &right]),
                of_login,
            )
        });
        note(format!("a message after {mechanism}"), &|client| {
            client.log_in(mechanism, "admin");
            outcome(client.try_call(&sasl::message("more")), of_login)
        });
    }
    for (version, mechanism) in [(0, "GSSAPI"), (1, "GSSAPI"), (1, "plain"), (1, "")] {
        note(format!("handshake {version} {mechanism}"), &|client| {
            of_handshake(client.call_at(version, &sasl::handshake(mechanism)))
        });
    }
    note("no handshake".into(), &|client| {
        outcome(client.try_call(&sasl::message("")), of_login)
    });
    note("versions first".into(), &|client| {
        assert_eq!(
            client.call_at(0, &ApiVersionsRequest::default()).error_code,
            0
        );
        let offered = of_handshake(client.call(&sasl::handshake("PLAIN")));
        offered + &of_login(client.call(&sasl::message(&format!("admin\0admin\0{right}"))))
    });
    lines
}

#[test]
fn a_sasl_listener_answers_as_kafkas() {
    let (home, ports) = (files::scratch(), [(); 5].map(|()| Port::reserve()));
    let [open, locked, controller, our_open, our_locked] = ports.each_ref().map(Port::address);
    let scram =
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let common = [
        format!("sasl.enabled.mechanisms={}", WITH_PASSWORDS.join(",")),
        sasl::plain_users("sasl_plaintext", &["admin", "billing"]),
        format!("listener.name.sasl_plaintext.scram-sha-256.{scram}"),
        format!("listener.name.sasl_plaintext.scram-sha-512.{scram}"),
        "listener.name.sasl_plaintext.plain.connections.max.reauth.ms=600000".into(),
        "connection.failed.authentication.delay.ms=0".into(),
    ];
    let own = [
        format!("listeners=PLAINTEXT://{open},SASL_PLAINTEXT://{locked},CONTROLLER://{controller}"),
        format!("controller.quorum.voters=1@{controller}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
    ];
    let (file, _) = kafka::format(&home.path().join("data"), &[&common[..], &own].concat());
    let mut kafka = Process::spawn(java("kafka.Kafka").arg(file));
    let listeners = format!("listeners=PLAINTEXT://{our_open},SASL_PLAINTEXT://{our_locked}");
    let broker = Broker::new(2).with(&common.each_ref().map(String::as_str));
    let _broker = broker.with(&[&listeners]).started();
    wait_until("Kafka to serve", || {
        kafka.assert_running();
        [open, locked]
            .iter()
            .all(|at| Client::try_connect(*at).is_ok())
    });
    let pairs = transcript(open, locked)
        .into_iter()
        .zip(transcript(our_open, our_locked));
    let differing: Vec<_> = pairs.filter(|(theirs, ours)| theirs != ours).collect();
    assert!(differing.is_empty(), "Kafka's, and ours: {differing:#?}");
}
