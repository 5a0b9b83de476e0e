//! Malformed, oversized and corrupt requests. The differential test checks their error codes; these check that
//! memory stays bounded and that no other client notices.

use std::io::{self, Read, Write};
use std::net::Shutdown;

use bytes::BufMut;
use kafka_protocol::ResponseError::{MessageTooLarge, UnsupportedVersion};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};

use crate::support::bad_batches::bad_batches;
use crate::support::batch::{
    Batch, Codec, assert_same_records, numbered, put_unsigned_varint, put_varint,
};
use crate::support::broker::Broker;
use crate::support::client::{Client, frame, header, is_closed, with_length};
use crate::support::requests::{self, LATEST, Topic};
use crate::support::{KIB, MIB, wait_until};

/// A broker with a well-behaved client, whose one connection has to keep working.
struct Scene {
    broker: Broker,
    bystander: Client,
    topic: Topic,
    /// For the bad requests to aim at.
    target: Topic,
    end: i64,
    rss_at_start: usize,
}

impl Scene {
    /// With one shard, so that the bystander shares everything with the bad client.
    fn new(settings: &[&str]) -> Scene {
        let broker = Broker::new(1).with(settings).started();
        let mut bystander = broker.client();
        let [topic, target] =
            ["bystander", "target"].map(|name| bystander.create_topic(name, 1, &[]));
        Scene {
            rss_at_start: broker.peak_rss(),
            broker,
            bystander,
            topic,
            target,
            end: 0,
        }
    }

    /// The batch is large enough to need a share of the shard's request memory.
    #[track_caller]
    fn assert_undisturbed(&mut self) {
        let records = numbered(self.end..self.end + 2, 20 * KIB);
        self.bystander.append(&self.topic, 0, &records);
        let mut fetched = self
            .bystander
            .fetch(&self.topic, 0, self.end)
            .records
            .unwrap();
        assert_same_records(
            &Batch::split_all(&mut fetched)[0].records(),
            &records,
            "bystander",
        );
        self.end += 2;
    }

    #[track_caller]
    fn assert_grew_less_than(&self, bytes: usize) {
        let growth = self.broker.peak_rss() - self.rss_at_start;
        assert!(growth < bytes, "peak memory grew by {} MiB", growth / MIB);
    }

    #[track_caller]
    fn finish(mut self, growth_max: usize) {
        self.assert_undisturbed();
        self.assert_grew_less_than(growth_max);
        self.broker.stop();
    }

    #[track_caller]
    fn assert_closes(&mut self, case: &str, bytes: &[u8]) {
        let mut client = self.broker.client();
        // The broker may close before it has read everything.
        let _ = client.socket.write_all(bytes);
        client.assert_closed(case);
        self.assert_undisturbed();
    }
}

fn raw<R: Request>(version: i16, body: &[u8]) -> Vec<u8> {
    with_length(&[&header::<R>(version, 0), body].concat())
}

#[test]
fn malformed_frames_close_their_connection() {
    let mut scene = Scene::new(&[]);
    let keyed = |key: i16, version: i16| {
        with_length(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 32]].concat())
    };
    let mut huge_count = Vec::new();
    put_unsigned_varint(&mut huge_count, u32::MAX.into());
    let cases = [
        ("an empty frame", with_length(&[])),
        ("a frame of three bytes", with_length(&[0, 3, 0])),
        ("a negative length", vec![0xff; 8]),
        (
            "a length over the limit",
            [&(101 * MIB as u32).to_be_bytes()[..], &[0; 8]].concat(),
        ),
        (
            "a Metadata request of 50 MiB",
            [&(50 * MIB as u32).to_be_bytes()[..], &[0, 3, 0, 1]].concat(),
        ),
        (
            "HTTP",
            b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        ),
        (
            "TLS",
            b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec(),
        ),
        ("an unknown API", keyed(999, 0)),
        ("a negative API", keyed(-1, 0)),
        (
            "an API that is not advertised",
            keyed(ApiKey::BrokerHeartbeat as i16, 0),
        ),
        ("a version too new", keyed(ApiKey::Fetch as i16, 99)),
        ("a version too old", keyed(ApiKey::Fetch as i16, 3)),
        (
            "a client id longer than the frame",
            with_length(&[0, 3, 0, 1, 0, 0, 0, 0, 0x7f, 0xff, b'x']),
        ),
        (
            "a count of two billion",
            raw::<MetadataRequest>(1, &i32::MAX.to_be_bytes()),
        ),
        (
            "a compact count of four billion",
            raw::<MetadataRequest>(12, &huge_count),
        ),
        (
            "a varint without end",
            raw::<MetadataRequest>(12, &[0xff; 20]),
        ),
    ];
    for (case, bytes) in cases {
        scene.assert_closes(case, &bytes);
    }
    scene.finish(32 * MIB);
}

#[test]
fn an_api_versions_request_from_the_future_gets_the_range_to_use() {
    let broker = Broker::new(1).started();
    let mut client = broker.client();
    client
        .socket
        .write_all(&raw::<ApiVersionsRequest>(99, b"anything"))
        .unwrap();
    let answer =
        ApiVersionsResponse::decode(&mut client.read_frame().unwrap().slice(4..), 0).unwrap();
    assert_eq!(answer.error_code, UnsupportedVersion.code());
    let own = answer
        .api_keys
        .iter()
        .find(|api| api.api_key == ApiVersionsRequest::KEY)
        .unwrap();
    assert_eq!(
        client
            .call_at(0, &ApiVersionsRequest::default())
            .api_keys
            .iter()
            .find(|api| *api == own),
        Some(own)
    );
}

#[test]
fn damaged_requests_of_every_api_harm_nobody() {
    let mut scene = Scene::new(&["auto.create.topics.enable=false"]);
    let topic = &scene.target;
    scene.bystander.await_coordinator("group");
    let joined = JoinGroupResponse::default().with_member_id(requests::text("member"));
    let mut originals = Vec::new();
    // For each API, a version with fixed-width lengths and one with varints.
    for pick in [0, 1] {
        let of = |versions: [i16; 2]| versions[pick];
        originals.extend([
            frame(of([0, 3]), &ApiVersionsRequest::default()),
            frame(of([4, 13]), &requests::metadata(&["target"])),
            frame(
                of([7, 13]),
                &requests::produce(topic, [(0, Batch::numbered(0..2, 5).encode())]),
            ),
            frame(of([11, 18]), &requests::fetch(topic, [(0, 0)])),
            frame(of([2, 11]), &requests::list_offsets(topic, [(0, 5)])),
            frame(of([1, 5]), &requests::init_producer_id()),
            frame(
                of([4, 7]),
                &requests::create_topics(vec![requests::creatable(
                    "target",
                    1,
                    &["retention.ms=1"],
                )]),
            ),
            frame(
                of([3, 6]),
                &requests::delete_topics(of([3, 6]), &["unknown"]),
            ),
            frame(of([2, 6]), &requests::find_coordinator(of([2, 6]), "group")),
            frame(
                of([5, 9]),
                &requests::join_group("group", "", &[("range", "bytes")]),
            ),
            frame(
                of([3, 5]),
                &requests::sync_group("group", &joined, &[("member", "bytes")]),
            ),
            frame(of([3, 4]), &requests::heartbeat("group", &joined)),
            frame(
                of([1, 5]),
                &LeaveGroupRequest::default().with_group_id(requests::text("group")),
            ),
            frame(
                of([7, 10]),
                &requests::offset_commit("group", topic, [(0, 1)]),
            ),
            frame(
                of([5, 10]),
                &requests::offset_fetch(of([5, 10]), "group", Some((topic, &[0]))),
            ),
        ]);
    }
    let mut random = fastrand::Rng::with_seed(7);
    for original in originals {
        for _ in 0..60 {
            let mut payload = original[4..].to_vec();
            let at = random.usize(2..payload.len());
            match random.u8(..3) {
                0 => payload.truncate(at),
                1 => payload[at] = random.u8(..),
                _ => payload[at..]
                    .iter_mut()
                    .take(4)
                    .zip(
                        random
                            .choice([[0xff; 4], [0x7f, 0xff, 0xff, 0xff], [0x80, 0, 0, 0], [0; 4]])
                            .unwrap(),
                    )
                    .for_each(|(byte, new)| *byte = new),
            }
            // Whether it answers or not, the broker closes once we have.
            let mut client = scene.broker.client();
            client.socket.write_all(&with_length(&payload)).unwrap();
            let _ = client.socket.shutdown(Shutdown::Write);
            let ended = client.socket.read_to_end(&mut Vec::new());
            assert!(
                ended.as_ref().err().is_none_or(is_closed),
                "{ended:?} after {payload:x?}"
            );
        }
        scene.assert_undisturbed();
    }
    scene.finish(64 * MIB);
}

#[test]
fn corrupt_batches_are_refused_and_leave_no_trace() {
    let scene = Scene::new(&[]);
    let mut client = scene.broker.client();
    for (case, bytes) in bad_batches() {
        let answer = client
            .call(&requests::produce(&scene.target, [(0, bytes)]))
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        assert!(
            answer.error_code != 0 && answer.base_offset == -1,
            "{case}: {answer:?}"
        );
        assert_eq!(client.offset_at(&scene.target, 0, LATEST), 0, "{case}");
    }
    assert_eq!(
        client
            .produce(&scene.target, 0, &Batch::numbered(0..1, MIB))
            .error_code,
        MessageTooLarge.code()
    );
    // Kafka never answers this one, so the differential test cannot ask it.
    let mut null = requests::produce(&scene.target, [(0, Vec::new())]);
    null.topic_data[0].partition_data[0].records = None;
    assert_ne!(
        client.call(&null).responses[0].partition_responses[0].error_code,
        0
    );
    client.append(&scene.target, 0, &numbered(0..1, MIB - KIB));
    scene.finish(32 * MIB);
}

#[test]
fn decompression_bombs_are_refused_in_bounded_memory() {
    const VALUE_BYTES: usize = 200 * MIB;
    // One well-formed record, with a null key, a value of zeros and no headers.
    let mut fields = vec![0, 0, 0, 1];
    put_varint(&mut fields, VALUE_BYTES as i64);
    let mut head = Vec::new();
    put_varint(&mut head, (fields.len() + VALUE_BYTES + 1) as i64);
    head.extend(fields);
    let zeros = vec![0; VALUE_BYTES + 1];
    let mut bombs: Vec<_> = [Codec::Gzip, Codec::Lz4, Codec::Zstd]
        .map(|codec| (codec, codec.compress(head.chain(&zeros[..]))))
        .into();
    let mut claim = Vec::new();
    put_unsigned_varint(&mut claim, u32::MAX.into());
    bombs.push((Codec::Snappy, [claim, vec![0; 100]].concat()));

    for (codec, body) in bombs {
        assert!(
            body.len() < MIB - KIB,
            "the size limit alone would refuse {codec:?}"
        );
        let bomb = Batch::numbered(0..1, 0).with_body(codec, body);
        let mut scene = Scene::new(&[]);
        let mut client = scene.broker.client();
        // One costs less than it holds. Later ones may find the allocator still keeping the last one's pages.
        for growth_max in [160, 320, 320, 320, 320, 320, 320] {
            assert_ne!(
                client.produce(&scene.target, 0, &bomb).error_code,
                0,
                "{codec:?}"
            );
            scene.assert_grew_less_than(growth_max * MIB);
        }
        scene.assert_undisturbed();
    }
}

#[test]
fn requests_with_millions_of_entries_are_turned_away_in_bounded_memory() {
    let mut scene = Scene::new(&[]);
    let list = |entry: &[u8], count: usize| {
        let mut bytes = Vec::new();
        put_unsigned_varint(&mut bytes, count as u64 + 1);
        [bytes, entry.repeat(count)].concat()
    };
    let mut produce = vec![0];
    produce.put_i16(1);
    produce.put_i32(1000);
    let requests = [
        raw::<ProduceRequest>(9, &[produce, list(&[1, 1, 0], 8_000_000), vec![0]].concat()),
        raw::<MetadataRequest>(9, &[list(&[1, 0], 2_000_000), vec![0; 4]].concat()),
        raw::<FindCoordinatorRequest>(4, &[vec![0], list(&[1], 4_000_000), vec![0]].concat()),
        raw::<DeleteTopicsRequest>(4, &[list(&[1], 4_000_000), vec![0; 5]].concat()),
    ];
    for request in requests {
        let mut client = scene.broker.client();
        let outcome = client
            .socket
            .write_all(&request)
            .and_then(|()| client.read_frame());
        assert!(
            outcome.as_ref().err().is_none_or(is_closed),
            "{:?}",
            outcome.err()
        );
        scene.assert_undisturbed();
    }
    scene.finish(256 * MIB);
}

#[test]
fn frames_that_are_announced_and_never_sent_hold_up_nobody() {
    let mut scene = Scene::new(&[]);
    let announce = |_| {
        let mut client = scene.broker.client();
        client
            .socket
            .write_all(&[&(100 * MIB as u32).to_be_bytes()[..], &[0; 1000]].concat())
            .unwrap();
        client
    };
    let _stalled: Vec<_> = (0..200).map(announce).collect();
    (0..20).for_each(|_| scene.assert_undisturbed());
    scene.finish(64 * MIB);
}

#[test]
fn clients_that_never_read_hold_up_nobody() {
    let mut scene = Scene::new(&[]);
    scene
        .bystander
        .append_in_batches(&scene.target, 0, &numbered(0..1000, KIB), 10);
    // Each asks for 2 GB in all.
    let fetches = frame(12, &requests::fetch(&scene.target, [(0, 0)])).repeat(2000);
    let flood = |_| {
        let mut client = scene.broker.client();
        client.socket.set_nonblocking(true).unwrap();
        let sent = client.socket.write_all(&fetches);
        assert!(
            sent.err()
                .is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
        );
        client
    };
    let _deaf: Vec<_> = (0..20).map(flood).collect();
    // More than the journal holds, so its space has to come back while they are stuck.
    (0..500).for_each(|_| scene.assert_undisturbed());
    scene.finish(128 * MIB);
}

#[test]
fn connections_past_the_limit_are_not_served_and_idle_ones_are_closed() {
    let mut broker = Broker::new(2).with(&["max.connections=3"]).started();
    let ask = |client: &mut Client| client.try_call(&requests::metadata(&[]));
    let mut clients: Vec<_> = (0..3).map(|_| broker.client()).collect();
    clients
        .iter_mut()
        .for_each(|client| drop(ask(client).unwrap()));
    let mut extra = broker.client();
    extra
        .socket
        .set_read_timeout(Some(std::time::Duration::from_millis(300)))
        .unwrap();
    assert!(ask(&mut extra).is_err());
    drop((extra, clients.pop()));
    wait_until("a place to come free", || ask(&mut broker.client()).is_ok());
    clients
        .iter_mut()
        .for_each(|client| drop(ask(client).unwrap()));

    broker.stop();
    broker.set("connections.max.idle.ms=200");
    broker.start();
    broker.client().assert_closed("a silence");
}
