//! The audit log. `security_page` sees logins in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kafka_protocol::messages::*;
use serde_json::Value;

use crate::acls::OPEN;
use crate::support::acls::AUTHORIZER;
use crate::support::broker::Broker;
use crate::support::cluster::Cluster;
use crate::support::requests::{self, text};
use crate::support::{configs, wait_to_see, wait_until};

const FILE: &str = "audit.log.file=audit.log";
const HOSTILE: &str = "a\"\n{\"event\":\"change\"}\u{1b}[2J";

fn events(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    whole.map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn summary(event: &Value) -> String {
    let fields = ["event", "action", "resource", "detail", "outcome"];
    Vec::from_iter(fields.iter().filter_map(|name| event[name].as_str())).join(" | ")
}

#[test]
fn each_change_and_refusal_is_one_line_that_says_who_asked() {
    let mut broker = Broker::new(2).with(&OPEN).with(&[FILE]).started();
    let (mut client, file) = (broker.client(), broker.home().join("audit.log"));
    let orders = client.create_topic("orders", 2, &["retention.ms=5"]);
    client.call(&requests::create_topics(vec![requests::creatable(
        "orders",
        1,
        &[],
    )]));
    client.call(
        &requests::create_topics(vec![requests::creatable("dry", 1, &[])]).with_validate_only(true),
    );
    client.call(&requests::metadata(&["first-use"]).with_allow_auto_topic_creation(true));
    client.configure((configs::TOPIC, "orders"), &["retention.ms=7"]);
    client.call(&requests::delete_records("orders", &[(0, 0), (9, 0)]));
    client.commit("billing", &orders, 0, 0);
    client.call(&DeleteGroupsRequest::default().with_groups_names(vec![text("billing")]));
    client.create_acls(&["* deny all group *"]);
    client.call(&HeartbeatRequest::default().with_group_id(text(HOSTILE)));
    client.delete_acls(&["* deny all group *"]);
    let by_id = delete_topics_request::DeleteTopicState::default().with_name(None);
    client.call(&requests::delete_topics(6, &[]).with_topics(vec![by_id.with_topic_id(orders.id)]));
    broker.stop();

    let found = events(&file);
    assert_eq!(
        Vec::from_iter(found.iter().map(summary)),
        [
            "change | CreateTopics | TOPIC:orders | partitions=2, replicas=1, retention.ms=5 | done",
            "change | Metadata | TOPIC:first-use | created on first use | done",
            "change | IncrementalAlterConfigs | TOPIC:orders | retention.ms=7 | done",
            "change | DeleteRecords | TOPIC:orders | partition 0 before 0, partition 9 before 0 | partly done",
            "change | DeleteGroups | GROUP:billing | done",
            "change | CreateAcls | GROUP:* | LITERAL DENY ALL from * for User:* | done",
            &format!("refusal | Heartbeat | GROUP:{HOSTILE} | needs READ"),
            "change | DeleteAcls | GROUP:* | LITERAL DENY ALL from * for User:* | done",
            "change | DeleteTopics | TOPIC:orders | done",
        ]
    );
    let address = client.socket.local_addr().unwrap().to_string();
    for event in found {
        let who = ["principal", "address", "listener"].map(|name| event[name].as_str().unwrap());
        assert_eq!(who, ["User:ANONYMOUS", &address, "PLAINTEXT"]);
    }
    assert_eq!(
        fs::metadata(file).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn without_a_file_the_brokers_log_has_the_lines_escaped() {
    let mut broker = Broker::new(1).with(&OPEN).started();
    let mut client = broker.client();
    client.create_acls(&["* deny all group *"]);
    client.call(&HeartbeatRequest::default().with_group_id(text(HOSTILE)));
    let escaped = format!("{:?}", format!("GROUP:{HOSTILE}"));
    let look = || broker.process().stderr();
    let log = wait_to_see("the refusal", look, |log| log.contains(&escaped));
    assert!(!log.contains('\u{1b}'), "{log}");
}

#[test]
fn a_flood_of_refusals_is_counted_and_costs_no_change_its_line_even_across_a_rotation() {
    const FLOOD: usize = 50_000;
    let mut broker = Broker::new(1).with(&OPEN).with(&[FILE]).started();
    let mut client = broker.client();
    let [file, rotated] = ["audit.log", "audit.log.1"].map(|name| broker.home().join(name));
    client.create_acls(&["* deny all group *"]);
    wait_until("the first line", || !events(&file).is_empty());
    fs::rename(&file, &rotated).unwrap();
    client.call(&DescribeGroupsRequest::default().with_groups(vec![text("billing"); FLOOD]));
    client.create_acls(&Vec::from_iter(
        (0..2000).map(|n| format!("u{n} allow read topic t")),
    ));
    broker.stop();

    let found = events(&file);
    let of = |kind: &'static str| found.iter().filter(move |event| event["event"] == kind);
    let dropped = of("dropped").map(|it| it["detail"].as_str().unwrap().parse::<usize>().unwrap());
    assert_eq!(of("change").count(), 2000);
    assert_eq!(of("refusal").count() + dropped.sum::<usize>(), FLOOD);
    assert!(of("refusal").count() < FLOOD / 2);
    assert_eq!(events(&rotated).len(), 1);
}

#[test]
fn a_client_with_no_rights_cannot_have_a_change_logged() {
    let mut broker = Broker::new(1).with(&[AUTHORIZER, FILE]).started();
    let invalid = delete_topics_request::DeleteTopicState::default()
        .with_name(Some(text("orders")))
        .with_topic_id(uuid::Uuid::from_u128(7));
    // Past the first 20,000 entries, a line would be written whatever the outcome.
    let request = requests::delete_topics(6, &[]).with_topics(vec![invalid; 20_001]);
    broker.client().call(&request);
    broker.stop();
    assert_eq!(events(&broker.home().join("audit.log")), [] as [Value; 0]);
}

#[test]
fn a_client_cannot_hide_a_change_by_hanging_up() {
    let mut cluster = Cluster::new(&[1]).with(&[FILE]).started();
    let file = cluster[1].home().join("audit.log");
    // With ZooKeeper gone, the answers are sure to wait.
    cluster.zookeeper.kill();
    let creation = requests::creatable("orders", 1, &["ssl.key.password=hunter2"]);
    let waiting = requests::creatable("offers", 1, &[]);
    cluster[1]
        .client()
        .send(&requests::create_topics(vec![creation, waiting]));
    let found = wait_to_see("both lines", || events(&file), |found| found.len() == 2);
    assert_eq!(
        Vec::from_iter(found.iter().map(summary)),
        [
            "change | CreateTopics | TOPIC:offers | partitions=1, replicas=1 | unknown",
            "change | CreateTopics | TOPIC:orders | partitions=1, replicas=1, ssl.key.password=[hidden] | unknown",
        ]
    );
}
