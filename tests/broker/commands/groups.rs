use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Cli, assert_same_lines, column, lines};
use crate::support::batch::numbered;
use crate::support::broker::Broker;
use crate::support::process::{Process, tool};
use crate::support::{START_MS, requests, wait_to_see, wait_until};

pub fn lag_and_resets(broker: &Broker) {
    let (cli, mut client) = (Cli::of(broker), broker.client());
    let topic = client.create_topic("invoices", 2, &[]);
    client.append(&topic, 0, &numbered(0..10, 1));
    let take = |count| cli.ok(&format!("consume invoices -g billing -f %o, -n {count}"));
    assert_eq!([take(3), take(2)], ["0,1,2,", "3,4,"]);
    let described = cli.json("group describe billing");
    assert_eq!(
        (&described["state"], &described["total_lag"]),
        (&json!("Empty"), &json!(5))
    );
    assert_eq!(column(&described["offsets"], "lag"), json!([5, 0]));

    let committed = || column(&cli.json("group describe billing")["offsets"], "committed");
    let preview = cli.json("group reset billing --to latest --dry-run");
    let change = json!({"topic": "invoices", "partition": 0, "old_offset": 5, "new_offset": 10});
    assert_eq!(preview[0], change);
    cli.fails("group reset billing --to latest", "no terminal to ask on");
    assert_eq!(committed(), json!([5, 0]));
    let time = format!("@{}", *START_MS + 7);
    for (to, offset) in [
        ("latest", 10),
        ("earliest", 0),
        ("4", 4),
        ("99", 10),
        (&time, 7),
    ] {
        cli.ok(&format!(
            "group reset billing --topic invoices:0 --to {to} --yes"
        ));
        assert_eq!(committed(), json!([offset, 0]), "{to}");
    }
    assert_eq!(take(1), "7,");

    cli.fails(
        "group reset fresh --topic invoices --to -1 --yes",
        "does not exist",
    );
    cli.ok("group reset fresh --topic invoices --to -1 --yes --create");
    let join = requests::consumer_heartbeat("fresh", ("member-1", 0), &topic, &[]);
    let mut epoch = 0;
    let described = wait_to_see(
        "the member to own both partitions",
        || {
            epoch = client
                .call(&join.clone().with_member_epoch(epoch))
                .member_epoch;
            cli.json("group describe fresh")
        },
        |group| group["members"][0]["partitions"] == 2,
    );
    assert_eq!(
        (&described["protocol"], &described["total_lag"]),
        (&json!("consumer"), &json!(1))
    );
    assert_eq!(
        column(&described["offsets"], "member"),
        json!(["member-1", "member-1"])
    );
    let listed = cli.json("group list");
    assert_eq!(column(&listed, "protocol"), json!(["classic", "consumer"]));
    for line in ["reset fresh --to start", "delete billing fresh"] {
        cli.fails(&format!("group {line} --yes"), "has 1 member");
    }

    cli.fails("group delete billing", "no terminal to ask on");
    cli.ok("group delete billing --yes");
    for line in ["describe billing", "delete billing --yes"] {
        cli.fails(&format!("group {line}"), "\"billing\" does not exist");
    }
}

#[test]
fn lag_is_shown_and_offsets_are_moved() {
    lag_and_resets(&Broker::new(2).started());
}

#[test]
fn a_reset_is_shown_before_it_is_asked_about() {
    let broker = Broker::new(1).started();
    let (cli, mut client) = (Cli::of(&broker), broker.client());
    let topic = client.create_topic("invoices", 1, &[]);
    client.append(&topic, 0, &numbered(0..10, 1));
    client.commit("billing", &topic, 0, 3);
    let dialogue = [("invoices  0          3           10", "yes")];
    cli.on_a_terminal("group reset billing --to end", &dialogue)
        .success();
    assert_eq!(client.committed("billing", &topic, 0), 10);
}

#[test]
fn members_share_partitions_with_other_clients_and_leave_when_told() {
    let broker = Broker::new(1).started();
    let cli = Cli::of(&broker);
    cli.ok("topic create work other -p 4");
    let await_members = |count: usize, partitions: u64| {
        let shares = || {
            let described = cli.run("group describe crew --json", b"").stdout;
            let group: Value = serde_json::from_slice(&described).unwrap_or(json!({"members": []}));
            let shares = column(&group["members"], "partitions");
            Vec::from_iter(shares.as_array().unwrap().iter().flat_map(Value::as_u64))
        };
        wait_to_see("a stable group", shares, |it| {
            it.len() == count && !it.contains(&0) && it.iter().sum::<u64>() == partitions
        });
    };
    let (mut first, _) = cli.start("consume work -g crew");
    cli.feed("produce work -K :", keyed(0..100));
    wait_until("the first records", || {
        first.stdout().lines().count() == 100
    });
    let (mut second, _) = cli.start("consume work -g crew");
    let mut kcat = tool("kcat");
    kcat.args([
        "-u",
        "-Xpartition.assignment.strategy=range",
        "-b",
        &broker.address().to_string(),
    ]);
    let mut kcat = Process::spawn(kcat.args(["-G", "crew", "other"]));
    await_members(3, 8);
    cli.feed("produce work -K :", keyed(100..200));
    let seen = |a: &Process, b: &Process| a.stdout() + &b.stdout();
    wait_until("the next records", || {
        seen(&first, &second).lines().count() >= 200
    });
    assert!(!second.stdout().is_empty());

    kcat.stop();
    first.stop();
    await_members(1, 4);
    cli.feed("produce work -K :", keyed(200..300));
    wait_until("the last records", || {
        BTreeSet::from_iter(seen(&first, &second).lines()).len() == 300
    });
    second.stop();
    assert_same_lines(&seen(&first, &second), &lines(0..300));
    let group = cli.json("group describe crew");
    assert_eq!(
        (&group["state"], &group["total_lag"]),
        (&json!("Empty"), &json!(0))
    );
}

fn keyed(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|n| format!("{n}:{n}\n")).collect()
}
