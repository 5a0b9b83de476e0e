//! Record batches v2, written and read field by field so that tests can also make wrong ones.

use std::io::Read;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes};
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::{MIB, START_MS};

pub const HEADER_BYTES: usize = 61;
pub const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

/// In the order of their numbers in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 5] = [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn compress(self, plain: impl Read) -> Vec<u8> {
        match self {
            Codec::None => read_all(plain),
            Codec::Gzip => read_all(flate2::read::GzEncoder::new(plain, Default::default())),
            Codec::Snappy => snap::raw::Encoder::new()
                .compress_vec(&read_all(plain))
                .unwrap(),
            Codec::Lz4 => lz4_frame(plain, BlockMode::Independent),
            Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    fn decompress(self, packed: &Bytes) -> Bytes {
        let unsnap = |block: &[u8]| snap::raw::Decoder::new().decompress_vec(block).unwrap();
        let mut plain = Vec::new();
        match self {
            Codec::None => return packed.clone(),
            Codec::Gzip => plain = read_all(flate2::read::GzDecoder::new(&packed[..])),
            Codec::Snappy if packed.starts_with(&XERIAL_HEADER[..8]) => {
                let mut blocks = packed.slice(XERIAL_HEADER.len()..);
                while blocks.has_remaining() {
                    let length = blocks.get_u32() as usize;
                    plain.extend(unsnap(&blocks.split_to(length)));
                }
            }
            Codec::Snappy => plain = unsnap(packed),
            Codec::Lz4 => plain = read_all(FrameDecoder::new(&packed[..])),
            Codec::Zstd => plain = zstd::decode_all(&packed[..]).unwrap(),
        }
        plain.into()
    }
}

fn read_all(mut source: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn lz4_frame(mut plain: impl Read, mode: BlockMode) -> Vec<u8> {
    let info = FrameInfo::new()
        .block_mode(mode)
        .block_size(BlockSize::Max64KB);
    let mut frame = FrameEncoder::with_frame_info(info, Vec::new());
    std::io::copy(&mut plain, &mut frame).unwrap();
    frame.finish().unwrap()
}

/// Snappy as the Java client frames it, in blocks small enough to split records.
pub fn xerial_snappy(plain: &[u8]) -> Vec<u8> {
    let mut framed = XERIAL_HEADER.to_vec();
    for block in plain.chunks(50).map(|chunk| Codec::Snappy.compress(chunk)) {
        framed.put_u32(block.len() as u32);
        framed.extend(block);
    }
    framed
}

pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn put_unsigned_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn get_varint(from: &mut Bytes) -> i64 {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = from.get_u8();
        value |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            return (value >> 1) as i64 ^ -((value & 1) as i64);
        }
    }
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn get_nullable(from: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(get_varint(from)).ok()?;
    Some(from.split_to(length))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    /// The record that belongs at `offset`: its key says so, and its value does not compress.
    pub fn numbered(offset: i64, value_bytes: usize) -> Record {
        static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
            let mut noise = vec![0; 3 * MIB];
            fastrand::Rng::with_seed(1).fill(&mut noise);
            noise.into()
        });
        let from = (offset as usize * 7919) % MIB;
        Record {
            offset,
            timestamp: *START_MS + offset,
            key: Some(offset.to_string().into()),
            value: Some(NOISE.slice(from..from + value_bytes)),
            headers: Vec::new(),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>, base_offset: i64, base_timestamp: i64) {
        let mut fields = vec![0];
        put_varint(&mut fields, self.timestamp - base_timestamp);
        put_varint(&mut fields, self.offset - base_offset);
        put_nullable(&mut fields, self.key.as_deref());
        put_nullable(&mut fields, self.value.as_deref());
        put_varint(&mut fields, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_nullable(&mut fields, Some(name));
            put_nullable(&mut fields, value.as_deref());
        }
        put_nullable(out, Some(&fields));
    }
}

pub fn numbered(offsets: Range<i64>, value_bytes: usize) -> Vec<Record> {
    offsets
        .map(|offset| Record::numbered(offset, value_bytes))
        .collect()
}

/// Like `assert_eq!`, but shows only the first record that differs.
#[track_caller]
pub fn assert_same_records(found: &[Record], expected: &[Record], context: &str) {
    for (found, expected) in found.iter().zip(expected) {
        if found != expected {
            let [found, expected] = [found, expected].map(|record| format!("{record:?}"));
            panic!("{context}:\n   found {found:.400}\nexpected {expected:.400}");
        }
    }
    assert_eq!(found.len(), expected.len(), "{context}: number of records");
}

#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub magic: i8,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
    pub body: Bytes,
}

impl Batch {
    /// As a producer sends it: offsets count from 0, whatever the first record's is.
    pub fn of(records: &[Record]) -> Batch {
        let mut body = Vec::new();
        for record in records {
            record.encode(&mut body, records[0].offset, records[0].timestamp);
        }
        Batch {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            attributes: 0,
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp: records[0].timestamp,
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap(),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: records.len() as i32,
            body: body.into(),
        }
    }

    pub fn numbered(offsets: Range<i64>, value_bytes: usize) -> Batch {
        Batch::of(&numbered(offsets, value_bytes))
    }

    pub fn compressed(self, codec: Codec) -> Batch {
        let body = codec.compress(&self.body[..]);
        self.with_body(codec, body)
    }

    pub fn with_body(self, codec: Codec, body: impl Into<Bytes>) -> Batch {
        Batch {
            attributes: codec as i16,
            body: body.into(),
            ..self
        }
    }

    pub fn by(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Batch {
        Batch {
            producer_id,
            producer_epoch,
            base_sequence,
            ..self
        }
    }

    pub fn codec(&self) -> Codec {
        Codec::ALL[self.attributes as usize & 7]
    }

    pub fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    /// The bytes on the wire. The length and checksum are right, whatever the other fields hold.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_BYTES + self.body.len());
        out.put_i64(self.base_offset);
        out.put_i32((HEADER_BYTES - 12 + self.body.len()) as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(self.magic);
        out.put_u32(0);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);
        out.extend_from_slice(&self.body);
        let crc = crc32c::crc32c(&out[CRC_AT + 4..]);
        out[CRC_AT..CRC_AT + 4].copy_from_slice(&crc.to_be_bytes());
        out
    }

    /// Takes the whole batches off the front of `bytes`, checking their checksums, and leaves a partial one.
    pub fn split_all(bytes: &mut Bytes) -> Vec<Batch> {
        let mut batches = Vec::new();
        while bytes.len() >= HEADER_BYTES {
            let size = 12 + (&bytes[LENGTH_AT..]).get_u32() as usize;
            if size > bytes.len() {
                break;
            }
            let mut from = bytes.split_to(size);
            let (base_offset, _, leader_epoch) = (from.get_i64(), from.get_i32(), from.get_i32());
            let (magic, crc) = (from.get_i8(), from.get_u32());
            assert_eq!(
                crc,
                crc32c::crc32c(&from),
                "checksum of the batch at {base_offset}"
            );
            batches.push(Batch {
                base_offset,
                leader_epoch,
                magic,
                attributes: from.get_i16(),
                last_offset_delta: from.get_i32(),
                base_timestamp: from.get_i64(),
                max_timestamp: from.get_i64(),
                producer_id: from.get_i64(),
                producer_epoch: from.get_i16(),
                base_sequence: from.get_i32(),
                count: from.get_i32(),
                body: from,
            });
        }
        batches
    }

    pub fn records(&self) -> Vec<Record> {
        let mut plain = self.codec().decompress(&self.body);
        let mut next = || {
            let mut from = get_nullable(&mut plain).unwrap().slice(1..);
            Record {
                timestamp: self.base_timestamp + get_varint(&mut from),
                offset: self.base_offset + get_varint(&mut from),
                key: get_nullable(&mut from),
                value: get_nullable(&mut from),
                headers: (0..get_varint(&mut from))
                    .map(|_| (get_nullable(&mut from).unwrap(), get_nullable(&mut from)))
                    .collect(),
            }
        };
        (0..self.count).map(|_| next()).collect()
    }
}

pub fn records_of(batches: &[Batch]) -> Vec<Record> {
    batches.iter().flat_map(Batch::records).collect()
}
