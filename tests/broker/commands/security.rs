use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Cli, column, lines};
use crate::support::broker::Broker;
use crate::support::certs::Authority;
use crate::support::client::Client;
use crate::support::port::Port;
use crate::support::sasl::{self, SCRAM};
use crate::support::{acls, wait_until};

pub const AUTHORIZER: [&str; 2] = [acls::AUTHORIZER, "super.users=User:ANONYMOUS"];

pub fn users(broker: &Broker) {
    let cli = Cli::of(broker);
    let await_mechanisms = |expected: &[&str]| {
        wait_until("the users", || {
            column(&cli.json("user list"), "mechanism") == json!(expected)
        });
    };
    cli.feed("user create billing --iterations 5000", "first\n");
    await_mechanisms(&SCRAM);
    let listed = json!({"user": "billing", "mechanism": SCRAM[0], "iterations": 5000});
    assert_eq!(cli.json("user list")[0], listed);
    cli.fails("user create billing", "already exists");
    for (input, cause) in [
        ("", "no password"),
        ("a\nb\n", "more than one line"),
        ("a \n", "a space"),
    ] {
        cli.run("user create other", input.as_bytes())
            .failure(cause);
    }
    cli.feed(
        "user create billing --replace --mechanism scram-sha-512",
        "second",
    );
    await_mechanisms(&SCRAM[1..]);
    cli.fails("user delete billing", "no terminal to ask on");
    cli.fails(
        "user delete billing other --yes",
        "\"other\" does not exist",
    );
    cli.ok("user delete billing billing --yes");
    await_mechanisms(&[]);
}

pub fn acls(broker: &Broker) {
    let cli = Cli::of(broker);
    let count = |filter: &str| {
        cli.json(&format!("acl list {filter}"))
            .as_array()
            .unwrap()
            .len()
    };
    cli.ok("acl create --principal billing --consumer --topic orders --group billing");
    cli.ok("acl create --principal User:orders-service --producer --topic ord --prefixed");
    let denial = cli.json(
        "acl create --principal * --deny --operation alter-configs --cluster --host 127.0.0.2",
    );
    let expected = json!([{
        "principal": "User:*", "host": "127.0.0.2", "permission": "DENY", "operation": "ALTER_CONFIGS",
        "resource": "CLUSTER", "pattern": "LITERAL", "name": "kafka-cluster",
    }]);
    assert_eq!(denial, expected);
    wait_until("the ACLs", || count("") == 7);
    assert_eq!(cli.json("acl list --deny"), expected);
    let filters = [
        "--topic orders",
        "--topic orders --applying",
        "--operation read",
        "--allow",
    ];
    assert_eq!(filters.map(count), [2, 4, 2, 6]);

    cli.fails("acl delete --principal billing", "no terminal to ask on");
    cli.fails("acl delete --principal biling --yes", "no ACL matches");
    let deleted = cli.json("acl delete --principal billing --topic orders --yes");
    assert_eq!(column(&deleted, "operation"), json!(["READ", "DESCRIBE"]));
    wait_until("the ACLs to go", || count("") == 5);
    assert_eq!(count("--group billing"), 2);
}

#[test]
fn acls_are_created_listed_and_deleted() {
    acls(&Broker::new(1).with(&AUTHORIZER).started());
}

#[test]
fn a_broker_without_an_authorizer_says_so() {
    let broker = Broker::new(1).started();
    Cli::of(&broker).fails("acl list", "SecurityDisabled");
}

#[test]
fn users_are_created_listed_and_deleted() {
    users(&Broker::new(1).started());
}

/// With a second listener, at `port`, that asks for a login.
pub fn with_logins(protocol: &str, port: &Port) -> Broker {
    Broker::new(1).with(&AUTHORIZER).with(&[
        &format!(
            "listeners=PLAINTEXT://127.0.0.1:0,{protocol}://{}",
            port.address()
        ),
        &format!("sasl.enabled.mechanisms={}", SCRAM.join(",")),
    ])
}

#[test]
fn a_password_from_a_file_or_a_prompt_logs_in() {
    let port = Port::reserve();
    let broker = with_logins("SASL_PLAINTEXT", &port).started();
    let (cli, file) = (Cli::of(&broker), broker.home().join("password"));
    fs::write(
        &file,
        format!("\u{feff}{}\r\n\r\n", sasl::password("billing")),
    )
    .unwrap();
    cli.ok(&format!(
        "user create billing --password-file {}",
        file.display()
    ));
    let password = sasl::password("admin");
    let dialogue = [("Password: ", &*password), ("Again: ", &password)];
    let shown = cli.on_a_terminal("user create admin", &dialogue).success();
    assert!(!shown.contains(&password), "{shown}");
    for (mechanism, user) in SCRAM.into_iter().zip(["billing", "admin"]) {
        Client::connect(port.address()).log_in(mechanism, user);
    }
}

#[test]
fn a_command_without_a_login_is_told_what_it_lacks() {
    let broker = Broker::new(1)
        .with(&["listeners=SASL_PLAINTEXT://127.0.0.1:0"])
        .started();
    let file = broker.home().join("properties");
    fs::write(&file, "default.api.timeout.ms=500").unwrap();
    let mut cli = Cli::of(&broker);
    cli.0.push(format!("--command-config={}", file.display()));
    cli.fails("topic list", "security.protocol=SASL_PLAINTEXT");
}

#[test]
fn the_least_rights_are_enough_over_tls_and_past_the_end_of_a_session() {
    let (port, authority) = (Port::reserve(), Authority::new("shop"));
    let mut broker = with_logins("SASL_SSL", &port).with(&["connections.max.reauth.ms=1000"]);
    authority
        .broker_settings()
        .iter()
        .for_each(|it| broker.set(it));
    broker.start();
    let admin = Cli::of(&broker);
    let as_user = |user| {
        let file = authority
            .client_properties(None)
            .replace("=SSL", "=SASL_SSL")
            + &sasl::client_properties(SCRAM[0], user)
            + &format!("bootstrap.servers={}", port.address());
        let file = authority.write("properties", &file).display().to_string();
        Cli(vec!["--command-config".to_owned(), file])
    };
    let (writer, reader) = (as_user("orders-service"), as_user("billing"));
    writer.fails("topic list", "SaslAuthenticationFailed");
    for user in ["orders-service", "billing"] {
        admin.feed(
            &format!("user create {user} --mechanism {}", SCRAM[0]),
            sasl::password(user),
        );
    }
    admin.ok("topic create orders -p 1");
    admin.ok("acl create --principal orders-service --producer --topic orders");
    admin.ok("acl create --principal billing --consumer --topic orders --group billing");

    let (mut consumer, _) = reader.start("consume orders -g billing -n 100001");
    let (mut producer, mut pipe) = writer.start("produce orders");
    writeln!(pipe, "0").unwrap();
    wait_until("the first record", || consumer.stdout() == lines(0..1));
    std::thread::sleep(Duration::from_millis(1100));
    pipe.write_all(lines(1..100_001).as_bytes()).unwrap();
    drop(pipe);
    producer.succeed();
    consumer.succeed();
    assert!(consumer.stdout() == lines(0..100_001));
    assert_eq!(reader.json("group describe billing")["total_lag"], 0);
    assert_eq!(
        reader.json("topic describe orders")["partitions"][0]["end_offset"],
        100_001
    );
    reader
        .run("produce orders", b"forged")
        .failure("AuthorizationFailed");
    writer.fails("consume orders", "TopicAuthorizationFailed");
    writer.fails("topic delete orders --yes", "TopicAuthorizationFailed");
}

#[test]
fn a_file_outlasts_its_sessions_under_a_quota_and_its_progress_is_shown() {
    let broker = Broker::new(1).with(&[
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms=PLAIN",
        "connections.max.reauth.ms=1000",
        &sasl::plain_users("sasl_plaintext", &["orders"]),
    ]);
    let broker = broker.started();
    let mut admin = broker.client();
    admin.log_in("PLAIN", "orders");
    let rates = ["producer_byte_rate=1500000", "consumer_byte_rate=3000000"];
    admin.set_quota(&["user=orders"], &rates);
    let [properties, file] = ["properties", "lines"].map(|name| broker.home().join(name));
    let login = sasl::client_properties("PLAIN", "orders");
    fs::write(&properties, login + "\nsecurity.protocol=SASL_PLAINTEXT").unwrap();
    let text = String::from_iter((0..5000).map(|number| format!("{number:999}\n")));
    fs::write(&file, &text).unwrap();
    let mut cli = Cli::of(&broker);
    cli.0
        .push(format!("--command-config={}", properties.display()));
    cli.ok("topic create events -p 1");

    let started = Instant::now();
    let produce = format!("produce events {}", file.display());
    let shown = cli.on_a_terminal(&produce, &[]).success();
    assert!(started.elapsed() > Duration::from_secs(2));
    assert!(shown.contains(" of 4.77 MiB, "), "{shown:?}");
    assert!(
        shown.contains("Produced 5000 records to events."),
        "{shown:?}"
    );
    assert!(cli.ok("consume events -e") == text);
}
