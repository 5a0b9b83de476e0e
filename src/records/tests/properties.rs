//! Seeded random batches: what is built reads back, and no damage gets past or panics.

use fastrand::Rng;
use kafka_protocol::records::{RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

use super::*;

const HEADER_KEYS: [&str; 3] = ["", "trace", "ключ"];

#[derive(Debug, PartialEq)]
pub(super) struct Owned {
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Null, empty, or a length on either side of where a varint widens.
fn random_bytes(rng: &mut Rng) -> Option<Vec<u8>> {
    let length = match rng.u8(..40) {
        0..8 => return None,
        8 => rng.usize(8185..8195),
        9..16 => 0,
        _ => rng.usize(..70),
    };
    Some((0..length).map(|_| rng.u8(b'a'..b'e')).collect())
}

pub(super) fn random_records(rng: &mut Rng, count_max: usize) -> Vec<Owned> {
    let record = |rng: &mut Rng| Owned {
        timestamp: NOW - (rng.i64(0..NOW) >> rng.u32(..48)),
        key: random_bytes(rng),
        value: random_bytes(rng),
        headers: HEADER_KEYS[..rng.usize(..=HEADER_KEYS.len())]
            .iter()
            .map(|&key| (key.to_owned(), random_bytes(rng)))
            .collect(),
    };
    (0..rng.usize(1..=count_max)).map(|_| record(rng)).collect()
}

pub(super) fn build(builder: &mut BatchBuilder, records: &[Owned]) -> ValidBatch {
    for record in records {
        let headers = record
            .headers
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_deref()));
        let headers: Vec<_> = headers.collect();
        builder.push(
            record.timestamp,
            record.key.as_deref(),
            record.value.as_deref(),
            &headers,
        );
    }
    assert_eq!(builder.len(), records.len());
    builder.finish()
}

pub(super) fn owned(record: Record<'_>) -> Owned {
    let header = |(key, value): (&[u8], Option<&[u8]>)| {
        (
            String::from_utf8(key.to_vec()).unwrap(),
            value.map(Vec::from),
        )
    };
    Owned {
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: record.headers.map(header).collect(),
    }
}

#[test]
fn built_batches_pass_unchanged_and_read_back() {
    let mut rng = Rng::with_seed(1);
    let (mut validator, mut decoder) = (Validator::new(), Decoder::new());
    let mut builders = Compression::ALL.map(BatchBuilder::new);
    for round in 0..150 {
        let records = random_records(&mut rng, 100);
        let sent = build(&mut builders[round % 5], &records).to_bytes();
        let batch = validator.validate(sent.clone(), &RULES).unwrap();
        assert_eq!(batch.to_bytes(), sent);
        assert_eq!(
            batch.body().as_ptr(),
            sent[HEADER_BYTES..].as_ptr(),
            "the body was copied"
        );

        let (mut header, body) = batch.into_parts();
        header.assign(1000, 7);
        assert!(header.crc_matches(&body));
        assert_eq!((header.size(), header.leader_epoch()), (sent.len(), 7));
        let read: Vec<_> = decoder
            .records(&header, &body)
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert!(
            read.iter()
                .map(|record| record.offset)
                .eq(1000..=header.last_offset())
        );
        assert_eq!(read.into_iter().map(owned).collect::<Vec<_>>(), records);
    }
}

#[test]
fn an_independent_codec_writes_the_same_bytes() {
    let mut rng = Rng::with_seed(2);
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(9, 3, 500);
    let options = RecordEncodeOptions {
        version: 2,
        compression: kafka_protocol::records::Compression::None,
    };
    for _ in 0..50 {
        let mut records = random_records(&mut rng, 80);
        // That encoder takes the smallest timestamp as its base, and Kafka's takes the first.
        records.sort_by_key(|record| record.timestamp);
        let ours = build(&mut builder, &records).to_bytes();
        let decoded = RecordBatchDecoder::decode(&mut ours.clone())
            .unwrap()
            .records;
        assert!(
            decoded
                .iter()
                .map(|r| r.value.as_deref())
                .eq(records.iter().map(|r| r.value.as_deref()))
        );
        let mut theirs = bytes::BytesMut::new();
        RecordBatchEncoder::encode(&mut theirs, &decoded, &options).unwrap();
        assert_eq!(ours, theirs);
    }
}

#[test]
fn damaged_batches_are_refused_or_stay_readable() {
    let mut rng = Rng::with_seed(3);
    let (mut validator, mut decoder) = (Validator::new(), Decoder::new());
    let (mut accepted, mut refused) = (0, 0);
    for codec in Compression::ALL.into_iter().cycle().take(200) {
        let good = build(&mut BatchBuilder::new(codec), &random_records(&mut rng, 4)).to_bytes();
        for _ in 0..50 {
            let mut raw = Raw(good.to_vec());
            if rng.u8(..8) == 0 {
                raw = raw.with_body(&good[HEADER_BYTES..rng.usize(HEADER_BYTES..good.len())]);
            }
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..raw.0.len().min(200));
                let byte = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
                raw = raw.set(at, &[byte]);
            }
            // Recovery and consumers read batches that no validator has seen.
            for (header, body) in batches(&raw.0).flatten() {
                let read = decoder.records(&header, body).map_or(0, Iterator::count);
                assert!(read <= header.record_count().max(0) as usize + 1);
            }
            let Ok(batch) = validator.validate(raw.0.into(), &RULES) else {
                refused += 1;
                continue;
            };
            accepted += 1;
            let (header, body) = batch.into_parts();
            assert!(header.crc_matches(&body));
            let records = decoder.records(&header, &body).unwrap().map(Result::unwrap);
            let timestamps: Vec<_> = records.map(|record| record.timestamp).collect();
            assert_eq!(timestamps.len(), header.record_count() as usize);
            assert_eq!(
                timestamps.into_iter().fold(NO_TIMESTAMP, i64::max),
                header.max_timestamp()
            );
        }
        assert!(
            validator.validate(good, &RULES).is_ok(),
            "a refusal spoiled the {codec} state"
        );
    }
    assert!(
        accepted > 500 && refused > 500,
        "{accepted} accepted, {refused} refused"
    );
}

#[test]
fn varints_round_trip_at_every_width() {
    let edges = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]);
    for value in edges.chain([i64::MIN, i64::MAX]) {
        let mut bytes = Vec::new();
        varint::write(&mut bytes, value);
        assert_eq!(bytes.len(), varint::size(value));
        assert_eq!(varint::read_long(&mut &bytes[..]), Some(value));
        assert_eq!(varint::read_long(&mut &bytes[..bytes.len() - 1]), None);
        if let Ok(value) = i32::try_from(value) {
            assert_eq!(varint::read_int(&mut &bytes[..]), Some(value));
        }
    }
}

#[test]
fn a_run_of_batches_ends_quietly_at_any_cut_and_loudly_at_damage() {
    let one = Raw::good(Compression::None);
    let run = one.clone().then(&one.0).then(&one.0);
    for cut in 0..=run.0.len() {
        let bodies: Vec<_> = batches(&run.0[..cut])
            .map(|batch| batch.unwrap().1)
            .collect();
        assert_eq!(bodies, vec![one.body(); cut / one.0.len()]);
    }
    let damaged = run.overwrite(one.0.len() + MAGIC, &[1]);
    let errors: Vec<_> = batches(&damaged.0).map(Result::err).collect();
    assert_eq!(errors, [None, Some(BatchError::OldMagic(1))]);
}

#[test]
fn a_builder_continues_its_sequence_across_the_wrap() {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(1, 0, i32::MAX - 1);
    let mut next = || {
        (0..3).for_each(|_| builder.push(NOW, None, None, &[]));
        let size = builder.size();
        let header = *builder.finish().header();
        assert_eq!(header.size(), size);
        (header.base_sequence(), header.last_sequence())
    };
    assert_eq!([next(), next()], [(i32::MAX - 1, 0), (1, 3)]);
}

#[test]
fn repeated_header_keys_are_kept_in_order() {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(NOW, None, None, &[("k", Some(b"1")), ("k", None)]);
    let (header, body) = builder.finish().into_parts();
    let record = owned(
        Decoder::new()
            .records(&header, &body)
            .unwrap()
            .next()
            .unwrap()
            .unwrap(),
    );
    assert_eq!(
        record.headers,
        [("k".into(), Some(b"1".into())), ("k".into(), None)]
    );
}

#[test]
fn log_append_time_stands_in_for_each_timestamp() {
    let raw = Raw::good(Compression::None).set(FLAGS, &[0x08]);
    let header = BatchHeader::parse(&raw.0).unwrap();
    let mut decoder = Decoder::new();
    let timestamps = decoder
        .records(&header, raw.body())
        .unwrap()
        .map(|r| r.unwrap().timestamp);
    assert!(timestamps.eq([NOW + 2; 3]));
}
