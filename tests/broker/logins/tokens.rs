//! OAUTHBEARER: where the keys come from, their rotation, and tokens that end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{REFUSED, attempt};
use crate::support::broker::Broker;
use crate::support::certs::Authority;
use crate::support::issuer::{Issuer, Key};
use crate::support::{requests, wait_until};

/// Not started.
fn trusting(issuer: &Issuer) -> Broker {
    let broker = Broker::new(2).with(&[
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms=OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms=200",
        "connection.failed.authentication.delay.ms=0",
    ]);
    broker.with(&issuer.settings().each_ref().map(String::as_str))
}

fn present(broker: &Broker, token: &str) -> i16 {
    attempt(broker.address(), ["OAUTHBEARER", "", token])
}

#[test]
fn a_new_key_works_at_once_and_bad_tokens_neither_pass_nor_flood_the_issuer() {
    let issuer = Issuer::start();
    let mut broker = trusting(&issuer).started();
    let old = issuer.token("orders-service", 3600);
    assert_eq!(present(&broker, &old), 0);
    broker.await_log(&["User:orders-service", "OAUTHBEARER"]);
    *issuer.state.key.lock().unwrap() = Key::new("second");
    assert_eq!(present(&broker, &issuer.token("orders-service", 3600)), 0);

    for (token, reason) in [
        (old.clone(), "not among the issuer's"),
        (issuer.token("admin", -60), "has expired"),
        (Key::new("second").token("admin", 60), "signature is wrong"),
        // Kafka's unsecured kind: `{"alg":"none"}`, and `{"sub":"admin","exp":9999999999}`.
        (
            "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhZG1pbiIsImV4cCI6OTk5OTk5OTk5OX0.".into(),
            "algorithm",
        ),
    ] {
        assert_eq!(present(&broker, &token), REFUSED, "{reason}");
        broker.await_log(&["OAUTHBEARER", reason]);
    }
    for _ in 0..20 {
        assert_eq!(present(&broker, &old), REFUSED);
    }
    assert!(issuer.state.key_requests.load(SeqCst) < 10);
    assert!(!broker.process().stderr().contains("eyJ"));
}

#[test]
fn keys_are_needed_at_the_start_kept_while_the_issuer_is_down_and_dropped_when_withdrawn() {
    let issuer = Issuer::start();
    let mut broker = trusting(&issuer).with(&["sasl.oauthbearer.jwks.endpoint.refresh.ms=100"]);
    issuer.state.is_down.store(true, SeqCst);
    assert!(broker.refusal().contains("503"));
    issuer.state.is_down.store(false, SeqCst);
    broker.start();

    let token = issuer.token("orders-service", 3600);
    issuer.state.is_down.store(true, SeqCst);
    broker.await_log(&["the last keys stay in use"]);
    assert_eq!(present(&broker, &token), 0);
    *issuer.state.key.lock().unwrap() = Key::new("second");
    issuer.state.is_down.store(false, SeqCst);
    wait_until("the key to be dropped", || {
        present(&broker, &token) == REFUSED
    });
}

#[test]
fn a_session_ends_with_its_token_and_keys_may_be_in_a_file() {
    let (issuer, key) = (Issuer::start(), Key::new("own"));
    let mut broker = trusting(&issuer);
    let file = broker.home().join("keys.json");
    fs::write(&file, format!("\u{feff}{}\r\n", key.jwks())).unwrap();
    broker.set(&format!(
        "listener.name.sasl_plaintext.oauthbearer.sasl.oauthbearer.jwks.endpoint.url=file://{}",
        file.display()
    ));
    broker.start();
    assert_eq!(present(&broker, &issuer.token("admin", 60)), REFUSED);

    let mut clients = [broker.client(), broker.client()];
    let lifetimes = clients.each_mut().map(|client| {
        let answer = client.try_log_in(Some(2), ["OAUTHBEARER", "", &key.token("admin", 4)]);
        answer.unwrap().session_lifetime_ms as u64
    });
    assert!(
        lifetimes.iter().all(|ms| (1..=4000).contains(ms)),
        "{lifetimes:?}"
    );
    let [mut renewed, mut lapsed] = clients;
    let answer = renewed.try_log_in(Some(2), ["OAUTHBEARER", "", &key.token("admin", 600)]);
    assert_eq!(answer.unwrap().error_code, 0);
    thread::sleep(Duration::from_millis(lifetimes[1] + 100));
    renewed.call(&requests::metadata(&[]));
    lapsed.send(&requests::metadata(&[]));
    lapsed.assert_closed("the token's end");
}

#[test]
fn keys_come_over_https_only_from_an_issuer_that_is_trusted() {
    let (authority, other) = (Authority::new("issuers"), Authority::new("others"));
    let identity = authority.issue("CN=issuer");
    let key = PrivateKeyDer::from_pem_file(identity.pem_file()).unwrap();
    let server = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.certificate()], key);
    let server = Arc::new(server.unwrap());
    let issuer = Issuer::behind("https", move |socket| {
        StreamOwned::new(ServerConnection::new(server.clone()).unwrap(), socket)
    });
    let with_option = |key: &str, authority: &Authority| {
        trusting(&issuer).with(&[&format!(
            "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
             required ssl.{key}.location=\"{}\";",
            authority.pem_file().display()
        )])
    };
    for broker in [trusting(&issuer), with_option("truststore", &other)] {
        let said = broker.refusal();
        assert!(said.contains("certificate"), "{said}");
    }
    assert!(
        with_option("keystore", &authority)
            .refusal()
            .contains("ssl option")
    );
    let broker = with_option("truststore", &authority).started();
    assert_eq!(present(&broker, &issuer.token("admin", 60)), 0);
}
