//! Settings for listeners and TLS, of brokers and of clients, and the secrets among them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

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
fn a_setting_for_logins_that_no_mechanism_would_read_stops_the_start() {
    const SASL: &str = "listeners=SASL_PLAINTEXT://b1:1";
    const TOKENS: &str = "sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER";
    const KEYS: &str = "sasl.oauthbearer.jwks.endpoint.url=http://127.0.0.1/keys";
    let jaas = |module: &str, option: &str| format!("sasl.jaas.config={module} required {option};");
    let users = jaas(jaas::PLAIN_MODULE, "user_admin=hunter2");
    let trust = jaas(jaas::OAUTH_MODULE, "ssl.truststore.location=ca.pem");
    let for_scram = "listener.name.sasl_plaintext.scram-sha-256.sasl.oauthbearer.expected.issuer=a";
    let cases: [(&[&str], &str); 11] = [
        (&["sasl.enabled.mechanisms=PLAIN"], "no listener uses SASL"),
        (
            &["sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512"],
            "no listener uses SASL",
        ),
        (&["connections.max.reauth.ms=1000"], "no listener uses SASL"),
        (&[&users], "no listener uses SASL"),
        (&[SASL, &users], "lacks PLAIN"),
        (
            &[SASL, &jaas("com.example.Ldap", "a=hunter2")],
            "module of none",
        ),
        (&[SASL, KEYS], "OAUTHBEARER is not enabled"),
        (
            &[SASL, TOKENS, KEYS, for_scram],
            "OAUTHBEARER is not enabled",
        ),
        (&[SASL, TOKENS, KEYS, &trust], "start with https"),
        (&[SASL, "sasl.kerberos.service.name=kafka"], "Kerberos"),
        (&[SASL, "delegation.token.master.key=hunter2"], "delegation"),
    ];
    for (sets, cause) in cases {
        let error = load(&[], sets).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{sets:?}: {error}"
        );
    }
    load(&[], &[SASL, TOKENS, KEYS, "connections.max.reauth.ms=1"]).unwrap();
    with("connections.max.reauth.ms=0 listener.name.controller.sasl.enabled.mechanisms=PLAIN")
        .unwrap();
}

#[test]
fn tls_for_the_controller_needs_tls_between_brokers() {
    let sets = format!("{TWO} listener.security.protocol.map=IN:PLAINTEXT,OUT:SSL,CONTROLLER:SSL");
    assert!(with(&sets).unwrap_err().contains("CONTROLLER has TLS"));
    with(&format!("{sets} inter.broker.listener.name=OUT")).unwrap();
}

#[test]
fn a_file_is_exposed_if_it_has_a_secret_and_everyone_may_read_it() {
    for (text, mode, is_exposed) in [
        ("ssl.key.password=hunter2", 0o644, true),
        ("ssl.key.password=hunter2", 0o640, false),
        ("ssl.truststore.certificates=x", 0o644, false),
    ] {
        let config = file(text, |path| {
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            load(&[path], &Vec::from_iter(SSL.split(' '))).unwrap()
        });
        assert_eq!(
            config.exposed_files.len(),
            usize::from(is_exposed),
            "{text}"
        );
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
