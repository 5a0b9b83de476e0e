//! Listeners, TLS and the limits on connections.

mod between_brokers;
mod clients;
mod handshakes;
mod listeners;
mod stores;
mod zookeeper;

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::Command;

use kafka_protocol::messages::{MetadataRequest, ProduceRequest};

use crate::support::batch::{Batch, assert_same_records, numbered};
use crate::support::broker::{Broker, TAILRACE};
use crate::support::certs::Authority;
use crate::support::client::{Client, frame, newest};
use crate::support::process::{Process, command};
use crate::support::{KIB, MIB, files, requests, wait_until};

/// Not started yet. Its one listener uses TLS.
fn secured(authority: &Authority, settings: &[&str]) -> Broker {
    let mut broker = Broker::new(2).with(&["listeners=SSL://127.0.0.1:0"]);
    (authority.broker_settings().iter()).for_each(|setting| broker.set(setting));
    broker.with(settings)
}

fn ask(mut client: Client) -> io::Result<()> {
    client.try_call(&requests::metadata(&[])).map(drop)
}

/// Where a running broker has this listener.
fn address_of(broker: &mut Broker, listener: &str) -> SocketAddr {
    let log = broker.process().stderr();
    let before = log.split_once(&format!(" ({listener})")).unwrap().0;
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

/// `tailrace bench`, with a file of these properties.
fn bench(authority: &Authority, properties: &str, arguments: &str) -> Command {
    let mut bench = command(TAILRACE);
    bench.arg("bench").args(arguments.split(' '));
    let file = authority.write("properties", properties);
    bench.arg("--command-config").arg(file);
    bench
}

#[track_caller]
fn failure_of(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert!(matches!(process.wait().code(), Some(1 | 2)));
    process.stderr()
}

#[test]
fn records_of_every_size_come_back_from_memory_the_page_cache_and_the_disk() {
    let authority = Authority::new("issuer");
    // Small buffers leave responses half sent, and little memory makes large frames wait for it.
    let settings = [
        "socket.send.buffer.bytes=16384",
        "shard.memory.bytes=1048576",
        "socket.request.max.bytes=1048576",
    ];
    let mut broker = secured(&authority, &settings).started();
    let mut client = authority.connect(broker.address(), None);
    let topic = client.create_topic("sizes", 1, &[]);
    let sizes = [0, 1, 500, 8 * KIB, 40 * KIB, 300 * KIB, MIB - 4 * KIB];
    let around_a_record = (16 * KIB - 160..16 * KIB).step_by(3);
    let mut sent = Vec::new();
    for (offset, size) in (0..).zip(sizes.into_iter().chain(around_a_record)) {
        sent.extend(numbered(offset..offset + 1, size));
    }
    // All are on their way before any is answered, and TLS records cut across them.
    let requests = sent
        .chunks(1)
        .map(|one| requests::produce(&topic, [(0, Batch::of(one).encode())]));
    let frames: Vec<_> = requests
        .map(|it| frame(newest::<ProduceRequest>(), &it))
        .collect();
    client.write_all(&frames.concat()).unwrap();
    for _ in &frames {
        client.read_frame().unwrap();
    }
    assert_same_records(&client.records(&topic, 0), &sent, "in memory");

    broker.stop();
    broker.start();
    let mut client = authority.connect(broker.address(), None);
    assert_same_records(&client.records(&topic, 0), &sent, "in the page cache");
    files::uncache(&broker.segments("sizes", 0)[0]);
    assert_same_records(&client.records(&topic, 0), &sent, "on the disk");
}

#[test]
fn a_request_may_come_one_byte_in_each_record() {
    let authority = Authority::new("issuer");
    let broker = secured(&authority, &[]).started();
    let mut client = authority.connect(broker.address(), None);
    for byte in frame(
        newest::<MetadataRequest>(),
        &requests::metadata(&["absent"]),
    ) {
        client.write_all(&[byte]).unwrap();
    }
    assert!(
        client
            .read_frame()
            .unwrap()
            .windows(6)
            .any(|it| it == b"absent")
    );
}

/// Java's client does this after every 128 GiB.
#[test]
fn a_client_may_renew_the_keys_of_its_connection() {
    let authority = Authority::new("issuer");
    let broker = secured(&authority, &[]).started();
    let mut client = authority.connect(broker.address(), None);
    let topic = client.create_topic("renewed", 1, &[]);
    let records = numbered(0..50, 20 * KIB);
    for one in records.chunks(1) {
        client.tls.as_mut().unwrap().refresh_traffic_keys().unwrap();
        client.append(&topic, 0, one);
    }
    assert_same_records(&client.records(&topic, 0), &records, "renewed");
}

#[test]
fn an_idle_connection_keeps_nothing_of_its_large_requests() {
    const CONNECTIONS: usize = 150;
    let authority = Authority::new("issuer");
    let broker = secured(&authority, &[]).started();
    let connect = || authority.connect(broker.address(), None);
    let topic = connect().create_topic("large", 1, &[]);
    let batch = Batch::numbered(0..1, 400 * KIB);
    let used = |_| {
        let mut client = connect();
        assert_eq!(client.produce(&topic, 0, &batch).error_code, 0);
        assert_eq!(client.fetch(&topic, 0, 0).error_code, 0);
        client
    };
    let _first: Vec<Client> = (0..10).map(used).collect();
    let before = broker.peak_rss();
    let _idle: Vec<Client> = (0..CONNECTIONS).map(used).collect();
    let each = (broker.peak_rss() - before) / CONNECTIONS;
    assert!(each < 150 * KIB, "{each} bytes for each");
}

#[test]
fn changed_files_apply_to_new_connections_and_bad_ones_do_not() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let keystore = old.issue("CN=broker").pem_file().to_owned();
    let truststore = old.write("pem", &fs::read_to_string(old.pem_file()).unwrap());
    let settings = [
        &format!("ssl.keystore.location={}", keystore.display()),
        &format!("ssl.truststore.location={}", truststore.display()),
        "ssl.client.auth=required",
    ];
    let mut broker = secured(&old, &settings).started();
    let (address, users) = (broker.address(), [old.issue("CN=a"), new.issue("CN=b")]);
    let mut open = old.connect(address, Some(&users[0]));
    open.call(&requests::metadata(&[]));

    let whole = fs::read_to_string(new.issue("CN=broker").pem_file()).unwrap();
    let expired = fs::read_to_string(new.issue_expired("CN=broker").pem_file()).unwrap();
    for (text, cause) in [(&whole[..100], "no END line"), (&expired, "has expired")] {
        fs::rename(old.write("pem", text), &keystore).unwrap();
        broker.await_log(&[cause]);
        ask(old.connect(address, Some(&users[0]))).unwrap();
    }
    broker.await_log(&["listener SSL keeps its old certificates"]);

    fs::write(&keystore, &whole).unwrap();
    wait_until("the new certificate", || {
        ask(new.connect(address, Some(&users[0]))).is_ok()
    });
    fs::copy(new.pem_file(), &truststore).unwrap();
    wait_until("the new trust", || {
        ask(new.connect(address, Some(&users[1]))).is_ok()
    });
    ask(new.connect(address, Some(&users[0]))).unwrap_err();
    open.call(&requests::metadata(&[]));
}

#[test]
fn the_load_generator_reads_a_properties_file_and_checks_the_broker() {
    let (authority, stranger) = (Authority::new("issuer"), Authority::new("stranger"));
    let elsewhere = authority.issue_with("CN=localhost", |it| {
        it.subject_alt_names = vec![rcgen::SanType::DnsName("elsewhere".try_into().unwrap())];
    });
    let keystore = format!("ssl.keystore.location={}", elsewhere.pem_file().display());
    let broker = secured(&authority, &[&keystore, "ssl.client.auth=required"]).started();
    let user = authority.issue("CN=bench");
    let servers = format!("bootstrap.servers={}\nacks=all\n", broker.address());
    let unchecked = servers.clone() + "ssl.endpoint.identification.algorithm=\n";

    let load = "end-to-end --records 20000 --producers 2 --json";
    for version in ["TLSv1.2", "TLSv1.3"] {
        let own = authority.client_properties(Some(&user));
        let properties = format!("{unchecked}{own}ssl.enabled.protocols={version}");
        let mut run = Process::spawn(&mut bench(&authority, &properties, load));
        run.succeed();
        assert!(
            run.stdout().contains(r#""records":20000"#),
            "{}",
            run.stdout()
        );
    }
    for (properties, cause) in [
        (
            servers.clone() + &authority.client_properties(Some(&user)),
            "not valid for name",
        ),
        (
            unchecked.clone() + &stranger.client_properties(Some(&user)),
            "no issuer in the trust store",
        ),
        (
            unchecked + &authority.client_properties(None),
            "CertificateRequired",
        ),
        (servers, "security.protocol=SSL"),
    ] {
        let said = failure_of(&mut bench(&authority, &properties, load));
        assert!(said.contains(cause), "{cause}: {said}");
    }
}
