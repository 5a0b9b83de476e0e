use serde_json::json;

use super::logs::{assert_found, dump, verify};
use super::{Cli, column};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::transactions::Transactor;
use crate::support::wait_until;

/// Those in which a client adds partitions itself, and keeps its epoch.
const ADD_VERSION: i16 = 3;
const PRODUCE_VERSION: i16 = 11;
const END_VERSION: i16 = 3;

pub fn only_committed_records(broker: &Broker) {
    let (cli, mut client) = (Cli::of(broker), broker.client());
    let topic = client.create_topic("payments", 1, &[]);
    let [first, second] = ["a", "b"].map(|name| Transactor::start(&mut client, name, 600_000));
    let write = |client: &mut Client, writer: &Transactor, sequence| {
        client.call_at(ADD_VERSION, &writer.add(ADD_VERSION, &topic, &[0]));
        let answer = client.call_at(PRODUCE_VERSION, &writer.produce(&topic, 0, sequence));
        assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    };
    let end = |client: &mut Client, writer: &Transactor, is_commit| {
        assert_eq!(
            client
                .call_at(END_VERSION, &writer.end(is_commit))
                .error_code,
            0
        );
        client.await_transaction(&writer.name, "Complete");
    };
    write(&mut client, &first, 0);
    write(&mut client, &second, 0);
    end(&mut client, &first, false);
    write(&mut client, &first, 1);
    end(&mut client, &second, true);
    end(&mut client, &first, true);
    write(&mut client, &second, 1);
    cli.feed("produce payments", "behind an open transaction\n");

    let offsets = |options: &str| cli.ok(&format!("consume payments -e -f %o, {options}"));
    assert_eq!(offsets(""), "1,3,");
    assert_eq!(offsets("--uncommitted"), "0,1,3,6,7,");
    end(&mut client, &second, false);
    wait_until("the abort", || offsets("") == "1,3,7,");
    assert_eq!(offsets("--group audit"), "1,3,7,");
    assert_eq!(cli.json("group describe audit")["total_lag"], 0);
}

#[test]
fn aborted_records_are_skipped_and_markers_are_dumped() {
    let mut broker = Broker::new(1)
        .with(&["transaction.state.log.num.partitions=1"])
        .started();
    only_committed_records(&broker);
    broker.stop();
    let dir = broker.partition_dir("payments", 0);
    let outcomes = json!(["abort", "commit", "commit", "abort"]);
    assert_eq!(column(&dump(&dir, "", "marker"), "outcome"), outcomes);
    assert_eq!(
        column(&dump(&dir, "--indexes", "abortindex"), "first_offset"),
        json!([0, 6])
    );
    assert_eq!(verify(&dir)["records"], 5);
    assert_eq!(verify(broker.data())["findings"], json!([]));
    let index = broker.segments("payments", 0)[0].with_extension("abortindex");
    assert_found(&dir, &index, |bytes| bytes[40] ^= 1, " at byte 32: ");
}
