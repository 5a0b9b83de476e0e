//! Each fault in a header or a record, and which fault wins when there are two.

use kafka_protocol::ResponseError;

use super::*;

const FAR_FUTURE: i64 = 10 * NOW;

/// Length 6, no attributes, both deltas 0, null key and value, no headers.
const SMALLEST_RECORD: [u8; 7] = [12, 0, 0, 0, 1, 1, 0];

fn good() -> Raw {
    Raw::good(Compression::None)
}

fn oversized() -> Raw {
    good().with_body(&vec![0; RULES.max_batch_bytes])
}

fn bad_crc(raw: Raw) -> Raw {
    raw.overwrite(CRC, &[0; 4])
}

#[test]
fn framing_gets_kafkas_codes() {
    let length = |length: i32| good().overwrite(LENGTH, &length.to_be_bytes());
    assert_codes(&[
        ("good", good(), ACCEPTED),
        ("no bytes", good().cut(0), INVALID_RECORD),
        ("cut in the length", good().cut(10), INVALID_RECORD),
        ("cut in the header", good().cut(40), INVALID_RECORD),
        ("cut in the body", good().cut(80), INVALID_RECORD),
        ("negative length", length(-1), CORRUPT_MESSAGE),
        ("length 13", length(13), CORRUPT_MESSAGE),
        (
            "length below a header",
            length(30).cut(42),
            UNKNOWN_SERVER_ERROR,
        ),
        ("huge length", length(1 << 30), INVALID_RECORD),
        ("magic 1", good().overwrite(MAGIC, &[1]), INVALID_RECORD),
        ("magic 3", good().overwrite(MAGIC, &[3]), CORRUPT_MESSAGE),
        ("two batches", good().then(&good().0), INVALID_RECORD),
        (
            "a partial second batch",
            good().then(&good().cut(70).0),
            ACCEPTED,
        ),
        (
            "zeros after the batch",
            good().then(&[0; 20]),
            CORRUPT_MESSAGE,
        ),
    ]);
}

#[test]
fn header_fields_get_kafkas_codes() {
    let offset_5 = |raw: Raw| raw.overwrite(0, &5_i64.to_be_bytes());
    let transactional = good().set(FLAGS, &[0x10]);
    assert_codes(&[
        ("base offset", offset_5(good()), INVALID_RECORD),
        (
            "any leader epoch",
            good().overwrite(12, &[0, 0, 0, 9]),
            ACCEPTED,
        ),
        ("too large", oversized(), MESSAGE_TOO_LARGE),
        ("crc", bad_crc(good()), CORRUPT_MESSAGE),
        (
            "compression 5",
            good().set(FLAGS, &[5]),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "no records",
            good().with_body(&[]).counting(0),
            INVALID_RECORD,
        ),
        ("negative count", good().counting(-4), INVALID_RECORD),
        (
            "last delta",
            good().set(LAST_OFFSET_DELTA, &[0, 0, 0, 7]),
            INVALID_RECORD,
        ),
        ("control", good().set(FLAGS, &[0x20]), INVALID_RECORD),
        (
            "transactional",
            transactional.clone(),
            TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        ),
        (
            "unused attributes",
            good().set(FLAGS - 1, &[0xff, 0x80]),
            ACCEPTED,
        ),
        (
            "id without sequence",
            good().set(PRODUCER_ID, &[0; 8]),
            INVALID_RECORD,
        ),
        (
            "transactional before crc",
            bad_crc(transactional),
            TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        ),
        (
            "base offset before size",
            offset_5(oversized()),
            INVALID_RECORD,
        ),
        ("size before crc", bad_crc(oversized()), MESSAGE_TOO_LARGE),
        (
            "crc before compression",
            bad_crc(good().set(FLAGS, &[5])),
            CORRUPT_MESSAGE,
        ),
        (
            "compression before count",
            good().set(FLAGS, &[5]).counting(0),
            UNKNOWN_SERVER_ERROR,
        ),
    ]);
}

#[test]
fn record_structure_gets_kafkas_codes() {
    let one = Raw::one_record;
    assert_codes(&[
        ("smallest record", one(&SMALLEST_RECORD), ACCEPTED),
        ("too few records", good().counting(4), INVALID_RECORD),
        ("too many records", good().counting(2), INVALID_RECORD),
        ("huge count", good().counting(i32::MAX), INVALID_RECORD),
        (
            "too few lz4 records",
            Raw::good(Compression::Lz4).counting(4),
            INVALID_RECORD,
        ),
        (
            "too many lz4 records",
            Raw::good(Compression::Lz4).counting(2),
            INVALID_RECORD,
        ),
        (
            "record length short",
            one(&[10, 0, 0, 0, 1, 1, 0]),
            INVALID_RECORD,
        ),
        (
            "record length long",
            one(&[14, 0, 0, 0, 1, 1, 0, 0]),
            INVALID_RECORD,
        ),
        (
            "record length negative",
            one(&[1, 0, 0, 0, 1, 1, 0]),
            INVALID_RECORD,
        ),
        (
            "record attributes",
            one(&[12, 0xff, 0, 0, 1, 1, 0]),
            ACCEPTED,
        ),
        ("key length -2", one(&[12, 0, 0, 0, 3, 1, 0]), ACCEPTED),
        (
            "key past the end",
            one(&[12, 0, 0, 0, 40, 1, 0]),
            INVALID_RECORD,
        ),
        (
            "padded varint",
            one(&[20, 0, 0, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0]),
            ACCEPTED,
        ),
        (
            "long varint",
            one(&[22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0]),
            INVALID_RECORD,
        ),
        (
            "negative header count",
            one(&[12, 0, 0, 0, 1, 1, 1]),
            INVALID_RECORD,
        ),
        (
            "missing header",
            one(&[12, 0, 0, 0, 1, 1, 2]),
            INVALID_RECORD,
        ),
        (
            "null header key",
            one(&[16, 0, 0, 0, 1, 1, 2, 1, 1]),
            INVALID_RECORD,
        ),
        (
            "header key not UTF-8",
            one(&[18, 0, 0, 0, 1, 1, 2, 2, 0xff, 1]),
            ACCEPTED,
        ),
    ]);
}

#[test]
fn timestamps_get_kafkas_codes() {
    let at = |timestamps: &[i64]| Raw::with_timestamps(Compression::None, timestamps);
    let append_time = |max: i64| {
        good()
            .set(FLAGS, &[0x08])
            .set(MAX_TIMESTAMP, &max.to_be_bytes())
    };
    assert_codes(&[
        ("future", at(&[NOW, FAR_FUTURE]), INVALID_TIMESTAMP),
        (
            "future in zstd",
            Raw::with_timestamps(Compression::Zstd, &[FAR_FUTURE]),
            INVALID_TIMESTAMP,
        ),
        ("no timestamp", at(&[-1]), ACCEPTED),
        ("before 1970", at(&[-5]), ACCEPTED),
        (
            "future max only",
            good().set(MAX_TIMESTAMP, &FAR_FUTURE.to_be_bytes()),
            ACCEPTED,
        ),
        ("append time", append_time(NOW), ACCEPTED),
        ("append time unset", append_time(-1), INVALID_TIMESTAMP),
        (
            "append time in future",
            append_time(FAR_FUTURE),
            INVALID_TIMESTAMP,
        ),
        (
            "structure before time",
            at(&[FAR_FUTURE]).counting(2),
            INVALID_RECORD,
        ),
    ]);
}

/// Kafka stores such a batch, renumbering it only if it is compressed. Consumers take a record's
/// offset from this field, so a wrong one would make them skip or repeat records.
#[test]
fn offset_deltas_must_count_from_zero() {
    let body = [SMALLEST_RECORD, SMALLEST_RECORD].concat();
    let error = Raw::one_record(&body)
        .counting(2)
        .validate(&RULES)
        .unwrap_err();
    assert_eq!(error, BatchError::OffsetDelta { index: 1, delta: 0 });
    assert_eq!(error.error_code(), ResponseError::InvalidRecord);
}

#[test]
fn zstd_needs_a_new_enough_request() {
    let old = Rules {
        zstd_allowed: false,
        ..RULES
    };
    let error = bad_crc(Raw::good(Compression::Zstd))
        .validate(&old)
        .unwrap_err();
    assert_eq!(
        error.error_code(),
        ResponseError::UnsupportedCompressionType
    );
    assert!(Raw::good(Compression::Lz4).validate(&old).is_ok());
}

#[test]
fn the_size_limit_is_inclusive() {
    let limit = |max_batch_bytes| {
        good().validate(&Rules {
            max_batch_bytes,
            ..RULES
        })
    };
    assert!(limit(good().0.len()).is_ok());
    assert!(matches!(
        limit(good().0.len() - 1),
        Err(BatchError::TooLarge { .. })
    ));
}

#[test]
fn only_the_records_out_of_bounds_are_blamed() {
    let rules = Rules {
        timestamp_before_max_ms: HOUR,
        ..RULES
    };
    let blamed = |timestamps: &[i64]| -> Vec<i32> {
        let error = Raw::with_timestamps(Compression::Lz4, timestamps)
            .validate(&rules)
            .err();
        error
            .iter()
            .flat_map(BatchError::record_errors)
            .map(|error| error.batch_index)
            .collect()
    };
    assert_eq!(blamed(&[NOW - HOUR, -1, NOW + HOUR]), [0; 0]);
    assert_eq!(
        blamed(&[NOW, NOW - HOUR - 1, -1, NOW + HOUR + 1, i64::MIN]),
        [1, 3, 4]
    );
    assert_eq!(blamed(&[0; 1000]).len(), RECORD_ERRORS_MAX);
}

#[test]
fn a_wrong_max_timestamp_or_timestamp_type_is_put_right() {
    for codec in Compression::ALL {
        let good = Raw::good(codec);
        let unset = good.clone().set(MAX_TIMESTAMP, &(-1_i64).to_be_bytes());
        let append_time = good.clone().set(FLAGS, &[0x08 | codec as u8]);
        for raw in [unset, append_time] {
            assert_eq!(raw.validate(&RULES).unwrap().to_bytes(), good.0);
        }
    }
}

#[test]
fn a_partial_second_batch_is_left_out() {
    let batch = good().then(&good().cut(70).0).validate(&RULES).unwrap();
    assert_eq!(batch.to_bytes(), good().0);
}

#[test]
fn a_compacted_topic_blames_each_keyless_record_and_a_bad_timestamp_decides_the_code() {
    let rules = Rules {
        requires_keys: true,
        ..RULES
    };
    let refusal = |records: &[(bool, i64)]| {
        let mut builder = BatchBuilder::new(Compression::Lz4);
        for &(has_key, timestamp) in records {
            builder.push(timestamp, has_key.then_some(&[][..]), None, &[]);
        }
        let error = Raw(builder.finish().to_bytes().into())
            .validate(&rules)
            .err()?;
        let blamed = error.record_errors().into_iter().map(|it| it.batch_index);
        Some((error.error_code().code(), blamed.collect::<Vec<_>>()))
    };
    assert_eq!(refusal(&[(true, NOW)]), None);
    assert_eq!(
        refusal(&[(false, FAR_FUTURE), (true, NOW), (false, NOW)]),
        Some((INVALID_RECORD, vec![0, 2]))
    );
    let mut many = vec![(false, NOW); 2 * RECORD_ERRORS_MAX];
    many.push((true, FAR_FUTURE));
    let listed = (0..RECORD_ERRORS_MAX as i32).collect();
    assert_eq!(refusal(&many), Some((INVALID_TIMESTAMP, listed)));
}
