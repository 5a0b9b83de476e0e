//! A recompressed batch has the same records, whatever the codecs, the level and the size.

use std::cell::Cell;

use futures::executor::block_on;

use super::*;

fn batch_of(codec: Compression, records: usize) -> ValidBatch {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut builder = BatchBuilder::new(codec);
    builder.producer(9, 3, 500);
    for _ in 0..records {
        let words = (0..20).map(|_| ["alpha ", "beta ", "gamma ", "delta "][rng.usize(..4)]);
        builder.push(NOW, None, Some(words.collect::<String>().as_bytes()), &[]);
    }
    builder.finish()
}

fn recompress(
    recompressor: &mut Recompressor,
    batch: &ValidBatch,
    (codec, level): (Compression, Option<i32>),
    max: usize,
) -> Result<ValidBatch, BatchError> {
    block_on(recompressor.recompress(batch, Encoding { codec, level }, max, async || {}))
}

#[test]
fn every_codec_goes_to_every_other_and_back_also_after_a_refusal() {
    let mut recompressor = Recompressor::default();
    for records in [1, 2500] {
        let plain = batch_of(Compression::None, records);
        for from in Compression::ALL {
            let sent = batch_of(from, records);
            for to in Compression::ALL {
                let refused = recompress(&mut recompressor, &sent, (to, None), HEADER_BYTES);
                assert_eq!(refused.unwrap_err().error_code().code(), MESSAGE_TOO_LARGE);
                let stored = recompress(&mut recompressor, &sent, (to, None), usize::MAX).unwrap();
                assert_eq!(stored.header().compression(), to);
                let stored = Validator::new()
                    .validate(stored.to_bytes(), &RULES)
                    .unwrap();
                let uncompressed = (Compression::None, None);
                let back = recompress(&mut recompressor, &stored, uncompressed, usize::MAX);
                assert!(
                    back.unwrap().to_bytes() == plain.to_bytes(),
                    "{from} to {to}"
                );
            }
        }
    }
}

#[test]
fn a_higher_level_gives_a_smaller_batch() {
    let (mut recompressor, sent) = (Recompressor::default(), batch_of(Compression::None, 800));
    for (codec, levels) in [
        (Compression::Gzip, [1, 9]),
        (Compression::Lz4, [9, 17]),
        (Compression::Zstd, [-131_072, 22]),
    ] {
        let [low, high] = levels.map(|level| {
            let stored = recompress(&mut recompressor, &sent, (codec, Some(level)), usize::MAX);
            let stored = Validator::new().validate(stored.unwrap().to_bytes(), &RULES);
            stored.unwrap().body().len()
        });
        assert!(high < low, "{codec}: {high} and {low} bytes");
    }
}

#[test]
fn a_large_batch_is_compressed_in_steps() {
    let (sent, pauses) = (batch_of(Compression::None, 2500), Cell::new(0));
    let (codec, level) = (Compression::Zstd, None);
    let pause = async || pauses.update(|count| count + 1);
    let mut recompressor = Recompressor::default();
    block_on(recompressor.recompress(&sent, Encoding { codec, level }, usize::MAX, pause)).unwrap();
    assert_eq!(pauses.get(), sent.body().len().div_ceil(64 << 10));
}
