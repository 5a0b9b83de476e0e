//! Real clients and `tailrace bench` log in over TLS with each mechanism, and again as sessions end.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use regex_lite::Regex;

use super::WITH_PASSWORDS;
use crate::support::broker::{Broker, TAILRACE};
use crate::support::certs::Authority;
use crate::support::issuer::Issuer;
use crate::support::port::Port;
use crate::support::process::{Process, command, installed, java, repository, run};
use crate::support::sasl::{self, password};

const USER: &str = "orders-service";
const TOKENS: &str = "OAUTHBEARER";

struct Setup {
    broker: Broker,
    address: SocketAddr,
    authority: Authority,
    issuer: Issuer,
}

impl Setup {
    fn start() -> Setup {
        let (authority, issuer, port) = (Authority::new("tests"), Issuer::start(), Port::reserve());
        let address = port.address();
        let mut broker = Broker::new(2).with(&[
            &format!("listeners=PLAINTEXT://127.0.0.1:0,SASL_SSL://{address}"),
            &format!(
                "sasl.enabled.mechanisms={},{TOKENS}",
                WITH_PASSWORDS.join(",")
            ),
            &sasl::plain_users("sasl_ssl", &[USER]),
            "connections.max.reauth.ms=3000",
        ]);
        let settings = authority
            .broker_settings()
            .into_iter()
            .chain(issuer.settings());
        settings.for_each(|setting| broker.set(&setting));
        broker.start();
        broker.client().add_user(USER);
        Setup {
            broker,
            address,
            authority,
            issuer,
        }
    }

    /// The mechanisms with which some connection has logged in more than once.
    fn renewed(&mut self) -> BTreeSet<String> {
        let log = self.broker.process().stderr();
        let address = Regex::new(r"127\.0\.0\.1:\d+").unwrap();
        let (mut seen, mut renewed) = (BTreeSet::new(), BTreeSet::new());
        for line in log.lines().filter(|line| line.contains("event=\"login\"")) {
            let mechanism = mechanisms().find(|name| line.contains(name)).unwrap();
            if !seen.insert((address.find(line).unwrap().as_str(), mechanism)) {
                renewed.insert(mechanism.to_owned());
            }
        }
        renewed
    }
}

fn mechanisms() -> impl Iterator<Item = &'static str> {
    WITH_PASSWORDS.into_iter().chain([TOKENS])
}

/// `faults` are the secrets for which the issuer gives a bad token.
fn check(driver: &mut Command, faults: &[&str]) {
    let mut setup = Setup::start();
    let topic = setup.broker.client().create_topic(USER, 1, &[]);
    let good = mechanisms().map(|name| (format!("{name}:{USER}:{}", password(USER)), "accepted"));
    let wrong = WITH_PASSWORDS.map(|name| (name, "wrong")).into_iter();
    let bad = wrong.chain(faults.iter().map(|fault| (TOKENS, *fault)));
    let bad = bad.map(|(name, secret)| (format!("{name}:{USER}:{secret}"), "refused"));
    let logins: Vec<_> = good.chain(bad).collect();
    driver
        .arg(setup.address.to_string())
        .arg(setup.authority.pem_file());
    driver.arg(setup.issuer.url("token"));
    let printed = run(driver.args(logins.iter().map(|(login, _)| login)));

    let expected = logins
        .iter()
        .map(|(login, outcome)| format!("{login} {outcome}"));
    let printed = printed.lines().map(str::to_owned);
    assert_eq!(BTreeSet::from_iter(printed), BTreeSet::from_iter(expected));
    setup
        .broker
        .await_log(&["failed_login", "signature is wrong"]);
    assert!(setup.broker.client().records(&topic, 0).len() >= 4 * 20);
    assert_eq!(setup.renewed(), mechanisms().map(str::to_owned).collect());
}

#[test]
fn java_logs_in() {
    check(&mut java("Logins"), &["wrong", "expired"]);
}

#[test]
fn franz_go_logs_in() {
    check(
        &mut command(installed().join("logins")),
        &["wrong", "expired"],
    );
}

/// It does not send a token that has expired.
#[test]
fn librdkafka_logs_in() {
    let script = repository().join("tests/clients/python/logins.py");
    check(
        command(installed().join("python/bin/python")).arg(script),
        &["wrong"],
    );
}

#[test]
fn the_load_generator_logs_in_and_says_why_it_cannot() {
    let mut setup = Setup::start();
    let start = |name: &str, login: &str| {
        let file = setup.broker.home().join(name);
        let tls = setup.authority.client_properties(None);
        fs::write(&file, format!("{tls}\nsecurity.protocol=SASL_SSL\n{login}")).unwrap();
        let mut bench = command(TAILRACE);
        bench.args([
            "bench",
            "end-to-end",
            "--rate",
            "50",
            "--warmup",
            "0",
            "--duration",
            "4",
        ]);
        bench.args([
            "--partitions",
            "2",
            "--bootstrap",
            &setup.address.to_string(),
        ]);
        Process::spawn(bench.arg("--command-config").arg(file))
    };
    let properties = |mechanism: &str, secret: &str| match mechanism {
        TOKENS => format!(
            "sasl.mechanism={TOKENS}\nsasl.oauthbearer.token.endpoint.url={}\n\
             sasl.oauthbearer.client.credentials.client.id={USER}\n\
             sasl.oauthbearer.client.credentials.client.secret={secret}\n",
            setup.issuer.url("token")
        ),
        _ => sasl::client_properties(mechanism, USER).replace(&password(USER), secret),
    };
    let runs = mechanisms().map(|name| start(name, &properties(name, &password(USER))));
    let mut runs: Vec<_> = runs.collect();
    for mechanism in mechanisms() {
        let mut refused = start("refused", &properties(mechanism, "wrong"));
        assert!(!refused.wait().success());
        let said = refused.stderr().to_lowercase();
        assert!(
            said.contains("authentication") && !said.contains("wrong"),
            "{said}"
        );
    }
    runs.iter_mut().for_each(Process::succeed);
    assert_eq!(setup.renewed().len(), 4);
}
