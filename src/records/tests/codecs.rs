//! The framings that clients send, the ones that Kafka refuses, and the bounds on decompression.

use std::io::{Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::*;
use Compression::{Gzip, Lz4, Snappy, Zstd};

fn plain() -> Vec<u8> {
    Raw::good(Compression::None).body().to_vec()
}

/// The good batch with its compressed body changed.
fn edited(codec: Compression, body: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Raw {
    let mut body = body.to_vec();
    edit(&mut body);
    Raw::compressed(codec, &body)
}

fn flip_from_end(distance: usize) -> impl FnOnce(&mut Vec<u8>) {
    move |body| *body.iter_mut().nth_back(distance).unwrap() ^= 0xff
}

fn drop_last(count: usize) -> impl FnOnce(&mut Vec<u8>) {
    move |body| body.truncate(body.len() - count)
}

fn gzip(builder: flate2::GzBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Streams, as Java does, so the frame does not declare its size.
fn zstd(window_log: u32, plain: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_gets_kafkas_codes() {
    let plain = plain();
    let simple = |plain| gzip(flate2::GzBuilder::new(), plain);
    let body = simple(&plain);
    let named = flate2::GzBuilder::new()
        .filename("name")
        .comment("comment")
        .extra([1, 2, 3]);
    let members = [simple(&plain[..30]), simple(&plain[30..])].concat();
    let header_crc = |error: u16| {
        edited(Gzip, &body, |body| {
            body[3] |= 0x02;
            let mut crc = flate2::Crc::new();
            crc.update(&body[..10]);
            body.splice(10..10, (crc.sum() as u16 ^ error).to_le_bytes());
        })
    };
    assert_codes(&[
        ("gzip", Raw::good(Gzip), ACCEPTED),
        (
            "gzip with names",
            Raw::compressed(Gzip, &gzip(named, &plain)),
            ACCEPTED,
        ),
        ("gzip members", Raw::compressed(Gzip, &members), ACCEPTED),
        ("gzip header crc", header_crc(0), ACCEPTED),
        ("gzip wrong header crc", header_crc(1), UNKNOWN_SERVER_ERROR),
        (
            "gzip then junk",
            edited(Gzip, &body, |body| body.extend([7; 30])),
            ACCEPTED,
        ),
        (
            "gzip wrong crc",
            edited(Gzip, &body, flip_from_end(5)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "gzip wrong size",
            edited(Gzip, &body, flip_from_end(1)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "gzip cut",
            edited(Gzip, &body, drop_last(20)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "gzip empty",
            Raw::compressed(Gzip, &[]),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "not gzip",
            Raw::compressed(Gzip, &plain),
            UNKNOWN_SERVER_ERROR,
        ),
    ]);
}

#[test]
fn snappy_gets_kafkas_codes() {
    let plain = plain();
    let raw = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    let xerial = |plain| {
        codec::Compressor::default()
            .compress(Snappy, plain)
            .to_vec()
    };
    let body = xerial(&plain);
    let streams = [xerial(&plain[..30]), xerial(&plain[30..])].concat();
    assert_codes(&[
        ("xerial", Raw::good(Snappy), ACCEPTED),
        (
            "xerial streams",
            Raw::compressed(Snappy, &streams),
            ACCEPTED,
        ),
        (
            "xerial then 3 bytes",
            edited(Snappy, &body, |body| body.extend([0; 3])),
            ACCEPTED,
        ),
        (
            "xerial version 0",
            edited(Snappy, &body, |body| body[11] = 0),
            ACCEPTED,
        ),
        (
            "xerial cut",
            edited(Snappy, &body, drop_last(2)),
            UNKNOWN_SERVER_ERROR,
        ),
        ("raw snappy", Raw::compressed(Snappy, &raw), ACCEPTED),
        (
            "raw snappy cut",
            edited(Snappy, &raw, drop_last(2)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "snappy claims 1 MiB",
            Raw::compressed(Snappy, &[0x80, 0x80, 0x40, 0]),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "snappy empty",
            Raw::compressed(Snappy, &[]),
            UNKNOWN_SERVER_ERROR,
        ),
    ]);
}

#[test]
fn lz4_gets_kafkas_codes() {
    let plain = plain();
    let frame = |frame| lz4(frame, &plain);
    let body = frame(FrameInfo::new());
    let everything = FrameInfo::new()
        .block_size(BlockSize::Max4MB)
        .content_size(Some(plain.len() as u64))
        .block_checksums(true)
        .content_checksum(true);
    let summed = frame(everything);
    let linked = frame(FrameInfo::new().block_mode(BlockMode::Linked));
    assert_codes(&[
        ("lz4", Raw::good(Lz4), ACCEPTED),
        (
            "lz4 with every option",
            Raw::compressed(Lz4, &summed),
            ACCEPTED,
        ),
        (
            "lz4 wrong content sum",
            edited(Lz4, &summed, flip_from_end(0)),
            ACCEPTED,
        ),
        (
            "lz4 no content sum",
            edited(Lz4, &summed, drop_last(4)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "lz4 wrong block sum",
            edited(Lz4, &summed, flip_from_end(8)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "lz4 wrong header sum",
            edited(Lz4, &body, |body| body[6] ^= 1),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "lz4 linked",
            Raw::compressed(Lz4, &linked),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "lz4 no end mark",
            edited(Lz4, &body, drop_last(4)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "lz4 then junk",
            edited(Lz4, &body, |body| body.extend([7; 30])),
            ACCEPTED,
        ),
        (
            "not lz4",
            Raw::compressed(Lz4, &plain),
            UNKNOWN_SERVER_ERROR,
        ),
    ]);
}

#[test]
fn zstd_gets_kafkas_codes() {
    let plain = plain();
    let body = zstd(21, &plain);
    let frames = [zstd(21, &plain[..30]), zstd(21, &plain[30..])].concat();
    // The byte after the frame's flags holds the window's exponent, less ten.
    let window = |log: u8| edited(Zstd, &body, |body| body[5] = (log - 10) << 3);
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
    assert_codes(&[
        ("zstd", Raw::good(Zstd), ACCEPTED),
        ("zstd frames", Raw::compressed(Zstd, &frames), ACCEPTED),
        (
            "zstd skippable frame",
            edited(Zstd, &body, |body| body.extend(skippable)),
            ACCEPTED,
        ),
        ("zstd 128 MiB window", window(27), ACCEPTED),
        ("zstd 256 MiB window", window(28), UNKNOWN_SERVER_ERROR),
        (
            "zstd cut",
            edited(Zstd, &body, drop_last(2)),
            UNKNOWN_SERVER_ERROR,
        ),
        (
            "zstd then junk",
            edited(Zstd, &body, |body| body.extend([7; 30])),
            UNKNOWN_SERVER_ERROR,
        ),
        ("zstd empty", Raw::compressed(Zstd, &[]), INVALID_RECORD),
        (
            "not zstd",
            Raw::compressed(Zstd, &plain),
            UNKNOWN_SERVER_ERROR,
        ),
    ]);
}

/// Part noise and part repetition, over many blocks of every codec.
fn long_text() -> Vec<u8> {
    let mut text = vec![b'x'; 700_000];
    fastrand::Rng::with_seed(1).fill(&mut text[100_000..300_000]);
    text
}

#[test]
fn the_libraries_own_readers_accept_what_we_write() {
    fn read_all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }
    let text = long_text();
    let mut compressor = codec::Compressor::default();
    // The second round runs on used contexts.
    for _ in 0..2 {
        assert!(
            read_all(flate2::read::GzDecoder::new(
                compressor.compress(Gzip, &text)
            )) == text
        );
        assert!(read_all(FrameDecoder::new(compressor.compress(Lz4, &text))) == text);
        assert!(zstd::decode_all(compressor.compress(Zstd, &text)).unwrap() == text);
    }
}

#[test]
fn long_bodies_from_other_writers_outgrow_a_fresh_scratch() {
    let text = long_text();
    for (codec, body) in [
        (Gzip, gzip(flate2::GzBuilder::new(), &text)),
        (
            Snappy,
            snap::raw::Encoder::new().compress_vec(&text).unwrap(),
        ),
        (
            Lz4,
            lz4(FrameInfo::new().block_size(BlockSize::Max64KB), &text),
        ),
        (Zstd, zstd(21, &text)),
    ] {
        let mut decompressor = codec::Decompressor::default();
        assert!(
            decompressor.decompress(codec, &body).unwrap() == text,
            "{codec}"
        );
        assert_eq!(decompressor.bytes_inflated(), text.len() as u64);
    }
}

#[test]
fn every_codec_stops_at_the_limit_on_inflation() {
    let zeros = vec![0; INFLATED_BYTES_MAX + 1];
    let mut compressor = codec::Compressor::default();
    let mut decompressor = codec::Decompressor::default();
    for codec in [Gzip, Snappy, Lz4, Zstd] {
        let mut inflate = |plain| {
            let body = compressor.compress(codec, plain);
            let outcome = decompressor.decompress(codec, body).map(<[u8]>::len);
            decompressor.shrink();
            outcome
        };
        assert_eq!(inflate(&zeros[1..]), Ok(INFLATED_BYTES_MAX), "{codec}");
        assert_eq!(
            inflate(&zeros),
            Err(BatchError::InflatesTooLarge),
            "{codec}"
        );
    }
    assert!(decompressor.bytes_inflated() >= 8 * INFLATED_BYTES_MAX as u64);
}

#[test]
fn names_are_kafkas() {
    for codec in Compression::ALL {
        assert_eq!(codec.to_string().parse(), Ok(codec));
    }
    assert_eq!(" LZ4 ".parse(), Ok(Lz4));
    assert!(
        "brotli"
            .parse::<Compression>()
            .unwrap_err()
            .to_string()
            .contains("zstd")
    );
}
