//! A cluster whose brokers use TLS between them.

use std::io::{Read, Write};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::ExtendedKeyUsagePurpose::ServerAuth;

use super::{bench, secured};
use crate::support::batch::numbered;
use crate::support::broker::Broker;
use crate::support::certs::Authority;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::port::Port;
use crate::support::process::run;
use crate::support::{KIB, requests, wait_until};

/// The harness has the plaintext listener.
fn cluster(authority: &Authority) -> Cluster {
    let mut cluster = Cluster::new(&[2, 1, 1]).with(&[
        "listeners=PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0",
        "security.inter.broker.protocol=SSL",
    ]);
    for id in cluster.ids() {
        (authority.broker_settings().iter()).for_each(|setting| cluster[id].set(setting));
    }
    cluster.started()
}

#[test]
fn records_are_replicated_and_survive_the_controller() {
    let authority = Authority::new("issuer");
    let mut cluster = cluster(&authority);
    cluster[1].await_log(&[", with TLS"]);
    let topic = cluster.create_topic("orders", &[&[1, 2, 3]], &[]);
    let records = [numbered(0..50, 100), numbered(50..60, 300 * KIB)].concat();
    (cluster.leader(&topic, 0)).append_in_batches(&topic, 0, &records, 2);
    let address = super::address_of(&mut cluster[2], "SSL");
    let properties = authority.client_properties(None) + &format!("bootstrap.servers={address}");
    let load = "end-to-end --records 5000 --replication-factor 3";
    run(&mut bench(&authority, &properties, load));

    cluster[1].kill();
    cluster.await_isr("orders", &[2, 3]);
    cluster.await_leaders("orders");
    cluster.assert_records(&topic, 0, &records);
    cluster.start(1);
    cluster.await_in_sync("orders");
    cluster.stop_and_compare_replicas(&["orders"]);
}

#[test]
fn a_peer_needs_both_a_certificate_and_the_clusters_secret() {
    let (authority, stranger) = (Authority::new("issuer"), Authority::new("stranger"));
    let mut cluster = cluster(&authority);
    let address = cluster.replication_address(2);
    let id = cluster.zookeeper.get("/cluster").unwrap().0["cluster_id"].clone();
    let id = BASE64_URL_SAFE_NO_PAD.decode(id.as_str().unwrap()).unwrap();
    // Broker 1 greets broker 2 as its controller, with a proof of zeros.
    let ids = [&id[..], &[0, 0, 0, 1, 0, 0, 0, 2]].concat();
    let greeting = [&b"TLRC\0\x01"[..], &ids, &[0; 11 + 16 + 32]].concat();
    let (foreign, user) = (stranger.issue("CN=broker"), authority.issue("CN=user"));
    for (mut peer, cause) in [
        (Client::connect(address), "does not speak TLS"),
        (
            authority.connect(address, None),
            "a client certificate is required",
        ),
        (
            authority.connect(address, Some(&foreign)),
            "no issuer in the trust store",
        ),
        (
            authority.connect(address, Some(&user)),
            "does not have this cluster's secret",
        ),
    ] {
        let _ = peer.write_all(&greeting);
        let _ = peer.read_to_end(&mut Vec::new());
        cluster[2].await_log(&[cause]);
    }

    // A broker that has the secret, and no TLS, is not let in either.
    let plain = cluster.add(Broker::new(1));
    cluster[plain].start();
    cluster[plain].await_log(&["only one side uses TLS"]);
    cluster[plain].kill();
    wait_until("three brokers", || {
        cluster
            .client()
            .call(&requests::metadata(&[]))
            .brokers
            .len()
            == 3
    });
}

#[test]
fn a_certificate_that_other_brokers_would_refuse_stops_the_start() {
    let (authority, stranger) = (Authority::new("issuer"), Authority::new("stranger"));
    for (identity, cause) in [
        (stranger.issue("CN=broker"), "no issuer in the trust store"),
        (
            authority.issue_with("CN=broker", |it| it.subject_alt_names.clear()),
            "not valid for name",
        ),
        (
            authority.issue_with("CN=broker", |it| it.extended_key_usages = vec![ServerAuth]),
            "usage",
        ),
    ] {
        let zookeeper = Port::reserve();
        let settings = [
            &format!("ssl.keystore.location={}", identity.pem_file().display()),
            &format!("zookeeper.connect={}", zookeeper.address()),
            "replication.listener=127.0.0.1:0",
        ];
        let said = secured(&authority, &settings).refusal();
        assert!(
            said.contains("other brokers would refuse") && said.contains(cause),
            "{said}"
        );
    }
}
