//! The compression types of a batch's body, with the state and memory that they reuse.
//!
//! Each codec accepts the framing that Kafka's Java decoder accepts.

mod gzip;
mod lz4;
mod scratch;
mod snappy;
mod zstd;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::BatchError;
use scratch::Scratch;

/// The most that one batch may decompress to: 64 times the default limit on a compressed batch.
pub const INFLATED_BYTES_MAX: usize = 64 << 20;

/// What a high level of zstd takes beyond this is given back after each batch.
const CONTEXT_KEPT_BYTES_MAX: usize = 32 << 20;

/// The discriminants are the ids in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown compression {0:?}; use none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCompression(String);

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = |codec: &Self| codec.name().eq_ignore_ascii_case(name.trim());
        Self::ALL
            .into_iter()
            .find(known)
            .ok_or_else(|| UnknownCompression(name.to_owned()))
    }
}

/// How to compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub codec: Compression,
    /// As in Kafka's `compression.*.level`. `None` is the codec's default.
    pub level: Option<i32>,
}

/// The next stretch of a body that is compressed from its start to its end.
pub(super) struct Part<'a> {
    pub plain: &'a [u8],
    pub range: Range<usize>,
}

impl Part<'_> {
    fn bytes(&self) -> &[u8] {
        &self.plain[self.range.clone()]
    }

    fn is_first(&self) -> bool {
        self.range.start == 0
    }

    fn is_last(&self) -> bool {
        self.range.end == self.plain.len()
    }
}

/// Why a codec gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Malformed(&'static str),
    TooLarge,
}

const TRUNCATED: Fault = Fault::Malformed("it ends early");

fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], Fault> {
    input.split_off(..count).ok_or(TRUNCATED)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (array, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*array)
}

/// A codec's context is made when that codec is first met.
#[derive(Default)]
pub(super) struct Decompressor {
    scratch: Scratch,
    gzip: Option<flate2::Decompress>,
    zstd: Option<zstd::DCtx<'static>>,
    bytes_inflated: u64,
}

impl Decompressor {
    #[inline]
    pub fn decompress<'a>(
        &'a mut self,
        codec: Compression,
        body: &'a [u8],
    ) -> Result<&'a [u8], BatchError> {
        let out = &mut self.scratch;
        out.clear();
        let outcome = match codec {
            Compression::None => return Ok(body),
            Compression::Gzip => {
                gzip::decompress(self.gzip.get_or_insert_with(gzip::decompressor), body, out)
            }
            Compression::Snappy => snappy::decompress(body, out),
            Compression::Lz4 => lz4::decompress(body, out),
            Compression::Zstd => {
                zstd::decompress(self.zstd.get_or_insert_with(zstd::DCtx::create), body, out)
            }
        };
        // A codec that fails does not say how much it wrote first, so assume the most.
        let work = if outcome.is_ok() {
            out.filled().len()
        } else {
            out.capacity()
        };
        self.bytes_inflated += work as u64;
        match outcome {
            Ok(()) => Ok(out.filled()),
            Err(Fault::Malformed(reason)) => Err(BatchError::Decompression { codec, reason }),
            Err(Fault::TooLarge) => Err(BatchError::InflatesTooLarge),
        }
    }

    #[inline]
    pub fn shrink(&mut self) {
        self.scratch.shrink();
    }

    pub fn bytes_inflated(&self) -> u64 {
        self.bytes_inflated
    }
}

#[derive(Default)]
pub(super) struct Compressor {
    scratch: Scratch,
    /// With its level.
    gzip: Option<(Option<i32>, flate2::Compress)>,
    snappy: Option<snap::raw::Encoder>,
    lz4: lz4_flex::block::CompressTable,
    zstd: Option<zstd::CCtx<'static>>,
}

impl Compressor {
    /// Compresses at the levels that Kafka's producer uses by default.
    pub fn compress<'a>(&'a mut self, codec: Compression, plain: &'a [u8]) -> &'a [u8] {
        if codec == Compression::None {
            return plain;
        }
        let range = 0..plain.len();
        self.compress_part(Encoding { codec, level: None }, &Part { plain, range });
        self.output()
    }

    /// Adds to the output. A first part starts it afresh.
    pub fn compress_part(&mut self, Encoding { codec, level }: Encoding, part: &Part<'_>) {
        let out = &mut self.scratch;
        if part.is_first() {
            out.shrink();
            out.clear();
        }
        match codec {
            Compression::None => out.extend(part.bytes()),
            Compression::Gzip => {
                self.gzip.take_if(|(made_for, _)| *made_for != level);
                let make = || (level, gzip::compressor(level));
                gzip::compress(&mut self.gzip.get_or_insert_with(make).1, part, out);
            }
            Compression::Snappy => {
                let encoder = self.snappy.get_or_insert_with(snap::raw::Encoder::new);
                snappy::compress(encoder, part, out);
            }
            Compression::Lz4 => lz4::compress(&mut self.lz4, level, part, out),
            Compression::Zstd => {
                let context = self.zstd.get_or_insert_with(zstd::CCtx::create);
                zstd::compress(context, level, part, out);
            }
        }
    }

    pub fn output(&self) -> &[u8] {
        self.scratch.filled()
    }

    pub fn shrink(&mut self) {
        self.scratch.shrink();
        (self.zstd).take_if(|context| context.sizeof() > CONTEXT_KEPT_BYTES_MAX);
    }
}
