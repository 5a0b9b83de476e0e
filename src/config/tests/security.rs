//! Settings for listeners and TLS, of brokers and of clients, and the secrets among them.

use std::fs;

use super::*;

const SSL: &str = "listeners=SSL://b1:1 ssl.keystore.location=own.pem";
const TWO: &str = "listeners=IN://in:1,OUT://out:2 listener.security.protocol.map=IN:PLAINTEXT,OUT:SSL \
    ssl.keystore.location=own.pem ssl.truststore.location=ca.pem zookeeper.connect=zk";

fn file<T>(text: &str, read: impl FnOnce(PathBuf) -> T) -> T {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), text).unwrap();
    read(dir.path().join("file"))
}

fn client(text: &str) -> Result<ClientConfig, String> {
    file(text, |path| ClientConfig::load(&path)).map_err(|error| error.to_string())
}

#[test]
fn a_setting_that_would_not_be_honoured_stops_the_start() {
    for (base, sets, cause) in [
        ("", "ssl.client.auth=required", "no listener uses SSL"),
        ("", "listeners=SSL://b1:1", "needs a key and a certificate"),
        (
            "",
            "listener.security.protocol.map=A:TLS",
            "the protocols are",
        ),
        (
            "",
            "security.inter.broker.protocol=SSL",
            "no listener has that protocol",
        ),
        ("", "max.connections.per.ip=0", "nobody could connect"),
        (
            "",
            "max.connections.per.ip.overrides=127.0.0.1",
            "HOST:COUNT",
        ),
        (
            SSL,
            "ssl.client.auth=required",
            "set ssl.truststore.location",
        ),
        (
            SSL,
            "ssl.client.auht=required",
            "did you mean ssl.client.auth?",
        ),
        (SSL, "ssl.keystore.type=PKCS11", "only PEM and PKCS12"),
        (SSL, "ssl.keystore.key=x", "keep one of them"),
        (
            SSL,
            "ssl.enabled.protocols=TLSv1.2,TLSv1",
            "one of: TLSv1.2, TLSv1.3",
        ),
        (
            SSL,
            "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA",
            "is not one of",
        ),
        (
            SSL,
            "ssl.protocol=TLSv1.2 ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
            "none of them goes",
        ),
        (SSL, "ssl.principal.mapping.rules=RULE:(/a/", "cannot use"),
        (SSL, "listener.name.ssl.ssl.provider=Mine", "plugins"),
        (
            SSL,
            "listener.name.SSL.ssl.client.auth=required",
            "lower case",
        ),
        (
            SSL,
            "listener.name.tls.ssl.client.auth=required",
            "no listener is named tls",
        ),
        (SSL, "zookeeper.connect=zk", "ssl.truststore.location"),
        (
            TWO,
            "listener.name.in.ssl.client.auth=required",
            "does not use TLS",
        ),
        (
            TWO,
            "inter.broker.listener.name=MID",
            "not one of the listeners",
        ),
        (
            TWO,
            "inter.broker.listener.name=IN security.inter.broker.protocol=SSL",
            "with PLAINTEXT",
        ),
        (
            TWO,
            "zookeeper.ssl.truststore.location=ca.pem",
            "enable is false",
        ),
        (
            TWO,
            "zookeeper.ssl.endpoint.identification.algorithm=",
            "one of: HTTPS",
        ),
        (TWO, "zookeeper.set.acl=true", "has to know the broker"),
        (
            TWO,
            "zookeeper.sasl.username=brokers",
            "password is missing",
        ),
    ] {
        let error = with(&format!("{base} {sets}")).unwrap_err();
        assert!(error.contains(cause), "{sets}: {error}");
    }
}

#[test]
fn a_listeners_own_setting_wins() {
    let own = "listener.name.out.ssl.client.auth=requested listener.name.out.ssl.keystore.key=x";
    let config = with(&format!("{TWO} ssl.client.auth=required {own}")).unwrap();
    let tls = config.listeners[1].tls.as_ref().unwrap();
    assert_eq!(tls.client_auth, ClientAuth::Requested);
    assert_eq!(
        tls.keystore.as_ref().unwrap().key,
        "listener.name.out.ssl.keystore.key"
    );
}

#[test]
fn brokers_take_on_the_host_and_the_protection_of_the_listener_that_is_named() {
    for (sets, host, has_tls) in [
        ("", "in", false),
        ("inter.broker.listener.name=out", "out", true),
        ("security.inter.broker.protocol=SSL", "out", true),
        ("listeners=OUT://out:2", "out", true),
        (
            "listeners=OUT://out:2 security.inter.broker.protocol=PLAINTEXT",
            "out",
            false,
        ),
    ] {
        let cluster = with(&format!("{TWO} {sets}")).unwrap().cluster.unwrap();
        assert_eq!(
            (&*cluster.replication_listener.host, cluster.tls.is_some()),
            (host, has_tls)
        );
    }
}

#[test]
fn no_slip_in_a_file_or_an_argument_shows_a_secret() {
    for line in [
        "ssl.key.password=hunter2",
        "ssl.key.passwordhunter2",
        "ssl.key.pasword=hunter2",
        "ssl.key.password=\nhunter2",
        "ssl.key.password=\nhunter.2",
        "ssl.client.auth=required\\\nssl.key.password=hunter2",
        "listeners=SSL://b1:1\nssl.keystore.location=-----BEGIN PRIVATE KEY----- hunter2",
        "ssl.key.password=\\uhunter2",
        "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIIhunter2+/a==",
        "listener.name.absent.ssl.key.password=hunter2",
        "zookeeper.connect=zk\nzookeeper.sasl.password=hunter2",
    ] {
        let error = file(line, |path| load(&[path], &[])).unwrap_err();
        assert!(!error.contains("hunt"), "{error}");
    }
    assert!(!with("hunter2").unwrap_err().contains("hunter2"));
    let config = with(&format!("{SSL} ssl.key.password=hunter2")).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_clients_file_may_be_untidy_and_hold_a_producers_settings() {
    let text = "\u{feff}bootstrap.servers = SSL://a:1 , [::1]:2\r\n\r\nacks=all\r\n \
        security.protocol: ssl \r\nclient.id=orders\r\nrequest.timeout.ms=5\r\n";
    let config = client(text).unwrap();
    assert_eq!(config.bootstrap, ["a:1", "[::1]:2"]);
    assert_eq!(
        (&*config.client_id, config.request_timeout),
        ("orders", Some(Duration::from_millis(5)))
    );
    assert!(config.tls.unwrap().checks_host);
}

#[test]
fn a_clients_file_that_would_not_be_followed_is_refused() {
    for (text, cause) in [
        ("securty.protocol=SSL", "did you mean security.protocol?"),
        ("security.protocol=TLS", "the protocols are"),
        ("ssl.truststore.location=ca.pem", "not encrypted"),
        (
            "security.protocol=SSL\nssl.ca.location=ca.pem",
            "Unknown setting",
        ),
        ("bootstrap.servers=localhost", "HOST:PORT"),
        ("request.timeout.ms=soon", "milliseconds"),
    ] {
        let error = client(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
