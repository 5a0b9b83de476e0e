//! Scripts for Fetch, ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::*;

use super::probe::Probe;
use crate::support::START_MS;
use crate::support::batch::{Batch, Codec, numbered};
use crate::support::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP, Topic, text};

pub fn fetch(probe: &mut Probe) {
    // Partition 2 stays empty, and partition 3 has zstd, which old versions cannot ask for.
    let topic = probe.topic("fetched", 4, &[]);
    for partition in [0, 1] {
        probe
            .client
            .append_in_batches(&topic, partition, &numbered(0..9, 30), 3);
    }
    probe.client.produce(
        &topic,
        3,
        &Batch::numbered(0..2, 30).compressed(Codec::Zstd),
    );
    let batch_bytes = Batch::numbered(0..3, 30).encode().len() as i32;
    let from = |places: &[(i32, i64)]| requests::fetch(&topic, places.to_vec());
    let bent = |bend: &dyn Fn(&mut fetch_request::FetchPartition)| {
        let mut request = from(&[(0, 0), (1, 0)]);
        request.topics[0].partitions.iter_mut().for_each(bend);
        request
    };

    probe.ask("from the start", from(&[(0, 0), (1, 0), (2, 0)]));
    probe.ask("inside a batch", from(&[(0, 4), (1, 8)]));
    probe.ask("at the end", from(&[(0, 9)]));
    probe.ask(
        "waiting in vain",
        from(&[(0, 9)]).with_min_bytes(1).with_max_wait_ms(20),
    );
    probe.ask(
        "waiting for more than there is",
        from(&[(0, 6)]).with_min_bytes(9999).with_max_wait_ms(20),
    );
    probe.ask(
        "out of range",
        from(&[(0, 10), (1, -1), (2, 1)])
            .with_min_bytes(1)
            .with_max_wait_ms(i32::MAX),
    );
    probe.ask("unknown partitions", from(&[(4, 0), (0, 6), (-1, 0)]));
    probe.ask(
        "unknown topic",
        requests::fetch(&Topic::absent("unknown"), [(0, 0)]),
    );
    probe.ask("no partitions", from(&[]));
    probe.ask("no topics", from(&[]).with_topics(Vec::new()));
    probe.ask("zstd", from(&[(3, 0)]));
    let zstd = probe.topic("fetched-zstd", 1, &["compression.type=zstd"]);
    probe.ask("a zstd topic", requests::fetch(&zstd, [(0, 0)]));
    probe.ask(
        "read committed",
        from(&[(0, 6), (2, 0), (1, 99)]).with_isolation_level(1),
    );
    probe.ask("a rack", from(&[(0, 6)]).with_rack_id(text("east")));
    probe.ask(
        "answer limit under one batch",
        from(&[(2, 0), (0, 0), (1, 0)]).with_max_bytes(1),
    );
    probe.ask(
        "answer limit of four batches",
        from(&[(0, 0), (1, 0)]).with_max_bytes(4 * batch_bytes),
    );
    probe.ask(
        "answer limit of 0",
        from(&[(0, 0), (1, 0)]).with_max_bytes(0),
    );
    probe.ask(
        "partition limit under one batch",
        bent(&|partition| partition.partition_max_bytes = 1),
    );
    probe.ask(
        "partition limit inside a batch",
        bent(&|partition| partition.partition_max_bytes = batch_bytes + 70),
    );
    probe.ask(
        "partition limit of 0",
        bent(&|partition| partition.partition_max_bytes = 0),
    );
    probe.ask(
        "current leader epoch",
        bent(&|partition| partition.current_leader_epoch = 0),
    );
    for (case, offset, epoch) in [
        ("shared history", 3, 0),
        ("longer history", 12, 0),
        ("future history", 3, 4),
    ] {
        let place = |partition: &mut fetch_request::FetchPartition| {
            (partition.fetch_offset, partition.last_fetched_epoch) = (offset, epoch)
        };
        probe.ask(case, bent(&place));
    }
    probe.ask(
        "future leader epoch",
        bent(&|partition| partition.current_leader_epoch = 1),
    );
    probe.ask(
        "past leader epoch",
        bent(&|partition| partition.current_leader_epoch = -2),
    );
    probe.ask(
        "last fetched epoch",
        bent(&|partition| partition.last_fetched_epoch = 0),
    );
    if probe.version::<FetchRequest>() >= 7 {
        sessions(probe, &topic);
    }
}

fn sessions(probe: &mut Probe, topic: &Topic) {
    let from = |places: &[(i32, i64)]| requests::fetch(topic, places.to_vec());
    let id = probe
        .ask(
            "opening a session",
            from(&[(0, 6), (1, 9), (2, 0)]).with_session_epoch(0),
        )
        .session_id;
    let next =
        |epoch, places: &[(i32, i64)]| from(places).with_session_id(id).with_session_epoch(epoch);
    probe.ask("session, same offsets", next(1, &[]));
    probe.ask("session, caught up", next(2, &[(0, 9)]));
    probe.client.append(topic, 1, &numbered(9..10, 30));
    probe.ask("session, new records", next(3, &[]));
    probe.ask("session, epoch repeated", next(3, &[]));
    probe.ask("session, epoch skipped", next(9, &[]));
    let forgotten = ForgottenTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(vec![1]);
    probe.ask(
        "session, partition forgotten",
        next(4, &[]).with_forgotten_topics_data(vec![forgotten]),
    );
    probe.ask("session, partitions added", next(5, &[(1, 10), (7, 0)]));
    probe.ask("session, errors repeat", next(6, &[]));
    probe.ask("closing a session", next(-1, &[(0, 9)]));
    probe.ask("closed session", next(7, &[]));
    probe.ask(
        "epoch without a session",
        from(&[(0, 9)]).with_session_epoch(1),
    );
}

pub fn list_offsets(probe: &mut Probe) {
    let topic = probe.topic("searched", 2, &[]);
    let mut records = numbered(0..9, 10);
    for (record, time) in records.iter_mut().zip([10, 30, 20, 25, 70, 70, 40, 50, 60]) {
        record.timestamp = *START_MS + time;
    }
    for (batch, codec) in records
        .chunks(3)
        .zip([Codec::None, Codec::Gzip, Codec::None])
    {
        probe
            .client
            .produce(&topic, 0, &Batch::of(batch).compressed(codec));
    }
    // Partition 1 stays empty.
    let at = |timestamp| requests::list_offsets(&topic, [(0, timestamp), (1, timestamp)]);
    for timestamp in [LATEST, EARLIEST, MAX_TIMESTAMP, -4, -5, -6, -7, 0, i64::MAX] {
        probe.ask(&format!("timestamp {timestamp}"), at(timestamp));
    }
    for time in [10, 11, 20, 31, 70, 71] {
        probe.ask(&format!("time {time}"), at(*START_MS + time));
    }
    probe.ask("read committed", at(LATEST).with_isolation_level(1));
    for timestamp in [EARLIEST, MAX_TIMESTAMP, -4, 0] {
        let request = at(timestamp).with_isolation_level(1).with_timeout_ms(0);
        probe.ask(&format!("read committed, {timestamp}"), request);
    }
    probe.ask("as a debugger", at(LATEST).with_replica_id(BrokerId(-2)));
    odd_timestamps(probe);
    probe.ask(
        "unknown partitions",
        requests::list_offsets(&topic, [(2, LATEST), (0, LATEST), (-1, LATEST)]),
    );
    probe.ask(
        "unknown topic",
        requests::list_offsets(&Topic::absent("unknown"), [(0, LATEST)]),
    );
    probe.ask(
        "a partition twice",
        requests::list_offsets(&topic, [(0, LATEST), (0, EARLIEST), (1, LATEST)]),
    );
    probe.ask("no partitions", requests::list_offsets(&topic, []));
    for epoch in [-2, 0, 1] {
        let mut request = at(LATEST);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        probe.ask(&format!("leader epoch {epoch}"), request);
    }
}

/// Partition 0 has no timestamps, and partition 1 has its largest in two segments.
fn odd_timestamps(probe: &mut Probe) {
    let topic = probe.topic("odd", 2, &["segment.bytes=1048576"]);
    let mut untimed = numbered(0..2, 10);
    untimed.iter_mut().for_each(|record| record.timestamp = -1);
    probe.client.append(&topic, 0, &untimed);
    let mut large = numbered(0..4, 300_000);
    for (record, time) in large.iter_mut().zip([10, 20, 20, 15]) {
        record.timestamp = *START_MS + time;
    }
    probe.client.append_in_batches(&topic, 1, &large, 2);
    for (case, timestamp) in [
        ("largest", MAX_TIMESTAMP),
        ("zero", 0),
        ("between", *START_MS + 15),
    ] {
        let request = requests::list_offsets(&topic, [(0, timestamp), (1, timestamp)]);
        probe.ask(&format!("odd timestamps, {case}"), request);
    }
}

pub fn epoch_ends(probe: &mut Probe) {
    // Partition 1 stays empty.
    let topic = probe.topic("epochs", 2, &[]);
    probe
        .client
        .append_in_batches(&topic, 0, &numbered(0..9, 10), 3);
    let of = |epoch| requests::epoch_ends(&topic, [(0, epoch), (1, epoch)]);
    for epoch in [-2, -1, 0, 1, i32::MAX] {
        probe.ask(&format!("end of epoch {epoch}"), of(epoch));
    }
    for epoch in [-2, 0, 1] {
        let mut request = of(0);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        probe.ask(&format!("leader epoch {epoch}"), request);
    }
    probe.ask("as a broker", of(0).with_replica_id(BrokerId(2)));
    probe.ask(
        "unknown partitions",
        requests::epoch_ends(&topic, [(2, 0), (0, 0), (-1, 0)]),
    );
    probe.ask(
        "unknown topic",
        requests::epoch_ends(&Topic::absent("unknown"), [(0, 0)]),
    );
    probe.ask(
        "a partition twice",
        requests::epoch_ends(&topic, [(0, 0), (0, 1)]),
    );
    probe.ask("no partitions", requests::epoch_ends(&topic, []));
    probe.ask("no topics", of(0).with_topics(Vec::new()));
}
