//! Who is given what: other sites, logins, ACLs and certificates.

use rustls::StreamOwned;
use serde_json::json;

use super::http::{Answer, Web};
use super::{SECURED, watched};
use crate::support::batch::numbered;
use crate::support::broker::Broker;
use crate::support::certs::{Authority, Identity};
use crate::support::issuer::Issuer;
use crate::support::{sasl, wait_to_see, wait_until};

const DATA: [&str; 10] = [
    "/metrics",
    "/api/caller",
    "/api/cluster",
    "/api/vitals",
    "/api/topics",
    "/api/partitions?name=payroll",
    "/api/settings?name=payroll",
    "/api/records?name=payroll",
    "/api/groups",
    "/api/group?name=payroll-export",
];

#[track_caller]
fn assert_all(web: &Web, status: u16) {
    for path in DATA {
        let answer = web.get(path);
        assert_eq!(answer.status, status, "{path}: {}", answer.body);
        assert!(!answer.head.contains("access-control"), "{}", answer.head);
    }
}

/// With the topics `orders` and `payroll`, and groups that are behind on them.
fn stocked(broker: Broker) -> (Broker, Web) {
    let mut broker = broker.started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    for name in ["orders", "payroll"] {
        let topic = client.create_topic(name, 1, &[]);
        client.append(&topic, 0, &numbered(0..3, 10));
        client.commit("billing", &topic, 0, 1);
        client.commit("payroll-export", &topic, 0, 0);
    }
    (broker, web)
}

#[test]
fn other_sites_and_other_names_are_refused() {
    let (_broker, web) = stocked(watched(1).with(&["admin.allowed.hosts=Kafka.Example"]));
    for host in [
        "localhost:1",
        "kafka.example",
        "KAFKA.example.:1",
        "[::1]:1",
    ] {
        assert_all(&web.with("host", host), 200);
    }
    assert_all(&web.with("origin", &format!("http://{}", web.address)), 200);
    for (name, value) in [
        ("host", "other.example"),
        ("host", "localhost.other.example"),
        ("host", "127.0.0.1.other.example"),
        ("host", ""),
        ("origin", "http://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_all(&web.with(name, value), 403);
    }
    assert_eq!(web.with("host", "other.example").get("/ready").status, 200);
}

#[test]
fn nothing_is_given_without_a_login_and_no_more_than_the_acls_allow() {
    let (mut broker, web) = stocked(Broker::new(2).with(&SECURED));
    assert_all(&web, 401);
    assert_all(&web.as_user("admin", "admin-secret"), 200);
    for wrong in [
        web.as_user("admin", "pässword:1"),
        web.as_user("ANONYMOUS", ""),
        web.with("authorization", "Bearer admin-secret"),
        web.with("authorization", "Basic !"),
    ] {
        assert_eq!(wrong.get("/api/topics").status, 401);
    }
    assert_eq!((web.get("/ready").status, web.get("/").status), (200, 200));

    let (support, mut client) = (web.as_user("support", "pässword:1"), broker.client());
    let statuses = DATA.map(|path| support.get(path).status);
    assert_eq!(statuses, [403, 200, 200, 403, 200, 404, 404, 404, 200, 403]);
    assert_eq!(support.json("/api/cluster")["topics"], 0);
    assert_eq!(support.json("/api/groups")["total"], 0);

    client.create_acls(&["support allow describe topic orders"]);
    client.create_acls(&["support allow describe group billing"]);
    assert_eq!(support.column("/api/topics", "/name"), json!(["orders"]));
    assert_eq!(support.column("/api/topics", "/bytes"), json!([null]));
    assert_eq!(support.column("/api/groups", "/lag/records"), json!([2]));
    assert_eq!(
        support.column("/api/group?name=billing", "/topic"),
        json!(["orders"])
    );
    assert_eq!(support.get("/api/settings?name=orders").status, 403);
    assert_eq!(support.get("/api/records?name=orders").status, 403);
    let is_audited = |line: &str| line.contains("User:support") && line.contains("Fetch");
    wait_until("the audit", || {
        broker.process().stderr().lines().any(is_audited)
    });

    client.create_acls(&["support allow read topic orders"]);
    client.create_acls(&["support allow describe cluster kafka-cluster"]);
    assert_eq!(
        support.column("/api/records?name=orders", "/offset"),
        json!([0, 1, 2])
    );
    let lag = r#"lag_records{group="billing",topic="orders"} 2"#;
    let text = wait_to_see(
        "the lag",
        || support.text("/metrics"),
        |it| it.contains(lag),
    );
    assert!(!text.contains("payroll"), "{text}");
}

#[test]
fn scram_users_and_tokens_log_in_too() {
    let issuer = Issuer::start();
    let mechanisms = "sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER";
    let mut broker = watched(1).with(&[SECURED[1], mechanisms]);
    issuer.settings().iter().for_each(|it| broker.set(it));
    broker.start();
    let web = Web::of(&mut broker);
    broker.client().add_user("support");
    let with_token = |seconds| {
        let token = issuer.token("orders-service", seconds);
        web.with("authorization", &format!("Bearer {token}"))
    };
    let support = web.as_user("support", &sasl::password("support"));
    assert_eq!(support.json("/api/caller")["principal"], "support");
    assert_eq!(
        with_token(600).json("/api/caller")["principal"],
        "orders-service"
    );
    for refused in [web.as_user("support", "wrong"), with_token(-600)] {
        assert_eq!(refused.get("/api/caller").status, 401);
    }
}

fn over_tls(web: &Web, ca: &Authority, own: Option<&Identity>, path: &str) -> Option<Answer> {
    let session = ca.session(web.address, own);
    web.send(StreamOwned::new(session, web.connect()), "GET", path)
}

fn with_tls(ca: &Authority, settings: &[&str]) -> (Broker, Web) {
    let mut broker = Broker::new(1).with(settings);
    ca.broker_settings().iter().for_each(|it| broker.set(it));
    stocked(broker)
}

#[test]
fn where_a_listener_demands_a_certificate_the_console_does() {
    let ca = Authority::new("cluster");
    let (broker, web) = with_tls(
        &ca,
        &[
            SECURED[0],
            SECURED[4],
            SECURED[5],
            "listeners=PLAINTEXT://127.0.0.1:0,OPEN://127.0.0.1:0,SSL://127.0.0.1:0",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OPEN:SSL,SSL:SSL",
            "ssl.client.auth=none",
            "listener.name.ssl.ssl.client.auth=required",
        ],
    );
    assert_all(&web, 403);
    assert_eq!(web.get("/ready").status, 200);
    let other = Authority::new("other");
    let stranger = other.issue("CN=support");
    assert!(over_tls(&web, &ca, None, "/api/topics").is_none());
    assert!(over_tls(&web, &ca, Some(&stranger), "/api/topics").is_none());

    broker
        .client()
        .create_acls(&["CN=support allow describe topic orders"]);
    let topics = over_tls(&web, &ca, Some(&ca.issue("CN=support")), "/api/topics").unwrap();
    assert!(
        topics.body.contains("orders") && !topics.body.contains("payroll"),
        "{topics:?}"
    );
}

#[test]
fn a_password_goes_over_https_on_the_same_port() {
    let ca = Authority::new("cluster");
    let listeners = [
        "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0",
        "ssl.client.auth=none",
    ];
    let (_broker, web) = with_tls(&ca, &[&SECURED[..], &listeners].concat());
    let status = |web: &Web| over_tls(web, &ca, None, "/metrics").unwrap().status;
    assert_eq!(status(&web), 401);
    assert_eq!(status(&web.as_user("admin", "admin-secret")), 200);
}

#[test]
fn a_deleted_user_is_refused_at_the_next_check() {
    let sasl = [
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        "connections.max.reauth.ms=200",
    ];
    let mut broker = watched(1).with(&[SECURED[1]]).with(&sasl).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    client.add_user("support");
    let support = web.as_user("support", &sasl::password("support"));
    assert_eq!(support.get("/api/caller").status, 200);
    client.call(&sasl::delete("support", 1));
    wait_until("a refusal", || support.get("/api/caller").status == 401);
}

#[test]
fn a_certificate_admits_no_user_of_a_listener_that_would_refuse_it() {
    let (ca, other) = (Authority::new("cluster"), Authority::new("other"));
    let mut broker = watched(1).with(&[
        "listeners=PLAINTEXT://127.0.0.1:0,ONE://127.0.0.1:0,SAME://127.0.0.1:0,OTHER://127.0.0.1:0",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,ONE:SASL_SSL,SAME:SASL_SSL,OTHER:SASL_SSL",
        "sasl.enabled.mechanisms=PLAIN",
    ]);
    ca.broker_settings().iter().for_each(|it| broker.set(it));
    for setting in other.broker_settings() {
        broker.set(&format!("listener.name.other.{setting}"));
    }
    let names = ["one", "same", "other"];
    for name in names {
        broker.set(&format!("listener.name.{name}.ssl.client.auth=required"));
        broker.set(&sasl::plain_users(name, &[name]));
    }
    broker.start();
    let (web, own) = (Web::of(&mut broker), ca.issue("CN=support"));
    let status = |user| {
        let web = web.as_user(user, &sasl::password(user));
        over_tls(&web, &ca, Some(&own), "/api/caller")
            .unwrap()
            .status
    };
    assert_eq!(names.map(status), [200, 200, 401]);
}
