use serde_json::json;

use super::{Cli, column};
use crate::support::broker::Broker;
use crate::support::wait_until;

pub fn manage(broker: &Broker) {
    let cli = Cli::of(broker);
    let created = cli.ok("topic create orders audit -p 2 -c retention.ms=5000000");
    assert_eq!(created, "Created audit, orders.\n");
    cli.fails("topic create orders", "orders already exists");
    let again = cli.json("topic create orders --if-not-exists");
    assert_eq!(again, json!({"created": [], "existing": ["orders"]}));
    cli.fails("topic create a/b", "InvalidTopic");
    cli.fails("topic create wide -r 3", "InvalidReplicationFactor");
    cli.fails("topic create odd -c retension.ms=1", "retension.ms");
    let listed = "NAME    PARTITIONS  REPLICAS\naudit   2           1\norders  2           1\n";
    assert_eq!(cli.ok("topic list"), listed);

    cli.feed("produce orders -p 1", "a\nb\n");
    cli.ok("topic add-partitions orders --count 1");
    cli.fails(
        "topic add-partitions orders --total 2",
        "already has 3 partitions",
    );
    let described = cli.json("topic describe orders");
    assert_eq!(
        column(&described["partitions"], "end_offset"),
        json!([0, 2, 0])
    );
    assert_eq!(
        described["partitions"][2]["in_sync"],
        described["partitions"][2]["replicas"]
    );
    let own = json!([{"key": "retention.ms", "value": "5000000", "source": "topic"}]);
    assert_eq!(described["configs"], own);
    assert!(
        cli.ok("topic describe orders --all-configs")
            .contains("cleanup.policy")
    );

    cli.fails(
        "topic alter orders --set retention.ms=1000",
        "may delete records",
    );
    cli.fails("topic alter orders --set segment.ms=soon", "segment.ms");
    cli.fails("topic alter orders --unset retension.ms", "no setting");
    cli.ok("topic alter orders --set retention.ms=-1 --set segment.ms=7000000");
    cli.ok("topic alter orders --unset retention.ms --yes");
    wait_until("the settings to change", || {
        column(&cli.json("topic describe orders")["configs"], "key") == json!(["segment.ms"])
    });

    for line in [
        "describe",
        "delete --yes",
        "alter --set segment.ms=1",
        "add-partitions -n 1",
    ] {
        cli.fails(&format!("topic {line} ordres"), "\"ordres\" does not exist");
    }
    cli.fails("topic delete orders missing --yes", "does not exist");
    cli.fails("topic delete orders", "no terminal to ask on");
    assert_eq!(
        column(&cli.json("topic list"), "name"),
        json!(["audit", "orders"])
    );
    cli.ok("topic delete orders audit --yes");
    wait_until("the topics to go", || cli.json("topic list") == json!([]));
}

#[test]
fn topics_are_created_changed_and_deleted() {
    manage(&Broker::new(2).started());
}

#[test]
fn a_terminal_is_asked_before_a_deletion() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create orders");
    let declined = cli.on_a_terminal("topic delete orders", &[("[y/N]", "")]);
    assert!(!declined.status.success() && declined.text().contains("nothing was changed"));
    assert_eq!(column(&cli.json("topic list"), "name"), json!(["orders"]));
    cli.on_a_terminal("topic delete orders", &[("[y/N]", "y")])
        .success();
    assert_eq!(cli.json("topic list"), json!([]));
}
