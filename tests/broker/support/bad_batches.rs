//! Record batches that no broker may store.

use super::batch::{Batch, Codec, LENGTH_AT, Record, numbered};

/// Each with what is wrong with it.
pub fn bad_batches() -> Vec<(String, Vec<u8>)> {
    let good = || Batch::numbered(0..3, 40);
    let bytes = good().encode();
    let with_length = |length: i32| {
        [
            &bytes[..LENGTH_AT],
            &length.to_be_bytes(),
            &bytes[LENGTH_AT + 4..],
        ]
        .concat()
    };
    let mut flipped = bytes.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let mut cases = vec![
        ("no bytes".to_owned(), Vec::new()),
        ("half a header".into(), bytes[..30].to_vec()),
        ("cut short".into(), bytes[..bytes.len() - 1].to_vec()),
        ("two batches".into(), bytes.repeat(2)),
        ("wrong checksum".into(), flipped),
        ("negative length".into(), with_length(-1)),
        ("tiny length".into(), with_length(5)),
        ("huge length".into(), with_length(i32::MAX - 100)),
    ];
    let headers = [
        ("magic 1", Batch { magic: 1, ..good() }),
        ("magic 3", Batch { magic: 3, ..good() }),
        (
            "unknown codec",
            Batch {
                attributes: 6,
                ..good()
            },
        ),
        (
            "transactional batch",
            Batch {
                attributes: 0x10,
                ..good().by(5, 0, 0)
            },
        ),
        (
            "control batch",
            Batch {
                attributes: 0x20,
                ..good()
            },
        ),
        (
            "base offset",
            Batch {
                base_offset: 5,
                ..good()
            },
        ),
        (
            "no records",
            Batch {
                count: 0,
                last_offset_delta: -1,
                body: Default::default(),
                ..good()
            },
        ),
        (
            "count and last offset disagree",
            Batch {
                last_offset_delta: 7,
                ..good()
            },
        ),
    ];
    cases.extend(headers.map(|(case, batch)| (case.into(), batch.encode())));

    let mut future = numbered(0..3, 40);
    future[1].timestamp = i64::MAX / 2;
    let skipping = [0, 2, 1].map(|offset| Record::numbered(offset, 40));
    let bodies = [
        (
            "fewer records than counted",
            Batch {
                count: 4,
                last_offset_delta: 3,
                ..good()
            },
        ),
        (
            "more records than counted",
            Batch {
                count: 2,
                last_offset_delta: 1,
                ..good()
            },
        ),
        (
            "huge count",
            Batch {
                count: i32::MAX,
                last_offset_delta: i32::MAX - 1,
                ..good()
            },
        ),
        (
            "last record cut short",
            Batch {
                body: good().body.slice(..100),
                ..good()
            },
        ),
        (
            "records of noise",
            Batch {
                body: vec![0xff; 100].into(),
                ..good()
            },
        ),
        ("offsets out of order", Batch::of(&skipping)),
        ("timestamp far ahead", Batch::of(&future)),
    ];
    for (case, batch) in bodies {
        cases.push((case.into(), batch.encode()));
        cases.push((
            format!("{case}, compressed"),
            batch.compressed(Codec::Lz4).encode(),
        ));
    }
    for codec in &Codec::ALL[1..] {
        let packed = good().compressed(*codec).body;
        cases.push((
            format!("not {}", codec.name()),
            good().with_body(*codec, vec![0x17; 50]).encode(),
        ));
        cases.push((
            format!("half of {}", codec.name()),
            good()
                .with_body(*codec, packed.slice(..packed.len() / 2))
                .encode(),
        ));
    }
    cases
}
