//! Filtering leaves exactly the chosen records, and all that the log needs of the header.

use fastrand::Rng;

use super::properties::{Owned, build, owned, random_records};
use super::*;

const HORIZON: i64 = NOW + 24 * HOUR;

fn read(header: &BatchHeader, body: &[u8]) -> Vec<(i64, Owned)> {
    assert!(header.crc_matches(body));
    assert_eq!(header.size(), HEADER_BYTES + body.len());
    let mut decoder = Decoder::new();
    let records = decoder.records(header, body).unwrap().map(Result::unwrap);
    records.map(|r| (r.offset, owned(r))).collect()
}

fn identity(header: &BatchHeader) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        header.base_offset()..=header.last_offset(),
        header.base_sequence()..=header.last_sequence(),
        (header.producer_id(), header.producer_epoch()),
        (header.leader_epoch(), header.append_time()),
    )
}

fn random_batch(rng: &mut Rng, codec: Compression) -> (BatchHeader, Vec<u8>) {
    let mut builder = BatchBuilder::new(codec);
    builder.producer(9, 3, 500);
    let batch = build(&mut builder, &random_records(rng, 20));
    let log_append_time = if rng.u8(..4) == 0 { 0x08 } else { 0 };
    let raw = Raw(batch.to_bytes().into()).set(FLAGS, &[codec as u8 | log_append_time]);
    let mut header = BatchHeader::parse(&raw.0).unwrap();
    header.assign(1000, 7);
    (header, raw.body().to_vec())
}

#[test]
fn pass_after_pass_leaves_the_chosen_records_as_they_were() {
    let (mut rng, mut filter) = (Rng::with_seed(4), BatchFilter::default());
    let (mut whole, mut stamped) = (0, 0);
    for codec in Compression::ALL.into_iter().cycle().take(100) {
        let (mut header, mut body) = random_batch(&mut rng, codec);
        let original = identity(&header);
        for horizon in HORIZON.. {
            let mut expected = read(&header, &body);
            let open = filter.open(&header, &body).unwrap();
            let entries = open.entries().map(Result::unwrap);
            assert!(entries.eq(expected.iter().map(|(offset, record)| Entry {
                offset: *offset,
                timestamp: record.timestamp,
                key: record.key.as_deref(),
                is_tombstone: record.value.is_none(),
            })));

            let drop_percent = [0, 20, 70][rng.usize(..3)];
            expected.retain(|_| rng.u8(..100) >= drop_percent);
            let offered = rng.bool().then_some(horizon);
            let has_tombstone = expected.iter().any(|(_, record)| record.value.is_none());
            let horizon = (header.delete_horizon_ms()).or(offered.filter(|_| has_tombstone));
            let is_same = expected.len() == header.record_count() as usize
                && horizon == header.delete_horizon_ms();
            let keep = |entry: &Entry<'_>| expected.iter().any(|kept| kept.0 == entry.offset);
            match open.retain(offered, keep).unwrap() {
                Retained::Nothing => {
                    assert_eq!(expected, []);
                    break;
                }
                Retained::Whole => {
                    assert!(is_same);
                    whole += 1;
                }
                Retained::Rewritten(new, bytes) => {
                    assert!(!is_same);
                    assert_eq!(read(&new, bytes), expected);
                    assert_eq!(identity(&new), original);
                    assert_eq!(
                        (new.compression(), new.delete_horizon_ms()),
                        (codec, horizon)
                    );
                    let timestamps = expected.iter().map(|(_, record)| record.timestamp);
                    assert_eq!(timestamps.max(), Some(new.max_timestamp()));
                    stamped += usize::from(horizon != header.delete_horizon_ms());
                    (header, body) = (new, bytes.to_vec());
                }
            }
        }
        let empty = BatchHeader::parse(header.emptied().as_bytes()).unwrap();
        assert_eq!(identity(&empty), original);
        assert_eq!(
            (read(&empty, &[]), empty.delete_horizon_ms()),
            (vec![], None)
        );
        let again = filter
            .open(&empty, &[])
            .unwrap()
            .retain(Some(HORIZON), |_| true);
        assert_eq!(again, Ok(Retained::Nothing));
    }
    assert!(
        whole > 50 && stamped > 20,
        "{whole} whole, {stamped} stamped"
    );
}

#[test]
fn a_batch_is_not_stamped_past_the_limit_on_inflation() {
    let mut builder = BatchBuilder::new(Compression::Lz4);
    builder.push(NOW, Some(b"gone"), None, &[]);
    let value = vec![0; INFLATED_BYTES_MAX - (builder.size() - HEADER_BYTES) - 13];
    builder.push(NOW, Some(b""), Some(&value), &[]);
    assert_eq!(builder.size() - HEADER_BYTES, INFLATED_BYTES_MAX);
    let (header, body) = builder.finish().into_parts();
    let mut filter = BatchFilter::default();
    let retained = filter
        .open(&header, &body)
        .unwrap()
        .retain(Some(HORIZON), |_| true);
    assert!(retained == Ok(Retained::Whole));
}

#[test]
fn a_damaged_batch_is_an_error_and_not_a_shorter_batch() {
    let raw = Raw::good(Compression::None).counting(4);
    let header = BatchHeader::parse(&raw.0).unwrap();
    let mut filter = BatchFilter::default();
    let retained = filter
        .open(&header, raw.body())
        .unwrap()
        .retain(None, |entry| entry.offset > 0);
    assert_eq!(retained, Err(BatchError::MalformedRecord { index: 3 }));
}

#[test]
fn a_client_cannot_choose_the_delete_horizon() {
    let good = Raw::good(Compression::None);
    let stored = good.clone().set(FLAGS, &[0x40]).validate(&RULES).unwrap();
    assert_eq!(stored.to_bytes(), good.0);
}
