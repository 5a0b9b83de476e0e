use std::sync::Arc;

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::{Keys, Sealer, Session, names};
use crate::config::{Config, TlsConfig, TlsRole};

fn keys(version: &str) -> Arc<Keys> {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let config = Config::with(&[
        "listeners=SSL://localhost:1",
        &format!("ssl.enabled.protocols={version}"),
        &format!("ssl.keystore.key={}", own.signing_key.serialize_pem()),
        &format!("ssl.keystore.certificate.chain={}", own.cert.pem()),
        &format!("ssl.truststore.certificates={}", own.cert.pem()),
    ]);
    let config = TlsConfig {
        role: TlsRole::Peer {
            host: "localhost".into(),
        },
        ..config.listeners[0].tls.clone().unwrap()
    };
    Keys::load(&config).unwrap()
}

/// Both ends, after their handshake.
fn pair(version: &str) -> (Session, Session) {
    let keys = keys(version);
    let mut ends = [keys.connect("localhost").unwrap(), keys.accept().unwrap()];
    for from in [0, 1, 0, 1] {
        let flight = ends[from].take_owed();
        ends[1 - from].records.extend_from_slice(&flight);
        ends[1 - from].shake().unwrap();
    }
    ends.into()
}

#[test]
fn plaintext_arrives_whole_however_it_is_cut() {
    for (seed, version) in (0..12).zip(["TLSv1.2", "TLSv1.3"].into_iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut size = move || 1 + rng.usize(..40_000) / rng.usize(1..100).pow(rng.u32(..3));
        let ((mut client, mut server), mut sealer) = (pair(version), Sealer::default());
        let mut sent = Vec::new();
        for part in 0..20 {
            let part = vec![part; size()];
            sealer.push(&mut client, &part).unwrap();
            sent.extend(part);
        }
        sealer.finish(&mut client).unwrap();
        let (mut records, mut received) = (sealer.records(), Vec::new());
        while let Some(arrived @ [_, ..]) = records.split_off(..size().min(records.len())) {
            server.records.extend_from_slice(arrived);
            let mut take = |plain: &[u8]| {
                let count = size().min(plain.len());
                received.extend_from_slice(&plain[..count]);
                count
            };
            while server.open(&mut take).unwrap() {}
        }
        assert!(received == sent, "seed {seed}");
        server.records.extend_from_slice(&client.close());
        let goodbye = server.open(|_| 0).unwrap_err();
        assert_eq!(goodbye.kind(), std::io::ErrorKind::UnexpectedEof);
    }
}

#[test]
fn a_session_that_has_seen_a_damaged_record_does_nothing_more() {
    for at in [0, 4, 5, 20] {
        let ((mut client, mut server), mut sealer) = (pair("TLSv1.3"), Sealer::default());
        sealer.push(&mut client, &[1; 9000]).unwrap();
        server.records.extend_from_slice(sealer.records());
        server.records.extend_from_slice(&[0; 256]);
        server.records[at] ^= 0x40;
        for _ in 0..2 {
            server
                .open(|_| unreachable!("nothing is decrypted"))
                .unwrap_err();
            sealer.push(&mut server, &[1; 9000]).unwrap_err();
        }
    }
}

#[test]
fn a_subject_is_written_as_java_writes_it() {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    let subject = &mut parameters.distinguished_name;
    subject.push(DnType::CountryName, "SE");
    subject.push(DnType::OrganizationName, "Shop, Inc. #1");
    subject.push(DnType::from_oid(&[2, 5, 4, 5]), "7");
    subject.push(DnType::CommonName, " größe=a+b ");
    let certificate = parameters
        .self_signed(&KeyPair::generate().unwrap())
        .unwrap();
    assert_eq!(
        names::subject(certificate.der()).unwrap(),
        r"CN=\ größe\=a\+b\ ,2.5.4.5=#0c0137,O=Shop\, Inc. \#1,C=SE"
    );
}

#[test]
fn half_a_message_after_the_handshake_is_an_error_and_no_panic() {
    let keys = keys("TLSv1.3");
    let mut config = (*keys.server()).clone();
    config.session_storage = rustls::server::ServerSessionMemoryCache::new(4);
    (config.send_tls13_tickets, config.max_fragment_size) = (1, Some(32));
    let mut client = keys.connect("localhost").unwrap();
    let mut server = Session::accept(config.into()).unwrap();
    while server.is_handshaking() {
        client.records.extend_from_slice(&server.take_owed());
        client.shake().unwrap();
        server.records.extend_from_slice(&client.take_owed());
        server.shake().unwrap();
    }
    client.records.extend_from_slice(&server.take_owed()[..60]);
    let error = client.open(|_| 0).unwrap_err();
    assert!(error.to_string().contains("fragmented"), "{error}");
    Sealer::default().push(&mut client, &[1; 9000]).unwrap_err();
}
