use serde_json::json;

use super::{Cli, column};
use crate::support::broker::Broker;
use crate::support::wait_until;

pub const AUTHORIZER: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];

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
