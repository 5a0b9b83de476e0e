//! TLS, logins and ACLs towards a real ZooKeeper.

use std::fs;

use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::support::broker::Broker;
use crate::support::certs::Authority;
use crate::support::port::Port;
use crate::support::zookeeper::ZooKeeper;

const LOGIN: [&str; 2] = [
    "zookeeper.sasl.username=brokers",
    "zookeeper.sasl.password=not-for-logs",
];
const USERS: &str = r#"Server { org.apache.zookeeper.server.auth.DigestLoginModule required
    user_brokers="not-for-logs" user_others="another"; };"#;

fn member(connect: &str) -> Broker {
    Broker::new(1).with(&[
        connect,
        "replication.listener=127.0.0.1:0",
        "default.replication.factor=1",
        "zookeeper.connection.timeout.ms=15000",
    ])
}

/// Every node at and below `top`, which the brokers' user may list.
async fn nodes(client: &Client, top: &str) -> Result<Vec<String>, Error> {
    let (mut found, mut next) = (vec![top.to_owned()], 0);
    while let Some(path) = found.get(next).cloned() {
        let children = client.list_children(&path).await?.into_iter();
        let children = children.map(|name| format!("{}/{name}", path.trim_end_matches('/')));
        found.extend(children.filter(|path| path != "/zookeeper"));
        next += 1;
    }
    Ok(found)
}

/// What a client with no login gets when it reads a node, writes it, and makes one below it.
fn intrude(zookeeper: &ZooKeeper, path: &str) -> [bool; 3] {
    zookeeper.call(async |client| {
        let (child, open) = (
            path.trim_end_matches('/').to_owned() + "/x",
            Acls::anyone_all(),
        );
        let tried = [
            client.get_data(path).await.map(drop),
            client.set_data(path, b"", Some(i32::MAX)).await.map(drop),
            client
                .create(&child, b"", &CreateMode::Ephemeral.with_acls(open))
                .await
                .map(drop),
        ];
        Ok(tried.map(|outcome| outcome != Err(Error::NoAuth)))
    })
}

#[test]
fn turning_acls_on_shuts_others_out_of_old_nodes_and_new() {
    let home = crate::support::files::scratch();
    let users = home.path().join("users");
    fs::write(&users, USERS).unwrap();
    let zookeeper = ZooKeeper::started_with(
        "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        &format!("-Djava.security.auth.login.config={}", users.display()),
    );
    for top in ["/prod", "/"] {
        let mut broker = member(&zookeeper.setting(top)).started();
        broker.client().create_topic("old", 2, &[]);
        broker.stop();
        let secret = format!("{}/cluster", top.trim_end_matches('/'));
        assert!(zookeeper.get(&secret).is_some());

        let mut broker = broker
            .with(&LOGIN)
            .with(&["zookeeper.set.acl=true"])
            .started();
        broker
            .client()
            .create_topic("new", 2, &["retention.ms=5000"]);
        broker.client().producer_id();
        let all = zookeeper.call_as(("brokers", "not-for-logs"), async |it| nodes(it, top).await);
        assert!(all.contains(&secret) && all.len() > 12, "{all:?}");
        for path in &all {
            assert_eq!(
                intrude(&zookeeper, path),
                [path == "/", false, false],
                "{path}"
            );
        }
        broker.stop();

        broker.set("zookeeper.sasl.username=others");
        broker.set("zookeeper.sasl.password=another");
        let said = broker.refusal();
        assert!(
            said.contains("the same user") && !said.contains("another"),
            "{said}"
        );
    }
}

#[test]
fn a_certificate_encrypts_the_session_and_owns_the_nodes() {
    let (authority, stranger) = (Authority::new("issuer"), Authority::new("stranger"));
    let (port, own) = (Port::reserve(), authority.issue("CN=zookeeper"));
    let settings = format!(
        "secureClientPort={}\nsecureClientPortAddress=127.0.0.1\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location={}\nssl.trustStore.location={}",
        port.address().port(),
        own.pem_file().display(),
        authority.pem_file().display()
    );
    let zookeeper = ZooKeeper::started_with(&settings, "");
    let mut broker = member(&format!("zookeeper.connect={}/prod", port.address()))
        .with(&["zookeeper.ssl.client.enable=true", "zookeeper.set.acl=true"]);
    (authority.broker_settings().iter()).for_each(|it| broker.set(&format!("zookeeper.{it}")));
    broker.start();
    broker.client().create_topic("orders", 1, &[]);
    for path in [
        "/prod",
        "/prod/cluster",
        "/prod/controller",
        "/prod/brokers/ids/1",
    ] {
        assert_eq!(intrude(&zookeeper, path), [false; 3], "{path}");
    }
    broker.stop();

    broker.set("zookeeper.connection.timeout.ms=1500");
    broker.set(&format!(
        "zookeeper.ssl.truststore.location={}",
        stranger.pem_file().display()
    ));
    let said = broker.refusal();
    assert!(
        said.contains("cannot reach ZooKeeper") && said.contains("no issuer in the trust store"),
        "{said}"
    );
}
