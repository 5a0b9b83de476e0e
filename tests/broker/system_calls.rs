//! What strace sees of the data path.

use std::fs;

use crate::support::batch::{assert_same_records, numbered};
use crate::support::broker::Broker;
use crate::support::{KIB, MIB, files, wait_for};

/// Every call outside io_uring that can put bytes in a file, and those that the data path should be using.
const TRACED: &str = "trace=write,writev,pwrite64,pwritev,pwritev2,copy_file_range,splice,mmap,sendfile,io_uring_enter";

#[test]
fn segments_are_written_through_io_uring_and_large_fetches_sent_with_sendfile() {
    let mut broker = Broker::new(2);
    let file = broker.home().join("trace");
    broker.set_strace(&[
        "--successful-only",
        "--decode-fds=path",
        "-s",
        "0",
        "-e",
        TRACED,
        "-o",
        file.to_str().unwrap(),
    ]);
    broker.start();
    let mut client = broker.client();
    let topic = client.create_topic("traced", 2, &[]);
    // Small batches go by way of the journal, and large ones straight to the segment.
    let records = numbered(0..2048, 4 * KIB);
    for (partition, per_batch) in [(0, 4), (1, 128)] {
        client.append_in_batches(&topic, partition, &records, per_batch);
    }
    for partition in [0, 1] {
        assert_same_records(&client.records(&topic, partition), &records, "traced");
    }
    let main_thread = format!("{} ", broker.process().id());
    broker.stop();
    let trace = wait_for("the end of the trace", || {
        let trace = fs::read_to_string(&file).unwrap();
        let has_ended = trace
            .lines()
            .any(|line| line.starts_with(&main_thread) && line.contains("+++ exited"));
        has_ended.then_some(trace)
    });
    let calls = |name: &str| {
        let opening = format!(" {name}(");
        trace.lines().filter(move |line| line.contains(&opening))
    };

    assert!(
        calls("write").any(|line| line.contains("/stderr>")),
        "the trace does not name files"
    );
    assert!(files::log_bytes(broker.data()) > 16 * MIB);
    assert!(calls("io_uring_enter").count() > 0);
    let direct = trace
        .lines()
        .find(|line| line.contains(".log>") && !line.contains(" sendfile("));
    assert_eq!(
        direct, None,
        "a segment was written or mapped outside io_uring"
    );

    for partition in ["/traced-0/", "/traced-1/"] {
        let sends = calls("sendfile").filter(|line| line.contains(partition));
        let bytes: usize = sends
            .map(|line| line.rsplit_once("= ").unwrap().1.parse::<usize>().unwrap())
            .sum();
        // The newest records are still in memory, and are sent from there.
        assert!(
            bytes > 4 * MIB,
            "sendfile sent {bytes} of the 8 MiB in {partition}"
        );
    }
}
