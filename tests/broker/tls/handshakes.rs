//! Who gets through a handshake, and under what name.

use std::io::{Read, Write};

use super::{ask, secured};
use crate::support::certs::Authority;
use crate::support::client::{Client, is_closed};
use crate::support::process::{Process, tool};
use crate::support::requests;

#[test]
fn a_client_needs_a_trusted_certificate_that_is_in_date() {
    let (authority, stranger) = (Authority::new("issuer"), Authority::new("stranger"));
    let impostor = Authority::new("issuer");
    for mode in ["required", "requested"] {
        let mut broker = secured(&authority, &[&format!("ssl.client.auth={mode}")]).started();
        let address = broker.address();
        ask(authority.connect(address, Some(&authority.issue("CN=user")))).unwrap();
        assert_eq!(
            ask(authority.connect(address, None)).is_ok(),
            mode == "requested"
        );
        for (identity, alert, cause) in [
            (
                stranger.issue("CN=user"),
                "UnknownCA",
                "no issuer in the trust store",
            ),
            (
                impostor.issue("CN=user"),
                "DecryptError",
                "no issuer in the trust store",
            ),
            (
                authority.issue_expired("CN=user"),
                "CertificateExpired",
                "has expired",
            ),
        ] {
            let error = ask(authority.connect(address, Some(&identity))).unwrap_err();
            assert!(error.to_string().contains(alert), "{error}");
            broker.await_log(&[cause]);
        }
    }
}

#[test]
fn the_rules_turn_a_subject_into_the_principal_that_is_authorized() {
    let authority = Authority::new("issuer");
    let settings = [
        "ssl.client.auth=requested",
        "ssl.principal.mapping.rules=RULE:^CN=(.*?),OU=Ops$/$1/L,RULE:(CN=.*,O=shop)/$1/",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin;User:CN=orders-service,O=shop",
    ];
    let mut broker = secured(&authority, &settings).started();
    let may_create = |subject: Option<&str>, topic: &str| {
        let identity = subject.map(|subject| authority.issue(subject));
        let request = requests::create_topics(vec![requests::creatable(topic, 1, &[])]);
        let answer = authority
            .connect(broker.address(), identity.as_ref())
            .try_call(&request);
        answer.ok().map(|answer| answer.topics[0].error_code == 0)
    };
    assert_eq!(may_create(Some("CN=Admin,OU=Ops"), "a"), Some(true));
    assert_eq!(
        may_create(Some("CN=orders-service,O=shop"), "b"),
        Some(true)
    );
    assert_eq!(may_create(Some("CN=admin,O=shop"), "c"), Some(false));
    assert_eq!(may_create(None, "d"), Some(false));
    assert_eq!(may_create(Some("CN=admin"), "e"), None);
    broker.await_log(&["none of ssl.principal.mapping.rules fits"]);
}

#[test]
fn only_the_enabled_versions_and_cipher_suites_are_spoken() {
    let authority = Authority::new("issuer");
    let settings = [
        "ssl.enabled.protocols=TLSv1.2",
        "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    ];
    let narrow = secured(&authority, &settings).started();
    let wide = secured(&authority, &[]).started();
    for (broker, options, suite) in [
        (&narrow, "-brief", "ECDHE-ECDSA-CHACHA20-POLY1305"),
        (&narrow, "-tls1_3", "(NONE)"),
        (&narrow, "-cipher AESGCM", "(NONE)"),
        (&wide, "-tls1_3", "TLS_AES_128_GCM_SHA256"),
        (&wide, "-tls1_2", "ECDHE-ECDSA-AES128-GCM-SHA256"),
    ] {
        let mut openssl = tool("openssl");
        openssl.args(["s_client", "-connect", &broker.address().to_string()]);
        let mut run = Process::spawn(openssl.args(options.split(' ')));
        run.wait();
        let said = run.stdout() + &run.stderr();
        assert!(said.contains(suite), "{options}: {said}");
    }
}

#[test]
fn plaintext_silence_and_an_endless_handshake_are_closed() {
    let authority = Authority::new("issuer");
    let mut broker = secured(&authority, &["socket.request.max.ms=3000"]).started();
    let mut silent = broker.client();
    ask(broker.client()).unwrap_err();
    broker.await_log(&["does not speak TLS"]);

    // A ClientHello that declares 60,000 bytes, and comes a byte in each record.
    let hello = [&[1, 0, 0xea, 0x60][..], &[0; 20_000]].concat();
    let records: Vec<u8> = hello
        .iter()
        .flat_map(|&byte| [22, 3, 1, 0, 1, byte])
        .collect();
    let mut endless = broker.client();
    let _ = endless.socket.write_all(&records);
    broker.await_log(&["the handshake is longer than"]);
    silent.assert_closed("silence");
    broker.await_log(&["the handshake took more than"]);
    ask(authority.connect(broker.address(), None)).unwrap();
}

#[test]
fn a_damaged_or_unfinished_record_ends_its_connection() {
    let authority = Authority::new("issuer");
    let mut broker = secured(&authority, &["socket.request.max.ms=2000"]).started();
    let spoil = |bytes: &[u8]| {
        let mut client: Client = authority.connect(broker.address(), None);
        client.call(&requests::metadata(&[]));
        client.socket.write_all(bytes).unwrap();
        let ended = client.socket.read_to_end(&mut Vec::new());
        assert!(ended.as_ref().err().is_none_or(is_closed), "{ended:?}");
    };
    spoil(&[&[23, 3, 3, 0, 40][..], &[7; 40]].concat());
    spoil(&[23, 3, 3, 0xff, 0xff]);
    spoil(&[23, 3, 3, 0, 40, 7]);
    broker.await_log(&["a request has been unfinished"]);
}
