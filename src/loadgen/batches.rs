//! Ready-made batches. A body is built and compressed once; each send gets a new header, whose
//! CRC is derived from the body's without reading the body again.

use bytes::Bytes;
use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::payload::keys_by_partition;
use super::plan::Shape;
use crate::records::{BatchBuilder, HEADER_BYTES};

/// The cache starts again from empty past this size.
const CACHE_BYTES_MAX: usize = 256 << 20;

/// Full batches rotate through this many bytes of different bodies, so that a broker's
/// decompressor meets no input that its branch predictor has learned.
const VARIETY_BYTES: usize = 1 << 20;

/// Positions in a batch header.
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const STAMP_AT: usize = 27;

/// The header fields that differ from one send to the next.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub timestamp_ms: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
}

/// The CRC that a header claims.
pub fn crc_field(header: &[u8; HEADER_BYTES]) -> [u8; 4] {
    std::array::from_fn(|at| header[CRC_AT + at])
}

#[derive(Clone)]
pub struct Template {
    header: [u8; HEADER_BYTES],
    pub body: Bytes,
    body_crc: u32,
    /// Multiplying a CRC by this carries it past the body.
    body_shift: u32,
}

impl Template {
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn header(&self, stamp: Stamp) -> [u8; HEADER_BYTES] {
        let mut header = self.header;
        let fields = &mut header[STAMP_AT..];
        fields[..8].copy_from_slice(&stamp.timestamp_ms.to_be_bytes());
        fields[8..16].copy_from_slice(&stamp.timestamp_ms.to_be_bytes());
        fields[16..24].copy_from_slice(&stamp.producer_id.to_be_bytes());
        fields[24..26].copy_from_slice(&stamp.producer_epoch.to_be_bytes());
        fields[26..30].copy_from_slice(&stamp.base_sequence.to_be_bytes());
        let header_crc = crc32c::crc32c(&header[CHECKED_FROM..]);
        let crc = multiply(header_crc, self.body_shift) ^ self.body_crc;
        header[CRC_AT..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
        header
    }
}

/// The product of two polynomials modulo CRC-32C's, with x^0 in the top bit.
fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= right & (left >> bit & 1).wrapping_neg();
        right = right >> 1 ^ 0x82f6_3b78 & (right & 1).wrapping_neg();
    }
    product
}

/// x^(8 * bytes), by squaring.
fn shift(mut bytes: usize) -> u32 {
    let (mut power, mut square) = (1 << 31, 1 << 23);
    while bytes > 0 {
        if bytes & 1 == 1 {
            power = multiply(power, square);
        }
        square = multiply(square, square);
        bytes >>= 1;
    }
    power
}

/// Builds templates of any record count.
struct Factory {
    shape: Shape,
    builder: BatchBuilder,
    rng: Rng,
    value: Vec<u8>,
    /// By a topic's partition count, then by partition index.
    keys: FxHashMap<usize, Vec<Vec<String>>>,
}

impl Factory {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            builder: BatchBuilder::new(shape.compression),
            rng: Rng::with_seed(1),
            value: Vec::new(),
            keys: FxHashMap::default(),
        }
    }

    fn build(&mut self, layout: &Layout, partition: usize, records: u32) -> Template {
        let (topic, index) = layout.locate(partition);
        let partitions = topic.leaders.len();
        let keys = self.shape.keyed.then(|| {
            let keys = self.keys.entry(partitions);
            &keys.or_insert_with(|| keys_by_partition(partitions))[index as usize]
        });
        for _ in 0..records {
            let Shape {
                payload,
                record_bytes,
                ..
            } = self.shape;
            payload.fill(&mut self.value, record_bytes, &mut self.rng);
            let key = keys.map(|keys| keys[self.rng.usize(..keys.len())].as_bytes());
            self.builder.push(0, key, Some(&self.value), &[]);
        }
        let (built, body) = self.builder.finish().into_parts();
        Template {
            header: *built.as_bytes(),
            body_crc: crc32c::crc32c(&body),
            body_shift: shift(body.len()),
            body,
        }
    }

    /// The most records whose batch, once compressed, fits the batch size. At least one.
    fn records_per_batch(&mut self, layout: &Layout) -> u32 {
        let most = self.shape.records_per_request.unwrap_or(u32::MAX);
        let mut fits = |records| {
            records <= most && self.build(layout, 0, records).size() <= self.shape.batch_bytes
        };
        let mut low = 1;
        while fits(low * 2) {
            low *= 2;
        }
        let mut high = low * 2;
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if fits(middle) { &mut low } else { &mut high }) = middle;
        }
        low
    }
}

pub struct Batches {
    factory: Factory,
    pub full_records: u32,
    pub full_bytes: usize,
    /// Full batches without keys, used in turn.
    full: Vec<Template>,
    turn: usize,
    /// The others, by partition (if keyed) and record count.
    cache: FxHashMap<(usize, u32), Template>,
    cache_bytes: usize,
}

impl Batches {
    pub fn new(shape: Shape, layout: &Layout) -> Self {
        let mut factory = Factory::new(shape);
        let full_records = factory.records_per_batch(layout);
        let full_bytes = factory.build(layout, 0, full_records).size();
        let variety = if shape.keyed {
            0
        } else {
            VARIETY_BYTES.div_ceil(full_bytes).min(64)
        };
        let full = (0..variety)
            .map(|_| factory.build(layout, 0, full_records))
            .collect();
        Self {
            factory,
            full_records,
            full_bytes,
            full,
            turn: 0,
            cache: FxHashMap::default(),
            cache_bytes: 0,
        }
    }

    /// The same batches, for another thread.
    pub fn sibling(&self) -> Self {
        Self {
            factory: Factory::new(self.factory.shape),
            full: self.full.clone(),
            cache: self.cache.clone(),
            ..*self
        }
    }

    /// The size of a batch. Full ones differ a little from it if they are compressed.
    pub fn size(&mut self, layout: &Layout, partition: usize, records: u32) -> usize {
        if records == self.full_records {
            return self.full_bytes;
        }
        self.get(layout, partition, records).size()
    }

    pub fn get(&mut self, layout: &Layout, partition: usize, records: u32) -> &Template {
        let keyed = self.factory.shape.keyed;
        if !keyed && records == self.full_records {
            self.turn = (self.turn + 1) % self.full.len();
            return &self.full[self.turn];
        }
        if self.cache_bytes > CACHE_BYTES_MAX {
            self.cache.clear();
            self.cache_bytes = 0;
        }
        let partition = if keyed { partition } else { 0 };
        self.cache.entry((partition, records)).or_insert_with(|| {
            let template = self.factory.build(layout, partition, records);
            self.cache_bytes += template.size();
            template
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loadgen::Payload;
    use crate::records::{BatchHeader, Compression};

    const SHAPE: Shape = Shape {
        record_bytes: 100,
        batch_bytes: 2048,
        records_per_request: None,
        keyed: false,
        payload: Payload::Json,
        compression: Compression::None,
    };

    #[test]
    fn a_stamped_batch_has_its_fields_and_a_true_crc() {
        let layout = Layout::sample(&[3]);
        for (compression, keyed) in [(Compression::None, true), (Compression::Lz4, false)] {
            let mut batches = Batches::new(
                Shape {
                    compression,
                    keyed,
                    ..SHAPE
                },
                &layout,
            );
            assert!(
                (1800..2200).contains(&batches.full_bytes),
                "{}",
                batches.full_bytes
            );
            for records in [1, 7, batches.full_records] {
                let template = batches.get(&layout, 2, records);
                let header = template.header(Stamp {
                    timestamp_ms: 1_700_000_000_000,
                    producer_id: 77,
                    producer_epoch: 3,
                    base_sequence: 900,
                });
                let header = BatchHeader::parse(&header).unwrap();
                assert!(header.crc_matches(&template.body));
                assert_eq!(header.max_timestamp(), 1_700_000_000_000);
                assert_eq!((header.producer_id(), header.producer_epoch()), (77, 3));
                assert_eq!(header.last_sequence(), 899 + records as i32);
            }
        }
    }
}
