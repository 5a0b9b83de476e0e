//! Unmodified client libraries over TLS.

use std::process::Command;

use super::secured;
use crate::clients::Library;
use crate::support::START_MS;
use crate::support::certs::{Authority, Identity};
use crate::support::process::{Process, run};
use crate::support::wait_until;

const RECORDS: usize = 40;

fn with_and_without_a_certificate(library: Library) {
    let authority = Authority::new("issuer");
    let settings = [
        "listeners=SSL://127.0.0.1:0,MUTUAL://127.0.0.1:0",
        "listener.security.protocol.map=MUTUAL:SSL",
        "listener.name.mutual.ssl.client.auth=required",
    ];
    let mut broker = secured(&authority, &settings).started();
    let (open, mutual) = (broker.address(), super::address_of(&mut broker, "MUTUAL"));
    let topic = authority
        .connect(open, None)
        .create_topic("default", 1, &[]);
    let driver = |identity: Option<&Identity>| -> Command {
        let mut driver = library.at(&identity.map_or(open, |_| mutual).to_string());
        driver.env("TLS_AUTHORITY", authority.pem_file());
        driver.envs(identity.map(|it| ("TLS_IDENTITY", it.pem_file())));
        driver
    };
    let line = |size: usize| format!("0 {} null x{}\n", *START_MS, "5a".repeat(size * 1000));
    let records = authority.write("txt", &(0..RECORDS).map(line).collect::<String>());

    let expired = authority.issue_expired("CN=orders-service");
    let refused = Process::spawn(
        driver(Some(&expired))
            .arg("produce")
            .arg(&records)
            .arg("default"),
    );
    broker.await_log(&["has expired"]);
    drop(refused);

    let user = authority.issue("CN=orders-service,O=shop");
    run(driver(Some(&user))
        .arg("produce")
        .arg(&records)
        .arg("default"));
    broker.await_log(&["CN=orders-service,O=shop"]);
    let stored = authority.connect(open, None).records(&topic, 0);
    assert_eq!(stored.len(), RECORDS);
    let mut reader = Process::spawn(driver(None).args(["read", "1", "default"]));
    wait_until("the records", || {
        reader.assert_running();
        reader.stdout().lines().count() >= RECORDS
    });
    reader.stop();
    let read = library.records_in(&reader.stdout());
    assert!(read.into_values().eq([stored]));
}

#[test]
fn java() {
    with_and_without_a_certificate(Library::Java);
}

#[test]
fn librdkafka() {
    with_and_without_a_certificate(Library::ConfluentKafka);
}

#[test]
fn franz_go() {
    with_and_without_a_certificate(Library::FranzGo);
}
