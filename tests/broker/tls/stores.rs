//! Key stores and trust stores as keytool and openssl make them, and the secrets around them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{ask, bench, secured};
use crate::support::broker::Broker;
use crate::support::certs::Authority;
use crate::support::configs::{BROKER, describe};
use crate::support::process::{run, tool};

const PASSWORD: &str = "not-for-logs";

fn sh(dir: &Path, line: &str) {
    let line = line.replace("PASSWORD", PASSWORD);
    let (program, arguments) = line.split_once(' ').unwrap();
    let mut command = tool(program);
    if program == "keytool" {
        command.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:-UsePerfData"]);
    }
    run(command.args(arguments.split(' ')).current_dir(dir));
}

/// With the authority's certificate and the broker's in its working directory.
fn prepared(authority: &Authority) -> Broker {
    let broker = secured(authority, &[]);
    fs::copy(authority.pem_file(), broker.home().join("ca.pem")).unwrap();
    fs::copy(
        authority.issue("CN=broker").pem_file(),
        broker.home().join("own.pem"),
    )
    .unwrap();
    broker
}

#[test]
fn every_usual_form_of_a_key_serves_and_no_secret_is_shown() {
    let authority = Authority::new("issuer");
    let mut broker = prepared(&authority);
    let home = broker.home().to_owned();
    for line in [
        "openssl pkcs12 -export -in own.pem -certfile ca.pem -out new.p12 -passout pass:PASSWORD",
        "openssl pkcs12 -export -legacy -in own.pem -out old.p12 -passout pass:PASSWORD",
        "openssl pkcs8 -topk8 -in own.pem -out aes.key -passout pass:PASSWORD",
        "openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in own.pem -out des.key -passout pass:PASSWORD",
        "openssl ec -in own.pem -out sec1.key",
        "openssl x509 -in own.pem -out own.crt",
        "keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storepass PASSWORD",
    ] {
        sh(&home, line);
    }
    let read = |name: &str| fs::read_to_string(home.join(name)).unwrap();
    let untidy = format!(
        "\u{feff}Bag Attributes\n\n{} \n\n{}",
        read("own.crt"),
        read("sec1.key")
    );
    fs::write(home.join("untidy.pem"), untidy.replace('\n', " \r\n")).unwrap();
    for key in ["keystore", "key", "truststore"] {
        broker.set(&format!("ssl.{key}.password={PASSWORD}"));
    }
    broker.set("ssl.truststore.location=trust.p12");
    broker.set("ssl.client.auth=required");
    let files = ["new.p12", "old.p12", "untidy.pem"].map(|it| vec![format!("location={it}")]);
    // A properties file joins the lines of a value.
    let inline = ["aes.key", "des.key"].map(|key| {
        let chain = format!("certificate.chain={}", read("own.crt").replace('\n', " "));
        vec![
            "location=".into(),
            format!("key={}", read(key).replace('\n', "")),
            chain,
        ]
    });
    let user = authority.issue("CN=user");
    for settings in files.iter().chain(&inline) {
        settings
            .iter()
            .for_each(|it| broker.set(&format!("ssl.keystore.{it}")));
        broker.start();
        ask(authority.connect(broker.address(), None)).unwrap_err();
        let mut client = authority.connect(broker.address(), Some(&user));
        let described = client
            .call(&describe(&[(BROKER, "1")], &[]))
            .results
            .remove(0);
        let mut entries = described.configs.iter();
        let entry = entries.find(|it| &*it.name == "ssl.key.password").unwrap();
        assert!(entry.is_sensitive && entry.value.is_none());
        let shown = format!("{described:?} {}", broker.process().stderr());
        assert!(!shown.contains(PASSWORD) && !shown.contains("PRIVATE KEY"));
        broker.kill();
    }
    let store = fs::metadata(broker.data().join("metadata.redb")).unwrap();
    assert_eq!(store.permissions().mode() & 0o777, 0o600);
}

#[test]
fn self_signed_certificates_from_keytool_and_openssl_work_and_are_named_as_java_names_them() {
    let authority = Authority::new("unused");
    let mut broker = prepared(&authority);
    let home = broker.home().to_owned();
    for line in [
        "keytool -genkeypair -keyalg RSA -dname CN=localhost -keystore own.p12 -storepass PASSWORD",
        "openssl req -x509 -nodes -newkey rsa:2048 -keyout user.key -out user.crt \
         -subj /DC=example/O=a,b/emailAddress=ops@example.com/CN=orders",
        "openssl pkcs12 -export -inkey user.key -in user.crt -out user.p12 -passout pass:",
    ] {
        sh(&home, line);
    }
    broker = broker.with(&[
        "listeners=SSL://localhost:0",
        "ssl.keystore.location=own.p12",
        &format!("ssl.keystore.password={PASSWORD}"),
        "ssl.truststore.location=user.crt",
        "ssl.client.auth=required",
    ]);
    broker.start();
    let properties = format!(
        "bootstrap.servers=localhost:{}\nsecurity.protocol=ssl\nssl.keystore.location=user.p12\n\
         ssl.truststore.location=own.p12\nssl.truststore.password={PASSWORD}",
        broker.address().port()
    );
    run(bench(&authority, &properties, "produce --records 10").current_dir(&home));
    broker.await_log(&["CN=orders,1.2.840.113549.1.9.1=#160f6f7073406578616d706c652e636f6d,O=a"]);
}

#[test]
fn a_store_that_cannot_be_used_stops_the_start_and_says_why() {
    let authority = Authority::new("issuer");
    let mut broker = prepared(&authority);
    let home = broker.home().to_owned();
    for line in [
        "openssl pkcs12 -export -in own.pem -out own.p12 -passout pass:another",
        "openssl pkcs8 -topk8 -in own.pem -out locked.pem -passout pass:another",
        "openssl pkey -in own.pem -out own.key",
        "keytool -importkeystore -srckeystore own.p12 -srcstorepass another -destkeystore own.jks \
         -deststoretype JKS -deststorepass PASSWORD -destkeypass PASSWORD",
    ] {
        sh(&home, line);
    }
    let read = |name: &str| fs::read_to_string(home.join(name)).unwrap();
    fs::write(home.join("mixed.pem"), read("own.key") + &read("ca.pem")).unwrap();
    fs::write(home.join("empty.pem"), "").unwrap();
    broker.set(&format!("ssl.keystore.password={PASSWORD}"));
    for (file, cause) in [
        (
            "own.jks",
            "keytool -importkeystore -srckeystore 'own.jks' -destkeystore 'own.jks.p12'",
        ),
        ("own.p12", "password is wrong"),
        ("locked.pem", "is ssl.key.password right?"),
        ("own.key", "holds no certificate"),
        ("ca.pem", "holds no private key"),
        ("mixed.pem", "not the private key's"),
        ("empty.pem", "neither PEM nor PKCS#12"),
        ("absent.pem", "No such file"),
    ] {
        broker.set(&format!("ssl.keystore.location={file}"));
        let said = broker.refusal();
        assert!(said.contains(cause) && said.contains(file), "{said}");
        assert!(!said.contains(PASSWORD) && !broker.data().exists());
    }
}
