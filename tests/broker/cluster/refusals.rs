//! Starts and peers that must be refused, with the cause named and no data touched.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::writer::Writer;
use crate::starts::assert_refused;
use crate::support::broker::Broker;
use crate::support::client::{Client, frame, is_closed};
use crate::support::cluster::Cluster;
use crate::support::port::Port;
use crate::support::process::{command, run};
use crate::support::{files, requests, wait_until};

/// Not one of a [`Cluster`]'s own brokers.
fn outsider(id: i32, zookeeper: &str) -> Broker {
    let id = format!("node.id={id}");
    Broker::new(1).with(&[&id, zookeeper, "replication.listener=127.0.0.1:0"])
}

fn cluster_id(broker: &Broker) -> String {
    let answer = broker.client().call(&requests::metadata(&[]));
    answer.cluster_id.unwrap().to_string()
}

fn copy(from: &Path, to: &Path) {
    run(command("cp").arg("--archive").arg(from).arg(to));
}

#[test]
fn a_second_broker_with_the_same_id_is_refused() {
    let mut cluster = Cluster::new(&[1, 1, 1]).started();
    let mut writer = Writer::to(&cluster, "kept", &[&[1, 2, 3], &[2, 3, 1]], &[]);
    writer.write(&cluster, 1, 100);
    let before = cluster.await_in_sync("kept");

    // The first is the controller.
    for id in [1, 2] {
        let words = ["node.id", &cluster.replication_address(id).to_string()];
        let twin = outsider(id, &cluster.zookeeper.setting(""));
        let message = twin.refusal();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(files::fingerprint(twin.data()), [].into());

        // As when a machine is cloned, so that even the directory's id is the same.
        let clone = outsider(id, &cluster.zookeeper.setting(""));
        cluster[id].freeze();
        copy(cluster[id].data(), clone.data());
        cluster[id].thaw();
        assert_refused(&clone, &words);
    }

    writer.write(&cluster, 1, 100);
    assert_eq!((cluster.states("kept"), cluster.controller()), (before, 1));
    writer.assert_kept(&cluster);
}

#[test]
fn a_chroot_holds_a_cluster_of_its_own_and_a_directory_starts_only_with_its_own() {
    let mut cluster = Cluster::under("/teams/red", &[2]).started();
    let mut writer = Writer::to(&cluster, "kept", &[&[1]], &[]);
    writer.write(&cluster, 2, 100);
    let blue = outsider(1, &cluster.zookeeper.setting("/teams/blue")).started();
    let ids = [cluster_id(&cluster[1]), cluster_id(&blue)];
    assert_ne!(ids[0], ids[1]);
    let all = requests::metadata(&[]).with_topics(None);
    assert_eq!(blue.client().call(&all).topics, []);
    assert_eq!(cluster.controller(), 1);
    let (_, session) = cluster.zookeeper.get("/teams/red/controller").unwrap();
    assert_ne!(session, 0, "/controller is ephemeral");

    // With records in its journal, any start has something to write.
    cluster[1].kill();
    let zookeeper = &cluster.zookeeper;
    let misled = |setting: &str| outsider(1, setting).with_data(cluster[1].data());
    assert_refused(
        &misled(&zookeeper.setting("/teams/blue")),
        &[&ids[0], &ids[1]],
    );
    for empty in ["", "/teams", "/teams/rde"] {
        assert_refused(
            &misled(&zookeeper.setting(empty)),
            &[&ids[0], "ZooKeeper", "zookeeper.connect"],
        );
    }
    assert_eq!(zookeeper.children("/"), ["teams", "zookeeper"]);
    assert_eq!(zookeeper.children("/teams"), ["blue", "red"]);
    assert_refused(
        &Broker::new(1).with_data(cluster[1].data()),
        &["zookeeper.connect is not set"],
    );
    assert_refused(
        &misled(&zookeeper.setting("/teams/red")).with(&["node.id=2"]),
        &["node.id"],
    );

    // Nobody there, somebody who says nothing, and a server of another kind.
    let (closed, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    for address in [
        closed.address(),
        silent.local_addr().unwrap(),
        blue.address(),
    ] {
        let misled = misled(&format!("zookeeper.connect={address}"));
        let misled = misled.with(&["zookeeper.connection.timeout.ms=300"]);
        assert_refused(&misled, &["ZooKeeper", &address.to_string()]);
    }

    zookeeper.create(
        "/kafka/cluster/id",
        r#"{"version":"1","id":"dGFpbHJhY2UtdGVzdHMtMQ"}"#,
    );
    zookeeper.create("/kafka/brokers/ids", "");
    assert_refused(&misled(&zookeeper.setting("/kafka")), &["Kafka"]);
    let message = outsider(1, &zookeeper.setting("/kafka")).refusal();
    assert!(message.contains("Kafka"), "{message}");
    assert_eq!(zookeeper.children("/kafka"), ["brokers", "cluster"]);

    cluster.start(1);
    writer.assert_kept(&cluster);
}

#[test]
fn no_data_is_deleted_when_zookeeper_loses_all_or_some_of_its_own() {
    let settings = ["zookeeper.session.timeout.ms=2000"];
    let mut cluster = Cluster::new(&[1, 2]).with(&settings).started();
    let (home, data) = (files::scratch(), cluster.zookeeper.data());
    let (backup, latest) = (home.path().join("backup"), home.path().join("latest"));
    let mut old = Writer::to(&cluster, "old", &[&[1, 2]], &[]);
    cluster.zookeeper.kill();
    copy(&data, &backup);
    cluster.zookeeper.start();
    cluster.await_control("after-the-backup");
    let mut new = Writer::to(&cluster, "new", &[&[2, 1]], &[]);

    // Emptied under running brokers, which carry on and put nothing into it.
    cluster.zookeeper.kill();
    fs::rename(&data, &latest).unwrap();
    cluster.zookeeper.start();
    for id in cluster.ids() {
        wait_until("the broker to find ZooKeeper empty", || {
            cluster[id]
                .process()
                .stderr()
                .contains("new ZooKeeper session")
        });
    }
    for writer in [&mut old, &mut new] {
        writer.write(&cluster, 2, 100);
        writer.assert_kept(&cluster);
    }
    assert_eq!(cluster.zookeeper.children("/"), ["zookeeper"]);

    let restore = |cluster: &mut Cluster, from: &Path| {
        cluster.zookeeper.kill();
        fs::remove_dir_all(&data).unwrap();
        fs::rename(from, &data).unwrap();
        cluster.zookeeper.start();
    };
    restore(&mut cluster, &latest);
    cluster.await_control("after-the-repair");
    cluster.stop_and_compare_replicas(&["old", "new"]);

    // Restored from a backup that does not know the newer topic.
    let segments = cluster
        .ids()
        .into_iter()
        .map(|id| cluster[id].segments("new", 0).remove(0));
    let segments: Vec<_> = segments.map(|path| fs::read(path).unwrap()).collect();
    restore(&mut cluster, &backup);
    let cluster = cluster.started();
    old.write(&cluster, 1, 100);
    old.assert_kept(&cluster);
    for (id, segment) in (1..).zip(segments) {
        let strays = files::with_extension(&cluster[id].data().join("stray"), "log");
        assert!(
            strays.iter().any(|path| fs::read(path).unwrap() == segment),
            "{strays:?}"
        );
    }
}

/// Dials broker 2 as a shard of broker 1 that wants to pull, and answers the challenge with this secret.
fn dial(cluster: &Cluster, cluster_id: &[u8], secret: &[u8]) -> Result<Client, u8> {
    let (from, to, epoch) = (1i32.to_be_bytes(), 2i32.to_be_bytes(), 1i64.to_be_bytes());
    let offer = [
        b"TLRC\0\x01",
        cluster_id,
        &from,
        &to,
        &[1, 0, 7],
        &epoch,
        &[9; 16],
    ]
    .concat();
    let mut peer = Client::connect(cluster.replication_address(2));
    peer.socket.write_all(&offer).unwrap();
    let (mut verdict, mut challenge) = ([0], [0; 48]);
    peer.socket.read_exact(&mut verdict).unwrap();
    if verdict != [0] {
        return Err(verdict[0]);
    }
    peer.socket.read_exact(&mut challenge).unwrap();
    let mut proof = Hmac::<Sha256>::new_from_slice(secret).unwrap();
    proof.update(&[b"D", &offer[..], &challenge[..16]].concat());
    peer.socket
        .write_all(&proof.finalize().into_bytes())
        .unwrap();
    Ok(peer)
}

#[track_caller]
fn assert_closed_without_a_word(mut peer: Client) {
    let error = peer.socket.read_exact(&mut [0]).unwrap_err();
    assert!(is_closed(&error), "{error}");
}

#[test]
fn the_replication_listener_serves_only_peers_that_have_the_secret() {
    let mut cluster = Cluster::new(&[1, 1]).started();
    let mut writer = Writer::to(&cluster, "kept", &[&[2, 1]], &[]);
    writer.write(&cluster, 1, 100);
    let before = cluster.await_in_sync("kept");
    let id = BASE64_URL_SAFE_NO_PAD
        .decode(cluster_id(&cluster[2]))
        .unwrap();
    let connect = || Client::connect(cluster.replication_address(2));

    assert_closed_without_a_word(dial(&cluster, &id, &[0; 32]).unwrap());
    assert!(dial(&cluster, &[7; 16], &[0; 32]).is_err());
    let mut kafka_client = connect();
    let fetch = frame(12, &requests::fetch(&writer.topic, [(0, 0)]));
    kafka_client.socket.write_all(&fetch).unwrap();
    assert_closed_without_a_word(kafka_client);
    assert_closed_without_a_word(connect());

    // The same words with the secret are let in, so it was the secret that the first lacked.
    let (mut node, _) = cluster.zookeeper.get("/cluster").unwrap();
    let secret: Vec<u8> = serde_json::from_value(node["secret"].take()).unwrap();
    dial(&cluster, &id, &secret).unwrap().assert_silent();
    wait_until("the reason", || {
        cluster[2].process().stderr().contains("secret")
    });

    // Nor does a client become a follower by saying so on the client listener.
    cluster[1].freeze();
    let mut producer = cluster[2].client();
    let batch = writer.next(10, 100).encode();
    producer.send(&requests::produce(&writer.topic, [(0, batch)]));
    for offset in [10, 20] {
        let posing = requests::fetch(&writer.topic, [(0, offset)]).with_replica_id(1.into());
        producer.assert_silent();
        let answer = cluster[2].client().call_at(12, &posing);
        assert_eq!(
            answer.responses[0].partitions[0].records.as_deref(),
            Some(&[][..])
        );
    }
    producer.assert_silent();
    cluster[1].thaw();
    writer.assert_kept(&cluster);
    assert_eq!(cluster.states("kept"), before);
}
