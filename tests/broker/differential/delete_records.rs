//! The script for DeleteRecords, and for what it does to the other APIs.

use super::probe::Probe;
use crate::support::batch::numbered;
use crate::support::requests::{self, EARLIEST, LATEST, delete_records};

pub fn delete(probe: &mut Probe) {
    let topic = probe.topic("trimmed", 3, &[]);
    let records = numbered(0..30, 10);
    for partition in 0..2 {
        (probe.client).append_in_batches(&topic, partition, &records, 10);
    }
    for (case, offsets) in [
        ("nothing", &[(0, 0)][..]),
        ("a whole batch", &[(0, 10)]),
        ("part of a batch", &[(0, 15)]),
        ("below the start", &[(0, 3)]),
        ("past the end", &[(0, 31)]),
        ("negative", &[(0, -2)]),
        ("empty partition", &[(2, LATEST)]),
        ("unknown partitions", &[(3, 0), (-1, 0)]),
        ("repeated", &[(1, 9), (1, 4)]),
        ("good and bad", &[(1, 5), (2, 1)]),
        ("no partitions", &[]),
    ] {
        probe.ask(case, delete_records(&topic.name, offsets));
    }
    let hasty = delete_records(&topic.name, &[(1, 6)]).with_timeout_ms(0);
    probe.ask("no time", hasty);
    probe.ask("everything", delete_records(&topic.name, &[(1, LATEST)]));
    probe.ask("unknown topic", delete_records("unknown", &[(0, 0)]));
    probe.ask(
        "internal topic",
        delete_records("__consumer_offsets", &[(0, 0)]),
    );
    for policy in ["compact", "compact,delete", ""] {
        let stem = format!("trimmed-{}", policy.len());
        let topic = probe.topic(&stem, 1, &[&format!("cleanup.policy={policy}")]);
        probe.ask(
            &format!("policy {policy:?}"),
            delete_records(&topic.name, &[(0, 0)]),
        );
    }

    probe.ask(
        "deleted records",
        requests::fetch(&topic, [(0, 14), (1, 29)]),
    );
    probe.ask(
        "from inside a deleted batch",
        requests::fetch(&topic, [(0, 15)]),
    );
    let at = |timestamp| requests::list_offsets(&topic, [(0, timestamp), (1, timestamp)]);
    probe.ask("start after a deletion", at(EARLIEST));
    probe.ask("time of a deleted record", at(records[12].timestamp));
}
